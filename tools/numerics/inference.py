"""Do Paddle Inference's passes keep a model's results? If not, which pass and op are at fault?

There are two looks. The predictor's outputs are compared with the interpreter's, which tests passes
and kernels together. Then the program that the passes made is compared with the model as `diff`
compares any two, which also sees changes that are smaller than the rounding of float32.

A failure is located by two binary searches: for the fewest passes with which the model fails in the
same way, and then for the fewest ops of the model that fail with those passes.
"""

import enum
from collections import Counter
from collections.abc import Iterator
from functools import cached_property

import attrs

from irtool.dialects.formats.saved.weights import stored_inputs
from irtool.ir import IRError, Operation
from irtool.ir.core.diagnostics import Diagnostic, listing, note
from irtool.ir.core.program import Program
from irtool.tools.backends.paddle.inference import Pipeline, Predictor
from irtool.tools.check.bisection import failing_prefix, first_failing
from irtool.tools.numerics.alignment import is_random
from irtool.tools.numerics.compare import Agreement, compare
from irtool.tools.numerics.diff import Outputs, diff_programs, inputs_note
from irtool.tools.numerics.inputs import Arrays, InputSource
from irtool.tools.numerics.report import Report, can_run
from irtool.tools.numerics.rounding import BACKEND_MARGIN, Noise


class Kind(enum.Enum):
    """How a run fails. The value is what a pass is then said to do."""

    CRASH = "makes Paddle Inference fail"
    RESULTS = "changes the results"
    MEANING = "changes what the program computes"


@attrs.frozen(slots=False)
class Trial:
    """A model with one set of inputs, to be run with various passes."""

    checker: "Checker"
    program: Program
    inputs: Arrays

    def problem(self, kind: Kind, pipeline: Pipeline) -> str | None:
        """What is wrong with these passes, if they fail in that way."""
        keep = kind is Kind.MEANING
        found = self.checker.predictor.run(self.program, self.inputs, pipeline, keep)
        if kind is Kind.CRASH:
            return found.error
        if kind is Kind.RESULTS:
            return _first_problem(self.compare(found.outputs))
        mismatches = self.compare_meaning(found.optimized).mismatches if found.optimized else []
        return mismatches[0].message if mismatches else None

    def compare(self, outputs: Arrays) -> dict[str, Agreement]:
        tolerance = self.checker.tolerance
        return {
            name: compare(self._expected[name], actual, tolerance, self._noise.of(name))
            for name, actual in outputs.items()
        }

    def compare_meaning(self, optimized: Program) -> Report:
        source = self.checker.source.for_inputs(self.program.inputs)
        tolerance = self.checker.tolerance
        return diff_programs(self.program, optimized, source, tolerance, extra_outputs=True)

    @cached_property
    def _expected(self) -> Arrays:
        return self.checker.source.run(self.program, self.inputs)

    @cached_property
    def _noise(self) -> Noise:
        source, tolerance = self.checker.source, self.checker.tolerance
        return Noise(self.program, self.inputs, source, tolerance, margin=BACKEND_MARGIN)


def _first_problem(found: dict[str, Agreement]) -> str | None:
    problems = (f"the output '{name}' {one.problem}" for name, one in found.items() if one.problem)
    return next(problems, None)


@attrs.frozen
class Failure:
    trial: Trial
    kind: Kind
    problem: str


@attrs.frozen
class Culprit:
    """The pass at fault, and the settings that stop just before it and just after it."""

    name: str | None  # None if the model fails with no pass at all
    before: Pipeline
    after: Pipeline


