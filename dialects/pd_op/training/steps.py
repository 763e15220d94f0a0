"""What optimizer steps share.

Each step overwrites its parameter and its state. It has no functional twin in Paddle, so
`functionalize` puts its body in its place.
"""

from collections.abc import Callable

from irtool.dialects import pd
from irtool.dialects.pd_op.support.formulas import as_scalar, cast, reshape_like, widened_dtype
from irtool.ir import FLOAT, DType, OpDef, Value, composite
from irtool.ir.core.opdef import Function
from irtool.ir.core.traits import MisprintedDtype
from irtool.ir.ops.samples import Sample

Results = tuple[Value | None, ...]


def optimizer(state: str, *samples: Sample, results: str = "") -> Callable[[Function], OpDef]:
    """Define a step that overwrites the operands `state`. By default, X gives the result X_out."""
    names = results.split() or [f"{name}_out" for name in state.split()]
    return composite(
        results=" ".join(names),
        aliases=dict(zip(names, state.split(), strict=True)),
        dtypes={"param": FLOAT},
        traits=[MisprintedDtype()],  # Paddle declares the new parameter float32
        samples=samples,
    )


def working_copies(
    param: Value, grad: Value, master_param: Value | None, multi_precision: bool
) -> tuple[Value, Value]:
    """The parameter and the gradient that the step is computed on, in float32 or better.

    Paddle pairs their elements in order, so a gradient never broadcasts.
    """
    stored = master_param if multi_precision and master_param is not None else param
    dtype = widened_dtype(stored.dtype)
    return cast(stored, dtype), cast(reshape_like(grad, stored), dtype)


def step_results(
    new: Value,
    param: Value,
    master_param: Value | None,
    multi_precision: bool,
    *state: tuple[Value | None, Value | None],
) -> Results:
    """The parameter, the state and the master copy after a step.

    `state` has pairs of a new value, or None for no change, and the old one, whose dtype it takes.
    """
    if multi_precision and master_param is not None:
        master_param = cast(new, master_param.dtype)
    updated = [
        old if value is None or old is None else cast(value, old.dtype) for value, old in state
    ]
    return cast(new, param.dtype), *updated, master_param


def unless_skipped(skip_update: Value | None, olds: Results, news: Results) -> Results:
    """The results of a step, or what it would have overwritten if `skip_update` holds."""
    if skip_update is None:
        return news
    skip = as_scalar(skip_update, DType.bool)
    return tuple(None if old is None else pd.where(skip, old, new) for old, new in zip(olds, news))


def moving_average(average: Value, value: Value, decay: float) -> Value:
    return decay * cast(average, value.dtype) + (1 - decay) * value
