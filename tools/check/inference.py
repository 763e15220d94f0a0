"""Do Paddle Inference's passes keep a model's results? If not, which pass and op are at fault?

The predictor's outputs are compared with the interpreter's, which tests both passes and kernels.
Then the rewrite judge compares the program that the passes made with the model.

A failure is located by two binary searches: for the fewest passes with which the model fails in the
same way, and then for the fewest ops of the model that fail with those passes. That pass is then
left out, and the search goes on for another fault.
"""

import enum
import json
import re
import shutil
from collections import Counter
from collections.abc import Iterator
from functools import cached_property, partial
from pathlib import Path

import attrs

from irtool.dialects.formats.saved.weights import stored_inputs
from irtool.ir import IRError, Operation
from irtool.ir.core.diagnostics import Diagnostic, listing, note
from irtool.ir.core.program import Program
from irtool.tools.backends.paddle import reproduce
from irtool.tools.backends.paddle.inference import Pipeline, Predictor, export
from irtool.tools.check.backend import refusal, runs_for_backend
from irtool.tools.check.bisection import failing_prefix, first_failing
from irtool.tools.check.diff import diff_programs
from irtool.tools.check.engine.comparison import Comparison, Outcome
from irtool.tools.check.engine.evidence import Evidence, inputs_note
from irtool.tools.check.engine.forms import can_run, draws_otherwise, functional
from irtool.tools.check.engine.inputs import InputSource, Run, Schedule
from irtool.tools.check.engine.outputs import Outputs
from irtool.tools.check.engine.report import Finding, Reason, Report
from irtool.tools.check.engine.session import checking
from irtool.tools.check.engine.values import Arrays, Trial

_MOST_FAULTS = 4


class Kind(enum.Enum):
    """How a run fails. The value is what a pass is then said to do."""

    CRASH = "makes Paddle Inference fail"
    RESULTS = "changes the results"
    MEANING = "changes what the program computes"


@attrs.frozen(slots=False)
class Model:
    """A program with one set of inputs, to be run with various passes."""

    checker: "Checker"
    program: Program
    trial: Trial

    def problem(self, kind: Kind, pipeline: Pipeline) -> str | None:
        """What is wrong with these passes, if they fail in that way."""
        keep = kind is Kind.MEANING
        found = self.checker.predictor.run(self.program, self.trial.inputs, pipeline, keep)
        if kind is Kind.CRASH:
            return found.error
        if kind is Kind.RESULTS:
            outcome = self.compare(found.outputs)
            return None if outcome.agreement else str(outcome)
        faults = self.compare_meaning(found.optimized).faults if found.optimized else []
        return faults[0].message if faults else None

    @cached_property
    def comparison(self) -> Comparison:
        plain = functional(self.program)
        return Comparison(plain, plain, tolerance=self.checker.tolerance)

    @cached_property
    def run(self) -> Run:
        return Run(self.trial, self.trial.run(self.comparison.first))

    def compare(self, outputs: Arrays) -> Outcome:
        return self.comparison.between(*self.run, outputs, roughly=True)

    def compare_meaning(self, optimized: Program) -> Report:
        """Paddle's passes, like its kernels, are held to finite inputs."""
        source = attrs.evolve(self.checker.source.for_inputs(self.program.inputs), finite=True)
        tolerance = self.checker.tolerance
        return diff_programs(self.program, optimized, source, tolerance, extra_outputs=True)


@attrs.frozen
class Failure:
    model: Model
    kind: Kind
    problem: str

    def recurs(self, model: Model, pipeline: Pipeline) -> bool:
        """Another error is another fault, which another pass may be to blame for."""
        problem = model.problem(self.kind, pipeline)
        if problem is None or self.kind is not Kind.CRASH:
            return problem is not None
        return _without_numbers(problem) == _without_numbers(self.problem)


