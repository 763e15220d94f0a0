"""Softmax and its logarithm."""

import math
from typing import Any

import numpy as np

from irtool.dialects import pd
from irtool.dialects.pd_op.support.reductions import peak, sums_along
from irtool.ir import (
    FLOAT,
    Array,
    Value,
    composite,
    gradient,
    kernel,
    normal_axis,
    real,
    sample,
    scratch,
)
from irtool.ir.ops.tables import ERROR_RULES

_SAFE = 30
"""Within this of 0, no sum of powers overflows and no quotient underflows, even in float32."""
_CLIPPED = math.exp(-64) * 2**36
"""Paddle gives no power below e^-64, and that is one rounding of this, even in float64."""
_SAMPLES = [
    sample(real(2, 3, low=98, high=102)),
    sample(real(2, 3)),
    sample(real(3, 2, 2), axis=0),
    sample(real()),
    sample(real(0, 2)),
]


def _shifted(x: Value, axis: int) -> Value:
    """x less its maximum, which keeps exp from overflowing.

    The result does not depend on the shift.
    """
    normal_axis(axis, x.ndim)
    return x - peak(x, [axis])


def _summed(x: Value, axis: int) -> Value:
    return pd.sum(x, [axis], keepdim=True)


@composite(like="x", dtypes={"x": FLOAT}, widen=True, inplace=True, samples=_SAMPLES)
def softmax(x: Value, *, axis: int = -1) -> Value:
    """exp(x), scaled to sum to 1 along an axis."""
    powers = pd.exp(_shifted(x, axis))
    return powers / _summed(powers, axis)


@kernel(softmax)
def _softmax_kernel(x: Array, *, axis: int) -> Any:
    along, out = axis if x.ndim else None, scratch(x)
    # The extremes of all of x are far quicker to find than the maximum of each row.
    if not (x.size and x.min() > -_SAFE and x.max() < _SAFE):
        x = out = np.asarray(np.subtract(x, x.max(along, keepdims=True, initial=-np.inf), out=out))
    powers = np.asarray(np.exp(x, out=out))
    return np.divide(powers, sums_along(powers, along), out=powers)


ERROR_RULES.define(softmax)(lambda: _CLIPPED)


@gradient(softmax, "x")
def _softmax_gradient(out: Value, out_grad: Value, *, axis: int) -> Value:
    return out * (out_grad - _summed(out_grad * out, axis))


@composite(like="x", dtypes={"x": FLOAT}, widen=True, samples=_SAMPLES)
def log_softmax(x: Value, *, axis: int = -1) -> Value:
    """log(softmax(x)), without Paddle's cut at -64."""
    shifted = _shifted(x, axis)
    return shifted - pd.log(_summed(pd.exp(shifted), axis))


@gradient(log_softmax, "x")
def _log_softmax_gradient(out: Value, out_grad: Value, *, axis: int) -> Value:
    return out_grad - pd.exp(out) * _summed(out_grad, axis)
