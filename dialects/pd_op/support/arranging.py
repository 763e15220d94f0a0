"""Idioms for formulas that reorder, merge, add or cut axes."""

from collections.abc import Sequence

import numpy as np

from irtool.dialects import pd
from irtool.dialects.pd_op.support.formulas import Size, full_like, size, sizes
from irtool.ir import Value, same_shape

TO_THE_END = 2**31 - 1
"""How Paddle writes the open bound of a slice."""


def raveled(x: Value) -> Value:
    return x if x.ndim == 1 else pd.flatten(x, start_axis=0, stop_axis=-1)


def permuted(x: Value, perm: Sequence[int]) -> Value:
    return x if list(perm) == sorted(perm) else pd.transpose(x, perm=perm)


def unpermuted(x: Value, perm: Sequence[int]) -> Value:
    """The inverse of `permuted`."""
    return permuted(x, np.argsort(perm).tolist())


def other_axes(ndim: int, axes: Sequence[int]) -> list[int]:
    return [axis for axis in range(ndim) if axis not in axes]


def moved_to_front(x: Value, axes: Sequence[int]) -> Value:
    return permuted(x, [*axes, *other_axes(x.ndim, axes)])


def slices_as_rows(x: Value, axis: int) -> Value:
    """A matrix with one row for each slice along an axis."""
    moved = moved_to_front(x, [axis])
    return as_column(moved) if x.ndim == 1 else pd.flatten(moved, start_axis=1, stop_axis=-1)


def as_lines(x: Value, axes: Sequence[int]) -> Value:
    """x with some axes merged into one last axis. A tensor of rank 0 becomes one line."""
    if not x.ndim:
        return raveled(x)
    kept = other_axes(x.ndim, axes)
    moved = permuted(x, [*kept, *axes])
    return moved if len(axes) == 1 else pd.flatten(moved, start_axis=len(kept), stop_axis=-1)


def from_lines(lines: Value, x: Value, axes: Sequence[int]) -> Value:
    """The inverse of `as_lines`."""
    perm = [*other_axes(x.ndim, axes), *axes]
    moved = lines if len(axes) == 1 else pd.reshape(lines, [size(x, axis) for axis in perm])
    return unpermuted(moved, perm)


def as_row(vectors: Value) -> Value:
    return pd.unsqueeze(vectors, [-2])


def as_column(vectors: Value) -> Value:
    return pd.unsqueeze(vectors, [-1])


def with_trailing_axes(x: Value, count: int) -> Value:
    """x, followed by so many axes of size 1."""
    return pd.unsqueeze(x, range(x.ndim, x.ndim + count)) if count else x


def sliced(x: Value, axis: int, start: Size, end: Size | None = None) -> Value:
    """x[start:end] along one axis."""
    if end is None:
        end = size(x, axis)
    if (start, end) == (0, x.shape[axis]):
        return x
    return pd.slice(x, [start], [end], axes=[axis % x.ndim])


def entry(x: Value, axis: int, index: int) -> Value:
    """x[index] along one axis, which is dropped."""
    axis %= x.ndim
    return pd.slice(x, [index], [index + 1], axes=[axis], infer_flags=[1], decrease_axis=[axis])


def corner(x: Value, part: Value) -> Value:
    """The start of `x`, in the shape of `part`."""
    return x if same_shape(x, part) else pd.slice(x, [0] * x.ndim, sizes(part), axes=range(x.ndim))


def uncorner(part: Value, x: Value) -> Value:
    """The adjoint of `corner`."""
    if same_shape(part, x):
        return part
    return pd.set_value_with_tensor(
        full_like(x, 0), part, [0] * x.ndim, sizes(part), [1] * x.ndim, axes=range(x.ndim)
    )
