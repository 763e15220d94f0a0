"""How values pass into and out of regions, in terms that fit every branch and loop.

A branch runs one of its regions, whose terminator gives its results. A loop's first operand and its
terminator's first operand are the condition; the others are carried, and become its block arguments
and its results.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeVar

from irtool.ir.core.basis import basis
from irtool.ir.core.builder import Builder
from irtool.ir.core.graph import Block, Operation, Value, defining_block
from irtool.ir.core.traits import CustomGradient, Loop
from irtool.ir.core.types import Type, join

T = TypeVar("T")


class Link(NamedTuple):
    """Operand positions whose values flow to `targets`: a result, and a loop's block argument."""

    positions: list[tuple[Operation, int]]
    targets: list[Value]

    @property
    def sources(self) -> list[Value]:
        return [value for op, index in self.positions if (value := op.operands[index]) is not None]


def links(op: Operation) -> list[Link]:
    """One link for each result of a branch or a loop."""
    return list(map(link_to, op.results))


def link_to(result: Value) -> Link:
    op, index = result.op, result.index
    assert op is not None
    ends = [region.terminator for region in op.regions if region.terminator]
    if op.definition.has(Loop):
        argument = op.regions[0].arguments[index]
        return Link([(op, index + 1), (ends[0], index + 1)], [result, argument])
    return Link([(end, index) for end in ends], [result])


def joined(values: Sequence[Value]) -> Type | None:
    type: Type | None = values[0].type
    for value in values[1:]:
        type = type and join(type, value.type)
    return type


def carry(loop: Operation, initial: Value, type: Type | None = None) -> Value:
    """Give a loop one more carried value, and return its block argument.

    `add_result` completes it.
    """
    loop.set_operands([*loop.operands, initial])
    return loop.regions[0].add_argument(
        type or initial.type, {"stop_gradient": not initial.type.differentiable}
    )


def add_result(op: Operation, yielded: Sequence[Value]) -> Value:
    """Make each region yield one more value, and return the new result."""
    return add_results(op, [[value] for value in yielded])[0]


def add_results(op: Operation, yielded: Sequence[Sequence[Value]]) -> list[Value]:
    """Make each region yield its list of further values, and return the new results."""
    for region, values in zip(op.regions, yielded):
        end = region.terminator
        if end is None:
            with Builder(region, location=op.location):
                end = basis().terminate([])
        end.append_operands(values)
    results = []
    for index, sources in enumerate(zip(*yielded), len(op.results)):
        argument = op.regions[0].arguments[index : index + 1]  # a branch has none
        type = joined([*argument, *sources])
        if type is None:
            found = " and ".join(str(value.type) for value in sources)
            raise op.error(f"its regions would yield {found} for one result")
        for value in argument:
            value.type = type
        results.append(Value(type))
    op.set_results([*op.results, *results])
    return results


def drop_results(op: Operation, dropped: set[int]) -> None:
    """Take results away, with what is carried and yielded for them."""

    def kept(items: Sequence[T], start: int = 0) -> list[T]:
        return [item for index, item in enumerate(items, start) if index not in dropped]

    looping = op.definition.has(Loop)
    start = -1 if looping else 0  # a loop's condition comes before the carried values
    if looping:
        op.set_operands(kept(op.operands, start))
    for region in op.regions:
        if end := region.terminator:
            end.set_operands(kept(end.operands, start))
        region.arguments = kept(region.arguments)
    if isinstance(flags := op.attributes.get("stop_gradient"), tuple):
        op.set_attribute("stop_gradient", kept(flags))
    op.set_results(kept(op.results))


def enclosing(op: Operation) -> Iterator[Operation]:
    """The op, then the ops around it, from the inside out."""
    current: Operation | None = op
    while current is not None:
        yield current
        current = current.parent


def in_rule(op: Operation) -> bool:
    """Is it part of a custom gradient's rule, and so never run where it stands?"""
    return any(outer is not op and outer.definition.has(CustomGradient) for outer in enclosing(op))


def in_other_branch(a: Operation, b: Operation) -> bool:
    """Do the ops stand in different regions of one op?"""
    regions_of_a = {outer.parent: outer.block for outer in enclosing(a)}
    innermost = next(outer for outer in enclosing(b) if outer.parent in regions_of_a)
    return innermost.block is not regions_of_a[innermost.parent]


def inside(value: Value, block: Block) -> bool:
    """Is the value defined in the block, at any depth?"""
    current = defining_block(value)
    while current is not None and current is not block:
        current = current.parent.block if current.parent else None
    return current is block


def defined_in(block: Block) -> set[Value]:
    """The values that are defined in a block, at any depth."""
    values: set[Value] = set(block.arguments)
    for op in block.walk():
        values.update(op.defined_values)
    return values


def captured(op: Operation) -> list[Value]:
    """The outer values that the op's regions read."""
    found: dict[Value, None] = {}
    for region in op.regions:
        local = defined_in(region)
        read = (value for inner in region.walk() for value in inner.operands)
        found |= {value: None for value in read if value is not None and value not in local}
    return list(found)


def values_read(op: Operation) -> list[Value]:
    """The operands that are present, and the outer values that the op's regions read."""
    present = [value for value in op.operands if value is not None]
    return present + captured(op) if op.regions else present


def substitute(block: Block, mapping: dict[Value, Value]) -> None:
    """Make the ops of a block, at any depth, read other values."""
    for op in block.walk():
        op.remap_operands(mapping)


def inline(region: Block, before: Operation) -> list[Value | None]:
    """Move a region's ops in front of an op, and return what it yields."""
    assert before.block is not None
    for op in region:
        if not op.definition.terminator:
            before.block.insert(op, before)
    return list(region.terminator.operands) if region.terminator else []
