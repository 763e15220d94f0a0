"""Ranks and least squares, from the singular values that lie above a cutoff."""

from typing import Literal

import numpy as np

from irtool.dialects import pd
from irtool.dialects.pd_op.support.arranging import as_column, sliced
from irtool.dialects.pd_op.support.complex_numbers import PARTS, real_dtype
from irtool.dialects.pd_op.support.formulas import as_float, as_scalar, cast, scalar, size, sum_like
from irtool.dialects.pd_op.support.linear_algebra import (
    may_exceed,
    require_matrices,
    shorter_side,
    transposed,
    well_conditioned,
)
from irtool.ir import DType, Float32, NumberValue, Value, composite, given, real, sample, vjp_rule
from irtool.ir.core.signature import default
from irtool.ir.core.traits import MisprintedDtype
from irtool.ir.core.types import COMPLEX
from irtool.ir.ops.samples import first_order

_RANK_ONE = given([[1.0, 2.0], [2.0, 4.0]])


def _largest(values: Value) -> Value:
    """The largest of some singular values, or 0 if there are none."""
    padded = pd.pad(values, 0.0, paddings=[0] * (2 * values.ndim - 1) + [1])
    return pd.max(padded, [-1], keepdim=True)


def _epsilon(x: Value) -> float:
    return float(np.finfo(real_dtype(x.dtype).numpy).eps)


def _rank(x: Value, hermitian: bool, atol: Value | float, rtol: Value | float | None) -> Value:
    """Count the singular values above both bounds. With no rtol, an atol of 0 means rounding."""
    require_matrices(x)
    values = abs(pd.eigvalsh(x)) if hermitian else pd.svdvals(x)

    def bound(number: Value | float) -> Value:
        if isinstance(number, Value):
            return as_column(cast(number, values.dtype))
        return scalar(number, values.dtype)

    if rtol is None:
        longer = pd.maximum(*(as_float(size(x, axis), values.dtype) for axis in (-2, -1)))
        relative = pd.where(pd.equal(bound(atol), 0), longer * _epsilon(x), 0)
    else:
        relative = bound(rtol)
    cutoff = pd.maximum(bound(atol), relative * _largest(values))
    return pd.sum(cast(values > cutoff, DType.int64), [-1])


@composite(
    dtypes={"x": PARTS | COMPLEX},
    traits=[MisprintedDtype()],
    samples=[
        sample(_RANK_ONE, tol=0.0),
        sample(well_conditioned(2, 3, 3), tol=2.75, use_default_tol=False, hermitian=True),
    ],
)
def matrix_rank(
    x: Value, *, tol: Float32, use_default_tol: bool = True, hermitian: bool = False
) -> Value:
    """The number of singular values above `tol`; by default, of those that rounding cannot make."""
    return _rank(x, hermitian, 0.0, None) if use_default_tol else _rank(x, hermitian, tol, 0.0)


@composite(
    dtypes={"x": PARTS | COMPLEX, "atol_tensor": PARTS},
    traits=[MisprintedDtype()],
    samples=[sample(well_conditioned(2, 3), given([0.5, 2.75]), use_default_tol=False)],
)
def matrix_rank_tol(
    x: Value, atol_tensor: Value, *, use_default_tol: bool = True, hermitian: bool = False
) -> Value:
    """`matrix_rank`, with tolerances that broadcast against the batch."""
    if use_default_tol:
        return _rank(x, hermitian, 0.0, None)
    return _rank(x, hermitian, atol_tensor, 0.0)


@composite(
    dtypes={"x": PARTS | COMPLEX, "atol": PARTS, "rtol": PARTS},
    traits=[MisprintedDtype()],
    samples=[
        sample(_RANK_ONE, given(0.0), None),
        sample(well_conditioned(2, 3, 2), given(0.5), given([0.125, 0.875])),
    ],
)
def matrix_rank_atol_rtol(
    x: Value, atol: Value, rtol: Value | None = None, *, hermitian: bool = False
) -> Value:
    """The number of singular values above atol, and above rtol times the largest."""
    return _rank(x, hermitian, atol, rtol)


def _residuals(x: Value, y: Value, solution: Value) -> Value:
    """The squared error of each column; but none unless there are more equations than unknowns."""
    if not may_exceed(*x.shape[-2:]):
        return pd.full(shape=[0], value=0, dtype=x.dtype)
    errors = pd.sum(pd.square(x @ solution - y), [-2])
    if -1 not in x.shape[-2:]:
        return errors
    tall = cast(pd.less_than(shorter_side(x), size(x, -2)), DType.int64)
    return sliced(errors, -1, 0, tall * size(errors, -1))


@composite(
    results="solution residuals rank singular_values",
    dtypes={"x y": PARTS},
    traits=[MisprintedDtype()],
    samples=first_order(
        sample(well_conditioned(3, 2), real(3, 2), 1e-6, driver="gelsd"),
        sample(well_conditioned(2, 3, 2), real(2, 3, 1), 1e-6, driver="gelss"),
    ),
)
def lstsq(
    x: Value,
    y: Value,
    rcond: NumberValue = default(0.0),
    *,
    driver: Literal["gels", "gelsy", "gelsd", "gelss"] = "gels",
) -> tuple[Value, Value, Value, Value]:
    """The shortest solution that brings x @ solution nearest to y.

    Singular values up to rcond times the largest count as 0, but "gels" takes the rank to be full.
    """
    require_matrices(x)
    require_matrices(y, "y")
    u, s, vh = pd.svd.all(x)
    ratio = as_scalar(rcond, x.dtype)
    ratio = pd.where(ratio < 0, _epsilon(x), ratio)
    kept = s >= 0 if driver == "gels" else s > ratio * _largest(s)
    inverted = pd.where(kept, 1 / pd.where(kept, s, 1), 0)
    coordinates = as_column(inverted) * pd.matmul(u, y, transpose_x=True)
    solution = pd.matmul(vh, coordinates, transpose_x=True)
    residuals = pd.full(shape=[0], value=0, dtype=x.dtype)
    if driver != "gelsy":
        residuals = _residuals(x, y, solution)
    return solution, residuals, cast(pd.sum(cast(kept, DType.int64), [-1]), DType.int32), s


@vjp_rule(lstsq, "x y")
def _lstsq_gradient(
    x: Value, y: Value, rcond: Value, solution: Value, solution_grad: Value, *, driver: str
) -> tuple[Value, Value]:
    """The derivative of the pseudo-inverse. Unlike the body's, it needs no gaps between values."""
    dy = lstsq(transposed(x), solution_grad, rcond, driver=driver)
    back = lstsq(x, dy, rcond, driver=driver)
    weights = lstsq(transposed(x), solution, rcond, driver=driver)
    outside = solution_grad - pd.matmul(x, dy, transpose_x=True)
    dx = (
        pd.matmul(y - x @ solution, back, transpose_y=True)
        + pd.matmul(weights, outside, transpose_y=True)
        - pd.matmul(dy, solution, transpose_y=True)
    )
    return sum_like(dx, x), sum_like(dy, y)
