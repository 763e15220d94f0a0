"""What an op really reads of each operand, found from its body or by watching its kernel."""

import enum
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from irtool.ir import Array, IRError, OpDef, Operation, TensorType, Type, Value, VecType, constant
from irtool.ir.core.limits import DEFAULT_LIMITS
from irtool.ir.core.signature import Form, Role, parameters
from irtool.ir.core.traits import MovesElements
from irtool.ir.interpreter.machine import Machine
from irtool.ir.ops import kernels
from irtool.ir.ops.expansion import expansion
from irtool.ir.ops.facts import facts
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
    definition = op.definition.functional or op.definition
    body = expansion(definition, op.params, facts(definition, op.operands), wanted or op.wanted)
    return [
        Read.NOTHING if value is None else Read.DATA if value in body.results else _uses(value)
        for value in body.operands
    ]


def reads_of(op: Operation) -> list[Read]:
    """By the body, if there is one, and else as declared."""
    if op.definition in BODIES:
        return body_reads(op)
    roles = [op.definition.operand(index).role for index in range(len(op.operands))]
    return [Read.SHAPE if role is Role.SHAPE else Read.DATA for role in roles]


def _uses(value: Value) -> Read:
    read = Read.NOTHING
    for user in value.uses:
        if (
            user.definition.has(MovesElements) and user.definition.results is None
        ):  # takes a vec apart
            read = max(read, Read.SHAPE, *map(_uses, user.results))
        else:
            read = max(
                read,
                *(
                    found
                    for operand, found in zip(user.operands, reads_of(user))
                    if operand is value
                ),
            )
    return read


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
    function = KERNELS[op.definition.functional or op.definition]
    extra = (
        {"machine": Machine([], 0, DEFAULT_LIMITS, None)}
        if "machine" in parameters(function).keyword
        else {}
    )
    arguments = [
        c(operands[i]) if c else operands[i] for i, c in zip(kernel.picks, kernel.converters)
    ]
    reads = [Read.NOTHING] * len(operands)
    with np.errstate(all="ignore"):
        kernel.function(*arguments, **extra)
        for position, index in enumerate(kernel.picks):
            given, seen = arguments[position], [Read.NOTHING]
            if op.definition.operand(index).form not in (Form.TENSOR, Form.VEC):
                reads[index] = (
                    Read.DATA
                    if _mentions(function, op.definition.operand(index).name)
                    else Read.NOTHING
                )
            elif given is not None:
                spy = (
                    [_Spy(part, seen) for part in given]
                    if isinstance(given, list)
                    else _Spy(given, seen)
                )
                try:
                    result = kernel.function(
                        *arguments[:position], spy, *arguments[position + 1 :], **extra
                    )
                    reads[index] = Read.DATA if _holds_spy(result) else max(seen)
                except (
                    _DataRead,
                    Exception,
                ):  # it ran on the real operand, so it wanted more than a shape
                    reads[index] = Read.DATA
    return reads


def _mentions(function: Any, name: str) -> bool:
    """A kernel gets Python's own numbers, which cannot be watched. So look at its code."""
    import dis

    code = getattr(function, "__code__", None)
    loads = [i.argval for i in dis.get_instructions(code) if "LOAD" in i.opname] if code else [name]
    return any(name == loaded or (isinstance(loaded, tuple) and name in loaded) for loaded in loads)


def _body_consults(op: Operation) -> list[Read]:
    """A body may read a constant or a static shape while it is traced, which leaves no use."""
    definition = op.definition.functional or op.definition

    asked = [_mentions(BODIES[definition], operand.name) for operand in definition.operands]
    return [
        Read.NOTHING
        if not used
        else Read.SHAPE
        if operand.form in (Form.TENSOR, Form.VEC)
        else Read.DATA
        for operand, used in zip(definition.operands, asked)
    ]


def _stand_in(type: Type, fill: int, size: int) -> Any:
    if isinstance(type, VecType):
        return [_stand_in(element, fill, size) for element in type.elements]
    if not isinstance(type, TensorType):
        raise IRError(f"cannot make up a {type}")
    return kernels.conform(np.full([size if n == -1 else n for n in type.shape], fill), type)


def _observe(op: Operation, arrays: dict[Value, Any]) -> Iterator[list[Read]]:
    definition = op.definition.functional or op.definition
    if definition in BODIES:
        yield body_reads(
            op,
            tuple(
                result.type.differentiable or want for result, want in zip(op.results, op.wanted)
            ),
        )
        yield _body_consults(op)
    if definition in KERNELS and not op.regions:
        for fill, size in ((1, 2), (0, 8)):
            try:
                operands = [
                    None
                    if v is None
                    else arrays[v]
                    if v in arrays
                    else data
                    if (data := constant(v)) is not None
                    else _stand_in(v.type, fill, size)
                    for v in op.operands
                ]
                yield kernel_reads(op, operands)
                return
            except Exception:  # made-up operands did not suit it
                continue


def _sampled(definition: OpDef) -> Iterator[tuple[Operation, dict[Value, Any]]]:
    for sample in SAMPLES[forward_definition(definition)]:
        if built := sample_program(definition, sample):
            values = built.program.inputs
            yield (
                built.op,
                {
                    values[name]: kernels.conform(array, values[name].type)
                    for name, array in built.inputs.items()
                },
            )


def operand_faults(definition: OpDef, uses: Iterable[Operation]) -> dict[int, str]:
    """Where the declaration differs from the most that the op reads in its samples, or `uses`."""
    most: dict[int, Read] = {}
    distinct = list(
        {(op.params, tuple(v is None for v in op.operands)): op for op in uses}.values()
    )
    sampled = list(_sampled(definition))
    for op, arrays in sampled or [(op, {}) for op in distinct]:
        for reads in _observe(op, arrays):
            for index, read in enumerate(reads[: len(definition.operands)]):
                if op.operands[index] is not None:
                    most[index] = max(read, most.get(index, Read.NOTHING))
    faults = {}
    for index, read in most.items():
        name, role = definition.operands[index].name, definition.operands[index].role
        overwritten = index in definition.mutated
        if read is Read.NOTHING and role is not Role.UNUSED and not overwritten:
            faults[index] = f"{definition.name} never reads its operand '{name}'"
        elif read is Read.SHAPE and role is Role.DATA and not overwritten:
            faults[index] = (
                f"{definition.name} declares its operand '{name}' as data, but reads only its shape"
            )
        elif read is Read.DATA and role is Role.SHAPE:
            faults[index] = (
                f"{definition.name} declares its operand '{name}' shape-only, but reads its data"
            )
    return faults
