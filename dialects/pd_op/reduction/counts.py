"""Counting elements by value, and finding their places in a sorted list."""

import math

import numpy as np

from irtool.dialects import pd
from irtool.dialects.pd_op.support.addressing import never_negative
from irtool.dialects.pd_op.support.arranging import raveled
from irtool.dialects.pd_op.support.blocks import row_blocks, selected
from irtool.dialects.pd_op.support.checks import require_rank
from irtool.dialects.pd_op.support.formulas import (
    Size,
    as_scalar,
    cast,
    filled,
    full_like,
    reshape_like,
    scalar,
    size,
)
from irtool.dialects.pd_op.support.indices import largest
from irtool.dialects.pd_op.support.loops import doubling
from irtool.ir import (
    FLOAT,
    HALF,
    INDEX,
    INTEGER,
    NUMERIC,
    Array,
    DType,
    Float32,
    Int64,
    IntValue,
    Value,
    composite,
    given,
    kernel,
    real,
    require,
    sample,
    unify,
)
from irtool.ir.core.signature import default
from irtool.ir.core.traits import MisprintedDtype


def _tally(bins: Value, weights: Value, length: Size) -> Value:
    return pd.index_add(filled([length], 0, weights.dtype), bins, weights, axis=0)


@composite(
    dtypes={"x": INDEX},
    traits=[MisprintedDtype()],  # Paddle declares the dtype of integer weights
    samples=[
        sample(given([1, 3, 1], "int32"), None, 6),
        sample(given([2, 0, 2]), real(3), 0),
        sample(given([], "int64"), None, 2),
    ],
)
def bincount(x: Value, weights: Value | None = None, minlength: IntValue = default(0)) -> Value:
    """How often each of 0, 1, ... occurs in x, or the sum of the weights of its occurrences."""
    require_rank(x, 1)
    length = pd.maximum(largest(x, -1) + 1, as_scalar(minlength, DType.int64))
    if weights is None:
        weights = full_like(x, 1, DType.int64)
    elif weights.dtype not in FLOAT:
        weights = cast(weights, DType.float64)
    return _tally(never_negative(x, length), weights, length)


def _histogram_range(x: Value, low: float, high: float) -> tuple[Value, Value]:
    if x.dtype in INTEGER:
        low, high = int(low), int(high)
    require(low <= high, f"min is {low}, which is above max, {high}")
    require(math.isfinite(high - low), "min and max must be finite")
    if low < high:
        return scalar(low, x.dtype), scalar(high, x.dtype)
    if x.dtype in FLOAT:  # NaNs take no part in the range
        missing = pd.isnan(x)
        largest_number = pd.max(pd.where(missing, -math.inf, x))
        x = pd.where(missing, pd.where(pd.all(missing), 0, largest_number), x)
    # The first element, or else a zero, is repeated so that an empty x has extremes.
    first = pd.slice(pd.concat([x, filled([1], 0, x.dtype)]), [0], [1], axes=[0])
    padded = pd.concat([x, first])
    lowest, highest = pd.min(padded), pd.max(padded)
    margin = cast(pd.equal(lowest, highest), x.dtype)
    return lowest - margin, highest + margin


