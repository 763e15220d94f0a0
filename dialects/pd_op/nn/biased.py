"""Layers that add their own bias."""

from typing import Any

from irtool.dialects import pd
from irtool.dialects.pd_op.support.epilogues import plus, plus_channels
from irtool.dialects.pd_op.support.windows import Layout2d, Layout3d, Padding
from irtool.ir import FLOAT, Int32s, OpDef, Value, composite, derived_gradient, real, sample


@composite(
    samples=[sample(real(2, 2, 3), real(3, 2), real(2)), sample(real(3), real(3, 2), None)],
)
def linear(x: Value, weight: Value, bias: Value | None = None) -> Value:
    """x @ weight + bias. Paddle has it in eager mode only."""
    return plus(pd.matmul(x, weight), bias)


def _convolved(op: OpDef, input: Value, filter: Value, bias: Value | None, **named: Any) -> Value:
    return plus_channels(op(input, filter, **named), bias, named["data_format"])


@composite(
    dtypes={"input filter bias": FLOAT},
    samples=[sample(real(1, 2, 2, 3), real(2, 1, 2, 2), real(2), groups=2)],
)
def depthwise_conv2d_bias(
    input: Value,
    filter: Value,
    bias: Value | None = None,
    *,
    strides: Int32s = (1, 1),
    paddings: Int32s = (0, 0),
    padding_algorithm: Padding = "EXPLICIT",
    groups: int = 1,
    dilations: Int32s = (1, 1),
    data_format: Layout2d = "NCHW",
) -> Value:
    """`depthwise_conv2d`, plus a bias for each channel."""
    window = {"strides": strides, "paddings": paddings, "dilations": dilations}
    layout = {"padding_algorithm": padding_algorithm, "groups": groups, "data_format": data_format}
    return _convolved(pd.depthwise_conv2d, input, filter, bias, **window, **layout)


@composite(
    dtypes={"input filter bias": FLOAT},
    samples=[sample(real(1, 2, 1, 2, 2), real(2, 1, 1, 2, 1), real(2), groups=2)],
)
def depthwise_conv3d_bias(
    input: Value,
    filter: Value,
    bias: Value | None = None,
    *,
    strides: Int32s = (1, 1, 1),
    paddings: Int32s = (0, 0, 0),
    padding_algorithm: Padding = "EXPLICIT",
    groups: int = 1,
    dilations: Int32s = (1, 1, 1),
    data_format: Layout3d = "NCDHW",
) -> Value:
    """`conv3d` with a group for each channel, plus a bias for each."""
    window = {"strides": strides, "paddings": paddings, "dilations": dilations}
    layout = {"padding_algorithm": padding_algorithm, "groups": groups, "data_format": data_format}
    return _convolved(pd.conv3d, input, filter, bias, **window, **layout)


for _op in (depthwise_conv2d_bias, depthwise_conv3d_bias):
    derived_gradient(_op, "input filter bias out_grad -> input filter bias", shape_only="bias")
