"""Applying an op's shape rule to the sizes of one run, so that sizes of -1 are checked too."""

from collections.abc import Callable, Container, Hashable, Sequence
from functools import lru_cache
from operator import attrgetter
from typing import Any, NamedTuple

from irtool.ir.core.diagnostics import IRError, LimitError, NotStaticError
from irtool.ir.core.graph import Operation
from irtool.ir.core.opdef import remember
from irtool.ir.core.types import NULL, TensorType, Type, VecType, byte_size, compatible
from irtool.ir.interpreter.machine import Machine
from irtool.ir.ops import inference
from irtool.ir.ops.facts import Fact, informative
from irtool.ir.ops.kernels import CONVERTERS
from irtool.ir.ops.tables import CONTEXT_TYPE_RULES

Measure = tuple[int, Callable[[Any], Hashable]]
"""An operand or its slot, and the function that gives what a shape rule reads of its value."""

_shape = attrgetter("shape")
_compatible = lru_cache(1024)(compatible)


class RankError(IRError):
    """With operands of these `shapes`, a result of `op` has another rank than its type."""

    def __init__(
        self, message: str, op: Operation | None = None, shapes: Sequence[Any] = ()
    ) -> None:
        super().__init__(message)
        self.op, self.shapes = op, shapes


class Sized(NamedTuple):
    """The result types of an op, for the sizes of one run."""

    types: Sequence[Type]
    largest: int  # bytes


class SizeRules:
    """What an op's shape rule reads that can differ from run to run, and what it has said so far.

    Operands go by their positions, so like ops can share it. `constants` are positions too.
    """

    def __init__(self, op: Operation, constants: Container[int]) -> None:
        definition = op.definition
        static = all(value is None or value.type.static for value in (*op.operands, *op.results))
        self.infers = not static and definition.out_of_place not in CONTEXT_TYPE_RULES
        self.seen: dict[Hashable, Sized] = {}
        self.measures: list[Measure] = []
        for index, value in enumerate(op.operands):
            if value is None or index in constants or not self.infers:
                continue
            if not value.type.static:
                measure = _shape if isinstance(value.type, TensorType) else _sizes
                self.measures.append((index, measure))
            if index in informative(definition):
                self.measures.append((index, CONVERTERS[definition.operands[index].form]))


class Sizer:
    """For one op and its slots. The shape rule is applied once for each `key(slots)`."""

    def __init__(self, op: Operation, reads: Sequence[int], rules: SizeRules) -> None:
        self.op = op
        self.reads = reads
        self.seen, self.infers = rules.seen, rules.infers
        self.key = _key([(reads[index], measure) for index, measure in rules.measures])

    def check(self, machine: Machine, key: Hashable) -> Sized:
        """Raises if the operands do not fit together, or if a result would pass the limit."""
        sized = self.seen.get(key)
        if sized is None:
            declared = [result.type for result in self.op.results]
            types = self._infer(machine.slots, declared) if self.infers else declared
            sized = Sized(types, max(map(byte_size, types), default=0))
            remember(self.seen, key, sized)
        if sized.largest > machine.max_bytes:
            raise _too_large(sized.types, machine.max_bytes)
        return sized

    def _infer(self, slots: list[Any], declared: Sequence[Type]) -> Sequence[Type]:
        op, definition, facts = self.op, self.op.definition, list[Fact]()
        for index, (operand, slot) in enumerate(zip(op.operands, self.reads)):
            type = None if operand is None else _sized(operand.type, _sizes(slots[slot]))
            if type is not None and index in informative(definition):
                facts.append((type, CONVERTERS[definition.operands[index].form](slots[slot])))
            else:
                facts.append(type)
        try:
            found = inference.infer(definition, op.params, tuple(facts), op.wanted)
        except NotStaticError:
            return declared
        # A result that the op leaves out keeps the type that the program gives it.
        types = [expected if type is NULL else type for type, expected in zip(found, declared)]
        for type, expected in zip(types, declared):
            if not _compatible(type, expected):
                message = f"the result would be {type}, but the program says {expected}"
                if _rank(type) != _rank(expected):
                    raise RankError(message, op, [_sizes(slots[slot]) for slot in self.reads])
                raise IRError(message)
        return types


def _rank(type: Type) -> int | None:
    return len(type.dims) if isinstance(type, TensorType) and type.dims is not None else None


def _key(measures: list[Measure]) -> Callable[[list[Any]], Hashable]:
    """Most ops have at most two operands to measure, and a loop would cost more than those."""
    match measures:
        case []:
            return len  # of the slots, which is the same in every run
        case [(slot, measure)]:
            return lambda slots: measure(slots[slot])
        case [(left, first), (right, second)]:
            return lambda slots: (first(slots[left]), second(slots[right]))
        case _:
            return lambda slots: tuple([measure(slots[slot]) for slot, measure in measures])


def _sizes(value: Any) -> Any:
    return tuple(map(_sizes, value)) if type(value) is list else getattr(value, "shape", None)


def _sized(type: Type, sizes: Any) -> Type:
    if isinstance(type, VecType):
        return VecType(map(_sized, type.elements, sizes))
    return type.like(sizes) if isinstance(type, TensorType) else type


def _too_large(types: Sequence[Type], limit: int) -> LimitError:
    type = next(type for type in types if byte_size(type) > limit)
    message = f"the result {type} takes {byte_size(type):,} bytes, and the limit is {limit:,}"
    return LimitError(message, hint="if that is meant, raise the limit with --max-bytes")
