"""Borders around a tensor: of one value, or continuing the tensor's own elements."""

from typing import Literal

import numpy as np

from irtool.dialects import pd
from irtool.dialects.pd_op.support.arranging import TO_THE_END, raveled
from irtool.dialects.pd_op.support.formulas import (
    Size,
    as_number,
    as_scalar,
    at_least,
    counted,
    filled,
    full_like,
    resized,
    scalar,
    size,
)
from irtool.dialects.pd_op.support.indices import counting, entries
from irtool.ir import (
    REAL,
    Array,
    Dims,
    DType,
    Int32s,
    Ints,
    Number,
    Shape,
    TensorType,
    Type,
    Unused,
    Value,
    double_gradient,
    formula,
    given,
    gradient,
    jvp_rule,
    pinned,
    primitive,
    real,
    require,
    sample,
    vjp_rule,
)
from irtool.ir.analysis.flops import FLOP_RULES, no_arithmetic
from irtool.ir.core.sizes import maximum
from irtool.ir.core.types import COMPLEX
from irtool.ir.ops.shapes import may_ascend
from irtool.ir.ops.size_rules import size_rule

Mode = Literal["constant", "reflect", "replicate", "circular"]


def _bordered(x: Array, pairs: list[tuple[int, int]], value: float) -> Array:
    """A negative width crops."""
    shape, source, target = [], [], []
    for n, (before, after) in zip(x.shape, pairs):
        kept = range(n)[max(-before, 0) : max(n + min(after, 0), 0)]
        shape.append(n + before + after)
        source.append(slice(kept.start, kept.stop))
        target.append(slice(max(before, 0), max(before, 0) + len(kept)))
    result = np.full(shape, value, x.dtype)
    result[tuple(target)] = x[tuple(source)]
    return result


@primitive(
    linear="x pad_value",
    dtypes={"x": REAL | COMPLEX},
    samples=[
        sample(real(2, 3), 1.5, paddings=[1, 0, 0, 2]),
        sample(real(0), real(1), paddings=[1, 1]),
        sample(real(), 0.0, paddings=[]),
    ],
)
def pad(x: Array, pad_value: Number = 0.0, *, paddings: Int32s) -> Array:
    """x with a border of one value. The widths come in pairs, from the first axis on."""
    return _bordered(x, list(zip(paddings[::2], paddings[1::2])), pad_value)


@size_rule(pad)
def _pad_type(x: TensorType, *, paddings: Dims) -> Type:
    require(len(paddings) == 2 * x.ndim, f"paddings {list(paddings)} does not suit rank {x.ndim}")
    require(min(paddings, default=0) >= 0, f"paddings {list(paddings)} has a negative width")
    return x.like(n + a + b for n, a, b in zip(x.shape, paddings[::2], paddings[1::2]))


def _framed(x: Value, axis: int, before: Size, after: Size, value: Value) -> Value:
    """`x` between two borders along one axis. A negative width crops."""

    def border(width: Size) -> list[Value]:
        if isinstance(width, int) and width <= 0:
            return []
        return [pd.expand(as_scalar(value, x.dtype), resized(x, axis, at_least(width, 0)))]

    parts = [*border(before), x, *border(after)]
    joined = pd.concat(parts, axis) if len(parts) > 1 else x
    if all(isinstance(width, int) and width >= 0 for width in (before, after)):
        return joined
    start = at_least(0 - before, 0)
    return pd.slice(joined, [start], [start + size(x, axis) + before + after], axes=[axis])


@formula(pad)
def _pad_formula(x: Value, pad_value: Value, *, paddings: Dims) -> Value:
    for axis, pair in enumerate(zip(paddings[::2], paddings[1::2])):
        x = _framed(x, axis, *pair, pad_value)
    return x


@vjp_rule(pad, "pad_value")
def _pad_value_gradient(x: Shape, pad_value: Shape, out_grad: Value, *, paddings: Dims) -> Value:
    border = pad(full_like(x, 0), 1.0, paddings=paddings) > 0
    return as_number(pd.where(border, out_grad, 0), pad_value)


@gradient(pad, "x")
def _pad_gradient(x: Unused, out_grad: Value, pad_value: Unused, *, paddings: Dims) -> Value:
    axes = [axis for axis in range(out_grad.ndim) if any(paddings[2 * axis : 2 * axis + 2])]
    starts = [paddings[2 * axis] for axis in axes]
    ends = [-paddings[2 * axis + 1] or TO_THE_END for axis in axes]
    return pd.slice(out_grad, starts, ends, axes=axes) if axes else out_grad


double_gradient(pad, "grad_x_grad pad_value -> grad_out")


