"""The gamma function's logarithm and its derivatives, and the incomplete gamma function."""

import math
from typing import Any

import numpy as np

from irtool.dialects import pd
from irtool.dialects.pd_op.support.elementwise import POSITIVE, binary, pointwise, unary
from irtool.dialects.pd_op.support.formulas import cast, unbroadcast
from irtool.dialects.pd_op.support.indices import counting
from irtool.ir import (
    FLOAT,
    Array,
    DType,
    Value,
    composite,
    given,
    gradient,
    positive,
    require,
    sample,
    vjp_rule,
)
from irtool.ir.ops.samples import first_order

_SAMPLES = [sample(positive(2, 3)), sample(given([-0.5, -2.375]))]


def _gammaln(x: Array) -> Any:
    """The logarithm of the absolute value of the gamma function."""
    from scipy import special

    return special.gammaln(x)


def _hurwitz_zeta(s: int, q: Array) -> Any:
    """The sum of (q + k)^-s over k >= 0.

    SciPy adds the terms below zero one by one, however many. They are a difference of such sums.
    """
    from scipy import special

    far = (q < -1) & (q > np.floor(q))  # SciPy sees a pole at once
    start = np.where(far, q - np.floor(q), q)
    total = np.asarray(special.zeta(s, start))
    total[far] += (-1) ** s * (special.zeta(s, 1 - start[far]) - special.zeta(s, 1 - q[far]))
    return total


def _polygamma(x: Array, *, n: int) -> Any:
    """The derivative of order n of `digamma`."""
    from scipy import special

    require(n >= 0, f"the order n is {n}, but must not be negative")
    if n == 0:
        return special.digamma(x)
    return (-1) ** (n + 1) * special.gamma(n + 1) * _hurwitz_zeta(n + 1, x.astype(float))


gammaln = unary("gammaln", _gammaln, lambda g, x: g * pd.digamma(x), domain=POSITIVE, inplace=True)
polygamma = unary(
    "polygamma",
    _polygamma,
    lambda g, x, *, n: g * pd.polygamma(x, n=n + 1),
    inplace=True,
    samples=[sample(positive(2, 3), n=1), sample(given([-0.375, 4.0]), n=2)],
)


@composite(
    like="x", elementwise=True, dtypes={"x": FLOAT}, widen=True, inplace=True, samples=_SAMPLES
)
def lgamma(x: Value) -> Value:
    """Another name for `gammaln`."""
    return gammaln(x)


@composite(
    like="x", elementwise=True, dtypes={"x": FLOAT}, widen=True, inplace=True, samples=_SAMPLES
)
def digamma(x: Value) -> Value:
    """The derivative of `gammaln`."""
    return polygamma(x, n=0)


pointwise(lgamma, lambda g, x: g * digamma(x))
pointwise(digamma, lambda g, x: g * polygamma(x, n=1))


def _gammaincc(x: Array, y: Array) -> Any:
    """The regularized upper incomplete gamma function: the mass above y, for the shape x."""
    from scipy import special

    return special.gammaincc(x, y)


gammaincc = binary(
    "gammaincc",
    _gammaincc,
    dtypes={"x y": FLOAT},
    inplace=True,
    samples=first_order(sample(positive(3), positive(3)), sample(positive(), positive(2))),
)


@gradient(gammaincc, "y")
def _gammaincc_limit_gradient(x: Value, y: Value, out_grad: Value) -> Value:
    # The density is y^(x-1) exp(-y) / gamma(x). At y = 0 the power is taken as it stands.
    # The terms of its logarithm are large and cancel, so they are added in float64.
    shape, limit = cast(x, DType.float64), cast(y, DType.float64)
    at_zero = pd.equal(y, 0)
    density = pd.exp((shape - 1) * pd.log(pd.where(at_zero, 1, limit)) - limit - gammaln(shape))
    density = density * pd.where(at_zero, limit, 1) ** (shape - 1)
    return unbroadcast(-(out_grad * cast(density, y.dtype)), y, x)


_STEP, _FIRST_NODE, _NODES = 1 / 16, -4.0, 320
"""The grid of u in `_shape_derivative`. On it, s runs from 1e-25 to 1e7."""


def _shape_derivative(x: Value, y: Value) -> Value:
    """The derivative of gammaincc by x, which has no closed form.

    It is the integral of (log t - digamma(x)) times the density, over t > y; or minus that over
    t < y. Take the side without the density's peak, put t = y exp(+-s), and integrate over s > 0
    by the trapezoidal rule in u, where s = exp(u - exp(-u)). That converges double exponentially.
    """
    u = counting(_NODES, x.dtype) * _STEP + _FIRST_NODE
    nodes = pd.exp(u - pd.exp(-u))
    weights = nodes * (1 + pd.exp(-u)) * _STEP
    at_end = pd.equal(y, 0) | pd.equal(y, math.inf)
    x, y = pd.unsqueeze(x, [-1]), pd.unsqueeze(pd.where(at_end, 1, y), [-1])
    side = cast(y > x + 1, x.dtype) * 2 - 1
    width = side * pd.rsqrt((x - y) * (x - y) + y + 1)  # over which the integrand decays
    log_t = pd.log(y) + pd.minimum(nodes * width, 50)  # beyond that the density is 0 anyway
    mass = pd.exp(x * log_t - pd.exp(log_t) - gammaln(x))
    return pd.where(at_end, 0, pd.sum((log_t - digamma(x)) * mass * weights * width, [-1]))


@vjp_rule(gammaincc, "x")
def _gammaincc_shape_gradient(x: Value, y: Value, out_grad: Value) -> Value:
    slope = _shape_derivative(cast(x, DType.float64), cast(y, DType.float64))
    return unbroadcast(out_grad * cast(slope, x.dtype), x, y)
