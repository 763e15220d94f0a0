"""Normalization of each sample by itself: instance, group, layer and RMS norm."""

import math
from typing import Any

import numpy as np

from irtool.dialects import pd
from irtool.dialects.pd_op.support.arranging import raveled
from irtool.dialects.pd_op.support.channels import (
    Layout,
    affine,
    channel_axis,
    moments,
    per_position,
    require_length,
    statistic_type,
)
from irtool.dialects.pd_op.support.formulas import reshape_like, size, sizes
from irtool.dialects.pd_op.support.reductions import sums_along
from irtool.ir import (
    FLOAT,
    Array,
    Dims,
    Float32,
    Int64s,
    TensorType,
    Type,
    Value,
    composite,
    derived_gradient,
    double_gradient,
    kernel,
    normal_axis,
    product,
    real,
    require,
    sample,
    scratch,
    unify,
)
from irtool.ir.ops.shapes import divides
from irtool.ir.ops.size_rules import size_rule
from irtool.ir.ops.tables import ERROR_RULES

_AFFINE = {"x": FLOAT, "scale bias": FLOAT}


@composite(
    results="out saved_mean saved_variance",
    internal="saved_mean saved_variance",
    dtypes=_AFFINE,
    widen=True,
    samples=[sample(real(2, 2, 3), real(2), real(2)), sample(real(1, 2, 2, 2), None, None)],
)
def instance_norm(
    x: Value, scale: Value | None, bias: Value | None, *, epsilon: Float32 = 1e-5
) -> tuple[Value, ...]:
    """Normalize each channel of each sample. `saved_variance` is 1 / the deviation."""
    spatial = x if x.ndim > 2 else pd.unsqueeze(x, [2])
    mean, deviations, variance = moments(spatial, range(2, spatial.ndim))
    inverse = pd.rsqrt(variance + epsilon)
    return (
        affine(reshape_like(deviations * inverse, x), scale, bias, 1),
        raveled(mean),
        raveled(inverse),
    )


@size_rule(instance_norm)
def _instance_norm_type(
    x: TensorType, scale: TensorType | None, bias: TensorType | None
) -> tuple[Type, ...]:
    require(2 <= x.ndim <= 5, f"x has rank {x.ndim}, but must have rank 2 to 5")
    require_length(x.shape[1], scale=scale, bias=bias)
    return x, *[statistic_type(x, [product(x.shape[:2])])] * 2


derived_gradient(
    instance_norm,
    "x scale bias saved_mean saved_variance out_grad -> x scale bias",
    shape_only="bias",
)
double_gradient(
    instance_norm,
    "x scale saved_mean saved_variance grad_out grad_x_grad grad_scale_grad grad_bias_grad"
    " -> x scale grad_out",
)


