"""The rarer poolings: by a p-norm, over fractional windows and over channels; and unpooling."""

import math
from collections.abc import Sequence
from typing import Any

from irtool.dialects import pd
from irtool.dialects.pd_op.support.addressing import require_within
from irtool.dialects.pd_op.support.arranging import entry, permuted, raveled
from irtool.dialects.pd_op.support.checks import require_rank
from irtool.dialects.pd_op.support.formulas import (
    Size,
    as_float,
    cast,
    filled,
    full_like,
    reshape_like,
    resized,
    scalar,
    size,
    sizes,
)
from irtool.dialects.pd_op.support.indices import counting, entries, window_elements
from irtool.dialects.pd_op.support.magnitudes import power_flat_at_zero
from irtool.dialects.pd_op.support.windows import Layout2d, Padding, is_channels_last
from irtool.ir import (
    FLOAT,
    INDEX,
    REAL,
    Array,
    Dims,
    DType,
    Float32,
    Int32s,
    Int64s,
    IntArray,
    IntsValue,
    Operation,
    Shape,
    Value,
    composite,
    derived_gradient,
    given,
    gradient,
    kernel,
    normal_axis,
    positive,
    real,
    require,
    sample,
    unify,
    with_size,
)
from irtool.ir.analysis.flops import FLOP_RULES, no_arithmetic
from irtool.ir.ops.samples import first_order
from irtool.ir.ops.shapes import divides


def _channels_flat(x: Value) -> Value:
    return pd.flatten(x, start_axis=2, stop_axis=-1)


@composite(
    dtypes={"x": FLOAT},
    widen=True,
    samples=first_order(
        sample(positive(1, 1, 2, 3), kernel_size=[2, 2], pooling_type="lp", norm_type=3.0)
    ),
)
def lp_pool2d(
    x: Value,
    *,
    kernel_size: IntArray,
    strides: Int64s = (1, 1),
    paddings: Int64s = (0, 0),
    ceil_mode: bool = False,
    exclusive: bool = True,
    data_format: Layout2d = "NCHW",
    pooling_type: str = "",
    global_pooling: bool = False,
    adaptive: bool = False,
    padding_algorithm: Padding = "EXPLICIT",
    norm_type: Float32 = 0.0,
) -> Value:
    """The p-th root of the sum of the p-th powers in each window. No absolute value is taken."""
    require_rank(x, 4)
    require(norm_type != 0, "norm_type must not be 0")
    require(not adaptive, "adaptive windows are not supported")
    window = {"strides": strides, "paddings": paddings, "padding_algorithm": padding_algorithm}
    if norm_type == math.inf:
        options = {"ceil_mode": ceil_mode, "global_pooling": global_pooling}
        return pd.pool2d(x, kernel_size, data_format=data_format, **window, **options)
    first = 1 if is_channels_last(data_format) else 2
    powers = x**norm_type
    if global_pooling:
        sums = pd.sum(powers, [first, first + 1], keepdim=True)
    else:
        if ceil_mode and padding_algorithm != "SAME":  # the last window may overhang
            overhang = [0, strides[0] - 1, 0, strides[1] - 1]
            powers = pd.pad(powers, paddings=[0, 0] * first + overhang + [0, 0] * (2 - first))
        planes = permuted(powers, [0, 3, 1, 2]) if first == 1 else powers
        single = pd.unsqueeze(pd.flatten(planes, start_axis=0, stop_axis=1), [1])
        sums = pd.conv2d(single, filled([1, 1, *kernel_size], 1, x.dtype), **window)
        sums = pd.reshape(sums, [*sizes(planes)[:2], *sizes(sums)[2:]])
        sums = permuted(sums, [0, 2, 3, 1]) if first == 1 else sums
    if norm_type <= 1:
        return sums ** (1 / norm_type)
    return power_flat_at_zero(sums, 1 / norm_type)


derived_gradient(lp_pool2d, "x out out_grad -> x")


