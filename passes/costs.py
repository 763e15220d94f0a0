"""The bytes of a value and the arithmetic of an op, in symbolic sizes.

A composite has the arithmetic of its body, and both regions of a branch count.
"""

from math import prod

from irtool.ir import Dims, NotStaticError, Operation, Value
from irtool.ir.analysis.flops import primitive_flops, touches_floats
from irtool.ir.analysis.size_analysis import SizeAnalysis
from irtool.ir.core.traits import Loop, UsesStack
from irtool.ir.core.types import DType, tensors
from irtool.ir.ops.tables import BODIES, FORMULAS


def only_names_tensors(op: Operation) -> bool:
    """Inputs, outputs, vecs, stacks and regions pass tensors on without touching their data."""
    definition = op.definition
    if definition.input_name or definition.output_name or definition.terminator or op.regions:
        return True
    return definition.has(UsesStack) or (definition.known and op.name.startswith("builtin."))


def total(amounts: list[int | None]) -> int | None:
    return None if None in amounts else sum(amount for amount in amounts if amount is not None)


class Costs:
    """An amount of None is not known."""

    def __init__(self) -> None:
        self.sizes = SizeAnalysis()
        self._bytes: dict[object, int | None] = {}  # a model has few distinct shapes

    def counted(self, size: int) -> int:
        """What stands for a size in the amounts."""
        return size

    def shapes(self, value: Value, sizes: SizeAnalysis) -> list[Dims | None]:
        """The shapes of its tensors."""
        shapes = sizes.fact(value).sizes.shapes
        return [tuple(map(self.counted, s)) if isinstance(s, tuple) else None for s in shapes]

    def bytes(self, value: Value, sizes: SizeAnalysis | None = None) -> int | None:
        sizes = self.sizes if sizes is None else sizes
        key = value.type, *sizes.fact(value).sizes.shapes
        if key not in self._bytes:
            self._bytes[key] = self._count_bytes(value, sizes)
        return self._bytes[key]

    def _count_bytes(self, value: Value, sizes: SizeAnalysis) -> int | None:
        amounts: list[int | None] = []
        for part, shape in zip(tensors(value.type), self.shapes(value, sizes)):
            if shape is not None and part.dtype is not DType.Undefined:
                amounts.append(prod(shape) * part.dtype.numpy.itemsize)
            else:
                amounts.append(None)
        return total(amounts)

    def held(self, value: Value) -> int:
        amount = self.bytes(value)
        return 0 if amount is None else amount

    def flops(self, op: Operation, sizes: SizeAnalysis) -> int | None:
        if not op.definition.known:
            return None
        if op.regions:
            parts = [self.flops(inner, sizes) for region in op.regions for inner in region]
            return None if op.definition.has(Loop) else total(parts)
        if only_names_tensors(op) or not touches_floats(op):
            return 0
        definition = op.definition.out_of_place
        if definition not in BODIES:
            try:
                counted = primitive_flops(op, self._named_shapes(op, sizes))
            except (KeyError, NotStaticError):  # a rank is not known
                return None
            if counted is not None or definition not in FORMULAS:
                return counted
        traced = sizes.inside(op)
        return traced and total([self.flops(inner, traced[1]) for inner in traced[0].block])

    def _named_shapes(self, op: Operation, sizes: SizeAnalysis) -> dict[str, Dims]:
        names = [*op.definition.operand_index, *(op.definition.results or ())]
        values = [*op.operands[: len(op.definition.operands)], *op.results]
        return {
            name: shape
            for name, value in zip(names, values)
            if value is not None
            for shape in self.shapes(value, sizes)[:1]
            if shape is not None
        }
