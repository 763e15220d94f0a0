"""Checked indices and scatters in NumPy, for the kernels of the ops that take indices."""

from collections.abc import Sequence

import numpy as np

from irtool.ir import Array, Dims, product, require, writeable


def checked(index: Array, length: int, *, negative: bool = True) -> Array:
    """Indices into an axis, counted from the front.

    NumPy would not say which one is out of range.
    """
    low, high = int(index.min(initial=0)), int(index.max(initial=-1))
    require(low >= (-length if negative else 0), f"index {low} is out of range for size {length}")
    require(high < length, f"index {high} is out of range for size {length}")
    index = index.astype(np.intp, copy=False)
    return np.where(index < 0, index + length, index) if low < 0 else index


def offsets(shape: Dims, indices: Sequence[Array]) -> Array:
    """Where the elements of x[indices] lie in the flattened x.

    `ufunc.at` is fast only with one such index.
    """
    found = np.zeros((), np.intp)
    for index, length in zip(indices, shape):
        found = found * length + checked(index, length)
    block = shape[len(indices) :]
    if not block:
        return found
    within = np.arange(product(block)).reshape(block)
    return np.add.outer(found * product(block), within)


def scattered(x: Array, places: Array, values: Array, ufunc: np.ufunc | None = None) -> Array:
    """x, with values merged into it at flat offsets.

    Without a ufunc they are assigned, and the last one wins.
    """
    flat, updates = writeable(x).reshape(-1), np.broadcast_to(values, places.shape).ravel()
    if ufunc is None:
        flat[places.ravel()] = updates
    else:
        ufunc.at(flat, places.ravel(), updates)
    return flat.reshape(x.shape)
