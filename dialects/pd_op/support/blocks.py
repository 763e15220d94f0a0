"""Fast NumPy idioms for kernels.

NumPy is quick on long, contiguous runs that are in the cache. It is slow where a formula's
temporaries leave the cache, where it branches on each element, and where its inner loop is short.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from irtool.ir import Array, Dims

BLOCK = 1 << 16
"""Elements at a time, so that the temporaries of a long formula stay in the cache."""
FEW = 1 << 11
"""On fewer elements than this, the cost of NumPy is in its calls, and the plainest call is best."""
SHORT_ROW = 32
"""Up to this length, NumPy takes longer to start on a row than to reduce it."""
_WIDE_SLICE = 256
"""From this size, one call for each slice beats `accumulate`, which walks one line at a time."""
_PAIRED = 1 << 14
"""From this size, running sums of two rows at once repay the copies that pair the rows."""


def row_blocks(rows: int, width: int) -> Iterator[slice]:
    """Runs of rows that have about `BLOCK` elements."""
    step = max(BLOCK // max(width, 1), 1)
    return (slice(start, start + step) for start in range(0, rows, step))


def blockwise(function: Callable[..., Any], x: Array, *others: Array) -> Array:
    """An elementwise function of arrays of one shape and dtype. A donated x takes the result.

    The function gets a block of each, and `out`, which may be that of x. If it returns `out`, that
    saves a copy.
    """
    flat, rest = x.ravel(), [other.ravel() for other in others]
    out = flat if flat.flags.writeable else np.empty_like(flat)
    for block in row_blocks(x.size, 1):
        out[block] = function(flat[block], *(other[block] for other in rest), out=out[block])
    return out.reshape(x.shape)


def selected(condition: Array, x: Array, y: Array) -> Array:
    """`np.where` for x and y of one dtype, as y ^ ((x ^ y) * condition) on their bits.

    That has no branch to mispredict.
    """
    if condition.size < FEW or x.itemsize > np.dtype(np.int64).itemsize:
        return np.where(condition, x, y)
    bits = np.dtype(f"i{x.itemsize}")
    shape = np.broadcast(condition, x, y).shape
    if y.shape == shape and not condition.any():  # as most guards in formulas are
        return y
    out = np.empty(shape, bits)
    first, second = x.view(bits), y.view(bits)
    if second.size == 1 and not second.item():
        np.multiply(first, condition, out=out)
    elif first.size == 1 and not first.item():
        np.multiply(second, ~condition, out=out)
    else:
        np.bitwise_xor(first, second, out=out)
        out *= condition
        out ^= second
    return out.view(x.dtype)


def polynomial(coefficients: Sequence[float], x: Any) -> Any:
    """By Horner's rule, of a value or in one array. The highest power comes first."""
    first, second, *rest = coefficients
    total = x + second if first == 1 else x * first + second
    for coefficient in rest:
        total *= x
        total += coefficient
    return total


def reduction(ufunc: np.ufunc, x: Array, axes: Dims, keepdim: bool, **options: Any) -> Any:
    """`ufunc.reduce` along some axes, which are in order. Short rows become columns first."""
    kept = x.ndim - len(axes)
    along_rows = x.size >= FEW and axes[:1] == (kept,)
    if not (along_rows and 1 < (width := math.prod(x.shape[kept:])) <= SHORT_ROW):
        return ufunc.reduce(x, axes, keepdims=keepdim, **options)
    rows = x.reshape(-1, width)
    parts = [ufunc.reduce(rows[block].T.copy(), **options) for block in row_blocks(*rows.shape)]
    return np.concatenate(parts).reshape(x.shape[:kept] + (1,) * (len(axes) * keepdim))


def _add_rows_in_pairs(source: Array, target: Array) -> None:
    """The running sums of the rows of a matrix, with the same bits as those of `accumulate`.

    There each sum waits for the last, and a complex sum takes no longer than a real one.
    """
    dtype = np.promote_types(source.dtype, np.complex64)
    for block in row_blocks(len(source) // 2, 2 * source.shape[1]):
        pairs = source[:-1:2][block].astype(dtype)
        pairs.imag = source[1::2][block]
        np.add.accumulate(pairs, 1, out=pairs)
        target[:-1:2][block], target[1::2][block] = pairs.real, pairs.imag
    if len(source) % 2:
        np.add.accumulate(source[-1], out=target[-1])


def scanned(ufunc: np.ufunc, x: Array, axis: int, exclusive: bool, reverse: bool) -> Array:
    """`ufunc.accumulate`. With `exclusive`, an element leaves itself out."""
    result, shape = np.empty(x.shape, x.dtype), x.shape or (1,)
    axis %= len(shape)
    before, after = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
    source, target = (
        array.reshape(before, shape[axis], after)[:, :: -1 if reverse else 1]
        for array in (x, result)
    )
    if exclusive:
        target[:, :1] = ufunc.identity
        source, target = source[:, :-1], target[:, 1:]
    long_rows = after == 1 and shape[axis] > SHORT_ROW
    if long_rows and ufunc is np.add and x.dtype.kind == "f" and x.size >= _PAIRED:
        _add_rows_in_pairs(source[:, :, 0], target[:, :, 0])
    elif long_rows or before * after < _WIDE_SLICE:
        ufunc.accumulate(source, 1, x.dtype, target)
    else:
        target[:, :1] = source[:, :1]
        for index in range(1, source.shape[1]):
            ufunc(target[:, index - 1], source[:, index], out=target[:, index])
    return result
