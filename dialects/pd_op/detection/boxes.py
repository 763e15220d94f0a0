"""Making, coding and routing boxes. A box is (left, top, right, bottom) along the last axis."""

import itertools
import math
from collections.abc import Sequence
from typing import Literal

from irtool.dialects import pd
from irtool.dialects.pd_op.support.arranging import entry, raveled, sliced
from irtool.dialects.pd_op.support.formulas import Size, as_float, as_size, cast, size
from irtool.dialects.pd_op.support.indices import counting
from irtool.ir import (
    FLOAT,
    INDEX,
    DType,
    Float32,
    Shape,
    TensorType,
    Value,
    composite,
    given,
    positive,
    real,
    require,
    sample,
    unify,
)
from irtool.ir.ops.samples import first_order

Float32s = tuple[Float32, ...]
BOXES = given([[0.3, 0.6, 2.9, 2.2], [1.2, 0.1, 3.1, 1.7]])


def require_boxes(boxes: Value | TensorType, name: str, rank: int = 2) -> None:
    expected = [-1] * (rank - 1) + [4]
    unify(boxes.shape, expected, f"the shape of '{name}' and that of boxes")


def halves(boxes: Value) -> list[Value]:
    """The two pairs (x, y) of each box."""
    return [sliced(boxes, boxes.ndim - 1, start, start + 2) for start in (0, 2)]


def table(rows: Sequence[Sequence[float]], dtype: DType) -> Value:
    values = list(itertools.chain(*rows))
    return pd.assign_value(shape=[len(rows), len(rows[0])], dtype=dtype, values=values)


def pair(x: Size, y: Size, dtype: DType) -> Value:
    return pd.stack([as_float(x, dtype), as_float(y, dtype)])


def cells(height: Size, width: Size, dtype: DType) -> Value:
    """The (x, y) of each cell of a grid."""
    axes = counting(width, dtype), counting(height, dtype, 1)
    return pd.stack([pd.expand(axis, [height, width]) for axis in axes], axis=2)


def images_of(boxes: Value, boxes_num: Value | None, batch: Size) -> Value:
    """The index of each box's image. A run stops if the counts do not add up to the boxes."""
    counts = pd.reshape(as_size(size(boxes, 0)), [1]) if boxes_num is None else boxes_num
    images = pd.repeat_interleave_with_tensor_index(counting(batch), counts, axis=0)
    return entry(pd.stack([images, counting(size(boxes, 0))]), 0, 0)  # a stack compares the lengths


@composite(
    results="output_box",
    dtypes={"prior_box prior_box_var target_box": FLOAT},
    samples=first_order(
        sample(BOXES, positive(2, 4), real(1, 2, 4), code_type="decode_center_size")
    ),
)
def box_coder(
    prior_box: Value,
    prior_box_var: Value | None,
    target_box: Value,
    *,
    code_type: Literal["encode_center_size", "decode_center_size"] = "encode_center_size",
    box_normalized: bool = True,
    axis: int = 0,
    variance: Float32s = (),
) -> Value:
    """Boxes as offsets and log scales of prior boxes, or the reverse."""
    encoding = code_type == "encode_center_size"
    require_boxes(prior_box, "prior_box")
    require_boxes(target_box, "target_box", 2 if encoding else 3)
    require(len(variance) in (0, 4), f"the variance {list(variance)} must be 4 numbers")
    require(axis in (0, 1), f"the axis is {axis}, but must be 0 or 1")
    spread = prior_box_var
    if spread is None:
        spread = table([list(variance or [1.0] * 4)], prior_box.dtype)
    if not encoding and axis == 1:
        prior_box, spread = pd.unsqueeze(prior_box, [1]), pd.unsqueeze(spread, [1])
    pixel = 0 if box_normalized else 1
    low, high = halves(prior_box)
    extent = high - low + pixel
    centre = low + extent / 2
    if encoding:
        low, high = halves(pd.unsqueeze(target_box, [1]))
        parts = [((low + high) / 2 - centre) / extent, pd.log(abs((high - low + pixel) / extent))]
        return pd.concat(parts, 2) / spread
    shift, growth = halves(target_box * spread)
    centre, radius = shift * extent + centre, pd.exp(growth) * extent / 2
    return pd.concat([centre - radius, centre + radius - pixel], 2)


