"""Elements chosen by their place in sorted order: the k-th, the median and the mode.

Each op finds indices with a stable `argsort` and then reads x at them. NaN sorts last.
"""

from typing import Literal

import numpy as np

from irtool.dialects import pd
from irtool.dialects.builtin import unpack
from irtool.dialects.pd_op.support.addressing import take_along_axis_adjoint
from irtool.dialects.pd_op.support.arranging import as_lines, from_lines
from irtool.dialects.pd_op.support.formulas import cast, filled, widened_dtype
from irtool.dialects.pd_op.support.indices import positions
from irtool.dialects.pd_op.support.ranking import leading
from irtool.dialects.pd_op.support.reductions import reduced_axes, reduced_shape
from irtool.ir import (
    FLOAT,
    NUMERIC,
    Array,
    Dims,
    DType,
    Int64,
    IntArray,
    Shape,
    Value,
    composite,
    given,
    gradient,
    kernel,
    real,
    require,
    sample,
)

Average = Literal["avg", "min"]


def _with_kept_axes(y: Value, axes: Dims, keepdim: bool) -> Value:
    return pd.unsqueeze(y, axes) if keepdim and axes else y


def _as_column(y: Value, axes: Dims, keepdim: bool) -> Value:
    """A result of a reduction, in a shape that broadcasts against the lines."""
    return pd.unsqueeze(pd.squeeze(y, axes) if keepdim and axes else y, [-1])


def _take(lines: Value, indices: Value) -> Value:
    return pd.take_along_axis(lines, indices, axis=-1)


def _order(lines: Value) -> Value:
    require(lines.shape[-1] != 0, "there are no elements along the axis that is reduced")
    order: Value = pd.argsort.all(lines)[1]
    return order


def _chosen(lines: Value, column: Value, axes: Dims, keepdim: bool) -> tuple[Value, Value]:
    """The element of each line at the index in `column`, and that index."""
    out, indices = pd.squeeze(_take(lines, column), [-1]), pd.squeeze(column, [-1])
    return _with_kept_axes(out, axes, keepdim), _with_kept_axes(indices, axes, keepdim)


def _chosen_gradient(
    x: Shape, indices: Value, out_grad: Value, *, axis: int, keepdim: bool
) -> Value:
    return take_along_axis_adjoint(x, indices, out_grad, axis, keepdim)


@composite(
    results="out indices",
    dtypes={"x": NUMERIC},
    samples=[sample(real(2, 3), k=2), sample(real(3, 2), axis=0, keepdim=True), sample(real())],
)
def kthvalue(
    x: Value, *, k: Int64 = 1, axis: int = -1, keepdim: bool = False
) -> tuple[Value, Value]:
    """The k-th smallest element along an axis, counted from 1, and its index."""
    axes = reduced_axes(x.ndim, (axis,))
    lines = as_lines(x, axes)
    length = lines.shape[-1]
    require(k >= 1 and (length == -1 or k <= length), f"k is {k}, but the axis has size {length}")
    column = pd.gather(_order(lines), filled([1], k - 1, DType.int64), lines.ndim - 1)
    return _chosen(lines, column, axes, keepdim)


@kernel(kthvalue)
def _kthvalue_kernel(x: Array, *, k: int, axis: int, keepdim: bool) -> tuple[Array, Array]:
    lines = np.moveaxis(np.atleast_1d(x), axis, -1)
    length = lines.shape[-1]
    require(k <= length, f"k is {k}, but the axis has size {length}")
    rows = lines.reshape(-1, length)
    _, tied = leading(rows, k, descending=False)
    indices = np.flatnonzero(tied)[np.count_nonzero(tied, axis=1).cumsum() - 1] % length
    shape = reduced_shape(x.shape, (axis,), keepdim)
    return rows[np.arange(len(rows)), indices].reshape(shape), indices.reshape(shape)


