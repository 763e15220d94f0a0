"""Forward mode transposes a reverse rule, which has a meaning only if the rule is linear.

A derivative is linear in its cotangent. A custom gradient need not be: it may clip, or take signs.
"""

from collections.abc import Iterable, Mapping, Sequence

from irtool.ir.core.basis import basis
from irtool.ir.core.graph import Operation, Value
from irtool.ir.core.regions import links
from irtool.ir.core.traits import ControlFlow
from irtool.ir.ops.expansion import Slots


def is_linear(
    ops: Sequence[Operation], tangents: Mapping[Value, Value], sources: Sequence[Value], ends: Slots
) -> bool:
    """Are `ends` linear in `sources`? `ops` compute them, with their `tangents`.

    They are if each value on the way has a tangent that depends on the sources' tangents, and not
    on the sources. A step such as `sign` fails the first test, and a curve the second.
    """
    moved = _dependents(ops, sources)
    pushed = _dependents(ops, [tangents[source] for source in sources])
    if any(end is not None and end not in moved and basis().splat(end) != 0 for end in ends):
        return False
    on_the_way = [value for value in moved if value.uses or value in ends]
    return moved.isdisjoint(pushed) and all(tangents.get(value) in pushed for value in on_the_way)


def _dependents(ops: Iterable[Operation], sources: Iterable[Value]) -> set[Value]:
    """The values that are computed from the data of `sources`."""
    found, order = set(sources), [inner for op in ops for inner in op.walk()]
    count = 0
    while count < (count := len(found)):  # values flow backwards through loops
        for op in order:
            if op.definition.has(ControlFlow):
                reached = (link for link in links(op) if not found.isdisjoint(link.sources))
                found.update(target for link in reached for target in link.targets)
            elif not found.isdisjoint(op.data_operands):
                found.update(op.results)
    return found
