"""Optimizer steps that scale each element by its own history of gradients."""

from irtool.dialects import pd
from irtool.dialects.builtin import unpack
from irtool.dialects.pd_op.support.arranging import raveled
from irtool.dialects.pd_op.support.formulas import as_scalar, cast
from irtool.dialects.pd_op.training.steps import (
    Results,
    moving_average,
    optimizer,
    step_results,
    working_copies,
)
from irtool.ir import Float32, IRError, Value, given, positive, real, sample


@optimizer("param moment master_param", sample(real(2), real(2), positive(2), positive(1)))
def adagrad_(
    param: Value,
    grad: Value,
    moment: Value,
    learning_rate: Value,
    master_param: Value | None = None,
    *,
    epsilon: Float32 = 1e-6,
    multi_precision: bool = False,
) -> Results:
    """A step of Adagrad."""
    p, g = working_copies(param, grad, master_param, multi_precision)
    rate = as_scalar(learning_rate, p.dtype)
    squares = cast(moment, p.dtype) + g * g
    p = p - rate * g / (pd.sqrt(squares) + epsilon)
    return step_results(p, param, master_param, multi_precision, (squares, moment))


@optimizer(
    "param avg_squared_grad avg_squared_update master_param",
    sample(real(2), real(2), positive(2), positive(2), positive(1), rho=0.75, epsilon=0.125),
    results="param_out moment_out inf_norm_out master_param_out",
)
def adadelta_(
    param: Value,
    grad: Value,
    avg_squared_grad: Value,
    avg_squared_update: Value,
    learning_rate: Value,
    master_param: Value | None = None,
    *,
    rho: Float32 = 0.95,
    epsilon: Float32 = 1e-6,
    multi_precision: bool = False,
) -> Results:
    """A step of Adadelta."""
    p, g = working_copies(param, grad, master_param, multi_precision)
    rate = as_scalar(learning_rate, p.dtype)
    squares = moving_average(avg_squared_grad, g * g, rho)
    update = pd.sqrt((cast(avg_squared_update, p.dtype) + epsilon) / (squares + epsilon)) * g
    updates = moving_average(avg_squared_update, update * update, rho)
    state = (squares, avg_squared_grad), (updates, avg_squared_update)
    return step_results(p - rate * update, param, master_param, multi_precision, *state)


_RMSPROP = (real(2), positive(2), real(2), real(2), positive(1), real(2, low=-0.5, high=0.5))


@optimizer(
    "param moment mean_square mean_grad master_param",
    sample(*_RMSPROP, decay=0.75, momentum=0.5, centered=True),
    sample(*_RMSPROP, epsilon=0.125),
    results="param_out moment_out mean_square_out mean_grad_out master_param_outs",
)
def rmsprop_(
    param: Value,
    mean_square: Value,
    grad: Value,
    moment: Value,
    learning_rate: Value,
    mean_grad: Value | None = None,
    master_param: Value | None = None,
    *,
    epsilon: Float32 = 1e-10,
    decay: Float32 = 0.9,
    momentum: Float32 = 0.0,
    centered: bool = False,
    multi_precision: bool = False,
) -> Results:
    """A step of RMSProp. With `centered`, it divides by the deviation of the gradients."""
    p, g = working_copies(param, grad, master_param, multi_precision)
    rate = as_scalar(learning_rate, p.dtype)
    spread = squares = moving_average(mean_square, g * g, decay)
    mean = None
    if centered:
        if mean_grad is None:
            raise IRError("centered needs the operand 'mean_grad'")
        mean = moving_average(mean_grad, g, decay)
        spread = squares - mean * mean
    step = momentum * cast(moment, p.dtype) + rate * g / pd.sqrt(spread + epsilon)
    state = (step, moment), (squares, mean_square), (mean, mean_grad)
    return step_results(p - step, param, master_param, multi_precision, *state)


@optimizer(
    "param d y master_param",
    sample(*(real(2), real(2), positive(1)), real(2), real(2), positive(1)),
)
def asgd_(
    param: Value,
    grad: Value,
    learning_rate: Value,
    d: Value,
    y: Value,
    n: Value,
    master_param: Value | None = None,
    *,
    multi_precision: bool = False,
) -> Results:
    """A step along the mean of the last n gradients. d is their sum, and y the one to replace."""
    p, g = working_copies(param, grad, master_param, multi_precision)
    rate = as_scalar(learning_rate, p.dtype)
    total = cast(d, p.dtype) - cast(y, p.dtype) + g
    p = p - rate / as_scalar(n, p.dtype) * total
    return step_results(p, param, master_param, multi_precision, (total, d), (g, y))


@optimizer(
    "param prev learning_rate master_param",
    sample(
        real(3),
        given([1.0, -1.5, 2.0]),
        given([0.5, 1.0, 2.0]),
        given([0.25, 0.125, 0.75]),
        None,
        given([0.09375, 1.0]),
        given([[0.5, 1.5]]),
    ),
)
def rprop_(
    param: Value,
    grad: Value,
    prev: Value,
    learning_rate: Value,
    master_param: Value | None,
    learning_rate_range: Value,
    etas: Value,
    *,
    multi_precision: bool = False,
) -> Results:
    """A step of Rprop. A rate grows while its gradient keeps its sign, and else shrinks."""
    p, g = working_copies(param, grad, master_param, multi_precision)
    (lowest, highest), (shrink, grow) = (
        unpack(pd.unstack(cast(raveled(pair), p.dtype), num=2))
        for pair in (learning_rate_range, etas)
    )
    agreement = g * cast(prev, p.dtype)
    factor = pd.where(agreement > 0, grow, pd.where(agreement < 0, shrink, 1))
    rates = pd.maximum(pd.minimum(cast(learning_rate, p.dtype) * factor, highest), lowest)
    g = pd.where(agreement < 0, 0, g)
    state = (g, prev), (rates, learning_rate)
    return step_results(p - pd.sign(g) * rates, param, master_param, multi_precision, *state)