def _without_numbers(error: str) -> str:
    return re.sub(r"\[.*\]|\d+", "", error)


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
        with checking() as report:
            checker, failure = self, self.find(program, report)
            for _ in range(_MOST_FAULTS):
                name = checker.explain(failure, report) if failure else None
                if name is None:
                    break
                deleted = (*checker.pipeline.deleted, name)
                checker = attrs.evolve(self, pipeline=attrs.evolve(self.pipeline, deleted=deleted))
                failure = checker.find(program, Report())
        return report

    def find(self, program: Program, report: Report) -> Failure | None:
        """The first failure. If there is none, `report` gains what was and was not compared."""
        stages = self.predictor.stages(self.pipeline)
        if draws_otherwise([program], "in Paddle", report) or not can_run(program, report):
            return None
        first, *_ = models = list(self.models(program))
        outputs, optimized, sets = Outputs(program.outputs, report), None, 0
        for model in models:
            found = self.predictor.run(
                model.program, model.trial.inputs, self.pipeline, model is first
            )
            if found.error:
                why = found.error if found.timed_out else model.problem(Kind.CRASH, stages[0][1])
                if why is None:  # so it runs with no pass
                    return Failure(model, Kind.CRASH, found.error)
                if found.timed_out or model is first:
                    message = f"Paddle Inference cannot run the model: {why}"
                    report.abandon(Finding("unknown", "failure", message, None, program.location))
                    return None
                report.add(refusal("Paddle Inference", why, model.program, model.trial))
                continue
            if not (outcome := model.compare(found.outputs)).agreement:
                return Failure(model, Kind.RESULTS, str(outcome))
            outputs.agree(outcome)
            optimized, sets = optimized or found.optimized, sets + 1
        outputs.finish(sets, "Paddle Inference computed nothing for it, or only NaNs")
        report.summary += ", after the passes of Paddle Inference"
        return _check_meaning(first, optimized, report)

    def models(self, program: Program) -> Iterator[Model]:
        """Weights that have no values are drawn once, since Paddle folds them into the model."""
        stored = stored_inputs(program)
        if stored.keys() - program.weights.keys():
            drawn = self.source.draw(program)
            program = program.clone()
            program.weights = {name: drawn[name] for name in stored} | program.weights
        for trial, _ in runs_for_backend(Schedule(program, self.source)):
            yield Model(self, program, trial)

    def culprit(self, failure: Failure) -> Culprit:
        stages = self.predictor.stages(self.pipeline)

        def fails(count: int) -> bool:
            return failure.recurs(failure.model, stages[count][1])

        if not fails(len(stages) - 1):
            raise IRError("the failure did not happen again", failure.model.program.location)
        count = first_failing(len(stages), fails)
        name, after = stages[count]
        # Where fewer passes crash, they hide which of them is wrong. Leaving each out tells.
        model, first = failure.model, count
        while failure.kind is not Kind.CRASH and first > 1:
            if not model.problem(Kind.CRASH, stages[first - 1][1]):
                break
            first -= 1
        for suspect, _ in stages[first:count]:
            others = tuple(each for each in after.passes or () if each != suspect)
            without = attrs.evolve(after, passes=others, deleted=(*after.deleted, suspect))
            if not any(model.problem(kind, without) for kind in (Kind.CRASH, failure.kind)):
                return Culprit(suspect, without, after)
        return Culprit(name or None, stages[max(count - 1, 0)][1], after)

    def shortest(self, failure: Failure, culprit: Culprit) -> tuple[Model, Operation]:
        """The fewest ops of the model that fail with the culprit, and the last of them."""

        def fails(prefix: Program) -> bool:
            return failure.recurs(attrs.evolve(failure.model, program=prefix), culprit.after)

        prefix, op = failing_prefix(failure.model.program, fails)
        return attrs.evolve(failure.model, program=prefix), op

    def explain(self, failure: Failure, report: Report) -> str | None:
        """Add the finding, and give the pass at fault."""
        model, subject, notes = failure.model, "Paddle Inference differs", []
        name, op, evidence = None, None, Evidence(model.trial.inputs)
        try:
            culprit = self.culprit(failure)
            if name := culprit.name:
                subject = f"Paddle's {name} {failure.kind.value}"
            else:
                subject = "Paddle Inference differs from irtool even with no pass"
            shortest, op = self.shortest(failure, culprit)
            evidence = evidence_of(shortest, culprit)
            notes.append(note(f"it first goes wrong at {op.name}", op.location))
            notes += self._rewriting(shortest, culprit)
        except IRError as error:  # the difference stands, wherever it comes from
            notes.append(note(f"it was not located: {error.diagnostics[0].message}", None))
        notes += inputs_note(model.program, model.trial)
        message, location = f"{subject}: {failure.problem}", model.program.location
        reason: Reason = "failure" if failure.kind is Kind.CRASH else "result"
        report.add(
            Finding.at(
                op, "wrong", reason, message, location=location, notes=notes, evidence=evidence
            )
        )
        return name

    def _rewriting(self, model: Model, culprit: Culprit) -> Iterator[Diagnostic]:
        """What the pass did to the ops, and whether that or a kernel is wrong."""
        before, after = (
            self.predictor.run(model.program, model.trial.inputs, pipeline, keep=True).optimized
            for pipeline in (culprit.before, culprit.after)
        )
        if before is None or after is None:
            return
        old, new = (Counter(op.name for op in p.walk() if op.operands) for p in (before, after))
        if not new - old:
            return
        yield note(f"the pass makes {listing(new - old)} out of {listing(old - new)}", None)
        verdict = model.compare_meaning(after).verdict
        if verdict == "wrong":
            yield note("the program that it makes computes something else", None)
        elif verdict == "ok":
            yield note("the program that it makes is right, so Paddle runs that wrongly", None)


def _check_meaning(model: Model, optimized: Program | None, report: Report) -> Failure | None:
    if optimized is None:
        message = "the outputs agree, but the program that the passes made could not be read"
        report.add(Finding("unknown", "failure", message, None, model.program.location))
        return None
    found = model.compare_meaning(optimized)
    if found.faults:
        return Failure(model, Kind.MEANING, found.faults[0].message)
    report.include(found, "in the program that the passes made, ")
    return None


def evidence_of(model: Model, culprit: Culprit) -> Evidence:
    inputs = {name: x for name, x in model.trial.inputs.items() if name in model.program.inputs}
    return Evidence(inputs, {"model": model.program}, None, partial(_reproducer, model, culprit))


def _reproducer(model: Model, culprit: Culprit, folder: Path) -> None:
    settings = {
        "pass": culprit.name or "any pass",
        "before": attrs.asdict(culprit.before),
        "after": attrs.asdict(culprit.after),
    }
    export(model.program, model.trial.inputs, folder)
    (folder / "settings.json").write_text(json.dumps(settings, indent=2), "utf-8")
    shutil.copyfile(reproduce.__file__, folder / "reproduce.py")


def diff_inference(
    program: Program,
    source: InputSource,
    tolerance: float | None = None,
    pipeline: Pipeline | None = None,
) -> Report:
    with Predictor() as predictor:
        return Checker(predictor, pipeline or Pipeline(), source, tolerance).check(program)
