"""Holding a derivative against central differences, along drawn directions from one point.

An element passes if the derivative is within `rounding + gap + tolerance` of the difference. The
gap is half of that between the two one-sided differences, so at a kink any slope between them
passes. No one step suits a pole, a fast wave and a faint slope, so there are three. An element is
wrong if a step refutes it where the function is seen to be smooth, and none confirms it as finely.
"""

import itertools
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

import attrs
import numpy as np

from irtool.ir import Array
from irtool.tools.check.engine.compare import Agreement, K
from irtool.tools.check.engine.values import Arrays, signs

FLOAT64_EPSILON = 2.0**-52
_LONG_STEP = 2.0**-6  # for a slope that rounding hides
_CLEAR = 2.0**-6  # a bound below this part of a number tells that number from another
_FINE = 2.0**-12  # a slope that has passed within this part of itself needs no further step
_SMALL = 1024  # elements of the inputs, for which further steps cost next to nothing
_MOST_SUSPECTS = 256
_SHRINK = 8  # with a step so much shorter, a smooth function's gap shrinks by the square


class Mismatch(NamedTuple):
    element: int  # of the row
    derivative: complex  # along the direction, for a step of length 1
    difference: complex


@attrs.frozen
class Slopes:
    mismatch: Mismatch | None = None
    confirmed: bool = False  # some slope other than 0 was
    flat: bool = False  # or else all are 0, in the differences too
    kink: bool = False
    precision: float = 0

    @property
    def agreement(self) -> Agreement:
        return Agreement(compared=self.confirmed or self.flat, precision=self.precision)


class _Step(NamedTuple):
    direction: Arrays
    length: float  # relative to 1, or to the inputs
    refutes: bool


