"""Building the body of an op in a program by copying the trace that inference has cached."""

from irtool.ir.core.basis import basis
from irtool.ir.core.graph import Operation, Value
from irtool.ir.core.opdef import (
    Function,
    Wanted,
    current_builder,
)
from irtool.ir.core.types import TensorType
from irtool.ir.ops.constants import contents
from irtool.ir.ops.expansion import expand, expansion
from irtool.ir.ops.facts import Fact, facts, informative
from irtool.ir.ops.tables import BODIES


def expand_op(op: Operation, wanted: Wanted, body: Function) -> list[Value | None]:
    """As `expand`, for an op of a program. This copies the traced body, where that is the same."""
    definition, operands = op.definition, op.operands
    present = [value for value in operands if value is not None]
    special = informative(definition)
    data = (v for index, v in enumerate(operands) if v is not None and index not in special)
    opaque = len(set(present)) == len(present) and all(map(_is_opaque, data))
    known = facts(definition, operands)
    if body is not BODIES.get(definition) or not opaque or any(map(_has_gaps, known)):
        return expand(definition, operands, op.params, wanted, body)
    traced = expansion(definition, op.params, known, wanted)
    pairs = zip(traced.operands, operands)
    mapping = {old: new for old, new in pairs if old is not None and new is not None}
    builder = current_builder()
    for part in traced.block:
        for copy in builder.insert(part.clone(mapping)).walk():
            copy.location = builder.location
    return [None if result is None else mapping[result] for result in traced.results]


def _is_opaque(value: Value) -> bool:
    """Does its type say all that a body could find out about it?"""
    type = value.type
    plain = isinstance(type, TensorType) and type.static and not type.placement
    return plain and not value.mutable and basis().splat(value) is None and contents(value) is None


def _has_gaps(fact: Fact) -> bool:
    """Of a list of sizes with unknown entries, symbolic sizes may tell more."""
    return isinstance(fact, tuple) and isinstance(fact[1], tuple) and None in fact[1]