@composite(dtypes={"x": FLOAT}, samples=[sample(real(1, 4, 1, 2), groups=2)])
def maxout(x: Value, *, groups: int, axis: int = 1) -> Value:
    """The maximum of each run of `groups` channels. The first of equals gets the gradient."""
    axis = normal_axis(axis, x.ndim)
    fits = groups > 0 and divides(groups, x.shape[axis])
    require(fits, f"{x.shape[axis]} channels do not make runs of {groups}")
    runs = pd.reshape(x, resized(x, axis, size(x, axis) // groups, groups))
    winners = pd.argmax(runs, axis + 1, keepdims=True, dtype=DType.int64)
    return entry(pd.take_along_axis(runs, winners, axis=axis + 1), axis + 1, 0)


@kernel(maxout)
def _maxout_kernel(x: Array, *, groups: int, axis: int) -> Any:
    axis %= x.ndim
    return x.reshape(with_size(x.shape, axis, x.shape[axis] // groups, groups)).max(axis + 1)


derived_gradient(maxout, "x out out_grad -> x")


def _fractional_windows(length: Size, windows: int, width: int, u: Value) -> Value:
    """Graham's pseudo-random windows along one axis, in float32 as Paddle places them."""
    extent = as_float(length, DType.float32)
    alpha = (extent - width) / max(windows - (width > 0), 1)
    if not width:
        base = as_float(length // windows, DType.float32)
        u = u * pd.minimum((base + 2) / alpha - 1, (extent + 1 - base) / alpha - (windows - 1))

    def boundary(index: Value) -> Value:
        return cast((index + u) * alpha, DType.int64) - cast(u * alpha, DType.int64)

    index = counting(windows, DType.float32)
    starts = boundary(index)
    ends = starts + width if width else boundary(index + 1)
    return window_elements(pd.maximum(starts, 0), pd.minimum(ends, length))


def _fractional(
    x: Value, rank: int, output_size: Dims, kernel_size: Dims, random_u: float
) -> tuple[Value, Value]:
    require_rank(x, rank + 2)
    require(len(output_size) == len(kernel_size) == rank, f"it needs {rank} sizes of each kind")
    require(0 <= random_u < 1, f"random_u is {random_u}, but must be in [0, 1)")
    u = scalar(random_u, DType.float32) if random_u else pd.uniform([], 0.0, 1.0)
    places = pd.full(shape=[1, 1], value=0, dtype=DType.int64)  # [window, element]
    for axis, (windows, width) in enumerate(zip(output_size, kernel_size), 2):
        length = x.shape[axis]
        fits = windows > 0 and (length == -1 or windows + max(width - 1, 0) <= length)
        require(fits, f"{windows} windows do not fit a size of {length}")
        along = _fractional_windows(size(x, axis), windows, width, u)
        places = pd.unsqueeze(places * size(x, axis), [1, 3]) + pd.unsqueeze(along, [1])
        places = pd.flatten(_channels_flat(places), start_axis=0, stop_axis=1)
    flat, leading = _channels_flat(x), sizes(x)[:2]
    candidates = pd.reshape(pd.gather(flat, raveled(places), 2), [*leading, *sizes(places)])
    first = counting(size(places, 0)) * size(places, 1)
    winners = pd.argmax(candidates, 3, dtype=DType.int64) + first
    mask = pd.gather_nd(raveled(places), pd.unsqueeze(winners, [3]))
    shape = [*leading, *output_size]
    out = pd.take_along_axis(flat, mask, axis=2)
    return pd.reshape(out, shape), pd.reshape(cast(mask, DType.int32), shape)


def _draws(op: Operation) -> bool:
    return not op.params["random_u"]


@composite(
    results="out mask",
    dtypes={"x": FLOAT},
    random=_draws,
    samples=first_order(sample(real(1, 1, 3, 5), output_size=[2, 2], random_u=0.3)),
)
def fractional_max_pool2d(
    x: Value,
    *,
    output_size: Int32s,
    kernel_size: Int32s = (0, 0),
    random_u: Float32 = 0.0,
    return_mask: bool = True,
) -> tuple[Value, Value]:
    """Maxima of uneven windows of an image, and their positions. A `random_u` of 0 is drawn."""
    return _fractional(x, 2, output_size, kernel_size, random_u)


@composite(
    results="out mask",
    dtypes={"x": FLOAT},
    random=_draws,
    samples=first_order(sample(real(1, 1, 2, 3, 3), output_size=[1, 2, 2], random_u=0.6)),
)
def fractional_max_pool3d(
    x: Value,
    *,
    output_size: Int32s,
    kernel_size: Int32s = (0, 0, 0),
    random_u: Float32 = 0.0,
    return_mask: bool = True,
) -> tuple[Value, Value]:
    """Maxima of uneven windows of a volume, and their positions. A `random_u` of 0 is drawn."""
    return _fractional(x, 3, output_size, kernel_size, random_u)


def _fractional_gradient(x: Shape, mask: Value, out_grad: Value) -> Value:
    zeros, places, values = map(_channels_flat, (full_like(x, 0), mask, out_grad))
    return reshape_like(pd.put_along_axis(zeros, places, values, axis=2, reduce="add"), x)


gradient(fractional_max_pool2d, "x")(_fractional_gradient)
gradient(fractional_max_pool3d, "x")(_fractional_gradient)


def _unpooled(
    x: Value, indices: Value, wanted: Sequence[Size], data_format: str, *window: Dims
) -> Value:
    """A wanted size that is not positive stands for the least that pools to the size of x."""
    rank = len(window[0])
    require_rank(x, rank + 2)
    require(not is_channels_last(data_format), "the channels must come first")
    require(len(wanted) >= rank, f"the output size must have {rank} numbers")
    unify(x.shape, indices.shape, "the shapes of x and the indices")
    lengths = [
        given if isinstance(given, Value) or given > 0 else (n - 1) * stride - 2 * padding + width
        for given, n, width, stride, padding in zip(wanted[-rank:], sizes(x)[2:], *window)
    ]
    leading, area = sizes(x)[:2], math.prod(lengths)
    places = require_within(_channels_flat(indices), area)
    zeros = filled([*leading, area], 0, x.dtype)
    flat = pd.put_along_axis(zeros, places, _channels_flat(x), axis=2)
    return pd.reshape(flat, [*leading, *lengths])


_UNPOOL: dict[str, Any] = {"linear": "x", "dtypes": {"x": REAL, "indices": INDEX}}


@composite(
    **_UNPOOL,
    samples=[sample(real(1, 1, 1, 2), given([[[[5, 2]]]], "int32"), [2, 4], ksize=[2, 2])],
)
def unpool(
    x: Value,
    indices: Value,
    output_size: IntsValue,
    *,
    ksize: Int32s,
    strides: Int32s = (2, 2),
    padding: Int32s = (0, 0),
    data_format: str = "NCHW",
) -> Value:
    """An image of zeros, with the elements of x at the positions that a max pooling gave."""
    return _unpooled(x, indices, entries(output_size), data_format, ksize, strides, padding)


derived_gradient(unpool, "x indices out out_grad output_size -> x", unused="x")


@composite(
    **_UNPOOL,
    samples=[
        sample(
            real(1, 1, 1, 1, 2),
            given([[[[[4, 2]]]]], "int32"),
            ksize=[1, 2, 2],
            output_size=[1, 2, 3],
        )
    ],
)
def unpool3d(
    x: Value,
    indices: Value,
    *,
    ksize: Int32s,
    strides: Int32s = (1, 1, 1),
    paddings: Int32s = (0, 0, 0),
    output_size: Int32s = (0, 0, 0),
    data_format: str = "NCDHW",
) -> Value:
    """A volume of zeros, with the elements of x at the positions that a max pooling gave."""
    return _unpooled(x, indices, output_size, data_format, ksize, strides, paddings)


derived_gradient(unpool3d, "x indices out out_grad -> x", unused="x")


FLOP_RULES.define(unpool)(no_arithmetic)
