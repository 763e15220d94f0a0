"""One rule on one program: does it match, and is the rewrite right?

`diff` decides what is wrong. It also looks for the place, which costs more than a program of a few
ops needs. So most programs only have their outputs compared, on the same schedule of inputs.
"""

from collections.abc import Iterator
from typing import NamedTuple

import attrs

from irtool.ir import IRError, Operation, constant
from irtool.ir.core.limits import Limits
from irtool.ir.core.program import Program, stop_flag
from irtool.ir.rewrite.driver import apply_rules
from irtool.ir.rewrite.rules import Rule
from irtool.passes.manager import run_stages
from irtool.passes.pipeline import Pass, Stage
from irtool.passes.transforms.custom_gradients import has_custom_gradient
from irtool.tools.check.diff import diff_programs
from irtool.tools.check.engine.compare import Agreement
from irtool.tools.check.engine.comparison import Comparison
from irtool.tools.check.engine.evidence import Evidence
from irtool.tools.check.engine.forms import functional
from irtool.tools.check.engine.inputs import InputSource, Run, Schedule
from irtool.tools.check.engine.report import Finding, Report
from irtool.tools.check.engine.values import Kind, written_numbers
from irtool.tools.check.rules.contexts import Candidate
from irtool.tools.plugins import describe, place_of

_LIMITS = Limits(max_bytes=1 << 26, max_trips=1 << 12)  # far more than a few small ops need
# These styles differ only in how large their numbers are, so the programs take turns with them.
_RANGES = (Kind.POSITIVE, Kind.NEGATIVE, Kind.SMALL, Kind.WIDE, Kind.SCALES, Kind.LARGE)
_TURNS = 3


class Judgement(NamedTuple):
    """`finding` is a fault, or says why the rewrite cannot be run."""

    agreement: Agreement = Agreement()
    finding: Finding | None = None
    rewritten: Program | None = None

    @property
    def is_wrong(self) -> bool:
        return self.finding is not None and self.finding.status == "wrong"


@attrs.frozen
class Judge:
    rule: Rule
    seed: int
    tolerance: float | None
    finite: bool

    def __call__(self, candidate: Candidate, turn: int, is_thorough: bool) -> Judgement | None:
        """None if the rule does not match, or the program does not run.

        Each `turn` draws other inputs. A thorough one gives even a lone number every value.
        """
        first, shapes = candidate
        second, failure = first.clone(), None
        try:
            if not self._rewrite(second):
                return None
        except Exception as error:  # the rule is the user's code, and may raise anything
            failure = error
        source = InputSource(
            seed=self.seed + turn, limits=_LIMITS, finite=self.finite, suitable=shapes
        )
        schedule = Schedule(first, source)
        try:
            inputs = schedule.first.trial.inputs
        except IRError:
            return None
        if failure:
            return Judgement(finding=_failure(failure, Evidence(inputs)))
        if any(op.is_random for op in first.walk()):  # a few draws may agree by chance
            return self._diff(first, second, source)
        try:
            judgement = self._compare(schedule, second, None if is_thorough else turn)
        except IRError:  # a write cannot be removed
            return None
        if not judgement.finding and any(map(_changes_gradients, [*first.walk(), *second.walk()])):
            found = self._diff(first, second, source)
            if found.finding and found.finding.reason == "cut":
                return found
        return judgement

    def _compare(self, schedule: Schedule, second: Program, turn: int | None) -> Judgement:
        first, source, total = schedule.program, schedule.source, Agreement()
        comparison = Comparison(first, second, tolerance=self.tolerance)
        if any(op.write_count for program in (first, second) for op in program.walk()):
            comparison = attrs.evolve(
                comparison, first=functional(first), second=functional(second)
            )
            schedule = Schedule(comparison.first, source)
        if comparison.first.outputs.keys() != comparison.second.outputs.keys():
            return self._diff(first, second, source)
        for trial, outputs in _runs(schedule, second, turn):
            agreement = comparison.at(trial, outputs).agreement
            if not agreement:
                found = self._diff(first, second, attrs.evolve(source, given=trial.inputs))
                if found.finding:
                    return found
            elif any(array.size for array in outputs.values()):
                total &= agreement
        return Judgement(total, None, second)

    def _rewrite(self, program: Program) -> bool:
        """As a pass of that one rule would: cuts are ops, and the result is verified."""
        counts = []

        def function(program: Program) -> None:
            counts.append(apply_rules(program, [self.rule]))

        name = self.rule.name
        run_stages(program, [Stage(Pass(name, function, "rewrite", ""), {}, name)])
        return any(counts)

    def _diff(self, first: Program, second: Program, source: InputSource) -> Judgement:
        try:
            report: Report = diff_programs(first, second, source, self.tolerance)
        except IRError:  # the first program has a write that cannot be removed, say
            return Judgement()
        telling = (f for f in report.findings if f.status == "wrong" or f.reason == "unknown-op")
        agreement = Agreement(compared=bool(report), precision=report.precision)
        return Judgement(agreement, next(telling, None), second)


def _runs(schedule: Schedule, second: Program, turn: int | None) -> Iterator[Run]:
    """Without a turn, all that the schedule has."""
    numbers = written_numbers([*schedule.program.walk(), *second.walk()])
    styles = schedule.source.styles(numbers)
    if turn is not None:
        resting = [style for index, style in enumerate(_RANGES) if (index + turn) % _TURNS]
        styles = [style for style in styles if style not in resting]
    yield schedule.first
    # A result that is empty by its type is not computed, so sizes that do not fit would pass.
    if not any(y.type.static and 0 in y.shape for y in schedule.program.outputs.values()):
        yield from schedule.resized(numbers)
    yield from schedule.styled(styles, repeat=turn is None)


def _changes_gradients(op: Operation) -> bool:
    """A `stop_gradient` is a cut only where a gradient would otherwise pass."""
    if has_custom_gradient(op):
        return True
    sources = (value for value in op.data_operands if value.type.differentiable)
    passes = any(constant(value) is None and not stop_flag(value) for value in sources)
    stops = any(stop_flag(result) for result in op.results if result.type.differentiable)
    return stops and passes


def _failure(error: Exception, evidence: Evidence) -> Finding:
    message = f"it raises {describe(error)}"
    hint = "mend the replacement, or decline such programs in `when=`"
    if isinstance(error, IRError):
        message, hint = error.diagnostics[0].message, error.diagnostics[0].hint or hint
    return Finding("wrong", "failure", message, None, place_of(error), hint, evidence=evidence)
