"""The head of YOLOv3: its boxes and its loss.

For each anchor of each cell, x holds a centre, a log size, an objectness and the class logits.
"""

from irtool.dialects import pd
from irtool.dialects.pd_op.detection.boxes import cells, halves, pair, require_boxes, table
from irtool.dialects.pd_op.support.addressing import require_within
from irtool.dialects.pd_op.support.arranging import as_column, entry, sliced
from irtool.dialects.pd_op.support.checks import require_rank
from irtool.dialects.pd_op.support.formulas import as_float, cast, full_like, size, sizes
from irtool.dialects.pd_op.support.indices import counting
from irtool.ir import (
    FLOAT,
    INDEX,
    Dims,
    DType,
    Float32,
    Int32s,
    Value,
    composite,
    derived_gradient,
    given,
    real,
    require,
    sample,
    unify,
)
from irtool.ir.core.traits import MisprintedDtype
from irtool.ir.ops.samples import first_order


def _anchor_sizes(anchors: Dims) -> list[list[float]]:
    require(anchors and len(anchors) % 2 == 0, f"the anchors {list(anchors)} must be pairs")
    return [[float(width), float(height)] for width, height in zip(anchors[::2], anchors[1::2])]


def _by_anchor(x: Value, anchors: int, fields: int) -> Value:
    """x as [batch, anchor, row, column, field]."""
    needed = anchors * fields
    require(x.shape[1] in (-1, needed), f"x has {x.shape[1]} channels, where {needed} are needed")
    grouped = pd.reshape(x, [size(x, 0), anchors, fields, *sizes(x)[2:]])
    return pd.transpose(grouped, perm=[0, 1, 3, 4, 2])


def _decoded(fields: Value, anchors: list[list[float]], scale_x_y: float) -> tuple[Value, Value]:
    """Each prediction's centre in cells, and its size in pixels of the network's input."""
    within = pd.sigmoid(sliced(fields, 4, 0, 2)) * scale_x_y - 0.5 * (scale_x_y - 1)
    centre = cells(size(fields, 2), size(fields, 3), fields.dtype) + within
    priors = pd.unsqueeze(table(anchors, fields.dtype), [1, 2])
    return centre, pd.exp(sliced(fields, 4, 2, 4)) * priors


def _listed(x: Value) -> Value:
    return pd.flatten(x, start_axis=1, stop_axis=3)


@composite(
    results="boxes scores",
    dtypes={"x": FLOAT, "img_size": INDEX},
    widen=True,
    samples=first_order(
        sample(real(1, 6, 1, 2), given([[9, 12]], "int32"), anchors=[8, 9], conf_thresh=0.25)
    ),
)
def yolo_box(
    x: Value,
    img_size: Value,
    *,
    anchors: Int32s = (),
    class_num: int = 1,
    conf_thresh: Float32 = 0.01,
    downsample_ratio: int = 32,
    clip_bbox: bool = True,
    scale_x_y: Float32 = 1.0,
    iou_aware: bool = False,
    iou_aware_factor: Float32 = 0.5,
) -> tuple[Value, Value]:
    """The box and the class scores of each prediction; zeros if its confidence is too low."""
    require_rank(x, 4)
    unify(img_size.shape, [x.shape[0], 2], "the shape of img_size and the one that it should have")
    priors = _anchor_sizes(anchors)
    count = len(priors)
    fields = _by_anchor(sliced(x, 1, count, size(x, 1)) if iou_aware else x, count, 5 + class_num)
    confidence = pd.sigmoid(sliced(fields, 4, 4, 5))
    if iou_aware:
        overlap = pd.sigmoid(pd.unsqueeze(sliced(x, 1, 0, count), [4]))
        confidence = confidence ** (1 - iou_aware_factor) * overlap**iou_aware_factor
    canvas = pd.unsqueeze(cast(pd.flip(img_size, axis=[1]), x.dtype), [1, 2, 3])
    cell = canvas / pair(size(x, 3), size(x, 2), x.dtype)
    centre, extent = _decoded(fields, priors, scale_x_y)
    radius = extent / (2 * downsample_ratio)
    low, high = (centre - radius) * cell, (centre + radius) * cell
    if clip_bbox:
        low, high = pd.maximum(low, 0), pd.minimum(high, canvas - 1)
    scores = confidence * pd.sigmoid(sliced(fields, 4, 5, 5 + class_num))
    doubtful = confidence < conf_thresh
    boxes = pd.where(doubtful, 0, pd.concat([low, high], 4))
    return _listed(boxes), _listed(pd.where(doubtful, 0, scores))


def _area(extent: Value) -> Value:
    return entry(extent, -1, 0) * entry(extent, -1, 1)


def _overlap(common: Value, first: Value, second: Value) -> Value:
    """Intersection over union, from the extents of two boxes and of their common part."""
    return _area(common) / (_area(first) + _area(second) - _area(common))


def _cross_entropy(logits: Value, targets: Value | float) -> Value:
    return -pd.logsigmoid(-logits) - logits * targets


def _ignored(centre: Value, extent: Value, truth: Value, real: Value, threshold: float) -> Value:
    """Does a prediction overlap some true box so well that it is not taught to be background?"""
    true_centre, true_extent = halves(truth)
    common, lengths, true_lengths = [], [], []
    for axis in (0, 1):  # each as [batch, true box, prediction], since a last axis of 2 is slow
        middle, length = (pd.unsqueeze(_listed(entry(v, 4, axis)), [1]) for v in (centre, extent))
        true_middle = sliced(true_centre, 2, axis, axis + 1)
        true_length = sliced(true_extent, 2, axis, axis + 1)
        low = pd.maximum(middle - length / 2, true_middle - true_length / 2)
        high = pd.minimum(middle + length / 2, true_middle + true_length / 2)
        common.append(pd.relu(high - low))
        lengths.append(length)
        true_lengths.append(true_length)
    intersection = common[0] * common[1]
    union = lengths[0] * lengths[1] + true_lengths[0] * true_lengths[1] - intersection
    return pd.any((intersection / union > threshold) & pd.unsqueeze(real, [2]), axis=[1])


