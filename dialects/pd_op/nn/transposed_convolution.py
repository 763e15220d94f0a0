"""Transposed convolutions: the adjoints of convolutions with respect to their input."""

import math
from collections.abc import Sequence
from typing import Any, Literal

from irtool.dialects import pd
from irtool.dialects.pd_op.nn.convolution import (
    Gradients,
    filter_axes,
    require_channels,
    require_operands,
)
from irtool.dialects.pd_op.support.formulas import Size, at_least, filled, resized, size
from irtool.dialects.pd_op.support.indices import entries
from irtool.dialects.pd_op.support.patches import convolve, filter_adjoint, image_adjoint
from irtool.dialects.pd_op.support.recomputing import apply_adjoint
from irtool.dialects.pd_op.support.windows import (
    Axis,
    Layout2d,
    Padding,
    from_layout,
    is_channels_last,
    join_shape,
    spatial_axes,
    split_shape,
    to_layout,
)
from irtool.ir import (
    FLOAT,
    Array,
    Dims,
    Int32s,
    Ints,
    Operation,
    TensorType,
    Type,
    Value,
    double_gradient,
    formula,
    gradient_kernel,
    kernel,
    primitive,
    product,
    real,
    require,
    sample,
    variant,
)
from irtool.ir.analysis.flops import FLOP_RULES, NamedShapes
from irtool.ir.ops.shapes import may_ascend
from irtool.ir.ops.size_rules import size_rule


def _transposed_axes(shape: Dims, filter: Dims, output_size: Dims, **named: Any) -> list[Axis]:
    """Those of the convolution whose result has `shape`.

    Paddle works SAME padding out from that shape too.
    """
    axes, extras = filter_axes(shape, filter, **named), named["output_padding"]
    for name, values in (("output_size", output_size), ("output_padding", extras)):
        require(
            len(values) in (0, len(axes)),
            f"{name} {list(values)} must be empty or {len(axes)} numbers",
        )
    for index, axis in enumerate(axes):
        least = (axis.size - 1) * axis.stride + axis.extent - axis.before - axis.after
        if output_size:
            size = output_size[index]
            fits = may_ascend(0, size - least, axis.stride - 1)
            require(fits, f"output_size {size} must be from {least} to {least + axis.stride - 1}")
        else:
            extra, limit = extras[index] if extras else 0, max(axis.stride, axis.dilation)
            require(0 <= extra < limit, f"output_padding {extra} must be from 0 to {limit - 1}")
            size = least + extra
        require(may_ascend(0, size), f"the result would have a size of {size}")
        axes[index] = axis._replace(size=size, windows=axis.size)
    return axes


def _transposed_type(
    rank: int, x: TensorType, filter: TensorType, output_size: Dims, **named: Any
) -> Type:
    require_operands(x, filter, rank, named["groups"])
    batch, channels, _ = split_shape(x.shape, named["data_format"])
    require_channels(channels, filter.shape[0])
    axes = _transposed_axes(x.shape, filter.shape, output_size, **named)
    sizes, features = tuple(axis.size for axis in axes), product((filter.shape[1], named["groups"]))
    return x.like(join_shape(batch, features, sizes, named["data_format"]))


def _transposed_forward(x: Array, filter: Array, output_size: Ints, **named: Any) -> Array:
    axes = _transposed_axes(x.shape, filter.shape, output_size, **named)
    layout = named["data_format"]
    return to_layout(image_adjoint(from_layout(x, layout), filter, axes, named["groups"]), layout)


def _transposed_backward(
    x: Array,
    filter: Array,
    out_grad: Array,
    output_size: Ints,
    *,
    wanted: Sequence[bool],
    **named: Any,
) -> Gradients:
    axes = _transposed_axes(x.shape, filter.shape, output_size, **named)
    layout, groups = named["data_format"], named["groups"]
    image = from_layout(out_grad, layout)
    return (
        to_layout(convolve(image, filter, axes, groups), layout) if wanted[0] else None,
        filter_adjoint(image, from_layout(x, layout), axes, groups) if wanted[1] else None,
    )


@primitive(
    bilinear="x filter",
    dtypes={"x filter": FLOAT},
    samples=[
        sample(
            real(2, 2, 2, 3),
            real(2, 2, 3, 2),
            strides=[2, 2],
            paddings=[1, 0],
            output_padding=[1, 0],
            groups=2,
        ),
        sample(
            real(1, 2, 2, 2),
            real(2, 1, 2, 2),
            [5, 4],
            strides=[2, 1],
            dilations=[1, 2],
            data_format="NHWC",
        ),
        sample(real(1, 1, 3, 2), real(1, 2, 3, 2), strides=[2, 1], padding_algorithm="SAME"),
    ],
)
def conv2d_transpose(
    x: Array,
    filter: Array,
    output_size: Ints = (),
    *,
    strides: Int32s = (1, 1),
    paddings: Int32s = (0, 0),
    output_padding: Int32s = (),
    padding_algorithm: Padding = "EXPLICIT",
    groups: int = 1,
    dilations: Int32s = (1, 1),
    data_format: Layout2d = "NCHW",
) -> None:
    """The adjoint of `conv2d` in its input.

    `output_size`, or else `output_padding`, settles the size of that.
    """


