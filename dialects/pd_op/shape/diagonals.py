"""A diagonal of a batch of matrices, and the triangles on its two sides."""

import numpy as np

from irtool.dialects import pd
from irtool.dialects.pd_op.support.arranging import moved_to_front, permuted, raveled
from irtool.dialects.pd_op.support.checks import require_least_rank
from irtool.dialects.pd_op.support.formulas import (
    at_least,
    full_like,
    reshape_like,
    scalar,
    size,
    smaller,
)
from irtool.dialects.pd_op.support.indices import counting, positions
from irtool.ir import (
    ANY,
    NUMERIC,
    Array,
    Float32,
    Shape,
    TensorType,
    Type,
    Value,
    composite,
    derived_gradient,
    formula,
    gradient,
    mask,
    normal_axes,
    primitive,
    real,
    require,
    sample,
)
from irtool.ir.analysis.flops import FLOP_RULES, no_arithmetic
from irtool.ir.core.types import COMPLEX
from irtool.ir.ops.size_rules import size_rule

_TRIANGLES = [
    sample(real(2, 3)),
    sample(real(2, 3, 2), diagonal=-1),
    sample(mask(2, 3), diagonal=1),
]


@primitive(like="x", linear="x", dtypes={"x": ANY}, inplace=True, samples=_TRIANGLES)
def tril(x: Array, *, diagonal: int = 0) -> Array:
    """x, with zeros above a diagonal."""
    return np.tril(x, diagonal)


@primitive(like="x", linear="x", dtypes={"x": ANY}, inplace=True, samples=_TRIANGLES)
def triu(x: Array, *, diagonal: int = 0) -> Array:
    """x, with zeros below a diagonal."""
    return np.triu(x, diagonal)


@size_rule(tril, triu)
def _tril_type(x: TensorType) -> Type:
    require_least_rank(x, 2)
    return x


@formula(tril)
def _tril_formula(x: Value, *, diagonal: int) -> Value:
    return pd.where(positions(x, -2) + diagonal < positions(x, -1), scalar(0, x.dtype), x)


@formula(triu)
def _triu_formula(x: Value, *, diagonal: int) -> Value:
    return pd.where(positions(x, -1) < positions(x, -2) + diagonal, scalar(0, x.dtype), x)


@gradient(tril, "x")
def _tril_gradient(out_grad: Value, *, diagonal: int) -> Value:
    return tril(out_grad, diagonal=diagonal)


@gradient(triu, "x")
def _triu_gradient(out_grad: Value, *, diagonal: int) -> Value:
    return triu(out_grad, diagonal=diagonal)


@composite(
    linear="x",
    samples=[
        sample(real(2, 3), offset=1),
        sample(real(3, 2, 4), offset=-2, axis1=-1, axis2=0),
        sample(real(2, 2), offset=3),
    ],
)
def diagonal(x: Value, *, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Value:
    """The elements at i and i + offset along two axes, which give way to one last axis."""
    axes, starts = normal_axes((axis1, axis2), x.ndim), (max(-offset, 0), max(offset, 0))
    m, n = (size(x, axis) - start if start else size(x, axis) for axis, start in zip(axes, starts))
    steps = counting(at_least(smaller(m, n), 0))
    rows = pd.stack([steps + start if start else steps for start in starts], axis=1)
    found = pd.gather_nd(moved_to_front(x, axes), rows)
    return permuted(found, [*range(1, found.ndim), 0])


derived_gradient(diagonal, "x out_grad -> x", shape_only="x")


@composite(
    linear="x",
    dtypes={"x": NUMERIC | COMPLEX},
    samples=[sample(real(2, 3)), sample(real(3, 2, 4), offset=-1, axis1=-1, axis2=0)],
)
def trace(x: Value, *, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Value:
    """The sum of a diagonal."""
    return pd.sum(diagonal(x, offset=offset, axis1=axis1, axis2=axis2), [-1], dtype=x.dtype)


derived_gradient(trace, "x out_grad -> x", shape_only="x")


@composite(
    samples=[
        sample(real(3)),
        sample(real(2), offset=-1, padding_value=2.0),
        sample(real(2, 3), offset=1),
    ]
)
def diag(x: Value, *, offset: int = 0, padding_value: Float32 = 0.0) -> Value:
    """A diagonal of a matrix; or a square matrix with a list on that diagonal, and one value
    elsewhere.
    """
    require(x.ndim <= 2, f"x is {x.type}, but must have rank 2 or less")
    if x.ndim == 2:
        return diagonal(x, offset=offset)
    line = raveled(x)
    steps, side = counting(size(line, 0)), size(line, 0) + abs(offset)
    padding = pd.expand(scalar(padding_value, x.dtype), [side, side])
    return pd.index_put(padding, [steps + max(-offset, 0), steps + max(offset, 0)], line)


@gradient(diag, "x", without="padding_value")
def _diag_gradient(x: Shape, out_grad: Value, *, offset: int) -> Value:
    if x.ndim < 2:
        return reshape_like(diagonal(out_grad, offset=offset), x)
    steps = counting(size(out_grad, 0))
    return pd.index_put(
        full_like(x, 0), [steps + max(-offset, 0), steps + max(offset, 0)], out_grad
    )


FLOP_RULES.define(tril, triu)(no_arithmetic)
