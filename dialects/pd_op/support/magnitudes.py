"""Lengths of vectors, without powers that overflow or underflow while the length is in range.

The elements are first divided by a unit near the largest. The length does not depend on that unit,
so it counts as a constant, and derivatives of every order stay exact.
"""

from irtool.dialects import pd
from irtool.dialects.pd_op.support.formulas import detach, scalar
from irtool.ir import Value

_SAFE_POWER = 1e12
"""A power within this factor of 1 can be summed, and differentiated, in float32."""


def unit_near(size: Value, power: float) -> Value:
    """`size` if its power is at risk, and else 1, which rounds nothing."""
    bound = _SAFE_POWER ** (1 / max(abs(power), 1))
    extreme = (size > bound) | (size < 1 / bound)
    return detach(pd.where(extreme & (size > 0) & pd.isfinite(size), size, 1))


def hypot(x: Value, y: Value) -> Value:
    """sqrt(x * x + y * y), of real numbers."""
    unit = unit_near(pd.maximum(abs(x), abs(y)), 2)
    a, b = x / unit, y / unit
    return pd.sqrt(a * a + b * b) * unit


def limited(x: Value, length: Value, most: float) -> Value:
    """x, scaled down if its length exceeds `most`. The slope of most / length would underflow."""
    exceeds = ~(length <= most)
    return x / pd.where(exceeds, length, 1) * pd.where(exceeds, scalar(most, x.dtype), 1)


def power_flat_at_zero(x: Value, power: float) -> Value:
    """x to a power, for x >= 0.

    At 0 it is 0 and has no slope, where the plain power would give inf or NaN.
    """
    zero = pd.equal(x, 0)
    base = pd.where(zero, 1, x)
    return pd.where(zero, 0, pd.sqrt(base) if power == 0.5 else base**power)
