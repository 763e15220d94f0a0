"""Where to build the replacement for a pattern with several roots.

It must stand after the values that it may read, and before every op that uses a root. Only the ops
between the first root and the last can be in the way, so only those are looked at.
"""

from collections.abc import Container, Sequence
from itertools import pairwise
from typing import NamedTuple

from irtool.ir.core.graph import Operation, Value


class Place(NamedTuple):
    before: Operation
    hoisted: Sequence[Operation]  # constants and inputs that stand later, and must move up


def place_for(
    roots: Sequence[Value], matched: Container[Operation], bound: Sequence[Value]
) -> Place | None:
    span = _span({root.op for root in roots if root.op})
    if span is None or any(root in bound for root in roots):
        return None
    needed = {value.op for value in bound}
    before, hoisted, used = span[0], [], False
    for op, following in pairwise(span):
        if op not in matched:
            used |= any(value in roots for inner in op.walk() for value in inner.operands)
        if op not in needed:
            continue
        if not op.operands and (op.definition.input_name or not op.has_effects):
            hoisted.append(op)
        elif used:
            return None
        else:
            before, hoisted = following, []
    return Place(before, hoisted)


def _span(ops: set[Operation]) -> list[Operation] | None:
    """The ops from the first of these to the last; None if they are in different blocks."""
    start = next(iter(ops))
    if any(op.block is not start.block for op in ops):
        return None
    first = last = start
    earlier, later, missing = start.previous, start.next, ops - {start}
    while missing:  # outwards in both directions, so that the cost is that of the span
        if earlier in missing:
            first = earlier or first
        if later in missing:
            last = later or last
        missing = {op for op in missing if op is not earlier and op is not later}
        earlier, later = earlier and earlier.previous, later and later.next
    span = [first]
    while span[-1] is not last and span[-1].next:
        span.append(span[-1].next)
    return span
