"""Normalization layers. Statistics of half-precision operands are float32."""

from collections.abc import Sequence
from typing import Any, Literal

from irtool.dialects import pd
from irtool.dialects.pd_op.formulas import cast, reshape_like, size, sizes
from irtool.ir import (
    FLOAT,
    HALF,
    Dims,
    DType,
    Float32,
    Int64s,
    IRError,
    Shape,
    Spare,
    TensorType,
    Type,
    Value,
    composite,
    derived_gradient,
    double_gradient,
    gradient,
    in_place,
    normal_axis,
    positive,
    product,
    real,
    require,
    sample,
    shape_rule,
    unify,
)

Layout = Literal["NCHW", "NHWC", "NCDHW", "NDHWC", "NCL", "NLC", "NC", "AnyLayout"]
_AFFINE = {"x": FLOAT, "scale bias": FLOAT}


def channel_axis(ndim: int, data_format: str) -> int:
    return ndim - 1 if data_format.endswith("C") or ndim == 1 else 1


def _statistic(x: TensorType, shape: Sequence[int]) -> TensorType:
    return TensorType(shape, DType.float32 if x.dtype in HALF else x.dtype)


def _require_length(length: int, **parameters: TensorType | None) -> None:
    for name, parameter in parameters.items():
        if parameter is not None:
            unify(parameter.shape, [length], f"the shape of '{name}' and the one that it should have")


def _moments(x: Value, axes: Sequence[int]) -> tuple[Value, Value, Value]:
    """The mean, the deviations and the variance. The variance comes from the deviations, so an offset costs nothing."""
    mean = pd.mean(x, axes, keepdim=True)
    deviations = x - mean
    return mean, deviations, pd.mean(deviations * deviations, axes, keepdim=True)


def _along(parameter: Value, x: Value, axis: int) -> Value:
    """A value for each channel, ready to broadcast against x."""
    trailing = range(1, x.ndim - axis)
    return cast(pd.unsqueeze(parameter, trailing) if trailing else parameter, x.dtype)


def _affine(y: Value, scale: Value | None, bias: Value | None, axis: int) -> Value:
    y = y if scale is None else y * _along(scale, y, axis)
    return y if bias is None else y + _along(bias, y, axis)


def _flat(statistic: Value) -> Value:
    return pd.flatten(statistic, start_axis=0, stop_axis=-1)


def uses_running_statistics(is_test: bool, use_global_stats: bool, trainable_statistics: bool, **_: Any) -> bool:
    return use_global_stats or (is_test and not trainable_statistics)


def _other_axes(x: Value, axis: int) -> list[int]:
    return [other for other in range(x.ndim) if other != axis]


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
    """Normalize each channel by the batch's statistics or the running ones. `saved_variance` is 1 / the deviation."""
    axis = channel_axis(x.ndim, data_format)
    if uses_running_statistics(is_test, use_global_stats, trainable_statistics):
        deviations, used = x - _along(mean, x, axis), (pd.assign(mean), variance)
        running = pd.assign(mean), pd.assign(variance)
    else:
        batch_mean, deviations, batch_variance = _moments(x, _other_axes(x, axis))
        used = cast(_flat(batch_mean), mean.dtype), cast(_flat(batch_variance), mean.dtype)
        running = mean * momentum + used[0] * (1 - momentum), variance * momentum + used[1] * (1 - momentum)
    inverse = pd.rsqrt(used[1] + epsilon)
    out = _affine(deviations, inverse if scale is None else inverse * scale, bias, axis)
    return out, *running, used[0], inverse, pd.full(shape=[0], value=0, dtype=DType.uint8)


@shape_rule(batch_norm)
def _(x: TensorType, mean: TensorType, variance: Any, scale: Any, bias: Any, *, data_format: str) -> tuple[Type, ...]:
    require(2 <= x.ndim <= 5, f"x has rank {x.ndim}, but must have rank 2 to 5")
    _require_length(x.shape[channel_axis(x.ndim, data_format)], mean=mean, variance=variance, scale=scale, bias=bias)
    saved = _statistic(mean, mean.shape)
    return x, mean, variance, saved, saved, TensorType([-1], DType.uint8)


in_place(
    batch_norm,
    {"mean_out": "mean", "variance_out": "variance"},
    writes=lambda op: int(not uses_running_statistics(**op.params)),
)


@gradient(batch_norm, "x scale bias")
def batch_norm_grad(
    x: Value,
    scale: Value | None,
    bias: Shape | None,
    mean_out: Value | None,
    variance_out: Value | None,
    saved_mean: Spare,
    saved_variance: Spare,
    reserve_space: Spare | None,
    out_grad: Value,
    **attributes: Any,
) -> tuple[Value, Value | None, Value | None]:
    axis = channel_axis(x.ndim, attributes["data_format"])
    axes, fixed = _other_axes(x, axis), uses_running_statistics(**attributes)
    if not fixed:
        _, deviations, variance = _moments(x, axes)
    elif mean_out is None or variance_out is None:
        raise IRError("it needs the running statistics")
    else:
        deviations, variance = x - _along(mean_out, x, axis), _along(variance_out, x, axis)
    inverse = pd.rsqrt(variance + attributes["epsilon"])
    normal = deviations * inverse
    weighted, centered = out_grad * normal, out_grad
    if not fixed:
        centered = out_grad - pd.mean(out_grad, axes, keepdim=True) - normal * pd.mean(weighted, axes, keepdim=True)
    return (
        centered * (inverse if scale is None else inverse * _along(scale, x, axis)),
        None if scale is None else cast(pd.sum(weighted, axes), scale.dtype),
        None if bias is None else cast(pd.sum(out_grad, axes), bias.dtype),
    )


