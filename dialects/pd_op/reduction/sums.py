"""Sums and means."""

from typing import Any

import numpy as np

from irtool.dialects import pd
from irtool.dialects.pd_op.support.blocks import reduction
from irtool.dialects.pd_op.support.formulas import as_float, cast, count, expand_like
from irtool.dialects.pd_op.support.reductions import (
    reduced_axes,
    reduced_shape,
    reduction_axes,
    reduction_samples,
    with_reduced_axes,
)
from irtool.ir import (
    FLOAT,
    HALF,
    INDEX,
    INTEGER,
    REAL,
    Array,
    DType,
    Ints,
    IntsValue,
    KnownInts,
    Operation,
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
    primitive,
    real,
    sample,
)
from irtool.ir.analysis.axes import AXIS_RULES
from irtool.ir.analysis.flops import FLOP_RULES, one_for_each
from irtool.ir.core.signature import default
from irtool.ir.core.types import COMPLEX
from irtool.ir.interpreter.ufuncs import Stage, ufunc_stages
from irtool.ir.ops.size_rules import size_rule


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
    return reduction(np.add, x, reduced_axes(x.ndim, axis), keepdim)


@size_rule(sum_)
def _sum_type(x: TensorType, axis: KnownInts, *, dtype: DType, keepdim: bool) -> Type:
    if dtype is DType.Undefined:
        dtype = DType.int64 if x.dtype in (DType.bool, DType.int32) else x.dtype
    return TensorType(reduced_shape(x.shape, axis, keepdim) if axis or keepdim else (), dtype)


@ufunc_stages(sum_)
def _sum_stages(axis: list[int], *, dtype: DType, keepdim: bool, op: Operation) -> list[Stage]:
    """The sum of a matrix's rows. NumPy adds those one by one, so blocks lose no digits."""
    dims = op.data_operands[0].tensor.dims or ()
    if len(dims) != 2 or dims[1] < 2 or axis not in ([0], [-2]):
        return []
    return [Stage(lambda x, out: x.sum(0, out=out, keepdims=keepdim), cut=(True,), sums=True)]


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
    terms = cast(x, DType.int64) if x.dtype in INTEGER - INDEX else x  # a narrow sum would wrap
    summed = sum_(terms, axis, keepdim=keepdim)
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


AXIS_RULES.add(pd.sum, reduction_axes("sum"))
FLOP_RULES.define(pd.sum)(one_for_each("x"))