@primitive(
    bilinear="x filter",
    dtypes={"x filter": FLOAT},
    samples=[
        sample(
            real(1, 2, 2, 1, 2), real(2, 1, 2, 2, 1), strides=[2, 1, 2], output_padding=[1, 0, 1]
        ),
        sample(
            real(2, 2, 2, 1, 2),
            real(2, 1, 2, 1, 2),
            strides=[2, 1, 1],
            output_size=[5, 2, 2],
            data_format="NHWC",
        ),
    ],
)
def conv3d_transpose(
    x: Array,
    filter: Array,
    *,
    strides: Int32s = (1, 1, 1),
    paddings: Int32s = (0, 0, 0),
    output_padding: Int32s = (),
    output_size: Int32s = (),
    padding_algorithm: Padding = "EXPLICIT",
    groups: int = 1,
    dilations: Int32s = (1, 1, 1),
    data_format: Literal["NCHW", "NHWC", "NCDHW"] = "NCHW",
) -> None:
    """The adjoint of `conv3d` in its input.

    `output_size`, or else `output_padding`, settles the size of that.
    """


kernel(conv2d_transpose)(_transposed_forward)
kernel(conv3d_transpose)(lambda x, filter, **named: _transposed_forward(x, filter, **named))
size_rule(conv2d_transpose)(
    lambda x, filter, output_size, **named: _transposed_type(4, x, filter, output_size, **named)
)
size_rule(conv3d_transpose)(lambda x, filter, **named: _transposed_type(5, x, filter, **named))
depthwise = variant(conv2d_transpose, "depthwise_conv2d_transpose")
gradient_kernel(depthwise, "x filter")(_transposed_backward)
gradient_kernel(conv2d_transpose, "x filter")(_transposed_backward)
double_gradient(
    conv2d_transpose,
    "x filter grad_out grad_x_grad grad_filter_grad output_size -> x filter grad_out",
)


@gradient_kernel(conv3d_transpose, "x filter")
def _conv3d_transpose_gradient(
    x: Array, filter: Array, out_grad: Array, *, wanted: Sequence[bool], **named: Any
) -> Gradients:
    return _transposed_backward(x, filter, out_grad, wanted=wanted, **named)


def _transposed_formula(
    x: Value, filter: Value, output_size: Value | Dims, *, data_format: str, **named: Any
) -> Value:
    """The input gradient of a convolution without padding, from which the result is then cut."""
    rank, last = x.ndim - 2, is_channels_last(data_format)
    spatial = spatial_axes(x.ndim, data_format)
    wishes = entries(output_size) if isinstance(output_size, Value) else output_size
    dilations = (1,) * rank if named["padding_algorithm"] == "SAME" else named["dilations"]
    shape = resized(x, -1 if last else 1, size(filter, 1) * named["groups"])
    starts, ends, margins = [], [], [0, 0] * x.ndim
    for index, axis in enumerate(spatial):
        stride, width = named["strides"][index], size(filter, 2 + index)
        shape[axis] = (size(x, axis) - 1) * stride + (width - 1) * dilations[index] + 1
        before, after = _transposed_padding(index, size(x, axis), width, **named)
        extra = named["output_padding"][index] if named["output_padding"] else 0
        starts.append(before)
        ends.append(before + wishes[index] if wishes else shape[axis] - after + extra)
        margins[2 * axis + 1] = stride - 1 if wishes else extra  # no window reaches these

    def convolved(image: Value) -> Value:
        layout = ("NHWC", "NDHWC") if last else ("NCHW", "NCDHW")
        return (pd.conv2d, pd.conv3d)[rank - 2](
            image,
            filter,
            strides=named["strides"],
            dilations=dilations,
            groups=named["groups"],
            data_format=layout[rank - 2],
        )

    whole = apply_adjoint(convolved, filled(shape, 0, x.dtype), x)
    result = pd.slice(pd.pad(whole, 0.0, paddings=margins), starts, ends, axes=spatial)
    if not wishes or result.type.static:
        return result
    shape[spatial.start : spatial.stop] = wishes
    return pd.reshape(result, shape)  # so that the type tells the sizes that were asked for


def _transposed_padding(index: int, length: Size, width: Size, **named: Any) -> tuple[Size, Size]:
    paddings, strides = named["paddings"], named["strides"]
    if named["padding_algorithm"] == "SAME":
        total = at_least((length - 1) // strides[index] * strides[index] + width - length, 0)
        return total // 2, total - total // 2
    if named["padding_algorithm"] == "VALID":
        return 0, 0
    if len(paddings) == len(strides):
        return paddings[index], paddings[index]
    return paddings[2 * index], paddings[2 * index + 1]


def _transposed_grad_formula(
    x: Value, filter: Value, out_grad: Value, output_size: Value | Dims, **named: Any
) -> tuple[Value, Value]:
    return (
        apply_adjoint(lambda x: _transposed_formula(x, filter, output_size, **named), x, out_grad),
        apply_adjoint(lambda w: _transposed_formula(x, w, output_size, **named), filter, out_grad),
    )


formula(conv2d_transpose, depthwise, conv3d_transpose)(_transposed_formula)
formula(pd.conv2d_transpose_grad, pd.depthwise_conv2d_transpose_grad, pd.conv3d_transpose_grad)(
    _transposed_grad_formula
)


@FLOP_RULES.define(conv2d_transpose, conv3d_transpose, pd.depthwise_conv2d_transpose)
def _transposed_flops(op: Operation, shapes: NamedShapes) -> int:
    return 2 * math.prod(shapes["x"]) * math.prod(shapes["filter"][1:])
