"""Maxima and averages of windows. Of equal maxima the first wins, and alone gets gradient."""

import math
from typing import Any, Literal

from irtool.dialects import pd
from irtool.dialects.pd_op.support.checks import require_rank
from irtool.dialects.pd_op.support.formulas import cast, reshape_like
from irtool.dialects.pd_op.support.recomputing import apply_adjoint
from irtool.dialects.pd_op.support.spans import (
    Spans,
    adaptive_spans,
    averages,
    averages_adjoint,
    maxima,
    maxima_adjoint,
    regular_spans,
    winners,
)
from irtool.dialects.pd_op.support.windows import (
    Axis,
    Layout2d,
    Layout3d,
    Padding,
    from_layout,
    image_labels,
    is_channels_last,
    join_shape,
    padded_axes,
    split_shape,
    to_layout,
)
from irtool.ir import (
    FLOAT,
    INDEX,
    Array,
    ArrayShape,
    Dims,
    DType,
    Int32s,
    Int64s,
    Ints,
    KnownInts,
    OpDef,
    Operation,
    TensorType,
    Type,
    UnusedArray,
    Value,
    double_gradient,
    formula,
    gradient_kernel,
    kernel,
    known_ints,
    primitive,
    real,
    require,
    sample,
    unify,
    vjp_rule,
)
from irtool.ir.analysis.axes import AXIS_RULES, AxisMap
from irtool.ir.analysis.flops import FLOP_RULES, NamedShapes
from irtool.ir.ops.shapes import may_ascend
from irtool.ir.ops.size_rules import size_rule


def _axes(
    sizes: Dims, kernel_size: KnownInts, *, adaptive: bool, global_pooling: bool, **named: Any
) -> list[Axis]:
    """If `adaptive`, the kernel size is the number of windows.

    `global_pooling` makes it the size of the input.
    """
    widths = tuple(-1 if n is None else n for n in kernel_size)
    if adaptive or global_pooling:
        if global_pooling:
            widths = sizes if adaptive else (1,) * len(sizes)
        fits = len(widths) == len(sizes) and all(
            n is None or may_ascend(0, n) or global_pooling for n in kernel_size
        )
        require(fits, f"the output size {list(widths)} must be {len(sizes)} sizes")
        return [Axis(size, -1, 1, 1, 0, 0, windows) for size, windows in zip(sizes, widths)]
    require(-1 not in kernel_size, f"the kernel sizes {list(widths)} must be positive")
    how = named.get("padding_algorithm", "EXPLICIT")
    axes = padded_axes(sizes, widths, named["strides"], (1,) * len(sizes), named["paddings"], how)
    return [axis.fitted(named["ceil_mode"]) for axis in axes]


def _spans(sizes: Dims, kernel_size: Dims, exclusive: bool = True, **named: Any) -> list[Spans]:
    axes = _axes(sizes, kernel_size, **named)
    return [
        adaptive_spans(a.size, a.windows) if a.width == -1 else regular_spans(a, exclusive)
        for a in axes
    ]


def _pooled_type(
    rank: int, x: TensorType, kernel_size: KnownInts, data_format: str = "NCHW", **named: Any
) -> Any:
    require_rank(x, rank)
    batch, channels, sizes = split_shape(x.shape, data_format)
    windows = tuple(axis.windows for axis in _axes(sizes, kernel_size, **named))
    return x.like(join_shape(batch, channels, windows, data_format))


def _pool(
    x: Array, kernel_size: Ints, *, pooling_type: str, data_format: str, **named: Any
) -> Array:
    x = from_layout(x, data_format)
    reduce = maxima if pooling_type == "max" else averages
    return to_layout(reduce(x, _spans(x.shape[2:], kernel_size, **named)), data_format)


def _unpool(x: Array, out: UnusedArray, out_grad: Array, kernel_size: Ints, **named: Any) -> Array:
    layout = named["data_format"]
    x, out_grad = from_layout(x, layout), from_layout(out_grad, layout)
    spans = _spans(x.shape[2:], kernel_size, **named)
    if named["pooling_type"] == "avg":
        return to_layout(averages_adjoint(out_grad, spans), layout)
    return to_layout(maxima_adjoint(out_grad, winners(x, spans)[1], x.shape), layout)


def _repool(pool: OpDef, x: Value, seed: Value, **named: Any) -> Value:
    """Pool `seed` as `x` was pooled."""
    if named["pooling_type"] == "avg":
        return pool(seed, **named)
    axis = 1 if is_channels_last(named["data_format"]) else 2
    places = _winning_places(pool, x, axis, **named)
    return reshape_like(_taken(_flat(seed, axis), _flat(places, axis), axis), places)


