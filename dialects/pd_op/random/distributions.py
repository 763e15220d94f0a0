"""Draws from distributions whose parameters are tensors.

Each is a formula over `uniform` and `standard_gamma`, computed in float64. No gradient passes
through a count or a choice.
"""

from typing import Any

import numpy as np

from irtool.dialects import pd
from irtool.dialects.pd_op.program.diagnostics import require_all
from irtool.dialects.pd_op.random.randomness import uniform
from irtool.dialects.pd_op.support.formulas import cast, detach, full_like, shape_of, sizes
from irtool.dialects.pd_op.support.indices import entries
from irtool.dialects.pd_op.support.loops import loop
from irtool.ir import (
    ANYWHERE,
    FLOAT,
    Array,
    DType,
    IntValue,
    Place,
    Shape,
    Value,
    composite,
    given,
    gradient,
    positive,
    primitive,
    real,
    require,
    sample,
    unify,
    vjp_rule,
)
from irtool.ir.interpreter.machine import Machine

_NOT_REPARAMETERIZED = {"derivative": "Paddle does not differentiate its draws"}
_BATCH_SHARE = 0.875
"""The part of a Poisson count to draw at once: most of it, but rarely too much (Knuth's 7/8)."""


def uniform_like(x: Value) -> Value:
    """float64 numbers drawn evenly from [0, 1), in the shape of x."""
    return uniform(shape_of(x), 0.0, 1.0, dtype=DType.float64)


def exponential_like(x: Value) -> Value:
    """float64 numbers drawn from the exponential distribution of mean 1, in the shape of x."""
    return -pd.log1p(-uniform_like(x))


def _parameter(x: Value) -> Value:
    return cast(detach(x), DType.float64)


@composite(like="x", dtypes={"x": FLOAT}, random=True, samples=[sample(real(4, low=0, high=1))])
def bernoulli(x: Value) -> Value:
    """1 with the probability x, and else 0."""
    p = _parameter(x)
    require_all((p >= 0) & (p <= 1), p)
    return cast(uniform_like(x) < p, x.dtype)


@vjp_rule(bernoulli, "x")
def _bernoulli_gradient(out_grad: Shape) -> None:
    return None


@primitive(
    like="x",
    dtypes={"x": FLOAT},
    random=True,
    lacks=_NOT_REPARAMETERIZED,
    samples=[sample(positive(3))],
)
def standard_gamma(x: Array, *, machine: Machine) -> Any:
    """Numbers drawn from the gamma distribution of shape x and scale 1."""
    require(not (x < 0).any(), "a shape parameter is negative")
    return machine.random.standard_gamma(x.astype(np.float64))


@composite(
    like="alpha",
    dtypes={"alpha": FLOAT},
    random=True,
    lacks=_NOT_REPARAMETERIZED,
    samples=[sample(positive(2, 3))],
)
def dirichlet(alpha: Value) -> Value:
    """Points drawn from the Dirichlet distribution, whose concentrations are the last axis."""
    # Gamma(a) is Gamma(a + 1) * U ** (1 / a). In logarithms, a small a does not underflow.
    a = _parameter(alpha)
    logs = pd.log(standard_gamma(a + 1)) - exponential_like(a) / a
    return cast(pd.softmax(logs), alpha.dtype)


def _successes(trials: Value, p: Value) -> Value:
    """How many of `trials` uniform numbers fall below p.

    The median of those numbers has a beta distribution. Drawing it settles half of them.
    """

    def halve(found: Value, trials: Value, p: Value) -> list[Value]:
        rank = pd.floor((trials + 1) / 2)
        left, right = standard_gamma(rank), standard_gamma(trials + 1 - rank)
        median = left / (left + right)
        below = median < p
        return [
            pd.where(below, found + rank, found),
            pd.maximum(pd.where(below, trials - rank, rank - 1), 0),
            pd.where(below, (p - median) / (1 - median), p / median),
        ]

    return loop(lambda _, left, __: pd.any(left > 0), halve, [full_like(p, 0), trials, p])[0]


@composite(
    dtypes={"count prob": FLOAT},
    random=True,
    samples=[sample(given([5.0, 0.0, 40.0]), given([0.5, 0.25, 1.0]))],
)
def binomial(count: Value, prob: Value) -> Value:
    """The number of successes in `count` trials, as int64."""
    unify(count.shape, prob.shape, "the shapes of count and prob")
    trials, p = pd.floor(_parameter(count)), _parameter(prob)
    require_all(pd.isfinite(trials) & (trials >= 0), trials)
    require_all(~pd.isnan(p), p)
    return cast(_successes(trials, p), DType.int64)


@composite(like="x", dtypes={"x": FLOAT}, random=True, samples=[sample(given([1.5, 20.0]))])
def poisson(x: Value) -> Value:
    """Counts drawn from the Poisson distribution of mean x."""
    time = _parameter(x)
    require_all(pd.isfinite(time) & (time >= 0), time)

    def advance(arrived: Value, time: Value) -> list[Value]:
        """Draw when a batch of arrivals ends. If that is too late, count the timely ones."""
        batch = pd.maximum(pd.floor(time * _BATCH_SHARE), 1)
        wait = standard_gamma(batch)
        in_time = wait < time
        part = _successes(pd.where(in_time, 0, batch - 1), time / wait)
        return [arrived + pd.where(in_time, batch, part), pd.where(in_time, time - wait, 0)]

    arrived, _ = loop(lambda _, time: pd.any(time > 0), advance, [full_like(time, 0), time])
    return cast(detach(arrived), x.dtype)


@gradient(poisson, "x")
def _poisson_gradient(out_grad: Shape) -> Value:
    return full_like(out_grad, 0)


@composite(
    dtypes={"x": FLOAT},
    random=True,
    samples=[sample(positive(2, 3), 2), sample(positive(2), 3, replacement=True)],
)
def multinomial(x: Value, num_samples: IntValue, *, replacement: bool = False) -> Value:
    """Indices into the last axis, drawn in proportion to the weights x."""
    require(x.ndim in (1, 2), f"x is {x.type}, but must have rank 1 or 2")
    weights, (draws,) = _parameter(x), entries(num_samples)
    require_all(pd.isfinite(weights) & (weights >= 0), weights)
    possible = pd.sum(cast(weights > 0, DType.int64), [-1])
    require_all(possible >= (1 if replacement else draws), possible)
    if not replacement:  # the first to arrive, if each weight is the rate of a Poisson process
        order: Value = pd.topk.all(weights / exponential_like(x), draws)[1]
        return order
    cumulative = pd.cumsum(weights, -1)
    total = pd.max(cumulative, [-1], keepdim=True)
    points = uniform([*sizes(x)[:-1], draws], 0.0, 1.0, dtype=DType.float64) * total
    return pd.searchsorted(cumulative, points, right=True)


@composite(random=True, samples=[sample(n=4, dtype=DType.int32)])
def randperm(*, n: int, dtype: DType, place: Place = ANYWHERE) -> Value:
    """0 to n - 1 in a random order."""
    return cast(pd.argsort.all(uniform([n], 0.0, 1.0, dtype=DType.float64))[1], dtype)
