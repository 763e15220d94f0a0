"""Square linear systems, inverses, and the Cholesky factorization."""

import math
from typing import Any

import numpy as np

from irtool.dialects import pd
from irtool.dialects.pd_op.support.arranging import as_column
from irtool.dialects.pd_op.support.complex_numbers import INEXACT
from irtool.dialects.pd_op.support.formulas import expand_like, sum_like
from irtool.dialects.pd_op.support.linear_algebra import (
    factorization_axes,
    failing_as,
    fold_into_triangle,
    halved_triangle,
    identity,
    require_matrices,
    require_square,
    transposed,
    triangle,
    well_conditioned,
)
from irtool.ir import (
    FLOAT,
    Array,
    Dims,
    Operation,
    Shape,
    TensorType,
    Type,
    Value,
    broadcast,
    composite,
    derived_gradient,
    gradient,
    primitive,
    product,
    real,
    sample,
    shape_rule,
    unify,
    vjp_rule,
)
from irtool.ir.analysis.axes import AXIS_RULES, WHOLE, AxisMap, Labels, broadcast_labels
from irtool.ir.analysis.flops import FLOP_RULES, NamedShapes
from irtool.ir.core.traits import ReadsTriangle
from irtool.ir.ops.samples import first_order
from irtool.ir.ops.size_rules import size_rule


def _solution_shape(x: Dims, y: Dims) -> Dims:
    (rows,) = unify(x[-1:], y[-2:-1], "the numbers of rows of the matrix and of the right side")
    return (*(broadcast(x[:-2], y[:-2]) or ()), rows, y[-1])


def _holds_vectors(x: Dims, y: Dims) -> bool:
    """Is y one vector, or one vector for each matrix of x?"""
    if len(y) == 1:
        return True
    return y[:-1] == x[:-2] and (y[-1] == x[-1] or -1 in (y[-1], x[-1]))


@primitive(
    dtypes={"x y": INEXACT},
    widen=True,
    samples=[
        sample(well_conditioned(2, 2, 2), real(1, 2, 3)),
        sample(well_conditioned(3, 3), real(3)),
        sample(well_conditioned(3, 2, 2), real(3, 2)),
        sample(well_conditioned(0, 0), real(0, 2)),
    ],
)
def solve(x: Array, y: Array) -> Any:
    """The solution of x @ out = y. y holds vectors if it has rank 1, or the shape of x[..., 0]."""
    require_square(x)
    with failing_as("the matrix is singular"):
        if _holds_vectors(x.shape, y.shape):
            return np.linalg.solve(x, y[..., None])[..., 0]
        return np.linalg.solve(x, y)


@shape_rule(solve)
def _solve_type(x: TensorType, y: TensorType) -> Type:
    require_square(x)
    if _holds_vectors(x.shape, y.shape):
        return x.like(_solution_shape(x.shape, (*y.shape, 1))[:-1])
    require_matrices(y, "y")
    return x.like(_solution_shape(x.shape, y.shape))


@gradient(solve, "x y")
def _solve_gradient(x: Value, y: Shape, out: Value, out_grad: Value) -> tuple[Value, Value]:
    vectors = out.ndim < x.ndim
    if vectors:
        out, out_grad = as_column(out), as_column(out_grad)
    dy = solve(transposed(x), out_grad)
    dx = -pd.matmul(dy, out, transpose_y=True)
    return sum_like(dx, x), sum_like(pd.squeeze(dy, [-1]) if vectors else dy, y)


@composite(
    like="x",
    dtypes={"x": INEXACT},
    widen=True,
    samples=[sample(well_conditioned(2, 2, 2)), sample(well_conditioned(3, 3))],
)
def inverse(x: Value) -> Value:
    """The inverse of each matrix."""
    require_square(x)
    return solve(x, expand_like(identity(x), x))


@gradient(inverse, "x")
def _inverse_gradient(out: Value, out_grad: Value) -> Value:
    return -pd.matmul(pd.matmul(out, out_grad, transpose_x=True), out, transpose_y=True)


def _substitute(x: Array, out: Array, upper: bool, unitriangular: bool) -> None:
    """Solve in place, one row at a time in all matrices at once."""
    n = x.shape[-1]
    for row in reversed(range(n)) if upper else range(n):
        solved = slice(row + 1, n) if upper else slice(row)
        out[..., row, :] -= (x[..., row, None, solved] @ out[..., solved, :])[..., 0, :]
        if not unitriangular:
            out[..., row, :] /= x[..., row, row, None]


