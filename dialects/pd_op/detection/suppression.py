"""Non-maximum suppression: keeping the best of each group of overlapping boxes.

How many boxes are kept depends on the data, and none of these ops has a derivative.
"""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from irtool.dialects import pd
from irtool.dialects.pd_op.detection.boxes import halves, require_boxes
from irtool.dialects.pd_op.detection.region_kernels import box_counts
from irtool.dialects.pd_op.support.arranging import raveled
from irtool.dialects.pd_op.support.blocks import selected
from irtool.dialects.pd_op.support.formulas import size
from irtool.dialects.pd_op.support.indices import counting
from irtool.dialects.pd_op.support.loops import repeat
from irtool.ir import (
    FLOAT,
    INDEX,
    Array,
    DType,
    Float32,
    TensorType,
    Type,
    Value,
    composite,
    given,
    kernel,
    primitive,
    real,
    require,
    sample,
    unify,
)
from irtool.ir.core.traits import MisprintedDtype
from irtool.ir.ops.size_rules import size_rule

_BLOCK = 128  # boxes that are compared at once, so that few NumPy calls are made
MOST_GROWTH = math.log(1000 / 16)  # where Paddle clips the log scale of an anchor
_SELECTS = {"derivative": "it selects boxes, and has no gradient in Paddle"}
_CROWD = [[0.0, 0.0, 4.0, 4.0], [0.5, 0.0, 4.0, 4.5], [3.0, 3.0, 6.0, 7.0], [5.0, 0.0, 7.0, 2.0]]
_SCORES = given([[[0.5, 0.75, 0.125, 0.375], [0.875, 0.625, 0.4375, 0.0]]])
_LIMITS = {"score_threshold": 0.25, "nms_top_k": 3, "keep_top_k": 3, "background_label": -1}


def _overlaps(first: Array, second: Array, pixel: int) -> Array:
    """Intersection over union, for boxes along the first axis. `pixel` is added to each extent."""

    def length(extent: Array) -> Any:
        return (extent + 1) * (extent >= 0) if pixel else extent.clip(0, np.inf, out=extent)

    def shared(axis: int) -> Any:
        # Against a broadcast operand, `clip` is several times as fast as `maximum`.
        extent = second[axis + 2].clip(-np.inf, first[axis + 2])
        extent -= second[axis].clip(first[axis], np.inf)
        return extent

    common = length(shared(0))
    common *= length(shared(1)) if pixel else shared(1)  # a negative product counts as 0 below
    union = length(first[2:] - first[:2]).prod(0) + length(second[2:] - second[:2]).prod(0)
    union -= common
    return selected(common > 0, np.divide(common, union, out=union), np.zeros((), union.dtype))


def _greedy(
    boxes: Array, threshold: float, pixel: int = 0, eta: float = 1, most: int = -1
) -> Array:
    """Keep each box that overlaps no kept one. A threshold above 0.5 shrinks by `eta` each time."""
    corners, rest = np.ascontiguousarray(boxes.T), np.arange(len(boxes))
    worst = np.full(len(boxes), -np.inf, boxes.dtype)  # each box's largest overlap with a kept one
    kept: list[int] = []
    while len(rest) and not 0 <= most <= len(kept):
        block, rest = rest[:_BLOCK], rest[_BLOCK:]
        own, within, chosen = corners.take(block, 1), worst[block], []
        for place, overlaps in enumerate(_overlaps(own[:, :, None], own[:, None], pixel)):
            if within[place] <= threshold:
                chosen.append(place)
                np.maximum(within, overlaps, out=within)
                if eta < 1 and threshold > 0.5:
                    threshold *= eta
        kept += block[chosen].tolist()
        later = _overlaps(own.take(chosen, 1)[:, :, None], corners.take(rest, 1)[:, None], pixel)
        worst[rest] = np.maximum(worst[rest], later.max(0, initial=-np.inf))
        rest = rest[worst[rest] <= threshold]
    return np.array(kept[: most if most >= 0 else None], np.intp)


def _best(scores: Array, most: int) -> Array:
    """The places of the highest scores, in order. A negative `most` is no limit."""
    return np.argsort(-scores, kind="stable")[: most if most >= 0 else None]


def _candidates(scores: Array, threshold: float, most: int) -> Array:
    places = np.flatnonzero(scores > threshold)
    chosen: Array = places[_best(scores[places], most)]
    return chosen


def _joined(parts: Iterable[Array], *shape: int, dtype: Any = np.intp) -> Array:
    return np.concatenate([np.empty((0, *shape), dtype), *parts])


