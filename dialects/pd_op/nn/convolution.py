"""Convolutions. Each is bilinear, so it and its `_grad` are closed under derivatives.

The ops differ in their signatures alone: a function that has no body gives that, and the kernels
are shared.
"""

import math
from collections.abc import Sequence
from typing import Any

from irtool.dialects import pd
from irtool.dialects.pd_op.support.checks import require_rank
from irtool.dialects.pd_op.support.patches import convolve, filter_adjoint, image_adjoint
from irtool.dialects.pd_op.support.windows import (
    Axis,
    Layout2d,
    Layout3d,
    Padding,
    from_layout,
    image_labels,
    join_shape,
    padded_axes,
    split_shape,
    to_layout,
)
from irtool.ir import (
    FLOAT,
    Array,
    Dims,
    Int32s,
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
)
from irtool.ir.analysis.axes import AXIS_RULES, WHOLE, AxisMap, Labels
from irtool.ir.analysis.flops import FLOP_RULES, NamedShapes
from irtool.ir.core.opdef import Function, current_builder
from irtool.ir.ops.samples import Sample
from irtool.ir.ops.shapes import agree, divides
from irtool.ir.ops.size_rules import size_rule

Gradients = tuple[Array | None, Array | None]


def filter_axes(
    shape: Dims, filter: Dims, *, data_format: str, padding_algorithm: str, **named: Any
) -> list[Axis]:
    sizes = split_shape(shape, data_format)[2]
    return padded_axes(
        sizes,
        filter[2:],
        named["strides"],
        named["dilations"],
        named["paddings"],
        padding_algorithm,
    )


def _axes(shape: Dims, filter: Dims, **named: Any) -> list[Axis]:
    return [axis.fitted() for axis in filter_axes(shape, filter, **named)]


def require_operands(x: TensorType, filter: TensorType, rank: int, groups: int) -> None:
    require_rank(x, rank, "the input")
    require_rank(filter, rank, "the filter")
    require(groups > 0, f"groups is {groups}, but must be positive")
    require(
        divides(groups, filter.shape[0]),
        f"{filter} does not divide into {groups} groups",
    )


def require_channels(found: int, expected: int) -> None:
    fits = agree(found, expected)
    require(fits, f"the input has {found} channels, but the filter is for {expected}")


def _forward(input: Array, filter: Array, **named: Any) -> Array:
    axes, layout = _axes(input.shape, filter.shape, **named), named["data_format"]
    return to_layout(convolve(from_layout(input, layout), filter, axes, named["groups"]), layout)


def _backward(
    input: Array, filter: Array, out_grad: Array, *, wanted: Sequence[bool], **named: Any
) -> Gradients:
    axes = _axes(input.shape, filter.shape, **named)
    layout, groups = named["data_format"], named["groups"]
    response = from_layout(out_grad, layout)
    return (
        to_layout(image_adjoint(response, filter, axes, groups), layout) if wanted[0] else None,
        filter_adjoint(from_layout(input, layout), response, axes, groups) if wanted[1] else None,
    )


def _convolution(
    name: str, signature: Function, rank: int, *samples: Sample, suffix: str = "_double_grad"
) -> None:
    op = primitive(
        signature,
        name=name,
        bilinear="input filter",
        dtypes={"input filter": FLOAT},
        samples=samples,
    )

    @size_rule(op)
    def convolution_type(input: TensorType, filter: TensorType, **named: Any) -> Type:
        require_operands(input, filter, rank, named["groups"])
        batch, channels, _ = split_shape(input.shape, named["data_format"])
        require_channels(channels, product((filter.shape[1], named["groups"])))
        sizes = tuple(axis.windows for axis in _axes(input.shape, filter.shape, **named))
        return input.like(join_shape(batch, filter.shape[0], sizes, named["data_format"]))

    kernel(op)(_forward)
    gradient_kernel(op, "input filter")(_backward)
    second = "input filter grad_out grad_input_grad grad_filter_grad -> input filter grad_out"
    double_gradient(op, second, suffix=suffix)


