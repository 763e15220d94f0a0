"""Pooling the part of a feature map under each box into a fixed grid of bins.

`roi_align` and `psroi_pool` weigh each element by the product of a weight for its row and one for
its column, so their formulas are two matrix products. `roi_pool` gathers each bin's elements.
The formulas work on the whole map for every box; the kernels crop it first.
"""

from typing import Any

from irtool.dialects import pd
from irtool.dialects.pd_op.detection import region_kernels
from irtool.dialects.pd_op.detection.boxes import BOXES, images_of, require_boxes
from irtool.dialects.pd_op.support.arranging import raveled, sliced
from irtool.dialects.pd_op.support.checks import require_rank
from irtool.dialects.pd_op.support.formulas import (
    Size,
    as_float,
    cast,
    full_like,
    reshape_like,
    round_half_away,
    size,
    sizes,
)
from irtool.dialects.pd_op.support.indices import counting, largest, window_elements
from irtool.ir import (
    FLOAT,
    INDEX,
    DType,
    Float32,
    Shape,
    TensorType,
    Type,
    Value,
    composite,
    given,
    gradient,
    kernel,
    real,
    require,
    sample,
    unify,
)
from irtool.ir.ops.precision import widened
from irtool.ir.ops.samples import first_order
from irtool.ir.ops.shapes import agree
from irtool.ir.ops.size_rules import size_rule

_DTYPES = {"x boxes": FLOAT, "boxes_num": INDEX}
_COUNTS = given([1, 1], "int32")


def _edges(boxes: Value, axis: int) -> tuple[Value, Value]:
    """Where each box starts and ends along axis 2 or 3 of the map, as columns."""
    first = 3 - axis
    return sliced(boxes, 1, first, first + 1), sliced(boxes, 1, first + 2, first + 3)


def _across_batch(rows: Value, images: Value, batch: Size) -> Value:
    """From weights [box, bin, row] to weights [box, bin, row of any image]."""
    own = pd.equal(pd.unsqueeze(images, [1, 2, 3]), counting(batch, trailing=1))
    return pd.flatten(pd.where(own, pd.unsqueeze(rows, [2]), 0), start_axis=2, stop_axis=3)


def _aligned_weights(
    x: Value,
    boxes: Value,
    boxes_num: Value | None,
    *,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
) -> tuple[Value, Value]:
    """Along each axis, the mean of the linear interpolations at a bin's sample points."""

    def along(axis: int, bins: int) -> Value:
        start, end = (edge * spatial_scale - 0.5 * aligned for edge in _edges(boxes, axis))
        step = (end - start if aligned else pd.maximum(end - start, 1)) / bins
        points = full_like(step, sampling_ratio) if sampling_ratio > 0 else pd.ceil(step)
        most = largest(points, 0)
        point = counting(sampling_ratio if sampling_ratio > 0 else most, x.dtype, 2)
        share = 1 / pd.maximum(points, 1)
        position = start + step * (counting(bins, x.dtype) + (point + 0.5) * share)
        length = as_float(size(x, axis), x.dtype)
        counts = (point < points) & (position >= -1) & (position <= length)
        position = pd.minimum(pd.maximum(position, 0), length - 1)
        hats = pd.relu(1 - abs(pd.unsqueeze(position, [3]) - counting(size(x, axis), x.dtype)))
        return pd.sum(hats * pd.unsqueeze(pd.where(counts, share, 0), [3]), [0])

    images = images_of(boxes, boxes_num, size(x, 0))
    return _across_batch(along(2, pooled_height), images, size(x, 0)), along(3, pooled_width)


