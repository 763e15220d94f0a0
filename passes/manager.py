"""Running a pipeline, with what every pass may take for granted before it and needs done after it."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack

import attrs

from irtool.ir.core.diagnostics import IRError, note, warn
from irtool.ir.core.program import Program, collector_paused
from irtool.ir.core.verifier import verify
from irtool.passes.distributed.placement import new_ops_placed
from irtool.passes.pipeline import Pipeline, Stage, parse_pipeline
from irtool.passes.stop_gradient import cuts_as_ops

Instrument = Callable[[Stage, Program], AbstractContextManager[Counter[str] | None]]
"""Wraps each stage: it is entered before the pass, and left after the result has been verified.
If it yields a counter, that receives the counts which the pass returns."""


def apply(program: Program, pipeline: Pipeline) -> Program:
    """A new program: the result of running the pipeline. The argument is unchanged."""
    stages, result = parse_pipeline(pipeline), program.clone()
    run_stages(result, stages)
    return result


def run_stages(
    program: Program,
    stages: Sequence[Stage],
    instruments: Sequence[Instrument] = (),
    verify_each: bool = True,
) -> None:
    for stage in stages:
        with ExitStack() as stack:
            counts = [stack.enter_context(instrument(stage, program)) for instrument in instruments]
            with collector_paused():
                reported = _run_stage(program, stage, verify_each or stage is stages[-1])
            for counter in counts:
                if counter is not None and isinstance(reported, Mapping):
                    counter.update(reported)


def _run_stage(program: Program, stage: Stage, verify_after: bool) -> object:
    if stage.pass_.kind == "check":
        return stage.pass_(program, **stage.options)
    if "%" in stage.text:
        changes = program.renumber()
        for name in filter(changes.__contains__, dict.fromkeys(re.findall(r"%\w+", stage.text))):
            hint = f"the value that was {name} is now {changes[name]}"
            warn(
                f"in '{stage.text}', {name} counts as the earlier passes would print it",
                program.location,
                hint,
            )
    program.mark_outputs()
    program.merge_repeated_inputs()
    with cuts_as_ops(program), new_ops_placed(program):
        reported = stage.pass_(program, **stage.options)
    program.renumbered = True
    try:
        if verify_after:
            verify(program)
    except IRError as error:
        blame = note(f"the pass '{stage.text}' left the program in this state", None)
        raise InvalidResultError.of(
            [attrs.evolve(d, notes=(*d.notes, blame)) for d in error.diagnostics]
        ) from None
    return reported


class InvalidResultError(IRError):
    """A pass left a program that does not verify."""
