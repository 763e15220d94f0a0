"""Layers that scale or shift channels and weights: the rarer relatives of the norms."""

from collections.abc import Sequence
from functools import reduce
from operator import add
from typing import Any

from irtool.dialects import pd
from irtool.dialects.pd_op.nn.batch_norm import (
    batch_norm,
    batch_norm_grad,
    updates_in_place,
    uses_running_statistics,
)
from irtool.dialects.pd_op.support.arranging import raveled, sliced, slices_as_rows
from irtool.dialects.pd_op.support.channels import Layout, affine, require_length
from irtool.dialects.pd_op.support.checks import require_least_rank, require_rank
from irtool.dialects.pd_op.support.formulas import as_float, cast, reshape_like, size, sizes
from irtool.dialects.pd_op.support.indices import earlier, positions
from irtool.dialects.pd_op.support.magnitudes import unit_near
from irtool.dialects.pd_op.support.reductions import peak
from irtool.dialects.pd_op.support.windows import Layout2d, is_channels_last
from irtool.ir import (
    FLOAT,
    DType,
    Float32,
    Shape,
    Unused,
    Value,
    composite,
    derived_gradient,
    gradient,
    normal_axis,
    positive,
    real,
    require,
    sample,
)
from irtool.ir.core.traits import MisprintedDtype
from irtool.ir.ops.samples import first_order
from irtool.ir.ops.shapes import divides


@composite(
    like="x",
    dtypes={"x scale bias": FLOAT},
    inplace=True,
    samples=[sample(real(1, 2, 1, 3), real(2), real(2), data_layout="NCHW")],
)
def affine_channel(
    x: Value, scale: Value, bias: Value, *, data_layout: Layout2d = "AnyLayout"
) -> Value:
    """Scale and shift each channel. The channels come last unless the layout is NCHW."""
    axis = normal_axis(1 if data_layout == "NCHW" else -1, x.ndim)
    require_length(x.shape[axis], scale=scale.tensor, bias=bias.tensor)
    return affine(x, scale, bias, axis)


derived_gradient(affine_channel, "x scale bias out_grad -> x scale bias", shape_only="bias")


