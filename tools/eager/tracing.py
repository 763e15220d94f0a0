"""Tracing a call into a program, with the translator of `paddle.jit.to_static`.

The user's layer is never decorated. A function of ours is, which takes a flat list of tensors,
and calls a translated form of the user's code.
"""

import inspect
import traceback
import types
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import paddle
from paddle.jit.dy2static import convert_call_func, program_translator

from irtool.ir import IRError, Operation
from irtool.ir.core.program import Program
from irtool.ir.core.weights import Weights
from irtool.tools.backends.paddle.bridge import from_paddle, reason_in
from irtool.tools.eager.calls import Call
from irtool.tools.eager.isolation import Frame
from irtool.tools.eager.locations import Lines, counterparts, relocate
from irtool.tools.eager.patches import (
    as_value,
    decorators_ignored,
    original_errors,
    py_layers_as_ops,
    writes_traced,
)
from irtool.tools.eager.state import attributes_kept, generators_kept, to_array

_HINT = (
    "a traced tensor has no data, so NumPy and Python cannot compute with it;"
    " `if` and `while` on a tensor must be in a `def` whose source is in a file"
)


Patched = Callable[[], AbstractContextManager[object]]
"""Gives the patches under which the user's code is traced."""


def _as_paddle_does() -> AbstractContextManager[object]:
    return py_layers_as_ops(translated)


class StaticCall:
    """The call as a `to_static` function of a list of tensors, which gives a list of tensors."""

    def __init__(self, call: Call, patched: Patched = _as_paddle_does) -> None:
        self.output_names: list[str] = []  # known once it has been traced

        @paddle.jit.not_to_static  # type: ignore[untyped-decorator]
        def entry(tensors: list[Any]) -> list[Any]:
            with decorators_ignored(), patched():
                outputs = call.invoke(translated(call.target), tensors)
            self.output_names = list(outputs)
            return [as_value(value) for value in outputs.values()]

        self.function = paddle.jit.to_static(entry, full_graph=True)


def translated(target: Any) -> Any:
    """The target with its `if` and `while` on tensors turned into ops, if it has source code."""
    function = program_translator.unwrap_decorators(target)[1]
    if isinstance(function, partial):
        return partial(translated(function.func), *function.args, **function.keywords)
    if not inspect.isfunction(function):
        return convert_call_func.convert_call(function)
    if function.__name__ != "<lambda>":
        with suppress(OSError):
            return program_translator.convert_to_static(function)
    return _rebound(function)


def _rebound(function: Any) -> Any:
    """A copy of a function that cannot be translated, in which the variables that it reads are."""

    def traced(value: Any) -> Any:
        if inspect.isfunction(value) and value.__globals__ is function.__globals__:
            return lambda *args, **kwargs: translated(value)(*args, **kwargs)
        return as_value(value)

    variables = inspect.getclosurevars(function)
    scope = function.__globals__ | {name: traced(v) for name, v in variables.globals.items()}
    cells = [types.CellType(traced(cell.cell_contents)) for cell in function.__closure__ or ()]
    defaults = tuple(map(traced, function.__defaults__ or ()))
    copy = types.FunctionType(function.__code__, scope, function.__name__, defaults, tuple(cells))
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _trace_in_paddle(call: Call, patched: Patched) -> tuple[Any, dict[str, Any]]:
    """Paddle's record of the trace, and the values of the outputs."""
    static = StaticCall(call, patched)
    specs = [_spec(name, example) for name, example in call.inputs.items()]
    with (
        attributes_kept(call.layers().values()),
        generators_kept(),
        paddle.enable_grad(),
        writes_traced(),
        explained(f"Paddle cannot trace {call.title}", _HINT),
    ):
        traced, _ = static.function.get_concrete_program(specs)
    if not static.output_names:
        raise IRError(f"{call.title} returns no tensor")
    return traced, dict(zip(static.output_names, paddle.utils.flatten(traced.outputs), strict=True))


class Trace(NamedTuple):
    program: Program
    chunk_ids: dict[Operation, int]  # which Paddle's saved format leaves out


def trace_patched(call: Call, patched: Patched) -> Trace:
    traced, outputs = _trace_in_paddle(call, patched)
    _drop_saved_tensors(traced.main_program.global_block())
    return _read(traced, outputs, call)


def _read(traced: Any, outputs: dict[str, Any], call: Call) -> Trace:
    block = traced.main_program.global_block()
    for op in block.ops:
        if op.name() == "builtin.parameter" and op.has_attr("chunk_id"):
            op.erase_attr("chunk_id")  # Paddle could not save it
    program = from_paddle(traced.main_program, paddle.static.Scope())
    theirs = counterparts(program, block)
    ours = {their.id(): op for op, their in theirs.items()}
    relocate(theirs)
    program.add_outputs(
        {name: ours[y.get_defining_op().id()].results[y.index()] for name, y in outputs.items()}
    )
    _add_weights(program, traced.parameters[0], call)
    marked = ((op, their) for op, their in theirs.items() if their.has_attr("chunk_id"))
    return Trace(program, {op: their.chunk_id for op, their in marked if op.block is not None})


def _spec(name: str, example: Any) -> Any:
    return paddle.static.InputSpec(example.shape, example.dtype, name, example.stop_gradient)


def _drop_saved_tensors(block: Any) -> None:
    """A PyLayer pushes what it saves on a stack, which only its backward function would pop."""
    for op in block.ops:
        for region in op.blocks():
            _drop_saved_tensors(region)
    for op in block.ops:
        if op.name() == "cf.stack_create" and op.result(2).use_empty():
            for push in op.result(1).all_used_ops():
                push.get_parent_block().remove_op(push)
            block.remove_op(op)


def _add_weights(program: Program, tensors: list[Any], call: Call) -> None:
    """Also drop the parameters that nothing reads."""
    declared, live, blank = program.inputs, {}, {}
    for tensor in tensors:
        value = declared[tensor.name]
        if tensor.name in call.inputs:
            raise IRError(f"'{tensor.name}' is the name of both an argument and a weight")
        if not value.uses and value.op:
            value.op.erase()
        elif tensor._is_initialized():
            live[tensor.name] = tensor
        else:  # the dropout state of a recurrent layer
            shape = [max(size, 0) for size in value.shape]
            blank[tensor.name] = np.zeros(shape, value.dtype.numpy)
    program.weights = Weights.linked_to(live, to_array)
    program.weights.update(blank)


@contextmanager
def explained(message: str, hint: str | None = None) -> Iterator[None]:
    """Turn any failure into an IRError of one line, at the innermost line of the user's code."""
    try:
        with original_errors():
            yield
    except Exception as failure:
        frames = [(f.filename, f.lineno or 0) for f in traceback.extract_tb(failure.__traceback__)]
        location = Lines().innermost(list(map(_before_translation, frames)))
        reason = reason_in(f"{type(failure).__name__}: {str(failure).strip()}")
        raise IRError(f"{message}: {reason}", location, hint) from failure


def _before_translation(frame: Frame) -> Frame:
    origin = paddle.jit.dy2static.origin_info.global_origin_info_map.get(frame)
    return frame if origin is None else (origin.location.filepath, origin.location.lineno)
