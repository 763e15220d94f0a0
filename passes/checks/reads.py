"""What an op really reads of each operand, found from its body or by watching its kernel."""

import enum
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from irtool.ir import Array, IRError, OpDef, Operation, TensorType, Type, Value, VecType, constant
from irtool.ir.core.diagnostics import warn
from irtool.ir.core.limits import DEFAULT_LIMITS
from irtool.ir.core.opdef import Function
from irtool.ir.core.signature import Form, Operand, Role, parameters
from irtool.ir.core.traits import MovesElements, Opaque
from irtool.ir.interpreter.machine import Machine
from irtool.ir.ops import kernels
from irtool.ir.ops.expansion import expansion
from irtool.ir.ops.facts import facts
from irtool.ir.ops.registry import registry
from irtool.ir.ops.tables import BODIES, KERNELS, SAMPLES
from irtool.passes.checks.sampling import forward_definition, sample_program


class Read(enum.IntEnum):
    NOTHING = 0
    SHAPE = 1
    DATA = 2


def body_reads(op: Operation, wanted: tuple[bool, ...] | None = None) -> list[Read]:
    """By the op's body, traced for these very types and attributes.

    Inner ops are looked into in turn.
    """
    definition = op.definition.out_of_place
    body = expansion(definition, op.params, facts(definition, op.operands), wanted or op.wanted)

    def read(value: Value | None) -> Read:
        if value is None:
            return Read.NOTHING
        return Read.DATA if value in body.results else _read_by_users(value)

    return list(map(read, body.operands))


def reads_of(op: Operation) -> list[Read]:
    """By the body, if there is one, and else as declared."""
    if op.definition in BODIES:
        return body_reads(op)
    reads_data = op.definition.reads_data
    return [Read.DATA if reads_data(index) else Read.SHAPE for index in range(len(op.operands))]


def _read_by_users(value: Value) -> Read:
    reads = [Read.NOTHING]
    for user in value.uses:
        takes_vec_apart = user.definition.has(MovesElements) and user.definition.results is None
        if takes_vec_apart:
            reads += [Read.SHAPE, *map(_read_by_users, user.results)]
        else:
            pairs = zip(user.operands, reads_of(user))
            reads += [read for operand, read in pairs if operand is value]
    return max(reads)


class _DataRead(BaseException):
    """Not an Exception, so that no handler in a kernel can swallow it."""


class _Spy:
    """Stands for an array.

    It answers questions about its shape, and stops the kernel at any other use.
    """

    _SHAPE_FUNCTIONS = (
        np.shape,
        np.ndim,
        np.size,
        np.zeros_like,
        np.ones_like,
        np.full_like,
        np.empty_like,
    )

    def __init__(self, array: Array, seen: list[Read]) -> None:
        self._array, self._seen = array, seen

    def __getattr__(self, name: str) -> Any:
        if name not in ("shape", "ndim", "size", "dtype", "itemsize"):
            raise _DataRead
        self._seen.append(Read.SHAPE)
        return getattr(self._array, name)

    def __len__(self) -> int:
        return int(self.shape[0])

    def __array_function__(
        self, function: Any, _: object, arguments: Sequence[Any], keywords: dict[str, Any]
    ) -> Any:
        if function not in self._SHAPE_FUNCTIONS or arguments[0] is not self:
            raise _DataRead
        self._seen.append(Read.SHAPE)
        return function(self._array, *arguments[1:], **keywords)

    def _stop(self, *_: object, **__: object) -> Any:
        raise _DataRead

    __array__ = __array_ufunc__ = __bool__ = __eq__ = __ne__ = _stop
    __hash__ = None  # type: ignore[assignment]


def _holds_spy(value: Any) -> bool:
    return any(map(_holds_spy, value)) if isinstance(value, list | tuple) else type(value) is _Spy


def kernel_reads(op: Operation, operands: Sequence[Any]) -> list[Read]:
    """By running the kernel once for each operand, with a spy in its place."""
    kernel = kernels.bind(op)
    source = KERNELS[op.definition.out_of_place]
    function = kernel.function
    if "machine" in parameters(source).keyword:
        function = partial(function, machine=Machine([], 0, DEFAULT_LIMITS, None))
    arguments = kernel.arguments(operands)
    reads = [Read.NOTHING] * len(operands)
    with np.errstate(all="ignore"):
        function(*arguments)
        for position, index in enumerate(kernel.picks):
            operand = op.definition.operand(index)
            if operand.form not in (Form.TENSOR, Form.VEC):
                reads[index] = Read.DATA if _mentions(source, operand.name) else Read.NOTHING
            elif arguments[position] is not None:
                reads[index] = _spy_on(function, arguments, position)
    return reads


