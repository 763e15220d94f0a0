"""Are a program's derivatives right, in both modes and to a given order?

The program is widened to float64. It is checked as a whole (`differences`), which tests how the
rules are put together, and op by op (`rules`), which is far more sensitive. The next order is the
first order of the vjp and of the jvp. Last, `narrow` checks the rules in the program's own dtypes.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import attrs
import numpy as np

from irtool.ir import IRError, Operation
from irtool.ir.analysis.liveness import only_outputs, without_unneeded_unknown_ops
from irtool.ir.core.diagnostics import Diagnostic, LimitError, listing, note
from irtool.ir.core.limits import DEFAULT_LIMITS, Limits
from irtool.ir.core.program import Program, input_name, location_of
from irtool.ir.core.traits import GradientOf
from irtool.ir.interpreter.run import convert_inputs
from irtool.passes.derivatives.first_order import default_of, default_wrt
from irtool.tools.numerics.derivatives import Derivatives
from irtool.tools.numerics.diff import inputs_note
from irtool.tools.numerics.differences import Findings, Point
from irtool.tools.numerics.inputs import Arrays, InputSource
from irtool.tools.numerics.levels import Level
from irtool.tools.numerics.mismatch import Mismatch
from irtool.tools.numerics.narrow import check_narrow_rules
from irtool.tools.numerics.precision import in_float64, widened_inputs
from irtool.tools.numerics.probes import TOLERANCE
from irtool.tools.numerics.report import Report, can_run, needing_inputs
from irtool.tools.numerics.rules import Fault, Rules, describe_surrogate
from irtool.tools.numerics.styles import Style

_MOST_GROUPS = 8  # more inputs than this move in groups, where each op is checked alone too
_FEW_OPS = 100  # a larger program gets other inputs only if those may reach more
_OTHER_STYLES: Sequence[Style] = ("positive", "negative", "small", "wide")


@attrs.frozen
class Settings:
    seed: int = 0
    limits: Limits = DEFAULT_LIMITS
    elementwise: int = 32  # an input of up to this many elements is checked one element at a time
    directions: int = 2  # a larger one, along this many random directions
    each_op: bool = False  # otherwise ops are checked alone only to explain a mismatch
    progress: Callable[[str, float, float], None] | None = None  # a label, work done, all work


def _needed_part(program: Program, of: Sequence[str]) -> Program:
    """Without the unknown ops that the checked outputs do not need."""
    if of and not all(op.definition.known for op in program.walk()):
        program = program.clone()
        program.mark_outputs()
        checked, outputs = program.find(of, outputs_first=True), program.outputs
        program.add_outputs({name: value for name, value in checked.items() if name not in outputs})
        program = only_outputs(program, checked)
    return without_unneeded_unknown_ops(program)


def _point_to_audit(program: Program, report: Report) -> None:
    backward = (op for op in program.walk() if _is_backward(op))
    if first := next(backward, None):
        message = "the program has a backward pass, and gradcheck does not check that it is right"
        hint = "`irtool audit` compares it with the forward pass"
        report.notes.append(Diagnostic("note", message, first.location, hint))


def _is_backward(op: Operation) -> bool:
    is_seed = op.definition.input_name and (input_name(op.result) or "").endswith("@GRAD")
    return bool(is_seed) or op.definition.has(GradientOf) or op.name == "cf.tuple_pop"


def check_derivatives(
    program: Program,
    source: InputSource,
    *,
    order: int = 1,
    of: Sequence[str] = (),
    wrt: Sequence[str] = (),
    settings: Settings | None = None,
) -> Report:
    """The whole check. Inputs that `source` lacks are drawn, several times if that reaches more."""
    report = Report()
    _point_to_audit(program, report)
    program = _needed_part(program, of)
    if can_run(program, report):
        settings = attrs.evolve(
            settings or Settings(), seed=source.seed, limits=source.limits, each_op=True
        )
        drawing = source if source.draws(program) else None
        with needing_inputs(report):
            _Check(program, settings, report, drawing).run(source.draw(program), order, of, wrt)
    return report


def gradcheck(
    program: Program,
    inputs: Mapping[str, Any],
    *,
    order: int = 1,
    of: Sequence[str] = (),
    wrt: Sequence[str] = (),
    settings: Settings | None = None,
) -> Report:
    """The check at one point, where every input is given."""
    report = Report()
    arrays = convert_inputs(program, program.inputs, inputs)
    _Check(program, settings or Settings(), report).run(arrays, order, of, wrt)
    return report


@attrs.define
class _Check:
    program: Program
    settings: Settings
    report: Report
    drawing: InputSource | None = None  # where to get more inputs, unless all were given

    @property
    def source(self) -> InputSource:
        return InputSource(seed=self.settings.seed, limits=self.settings.limits)

    def run(self, inputs: Arrays, order: int, of: Sequence[str], wrt: Sequence[str]) -> None:
        program, report = self.program, self.report
        of, wrt = of or default_of(program), wrt or default_wrt(program)
        for name in program.find(wrt):
            if name not in program.inputs:
                message = f"'{name}' is not an input, and only inputs can be varied"
                raise IRError(message, program.location)
        wide = in_float64(program)
        first = Level(Derivatives(wide, of, wrt))
        with np.errstate(all="ignore"):
            self._check_orders(first, widened_inputs(inputs), order)
            if self.settings.each_op and not report.mismatches:
                check_narrow_rules(program, of, wrt, inputs, self.source, report)
        if self.settings.each_op and not report.compared and report.verdict == "ok":
            report.add_unknown("there was no derivative to compare", program.location)
        reached = f"to {max(report.precision, TOLERANCE):.1g} in both modes"
        report.summary = f"ok: {report.compared} derivatives up to order {order} agree {reached}"

    def _check_orders(self, first: Level, inputs: Arrays, order: int) -> None:
        points = [(first, Point(first.derivatives, inputs, self.source))]
        for number in range(1, order + 1):
            for level, point in points:
                self._check_level(level, point)
                if self.report.mismatches:
                    return
            if number < order:
                points = [self._higher(*both, mode) for both in points for mode in ("vjp", "jvp")]

    def _higher(self, level: Level, point: Point, mode: str) -> tuple[Level, Point]:
        higher = level.higher(mode)
        inputs = level.extended(point, mode)
        return higher, Point(higher.derivatives, inputs, self.source, len(higher.passes))

    def _check_level(self, level: Level, point: Point) -> None:
        found, unseen = self._check_whole(level, point), _not_finite(point)
        if self.settings.each_op or found.mismatches:
            progress = self.settings.progress
            label = f"order {len(level.passes) + 1}"
            rules = Rules(level.derivatives, self.source, progress and partial(progress, label))
            self._check_rules(level, point, found, rules)
            is_small = len(rules.ops) <= _FEW_OPS
            if unseen or rules.unreached or is_small:
                unseen = self._check_other_styles(level, rules, unseen)
            if is_small:
                self._check_other_sizes(level, rules)
            if not self.report.mismatches:
                self._finish_rules(level, rules)
        outputs = level.derivatives.program.outputs
        for name in sorted(unseen):
            message = f"no element of the output '{name}' is finite, so it was not checked"
            if len(unseen) == len(level.derivatives.of):
                message = "nothing could be checked, since no output is finite"
            hint = "give other inputs; `irtool run --check-nan` finds the op that makes the NaNs"
            self.report.add_unknown(message, location_of(outputs[name]), hint)

    def _check_other_styles(self, level: Level, rules: Rules, unseen: set[str]) -> set[str]:
        """Gives those of the `unseen` outputs that are still never finite."""
        for inputs, _ in self.drawing.styled(self.program, _OTHER_STYLES) if self.drawing else ():
            if self.report.mismatches:
                break
            with suppress(IRError):  # a loop that these inputs keep from ending, say
                other = level.point(widened_inputs(inputs), self.source)
                new = unseen - _not_finite(other) or rules.unreached
                more = self._check_whole(level, other) if new else Findings()
                self._check_rules(level, other, more, rules)
                unseen = unseen & _not_finite(other)
        return unseen

    def _check_other_sizes(self, level: Level, rules: Rules) -> None:
        """A rule may be wrong only where a -1 turns out to be 1, and broadcasts."""
        for inputs, _ in self.drawing.resized(self.program) if self.drawing else ():
            if self.report.mismatches:
                break
            try:
                other = level.point(widened_inputs(inputs), self.source)
                found = other.check([level.derivatives.wrt], elementwise=1, directions=1)
                # Right rules give 0 times infinity there, as for the deviation of one element.
                found.mismatches = [m for m in found.mismatches if np.isfinite(m.actual)]
                self._check_rules(level, other, found, rules)
            except LimitError:
                continue
            except IRError as error:
                fault = error.diagnostics[0]
                message = f"the program runs, but its derivative fails: {fault.message}"
                self.report.add_wrong(message, fault.location, inputs_note(self.program, inputs))

    def _check_whole(self, level: Level, point: Point) -> Findings:
        wrt, settings = level.derivatives.wrt, self.settings
        count = min(len(wrt), _MOST_GROUPS) if settings.each_op else len(wrt)
        groups = [wrt[start::count] for start in range(count)]
        found = point.check(groups, settings.elementwise, settings.directions)
        self.report.add_compared(0 if settings.each_op else found.precision, found.compared)
        for name in sorted(found.not_finite):
            message = f"the gradient of '{name}' is not finite, and nor are some outputs"
            self.report.add_unknown(message, self.program.location, "give other inputs")
        if found.unclear - found.varied and not _not_finite(point):
            names = listing(map(repr, sorted(found.unclear - found.varied)), 4)
            message = f"a kink or rounding hides the derivative of the whole by {names}"
            if settings.each_op:
                self.report.add_note(f"{message}; its ops were checked one by one", None)
            else:
                self.report.add_unknown(message, self.program.location)
        return found

    def _check_rules(self, level: Level, point: Point, found: Findings, rules: Rules) -> None:
        """Check each op at the point, and report that and what the whole has shown."""
        rules.check_at(point.inputs)
        if rules.surrogates:  # the whole is then meant to differ
            found = Findings()
        if found.mismatches and not rules.fault and self._is_kink(level, point, found, rules):
            message = "the inputs lie on a kink of this op, so the whole was checked beside them"
            self.report.add_note(message, rules.kinked[0].location)
            return
        inputs = self.program.inputs
        for mismatch in found.mismatches:
            location = self.program.location
            if mismatch.input in inputs:
                location = location_of(inputs[mismatch.input]) or location
            message = _describe(mismatch, level.passes, f"'{mismatch.input}'")
            self.report.add_wrong(message, location, [_blame(rules.fault)])
        if rules.fault and not found.mismatches:
            self._report_fault(level, rules.fault)

    def _is_kink(self, level: Level, point: Point, found: Findings, rules: Rules) -> bool:
        """Ops that are each right at their kinks may add up to a slope that the whole lacks.

        relu(x) - relu(-x) at 0 is an example. Then the mismatch is gone right beside the point.
        """
        if not rules.kinked or not all(np.isfinite(m.actual) for m in found.mismatches):
            return False
        shifts = point.draw({name: point.inputs[name] for name in level.derivatives.wrt})
        moved = {name: point.inputs[name] + 1e-4 * shift for name, shift in shifts.items()}
        beside = Point(level.derivatives, point.inputs | moved, self.source)
        again = self._check_whole(level, beside)
        return bool(again.compared) and not again.mismatches

    def _finish_rules(self, level: Level, rules: Rules) -> None:
        for op in rules.surrogates:
            hint = "differences cannot check it, or the whole; the other ops were checked alone"
            self.report.add_unknown(describe_surrogate(op), op.location, hint)
        for op in rules.unreached if not self.drawing else ():
            self.report.add_note(f"the inputs do not reach {op.name}", op.location)
        for op in dict.fromkeys(rules.kinked) if not self.drawing else ():
            message = f"the inputs meet a kink of {op.name}, where any one-sided slope passes"
            self.report.add_note(message, op.location)
        for op in rules.check_on_drawn_operands(everything=self.drawing is not None):
            message = f"the rule of {op.name} was not checked: no operands were found that show it"
            self.report.add_unknown(message, op.location, "give inputs that reach it, with --input")
        if rules.fault:
            self._report_fault(level, rules.fault)
        self.report.add_compared(rules.precision, rules.compared)

    def _report_fault(self, level: Level, fault: Fault) -> None:
        subject = f"the operand '{fault.mismatch.input}' of {fault.op.name}"
        operands = "drawn operands" if fault.drawn else "the operands that it had"
        notes = [
            note(f"the rule of {fault.op.name} is at fault, checked alone on {operands}", None)
        ]
        message = _describe(fault.mismatch, level.passes, subject)
        self.report.add_wrong(message, fault.op.location, notes)


def _not_finite(point: Point) -> set[str]:
    return {name for name, y in point.outputs.items() if y.size and not np.isfinite(y).any()}


def _describe(mismatch: Mismatch, passes: Sequence[str], subject: str) -> str:
    modes = [*passes, mismatch.mode]
    where = f"{mismatch.input}{list(mismatch.element)}"
    output = f", for {mismatch.output}" if mismatch.output else ""
    return (
        f"the derivative of order {len(modes)} ({','.join(modes)}) with respect to {subject} is"
        f" wrong: the largest relative error is {mismatch.error:.3g}, and the limit is"
        f" {TOLERANCE:g}; first at {where}, expected {mismatch.expected:.9g},"
        f" actual {mismatch.actual:.9g}{output}"
    )


def _blame(fault: Fault | None) -> Diagnostic:
    if fault:
        return note(f"the rule of {fault.op.name} is at fault", fault.op.location)
    message = "each op's rule holds by itself, so look for an infinity or a NaN on the way"
    return note(f"{message} (run --check-nan)", None)
