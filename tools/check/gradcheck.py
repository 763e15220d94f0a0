"""`gradcheck`: are irtool's and plugins' derivatives of a program right, to a given order?

The rule judge has each op. The whole is held against differences too, which tests how the rules are
put together. The next order is the first order of the vjp and of the jvp.
"""

from collections.abc import Iterator, Sequence

import attrs
import numpy as np

from irtool.ir import IRError, Operation
from irtool.ir.analysis.liveness import only_outputs
from irtool.ir.core.program import Program, input_name
from irtool.ir.core.traits import GradientOf, UsesStack
from irtool.ir.ops.tables import LACKS
from irtool.passes.derivatives.first_order import default_of, default_wrt, prepare
from irtool.tools.check.engine.derivatives import Derivatives, Mode, cotangents_for
from irtool.tools.check.engine.evidence import Evidence, inputs_note
from irtool.tools.check.engine.forms import can_run, functional, is_cut, without_cuts
from irtool.tools.check.engine.inputs import ORDINARY, InputSource, Run, Schedule, is_finite
from irtool.tools.check.engine.outputs import Outputs
from irtool.tools.check.engine.report import Finding, Report
from irtool.tools.check.engine.session import checking
from irtool.tools.check.engine.values import Trial
from irtool.tools.check.judges.not_finite import EXTREMES, origin_of_nan
from irtool.tools.check.judges.rule import Differentiable, Fault, Rules, require_shapes

_MODES: Sequence[Mode] = ("vjp", "jvp")


def check_derivatives(
    program: Program,
    source: InputSource,
    *,
    order: int = 1,
    of: Sequence[str] = (),
    wrt: Sequence[str] = (),
    built_in_too: bool = True,
) -> Report:
    """Without `built_in_too`, irtool's own rules are judged only on the operands that they had."""
    with checking() as report:
        _note_what_is_left_out(program, report)
        derivatives = _derivatives(program, of, wrt)
        if can_run(derivatives.program, report):
            schedule = Schedule(derivatives.program, source)
            _Check(schedule, report, built_in_too).level(derivatives, (), order)
        report.summary = f"ok: the derivatives up to order {order} agree with central differences"
    return report


def _derivatives(program: Program, of: Sequence[str], wrt: Sequence[str]) -> Derivatives:
    wrt = wrt or default_wrt(program)
    for name in program.find(wrt):
        if name not in program.inputs:
            message = f"'{name}' is not an input, and only inputs can be varied"
            raise IRError(message, program.location)
    copy = program.clone()
    copy.mark_outputs()
    chosen, outputs = copy.find(of or default_of(copy), outputs_first=True), copy.outputs
    copy.add_outputs({name: value for name, value in chosen.items() if name not in outputs})
    copy = without_cuts(functional(only_outputs(copy, chosen)))
    prepare(copy, tuple(chosen), tuple(wrt), ())  # it refuses what is no float
    return Derivatives(copy, list(chosen), wrt)


def _note_what_is_left_out(program: Program, report: Report) -> None:
    if op := next(filter(_is_backward, program.walk()), None):
        message = "the program has a backward pass, and gradcheck does not check that it is right"
        hint = "`irtool audit` compares it with the forward pass"
        report.add(Finding.at(op, "note", "not-checked", message, hint=hint))
    if op := next(filter(is_cut, functional(program).walk()), None):
        message = "differences cannot see stop_gradient, so it is taken as not set"
        report.add(Finding.at(op, "note", "cut", message))


def _is_backward(op: Operation) -> bool:
    is_seed = op.definition.input_name and (input_name(op.result) or "").endswith("@GRAD")
    is_pop = op.definition.has(UsesStack) and op.operands and op.results
    return bool(is_seed or is_pop) or op.definition.has(GradientOf)