def _conv2d(
    input: Array,
    filter: Array,
    *,
    strides: Int32s = (1, 1),
    paddings: Int32s = (0, 0),
    padding_algorithm: Padding = "EXPLICIT",
    dilations: Int32s = (1, 1),
    groups: int = 1,
    data_format: Layout2d = "NCHW",
) -> None:
    """Slide filters over an image. Each sees the channels of one group."""


def _conv3d(
    input: Array,
    filter: Array,
    *,
    strides: Int32s = (1, 1, 1),
    paddings: Int32s = (0, 0, 0),
    padding_algorithm: Padding = "EXPLICIT",
    groups: int = 1,
    dilations: Int32s = (1, 1, 1),
    data_format: Layout3d = "NCDHW",
) -> None:
    """Slide filters over a volume. Each sees the channels of one group."""


_convolution(
    "conv2d",
    _conv2d,
    4,
    sample(
        real(2, 4, 4, 3),
        real(2, 2, 2, 2),
        strides=[2, 1],
        paddings=[1, 0, 0, 2],
        dilations=[1, 2],
        groups=2,
    ),
    sample(
        real(1, 3, 4, 2),
        real(3, 2, 2, 3),
        strides=[2, 2],
        padding_algorithm="SAME",
        data_format="NHWC",
    ),
    sample(real(1, 2, 2, 3), real(3, 2, 1, 1), paddings=[1, 1], padding_algorithm="VALID"),
    sample(real(0, 2, 2, 2), real(1, 2, 2, 1)),
    suffix="_grad_grad",
)
_convolution(
    "depthwise_conv2d",
    _conv2d,
    4,
    sample(real(2, 2, 3, 4), real(2, 1, 3, 2), groups=2, paddings=[1, 0]),
    sample(
        real(1, 4, 5, 2),
        real(4, 1, 2, 2),
        groups=2,
        strides=[2, 1],
        dilations=[1, 2],
        data_format="NHWC",
    ),
)
_convolution(
    "conv3d",
    _conv3d,
    5,
    sample(real(1, 2, 3, 2, 3), real(2, 2, 2, 1, 2), strides=[1, 1, 2], paddings=[0, 1, 1]),
    sample(
        real(2, 3, 2, 2, 2), real(2, 1, 2, 2, 1), dilations=[2, 1, 1], groups=2, data_format="NDHWC"
    ),
)


formula(pd.depthwise_conv2d)(lambda input, filter, **named: pd.conv2d(input, filter, **named))


@formula(pd.depthwise_conv2d_grad)
def _depthwise_grad_formula(
    input: Value, filter: Value, out_grad: Value, *, wanted: tuple[bool, ...], **named: Any
) -> tuple[Value, ...]:
    operands = (input, filter, out_grad)
    return current_builder().call(pd.conv2d_grad, operands, named, wanted).results


def _convolution_labels(rank: int, groups: int, data_format: str) -> dict[str, Labels]:
    read, written = ("c", "o") if groups == 1 else (WHOLE, WHOLE)
    return {
        "input": image_labels(rank, read, data_format),
        "filter": (written, read, *(WHOLE,) * (rank - 2)),
        "out_grad": image_labels(rank, written, data_format),
    }


@AXIS_RULES.define(pd.conv2d, pd.conv3d)
def _convolution_axes(input: Value, groups: int, data_format: str) -> AxisMap:
    labels = _convolution_labels(input.ndim, groups, data_format)
    result = labels.pop("out_grad")
    return AxisMap(labels, [result], any_rank=False)


@AXIS_RULES.define(pd.conv2d_grad, pd.conv3d_grad)
def _convolution_gradient_axes(input: Value, groups: int, data_format: str) -> AxisMap:
    labels = _convolution_labels(input.ndim, groups, data_format)
    return AxisMap(labels, [labels["input"], labels["filter"]], any_rank=False)


@FLOP_RULES.define(pd.conv2d, pd.conv3d, pd.depthwise_conv2d)
def _convolution_flops(op: Operation, shapes: NamedShapes) -> int:
    return 2 * math.prod(shapes["out"]) * math.prod(shapes["filter"][1:])