def _prior_sizes(
    min_sizes: Float32s, max_sizes: Float32s, ratios: Float32s, flip: bool, squares_first: bool
) -> list[list[float]]:
    """The width and the height of each prior of a cell."""
    distinct = [1.0]
    for ratio in ratios:
        if all(abs(ratio - seen) >= 1e-6 for seen in distinct):
            distinct += [ratio, 1 / ratio] if flip else [ratio]
    found = []
    for index, least in enumerate(min_sizes):
        square, *oblong = ([least * math.sqrt(r), least / math.sqrt(r)] for r in distinct)
        larger = [[math.sqrt(least * max_sizes[index])] * 2] if max_sizes else []
        found += [square, *larger, *oblong] if squares_first else [square, *oblong, *larger]
    return found


@composite(
    results="out var",
    dtypes={"input": FLOAT},
    samples=[
        sample(
            real(1, 1, 2, 3),
            real(1, 1, 8, 12),
            min_sizes=[2.0],
            max_sizes=[8.0],
            aspect_ratios=[4.0],
            variances=[0.125, 0.125, 0.25, 0.25],
        )
    ],
)
def prior_box(
    input: Shape,
    image: Shape,
    *,
    min_sizes: Float32s,
    max_sizes: Float32s = (),
    aspect_ratios: Float32s = (),
    variances: Float32s = (),
    flip: bool = True,
    clip: bool = True,
    step_w: Float32 = 0.0,
    step_h: Float32 = 0.0,
    offset: Float32 = 0.5,
    min_max_aspect_ratios_order: bool = False,
) -> tuple[Value, Value]:
    """SSD's boxes around each cell of a feature map, as parts of the image, and their variances."""
    require(input.ndim == image.ndim == 4, "the input and the image must have rank 4")
    require(len(variances) == 4, f"the variances {list(variances)} must be 4 numbers")
    require(min_sizes and len(max_sizes) in (0, len(min_sizes)), "each size needs its maximum")
    dtype, height, width = input.dtype, size(input, 2), size(input, 3)
    canvas = pair(size(image, 3), size(image, 2), dtype)
    if step_w and step_h:
        step = table([[step_w, step_h]], dtype)
    else:
        step = canvas / pair(width, height, dtype)
    priors = _prior_sizes(min_sizes, max_sizes, aspect_ratios, flip, min_max_aspect_ratios_order)
    centre = pd.unsqueeze((cells(height, width, dtype) + offset) * step, [2])
    radius = table(priors, dtype) / 2
    out = pd.concat([(centre - radius) / canvas, (centre + radius) / canvas], 3)
    spread = pd.expand(table([list(variances)], dtype), [height, width, len(priors), 4])
    return pd.clip(out, 0.0, 1.0) if clip else out, spread


@composite(
    results="multi_fpn_rois multi_level_rois_num restore_index",
    dtypes={"fpn_rois": FLOAT, "rois_num": INDEX},
    samples=first_order(
        sample(
            BOXES,
            given([1, 1], "int32"),
            min_level=2,
            max_level=3,
            refer_level=3,
            refer_scale=2,
            pixel_offset=False,
        )
    ),
)
def distribute_fpn_proposals(
    fpn_rois: Value,
    rois_num: Value | None,
    *,
    min_level: int,
    max_level: int,
    refer_level: int,
    refer_scale: int,
    pixel_offset: bool,
) -> tuple[list[Value], list[Value], Value]:
    """The boxes of each pyramid level, their number in each image, and each box's new place."""
    require_boxes(fpn_rois, "fpn_rois")
    require(0 <= max_level - min_level < 64, "there must be 1 to 64 levels")
    low, high = halves(fpn_rois)
    area = pd.prod(pd.where(high < low, 0, high - low + int(pixel_offset)), [1])
    level = pd.floor(pd.log2(pd.sqrt(area) / refer_scale + 1e-6) + refer_level)
    level = pd.clip(level, min_level, max_level)
    batch = 1 if rois_num is None else size(rois_num, 0)
    owned = pd.equal(images_of(fpn_rois, rois_num, batch), counting(batch, trailing=1))
    rois, counts = [], []
    for number in range(min_level, max_level + 1):
        chosen = pd.equal(level, number)
        rois.append(pd.gather(fpn_rois, raveled(pd.nonzero(chosen)), 0))
        counts.append(cast(pd.sum(cast(owned & chosen, DType.int64), [1]), DType.int32))
    _, order = pd.argsort.all(level, axis=0, stable=True)
    _, places = pd.argsort.all(order, axis=0)
    return rois, counts, pd.unsqueeze(cast(places, DType.int32), [1])
