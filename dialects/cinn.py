"""The `cinn_op` twins of plain ops, which hold in attributes what those take as operands."""

from typing import Annotated

from irtool.dialects import pd
from irtool.dialects.builtin import unpack
from irtool.dialects.pd_op.support.formulas import size
from irtool.dialects.pd_op.support.partial import among
from irtool.dialects.pd_op.support.windows import Layout2d, Padding
from irtool.ir import (
    ANYWHERE,
    DType,
    Float32,
    Int32s,
    Int64s,
    Place,
    Value,
    composite,
    index,
    real,
    require,
    sample,
)
from irtool.ir.core.attributes import INT32

_REDUCED = [sample(real(2, 3), axis=[-1], keepdim=True)]


@composite(name="cinn_op.reduce_sum", linear="x", samples=_REDUCED)
def reduce_sum(
    x: Value, *, axis: Int64s, keepdim: bool = False, dtype: DType = DType.Undefined
) -> Value:
    """The sum along some axes, or along all if none is listed."""
    return pd.sum(x, axis, dtype=dtype, keepdim=keepdim)


@composite(name="cinn_op.reduce_max", samples=_REDUCED)
def reduce_max(x: Value, *, axis: Int64s, keepdim: bool = False) -> Value:
    """The maximum along some axes, or along all if none is listed."""
    return pd.max(x, axis, keepdim=keepdim)


@composite(name="cinn_op.reduce_min", samples=_REDUCED)
def reduce_min(x: Value, *, axis: Int64s, keepdim: bool = False) -> Value:
    """The minimum along some axes, or along all if none is listed."""
    return pd.min(x, axis, keepdim=keepdim)


@composite(name="cinn_op.reduce_prod", samples=_REDUCED)
def reduce_prod(
    x: Value, *, axis: Int64s, keepdim: bool = False, reduce_all: bool = False
) -> Value:
    """The product along some axes, or along all if none is listed."""
    return pd.prod(x, axis, keepdim=keepdim, reduce_all=reduce_all)


def _arg_reduction(name: str, extreme: str) -> None:
    @composite(
        name=f"cinn_op.{name}",
        doc=f"The position of the {extreme} along one axis, or in the flattened tensor.",
        samples=_REDUCED,
    )
    def arg_reduction(
        x: Value, *, axis: Int64s, keepdim: bool = False, dtype: DType = DType.int64
    ) -> Value:
        require(len(axis) <= 1, "it can reduce only one axis, or all")
        plain = getattr(pd, name)
        position: Value = plain(x, (*axis, 0)[0], keepdims=keepdim, flatten=not axis, dtype=dtype)
        return position


_arg_reduction("argmax", "maximum")
_arg_reduction("argmin", "minimum")


@composite(
    name="cinn_op.broadcast",
    linear="x",
    samples=[sample(real(2, 1), broadcast_axes=[0, 2], out_shape=[2, 2, 3])],
)
def broadcast(x: Value, *, broadcast_axes: Int64s, out_shape: Int64s) -> Value:
    """Broadcast x to a shape. Axis i of x becomes the axis `broadcast_axes[i]` of the result."""
    axes = broadcast_axes if x.ndim else ()
    require(
        len(axes) == x.ndim and list(axes) == sorted(set(axes) & set(range(len(out_shape)))),
        "there must be an axis of the result for each axis of x, in rising order",
    )
    shape = [size(x, axes.index(axis)) if axis in axes else 1 for axis in range(len(out_shape))]
    return pd.expand(pd.reshape(x, shape), out_shape)


@composite(name="cinn_op.reshape", linear="x", samples=[sample(real(2, 3), shape=[3, -1])])
def reshape(x: Value, *, shape: Int32s) -> Value:
    """The same elements in another shape."""
    return pd.reshape(x, shape)


@composite(name="cinn_op.reverse", linear="x", samples=[sample(real(2, 3), axis=[1])])
def reverse(x: Value, *, axis: Int32s) -> Value:
    """Reverse the order along some axes."""
    return pd.flip(x, axis=axis)