def _flat(x: Value, axis: int) -> Value:
    """With the spatial axes, which start at `axis`, merged."""
    return pd.flatten(x, start_axis=axis, stop_axis=axis + x.ndim - 3)


def _winning_places(pool: OpDef, x: Value, axis: int, **named: Any) -> Value:
    """Where each window's maximum is in its flattened channel; -1 if the window is all padding.

    Pooling the ranks of the elements tells which of them won, whatever the attributes are.
    """
    _, order = pd.argsort.all(_flat(x, axis), axis=axis, descending=True, stable=True)
    ranks = cast(pd.argsort.all(order, axis=axis)[1], DType.float64)
    best = -pool(reshape_like(-ranks, x), **named)
    winners = cast(_flat(pd.where(best < 2.0**63, best, -1), axis), DType.int64)
    return reshape_like(_taken(order + 1, winners, axis) - 1, best)


def _taken(values: Value, places: Value, axis: int) -> Value:
    """The values at some places, and 0 for the place -1."""
    one_more = [0, 0] * axis + [0, 1] + [0, 0] * (values.ndim - axis - 1)
    return pd.take_along_axis(pd.pad(values, 0, paddings=one_more), places, axis=axis)


@primitive(
    dtypes={"x": FLOAT},
    samples=[
        *(
            case
            for kind in ("max", "avg")
            for case in (
                sample(
                    real(2, 1, 4, 5),
                    [3, 2],
                    strides=[2, 2],
                    paddings=[1, 0],
                    ceil_mode=True,
                    pooling_type=kind,
                ),
                sample(
                    real(1, 3, 5, 2), [2, 3], adaptive=True, data_format="NHWC", pooling_type=kind
                ),
                sample(
                    real(1, 2, 3, 3),
                    [2, 3],
                    padding_algorithm="SAME",
                    exclusive=False,
                    pooling_type=kind,
                ),
            )
        ),
        sample(real(1, 2, 2, 3), [1, 1], global_pooling=True, pooling_type="avg"),
        sample(real(0, 2, 2, 3), [2, 2]),
    ],
)
def pool2d(
    x: Array,
    kernel_size: Ints,
    *,
    strides: Int64s = (1, 1),
    paddings: Int64s = (0, 0),
    ceil_mode: bool = False,
    exclusive: bool = True,
    data_format: Layout2d = "NCHW",
    pooling_type: Literal["max", "avg"] = "max",
    global_pooling: bool = False,
    adaptive: bool = False,
    padding_algorithm: Padding = "EXPLICIT",
) -> None:
    """The maximum or average of each window of an image.

    An `exclusive` average does not count padding.
    """


@primitive(
    dtypes={"x": FLOAT},
    samples=[
        sample(real(1, 2, 3, 2, 3), kernel_size=[2, 2, 2], strides=[1, 1, 2], paddings=[0, 0, 1]),
        sample(real(1, 2, 3, 2, 2), kernel_size=[1, 2, 2], data_format="NDHWC", pooling_type="avg"),
    ],
)
def pool3d(
    x: Array,
    *,
    kernel_size: Int64s,
    strides: Int64s = (1, 1, 1),
    paddings: Int64s = (0, 0, 0),
    ceil_mode: bool = False,
    exclusive: bool = True,
    data_format: Layout3d = "NCDHW",
    pooling_type: Literal["max", "avg"] = "max",
    global_pooling: bool = False,
    adaptive: bool = False,
    padding_algorithm: Padding = "EXPLICIT",
) -> None:
    """The maximum or average of each window of a volume.

    An `exclusive` average does not count padding.
    """


kernel(pool2d)(_pool)
kernel(pool3d)(lambda x, **named: _pool(x, **named))
size_rule(pool2d)(lambda x, kernel_size, **named: _pooled_type(4, x, kernel_size, **named))
size_rule(pool3d)(lambda x, **named: _pooled_type(5, x, **named))
pool2d_grad = gradient_kernel(pool2d, "x")(_unpool)


@gradient_kernel(pool3d, "x")
def pool3d_grad(x: Array, out: UnusedArray, out_grad: Array, **named: Any) -> Array:
    return _unpool(x, out, out_grad, **named)


@vjp_rule(pool2d_grad, "x out out_grad")
def _pool2d_grad_gradient(
    x: Value, kernel_size: Value, x_grad_grad: Value, **named: Any
) -> tuple[None, None, Value]:
    return None, None, _repool(pool2d, x, x_grad_grad, kernel_size=kernel_size, **named)


