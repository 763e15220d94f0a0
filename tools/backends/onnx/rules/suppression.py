"""Non-maximum suppression, with which a detector ends.

Each rule loops over the images. Within one, the candidates of all classes are a table with a row
for each class, best first. Short rows are padded, and a mask says which entries are real.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from irtool.dialects import pd
from irtool.dialects.pd_op.detection.suppression import MOST_GROWTH
from irtool.ir import DType
from irtool.tools.backends.onnx.convert import rule
from irtool.tools.backends.onnx.graph import Graph
from irtool.tools.backends.onnx.tensor import Size, Tensor


class _Table(NamedTuple):
    scores: Tensor
    places: Tensor  # among the boxes of the image
    labels: Tensor
    is_real: Tensor


def _limited(graph: Graph, count: Size, most: int) -> Tensor:
    """A negative `most` is no limit."""
    return graph.tensor(count) if most < 0 else graph.Min(graph.tensor(count), most)


def _best(graph: Graph, scores: Tensor, count: Size) -> list[Tensor]:
    """The highest scores along the last axis, and their places. Ties keep their order."""
    return graph.results("TopK", 2, scores, graph.vector([count]))


def _ascending(graph: Graph, keys: Tensor) -> list[Tensor]:
    return graph.results("TopK", 2, keys, graph.Shape(keys), largest=0)


def _true_places(graph: Graph, mask: Tensor) -> Tensor:
    return graph.NonZero(mask.reshape([-1])).reshape([-1])


def _column(graph: Graph, x: Tensor) -> Tensor:
    return graph.Unsqueeze(x, [-1])


def _corners(graph: Graph, boxes: Tensor) -> tuple[Tensor, Tensor]:
    return boxes.slice(-1, 0, 2), boxes.slice(-1, 2)


def _overlaps(graph: Graph, first: Tensor, second: Tensor, pixel: int) -> Tensor:
    """Intersection over union. `pixel` is added to each extent."""

    def area(low: Tensor, high: Tensor) -> Tensor:
        extent = graph.Where(high >= low, high - low + pixel, 0)
        return graph.Gather(extent, 0, axis=-1) * graph.Gather(extent, 1, axis=-1)

    (low, high), (other_low, other_high) = _corners(graph, first), _corners(graph, second)
    common = area(graph.Max(low, other_low), graph.Min(high, other_high))
    union = area(low, high) + area(other_low, other_high) - common
    return graph.Where(common > 0, common / union, 0)


def _survivors(
    graph: Graph, boxes: Tensor, alive: Tensor, threshold: float, pixel: int, eta: float, most: int
) -> Tensor:
    """In each row, the first `most` boxes that overlap no kept one by more than the threshold.

    ONNX's own op serves where it computes the same. It has no `pixel` and no shrinking threshold.
    """
    most = most if most >= 0 else 2**31 - 1
    shrinks = eta < 1 and threshold > 0.5
    if pixel or shrinks or boxes.dtype is not DType.float32 or not 0 <= threshold <= 1:
        return _survivors_by_loop(
            graph, boxes, alive, threshold, pixel, eta if shrinks else 1, most
        )
    low, high = _corners(graph, boxes)
    upright = graph.Concat(low, graph.Max(low, high), axis=-1)  # ONNX would turn an inverted box
    ranks = (alive.size(1) - graph.count(alive.size(1))).cast(DType.float32)
    scores = graph.Unsqueeze(graph.Where(alive, ranks, 0), [1])
    limits = [graph.constant([limit], DType.float32) for limit in (threshold, 0)]
    inputs = [upright, scores, graph.constant([most], DType.int64), *limits]
    (chosen,) = graph.emit("NonMaxSuppression", inputs, [DType.int64])
    marks = graph.filled([chosen.size(0)], 1, DType.int32)
    blank = graph.filled(graph.Shape(alive), 0, DType.int32)
    return graph.ScatterND(blank, graph.Gather(chosen, [0, 2], axis=1), marks) > 0


def _survivors_by_loop(
    graph: Graph, boxes: Tensor, alive: Tensor, threshold: float, pixel: int, eta: float, most: int
) -> Tensor:
    """Each trip keeps the first box that is alive in each row."""

    def is_any(mask: Tensor) -> Tensor:
        return graph.Size(graph.NonZero(mask)) > 0

    def step(
        trip: Tensor, alive: Tensor, kept: Tensor, worst: Tensor, limit: Tensor
    ) -> list[Tensor]:
        first = graph.ArgMax(alive.cast(DType.int32), axis=1)
        chosen = graph.count(alive.size(1)).equals(first) & alive
        own = graph.GatherND(boxes, _column(graph, first), batch_dims=1)
        worst = graph.Max(worst, _overlaps(graph, own, boxes, pixel))
        limit = graph.Where(limit > 0.5, limit * eta, limit)
        alive = alive & ~chosen & (worst <= limit.cast(boxes.dtype))
        return [is_any(alive) & (trip + 1 < most), alive, kept | chosen, worst, limit]

    if most == 0:
        return alive & ~alive
    worst = graph.filled(graph.Shape(alive), 0, boxes.dtype)
    initial = [alive, alive & ~alive, worst, graph.constant(threshold, DType.float64)]
    return graph.loop(is_any(alive), step, initial)[1]


def _candidates(
    graph: Graph, scores: Tensor, threshold: float, most: int, background: int
) -> _Table:
    """`scores` are [class, box]."""
    labels = _column(graph, graph.count(scores.size(0)))
    passes = (scores > threshold) & ~labels.equals(background)
    counts = graph.ReduceSum(passes.cast(DType.int64), [1])
    width = _limited(graph, graph.ReduceMax(counts, keepdims=0), most)
    best, places = _best(graph, graph.Where(passes, scores, -math.inf), width)
    return _Table(
        best, places, graph.Expand(labels, graph.Shape(places)), graph.count(width) < counts
    )


def _detections(graph: Graph, table: _Table, boxes: Tensor, chosen: Tensor) -> Tensor:
    """Rows (class, score, box) for some entries of the table, which are counted row by row."""
    labels = table.labels.cast(table.scores.dtype)
    columns = [_column(graph, labels), _column(graph, table.scores), boxes]
    rows = graph.Flatten(graph.Concat(*columns, axis=-1), axis=2)
    return graph.Gather(rows, chosen)


def _entries(graph: Graph, table: Tensor, chosen: Tensor) -> Tensor:
    return graph.Gather(table.reshape([-1]), chosen)


def _for_each_image(
    graph: Graph,
    images: Size,
    detect: Callable[[Tensor], Sequence[Tensor]],
    columns: Sequence[tuple[int, DType]],
) -> tuple[Tensor, ...]:
    """The rows that `detect` gives for each image, joined, and then how many each image has."""

    def step(image: Tensor, *joined: Tensor) -> list[Tensor]:
        found = detect(image)
        parts = [*found, graph.vector([found[0].size(0)])]
        return [graph.Concat(old, new, axis=0) for old, new in zip(joined, parts)]

    empty = [graph.filled([0, width], 0, dtype) for width, dtype in columns]
    return tuple(graph.repeat(images, step, [*empty, graph.filled([0], 0, DType.int64)]))


@rule(pd.multiclass_nms3)
def _multiclass_nms(
    graph: Graph,
    bboxes: Tensor,
    scores: Tensor,
    rois_num: Tensor | None,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float,
    normalized: bool,
    nms_eta: float,
    background_label: int,
) -> tuple[Tensor, ...]:
    are_shared, classes = scores.ndim == 3, scores.size(1)
    if are_shared:
        counts = graph.filled([scores.size(0)], 0, DType.int64) + scores.size(2)
    else:
        counts = graph.vector([scores.size(0)]) if rois_num is None else rois_num.cast(DType.int64)
    starts = graph.CumSum(counts, 0, exclusive=1)
    every_box = graph.Flatten(bboxes, axis=2)

    def detect(image: Tensor) -> list[Tensor]:
        start, count = graph.Gather(starts, image), graph.Gather(counts, image)
        if are_shared:
            own = graph.Gather(scores, image)
        else:
            own = scores.slice(0, start, start + count).transpose([1, 0])
        table = _candidates(graph, own, score_threshold, nms_top_k, background_label)
        index = table.places + start
        if not are_shared:
            index = index * classes + table.labels
        boxes, pixel = graph.Gather(every_box, index), int(not normalized)
        kept = _survivors(graph, boxes, table.is_real, nms_threshold, pixel, nms_eta, keep_top_k)
        chosen = _true_places(graph, kept)
        if not are_shared:  # Paddle lists the boxes of a class in their own order
            keys = _entries(graph, table.labels * count + table.places, chosen)
            chosen = graph.Gather(chosen, _ascending(graph, keys)[1])
        room = _limited(graph, graph.Size(chosen), keep_top_k)
        _, best = _best(graph, _entries(graph, table.scores, chosen), room)
        chosen = graph.Gather(chosen, _ascending(graph, best)[0])
        return [
            _detections(graph, table, boxes, chosen),
            _column(graph, _entries(graph, index, chosen)),
        ]

    return _for_each_image(graph, graph.Size(counts), detect, [(6, scores.dtype), (1, DType.int64)])


@rule(pd.matrix_nms)
def _matrix_nms(
    graph: Graph,
    bboxes: Tensor,
    scores: Tensor,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    post_threshold: float,
    use_gaussian: bool,
    gaussian_sigma: float,
    background_label: int,
    normalized: bool,
) -> tuple[Tensor, ...]:
    def decays(_: Tensor, boxes: Tensor) -> Tensor:
        """Row i is what box i does to later boxes. It does less if it is overlapped itself."""
        pairs = _overlaps(graph, graph.Unsqueeze(boxes, [1]), boxes, int(not normalized))
        overlaps = graph.Trilu(pairs, 1)
        own = _column(graph, graph.ReduceMax(overlaps, [0], keepdims=0))
        if use_gaussian:
            factors = graph.Exp((own * own - overlaps * overlaps) * gaussian_sigma)
        else:
            factors = (1 - overlaps) / (1 - own)
        return graph.ReduceMin(graph.Where(factors < 1, factors, 1), [0], keepdims=0)

    def detect(image: Tensor) -> list[Tensor]:
        own = graph.Gather(scores, image)
        table = _candidates(graph, own, score_threshold, nms_top_k, background_label)
        boxes = graph.Gather(graph.Gather(bboxes, image), table.places)
        factors = graph.scan(boxes, decays, graph.Gather(table.scores, 0))
        table = table._replace(scores=table.scores * factors)
        chosen = _true_places(graph, table.is_real & (table.scores > post_threshold))
        room = _limited(graph, graph.Size(chosen), keep_top_k)
        chosen = graph.Gather(chosen, _best(graph, _entries(graph, table.scores, chosen), room)[1])
        index = _entries(graph, table.places, chosen) + image * bboxes.size(1)
        return [_detections(graph, table, boxes, chosen), _column(graph, index)]

    return _for_each_image(graph, scores.size(0), detect, [(6, scores.dtype), (1, DType.int64)])


def _moved(graph: Graph, anchors: Tensor, deltas: Tensor, pixel: int) -> Tensor:
    (low, high), (shift, growth) = _corners(graph, anchors), _corners(graph, deltas)
    extent = high - low + pixel
    centre = shift * extent + (low + extent / 2)
    radius = graph.Exp(graph.Min(growth, MOST_GROWTH)) * extent / 2
    return graph.Concat(centre - radius, centre + radius - pixel, axis=1)


@rule(pd.generate_proposals)
def _generate_proposals(
    graph: Graph,
    scores: Tensor,
    bbox_deltas: Tensor,
    im_shape: Tensor,
    anchors: Tensor,
    variances: Tensor,
    *,
    pre_nms_top_n: int,
    post_nms_top_n: int,
    nms_thresh: float,
    min_size: float,
    eta: float,
    pixel_offset: bool,
) -> tuple[Tensor, ...]:
    pixel, dtype = int(pixel_offset), scores.dtype
    anchors, variances = anchors.reshape([-1, 4]), variances.reshape([-1, 4])

    def suppressed(boxes: Tensor, score: Tensor, is_large: Tensor) -> list[Tensor]:
        if nms_thresh > 0:
            row, alive = graph.Unsqueeze(boxes, [0]), graph.Unsqueeze(is_large, [0])
            is_large = _survivors(graph, row, alive, nms_thresh, pixel, eta, post_nms_top_n or -1)
        kept = _true_places(graph, is_large)
        return [graph.Gather(boxes, kept), _column(graph, graph.Gather(score, kept))]

    def one_empty_box() -> list[Tensor]:
        return [graph.filled([1, width], 0, dtype) for width in (4, 1)]

    def detect(image: Tensor) -> list[Tensor]:
        score = graph.Gather(scores, image).transpose([1, 2, 0]).reshape([-1])
        deltas = graph.Gather(bbox_deltas, image).transpose([1, 2, 0]).reshape([-1, 4])
        score, best = _best(graph, score, _limited(graph, graph.Size(score), pre_nms_top_n or -1))
        boxes = _moved(
            graph, graph.Gather(anchors, best), graph.Gather(deltas * variances, best), pixel
        )
        canvas = graph.Gather(graph.Gather(im_shape, image), [1, 0, 1, 0]) - pixel
        boxes = graph.Max(graph.Min(boxes, canvas), 0)
        low, high = _corners(graph, boxes)
        is_large = graph.ReduceMin(high - low + pixel, [1], keepdims=0) >= max(min_size, 1)
        has_any = graph.Size(graph.NonZero(is_large)) > 0
        return graph.branch(has_any, partial(suppressed, boxes, score, is_large), one_empty_box)

    return _for_each_image(graph, scores.size(0), detect, [(4, dtype), (1, dtype)])
