"""What optimizer steps share.

Each step overwrites its parameter and its state. It has no functional twin in Paddle, so
`functionalize` puts its body in its place.
"""

from collections.abc import Callable

from irtool.dialects.pd_op.support.formulas import cast
from irtool.ir import FLOAT, HALF, DType, OpDef, Value, composite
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


def working_copy(param: Value, master_param: Value | None, multi_precision: bool) -> Value:
    """The copy of the parameter that the step is computed on, in float32 or better."""
    working = master_param if multi_precision and master_param is not None else param
    return cast(working, DType.float32) if working.dtype in HALF else working


def stored(
    new: Value, param: Value, master_param: Value | None, multi_precision: bool
) -> tuple[Value, Value | None]:
    """What the parameter and its master copy hold after a step."""
    if multi_precision and master_param is not None:
        master_param = cast(new, master_param.dtype)
    return cast(new, param.dtype), master_param


def step_results(
    new: Value,
    param: Value,
    master_param: Value | None,
    multi_precision: bool,
    *state: tuple[Value | None, Value | None],
) -> Results:
    """The parameter, the state and the master copy. Each new state takes the old one's dtype."""
    param, master_param = stored(new, param, master_param, multi_precision)
    updated = [
        old if value is None or old is None else cast(value, old.dtype) for value, old in state
    ]
    return param, *updated, master_param


def moving_average(average: Value, value: Value, decay: float) -> Value:
    return decay * cast(average, value.dtype) + (1 - decay) * value
