"""One rule on one program: does it match, and is the rewrite right?

`diff` decides what is wrong. It also looks for the place, which costs more than a program of a few
ops needs. So most programs only have their outputs compared, on the same schedule of inputs.
"""

from collections.abc import Iterator, Sequence, Set
from typing import NamedTuple

import attrs

from irtool.ir import DType, IRError, Operation, constant
from irtool.ir.core.limits import Limits
from irtool.ir.core.program import Program, stop_flag
from irtool.ir.rewrite.driver import UnsettledError, apply_rules
from irtool.ir.rewrite.rules import Rule
from irtool.passes.manager import run_stages
from irtool.passes.pipeline import Pass, Stage
from irtool.passes.transforms.custom_gradients import has_custom_gradient
from irtool.tools.check.diff import diff_programs
from irtool.tools.check.engine.compare import Agreement
from irtool.tools.check.engine.comparison import Comparison
from irtool.tools.check.engine.evidence import Evidence
from irtool.tools.check.engine.forms import functional
from irtool.tools.check.engine.inputs import ORDINARY, InputSource, Run, Schedule
from irtool.tools.check.engine.report import Finding
from irtool.tools.check.engine.values import Kind, written_numbers
from irtool.tools.check.rules.contexts import ROOT, Candidate
from irtool.tools.check.rules.statements import tracing
from irtool.tools.plugins import describe, place_of

_LIMITS = Limits(max_bytes=1 << 26, max_trips=1 << 12)  # far more than a few small ops need
# These styles differ only in how large their numbers are, so the programs take turns with them.
_RANGES = (Kind.POSITIVE, Kind.NEGATIVE, Kind.SMALL, Kind.WIDE, Kind.SCALES, Kind.LARGE)
_TURNS = 3
_MOST_RESIZED = 1024  # elements of an input; a larger one would grow to millions


class Judgement(NamedTuple):
    """`finding` is a fault, or says why the rewrite could not be judged."""

    agreement: Agreement = Agreement()
    finding: Finding | None = None
    rewritten: Program | None = None
    lines: Set[int] = frozenset()  # of the rule's function, that have run
    runs: bool = True  # the program, before it is rewritten

    @property
    def is_wrong(self) -> bool:
        return self.finding is not None and self.finding.status == "wrong"


class _Effect(NamedTuple):
    """What a rule did to a program. One that declines may still have edited it."""

    has_matched: bool
    has_edited: bool
    lines: Set[int]


