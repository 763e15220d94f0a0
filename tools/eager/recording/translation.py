"""What a recorded step should compute, as a small program.

The functions of `_C_ops` build PIR when they are given values, so few steps need their own rule.
"""

import re
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any

import attrs
import numpy as np
import paddle
from paddle.base import variable_index

from irtool.dialects import pd
from irtool.dialects.builtin import unpack
from irtool.dialects.pd_op.collective.communicator import is_collective
from irtool.ir import FLOAT, HALF, Array, Builder, DType, IRError, TensorType, Value
from irtool.ir.autodiff.activity import Activity
from irtool.ir.core.basis import basis
from irtool.ir.core.builder import erase_unused
from irtool.ir.core.diagnostics import handling
from irtool.ir.core.program import STOP_GRADIENT, Program, output_name
from irtool.ir.core.traits import ReadsTriangle
from irtool.ir.core.types import VecType
from irtool.ir.ops.registry import lookup
from irtool.passes.derivatives import first_order
from irtool.passes.manager import apply
from irtool.passes.pipeline import Stage
from irtool.passes.transforms.functionalize import remove_writes
from irtool.tools.backends.paddle.bridge import from_paddle, reason_in
from irtool.tools.eager.locations import counterparts
from irtool.tools.eager.patches import call_stacks_left_out
from irtool.tools.eager.recording.arguments import TENSOR, filled, leaves, mapped
from irtool.tools.eager.recording.auto_cast import auto_cast_as
from irtool.tools.eager.recording.graph import Invocation, Node, Pull, Step
from irtool.tools.eager.recording.listening import COMPARISONS

_NUMBER = re.compile(r"-?(inf|nan|[\d.]+(e[-+]?\d+)?)")  # eager mode takes one as a string too
_COPIES = ("Tensor.contiguous", "Tensor.to", "pd_op.assign")


@attrs.frozen(slots=False, eq=False)
class Translation:
    """A functional program, and its names for the step's operands and results."""

    program: Program
    inputs: Sequence[str]
    outputs: Sequence[str | None]

    @cached_property
    def is_random(self) -> bool:
        return any(op.is_random for op in self.program.walk())

    @cached_property
    def is_collective(self) -> bool:
        return any(map(is_collective, self.program.walk()))

    def varying(self, operands: Sequence[bool]) -> list[bool]:
        """Which results a derivative reaches from some operands."""
        sources = [self.program.inputs[name] for name, on in zip(self.inputs, operands) if on]
        outputs = self.program.outputs
        active = Activity(self.program.block, sources, outputs.values(), need_rules=False)
        return [name is not None and outputs[name] in active for name in self.outputs]


def type_of(node: Node) -> TensorType:
    return TensorType(node.shape, DType[node.dtype.name])


class Translator:
    """Steps that differ only in their operands' data share a translation."""

    def __init__(self, on_matrix: Callable[[Value], Value] | None = None) -> None:
        """`on_matrix` is applied to the operand of an op that reads one triangle."""
        self._on_matrix = on_matrix
        self._made: dict[Hashable, Translation | IRError] = {}
        self._keys: dict[Step, Hashable] = {}

    def __call__(self, step: Step) -> Translation:
        """Raises IRError for a step that is opaque."""
        key = self.key(step)
        if key not in self._made:
            try:
                with handling(lambda _: None):
                    self._made[key] = self._translate(step)
            except IRError as error:
                self._made[key] = error
        found = self._made[key]
        if isinstance(found, IRError):
            raise found.with_traceback(None)
        return found

    def key(self, step: Step) -> Hashable:
        """Equal for the steps that share a translation."""
        if step not in self._keys:
            key: Hashable = step
            if isinstance(step, Pull):
                key = self.key(step.forward), step.of, step.wrt
            elif type(step) is Invocation:
                types = [node and (node.shape, node.dtype) for node in step.operands + step.results]
                arguments = repr(mapped(_plain, (step.args, step.kwargs)))
                key = step.callee.name, step.callee.path, arguments, bool(step.auto_cast), *types
            self._keys[step] = key
        return self._keys[step]

    def _translate(self, step: Step) -> Translation:
        if isinstance(step, Pull):
            return _pulled(self(step.forward), step)
        if not isinstance(step, Invocation) or step.is_the_users:
            raise IRError(f"irtool does not know {step.title}")
        program = _program_of(step)
        for op in list(program.walk()):
            if not op.definition.known:
                raise IRError(f"irtool does not know {op.name}")
            if self._on_matrix and op.definition.has(ReadsTriangle):
                with Builder.before(op):
                    op.set_operand(0, self._on_matrix(op.data_operands[0]))
        names = (f"y{index}" for index in range(len(step.results)))
        outputs = [name if name in program.outputs else None for name in names]
        return Translation(program, [f"x{index}" for index in range(len(step.uses))], outputs)


