"""How values pass into and out of regions, in terms that fit every branch and loop.

A branch runs one of its regions, whose terminator gives its results. A loop's first operand and its terminator's
first operand are the condition; the others are carried, and become its block arguments and its results.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from irtool.ir.core.basis import basis
from irtool.ir.core.builder import Builder
from irtool.ir.core.graph import Block, Operation, Value, defining_block
from irtool.ir.core.traits import Loop
from irtool.ir.core.types import Type, join


class Link(NamedTuple):
    """Operand positions whose values flow to `targets`: a result, and in a loop also its block argument."""

    positions: list[tuple[Operation, int]]
    targets: list[Value]

    @property
    def sources(self) -> list[Value]:
        return [value for op, index in self.positions if (value := op.operands[index]) is not None]


def links(op: Operation) -> list[Link]:
    """One link for each result of a branch or a loop."""
    ends = [region.terminator for region in op.regions if region.terminator]
    if op.definition.has(Loop):
        arguments = op.regions[0].arguments
        return [
            Link([(op, i + 1), (ends[0], i + 1)], [result, arguments[i]])
            for i, result in enumerate(op.results)
        ]
    return [Link([(end, i) for end in ends], [result]) for i, result in enumerate(op.results)]


def joined(values: Sequence[Value]) -> Type | None:
    type: Type | None = values[0].type
    for value in values[1:]:
        type = type and join(type, value.type)
    return type


def carry(loop: Operation, initial: Value, type: Type | None = None) -> Value:
    """Give a loop one more carried value, and return its block argument. `add_result` completes it."""
    loop.set_operands([*loop.operands, initial])
    return loop.regions[0].add_argument(
        type or initial.type, {"stop_gradient": not initial.type.differentiable}
    )


def add_result(op: Operation, yielded: Sequence[Value]) -> Value:
    """Make each region yield one more value, and return the new result."""
    for region, value in zip(op.regions, yielded):
        end = region.terminator
        if end is None:
            with Builder(region, location=op.location):
                end = basis().terminate([])
        end.set_operands([*end.operands, value])
    argument = op.regions[0].arguments[len(op.results) :][:1]
    type = joined([*argument, *yielded])
    if type is None:
        raise op.error(
            f"its regions would yield {' and '.join(str(value.type) for value in yielded)} for one result"
        )
    for value in argument:
        value.type = type
    op.set_results([*op.results, Value(type)])
    return op.results[-1]


def drop_results(op: Operation, dropped: set[int]) -> None:
    """Take results away, with what is carried and yielded for them."""
    looping = op.definition.has(Loop)
    for user in [
        *([op] if looping else []),
        *(region.terminator for region in op.regions if region.terminator),
    ]:
        user.set_operands(
            [value for i, value in enumerate(user.operands) if i - looping not in dropped]
        )
    for region in op.regions:
        region.arguments = [
            argument for i, argument in enumerate(region.arguments) if i not in dropped
        ]
    if isinstance(flags := op.attributes.get("stop_gradient"), tuple):
        op.set_attribute(
            "stop_gradient", tuple(flag for i, flag in enumerate(flags) if i not in dropped)
        )
    op.set_results([result for i, result in enumerate(op.results) if i not in dropped])


def enclosing(op: Operation) -> Iterator[Operation]:
    """The op, then the ops around it, from the inside out."""
    current: Operation | None = op
    while current is not None:
        yield current
        current = current.parent


def inside(value: Value, block: Block) -> bool:
    """Is the value defined in the block, at any depth?"""
    current = defining_block(value)
    while current is not None and current is not block:
        current = current.parent.block if current.parent else None
    return current is block


def captured(op: Operation) -> list[Value]:
    """The outer values that the op's regions read."""
    found = {
        value: None
        for region in op.regions
        for inner in region.walk()
        for value in inner.operands
        if value is not None and not inside(value, region)
    }
    return list(found)


def substitute(block: Block, mapping: dict[Value, Value]) -> None:
    """Make the ops of a block, at any depth, read other values."""
    for op in block.walk():
        if any(value in mapping for value in op.operands):
            op.set_operands(
                [None if value is None else mapping.get(value, value) for value in op.operands]
            )


def inline(region: Block, before: Operation) -> list[Value | None]:
    """Move a region's ops in front of an op, and return what it yields."""
    assert before.block is not None
    for op in region:
        if not op.definition.terminator:
            before.block.insert(op, before)
    return list(region.terminator.operands) if region.terminator else []
