"""Calls of Paddle's API, a few for each family of ops, on operands of the sizes in models."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import paddle
import paddle.nn.functional as F

from irtool import Array

_random = np.random.default_rng(0)


class Case(NamedTuple):
    name: str
    call: Callable[..., Any]
    operands: tuple[Array, ...]
    variables: int = 1  # how many of the first operands get gradients


def normal(*shape: int) -> Array:
    return _random.standard_normal(shape, np.float32)


def unit(*shape: int) -> Array:
    return _random.uniform(0.05, 0.95, shape).astype(np.float32)


def distinct(*shape: int) -> Array:
    """No two are equal, since Paddle breaks ties in any order."""
    return _random.permutation(np.linspace(-2, 2, np.prod(shape), dtype=np.float32)).reshape(shape)


def indices(below: int, *shape: int) -> Array:
    return _random.integers(0, below, shape)


def boxes(*shape: int) -> Array:
    corners = _random.uniform(0, 500, (*shape, 2))
    extents = _random.uniform(16, 128, (*shape, 2))
    return np.concatenate([corners, corners + extents], -1).astype(np.float32)


MATRIX, IMAGES, SHORT_ROWS = (512, 1024), (8, 32, 48, 48), (131072, 4)


def elementwise() -> Iterator[Case]:
    x, y = unit(*MATRIX), unit(*MATRIX)
    for name in "exp expm1 log log1p sqrt rsqrt sin tan asin atan sinh tanh erfinv lgamma".split():
        yield Case(name, getattr(paddle, name), (x,))
    for name in "erf abs square reciprocal floor i0".split():
        yield Case(name, getattr(paddle, name), (normal(*MATRIX),))
    for name in "add multiply divide pow maximum atan2".split():
        yield Case(name, getattr(paddle, name), (x, y), 2)
    yield Case("remainder", paddle.remainder, (x, y), 0)
    yield Case("add a row", paddle.add, (x, y[0]), 2)
    yield Case("less_than", paddle.less_than, (x, y), 0)
    yield Case("clip", partial(paddle.clip, min=0.3, max=0.7), (x,))
    yield Case("where", lambda x, y, mask: paddle.where(mask, x, y), (x, y, x < y), 2)
    yield Case("cast", partial(paddle.cast, dtype="float64"), (x,))


def activations() -> Iterator[Case]:
    x = normal(*MATRIX) * 2
    smooth = "sigmoid log_sigmoid silu gelu mish softplus softsign tanhshrink softmax log_softmax"
    piecewise = "relu relu6 leaky_relu elu celu selu hardswish hardsigmoid hardtanh softshrink"
    for name in (*smooth.split(), *piecewise.split()):
        yield Case(name, getattr(F, name), (x,))
    yield Case("prelu", F.prelu, (normal(*IMAGES), unit(IMAGES[1])), 2)
    yield Case("softmax of short rows", F.softmax, (normal(*SHORT_ROWS),))


def reductions() -> Iterator[Case]:
    x, short = distinct(*MATRIX), distinct(*SHORT_ROWS)
    for name in "sum mean max logsumexp var norm cumsum argmax".split():
        call = getattr(paddle, name)
        variables = 0 if "max" in name else 1  # Paddle's gradient of a long maximum takes seconds
        yield Case(name, partial(call, axis=1), (x,), variables)
        yield Case(f"{name} of columns", partial(call, axis=0), (x,), variables)
        yield Case(f"{name} of short rows", partial(call, axis=1), (short,), variables)
    yield Case("amin of short rows", partial(paddle.amin, axis=1), (short,))
    yield Case("prod of short rows", partial(paddle.prod, axis=1), (short,))
    yield Case("any of short rows", partial(paddle.any, axis=1), (short > 1,), 0)
    yield Case("cumprod", partial(paddle.cumprod, dim=1), (1 + normal(4096, 16) / 8,))
    yield Case("cummax", partial(paddle.cummax, axis=1), (x,))
    yield Case("logcumsumexp", partial(paddle.logcumsumexp, axis=1), (x,))


def ordering() -> Iterator[Case]:
    x = distinct(*MATRIX)
    yield Case("sort", paddle.sort, (x,))
    yield Case("topk", partial(paddle.topk, k=10), (x,))
    yield Case("topk of long rows", partial(paddle.topk, k=50), (distinct(16, 32768),))
    yield Case("kthvalue", partial(paddle.kthvalue, k=10), (x,))
    yield Case("kthvalue in the middle", partial(paddle.kthvalue, k=500), (x,))
    yield Case("nanmedian", partial(paddle.nanmedian, axis=1), (x,))
    yield Case("searchsorted", paddle.searchsorted, (np.sort(x[0]), normal(*MATRIX)), 0)
    yield Case("searchsorted in rows", paddle.searchsorted, (np.sort(x), normal(512, 256)), 0)
    yield Case("unique", paddle.unique, (indices(4096, 262144),), 0)
    yield Case("bincount", paddle.bincount, (indices(4096, 262144),), 0)
    yield Case("nonzero", paddle.nonzero, (x > 0,), 0)


def shapes() -> Iterator[Case]:
    x, images = normal(*MATRIX), normal(*IMAGES)
    yield Case("transpose", lambda x: x.transpose([0, 2, 3, 1]).contiguous(), (images,))
    yield Case("concat", lambda x, y: paddle.concat([x, y], 1), (x, x), 2)
    yield Case("stack", lambda x, y: paddle.stack([x, y], 1), (x, x), 2)
    yield Case("tile", partial(paddle.tile, repeat_times=[2, 2]), (x,))
    yield Case("roll", partial(paddle.roll, shifts=3, axis=1), (x,))
    yield Case("flip", partial(paddle.flip, axis=1), (x,))
    yield Case("tril", paddle.tril, (x,))
    yield Case("pad", partial(F.pad, pad=[1, 1, 1, 1]), (images,))
    yield Case("pad by reflection", partial(F.pad, pad=[1, 1, 1, 1], mode="reflect"), (images,))
    yield Case("pixel_shuffle", partial(F.pixel_shuffle, upscale_factor=2), (images,))


def indexing() -> Iterator[Case]:
    x, rows, ids = normal(*MATRIX), distinct(16384, 32), indices(1024, 16384)
    places, once = indices(1024, *MATRIX), _random.permutation(512)
    yield Case("gather", paddle.gather, (x, indices(512, 512)))
    yield Case("gather_nd", paddle.gather_nd, (x, indices(512, 131072, 2)))
    yield Case("embedding", lambda table, ids: F.embedding(ids, table), (normal(1024, 64), ids))
    yield Case("take_along_axis", partial(paddle.take_along_axis, axis=1), (x, places))
    yield Case("scatter", lambda x, y, at: paddle.scatter(x, at, y), (x, x, once), 2)
    yield Case("index_add", lambda x, y, at: paddle.index_add(x, at, 0, y), (x, x, once), 2)
    yield Case("masked_select", paddle.masked_select, (x, x > 0))
    yield Case("one_hot", partial(F.one_hot, num_classes=64), (ids % 64,), 0)
    for name in ("segment_sum", "segment_mean", "segment_max"):
        yield Case(name, getattr(paddle.geometric, name), (rows, np.sort(ids)))
    for pooling in ("sum", "max"):
        send = partial(paddle.geometric.send_u_recv, reduce_op=pooling)
        edges = _random.permutation(16384), ids
        yield Case(f"send_u_recv by {pooling}", send, (rows, *edges))


def layers() -> Iterator[Case]:
    x, images, channels = normal(*MATRIX), distinct(*IMAGES), unit(IMAGES[1])
    yield Case("conv2d", partial(F.conv2d, padding=1), (images, normal(32, 32, 3, 3)), 2)
    yield Case("conv2d_transpose", F.conv2d_transpose, (images, normal(32, 8, 3, 3)), 2)
    yield Case("max_pool2d", partial(F.max_pool2d, kernel_size=3, stride=2), (images,))
    yield Case("avg_pool2d", partial(F.avg_pool2d, kernel_size=2), (images,))
    yield Case(
        "max_pool2d with a mask", partial(F.max_pool2d, kernel_size=2, return_mask=True), (images,)
    )
    for size in (1, 7):
        for name in ("adaptive_max_pool2d", "adaptive_avg_pool2d"):
            yield Case(f"{name} to {size}", partial(getattr(F, name), output_size=size), (images,))
    for mode in ("nearest", "bilinear"):
        yield Case(
            f"{mode} interpolation", partial(F.interpolate, scale_factor=2, mode=mode), (images,)
        )
    yield Case("grid_sample", F.grid_sample, (images, unit(8, 48, 48, 2) * 2 - 1), 2)
    yield Case("unfold", partial(F.unfold, kernel_sizes=3), (images,))
    yield Case("layer_norm", lambda x, w, b: F.layer_norm(x, 1024, w, b), (x, x[0], x[1]), 3)
    yield Case(
        "group_norm",
        lambda x, w, b: F.group_norm(x, 8, 1e-5, w, b),
        (images, channels, channels),
        3,
    )
    yield Case("instance_norm", F.instance_norm, (images,))


def losses() -> Iterator[Case]:
    x, p, q = normal(*MATRIX), unit(*MATRIX), unit(*MATRIX)
    yield Case("cross_entropy", F.cross_entropy, (x, indices(1024, 512)))
    yield Case("binary_cross_entropy", partial(F.binary_cross_entropy, reduction="none"), (p, q))
    yield Case("with logits", partial(F.binary_cross_entropy_with_logits, reduction="none"), (x, q))
    yield Case("smooth_l1_loss", partial(F.smooth_l1_loss, reduction="none"), (x, q))
    yield Case("kl_div", partial(F.kl_div, reduction="none"), (x, q))


def linear_algebra() -> Iterator[Case]:
    square, batch = normal(256, 256), normal(64, 64, 64)
    definite = square @ square.T / 256 + np.eye(256, dtype=np.float32)
    yield Case("matmul", paddle.matmul, (normal(*MATRIX), normal(1024, 256)), 2)
    yield Case("bmm", paddle.bmm, (batch, batch), 2)
    yield Case("einsum", partial(paddle.einsum, "bij,bkj->bik"), (batch, batch), 2)
    yield Case("inverse", paddle.linalg.inv, (definite,))
    yield Case("solve", paddle.linalg.solve, (definite, square), 2)
    yield Case("cholesky", paddle.linalg.cholesky, (definite,), 0)
    yield Case("svdvals", paddle.linalg.svdvals, (square,))
    yield Case("rfft", lambda x: paddle.fft.rfft(x).abs(), (normal(*MATRIX),))


def detection() -> Iterator[Case]:
    def multiclass(boxes: Any, scores: Any) -> Any:
        limits = (0.05, 400, 100, 0.5, True, 1.0, -1)
        return paddle._C_ops.multiclass_nms3(boxes, scores, None, *limits)[0]

    def regions(pool: Callable[..., Any]) -> Callable[..., Any]:
        return partial(pool, output_size=7, spatial_scale=1 / 16)

    ops, found = paddle.vision.ops, (boxes(256), np.array([256], np.int32))
    yield Case("nms", partial(ops.nms, iou_threshold=0.5), (boxes(2000),), 0)
    yield Case("multiclass_nms3", multiclass, (boxes(1, 2000), distinct(1, 20, 2000) / 4), 0)
    yield Case("roi_pool", regions(ops.roi_pool), (distinct(1, 64, 50, 50), *found))
    yield Case("psroi_pool", regions(ops.psroi_pool), (normal(1, 490, 50, 50), *found))


FAMILIES = (
    elementwise,
    activations,
    reductions,
    ordering,
    shapes,
    indexing,
    layers,
    losses,
    linear_algebra,
    detection,
)