@composite(
    results="loss objectness_mask gt_match_mask",
    internal="objectness_mask gt_match_mask",
    dtypes={"x gt_box gt_score": FLOAT, "gt_label": INDEX},
    traits=[MisprintedDtype()],  # Paddle declares gt_match_mask a float
    samples=first_order(
        sample(
            real(1, 6, 2, 2),
            given([[[0.3, 0.6, 0.4, 0.3]]]),
            given([[0]], "int32"),
            None,
            anchors=[20, 30],
            anchor_mask=[0],
        )
    ),
)
def yolo_loss(
    x: Value,
    gt_box: Value,
    gt_label: Value,
    gt_score: Value | None,
    *,
    anchors: Int32s = (),
    anchor_mask: Int32s = (),
    class_num: int = 1,
    ignore_thresh: Float32 = 0.7,
    downsample_ratio: int = 32,
    use_label_smooth: bool = True,
    scale_x_y: Float32 = 1.0,
) -> tuple[Value, Value, Value]:
    """The loss of each image. A true box is a centre and a size, as parts of a square image."""
    require_rank(x, 4)
    unify(x.shape[2:3], x.shape[3:], "the height and the width of x")
    require_boxes(gt_box, "gt_box", 3)
    unify(gt_label.shape, [x.shape[0], gt_box.shape[1]], "the numbers of labels and of boxes")
    priors, dtype = _anchor_sizes(anchors), x.dtype
    known = anchor_mask and all(0 <= index < len(priors) for index in anchor_mask)
    require(known, f"the anchor mask {list(anchor_mask)} must list some of the anchors")
    fields = _by_anchor(x, len(anchor_mask), 5 + class_num)
    batch, side = size(x, 0), size(x, 2)
    grid = as_float(side, dtype)
    pixels = grid * downsample_ratio
    centre, extent = halves(gt_box)
    real = pd.all(extent >= 1e-6, axis=[2])

    # A true box is taught to the anchor that is most like it, if that anchor belongs to this head.
    shapes, boxes = table(priors, dtype), pd.unsqueeze(extent * pixels, [2])
    best = pd.argmax(_overlap(pd.minimum(shapes, boxes), shapes, boxes), 2, dtype=DType.int64)
    slots = [[anchor_mask.index(n) if n in anchor_mask else -1] for n in range(len(priors))]
    slot = pd.gather_nd(entry(table(slots, DType.int64), 1, 0), pd.unsqueeze(best, [2]))
    slot = pd.where(real, slot, -1)
    taught = slot >= 0
    each = pd.unsqueeze(taught, [2])
    centre, extent = pd.where(each, centre, 0) * grid, pd.where(each, extent, 1)
    cell = require_within(centre, side)
    anchor, within = pd.maximum(slot, 0), entry(cell, 2, 1) * side + entry(cell, 2, 0)
    place = anchor * side * side + within
    channels = as_column(anchor) * (5 + class_num) + counting(5 + class_num)
    elements = pd.flatten(channels * side * side + as_column(within), start_axis=1, stop_axis=2)
    chosen = pd.take_along_axis(_listed(x), elements, axis=1)
    chosen = pd.reshape(chosen, [*sizes(place), 5 + class_num])

    growth = pd.log(extent * pixels / pd.gather_nd(shapes, pd.unsqueeze(best, [2])))
    location = _cross_entropy(sliced(chosen, 2, 0, 2), centre - cast(cell, dtype))
    location = location + abs(sliced(chosen, 2, 2, 4) - growth)
    smoothing = min(1 / class_num, 1 / 40) if use_label_smooth else 0.0
    is_label = pd.equal(pd.unsqueeze(gt_label, [2]), counting(class_num, gt_label.dtype))
    targets = cast(is_label, dtype) * (1 - 2 * smoothing) + smoothing
    classes = _cross_entropy(sliced(chosen, 2, 5, 5 + class_num), targets)
    score = full_like(taught, 1, dtype) if gt_score is None else gt_score
    box_loss = (pd.sum(location, [2]) * (2 - _area(extent)) + pd.sum(classes, [2])) * score

    # The mask is a taught box's score, -1 where nothing is taught, and 0 for background.
    guess = _decoded(fields, [priors[index] for index in anchor_mask], scale_x_y)
    ignored = _ignored(guess[0] / grid, guess[1] / pixels, gt_box, real, ignore_thresh)
    extra = size(ignored, 1)  # one more place, for the boxes that are not taught
    mask = pd.pad(0 - cast(ignored, dtype), paddings=[0, 0, 0, 1])
    mask = pd.put_along_axis(mask, pd.where(taught, place, extra), score, axis=1)
    mask = sliced(mask, 1, 0, extra)
    objectness = _listed(entry(fields, 4, 4))
    background = pd.where(mask > -0.5, _cross_entropy(objectness, 0), 0)
    object_loss = pd.where(mask > 1e-5, _cross_entropy(objectness, 1) * mask, background)
    loss = pd.sum(pd.where(taught, box_loss, 0), [1]) + pd.sum(object_loss, [1])
    return loss, pd.reshape(mask, [batch, len(anchor_mask), side, side]), cast(slot, DType.int32)


derived_gradient(
    yolo_loss,
    "x gt_box gt_label gt_score objectness_mask gt_match_mask loss_grad"
    " -> x gt_box gt_label gt_score",
)