@composite(
    dtypes={"input": NUMERIC},
    lacks={"derivative": "it counts, and weighs in float32"},
    samples=[
        sample(given([[1.0, 2.5], [2.5, 4.0]]), None, bins=3),
        sample(given([1, 2, 2, 4]), None, bins=4, min=1.0, max=3.0, density=True),
        sample(given([2.0, 2.0]), given([0.5, 1.0]), bins=3),
    ],
)
def histogram(
    input: Value,
    weight: Value | None = None,
    *,
    bins: Int64 = 100,
    min: Float32 = 0.0,
    max: Float32 = 0.0,
    density: bool = False,
) -> Value:
    """Counts in equal bins from min to max. If those are equal, the bins span the input."""
    require(bins > 0, f"there must be a bin, but bins is {bins}")
    x = raveled(input)
    if x.dtype not in (DType.float32, DType.float64):
        x = cast(x, DType.float32 if x.dtype in HALF else DType.int64)
    low, high = _histogram_range(x, min, max)
    inside = (x >= low) & (x <= high)
    scaled = pd.where(inside, x - low, 0) * bins
    place = scaled / (high - low) if x.dtype in FLOAT else scaled // (high - low)
    chosen = cast(place, DType.int64)
    weights = cast(inside, DType.int64)
    if weight is not None:
        unify(input.shape, weight.shape, "the shapes of the input and of the weights")
        weights = pd.where(inside, cast(raveled(weight), DType.float32), 0)
    counts = _tally(pd.minimum(chosen, bins - 1), weights, bins)
    if not density:
        return counts
    counts = cast(counts, DType.float32)
    return counts / (pd.sum(counts) * (cast(high - low, DType.float32) / bins))


@composite(
    dtypes={"sorted_sequence": NUMERIC, "values": NUMERIC},
    samples=[
        sample(given([-1.0, 0.5, 0.5, 2.0]), given([[0.5, 3.0], [-2.0, 1.0]])),
        sample(given([[1, 2], [3, 3]]), given([[2], [3]]), out_int32=True, right=True),
    ],
)
def searchsorted(
    sorted_sequence: Value, values: Value, *, out_int32: bool = False, right: bool = False
) -> Value:
    """Where each value would go in a sorted last axis: before its equals, or else after them."""
    require(sorted_sequence.ndim, "the sequence must have an axis")
    if sorted_sequence.ndim > 1:
        unify(sorted_sequence.shape[:-1], values.shape[:-1], "the leading sizes of the operands")
    sought = raveled(values) if sorted_sequence.ndim == 1 else values
    common = values.dtype if values.dtype is sorted_sequence.dtype else DType.float64
    sequence, sought = cast(sorted_sequence, common), cast(sought, common)
    length = size(sequence, -1)

    def bisect(_: Size, low: Value, high: Value) -> list[Value]:
        middle = (low + high) // 2
        probe = pd.take_along_axis(sequence, pd.minimum(middle, length - 1), axis=-1)
        beyond = (probe <= sought if right else probe < sought) | pd.isnan(sought)
        beyond = beyond & (low < high)
        return [pd.where(beyond, middle + 1, low), pd.where(beyond, high, middle)]

    start = full_like(sought, 0, DType.int64)
    places, _ = doubling(length + 1, bisect, start, start + length)
    return cast(reshape_like(places, values), DType.int32 if out_int32 else DType.int64)


@kernel(searchsorted)
def _searchsorted_kernel(sorted_sequence: Array, values: Array, *, right: bool) -> Array:
    """The body's bisection. NumPy's takes one sequence, and differs if that is not sorted."""
    *leading, length = sorted_sequence.shape
    if leading:
        unify(tuple(leading), values.shape[:-1], "the leading sizes of the operands")
    common = values.dtype if values.dtype == sorted_sequence.dtype else np.float64
    sequences, sought = (x.astype(common, copy=False).ravel() for x in (sorted_sequence, values))
    width = values.shape[-1] if leading else values.size
    is_beyond = np.less_equal if right else np.less
    places = np.empty(values.size, np.intp)
    for block in row_blocks(values.size, 1):
        starts = np.arange(*block.indices(values.size)) // width * length
        low, high = starts.copy(), starts + length
        for _ in range(length.bit_length()):
            middle = (low + high) >> 1
            beyond = is_beyond(sequences.take(middle, mode="clip"), sought[block]) & (low < high)
            low, high = selected(beyond, middle + 1, low), selected(beyond, high, middle)
        places[block] = np.where(np.isnan(sought[block]), length, low - starts)
    return places.reshape(values.shape)
