"""Running sums and products, and the plain product.

No derivative divides, so all are exact at zeros.
"""

import math
from typing import Any

import numpy as np

from irtool.dialects import pd
from irtool.dialects.pd_op.support.arranging import as_lines, from_lines
from irtool.dialects.pd_op.support.blocks import reduction, scanned
from irtool.dialects.pd_op.support.formulas import reshape_like, scalar, size
from irtool.dialects.pd_op.support.indices import earlier
from irtool.dialects.pd_op.support.loops import doubling
from irtool.dialects.pd_op.support.reductions import (
    reduced_axes,
    reduced_shape,
    reduction_axes,
    reduction_samples,
    with_reduced_axes,
)
from irtool.ir import (
    FLOAT,
    NUMERIC,
    Array,
    Dims,
    DType,
    Int,
    Ints,
    KnownInts,
    Operation,
    Shape,
    TensorType,
    Type,
    Unused,
    Value,
    constant_ints,
    formula,
    given,
    gradient,
    normal_axis,
    primitive,
    real,
    sample,
)
from irtool.ir.analysis.axes import AXIS_RULES, WHOLE, AxisMap, along
from irtool.ir.analysis.flops import FLOP_RULES, one_for_each
from irtool.ir.core.types import COMPLEX
from irtool.ir.ops.size_rules import size_rule


@primitive(
    linear="x",
    dtypes={"x": NUMERIC | COMPLEX},
    inplace=True,
    samples=[
        sample(real(2, 3), -1),
        sample(real(3, 2), 0, exclusive=True, reverse=True),
        sample(real(2, 2), -1, flatten=True, exclusive=True),
        sample(real(), 0),
        sample(real(0), 0, reverse=True),
    ],
)
def cumsum(
    x: Array,
    axis: Int = -1,
    *,
    flatten: bool = False,
    exclusive: bool = False,
    reverse: bool = False,
) -> Array:
    """The running sum along an axis, or of the flattened x.

    With `exclusive`, an element leaves itself out.
    """
    return scanned(np.add, x.ravel() if flatten else x, axis, exclusive, reverse)


@size_rule(cumsum)
def _cumsum_type(x: TensorType, axis: int | None, *, flatten: bool) -> Type:
    normal_axis(axis or 0, 1 if flatten else x.ndim)
    return x.like([x.size]) if flatten else x


@gradient(cumsum, "x")
def _cumsum_gradient(
    x: Shape, out_grad: Value, axis: Value, *, flatten: bool, exclusive: bool, reverse: bool
) -> Value:
    summed = cumsum(out_grad, axis, exclusive=exclusive, reverse=not reverse)
    return reshape_like(summed, x) if flatten else summed


@primitive(
    like="x",
    dtypes={"x": NUMERIC | COMPLEX},
    inplace=True,
    samples=[
        sample(real(2, 3), dim=-1),
        sample(given([2.0, 0.0, 1.5, 0.0, -1.0]), dim=0, reverse=True),
        sample(real(3, 2), dim=0, exclusive=True),
        sample(real(3), dim=0, exclusive=True, reverse=True),
        sample(real(), dim=0),
    ],
)
def cumprod(x: Array, *, dim: int, exclusive: bool = False, reverse: bool = False) -> Array:
    """The running product along an axis. With `exclusive`, an element leaves itself out."""
    return scanned(np.multiply, x, dim, exclusive, reverse)


@size_rule(cumprod)
def _cumprod_type(x: TensorType, *, dim: int) -> Type:
    normal_axis(dim, x.ndim)
    return x


@gradient(cumprod, "x")
def _cumprod_gradient(
    x: Value, out: Value, out_grad: Value, *, dim: int, exclusive: bool, reverse: bool
) -> Value | None:
    """The product before each element, times s[i] = g[i] + x[i + 1] * s[i + 1]."""
    if not x.ndim:
        return None if exclusive else out_grad

    def later(value: Value, distance: int | Value) -> Value:
        return earlier(value, dim, distance, 0, not reverse)

    def step(distance: int | Value, sums: Value, links: Value) -> list[Value]:
        return [sums + links * later(sums, distance), links * later(links, distance)]

    sums, _ = doubling(
        size(x, dim), step, later(out_grad, 1) if exclusive else out_grad, later(x, 1)
    )
    return sums * (out if exclusive else earlier(out, dim, 1, 1, reverse))


