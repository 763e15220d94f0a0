"""Momentum with a learning rate that adapts to the norms of each layer."""

from irtool.dialects import pd
from irtool.dialects.pd_op.support.formulas import as_scalar, cast
from irtool.dialects.pd_op.training.steps import Results, optimizer, step_results, working_copies
from irtool.ir import Float32, Value, Values, given, real, require, sample

_PAIR = [real(2), real(3)]


def _norm(x: Value) -> Value:
    return pd.sqrt(pd.sum(x * x))


@optimizer(
    "param velocity master_param",
    sample(
        *(_PAIR, _PAIR, _PAIR, [given([0.75]), given([0.5])]),
        mu=0.5,
        lars_coeff=0.25,
        lars_weight_decay=[0.125, 0.0],
        epsilon=0.0625,
        rescale_grad=0.5,
    ),
)
def lars_momentum_(
    param: Values,
    grad: Values,
    velocity: Values,
    learning_rate: Values,
    master_param: Values | None = None,
    *,
    mu: Float32,
    lars_coeff: Float32 = 0.001,
    lars_weight_decay: tuple[Float32, ...] = (0.0005,),
    epsilon: Float32 = 0.0,
    multi_precision: bool = False,
    rescale_grad: Float32 = 1.0,
) -> tuple[list[Value] | None, ...]:
    """A step of LARS for each parameter. Without weight decay it is one of plain momentum."""
    masters = [None] * len(param) if master_param is None else master_param
    lists = param, grad, velocity, learning_rate, masters, lars_weight_decay
    fits = param and all(len(items) == len(param) for items in lists)
    require(fits, "each list must have an entry for each parameter")
    rows: list[Results] = []
    for stored, slope, old, rate, master, decay in zip(*lists):
        weights, slope = working_copies(stored, slope, master, multi_precision)
        slope = slope * rescale_grad
        rate = as_scalar(rate, weights.dtype)
        if decay > 0:
            weight_norm, slope_norm = _norm(weights), _norm(slope)
            trust = lars_coeff * weight_norm / (slope_norm + decay * weight_norm + epsilon)
            rate = pd.where((weight_norm > 0) & (slope_norm > 0), rate * trust, rate)
        new = mu * cast(old, weights.dtype) + rate * (slope + decay * weights)
        rows.append(step_results(weights - new, stored, master, multi_precision, (new, old)))
    return tuple(None if column[0] is None else list(column) for column in zip(*rows))
