"""Checking vjp and jvp against central differences, at one point.

The inputs are moved along a random direction. Each element of the outputs then gives one central
difference, and jvp must agree with it within that element's own tolerance. vjp is held against jvp
by the identity <seed, jvp(direction)> = <vjp(seed), direction>, which holds to rounding. For
complex numbers the product is the real part of the Hermitian one, which is Paddle's convention.

A difference is uncertain by half the gap between the two one-sided ones (so at a kink any slope
between them passes) and by rounding. A mismatch counts only if the differences converge: they must
stay put when the step changes. Where a step shows nothing, others are tried.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import islice

import attrs
import numpy as np

from irtool.ir import Array, IRError
from irtool.ir.core.program import Program
from irtool.ir.interpreter.run import run
from irtool.passes.derivatives import first_order
from irtool.passes.manager import apply
from irtool.passes.pipeline import Stage
from irtool.tools.numerics.compare import widened
from irtool.tools.numerics.inputs import Arrays, InputSource
from irtool.tools.numerics.rounding import EPSILONS, Noise

TOLERANCE = 1e-5
_USEFUL = 1e-3  # a difference that is less certain than this does not count as a comparison
_STEPS: Sequence[Callable[[Array], Array]] = (
    lambda size: np.maximum(1e-6, 1e-9 * size),
    lambda size: np.minimum(1e-6, 1e-6 * size),  # near a pole at 0
    lambda size: np.maximum(1e-8, 1e-14 * size),  # near a kink, or in a fast wave
)
_LONG_STEPS: Sequence[Callable[[Array], Array]] = (  # for a slope that rounding hides
    lambda size: np.maximum(1e-4, 1e-7 * size),
    lambda size: np.maximum(1e-2, 1e-5 * size),
)


@attrs.frozen
class Mismatch:
    """The derivative of an output's element, or of a weighted sum of all, by an input's element."""

    mode: str
    input: str
    element: tuple[int, ...]
    output: str
    expected: complex
    actual: complex
    error: float  # the largest relative one


@attrs.define
class Findings:
    mismatches: list[Mismatch] = attrs.Factory(list)
    compared: int = 0
    precision: float = 0
    varied: set[str] = attrs.Factory(set)  # inputs for which a slope other than 0 was confirmed
    unclear: set[str] = attrs.Factory(set)  # inputs for which some slope could not be
    not_finite: set[str] = attrs.Factory(set)  # inputs whose gradient should be finite, perhaps
    kinks: bool = False


class Derivatives:
    """A program, with its vjp and its jvp."""

    def __init__(self, program: Program, of: Sequence[str], wrt: Sequence[str]) -> None:
        self.program, self.of, self.wrt = program, tuple(of), tuple(wrt)
        self.suffix = {
            "vjp": first_order.free_suffix(program, "@GRAD"),
            "jvp": first_order.free_suffix(program, "@TANGENT"),
        }
        options = {"of": self.of, "wrt": self.wrt}
        self.derived = {
            mode.name: apply(program, [Stage(mode, options, mode.name)])
            for mode in (first_order.vjp, first_order.jvp)
        }


@attrs.frozen
class _Probe:
    """One direction. The arrays hold the elements of all outputs, in a row."""

    direction: Arrays
    tangent: Array
    slope: Array
    allowed: Array  # infinite where the differences say nothing
    rounding: Array
    kink: Array

    @property
    def wrong(self) -> Array:
        close = np.abs(self.tangent - self.slope) <= self.allowed
        return np.asarray(np.isfinite(self.allowed) & ~close)

    @property
    def confirmed(self) -> Array:
        return np.asarray((self.allowed <= _USEFUL * np.abs(self.slope)) & (self.slope != 0))

    @property
    def flat(self) -> Array:
        return np.asarray((self.slope == 0) & (self.tangent == 0) & ~self.kink)


class Point:
    """`derivatives` at given inputs."""

    def __init__(
        self, derivatives: Derivatives, inputs: Arrays, source: InputSource, stream: int = 0
    ) -> None:
        self.derivatives, self.inputs, self._source = derivatives, inputs, source
        self._random = np.random.default_rng([source.seed, stream])
        self.outputs = self._run(derivatives.program, {}, derivatives.of)
        self._values = self._row(self.outputs)
        self._finite = np.isfinite(self._values)
        self._weights = self.draw(self.outputs)
        self._epsilon = max(EPSILONS.get(y.dtype.name, 0) for y in self.outputs.values())

    def draw(self, like: Arrays) -> Arrays:
        """Random numbers of about size 1, and 0 where `like` is not finite."""
        drawn = {}
        for name, array in like.items():
            numbers: Array = np.asarray(self._random.uniform(-1, 1, array.shape))
            if array.dtype.kind == "c":
                numbers = np.exp(1j * np.pi * numbers)
            else:
                numbers = numbers + np.copysign(0.5, numbers)
            drawn[name] = np.where(np.isfinite(array), numbers, 0)
        return drawn

    def check(self, groups: Sequence[Sequence[str]], elementwise: int, directions: int) -> Findings:
        """The inputs of a group move together; up to `elementwise` elements move one at a time."""
        found = Findings()
        for group in groups:
            usable = {name: np.isfinite(self.inputs[name]) for name in group}
            for name in group:
                broken = usable[name] & ~np.isfinite(self._gradient[name])
                if broken.any():
                    self._check_not_finite(name, broken, found)
                    usable[name] = usable[name] & ~broken
            count = sum(map(np.count_nonzero, usable.values()))
            masks = _single_elements(usable) if count <= elementwise else [usable] * directions
            for mask in masks:
                if not found.mismatches:
                    self._check_along(mask, found)
        return found

    def _check_along(self, mask: Arrays, found: Findings) -> None:
        unit = self.draw({name: self.inputs[name] for name in mask})
        settled, hidden = ~self._finite, None
        confirmed = False
        for step in (*_STEPS, *_LONG_STEPS):
            long = step in _LONG_STEPS
            if long and (hidden is None or not (hidden & ~settled).any()):
                break
            direction = {n: unit[n] * mask[n] * step(_size(self.inputs[n])) for n in mask}
            probe = self._probe(direction, hidden if long else None)
            if probe.wrong.any():
                found.mismatches += self._locate(probe)
            elif not self._adjoint_holds(probe):
                found.mismatches.append(self._locate_adjoint(probe))
            if found.mismatches:
                return
            if hidden is None:
                hidden = (probe.tangent != 0) & (probe.rounding > _USEFUL * abs(probe.tangent))
                found.kinks |= bool(probe.kink.any())
                settled = settled | probe.flat
            clear = probe.confirmed
            if clear.any() and not confirmed:
                confirmed = True
                reached = np.min(probe.allowed[clear] / np.abs(probe.slope[clear]))
                found.precision = max(found.precision, float(reached))
            settled = settled | clear
            if np.count_nonzero(~settled) <= np.count_nonzero(clear) // 4:
                break
        found.compared += bool(confirmed or (settled.all() and self._finite.any()))
        if confirmed:
            found.varied.update(mask)
        elif not settled.all() or (self._finite.size and not self._finite.any()):
            found.unclear.update(mask)

    def _check_not_finite(self, name: str, broken: Array, found: Findings) -> None:
        """A gradient that is not finite is wrong where the outputs are finite and smooth."""
        for mask in islice(_single_elements({name: broken}), 8):
            direction = {name: mask[name] * _STEPS[0](_size(self.inputs[name]))}
            slope, gap, rounding = self._differences(direction, 1)
            drift = np.abs(self._differences(direction, 0.27)[0] - slope)
            # At a minimum the slope is 0 and the gap is not, but it shrinks with the step.
            limit = _USEFUL * np.abs(slope) + 8 * rounding
            gentle = (gap <= limit) | (self._differences(direction, 0.27)[1] <= 0.4 * gap)
            if not (gentle & (drift <= limit))[self._finite].all():
                found.kinks = True
            elif self._finite.all():
                at = _element(mask[name])
                expected = _dot(self._row(self._weights), slope) / direction[name][at]
                actual = self._gradient[name][at]
                found.mismatches.append(Mismatch("vjp", name, at, "", expected, actual, np.inf))
                return
            elif (slope[self._finite] != 0).any():
                found.not_finite.add(name)

    def _probe(self, direction: Arrays, only: Array | None = None) -> _Probe:
        # Make each step one that the input can take exactly.
        direction = {
            name: np.where(step != 0, (self.inputs[name] + step) - self.inputs[name], 0)
            for name, step in direction.items()
        }
        tangent = self._tangent(direction)
        slope, gap, rounding = self._differences(direction, 1)
        allowed = TOLERANCE * np.abs(slope) + gap + rounding
        kink = self._finite & ~(gap <= 0.01 * np.abs(slope) + 8 * rounding)
        valid = self._finite & np.isfinite(allowed)
        if only is not None:
            valid &= only
        if not np.isfinite(tangent[valid]).all():
            # A tangent of 0 times an infinite derivative is NaN, whatever input has moved.
            valid &= np.isfinite(tangent) | (np.isfinite(self._tangent({})) & ~kink)
        probe = _Probe(direction, tangent, slope, np.where(valid, allowed, np.inf), rounding, kink)
        return self._doubted(probe) if probe.wrong.any() else probe

    def _doubted(self, probe: _Probe) -> _Probe:
        """Widen the tolerance of the elements that fail, by all that can be held against them."""
        for factor in (3.7, 0.27, 0.001):
            slope, _, rounding = self._differences(probe.direction, factor)
            drift = np.maximum(np.abs(slope - probe.slope) - rounding, 0)
            converged = drift <= 0.1 * np.abs(probe.slope) + probe.rounding
            widest = np.where(converged, probe.allowed + 2 * drift, np.inf)
            probe = attrs.evolve(probe, allowed=np.where(probe.wrong, widest, probe.allowed))
            if not probe.wrong.any():
                return probe
        return attrs.evolve(probe, allowed=probe.allowed + self._noise)

    def _adjoint_holds(self, probe: _Probe) -> bool:
        expected, actual, size = self._adjoint(probe)
        weights = np.abs(self._row(self._weights))
        allowed = 1e-7 * size + 1e3 * self._epsilon * size + np.nansum(weights * probe.rounding)
        if not np.isfinite(expected) or abs(expected - actual) <= allowed:
            return True
        return bool(abs(expected - actual) <= allowed + np.nansum(weights * self._noise))

    def _adjoint(self, probe: _Probe) -> tuple[float, float, float]:
        """The two sides of the identity, and the size of their terms."""
        weights = self._row(self._weights)[self._finite]
        tangent = probe.tangent[self._finite]
        actual, size = 0.0, float(np.abs(weights) @ np.abs(tangent))
        for name, step in probe.direction.items():
            gradient, moved = self._gradient[name][step != 0], step[step != 0]
            actual += _dot(gradient, moved)
            size += float(np.abs(gradient) @ np.abs(moved))
        return _dot(weights, tangent), actual, size

    def _locate(self, probe: _Probe) -> list[Mismatch]:
        """Narrow a mismatch of jvp down to one element of an output and one of an input."""
        scale = np.maximum(np.abs(probe.tangent), np.abs(probe.slope))
        errors = np.nan_to_num(np.abs(probe.tangent - probe.slope) / scale, nan=np.inf)
        for index in np.flatnonzero(probe.wrong)[:16]:
            narrow, kinked = self._bisect(probe, lambda p, i=index: bool(p.wrong[i]), index)
            if narrow.wrong[index] and not kinked:
                break
        else:
            return []  # kinks that cancel in the gap, though not in the slope
        name, at, step = _first_moved(narrow.direction)
        seeds = self._split(np.arange(self._values.size) == index)
        output = next(f"{y}{list(_element(seed))}" for y, seed in seeds.items() if seed.any())
        expected, error = narrow.slope[index], float(errors[probe.wrong].max())
        gradient = self._pulled(
            {y: seed.astype(self.outputs[y].dtype) for y, seed in seeds.items()}
        )
        pulled = sum(_dot(gradient[x][d != 0], d[d != 0]) for x, d in narrow.direction.items())
        actual = {"vjp": pulled, "jvp": narrow.tangent[index]}
        if abs(pulled - expected.real) <= narrow.allowed[index] or not np.isfinite(pulled):
            del actual["vjp"]
        size = step.real if step.imag == 0 else abs(step)
        return [
            Mismatch(mode, name, at, output, expected / size, value / size, error)
            for mode, value in actual.items()
        ]

    def _locate_adjoint(self, probe: _Probe) -> Mismatch:
        narrow, _ = self._bisect(probe, lambda part: not self._adjoint_holds(part))
        name, at, step = _first_moved(narrow.direction)
        expected, actual, _ = self._adjoint(narrow)
        error = abs(expected - actual) / max(abs(expected), abs(actual))
        size = step.real if step.imag == 0 else abs(step)
        return Mismatch("vjp", name, at, "", expected / size, actual / size, error)

    def _bisect(
        self, probe: _Probe, fails: Callable[..., bool], index: int | np.intp | None = None
    ) -> tuple[_Probe, bool]:
        """The smallest part of the direction that fails, and whether its halves show a kink."""
        while sum(map(np.count_nonzero, probe.direction.values())) > 1:
            kinked = False
            for half in map(self._probe, _halves(probe.direction)):
                if fails(half):
                    probe = half
                    break
                kinked |= index is not None and bool(half.kink[index])
            else:
                return probe, kinked
        return probe, False

    def _differences(self, direction: Arrays, factor: float) -> tuple[Array, Array, Array]:
        """Per `direction`: the central difference, half the gap, and the rounding error."""
        above, below = (self._moved(direction, sign * factor) for sign in (1, -1))
        at = self._values
        size = np.maximum(np.abs(above), np.abs(at))
        gap = np.abs((above - at) + (below - at))
        return (
            (above - below) / (2 * factor),
            gap / (2 * factor),
            16 * self._epsilon * size / factor,
        )

    def _moved(self, direction: Arrays, factor: float) -> Array:
        moved = {name: self.inputs[name] + factor * step for name, step in direction.items()}
        try:
            outputs = self._run(self.derivatives.program, moved, self.derivatives.of)
        except IRError:  # outside the domain of an op
            outputs = {}
        if any(y not in outputs or outputs[y].shape != at.shape for y, at in self.outputs.items()):
            return np.full(self._values.shape, np.nan)
        return self._row(outputs)

    def _tangent(self, direction: Arrays) -> Array:
        of, suffix = self.derivatives.of, self.derivatives.suffix["jvp"]
        tangents = {
            name + suffix: direction[name]
            if name in direction
            else np.zeros_like(self.inputs[name])
            for name in self.derivatives.wrt
        }
        found = self._run(self.derivatives.derived["jvp"], tangents, [y + suffix for y in of])
        return self._row(found, suffix)

    def _pulled(self, seeds: Arrays) -> Arrays:
        wrt, suffix = self.derivatives.wrt, self.derivatives.suffix["vjp"]
        named = {name + suffix: seed for name, seed in seeds.items()}
        found = self._run(self.derivatives.derived["vjp"], named, [x + suffix for x in wrt])
        return {name: found[name + suffix] for name in wrt}

    @cached_property
    def _gradient(self) -> Arrays:
        return self._pulled(self._weights)

    @cached_property
    def _noise(self) -> Array:
        noise = Noise(self.derivatives.program, self.inputs, self._source, keep_ties=False)
        largest = {}
        for name, y in self.outputs.items():
            estimates = [estimate for estimate in noise.of(name) if estimate.shape == y.shape]
            largest[name] = np.max([np.zeros(y.shape), *estimates], axis=0)
        return self._row(largest)

    def _run(self, program: Program, changed: Arrays, outputs: Sequence[str]) -> Arrays:
        seed, limits = self._source.seed, self._source.limits
        return run(program, self.inputs | changed, outputs=outputs, seed=seed, limits=limits)

    def _row(self, arrays: Arrays, suffix: str = "") -> Array:
        return np.concatenate([widened(arrays[y + suffix]).ravel() for y in self.derivatives.of])

    def _split(self, row: Array) -> Arrays:
        outputs = [self.outputs[name] for name in self.derivatives.of]
        parts = np.split(row, np.cumsum([y.size for y in outputs])[:-1])
        return {n: part.reshape(y.shape) for n, y, part in zip(self.derivatives.of, outputs, parts)}


def _size(array: Array) -> Array:
    return np.where(np.isfinite(array), np.abs(array), 0)


def _dot(first: Array, second: Array) -> float:
    return float(np.vdot(first, second).real)


def _element(mask: Array) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(np.argmax(mask), mask.shape)))


def _first_moved(direction: Arrays) -> tuple[str, tuple[int, ...], complex]:
    name = next(name for name, step in direction.items() if step.any())
    at = _element(direction[name] != 0)
    return name, at, complex(direction[name][at])


def _single_elements(masks: Arrays) -> Iterator[Arrays]:
    for name, mask in masks.items():
        for index in np.flatnonzero(mask):
            yield {name: (np.arange(mask.size) == index).reshape(mask.shape)}


def _halves(direction: Arrays) -> list[Arrays]:
    moving = {name: step for name, step in direction.items() if step.any()}
    names = list(moving)
    if len(names) > 1:
        middle = len(names) // 2
        return [{name: moving[name] for name in part} for part in (names[:middle], names[middle:])]
    step = moving[names[0]]
    rank = np.cumsum(step != 0).reshape(step.shape)
    early = rank <= np.count_nonzero(step) // 2
    return [{names[0]: step * early}, {names[0]: step * ~early}]
