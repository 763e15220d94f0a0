"""Random ops. They draw from the run's one generator in program order, so they count as effects.

The distributions are Paddle's, but the numbers are not. An op with a `seed` other than 0 draws the
same each time.
"""

from typing import Any, Literal

import numpy as np

from irtool.dialects import pd
from irtool.dialects.pd_op.shape.creation import sized
from irtool.dialects.pd_op.support.checks import require_index_dtype
from irtool.dialects.pd_op.support.formulas import as_scalar, cast, full_like, shape_of
from irtool.dialects.pd_op.support.hashing import hashed_uniform
from irtool.dialects.pd_op.support.indices import flat_positions
from irtool.ir import (
    ANYWHERE,
    FLOAT,
    Array,
    DType,
    Float32,
    Ints,
    KnownInts,
    Number,
    NumberValue,
    Place,
    TensorType,
    Type,
    Value,
    composite,
    given,
    gradient,
    primitive,
    real,
    require,
    sample,
)
from irtool.ir.core.signature import default
from irtool.ir.interpreter.machine import Machine
from irtool.ir.ops.size_rules import size_rule

Mode = Literal["upscale_in_train", "downgrade_in_infer"]


def _generator(machine: Machine, seed: int) -> "np.random.Generator":
    return np.random.default_rng(seed % 2**32) if seed else machine.random


@primitive(
    random=True,
    lacks={"derivative": "its bounds are not differentiable in Paddle"},
    samples=[sample([2, 3], -1.0, 2.0), sample([], 0.0, 1.0, seed=7, dtype=DType.float64)],
)
def uniform(
    shape: Ints,
    min: Number,
    max: Number,
    *,
    dtype: DType = DType.float32,
    seed: int = 0,
    place: Place = ANYWHERE,
    machine: Machine,
) -> Array:
    """Numbers drawn evenly from [min, max)."""
    fractions = _generator(machine, seed).random(shape)
    drawn = np.asarray(min + (max - min) * fractions).astype(dtype.numpy)
    rounded_to_bound = drawn == dtype.numpy.type(max)
    return np.where(rounded_to_bound, dtype.numpy.type(min), drawn)


@primitive(random=True, samples=[sample([2, 3], mean=1.0, std=0.5)])
def gaussian(
    shape: Ints,
    *,
    mean: Float32 = 0.0,
    std: Float32 = 1.0,
    seed: int = 0,
    dtype: DType = DType.float32,
    place: Place = ANYWHERE,
    machine: Machine,
) -> Any:
    """Numbers drawn from a normal distribution."""
    return mean + std * _generator(machine, seed).standard_normal(shape)


@size_rule(uniform, gaussian)
def _floats_type(shape: KnownInts, *, dtype: DType) -> Type:
    require(dtype in FLOAT, f"the dtype is {dtype}, but must be a float")
    return sized(shape, dtype)


@primitive(random=True, samples=[sample([2, 3], low=-2, high=5)])
def randint(
    shape: Ints,
    *,
    low: int,
    high: int,
    dtype: DType = DType.int64,
    place: Place = ANYWHERE,
    machine: Machine,
) -> Any:
    """Integers drawn evenly from [low, high)."""
    return machine.random.integers(low, high, shape)


@size_rule(randint)
def _randint_type(shape: KnownInts, *, low: int, high: int, dtype: DType) -> Type:
    require(low < high, f"there is no integer in [{low}, {high})")
    require_index_dtype(dtype)
    return sized(shape, dtype)


def _dropped(x: Value, mask: Value, p: Value, is_test: bool, mode: Mode) -> Value:
    kept = 1 - as_scalar(p, x.dtype)
    if is_test:
        return pd.assign(x) if mode == "upscale_in_train" else x * kept
    if mode == "upscale_in_train":
        x = x / pd.where(pd.equal(kept, 0), 1, kept)
    return pd.where(cast(mask, DType.bool), x, 0)


@composite(
    results="out mask",
    internal="mask",
    dtypes={"x": FLOAT},
    widen=True,
    inplace=True,
    random=lambda op: not op.params["is_test"],
    samples=[
        *(
            sample(real(2, 4), None, 0.25, is_test=is_test, mode=mode)
            for is_test in (False, True)
            for mode in ("upscale_in_train", "downgrade_in_infer")
        ),
        sample(real(3), given([7], "int32"), 0.25),
    ],
)
def dropout(
    x: Value,
    seed_tensor: Value | None = None,
    p: NumberValue = default(0.5),
    *,
    is_test: bool = False,
    mode: Mode = "downgrade_in_infer",
    seed: int = 0,
    fix_seed: bool = False,
) -> tuple[Value, Value]:
    """Zero each element with probability p. Scaling keeps the mean, in training or in testing."""
    if is_test:
        mask = full_like(x, 1, DType.uint8)
        return _dropped(x, mask, p, is_test, mode), mask
    if seed_tensor is None:
        drawn = uniform(shape_of(x), 0.0, 1.0, seed=seed if fix_seed else 0)
    else:
        drawn = hashed_uniform(as_scalar(seed_tensor, DType.int64), flat_positions(x))
    keep = drawn >= as_scalar(p, drawn.dtype)
    return _dropped(x, keep, p, is_test, mode), cast(keep, DType.uint8)


@size_rule(dropout)
def _dropout_type(x: TensorType, p: float | None) -> tuple[Type, Type]:
    require(p is None or 0 <= p <= 1, f"p is {p}, but must be a probability")
    return x, x.astype(DType.uint8)


@gradient(dropout, "x", without="seed fix_seed")
def _dropout_gradient(
    mask: Value, out_grad: Value, p: Value, *, is_test: bool, mode: Mode
) -> Value:
    return _dropped(out_grad, mask, p, is_test, mode)
