"""Convolution in NumPy and its two adjoints, as a matrix of patches times the filters.

An image is (batch, channels, *sizes), a filter (features, channels / groups, *widths), and a
response (batch, features, *windows).
"""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.lib.stride_tricks import as_strided

from irtool.dialects.pd_op.support.windows import Axis
from irtool.ir import Array, Dims

_BLOCK = 1 << 17
"""How many elements of patches stay in the cache."""


def _frame(axes: Sequence[Axis]) -> tuple[Dims, tuple[slice, ...]]:
    """The sizes of an image with all the padding that windows reach, and its place in that."""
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
    within = (n * a.dilation for n, a in zip(steps, axes))
    between = (n * a.stride for n, a in zip(steps, axes))
    return as_strided(padded, shape, (*padded.strides[:2], *within, *between))


def folded(patches: Array, axes: Sequence[Axis]) -> Array:
    """The image that is the sum of patches (batch, channels, *widths, *windows)."""
    sizes, inside = _frame(axes)
    padded = np.zeros((*patches.shape[:2], *sizes), patches.dtype)
    targets = _patches(padded, axes)
    for tap in np.ndindex(*(a.width for a in axes)):
        target = targets[:, :, *tap]
        target += patches[:, :, *tap]
    return padded[inside]


def _is_pointwise(axes: Sequence[Axis]) -> bool:
    return all(a.width == a.stride == 1 and a.before == 0 and a.windows == a.size for a in axes)


def _copied(patches: Array) -> Array:
    """Short rows are copied faster if NumPy takes each for one element."""
    if patches.size and patches.strides[-1] == patches.itemsize:
        return patches.view(f"V{patches.shape[-1] * patches.itemsize}").copy().view(patches.dtype)
    return patches.copy()


def _columns(image: Array, axes: Sequence[Axis], groups: int) -> Array:
    """For each group, a matrix with one patch in each column."""
    patches = image if _is_pointwise(axes) else _copied(_patches(_padded(image, axes), axes))
    rows = image.shape[1] // groups * math.prod(a.width for a in axes)
    return patches.reshape(len(image), groups, rows, math.prod(a.windows for a in axes))


def _grouped(array: Array, axis: int, groups: int) -> Array:
    """A matrix for each group of the features, which are on `axis`."""
    return array.reshape(
        *array.shape[:axis], groups, array.shape[axis] // groups, math.prod(array.shape[axis + 1 :])
    )