@attrs.frozen(slots=False, eq=False)
class Probe:
    """A function of the inputs in `point`, whose result is a row of numbers.

    `moved` takes changed inputs, and gives NaNs where it is not defined. `derivative` takes a
    direction. `noise` gives each element's rounding error, and is called only if that matters.
    """

    point: Arrays
    row: Array
    moved: Callable[[Arrays], Array]
    derivative: Callable[[Arrays], Array]
    noise: Callable[[], Array]
    random: "np.random.Generator"
    epsilon: float = FLOAT64_EPSILON
    masks: Arrays | None = None  # the elements that move, if not all
    toward: Arrays | None = None  # the signs of the direction, if they are not drawn

    def check(self, steps: int = 3) -> Slopes:
        finite = np.isfinite(self.row)
        flat, kink, errors = finite.copy(), False, np.zeros(finite.shape)
        finest = np.full(finite.shape, np.inf)  # the relative bound within which a slope has passed
        at_kink = np.zeros(finite.shape, bool)
        refuted: list[tuple[float, Mismatch]] = []  # with the relative error
        for step in itertools.islice(self._steps(), steps):
            slope = self.derivative(step.direction)
            difference, gap = self._differences(step.direction)
            error, size = np.abs(difference - slope), np.abs(slope)
            # A function that has not moved may have been rounded to the precision of 1.
            rounding = K * self.epsilon * (np.abs(self.row) + (difference == 0))
            allowed = rounding + (1 + _CLEAR) * gap + step.length * size  # curvature shifts a gap
            passes = (error <= allowed) & np.isfinite(slope)
            clear = passes & (allowed <= max(_CLEAR, K * step.length) * size)
            finer = clear & (allowed < finest * size)
            np.divide(allowed, size, out=finest, where=finer)
            np.divide(error, size, out=errors, where=finer)
            flat &= (slope == 0) & ~(np.abs(difference) > gap + rounding)
            bends = (gap > _CLEAR * np.abs(difference) + rounding) & ~clear
            kink |= bool(bends.any())
            suspect = finite & np.isfinite(difference) & ~passes
            if step.length >= _LONG_STEP:  # it would take the curvature beside a kink for an error
                suspect &= ~at_kink
            at_kink |= bends & passes
            if not step.refutes:  # but for a slope that a short step has all but confirmed
                suspect &= np.isfinite(finest) & (error <= finest * size)
            if suspect.any():
                suspect &= self._is_refuted(step.direction, slope, difference, gap, allowed)
                for at in np.flatnonzero(suspect)[:_MOST_SUSPECTS].tolist():
                    found = Mismatch(at, slope[at] / step.length, difference[at] / step.length)
                    refuted.append((np.nan_to_num(error[at] / size[at], nan=np.inf), found))
            refuted = [(off, found) for off, found in refuted if off <= finest[found.element]]
            confirmed = np.isfinite(finest)
            if not refuted and _is_settled(finest[finite & ~flat], self._is_small):
                break
        is_flat = bool(flat[finite].all() and (finite.any() or not finite.size))
        mismatch = refuted[0][1] if refuted else None
        return Slopes(mismatch, bool(confirmed.any()), is_flat, kink, float(errors.max(initial=0)))

    @property
    def _is_small(self) -> bool:
        return sum(x.size for x in self.point.values()) <= _SMALL

    def _steps(self) -> Iterator[_Step]:
        """The cube root of epsilon balances rounding and truncation. A step in proportion to a
        large input may cross many jumps, so alone it refutes nothing."""
        short = float(self.epsilon ** (1 / 3))
        yield _Step(self._direction(lambda _: short), short, True)
        is_modest = all(np.abs(x).max(initial=0) <= 1 / _LONG_STEP for x in self.point.values())
        yield _Step(
            self._direction(lambda x: short * np.where(x == 0, 1, abs(x))), short, is_modest
        )
        long = max(_LONG_STEP, _SHRINK * short)
        yield _Step(self._direction(lambda _: long), long, True)

    @cached_property
    def _signs(self) -> Arrays:
        drawn = self.toward or {name: signs(x, self.random) for name, x in self.point.items()}
        return {name: x * self.masks[name] for name, x in drawn.items()} if self.masks else drawn

    def _direction(self, length: Callable[[Array], Array | float]) -> Arrays:
        steps = {name: self._signs[name] * length(x) for name, x in self.point.items()}
        return self._representable(steps)

    def _representable(self, direction: Arrays) -> Arrays:
        """The step that is really taken, once the moved input has been rounded."""
        taken = {}
        for name, step in direction.items():
            x = self.point[name]
            actual = np.asarray(x + step).astype(x.dtype, copy=False) - x
            taken[name] = np.asarray(actual if np.isfinite(x).all() else np.nan_to_num(actual))
        return taken

    def _differences(self, direction: Arrays) -> tuple[Array, Array]:
        """The central difference, and the gap."""
        above, below = (
            self.moved(
                {name: np.asarray(x + sign * direction[name]) for name, x in self.point.items()}
            )
            for sign in (1, -1)
        )
        return (above - below) / 2, np.abs((above - self.row) + (below - self.row)) / 2

    def _is_refuted(
        self, direction: Arrays, slope: Array, difference: Array, gap: Array, allowed: Array
    ) -> Array:
        """Where the function is smooth, its differences are linear in the direction."""
        noise = K * self._noise
        error = np.abs(difference - slope)
        drawn = {name: x * self.random.uniform(-1, 1, x.shape) for name, x in direction.items()}
        part = self._representable(drawn)
        rest = {name: direction[name] - part[name] for name in direction}
        defect = np.abs(self._differences(part)[0] + self._differences(rest)[0] - difference)
        is_number = np.isfinite(slope)
        refuted = is_number & (error > allowed + noise) & (defect <= _CLEAR * error + noise)
        if not is_number.all():
            short = self._representable({name: x / _SHRINK for name, x in direction.items()})
            is_smooth = self._differences(short)[1] <= gap / (2 * _SHRINK) + noise
            refuted |= ~is_number & is_smooth & (defect <= _CLEAR * np.abs(difference) + noise)
        return np.asarray(refuted)

    @cached_property
    def _noise(self) -> Array:
        return np.asarray(np.maximum(self.noise(), self.epsilon * np.abs(self.row)))


def _is_settled(bounds: Array, is_small: bool) -> bool:
    """In a large step a fault shows in many elements, and some will always meet a kink."""
    if is_small or not bounds.size:
        return bool(bounds.size and (bounds <= _FINE).all())
    return bool(np.isfinite(bounds).mean() > 2 / 3)


def weighted(cotangents: Arrays, arrays: Arrays) -> Array:
    """The inner product, as a row of one number. A cotangent of 0 ignores what it meets."""
    terms = (np.vdot(g, np.where(g == 0, 0, arrays[name])).real for name, g in cotangents.items())
    return np.array([sum(terms)], float)


def along(gradients: Arrays, direction: Arrays) -> Array:
    """The slope that some gradients claim. An element that does not move has no part in it."""
    return weighted(direction, gradients)