def _spatial_axes(data_format: str) -> list[int]:
    return [data_format.index(name) for name in "WHD"]


def _sources(length: int, before: int, after: int, mode: str) -> Array:
    """The index that each element of a padded axis is read from."""
    places = np.arange(-before, length + after)
    if mode == "reflect":
        return np.asarray(length - 1 - abs(length - 1 - abs(places)))
    return places % length if mode == "circular" else places.clip(0, length - 1)


@primitive(
    dtypes={"x": REAL | COMPLEX},
    samples=[
        sample(real(1, 2, 1, 2, 3), [1, -1, 0, 1, 1, 0], pad_value=0.5),
        sample(real(1, 1, 2, 2, 3), [2, 1, 1, 0, 0, 0], mode="reflect"),
        sample(real(1, 2, 1, 2, 2), [0, 2, 1, 1, -1, 1], mode="replicate", data_format="NDHWC"),
        sample(real(2, 1, 1, 1, 2), pinned(given([3, 1, 0, 0, 0, 1])), mode="circular"),
    ],
)
def pad3d(
    x: Array,
    paddings: Ints,
    *,
    mode: Mode = "constant",
    pad_value: float = 0.0,
    data_format: Literal["NCDHW", "NDHWC"] = "NCDHW",
) -> Array:
    """A batch of volumes with a border.

    The widths come in pairs, from the last spatial axis back.
    """
    pairs = dict(zip(_spatial_axes(data_format), zip(paddings[::2], paddings[1::2])))
    if mode == "constant":
        return _bordered(x, [pairs.get(axis, (0, 0)) for axis in range(5)], pad_value)
    for axis, pair in pairs.items():
        x = x.take(_sources(x.shape[axis], *pair, mode), axis) if any(pair) else x
    return x


@size_rule(pad3d)
def _pad3d_type(x: TensorType, paddings: Dims, *, mode: str, data_format: str) -> Type:
    require(x.ndim == 5 and len(paddings) == 6, "x must have rank 5, and there must be 6 paddings")
    shape = list(x.shape)
    for axis, before, after in zip(_spatial_axes(data_format), paddings[::2], paddings[1::2]):
        length, widest = shape[axis], maximum(before, after)
        shape[axis] = length + before + after
        require(
            may_ascend(0, shape[axis]),
            f"the paddings {before} and {after} remove more than the size {length}",
        )
        least = widest + 1 if mode == "reflect" else 1
        enough = mode == "constant" or may_ascend(widest, 0) or may_ascend(least, length)
        require(enough, f"a size of {length} is too small for a padding of {widest} in {mode} mode")
    return x.like(shape)


@formula(pad3d)
def _pad3d_formula(
    x: Value, paddings: Value, *, mode: str, pad_value: float, data_format: str
) -> Value:
    widths = entries(counted(paddings, 6))
    for axis, before, after in zip(_spatial_axes(data_format), widths[::2], widths[1::2]):
        if mode == "constant":
            x = _framed(x, axis, before, after, scalar(pad_value, DType.float64))
        elif isinstance(before, Value) or isinstance(after, Value) or before or after:
            last = size(x, axis) - 1
            places = counting(last + 1 + before + after) - before
            if mode == "reflect":
                sources = last - abs(last - abs(places))
            elif mode == "circular":
                sources = places % (last + 1)
            else:
                sources = pd.minimum(pd.maximum(places, 0), last)
            x = pd.gather(x, sources, axis)
    return x


@gradient(pad3d, "x")
def _pad3d_gradient(
    x: Shape, out_grad: Value, paddings: Value, *, mode: str, data_format: str
) -> Value:
    widths = entries(counted(paddings, 6))
    if mode == "constant":
        return pad3d(out_grad, [-width for width in widths], data_format=data_format)
    for axis, *pair in zip(_spatial_axes(data_format), widths[::2], widths[1::2]):
        if any(isinstance(width, Value) or width for width in pair):
            line = pd.unsqueeze(counting(size(x, axis)), range(4))
            sources = raveled(pad3d(line, [*pair, 0, 0, 0, 0], mode=mode))
            shape = resized(out_grad, axis, size(x, axis))
            out_grad = pd.index_add(filled(shape, 0, x.dtype), sources, out_grad, axis=axis)
    return out_grad


@jvp_rule(pad3d)
def _pad3d_tangent(x_tangent: Value, paddings: Value, *, mode: str, data_format: str) -> Value:
    return pad3d(x_tangent, counted(paddings, 6), mode=mode, data_format=data_format)


double_gradient(pad3d, "grad_x_grad paddings -> grad_out")


FLOP_RULES.define(pad, pad3d)(no_arithmetic)