@attrs.frozen
class Checker:
    predictor: Predictor
    pipeline: Pipeline
    source: InputSource
    tolerance: float | None = None

    def check(self, program: Program) -> Report:
        report = Report()
        if failure := self.find(program, report):
            self._explain(failure, report)
        return report

    def find(self, program: Program, report: Report) -> Failure | None:
        """The first failure. If there is none, `report` gains what was and was not compared."""
        stages = self.predictor.stages(self.pipeline)
        for op in filter(is_random, program.walk()):
            message = f"{op.name} draws other numbers in Paddle, so nothing can be compared"
            report.add_unknown(message, op.location, "export the model in eval mode")
        if not can_run(program, report) or report.gaps:
            return None
        outputs, sets = Outputs(program, report), 0
        rewritten: tuple[Trial, Program | None] | None = None
        for trial in self.trials(program):
            found = self.predictor.run(trial.program, trial.inputs, self.pipeline, keep=not sets)
            if found.error:
                refusal = (
                    found.error if found.timed_out else trial.problem(Kind.CRASH, stages[0][1])
                )
                if refusal is None:
                    return Failure(trial, Kind.CRASH, found.error)
                if found.timed_out or not sets:
                    message = f"Paddle Inference cannot run the model: {refusal}"
                    report.add_unknown(message, program.location)
                    return None
                continue  # with no pass too, Paddle refuses these odd sizes or values
            agreements = trial.compare(found.outputs)
            if problem := _first_problem(agreements):
                return Failure(trial, Kind.RESULTS, problem)
            outputs.add(agreements, trial.inputs, lambda name, agreement: [])
            rewritten = rewritten or (trial, found.optimized)
            sets += 1
        outputs.finish(sets)
        report.summary += ", after the passes of Paddle Inference"
        assert rewritten is not None
        return _check_meaning(*rewritten, report)

    def trials(self, program: Program) -> Iterator[Trial]:
        """Weights that have no values are drawn once, since Paddle folds them into the model."""
        stored = stored_inputs(program)
        if stored.keys() - program.weights.keys():
            drawn = self.source.draw(program)
            program = program.clone()
            program.weights = {name: drawn[name] for name in stored} | program.weights
        for inputs, _ in self.source.variations(program):
            yield Trial(self, program, inputs)

    def culprit(self, failure: Failure) -> Culprit:
        stages = self.predictor.stages(self.pipeline)

        def fails(count: int) -> bool:
            return failure.trial.problem(failure.kind, stages[count][1]) is not None

        if not fails(len(stages) - 1):
            raise IRError("the failure did not happen again", failure.trial.program.location)
        count = first_failing(len(stages), fails)
        name, after = stages[count]
        return Culprit(name or None, stages[max(count - 1, 0)][1], after)

    def shortest(self, failure: Failure, culprit: Culprit) -> tuple[Trial, Operation]:
        """The fewest ops of the model that fail with the culprit, and the last of them."""

        def fails(prefix: Program) -> bool:
            trial = attrs.evolve(failure.trial, program=prefix)
            return trial.problem(failure.kind, culprit.after) is not None

        prefix, op = failing_prefix(failure.trial.program, fails)
        return attrs.evolve(failure.trial, program=prefix), op

    def _explain(self, failure: Failure, report: Report) -> None:
        program, subject, notes = failure.trial.program, "Paddle Inference differs", []
        try:
            culprit = self.culprit(failure)
            if culprit.name:
                subject = f"Paddle's {culprit.name} {failure.kind.value}"
            else:
                subject = "Paddle Inference differs from irtool even with no pass"
            trial, op = self.shortest(failure, culprit)
            notes.append(note(f"it first goes wrong at {op.name}", op.location))
            notes += self._rewriting(trial, culprit)
        except IRError as error:  # the difference stands, wherever it comes from
            notes.append(note(f"it was not located: {error.diagnostics[0].message}", None))
        notes += inputs_note(program, failure.trial.inputs)
        report.add_wrong(f"{subject}: {failure.problem}", program.location, notes)

    def _rewriting(self, trial: Trial, culprit: Culprit) -> Iterator[Diagnostic]:
        """What the pass did to the ops, and whether that or a kernel is wrong."""
        before, after = (
            self.predictor.run(trial.program, trial.inputs, pipeline, keep=True).optimized
            for pipeline in (culprit.before, culprit.after)
        )
        if before is None or after is None:
            return
        old, new = (Counter(op.name for op in p.walk() if op.operands) for p in (before, after))
        if not new - old:
            return
        yield note(f"the pass makes {listing(new - old)} out of {listing(old - new)}", None)
        verdict = trial.compare_meaning(after).verdict
        if verdict == "wrong":
            yield note("the program that it makes computes something else", None)
        elif verdict == "ok":
            yield note("the program that it makes is right, so Paddle runs that wrongly", None)


def _check_meaning(trial: Trial, optimized: Program | None, report: Report) -> Failure | None:
    if optimized is None:
        message = "the outputs agree, but the program that the passes made could not be read"
        report.add_unknown(message, trial.program.location)
        return None
    found = trial.compare_meaning(optimized)
    if found.mismatches:
        return Failure(trial, Kind.MEANING, found.mismatches[0].message)
    report.include(found, "in the program that the passes made, ")
    return None


def diff_inference(
    program: Program,
    source: InputSource,
    tolerance: float | None = None,
    pipeline: Pipeline | None = None,
) -> Report:
    with Predictor() as predictor:
        return Checker(predictor, pipeline or Pipeline(), source, tolerance).check(program)
