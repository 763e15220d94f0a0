"""Finding the forward op of one backward op.

A gradient op is matched by a vote among its operands, so one that is wrong does not mislead it.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

import attrs

from irtool.ir import OpDef, Operation, Value, constant
from irtool.ir.core.types import compatible
from irtool.tools.check.wiring.signatures import (
    counterpart,
    differentiated,
    is_zero,
    kind_of,
    named_operands,
    primal,
)
from irtool.tools.check.wiring.subject import plain, reads

ADJOINTS = {
    "builtin.combine": "builtin.split",
    "builtin.split": "builtin.combine",
    "pd_op.add_n": "pd_op.scale",
    "pd_op.as_complex": "pd_op.as_real",
    "pd_op.as_real": "pd_op.as_complex",
    "pd_op.assign": "pd_op.assign",
    "pd_op.cast": "pd_op.cast",
    "pd_op.conj": "pd_op.conj",
    "pd_op.flip": "pd_op.flip",
    "pd_op.reverse": "pd_op.reverse",
    "pd_op.scale": "pd_op.scale",
    "pd_op.sign": "pd_op.scale",
    "pd_op.split": "pd_op.concat",
    "pd_op.split_with_num": "pd_op.concat",
    "pd_op.unbind": "pd_op.stack",
}
"""The ordinary op that Paddle builds as the gradient of each of these."""


@attrs.frozen
class Misread:
    """An operand that is not what the forward op calls for."""

    name: str
    actual: Value
    expected: Value
    is_cotangent: bool = False  # then `expected` is the primal that `actual` should have


class ForwardOps:
    """Finds the forward op of a gradient op."""

    def __init__(self, ops: Iterable[Operation]) -> None:
        self.paired: Counter[Operation] = Counter()
        self._order = {op: i for i, op in enumerate(inner for op in ops for inner in op.walk())}
        self._by_kind: dict[OpDef, list[Operation]] = defaultdict(list)
        self._by_value: dict[Value, list[Operation]] = defaultdict(list)
        for op in self._order:
            self._by_kind[kind_of(op)].append(op)
            for value in (*op.operands, *op.results):
                if value is not None:
                    self._by_value[plain(value)].append(op)

    def __contains__(self, op: object) -> bool:
        return op in self._order

    @property
    def differentiated(self) -> list[Operation]:
        return [op for op in self._order if self.paired[op]]

    def match(self, op: Operation, primals: Mapping[Value, Value]) -> Operation | None:
        kind = differentiated(op)
        values = [plain(value) for _, value in named_operands(op)]
        sources = [p.op for value in values if (p := primals.get(value)) is not None and p.op]

        def of_its_kind(ops: Iterable[Operation]) -> list[Operation]:
            return [other for other in ops if kind_of(other) is kind and other in self]

        def rank(forward: Operation) -> tuple[int, ...]:
            votes = -len(misreads(op, forward, primals)) - bool(self.paired[forward])
            votes -= _misfits(op, forward)
            return votes, not self.paired[forward], self._order[forward]

        # With no vote against it, the source of the cotangent wins. That spares ranking each other
        # user of the operands, of which a shared weight has thousands.
        best = max(of_its_kind(sources), key=rank, default=None)
        if best and rank(best)[0] == 0:
            return best
        users = [user for value in values for user in self._by_value.get(value, ())]
        candidates = of_its_kind([*sources, *users])
        if not candidates and kind is not None:
            candidates = self._by_kind.get(kind) or [other for other in sources if other in self]
        best = max(candidates, key=rank, default=None)
        if best and self.paired[best]:  # an op that reads only a cotangent may read the wrong one
            waiting = [p.op for p in primals.values() if p.op and kind_of(p.op) is kind]
            best = max([best, *filter(self.__contains__, waiting)], key=rank)
        return best

    def last_unpaired(self, kind: OpDef) -> Operation | None:
        return next((op for op in reversed(self._by_kind[kind]) if not self.paired[op]), None)


def is_adjoint(op: Operation, forward: Operation) -> bool:
    if op.combines and len(op.operands) != len(forward.results):
        return False
    return ADJOINTS.get(forward.name) == op.name


def misreads(op: Operation, forward: Operation, primals: Mapping[Value, Value]) -> list[Misread]:
    found = []
    for name, value in named_operands(op):
        if (expected := counterpart(forward, name)) is not None:
            if not same_value(value, expected):
                found.append(Misread(name, plain(value), plain(expected)))
        elif (expected := primal(forward, name)) is not None and not is_zero(value):
            if primals.get(plain(value)) is not expected:
                found.append(Misread(name, plain(value), expected, is_cotangent=True))
    return found


def changed_attributes(op: Operation, forward: Operation) -> list[str]:
    theirs = forward.params
    return [name for name, value in op.params.items() if theirs.get(name, value) != value]


def _misfits(op: Operation, forward: Operation) -> int:
    """How many attributes, and types of cotangents, speak against the match."""
    pairs = ((value, primal(forward, name)) for name, value in named_operands(op))
    types = sum(not compatible(ours.type, y.type) for ours, y in pairs if y is not None)
    return types + len(changed_attributes(op, forward))


def same_value(first: Value, second: Value) -> bool:
    first, second = plain(first), plain(second)
    if first is second:
        return True
    if first.op and second.op and first.op.combines and second.op.combines:
        ours, theirs = list(reads(first.op)), list(reads(second.op))
        return len(ours) == len(theirs) and all(map(same_value, ours, theirs))
    data, other = constant(first), constant(second)
    return data is not None and other is not None and data.tolist() == other.tolist()
