"""Resizing with a filter that widens as the image shrinks, so that no element is skipped."""

from typing import Literal

from irtool.dialects import pd
from irtool.dialects.pd_op.support.arranging import as_column, raveled, with_trailing_axes
from irtool.dialects.pd_op.support.checks import require_rank
from irtool.dialects.pd_op.support.formulas import (
    Size,
    as_float,
    as_size,
    at_least,
    cast,
    one_size,
    resized,
    size,
    sizes,
)
from irtool.dialects.pd_op.support.indices import counting, largest
from irtool.dialects.pd_op.support.resampling import cubic_weight, new_sizes
from irtool.dialects.pd_op.support.windows import spatial_axes
from irtool.ir import (
    FLOAT,
    DType,
    IntsValue,
    NotStaticError,
    Value,
    composite,
    derived_gradient,
    real,
    require,
    sample,
)
from irtool.ir.ops.precision import widened

Method = Literal["bilinear", "bicubic"]

_RADIUS = {"bilinear": 1, "bicubic": 2}
_CUBIC = -0.5  # Keys's parameter, as in Pillow; plain bicubic interpolation has -0.75


def _filter(distance: Value, method: Method) -> Value:
    if method == "bilinear":
        return pd.maximum(1 - distance, 0)
    near, far = (cubic_weight(distance, is_near, _CUBIC) for is_near in (True, False))
    return pd.where(distance < 1, near, pd.where(distance < 2, far, 0))


def _ratio(old: Size, new: Size, scale: Value | None, align_corners: bool) -> Value:
    """The number of old elements for each new one. As in Paddle, it is rounded to float32."""
    if align_corners:
        ratio = as_float(old - 1, DType.float64) / as_float(at_least(new - 1, 1), DType.float64)
        ratio = pd.where(as_size(new) > 1, ratio, 0)
    elif scale is None:
        ratio = as_float(old, DType.float64) / as_float(new, DType.float64)
    else:
        ratio = 1 / scale
    return cast(ratio, DType.float32)


def _taps(old: Size, new: Size, ratio: Value, method: Method) -> tuple[Value, Value]:
    """[new, tap]: the old elements that each new one reads, and their weights."""
    stretch = pd.maximum(ratio, 1)
    reach = stretch * _RADIUS[method]
    centres = (counting(new, ratio.dtype, trailing=1) + 0.5) * ratio
    first = pd.maximum(cast(pd.floor(centres - reach + 0.5), DType.int64), 0)
    end = pd.minimum(cast(pd.floor(centres + reach + 0.5), DType.int64), old)
    elements = first + counting(one_size(largest(end - first, 1)))
    distances = pd.abs(cast(elements, ratio.dtype) - centres + 0.5) / stretch
    weights = pd.where(elements < end, _filter(distances, method), 0)
    total = as_column(pd.sum(weights, [1]))
    return pd.minimum(elements, old - 1), weights / pd.where(pd.equal(total, 0), 1, total)


def _filtered(x: Value, axis: int, new: Size, elements: Value, weights: Value) -> Value:
    """An element that has no weight has no part in the result, even if it is infinite."""
    read = pd.gather(x, raveled(elements), axis)
    read = pd.reshape(read, resized(x, axis, new, sizes(elements)[1]))
    weights = with_trailing_axes(weights, x.ndim - 1 - axis)
    return pd.sum(pd.where(pd.equal(weights, 0), 0, read * weights), [axis + 1])


@composite(
    results="output",
    linear="x",
    dtypes={"x": FLOAT | {DType.uint8}, "scale_tensor": FLOAT},
    samples=[
        sample(real(1, 1, 4, 5), out_h=2, out_w=3, align_corners=False),
        sample(real(1, 2, 5, 2), [3, 2], interp_method="bicubic", data_format="NHWC"),
        sample(real(1, 1, 2, 5), scale=[1.5, 0.5], interp_method="bicubic", align_corners=False),
    ],
)
def interp_antialias(
    x: Value,
    out_size: IntsValue | None = None,
    size_tensor: IntsValue | None = None,
    scale_tensor: Value | None = None,
    *,
    data_format: Literal["NCHW", "NHWC"] = "NCHW",
    out_d: int = 0,
    out_h: int = 0,
    out_w: int = 0,
    scale: tuple[float, ...] = (),
    interp_method: Method = "bilinear",
    align_corners: bool = True,
    align_mode: Literal[0, 1] = 1,
) -> Value:
    """Resize an image. Where it shrinks, each element averages all those that it stands for."""
    require_rank(x, 4)
    if x.dtype is DType.uint8:
        raise NotStaticError("uint8 is not implemented: Paddle computes it in fixed point")
    axes = spatial_axes(4, data_format)
    old = [size(x, axis) for axis in axes]
    stated = {"scale": scale, "out_d": out_d, "out_h": out_h, "out_w": out_w}
    new, scales = new_sizes(old, out_size, size_tensor, scale_tensor, **stated)
    fits = len(new) == 2 and all(n > 0 for n in new if isinstance(n, int))
    require(fits, "the new size must be 2 positive numbers")
    unchanged = pd.equal(as_size(old[0]), new[0]) & pd.equal(as_size(old[1]), new[1])
    y = widened(x)
    for axis, length, wish, factor in reversed(list(zip(axes, old, new, scales))):
        ratio = pd.where(unchanged, 1, _ratio(length, wish, factor, align_corners))
        taps = _taps(length, wish, cast(ratio, y.dtype), interp_method)
        y = _filtered(y, axis, wish, *taps)
    return cast(y, x.dtype)


derived_gradient(
    interp_antialias, "x out_size size_tensor scale_tensor output_grad -> x", shape_only="x"
)
