"""Relatives of Adam. An operand named `X_pow` holds X to the power of the number of steps."""

from typing import Any

from irtool.dialects import pd
from irtool.dialects.pd_op.support.formulas import as_scalar, cast
from irtool.dialects.pd_op.training.steps import (
    Results,
    moving_average,
    optimizer,
    step_results,
    unless_skipped,
    working_copies,
)
from irtool.ir import Float32, Value, given, positive, real, sample

_STEP = (real(2), real(2), positive(1))
_MOMENTS = (real(2), positive(2))
_RATES: dict[str, Any] = {"beta1": 0.5, "beta2": 0.875, "epsilon": 0.125}


@optimizer("param moment inf_norm master_param", sample(*_STEP, *_MOMENTS, given([0.75]), **_RATES))
def adamax_(
    param: Value,
    grad: Value,
    learning_rate: Value,
    moment: Value,
    inf_norm: Value,
    beta1_pow: Value,
    master_param: Value | None = None,
    *,
    beta1: Float32 = 0.9,
    beta2: Float32 = 0.999,
    epsilon: Float32 = 1e-8,
    multi_precision: bool = False,
) -> Results:
    """A step of Adamax."""
    p, g = working_copies(param, grad, master_param, multi_precision)
    rate = as_scalar(learning_rate, p.dtype)
    m = moving_average(moment, g, beta1)
    peak = pd.maximum(pd.abs(g), beta2 * cast(inf_norm, p.dtype) + epsilon)
    p = p - rate / (1 - as_scalar(beta1_pow, p.dtype)) * (m / peak)
    return step_results(p, param, master_param, multi_precision, (m, moment), (peak, inf_norm))


def _trust_ratio(p: Value, update: Value) -> Value:
    weight, change = (pd.p_norm(value, porder=2.0, asvector=True) for value in (p, update))
    defined = (weight > 0) & (change > 0)
    return pd.where(defined, weight / pd.where(defined, change, 1), 1)


_LAMB = (*_STEP, *_MOMENTS, given([0.75]), given([0.5]))


@optimizer(
    "param moment1 moment2 beta1_pow beta2_pow master_param",
    sample(*_LAMB, weight_decay=0.25, **_RATES),
    sample(*_LAMB, None, given([False]), weight_decay=0.0, **_RATES),
    results="param_out moment1_out moment2_out beta1_pow_out beta2_pow_out master_param_outs",
)
def lamb_(
    param: Value,
    grad: Value,
    learning_rate: Value,
    moment1: Value,
    moment2: Value,
    beta1_pow: Value,
    beta2_pow: Value,
    master_param: Value | None = None,
    skip_update: Value | None = None,
    *,
    weight_decay: Float32,
    beta1: Float32 = 0.9,
    beta2: Float32 = 0.999,
    epsilon: Float32 = 1e-6,
    always_adapt: bool = False,
    multi_precision: bool = False,
) -> Results:
    """A step of LAMB. With weight decay or `always_adapt`, its length follows the parameter's."""
    p, g = working_copies(param, grad, master_param, multi_precision)
    rate = as_scalar(learning_rate, p.dtype)
    m, v = moving_average(moment1, g, beta1), moving_average(moment2, g * g, beta2)
    mean, square = m / (1 - as_scalar(beta1_pow, p.dtype)), v / (1 - as_scalar(beta2_pow, p.dtype))
    update = mean / (pd.sqrt(square) + epsilon) + weight_decay * p
    if weight_decay > 0 or always_adapt:
        rate = rate * _trust_ratio(p, update)
    powers = (beta1_pow * beta1, beta1_pow), (beta2_pow * beta2, beta2_pow)
    results = step_results(
        p - rate * update, param, master_param, multi_precision, (m, moment1), (v, moment2), *powers
    )
    olds = (param, moment1, moment2, beta1_pow, beta2_pow, master_param)
    return unless_skipped(skip_update, olds, results)


