"""Matrix products and convolutions, fused with a bias and an activation."""

from typing import Annotated

from irtool.dialects import pd
from irtool.dialects.builtin import combine
from irtool.dialects.pd_op.support.channels import channel_axis
from irtool.dialects.pd_op.support.epilogues import (
    OptionalRelu,
    activated,
    fully_connected,
    plus,
    plus_channels,
    plus_row,
)
from irtool.dialects.pd_op.support.formulas import cast, count, scaled, size, widened_dtype
from irtool.dialects.pd_op.support.partial import OnlyFalse, among
from irtool.dialects.pd_op.support.windows import Layout2d, Padding
from irtool.ir import FLOAT, Float32, Int32s, Unused, Value, composite, gradient, real, sample
from irtool.ir.core.attributes import KINDS
from irtool.ir.ops.precision import widened

_ConvActivation = Annotated[
    str,
    among(KINDS[str], "", "identity", "leaky_relu", "relu", "relu6", "sigmoid", "swish", "tanh"),
]
_WEIGHT_PADDING = 4


@composite(
    dtypes={"input w bias": FLOAT},
    samples=[
        sample(real(2, 1, 3), real(3, 2), real(2), activation_type="relu"),
        sample(real(2, 2), real(6, 5), None, padding_weights=True),
    ],
)
def fc(
    input: Value,
    w: Value,
    bias: Value | None,
    *,
    in_num_col_dims: int = 1,
    activation_type: OptionalRelu = "",
    padding_weights: bool = False,
) -> Value:
    """input @ w + bias, with rows along the first axes. A padded w has 4 more rows and columns."""
    if padding_weights:
        w = pd.slice(w, [0, 0], [-_WEIGHT_PADDING] * 2, axes=[0, 1], infer_flags=[1, 1])
    return activated(fully_connected(input, w, bias, in_num_col_dims), activation_type)


@composite(
    dtypes={"input w bias": FLOAT},
    samples=[sample(real(2, 1, 3), real(3, 2), real(2), in_num_col_dims=2, activation_type="gelu")],
)
def gemm_epilogue(
    input: Value,
    w: Value,
    bias: Value | None,
    *,
    in_num_col_dims: int = 1,
    activation_type: Annotated[str, among(KINDS[str], "", "relu", "gelu")] = "",
    padding_weights: OnlyFalse = False,
) -> Value:
    """`fc` for a GPU, whose bias may also be as large as the result."""
    product = fully_connected(input, w, None, in_num_col_dims)
    return activated(plus(product, bias), activation_type)


@composite(
    results="out reserve_space",
    internal="reserve_space",
    dtypes={"x y bias": FLOAT},
    samples=[sample(real(2, 3), real(2, 3), real(2), trans_y=True, activation="gelu")],
)
def fused_gemm_epilogue(
    x: Value,
    y: Value,
    bias: Value,
    *,
    trans_x: bool = False,
    trans_y: bool = False,
    activation: Annotated[str, among(KINDS[str], "none", "relu", "gelu")] = "none",
) -> tuple[Value, Value]:
    """The activation of x @ y + bias. The GELU of cuBLASLt is the approximation by tanh."""
    total = plus_row(pd.matmul(x, y, transpose_x=trans_x, transpose_y=trans_y), bias)
    out = pd.gelu(total, approximate=True) if activation == "gelu" else activated(total, activation)
    return out, pd.assign(total)


def _as_rows(x: Value) -> Value:
    return x if x.ndim == 2 else pd.reshape(x, [count(x, range(x.ndim - 1)), size(x, -1)])


# It knows nothing of the activation of its forward op. Its own is that of the layer before.
@gradient(fused_gemm_epilogue, "x y bias", without="activation", is_rule=False)
def _gemm_epilogue_gradient(
    x: Value,
    y: Value,
    reserve_space: Unused | None,
    out_grad: Value,
    *,
    trans_x: bool,
    trans_y: bool,
    activation_grad: Annotated[str, among(KINDS[str], "none")] = "none",
) -> tuple[Value, ...]:
    factors = pd.matmul_grad.all(x, y, out_grad, transpose_x=trans_x, transpose_y=trans_y)
    return *factors, pd.sum(_as_rows(out_grad), [0])


@composite(
    results="dweight_out dbias_out",
    aliases={"dweight_out": "dweight"},
    dtypes={"x dout": FLOAT},
    samples=[
        sample(real(2, 2, 3), real(2, 2, 2), real(3, 2), real(2), multi_precision=False),
        sample(real(2, 3), real(2, 2), None, None, has_bias=False),
    ],
)
def fused_linear_param_grad_add(
    x: Value,
    dout: Value,
    dweight: Value | None,
    dbias: Value | None,
    *,
    multi_precision: bool = True,
    has_bias: bool = True,
) -> tuple[Value, Value | None]:
    """The gradients of a linear layer's parameters, added to earlier ones. It overwrites `dweight`.

    With `multi_precision` they are in float32 or better.
    """
    dtype = widened_dtype(dout.dtype) if multi_precision else dout.dtype
    inputs, cotangents = widened(_as_rows(x)), widened(_as_rows(dout))
    weight = plus(pd.matmul(inputs, cotangents, transpose_x=True), widened(dweight))
    if not has_bias:
        return cast(weight, dtype), None
    return cast(weight, dtype), cast(plus(pd.sum(cotangents, [0]), widened(dbias)), dtype)


@composite(
    dtypes={"x y": FLOAT},
    samples=[sample(real(2, 3), real(2, 3), transpose_y=True, alpha=0.5)],
)
def legacy_matmul(
    x: Value, y: Value, *, transpose_x: bool = False, transpose_y: bool = False, alpha: Float32 = 1
) -> Value:
    """alpha * x @ y."""
    return scaled(pd.matmul(x, y, transpose_x=transpose_x, transpose_y=transpose_y), alpha)


@composite(
    results="output outputs",
    dtypes={"input filter bias residual_data": FLOAT},
    samples=[
        sample(real(1, 1, 2, 2), real(2, 1, 2, 1), real(2), real(1, 2, 1, 2), split_channels=[1, 1])
    ],
)
def fused_conv2d_add_act(
    input: Value,
    filter: Value,
    bias: Value | None,
    residual_data: Value | None,
    *,
    strides: Int32s = (1, 1),
    paddings: Int32s = (0, 0),
    padding_algorithm: Padding = "EXPLICIT",
    dilations: Int32s = (1, 1),
    groups: int = 1,
    data_format: Layout2d = "NCHW",
    activation: _ConvActivation = "relu",
    split_channels: Int32s = (),
    exhaustive_search: bool = False,
    workspace_size_MB: int = 512,
    fuse_alpha: Float32 = 0.0,
) -> tuple[Value, Value]:
    """The activation of a convolution plus a bias and a residual; and that split by channels."""
    if data_format == "NHWC":  # this op keeps the channels of its filter last too
        filter = pd.transpose(filter, perm=[0, 3, 1, 2])
    total = pd.conv2d(
        input,
        filter,
        strides=strides,
        paddings=paddings,
        padding_algorithm=padding_algorithm,
        dilations=dilations,
        groups=groups,
        data_format=data_format,
    )
    total = plus(plus_channels(total, bias, data_format), residual_data)
    if activation == "leaky_relu":
        out = pd.leaky_relu(total, negative_slope=fuse_alpha)
    else:
        out = activated(total, activation)
    if not split_channels:
        return out, combine()
    return out, pd.split(out, split_channels, channel_axis(out.ndim, data_format))
