"""Does a back end compute what the interpreter does?

Its outputs are compared in an unobserved run, since observing changes how a back end fuses ops.
Then it is asked for every top-level tensor, and the kernel judge has each op on the operands that
it had there.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import attrs
import numpy as np

from irtool.dialects.paddle.known_faults import IN_KERNELS, notes_on
from irtool.ir import NULL, Array, IRError, Operation, TensorType, Value
from irtool.ir.analysis.behavior import is_elementwise
from irtool.ir.analysis.liveness import Liveness
from irtool.ir.core.diagnostics import Diagnostic, note
from irtool.ir.core.program import Program, input_name
from irtool.ir.core.regions import in_rule
from irtool.ir.core.traits import GradientOf
from irtool.ir.interpreter.run import with_outputs
from irtool.tools.backends.interface import Backend, Options
from irtool.tools.check.engine.comparison import Comparison, unit_for
from irtool.tools.check.engine.evidence import Evidence, inputs_note
from irtool.tools.check.engine.forms import can_run, draws_otherwise, functional
from irtool.tools.check.engine.inputs import ORDINARY, InputSource, Run, Schedule
from irtool.tools.check.engine.outputs import Outputs
from irtool.tools.check.engine.recording import Tap
from irtool.tools.check.engine.reference import Reference
from irtool.tools.check.engine.report import Finding, Obligation, Report, Status
from irtool.tools.check.engine.session import checking
from irtool.tools.check.engine.sizes import MOST_ELEMENTS
from irtool.tools.check.engine.steps import OpStep, is_tensor_like, smaller_sizes
from irtool.tools.check.engine.values import Kind, Trial, boundary_values, written_numbers
from irtool.tools.check.judges.kernel import judge_kernel
from irtool.tools.check.reproducers import static_reproducer
from irtool.tools.check.wiring.cotangent_shapes import fitting_schedule
from irtool.tools.check.wiring.explaining import forward_note, in_layer
from irtool.tools.check.wiring.matching import ForwardOps
from irtool.tools.check.wiring.signatures import differentiated

_LONGEST = 1024  # a whole model runs with no -1 past this, whatever is written in it


def diff_backend(
    program: Program,
    backend: Backend,
    source: InputSource,
    tolerance: float | None = None,
    device: str = "cpu",
) -> Report:
    """The back end gets the program unrepaired. It may refuse all inputs but the first set."""
    with checking() as report:
        if not can_run(program, report):
            return report
        session = backend.open(program, Options(device, repair=False))
        plain = functional(program)
        schedule = fitting_schedule(plain, source)
        runs = runs_for_backend(schedule)
        results = session.run_each([run.trial.inputs for run in runs], source.seed)
        if isinstance(results[0], IRError):
            raise results[0]
        accepted = [run.trial for run, y in zip(runs, results) if not isinstance(y, IRError)]
        kernels = Kernels(plain, backend, device, report, tolerance)
        kernels.judge(accepted)
        kernels.judge_regions(schedule)
        kernels.judge_boundaries(schedule)
        if draws_otherwise([plain], f"in {backend.title}", report) or report.faults:
            return report
        comparison = Comparison(plain, plain, tolerance=tolerance)
        outputs = Outputs(program.outputs, report)
        for (trial, expected), actual in zip(runs, results):
            if isinstance(actual, IRError):
                report.add(refusal(backend.title, actual.diagnostics[0].message, program, trial))
                continue
            outcome = comparison.between(trial, expected, actual, roughly=True)
            if outcome.output:
                more = {"notes": inputs_note(program, trial), "evidence": Evidence(trial.inputs)}
                outputs.obligations[outcome.output].fail("result", str(outcome), **more)
                return report
            outputs.agree(outcome)
        outputs.finish(len(accepted), f"{backend.title} computed nothing for it, or only NaNs")
    return report


def refusal(title: str, why: str, program: Program, trial: Trial) -> Finding:
    """A back end may be stricter about odd values, and about which operands broadcast.

    Any other refusal leaves something open, such as an export that has fixed the batch.
    """
    message = f"{title} refuses some drawn inputs, so those were not compared: {why}"
    may_refuse = trial.style is not Kind.PLAIN or _may_broadcast(program, trial)
    status: Status = "note" if may_refuse else "unknown"
    return Finding(status, "failure", message, notes=inputs_note(program, trial))


def _may_broadcast(program: Program, trial: Trial) -> bool:
    """Is one size of -1 a 1 in this trial, and another not?"""
    sizes: set[int] = set()
    for name, value in program.inputs.items():
        if name in trial.inputs:
            pairs = zip(value.tensor.dims or (), trial.inputs[name].shape)
            sizes.update(size for declared, size in pairs if declared == -1)
    return 1 in sizes and len(sizes) > 1


def runs_for_backend(
    schedule: Schedule, others: Iterable[Program] = (), is_sharded: bool = False
) -> list[Run]:
    """Finite inputs, and no empty ones. The numbers in `others` are boundary values too."""
    numbers = written_numbers(op for each in (schedule.program, *others) for op in each.walk())
    styles = attrs.evolve(schedule.source, finite=True).styles(numbers)
    largest = max([1, *(x.size for x in schedule.best.trial.inputs.values())])
    sizes = [n for n in numbers if n <= min(_LONGEST, MOST_ELEMENTS / largest)]
    resized = schedule.multiplied() if is_sharded else schedule.resized(sizes)
    runs = [schedule.best, *resized, *schedule.styled(styles)]
    return [run for run in runs if run is runs[0] or all(x.size for x in run.trial.inputs.values())]


class Kernels:
    """An obligation for each top-level op of a functional program that leads to an output.

    As an observer, it makes the interpreter go on from the back end's results.
    """

    def __init__(
        self,
        program: Program,
        backend: Backend,
        device: str,
        report: Report,
        tolerance: float | None = None,
    ) -> None:
        self._program, self._backend, self._report = program, backend, report
        self._options, self._least_unit = Options(device, repair=False), unit_for(tolerance)
        live = Liveness(program)
        self._values = [y for op in program.block for y in op.results if y in live and _is_seen(y)]
        ops = dict.fromkeys(value.op for value in self._values if value.op)
        steps = (OpStep.of(program, op) for op in ops if op.operands or op.regions)
        self._obligations: dict[OpStep, Obligation] = {
            step: report.oblige(f"{step.op.name} in {backend.title}", step.op)
            for step in steps
            if all(map(is_tensor_like, step.slice.leaves)) and not step.op.is_random
        }
        self._references: dict[object, Reference] = {}
        self._tolerance, self._reached = tolerance, set[Operation]()
        self._nested = [OpStep.of(program, op) for op in program.walk() if _computes(op)]
        self._had: dict[object, tuple[OpStep, Trial]] = {}  # the operands of one of each like ones

    def judge(self, trials: Sequence[Trial]) -> None:
        """After the first trial, one of several like ops stands for all."""
        probe, names = with_outputs(self._program, self._values)
        try:
            session = self._backend.open(probe, self._options)
        except IRError as error:
            return self._give_up(error)
        steps = list(self._obligations)
        for trial in trials:
            (found,) = session.run_each([trial.inputs], trial.seed)
            if isinstance(found, IRError):
                if trial is trials[0]:
                    return self._give_up(found)
                continue
            self._trial = trial
            self._theirs = {y: found[names[y]] for y in self._values if names[y] in found}
            self._tap = Tap({step: step.tap for step in (*steps, *self._nested)}, self._visit)
            try:
                trial.run(self._program, self)
            except IRError as error:
                return self._give_up(error)
            if self._report.faults:
                break
            unproven = [step for step in steps if self._obligations[step].is_open]
            steps = list(dict.fromkeys([*{step.key: step for step in steps}.values(), *unproven]))
        for obligation in self._obligations.values():
            if obligation.is_unexplained:
                obligation.explain("not-finite", "it gave no finite number")
        return None

    def judge_regions(self, schedule: Schedule) -> None:
        """A back end shows no value inside a region, so each op there runs alone.

        It gets the operands that it had in the interpreter or, if no trial reached it, drawn ones.
        """
        report, title = self._report, self._backend.title
        for step, trial in self._had.values():
            with suppress(IRError):
                self._find_faults(step.program(), [trial])
        if not self._reached or report.faults:
            return
        idle = {step.key: step for step in self._nested if step.op not in self._reached}
        for step in idle.values():
            op = step.op
            if not schedule.draws:
                message = f"the inputs do not reach {op.name}"
                report.add(Finding.at(op, "note", "unreached", message))
                continue
            obligation = report.oblige(f"{op.name} in {title}, which no inputs reach,", op)
            with obligation.attempted():
                alone = fitting_schedule(step.program(), schedule.source.for_steps)
                trials = [run.trial for run in (alone.best, *alone.styled(ORDINARY))]
                self._alone(alone.program, report).judge(trials)
                obligation.close()

    def judge_boundaries(self, schedule: Schedule) -> None:
        """No input of a deep model gives an inner op a tie, so elementwise ones also run alone."""
        if not schedule.draws:
            return
        steps = filter(_takes_any_floats, (*self._obligations, *self._nested))
        for step in {step.key: step for step in steps}.values():
            with suppress(IRError):
                alone = Schedule(_small(step), schedule.source.for_steps)
                styles = [Kind.TIES, Kind.SMALL, *boundary_values(written_numbers([step.op]))]
                trials = [run.trial for run in alone.styled(styles, repeat=True)]
                self._find_faults(alone.program, trials)

    def _find_faults(self, step: Program, trials: Sequence[Trial]) -> None:
        """For an op that has been compared in its place, and so need not run alone."""
        if not self._report.faults:
            found = Report()
            self._alone(step, found).judge(trials)
            for fault in found.faults:
                self._report.add(fault)

    def _alone(self, step: Program, report: Report) -> "Kernels":
        return Kernels(step, self._backend, self._options.device, report, self._tolerance)

    def _give_up(self, error: IRError) -> None:
        for obligation in self._obligations.values():
            self._report.withdraw(obligation)
        what = f"the ops in {self._backend.title} were not compared one by one"
        self._report.add(Finding.of_error(error, what, self._program.location))

    def enter(self, op: Operation, operands: Sequence[Any]) -> None:
        self._reached.add(op)
        self._tap.enter(op, operands)

    def leave(self, op: Operation, results: Sequence[Any]) -> Sequence[Any]:
        followed = [_followed(ours, self._theirs.get(y)) for y, ours in zip(op.results, results)]
        self._tap.leave(op, followed)
        return followed

    def _visit(self, step: OpStep, data: Mapping[Value, Any]) -> None:
        trial = attrs.evolve(self._trial, inputs=step.inputs(data))
        if step not in self._obligations:
            self._had.setdefault(step.key, (step, trial))
            return
        obligation, op, title = self._obligations[step], step.op, self._backend.title
        if any(inner.is_random for inner in step.slice.walk()):
            obligation.explain("random", "its region draws other numbers there")
            return
        wanted = {name: y for name, y in step.results.items() if y.uses and _is_seen(y)}
        actual = {
            f"result {name}": self._theirs[y] for name, y in wanted.items() if y in self._theirs
        }
        with obligation.attempted():
            if step.key not in self._references:
                self._references[step.key] = Reference(step.program())
            reference, is_gradient = self._references[step.key], op.definition.has(GradientOf)
            outcome = judge_kernel(
                reference, trial, actual, self._least_unit, is_gradient, may_overflow=True
            )
            if not outcome.agreement:
                message = (
                    f"in {title}, the result of {op.name}{in_layer(op)} {outcome.agreement.problem}"
                )
            elif missing := [y for y in wanted.values() if y not in self._theirs]:
                message = f"{title} computed nothing for {missing[0]}, a result of {op.name}"
            else:
                if outcome.agreement.compared or not wanted:
                    obligation.close(outcome.agreement)
                return
            script = static_reproducer(reference.program, trial) if title == "Paddle" else None
            evidence = Evidence(
                self._trial.inputs, {"step": reference.program}, trial.inputs, script
            )
            obligation.fail("result", message, notes=self._notes(op), evidence=evidence)

    def _notes(self, op: Operation) -> list[Diagnostic]:
        notes = [note("the second value is irtool's, from the same operands", None)]
        forward = ForwardOps(self._program.block).match(op, {}) if differentiated(op) else None
        if forward:
            notes.append(forward_note(forward))
        if self._backend.title == "Paddle":
            for inner in (forward or op).walk():
                notes += notes_on(inner, IN_KERNELS)
        return notes + inputs_note(self._program, self._trial)


def _takes_any_floats(step: OpStep) -> bool:
    """Is it an inner elementwise op whose operands need not fit together, as a gradient's must?"""
    op, leaves = step.op, step.slice.leaves
    is_inner = any(input_name(leaf) is None for leaf in leaves)
    are_floats = all(leaf.type.differentiable for leaf in leaves)
    return is_inner and are_floats and not differentiated(op) and is_elementwise(op)


def _small(step: OpStep) -> Program:
    shapes = (leaf.tensor.dims or () for leaf in step.slice.leaves)
    return step.program(next(smaller_sizes(shapes)))


def _computes(op: Operation) -> bool:
    """Is it an op in a region that does more than pass values on?"""
    if op.parent is None or op.regions or op.has_own_effects or op.combines or in_rule(op):
        return False
    values = [value for value in (*op.operands, *op.results) if value is not None]
    is_plain = all(is_tensor_like(value) or value.type is NULL for value in values)
    return is_plain and bool(op.data_operands) and any(result.uses for result in op.results)


def _is_seen(value: Value) -> bool:
    """Results for the backward pass are not, but for a random mask, which cannot be redrawn."""
    assert value.op is not None
    is_tensor = isinstance(value.type, TensorType) and not value.op.definition.is_interface
    return is_tensor and (not value.is_internal or value.op.is_random)


def _followed(ours: Any, theirs: Array | None) -> Any:
    if theirs is None or not isinstance(ours, np.ndarray):
        return ours
    if (theirs.shape, theirs.dtype) != (ours.shape, ours.dtype):
        return ours
    view = theirs.view()
    view.setflags(write=False)
    return view
