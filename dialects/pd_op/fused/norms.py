"""Normalization, fused with the sum or the product that it normalizes."""

import operator
from functools import reduce
from typing import Annotated

from irtool.dialects import pd
from irtool.dialects.pd_op.support.arranging import raveled
from irtool.dialects.pd_op.support.channels import Layout, per_position
from irtool.dialects.pd_op.support.epilogues import OptionalRelu, activated, fully_connected, plus
from irtool.dialects.pd_op.support.formulas import reshape_like, scaled, sizes
from irtool.dialects.pd_op.support.partial import Unquantized, among
from irtool.ir import (
    FLOAT,
    Float32,
    Value,
    Values,
    composite,
    derived_gradient,
    index,
    real,
    require,
    sample,
)
from irtool.ir.core.attributes import KINDS


def _plus_trailing(x: Value, term: Value | None, begin: int) -> Value:
    """Add a term with an element for each position along the axes from `begin` on."""
    return x if term is None else x + per_position(term, x, begin)


def _residual_sum(
    x: Value, bias: Value | None, residual: Value | None, alpha: float, begin: int
) -> Value:
    if residual is None:
        require(bias is None, "a bias with no residual is not implemented: kernels disagree on it")
        return pd.assign(x)
    return _plus_trailing(x + scaled(residual, alpha), bias, begin)


@composite(
    results="out residual_out mean variance",
    internal="mean variance",
    dtypes={"x bias residual": FLOAT},
    samples=[sample(real(2, 3), real(3), real(2, 3), real(3), real(3), residual_alpha=0.5)],
)
def fused_bias_residual_layernorm(
    x: Value,
    bias: Value | None,
    residual: Value | None,
    norm_weight: Value | None,
    norm_bias: Value | None,
    *,
    epsilon: Float32 = 1e-5,
    residual_alpha: Float32 = 1.0,
    begin_norm_axis: int = 1,
    quant_scale: Unquantized = -1.0,
    quant_round_type: int = 0,
    quant_max_bound: Float32 = 0.0,
    quant_min_bound: Float32 = 0.0,
) -> tuple[Value, ...]:
    """The layer norm of x + alpha * residual + bias; or just that sum, with no norm parameters."""
    total = _residual_sum(x, bias, residual, residual_alpha, begin_norm_axis)
    out, mean, variance = pd.layer_norm.all(
        total, norm_weight, norm_bias, epsilon=epsilon, begin_norm_axis=begin_norm_axis
    )
    if residual is not None and norm_weight is None and norm_bias is None:
        out = pd.assign(total)
    return out, total, raveled(mean), raveled(variance)


@composite(
    results="out residual_out inv_var",
    internal="inv_var",
    dtypes={"x bias residual": FLOAT},
    samples=[sample(real(2, 3), real(3), real(2, 3), real(3), real(3))],
)
def fused_rms_norm_quant(
    x: Value,
    bias: Value | None,
    residual: Value | None,
    norm_weight: Value,
    norm_bias: Value | None,
    *,
    epsilon: Float32 = 1e-5,
    begin_norm_axis: int = 1,
    quant_scale: Unquantized = -1.0,
    quant_round_type: int = 0,
    quant_max_bound: Float32 = 0.0,
    quant_min_bound: Float32 = 0.0,
) -> tuple[Value, ...]:
    """The RMS norm of x + residual + bias, plus `norm_bias`."""
    total = _residual_sum(x, bias, residual, 1.0, begin_norm_axis)
    rows = pd.flatten(total, start_axis=begin_norm_axis, stop_axis=-1)
    out, inverse = pd.rms_norm.all(rows, raveled(norm_weight), epsilon=epsilon)
    return reshape_like(_plus_trailing(out, norm_bias, -1), total), total, inverse


derived_gradient(
    fused_rms_norm_quant,
    "x bias residual norm_weight norm_bias inv_var out_grad -> x norm_weight norm_bias",
    shape_only="norm_bias",
    without="quant_round_type quant_max_bound quant_min_bound",
    is_rule=False,  # Paddle's kernel refuses a bias and a residual, and only a GPU has it
)


@composite(dtypes={"x y": FLOAT}, samples=[sample(real(2, 3), real(2, 3), real(3), real(3))])
def skip_layernorm(
    x: Value,
    y: Value,
    scale: Value,
    bias: Value,
    *,
    epsilon: Float32 = 1e-5,
    begin_norm_axis: int = -1,
) -> Value:
    """The layer norm of x + y."""
    return pd.layer_norm(x + y, scale, bias, epsilon=epsilon, begin_norm_axis=begin_norm_axis)


@composite(
    results="out mean variance",
    internal="mean variance",
    dtypes={"x w y bias0": FLOAT},
    samples=[sample(real(1, 2), real(2, 3), real(1, 3), real(3), real(3), real(3))],
)
def fused_fc_elementwise_layernorm(
    x: Value,
    w: Value,
    y: Value,
    bias0: Value | None,
    scale: Value | None,
    bias1: Value | None,
    *,
    x_num_col_dims: int = 1,
    activation_type: OptionalRelu = "",
    epsilon: Float32 = 1e-5,
    begin_norm_axis: int = 1,
) -> tuple[Value, ...]:
    """The layer norm of fc(x, w, bias0) + y."""
    total = activated(fully_connected(x, w, bias0, x_num_col_dims), activation_type) + y
    out, mean, variance = pd.layer_norm.all(
        total, scale, bias1, epsilon=epsilon, begin_norm_axis=begin_norm_axis
    )
    return out, raveled(mean), raveled(variance)


@composite(
    samples=[
        sample([index(1, 2, below=2), index(1, 2, 1, below=2)], [real(2, 3)] * 2, real(3), real(3))
    ]
)
def fused_embedding_eltwise_layernorm(
    ids: Values, embs: Values, bias: Value, scale: Value, *, epsilon: Float32 = 1e-5
) -> Value:
    """The layer norm of the sum of several embeddings. The ids are [batch, length], or [.., 1]."""
    require(ids and len(ids) == len(embs), "there must be one table for each tensor of ids")
    rows = [pd.embedding(pd.reshape(x, sizes(x)[:2]), table) for x, table in zip(ids, embs)]
    return pd.layer_norm(
        reduce(operator.add, rows), scale, bias, epsilon=epsilon, begin_norm_axis=2
    )


@composite(
    results="y residual_out mean variance",
    internal="mean variance",
    dtypes={"x residual": FLOAT},
    samples=[sample(real(1, 2, 3), real(1, 2, 3), real(2), real(2), groups=2, activation="silu")],
)
def add_group_norm_silu(
    x: Value,
    residual: Value | None,
    scale: Value | None,
    bias: Value | None,
    *,
    epsilon: float = 1e-5,
    groups: int,
    data_format: Layout = "NCHW",
    activation: Annotated[str, among(KINDS[str], "", "silu")] = "",
) -> tuple[Value, ...]:
    """The activation of the group norm of x + residual."""
    total = plus(x, residual)
    out, mean, variance = pd.group_norm.all(
        total, scale, bias, epsilon=epsilon, groups=groups, data_format=data_format
    )
    return activated(out, activation), pd.assign(total), mean, variance
