"""The rewrite judge: do two programs compute the same?

There is an obligation for each output, and one for each piece by which the programs differ.

1. The outputs of unobserved runs are compared, with several sizes for each -1.
2. Each piece is compared on the operands that it had in those runs, and then on drawn ones.
3. A piece that differs may have been cut at values that were equal only by chance. It is dissolved
   in the pieces that read it, a few times over, before its difference is believed.
4. A difference on drawn operands is a fault once inputs of the whole are found that give them.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import attrs

from irtool.ir import IRError, Operation, Value
from irtool.ir.core.diagnostics import Diagnostic, note
from irtool.ir.core.program import Program
from irtool.ir.core.traits import UsesStack
from irtool.tools.check.engine.compare import Agreement, K
from irtool.tools.check.engine.comparison import Comparison, Outcome
from irtool.tools.check.engine.evidence import Evidence, inputs_note
from irtool.tools.check.engine.inputs import ORDINARY, Run, Schedule
from irtool.tools.check.engine.outputs import Outputs
from irtool.tools.check.engine.progress import tracked
from irtool.tools.check.engine.recording import Tap
from irtool.tools.check.engine.report import Finding, Report
from irtool.tools.check.engine.sizes import depends_on_data
from irtool.tools.check.engine.steps import by_input, leaf_names, position_of
from irtool.tools.check.engine.values import Kind, Listed, Trial, written_numbers
from irtool.tools.check.judges.alignment import Alignment
from irtool.tools.check.judges.piece_trials import Counterexample, PieceTrials, Result
from irtool.tools.check.judges.pieces import Pair, Piece, Walk
from irtool.tools.check.judges.witness import WitnessSearch

_MOST_MERGES = 4
_MOST_CLOSENESS = 0.2  # values that differ by more are not taken for partners, at any tolerance


@attrs.frozen(eq=False)
class Difference:
    """What was seen, for a command to put into its own words."""

    alignment: Alignment
    trial: Trial | None  # of the whole; None if no inputs reach the piece
    outcome: Outcome  # of the whole at that trial, which may hide the difference
    piece: Piece | None = None
    counterexample: Counterexample | None = None

    @property
    def evidence(self) -> Evidence:
        example, trial, alignment = self.counterexample, self.trial, self.alignment
        if example is None:
            assert trial is not None
            return Evidence(trial.inputs, {"first": alignment.first, "second": alignment.second})
        programs = {"first": example.comparison.first, "second": example.comparison.second}
        return Evidence((trial or example.trial).inputs, programs, example.trial.inputs)

    @property
    def problem(self) -> str | None:
        """That of the whole or, if the whole hides it, that of the piece."""
        example = self.counterexample if self.outcome.agreement else None
        return (example or self.outcome).agreement.problem

    def notes(self, program: Program, if_hidden: str) -> list[Diagnostic]:
        """On the inputs of `program`. `if_hidden` says that the whole does not show it."""
        why = if_hidden if self.trial else "no inputs reach it"
        alone = [note(f"{why}, so it was compared alone", None)] if self.outcome.agreement else []
        return alone + (inputs_note(program, self.trial) if self.trial else [])


@attrs.define(eq=False)
class _Case:
    """A piece, and what is known of it."""

    piece: Piece
    origin: "_Case | None" = None  # the first that differed, if this has grown from one
    merges: int = 0
    recorded: Result = attrs.Factory(Result)
    drawn: Result = attrs.Factory(Result)
    widest: Counterexample | None = None
    trial: Trial | None = None  # of the whole, in which `recorded` differed
    is_reached: bool = False
    hidden_in_region: bool = False  # a piece in one of its regions hid a value that differs

    @property
    def hides(self) -> bool:
        """Did a value inside differ, while the result neither differed nor made up for it?"""
        if self.recorded.inner_example and not self.recorded.responds:
            return True
        differs = self.recorded.counterexample or self.drawn.counterexample
        return not differs and (self.piece.inner is not None or self.hidden_in_region)

    @property
    def counterexample(self) -> Counterexample | None:
        results = self.recorded, self.drawn
        differing = (each.counterexample for each in results if each.counterexample)
        if found := next(differing, None):
            return found
        if self.origin and self.drawn.idle:  # it has grown past the reach of all operands
            return self.origin.counterexample
        if any(each.responds for each in results):
            return None
        if found := self.recorded.inner_example or self.drawn.inner_example:
            return found
        # No operands made the inner values differ, so their agreement says nothing.
        return self.origin.counterexample if self.origin and self.hides else None


class Rewrite:
    """The programs are functional, and the first has all outputs of the second."""

    def __init__(
        self,
        comparison: Comparison,
        schedule: Schedule,
        report: Report,
        describe: Callable[[str], str] = "the output '{}'".format,
    ) -> None:
        """`schedule` is that of the first program. `describe` words the name of an output."""
        self._comparison, self.schedule, self._report = comparison, schedule, report
        self.trials: list[Trial] = []  # of the whole
        self.pieces: list[Piece] = []  # those that agree
        outputs = comparison.first.outputs
        compared = {name: outputs[name] for name in comparison.second.outputs}
        self._outputs = Outputs(compared, report, describe)
        self._pairs = [Pair(outputs[name], y) for name, y in comparison.second.outputs.items()]
        self.alignment = self._aligned()
        self.piece_trials = PieceTrials(comparison, self.alignment, schedule.source)

    def _aligned(self) -> Alignment:
        comparison = self._comparison
        closeness = math.sqrt(comparison.rounding.unit) + K * (comparison.tolerance or 0) / 2
        return Alignment(comparison.first, comparison.second, min(closeness, _MOST_CLOSENESS))

    def judge(self) -> Difference | None:
        """Closes the obligations that hold. It ends at the first difference."""
        difference = self._whole(self.schedule.best) or self._changes()
        if difference is None:
            self._outputs.changes_nan &= not self._comparison.gradients
            self._outputs.finish(len(self.trials))
        return difference

    def _whole(self, run: Run) -> Difference | None:
        trial = run.trial
        outcome = self._comparison.at(trial, run.outputs, roughly=True)
        if not outcome.agreement:
            return self._located(trial, outcome)
        if not self.trials or all(array.size for array in trial.inputs.values()):
            self._outputs.agree(outcome)  # an empty run shows too little to close an output
        self.trials.append(trial)
        return None

    def _located(self, trial: Trial, outcome: Outcome) -> Difference:
        """With an alignment of the run that shows the difference."""
        alignment = self._aligned()
        for program in (alignment.first, alignment.second):
            try:
                trial.run(program, alignment.sketch)
            except IRError:
                break
        return Difference(alignment, trial, outcome)

    def _changes(self) -> Difference | None:
        alignment, walk = self.alignment, Walk(self.alignment)
        pending = [pair for pair in self._pairs if not alignment.are_identical(*pair)]
        if pending:
            for program in (alignment.first, alignment.second):
                self.trials[0].run(program, alignment.sketch)
        failed: dict[Pair, _Case] = {}
        cases = self._cases(walk, pending, failed)
        for run in self._further_runs([case.piece for case in cases], bool(pending)):
            if difference := self._whole(run):
                return difference
        trials = [*self.trials, *self._for_other_sizes([case.piece for case in cases])]
        while cases:
            self._on_recorded_operands(cases, trials)
            pending = []
            for case in tracked("comparing the changes", cases):
                self._on_drawn_operands(case)
                pair = case.piece.roots
                if case.counterexample is None:
                    self._close(case)
                elif pair not in self._pairs and case.merges < _MOST_MERGES:
                    failed[pair] = case
                    pending += walk.dissolve(pair)
                elif difference := self._settle(case):
                    return difference
            cases = self._cases(walk, pending, failed)
        return None

    def _cases(self, walk: Walk, pairs: list[Pair], failed: Mapping[Pair, _Case]) -> list[_Case]:
        cases = []
        while pairs:
            found, pairs = list(walk.pieces(pairs)), []
            for each in found:
                if isinstance(each, Piece):
                    inside = [failed[pair] for pair in walk.dissolved_in(each) if pair in failed]
                    cases.append(_grown(each, inside))
                elif each in self._pairs or each.theirs in walk.dissolved:
                    op = each.ours.op or each.theirs.op
                    obligation = self._report.oblige(_change_at(op), op)
                    obligation.explain("not-checked", "it cannot be cut out of the programs")
                else:
                    pairs += walk.dissolve(each)
        first = self.alignment.first
        return sorted(cases, key=lambda case: position_of(first, case.piece.roots.ours))

    def _further_runs(self, pieces: Sequence[Piece], differ: bool) -> Iterator[Run]:
        schedule = self.schedule
        changed = [op for piece in pieces for op in piece.walk()]
        if differ or self._has_other_input_types:
            yield from schedule.resized(written_numbers(changed))
        has_regions = differ and any(op.regions for op in self.alignment.first.block)
        if has_regions or self._outputs.are_open:
            yield from schedule.styled(ORDINARY)
        yield from self._failing_new_assertions()

    def _failing_new_assertions(self) -> Iterator[Run]:
        """An op with no result is in no piece, and only the whole shows where it fails."""
        first, second, schedule = self.alignment.first, self.alignment.second, self.schedule
        if self._assertions(second) <= self._assertions(first):
            return
        numbers = written_numbers(second.walk())
        styles = [*schedule.source.styles(numbers), *(Listed((n,)) for n in numbers)]
        for run in schedule.styled(styles):
            try:
                run.trial.run(second)
            except IRError:
                yield run

    def _assertions(self, program: Program) -> set[tuple[int, ...]]:
        """The value numbers of what each reads."""
        ops = (op for op in program.walk() if op.has_own_effects and not op.results)
        checks = (
            op for op in ops if not (op.definition.is_interface or op.definition.has(UsesStack))
        )
        return {tuple(self.alignment.numbers[x] for x in op.data_operands) for op in checks}

    @property
    def _has_other_input_types(self) -> bool:
        ours, theirs = self.alignment.first.inputs, self.alignment.second.inputs
        return any(ours[name].type != theirs[name].type for name in ours.keys() & theirs.keys())

    def _for_other_sizes(self, pieces: Sequence[Piece]) -> list[Trial]:
        """Drawn operands keep the sizes of a run, so only other inputs change a size from data."""
        if not any(depends_on_data(leaf) for piece in pieces for leaf in piece.leaves):
            return []
        return [run.trial for run in self.schedule.styled((*ORDINARY, Kind.SCALES))]

    def _on_recorded_operands(self, cases: Sequence[_Case], trials: Sequence[Trial]) -> None:
        """Where operands are drawn too, one of several like pieces stands for all."""
        first = self.alignment.first
        shown: dict[object, Agreement] = {}

        def visit(trial: Trial, case: _Case, data: Mapping[Value, Any]) -> None:
            case.is_reached = True
            piece, found = case.piece, case.recorded
            key = piece.key, *(x.shape for x in by_input(piece.leaves, data).values())
            if self.schedule.draws and key in shown and not piece.inner:
                found.agreement &= shown[key]
            elif found.counterexample is None:
                had_example = found.inner_example is not None
                try:
                    self.piece_trials.recorded(piece, data, trial.seed, found)
                except IRError:  # it does not run alone
                    return
                if found.counterexample or (found.inner_example and not had_example):
                    case.trial = trial
                elif found.agreement.compared:
                    shown[key] = found.agreement

        taps = {case: case.piece.tap for case in cases}
        for trial in trials:
            trial.run(first, Tap(taps, partial(visit, trial)))

    def _on_drawn_operands(self, case: _Case) -> None:
        is_open = case.recorded.counterexample is None and not self._is_lossy(case)
        if is_open and (self.schedule.draws or (case.piece.inner and case.is_reached)):
            case.drawn, case.widest = self.piece_trials.drawn(case.piece)
            if not self.schedule.draws:  # they only tell whether the result responds
                case.drawn = Result(responds=case.drawn.responds)

    def _is_lossy(self, case: _Case) -> bool:
        """Such a piece is made for a range of numbers, which drawn operands need not keep to."""
        if self._comparison.tolerance is None:
            return False
        own = self.piece_trials.comparison(case.piece).references[0].rounding.unit
        return case.recorded.agreement.overall > K * K * own

    def _close(self, case: _Case) -> None:
        report, op = self._report, case.piece.op
        subject, agreement = _change_at(op), case.recorded.agreement & case.drawn.agreement
        self.pieces.append(case.piece)
        self._outputs.changes_nan |= agreement.changes_nan
        if not case.is_reached and not self.schedule.draws:
            message = f"the inputs do not reach {op.name if op else 'an op'}, which has changed"
            report.add(Finding.at(op, "note", "unreached", message))
            return
        if not self.schedule.draws and not case.recorded.has_numbers:
            message = f"on these inputs {subject} gives only zeros, which would hide a fault"
            report.add(Finding.at(op, "note", "imprecise", message))
        obligation = report.oblige(subject, op)
        if case.drawn.idle:
            obligation.explain("unreached", "no inputs were found that reach all of its regions")
        elif agreement.compared:
            obligation.close()
        else:
            obligation.explain("not-finite", "no operands gave finite numbers there")
        if self._is_lossy(case):
            error = f"{case.recorded.agreement.overall:.2g}"
            message = f"{subject} has a relative error of {error}, on the operands that it had"
            report.add(Finding.at(op, "note", "lossy", message))

    def _settle(self, case: _Case) -> Difference | None:
        origin = case.origin
        if origin and (not origin.is_reached or case.counterexample is origin.counterexample):
            case = origin
        example, trial, piece = case.counterexample, case.trial, case.piece
        assert example is not None
        blamed = (case.origin or case).piece
        if trial is None:
            search = WitnessSearch(piece, self.piece_trials, self.schedule)
            if witness := search.find(example, case.widest or example):
                trial, example = witness
            elif search.reached and not self._is_gated(piece, search):
                obligation = self._report.oblige(_change_at(blamed.op), blamed.op)
                why = f"on drawn operands its result {example.agreement.problem}"
                hint = "no inputs were found that give it such operands; give some with --input"
                obligation.explain("unconfirmed", why, hint)
                return None
        outcome = self._comparison.at(trial) if trial else Outcome(Agreement())
        return Difference(self.alignment, trial, outcome, blamed, example)

    def _is_gated(self, piece: Piece, search: WitnessSearch) -> bool:
        """A backward op behind a zero is as good as unreached: training will open the gate."""
        floats = (i for i, leaf in enumerate(piece.leaves) if leaf.type.differentiable)
        names = {name for i in floats for name in leaf_names(i, piece.leaves[i])}
        return self._comparison.gradients and not names <= search.not_zero


def _grown(piece: Piece, inside: Sequence[_Case]) -> _Case:
    """The case of a piece, into which those `inside` have been dissolved."""
    if not inside:
        return _Case(piece)
    grown = max(inside, key=lambda case: case.merges)
    # A value in a region cannot be an output of the piece, and so cannot be its `inner`.
    outermost = set(piece.slices[0].ops)
    is_hidden = any(case.hides and case.piece.roots.ours.op not in outermost for case in inside)
    has_regions = any(op.regions for op in outermost)
    origin, merges = grown.origin or grown, grown.merges + 1
    return _Case(piece, origin, merges, hidden_in_region=is_hidden and has_regions)


def _change_at(op: Operation | None) -> str:
    return f"the change at {op.name}" if op else "a change"