@attrs.frozen
class Judge:
    """`peers` are all the rules of its pass, which together must come to an end."""

    rule: Rule
    peers: Sequence[Rule]
    seed: int
    tolerance: float | None
    finite: bool

    def __call__(self, candidate: Candidate, turn: int, is_thorough: bool) -> Judgement | None:
        """None if the rule does not match.

        Each `turn` draws other inputs. A thorough one gives even a lone number every value.
        """
        first, shapes = candidate
        second = first.clone()
        effect: _Effect | Exception
        try:
            effect = self._rewrite(second)
            if effect.has_matched:
                self._require_end(first)
            elif not effect.has_edited:
                return None
        except Exception as error:  # the rule is the user's code, and may raise anything
            effect = error
        source = InputSource(
            seed=self.seed + turn, limits=_LIMITS, finite=self.finite, suitable=shapes
        )
        schedule = Schedule(first, source)
        try:
            inputs = schedule.first.trial.inputs
        except IRError:
            return Judgement(runs=False)
        if isinstance(effect, Exception):
            return Judgement(finding=_failure(effect, Evidence(inputs)))
        judgement = self._judge(schedule, second, None if is_thorough else turn)
        if effect.has_matched or judgement.is_wrong:
            return judgement._replace(lines=effect.lines)
        return None

    def _rewrite(self, program: Program) -> _Effect:
        """As a pass of that one rule would: cuts are ops, and the result is verified."""
        effects = []

        def function(program: Program) -> None:
            version = program.analysis(_version)
            with tracing(self.rule.replacement) as lines:
                counts = apply_rules(program, [self.rule])
            effects.append(_Effect(bool(counts), program.analysis(_version) is not version, lines))

        name = self.rule.name
        run_stages(program, [Stage(Pass(name, function, "rewrite", ""), {}, name)])
        return effects[0]

    def _require_end(self, program: Program) -> None:
        """Raises UnsettledError. Whatever else a peer raises is found when that is checked."""
        if len(self.peers) > 1:
            try:
                apply_rules(program.clone(), self.peers)
            except UnsettledError:
                raise
            except Exception:
                return

    def _judge(self, schedule: Schedule, second: Program, turn: int | None) -> Judgement:
        first, source = schedule.program, schedule.source
        if any(op.is_random for op in first.walk()):  # a few draws may agree by chance
            return self._diff(first, second, source)
        try:
            plain = _without_writes(first)
        except IRError:  # so no check takes this program
            return Judgement(runs=False)
        try:
            comparison = Comparison(plain, _without_writes(second), tolerance=self.tolerance)
            schedule = schedule if plain is first else Schedule(plain, source)
            judgement = self._compare(first, second, comparison, schedule, turn)
        except IRError as error:
            return _undecided(error)
        if not judgement.finding and any(map(_changes_gradients, [*first.walk(), *second.walk()])):
            found = self._diff(first, second, source)
            if found.finding and found.finding.reason == "cut":
                return found
        return judgement

    def _compare(
        self,
        first: Program,
        second: Program,
        comparison: Comparison,
        schedule: Schedule,
        turn: int | None,
    ) -> Judgement:
        source, total = schedule.source, Agreement()
        if comparison.first.outputs.keys() != comparison.second.outputs.keys():
            return self._diff(first, second, source)
        for trial, outputs in _runs(schedule, second, turn):
            outcome = comparison.at(trial, outputs)
            agreement = outcome.agreement
            if agreement and turn is None and trial is schedule.first.trial:
                agreement &= comparison.in_float64(trial).agreement
            if not agreement:
                found = self._diff(first, second, attrs.evolve(source, given=trial.inputs))
                if found.finding:
                    return found
            elif ROOT in outcome.compared and outputs[ROOT].size:
                total &= agreement
        return Judgement(total, None, second)

    def _diff(self, first: Program, second: Program, source: InputSource) -> Judgement:
        try:
            report = diff_programs(first, second, source, self.tolerance)
        except IRError as error:
            return _undecided(error)
        # A program without finite numbers shows nothing, and others take its place.
        telling = (f for f in report.findings if f.status != "note" and f.reason != "not-finite")
        agreement = Agreement(compared=bool(report), precision=report.precision)
        return Judgement(agreement, next(telling, None), second)


def _version(program: Program) -> object:
    """As an analysis, it is another object after each change."""
    return object()


def _without_writes(program: Program) -> Program:
    return functional(program) if any(op.write_count for op in program.walk()) else program


def _undecided(error: IRError) -> Judgement:
    fault = error.diagnostics[0]
    return Judgement(finding=Finding("unknown", "failure", fault.message, hint=fault.hint))


def _runs(schedule: Schedule, second: Program, turn: int | None) -> Iterator[Run]:
    """Without a turn, all that the schedule has."""
    numbers = written_numbers([*schedule.program.walk(), *second.walk()])
    styles = schedule.source.styles(numbers)
    has_bools = any(x.dtype is DType.bool for x in schedule.program.inputs.values())
    if turn is not None:
        resting = [style for index, style in enumerate(_RANGES) if (index + turn) % _TURNS]
        if has_bools:  # which are all true and all false in these
            resting = [style for style in resting if style not in ORDINARY]
        styles = [style for style in styles if style not in resting]
    yield schedule.first
    # A result that is empty by its type is not computed, so sizes that do not fit would pass.
    is_empty = any(y.type.static and 0 in y.shape for y in schedule.program.outputs.values())
    if not is_empty and all(x.size <= _MOST_RESIZED for x in schedule.first.trial.inputs.values()):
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