double_gradient(
    batch_norm,
    "x scale mean_out variance_out saved_mean saved_variance grad_out grad_x_grad grad_scale_grad grad_bias_grad"
    " -> x scale grad_out",
)


@composite(
    results="out saved_mean saved_variance",
    internal="saved_mean saved_variance",
    dtypes=_AFFINE,
    widen=True,
    samples=[sample(real(2, 2, 3), real(2), real(2)), sample(real(1, 2, 2, 2), None, None)],
)
def instance_norm(x: Value, scale: Value | None, bias: Value | None, *, epsilon: Float32 = 1e-5) -> tuple[Value, ...]:
    """Normalize each channel of each sample. `saved_variance` is 1 / the deviation."""
    spatial = x if x.ndim > 2 else pd.unsqueeze(x, [2])
    mean, deviations, variance = _moments(spatial, range(2, spatial.ndim))
    inverse = pd.rsqrt(variance + epsilon)
    return _affine(reshape_like(deviations * inverse, x), scale, bias, 1), _flat(mean), _flat(inverse)


@shape_rule(instance_norm)
def _(x: TensorType, scale: TensorType | None, bias: TensorType | None) -> tuple[Type, ...]:
    require(2 <= x.ndim <= 5, f"x has rank {x.ndim}, but must have rank 2 to 5")
    _require_length(x.shape[1], scale=scale, bias=bias)
    return x, *[_statistic(x, [product(x.shape[:2])])] * 2


derived_gradient(instance_norm, "x scale bias saved_mean saved_variance out_grad -> x scale bias", shape_only="bias")
double_gradient(
    instance_norm,
    "x scale saved_mean saved_variance grad_out grad_x_grad grad_scale_grad grad_bias_grad -> x scale grad_out",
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
    mean, deviations, variance = _moments(grouped, axes)
    normal = reshape_like(deviations * pd.rsqrt(variance + epsilon), x)
    return _affine(normal, scale, bias, axis), pd.squeeze(mean, axes), pd.squeeze(variance, axes)


@shape_rule(group_norm)
def _(x: TensorType, scale: Any, bias: Any, *, groups: int, data_format: str) -> tuple[Type, ...]:
    require(x.ndim >= 2, f"x has rank {x.ndim}, but must have rank 2 or more")
    channels = x.shape[channel_axis(x.ndim, data_format)]
    require(
        groups > 0 and (channels == -1 or channels % groups == 0), f"{channels} channels do not make {groups} groups"
    )
    _require_length(channels, scale=scale, bias=bias)
    return x, *[_statistic(x, [x.shape[0], groups])] * 2


derived_gradient(group_norm, "x scale bias out mean variance out_grad -> x scale bias", shape_only="bias")


def _trailing(parameter: Value, x: Value, begin: int) -> Value:
    """A parameter with an element for each position along the axes from `begin` on, in the shape of those."""
    return cast(parameter if parameter.ndim == x.ndim - begin else pd.reshape(parameter, sizes(x)[begin:]), x.dtype)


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
    x: Value, scale: Value | None, bias: Value | None, *, epsilon: Float32 = 1e-5, begin_norm_axis: int = 1
) -> tuple[Value, ...]:
    """Normalize over the axes from `begin_norm_axis` on."""
    begin = normal_axis(begin_norm_axis, x.ndim)
    axes = range(begin, x.ndim)
    mean, deviations, variance = _moments(x, axes)
    out = deviations * pd.rsqrt(variance + epsilon)
    out = out if scale is None else out * _trailing(scale, x, begin)
    out = out if bias is None else out + _trailing(bias, x, begin)
    return out, pd.squeeze(mean, axes), pd.squeeze(variance, axes)


@shape_rule(layer_norm)
def _(x: TensorType, scale: TensorType | None, bias: TensorType | None, *, begin_norm_axis: int) -> tuple[Type, ...]:
    require(x.ndim, "x must have an axis")
    begin = normal_axis(begin_norm_axis, x.ndim)
    _require_length(product(x.shape[begin:]), scale=scale, bias=bias)
    return x, *[_statistic(x, x.shape[:begin])] * 2


derived_gradient(layer_norm, "x scale bias mean variance out_grad -> x scale bias", shape_only="bias")


@composite(
    results="out invvar",
    internal="invvar",
    dtypes={"x": FLOAT, "scale": FLOAT},
    widen=True,
    samples=[sample(real(2, 3), real(3), normalized_shape=[3]), sample(real(2, 2, 2), None, normalized_shape=[2, 2])],
)
def rms_norm(
    x: Value, scale: Value | None, *, normalized_shape: Int64s = (), epsilon: float = 1e-5
) -> tuple[Value, Value]:
    """x over its root mean square along the last axes, which have `normalized_shape`, times `scale`."""
    begin = x.ndim - max(len(normalized_shape), 1)
    inverse = pd.rsqrt(pd.mean(x * x, range(begin, x.ndim), keepdim=True) + epsilon)
    out = x * inverse
    return out if scale is None else out * _trailing(scale, x, begin), pd.squeeze(inverse, range(begin, x.ndim))


@shape_rule(rms_norm)
def _(x: TensorType, scale: TensorType | None, *, normalized_shape: Dims) -> tuple[Type, Type]:
    begin = x.ndim - max(len(normalized_shape), 1)
    require(begin >= 0, f"x has too few axes for the normalized shape {list(normalized_shape)}")
    unify(x.shape[begin:], normalized_shape or (-1,), "the last sizes of x and the normalized shape")
    if scale is not None:
        flat = scale.ndim == 1
        unify(scale.shape, [product(x.shape[begin:])] if flat else x.shape[begin:], "the shapes of the scale and x")
    return x, _statistic(x, x.shape[:begin])


derived_gradient(rms_norm, "x scale invvar out_grad -> x scale")
