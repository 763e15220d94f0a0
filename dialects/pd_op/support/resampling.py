"""The formula of the interpolation ops: a weighted sum of `gather`s along each spatial axis.

It follows the kernels in `nn/interpolation.py` step by step, so that both round positions alike.
"""

from functools import reduce
from typing import Any

from irtool.dialects import pd
from irtool.dialects.builtin import unpack
from irtool.dialects.pd_op.support.arranging import raveled, with_trailing_axes
from irtool.dialects.pd_op.support.formulas import (
    Size,
    as_float,
    as_size,
    at_least,
    cast,
    detach,
    one_size,
    scalar,
    size,
)
from irtool.dialects.pd_op.support.indices import counting, entries
from irtool.dialects.pd_op.support.windows import spatial_axes
from irtool.ir import DType, Value
from irtool.ir.ops.precision import widened

_KEYS = -0.75
"""The parameter of Keys's cubic in Paddle's bicubic interpolation, as in OpenCV's."""

_Taps = list[tuple[Value, Value | None]]


def resampled(x: Value, *sources: Value | None, data_format: str, **named: Any) -> Value:
    """`x`, resized. `sources` are the operands `out_size`, `size_tensor` and `scale_tensor`."""
    axes = spatial_axes(x.ndim, data_format)
    old = [size(x, axis) for axis in axes]
    new, scales = new_sizes(old, *sources, **named)
    changes: list[Any] = [abs(n - m) for n, m in zip(old, new)]
    change: Size = sum(changes)
    if isinstance(change, int) and change == 0:
        return x
    y: Value = cast(x, DType.float32) if x.dtype is DType.uint8 else widened(x)
    for axis, length, wish, scale in reversed(list(zip(axes, old, new, scales))):
        ratio = _ratio(length, wish, scale, named["interp_method"], named["align_corners"])
        if isinstance(change, Value):
            ratio = pd.where(change > 0, ratio, 1)
        steps = counting(wish, DType.float32)
        terms = [
            _weighted(pd.gather(y, elements, axis), weights, axis)
            for elements, weights in _taps(steps, ratio, length, **named)
        ]
        y = reduce(pd.add, terms)
    return cast(y, x.dtype)


def new_sizes(
    old: list[Size],
    out_size: Value | None,
    size_tensor: Value | None,
    scale_tensor: Value | None,
    **named: Any,
) -> tuple[list[Size], list[Value | None]]:
    """The new size of each axis, and the float64 factor that it came from, if any."""
    rank = len(old)
    if scale_tensor is not None:
        factors = pd.expand(cast(raveled(detach(scale_tensor)), DType.float64), [rank])
        scales = unpack(pd.unstack(factors, num=rank))
    else:
        scales = [scalar(scale, DType.float64) for scale in named["scale"]]
    if scales:
        scaled = (as_float(n, DType.float64) * scale for n, scale in zip(old, scales))
        return [one_size(n) for n in scaled], list(scales)
    wanted = out_size if size_tensor is None else size_tensor
    stated = [named["out_d"], named["out_h"], named["out_w"]][-rank:]
    return stated if wanted is None else entries(wanted), [None] * rank


def _ratio(old: Size, new: Size, scale: Value | None, method: str, align_corners: bool) -> Value:
    if align_corners:
        ratio = as_float(old - 1, DType.float32) / as_float(at_least(new - 1, 1), DType.float32)
    elif scale is None:
        ratio = as_float(old, DType.float64) / as_float(at_least(new, 1), DType.float64)
    else:
        ratio = 1 / scale
    ratio = cast(ratio, DType.float32)
    if align_corners or method not in ("linear", "trilinear"):
        return pd.where(as_size(new) > 1, ratio, 0)
    return ratio


def _taps(
    steps: Value,
    ratio: Value,
    length: Size,
    *,
    interp_method: str,
    align_corners: bool,
    align_mode: int,
    **_: Any,
) -> _Taps:
    def element(position: Value) -> Value:
        return pd.minimum(pd.maximum(cast(position, DType.int64), 0), length - 1)

    if interp_method == "nearest":
        return [(element(cast(steps * ratio, DType.float64) + 0.5 * align_corners), None)]
    dtype = DType.float64 if interp_method in ("linear", "bicubic") else DType.float32
    if not align_corners and (align_mode == 0 or interp_method == "bicubic"):
        places = (cast(steps, dtype) + 0.5) * cast(ratio, dtype) - 0.5
    else:
        places = cast(steps * ratio, dtype)
    if interp_method == "bicubic":
        neighbours = {offset: pd.floor(places) + offset for offset in (-1, 0, 1, 2)}
        return [
            (element(place), cubic_weight(abs(place - places), near=offset in (0, 1)))
            for offset, place in neighbours.items()
        ]
    places = pd.minimum(pd.maximum(places, 0), as_float(length - 1, dtype))
    below = pd.floor(places)
    return [(element(below), 1 - (places - below)), (element(below + 1), places - below)]


def cubic_weight(distance: Any, near: bool, a: float = _KEYS) -> Any:
    """Of an element within a distance of 1, or else of 2. It takes an array or a value."""
    if near:
        return ((a + 2) * distance - (a + 3)) * distance * distance + 1
    return (((distance - 5) * distance + 8) * distance - 4) * a


def _weighted(x: Value, weights: Value | None, axis: int) -> Value:
    """An element that has no weight has no part in the result, even if it is infinite."""
    if weights is None:
        return x
    line = with_trailing_axes(cast(weights, x.dtype), x.ndim - 1 - axis)
    return pd.where(pd.equal(line, 0), 0, x * line)
