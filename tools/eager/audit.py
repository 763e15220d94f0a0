"""Are the outputs and gradients of a call right, in eager mode and under `to_static`?

Each of the two sides is compared with the truth. Where one differs, the sublayers and PyLayers are
audited alone, on the inputs that they had, to find the smallest one that is wrong. Where none
differs, the PyLayers are audited alone all the same, since the rest of the call may hide a fault.
"""

import sys
import time
from collections.abc import Container, Iterator
from typing import NamedTuple

import attrs
import numpy as np
import paddle

from irtool.dialects import pd
from irtool.ir import Array, IRError
from irtool.ir.core.diagnostics import Diagnostic, UsageError, handling, listing, note
from irtool.ir.core.program import UPDATED, Program
from irtool.tools.eager.blame import Part, causes, loops, parts
from irtool.tools.eager.calls import Call
from irtool.tools.eager.sides import EAGER, STATIC, Results, fresh, run_eagerly, run_statically
from irtool.tools.eager.state import to_array
from irtool.tools.eager.tracing import trace
from irtool.tools.eager.truth import COARSE, Progress, Truth
from irtool.tools.numerics.compare import Agreement, compare, is_inexact, magnitude
from irtool.tools.numerics.report import Report

_QUIET_SECONDS = 3


def audit_call(call: Call) -> Report:
    for name, example in call.inputs.items():
        if not isinstance(example, paddle.Tensor):
            raise UsageError(f"'{name}' is an InputSpec, but an audit needs data to run on")
    progress = _progress_lines()
    with handling(lambda _: None):
        found = _audit_all_inputs(call, progress)
        if found.faults:
            found.add_faults(list(_culprit(found, progress)))
        elif any(op.definition is pd.pylayer for op in found.program.walk()):
            _audit_py_layers(found, progress)
    return found.report


def _progress_lines() -> Progress:
    start = time.monotonic()

    def show(step: str) -> None:
        if (elapsed := time.monotonic() - start) > _QUIET_SECONDS:
            print(f"irtool.audit: {step} ({elapsed:.0f} s)", file=sys.stderr, flush=True)

    return show


def _audit_all_inputs(call: Call, progress: Progress) -> "_Audit":
    """Unless the user has chosen some inputs to differentiate, all that Paddle can are chosen."""
    floats = [name for name, tensor in call.inputs.items() if is_inexact(to_array(tensor))]
    if floats and all(tensor.stop_gradient for tensor in call.inputs.values()):
        inputs = {name: fresh(tensor) for name, tensor in call.inputs.items()}
        for name in floats:
            inputs[name].stop_gradient = False
        widened = _Audit(attrs.evolve(call, inputs=inputs), progress, optional=floats)
        if not widened.failed:
            return widened
        as_given = _Audit(call, progress)
        return widened if as_given.failed or widened.faults or not as_given.wrt else as_given
    return _Audit(call, progress)


def _culprit(whole: "_Audit", progress: Progress) -> Iterator[Diagnostic]:
    smallest = whole
    for part in parts(whole.call, whole.program):
        progress(f"auditing {part.title} alone")
        found = _Audit(part.call, lambda _: None)
        if found.faults.keys() & whole.faults.keys():
            yield note(_wrong_alone(part, found), part.location)
            smallest = found
            break
    notes = causes(smallest.call, smallest.program, smallest.sides, smallest.truth)
    yield from notes or (loops(smallest.program) if EAGER not in smallest.faults else [])


def _audit_py_layers(whole: "_Audit", progress: Progress) -> None:
    """A zero weight, a saturated op or a larger term keeps a wrong one out of the gradients."""
    for part in parts(whole.call, whole.program):
        if not part.is_py_layer:
            continue
        progress(f"auditing {part.title} alone")
        found = _Audit(part.call, lambda _: None)
        if not found.faults:
            continue
        message = _wrong_alone(part, found)
        if len(found.program.outputs) == 1:
            hidden = note("at these inputs and weights, the rest of the call hides it", None)
            whole.report.add_wrong(message, part.location, [hidden])
        else:
            hint = "that is harmless if it only ignores the cotangent of an unused result"
            whole.report.add_unknown(message, part.location, hint)


