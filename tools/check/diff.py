"""`diff` of two programs: the rewrite judge, with what functional programs do not show.

That is the programs as they were written, with their writes, and their cuts of the gradient.
"""

from collections.abc import Callable

import attrs
import numpy as np

from irtool.ir.analysis.liveness import only_outputs
from irtool.ir.core.diagnostics import Diagnostic, listing, note
from irtool.ir.core.program import UPDATED, Program
from irtool.ir.core.types import tensors
from irtool.passes.transforms.custom_gradients import has_custom_gradient
from irtool.tools.check.engine.compare import Agreement
from irtool.tools.check.engine.comparison import Comparison, Outcome, changed_weights
from irtool.tools.check.engine.derivatives import Derivatives, cotangents_for
from irtool.tools.check.engine.evidence import Evidence, inputs_note
from irtool.tools.check.engine.forms import can_run, functional, is_cut
from irtool.tools.check.engine.inputs import ORDINARY, InputSource, Run, Schedule
from irtool.tools.check.engine.report import Finding, Report
from irtool.tools.check.engine.session import checking
from irtool.tools.check.engine.values import Trial
from irtool.tools.check.judges.pieces import Piece
from irtool.tools.check.judges.rewrite import Difference, Rewrite
from irtool.tools.check.wiring.cotangent_shapes import with_seeded_outputs


def diff_programs(
    first: Program,
    second: Program,
    source: InputSource,
    tolerance: float | None = None,
    extra_outputs: bool = False,
    to_functional: Callable[[Program], Program] = functional,
) -> Report:
    """With `extra_outputs`, the second program may have more outputs than the first."""
    with checking() as report:
        if extra_outputs:
            second = _without_extras(second, first)
        if not all([can_run(first, report), can_run(second, report)]):
            return report
        comparison = Comparison(to_functional(first), to_functional(second), tolerance=tolerance)
        if problem := _interface_problem(comparison):
            report.add(Finding("wrong", "interface", problem, None, first.location))
            return report
        forward = with_seeded_outputs(comparison.first)
        rewrite = Rewrite(comparison, Schedule(comparison.first, source, forward=forward), report)
        if difference := rewrite.judge():
            report.add(_finding(comparison, difference))
        else:
            _compare_as_written(first, second, comparison, rewrite.trials, report)
            _compare_cuts(comparison, rewrite, report)
    return report


def _without_extras(program: Program, reference: Program) -> Program:
    """Without the outputs that `reference` lacks, and the inputs that only those need."""
    outputs, inputs = reference.outputs, reference.inputs
    kept = [name for name in program.outputs if name in outputs or name.endswith(UPDATED)]
    if len(kept) == len(program.outputs):
        return program
    program = only_outputs(program, set(kept))
    for name, value in program.inputs.items():
        if name not in inputs and value.op and not value.uses:
            value.op.erase()
    return program


def _interface_problem(comparison: Comparison) -> str | None:
    first, second = comparison.first, comparison.second
    ours, theirs = first.outputs, second.outputs
    if lone := [name for name in (*ours, *theirs) if (name in ours) != (name in theirs)]:
        return f"only one of them has the output {listing(map(repr, lone))}"
    if comparison.tolerance is not None:
        return None
    ours = first.inputs
    for name, input in second.inputs.items():
        if name in ours and input.uses and name not in second.weights:
            for wide, narrow in zip(tensors(ours[name].type), tensors(input.type)):
                if not np.can_cast(wide.dtype.numpy, narrow.dtype.numpy):
                    return f"the input '{name}' is {narrow}, and cannot hold a {wide}"
    return None


