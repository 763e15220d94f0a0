"""The obligations for the outputs of a whole program."""

from collections.abc import Callable, Mapping

from irtool.ir import Value
from irtool.ir.core.diagnostics import plural
from irtool.ir.core.program import location_of
from irtool.tools.check.engine.comparison import Outcome
from irtool.tools.check.engine.report import Finding, Report

_HINT = "give other inputs; `irtool run --check-nan` finds the op that makes the NaNs"


class Outputs:
    """Each is open until a run has numbers to compare there. `describe` words an output's name."""

    def __init__(
        self,
        outputs: Mapping[str, Value],
        report: Report,
        describe: Callable[[str], str] = "the output '{}'".format,
    ) -> None:
        self._report = report
        self.obligations = {
            name: report.oblige(describe(name), location=location_of(value))
            for name, value in outputs.items()
        }
        self.changes_nan = False

    @property
    def are_open(self) -> bool:
        return any(obligation.is_open for obligation in self.obligations.values())

    def agree(self, outcome: Outcome) -> None:
        self.changes_nan |= outcome.agreement.changes_nan
        for name in outcome.compared:
            self.obligations[name].close(outcome.agreement)

    def finish(self, sets: int, why_open: str = "it held no finite number") -> None:
        """After so many sets of inputs."""
        for obligation in self.obligations.values():
            if obligation.is_unexplained:
                obligation.explain("not-finite", why_open, _HINT)
        if self.changes_nan:
            message = "where the first program gives NaN or an infinity, the other may not"
            self._report.add(Finding("note", "not-finite", message))
        self._report.summary = f"same results on {plural(sets, 'set')} of inputs"
