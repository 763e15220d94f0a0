"""Further products: bilinear forms, chains, powers of a matrix, and vectors in space."""

from collections.abc import Sequence
from functools import reduce

from irtool.dialects import pd
from irtool.dialects.builtin import unpack
from irtool.dialects.pd_op.support.complex_numbers import INEXACT
from irtool.dialects.pd_op.support.formulas import expand_like
from irtool.dialects.pd_op.support.linear_algebra import identity, require_square, well_conditioned
from irtool.dialects.pd_op.support.recomputing import formula_gradients
from irtool.ir import (
    FLOAT,
    NUMERIC,
    Value,
    Values,
    composite,
    derived_gradient,
    gradient,
    normal_axis,
    pinned,
    real,
    require,
    sample,
    unify,
)
from irtool.ir.autodiff.conjugation import adjoint
from irtool.ir.core.diagnostics import NotStaticError
from irtool.ir.core.traits import MisprintedDtype
from irtool.ir.core.types import COMPLEX


@composite(
    dtypes={"x y weight bias": FLOAT},
    widen=True,
    samples=[
        sample(real(2, 3), real(2, 2), real(4, 3, 2), real(1, 4)),
        sample(real(1, 2), real(1, 3), real(2, 2, 3), None),
    ],
)
def bilinear(x: Value, y: Value, weight: Value, bias: Value | None = None) -> Value:
    """out[b, k] = x[b] @ weight[k] @ y[b] + bias[0, k]."""
    require((x.ndim, y.ndim, weight.ndim) == (2, 2, 3), "x, y and weight must have ranks 2, 2, 3")
    unify(x.shape[:1], y.shape[:1], "the batch sizes")
    unify(weight.shape[1:], (x.shape[1], y.shape[1]), "the widths of the weight and of x and y")
    out = pd.transpose(pd.sum((x @ weight) * y, [2]), perm=[1, 0])
    if bias is None:
        return out
    unify(bias.shape, (1, weight.shape[0]), "the shapes of the bias and of one row of the result")
    return out + bias


@gradient(bilinear, "x y weight bias")
def _bilinear_gradient(x: Value, y: Value, weight: Value, out_grad: Value) -> tuple[Value, ...]:
    g = pd.unsqueeze(pd.transpose(out_grad, perm=[1, 0]), [2])
    weighted_y = g * y
    return (
        pd.sum(pd.matmul(weighted_y, weight, transpose_y=True), [0]),
        pd.sum((g * x) @ weight, [0]),
        pd.matmul(x, weighted_y, transpose_x=True),
        pd.sum(out_grad, [0], keepdim=True),
    )


_FIRST_OF_SIZE_3 = 9  # Paddle's stand-in for no axis


def _cross_axis(x: Value, axis: int) -> int:
    if axis != _FIRST_OF_SIZE_3:
        return normal_axis(axis, x.ndim)
    candidates = [i for i, n in enumerate(x.shape) if n in (3, -1)]
    require(candidates, f"x is {x.type}, but must have an axis of size 3")
    if x.shape[candidates[0]] == -1 and len(candidates) > 1:
        raise NotStaticError(
            f"the first axis of size 3 of {x.type} is not known", hint="give the attribute 'axis'"
        )
    return candidates[0]


@composite(
    like="x",
    bilinear="x y",
    dtypes={"x y": NUMERIC | COMPLEX},
    widen=True,
    samples=[
        sample(real(2, 3), real(2, 3), axis=-1),
        sample(pinned(real(2, 3, 3)), pinned(real(2, 3, 3))),
    ],
)
def cross(x: Value, y: Value, *, axis: int = _FIRST_OF_SIZE_3) -> Value:
    """The cross product along an axis of size 3: by default, the first such."""
    unify(x.shape, y.shape, "the shapes")
    axis = _cross_axis(x, axis)
    unify(x.shape[axis : axis + 1], [3], "the size of the axis and that of a vector in space")

    def following(vectors: Value) -> Value:
        first, others = unpack(pd.split(vectors, [1, 2], axis))
        return pd.concat([others, first], axis)

    return following(x * following(y) - following(x) * y)


@gradient(cross, "x y")
def _cross_gradient(x: Value, y: Value, out_grad: Value, *, axis: int) -> tuple[Value, Value]:
    axis = _cross_axis(x, axis)
    return cross(y, out_grad, axis=axis), cross(out_grad, x, axis=axis)


def _chain_product(factors: Sequence[Value]) -> Value:
    """Multiply in the order of the fewest operations, found by dynamic programming."""
    sides = [factors[0].shape[0] if factors[0].ndim == 2 else 1]
    sides += [factor.shape[0] for factor in factors[1:]]
    sides += [factors[-1].shape[1] if factors[-1].ndim == 2 else 1]
    if -1 in sides:
        return reduce(pd.matmul, factors)
    # For the run of factors from `start` up to `end`: its least cost, and where to cut it.
    best = {(start, start + 1): (0, start) for start in range(len(factors))}
    for length in range(2, len(factors) + 1):
        for start in range(len(factors) - length + 1):
            end = start + length
            outer = sides[start] * sides[end]
            best[start, end] = min(
                (best[start, cut][0] + best[cut, end][0] + outer * sides[cut], cut)
                for cut in range(start + 1, end)
            )

    def product(start: int, end: int) -> Value:
        cut = best[start, end][1]
        return factors[start] if end == start + 1 else product(start, cut) @ product(cut, end)

    return product(0, len(factors))


@composite(
    dtypes={"x": FLOAT},
    samples=[
        sample([real(3, 2), real(2, 4), real(4, 1)]),
        sample([real(2), real(2, 3), real(3, 2), real(2)]),
        sample([real(2, 3), real(3)]),
    ],
)
def multi_dot(x: Values) -> Value:
    """The product of a chain of matrices, of which the first and the last may be vectors."""
    require(len(x) >= 2, "there must be two factors or more")
    require(x[0].ndim in (1, 2) and x[-1].ndim in (1, 2), "the outer factors must have rank 1 or 2")
    require(all(factor.ndim == 2 for factor in x[1:-1]), "the inner factors must have rank 2")
    return _chain_product(x)


@gradient(multi_dot, "x", traits=[MisprintedDtype()])
@adjoint
def _multi_dot_gradient(x: Values, out_grad: Value) -> list[Value]:
    return formula_gradients(_chain_product, x, out_grad)


@composite(
    like="x",
    dtypes={"x": INEXACT},
    widen=True,
    samples=[
        sample(real(2, 2, 2), n=3),
        sample(well_conditioned(2, 2), n=-2),
        sample(real(2, 2, 2), n=0),
    ],
)
def matrix_power(x: Value, *, n: int) -> Value:
    """The product of n factors x, or of -n factors that are its inverse."""
    require_square(x)
    if n == 0:
        return expand_like(identity(x), x)
    base = x if n > 0 else pd.inverse(x)
    power = base
    for bit in f"{abs(n):b}"[1:]:
        power = power @ power
        if bit == "1":
            power = power @ base
    return pd.assign(x) if power is x else power


derived_gradient(matrix_power, "x out out_grad -> x")
