"""The norms over the last axis with which language models train on a GPU."""

from collections.abc import Sequence

from irtool.dialects import pd
from irtool.dialects.pd_op.random.randomness import Mode
from irtool.dialects.pd_op.support.arranging import raveled
from irtool.dialects.pd_op.support.epilogues import plus_row
from irtool.dialects.pd_op.support.formulas import cast
from irtool.dialects.pd_op.support.recomputing import Slots, formula_vjp
from irtool.ir import (
    FLOAT,
    Float32,
    Shape,
    Unused,
    Value,
    composite,
    derived_gradient,
    gradient,
    real,
    sample,
)
from irtool.ir.core.traits import MisprintedDtype
from irtool.ir.ops.precision import widened
from irtool.ir.ops.samples import first_order

Results = tuple[Value, ...]


@composite(
    results="y invvar",
    internal="invvar",
    dtypes={"x": FLOAT, "scale": FLOAT},
    samples=[sample(real(2, 1, 3), real(3))],
)
def fast_rms_norm(x: Value, scale: Value, *, epsilon: Float32 = 1e-5) -> Results:
    """`rms_norm` over the last axis, in the dtype of the scale."""
    y, inverse = pd.rms_norm.all(widened(x), widened(scale), epsilon=epsilon)
    return cast(y, scale.dtype), inverse


@composite(
    results="y invvar",
    internal="invvar",
    dtypes={"x": FLOAT, "scale": FLOAT},
    samples=[sample(real(2, 1, 3), real(3))],
)
def fused_rms_norm_ext(x: Value, scale: Value, *, epsilon: Float32 = 1e-5) -> Results:
    """`fast_rms_norm`, with the statistics of all rows along one axis."""
    y, inverse = fast_rms_norm.all(x, scale, epsilon=epsilon)
    return y, raveled(inverse)


for _op in (fast_rms_norm, fused_rms_norm_ext):
    derived_gradient(_op, "x scale invvar y_grad -> x scale")


@composite(
    results="y mean invvar",
    internal="mean invvar",
    dtypes={"x": FLOAT, "scale bias": FLOAT},
    samples=[sample(real(2, 1, 3), real(3), real(3))],
)
def fast_ln(x: Value, scale: Value, bias: Value, *, epsilon: Float32 = 1e-5) -> Results:
    """`layer_norm` over the last axis, in the dtype of the scale."""
    y, mean, variance = pd.layer_norm.all(
        widened(x), widened(scale), widened(bias), epsilon=epsilon, begin_norm_axis=x.ndim - 1
    )
    return cast(y, scale.dtype), mean, pd.rsqrt(variance + epsilon)


@gradient(fast_ln, "x scale bias")
def _fast_ln_gradient(
    x: Value,
    scale: Value,
    mean: Unused,
    invvar: Unused,
    y_grad: Value,
    *,
    epsilon: float,
    wanted: Sequence[bool],
) -> Slots:
    """The bias is no operand. Its value does not matter, so the scale stands in for it."""

    def formula(x: Value, scale: Value, bias: Value) -> Slots:
        wide = widened(x), widened(scale), widened(bias)
        y = pd.layer_norm(*wide, epsilon=epsilon, begin_norm_axis=x.ndim - 1)
        return [cast(y, scale.dtype)]

    return formula_vjp(formula, [x, scale, scale], [y_grad], wanted)


def _normalized_sum(
    dropped: Value, residual: Value, scale: Value | None, bias: Value | None, epsilon: float
) -> Results:
    total = dropped + residual
    y, mean, variance = pd.layer_norm.all(
        total, scale, bias, epsilon=epsilon, begin_norm_axis=total.ndim - 1
    )
    return y, total, raveled(mean), raveled(variance)


@composite(
    results="y bias_dropout_residual_out dropout_mask_out ln_mean ln_variance",
    internal="bias_dropout_residual_out dropout_mask_out ln_mean ln_variance",
    dtypes={"x residual bias": FLOAT, "ln_scale ln_bias": FLOAT},
    random=lambda op: not op.params["is_test"],
    traits=[MisprintedDtype()],  # Paddle infers none of the dtypes
    samples=first_order(
        sample(*[real(2, 3)] * 2, *[real(3)] * 3, dropout_implementation="upscale_in_train"),
        sample(*[real(2, 3)] * 2, None, None, None, is_test=True),
    ),
)
def fused_bias_dropout_residual_layer_norm(
    x: Value,
    residual: Value,
    bias: Value | None,
    ln_scale: Value | None,
    ln_bias: Value | None,
    *,
    dropout_rate: Float32 = 0.5,
    is_test: bool = False,
    dropout_fix_seed: bool = True,
    dropout_seed: int = 1,
    dropout_implementation: Mode = "downgrade_in_infer",
    ln_epsilon: Float32 = 1e-5,
) -> Results:
    """The layer norm of dropout(x + bias) + residual, over the last axis."""
    dropped, mask = pd.dropout.all(
        plus_row(x, bias),
        None,
        dropout_rate,
        is_test=is_test,
        mode=dropout_implementation,
        seed=dropout_seed,
        fix_seed=dropout_fix_seed,
    )
    y, total, *statistics = _normalized_sum(dropped, residual, ln_scale, ln_bias, ln_epsilon)
    return y, total, mask, *statistics


@gradient(fused_bias_dropout_residual_layer_norm, "x residual bias ln_scale ln_bias")
def _dropout_norm_gradient(
    x: Value,
    residual: Value,
    bias: Value | None,
    ln_scale: Value | None,
    ln_bias: Shape | None,
    ln_mean: Unused,
    ln_variance: Unused,
    bias_dropout_residual_out: Unused,
    dropout_mask_out: Value,
    y_grad: Value,
    *,
    dropout_rate: float,
    is_test: bool,
    dropout_implementation: Mode,
    ln_epsilon: float,
    wanted: Sequence[bool],
) -> Slots:
    def formula(x: Value, residual: Value, bias: Value, scale: Value, shift: Value) -> Slots:
        # The gradient of dropout applies a given mask, as dropout itself did.
        dropped = pd.dropout_grad(
            dropout_mask_out,
            plus_row(x, bias),
            dropout_rate,
            is_test=is_test,
            mode=dropout_implementation,
        )
        return _normalized_sum(dropped, residual, scale, shift, ln_epsilon)[:1]

    return formula_vjp(formula, [x, residual, bias, ln_scale, ln_bias], [y_grad], wanted)
