"""Building the replacement of an op once for each situation, and copying it for the other ops.

`ir.analysis.situations` says which ops are alike. The first is built in its place, by the very code
that would run without reuse, so a copy is what that code would have built.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import cache
from itertools import takewhile
from typing import TYPE_CHECKING, Any, TypeVar

from irtool.ir.core.builder import Builder
from irtool.ir.core.graph import Block, Operation, Value
from irtool.ir.core.opdef import Function, Wanted, current_builder
from irtool.ir.ops.expansion import Slots, expand

if TYPE_CHECKING:
    from irtool.ir.analysis.situations import Situations

Built = TypeVar("Built", list[Value | None], list[Value | None] | None)


def situations_in(block: Block) -> "Situations":
    return _situations_class()(block)


@cache
def _situations_class() -> "type[Situations]":
    # Imported here, so that a command which rewrites nothing starts no slower for it.
    from irtool.ir.analysis.situations import Situations

    return Situations


def expand_op(op: Operation, wanted: Wanted, body: Function) -> list[Value | None]:
    """As `expand`, for an op of a program."""
    return reused(
        op, (body, wanted), lambda: expand(op.definition, op.operands, op.params, wanted, body)
    )


def reused(op: Operation, job: Hashable, build: Callable[[], Built]) -> Built:
    """`build()`, or a copy of what it built for the same `job` and an op in the same situation.

    It builds right before the op, from the op's operands, and returns values or None.
    """
    builder = current_builder()
    if op.block is None or builder.position is not op:
        return build()
    situations = situations_in(op.block)
    situation = situations.of(op)
    if situation is None:
        return build()
    key = job, op.params
    template: _Template | None = situation.work.get(key)
    if template:
        return template.copy(op.operands, builder, situations)
    previous = op.previous
    results = build()
    if results is not None and key not in situation.work:
        built = _between(previous, op)
        closed = _is_closed(op.operands, built, results)
        situation.work[key] = _Template(op.operands, built, results, situations) if closed else None
    return results


def _between(start: Operation | None, end: Operation) -> list[Operation]:
    ops, op = [], end.previous
    while op is not None and op is not start:
        ops.append(op)
        op = op.previous
    return ops[::-1]


def _is_closed(operands: Slots, ops: Sequence[Operation], results: Slots) -> bool:
    """Are the ops a flat list that uses nothing of the program but the operands?"""
    own = {None, *operands, *(result for op in ops for result in op.results)}
    used = [*results, *(value for op in ops for value in op.operands)]
    return own.issuperset(used) and not any(op.regions for op in ops)


class _Template:
    """Some ops, and what the analyses say of their results.

    Values are numbered: first the absent one, then the operands, and then the ops' results.
    """

    def __init__(
        self, operands: Slots, ops: Sequence[Operation], results: Slots, situations: "Situations"
    ) -> None:
        values = [None, *operands, *(result for op in ops for result in op.results)]
        number = {value: index for index, value in enumerate(values)}.__getitem__
        self.ops = [
            (
                op.definition,
                list(map(number, op.operands)),
                op.attributes,
                [result.type for result in op.results],
                op.params,
            )
            for op in ops
        ]
        self.results = list(map(number, results))
        shared = takewhile(bool, map(situations.shared_facts, ops))
        self.facts = [fact for facts in shared for fact in facts]

    def copy(
        self, operands: Slots, builder: Builder, situations: "Situations"
    ) -> list[Value | None]:
        values: list[Any] = [None, *operands]
        value_of, location = values.__getitem__, builder.location
        for definition, reads, attributes, types, params in self.ops:
            op = Operation(
                definition, map(value_of, reads), attributes, types, (), location, params
            )
            op.checked = True  # the verifier sees its original
            values += builder.insert(op).results
        situations.note(values[1 + len(operands) :], self.facts)
        return list(map(value_of, self.results))
