"""The inverse error function, and the modified Bessel functions of the orders 0 and 1."""

import math
from typing import Any

from irtool.dialects import pd
from irtool.dialects.pd_op.support.blocks import polynomial
from irtool.dialects.pd_op.support.elementwise import pointwise, unary
from irtool.ir import FLOAT, Array, Value, composite, given, real, sample
from irtool.ir.ops.samples import first_order
from irtool.ir.ops.tables import ERROR_RULES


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
_SERIES_TERMS = 7  # within the bound, enough for float64
_ASYMPTOTIC_BOUND = 24.0
_ASYMPTOTIC_TERMS = 20  # beyond the bound, enough for float64


def _power_series(order: int, x: Value) -> Value:
    """The Bessel function of an order, over x^order, for small x."""
    coefficients = [
        1 / (2 ** (2 * k + order) * math.factorial(k) * math.factorial(k + order))
        for k in range(_SERIES_TERMS)
    ]
    series: Value = polynomial(coefficients[::-1], x * x)
    return series


def _scaled_slope(order: int, x: Value, plain: Value) -> Value:
    """The derivative of i0e or i1e. Far out, the terms of its `plain` formula cancel.

    There the function is (2 pi |x|)^-1/2 times a series in 1 / |x| (DLMF 10.40.1).
    """
    coefficients, term = [], 1 / math.sqrt(2 * math.pi)
    for k in range(_ASYMPTOTIC_TERMS):
        coefficients.append(-(k + 0.5) * term)
        term *= ((2 * k + 1) ** 2 - 4 * order**2) / (8 * (k + 1))
    far = abs(x) > _ASYMPTOTIC_BOUND
    distance = pd.where(far, abs(x), _ASYMPTOTIC_BOUND)
    slope = polynomial(coefficients[::-1], 1 / distance) * distance**-1.5
    return pd.where(far, slope if order else slope * pd.sign(x), plain)


def _i1_over_x(x: Value, i1: Value, *, scaled: bool) -> Value:
    """i1(x) / x, or i1e(x) / x. Near 0 it is the power series, whose derivatives do not cancel."""
    near_zero = abs(x) < _SERIES_BOUND
    small = pd.where(near_zero, x, 0)
    series = _power_series(1, small)
    if scaled:
        series = series * pd.exp(-abs(small))
    return pd.where(near_zero, series, i1 / pd.where(near_zero, 1, x))


def _i0e_derivative(g: Value, x: Value, out: Value) -> Value:
    return g * _scaled_slope(0, x, i1e(x) - out * pd.sign(x))


def _i1e_derivative(g: Value, x: Value, out: Value) -> Value:
    return g * _scaled_slope(1, x, i0e(x) - out * pd.sign(x) - _i1_over_x(x, out, scaled=True))


_SAMPLES = [sample(given([-3.0, -0.125, 0.1875, 1.5]))]
_WITH_ZERO = [sample(real(2, 3)), sample(given([0.0, 0.125]))]

i0e = unary("i0e", _i0e, _i0e_derivative, samples=_SAMPLES)
i1e = unary("i1e", _i1e, _i1e_derivative, samples=first_order(*_SAMPLES))


def _unscaled(scaled: Value, x: Value) -> Value:
    root = pd.exp(abs(x) * 0.5)  # exp(|x|) would overflow before the product does
    return scaled * root * root


@composite(
    like="x", elementwise=True, dtypes={"x": FLOAT}, widen=True, inplace=True, samples=_WITH_ZERO
)
def i0(x: Value) -> Value:
    """The modified Bessel function of the first kind, of order 0."""
    near_zero = abs(x) < _SERIES_BOUND  # where the slopes of the two factors cancel
    return pd.where(near_zero, _power_series(0, pd.where(near_zero, x, 0)), _unscaled(i0e(x), x))


@composite(
    like="x", elementwise=True, dtypes={"x": FLOAT}, widen=True, samples=first_order(*_WITH_ZERO)
)
def i1(x: Value) -> Value:
    """The modified Bessel function of the first kind, of order 1."""
    return _unscaled(i1e(x), x)


pointwise(i0, lambda g, x: g * i1(x))
pointwise(i1, lambda g, x, out: g * (i0(x) - _i1_over_x(x, out, scaled=False)))


ERROR_RULES.define(pd.erfinv)(lambda: 1)  # Paddle takes the normal quantile of (1 + x) / 2
# Paddle's slopes are the differences of two terms like `out`, which cancel far out.
ERROR_RULES.define(pd.i0e_grad, pd.i1e_grad)(lambda out, out_grad: 2 * abs(out * out_grad))