@composite(
    results="out mean variance",
    internal="mean variance",
    dtypes=_AFFINE,
    widen=True,
    samples=[
        sample(real(2, 4, 2), real(4), real(4), groups=2),
        sample(real(1, 2, 2, 2), None, real(2), groups=2, data_format="NHWC"),
    ],
)
def group_norm(
    x: Value,
    scale: Value | None,
    bias: Value | None,
    *,
    epsilon: float = 1e-5,
    groups: int,
    data_format: Layout = "NCHW",
) -> tuple[Value, ...]:
    """Normalize each group of channels of each sample."""
    axis = channel_axis(x.ndim, data_format)
    before, after = sizes(x)[:axis], sizes(x)[axis + 1 :]
    grouped = pd.reshape(x, [*before, groups, size(x, axis) // groups, *after])
    axes = [other for other in range(1, grouped.ndim) if other != axis]
    mean, deviations, variance = moments(grouped, axes)
    normal = reshape_like(deviations * pd.rsqrt(variance + epsilon), x)
    return affine(normal, scale, bias, axis), pd.squeeze(mean, axes), pd.squeeze(variance, axes)


@ERROR_RULES.define(group_norm)
def _group_norm_error(
    x: Array, scale: Array | None, *, epsilon: float, groups: int, data_format: str
) -> Any:
    """Paddle's variance is the mean of the squares less the square of the mean, which cancels."""
    if not x.size:
        return None
    axis = channel_axis(x.ndim, data_format)
    moved = np.moveaxis(x, axis, 1)
    grouped = moved.reshape(len(x), groups, -1)
    mean, variance = grouped.mean(2, keepdims=True), grouped.var(2, keepdims=True) + epsilon
    gain = 1 if scale is None else abs(scale).max()
    lost = gain * abs(grouped - mean) * mean * mean / variance**1.5
    return np.moveaxis(lost.reshape(moved.shape), 1, axis)


@size_rule(group_norm)
def _group_norm_type(
    x: TensorType, scale: Any, bias: Any, *, groups: int, data_format: str
) -> tuple[Type, ...]:
    require(x.ndim >= 2, f"x has rank {x.ndim}, but must have rank 2 or more")
    channels = x.shape[channel_axis(x.ndim, data_format)]
    require(
        groups > 0 and divides(groups, channels),
        f"{channels} channels do not make {groups} groups",
    )
    require_length(channels, scale=scale, bias=bias)
    return x, *[statistic_type(x, [x.shape[0], groups])] * 2


derived_gradient(
    group_norm, "x scale bias out mean variance out_grad -> x scale bias", shape_only="bias"
)


@composite(
    results="out mean variance",
    internal="mean variance",
    dtypes=_AFFINE,
    widen=True,
    samples=[
        sample(real(2, 3), real(3), real(3)),
        sample(real(2, 2, 2), real(4), None),
        sample(real(4), None, None, begin_norm_axis=0),
    ],
)
def layer_norm(
    x: Value,
    scale: Value | None,
    bias: Value | None,
    *,
    epsilon: Float32 = 1e-5,
    begin_norm_axis: int = 1,
) -> tuple[Value, ...]:
    """Normalize over the axes from `begin_norm_axis` on."""
    begin = normal_axis(begin_norm_axis, x.ndim)
    axes = range(begin, x.ndim)
    mean, deviations, variance = moments(x, axes)
    out = deviations * pd.rsqrt(variance + epsilon)
    out = out if scale is None else out * per_position(scale, x, begin)
    out = out if bias is None else out + per_position(bias, x, begin)
    return out, pd.squeeze(mean, axes), pd.squeeze(variance, axes)


@size_rule(layer_norm)
def _layer_norm_type(
    x: TensorType, scale: TensorType | None, bias: TensorType | None, *, begin_norm_axis: int
) -> tuple[Type, ...]:
    require(x.ndim, "x must have an axis")
    begin = normal_axis(begin_norm_axis, x.ndim)
    require_length(product(x.shape[begin:]), scale=scale, bias=bias)
    return x, *[statistic_type(x, x.shape[:begin])] * 2


@kernel(layer_norm)
def _layer_norm_kernel(
    x: Array, scale: Any, bias: Any, *, epsilon: float, begin_norm_axis: int
) -> tuple[Array, ...]:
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


derived_gradient(
    layer_norm, "x scale bias mean variance out_grad -> x scale bias", shape_only="bias"
)


@composite(
    results="out invvar",
    internal="invvar",
    dtypes={"x": FLOAT, "scale": FLOAT},
    widen=True,
    samples=[
        sample(real(2, 3), real(3), normalized_shape=[3]),
        sample(real(2, 2, 2), None, normalized_shape=[2, 2]),
    ],
)
def rms_norm(
    x: Value, scale: Value | None, *, normalized_shape: Int64s = (), epsilon: float = 1e-5
) -> tuple[Value, Value]:
    """x times `scale`, over its root mean square along the last axes, of `normalized_shape`."""
    begin = x.ndim - max(len(normalized_shape), 1)
    axes = range(begin, x.ndim)
    inverse = pd.rsqrt(pd.mean(x * x, axes, keepdim=True) + epsilon)
    out = x * inverse
    out = out if scale is None else out * per_position(scale, x, begin)
    return out, pd.squeeze(inverse, axes)


@size_rule(rms_norm)
def _rms_norm_type(
    x: TensorType, scale: TensorType | None, *, normalized_shape: Dims
) -> tuple[Type, Type]:
    begin = x.ndim - max(len(normalized_shape), 1)
    require(begin >= 0, f"x has too few axes for the normalized shape {list(normalized_shape)}")
    unify(
        x.shape[begin:], normalized_shape or (-1,), "the last sizes of x and the normalized shape"
    )
    if scale is not None:
        needed = (product(x.shape[begin:]),) if scale.ndim == 1 else x.shape[begin:]
        unify(scale.shape, needed, "the shapes of the scale and x")
    return x, statistic_type(x, x.shape[:begin])


derived_gradient(rms_norm, "x scale invvar out_grad -> x scale")