def _plain(leaf: Any) -> Any:
    if isinstance(leaf, TENSOR):
        return leaf.dtype
    return (leaf.dtype, leaf.tolist()) if isinstance(leaf, np.ndarray) else leaf


def _static_leaf(leaf: Any) -> Any:
    """A tensor is left among the arguments if it had no data yet, as one that is to be filled."""
    if isinstance(leaf, TENSOR):
        return paddle._C_ops.full([0], 0.0, leaf.dtype, paddle.base.core.Place())
    return float(leaf) if type(leaf) is str and _NUMBER.fullmatch(leaf) else leaf


def _pulled(forward: Translation, step: Pull) -> Translation:
    of = [forward.outputs[index] or "" for index in step.of]
    wrt = [forward.inputs[index] for index in step.wrt]
    if not all(of):
        raise IRError(f"irtool does not compute all results of {step.forward.title}")
    suffix = first_order.free_suffix(forward.program, "@GRAD")
    stage = Stage(first_order.vjp, {"of": tuple(of), "wrt": tuple(wrt)}, "vjp")
    program = apply(forward.program, [stage])
    outputs = [name + suffix for name in wrt]
    _keep_only(program, outputs)
    return Translation(program, [*forward.inputs, *(name + suffix for name in of)], outputs)


def _keep_only(program: Program, outputs: Sequence[str | None]) -> None:
    for op in list(program.block):
        if output_name(op) not in (None, *outputs):
            op.erase()
    erase_unused([op for op in program.block if not op.definition.is_interface], ())


def _program_of(step: Invocation) -> Program:
    if step.callee.is_method and "item" not in step.callee.name:
        return _built(step, _method)
    if step.callee.name.startswith("legacy."):
        return _built(step, _legacy_op)
    try:
        return _traced(step)
    except IRError:
        if not lookup(step.callee.name).known:
            raise
        return _built(step, _op)


def _built(step: Invocation, build: Callable[..., Sequence[Value]]) -> Program:
    program = Program()
    with Builder(program.block):
        nodes = enumerate(step.operands)
        args, kwargs = filled(step, [program.add_input(f"x{i}", type_of(x)) for i, x in nodes])
        try:
            results = build(step, *args, **kwargs)
        except (TypeError, ValueError) as error:
            raise IRError(f"irtool does not know this form of {step.title}: {error}") from None
    return _finished(program, step, results)


def _finished(program: Program, step: Invocation, results: Sequence[Value | None]) -> Program:
    """Functional, and without Paddle's flags, which also say which gradients it lacks."""
    with Builder(program.block):
        outputs = {
            f"y{index}": basis().cast(y, type_of(node).dtype)
            for index, (y, node) in enumerate(zip(results, step.results))
            if node and y is not None and isinstance(y.type, TensorType)
        }
    program.add_outputs(outputs)
    for op in program.walk():
        if STOP_GRADIENT in op.attributes:
            op.set_attribute(STOP_GRADIENT, (False,) * len(op.results))
    if any(op.definition.mutated for op in program.walk()):
        remove_writes(program)
    _keep_only(program, list(outputs))
    return program


def _op(step: Invocation, *args: Any, **kwargs: Any) -> Sequence[Value]:
    """One that exists in eager mode alone."""
    kwargs.pop("out", None)
    return lookup(step.callee.name).all(*mapped(_attribute, args), **mapped(_attribute, kwargs))


