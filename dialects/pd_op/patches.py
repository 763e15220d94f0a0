"""Convolution in NumPy, and its two adjoints: patches of the image, laid out as a matrix, times the filters.

An image is (batch, channels, *sizes), a filter (features, channels / groups, *widths), and a response
(batch, features, *windows).
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import as_strided

from irtool.dialects.pd_op.windows import Axis
from irtool.ir import Array, Dims


def _frame(axes: Sequence[Axis]) -> tuple[Dims, tuple[slice, ...]]:
    """The sizes of an image with all the padding that windows reach, and the place of the image in that."""
    sizes = tuple(max(a.before + a.size, (a.windows - 1) * a.stride + a.extent) for a in axes)
    return sizes, (slice(None), slice(None), *(slice(a.before, a.before + a.size) for a in axes))


def _padded(image: Array, axes: Sequence[Axis]) -> Array:
    sizes, inside = _frame(axes)
    if sizes == image.shape[2:]:
        return image
    padded = np.zeros((*image.shape[:2], *sizes), image.dtype)
    padded[inside] = image
    return padded


def _patches(padded: Array, axes: Sequence[Axis]) -> Array:
    """A view of shape (batch, channels, *widths, *windows)."""
    steps = padded.strides[2:]
    shape = (*padded.shape[:2], *(a.width for a in axes), *(a.windows for a in axes))
    within, between = (n * a.dilation for n, a in zip(steps, axes)), (n * a.stride for n, a in zip(steps, axes))
    return as_strided(padded, shape, (*padded.strides[:2], *within, *between))


def _is_pointwise(axes: Sequence[Axis]) -> bool:
    return all(a.width == a.stride == 1 and a.before == 0 and a.windows == a.size for a in axes)


def _columns(image: Array, axes: Sequence[Axis], groups: int) -> Array:
    """For each group, a matrix with one patch in each column."""
    patches = image if _is_pointwise(axes) else _patches(_padded(image, axes), axes)
    rows = image.shape[1] // groups * math.prod(a.width for a in axes)
    return patches.reshape(len(image), groups, rows, math.prod(a.windows for a in axes))


def _grouped(array: Array, axis: int, groups: int) -> Array:
    """A matrix for each group of the features, which are on `axis`."""
    return array.reshape(*array.shape[:axis], groups, array.shape[axis] // groups, math.prod(array.shape[axis + 1 :]))


def convolve(image: Array, filter: Array, axes: Sequence[Axis], groups: int) -> Array:
    response: Array = _grouped(filter, 0, groups) @ _columns(image, axes, groups)
    return response.reshape(len(image), len(filter), *(a.windows for a in axes))


def image_adjoint(response: Array, filter: Array, axes: Sequence[Axis], groups: int) -> Array:
    leading, widths = (len(response), filter.shape[1] * groups), filter.shape[2:]
    columns: Array = _grouped(filter, 0, groups).swapaxes(1, 2) @ _grouped(response, 1, groups)
    if _is_pointwise(axes):
        return columns.reshape(*leading, *response.shape[2:])
    sizes, inside = _frame(axes)
    padded = np.zeros((*leading, *sizes), columns.dtype)
    targets, columns = _patches(padded, axes), columns.reshape(*leading, *widths, *response.shape[2:])
    for tap in np.ndindex(widths):
        target = targets[:, :, *tap]
        target += columns[:, :, *tap]
    return padded[inside]


def filter_adjoint(image: Array, response: Array, axes: Sequence[Axis], groups: int) -> Array:
    each: Array = _grouped(response, 1, groups) @ _columns(image, axes, groups).swapaxes(2, 3)
    total: Array = each if len(each) == 1 else each.sum(0)
    return total.reshape(response.shape[1], image.shape[1] // groups, *(a.width for a in axes))
