"""Activation functions.

A piecewise body selects with `where`, so that at a kink it has the derivatives of the piece that
Paddle picks. Each piece sees only arguments that are safe for it: an overflow in the piece not
taken would still spoil a gradient.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, Unpack

import numpy as np

from irtool.dialects import pd
from irtool.dialects.builtin import unpack
from irtool.dialects.pd_op.nn import activation_kernels as kernels
from irtool.dialects.pd_op.support import saturating
from irtool.dialects.pd_op.support.blocks import blockwise, selected
from irtool.dialects.pd_op.support.complex_numbers import INEXACT
from irtool.dialects.pd_op.support.elementwise import (
    BY_OUT,
    BY_X,
    least_exp_error,
    pointwise,
    refine,
    unary,
)
from irtool.dialects.pd_op.support.formulas import cast, negated, sizes
from irtool.ir import (
    FLOAT,
    Array,
    Float32,
    OpDef,
    Value,
    composite,
    derived_gradient,
    formula,
    kernel,
    real,
    require,
    sample,
    scratch,
    unify,
    variant,
)
from irtool.ir.autodiff.conjugation import adjoint
from irtool.ir.core.opdef import Function
from irtool.ir.core.types import COMPLEX
from irtool.ir.ops.define import Options
from irtool.ir.ops.tables import ERROR_RULES

_INEXACT = {"x": INEXACT}


def _activation(
    *variants: dict[str, Any], **options: Unpack[Options]
) -> Callable[[Function], OpDef]:
    samples = [sample(real(2, 4, low=-7, high=7), **attributes) for attributes in ({}, *variants)]
    defaults: Options = {
        "like": "x",
        "dtypes": {"x": FLOAT},
        "widen": True,
        "elementwise": True,
        "samples": [*samples, sample(real())],
    }
    return composite(**(defaults | options))


def _in_blocks(op: OpDef, function: Function) -> None:
    kernel(op)(lambda x, **attributes: blockwise(partial(function, **attributes), x))


def _masked(g: Array, keep: Array) -> Any:
    """where(keep, g, 0). Multiplying the bits has no branch to mispredict, and clears a NaN too."""
    bits = g.view(f"i{g.itemsize}")
    out = scratch(bits) if bits.shape == keep.shape else None
    return np.asarray(np.multiply(bits, keep, out=out)).view(g.dtype)


def _relu(x: Array) -> Any:
    """max(x, 0)."""
    # NumPy's loop for a scalar is four times slower than that for an array of zeros.
    zeros = np.zeros(x.shape[-2 if x.ndim > 2 else -1 :], x.dtype)
    return np.maximum(x, zeros, out=scratch(x))


unary(
    "relu",
    _relu,
    lambda g, out: pd.where(out > 0, g, 0),
    exact=True,
    second="out grad_x_grad -> grad_out",
    inplace=True,
)
formula(pd.relu)(lambda x: pd.where(x <= 0, 0, x))
kernel(pd.relu_grad)(lambda out, out_grad: _masked(out_grad, out > 0))


def _sigmoid(x: Array) -> Any:
    """1 / (1 + exp(-x))."""
    return 1 / (1 + np.exp(-x))


unary(
    "sigmoid",
    _sigmoid,
    lambda g, out: g * out * (1 - out),
    second=BY_OUT,
    inplace=True,
    dtypes=_INEXACT,
)


@formula(pd.sigmoid)
def _sigmoid_formula(x: Value) -> Value:
    negative = (pd.real(x) if x.dtype in COMPLEX else x) < 0
    power = pd.exp(pd.where(negative, x, negated(x)))
    return pd.where(negative, power, 1) / (1 + power)


@_activation()
def relu6(x: Value) -> Value:
    """x, held between 0 and 6."""
    return pd.where(x <= 0, 0, pd.where(x >= 6, 6, x))


kernel(relu6)(lambda x: np.clip(x, 0, 6, out=scratch(x)))
pointwise(relu6, lambda g, out: pd.where((out > 0) & (out < 6), g, 0))
kernel(pd.relu6_grad)(lambda out, out_grad: _masked(out_grad, (out > 0) & (out < 6)))


@_activation({"t_min": -1.5, "t_max": 2.0}, inplace=True)
def hardtanh(x: Value, *, t_min: Float32 = 0.0, t_max: Float32 = 24.0) -> Value:
    """x, held between two bounds."""
    return pd.where(x <= t_min, t_min, pd.where(x >= t_max, t_max, x))


pointwise(hardtanh, lambda g, x, *, t_min, t_max: pd.where((x > t_min) & (x < t_max), g, 0))


@_activation({"slope": 0.375, "offset": 0.25})
def hardsigmoid(x: Value, *, slope: Float32 = 0.2, offset: Float32 = 0.5) -> Value:
    """slope * x + offset, held between 0 and 1."""
    return hardtanh(x * slope + offset, t_min=0, t_max=1)


kernel(hardsigmoid)(
    lambda x, *, slope, offset: np.clip(x * x.dtype.type(slope) + x.dtype.type(offset), 0, 1)
)
pointwise(hardsigmoid, lambda g, out, *, slope: pd.where((out > 0) & (out < 1), g * slope, 0))


@_activation(dtypes=_INEXACT)
def hardswish(x: Value) -> Value:
    """x * relu6(x + 3) / 6."""
    below, above = x <= -3, x >= 3
    middle = pd.where(below | above, 0, x)
    return pd.where(above, x, middle * (middle + 3) / 6)


pointwise(hardswish, lambda g, x: pd.where(x <= -3, 0, pd.where(x >= 3, g, g * (x / 3 + 0.5))))


@_activation({"negative_slope": 1.5}, inplace=True)
def leaky_relu(x: Value, *, negative_slope: float = 0.02) -> Value:
    """x, times a slope where it is negative."""
    return pd.where(x < 0, x * negative_slope, x)


pointwise(
    leaky_relu,
    lambda g, x, *, negative_slope: pd.where(x < 0, g * negative_slope, g),
    second="x grad_x_grad -> grad_out",
)


@composite(
    like="x",
    dtypes={"x alpha": FLOAT},
    samples=[
        sample(real(2, 3), real(1)),
        sample(real(2, 3, 2), real(3), mode="channel"),
        sample(real(2, 2, 3), real(3), mode="channel", data_format="NHWC"),
        sample(real(2, 3, 2), real(1, 3, 2), mode="element"),
    ],
)
def prelu(
    x: Value,
    alpha: Value,
    *,
    data_format: Literal["NCHW", "NHWC"] = "NCHW",
    mode: Literal["all", "channel", "element"] = "all",
) -> Value:
    """x, times a learned slope where it is not positive."""
    if mode == "channel":
        require(x.ndim >= 2, "a slope for each channel needs rank 2 or more")
        slope = pd.reshape(alpha, [-1] + [1] * (x.ndim - 2 if data_format == "NCHW" else 0))
    else:
        slope = pd.reshape(alpha, sizes(x)[1:] if mode == "element" else [])
    return pd.where(x > 0, x, x * slope)


derived_gradient(prelu, "x alpha out_grad -> x alpha")


def _negative_part(x: Value) -> Value:
    return pd.where(x > 0, 0, x)


@_activation({"alpha": 0.375}, {"alpha": -0.5}, inplace=True)
def elu(x: Value, *, alpha: Float32 = 1.0) -> Value:
    """x where it is positive, and alpha * (exp(x) - 1) elsewhere."""
    return pd.where(x > 0, x, pd.expm1(_negative_part(x)) * alpha)


pointwise(
    elu,
    lambda g, x, *, alpha: pd.where(x > 0, g, g * alpha * pd.exp(_negative_part(x))),
    unused="out",
    second=BY_X,
)


@_activation({"alpha": 1.375})
def celu(x: Value, *, alpha: Float32 = 1.0) -> Value:
    """x where it is positive, and alpha * (exp(x / alpha) - 1) elsewhere."""
    require(alpha != 0, "alpha is 0")
    return pd.where(x > 0, x, pd.expm1(_negative_part(x) / alpha) * alpha)


pointwise(celu, lambda g, x, *, alpha: g * pd.exp(_negative_part(x) / alpha), second=BY_X)


@_activation()
def selu(
    x: Value, *, scale: Float32 = 1.0507009873554805, alpha: Float32 = 1.6732632423543772
) -> Value:
    """scale * elu(x, alpha)."""
    require(scale > 0 and alpha >= 0, "scale must be positive, and alpha must not be negative")
    return elu(x, alpha=alpha) * scale


pointwise(
    selu, lambda g, out, *, scale, alpha: pd.where(out > 0, g * scale, g * (out + scale * alpha))
)
refine(
    selu,
    lambda g, x, *, scale, alpha: g * scale * pd.where(x > 0, 1, pd.exp(_negative_part(x)) * alpha),
)


@_activation(dtypes=_INEXACT)
def logsigmoid(x: Value) -> Value:
    """log(sigmoid(x))."""
    negative = x < 0
    return pd.where(negative, x, 0) - pd.log1p(pd.exp(pd.where(negative, x, -x)))


pointwise(logsigmoid, lambda g, x: g * pd.sigmoid(-x))


@_activation({"beta": 2.0, "threshold": 3.0}, dtypes=_INEXACT)
def softplus(x: Value, *, beta: float = 1.0, threshold: float = 20.0) -> Value:
    """log(1 + exp(beta * x)) / beta; and x itself where beta * x exceeds the threshold."""
    return pd.where(x * beta > threshold, x, logsigmoid(x * -beta) / -beta)


pointwise(
    softplus,
    lambda g, x, *, beta, threshold: pd.where(x * beta > threshold, g, g * pd.sigmoid(x * beta)),
    second=BY_X,
)


@_activation({"lambda_": 2.0})
def mish(x: Value, *, lambda_: Float32 = 20.0) -> Value:
    """x * tanh(softplus(x)); `lambda` is the threshold of the softplus."""
    return x * pd.tanh(softplus(x, threshold=lambda_))


derived_gradient(mish, "x out_grad -> x")


@_activation(dtypes=_INEXACT)
def softsign(x: Value) -> Value:
    """x / (1 + |x|)."""
    if x.dtype in COMPLEX:
        return x / cast(1 + abs(x), x.dtype)
    # Far out, the two terms of the derivative of that quotient cancel.
    far, total = abs(x) > 1, 1 + abs(x)
    return pd.where(far, pd.sign(x) * (1 - 1 / total), pd.where(far, 0, x) / total)


@adjoint
def _softsign_derivative(g: Value, x: Value) -> Value:
    if x.dtype not in COMPLEX:
        return g / (total := 1 + abs(x)) / total
    divisor, radial = cast(1 + abs(x), x.dtype), cast(pd.real(g * pd.conj(pd.sign(x))), x.dtype)
    return (g - x * radial / divisor) / divisor


pointwise(softsign, _softsign_derivative)


_LAMBERT_BOUND, _LAMBERT_TERMS = 0.5, range(3, 17, 2)
"""Within the bound, these terms of the continued fraction of tanh suffice for float64."""


def _small_shrink(x: Any) -> Any:
    """x - tanh(x) near 0, where that cancels. It takes an array or a value.

    It comes from Lambert's tanh(x) = x / (1 + x^2 / (3 + x^2 / (5 + ...))).
    """
    square = x * x
    fraction = _LAMBERT_TERMS[-1]
    for term in reversed(_LAMBERT_TERMS[:-1]):
        fraction = term + square / fraction
    return x * square / (fraction + square)


@_activation()
def tanh_shrink(x: Value) -> Value:
    """x - tanh(x)."""
    near_zero = abs(x) < _LAMBERT_BOUND
    return pd.where(near_zero, _small_shrink(pd.where(near_zero, x, 0)), x - pd.tanh(x))


pointwise(tanh_shrink, lambda g, x: g * pd.tanh(x) ** 2)


@_activation(inplace=True, dtypes=_INEXACT)
def silu(x: Value) -> Value:
    """x * sigmoid(x)."""
    return x * pd.sigmoid(x)


def _silu_derivative(g: Value, x: Value) -> Value:
    s = pd.sigmoid(x)
    return g * s * (1 + x * (1 - s))


pointwise(variant(silu, "swish"), _silu_derivative)
pointwise(silu, _silu_derivative, unused="out", second="x out grad_out grad_x_grad -> x grad_out")


@composite(
    dtypes={"x y": FLOAT}, widen=True, samples=[sample(real(2, 3), real(2, 3)), sample(real(2, 4))]
)
def swiglu(x: Value, y: Value | None = None) -> Value:
    """silu(x) * y. Without y, the two are the halves of the last axis of x."""
    if y is None:
        x, y = unpack(pd.split_with_num(x, -1, num=2))
    return silu(x) * y


derived_gradient(swiglu, "x y out_grad -> x y")


@_activation({"threshold": 2.5})
def hardshrink(x: Value, *, threshold: Float32 = 0.5) -> Value:
    """x, or 0 where |x| is below the threshold. At the threshold Paddle's kernel gives x."""
    return pd.where(abs(x) < threshold, 0, x)


