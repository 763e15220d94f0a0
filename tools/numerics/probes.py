"""Checking jvp against central differences, and vjp against jvp, along one direction.

The inputs are moved along a random direction. Each element of the outputs then gives one central
difference, and jvp must agree with it within that element's own tolerance. vjp is tied to jvp
by the identity <seed, jvp(direction)> = <vjp(seed), direction>, which holds to rounding. For
complex numbers the product is the real part of the Hermitian one, which is Paddle's convention.

A difference is uncertain by half the gap between the two one-sided ones (so at a kink any slope
between them passes) and by rounding. A mismatch counts only if the differences converge: they must
stay put when the step changes.
"""

import attrs
import numpy as np

from irtool.ir import Array
from irtool.tools.numerics.derivatives import Linearization, dot
from irtool.tools.numerics.inputs import Arrays

TOLERANCE = 1e-5
USEFUL = 1e-3  # a difference that is less certain than this does not count as a comparison


@attrs.frozen
class Probe:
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
        return np.asarray((self.allowed <= USEFUL * np.abs(self.slope)) & (self.slope != 0))

    @property
    def flat(self) -> Array:
        return np.asarray((self.slope == 0) & (self.tangent == 0) & ~self.kink)


def probe_along(point: Linearization, direction: Arrays, only: Array | None = None) -> Probe:
    # Make each step one that the input can take exactly.
    direction = {
        name: np.where(step != 0, (point.inputs[name] + step) - point.inputs[name], 0)
        for name, step in direction.items()
    }
    tangent = point.tangent(direction)
    slope, gap, rounding = point.differences(direction, 1)
    allowed = TOLERANCE * np.abs(slope) + gap + rounding
    kink = point.finite & ~(gap <= 0.01 * np.abs(slope) + 8 * rounding)
    valid = point.finite & np.isfinite(allowed)
    if only is not None:
        valid &= only
    if not np.isfinite(tangent[valid]).all():
        # A tangent of 0 times an infinite derivative is NaN, whatever input has moved.
        valid &= np.isfinite(tangent) | (np.isfinite(point.tangent({})) & ~kink)
    probe = Probe(direction, tangent, slope, np.where(valid, allowed, np.inf), rounding, kink)
    return _doubted(point, probe) if probe.wrong.any() else probe


def _doubted(point: Linearization, probe: Probe) -> Probe:
    """Widen the tolerance of the elements that fail, by their drift and their rounding error."""
    for factor in (3.7, 0.27, 0.001):
        slope, _, rounding = point.differences(probe.direction, factor)
        drift = np.maximum(np.abs(slope - probe.slope) - rounding, 0)
        converged = drift <= 0.1 * np.abs(probe.slope) + probe.rounding
        widest = np.where(converged, probe.allowed + 2 * drift, np.inf)
        probe = attrs.evolve(probe, allowed=np.where(probe.wrong, widest, probe.allowed))
        if not probe.wrong.any():
            return probe
    return attrs.evolve(probe, allowed=probe.allowed + point.noise)


def adjoint_holds(point: Linearization, probe: Probe) -> bool:
    expected, actual, size = adjoint(point, probe)
    weights = np.abs(point.row(point.weights))
    allowed = 1e-7 * size + 1e3 * point.epsilon * size + np.nansum(weights * probe.rounding)
    if not np.isfinite(expected) or abs(expected - actual) <= allowed:
        return True
    return bool(abs(expected - actual) <= allowed + np.nansum(weights * point.noise))


def adjoint(point: Linearization, probe: Probe) -> tuple[float, float, float]:
    """The two sides of the identity, and the size of their terms."""
    weights = point.row(point.weights)[point.finite]
    tangent = probe.tangent[point.finite]
    actual, size = 0.0, float(np.abs(weights) @ np.abs(tangent))
    for name, step in probe.direction.items():
        gradient, moved = point.gradient[name][step != 0], step[step != 0]
        actual += dot(gradient, moved)
        size += float(np.abs(gradient) @ np.abs(moved))
    return dot(weights, tangent), actual, size