@vjp_rule(pool3d_grad, "x out out_grad")
def _pool3d_grad_gradient(x: Value, x_grad_grad: Value, **named: Any) -> tuple[None, None, Value]:
    return None, None, _repool(pool3d, x, x_grad_grad, **named)


double_gradient(pool2d, "x grad_x_grad kernel_size -> grad_out")


@primitive(
    results="out mask",
    exact=True,
    dtypes={"x": FLOAT},
    samples=[
        sample(
            real(2, 1, 4, 5), kernel_size=[3, 2], strides=[2, 2], paddings=[1, 0], ceil_mode=True
        ),
        sample(real(1, 2, 3, 5), kernel_size=[2, 3], adaptive=True),
        sample(real(1, 2, 2, 3), kernel_size=[1, 1], global_pooling=True),
    ],
)
def max_pool2d_with_index(
    x: Array,
    *,
    kernel_size: Int32s,
    strides: Int32s = (1, 1),
    paddings: Int32s = (0, 0),
    global_pooling: bool = False,
    adaptive: bool = False,
    ceil_mode: bool = False,
) -> None:
    """The maximum of each window of an image, and its position in the flattened channel."""


@primitive(
    results="out mask",
    exact=True,
    dtypes={"x": FLOAT},
    samples=[
        sample(real(1, 2, 3, 2, 3), kernel_size=[2, 2, 2], strides=[1, 1, 2], paddings=[0, 0, 1])
    ],
)
def max_pool3d_with_index(
    x: Array,
    *,
    kernel_size: Int32s,
    strides: Int32s = (1, 1, 1),
    paddings: Int32s = (0, 0, 0),
    global_pooling: bool = False,
    adaptive: bool = False,
    ceil_mode: bool = False,
) -> None:
    """The maximum of each window of a volume, and its position in the flattened channel."""


def _with_index(op: OpDef, rank: int) -> None:
    @kernel(op)
    def with_index_kernel(x: Array, **named: Any) -> tuple[Array, Array]:
        return winners(x, _spans(x.shape[2:], **named))

    @size_rule(op)
    def with_index_type(x: TensorType, **named: Any) -> tuple[Type, Type]:
        require(len(named["paddings"]) == rank - 2, f"the paddings must be {rank - 2} numbers")
        out = _pooled_type(rank, x, **named)
        return out, out.astype(DType.int32)

    @gradient_kernel(op, "x", dtypes={"x out_grad": FLOAT, "mask": INDEX})
    def grad(x: ArrayShape, mask: Array, out_grad: Array) -> Array:
        unify(mask.shape, out_grad.shape, "the shapes of the mask and the cotangent")
        return maxima_adjoint(out_grad, mask, x.shape)

    @formula(op)
    def with_index_formula(x: Value, **named: Any) -> tuple[Value, Value]:
        pool = pool2d if rank == 4 else pool3d
        return pool(x, **named), cast(_winning_places(pool, x, 2, **named), DType.int32)

    @formula(grad)
    def with_index_grad_formula(x: Value, mask: Value, out_grad: Value) -> Value:
        places = _flat(mask, 2)
        return apply_adjoint(lambda x: _taken(_flat(x, 2), places, 2), x, _flat(out_grad, 2))

    @vjp_rule(grad, "out_grad")
    def with_index_grad_gradient(mask: Value, x_grad_grad: Value) -> Value:
        return reshape_like(_taken(_flat(x_grad_grad, 2), _flat(mask, 2), 2), mask)


_with_index(max_pool2d_with_index, 4)
_with_index(max_pool3d_with_index, 5)


@AXIS_RULES.define(pool2d, pool3d, pool2d_grad, pool3d_grad)
def _pooling_axes(x: Value, data_format: str, op: Operation) -> AxisMap:
    labels = image_labels(x.ndim, "c", data_format)
    images = [name for name in ("x", "out", "out_grad") if name in op.definition.operand_index]
    return AxisMap(dict.fromkeys(images, labels), [labels], any_rank=False)


@FLOP_RULES.define(pool2d, pool3d, max_pool2d_with_index, max_pool3d_with_index)
def _pooling_flops(op: Operation, shapes: NamedShapes) -> int | None:
    if op.params["adaptive"] or op.params["global_pooling"]:
        return math.prod(shapes["x"])
    index = op.definition.operand_index.get("kernel_size")
    operand = None if index is None else op.operands[index]
    widths = op.params["kernel_size"] if operand is None else known_ints(operand)
    known = [width for width in widths if width is not None]
    return math.prod(shapes["out"]) * math.prod(known) if len(known) == len(widths) else None