pointwise(hardshrink, lambda g, x, *, threshold: pd.where(abs(x) >= threshold, g, 0))


@_activation({"threshold": 2.5})
def softshrink(x: Value, *, threshold: Float32 = 0.5) -> Value:
    """x, moved towards 0 by the threshold, but not past it."""
    return pd.where(abs(x) <= threshold, 0, x - pd.sign(x) * threshold)


pointwise(softshrink, lambda g, x, *, threshold: pd.where(abs(x) > threshold, g, 0))


@_activation({"threshold": -1.0, "value": 3.0}, inplace=True)
def thresholded_relu(x: Value, *, threshold: Float32 = 1.0, value: Float32 = 0.0) -> Value:
    """x where it exceeds the threshold, and `value` elsewhere."""
    return pd.where(x > threshold, x, value)


pointwise(thresholded_relu, lambda g, x, *, threshold: pd.where(x > threshold, g, 0))


@_activation({"scale_a": 0.25, "scale_b": 2.0}, dtypes=_INEXACT)
def stanh(x: Value, *, scale_a: Float32 = 0.67, scale_b: Float32 = 1.7159) -> Value:
    """scale_b * tanh(scale_a * x)."""
    return pd.tanh(x * scale_a) * scale_b


derived_gradient(stanh, "x out_grad -> x")