def _spy_on(function: Function, arguments: list[Any], position: int) -> Read:
    """What a kernel reads of one argument. It must run without an error on the real ones."""
    given, seen = arguments[position], [Read.NOTHING]
    spy = [_Spy(part, seen) for part in given] if isinstance(given, list) else _Spy(given, seen)
    try:
        result = function(*arguments[:position], spy, *arguments[position + 1 :])
    except (_DataRead, Exception):
        return Read.DATA
    return Read.DATA if _holds_spy(result) else max(seen)


def _mentions(function: Any, name: str) -> bool:
    """A kernel gets Python's own numbers, which cannot be watched. So look at its code."""
    import dis

    code = getattr(function, "__code__", None)
    loads = [i.argval for i in dis.get_instructions(code) if "LOAD" in i.opname] if code else [name]
    return any(name == loaded or (isinstance(loaded, tuple) and name in loaded) for loaded in loads)


def _body_consults(definition: OpDef, operand: Operand) -> Read:
    """A body may read a constant or a static shape while it is traced, which leaves no use."""
    if not _mentions(BODIES[definition], operand.name):
        return Read.NOTHING
    return Read.SHAPE if operand.form in (Form.TENSOR, Form.VEC) else Read.DATA


def _stand_in(type: Type, fill: int, size: int) -> Any:
    if isinstance(type, VecType):
        return [_stand_in(element, fill, size) for element in type.elements]
    if not isinstance(type, TensorType):
        raise IRError(f"cannot make up a {type}")
    return kernels.conform(np.full([size if n == -1 else n for n in type.shape], fill), type)


def _operand_data(value: Value | None, arrays: dict[Value, Any], fill: int, size: int) -> Any:
    if value is None:
        return None
    data = arrays[value] if value in arrays else constant(value)
    return _stand_in(value.type, fill, size) if data is None else data


def _observe(op: Operation, arrays: dict[Value, Any]) -> Iterator[list[Read]]:
    """What the body reads, and what the kernel does if operands can be found that it runs on."""
    definition = op.definition.out_of_place
    if definition in BODIES:
        pairs = zip(op.results, op.wanted)
        yield body_reads(op, tuple(want or result.type.differentiable for result, want in pairs))
        yield [_body_consults(definition, operand) for operand in definition.operands]
    if definition in KERNELS and not op.regions:
        for fill, size in ((1, 2), (0, 8)):
            try:
                operands = [_operand_data(value, arrays, fill, size) for value in op.operands]
                reads = kernel_reads(op, operands)
            except Exception:  # made-up operands did not suit it
                continue
            yield reads
            return


def _sampled(definition: OpDef) -> Iterator[tuple[Operation, dict[Value, Any]]]:
    for sample in SAMPLES[forward_definition(definition)]:
        if built := sample_program(definition, sample):
            inputs = built.program.inputs
            arrays = {inputs[name]: array for name, array in built.inputs.items()}
            yield built.op, {x: kernels.conform(array, x.type) for x, array in arrays.items()}


def operand_faults(definition: OpDef, uses: Iterable[Operation]) -> dict[int, str]:
    """Where the declaration differs from the most that the op reads in its samples, or `uses`."""
    distinct = {(op.params, tuple(v is None for v in op.operands)): op for op in uses}
    cases = list(_sampled(definition)) or [(op, {}) for op in distinct.values()]
    most: dict[int, Read] = {}
    for op, arrays in cases:
        for reads in _observe(op, arrays):
            for index, read in enumerate(reads[: len(definition.operands)]):
                if op.operands[index] is not None:
                    most[index] = max(read, most.get(index, Read.NOTHING))
    # Some built-in ops run only in a whole program or on several ranks. A user cannot mend that.
    if definition.operands and not most and not registry.is_built_in(definition.name, definition):
        message = f"the kernel of {definition.name} could not be run, so its reads are not checked"
        warn(message, next(iter(distinct.values())).location, "give the op samples")
    faults = {index: _fault(definition, index, read) for index, read in most.items()}
    return {index: f"{definition.name} {fault}" for index, fault in faults.items() if fault}


def _fault(definition: OpDef, index: int, read: Read) -> str | None:
    name, role = definition.operands[index].name, definition.operands[index].role
    if read is Read.DATA and role is Role.SHAPE:
        return f"declares its operand '{name}' shape-only, but reads its data"
    if index in definition.mutated or definition.has(Opaque):  # a barrier may only wait for it
        return None
    if read is Read.NOTHING and role is not Role.UNUSED:
        return f"never reads its operand '{name}'"
    if read is Read.SHAPE and role is Role.DATA:
        return f"declares its operand '{name}' as data, but reads only its shape"
    return None
