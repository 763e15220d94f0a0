"""The LU factorization with row pivoting, its factors, and solutions from it."""

from typing import Literal

import numpy as np

from irtool.dialects import pd
from irtool.dialects.pd_op.support.addressing import never_negative
from irtool.dialects.pd_op.support.arranging import as_column, sliced, uncorner
from irtool.dialects.pd_op.support.complex_numbers import INEXACT, conjugate
from irtool.dialects.pd_op.support.formulas import Size, cast, size, sizes
from irtool.dialects.pd_op.support.indices import counting
from irtool.dialects.pd_op.support.linear_algebra import (
    factorization_axes,
    identity,
    may_exceed,
    on_diagonal,
    require_matrices,
    require_square,
    row_mask,
    shorter_side,
    transposed,
    well_conditioned,
)
from irtool.dialects.pd_op.support.loops import repeat
from irtool.dialects.pd_op.support.magnitudes import unit_near
from irtool.ir import (
    INDEX,
    Array,
    DType,
    Shape,
    TensorType,
    Type,
    Unused,
    Value,
    composite,
    derived_gradient,
    given,
    gradient,
    primitive,
    real,
    sample,
    unify,
)
from irtool.ir.analysis.axes import AXIS_RULES
from irtool.ir.core.sizes import minimum
from irtool.ir.core.traits import MisprintedDtype
from irtool.ir.ops.samples import first_order
from irtool.ir.ops.size_rules import size_rule


def _eliminate(x: Array) -> tuple[Array, Array, Array]:
    """LU without pivoting, which LAPACK lacks."""
    out, steps = x.copy(), min(x.shape[-2:])
    for k in range(steps):
        out[..., k + 1 :, k] /= out[..., k, k, None]
        out[..., k + 1 :, k + 1 :] -= out[..., k + 1 :, k, None] * out[..., k, None, k + 1 :]
    zero = np.diagonal(out, 0, -2, -1) == 0
    first_zero = np.where(zero.any(-1), (zero.cumsum(-1) == 0).sum(-1) + 1, 0)
    return out, np.broadcast_to(np.arange(1, steps + 1), zero.shape), first_zero


@primitive(
    results="out pivots infos",
    dtypes={"x": INEXACT},
    widen=True,
    inplace=True,
    traits=[MisprintedDtype()],
    samples=first_order(
        sample(well_conditioned(2, 2, 3)),
        sample(given([[0.5, 1.0], [0.25, -3.0], [2.0, 0.5]])),
        sample(well_conditioned(2, 2), pivot=False),
    ),
)
def lu(x: Array, *, pivot: bool = True) -> tuple[Array, Array, Array]:
    """L and U in one matrix, the row swapped with each row, and the first zero pivot (0 if none).

    Rows are counted from 1. L has a unit diagonal, which is not stored.
    """
    from scipy.linalg import get_lapack_funcs

    if not pivot or not x.size:
        return _eliminate(x)
    getrf, batch = get_lapack_funcs("getrf", (x,)), x.shape[:-2]
    out = np.empty(x.shape, x.dtype)
    pivots, infos = np.empty((*batch, min(x.shape[-2:])), np.int32), np.empty(batch, np.int32)
    for at in np.ndindex(batch):
        out[at], pivots[at], infos[at] = getrf(x[at])
    return out, pivots + 1, infos


@size_rule(lu)
def _lu_types(x: TensorType) -> tuple[Type, ...]:
    require_matrices(x)
    integers, batch = x.astype(DType.int32), x.shape[:-2]
    return x, integers.like([*batch, minimum(*x.shape[-2:])]), integers.like(batch)


def _permutation(pivots: Value, rows: Size, dtype: DType) -> Value:
    """P with x = P @ L @ U: follow each row through the swaps, and mark where it ends."""
    places = pd.expand(counting(rows), [*sizes(pivots)[:-1], rows])
    targets = pd.take_along_axis(places, never_negative(pivots - 1, rows), axis=pivots.ndim - 1)

    def swap(step: Value, place: Value) -> list[Value]:
        target = pd.index_select(targets, pd.unsqueeze(step, [0]), axis=targets.ndim - 1)
        moved_up = pd.where(pd.equal(place, target), step, place)
        return [pd.where(pd.equal(place, step), target, moved_up)]

    (ends,) = repeat(size(pivots, -1), swap, [places])
    return cast(pd.equal(as_column(ends), counting(rows)), dtype)


def _solve_lower(packed: Value, y: Value, *, transpose: bool = False) -> Value:
    return pd.triangular_solve(packed, y, upper=False, transpose=transpose, unitriangular=True)


def _divide_by_upper(y: Value, packed: Value) -> Value:
    """y @ U^-T."""
    return transposed(pd.triangular_solve(packed, transposed(y)))


