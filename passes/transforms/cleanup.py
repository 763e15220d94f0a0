"""The passes `cse` and `dce`."""

from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Any

from irtool.ir import Block, Operation, TensorType, Value
from irtool.ir.analysis.liveness import remove_dead
from irtool.ir.analysis.same_shape import symbolic_shape
from irtool.ir.core.program import Program
from irtool.ir.core.traits import Commutative, Detaches, Opaque
from irtool.passes.pipeline import define_pass

_type, _writers = attrgetter("type"), attrgetter("writers")


@define_pass("cse")
def cse(program: Program) -> None:
    """Merge ops that compute the same.

    Ops with effects, and overwritten tensors, are left alone.
    """
    merged: dict[Value, Value] = {}
    duplicates = _merge(program.block, {}, merged)
    for op in reversed(duplicates):
        op.erase()


def _merge(
    block: Block, seen: dict[object, Operation], merged: dict[Value, Value]
) -> list[Operation]:
    """Make each op read the first of equal values. Return the ops that are no longer read."""
    outer, duplicates = len(seen), []
    for op in block:
        if is_pure(op) and (first := seen.setdefault(computation_key(op, merged), op)) is not op:
            merged.update(zip(op.results, first.results))
            duplicates.append(op)
            continue
        op.remap_operands(merged)
        for region in op.regions:
            duplicates += _merge(region, seen, merged)
    while block.parent and len(seen) > outer:  # what a region computes is not visible after it
        seen.popitem()
    return duplicates


def is_pure(op: Operation) -> bool:
    """May it be replaced by an earlier op that has the same `computation_key`?"""
    definition = op.definition
    if op.regions or not op.results or definition.aliases or definition.has(Opaque):
        return False
    if definition.effects and op.has_own_effects:
        return False
    for value in op.operands:
        if value is not None and value.mutable:
            return False
    return not any(map(_writers, op.results))


def computation_key(op: Operation, merged: Mapping[Any, Value] = {}) -> object:
    """Equal for pure ops that compute the same. An operand in `merged` counts as its equal."""
    definition = op.definition
    values = tuple(map(merged.get, op.operands, op.operands))
    operands: object = values
    if definition.has(Commutative):
        operands = frozenset(values)
    elif not definition.reads_all_data:
        operands = _reads(op, values)
    cut = definition.has(Detaches) and op.attributes.get("stop_gradient")
    return (definition, operands, op.params, cut, *map(_type, op.results))


def _reads(op: Operation, operands: Sequence[Value | None]) -> tuple[object, ...]:
    """The operands. One of which only sizes of -1 are read counts by its symbolic shape."""
    reads: list[object] = list(operands)
    for index, value in enumerate(operands):
        if value is None or value.type.static or not isinstance(value.type, TensorType):
            continue
        if value.type.dims and not op.definition.reads_data(index):
            reads[index] = value.type, symbolic_shape(value)
    return tuple(reads)


@define_pass("dce")
def dce(program: Program, *, inputs: bool = False) -> None:
    """Remove the ops, results of regions and gradients that no output or effect depends on.

    inputs: also remove such inputs, with the unused random ops that read them
    """
    remove_dead(program, inputs)