@composite(dtypes={"x": FLOAT}, samples=[sample(given(_CROWD), threshold=0.5)])
def nms(x: Value, *, threshold: Float32 = 1.0) -> Value:
    """The indices of the boxes that no earlier kept box overlaps by more than the threshold."""
    require_boxes(x, "x")
    low, high = halves(x)
    areas, index = pd.prod(high - low, [1]), counting(size(x, 0))

    def suppress(i: Value, alive: Value) -> list[Value]:
        own_low, own_high, own_area, kept = (pd.gather(v, i, 0) for v in (low, high, areas, alive))
        common = pd.prod(pd.relu(pd.minimum(high, own_high) - pd.maximum(low, own_low)), [1])
        overlapped = common / (areas + own_area - common) > threshold
        return [alive & ~(kept & overlapped & (index > i))]

    return raveled(pd.nonzero(repeat(size(x, 0), suppress, [index >= 0])[0]))


@kernel(nms)
def _nms_kernel(x: Array, *, threshold: float) -> Array:
    return _greedy(x, threshold)


def _detections(rows: list[Array], indices: list[Array], dtype: Any) -> tuple[Array, Array, Array]:
    counts = np.array([len(part) for part in rows])
    return _joined(rows, 6, dtype=dtype), _joined(indices)[:, None], counts


@primitive(
    results="out index nms_rois_num",
    dtypes={"bboxes scores": FLOAT, "rois_num": INDEX},
    lacks=_SELECTS,
    samples=[sample(given([_CROWD]), _SCORES, None, **_LIMITS)],
)
def multiclass_nms3(
    bboxes: Array,
    scores: Array,
    rois_num: Array | None,
    *,
    score_threshold: Float32,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: Float32 = 0.3,
    normalized: bool = True,
    nms_eta: Float32 = 1.0,
    background_label: int = 0,
) -> tuple[Array, Array, Array]:
    """Rows (class, score, box) that are left after suppression in each class of each image.

    Scores are [image, class, box] for boxes that the classes share, and else [box, class].
    """
    shared = scores.ndim == 3
    if shared:
        batch, classes, count = scores.shape
        counts = np.full(batch, count)
        scores = scores.transpose(0, 2, 1).reshape(batch * count, classes)
        bboxes = np.broadcast_to(bboxes.reshape(batch * count, 1, 4), (*scores.shape, 4))
    else:
        counts = box_counts(rois_num, len(scores))
    classes = scores.shape[1]
    rows, indices = [], []
    for end, count in zip(np.cumsum(counts), counts):
        found = []
        for label in range(classes):
            if label != background_label:
                own = _candidates(scores[end - count : end, label], score_threshold, nms_top_k)
                own = own + (end - count)
                own = own[_greedy(bboxes[own, label], nms_threshold, not normalized, nms_eta)]
                found.append((own if shared else np.sort(own)) * classes + label)
        places = _joined(found)
        box, labels = np.divmod(places, classes)
        kept = np.sort(_best(scores[box, labels], keep_top_k))
        box, labels = box[kept], labels[kept]
        rows.append(np.column_stack([labels, scores[box, labels], bboxes[box, labels]]))
        indices.append(box if shared else places[kept])
    return _detections(rows, indices, scores.dtype)


def _detection_types(bboxes: TensorType, images: int) -> tuple[Type, ...]:
    return bboxes.like([-1, 6]), TensorType([-1, 1], DType.int32), TensorType([images], DType.int32)


@size_rule(multiclass_nms3)
def _multiclass_nms3_type(bboxes: TensorType, scores: TensorType) -> tuple[Type, ...]:
    require(scores.ndim in (2, 3), f"the scores are {scores}, but must have rank 2 or 3")
    unify(bboxes.shape, [scores.shape[0], scores.shape[-1], 4], "the boxes' shape and the scores'")
    return _detection_types(bboxes, -1)


@primitive(
    results="out index roisnum",
    dtypes={"bboxes scores": FLOAT},
    lacks=_SELECTS,
    samples=[sample(given([_CROWD]), _SCORES, **_LIMITS)],
)
def matrix_nms(
    bboxes: Array,
    scores: Array,
    *,
    score_threshold: Float32,
    nms_top_k: int,
    keep_top_k: int,
    post_threshold: Float32 = 0.0,
    use_gaussian: bool = False,
    gaussian_sigma: Float32 = 2.0,
    background_label: int = 0,
    normalized: bool = True,
) -> tuple[Array, Array, Array]:
    """Rows (class, score, box), where each score decays by the overlap with better boxes."""

    def decays(corners: Array) -> Array:
        """Row i is what box i does to later boxes. It does less if it is overlapped itself."""
        overlaps = np.triu(_overlaps(corners[:, :, None], corners[:, None], not normalized), 1)
        own = overlaps.max(0, initial=0)[:, None]
        if use_gaussian:
            factors = np.exp((own * own - overlaps * overlaps) * gaussian_sigma)
        else:
            factors = (1 - overlaps) / (1 - own)
        least: Array = np.fmin.reduce(factors, 0, initial=1)
        return least

    rows, indices = [], []
    for image, (boxes, by_class) in enumerate(zip(bboxes, scores)):
        found, places = [], []
        for label, score in enumerate(by_class):
            if label != background_label:
                own = _candidates(score, score_threshold, nms_top_k)
                decayed = score[own] * decays(np.ascontiguousarray(boxes[own].T))
                labels = np.full_like(decayed, label)
                found.append(np.column_stack([labels, decayed, boxes[own]]))
                places.append(own + image * len(boxes))
        table = _joined(found, 6, dtype=scores.dtype)
        kept = _candidates(table[:, 1], post_threshold, keep_top_k)
        rows.append(table[kept])
        indices.append(_joined(places)[kept])
    return _detections(rows, indices, scores.dtype)


