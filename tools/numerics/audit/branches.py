"""Which regions have run, and making a branch take its other side.

The program is copied for each experiment, so an op is known by its name and its place in the file.
"""

from collections.abc import Sequence
from typing import Any

from irtool.dialects import pd
from irtool.ir import Builder, Operation
from irtool.ir.core.diagnostics import Location
from irtool.ir.core.program import Program
from irtool.tools.numerics.audit.subject import operand, plain


def _key(op: Operation) -> tuple[str, Location | None]:
    return op.name, op.location


class Reach:
    """An observer that notes which ops have run."""

    def __init__(self) -> None:
        self._ran: set[tuple[str, Location | None]] = set()

    def enter(self, op: Operation, operands: Sequence[Any]) -> None:
        self._ran.add(_key(op))

    def leave(self, op: Operation, results: Sequence[Any]) -> None:
        pass

    def incomplete(self, program: Program) -> list[Operation]:
        """The branches and loops that ran, and have a region that did not."""
        return [
            op
            for op in program.walk()
            if op.regions and _key(op) in self._ran and not self._is_complete(op)
        ]

    def _is_complete(self, op: Operation) -> bool:
        inner = (each for region in op.regions for each in region)
        return all(_key(each) in self._ran for each in inner if not each.definition.terminator)


def with_other_branch(program: Program, branch: Operation) -> Program:
    """A copy in which the condition of that `if` is inverted, for the backward `if` too."""
    copy = program.clone()
    found = next((op for op in copy.walk() if _key(op) == _key(branch)), None)
    if found is not None:
        condition = plain(operand(found, 0))
        with Builder.after(condition.op) if condition.op else Builder.before(found):
            inverted = pd.logical_not(condition)
        condition.replace_uses(inverted, but=inverted.op)
    return copy
