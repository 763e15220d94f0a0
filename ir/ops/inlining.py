"""Building the body of an op in a program by copying the trace that inference has cached."""

from irtool.ir.core.basis import basis
from irtool.ir.core.graph import Operation, Value
from irtool.ir.core.opdef import Function, Wanted, current_builder
from irtool.ir.core.types import TensorType
from irtool.ir.ops.constants import contents, small
from irtool.ir.ops.expansion import expand, expansion
from irtool.ir.ops.facts import Fact, facts, informative
from irtool.ir.ops.tables import BODIES


def expand_op(op: Operation, wanted: Wanted, body: Function) -> list[Value | None]:
    """As `expand`, for an op of a program. This copies the traced body, where that is the same."""
    definition, operands = op.definition, op.operands
    if body is not BODIES.get(definition) or not _has_opaque_operands(op):
        return expand(definition, operands, op.params, wanted, body)
    known = facts(definition, operands)
    if informative(definition) and any(map(_has_gaps, known)):
        return expand(definition, operands, op.params, wanted, body)
    traced = expansion(definition, op.params, known, wanted)
    pairs = zip(traced.operands, operands)
    mapping = {old: new for old, new in pairs if old is not None and new is not None}
    builder = current_builder()
    for part in traced.block:
        copy = builder.insert(part.clone(mapping))
        for inner in copy.walk() if copy.regions else (copy,):
            inner.location = builder.location
    return [None if result is None else mapping[result] for result in traced.results]


def _has_opaque_operands(op: Operation) -> bool:
    """Are they distinct, and known to a body only by their facts?"""
    special, seen = informative(op.definition), set()
    for index, value in enumerate(op.operands):
        if value is not None:
            if value in seen or not (index in special or _is_opaque(value)):
                return False
            seen.add(value)
    return True


def _is_opaque(value: Value) -> bool:
    """Does its type say all that a body could find out about it?"""
    type = value.type
    plain = isinstance(type, TensorType) and type.static and not type.placement
    if not plain or value.mutable or contents(value) is not None:
        return False
    return small(type) or basis().splat(value) is None


def _has_gaps(fact: Fact) -> bool:
    """Of a list of sizes with unknown entries, symbolic sizes may tell more."""
    return isinstance(fact, tuple) and isinstance(fact[1], tuple) and None in fact[1]