@composite(
    linear="x",
    dtypes=_DTYPES,
    widen=True,
    samples=first_order(sample(real(2, 1, 3, 4), BOXES, _COUNTS, pooled_width=2)),
)
def roi_align(
    x: Value,
    boxes: Value,
    boxes_num: Value | None,
    *,
    pooled_height: int = 1,
    pooled_width: int = 1,
    spatial_scale: Float32 = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Value:
    """The mean of bilinear samples in each bin of each box."""
    rows, columns = _aligned_weights(
        x,
        boxes,
        boxes_num,
        pooled_height=pooled_height,
        pooled_width=pooled_width,
        spatial_scale=spatial_scale,
        sampling_ratio=sampling_ratio,
        aligned=aligned,
    )
    batch, channels, height, width = sizes(x)
    count = size(boxes, 0)
    flat = pd.reshape(pd.transpose(x, perm=[0, 2, 1, 3]), [batch * height, channels * width])
    strips = pd.reshape(rows @ flat, [count, pooled_height * channels, width])
    bins = pd.matmul(strips, columns, transpose_y=True)
    bins = pd.reshape(bins, [count, pooled_height, channels, pooled_width])
    return pd.transpose(bins, perm=[0, 2, 1, 3])


@gradient(roi_align, "x")
def roi_align_grad(
    x: Shape, boxes: Value, boxes_num: Value | None, out_grad: Value, **attributes: Any
) -> Value:
    rows, columns = _aligned_weights(x, boxes, boxes_num, **attributes)
    batch, channels, height, width = sizes(x)
    bins = pd.flatten(pd.transpose(out_grad, perm=[0, 2, 1, 3]), start_axis=1, stop_axis=2)
    rows = pd.flatten(rows, start_axis=0, stop_axis=1)
    strips = pd.reshape(bins @ columns, [size(rows, 0), channels * width])
    flat = pd.matmul(rows, strips, transpose_x=True)
    return pd.transpose(pd.reshape(flat, [batch, height, channels, width]), perm=[0, 2, 1, 3])


def _clipped(edge: Value, length: Size) -> Value:
    return pd.minimum(pd.maximum(cast(edge, DType.int64), 0), length)


def _sensitive_weights(
    x: Value,
    boxes: Value,
    boxes_num: Value | None,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    **_: Any,
) -> tuple[Value, Value]:
    """Even weights in each bin: [row bin, box, row of any image], [box, 1, column bin, column]."""

    def along(axis: int, bins: int) -> Value:
        start, end = map(round_half_away, _edges(boxes, axis))
        start, end = start * spatial_scale, (end + 1) * spatial_scale
        step = pd.maximum(end - start, region_kernels.LEAST_EXTENT) / bins
        index = counting(bins, x.dtype)
        first = pd.unsqueeze(_clipped(pd.floor(index * step + start), size(x, axis)), [2])
        last = pd.unsqueeze(_clipped(pd.ceil((index + 1) * step + start), size(x, axis)), [2])
        element = counting(size(x, axis))
        return pd.where((element >= first) & (element < last), 1 / cast(last - first, x.dtype), 0)

    images = images_of(boxes, boxes_num, size(x, 0))
    rows = _across_batch(along(2, pooled_height), images, size(x, 0))
    return pd.transpose(rows, perm=[1, 0, 2]), pd.unsqueeze(along(3, pooled_width), [1])


@composite(
    linear="x",
    dtypes=_DTYPES,
    widen=True,
    samples=first_order(
        sample(real(2, 4, 3, 4), BOXES, _COUNTS, pooled_width=2, output_channels=2)
    ),
)
def psroi_pool(
    x: Value,
    boxes: Value,
    boxes_num: Value | None,
    *,
    pooled_height: int = 1,
    pooled_width: int = 1,
    output_channels: int = 1,
    spatial_scale: Float32 = 1.0,
) -> Value:
    """The mean of each bin of each box, where every bin reads channels of its own."""
    down, across = pooled_height, pooled_width
    rows, columns = _sensitive_weights(x, boxes, boxes_num, down, across, spatial_scale)
    batch, _, height, width = sizes(x)
    planes = pd.reshape(x, [batch, output_channels, down, across, height, width])
    planes = pd.transpose(planes, perm=[2, 0, 4, 1, 3, 5])
    planes = pd.reshape(planes, [down, batch * height, output_channels * across * width])
    strips = pd.reshape(rows @ planes, [down, size(boxes, 0), output_channels, across, width])
    return pd.transpose(pd.sum(strips * columns, [4]), perm=[1, 2, 0, 3])


@gradient(psroi_pool, "x")
def psroi_pool_grad(
    x: Shape, boxes: Value, boxes_num: Value | None, out_grad: Value, **attributes: Any
) -> Value:
    rows, columns = _sensitive_weights(x, boxes, boxes_num, **attributes)
    batch, _, height, width = sizes(x)
    _, channels, down, across = sizes(out_grad)
    strips = pd.unsqueeze(pd.transpose(out_grad, perm=[2, 0, 1, 3]), [4]) * columns
    planes = pd.matmul(rows, pd.flatten(strips, start_axis=2, stop_axis=4), transpose_x=True)
    planes = pd.reshape(planes, [down, batch, height, channels, across, width])
    return reshape_like(pd.transpose(planes, perm=[1, 3, 0, 4, 2, 5]), x)


def _flat_places(x: Value, boxes: Value, boxes_num: Value | None, places: Value) -> Value:
    """From places [box, channel, row bin, column bin] in a channel, to places in all of x."""
    batch, channels, height, width = sizes(x)
    images = pd.unsqueeze(images_of(boxes, boxes_num, batch), [1, 2, 3])
    planes = images * channels + counting(channels, trailing=2)
    return raveled(planes * (height * width) + cast(pd.maximum(places, 0), DType.int64))


@composite(
    results="out arg_max",
    internal="arg_max",
    dtypes=_DTYPES,
    samples=first_order(sample(real(2, 1, 3, 4), BOXES, _COUNTS, pooled_width=2)),
)
def roi_pool(
    x: Value,
    boxes: Value,
    boxes_num: Value | None,
    *,
    pooled_height: int = 1,
    pooled_width: int = 1,
    spatial_scale: Float32 = 1.0,
) -> tuple[Value, Value]:
    """The maximum of each bin of each box, and its place in the channel. An empty bin has 0, -1."""
    batch, _, height, width = sizes(x)
    wide = widened(boxes)

    def along(axis: int, bins: int) -> tuple[Value, Value]:
        """The elements [box, bin, element], and whether each bin has any. Paddle uses float32."""
        start, end = (round_half_away(edge * spatial_scale) for edge in _edges(wide, axis))
        start, end = cast(start, DType.float32), cast(end, DType.float32)
        step, index = pd.maximum(end - start + 1, 1) / bins, counting(bins, DType.float32)
        first = _clipped(pd.floor(index * step) + start, size(x, axis))
        last = _clipped(pd.ceil((index + 1) * step) + start, size(x, axis))
        return pd.maximum(window_elements(first, last), 0), last > first

    (rows, has_rows), (columns, has_columns) = along(2, pooled_height), along(3, pooled_width)
    places = pd.unsqueeze(rows, [2, 4]) * width + pd.unsqueeze(columns, [1, 3])
    places = pd.flatten(places, start_axis=3, stop_axis=4)
    images = pd.unsqueeze(images_of(boxes, boxes_num, batch), [1, 2, 3])
    pixels = pd.flatten(pd.transpose(x, perm=[0, 2, 3, 1]), start_axis=0, stop_axis=2)
    candidates = pd.gather_nd(pixels, pd.unsqueeze(images * (height * width) + places, [4]))
    winners = pd.take_along_axis(places, pd.argmax(candidates, 3, dtype=DType.int64), axis=3)
    winners = pd.transpose(winners, perm=[0, 3, 1, 2])
    out = pd.gather(raveled(x), _flat_places(x, boxes, boxes_num, winners), 0)
    occupied = pd.unsqueeze(has_rows, [1, 3]) & pd.unsqueeze(has_columns, [1, 2])
    return pd.where(occupied, reshape_like(out, winners), 0), pd.where(occupied, winners, -1)


@gradient(roi_pool, "x")
def _roi_pool_gradient(
    x: Shape, boxes: Shape, boxes_num: Value | None, arg_max: Value, out_grad: Value
) -> Value:
    places = _flat_places(x, boxes, boxes_num, arg_max)
    values = raveled(pd.where(arg_max < 0, 0, out_grad))
    return reshape_like(pd.index_add(raveled(full_like(x, 0)), places, values), x)


@size_rule(roi_align)
def _pooled_type(
    x: TensorType, boxes: TensorType, boxes_num: TensorType | None, **attributes: Any
) -> TensorType:
    require_rank(x, 4)
    require_boxes(boxes, "boxes")
    unify([1] if boxes_num is None else boxes_num.shape, x.shape[:1], "the numbers of images")
    bins = attributes["pooled_height"], attributes["pooled_width"]
    require(min(bins) > 0, f"the pooled sizes {list(bins)} must be positive")
    return x.like([boxes.shape[0], x.shape[1], *bins])


@size_rule(psroi_pool)
def _psroi_pool_type(
    x: TensorType, boxes: TensorType, boxes_num: TensorType | None, **attributes: Any
) -> Type:
    count, channels, down, across = _pooled_type(x, boxes, boxes_num, **attributes).shape
    needed = attributes["output_channels"] * down * across
    require(agree(channels, needed), f"x has {channels} channels, but the bins need {needed}")
    return x.like([count, attributes["output_channels"], down, across])


@size_rule(roi_pool)
def _roi_pool_type(
    x: TensorType, boxes: TensorType, boxes_num: TensorType | None, **attributes: Any
) -> tuple[Type, Type]:
    out = _pooled_type(x, boxes, boxes_num, **attributes)
    return out, out.astype(DType.int64)


kernel(roi_align)(region_kernels.align)
kernel(roi_align_grad)(region_kernels.align_adjoint)
kernel(psroi_pool)(region_kernels.sensitive_means)
kernel(psroi_pool_grad)(region_kernels.sensitive_means_adjoint)
kernel(roi_pool)(region_kernels.maxima)
