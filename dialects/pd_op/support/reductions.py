"""What reductions share: their axes, shapes and samples, and idioms for their rules."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from irtool.dialects import pd
from irtool.dialects.pd_op.support.formulas import cast, detach
from irtool.ir import (
    Array,
    Dims,
    KnownInts,
    Operation,
    Value,
    known_ints,
    normal_axes,
    real,
    sample,
)
from irtool.ir.analysis.axes import AxisMap, Reduction, own_labels, without_axes
from irtool.ir.ops.precision import widened
from irtool.ir.ops.samples import Sample
from irtool.ir.ops.shapes import all_numbers

_BLAS_ROW = 1024
"""BLAS sums a row faster than NumPy does, and up to this length as accurately."""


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


def attains(x: Value, extreme: Value) -> Value:
    """Where an extreme came from. If it is NaN, that is every NaN."""
    return pd.equal(x, extreme) | pd.isnan(x)


def divided_by_count(x: Value, terms: Value) -> Value:
    """x over a tensor of integers, which may be too large for half precision."""
    wide = widened(x)
    return cast(wide / cast(terms, wide.dtype), x.dtype)


def sums_along(x: Array, axis: int | None) -> Any:
    """The sums along an axis, which is kept."""
    along_rows = axis in (-1, x.ndim - 1) and x.ndim > 1 and x.flags.c_contiguous
    if along_rows and 0 < x.shape[-1] <= _BLAS_ROW and x.dtype.kind == "f":
        sums = x.reshape(-1, x.shape[-1]) @ np.ones(x.shape[-1], x.dtype)
        return sums.reshape(*x.shape[:-1], 1)
    return x.sum(axis, keepdims=True)


def reduction_samples() -> list[Sample]:
    """For a reduction whose axes are an operand or an attribute called `axis`."""
    cases = [((2, 3), [], False), ((2, 3, 2), [-1, 0], True), ((3, 2), [1], False), ((), [], False)]
    return [sample(real(*shape), axis=axis, keepdim=keepdim) for shape, axis, keepdim in cases]


def reduction_axes(reduction: Reduction) -> Callable[..., AxisMap]:
    """The axis rule of an op whose pieces combine by `reduction`."""

    def rule(x: Value, axis: KnownInts, keepdim: bool, op: Operation) -> AxisMap:
        everything = not axis or op.params.get("reduce_all")
        axes = tuple(range(x.ndim)) if everything else normal_axes(axis, x.ndim)
        result = own_labels(x, axes) if keepdim else without_axes(own_labels(x), axes)
        arguments = {"axis": axes or (0,)}
        return AxisMap(
            {"x": own_labels(x)},
            [result],
            reduction,
            axis_arguments=arguments,
            any_rank=not op.params.get("reduce_all"),
        )

    return rule