def _wrong_alone(part: Part, found: "_Audit") -> str:
    first = next(iter(found.faults.values()))[0]
    return f"{part.title} is wrong by itself: {first.subject} {first.problem}"


class _Fault(NamedTuple):
    subject: str
    problem: str


class _Audit:
    """`optional` names the inputs that get a gradient without the user's having asked for one."""

    def __init__(self, call: Call, progress: Progress, optional: Container[str] = ()) -> None:
        self.call, self._optional = call, optional
        self.report = Report()
        self.program = Program()
        self.wrt: list[str] = []
        self._labels: dict[str, str] = {}  # the path of each weight in its layer
        self.sides: dict[str, Results] = {}
        self.truth: Truth | None = None
        self.faults: dict[str, list[_Fault]] = {}  # by side
        self.failed = False  # whether something could not be run
        try:
            self._run(progress)
        except IRError as error:
            self._add_failure(error)
        if self.truth is None:
            self._compare_sides()
        else:
            self._compare_with(self.truth, progress)

    def _run(self, progress: Progress) -> None:
        progress("tracing")
        self.program = trace(self.call)
        weights = self.program.weights.tensors.items()
        tensors = self.call.inputs | {name: tensor for name, tensor in weights if tensor.is_leaf}
        declared = self.program.inputs
        self.wrt = [
            name
            for name, tensor in tensors.items()
            if not tensor.stop_gradient and declared[name].type.differentiable
        ]
        self._labels = {
            tensor.name: f"{path}.{key}".lstrip(".")
            for path, layer in self.call.layers().items()
            for key, tensor in (layer._parameters | layer._buffers).items()
            if tensor is not None
        }
        for side, run in ((EAGER, run_eagerly), (STATIC, run_statically)):
            progress(f"running {side}")
            try:
                self.sides[side] = run(self.call, self.program)
            except IRError as error:
                self._add_failure(error)
        inputs = {name: to_array(tensor) for name, tensor in self.call.inputs.items()}
        if self.sides:
            self.truth = Truth(self.program, inputs, self.wrt, progress)

    def _add_failure(self, error: IRError) -> None:
        self.failed = True
        for fault in error.diagnostics:
            self.report.add_unknown(fault.message, fault.location, fault.hint)

    def _gradient_of(self, name: str) -> str:
        return f"the gradient of '{self._labels.get(name, name)}'"

    def _compare_sides(self) -> None:
        """With no truth, and so no measure of rounding, only a gross difference counts."""
        if len(self.sides) < 2 or self.sides[EAGER].next_draw != self.sides[STATIC].next_draw:
            return
        eager, static = self.sides[EAGER], self.sides[STATIC]
        pairs = [
            (f"the output '{y}'", eager.outputs[y], static.outputs.get(y)) for y in eager.outputs
        ]
        pairs += [
            (self._gradient_of(x), eager.gradients[x], static.gradients.get(x))
            for x in eager.gradients
        ]
        sizes = [magnitude(data).max(initial=0) for _, data, _ in pairs if is_inexact(data)]
        gross = COARSE * float(max(sizes, default=0))
        for subject, expected, actual in pairs:
            actual = np.zeros_like(expected) if actual is None else actual
            noise = [np.broadcast_to(gross, expected.shape)] if is_inexact(expected) else []
            if problem := compare(expected, actual, noise=noise).problem:
                side = f"{STATIC}, against {EAGER}"
                self.faults.setdefault(side, []).append(_Fault(subject, problem))

    def _compare_with(self, truth: Truth, progress: Progress) -> None:
        known: dict[str, tuple[Array, Agreement]] = {}  # the sides often agree in every bit
        for side, results in self.sides.items():
            if truth.draws and results.next_draw != truth.next_draw:
                message = f"{side} draws other random numbers than the traced program"
                self.report.add_unknown(message, None, "audit it in eval mode")
                continue
            progress(f"comparing {side} with the truth")
            followed = truth.is_followed_by(results.outputs)
            for subject, name, actual in self._claims(truth, results):
                expected = truth.values[name]
                data = np.zeros_like(expected) if actual is None else actual
                if name not in known or not _identical(known[name][0], data):
                    known[name] = data, truth.compare(name, data, followed)
                problem = known[name][1].problem
                if problem and not data.any() and self._is_excused(name, truth.suffix):
                    self.report.add_note(f"Paddle does not compute {subject}", None)
                    del known[name]
                    continue
                if problem and actual is None:
                    problem = f"is missing: it {problem}"
                if problem:
                    self.faults.setdefault(side, []).append(_Fault(subject, problem))
        self._conclude(truth, {name: agreement for name, (_, agreement) in known.items()})

    def _claims(self, truth: Truth, results: Results) -> Iterator[tuple[str, str, Array | None]]:
        """What a side says: of what, the name of that in the truth, and its data if it has any."""
        for name in self.program.outputs:
            yield f"the output '{name}'", name, results.outputs.get(name)
        for name, before in self.program.weights.items():
            if name in results.updates:
                truth.values.setdefault(name + UPDATED, before)
            if (name + UPDATED in truth.values and is_inexact(before)) or name in results.updates:
                subject = f"the new value of '{self._labels.get(name, name)}'"
                yield subject, name + UPDATED, results.updates.get(name, before)
        for name in self.wrt:
            if name + truth.suffix in truth.values:
                yield self._gradient_of(name), name + truth.suffix, results.gradients.get(name)

    def _is_excused(self, name: str, suffix: str) -> bool:
        """Paddle has no gradient for labels and the like, and the user has not asked for one."""
        source, found = name.removesuffix(suffix), next(iter(self.sides.values())).gradients
        return source in self._optional and bool(found) and source not in found

    def _conclude(self, truth: Truth, agreements: dict[str, Agreement]) -> None:
        report, lost, gradients = self.report, [], 0
        for name, agreement in agreements.items():
            expected, is_gradient = truth.values[name], name.endswith(truth.suffix)
            source = name.removesuffix(truth.suffix)
            subject = self._gradient_of(source) if is_gradient else f"'{name}'"
            gradients += is_gradient
            if agreement.problem:
                continue
            if not agreement.compared or (is_gradient and not np.isfinite(expected).all()):
                report.add_unknown(f"{subject} is truly NaN or infinite at these inputs", None)
            elif name.endswith(UPDATED):  # a running mean may well be 0 but for rounding
                report.add_compared(0)
            elif agreement.precision >= COARSE:
                lost.append(subject)
            else:
                report.add_compared(agreement.precision)
        for op in truth.unreached:
            report.add_note(f"the inputs do not reach all of {op.name}", op.location)
        if lost:
            add = report.add_unknown if 2 * len(lost) > gradients else report.add_note
            add(f"lost in rounding error: {listing(lost, 4)}", None)
        if not gradients and not report.gaps:
            hint = "give a float input, or a layer with a parameter that is not frozen"
            report.add_unknown("there is no gradient to compare", None, hint)
        counts = (
            f"{_count(len(self.program.outputs), 'output')} and {_count(gradients, 'gradient')}"
        )
        precision = f"to {report.precision:.1g}"
        report.summary = f"ok: {EAGER} and {STATIC} have {counts} right, {precision}"

    def add_faults(self, notes: list[Diagnostic]) -> None:
        """One error for each side that is wrong, or one for both. The last has the notes."""
        groups = list(self.faults.items())
        if len(groups) == 2 and groups[0][1] == groups[1][1]:
            groups = [(f"{EAGER} and {STATIC}", groups[0][1])]
        if len(self.faults) == 1 and self.truth is not None and not self.report.gaps:
            (right,) = self.sides.keys() - self.faults.keys()
            notes = [note(f"{right} agrees with the truth", None), *notes]
        notes += [attrs.evolve(gap, severity="note") for gap in self.report.gaps if self.failed]
        for side, (first, *others) in groups:
            subjects = listing((fault.subject for fault in others), 3)
            also = [note(f"also wrong: {subjects}", None)] if others else []
            last = notes if side == groups[-1][0] else []
            self.report.add_wrong(f"{side}: {first.subject} {first.problem}", None, also + last)


def _identical(first: Array, second: Array) -> bool:
    return first.dtype == second.dtype and np.array_equal(first, second)


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}" + "s" * (number != 1)
