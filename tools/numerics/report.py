"""What a check found, and the verdict that follows from it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Literal

import attrs

from irtool.dialects.pd_op.collective.communicator import is_collective
from irtool.ir.core.diagnostics import Diagnostic, IRError, Location, note
from irtool.ir.core.program import Program
from irtool.ir.interpreter.plan import Plan
from irtool.tools.numerics.inputs import NoInputsError

Verdict = Literal["ok", "wrong", "unknown"]
_STATUS = {"ok": 0, "wrong": 1, "unknown": 3}
_MOST_SHOWN = 8


@attrs.define(repr=False)
class Report:
    """`verdict` is "ok", "wrong" or "unknown", and `str(report)` explains it.

    A check only ever adds findings, so nothing can take a verdict back.
    """

    summary: str = ""  # what holds if the verdict is "ok"
    mismatches: list[Diagnostic] = attrs.Factory(list)  # differences that were seen
    gaps: list[Diagnostic] = attrs.Factory(list)  # what could not be compared, and why
    notes: list[Diagnostic] = attrs.Factory(list)  # these do not bear on the verdict
    compared: int = 0
    precision: float = 0  # the coarsest relative tolerance that a comparison needed

    @property
    def verdict(self) -> Verdict:
        if self.mismatches:
            return "wrong"
        return "unknown" if self.gaps else "ok"

    @property
    def status(self) -> int:
        """The exit status of a command."""
        return _STATUS[self.verdict]

    def add_wrong(
        self, message: str, location: Location | None, notes: Iterable[Diagnostic] = ()
    ) -> None:
        self.mismatches.append(Diagnostic("error", message, location, None, tuple(notes)))

    def add_unknown(self, message: str, location: Location | None, hint: str | None = None) -> None:
        self.gaps.append(Diagnostic("warning", message, location, hint))

    def add_note(self, message: str, location: Location | None) -> None:
        self.notes.append(note(message, location))

    def add_compared(self, precision: float, count: int = 1) -> None:
        self.compared += count
        self.precision = max(self.precision, precision)

    def include(self, other: "Report", prefix: str = "") -> None:
        """Add the findings of another check, with `prefix` before each message."""

        def prefixed(findings: list[Diagnostic]) -> list[Diagnostic]:
            return [attrs.evolve(found, message=prefix + found.message) for found in findings]

        self.mismatches += prefixed(other.mismatches)
        self.gaps += prefixed(other.gaps)
        self.notes += prefixed(other.notes)
        self.add_compared(other.precision, other.compared)

    @property
    def findings(self) -> list[Diagnostic]:
        """Those that explain the verdict: a few of each kind."""
        kinds = [self.mismatches] if self.mismatches else [self.gaps, self.notes]
        shown = []
        for kind in kinds:
            distinct = list({str(found): found for found in kind}.values())
            shown += distinct[:_MOST_SHOWN]
            if len(distinct) > _MOST_SHOWN:
                shown.append(note(f"and {len(distinct) - _MOST_SHOWN} more", None))
        return shown

    @property
    def conclusion(self) -> str:
        if self.verdict == "wrong":
            return "wrong: a difference was seen"
        if self.verdict == "unknown":
            return "unknown: no difference was seen, but not everything could be compared"
        return self.summary or "ok"

    def __str__(self) -> str:
        return "\n".join([*map(str, self.findings), self.conclusion])

    def __repr__(self) -> str:
        return f"<Report {self.verdict}>"


@contextmanager
def needing_inputs(report: Report) -> Iterator[None]:
    """A check for which no inputs can be drawn ends as unknown."""
    try:
        yield
    except NoInputsError as error:
        fault = error.diagnostics[0]
        message = f"the program fails on all inputs that were drawn: {fault.message}"
        report.add_unknown(message, fault.location, fault.hint or "give its integers with --input")


def can_run(program: Program, report: Report) -> bool:
    """False if the program needs other ranks or unknown ops. The report then says which."""
    for op in program.walk():
        if is_collective(op):
            hint = "`irtool diff SINGLE RANK0 RANK1 --partitioned` checks the programs of ranks"
            report.add_unknown(f"{op.name} needs the other ranks", op.location, hint)
            return False
    return knows_ops(program, report)


def knows_ops(program: Program, report: Report) -> bool:
    """False if the program needs ops that irtool does not know. The report then names them."""
    if all(op.definition.known for op in program.walk()):
        return True
    try:
        Plan(program)
    except IRError as error:
        for fault in error.diagnostics:
            report.add_unknown(fault.message, fault.location, fault.hint)
        return False
    return True
