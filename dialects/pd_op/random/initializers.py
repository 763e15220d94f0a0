"""Filling tensors with random numbers, and drawing a seed."""

import math

from irtool.dialects import pd
from irtool.dialects.pd_op.random.distributions import exponential_like
from irtool.dialects.pd_op.random.randomness import gaussian, randint, uniform
from irtool.dialects.pd_op.support.arranging import raveled
from irtool.dialects.pd_op.support.formulas import (
    cast,
    filled,
    full_like,
    reshape_like,
    scalar,
    shape_of,
    sizes,
)
from irtool.dialects.pd_op.support.indices import counting
from irtool.ir import (
    ANYWHERE,
    FLOAT,
    DType,
    Float32,
    Int32s,
    Int64,
    Place,
    Shape,
    Value,
    composite,
    gradient,
    real,
    require,
    sample,
)
from irtool.ir.core.types import COMPLEX

_FARTHEST_TAIL = 7
"""In standard deviations. Farther out, float64 has too few quantiles to tell draws apart."""


@composite(
    like="x",
    dtypes={"x": FLOAT},
    aliases={"out": "x"},
    random=True,
    samples=[sample(real(3), lam=2.0)],
)
def exponential_(x: Shape, *, lam: Float32) -> Value:
    """Overwrite x with numbers drawn from the exponential distribution of rate `lam`."""
    require(lam > 0, f"lam is {lam}, but must be positive")
    return cast(exponential_like(x) / lam, x.dtype)


@composite(
    like="x",
    dtypes={"x": FLOAT | COMPLEX},
    inplace=True,
    random=True,
    samples=[sample(real(3), mean=1.0, std=0.5)],
)
def gaussian_inplace(x: Shape, *, mean: Float32 = 0.0, std: Float32 = 1.0, seed: int = 0) -> Value:
    """`gaussian`, in the type of x. The two parts of a complex number share the variance."""
    if x.dtype in FLOAT:
        return gaussian(shape_of(x), mean=mean, std=std, seed=seed, dtype=x.dtype)
    parts = gaussian(
        [*sizes(x), 2], mean=mean, std=std / math.sqrt(2), seed=seed, dtype=DType.float64
    )
    return cast(pd.as_complex(parts), x.dtype)


@composite(
    like="x",
    dtypes={"x": FLOAT},
    inplace=True,
    random=True,
    samples=[sample(real(3), min=0.5, max=2.0)],
)
def uniform_inplace(
    x: Shape,
    *,
    min: Float32 = -1.0,
    max: Float32 = 1.0,
    seed: int = 0,
    diag_num: int = 0,
    diag_step: int = 0,
    diag_val: Float32 = 1.0,
) -> Value:
    """`uniform`, like x. `diag_num` elements, with gaps of `diag_step`, are `diag_val`."""
    drawn = uniform(shape_of(x), min, max, seed=seed, dtype=x.dtype)
    if diag_num <= 0:
        return drawn
    places = counting(diag_num) * (diag_step + 1)
    return reshape_like(pd.index_put(raveled(drawn), [places], scalar(diag_val, x.dtype)), x)


@composite(like="x", inplace=True, random=True, samples=[sample(real(3), from_=-2, to=5)])
def random(x: Shape, *, from_: Int64, to: Int64) -> Value:
    """Integers drawn evenly from [from, to), in the type of x."""
    require(from_ < to, f"there is no integer in [{from_}, {to})")
    fractions = uniform(shape_of(x), 0.0, 1.0, dtype=DType.float64)
    return cast(cast(fractions * float(to - from_), DType.int64) + from_, x.dtype)


def _overwritten_gradient(out_grad: Shape) -> Value:
    return full_like(out_grad, 0)


gradient(exponential_, "x", without="lam")(_overwritten_gradient)
gradient(gaussian_inplace, "x")(_overwritten_gradient)
gradient(random, "x")(_overwritten_gradient)
gradient(uniform_inplace, "x")(_overwritten_gradient)


@composite(random=True, samples=[sample(shape=[3], mean=1.0, std=2.0, seed=0, a=-2.0, b=2.0)])
def truncated_gaussian_random(
    *,
    shape: Int32s,
    mean: Float32,
    std: Float32,
    seed: int,
    a: Float32,
    b: Float32,
    dtype: DType = DType.float32,
    place: Place = ANYWHERE,
) -> Value:
    """Numbers drawn from the part of a normal distribution between a and b."""
    require(dtype in FLOAT, f"the dtype is {dtype}, but must be a float")
    require(std > 0 and a <= b, "std must be positive, and a must not be above b")
    distance = max(a - mean, mean - b) / std
    require(
        distance <= _FARTHEST_TAIL, f"a and b lie over {_FARTHEST_TAIL} deviations from the mean"
    )
    width = std * math.sqrt(2)
    low, high = (math.erf((bound - mean) / width) for bound in (a, b))
    quantiles = uniform(shape, low, high, seed=seed, dtype=DType.float64)
    return cast(pd.clip(pd.erfinv(quantiles) * width + mean, a, b), dtype)


@composite(random=lambda op: not op.params["seed"], samples=[sample(seed=7), sample()])
def seed(
    *, seed: int = 0, deterministic: bool = False, rng_name: str = "", force_cpu: bool = False
) -> Value:
    """A seed for `dropout`: the given one, or a random one if that is 0."""
    if seed:
        return filled([1], seed, DType.int32)
    return randint([1], low=1, high=2**31 - 1, dtype=DType.int32)