@composite(name="cinn_op.scale", samples=[sample(real(2), scale=2.0, bias=0.5)])
def scale(
    x: Value, *, scale: Float32 = 1.0, bias: Float32 = 0.0, bias_after_scale: bool = True
) -> Value:
    """x * scale + bias, or (x + bias) * scale."""
    return pd.scale(x, scale, bias=bias, bias_after_scale=bias_after_scale)


@composite(
    name="cinn_op.slice", linear="x", samples=[sample(real(2, 3), axes=[1], starts=[1], ends=[3])]
)
def slice_(
    x: Value,
    *,
    axes: Int64s,
    starts: Int64s,
    ends: Int64s,
    infer_flags: Int64s = (),
    decrease_axis: Int64s = (),
) -> Value:
    """A range along each of some axes."""
    return pd.slice(
        x, starts, ends, axes=axes, infer_flags=infer_flags, decrease_axis=decrease_axis
    )


@composite(
    name="cinn_op.gather", linear="x", samples=[sample(real(2, 3), index(2, below=3), axis=1)]
)
def gather(x: Value, index: Value, *, axis: int = 0) -> Value:
    """The slices of x at some indices along an axis."""
    return pd.gather(x, index, axis)


@composite(name="cinn_op.concat", samples=[sample(real(2, 1), real(2, 2), axis=1)])
def concat(*x: Value, axis: int = 0) -> Value:
    """Join the operands along an axis that they have."""
    return pd.concat(list(x), axis)


@composite(
    name="cinn_op.split", results=None, samples=[sample(real(2, 3), num_or_sections=[1, 2], axis=1)]
)
def split(x: Value, *, num_or_sections: Int32s, axis: int = 0) -> tuple[Value, ...]:
    """Cut x into parts of the given lengths, each of which is a result."""
    return tuple(unpack(pd.split(x, num_or_sections, axis)))


@composite(name="cinn_op.isclose", samples=[sample(real(3), real(3), atol=1.0)])
def isclose(
    x: Value, y: Value, *, rtol: Float32 = 1e-5, atol: Float32 = 1e-8, equal_nan: bool = False
) -> Value:
    """Is |x - y| at most atol + rtol * |y|?"""
    return pd.isclose(x, y, rtol, atol, equal_nan=equal_nan)


@composite(name="cinn_op.pool2d", samples=[sample(real(1, 1, 2, 3), kernel_size=[2, 2])])
def pool2d(
    x: Value,
    *,
    kernel_size: Int32s,
    stride_size: Int32s = (1, 1),
    padding_size: Int32s = (0, 0),
    ceil_mode: bool = False,
    exclusive: bool = True,
    data_format: Layout2d = "NCHW",
    pooling_type: str = "max",
    global_pooling: bool = False,
    adaptive: bool = False,
    padding_algorithm: Padding = "EXPLICIT",
) -> Value:
    """The maximum or average of each window of an image."""
    return pd.pool2d(
        x,
        kernel_size,
        strides=stride_size,
        paddings=padding_size,
        ceil_mode=ceil_mode,
        exclusive=exclusive,
        data_format=data_format,
        pooling_type=pooling_type,
        global_pooling=global_pooling,
        adaptive=adaptive,
        padding_algorithm=padding_algorithm,
    )


@composite(
    name="cinn_op.uniform_random", random=True, samples=[sample(shape=[2], min=0.0, max=1.0)]
)
def uniform_random(
    *,
    shape: Int64s,
    min: Float32,
    max: Float32,
    seed: int = 0,
    dtype: DType = DType.float32,
    diag_num: Annotated[int, among(INT32, 0)] = 0,
    diag_step: int = 0,
    diag_val: Float32 = 1.0,
    place: Place = ANYWHERE,
) -> Value:
    """Numbers drawn evenly from [min, max)."""
    return pd.uniform(shape, min, max, dtype=dtype, seed=seed)


@composite(name="cinn_op.yield_store", like="x", linear="x", samples=[sample(real(2))])
def yield_store(x: Value) -> Value:
    """x itself, which a fused kernel stores for the ops outside it."""
    return pd.assign(x)
