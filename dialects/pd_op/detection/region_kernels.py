"""NumPy kernels for pooling under boxes. They read only the elements that a box covers."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from irtool.dialects.pd_op.support.blocks import row_blocks
from irtool.dialects.pd_op.support.spans import first_maxima, place_dtype
from irtool.ir import Array, ArrayShape, Dims, require, unify

LEAST_EXTENT = 0.1
"""In `psroi_pool`, Paddle takes a box that is smaller, or inside out, to be of this size."""


def box_counts(boxes_num: Array | None, total: int) -> Array:
    """How many of all the boxes each image has. With no counts, there is one image."""
    counts = np.array([total]) if boxes_num is None else boxes_num
    adds_up = counts.sum() == total and counts.min(initial=0) >= 0
    require(adds_up, f"the counts {counts.tolist()} do not add up to the {total} boxes")
    return counts


def _images(boxes: Array, boxes_num: Array | None) -> Array:
    counts = box_counts(boxes_num, len(boxes))
    require(np.isfinite(boxes).all(), "a box is not finite")
    return np.repeat(np.arange(len(counts)), counts)


def _weights(
    start: Array, end: Array, bins: int, length: int, sampling_ratio: int, aligned: bool
) -> Iterator[tuple[slice, Array]]:
    """For each box, the elements that it reads along one axis, and their weights in each bin."""
    step = (end - start if aligned else np.maximum(end - start, 1))[:, None, None] / bins
    points = np.full_like(step, sampling_ratio) if sampling_ratio > 0 else np.ceil(step)
    point = np.arange(int(points.max(initial=0)), dtype=step.dtype)
    share = 1 / np.maximum(points, 1)
    index = np.arange(bins, dtype=step.dtype)[:, None]
    position = start[:, None, None] + step * (index + (point + 0.5) * share)
    counts = (point < points) & (position >= -1) & (position <= length)
    box, bin_, _ = np.nonzero(counts)
    position, share = position[counts].clip(0, length - 1), share[box, 0, 0]
    below = position.astype(np.intp)
    weights = np.zeros((len(step), bins, length + 1), step.dtype)
    np.add.at(weights, (box, bin_, below), (below + 1 - position) * share)
    np.add.at(weights, (box, bin_, below + 1), (position - below) * share)
    read = np.count_nonzero(weights[:, :, :length], axis=1) > 0
    firsts, lasts = read.argmax(1), length - read[:, ::-1].argmax(1)
    for weight, first, last in zip(weights, firsts, np.where(read.any(1), lasts, 0)):
        yield slice(first, last), weight[:, first:last]


def _crops(
    shape: Dims, boxes: Array, boxes_num: Array | None, **attributes: Any
) -> Iterator[tuple[tuple[Any, slice, slice], Array, Array]]:
    """For each box, its part of the map, and the weights of that part's rows and columns."""
    images = _images(boxes, boxes_num)
    sampling = attributes["sampling_ratio"], attributes["aligned"]
    left, top, right, bottom = boxes.T * attributes["spatial_scale"] - 0.5 * attributes["aligned"]
    down = _weights(top, bottom, attributes["pooled_height"], shape[2], *sampling)
    across = _weights(left, right, attributes["pooled_width"], shape[3], *sampling)
    for image, (rows, row_weights), (columns, column_weights) in zip(images, down, across):
        yield (image, rows, columns), row_weights, column_weights


def _channels_last(x: Array) -> Array:
    return np.ascontiguousarray(x.transpose(0, 2, 3, 1))


def align(x: Array, boxes: Array, boxes_num: Array | None, **attributes: Any) -> Array:
    pixels, bins = _channels_last(x), (attributes["pooled_height"], attributes["pooled_width"])
    out = np.empty((len(boxes), *bins, x.shape[1]), x.dtype)
    for found, (part, rows, columns) in zip(out, _crops(x.shape, boxes, boxes_num, **attributes)):
        crop = pixels[part]
        height, width, channels = crop.shape
        strips = rows @ crop.reshape(height, width * channels)
        np.matmul(columns, strips.reshape(len(rows), width, channels), out=found)
    return out.transpose(0, 3, 1, 2)


def _require_cotangent(out_grad: Array, boxes: int, channels: int, **attributes: Any) -> None:
    pooled = boxes, channels, attributes["pooled_height"], attributes["pooled_width"]
    unify(out_grad.shape, pooled, "the shapes of the cotangent and the result")


def align_adjoint(
    x: ArrayShape, boxes: Array, boxes_num: Array | None, out_grad: Array, **attributes: Any
) -> Array:
    batch, channels, height, width = x.shape
    _require_cotangent(out_grad, len(boxes), channels, **attributes)
    pixels = np.zeros((batch, height, width, channels), out_grad.dtype)
    crops = _crops(x.shape, boxes, boxes_num, **attributes)
    for bins, (part, rows, columns) in zip(_channels_last(out_grad), crops):
        crop = pixels[part]
        strips = (columns.T @ bins).reshape(len(rows), crop.shape[1] * channels)
        crop += (rows.T @ strips).reshape(crop.shape)
    return pixels.transpose(0, 3, 1, 2)


def _rounded(x: Array) -> Array:
    whole = np.trunc(x)
    rounded: Array = whole + np.trunc((x - whole) * 2)
    return rounded


