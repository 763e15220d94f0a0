"""Checked indices and scatters in NumPy, for the kernels of the ops that take indices."""

from collections.abc import Sequence

import numpy as np

from irtool.dialects.pd_op.support.blocks import FEW, row_blocks
from irtool.ir import Array, Dims, product, require, writeable

_LONG_SLICE = 32
"""From this size, sorting out the slices costs less than an offset for each element."""


def checked(index: Array, length: int, *, negative: bool = True) -> Array:
    """Indices into an axis, counted from the front.

    NumPy would not say which one is out of range.
    """
    if index.dtype == np.intp and index.view(np.uintp).max(initial=0) < length:
        return index  # one pass suffices, since a negative index has turned into a huge one
    low, high = int(index.min(initial=0)), int(index.max(initial=-1))
    require(low >= (-length if negative else 0), f"index {low} is out of range for size {length}")
    require(high < length, f"index {high} is out of range for size {length}")
    index = index.astype(np.intp, copy=False)
    return np.where(index < 0, index + length, index) if low < 0 else index


def offsets(shape: Dims, indices: Sequence[Array]) -> Array:
    """Where the elements of x[indices] lie in the flattened x.

    `ufunc.at` is fast only with one such index.
    """
    found = checked(indices[0], shape[0]) if indices else np.zeros((), np.intp)
    for index, length in zip(indices[1:], shape[1:]):
        found = found * length + checked(index, length)
    return _elements(found, shape[len(indices) :])


def _elements(slices: Array, block: Dims) -> Array:
    """The offsets of the elements of some slices, which have the shape `block`."""
    if not block:
        return slices
    within = np.arange(product(block)).reshape(block)
    found: Array = np.add.outer(slices * product(block), within)
    return found


def scattered(x: Array, places: Array, values: Array, ufunc: np.ufunc | None = None) -> Array:
    """x, with values merged into it at flat offsets.

    Without a ufunc they are assigned, and the last one wins.
    """
    flat, updates = writeable(x).reshape(-1), np.broadcast_to(values, places.shape).reshape(-1)
    if ufunc is None:
        flat[places.ravel()] = updates
    else:
        ufunc.at(flat, places.ravel(), updates)
    return flat.reshape(x.shape)


def scattered_slices(
    x: Array, indices: Sequence[Array], values: Array, ufunc: np.ufunc | None = None
) -> Array:
    """`scattered` into x[indices]. Long slices are merged whole, in the same order."""
    outer, block = x.shape[: len(indices)], x.shape[len(indices) :]
    places, width = offsets(outer, indices), product(block)
    if width < _LONG_SLICE or places.size * width < FEW:
        return scattered(x, _elements(places, block), values, ufunc)
    rows, targets = np.broadcast_to(values, places.shape + block).reshape(-1, width), places.ravel()
    if ufunc is None:
        table = writeable(x).reshape(-1, width)
        table[targets] = rows
        return table.reshape(x.shape)
    turns = _turns(targets)
    if (turns.max() + 1) * FEW > rows.size:  # a few places get most of the slices
        return scattered(x, _elements(places, block), values, ufunc)
    table = writeable(x).reshape(-1, width)
    for chosen in np.split(_stable_order(turns), np.bincount(turns).cumsum()[:-1]):
        for run in row_blocks(len(chosen), width):
            at = targets[chosen[run]]
            table[at] = ufunc(table.take(at, 0), rows.take(chosen[run], 0))
    return table.reshape(x.shape)


def _stable_order(keys: Array) -> Array:
    """`argsort` of integers from 0 on. `sort` is several times as fast, so each takes its index."""
    bits = len(keys).bit_length()
    order: Array = np.sort(keys << bits | np.arange(len(keys))) & ((1 << bits) - 1)
    return order


def _turns(targets: Array) -> Array:
    """For each target, how many equal ones come before it."""
    order, places = _stable_order(targets), np.arange(len(targets))
    firsts = np.maximum.accumulate(places * (np.diff(targets[order], prepend=-1) != 0))
    turns = np.empty_like(places)
    turns[order] = places - firsts
    return turns
