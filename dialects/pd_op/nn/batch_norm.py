"""Batch normalization: its formula, and kernels that make few passes over x."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from irtool.dialects import pd
from irtool.dialects.pd_op.support.arranging import other_axes, raveled
from irtool.dialects.pd_op.support.channels import (
    Layout,
    affine,
    channel_axis,
    moments,
    per_channel,
    require_length,
    statistic_type,
)
from irtool.dialects.pd_op.support.formulas import cast
from irtool.ir import (
    FLOAT,
    Array,
    DType,
    Float32,
    IRError,
    OpDef,
    Shape,
    TensorType,
    Type,
    Unused,
    Value,
    composite,
    double_gradient,
    gradient,
    in_place,
    kernel,
    positive,
    real,
    require,
    sample,
    scratch,
    unify,
)
from irtool.ir.ops.size_rules import size_rule
from irtool.ir.ops.tables import ERROR_RULES


def uses_running_statistics(
    is_test: bool, use_global_stats: bool, trainable_statistics: bool, **_: Any
) -> bool:
    return use_global_stats or (is_test and not trainable_statistics)


_CHANNELS = (real(2), positive(2), real(2), real(2))


@composite(
    results="out mean_out variance_out saved_mean saved_variance reserve_space",
    internal="mean_out variance_out saved_mean saved_variance reserve_space",
    dtypes={"x": FLOAT, "mean variance scale bias": FLOAT},
    widen=True,
    samples=[
        sample(real(3, 2, 2), *_CHANNELS),
        sample(real(2, 2, 1, 2), *_CHANNELS, is_test=True, data_format="NHWC"),
        sample(real(4, 2), *_CHANNELS[:2], None, None, is_test=True, trainable_statistics=True),
    ],
)
def batch_norm(
    x: Value,
    mean: Value,
    variance: Value,
    scale: Value | None,
    bias: Value | None,
    *,
    is_test: bool = False,
    momentum: Float32 = 0.9,
    epsilon: Float32 = 1e-5,
    data_format: Layout = "NCHW",
    use_global_stats: bool = False,
    trainable_statistics: bool = False,
) -> tuple[Value, ...]:
    """Normalize each channel by the batch's statistics or the running ones.

    `saved_variance` is 1 / the deviation.
    """
    axis = channel_axis(x.ndim, data_format)
    if uses_running_statistics(is_test, use_global_stats, trainable_statistics):
        deviations, used = x - per_channel(mean, x, axis), (pd.assign(mean), variance)
        running = pd.assign(mean), pd.assign(variance)
    else:
        batch_mean, deviations, batch_variance = moments(x, other_axes(x.ndim, [axis]))
        used = cast(raveled(batch_mean), mean.dtype), cast(raveled(batch_variance), mean.dtype)
        running = (
            mean * momentum + used[0] * (1 - momentum),
            variance * momentum + used[1] * (1 - momentum),
        )
    inverse = pd.rsqrt(used[1] + epsilon)
    out = affine(deviations, inverse if scale is None else inverse * scale, bias, axis)
    return out, *running, used[0], inverse, pd.full(shape=[0], value=0, dtype=DType.uint8)


@size_rule(batch_norm)
def _batch_norm_type(
    x: TensorType, mean: TensorType, variance: Any, scale: Any, bias: Any, *, data_format: str
) -> tuple[Type, ...]:
    require(2 <= x.ndim <= 5, f"x has rank {x.ndim}, but must have rank 2 to 5")
    require_length(
        x.shape[channel_axis(x.ndim, data_format)],
        mean=mean,
        variance=variance,
        scale=scale,
        bias=bias,
    )
    saved = statistic_type(mean, mean.shape)
    return x, mean, variance, saved, saved, TensorType([-1], DType.uint8)


@ERROR_RULES.define(batch_norm)
def _batch_norm_error(x: Array, variance: Array, scale: Array | None, **attributes: Any) -> Any:
    """Paddle computes x * a + b, with the mean folded into b, so the two terms cancel."""
    axis = channel_axis(x.ndim, attributes["data_format"])
    axes = tuple(other_axes(x.ndim, [axis]))
    if x.size and not uses_running_statistics(**attributes):
        variance = x.var(axes)
    factor = (1 if scale is None else scale) / np.sqrt(variance + attributes["epsilon"])
    return abs(x * np.expand_dims(factor, axes))


def updates_in_place(definition: OpDef) -> None:
    """Define the form of a batch norm that overwrites its running statistics in training."""
    in_place(
        definition,
        {"mean_out": "mean", "variance_out": "variance"},
        writes=lambda op: int(not uses_running_statistics(**op.params)),
    )


updates_in_place(batch_norm)


@gradient(batch_norm, "x scale bias")
def batch_norm_grad(
    x: Value,
    scale: Value | None,
    bias: Shape | None,
    mean_out: Value | None,
    variance_out: Value | None,
    saved_mean: Unused,
    saved_variance: Unused,
    reserve_space: Unused | None,
    out_grad: Value,
    **attributes: Any,
) -> tuple[Value, Value | None, Value | None]:
    axis = channel_axis(x.ndim, attributes["data_format"])
    axes, fixed = other_axes(x.ndim, [axis]), uses_running_statistics(**attributes)
    if not fixed:
        _, deviations, variance = moments(x, axes)
    elif mean_out is None or variance_out is None:
        raise IRError("it needs the running statistics")
    else:
        deviations = x - per_channel(mean_out, x, axis)
        variance = per_channel(variance_out, x, axis)
    inverse = pd.rsqrt(variance + attributes["epsilon"])
    normal = deviations * inverse
    weighted, centered = out_grad * normal, out_grad
    if not fixed:
        centered = (
            out_grad
            - pd.mean(out_grad, axes, keepdim=True)
            - normal * pd.mean(weighted, axes, keepdim=True)
        )
    return (
        centered * (inverse if scale is None else inverse * per_channel(scale, x, axis)),
        None if scale is None else cast(pd.sum(weighted, axes), scale.dtype),
        None if bias is None else cast(pd.sum(out_grad, axes), bias.dtype),
    )


double_gradient(
    batch_norm,
    "x scale mean_out variance_out saved_mean saved_variance grad_out"
    " grad_x_grad grad_scale_grad grad_bias_grad -> x scale grad_out",
)


class _Channels:
    """Moves between x and vectors that have an element for each of its channels."""

    def __init__(self, x: Array, data_format: str) -> None:
        axis = channel_axis(x.ndim, data_format)
        self.dtype, self.shape = x.dtype, (x.shape[axis],) + (1,) * (x.ndim - axis - 1)
        self.others = tuple(other_axes(x.ndim, [axis]))
        self.count = math.prod(x.shape[other] for other in self.others)

    def along(self, vector: Array) -> Array:
        return vector.astype(self.dtype, copy=False).reshape(self.shape)

    def less(self, x: Array, vector: Array) -> Any:
        return np.subtract(x, self.along(vector), out=scratch(x))

    def moments(self, x: Array) -> tuple[Array, Array, Array]:
        mean = x.sum(self.others) / self.count
        deviations = self.less(x, mean)
        return mean, deviations, np.square(deviations).sum(self.others) / self.count


_FOLDABLE = 4
"""A mean of so few deviations cancels no digits, so it can join the bias and save a pass."""


@kernel(batch_norm)
def _batch_norm_kernel(
    x: Array, mean: Array, variance: Array, scale: Any, bias: Any, **named: Any
) -> tuple[Array, ...]:
    channels, momentum = _Channels(x, named["data_format"]), named["momentum"]
    if fixed := uses_running_statistics(**named):
        used = running = mean, variance
    else:
        batch_mean, x, batch_variance = channels.moments(x)
        used = batch_mean.astype(mean.dtype), batch_variance.astype(mean.dtype)
        running = (
            mean * momentum + used[0] * (1 - momentum),
            variance * momentum + used[1] * (1 - momentum),
        )
    inverse = 1 / np.sqrt(used[1] + named["epsilon"])
    factor, shift = inverse if scale is None else inverse * scale, bias
    can_fold = fixed and mean.dtype == x.dtype and np.isfinite(factor).all()
    if can_fold and (np.abs(mean * inverse) < _FOLDABLE).all():
        shift = (0 if bias is None else bias) - mean * factor
    elif fixed:
        x = channels.less(x, mean)
    out = np.multiply(x, channels.along(factor), out=scratch(x))
    if shift is not None:
        out += channels.along(shift)
    return out, *running, used[0], inverse, np.empty(0, np.uint8)


@kernel(batch_norm_grad)
def _batch_norm_grad_kernel(
    x: Array,
    scale: Any,
    mean_out: Any,
    variance_out: Any,
    out_grad: Array,
    *,
    wanted: Sequence[bool],
    **named: Any,
) -> tuple[Array | None, ...]:
    channels, fixed = _Channels(x, named["data_format"]), uses_running_statistics(**named)
    unify(x.shape, out_grad.shape, "the shapes of x and the cotangent")
    if not x.size:  # the statistics are NaN, but the sums have no terms
        return out_grad, out_grad.sum(channels.others), out_grad.sum(channels.others)
    if fixed:
        deviations, variance = channels.less(x, mean_out), variance_out
    else:
        _, deviations, variance = channels.moments(x)
    inverse = 1 / np.sqrt(variance + named["epsilon"])
    bias_grad = out_grad.sum(channels.others)
    reusable = deviations if fixed else None
    scale_grad = np.multiply(deviations, out_grad, out=reusable).sum(channels.others) * inverse
    if not wanted[0]:
        return None, scale_grad, bias_grad
    if not fixed:
        deviations *= channels.along(scale_grad * inverse / channels.count)
        centered = channels.less(out_grad, bias_grad / channels.count)
        out_grad = np.subtract(centered, deviations, out=deviations)
    factor = channels.along(inverse if scale is None else inverse * scale)
    return np.multiply(out_grad, factor, out=deviations), scale_grad, bias_grad