@primitive(
    dtypes={"x y": INEXACT},
    widen=True,
    samples=[
        sample(well_conditioned(3, 3), real(3, 2)),
        sample(well_conditioned(3, 2, 2), real(2, 1), upper=False, transpose=True),
        sample(well_conditioned(3, 3), real(2, 3, 1), upper=False, unitriangular=True),
    ],
)
def triangular_solve(
    x: Array, y: Array, *, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> Array:
    """The solution of x @ out = y, or of x^T @ out = y, where only one triangle of x is read."""
    from scipy.linalg import get_blas_funcs

    require_square(x)
    if transpose:
        x, upper = x.swapaxes(-1, -2), not upper
    out = np.broadcast_to(y, _solution_shape(x.shape, y.shape)).copy()
    batch = out.shape[:-2]
    if product(batch) > x.shape[-1]:
        _substitute(x, out, upper, unitriangular)
    elif out.size:
        trsm = get_blas_funcs("trsm", (x,))
        matrices = np.broadcast_to(x, batch + x.shape[-2:])
        for at in np.ndindex(batch):
            out[at] = trsm(1, matrices[at], out[at], lower=not upper, diag=unitriangular)
    return out


@size_rule(triangular_solve)
def _triangular_solve_type(x: TensorType, y: TensorType) -> Type:
    require_square(x)
    require_matrices(y, "y")
    return x.like(_solution_shape(x.shape, y.shape))


@gradient(triangular_solve, "x y")
def _triangular_solve_gradient(
    x: Value,
    y: Shape,
    out: Value,
    out_grad: Value,
    *,
    upper: bool,
    transpose: bool,
    unitriangular: bool,
) -> tuple[Value, Value]:
    dy = triangular_solve(
        x, out_grad, upper=upper, transpose=not transpose, unitriangular=unitriangular
    )
    left, right = (out, dy) if transpose else (dy, out)
    dx = -triangle(pd.matmul(left, right, transpose_y=True), upper=upper, strict=unitriangular)
    return sum_like(dx, x), sum_like(dy, y)


@primitive(
    dtypes={"x": FLOAT},
    widen=True,
    samples=first_order(
        sample(well_conditioned(3, 3)), sample(well_conditioned(2, 2, 2), upper=True)
    ),
    traits=[ReadsTriangle()],
)
def cholesky(x: Array, *, upper: bool = False) -> Any:
    """L with L @ L^T = x, from the lower triangle of x; or L^T, from the upper one."""
    require_square(x)
    with failing_as("the matrix is not positive definite"):
        if upper:
            return np.linalg.cholesky(x.swapaxes(-1, -2)).swapaxes(-1, -2)
        return np.linalg.cholesky(x)


@size_rule(cholesky)
def _cholesky_type(x: TensorType) -> Type:
    require_square(x)
    return x


@gradient(cholesky, "x")
def _cholesky_gradient(out: Value, out_grad: Value, *, upper: bool) -> Value:
    # With dL = L half(L^-1 dA L^-T), the cotangent of the whole of A is L^-T half(L^T G) L^-1.
    lower, g = (transposed(out), transposed(out_grad)) if upper else (out, out_grad)
    middle = halved_triangle(pd.matmul(lower, g, transpose_x=True), upper=False)
    left = triangular_solve(lower, middle, upper=False, transpose=True)
    whole = triangular_solve(lower, transposed(left), upper=False, transpose=True)
    return (whole + transposed(whole)) * 0.5


@vjp_rule(cholesky, "x")
def _cholesky_triangle_gradient(out: Value, out_grad: Value, *, upper: bool) -> Value:
    """Paddle's gradient op holds for symmetric changes, but only one triangle was read."""
    return fold_into_triangle(pd.cholesky_grad(out, out_grad, upper=upper), upper=upper)


@composite(
    dtypes={"x y": FLOAT},
    widen=True,
    samples=first_order(
        sample(real(3, 2), well_conditioned(3, 3)),
        sample(real(2, 2, 1), well_conditioned(2, 2), upper=True),
    ),
)
def cholesky_solve(x: Value, y: Value, *, upper: bool = False) -> Value:
    """The solution of A @ out = x, where y is the Cholesky factor of A."""
    halfway = triangular_solve(y, x, upper=upper, transpose=upper)
    return triangular_solve(y, halfway, upper=upper, transpose=not upper)


derived_gradient(cholesky_solve, "x y out out_grad -> x y")


AXIS_RULES.define(cholesky)(factorization_axes)


@AXIS_RULES.define(solve, triangular_solve)
def _solve_axes(x: Value, y: Value, op: Operation) -> AxisMap:
    """Each right-hand side is solved alone. The shapes tell `solve` whether y holds vectors."""
    of_vectors = op.definition is solve and (y.ndim == 1 or op.result.ndim < x.ndim)
    sides: Labels = (WHOLE,) if of_vectors else (WHOLE, "column")
    batch = op.result.shape[: -len(sides)]
    operands = {
        "x": (*broadcast_labels(x.shape[:-2], batch), WHOLE, WHOLE),
        "y": (*broadcast_labels(y.shape[: -len(sides)], batch), *sides),
    }
    any_rank = op.definition is triangular_solve
    return AxisMap(operands, [(*range(len(batch)), *sides)], broadcasts=True, any_rank=any_rank)


@FLOP_RULES.define(cholesky)
def _cholesky_flops(op: Operation, shapes: NamedShapes) -> int:
    """Factorizations count by their leading terms."""
    return math.prod(shapes["x"]) * shapes["x"][-1] // 3


@FLOP_RULES.define(triangular_solve)
def _triangular_solve_flops(op: Operation, shapes: NamedShapes) -> int:
    return math.prod(shapes["out"]) * shapes["x"][-1]


@FLOP_RULES.define(solve)
def _solve_flops(op: Operation, shapes: NamedShapes) -> int:
    rows = shapes["x"][-1]
    return 2 * math.prod(shapes["x"]) * rows // 3 + 2 * math.prod(shapes["out"]) * rows
