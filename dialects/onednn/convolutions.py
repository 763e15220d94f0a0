"""oneDNN's convolutions with post-ops: a bias, a residual, and then an activation."""

from typing import Any

from irtool.dialects import pd
from irtool.dialects.onednn.settings import OnlyOnes, Precision
from irtool.dialects.pd_op.support.channels import Layout
from irtool.dialects.pd_op.support.epilogues import PostOp, plus, plus_channels, post_op
from irtool.dialects.pd_op.support.partial import OnlyFalse, OnlyOne
from irtool.dialects.pd_op.support.windows import Layout2d, Padding
from irtool.ir import FLOAT, Float32, Int32s, IntsValue, Value, composite, real, require, sample


def _fused_convolution(rank: int, layout: Any, *samples: Any) -> None:
    ones, zeros = (1,) * rank, (0,) * rank

    @composite(
        name=f"onednn_op.fused_conv{rank}d",
        results="output",
        dtypes={"input filter bias residual_param": FLOAT},
        samples=samples,
    )
    def fused_convolution(
        input: Value,
        filter: Value,
        bias: Value | None,
        residual_param: Value | None,
        *,
        strides: Int32s = ones,
        paddings: Int32s = zeros,
        padding_algorithm: Padding = "EXPLICIT",
        dilations: Int32s = ones,
        groups: int = 1,
        data_format: Layout = layout,
        mkldnn_data_type: Precision = "float32",
        onednn_data_type: Precision = "",
        fuse_activation: PostOp = "",
        fuse_residual_connection: bool = False,
        force_fp32_output: bool = False,
        fuse_alpha: Float32 = 0.0,
        fuse_beta: Float32 = 0.0,
        scale_in: OnlyOne = 1.0,
        scale_out: OnlyOne = 1.0,
        scale_in_eltwise: OnlyOne = 1.0,
        scale_weights: OnlyOnes = (1.0,),
    ) -> Value:
        """The activation of a convolution plus a bias for each channel, and plus a residual."""
        out = (pd.conv2d if rank == 2 else pd.conv3d)(
            input,
            filter,
            strides=strides,
            paddings=paddings,
            padding_algorithm=padding_algorithm,
            dilations=dilations,
            groups=groups,
            data_format=data_format,
        )
        out = plus_channels(out, bias, data_format)
        if fuse_residual_connection:
            require(residual_param is not None, "it has a residual connection, but no residual")
            out = plus(out, residual_param)
        return post_op(out, fuse_activation, fuse_alpha, fuse_beta)


_fused_convolution(
    2,
    "NCHW",
    sample(
        real(1, 1, 2, 2),
        real(2, 1, 2, 1),
        real(2),
        real(1, 2, 1, 2),
        fuse_residual_connection=True,
        fuse_activation="swish",
        fuse_alpha=0.5,
    ),
)
_fused_convolution(3, "NCDHW", sample(real(1, 1, 2, 1, 2), real(2, 1, 2, 1, 1), real(2), None))


@composite(
    name="onednn_op.conv2d_transpose_bias",
    dtypes={"x filter bias": FLOAT},
    samples=[sample(real(1, 1, 2, 1), real(1, 2, 2, 1), real(2), [], strides=[2, 1])],
)
def conv2d_transpose_bias(
    x: Value,
    filter: Value,
    bias: Value | None,
    output_size: IntsValue,
    *,
    strides: Int32s = (1, 1),
    paddings: Int32s = (0, 0),
    output_padding: Int32s = (),
    padding_algorithm: Padding = "EXPLICIT",
    groups: int = 1,
    dilations: Int32s = (1, 1),
    data_format: Layout2d = "NCHW",
    is_test: bool = True,
    force_fp32_output: bool = False,
    mkldnn_data_type: Precision = "float32",
    onednn_data_type: Precision = "",
    fuse_relu: OnlyFalse = False,
    fuse_activation: PostOp = "",
    fuse_alpha: Float32 = 0.0,
    fuse_beta: Float32 = 0.0,
) -> Value:
    """The activation of a transposed convolution plus a bias for each channel."""
    out = pd.conv2d_transpose(
        x,
        filter,
        output_size,
        strides=strides,
        paddings=paddings,
        output_padding=output_padding,
        padding_algorithm=padding_algorithm,
        groups=groups,
        dilations=dilations,
        data_format=data_format,
    )
    return post_op(plus_channels(out, bias, data_format), fuse_activation, fuse_alpha, fuse_beta)
