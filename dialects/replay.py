"""irtool's own ops for computing a value a second time: a barrier, and the state of the draws."""

from typing import Any

import numpy as np

from irtool.dialects.cf import IN_REGIONS
from irtool.ir import (
    Array,
    DType,
    Shape,
    TensorType,
    Type,
    primitive,
    real,
    require,
    sample,
    shape_rule,
    vjp_rule,
)
from irtool.ir.core.traits import Opaque, RewindsDraws
from irtool.ir.interpreter.machine import Machine


@primitive(
    name="cf.barrier",
    like="x",
    linear="x",
    traits=[Opaque()],
    samples=[sample(real(2, 3)), sample(real(2), real(3))],
)
def barrier(x: Array, after: Shape | None = None) -> Array:
    """x, as a value that no pass takes for x, so that what is computed from it is computed anew.

    ONNX Runtime, which reorders ops, waits for `after`.
    """
    return x


vjp_rule(barrier, "x")(lambda out_grad: out_grad)

# NumPy's PCG64 has a state and an increment of 128 bits each, and may hold 32 unused bits.
_WORD = 2**64
STATE = TensorType([6], DType.int64)


@primitive(name="cf.random_state", effects=True, lacks=IN_REGIONS)
def random_state(*, machine: Machine) -> Array:
    """The state of the generator that random ops draw from."""
    state: Any = machine.random.bit_generator.state
    wide = [*divmod(state["state"]["state"], _WORD), *divmod(state["state"]["inc"], _WORD)]
    return np.array([*wide, state["has_uint32"], state["uinteger"]], np.uint64).view(np.int64)


shape_rule(random_state)(lambda: STATE)


@primitive(
    name="cf.set_random_state", results="", effects=True, traits=[RewindsDraws()], lacks=IN_REGIONS
)
def set_random_state(state: Array, *, machine: Machine) -> None:
    """Draw from now on what was drawn after the `random_state` that gave this state."""
    high, low, step_high, step_low, has_spare, spare = state.view(np.uint64).tolist()
    machine.random.bit_generator.state = {
        "bit_generator": "PCG64",
        "state": {"state": high * _WORD + low, "inc": step_high * _WORD + step_low},
        "has_uint32": has_spare,
        "uinteger": spare,
    }


@shape_rule(set_random_state)
def _set_random_state_type(state: TensorType) -> tuple[Type, ...]:
    require(state.plain == STATE, f"the state is {state}, but must be {STATE}")
    return ()
