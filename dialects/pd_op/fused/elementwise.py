"""Elementwise ops and rearrangements, fused with their neighbours."""

import operator
from collections.abc import Callable
from typing import Annotated

from irtool.dialects import pd
from irtool.dialects.builtin import unpack
from irtool.dialects.pd_op.support.arranging import with_trailing_axes
from irtool.dialects.pd_op.support.epilogues import (
    PostOp,
    activated,
    fused_unsqueeze,
    plus_row,
    post_op,
)
from irtool.dialects.pd_op.support.formulas import count
from irtool.dialects.pd_op.support.partial import OnlyOne, Unquantized, among
from irtool.ir import (
    FLOAT,
    Float32,
    Int32s,
    Unused,
    Value,
    Values,
    composite,
    gradient,
    positive,
    real,
    require,
    sample,
)
from irtool.ir.core.attributes import KINDS


def _aligned(x: Value, other: Value, axis: int) -> Value:
    """x, with its first axis under `axis` of a higher-ranked operand. -1 aligns the last axes."""
    if axis == -1 or x.ndim >= other.ndim:
        return x
    require(0 <= axis <= other.ndim - x.ndim, f"the operands cannot be aligned at the axis {axis}")
    return with_trailing_axes(x, other.ndim - axis - x.ndim)


def _fused_binary(name: str, symbol: str, combine: Callable[[Value, Value], Value]) -> None:
    @composite(
        name=f"fused_elementwise_{name}",
        doc=f"x {symbol} y, then oneDNN's activation, a scale and new axes.",
        dtypes={"x y": FLOAT},
        samples=[
            sample(real(2, 3), positive(2), axis=0, fuse_activation="tanh", fused_output_scale=2.0)
        ],
    )
    def fused_binary(
        x: Value,
        y: Value,
        *,
        axis: int = -1,
        fuse_activation: PostOp = "",
        fuse_alpha: Float32 = 0.0,
        fuse_beta: Float32 = 0.0,
        fused_output_scale: Float32 = 1.0,
        fused_unsqueeze2_axes: Int32s = (),
        scale_x: OnlyOne = 1.0,
        scale_y: OnlyOne = 1.0,
        scale_out: OnlyOne = 1.0,
    ) -> Value:
        out = combine(_aligned(x, y, axis), _aligned(y, x, axis))
        out = post_op(out, fuse_activation, fuse_alpha, fuse_beta, fused_output_scale)
        return fused_unsqueeze(out, fused_unsqueeze2_axes)


_fused_binary("add", "+", operator.add)
_fused_binary("sub", "-", operator.sub)
_fused_binary("mul", "*", operator.mul)
_fused_binary("div", "/", operator.truediv)

_GATES = {"geglu": "gelu", "swiglu": "silu"}


@composite(samples=[sample(real(2, 4), real(4), act_method="swiglu"), sample(real(2, 2), None)])
def fused_bias_act(
    x: Value,
    bias: Value | None,
    dequant_scales: Unused | None = None,
    shift: Unused | None = None,
    smooth: Unused | None = None,
    *,
    act_method: Annotated[str, among(KINDS[str], "gelu", "relu", *_GATES)] = "gelu",
    compute_dtype: str = "default",
    quant_scale: Unquantized = -1.0,
    quant_round_type: int = 1,
    quant_max_bound: Float32 = 127.0,
    quant_min_bound: Float32 = -127.0,
) -> Value:
    """The activation of x + bias. A gated one is that of the first half, times the second half."""
    quantized = any(operand is not None for operand in (dequant_scales, shift, smooth))
    require(x.dtype in FLOAT and not quantized, "its quantized form is not implemented")
    total = plus_row(x, bias)
    if act_method not in _GATES:
        return activated(total, act_method)
    gate, rest = unpack(pd.split_with_num(total, -1, num=2))
    return activated(gate, _GATES[act_method]) * rest


@composite(
    linear="x",
    samples=[sample([real(2, 1, 2), real(2, 2, 1)], trans_axis=[0, 2, 1], flatten_axis=1)],
)
def fusion_transpose_flatten_concat(
    x: Values, *, trans_axis: Int32s, flatten_axis: int, concat_axis: int = 1
) -> Value:
    """Transpose each tensor, make it a matrix with rows up to `flatten_axis`, and join them."""
    matrices = []
    for part in x:
        part = pd.transpose(part, perm=trans_axis)
        rows, columns = range(flatten_axis), range(flatten_axis, part.ndim)
        matrices.append(pd.reshape(part, [count(part, rows), count(part, columns)]))
    return pd.concat(matrices, concat_axis)


@composite(like="x", linear="x", samples=[sample(real(1, 6, 1, 2), group=2)])
def shuffle_channel(x: Value, *, group: int = 1) -> Value:
    """The older name of `channel_shuffle`, which `shuffle_channel_detect_pass` makes."""
    return pd.channel_shuffle(x, groups=group)


@gradient(shuffle_channel, "x")
def _shuffle_channel_gradient(out_grad: Value, *, group: int) -> Value:
    return pd.channel_shuffle_grad(out_grad, groups=group)
