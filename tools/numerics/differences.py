"""Checking vjp and jvp against central differences, at one point.

Each direction is probed (see `probes`) with a short step. Where that shows nothing, because of a
pole, a kink or rounding, other steps are tried.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice

import attrs
import numpy as np

from irtool.ir import Array
from irtool.tools.numerics.compare import first_true, magnitude
from irtool.tools.numerics.derivatives import Linearization, dot
from irtool.tools.numerics.inputs import Arrays
from irtool.tools.numerics.mismatch import Mismatch, locate, locate_adjoint
from irtool.tools.numerics.probes import USEFUL, adjoint_holds, probe_along

Step = Callable[[Array], Array]
"""How far to move each element, given its magnitude."""

_STEPS: Sequence[Step] = (
    lambda size: np.maximum(1e-6, 1e-9 * size),
    lambda size: np.minimum(1e-6, 1e-6 * size),  # near a pole at 0
    lambda size: np.maximum(1e-8, 1e-14 * size),  # near a kink, or in a fast wave
)
_LONG_STEPS: Sequence[Step] = (  # for a slope that rounding hides
    lambda size: np.maximum(1e-4, 1e-7 * size),
    lambda size: np.maximum(1e-2, 1e-5 * size),
)


@attrs.define
class Findings:
    mismatches: list[Mismatch] = attrs.Factory(list)
    compared: int = 0
    precision: float = 0
    varied: set[str] = attrs.Factory(set)  # inputs for which a slope other than 0 was confirmed
    unclear: set[str] = attrs.Factory(set)  # inputs for which some slope could not be
    not_finite: set[str] = attrs.Factory(set)  # inputs whose gradient should be finite, perhaps
    kinks: bool = False


class Point(Linearization):
    """A point at which the derivatives can be checked."""

    def check(self, groups: Sequence[Sequence[str]], elementwise: int, directions: int) -> Findings:
        """The inputs of a group move together; up to `elementwise` elements move one at a time."""
        found = Findings()
        for group in groups:
            usable = {name: np.isfinite(self.inputs[name]) for name in group}
            for name in group:
                broken = usable[name] & ~np.isfinite(self.gradient[name])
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
        settled, hidden = ~self.finite, None
        confirmed = False
        for step in (*_STEPS, *_LONG_STEPS):
            long = step in _LONG_STEPS
            if long and (hidden is None or not (hidden & ~settled).any()):
                break
            direction = self._direction(unit, mask, step)
            probe = probe_along(self, direction, hidden if long else None)
            if probe.wrong.any():
                found.mismatches += locate(self, probe)
            elif not adjoint_holds(self, probe):
                found.mismatches.append(locate_adjoint(self, probe))
            if found.mismatches:
                return
            if hidden is None:
                hidden = (probe.tangent != 0) & (probe.rounding > USEFUL * abs(probe.tangent))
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
        if not confirmed and settled.all() and self._has_faint_slope(unit, mask, found):
            return
        found.compared += bool(confirmed or (settled.all() and self.finite.any()))
        if confirmed:
            found.varied.update(mask)
        elif not settled.all() or (self.finite.size and not self.finite.any()):
            found.unclear.update(mask)

    def _has_faint_slope(self, unit: Arrays, mask: Arrays, found: Findings) -> bool:
        """A rule gives 0 and a short step moves nothing. Does the longest step show a slope?"""
        probe = probe_along(self, self._direction(unit, mask, _LONG_STEPS[-1]))
        if probe.wrong.any():
            found.mismatches += locate(self, probe)
        return bool(found.mismatches)

    def _direction(self, unit: Arrays, mask: Arrays, step: Step) -> Arrays:
        return {n: unit[n] * mask[n] * step(magnitude(self.inputs[n])) for n in mask}

    def _check_not_finite(self, name: str, broken: Array, found: Findings) -> None:
        """A gradient that is not finite is wrong where the outputs are finite and smooth."""
        for mask in islice(_single_elements({name: broken}), 8):
            direction = {name: mask[name] * _STEPS[0](magnitude(self.inputs[name]))}
            slope, gap, rounding = self.differences(direction, 1)
            drift = np.abs(self.differences(direction, 0.27)[0] - slope)
            # At a minimum the slope is 0 and the gap is not, but it shrinks with the step.
            limit = USEFUL * np.abs(slope) + 8 * rounding
            gentle = (gap <= limit) | (self.differences(direction, 0.27)[1] <= 0.4 * gap)
            if not (gentle & (drift <= limit))[self.finite].all():
                found.kinks = True
            elif self.finite.all():
                at = first_true(mask[name])
                expected = dot(self.row(self.weights), slope) / direction[name][at]
                actual = self.gradient[name][at]
                found.mismatches.append(Mismatch("vjp", name, at, "", expected, actual, np.inf))
                return
            elif (slope[self.finite] != 0).any():
                found.not_finite.add(name)


def _single_elements(masks: Arrays) -> Iterator[Arrays]:
    for name, mask in masks.items():
        for index in np.flatnonzero(mask):
            yield {name: (np.arange(mask.size) == index).reshape(mask.shape)}
