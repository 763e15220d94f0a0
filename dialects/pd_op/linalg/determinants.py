"""Determinants, as products of the pivots of the LU factorization."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from irtool.dialects import pd
from irtool.dialects.builtin import unpack
from irtool.dialects.pd_op.support.arranging import as_row
from irtool.dialects.pd_op.support.complex_numbers import INEXACT, conjugate, real_part, times_i
from irtool.dialects.pd_op.support.formulas import cast, detach, full_like, size, zero_with_slope
from irtool.dialects.pd_op.support.indices import counting, largest
from irtool.dialects.pd_op.support.linear_algebra import (
    dagger,
    diagonal_of,
    factorization_axes,
    identity,
    on_diagonal,
    per_matrix,
    require_square,
    transposed,
)
from irtool.dialects.pd_op.support.loops import branch, repeat
from irtool.ir import Array, DType, Unused, Value, composite, given, gradient, kernel, sample
from irtool.ir.analysis.axes import AXIS_RULES
from irtool.ir.autodiff.conjugation import adjoint
from irtool.ir.core.types import COMPLEX
from irtool.ir.ops.samples import first_order

_SAMPLES = [sample(given([[[0.5, 2.0], [3.0, 1.0]], [[2.0, -1.0], [0.5, 1.5]]]))]


def _signed_pivots(x: Value) -> Value:
    """The diagonal of U, negated for each swap of rows. Its product is the determinant."""
    require_square(x)
    packed, pivots, _ = pd.lu.all(x)
    swapped = pd.not_equal(cast(pivots, DType.int64), counting(size(x, -1)) + 1)
    return pd.where(swapped, -diagonal_of(packed), diagonal_of(packed))


def _pivot_product(x: Value) -> Value:
    return pd.prod(_signed_pivots(x), [-1])


def _interpolated_to_zero(
    polynomial: Callable[[Value], Value], degree: Value, like: Value
) -> Value:
    """A polynomial's value at 0, from those at `2 * degree` Chebyshev points. None of them is 0."""
    points = cast(degree * 2, DType.float64)

    def add_term(index: Value, total: Value) -> list[Value]:
        angle = (cast(index, DType.float64) + 0.5) * math.pi / points
        sign = cast((degree + index) % 2 * 2 - 1, DType.float64)
        weight = sign * pd.tan(angle) / points  # Lagrange's basis polynomial at 0
        value = polynomial(cast(pd.cos(angle), like.dtype))
        return [total + cast(weight, like.dtype) * value]

    return repeat(degree * 2, add_term, [full_like(like, 0)])[0]


@composite(dtypes={"x": INEXACT}, widen=True, samples=first_order(*_SAMPLES))
def det(x: Value) -> Value:
    """The determinant of each matrix."""
    # The factorization has no derivative at a zero pivot, so `lift` puts a number in each such
    # place. det(x + t * lift) is a polynomial in t, whose degree is at most the number of places.
    # Interpolating it is exact for every x, and so gives the derivatives of every order.
    require_square(x)
    packed, swaps, _ = pd.lu.all(detach(x))
    vanishes = pd.equal(diagonal_of(packed), 0)
    magnitude = pd.mean(abs(detach(x)), [-2, -1], keepdim=True)
    amounts = pd.where(as_row(vanishes), pd.where(magnitude > 0, magnitude, 1), 0)
    lift = pd.lu_unpack(packed, swaps, unpack_ludata=False) * cast(amounts, x.dtype)
    zero_pivots = pd.sum(cast(vanishes, DType.int64), [-1])
    regular = _pivot_product(x + lift)
    singular = _interpolated_to_zero(
        lambda t: _pivot_product(x + t * lift), largest(zero_pivots, 0), regular
    )
    return pd.where(zero_pivots > 0, zero_with_slope(singular), regular)


@kernel(det)
def _det_kernel(x: Array) -> Any:
    return np.linalg.det(x)


AXIS_RULES.define(det)(factorization_axes)


def _cofactors_by_svd(x: Value) -> Value:
    """For each singular value the product of the others stands in, so nothing is divided by 0."""
    u, s, vh = pd.svd.all(x)
    others = cast(pd.prod(pd.where(on_diagonal(x), 1, as_row(s)), [-1]), x.dtype)
    # For real numbers it is 1 or -1, and its derivative would bring in this rule again.
    phase = det(u @ vh) if x.dtype in COMPLEX else detach(det(u @ vh))
    return per_matrix(phase) * conjugate((u * as_row(others)) @ vh)


@gradient(det, "x")
def _det_gradient(x: Value, out: Value, out_grad: Value) -> Value:
    (cofactors,) = branch(
        pd.any(pd.equal(out, 0)),
        lambda: [_cofactors_by_svd(x)],
        lambda: [per_matrix(out) * transposed(pd.inverse(x))],
    )
    return per_matrix(out_grad) * cofactors


@composite(
    results="sign logdet",
    dtypes={"x": INEXACT},
    widen=True,
    samples=first_order(*_SAMPLES, sample(given([[1.0 + 2.0j]]))),
)
def slogdet_v2(x: Value) -> tuple[Value, Value]:
    """The sign of each determinant, and the logarithm of its absolute value."""
    pivots = _signed_pivots(x)
    return pd.prod(pd.sign(pivots), [-1]), pd.sum(pd.log(abs(pivots)), [-1])


@kernel(slogdet_v2)
def _slogdet_kernel(x: Array) -> Any:
    return tuple(np.linalg.slogdet(x))


@adjoint
def _slogdet_v2_gradient(
    x: Value, sign: Value, logdet: Unused, sign_grad: Value, logdet_grad: Value
) -> Value:
    # log det = logdet + i angle(sign) has the derivative x^-T, and none if x is singular.
    g = cast(logdet_grad, x.dtype)
    if x.dtype in COMPLEX:
        g = g + times_i(pd.imag(conjugate(sign) * sign_grad))
    singular = per_matrix(pd.equal(sign, 0))
    inverse = pd.inverse(pd.where(singular, identity(x), x))
    return per_matrix(g) * dagger(pd.where(singular, math.nan, inverse))


gradient(slogdet_v2, "x")(_slogdet_v2_gradient)


@composite(dtypes={"x": INEXACT}, widen=True, samples=first_order(*_SAMPLES))
def slogdet(x: Value) -> Value:
    """The two results of `slogdet_v2`, along a new first axis."""
    sign, logdet = slogdet_v2.all(x)
    return pd.stack([sign, cast(logdet, x.dtype)])


@gradient(slogdet, "x")
@adjoint
def _slogdet_gradient(x: Value, out: Value, out_grad: Value) -> Value:
    sign, logdet = unpack(pd.unstack(out, num=2))
    sign_grad, logdet_grad = unpack(pd.unstack(out_grad, num=2))
    return _slogdet_v2_gradient(x, sign, logdet, sign_grad, real_part(logdet_grad))
