"""Convolutions, and their gradients as further convolutions and matrix products."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from irtool.dialects import pd
from irtool.tools.backends.onnx.convert import rule
from irtool.tools.backends.onnx.graph import Graph
from irtool.tools.backends.onnx.rules.windows import (
    Axis,
    at_least,
    channels_first,
    in_layout,
    numbers_in,
    padded,
    window_axes,
)
from irtool.tools.backends.onnx.tensor import END, Size, Tensor

_MAX_UNROLLED_TAPS = 64


def _conv(
    x: Tensor, filter: Tensor, before: Sequence[Size], after: Sequence[Size], **attributes: Any
) -> Tensor:
    """Padding that is known and not negative is an attribute of the node."""
    pads = numbers_in([*before, *after])
    if pads is not None and min(pads) >= 0:
        return x.graph.Conv(x, filter, pads=pads, **attributes)
    return x.graph.Conv(padded(x, before, after), filter, **attributes)


def _steps(axes: Sequence[Axis]) -> dict[str, list[int]]:
    return {"strides": [a.stride for a in axes], "dilations": [a.dilation for a in axes]}


@rule(pd.conv2d, pd.conv3d)
def _convolution(
    input: Tensor, filter: Tensor, *, groups: int, data_format: str, **named: Any
) -> Tensor:
    x = channels_first(input, data_format)
    axes = window_axes(x.sizes()[2:], filter.sizes()[2:], **named)
    # A lone window may overhang the padding, which the runtime does not allow.
    after = [a.after if _surely_fits(a) else at_least(a.overhang, 0) for a in axes]
    out = _conv(x, filter, [a.before for a in axes], after, group=groups, **_steps(axes))
    return in_layout(out, x.ndim, data_format)


def _surely_fits(axis: Axis) -> bool:
    """Whether a window fits into any size that gives a result."""
    if axis.stride == 1:
        return True
    size = axis.size if isinstance(axis.size, int) else 1
    known = numbers_in([axis.before, axis.after, axis.width])
    if known is None:
        return False
    before, after, width = known
    return size + before + after > (width - 1) * axis.dilation


@rule(pd.conv2d_grad, pd.conv3d_grad)
def _convolution_gradient(
    input: Tensor,
    filter: Tensor,
    out_grad: Tensor,
    *,
    wanted: Sequence[bool],
    groups: int,
    data_format: str,
    **named: Any,
) -> tuple[Tensor | None, Tensor | None]:
    x, seed = channels_first(input, data_format), channels_first(out_grad, data_format)
    axes = window_axes(x.sizes()[2:], filter.sizes()[2:], **named)
    image = filter_grad = None
    if wanted[0]:
        image = in_layout(_image_gradient(seed, filter, axes, groups), x.ndim, data_format)
    if wanted[1]:
        filter_grad = _filter_gradient(x, seed, axes, groups).reshape(filter.sizes())
    return image, filter_grad


def _image_gradient(seed: Tensor, filter: Tensor, axes: Sequence[Axis], groups: int) -> Tensor:
    graph, rank = seed.graph, len(axes)
    if any(axis.stride != 1 for axis in axes):
        whole = graph.ConvTranspose(seed, filter, group=groups, **_steps(axes))
        return padded(whole, [-a.before for a in axes], [-a.overhang for a in axes])
    # A plain convolution is faster: its filter is mirrored, and exchanges the two kinds of channel.
    outs, ins, *widths = filter.sizes()
    grouped = filter.reshape([groups, outs // groups, ins, *widths])
    exchanged = grouped.transpose([0, 2, 1, *range(3, 3 + rank)])
    mirrored = exchanged.reshape([groups * ins, outs // groups, *widths])
    if numbers_in(widths) != [1] * rank:
        spatial = list(range(2, 2 + rank))
        mirrored = graph.Slice(mirrored, [-1] * rank, [-END] * rank, spatial, [-1] * rank)
    before = [(a.width - 1) * a.dilation - a.before for a in axes]
    after = [(a.width - 1) * a.dilation - a.after for a in axes]
    return _conv(seed, mirrored, before, after, group=groups, **_steps(axes))


def _filter_gradient(x: Tensor, seed: Tensor, axes: Sequence[Axis], groups: int) -> Tensor:
    """Its elements in order, in any shape. The batch is summed over, like the places of windows."""
    graph, rank = x.graph, len(axes)
    batch, channels = x.size(0), x.size(1)
    swap = [1, 0, *range(2, 2 + rank)]
    image = padded(x, [a.before for a in axes], [a.overhang for a in axes])
    reaches = [a.reach for a in axes]
    widths = numbers_in([a.width for a in axes])
    if widths is None or math.prod(widths) > _MAX_UNROLLED_TAPS:
        # The seed is the filter of a convolution whose strides and dilations are exchanged.
        grouped = image.reshape([batch, groups, channels // groups, *reaches])
        stacked = grouped.transpose([2, 1, 0, *range(3, 3 + rank)])
        found = graph.Conv(
            stacked.reshape([channels // groups, groups * batch, *reaches]),
            seed.transpose(swap),
            group=groups,
            strides=[a.dilation for a in axes],
            dilations=[a.stride for a in axes],
        )
        return found.transpose(swap)
    places = batch
    for axis in axes:
        places = places * axis.windows
    rows = seed.transpose(swap).reshape([groups, seed.size(1) // groups, places])
    image = image.transpose(swap)
    taps = []
    for tap in itertools.product(*map(range, widths)):
        columns = _at_tap(graph, image, axes, tap).reshape([groups, channels // groups, places])
        taps.append(graph.MatMul(rows, columns.transpose([0, 2, 1])).reshape([1, -1]))
    return graph.Concat(*taps, axis=0).transpose([1, 0])


def _at_tap(graph: Graph, image: Tensor, axes: Sequence[Axis], tap: Sequence[int]) -> Tensor:
    """What one element of the filter meets in each window of a padded image."""
    starts = [k * a.dilation for k, a in zip(tap, axes)]
    ends = [start + a.windows * a.stride - (a.stride - 1) for start, a in zip(starts, axes)]
    spatial = list(range(2, 2 + len(axes)))
    return graph.Slice(image, starts, graph.vector(ends), spatial, [a.stride for a in axes])
