"""`irtool.reduce`, and the test of whether a pipeline still fails in the same way."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from irtool.ir.core.diagnostics import IRError, UsageError, handling
from irtool.ir.core.limits import DEFAULT_LIMITS, Limits
from irtool.ir.core.program import Program
from irtool.passes.manager import run_stages
from irtool.passes.pipeline import Pipeline, Stage, parse_pipeline
from irtool.tools.check.api import PADDLE_INFERENCE, Shapes, source_for
from irtool.tools.check.each_pass import ChangedMeaningError, CheckEach
from irtool.tools.check.engine.inputs import InputSource
from irtool.tools.reduce import shrinking


def reduce(
    program: Program,
    test: Callable[[Program], object] | None = None,
    *,
    pipeline: Pipeline | None = None,
    against: str | None = None,
    inputs: Mapping[str, Any] | None = None,
    shapes: Shapes | None = None,
    seed: int = 0,
    limits: Limits = DEFAULT_LIMITS,
) -> Program:
    """The smallest program found for which `test` is true, on which `pipeline` fails in the same
    way, or on which the same pass of Paddle Inference does."""
    is_one = [test, pipeline, against].count(None) == 2
    if not is_one or against not in (None, PADDLE_INFERENCE):
        raise UsageError(f"give either a test or a pipeline, or against='{PADDLE_INFERENCE}'")
    source = source_for(None, inputs, shapes, seed, limits)
    if pipeline is not None:
        return shrinking.reduce(program, pipeline_test(program, parse_pipeline(pipeline), source))
    if test is not None:
        if not test(program.clone()):
            message = "the test is not true of this program, so there is nothing to keep"
            raise IRError(message, program.location)
        return shrinking.reduce(program, lambda candidate: bool(test(candidate.clone())))
    from irtool.tools.backends.paddle import inference
    from irtool.tools.check.inference import Checker
    from irtool.tools.reduce.inference import reduce_inference

    with inference.Predictor() as predictor:
        model, _, _ = reduce_inference(Checker(predictor, inference.Pipeline(), source), program)
    return model.program


def pipeline_test(
    original: Program, stages: Sequence[Stage], source: InputSource
) -> Callable[[Program], bool]:
    check = CheckEach(source)
    failure = _failure(original, stages, check)
    if failure is None:
        check.warn_of_unused_inputs()
        message = "the pipeline works on this program, so there is nothing to keep"
        raise IRError(message, original.location)
    return lambda candidate: _failure(candidate, stages, CheckEach(source)) == failure


def _failure(program: Program, stages: Sequence[Stage], check: CheckEach) -> object:
    """How the pipeline fails, less the names and numbers that shrinking changes."""
    with handling(lambda _: None):
        try:
            run_stages(program.clone(), stages)
        except Exception as error:
            message = error.diagnostics[0].message if isinstance(error, IRError) else ""
            return type(error), re.sub(r"%\S+|'[^']*'|<.*>|\[.*\]|\d+", "", message)
        try:
            run_stages(program.clone(), stages, [check])
        except ChangedMeaningError:
            return ChangedMeaningError
        except IRError:  # it cannot be run at all
            return None
    return None