@gradient(lu, "x")
def _lu_gradient(x: Shape, out: Value, pivots: Value, out_grad: Value) -> Value:
    # The leading square is factored. Beside it stands L^-1 A, or else below it stands A U^-1.
    k, (m, n) = shorter_side(out), out.shape[-2:]
    top, top_grad = sliced(out, -2, 0, k), sliced(out_grad, -2, 0, k)
    square, g = sliced(top, -1, 0, k), sliced(top_grad, -1, 0, k)
    # Nothing is divided by the pivot of the last row. So the slope is the same if 1 stands for a 0.
    is_last = on_diagonal(square) & row_mask(square, size(out, -2) - 1)
    square = square + cast(is_last & pd.equal(square, 0), out.dtype)
    beside = below = None
    if may_exceed(n, m):
        beside = _solve_lower(square, sliced(top_grad, -1, k), transpose=True)
        g = g - pd.tril(pd.matmul(beside, sliced(top, -1, k), transpose_y=True), diagonal=-1)
    if may_exceed(m, n):
        bottom, bottom_grad = (sliced(sliced(value, -2, k), -1, 0, k) for value in (out, out_grad))
        below = _divide_by_upper(bottom_grad, square)
        g = g - pd.triu(pd.matmul(bottom, below, transpose_x=True))
    lower = pd.tril(square, diagonal=-1) + identity(square)
    by_lower = pd.tril(pd.matmul(lower, pd.tril(g, diagonal=-1), transpose_x=True), diagonal=-1)
    # U multiplies and then divides. In a unit of its own size, the product stays in range.
    unit = cast(unit_near(pd.mean(abs(pd.triu(square)), [-2, -1], keepdim=True), 2), out.dtype)
    upper = pd.triu(square) / unit
    by_upper = pd.triu(pd.matmul(pd.triu(g), upper, transpose_y=True))
    halfway = _solve_lower(square, by_lower / unit + by_upper, transpose=True)
    found = _divide_by_upper(halfway, upper)
    if beside is not None:
        found = pd.concat([found, beside], -1)
    if below is not None:
        below = uncorner(below, sliced(out, -2, k))  # as wide as x, even if it has no rows
        found = pd.concat([found, below], -2)
    return _permutation(pivots, size(out, -2), out.dtype) @ found


_PIVOTS = given([3, 3, 3], "int32")


@composite(
    results="pmat l u",
    dtypes={"x": INEXACT, "y": INDEX},
    samples=first_order(
        sample(real(3, 3), _PIVOTS),
        sample(real(2, 2, 3), given([[2, 2], [1, 2]], "int32")),
        sample(real(3, 2), given([3, 2], "int32")),
    ),
)
def lu_unpack(
    x: Value, y: Value, *, unpack_ludata: bool = True, unpack_pivots: bool = True
) -> tuple[Value, Value, Value]:
    """P, L and U, from the first two results of `lu`. Those that are not asked for are empty."""
    require_matrices(x)
    pmat = lower = upper = pd.full(shape=[0], value=0)
    if unpack_pivots:
        unify(y.shape, (*x.shape[:-2], min(x.shape[-2:])), "the shapes of the pivots and diagonals")
        pmat = _permutation(y, size(x, -2), x.dtype)
    if unpack_ludata:
        columns = sliced(x, -1, 0, shorter_side(x))
        lower = pd.where(on_diagonal(columns), 1, pd.tril(columns))
        upper = pd.triu(sliced(x, -2, 0, shorter_side(x)))
    return pmat, lower, upper


@gradient(lu_unpack, "x")
def _lu_unpack_gradient(
    x: Shape,
    y: Unused,
    l: Unused,  # noqa: E741
    u: Unused,
    pmat: Unused,
    l_grad: Value,
    u_grad: Value,
    *,
    unpack_ludata: bool,
) -> Value | None:
    if not unpack_ludata:
        return None
    return uncorner(pd.tril(l_grad, diagonal=-1), x) + uncorner(pd.triu(u_grad), x)


@composite(
    name="lu_solve",
    dtypes={"b lu": INEXACT, "pivots": INDEX},
    widen=True,
    samples=first_order(
        *(sample(real(3, 2), well_conditioned(3, 3), _PIVOTS, trans=trans) for trans in "NTC")
    ),
)
def lu_solve(b: Value, lu: Value, pivots: Value, *, trans: Literal["N", "T", "C"]) -> Value:
    """The solution of A @ out = b from the `lu` of A; or with A transposed, or also conjugated."""
    require_square(lu, "lu")
    unify(pivots.shape[-1:], lu.shape[-1:], "the numbers of pivots and of rows")
    permutation = _permutation(pivots, size(lu, -2), lu.dtype)
    if trans == "N":
        reordered = pd.matmul(permutation, b, transpose_x=True)
        return pd.triangular_solve(lu, _solve_lower(lu, reordered))
    packed = conjugate(lu) if trans == "C" else lu
    halfway = pd.triangular_solve(packed, b, transpose=True)
    return permutation @ _solve_lower(packed, halfway, transpose=True)


derived_gradient(lu_solve, "b lu pivots out out_grad -> b lu")


AXIS_RULES.define(lu)(factorization_axes)
