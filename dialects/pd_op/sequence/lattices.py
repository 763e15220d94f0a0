"""The sum over all paths through a lattice, which CTC and the transducer loss share.

A path starts in state 0. Each step moves it on by k states, for some k below the number of moves,
and `weights[step, k, example, s]` is the log weight of arriving in state s by that move.

This is the forward-backward algorithm. `alpha` is the log weight of all ways to reach a state, and
`beta` that of all ways to finish from it. The posterior of a move is its share of the total, and
is also the derivative of the total's logarithm with respect to the move's weight.
"""

import math

import numpy as np

from irtool.dialects import pd
from irtool.dialects.pd_op.support.arranging import entry
from irtool.dialects.pd_op.support.formulas import as_size, filled, full_like, size, sizes
from irtool.dialects.pd_op.support.indices import earlier, positions
from irtool.dialects.pd_op.support.loops import add_row, repeat
from irtool.ir import (
    BOOL,
    FLOAT,
    Array,
    TensorType,
    Type,
    Value,
    composite,
    kernel,
    require,
    shape_rule,
    vjp_rule,
)


def shifted(x: Value, distance: int, fill: float) -> Value:
    """x moved towards the end of its last axis, or towards the start if `distance` is negative."""
    return earlier(x, -1, abs(distance), fill, reverse=distance < 0) if distance else x


@composite(
    results="total posteriors",
    dtypes={"weights": FLOAT, "ends": BOOL},
    lacks={"samples": "those of warpctc and warprnnt cover it"},
)
def path_sum(weights: Value, ends: Value) -> tuple[Value, Value]:
    """The log weight of all paths that finish in `ends`, and each move's share. Not in Paddle."""
    steps, moves = size(weights, 0), range(weights.shape[1])

    def advance(step: Value, history: Value, alpha: Value) -> list[Value]:
        sources = pd.stack([shifted(alpha, k, -math.inf) for k in moves])
        arrivals = sources + pd.gather(weights, step, 0)
        return [add_row(history, step, arrivals), pd.logsumexp(arrivals, axis=[0])]

    def retreat(trip: Value, history: Value, beta: Value) -> list[Value]:
        step = as_size(steps - 1) - trip
        arrivals = pd.gather(weights, step, 0) + beta
        targets = pd.stack([shifted(entry(arrivals, 0, k), -k, -math.inf) for k in moves])
        return [add_row(history, step, beta), pd.logsumexp(targets, axis=[0])]

    zeros = filled(sizes(weights)[2:], 0, weights.dtype)
    start = pd.where(positions(zeros, 1) > 0, -math.inf, zeros)
    finish = pd.where(ends, zeros, -math.inf)
    arrivals, alpha = repeat(steps, advance, [full_like(weights, 0), start])
    betas, _ = repeat(steps, retreat, [filled([steps, *sizes(zeros)], 0, weights.dtype), finish])
    total = pd.logsumexp(alpha + finish, axis=[1])
    divisor = pd.unsqueeze(pd.where(total > -math.inf, total, 0), [1])
    return total, pd.exp(arrivals + pd.unsqueeze(betas, [1]) - divisor)


@shape_rule(path_sum)
def _path_sum_type(weights: TensorType) -> tuple[Type, Type]:
    require(weights.ndim == 4 and weights.shape[1] > 0, "the number of moves must be known")
    return weights.like([weights.shape[2]]), weights


@vjp_rule(path_sum, "weights")
def _path_sum_gradient(posteriors: Value, total_grad: Value) -> Value:
    return posteriors * pd.unsqueeze(total_grad, [1])


@kernel(path_sum)
def _path_sum_kernel(weights: Array, ends: Array) -> tuple[Array, Array]:
    moves, batch, states = weights.shape[1:]
    paths = np.full_like(weights, -np.inf)
    alpha = np.full((batch, states), -np.inf, weights.dtype)
    alpha[:, 0] = 0
    for arrivals, weight in zip(paths, weights):
        for k in range(min(moves, states)):
            arrivals[k, :, k:] = alpha[:, : states - k] + weight[k, :, k:]
        alpha = _logsumexp(arrivals)
    beta = np.where(ends, 0, -np.inf).astype(weights.dtype)
    total = _logsumexp((alpha + beta).T)
    targets = np.full((moves, batch, states), -np.inf, weights.dtype)
    for arrivals, weight in zip(paths[::-1], weights[::-1]):
        arrivals += beta
        for k in range(min(moves, states)):
            targets[k, :, : states - k] = beta[:, k:] + weight[k, :, k:]
        beta = _logsumexp(targets)
    return total, np.exp(paths - np.where(total > -np.inf, total, 0)[:, None])


def _logsumexp(x: Array) -> Array:
    """Along the first axis. This is several times faster than `np.logaddexp`."""
    peak = np.maximum(x.max(0), np.finfo(x.dtype).min)
    result: Array = np.log(np.exp(x - peak).sum(0)) + peak
    return result
