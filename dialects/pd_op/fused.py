"""Kernels for the composites in which networks spend their time. The bodies remain the definitions."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from irtool.dialects import pd
from irtool.dialects.pd_op.activations import CUBIC, gelu
from irtool.dialects.pd_op.norms import batch_norm, batch_norm_grad, channel_axis, layer_norm, uses_running_statistics
from irtool.dialects.pd_op.sums import sums_along
from irtool.ir import Array, kernel, scratch, unify

_BLOCK = 1 << 15
"""Elements at a time, so that the temporaries of a long formula stay in the cache."""


def _masked(g: Array, keep: Array) -> Any:
    """where(keep, g, 0). Multiplying the bits has no branch to mispredict, and clears a NaN too."""
    bits = g.view(f"i{g.itemsize}")
    return np.asarray(np.multiply(bits, keep, out=scratch(bits) if bits.shape == keep.shape else None)).view(g.dtype)


kernel(pd.relu_grad)(lambda out, out_grad: _masked(out_grad, out > 0))
kernel(pd.relu6_grad)(lambda out, out_grad: _masked(out_grad, (out > 0) & (out < 6)))


_NORMAL = (3.61872824e-9, -2.6729381e-7, 7.94622759e-6, -1.10555892e-4, -6.59094928e-5, 0.0726678227, 1.59576899)
"""A minimax P, with which sigmoid(x * P(x * x)) is within 7e-8 of the normal distribution function, for all x."""
_ROUGH = (CUBIC * math.sqrt(8 / math.pi), math.sqrt(8 / math.pi))
"""The same for the approximation by tanh."""


def _distribution(x: Array, approximate: bool) -> Any:
    if x.dtype != np.float32 and not approximate:
        from scipy import special

        return special.ndtr(x)
    first, *middle, last = (c / math.log(2) for c in (_ROUGH if approximate else _NORMAL))  # exp2 is the faster
    square = x * x
    y = square * -first
    for coefficient in middle:
        y -= coefficient
        y *= square
    y -= last
    y *= x
    np.exp2(y, out=y)
    y += 1
    return np.reciprocal(y, out=y)


def _gelu_slope(x: Array, approximate: bool) -> Any:
    p, square = _distribution(x, approximate), x * x
    if approximate:
        return p + p * (1 - p) * x * (square * (3 * _ROUGH[0]) + _ROUGH[1])
    return p + np.exp2(square * (-0.5 / math.log(2))) * x * (1 / math.sqrt(2 * math.pi))


def _times(y: Array, function: Callable[[Array, bool], Any], x: Array, approximate: bool) -> Array:
    """y * function(x), block by block."""
    flat, arguments = y.ravel(), x.ravel()
    out = flat if flat.flags.writeable else np.empty_like(flat)
    for block in (slice(start, start + _BLOCK) for start in range(0, x.size, _BLOCK)):
        np.multiply(flat[block], function(arguments[block], approximate), out=out[block])
    return out.reshape(x.shape)


kernel(gelu)(lambda x, *, approximate: _times(x, _distribution, x, approximate))


@kernel(pd.gelu_grad)
def _(x: Array, out_grad: Array, *, approximate: bool) -> Array:
    unify(x.shape, out_grad.shape, "the shapes of x and the cotangent")
    return _times(out_grad, _gelu_slope, x, approximate)


class _Channels:
    """Moves between x and vectors that have an element for each of its channels."""

    def __init__(self, x: Array, data_format: str) -> None:
        axis = channel_axis(x.ndim, data_format)
        self.dtype, self.shape = x.dtype, (x.shape[axis],) + (1,) * (x.ndim - axis - 1)
        self.others = (*range(axis), *range(axis + 1, x.ndim))
        self.count = math.prod(x.shape[other] for other in self.others)

    def along(self, vector: Array) -> Array:
        return vector.astype(self.dtype, copy=False).reshape(self.shape)

    def less(self, x: Array, vector: Array) -> Any:
        return np.subtract(x, self.along(vector), out=scratch(x))

    def moments(self, x: Array) -> tuple[Array, Array, Array]:
        mean = x.sum(self.others) / self.count
        deviations = self.less(x, mean)
        return mean, deviations, np.square(deviations).sum(self.others) / self.count


@kernel(batch_norm)
def _(x: Array, mean: Array, variance: Array, scale: Any, bias: Any, **named: Any) -> tuple[Array, ...]:
    channels, momentum = _Channels(x, named["data_format"]), named["momentum"]
    if fixed := uses_running_statistics(**named):
        used = running = mean, variance
    else:
        batch_mean, x, batch_variance = channels.moments(x)
        used = batch_mean.astype(mean.dtype), batch_variance.astype(mean.dtype)
        running = mean * momentum + used[0] * (1 - momentum), variance * momentum + used[1] * (1 - momentum)
    inverse = 1 / np.sqrt(used[1] + named["epsilon"])
    factor, shift = inverse if scale is None else inverse * scale, bias
    # A mean that is too small to cancel digits can join the bias, which saves a pass.
    if fixed and mean.dtype == x.dtype and (np.abs(mean * inverse) < 4).all() and np.isfinite(factor).all():
        shift = (0 if bias is None else bias) - mean * factor
    elif fixed:
        x = channels.less(x, mean)
    out = np.multiply(x, channels.along(factor), out=scratch(x))
    if shift is not None:
        out += channels.along(shift)
    return out, *running, used[0], inverse, np.empty(0, np.uint8)


@kernel(batch_norm_grad)
def _(
    x: Array, scale: Any, mean_out: Any, variance_out: Any, out_grad: Array, *, wanted: Sequence[bool], **named: Any
) -> tuple[Array | None, ...]:
    channels, fixed = _Channels(x, named["data_format"]), uses_running_statistics(**named)
    unify(x.shape, out_grad.shape, "the shapes of x and the cotangent")
    deviations, variance = (channels.less(x, mean_out), variance_out) if fixed else channels.moments(x)[1:]
    inverse = 1 / np.sqrt(variance + named["epsilon"])
    bias_grad = out_grad.sum(channels.others)
    scale_grad = np.multiply(deviations, out_grad, out=deviations if fixed else None).sum(channels.others) * inverse
    if not wanted[0]:
        return None, scale_grad, bias_grad
    if not fixed:
        deviations *= channels.along(scale_grad * inverse / channels.count)
        out_grad = np.subtract(channels.less(out_grad, bias_grad / channels.count), deviations, out=deviations)
    factor = channels.along(inverse if scale is None else inverse * scale)
    return np.multiply(out_grad, factor, out=deviations), scale_grad, bias_grad


@kernel(layer_norm)
def _(x: Array, scale: Any, bias: Any, *, epsilon: float, begin_norm_axis: int) -> tuple[Array, ...]:
    leading, width = x.shape[:begin_norm_axis], math.prod(x.shape[begin_norm_axis:])
    rows = x.reshape(math.prod(leading), width)
    mean = sums_along(rows, -1) / width
    out = np.subtract(rows, mean, out=scratch(rows))
    variance = sums_along(np.square(out), -1) / width
    out *= 1 / np.sqrt(variance + epsilon)
    if scale is not None:
        out *= scale.astype(out.dtype, copy=False)
    if bias is not None:
        out += bias.astype(out.dtype, copy=False)
    return out.reshape(x.shape), mean.reshape(leading), variance.reshape(leading)