@composite(
    results="out mid_out",
    internal="mid_out",
    dtypes={"x": FLOAT},
    widen=True,
    samples=first_order(sample(real(1, 3, 1, 2), n=3, alpha=0.5)),
)
def lrn(
    x: Value,
    *,
    n: int = 5,
    k: Float32 = 2.0,
    alpha: Float32 = 1e-4,
    beta: Float32 = 0.75,
    data_format: Layout2d = "AnyLayout",
) -> tuple[Value, Value]:
    """x / mid_out ** beta, where mid_out is k + alpha * the sum of squares of n nearby channels."""
    require_rank(x, 4)
    require(n > 0 and n % 2, f"n is {n}, but must be positive and odd")
    axis = 3 if is_channels_last(data_format) else 1
    padded = pd.pad(x * x, paddings=[0, 0] * axis + [n // 2] * 2 + [0, 0] * (3 - axis))
    near = [sliced(padded, axis, start, size(x, axis) + start) for start in range(n)]
    middle = reshape_like(reduce(add, near), x) * alpha + k
    return x * middle**-beta, middle


derived_gradient(lrn, "x out mid_out out_grad -> x")


@composite(
    results="out norm",
    internal="norm",
    dtypes={"x": FLOAT},
    widen=True,
    traits=[MisprintedDtype()],
    samples=first_order(sample(real(2, 3), axis=-1, epsilon=0.125)),
)
def norm(x: Value, *, axis: int, epsilon: Float32, is_test: bool = False) -> tuple[Value, Value]:
    """x / norm, where norm is sqrt(epsilon + the sum of squares along an axis)."""
    unit = pd.maximum(unit_near(peak(abs(x), [axis]), 2), 1)
    scaled = x / unit
    length = pd.sqrt(pd.sum(scaled * scaled, [axis], keepdim=True) + epsilon / unit / unit)
    return scaled / length, length * unit


derived_gradient(norm, "x norm out_grad -> x")


@composite(
    like="weight",
    dtypes={"weight u v": FLOAT},
    widen=True,
    samples=first_order(sample(positive(2, 3), positive(3), positive(2), dim=1, power_iters=0)),
)
def spectral_norm(
    weight: Value, u: Value, v: Value, *, dim: int = 0, power_iters: int = 1, eps: Float32 = 1e-12
) -> Value:
    """The weight over its largest singular value, as power iteration from u and v estimates it."""
    require_least_rank(weight, 2, "the weight")
    dim = normal_axis(dim, weight.ndim)
    matrix = slices_as_rows(weight, dim)

    def unit(vector: Value) -> Value:
        return vector / (pd.sqrt(pd.sum(vector * vector)) + eps)

    u, v = raveled(u), raveled(v)
    for _ in range(power_iters):
        v = unit(u @ matrix)
        u = unit(matrix @ v)
    return weight / (u @ (matrix @ v))


derived_gradient(spectral_norm, "weight u v out_grad -> weight")


def _shifted_in_time(
    x: Value, reverse: bool, seg_num: int, shift_ratio: float, data_format: str
) -> Value:
    require_rank(x, 4)
    fits = seg_num > 0 and divides(seg_num, x.shape[0])
    require(fits, f"{x.shape[0]} frames do not make clips of {seg_num}")
    require(0 <= shift_ratio <= 0.5, f"shift_ratio is {shift_ratio}, but must be in [0, 0.5]")
    clips = pd.reshape(x, [size(x, 0) // seg_num, seg_num, *sizes(x)[1:]])
    axis = 4 if is_channels_last(data_format) else 2
    channel = positions(clips, axis)
    share = as_float(size(clips, axis), DType.float32) * shift_ratio
    from_next, from_last = earlier(clips, 1, 1, 0, not reverse), earlier(clips, 1, 1, 0, reverse)
    out = pd.where(channel < cast(share * 2, DType.int64), from_next, clips)
    out = pd.where(channel < cast(share, DType.int64), from_last, out)
    return reshape_like(out, x)


@composite(like="x", linear="x", dtypes={"x": FLOAT}, samples=[sample(real(2, 4, 1, 1), seg_num=2)])
def temporal_shift(
    x: Value, *, seg_num: int, shift_ratio: Float32 = 0.25, data_format: Layout2d = "NCHW"
) -> Value:
    """In clips of frames, some channels come from the frame before, and some from the next."""
    return _shifted_in_time(x, False, seg_num, shift_ratio, data_format)


@gradient(temporal_shift, "x")
def _temporal_shift_gradient(out_grad: Value, **attributes: Any) -> Value:
    return _shifted_in_time(out_grad, True, **attributes)


@composite(
    results="out mean_out variance_out saved_mean saved_variance reserve_space",
    internal="mean_out variance_out saved_mean saved_variance reserve_space",
    samples=first_order(sample(real(3, 2), real(2), positive(2), real(2), real(2))),
)
def sync_batch_norm(
    x: Value,
    mean: Value,
    variance: Value,
    scale: Value,
    bias: Value,
    *,
    is_test: bool = False,
    momentum: Float32 = 0.9,
    epsilon: Float32 = 1e-5,
    data_format: Layout = "NCHW",
    use_global_stats: bool = False,
    trainable_statistics: bool = False,
) -> tuple[Value, ...]:
    """`batch_norm`, where x is the batch of all devices. Paddle has this in place only."""
    modes = {"use_global_stats": use_global_stats, "trainable_statistics": trainable_statistics}
    numbers = {"momentum": momentum, "epsilon": epsilon}
    operands = x, mean, variance, scale, bias
    return tuple(
        batch_norm.all(*operands, is_test=is_test, data_format=data_format, **modes, **numbers)
    )


updates_in_place(sync_batch_norm)


@gradient(sync_batch_norm, "x scale bias")
def _sync_batch_norm_gradient(
    x: Value,
    scale: Value,
    bias: Shape,
    saved_mean: Unused,
    saved_variance: Unused,
    reserve_space: Unused | None,
    out_grad: Value,
    **attributes: Any,
) -> tuple[Value, ...]:
    running: Sequence[Value | None] = [None, None]
    if uses_running_statistics(**attributes):
        running = [saved_mean, saved_variance**-2.0 - attributes["epsilon"]]
    saved = saved_mean, saved_variance, reserve_space
    return tuple(batch_norm_grad.all(x, scale, bias, *running, *saved, out_grad, **attributes))
