"""Sums and means, and what all reductions share."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from irtool.dialects import pd
from irtool.dialects.pd_op.program.interface import detach
from irtool.dialects.pd_op.support.formulas import (
    as_float,
    cast,
    count,
    expand_like,
)
from irtool.ir import (
    FLOAT,
    HALF,
    REAL,
    Array,
    Dims,
    DType,
    Ints,
    IntsValue,
    KnownInts,
    Shape,
    TensorType,
    Type,
    Value,
    composite,
    derived_gradient,
    double_gradient,
    gradient,
    known_ints,
    mask,
    normal_axes,
    primitive,
    real,
    sample,
)
from irtool.ir.core.signature import default
from irtool.ir.core.types import COMPLEX
from irtool.ir.ops.shapes import all_numbers
from irtool.ir.ops.size_rules import size_rule


def reduced_axes(ndim: int, axis: KnownInts, reduce_all: bool = False) -> tuple[int, ...]:
    """The axes that a reduction removes, in order. An empty list means all."""
    axes = normal_axes(axis, ndim)
    return tuple(range(ndim)) if reduce_all or not axis or ndim == 0 else tuple(sorted(axes))


def reduced_shape(shape: Dims, axis: KnownInts, keepdim: bool, reduce_all: bool = False) -> Dims:
    if not all_numbers(axis) and not reduce_all:
        return (-1,) * (len(shape) if keepdim else max(len(shape) - len(axis), 0))
    axes = reduced_axes(len(shape), () if reduce_all else axis)
    return tuple(1 if a in axes else n for a, n in enumerate(shape) if keepdim or a not in axes)


def with_reduced_axes(
    y: Value, x: Value, axis: Value | Dims, keepdim: bool, reduce_all: bool = False
) -> Value:
    """The result `y` of reducing `x`, in a shape that broadcasts against `x`."""
    if keepdim or y.ndim == 0:
        return y
    known = known_ints(axis) if isinstance(axis, Value) else axis
    if isinstance(axis, Value) and None in known:
        return pd.unsqueeze(y, axis if len(known) == 1 else pd.argsort(axis % x.ndim))
    axes = reduced_axes(x.ndim, known, reduce_all)
    return y if axes == tuple(range(len(axes))) else pd.unsqueeze(y, axes)


def peak(x: Value, axes: Value | Sequence[int]) -> Value:
    """The maximum with its axes kept, as a constant for derivatives."""
    return detach(pd.max(x, axes, keepdim=True))


def sums_along(x: Array, axis: int | None) -> Any:
    """With the axis kept.

    BLAS sums short rows several times faster, and as accurately as NumPy does at that length.
    """
    if (
        axis in (-1, x.ndim - 1)
        and x.ndim > 1
        and x.flags.c_contiguous
        and 0 < x.shape[-1] <= 1024
        and x.dtype.kind == "f"
    ):
        return (x.reshape(-1, x.shape[-1]) @ np.ones(x.shape[-1], x.dtype)).reshape(
            *x.shape[:-1], 1
        )
    return x.sum(axis, keepdims=True)


def reduction_samples(**attributes: Any) -> list[Any]:
    """For a reduction whose axes are an operand or an attribute called `axis`."""
    cases = [((2, 3), [], False), ((2, 3, 2), [-1, 0], True), ((3, 2), [1], False), ((), [], False)]
    return [
        sample(real(*shape), axis=axis, keepdim=keepdim, **attributes)
        for shape, axis, keepdim in cases
    ]


@primitive(
    name="sum",
    linear="x",
    samples=[
        *reduction_samples(),
        sample(real(0, 2), [0]),
        sample(mask(4)),
        sample(real(3), dtype=DType.float64),
    ],
)
def sum_(
    x: Array, axis: Ints = (), *, dtype: DType = DType.Undefined, keepdim: bool = False
) -> Any:
    """The sum along some axes, or along all if none is listed."""
    if dtype is not DType.Undefined:
        x = x if dtype in COMPLEX else x.real
        x = x.astype(np.float32 if dtype in HALF else dtype.numpy, copy=False)
    return x.sum(reduced_axes(x.ndim, axis), keepdims=keepdim)


@size_rule(sum_)
def _sum_type(x: TensorType, axis: KnownInts, *, dtype: DType, keepdim: bool) -> Type:
    if dtype is DType.Undefined:
        dtype = DType.int64 if x.dtype in (DType.bool, DType.int32) else x.dtype
    return TensorType(reduced_shape(x.shape, axis, keepdim) if axis or keepdim else (), dtype)


@gradient(sum_, "x", without="dtype")
def _sum_gradient(
    x: Shape, out_grad: Value, axis: Value, *, keepdim: bool, reduce_all: bool = False
) -> Value:
    return expand_like(with_reduced_axes(cast(out_grad, x.dtype), x, axis, keepdim, reduce_all), x)


double_gradient(sum_, "grad_x_grad axis -> grad_out", without="reduce_all")


def _terms(x: Value, result: Value, axis: Value, reduce_all: bool = False) -> Value:
    """How many elements of `x` make up each element of `result`."""
    if None in (known := known_ints(axis)):
        return cast(pd.numel(x) // pd.maximum(pd.numel(result), 1), result.dtype)
    return as_float(count(x, reduced_axes(x.ndim, known, reduce_all)), result.dtype)


@composite(linear="x", dtypes={"x": REAL | COMPLEX}, widen=True, samples=reduction_samples())
def mean(x: Value, axis: IntsValue = default(()), *, keepdim: bool = False) -> Value:
    """The mean along some axes, or along all if none is listed."""
    summed = sum_(x, axis, keepdim=keepdim)
    if x.dtype is DType.bool:  # true unless it is 0
        return summed > 0
    return cast(summed / _terms(x, summed, axis), x.dtype)


@gradient(mean, "x")
def _mean_gradient(
    x: Shape, out_grad: Value, axis: Value, *, keepdim: bool, reduce_all: bool = False
) -> Value:
    share = out_grad / _terms(x, out_grad, axis, reduce_all)
    return expand_like(with_reduced_axes(share, x, axis, keepdim, reduce_all), x)


double_gradient(mean, "grad_x_grad axis -> grad_out", without="reduce_all")


@composite(linear="x", dtypes={"x": FLOAT | COMPLEX}, widen=True, samples=[sample(real(2, 3))])
def mean_all(x: Value) -> Value:
    """The mean of all elements."""
    return mean(x, [])


derived_gradient(mean_all, "x out_grad -> x", shape_only="x")
