"""oneDNN's matrix products, softplus and transpose, with their post-ops and fused reshapes."""

from collections.abc import Sequence
from typing import Annotated

from irtool.dialects import pd
from irtool.dialects.onednn.settings import OnlyOnes, Precision
from irtool.dialects.pd_op.support.epilogues import (
    OptionalRelu,
    PostOp,
    activated,
    fully_connected,
    fused_reshape,
    fused_unsqueeze,
    plus,
    post_op,
)
from irtool.dialects.pd_op.support.formulas import scaled
from irtool.dialects.pd_op.support.partial import OnlyFalse, OnlyOne, OnlyZero, among
from irtool.ir import FLOAT, Float32, Int32s, Value, composite, pinned, real, require, sample
from irtool.ir.core.attributes import KINDS


@composite(
    name="onednn_op.fc",
    dtypes={"input w bias": FLOAT},
    samples=[
        sample(
            real(2, 3),
            real(3, 2),
            real(2),
            fuse_activation="gelu_tanh",
            fused_output_scale=0.5,
            fused_reshape2_shape=[0, 1, -1],
        )
    ],
)
def fc(
    input: Value,
    w: Value,
    bias: Value | None,
    *,
    in_num_col_dims: int = 1,
    activation_type: OptionalRelu = "",
    padding_weights: OnlyFalse = False,
    use_quantizer: OnlyFalse = False,
    mkldnn_data_type: Precision = "float32",
    onednn_data_type: Precision = "",
    scale_in: OnlyOne = 1.0,
    scale_weights: OnlyOnes = (1.0,),
    scale_out: OnlyOne = 1.0,
    force_fp32_output: bool = False,
    fuse_activation: PostOp = "",
    fuse_alpha: Float32 = 0.0,
    fuse_beta: Float32 = 0.0,
    fused_output_scale: Float32 = 1.0,
    fused_reshape2_shape: Int32s = (),
) -> Value:
    """`pd_op.fc`, then an activation, a scale and a reshape."""
    out = activated(fully_connected(input, w, bias, in_num_col_dims), activation_type)
    out = post_op(out, fuse_activation, fuse_alpha, fuse_beta, fused_output_scale)
    return fused_reshape(out, fused_reshape2_shape)


def _is_fused(shape: Sequence[int], perm: Sequence[int]) -> bool:
    require(bool(shape) == bool(perm), "a fused reshape and its transpose must come together")
    return bool(shape)


def _rearranged(x: Value, shape: Sequence[int], perm: Sequence[int]) -> Value:
    return pd.transpose(pd.reshape(x, shape), perm=perm) if _is_fused(shape, perm) else x


@composite(
    name="onednn_op.fused_matmul",
    dtypes={"x y residual_data": FLOAT},
    samples=[
        sample(real(2, 3), real(3, 2), real(2, 2), matmul_alpha=0.5, fuse_activation="sigmoid"),
        sample(
            pinned(real(1, 2, 2)),
            real(1, 2, 2, 1),
            None,
            trans_y=True,
            fused_reshape_x=[0, 0, 2, 1],
            fused_transpose_x=[0, 2, 1, 3],
            fused_transpose_out=[0, 2, 1, 3],
            fused_reshape_out=[0, 0, 4],
        ),
    ],
)
def fused_matmul(
    x: Value,
    y: Value,
    residual_data: Value | None,
    *,
    trans_x: bool = False,
    trans_y: bool = False,
    matmul_alpha: Float32 = 1.0,
    fuse_activation: PostOp = "",
    fuse_alpha: Float32 = 0.0,
    fuse_beta: Float32 = 0.0,
    fused_output_scale: Float32 = 1.0,
    fused_reshape_x: Int32s = (),
    fused_transpose_x: Int32s = (),
    fused_reshape_y: Int32s = (),
    fused_transpose_y: Int32s = (),
    fused_reshape_out: Int32s = (),
    fused_transpose_out: Int32s = (),
    mkldnn_data_type: Precision = "float32",
    onednn_data_type: Precision = "",
    scale_x: OnlyOne = 1.0,
    scale_y: OnlyOne = 1.0,
    scale_in_eltwise: OnlyZero = 0.0,
    scale_out: OnlyOne = 1.0,
    force_fp32_output: bool = False,
) -> Value:
    """The scaled activation of alpha * x @ y + residual.

    An operand is first reshaped and then transposed; the result is transposed and then reshaped.
    """
    x = _rearranged(x, fused_reshape_x, fused_transpose_x)
    y = _rearranged(y, fused_reshape_y, fused_transpose_y)
    product = scaled(pd.matmul(x, y, transpose_x=trans_x, transpose_y=trans_y), matmul_alpha)
    total = plus(product, residual_data)
    out = post_op(total, fuse_activation, fuse_alpha, fuse_beta, fused_output_scale)
    if _is_fused(fused_reshape_out, fused_transpose_out):
        return pd.reshape(pd.transpose(out, perm=fused_transpose_out), fused_reshape_out)
    return out


@composite(
    name="onednn_op.fused_softplus",
    dtypes={"x": FLOAT},
    samples=[sample(real(2, 3), beta=2.0, fuse_activation="tanh")],
)
def fused_softplus(
    x: Value,
    *,
    beta: Float32 = 1.0,
    threshold: Float32 = 20.0,
    fuse_activation: PostOp = "",
    fuse_alpha: Float32 = 0.0,
    fuse_beta: Float32 = 0.0,
) -> Value:
    """`softplus`, then an activation."""
    out = pd.softplus(x, beta=beta, threshold=threshold)
    return post_op(out, fuse_activation, fuse_alpha, fuse_beta)


@composite(
    name="onednn_op.fused_transpose",
    linear="x",
    samples=[
        sample(real(2, 3), axis=[1, 0], fused_unsqueeze2_axes=[1]),
        sample(real(2, 3), axis=[1, 0], fused_reshape2_shape=[-1]),
    ],
)
def fused_transpose(
    x: Value,
    *,
    axis: Int32s,
    fused_squeeze2_axes: Int32s = (),
    fused_unsqueeze2_axes: Int32s = (),
    fused_reshape2_shape: Int32s = (),
    scale: OnlyOne = 1.0,
    shift: OnlyZero = 0.0,
    output_data_type: Annotated[str, among(KINDS[str], "", "fp32")] = "",
    data_format: str = "AnyLayout",
    mkldnn_data_type: Precision = "float32",
    onednn_data_type: Precision = "",
) -> Value:
    """A squeeze, a transpose, and then either new axes or a reshape."""
    if fused_squeeze2_axes:
        x = pd.squeeze(x, fused_squeeze2_axes)
    out = pd.transpose(x, perm=axis)
    if fused_unsqueeze2_axes:
        return fused_unsqueeze(out, fused_unsqueeze2_axes)
    return fused_reshape(out, fused_reshape2_shape)