def _runs(lengths: Array) -> tuple[Array, Array]:
    """For runs that lie end to end, the run of each element, and its index in that."""
    run = np.repeat(np.arange(lengths.size), lengths)
    return run, np.arange(run.size) - (lengths.cumsum() - lengths)[run]


def _sensitive_terms(
    x: Array,
    boxes: Array,
    boxes_num: Array | None,
    *,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    **_: Any,
) -> Iterator[tuple[Array, Array, Array]]:
    """The terms of the means of the first output channel, for a few boxes at a time.

    Each has its bin, its place in the flattened x, and its divisor.
    """
    _batch, channels, height, width = x.shape
    images, (left, top, right, bottom) = _images(boxes, boxes_num), _rounded(boxes.T[:, :, None])

    def along(start: Array, end: Array, bins: int, length: int) -> tuple[Array, Array]:
        start, end = start * spatial_scale, (end + 1) * spatial_scale
        step = np.maximum(end - start, LEAST_EXTENT) / bins
        edges = np.arange(bins + 1, dtype=boxes.dtype) * step + start
        first = np.floor(edges[:, :-1]).clip(0, length).astype(np.intp)
        return first, np.ceil(edges[:, 1:]).clip(0, length).astype(np.intp) - first

    row, tall = (part[:, :, None] for part in along(top, bottom, pooled_height, height))
    column, wide = (part[:, None] for part in along(left, right, pooled_width, width))
    own_channel = np.arange(pooled_height * pooled_width).reshape(pooled_height, pooled_width)
    corners = ((images[:, None, None] * channels + own_channel) * height + row) * width + column
    areas = tall * wide
    corners, wide = corners.ravel(), np.broadcast_to(wide, areas.shape).ravel()
    for block in row_blocks(len(boxes), areas.sum((1, 2)).max(initial=0)):
        bins, index = _runs(areas[block].ravel())
        bins += block.start * own_channel.size
        down, across = np.divmod(index, wide[bins])
        yield bins, corners[bins] + down * width + across, areas.take(bins).astype(boxes.dtype)


def sensitive_means(x: Array, boxes: Array, boxes_num: Array | None, **attributes: Any) -> Array:
    pooled = attributes["pooled_height"], attributes["pooled_width"]
    means = np.zeros((attributes["output_channels"], len(boxes), *pooled), x.dtype)
    flat, stride = x.ravel(), math.prod((*pooled, *x.shape[2:]))
    for bins, places, divisors in _sensitive_terms(x, boxes, boxes_num, **attributes):
        for channel, total in enumerate(means):
            np.add.at(total.ravel(), bins, flat[channel * stride :].take(places) / divisors)
    return means.swapaxes(0, 1)


def sensitive_means_adjoint(
    x: ArrayShape, boxes: Array, boxes_num: Array | None, out_grad: Array, **attributes: Any
) -> Array:
    _require_cotangent(out_grad, len(boxes), attributes["output_channels"], **attributes)
    cotangents = np.ascontiguousarray(out_grad.swapaxes(0, 1))
    flat, stride = np.zeros(x.size, out_grad.dtype), math.prod((*out_grad.shape[2:], *x.shape[2:]))
    for bins, places, divisors in _sensitive_terms(x, boxes, boxes_num, **attributes):
        for channel, cotangent in enumerate(cotangents):
            np.add.at(flat[channel * stride :], places, cotangent.take(bins) / divisors)
    return flat.reshape(x.shape)


def _bins(start: Array, end: Array, bins: int, length: int) -> Iterator[tuple[Array, Array]]:
    """For each box, the elements [bin, element] along one axis, and whether each bin has any."""
    step = np.maximum(end - start + 1, 1)[:, None] / bins
    index = np.arange(bins, dtype=np.float32)
    firsts = (np.floor(index * step) + start[:, None]).clip(0, length).astype(np.intp)
    lasts = (np.ceil((index + 1) * step) + start[:, None]).clip(0, length).astype(np.intp)
    widths = (lasts - firsts).max(1, initial=1)
    elements = firsts[:, :, None] + np.arange(widths.max(initial=1))
    elements = np.minimum(elements, lasts[:, :, None] - 1).clip(0)
    for own, width, occupied in zip(elements, widths, lasts > firsts):
        yield own[:, :width], occupied


def maxima(
    x: Array,
    boxes: Array,
    boxes_num: Array | None,
    *,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
) -> tuple[Array, Array]:
    batch, channels, height, width = x.shape
    images = _images(boxes, boxes_num)
    left, top, right, bottom = _rounded(boxes.T * spatial_scale).astype(np.float32)
    area = height * width
    dtype = place_dtype(area)
    pixels = _channels_last(x).reshape(batch, area, channels)
    out = np.zeros((len(boxes), pooled_height, pooled_width, channels), x.dtype)
    arg_max = np.full(out.shape, -1, np.int32)
    down = _bins(top, bottom, pooled_height, height)
    across = _bins(left, right, pooled_width, width)
    for box, ((rows, has_rows), (columns, has_columns)) in enumerate(zip(down, across)):
        occupied = has_rows[:, None] & has_columns
        places = rows[:, None, :, None] * width + columns[:, None, :]
        places = places.reshape(*occupied.shape, -1)[occupied]
        candidates = pixels[images[box]].take(places.T, 0)
        marks = places.T.astype(dtype)[:, :, None]
        out[box, occupied], arg_max[box, occupied] = first_maxima(candidates, marks, 0, area)
    return out.transpose(0, 3, 1, 2), arg_max.transpose(0, 3, 1, 2).copy()