@size_rule(matrix_nms)
def _matrix_nms_type(bboxes: TensorType, scores: TensorType) -> tuple[Type, ...]:
    require(scores.ndim == 3, f"the scores are {scores}, but must have rank 3")
    unify(bboxes.shape, [scores.shape[0], scores.shape[2], 4], "the boxes' shape and the scores'")
    return _detection_types(bboxes, scores.shape[0])


def _moved(anchors: Array, deltas: Array, pixel: int) -> Array:
    extent = anchors[:, 2:] - anchors[:, :2] + pixel
    centre = deltas[:, :2] * extent + (anchors[:, :2] + extent / 2)
    radius = np.exp(np.minimum(deltas[:, 2:], MOST_GROWTH)) * extent / 2
    return np.hstack([centre - radius, centre + radius - pixel])


@primitive(
    results="rpn_rois rpn_roi_probs rpn_rois_num",
    dtypes={"scores bbox_deltas im_shape anchors variances": FLOAT},
    traits=[MisprintedDtype()],  # Paddle declares the counts float32
    lacks=_SELECTS,
    samples=[
        sample(
            real(1, 2, 1, 2),
            real(1, 8, 1, 2, low=-0.2, high=0.2),
            given([[8.0, 8.0]]),
            given(_CROWD),
            real(4, 4, low=0.5, high=1),
            pre_nms_top_n=3,
            post_nms_top_n=2,
            nms_thresh=0.5,
            min_size=1.0,
            eta=1.0,
        )
    ],
)
def generate_proposals(
    scores: Array,
    bbox_deltas: Array,
    im_shape: Array,
    anchors: Array,
    variances: Array,
    *,
    pre_nms_top_n: int,
    post_nms_top_n: int,
    nms_thresh: Float32,
    min_size: Float32,
    eta: Float32,
    pixel_offset: bool = True,
) -> tuple[Array, Array, Array]:
    """The best anchors of each image, moved by their deltas, clipped and suppressed."""
    pixel, anchors, variances = int(pixel_offset), anchors.reshape(-1, 4), variances.reshape(-1, 4)
    rois, chances = [], []
    for score, deltas, canvas in zip(scores, bbox_deltas, im_shape[:, 1::-1], strict=True):
        score, deltas = score.transpose(1, 2, 0).ravel(), deltas.transpose(1, 2, 0).reshape(-1, 4)
        require(len(score) == len(deltas) == len(anchors), "each anchor needs a score and deltas")
        best = _best(score, pre_nms_top_n or -1)
        boxes = _moved(anchors[best], deltas[best] * variances[best], pixel)
        boxes = np.maximum(np.minimum(boxes, np.tile(canvas - pixel, 2)), 0)
        large = (boxes[:, 2:] - boxes[:, :2] + pixel >= max(min_size, 1)).all(1)
        boxes, score = boxes[large], score[best][large]
        if not len(boxes):  # Paddle gives such an image one empty box
            boxes, score = np.zeros((1, 4), boxes.dtype), np.zeros(1, score.dtype)
        elif nms_thresh > 0:
            kept = _greedy(boxes, nms_thresh, pixel, eta, post_nms_top_n or -1)
            boxes, score = boxes[kept], score[kept]
        rois.append(boxes)
        chances.append(score[:, None])
    counts = np.array([len(part) for part in rois])
    return _joined(rois, 4, dtype=scores.dtype), _joined(chances, 1, dtype=scores.dtype), counts


@size_rule(generate_proposals)
def _generate_proposals_type(scores: TensorType, bbox_deltas: TensorType) -> tuple[Type, ...]:
    require(scores.ndim == bbox_deltas.ndim == 4, "the scores and the deltas must have rank 4")
    return scores.like([-1, 4]), scores.like([-1, 1]), TensorType(scores.shape[:1], DType.int32)
