"""Pooling in NumPy.

A window is a span on each of the last axes, so these are reduced one after the other.
"""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from irtool.dialects.pd_op.support.blocks import SHORT_ROW, row_blocks
from irtool.dialects.pd_op.support.windows import Axis
from irtool.ir import Array, Dims, require

NO_MAXIMUM = float(np.finfo(np.float32).min)
"""Paddle's maximum of a window that holds only padding."""
_SLIGHT_OVERLAP = 3
"""If an element is in at most so many windows on average, reducing whole windows is faster."""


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
    # Along the last axis each element is moved alone, so that is done where the array is smallest.
    grows = len(spans[-1].starts) > spans[-1].size
    for axis, span in list(enumerate(spans, 2))[:: -1 if grows else 1]:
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


def place_dtype(area: int) -> np.dtype[Any]:
    """The narrowest dtype for `first_maxima`, which puts a place out of reach by adding `area`."""
    return np.min_scalar_type(-2 * area - 1)


def first_maxima(values: Array, places: Array, axis: int, area: int) -> tuple[Array, Array]:
    """The maxima along an axis, and of the places that hold each, the least."""
    best = values.max(axis, keepdims=True)
    loses = values != best
    if np.isnan(best).any():
        loses &= values == values
    return best.squeeze(axis), (loses * places.dtype.type(area) + places).min(axis)


def _window_elements(spans: Sequence[Spans], dtype: np.dtype[Any]) -> Array:
    """[element, window]: where the elements of each window are in a flattened channel."""
    table = np.zeros((1, 1), dtype)
    for span in spans:
        elements = span.table()[0].astype(dtype)
        grid = table[:, None, :, None] * span.size + elements[:, None]
        table = grid.reshape(len(table) * len(elements), -1)
    return table


def _window_maxima(channels: Array, table: Array) -> tuple[Array, Array]:
    """`first_maxima` of the windows in a table, for each flattened channel."""
    runs = [channels[run] for run in row_blocks(len(channels), table.size)]
    if len(table) <= SHORT_ROW:
        elements, area = table.astype(np.intp), channels.shape[1]
        parts = [first_maxima(run.take(elements, 1, mode="clip"), table, 1, area) for run in runs]
        best, places = map(np.concatenate, zip(*parts))
        return best, places
    windows = table.T.astype(np.intp, order="C")
    firsts = np.concatenate([run.take(windows, 1, mode="clip").argmax(2) for run in runs])
    places = windows[np.arange(len(windows)), firsts]
    return np.take_along_axis(channels, places.clip(0), 1), places


def winners(x: Array, spans: Sequence[Spans]) -> tuple[Array, Array]:
    """The first maximum of each window, and where it is in its flattened channel.

    That place is -1 if the window is all padding.
    """
    vacant = _vacant(spans)
    shape = (*x.shape[:2], *vacant.shape)
    if x.size == 0 or vacant.size == 0:
        return np.full(shape, NO_MAXIMUM, x.dtype), np.full(shape, -1)
    area = math.prod(x.shape[2:])
    dtype = place_dtype(area)
    if math.prod(span.table()[0].size for span in spans) <= _SLIGHT_OVERLAP * area:
        x, found = _window_maxima(x.reshape(-1, area), _window_elements(spans, dtype))
        x, found = x.reshape(shape), found.reshape(shape)
    else:
        found = np.arange(area, dtype=dtype).reshape(1, 1, *x.shape[2:])
        # The last axis goes first, so that ties go by rows.
        for axis, span in reversed(list(enumerate(spans, 2))):
            values, places = (
                array.take(span.table()[0], axis, mode="clip") for array in (x, found)
            )
            x, found = first_maxima(values, places, axis, area)
    x[:, :, vacant], found[:, :, vacant] = NO_MAXIMUM, -1
    return x, found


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
