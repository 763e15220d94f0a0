"""Gradient descent, momentum and Adam."""

from collections.abc import Sequence
from typing import Any, Literal

from irtool.dialects import pd
from irtool.dialects.pd_op.support.formulas import as_scalar, cast
from irtool.dialects.pd_op.training.steps import (
    Results,
    optimizer,
    step_results,
    unless_skipped,
    working_copies,
)
from irtool.ir import (
    Float32,
    Int64,
    IRError,
    NumberValue,
    Value,
    given,
    positive,
    real,
    sample,
    variant,
)
from irtool.ir.core.signature import default, named_function
from irtool.ir.ops.samples import Sample
from irtool.ir.ops.tables import BODIES


@optimizer(
    "param master_param",
    sample(real(2, 3), positive(), real(2, 3)),
    sample(real(2), positive(1), real(2), real(2), multi_precision=True),
)
def sgd_(
    param: Value,
    learning_rate: Value,
    grad: Value,
    master_param: Value | None = None,
    *,
    multi_precision: bool = False,
) -> Results:
    """A step of gradient descent."""
    p, g = working_copies(param, grad, master_param, multi_precision)
    p = p - as_scalar(learning_rate, p.dtype) * g
    return step_results(p, param, master_param, multi_precision)


@optimizer(
    "param velocity master_param",
    sample(real(2), real(2), real(2), positive(), mu=0.9, rescale_grad=0.5),
    sample(
        *(real(2), real(2), real(2), positive(), real(2)),
        mu=0.5,
        use_nesterov=True,
        multi_precision=True,
        regularization_method="l2_decay",
        regularization_coeff=0.25,
    ),
)
def momentum_(
    param: Value,
    grad: Value,
    velocity: Value,
    learning_rate: Value,
    master_param: Value | None = None,
    *,
    mu: Float32,
    use_nesterov: bool = False,
    regularization_method: Literal["", "l2_decay"] = "",
    regularization_coeff: Float32 = 0.0,
    multi_precision: bool = False,
    rescale_grad: Float32 = 1.0,
) -> Results:
    """A step of gradient descent with momentum."""
    p, g = working_copies(param, grad, master_param, multi_precision)
    g = g * rescale_grad
    g = g + p * regularization_coeff if regularization_method else g
    v = cast(velocity, p.dtype) * mu + g
    step = as_scalar(learning_rate, p.dtype) * (g + v * mu if use_nesterov else v)
    return step_results(p - step, param, master_param, multi_precision, (v, velocity))


_ADAM_STATE = "param moment1 moment2 moment2_max beta1_pow beta2_pow master_param"


def _adam_samples(**attributes: Any) -> Sequence[Sample]:
    common = real(2), real(2), positive(), real(2), positive(2)
    powers = given([0.81]), given([0.9])
    return [
        sample(*common, None, *powers, None, None, 0.875, 0.9375, 1e-8, **attributes),
        sample(
            *common,
            positive(2),
            *powers,
            real(2),
            given([False]),
            0.5,
            0.75,
            0.125,
            amsgrad=True,
            multi_precision=True,
        ),
        sample(
            *common, None, *powers, None, given([True]), 0.5, 0.75, 0.125, use_global_beta_pow=True
        ),
    ]


@optimizer(_ADAM_STATE, *_adam_samples(with_decay=True, coeff=0.125))
def adamw_(
    param: Value,
    grad: Value,
    learning_rate: Value,
    moment1: Value,
    moment2: Value,
    moment2_max: Value | None,
    beta1_pow: Value,
    beta2_pow: Value,
    master_param: Value | None,
    skip_update: Value | None,
    beta1: NumberValue = default(0.9),
    beta2: NumberValue = default(0.999),
    epsilon: NumberValue = default(1e-8),
    *,
    lr_ratio: Float32 = 1.0,
    coeff: Float32 = 0.01,
    with_decay: bool = False,
    lazy_mode: bool = False,
    min_row_size_to_use_multithread: Int64 = 1000,
    multi_precision: bool = False,
    use_global_beta_pow: bool = False,
    amsgrad: bool = False,
) -> Results:
    """A step of Adam, with decoupled weight decay. `lazy_mode` concerns sparse gradients only."""
    p, g = working_copies(param, grad, master_param, multi_precision)
    m, v = cast(moment1, p.dtype), cast(moment2, p.dtype)
    rate, b1, b2, floor, power1, power2 = (
        as_scalar(value, p.dtype)
        for value in (learning_rate, beta1, beta2, epsilon, beta1_pow, beta2_pow)
    )
    m, v = b1 * m + (1 - b1) * g, b2 * v + (1 - b2) * g * g
    peak = None
    if amsgrad:
        if moment2_max is None:
            raise IRError("amsgrad needs the operand 'moment2_max'")
        peak = pd.maximum(v, cast(moment2_max, p.dtype))
    rate = rate if lr_ratio == 1 else rate * lr_ratio
    p = p * (1 - rate * coeff) if with_decay else p
    square = (v if peak is None else peak) / (1 - power2)
    p = p - rate * (m / (1 - power1)) / (pd.sqrt(square) + floor)
    powers = [
        (None if use_global_beta_pow else old * cast(beta, old.dtype), old)
        for old, beta in ((beta1_pow, b1), (beta2_pow, b2))
    ]
    state = (m, moment1), (v, moment2), (peak, moment2_max), *powers
    results = step_results(p, param, master_param, multi_precision, *state)
    olds = (param, moment1, moment2, moment2_max, beta1_pow, beta2_pow, master_param)
    return unless_skipped(skip_update, olds, results)


_DECAY = ("lr_ratio", "coeff", "with_decay")


def _adam(**given: Any) -> Results:
    results: Results = BODIES[adamw_](**given)
    return results


variant(
    adamw_,
    "adam_",
    doc="A step of Adam.",
    attributes=tuple(spec for spec in adamw_.attributes if spec.name not in _DECAY),
    body=named_function(_adam, list(adamw_.operand_index)),
    samples=_adam_samples(),
)
