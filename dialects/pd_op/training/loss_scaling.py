"""Dynamic loss scaling, for training in half precision."""

from irtool.dialects import pd
from irtool.dialects.pd_op.support.formulas import as_scalar, cast, scalar
from irtool.ir import (
    BOOL,
    FLOAT,
    INDEX,
    DType,
    Float32,
    NumberValue,
    Value,
    Values,
    composite,
    given,
    positive,
    real,
    sample,
)
from irtool.ir.core.traits import MisprintedDtype
from irtool.ir.ops.precision import widened
from irtool.ir.ops.samples import Sample


@composite(
    results="out found_infinite",
    aliases={"out": "x"},
    dtypes={"x": FLOAT, "scale": FLOAT},
    samples=[sample([real(2), real(1, 2)], positive(1))],
)
def check_finite_and_unscale_(x: Values, scale: Value) -> tuple[list[Value], Value]:
    """Divide gradients by the scale, and tell whether any is not finite.

    As in Paddle's CPU kernel, the first such gradient and all later ones are multiplied by 0.
    """
    found, unscaled = scalar(False, DType.bool), []
    for grad in x:
        found = found | ~pd.all(pd.isfinite(grad))
        wide = widened(grad)
        factor = pd.where(found, 0, 1 / as_scalar(scale, wide.dtype))
        unscaled.append(cast(wide * factor, grad.dtype))
    return unscaled, pd.reshape(found, [1])


def _sample(found: bool, good: int, bad: int, stop: bool) -> Sample:
    steps = given([good], "int32"), given([bad], "int32")
    return sample(
        *([real(2)], given([found]), given([3.0]), *steps, given([stop])),
        incr_every_n_steps=4,
        decr_every_n_nan_or_inf=2,
        incr_ratio=2.0,
        decr_ratio=0.5,
    )


@composite(
    results="out loss_scaling out_good_steps out_bad_steps",
    aliases={
        "out": "x",
        "loss_scaling": "prev_loss_scaling",
        "out_good_steps": "in_good_steps",
        "out_bad_steps": "in_bad_steps",
    },
    dtypes={
        "found_infinite": BOOL,
        "prev_loss_scaling": FLOAT,
        "in_good_steps in_bad_steps": INDEX,
    },
    traits=[MisprintedDtype()],  # Paddle declares the new scale float32
    samples=[_sample(True, 3, 1, False), _sample(False, 3, 1, False), _sample(True, 1, 0, True)],
)
def update_loss_scaling_(
    x: Values,
    found_infinite: Value,
    prev_loss_scaling: Value,
    in_good_steps: Value,
    in_bad_steps: Value,
    stop_update: NumberValue,
    *,
    incr_every_n_steps: int,
    decr_every_n_nan_or_inf: int,
    incr_ratio: Float32,
    decr_ratio: Float32,
) -> tuple[list[Value], Value, Value, Value]:
    """Zero the gradients after an overflow. Change the scale after a run of bad or good steps."""
    found, stopped = as_scalar(found_infinite, DType.bool), as_scalar(stop_update, DType.bool)
    good, bad = pd.where(found, 0, in_good_steps + 1), pd.where(found, in_bad_steps + 1, 0)
    grows = ~found & as_scalar(pd.equal(good, incr_every_n_steps), DType.bool)
    shrinks = found & as_scalar(pd.equal(bad, decr_every_n_nan_or_inf), DType.bool)
    larger = prev_loss_scaling * incr_ratio
    scale = pd.where(grows & pd.isfinite(larger), larger, prev_loss_scaling)
    scale = pd.where(shrinks, pd.maximum(prev_loss_scaling * decr_ratio, 1), scale)
    return (
        [pd.where(found, 0, grad) for grad in x],
        pd.where(stopped, prev_loss_scaling, scale),
        pd.where(stopped, in_good_steps, pd.where(grows, 0, good)),
        pd.where(stopped, in_bad_steps, pd.where(shrinks, 0, bad)),
    )