def _finding(comparison: Comparison, difference: Difference) -> Finding:
    first, outcome = comparison.first, difference.outcome
    if difference.piece:
        ours = difference.piece.op
        theirs = (difference.piece.inner or difference.piece.roots).theirs.op
    elif outcome.output is None:
        ours = theirs = None
    else:
        outputs = (program.outputs[outcome.output] for program in (first, comparison.second))
        ours, theirs = map(difference.alignment.culprit, outputs)
    if ours is None or ours.definition.input_name:
        ours, theirs = theirs, None
    notes: list[Diagnostic] = []
    if ours:
        notes.append(note(f"they first part at {ours.name}", ours.location))
    if ours and theirs and theirs.name != ours.name and not theirs.definition.input_name:
        notes.append(note(f"the other has {theirs.name}", theirs.location))
    if outcome.agreement:
        message = f"the result of {ours.name if ours else 'a change'} {difference.problem}"
    else:
        message = str(outcome)
    notes += difference.notes(first, "the outputs do not show it")
    location = ours.location if ours and ours.location else first.location
    return Finding.at(
        ours,
        "wrong",
        "result" if outcome.output or outcome.agreement else "failure",
        message,
        location=location,
        notes=notes,
        evidence=difference.evidence,
    )


def _compare_as_written(
    first: Program, second: Program, comparison: Comparison, trials: list[Trial], report: Report
) -> None:
    """The judge has seen the programs without their writes, and must not vouch for that pass."""
    if not any(op.write_count for program in (first, second) for op in program.walk()):
        return
    obligation = report.oblige("what the writes do", location=first.location)
    with obligation.attempted():
        for trial in trials:
            outcome = comparison.between(trial, trial.run(first), trial.run(second), roughly=True)
            if not outcome.agreement:
                more = {"notes": inputs_note(first, trial), "evidence": Evidence(trial.inputs)}
                obligation.fail("result", str(outcome), **more)
                return
        obligation.close()


def _compare_cuts(comparison: Comparison, rewrite: Rewrite, report: Report) -> None:
    """A cut or a custom gradient leaves the results alone, so only gradients show that it moved."""
    pieces = {piece.key: piece for piece in rewrite.pieces if _changes_gradients(piece)}
    for piece in pieces.values():
        op = next(op for op in piece.walk() if is_cut(op) or has_custom_gradient(op))
        obligation = report.oblige(f"the gradient through {op.name}", op)
        with obligation.attempted():
            own = rewrite.piece_trials.comparison(piece)
            run = rewrite.piece_trials.schedule(own.first, piece.leaves).best
            if _gradients(own, [run]).agreement:
                obligation.close()
                continue
            runs = [rewrite.schedule.best, *rewrite.schedule.styled(ORDINARY)]
            outcome = _gradients(comparison, runs)
            if not outcome.agreement:
                message = f"in the gradients, which stop_gradient cuts: {outcome}"
                obligation.fail("cut", message)
                return
            if (
                piece.roots.ours.op in rewrite.alignment.sketch.reached
                or not rewrite.schedule.draws
            ):
                obligation.close()
            obligation.explain("unreached", "alone it differs, and no inputs reach it")


def _changes_gradients(piece: Piece) -> bool:
    return any(is_cut(op) or has_custom_gradient(op) for op in piece.walk())


def _gradients(comparison: Comparison, runs: list[Run]) -> Outcome:
    """The first run at which they differ. A weight that went into another has no gradient."""
    first, second = comparison.first, comparison.second
    folded = first.weights if changed_weights(first, second) else ()
    theirs = Derivatives.of_floats(second)
    wrt = [x for x in Derivatives.of_floats(first).wrt if x in theirs.wrt and x not in folded]
    of = [name for name in theirs.of if name in first.outputs]
    outcome = Outcome(Agreement())
    if of and wrt:
        sides = [Derivatives(program, of, wrt) for program in (first, second)]
        pulled = attrs.evolve(comparison, first=sides[0].vjp, second=sides[1].vjp, gradients=True)
        for trial, outputs in runs:
            cotangents = cotangents_for({name: outputs[name] for name in of}, trial.seed)
            if not (outcome := pulled.at(sides[0].seeded(trial, cotangents))).agreement:
                break
    return outcome
