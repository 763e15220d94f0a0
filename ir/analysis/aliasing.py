"""Which values are one tensor, which ops overwrite it, and what version of it each read sees."""

from bisect import bisect_left
from collections import Counter, defaultdict
from functools import cached_property
from typing import NamedTuple

from irtool.ir.core.diagnostics import IRError, note
from irtool.ir.core.graph import Operation, Value, alias_root
from irtool.ir.core.program import Program, location_of
from irtool.ir.core.traits import Retypes, SharesMemory
from irtool.ir.core.types import VecType, compatible


class Write(NamedTuple):
    op: Operation
    value: Value  # the name that it writes through
    version: int  # after the write


class Aliases:
    """Use it as `program.analysis(Aliases)`.

    A tensor starts at version 0, and each write raises it by one. Writes are counted in program
    order, each once, even if it stands in a loop or in a branch that is not taken.
    """

    def __init__(self, program: Program) -> None:
        self._roots: dict[Value, Value] = {}
        self._writes: dict[Value, list[Write]] = defaultdict(list)
        self._before: dict[tuple[Operation, Value], int] = {}
        self._after: dict[Value, int] = {}
        self._stale: list[IRError] = []
        self._block = program.block
        self._count_versions()

    def root(self, value: Value) -> Value:
        """The first name of the tensor."""
        return self._roots.get(value, value)

    def same_tensor(self, a: Value, b: Value) -> bool:
        return self.root(a) is self.root(b)

    def writes(self, value: Value) -> list[Write]:
        """Every write to the tensor, under any of its names."""
        return self._writes.get(self.root(value), [])

    def version(self, value: Value, at: Operation) -> int:
        """The version that `at` reads as an operand, or leaves behind as a result."""
        if value.op is at:
            return self._after.get(value, 0)
        return self._before.get((at, self.root(value)), 0)

    @cached_property
    def order(self) -> dict[Operation, int]:
        """The position of each op in the program."""
        return {op: position for position, op in enumerate(self._block.walk())}

    def writes_before(self, value: Value, op: Operation) -> int:
        """How many writes to the tensor stand before an op, which need not read it."""
        order = self.order
        return bisect_left(self.writes(value), order[op], key=lambda write: order[write.op])

    def version_reaching(self, value: Value, op: Operation) -> int:
        """The version that the tensor has where any op stands."""
        count = self.writes_before(value, op)
        return self.writes(value)[count - 1].version if count else 0

    def require_fitting_reads(self) -> None:
        """Fail where a write changes the type of a tensor that is read again by an older name,
        or where it would show through memory that several tensors share.
        """
        if self._stale:
            raise self._stale[0]
        if not self._writes:
            return
        for op in self._sharing:
            for tensor in _overlapping(op):
                for write in self.writes(tensor):
                    if self.order[write.op] > self.order[op]:
                        raise _shared_write(write, op)

    @cached_property
    def _sharing(self) -> list[Operation]:
        return [op for op in self._block.walk() if op.definition.has(SharesMemory)]

    def _count_versions(self) -> None:
        versions = Counter[Value]()
        reshaped: dict[Value, Value] = {}  # by tensor, its newest name if a write changed its type
        for op in self._block.walk():
            if versions:
                self._note_reads(op, versions, reshaped)
            if not op.definition.aliases:
                continue
            for result in op.results:
                if (source := result.alias_of) is not None:
                    root = self._roots[result] = self.root(source)
                    if op.write_count:
                        versions[root] += op.write_count
                        self._after[result] = versions[root]
                        self._writes[root].append(Write(op, source, versions[root]))
                        for tensor in combined_tensors(root):
                            part = self.root(tensor)
                            versions[part] += op.write_count
                            self._writes[part].append(Write(op, tensor, versions[part]))
                    if op.definition.has(Retypes):
                        reshaped[root] = result

    def _note_reads(
        self, op: Operation, versions: Counter[Value], reshaped: dict[Value, Value]
    ) -> None:
        for value in op.operands:
            if value is not None and (root := self.root(value)) in versions:
                self._before[op, root] = versions[root]
                if root in reshaped and not compatible(value.type, reshaped[root].type):
                    self._stale.append(_stale_read(op, value, reshaped[root]))


def written(op: Operation) -> list[Value]:
    """The operands that the op overwrites, and the tensors in those that are vecs."""
    indices = op.definition.aliases.values() if op.write_count else ()
    targets = [value for index in indices if (value := op.operands[index]) is not None]
    return targets + [tensor for target in targets for tensor in combined_tensors(target)]


def combined_tensors(value: Value) -> list[Value]:
    """The tensors that a vec was combined from. A write to the vec is a write to each."""
    source = alias_root(value).op if isinstance(value.type, VecType) else None
    if source is None or not source.combines:
        return []
    return [tensor for tensor in source.operands if tensor is not None]


def _overlapping(op: Operation) -> list[Value]:
    """The tensors and vecs that an op with `SharesMemory` lays over each other."""
    sharing = op.definition.trait(SharesMemory)
    assert sharing is not None
    operands = [value for i in sharing.operands if (value := op.operands[i]) is not None]
    vecs = [result for result in op.results if isinstance(result.type, VecType)]
    unpacking = [user for vec in vecs for user in vec.users if user.name.startswith("builtin.")]
    return [
        *operands,
        *op.results,
        *(tensor for vec in vecs for tensor in combined_tensors(vec)),
        *(tensor for user in unpacking for tensor in user.results),
    ]


def _shared_write(write: Write, sharing: Operation) -> IRError:
    return IRError(
        f"{write.op.name} overwrites {write.value}, which shares memory with other tensors:"
        " irtool cannot follow a write through such a buffer",
        write.op.location,
        notes=[note(f"{sharing.name} makes them share it", sharing.location)],
    )


def _stale_read(op: Operation, value: Value, current: Value) -> IRError:
    assert current.op is not None
    return IRError(
        f"{op.name} reads {value} as {value.type},"
        f" but {current.op.name} has made that tensor {current.type}",
        op.location,
        f"read it as {current}, or use the op that is not in place",
        [note("the type changes here", location_of(current))],
    )
