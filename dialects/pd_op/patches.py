"""Convolution in NumPy, and its two adjoints: patches of the image, laid out as a matrix, times the filters.

An image is (batch, channels, *sizes), a filter (features, channels / groups, *widths), and a response
(batch, features, *windows).
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.lib.stride_tricks import as_strided

from irtool.dialects.pd_op.windows import Axis
from irtool.ir import Array, Dims

_BLOCK = 1 << 16
"""How many elements of patches stay in the cache."""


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


def _blocks(patches: Array) -> Iterator[tuple[slice, Array]]:
    """The columns of runs of channels. Writing them all out would be most of a depthwise convolution."""
    rank = patches.ndim // 2 - 1
    matrix = (math.prod(patches.shape[2:-rank]), math.prod(patches.shape[-rank:]))
    step = max(_BLOCK * patches.shape[1] // max(patches.size, 1), 1)
    for block in (slice(start, start + step) for start in range(0, patches.shape[1], step)):
        part = patches[:, block]
        yield block, np.ascontiguousarray(part).reshape(*part.shape[:2], *matrix)


def _depthwise(image: Array, filter: Array, axes: Sequence[Axis]) -> Array:
    first, *rest = axes
    if all(a.stride == 1 for a in axes):
        # With a window at every position of a padded row, a row of the columns is one copy. The extra ones are cut.
        padded = np.ascontiguousarray(_padded(image, [first._replace(windows=first.windows + 1), *rest]))
        rest = [a._replace(windows=size) for a, size in zip(rest, padded.shape[3:])]
    else:
        padded = _padded(image, axes)
    sizes, weights = [a.windows for a in (first, *rest)], _grouped(np.ascontiguousarray(filter), 0, image.shape[1])
    response = np.empty((len(image), *weights.shape[:2], math.prod(sizes)), image.dtype)
    for block, columns in _blocks(_patches(padded, [first, *rest])):
        np.matmul(weights[block], columns, out=response[:, block])
    return np.ascontiguousarray(
        response.reshape(len(image), len(filter), *sizes)[:, :, *(slice(a.windows) for a in axes)]
    )


def _depthwise_image_adjoint(response: Array, filter: Array, axes: Sequence[Axis]) -> Array:
    """For each remainder of a position by the strides, the taps that reach it make a convolution of the response.

    That multiplies padding by the filter, which must therefore be finite.
    """
    image = np.zeros((*response.shape[:2], *(a.size for a in axes)), response.dtype)
    for phase in np.ndindex(*(min(a.stride, a.width) for a in axes)):
        taps = filter[:, :, *(slice(tap, None, a.stride) for tap, a in zip(phase, axes))]
        sources, targets, inverse = [], [], []
        for tap, width, a in zip(phase, taps.shape[2:], axes):
            skipped, start = divmod(tap - a.before, a.stride)
            before = width - 1 + skipped
            sources.append(slice(max(-before, 0), None))
            targets.append(slice(start, None, a.stride))
            size = max(a.windows + min(before, 0), 0)
            inverse.append(Axis(size, width, 1, 1, max(before, 0), 0, len(range(start, a.size, a.stride))))
        image[:, :, *targets] = _depthwise(response[:, :, *sources], np.flip(taps, tuple(range(2, taps.ndim))), inverse)
    return image


def convolve(image: Array, filter: Array, axes: Sequence[Axis], groups: int) -> Array:
    if image.shape[1] == groups:
        return _depthwise(image, filter, axes)
    response: Array = _grouped(filter, 0, groups) @ _columns(image, axes, groups)
    return response.reshape(len(image), len(filter), *(a.windows for a in axes))


def image_adjoint(response: Array, filter: Array, axes: Sequence[Axis], groups: int) -> Array:
    if filter.shape[:2] == (groups, 1) and all(a.dilation == 1 for a in axes) and np.isfinite(filter).all():
        return _depthwise_image_adjoint(response, filter, axes)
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
    rows = _grouped(response, 1, groups)
    if image.shape[1] == groups:
        blocks = _blocks(_patches(_padded(image, axes), axes))
        each: Array = np.concatenate([rows[:, block] @ columns.swapaxes(2, 3) for block, columns in blocks], 1)
    else:
        each = rows @ _columns(image, axes, groups).swapaxes(2, 3)
    total: Array = each if len(each) == 1 else each.sum(0)
    return total.reshape(response.shape[1], image.shape[1] // groups, *(a.width for a in axes))
