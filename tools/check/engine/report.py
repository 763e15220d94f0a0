"""What a check must show, what it found, and the verdict that follows.

A check lists its obligations before it looks at them, and each is open until a judge closes it. So
a caught error, a skipped case or a forgotten one all end in `unknown`, and never in `ok`.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal

import attrs

from irtool.dialects.formats.output import PathLike
from irtool.ir import IRError, Operation
from irtool.ir.core.diagnostics import Diagnostic, Location, Severity, note
from irtool.tools.check.engine.compare import Agreement
from irtool.tools.check.engine.evidence import Evidence, write_folder
from irtool.tools.check.engine.values import Arrays

Verdict = Literal["ok", "wrong", "unknown"]
Status = Literal["wrong", "unknown", "note"]
Reason = Literal[
    "result",  # a value differs
    "gradient",  # a derivative differs
    "missing-gradient",
    "hook",  # a gradient hook changes a gradient
    "failure",  # something fails to run
    "interface",  # the inputs or the outputs do not correspond
    "not-finite",
    "unknown-op",
    "no-inputs",  # nothing that was drawn lets the program run
    "unreached",
    "unconfirmed",  # a step differs on drawn operands, and no inputs were found that give those
    "imprecise",  # rounding or a kink hides what was to be compared
    "random",
    "not-found",  # a backward pass, a gradient, or a match of a rule
    "not-recorded",
    "not-checked",
    "cut",  # stop_gradient, or the like
    "lossy",
    "known-fault",
]

_EXIT_STATUS = {"ok": 0, "wrong": 1, "unknown": 3}
_SEVERITY: dict[Status, Severity] = {"wrong": "error", "unknown": "warning", "note": "note"}
_MOST_SHOWN = 8  # findings of one status in the text


@attrs.frozen
class Finding:
    """One thing that a check has to say. `op` is the name of the op that it is about."""

    status: Status
    reason: Reason
    message: str
    op: str | None = None
    location: Location | None = None
    hint: str | None = None
    notes: Sequence[Diagnostic] = attrs.field(default=(), eq=False)
    evidence: Evidence | None = attrs.field(default=None, eq=False, repr=False)
    example: str | None = None  # the text of a program that shows it, if the check wrote one

    @classmethod
    def at(
        cls, op: Operation | None, status: Status, reason: Reason, message: str, **more: Any
    ) -> "Finding":
        more.setdefault("location", op.location if op else None)
        return cls(status, reason, message, op.name if op else None, **more)

    @classmethod
    def of_error(cls, error: IRError, what: str, location: Location | None = None) -> "Finding":
        """An error has left `what` open. `location` is for one that has none of its own."""
        fault = error.diagnostics[0]
        message = f"{what}: {fault.message}"
        return cls("unknown", "failure", message, None, fault.location or location, fault.hint)

    @property
    def diagnostic(self) -> Diagnostic:
        severity = _SEVERITY[self.status]
        return Diagnostic(
            severity, self.message, self.location, self.hint, self.notes, self.example
        )

    def to_dict(self) -> dict[str, Any]:
        return {
            "status": self.status,
            "reason": self.reason,
            "op": self.op,
            "location": self.location and str(self.location),
            "message": self.message,
            "hint": self.hint,
            "example": self.example,
            "notes": [
                {"location": each.location and str(each.location), "message": each.message}
                for each in self.notes
            ],
        }

    def __str__(self) -> str:
        return str(self.diagnostic)


@attrs.define(eq=False)
class Obligation:
    """One thing to show. Until it is closed, `finding` stands in the report."""

    subject: str
    finding: Finding | None
    precision: float = 0
    overall: float = 0

    @property
    def is_open(self) -> bool:
        return self.finding is not None and self.finding.status == "unknown"

    @property
    def is_unexplained(self) -> bool:
        return self.finding is not None and self.finding.reason == "not-checked"

    def close(self, agreement: Agreement | None = None) -> None:
        """It holds. A fault that was seen earlier stands."""
        if self.is_open:
            self.finding = None
        if agreement:
            self.measure(agreement)

    def measure(self, agreement: Agreement) -> None:
        self.precision = max(self.precision, agreement.precision)
        self.overall = max(self.overall, agreement.overall)

    def fail(self, reason: Reason, message: str, **more: Any) -> None:
        """It does not hold. `more` are further fields of the finding."""
        place = self.finding or Finding("wrong", reason, message)
        fields: dict[str, Any] = {"hint": None, **more}
        self.finding = attrs.evolve(place, status="wrong", reason=reason, message=message, **fields)

    def explain(self, reason: Reason, why: str, hint: str | None = None) -> None:
        """Say why it is still open."""
        if self.finding is not None and self.is_open:
            message = f"{self.subject} was not checked: {why}"
            self.finding = attrs.evolve(self.finding, reason=reason, message=message, hint=hint)

    @contextmanager
    def attempted(self) -> Iterator[None]:
        """An error in the block leaves it open, and says why."""
        try:
            yield
        except IRError as error:
            fault = error.diagnostics[0]
            self.explain("failure", fault.message, fault.hint)


@attrs.define(repr=False, eq=False)
class Report:
    """`verdict` is "ok", "wrong" or "unknown". Only an "ok" report is true."""

    summary: str = "ok"  # what holds if the verdict is "ok"
    _entries: list[Finding | Obligation] = attrs.field(factory=list, init=False)

    def oblige(
        self, subject: str, op: Operation | str | None = None, location: Location | None = None
    ) -> Obligation:
        """List one more thing to show."""
        name = op.name if isinstance(op, Operation) else op
        if isinstance(op, Operation):
            location = location or op.location
        finding = Finding("unknown", "not-checked", f"{subject} was not checked", name, location)
        self._entries.append(obligation := Obligation(subject, finding))
        return obligation

    def withdraw(self, obligation: Obligation) -> None:
        """It was never owed, or a finding now stands for it."""
        self._entries.remove(obligation)

    def add(self, finding: Finding) -> None:
        self._entries.append(finding)

    def abandon(self, finding: Finding) -> None:
        """The check ends here, and one finding stands for all that is not yet explained."""
        entries = self._entries
        entries[:] = [e for e in entries if isinstance(e, Finding) or not e.is_unexplained]
        self.add(finding)

    def include(self, other: "Report", prefix: str = "") -> None:
        """Take over the entries of a finished check, with `prefix` before each message."""

        def prefixed(finding: Finding) -> Finding:
            return attrs.evolve(finding, message=prefix + finding.message)

        for entry in other._entries:
            if isinstance(entry, Finding):
                self.add(prefixed(entry))
            else:
                finding = entry.finding and prefixed(entry.finding)
                self._entries.append(attrs.evolve(entry, finding=finding))

    @property
    def _closed(self) -> list[Obligation]:
        obligations = (entry for entry in self._entries if isinstance(entry, Obligation))
        return [obligation for obligation in obligations if obligation.finding is None]

    @property
    def faults(self) -> list[Finding]:
        return [finding for finding in self._all_findings() if finding.status == "wrong"]

    def _all_findings(self) -> Iterator[Finding]:
        for entry in self._entries:
            if finding := entry if isinstance(entry, Finding) else entry.finding:
                yield finding

    @property
    def findings(self) -> list[Finding]:
        """The faults, then what is open, then the notes. A fault ends a check, and leaves the
        rest unchecked without a word."""
        found = list(dict.fromkeys(self._all_findings()))
        if self.faults:
            found = [finding for finding in found if finding.reason != "not-checked"]
        elif not self._closed and not any(finding.status == "unknown" for finding in found):
            found.append(Finding("unknown", "not-checked", "there was nothing to compare"))
        return sorted(found, key=lambda finding: list(_SEVERITY).index(finding.status))

    @property
    def verdict(self) -> Verdict:
        statuses = {finding.status for finding in self.findings}
        if "wrong" in statuses:
            return "wrong"
        return "unknown" if "unknown" in statuses else "ok"

    @property
    def status(self) -> int:
        """The exit status of a command."""
        return _EXIT_STATUS[self.verdict]

    @property
    def precision(self) -> float:
        """The largest relative difference between two elements that were taken to agree."""
        return max((obligation.precision for obligation in self._closed), default=0)

    @property
    def overall_precision(self) -> float:
        """The same between two whole tensors, by their norms."""
        return max((obligation.overall for obligation in self._closed), default=0)

    @property
    def inputs(self) -> Arrays:
        """The arrays on which it is wrong."""
        evidence = self._evidence
        return {} if evidence is None else dict(evidence.inputs)

    @property
    def _evidence(self) -> Evidence | None:
        return next((finding.evidence for finding in self.faults if finding.evidence), None)

    @property
    def diagnostics(self) -> list[Diagnostic]:
        """A few findings of each status."""
        shown: list[Diagnostic] = []
        for status in _SEVERITY:
            found = [finding.diagnostic for finding in self.findings if finding.status == status]
            shown += _first_few(found)
        return shown

    @property
    def conclusion(self) -> str:
        verdict = self.verdict
        if verdict == "wrong":
            return "wrong: a difference was seen"
        if verdict == "unknown":
            return "unknown: no difference was seen, but not everything could be compared"
        if not self.precision:
            return self.summary
        if self.precision >= 1 and self.overall_precision:  # of an element that is only noise
            return f"{self.summary} (to {self.overall_precision:.1g} in each tensor)"
        whole = f", {self.overall_precision:.1g} in each tensor" if self.overall_precision else ""
        return f"{self.summary} (to {self.precision:.1g} in each element{whole})"

    def to_dict(self) -> dict[str, Any]:
        return {
            "verdict": self.verdict,
            "conclusion": self.conclusion,
            "precision": self.precision,
            "findings": [finding.to_dict() for finding in self.findings],
        }

    def save(self, folder: PathLike) -> None:
        """Write the report, and what reproduces its first fault. No file is overwritten."""
        write_folder(folder, str(self), self.to_dict(), self._evidence)

    def __bool__(self) -> bool:
        return self.verdict == "ok"

    def __str__(self) -> str:
        return "\n".join([*map(str, self.diagnostics), self.conclusion])

    __repr__ = __str__  # so that a failed `assert report` shows it


def _first_few(found: Sequence[Diagnostic]) -> Iterable[Diagnostic]:
    yield from found[:_MOST_SHOWN]
    if len(found) > _MOST_SHOWN:
        yield note(f"and {len(found) - _MOST_SHOWN} more", None)
