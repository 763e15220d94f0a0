"""The report of `check-ops`: findings, a table by op, and a folder for each fault."""

from collections import Counter
from pathlib import Path
from typing import Any, get_args

import attrs

from irtool.dialects.formats.output import PathLike
from irtool.dialects.paddle.known_faults import faults_seen_as
from irtool.ir.core.diagnostics import Diagnostic, listing, note, plural
from irtool.tools.check.engine.evidence import Evidence, write_folder
from irtool.tools.check.engine.report import Finding, Report
from irtool.tools.check.ops.judging import Fault, Row, Status

_STATUSES: tuple[Status, ...] = get_args(Status)


@attrs.define(repr=False, eq=False)
class OpsReport(Report):
    rows: list[Row] = attrs.field(factory=list, init=False)
    _folders: dict[str, Finding] = attrs.field(factory=dict, init=False)
    _left_out: dict[str, list[str]] = attrs.field(factory=dict, init=False)  # with the ops

    def add_row(self, row: Row, title: str, is_owed: bool) -> None:
        """An op that `is_owed` and was not compared at all leaves the verdict unknown."""
        self.rows.append(row)
        for fault in row.faults:
            self.add(finding := _finding(fault, title))
            parts = [fault.op.removeprefix("pd_op."), f"order{fault.order}", fault.aspect]
            name = "-".join(parts + ["prim"] * fault.prim)
            self._folders["".join(c if c.isalnum() or c in "_-" else "." for c in name)] = finding
        subject = f"{row.op} in {title}"
        if count := row.counts["unknown"]:
            obligation = self.oblige(f"{subject}, in {plural(count, 'case')},", row.op)
            obligation.explain("failure", row.why["unknown"])
        if row.highest_order is not None:
            self.oblige(subject, row.op).close(row.agreement)
            for what in row.left_out:
                self._left_out.setdefault(what, []).append(row.op)
        elif is_owed and row.counts["no numbers"]:
            self.oblige(subject, row.op).explain("random", row.why["no numbers"])
        elif is_owed and not (row.faults or count):
            why = row.why.get("not offered", "it has no samples")
            self.oblige(subject, row.op).explain("unknown-op", why)

    def note_what_is_left_out(self) -> None:
        for what, ops in self._left_out.items():
            self.add(Finding("note", "unreached", f"not compared in {listing(ops, 4)}: {what}"))

    @property
    def totals(self) -> Counter[Status]:
        return sum((row.counts for row in self.rows), Counter())

    @property
    def table(self) -> str:
        """How many cases of each op have each status."""
        lines = [["op", "verdict", "order", *_STATUSES]]
        for row in self.rows:
            order = "" if row.highest_order is None else str(row.highest_order)
            counts = (str(row.counts[status] or "") for status in _STATUSES)
            lines.append([row.op.removeprefix("pd_op."), _verdict(row), order, *counts])
        if len(self.rows) > 1:
            totals = self.totals
            lines.append(
                [plural(len(self.rows), "op"), "", "", *(str(totals[s]) for s in _STATUSES)]
            )
        widths = [max(map(len, column)) for column in zip(*lines)]
        aligns = "<<" + ">" * (1 + len(_STATUSES))
        formats = [f"{align}{width}" for align, width in zip(aligns, widths)]
        return "\n".join("  ".join(map(format, line, formats)).rstrip() for line in lines)

    @property
    def diagnostics(self) -> list[Diagnostic]:
        """All of them, since each is about another op."""
        return [finding.diagnostic for finding in self.findings]

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"ops": [_row_as_dict(row) for row in self.rows]}

    def save(self, folder: PathLike) -> None:
        """The first fault's files are in the folder itself, and each fault's in `faults/NAME`."""
        first = self._evidence

        def write_faults(draft: Path) -> None:
            if first and first.write_reproducer:
                first.write_reproducer(draft)
            for name, finding in self._folders.items():
                place = draft / "faults" / name
                write_folder(place, str(finding), finding.to_dict(), finding.evidence)

        evidence = first and attrs.evolve(first, write_reproducer=write_faults)
        write_folder(folder, str(self), self.to_dict(), evidence)

    def __str__(self) -> str:
        return "\n".join([*map(str, self.diagnostics), self.table, self.conclusion])

    __repr__ = __str__


def _finding(fault: Fault, title: str) -> Finding:
    notes = []
    if fault.count > 1:
        notes.append(note(f"and likewise in {plural(fault.count - 1, 'more case')}", None))
    if title == "Paddle":
        known = faults_seen_as(fault.op, fault.order, fault.aspect, fault.prim)
        notes += [each.note() for each in known]
    evidence = Evidence(fault.inputs, {"step": fault.program}, None, fault.reproducer)
    return Finding("wrong", fault.reason, fault.message, fault.op, notes=notes, evidence=evidence)


def _verdict(row: Row) -> str:
    if row.faults:
        return "wrong"
    if row.counts["unknown"]:
        return "unknown"
    if row.highest_order is not None:
        return "ok"
    return "not compared" if row.counts["no numbers"] else "not offered"


def _row_as_dict(row: Row) -> dict[str, Any]:
    faults = [
        {"order": fault.order, "aspect": fault.aspect, "prim": fault.prim, "message": fault.message}
        for fault in row.faults
    ]
    return {
        "op": row.op,
        "verdict": _verdict(row),
        "order": row.highest_order,
        "cases": {status: row.counts[status] for status in _STATUSES},
        "reasons": {status: why for status, why in row.why.items() if why and status != "wrong"},
        "left_out": list(row.left_out),
        "faults": faults,
    }