_NADAM_BASE = 0.96  # of the schedule of mu, which is fixed in the method


@optimizer(
    "param momentum_decay_pow beta2_pow mu_product moment1 moment2 master_param",
    sample(*_STEP, *[real(2, low=0.4, high=0.9)] * 3, *_MOMENTS, momentum_decay=0.25, **_RATES),
)
def nadam_(
    param: Value,
    grad: Value,
    learning_rate: Value,
    momentum_decay_pow: Value,
    beta2_pow: Value,
    mu_product: Value,
    moment1: Value,
    moment2: Value,
    master_param: Value | None = None,
    *,
    beta1: Float32 = 0.9,
    beta2: Float32 = 0.999,
    epsilon: Float32 = 1e-8,
    momentum_decay: Float32 = 0.004,
    multi_precision: bool = False,
) -> Results:
    """A step of Adam with Nesterov momentum, whose factor mu grows with the steps."""
    p, g = working_copies(param, grad, master_param, multi_precision)
    rate = as_scalar(learning_rate, p.dtype)
    base_power = cast(momentum_decay_pow, p.dtype) * _NADAM_BASE
    power2 = cast(beta2_pow, p.dtype) * beta2
    mu, next_mu = (
        beta1 * (1 - 0.5 * power**momentum_decay)
        for power in (base_power, base_power * _NADAM_BASE)
    )
    mus = cast(mu_product, p.dtype) * mu
    m, v = moving_average(moment1, g, beta1), moving_average(moment2, g * g, beta2)
    ahead = next_mu * m / (1 - mus * next_mu) + (1 - mu) * g / (1 - mus)
    p = p - rate * ahead / (pd.sqrt(v / (1 - power2)) + epsilon)
    powers = (base_power, momentum_decay_pow), (power2, beta2_pow), (mus, mu_product)
    return step_results(
        p, param, master_param, multi_precision, *powers, (m, moment1), (v, moment2)
    )


@optimizer(
    "param beta1_pow beta2_pow rho moment1 moment2 master_param",
    *(
        sample(*_STEP, given([0.75] * 2), given([0.25] * 2), given([rho] * 2), *_MOMENTS, **_RATES)
        for rho in (0.5, 9.0)
    ),
)
def radam_(
    param: Value,
    grad: Value,
    learning_rate: Value,
    beta1_pow: Value,
    beta2_pow: Value,
    rho: Value,
    moment1: Value,
    moment2: Value,
    master_param: Value | None = None,
    *,
    beta1: Float32 = 0.9,
    beta2: Float32 = 0.999,
    epsilon: Float32 = 1e-8,
    multi_precision: bool = False,
) -> Results:
    """A step of rectified Adam. After t steps, `rho` holds t * beta2^t / (1 - beta2^t)."""
    p, g = working_copies(param, grad, master_param, multi_precision)
    rate = as_scalar(learning_rate, p.dtype)
    power1, power2 = cast(beta1_pow, p.dtype) * beta1, cast(beta2_pow, p.dtype) * beta2
    new_rho = (cast(rho, p.dtype) * (beta2 - power2) + power2) / (1 - power2)
    m, v = moving_average(moment1, g, beta1), moving_average(moment2, g * g, beta2)
    longest = 2 / (1 - beta2) - 1
    length = longest - 2 * new_rho  # of the simple moving average that v is like
    tractable = length > 5
    ratio = (length - 4) * (length - 2) * longest / ((longest - 4) * (longest - 2) * length)
    rectified = pd.sqrt(pd.where(tractable, ratio, 1) * (1 - power2)) / (pd.sqrt(v) + epsilon)
    p = p - rate * m / (1 - power1) * pd.where(tractable, rectified, 1)
    powers = (power1, beta1_pow), (power2, beta2_pow), (new_rho, rho)
    return step_results(
        p, param, master_param, multi_precision, *powers, (m, moment1), (v, moment2)
    )
