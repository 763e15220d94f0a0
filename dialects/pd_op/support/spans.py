"""Pooling in NumPy.

A window is a span on each of the last axes, so these are reduced one after the other.
"""

import math
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from irtool.dialects.pd_op.support.windows import Axis
from irtool.ir import Array, Dims, require

NO_MAXIMUM = float(np.finfo(np.float32).min)
"""Paddle's maximum of a window that holds only padding."""


class Spans(NamedTuple):
    """Window i holds the elements from starts[i] up to ends[i], of `size`.

    Neither array ever falls.
    """

    size: int
    starts: Array
    ends: Array
    divisors: Array  # of an average

    def transposed(self) -> "Spans":
        """For each element, the windows that hold it."""
        elements = np.arange(self.size)
        starts = self.ends.searchsorted(elements, "right")
        ends = self.starts.searchsorted(elements, "right")
        return Spans(len(self.starts), starts, ends, ends - starts)

    def table(self) -> tuple[Array, Array]:
        """The elements of each window in a column, and which of those are only filling.

        A short window is filled up by repeating its last element.
        """
        elements = self.starts + np.arange((self.ends - self.starts).max(initial=1))[:, None]
        return np.minimum(elements, self.ends - 1), elements >= self.ends


def regular_spans(axis: Axis, exclusive: bool) -> Spans:
    """As in Paddle, an average that counts padding takes as much of it after as before."""
    first = np.arange(axis.windows) * axis.stride - axis.before
    counted = 0 if exclusive else axis.before
    divisors = np.minimum(first + axis.width, axis.size + counted) - np.maximum(first, -counted)
    return Spans(
        axis.size, first.clip(0, axis.size), (first + axis.width).clip(0, axis.size), divisors
    )


def adaptive_spans(size: int, windows: int) -> Spans:
    edges, parts = np.arange(windows + 1) * size, max(windows, 1)
    starts, ends = edges[:-1] // parts, -(-edges[1:] // parts)
    return Spans(size, starts, ends, ends - starts)


def _outer(combine: np.ufunc, vectors: Sequence[Array]) -> Array:
    grid = vectors[0]
    for vector in vectors[1:]:
        grid = combine.outer(grid, vector)
    return grid


def _sums(x: Array, spans: Sequence[Spans]) -> Array:
    if x.size == 0:
        return np.zeros((*x.shape[:2], *(len(span.starts) for span in spans)), x.dtype)
    for axis, span in enumerate(spans, 2):
        elements, filling = span.table()
        parts = x.take(elements, axis)
        parts[(slice(None),) * axis + (filling,)] = 0
        x = parts.sum(axis)
    return x


def _divisors(spans: Sequence[Spans], dtype: np.dtype[np.floating]) -> Array:
    return _outer(np.multiply, [span.divisors for span in spans]).astype(dtype)


def averages(x: Array, spans: Sequence[Spans]) -> Array:
    return _sums(x, spans) / _divisors(spans, x.dtype)


def averages_adjoint(out_grad: Array, spans: Sequence[Spans]) -> Array:
    return _sums(out_grad / _divisors(spans, out_grad.dtype), [span.transposed() for span in spans])


def _vacant(spans: Sequence[Spans]) -> Array:
    return _outer(np.logical_or, [span.starts == span.ends for span in spans])


def maxima(x: Array, spans: Sequence[Spans]) -> Array:
    vacant = _vacant(spans)
    if x.size == 0:
        return np.full((*x.shape[:2], *vacant.shape), NO_MAXIMUM, x.dtype)
    for axis, span in enumerate(spans, 2):
        # The mode "clip" skips the check of the indices.
        taps = (x.take(elements, axis, mode="clip") for elements in span.table()[0])
        x = reduce(lambda best, tap: np.maximum(best, tap, out=best), taps)
    x[:, :, vacant] = NO_MAXIMUM
    return x


def winners(x: Array, spans: Sequence[Spans]) -> Array:
    """Where the first maximum of each window is in its flattened channel; -1 if the window is all
    padding.
    """
    vacant = _vacant(spans)
    if x.size == 0:
        return np.full((*x.shape[:2], *vacant.shape), -1)
    area = math.prod(x.shape[2:])
    found = np.arange(area, dtype=np.min_scalar_type(-2 * area)).reshape(1, 1, *x.shape[2:])
    # The last axis goes first, so that ties go by rows.
    for axis, span in reversed(list(enumerate(spans, 2))):
        elements = span.table()[0]
        values, places = (
            np.moveaxis(array.take(elements, axis, mode="clip"), axis, 0) for array in (x, found)
        )
        x = values.max(0)
        # Places rise within a window, so the first maximum is the least once the others are pushed
        # out of reach.
        found = (places + ((values != x) & (values == values)) * found.dtype.type(area)).min(0)
    found[:, :, vacant] = -1
    return found


def maxima_adjoint(out_grad: Array, places: Array, shape: Dims) -> Array:
    """Zeros of `shape`, with each element of `out_grad` added at its place in its channel."""
    channels, area = math.prod(shape[:2]), math.prod(shape[2:])
    require(
        places.size == 0 or -1 <= places.min() <= places.max() < area,
        f"the mask must be from -1 to {area - 1}",
    )
    total = np.zeros((channels, area + 1), out_grad.dtype)  # with a column for the place -1
    rows = np.arange(channels).reshape(*shape[:2], *(1,) * (len(shape) - 2)) * (area + 1) + 1
    np.add.at(total.ravel(), (places + rows).ravel(), out_grad.ravel())
    return total[:, 1:].reshape(shape)
