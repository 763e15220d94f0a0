"""The inverse error function, and the modified Bessel functions of the orders 0 and 1."""

import math
from typing import Any

from irtool.dialects import pd
from irtool.dialects.pd_op.support.elementwise import pointwise, unary
from irtool.ir import FLOAT, Array, Value, composite, given, real, sample
from irtool.ir.ops.samples import first_order


def _erfinv(x: Array) -> Any:
    """The inverse of `erf`."""
    from scipy import special

    return special.erfinv(x)


unary(
    "erfinv",
    _erfinv,
    lambda g, out: g * (math.sqrt(math.pi) / 2) * pd.exp(out * out),
    domain=(-0.8, 0.8),
    inplace=True,
)


def _i0e(x: Array) -> Any:
    """exp(-|x|) i0(x), which does not overflow."""
    from scipy import special

    return special.i0e(x)


def _i1e(x: Array) -> Any:
    """exp(-|x|) i1(x), which does not overflow."""
    from scipy import special

    return special.i1e(x)


_SERIES_BOUND = 0.25
_SERIES = [0.5 / (4**k * math.factorial(k) * math.factorial(k + 1)) for k in range(7)]


def _i1_over_x(x: Value, i1: Value, *, scaled: bool) -> Value:
    """i1(x) / x, or i1e(x) / x. Near 0 it is the power series, whose derivatives do not cancel."""
    near_zero = abs(x) < _SERIES_BOUND
    small = pd.where(near_zero, x, 0)
    square = small * small
    series = square * _SERIES[-1]
    for coefficient in reversed(_SERIES[1:-1]):
        series = (series + coefficient) * square
    series = series + _SERIES[0]
    if scaled:
        series = series * pd.exp(-abs(small))
    return pd.where(near_zero, series, i1 / pd.where(near_zero, 1, x))


def _i1e_derivative(g: Value, x: Value, out: Value) -> Value:
    return g * (i0e(x) - out * pd.sign(x) - _i1_over_x(x, out, scaled=True))


_SAMPLES = [sample(given([-3.0, -0.125, 0.1875, 1.5]))]
_WITH_ZERO = [sample(real(2, 3)), sample(given([0.0, 0.125]))]

i0e = unary("i0e", _i0e, lambda g, x, out: g * (pd.i1e(x) - out * pd.sign(x)), samples=_SAMPLES)
i1e = unary("i1e", _i1e, _i1e_derivative, samples=first_order(*_SAMPLES))


def _unscaled(scaled: Value, x: Value) -> Value:
    root = pd.exp(abs(x) * 0.5)  # exp(|x|) would overflow before the product does
    return scaled * root * root


@composite(
    like="x", elementwise=True, dtypes={"x": FLOAT}, widen=True, inplace=True, samples=_WITH_ZERO
)
def i0(x: Value) -> Value:
    """The modified Bessel function of the first kind, of order 0."""
    return _unscaled(i0e(x), x)


@composite(
    like="x", elementwise=True, dtypes={"x": FLOAT}, widen=True, samples=first_order(*_WITH_ZERO)
)
def i1(x: Value) -> Value:
    """The modified Bessel function of the first kind, of order 1."""
    return _unscaled(i1e(x), x)


pointwise(i0, lambda g, x: g * i1(x))
pointwise(i1, lambda g, x, out: g * (i0(x) - _i1_over_x(x, out, scaled=False)))
