"""Running a pipeline, with what every pass may take for granted before it and needs after it.

A pass sees a prepared program: its outputs are marked, each input is declared once, and each cut of
the gradient is an op. Afterwards the cuts become flags again, new ops get their flags and their
place on a mesh, and the program is verified. Built-in passes do not read the flags, so a run of
them is prepared and restored only once, unless an instrument looks at the program in between.
Within the run, the types of new and changed ops are verified. At its end the whole program is.
"""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from typing import Any

import attrs

from irtool.dialects.formats.saved.weights import mark_computed_weights, records
from irtool.ir.analysis.lost_digits import rounded_integers, warn_of_rounded
from irtool.ir.core.diagnostics import IRError, listing, note, warn
from irtool.ir.core.graph import Value
from irtool.ir.core.program import Program, collector_paused, require_program
from irtool.ir.core.retyping import drop_stale_misprints
from irtool.ir.core.seeds import declare_seed_types
from irtool.ir.core.verifier import Verifier
from irtool.passes.distributed.placement import new_ops_placed, on_mesh
from irtool.passes.pipeline import Pipeline, Stage, parse_pipeline
from irtool.passes.pipeline import stage as stage_of
from irtool.passes.stop_gradient import cuts_as_ops

Instrument = Callable[[Stage, Program], AbstractContextManager[Counter[str] | None]]
"""Wraps each stage: it is entered before the pass, and left after the result has been verified.
If it yields a counter, that receives the counts which the pass returns."""


_VERIFIED = object()
"""Kept with a program's analyses, so that it is verified again only after it has changed."""


class IgnoresProgram:
    """The base of instruments that do not look at the program between passes."""


class InvalidResultError(IRError):
    """A pass left a program that does not verify."""


def apply(program: Program, pipeline: Pipeline, **options: Any) -> Program:
    """A new program: the result of running the pipeline. The argument is unchanged.

    `options` are those of a pipeline that is one pass.
    """
    require_program(program)
    stages = parse_pipeline(pipeline)
    if options:
        if len(stages) != 1:
            raise TypeError("options go with one pass; in a list, write irtool.stage(name, ...)")
        stages = [stage_of(stages[0].pass_, **{**stages[0].options, **options})]
    with collector_paused():
        result = program.clone()
        run_stages(result, stages)
    return result


def run_stages(
    program: Program,
    stages: Sequence[Stage],
    instruments: Sequence[Instrument] = (),
    verify_each: bool = True,
) -> None:
    watched = not all(isinstance(instrument, IgnoresProgram) for instrument in instruments)
    with collector_paused():
        runner = _Runner(program)
        rounded = program.analysis(rounded_integers) if stages else []
        weights = records(program) if program.weights else None
        for stage, following in zip(stages, [*stages[1:], None]):
            with ExitStack() as stack:
                counters = [stack.enter_context(wrap(stage, program)) for wrap in instruments]
                reported = runner.run(stage)
                if watched or not _continues(stage, following):
                    runner.restore()
                    drop_stale_misprints(program)
                if stage.pass_.kind != "check" and (verify_each or following is None):
                    runner.verify(stage)
                for counter in counters:
                    if counter is not None and isinstance(reported, Mapping):
                        counter.update(reported)
        if rounded:  # a folded one looks exact to a later run
            kept = {op.location for op in program.analysis(rounded_integers)}
            warn_of_rounded([op for op in rounded if op.location not in kept])
        if weights:
            mark_computed_weights(program, weights)


def _continues(stage: Stage, following: Stage | None) -> bool:
    """May the next stage take the program as it is, still prepared?"""
    if following is None or following.pass_.kind == "check" or "%" in following.text:
        return False
    return stage.pass_.built_in and following.pass_.built_in


class _Runner:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.restoration: ExitStack | None = None  # None: the program is not prepared
        self.on_mesh = False
        self.verifier = Verifier()

    def run(self, stage: Stage) -> object:
        program = self.program
        if stage.pass_.kind == "check":
            return stage.pass_(program, **stage.options)
        if "%" in stage.text:
            _warn_of_renumbering(stage, program)
        if self.restoration is None:
            self._prepare(stage)
        with ExitStack() as stack:
            if self.on_mesh:
                stack.enter_context(new_ops_placed(program))
            reported = stage.pass_(program, **stage.options)
        program.renumbered = True
        program.weights.take_over_if_consumed(self._is_used)
        return reported

    def _is_used(self, name: str) -> bool:
        value = self.program.analysis(_inputs).get(name)
        return value is not None and bool(value.uses)

    def _prepare(self, stage: Stage) -> None:
        if stage.pass_.kind == "derivative" and "of" not in stage.options:
            _warn_of_leftovers(self.program)
        self.program.mark_outputs()
        declare_seed_types(self.program)
        self.program.merge_repeated_inputs()
        self.on_mesh = on_mesh(self.program)
        self.restoration = ExitStack()
        self.restoration.enter_context(cuts_as_ops(self.program))

    def restore(self) -> None:
        if self.restoration is not None:
            self.restoration.close()
            self.restoration = None

    def verify(self, stage: Stage) -> None:
        if not stage.pass_.built_in:  # it may have changed the program behind its methods' backs
            self.program.block.value_analyses.clear()
            self.program.block.changed()
            self.verifier = Verifier()
        if _VERIFIED in self.program.block.analyses:
            return
        goes_on = self.restoration is not None
        try:
            if goes_on:
                self.verifier.verify_changes(self.program)
            else:
                self.verifier.verify(self.program)
        except IRError as error:
            blame = note(f"the pass '{stage.text}' left the program in this state", None)
            diagnostics = [attrs.evolve(d, notes=(*d.notes, blame)) for d in error.diagnostics]
            raise InvalidResultError.of(diagnostics) from None
        if not goes_on:
            self.program.block.analyses[_VERIFIED] = True


def _inputs(program: Program) -> dict[str, Value]:
    return program.inputs


def _warn_of_renumbering(stage: Stage, program: Program) -> None:
    changes = program.renumber()
    for name in dict.fromkeys(re.findall(r"%\w+", stage.text)):
        if name in changes:
            message = f"in '{stage.text}', {name} counts as the earlier passes would print it"
            warn(message, program.location, f"the value that was {name} is now {changes[name]}")


def _warn_of_leftovers(program: Program) -> None:
    """An unused part of a split counts as an output, which its author may not have meant."""
    if program.marks_outputs:
        return
    outputs = program.outputs.items()
    leftovers = [f"{name} ({value})" for name, value in outputs if _is_leftover(value)]
    if leftovers:
        message = (
            f"these unused results count as outputs, and are differentiated: {listing(leftovers)}"
        )
        warn(message, program.location, "name the outputs that you mean with --fetch, or with of=")


def _is_leftover(value: Value) -> bool:
    """Is it one of any number of like results, of which others are used?"""
    op = value.op
    if op is None or op.definition.results is not None or not value.type.differentiable:
        return False
    return any(sibling.uses and sibling.type.differentiable for sibling in op.results)