@_activation(
    inplace=True, samples=[sample(real(2, 3, low=0.1, high=0.9), eps=eps) for eps in (0.0, 0.25)]
)
def logit(x: Value, *, eps: float = 1e-6) -> Value:
    """The inverse of `sigmoid`. Unless eps is 0, x is first held between eps and 1 - eps."""
    p = pd.where(x < eps, eps, pd.where(x > 1 - eps, 1 - eps, x)) if eps else x
    return pd.log(p / (1 - p))


def _logit_derivative(g: Value, x: Value, *, eps: float) -> Value:
    """Beyond the bounds it is 0 if x is held, and else NaN, as the value is."""
    outside = (x < eps) | (x > 1 - eps)
    p = pd.where(outside, 0.5 if eps else math.nan, x)
    return (pd.where(outside, 0, g) if eps else g) / (p * (1 - p))


pointwise(logit, _logit_derivative)


_in_blocks(elu, kernels.elu)
_in_blocks(celu, kernels.celu)
_in_blocks(leaky_relu, kernels.leaky_relu)
_in_blocks(hardtanh, kernels.hardtanh)
_in_blocks(hardswish, kernels.hardswish)
_in_blocks(softshrink, kernels.softshrink)
_in_blocks(softsign, kernels.softsign)
_in_blocks(logsigmoid, kernels.logsigmoid)
_in_blocks(softplus, kernels.softplus)
_in_blocks(mish, kernels.mish)