def _legacy_op(step: Invocation, *args: Any) -> Sequence[Value]:
    """One of the old ops is today's op with the same kernel, if its arguments and results fit.

    It takes its tensors, and then the name and the value of each attribute in turn. One that works
    in place takes the tensors for its results in between.
    """
    kernel = paddle.base.core._get_phi_kernel_name(step.callee.name.removeprefix("legacy."))
    definition = lookup(f"pd_op.{kernel}")
    count = next((index for index, arg in enumerate(args) if isinstance(arg, str)), len(args))
    operands = args[:count]
    if (in_place := lookup(f"pd_op.{kernel}_")).known:
        own = len(in_place.operand_index)
        if count == own + len(in_place.results or ()):
            definition, operands = in_place, args[:own]
    is_unclear = definition.mutated and len(operands) == count  # where it writes
    if not definition.known or is_unclear or len(operands) != len(definition.operand_index):
        raise TypeError("it is one of the old ops")
    found = definition.all(*operands, **dict(zip(args[count::2], args[count + 1 :: 2])))
    results = leaves([unpack(y) if isinstance(y.type, VecType) else y for y in found])
    if [y.type for y in results] != [node and type_of(node) for node in step.results]:
        raise TypeError("it is one of the old ops")
    return results


def _attribute(leaf: Any) -> Any:
    return DType[leaf.name.lower()] if isinstance(leaf, paddle.base.core.DataType) else leaf


def _method(step: Invocation, x: Value, *others: Any, **_: Any) -> Sequence[Value]:
    name = step.callee.name
    if name in _COPIES or name == "Tensor.copy_":
        return [pd.assign(x if name in _COPIES else others[0])]
    assert step.results[0] is not None
    dtype = type_of(step.results[0]).dtype
    if name.removeprefix("pd_op.") in COMPARISONS.values():
        dtype = _common_dtype(x, others[0])
    elif dtype in HALF:  # a number is not rounded to it
        dtype = DType.float32
    operands = [_as_value(operand, dtype) for operand in (x, others[0])]
    is_reflected = (step.callee.path or "").rpartition(".")[2].startswith("__r")
    return [lookup(name)(*(operands[::-1] if is_reflected else operands))]


def _common_dtype(x: Value, other: Any) -> DType:
    if isinstance(other, Value):
        floats = [value.dtype for value in (x, other) if value.dtype in FLOAT]
        if len(floats) == 2 and x.dtype != other.dtype:
            return DType.float64 if DType.float64 in floats else DType.float32
        return floats[0] if floats else DType[np.result_type(x.dtype.numpy, other.dtype.numpy).name]
    if x.dtype in FLOAT or np.asarray(other).dtype.kind != "f":
        return DType.int64 if x.dtype is DType.bool else x.dtype
    return DType.float32


def _as_value(operand: Any, dtype: DType) -> Value:
    if isinstance(operand, Value):
        return basis().cast(operand, dtype)
    data: Array = np.asarray(operand).astype(dtype.numpy)
    return basis().tensor(data) if data.ndim else basis().scalar(data.item(), dtype)


def _traced(step: Invocation) -> Program:
    main = paddle.static.Program()
    try:
        with (
            auto_cast_as(None),
            call_stacks_left_out(),
            paddle.base.framework._dygraph_guard(None),
            paddle.static.program_guard(main, paddle.static.Program()),
        ):
            values = _trace(step)
    except Exception as error:
        reason = reason_in(f"{type(error).__name__}: {error}")
        raise IRError(f"Paddle has no static form of this {step.title}: {reason}") from None
    program = from_paddle(main, paddle.static.Scope())
    ours = {their.id(): op for op, their in counterparts(program, main.global_block()).items()}
    found = [
        ours[y.get_defining_op().id()].results[y.index()]
        if isinstance(y, paddle.pir.Value)
        else None
        for y in values
    ]
    return _finished(program, step, found)


def _trace(step: Invocation) -> list[Any]:
    def operand(index: int, node: Node) -> Any:
        value = paddle.static.data(f"x{index}", node.shape, node.dtype.name)
        is_cast = step.auto_cast and type_of(node).dtype in HALF and "cast" not in step.callee.name
        return value.astype("float32") if is_cast else value

    args, kwargs = filled(step, [operand(*item) for item in enumerate(step.operands)])
    kwargs.pop("out", None)
    return leaves(_static_form(step)(*mapped(_static_leaf, args), **kwargs))


def _static_form(step: Invocation) -> Callable[..., Any]:
    if step.callee.name == "Tensor.__getitem__":
        return variable_index._getitem_static  # type: ignore[no-any-return]
    if step.callee.name == "Tensor.__setitem__":
        return variable_index._setitem_static  # type: ignore[no-any-return]
    if getattr(step.callee.function, "__self__", None) is paddle.base.core.eager.ops:
        raise TypeError("it exists in eager mode alone")
    if step.callee.name == "pd_op.unique":  # it would crash without `is_sorted`
        return lambda *args: step.callee.function(*args, True)
    return step.callee.function