class _Check:
    def __init__(self, schedule: Schedule, report: Report, built_in_too: bool) -> None:
        self._schedule, self._report, self._built_in_too = schedule, report, built_in_too
        has_regions = any(op.regions for op in schedule.program.block)
        self._runs = [schedule.best, *schedule.resized()]
        if has_regions or not is_finite(schedule.best.outputs):
            self._runs += schedule.styled(ORDINARY)

    def level(
        self,
        derivatives: Derivatives,
        modes: tuple[Mode, ...],
        order: int,
        trials: Sequence[Trial] | None = None,
    ) -> None:
        """`derivatives` are those of the program's derivative by `modes`."""
        report, schedule = self._report, self._schedule
        trials = trials or [run.trial for run in self._runs]
        level = f", in the {' of the '.join(modes[::-1])}" if modes else ""
        derivatives.vjp  # noqa: B018 (an op with no rule is an error)
        # A rule may cut where the whole does not depend on it. Only the whole can vouch for that.
        uncut = without_cuts(derivatives.program) if modes else derivatives.program
        rules = Rules(attrs.evolve(derivatives, program=uncut), schedule.source, report, level)
        if not rules.judge(trials, schedule.draws, self._built_in_too):
            return
        for op in rules.surrogates:
            why = LACKS[op.definition]["derivative"]
            hint = "differences cannot check it, or the whole; the other ops were checked alone"
            message = f"{op.name} has no true derivative: {why}"
            report.add(Finding.at(op, "unknown", "not-checked", message, hint=hint))
        function = Differentiable(derivatives)
        if not rules.surrogates:
            try:
                self._whole(function, trials[0], level, rules.blur_whole)
            except IRError as error:
                report.abandon(Finding.of_error(error, "differences need the program in float64"))
                return
        if not modes:
            self._finite(function)
        if len(modes) + 1 < order:
            for mode in _MODES:
                if not report.faults and (mode == "vjp" or function.has_forward_mode):
                    extended = [_extended(derivatives, trial, mode) for trial in trials]
                    self.level(derivatives.higher(mode), (*modes, mode), order, extended)

    def _whole(self, function: Differentiable, trial: Trial, level: str, blurred: bool) -> None:
        """Kinks that cancel look smooth, as in relu(x) - relu(-x), whose rules give 0 at 0.
        So does a sum of which rounding has made one term constant."""
        slopes, fault = function.at(trial).check(function.own.wrt, steps=1)
        is_hidden = slopes.mismatch is not None and (blurred or slopes.mismatch.difference == 0)
        if fault and not is_hidden:
            self._fail(f"the derivative of the whole{level} {fault.problem}", fault, None)
        elif is_hidden or not slopes.agreement.compared:
            message = f"kinks or rounding hide the derivative of the whole{level}"
            self._report.add(Finding("note", "imprecise", f"{message}; its ops were checked alone"))

    def _finite(self, function: Differentiable) -> None:
        """Right rules can still make a NaN together, as 0 times infinity."""
        report, derivatives = self._report, function.own
        outputs = Outputs(derivatives.program.find(derivatives.of, outputs_first=True), report)
        for trial, found in self._all_runs():
            for name, obligation in outputs.obligations.items():
                if np.isfinite(found[name]).any() or not self._runs[0].outputs[name].size:
                    obligation.close()
            if report.faults or not is_finite(found):
                continue
            cotangents = cotangents_for({name: found[name] for name in derivatives.of}, trial.seed)
            try:
                gradients = derivatives.pull(trial, cotangents)
                require_shapes(gradients, trial.inputs)
            except IRError as error:
                message = (
                    f"the program runs, but its gradient fails: {error.diagnostics[0].message}"
                )
                self._fail(message, Fault("", "", trial), None)
                return
            suspects = {name: ~np.isfinite(x) for name, x in gradients.items()}
            if any(mask.any() for mask in suspects.values()):
                if fault := function.at(trial).check_suspects(cotangents, gradients, suspects):
                    op = origin_of_nan(derivatives.vjp, derivatives.seeded(trial, cotangents))
                    self._fail(f"the gradient of '{fault.input}' {fault.problem}", fault, op)
        outputs.finish(len(self._runs))

    def _all_runs(self) -> Iterator[Run]:
        yield from self._runs
        seen = {run.trial.style for run in self._runs}
        yield from self._schedule.styled(style for style in EXTREMES if style not in seen)

    def _fail(self, message: str, fault: Fault, op: Operation | None) -> None:
        program = self._schedule.program
        finding = Finding.at(
            op,
            "wrong",
            "not-finite" if op else "gradient",
            f"{message}; it starts at {op.name}" if op else message,
            location=op.location if op else program.location,
            notes=inputs_note(program, fault.trial),
            evidence=Evidence(fault.trial.inputs),
        )
        self._report.add(finding)


def _extended(derivatives: Derivatives, trial: Trial, mode: Mode) -> Trial:
    """With the seeds or the tangents that a derivative takes."""
    program = derivatives.program
    if mode == "vjp":
        found = trial.run(program)
        like = {name: found[name] for name in derivatives.of}
    else:
        point = program.weights.present(derivatives.wrt) | trial.inputs
        like = {name: point[name] for name in derivatives.wrt}
    drawn = cotangents_for(like, trial.seed + len(trial.inputs))
    return trial.with_inputs({name + derivatives.suffix[mode]: x for name, x in drawn.items()})