@kernel(tanh_shrink)
def _tanh_shrink_kernel(x: Array) -> Array:
    if x.dtype == np.float32:
        return blockwise(saturating.tanh_shrink, x)
    return blockwise(
        lambda x, out: selected(np.abs(x) < _LAMBERT_BOUND, _small_shrink(x), x - np.tanh(x)), x
    )


@kernel(pd.elu_grad)
def _elu_grad_kernel(x: Array, out_grad: Array, *, alpha: float) -> Array:
    unify(x.shape, out_grad.shape, "the shapes of x and the cotangent")
    return blockwise(partial(kernels.elu_gradient, alpha=alpha), out_grad, x)


_MISH_CANCELS = 16
"""mish multiplies that rounding by x, down to about -16, where 1 + exp(x) is 1 in float32."""

# Paddle takes exp(x) - 1 for expm1(x), and log(1 + y) for log1p(y). Both keep the rounding of 1.
ERROR_RULES.define(elu, celu)(lambda x, *, alpha: (x < 0) * abs(alpha))
ERROR_RULES.define(pd.elu_grad)(lambda x, out_grad, *, alpha: (x < 0) * abs(alpha * out_grad))
ERROR_RULES.define(selu)(lambda x, *, scale, alpha: (x < 0) * scale * alpha)
ERROR_RULES.define(logsigmoid)(lambda: 1)
ERROR_RULES.define(pd.logsigmoid_grad)(least_exp_error)
ERROR_RULES.define(softplus)(lambda *, beta: 1 / abs(beta))
ERROR_RULES.define(mish)(lambda: _MISH_CANCELS)
ERROR_RULES.define(pd.mish_grad)(lambda out_grad: _MISH_CANCELS * abs(out_grad))
ERROR_RULES.define(tanh_shrink)(lambda x: abs(x))  # the plain difference
ERROR_RULES.define(pd.tanh_shrink_grad)(lambda out_grad: abs(out_grad))  # 1 - (1 - tanh(x)^2)
