"""Holding both modes of differentiation against central differences."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from irtool.ir import Array, IRError, Operation
from irtool.ir.core.diagnostics import Diagnostic, note
from irtool.ir.core.limits import DEFAULT_LIMITS, Limits
from irtool.ir.core.program import Program, location_of
from irtool.ir.interpreter.run import convert_inputs, run
from irtool.passes.derivatives import first_order as derivatives
from irtool.passes.manager import apply
from irtool.passes.pipeline import Stage
from irtool.tools.numerics.isolate import Recorder, can_isolate, isolate
from irtool.tools.numerics.precision import in_float64

TOLERANCE = 1e-5
STEP = 1e-6
_ROUNDING = 64 * np.finfo(np.float64).eps
Arrays = dict[str, Array]


@attrs.frozen
class Mismatch:
    """A derivative of the sum of the outputs, each weighted at random, with respect to one element of an input."""

    passes: tuple[str, ...]
    input: str
    element: tuple[int, ...]
    expected: float
    actual: float
    error: float  # the largest relative one over the input
    culprit: Operation | None = None


@attrs.define
class Report:
    compared: int = 0
    skipped: int = 0  # at a kink, or where the differences are not finite
    not_finite: bool = False  # no output is, so there was nothing to compare
    mismatches: list[Mismatch] = attrs.Factory(list)


@attrs.frozen
class Settings:
    seed: int = 0
    limits: Limits = DEFAULT_LIMITS
    elementwise: int = 32  # an input of up to this many elements is checked one element at a time
    directions: int = 2  # a larger one, along this many random directions
    progress: Callable[[str, float, float], None] | None = (
        None  # takes a label, the work done and all the work
    )


def gradcheck(
    program: Program,
    inputs: Mapping[str, Any],
    *,
    order: int = 1,
    of: Sequence[str] = (),
    wrt: Sequence[str] = (),
    settings: Settings | None = None,
) -> Report:
    """Check the derivatives up to `order`, in every mix of the two modes, and in float64."""
    settings, report = settings or Settings(), Report()
    arrays = convert_inputs(program, program.inputs, inputs)
    of, wrt = of or derivatives.default_of(program), wrt or derivatives.default_wrt(program)
    for name in (name for name in program.find(wrt) if name not in program.inputs):
        raise IRError(f"'{name}' is not an input, and only inputs can be varied", program.location)
    wide = in_float64(program)
    points = [
        _Point(wide, convert_inputs(wide, wide.inputs, arrays), tuple(of), tuple(wrt), (), settings)
    ]
    for level in range(order):
        for point in points:
            point.check(report, blame=True)
        if report.mismatches or level + 1 == order:
            break
        points = [higher for point in points for higher in point.derivatives()]
    return report


@attrs.frozen
class _Comparison:
    actual: dict[str, float]  # by pass
    expected: float
    slack: float  # how far the two one-sided differences are apart, and what rounding may add
    kink: bool

    def error(self, mode: str) -> float:
        actual = self.actual[mode]
        return (
            abs(actual - self.expected) / max(abs(actual), abs(self.expected), 1e-300)
            if np.isfinite(actual)
            else np.inf
        )

    def fails(self, mode: str) -> bool:
        allowed = TOLERANCE * abs(self.expected) + self.slack
        return bool(np.isfinite(allowed)) and not abs(self.actual[mode] - self.expected) <= allowed


class _Point:
    """A program at given inputs, with its two derivative programs."""

    def __init__(
        self,
        program: Program,
        inputs: Arrays,
        of: tuple[str, ...],
        wrt: tuple[str, ...],
        passes: tuple[str, ...],
        settings: Settings,
    ) -> None:
        self.program, self.inputs, self.of, self.wrt = program, inputs, of, wrt
        self.passes, self.settings = passes, settings
        self.random = np.random.default_rng([settings.seed, len(passes)])
        self.suffix = {
            "vjp": derivatives.free_suffix(program, "@GRAD"),
            "jvp": derivatives.free_suffix(program, "@TANGENT"),
        }
        self.derived = {
            mode.name: apply(program, [Stage(mode, {"of": of, "wrt": wrt}, mode.name)])
            for mode in (derivatives.vjp, derivatives.jvp)
        }
        self.outputs = self.run(program, {}, of)
        self.finite = {name: np.isfinite(y) for name, y in self.outputs.items()}
        self.weights = {
            name: self.random.uniform(0.5, 1.5, y.shape)
            * self.random.choice([-1, 1], y.shape)
            * self.finite[name]
            for name, y in self.outputs.items()
        }
        self.seeds: Arrays = {
            name + self.suffix["vjp"]: weight for name, weight in self.weights.items()
        }

    def run(self, program: Program, changed: Arrays, outputs: Sequence[str]) -> Arrays:
        return run(
            program,
            self.inputs | changed,
            outputs=outputs,
            seed=self.settings.seed,
            limits=self.settings.limits,
        )

    def weighted(self, arrays: Mapping[str, Array], suffix: str = "") -> float:
        return float(
            sum(
                (arrays[name + suffix] * self.weights[name])[self.finite[name]].sum()
                for name in self.of
            )
        )

    def derivatives(self) -> Iterator["_Point"]:
        tangents: Arrays = {
            name + self.suffix["jvp"]: np.asarray(
                self.random.uniform(-1, 1, self.inputs[name].shape)
            )
            for name in self.wrt
        }
        for mode, added, outputs in (("vjp", self.seeds, self.wrt), ("jvp", tangents, self.of)):
            of, wrt = tuple(name + self.suffix[mode] for name in outputs), (*self.wrt, *added)
            yield _Point(
                self.derived[mode],
                self.inputs | added,
                of,
                wrt,
                (*self.passes, mode),
                self.settings,
            )

    def compare(self, name: str, direction: Array, gradient: Array) -> _Comparison:
        x = self.inputs[name]
        step = max(STEP, 1e-9 * float(np.abs(x[direction != 0]).max()))
        tangents = {
            other + self.suffix["jvp"]: np.zeros_like(self.inputs[other]) for other in self.wrt
        }
        tangents[name + self.suffix["jvp"]] = direction
        pushed = self.run(self.derived["jvp"], tangents, [y + self.suffix["jvp"] for y in self.of])
        actual = {
            "vjp": float((gradient * direction)[direction != 0].sum()),
            "jvp": self.weighted(pushed, self.suffix["jvp"]),
        }
        reached = {y: pushed[y + self.suffix["jvp"]] != 0 for y in self.of}
        comparison = _Comparison(actual, *self.differences(name, direction, step, reached))
        if not any(map(comparison.fails, actual)):
            return comparison
        # Trust only differences that have converged: a jump, a pole or a fast wave makes them depend on the step.
        coarse, fine = (
            self.differences(name, direction, step * factor, reached) for factor in (4, 1 / 4)
        )
        drift = float(np.abs(np.subtract([coarse[0], fine[0]], comparison.expected)).max())
        steepening = comparison.kink and not fine[1] <= 2 * comparison.slack
        if steepening or not drift <= 0.01 * abs(comparison.expected) + comparison.slack:
            return attrs.evolve(comparison, slack=np.inf, kink=True)
        return attrs.evolve(comparison, slack=comparison.slack + 2 * drift)

    def differences(
        self, name: str, direction: Array, step: float, reached: Arrays
    ) -> tuple[float, float, bool]:
        """The central difference, its slack, and whether that hides the slope, as at a kink."""
        x, at = self.inputs[name], self.outputs
        above, below = (
            self.run(self.program, {name: x + sign * step * direction}, self.of) for sign in (1, -1)
        )
        if any(side[y].shape != at[y].shape for side in (above, below) for y in self.of):
            return np.nan, np.inf, True
        right = self.weighted({y: above[y] - at[y] for y in self.of}) / step
        left = self.weighted({y: at[y] - below[y] for y in self.of}) / step
        moved = sum(
            np.abs(at[y][((above[y] != below[y]) | reached[y]) & self.finite[y]]).sum()
            for y in self.of
        )
        # A small output may be the difference of larger terms, whose rounding it carries.
        terms = min(max(np.abs(at[y][self.finite[y]]).max(initial=1e-3) for y in self.of), 1)
        slack = abs(right - left) + _ROUNDING * float(moved + terms) / step
        return (
            (right + left) / 2,
            slack,
            not slack <= 0.01 * max(abs(right), abs(left)) + 100 * STEP,
        )

    def check(self, report: Report, blame: bool) -> None:
        with np.errstate(all="ignore"):
            gradients = self.run(
                self.derived["vjp"], self.seeds, [name + self.suffix["vjp"] for name in self.wrt]
            )
            if any(y.size for y in self.finite.values()) and not any(
                y.any() for y in self.finite.values()
            ):
                report.not_finite = True
                return
            found: list[Mismatch] = []
            for done, name in enumerate(self.wrt):
                if self.settings.progress:
                    self.settings.progress(f"order {len(self.passes) + 1}", done, len(self.wrt))
                found += self.check_input(name, gradients[name + self.suffix["vjp"]], report)
        if found and blame:
            culprit, kinked = self.blame()
            # Ops that are each right at their kinks may add up to another one-sided slope, as in relu(x) - relu(-x).
            found = (
                []
                if culprit is None and kinked
                else [attrs.evolve(m, culprit=culprit) for m in found]
            )
        report.mismatches += found

    def check_input(self, name: str, gradient: Array, report: Report) -> Iterator[Mismatch]:
        x = self.inputs[name]
        usable = np.flatnonzero(np.isfinite(x))

        def along(elements: Array, amounts: Array | float) -> _Comparison:
            direction = np.zeros(x.shape)
            direction.flat[elements] = amounts
            return self.compare(name, direction, gradient)

        if len(usable) <= self.settings.elementwise:
            probes = [(usable[i : i + 1], np.ones(1)) for i in range(len(usable))]
        else:
            probes = [
                (usable, self.random.uniform(-1, 1, len(usable)))
                for _ in range(self.settings.directions)
            ]
        comparisons = [along(*probe) for probe in probes]
        report.skipped += sum(comparison.kink for comparison in comparisons)
        report.compared += sum(not comparison.kink for comparison in comparisons)
        for mode in self.derived:
            failed = [(probe, c) for probe, c in zip(probes, comparisons) if c.fails(mode)]
            if not failed:
                continue
            (elements, amounts), _ = failed[0]
            while len(elements) > 1:  # bisect, down to an element that is wrong by itself
                half = len(elements) // 2
                part = (
                    slice(half)
                    if along(elements[:half], amounts[:half]).fails(mode)
                    else slice(half, None)
                )
                elements, amounts = elements[part], amounts[part]
            if (first := along(elements, 1.0)).fails(mode):
                element = tuple(map(int, np.unravel_index(elements[0], x.shape)))
                error = max(c.error(mode) for c in (first, *(c for _, c in failed)))
                yield Mismatch(
                    (*self.passes, mode), name, element, first.expected, first.actual[mode], error
                )

    def blame(self) -> tuple[Operation | None, bool]:
        """The first op whose rule fails by itself on the operands that it had, and whether any stood at a kink."""
        recorder, kinked = Recorder(), False
        run(
            self.program,
            self.inputs,
            seed=self.settings.seed,
            limits=self.settings.limits,
            observer=recorder,
        )
        settings = attrs.evolve(self.settings, progress=None)
        for op, operands in recorder.operands.items():
            if can_isolate(op):
                program, inputs = isolate(op, operands)
                of, wrt, report = (
                    derivatives.default_of(program),
                    derivatives.default_wrt(program),
                    Report(),
                )
                try:
                    _Point(program, inputs, of, wrt, (), settings).check(report, blame=False)
                except IRError:  # nothing to differentiate, or no rule because none was needed
                    continue
                if report.mismatches:
                    return op, kinked
                kinked |= report.skipped > 0
        return None, kinked


def diagnose(mismatch: Mismatch, program: Program) -> Diagnostic:
    name, culprit = mismatch.input, mismatch.culprit
    message = (
        f"the derivative of order {len(mismatch.passes)} ({','.join(mismatch.passes)}) with respect to '{name}' is"
        f" wrong: the largest relative error is {mismatch.error:.3g}, and the limit is {TOLERANCE:g};"
        f" first at {name}{list(mismatch.element)}, expected {mismatch.expected:.9g}, actual {mismatch.actual:.9g}"
    )
    if culprit is None:
        blame = note(
            "each op's rule holds by itself, so look for an infinity or a NaN on the way (run --check-nan)",
            None,
        )
    else:
        blame = note(f"the rule of {culprit.name} is at fault", culprit.location)
    inputs = program.inputs
    return Diagnostic(
        "error",
        message,
        location_of(inputs[name]) if name in inputs else program.location,
        None,
        [blame],
    )