@primitive(
    dtypes={"x": NUMERIC | COMPLEX},
    samples=[
        *reduction_samples(),
        sample(given([[0.0, 2.0], [0.0, 3.0]]), [0], reduce_all=True),
        sample(real(0, 2), [0]),
    ],
)
def prod(x: Array, axis: Ints = (), *, keepdim: bool = False, reduce_all: bool = False) -> Any:
    """The product along some axes, or along all if none is listed."""
    return reduction(np.multiply, x, reduced_axes(x.ndim, axis, reduce_all), keepdim)


@size_rule(prod)
def _prod_type(x: TensorType, axis: KnownInts, *, keepdim: bool, reduce_all: bool) -> Type:
    return x.like(reduced_shape(x.shape, axis, keepdim, reduce_all))


def _with_leading_factor(lines: Value) -> Value:
    """Lines with the same products, that start with a further factor. So none is empty.

    That is 1, or the size of the infinite elements, which keep only their signs. The gradient of
    `cumprod` multiplies every element but the first by cotangents of 0.
    """
    if lines.dtype not in FLOAT:
        return pd.pad(lines, 1, paddings=[0, 0] * (lines.ndim - 1) + [1, 0])
    infinite = pd.isinf(lines)
    count = pd.sum(infinite, [-1], keepdim=True)
    total = pd.sum(abs(pd.where(infinite, lines, 0)), [-1], keepdim=True)
    others = pd.where(count > 1, scalar(math.inf, lines.dtype), 1)  # the slope in each of them
    factor = pd.where(count > 0, total * others, 1)
    return pd.concat([factor, pd.where(infinite, pd.sign(lines), lines)], -1)


@formula(prod)
def _prod_formula(x: Value, axis: Value, *, keepdim: bool, reduce_all: bool) -> Value:
    """The last running product."""
    axes = reduced_axes(x.ndim, () if reduce_all else constant_ints(axis, "the axes"))
    running = cumprod(_with_leading_factor(as_lines(x, axes)), dim=-1)
    last = pd.gather(running, scalar(-1, DType.int64), -1)
    return pd.unsqueeze(last, axes) if keepdim and axes else last


def _cofactors(x: Value, axes: Dims) -> Value:
    """For each element, the product of the others along some axes."""
    if len(axes) > 1:
        return from_lines(_cofactors(as_lines(x, axes), (-1,)), x, axes)
    before = cumprod(x, dim=axes[0], exclusive=True)
    return before * cumprod(x, dim=axes[0], exclusive=True, reverse=True)


@gradient(prod, "x")
def _prod_gradient(
    x: Value, out: Unused, out_grad: Value, axis: Value, *, keepdim: bool, reduce_all: bool
) -> Value:
    axes = reduced_axes(x.ndim, () if reduce_all else constant_ints(axis, "the axes"))
    return with_reduced_axes(out_grad, x, axes, keepdim) * _cofactors(x, axes) if axes else out_grad


@AXIS_RULES.define(cumsum)
def _cumsum_axes(x: Value, axis: int | None, flatten: bool, op: Operation) -> AxisMap:
    if flatten:
        return AxisMap({"x": (WHOLE,) * x.ndim}, [(WHOLE,)], any_rank=False)
    axis = normal_axis(axis, x.ndim)
    return along(op, (axis,), axis=axis)


@AXIS_RULES.define(cumprod)
def _cumprod_axes(x: Value, dim: int, op: Operation) -> AxisMap:
    dim = normal_axis(dim, x.ndim)
    return along(op, (dim,), dim=dim)


AXIS_RULES.add(prod, reduction_axes("prod"))
FLOP_RULES.define(prod, cumsum, cumprod)(one_for_each("x"))
