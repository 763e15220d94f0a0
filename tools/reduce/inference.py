"""Shrinking a model on which a pass of Paddle Inference fails."""

from collections.abc import Callable

import attrs

from irtool.ir import IRError
from irtool.ir.core.diagnostics import handling
from irtool.ir.core.program import Program
from irtool.tools.check.engine.report import Report
from irtool.tools.check.engine.session import checking
from irtool.tools.check.inference import Checker, Culprit, Failure, Model
from irtool.tools.reduce.shrinking import reduce


def reduce_inference(
    checker: Checker, program: Program, on_progress: Callable[[Program, int], None] | None = None
) -> tuple[Model, Culprit, Report]:
    """The smallest model that the same pass breaks in the same way, and the report on it."""
    with checking() as report:
        failure = checker.find(program, report)
    if failure is None:
        message = "no pass of Paddle Inference fails on this program, so there is nothing to keep"
        raise IRError(message, program.location, notes=() if report else report.diagnostics)
    culprit = checker.culprit(failure)
    best, _ = checker.shortest(failure, culprit)
    # A candidate keeps the sizes that failed, for the inputs that it still has.
    shapes = {name: array.shape for name, array in failure.model.trial.inputs.items()}

    def interesting(candidate: Program) -> bool:
        nonlocal best
        source = attrs.evolve(checker.source, shapes=shapes).for_inputs(candidate.inputs)
        try:
            with handling(lambda _: None):
                for model in attrs.evolve(checker, source=source).models(candidate):
                    if not failure.recurs(model, culprit.after):
                        continue
                    if culprit.name and failure.recurs(model, culprit.before):
                        return False
                    best = model
                    return True
        except IRError:  # the edit has left a program that does not run
            pass
        return False

    reduce(best.program, interesting, on_progress)
    with checking() as report:
        problem = best.problem(failure.kind, culprit.after) or failure.problem
        checker.explain(Failure(best, failure.kind, problem), report)
    return best, culprit, report
