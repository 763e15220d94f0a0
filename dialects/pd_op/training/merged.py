"""Optimizer steps for a list of parameters at once."""

from collections.abc import Sequence
from typing import Any

from irtool.dialects.pd_op.training.optimizers import adamw_, momentum_
from irtool.dialects.pd_op.training.steps import Results, optimizer
from irtool.ir import (
    Float32,
    NumberValue,
    OpDef,
    Value,
    Values,
    given,
    positive,
    real,
    require,
    sample,
)
from irtool.ir.ops.tables import BODIES

Columns = tuple[list[Value] | None, ...]


def _for_each(step: OpDef, lists: dict[str, Sequence[Any] | None], **shared: Any) -> Columns:
    """Apply a step to each parameter. `lists` hold an operand or an attribute for each."""
    length = len(lists["param"] or ())
    require(length, "there are no parameters")
    for name, items in lists.items():
        fits = items is None or len(items) == length
        require(fits, f"'{name}' must have an entry for each of the {length} parameters")
    rows: list[Results] = []
    for position in range(length):
        own = {name: None if items is None else items[position] for name, items in lists.items()}
        rows.append(BODIES[step](**own, **shared))
    return tuple(None if column[0] is None else list(column) for column in zip(*rows))


_PAIR, _SQUARES = [real(2), real(1)], [positive(2), positive(1)]
_FRACTIONS = [given([0.75]), given([0.5])]


@optimizer(
    "param moment1 moment2 moment2_max beta1_pow beta2_pow master_param",
    sample(
        *(_PAIR, _PAIR, _FRACTIONS, _PAIR, _SQUARES, None, _FRACTIONS, _FRACTIONS, None),
        *(0.5, 0.75, 0.125),
    ),
)
def merged_adam_(
    param: Values,
    grad: Values,
    learning_rate: Values,
    moment1: Values,
    moment2: Values,
    moment2_max: Values | None,
    beta1_pow: Values,
    beta2_pow: Values,
    master_param: Values | None,
    beta1: NumberValue,
    beta2: NumberValue,
    epsilon: NumberValue,
    *,
    multi_precision: bool = False,
    use_global_beta_pow: bool = False,
    amsgrad: bool = False,
) -> Columns:
    """`adam_` for each parameter."""
    lists: dict[str, Sequence[Any] | None] = {
        "param": param,
        "grad": grad,
        "learning_rate": learning_rate,
        "moment1": moment1,
        "moment2": moment2,
        "moment2_max": moment2_max,
        "beta1_pow": beta1_pow,
        "beta2_pow": beta2_pow,
        "master_param": master_param,
    }
    return _for_each(
        adamw_,
        lists,
        skip_update=None,
        beta1=beta1,
        beta2=beta2,
        epsilon=epsilon,
        multi_precision=multi_precision,
        use_global_beta_pow=use_global_beta_pow,
        amsgrad=amsgrad,
    )


@optimizer(
    "param velocity master_param",
    sample(_PAIR, _PAIR, _PAIR, [positive(1)], mu=0.5),
    sample(
        *(_PAIR, _PAIR, _PAIR, _FRACTIONS),
        mu=0.5,
        use_nesterov=True,
        regularization_method=["l2_decay", ""],
        regularization_coeff=[0.25, 0.5],
    ),
)
def merged_momentum_(
    param: Values,
    grad: Values,
    velocity: Values,
    learning_rate: Values,
    master_param: Values | None = None,
    *,
    mu: Float32,
    use_nesterov: bool = False,
    regularization_method: tuple[str, ...] = (),
    regularization_coeff: tuple[Float32, ...] = (),
    multi_precision: bool = False,
    rescale_grad: Float32 = 1.0,
) -> Columns:
    """`momentum_` for each parameter. One learning rate may serve all."""
    for method in regularization_method:
        require(method in ("", "l2_decay"), f"there is no regularization method '{method}'")
    lists: dict[str, Sequence[Any] | None] = {
        "param": param,
        "grad": grad,
        "velocity": velocity,
        "learning_rate": learning_rate * len(param) if len(learning_rate) == 1 else learning_rate,
        "master_param": master_param,
        "regularization_method": regularization_method or [""] * len(param),
        "regularization_coeff": regularization_coeff or [0.0] * len(param),
    }
    return _for_each(
        momentum_,
        lists,
        mu=mu,
        use_nesterov=use_nesterov,
        multi_precision=multi_precision,
        rescale_grad=rescale_grad,
    )