@composite(
    results="out indices",
    dtypes={"x": NUMERIC},
    samples=[
        sample(real(3, 2), axis=0, keepdim=True),
        sample(given([[2, 2, 1, 1, 3], [3, 1, 3, 3, 1]])),
    ],
)
def mode(x: Value, *, axis: int = -1, keepdim: bool = False) -> tuple[Value, Value]:
    """The smallest of the most frequent elements along an axis, and its last index."""
    axes = reduced_axes(x.ndim, (axis,))
    lines = as_lines(x, axes)
    order = _order(lines)
    ordered, place = _take(lines, order), positions(lines, -1)
    continues = pd.equal(ordered, pd.roll(ordered, [1], axis=[-1]))
    run_start = pd.cummax(pd.where(continues, 0, place), axis=-1)
    longest_end = pd.argmax(place - run_start, -1, keepdims=True)
    return _chosen(lines, _take(order, longest_end), axes, keepdim)


for _op in (kthvalue, mode):
    gradient(_op, "x")(_chosen_gradient)


def _median_indices(lines: Value, skip_nan: bool) -> Value:
    """The indices of the two middle elements of each line. They are equal for an odd count."""
    missing = pd.isnan(lines)
    present = pd.sum(cast(~missing, DType.int64), [-1], keepdim=True)
    ranks = pd.concat([pd.maximum(present - 1, 0) // 2, present // 2], -1)
    if not skip_nan:  # the first NaN is the median
        ranks = pd.where(pd.any(missing, axis=[-1], keepdim=True), present, ranks)
    return _take(_order(lines), ranks)


def _average(middle: Value) -> Value:
    lower, upper = unpack(pd.unstack(middle, axis=-1, num=2))
    if middle.dtype in FLOAT:
        return lower * 0.5 + upper * 0.5
    total = lower + upper
    return (total + cast(total < 0, total.dtype)) // 2  # towards zero


def _median_gradient(
    x: Value, out: Value, medians: Value, out_grad: Value, *, axis: Dims, keepdim: bool, mode: str
) -> Value:
    """As in Paddle, all elements that equal the median share, except for "min" along given axes."""
    axes = reduced_axes(x.ndim, axis)
    lines = as_lines(x, axes)
    median, cotangent = (_as_column(y, axes, keepdim) for y in (out, out_grad))
    picked = unpack(pd.unstack(medians, axis=-1, num=2)) if mode == "avg" else [medians]
    place = positions(lines, -1)
    dtype = widened_dtype(x.dtype)  # half precision cannot count the ties
    hits = [cast(pd.equal(place, _as_column(p, axes, keepdim)), dtype) for p in picked]
    weights = (hits[0] + hits[1]) * 0.5 if mode == "avg" else hits[0]
    if mode == "avg" or not axis:
        tied = cast(pd.equal(lines, median) | (pd.isnan(lines) & pd.isnan(median)), dtype)
        ties = pd.sum(tied, [-1], keepdim=True)
        weights = pd.where(ties > 0, tied / pd.maximum(ties, 1), weights)
    shares = pd.where(weights > 0, weights * cast(cotangent, dtype), 0)
    return from_lines(cast(shares, x.dtype), x, axes)


def _define_median(name: str, doc: str, *, skip_nan: bool) -> None:
    def median(
        x: Value, *, axis: IntArray = (), keepdim: bool = True, mode: Average = "avg"
    ) -> tuple[Value, Value]:
        axes = reduced_axes(x.ndim, axis)
        lines = as_lines(x, axes)
        indices = _median_indices(lines, skip_nan)
        middle = _take(lines, indices)
        if skip_nan:
            indices = pd.where(pd.all(pd.isnan(lines), axis=[-1], keepdim=True), -1, indices)
        if mode == "avg":
            out = _average(middle)
        else:
            out, indices = (unpack(pd.unstack(v, axis=-1, num=2))[0] for v in (middle, indices))
        return _with_kept_axes(out, axes, keepdim), _with_kept_axes(indices, axes, keepdim)

    samples = [
        sample(real(2, 2), axis=[0], keepdim=False),
        sample(real(2, 1, 2), axis=[0, -1], mode="min"),
        sample(real(3)),
        sample(given([-2, 4, -1, -5]), keepdim=False),
    ]
    definition = composite(
        median, name=name, doc=doc, results="out medians", dtypes={"x": NUMERIC}, samples=samples
    )
    gradient(definition, "x")(_median_gradient)


_define_median(
    "median",
    "The mean or the lower of the two middle elements along some axes, and their indices.",
    skip_nan=False,
)
_define_median("nanmedian", "`median` of the elements that are not NaN.", skip_nan=True)
