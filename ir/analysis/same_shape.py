"""Proofs that two values have one shape at run time, even with sizes of -1."""

from functools import lru_cache

from irtool.ir.core.graph import StandIn, Value, ValueAnalysis
from irtool.ir.core.types import Dims, TensorType


class _ShapeSources(ValueAnalysis[Value]):
    """For each value, the earliest one that is known to have its shape."""


def same_shape(a: Value, b: Value) -> bool:
    """Is it certain that both have one shape at run time? Two sizes of -1 prove nothing."""
    if not (isinstance(a.type, TensorType) and isinstance(b.type, TensorType)):
        return False
    if a.type.static and b.type.static:
        return a.type.dims == b.type.dims
    return _shape_source(a) is _shape_source(b)


def absorbs(x: Value, other: Value) -> bool:
    """Is it certain that broadcasting `x` with `other` gives the shape of `x`?"""
    return x is other or _absorbs_by_type(x.tensor.dims, other.tensor.dims) or same_shape(x, other)


@lru_cache(4096)
def _absorbs_by_type(dims: Dims | None, other: Dims | None) -> bool:
    if dims is None or other is None:
        return other == ()
    pairs = zip(dims[::-1], other[::-1])
    return len(other) <= len(dims) and all(n == 1 or m not in (1, -1) for m, n in pairs)


def _shape_source(value: Value) -> Value:
    if isinstance(value, StandIn):
        return value if value.original is None else _shape_source(value.original)
    sources = _ShapeSources.around(value)
    pending = [value]
    while value not in sources:
        current = pending[-1]
        parents = _shape_parents(current)
        if unvisited := [parent for parent in parents if parent not in sources]:
            pending += unvisited
            continue
        widest = (p for p in parents if all(absorbs(p, other) for other in parents))
        own = _shape_source(current) if isinstance(current, StandIn) else current
        sources[current] = next((sources[parent] for parent in widest), own)
        pending.pop()
    return sources[value]


def _shape_parents(value: Value) -> list[Value]:
    op = value.op
    if op is None or value.mutable or value.index >= len(op.definition.like) or not op.operands:
        return []
    group = op.definition.like[value.index]
    parents = [parent for index in group if (parent := op.operands[index]) is not None]
    if any(parent.mutable or not isinstance(parent.type, TensorType) for parent in parents):
        return []
    return parents