def _blocks(image: Array, axes: Sequence[Axis], sizes: Dims) -> Iterator[tuple[slice, Array]]:
    """The columns of runs of channels, padded to `sizes`.

    Each run reuses the memory of the last, which is cached.
    """
    batch, channels = image.shape[:2]
    matrix = (math.prod(a.width for a in axes), math.prod(a.windows for a in axes))
    step = min(_BLOCK // max(batch * math.prod(matrix), 1) + 1, channels)
    padded = np.zeros((batch, step, *sizes), image.dtype)
    columns = np.empty((batch, step, *matrix), image.dtype)
    inside, patches = padded[_frame(axes)[1]], _patches(padded, axes)
    unrolled = columns.reshape(patches.shape)
    for start in range(0, channels, step):
        count = min(step, channels - start)
        inside[:, :count] = image[:, start : start + count]
        unrolled[:, :count] = patches[:, :count]
        yield slice(start, start + count), columns[:, :count]


def _depthwise(image: Array, filter: Array, axes: Sequence[Axis], out: Array) -> None:
    first, *rest = axes
    sizes = _frame(axes)[0]
    if all(a.stride == 1 and a.windows for a in axes):
        # With a window at every position of a padded row, a row of the columns is one copy. The
        # extra windows run over into a further row of padding, and are cut.
        rest = [a._replace(windows=size) for a, size in zip(rest, sizes[1:])]
        sizes = (sizes[0] + 1, *sizes[1:])
    weights = _grouped(np.ascontiguousarray(filter), 0, image.shape[1])
    windows, kept = [a.windows for a in (first, *rest)], [slice(a.windows) for a in axes]
    targets = out.reshape(len(out), *weights.shape[:2], *out.shape[2:])
    for block, columns in _blocks(image, [first, *rest], sizes):
        response = weights[block] @ columns
        targets[:, block] = response.reshape(*response.shape[:3], *windows)[:, :, :, *kept]


def _depthwise_image_adjoint(response: Array, filter: Array, axes: Sequence[Axis]) -> Array:
    """A convolution of the response for each remainder of a position by the strides.

    Each has the taps that reach such positions. It multiplies padding by the filter, which must
    therefore be finite.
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
            inverse.append(
                Axis(size, width, 1, 1, max(before, 0), 0, len(range(start, a.size, a.stride)))
            )
        _depthwise(
            response[:, :, *sources],
            np.flip(taps, tuple(range(2, taps.ndim))),
            inverse,
            image[:, :, *targets],
        )
    return image


def convolve(image: Array, filter: Array, axes: Sequence[Axis], groups: int) -> Array:
    response = np.empty((len(image), len(filter), *(a.windows for a in axes)), image.dtype)
    if image.shape[1] == groups:
        _depthwise(image, filter, axes, response)
        return response
    weights, out = _grouped(filter, 0, groups), _grouped(response, 1, groups)
    if _is_pointwise(axes) or not response.size or filter.size > _BLOCK:
        np.matmul(weights, _columns(image, axes, groups), out=out)
        return response
    # Small filters are cheap to pack again, so go by bands of rows whose patches stay in the cache.
    patches, row = _patches(_padded(image, axes), axes), math.prod(response.shape[3:])
    depth = weights.shape[-1]
    step = max(_BLOCK * 2 // (max(depth, 1) * groups * row), 1)
    samples = max(step // axes[0].windows, 1)
    for sample, start in itertools.product(
        range(0, len(image), samples), range(0, axes[0].windows, step)
    ):
        band = _copied(
            patches[sample : sample + samples, :, *(slice(None),) * len(axes), start : start + step]
        )
        target = out[sample : sample + samples, :, :, start * row : (start + step) * row]
        np.matmul(weights, band.reshape(len(band), groups, depth, target.shape[-1]), out=target)
    return response


def image_adjoint(response: Array, filter: Array, axes: Sequence[Axis], groups: int) -> Array:
    is_depthwise = filter.shape[:2] == (groups, 1)
    if is_depthwise and all(a.dilation == 1 for a in axes) and np.isfinite(filter).all():
        return _depthwise_image_adjoint(response, filter, axes)
    leading = len(response), filter.shape[1] * groups
    columns: Array = _grouped(filter, 0, groups).swapaxes(1, 2) @ _grouped(response, 1, groups)
    if _is_pointwise(axes):
        return columns.reshape(*leading, *response.shape[2:])
    return folded(columns.reshape(*leading, *filter.shape[2:], *response.shape[2:]), axes)


def _abreast(matrices: Array) -> Array:
    """Those of a batch side by side, so that the sum over the batch is part of one product."""
    batch, groups, rows, columns = matrices.shape
    return matrices.transpose(1, 2, 0, 3).reshape(groups, rows, batch * columns)


def filter_adjoint(image: Array, response: Array, axes: Sequence[Axis], groups: int) -> Array:
    rows = _grouped(response, 1, groups)
    if image.shape[1] == groups:
        blocks = _blocks(image, axes, _frame(axes)[0])
        products = [rows[:, block] @ columns.swapaxes(2, 3) for block, columns in blocks]
        total: Array = np.concatenate(products, 1).sum(0)
    else:
        total = _abreast(rows) @ _abreast(_columns(image, axes, groups)).swapaxes(1, 2)
    return total.reshape(response.shape[1], image.shape[1] // groups, *(a.width for a in axes))
