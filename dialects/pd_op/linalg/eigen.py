"""Eigenvalues and eigenvectors. The vectors have no derivative where two values coincide."""

from typing import Any, Literal

import numpy as np

from irtool.dialects import pd
from irtool.dialects.pd_op.support.arranging import as_row
from irtool.dialects.pd_op.support.complex_numbers import (
    INEXACT,
    PARTS,
    complex_dtype,
    conjugate,
    real_dtype,
)
from irtool.dialects.pd_op.support.formulas import cast, full_like, size
from irtool.dialects.pd_op.support.indices import positions
from irtool.dialects.pd_op.support.linear_algebra import (
    anchor_phases,
    dagger,
    factorization_axes,
    failing_as,
    fold_into_triangle,
    gaps,
    on_diagonal,
    require_square,
    row_mask,
    twist,
    well_conditioned,
)
from irtool.ir import (
    Array,
    TensorType,
    Type,
    Value,
    composite,
    given,
    gradient,
    primitive,
    sample,
    vjp_rule,
)
from irtool.ir.analysis.axes import AXIS_RULES
from irtool.ir.autodiff.conjugation import adjoint
from irtool.ir.autodiff.rules import complex_rule
from irtool.ir.core.traits import Ambiguous, ReadsTriangle
from irtool.ir.core.types import COMPLEX
from irtool.ir.ops.samples import first_order
from irtool.ir.ops.size_rules import size_rule

_NO_CONVERGENCE = "the eigenvalues do not converge; the matrix may hold an infinity or a NaN"
Triangle = Literal["L", "U"]


@primitive(
    results="out_w out_v",
    traits=[ReadsTriangle(), Ambiguous()],
    dtypes={"x": INEXACT},
    widen=True,
    samples=first_order(
        sample(well_conditioned(3, 3)), sample(well_conditioned(2, 2, 2), UPLO="U")
    ),
)
def eigh(x: Array, *, UPLO: Triangle = "L") -> Any:
    """The rising eigenvalues of a Hermitian matrix given by one triangle, and its eigenvectors."""
    with failing_as(_NO_CONVERGENCE):
        return tuple(np.linalg.eigh(x, UPLO))


@size_rule(eigh)
def _eigh_types(x: TensorType) -> tuple[Type, Type]:
    require_square(x)
    return x.like(x.shape[:-1]).astype(real_dtype(x.dtype)), x


def _whole_cotangent(
    out_w: Value, out_v: Value, out_w_grad: Value | None, out_v_grad: Value | None
) -> Value:
    """The cotangent of the whole matrix: V (diag(w_grad) + V^H v_grad / gaps) V^H."""
    values = 0 if out_w_grad is None else as_row(cast(out_w_grad, out_v.dtype))
    turns = 0 if out_v_grad is None else dagger(out_v) @ out_v_grad / cast(gaps(out_w), out_v.dtype)
    return out_v @ pd.where(on_diagonal(out_v), values, turns) @ dagger(out_v)


# Paddle's gradient ops hold for Hermitian changes of x. The true gradient lies in one triangle.
@gradient(eigh, "x", without="UPLO", like="out_v")
@adjoint
def _hermitian_gradient(out_w: Value, out_v: Value, out_w_grad: Value, out_v_grad: Value) -> Value:
    whole = _whole_cotangent(out_w, out_v, out_w_grad, out_v_grad)
    return (whole + dagger(whole)) * 0.5


@vjp_rule(eigh, "x")
@adjoint
def _eigh_gradient(
    out_w: Value, out_v: Value, out_w_grad: Value | None, out_v_grad: Value | None, *, UPLO: str
) -> Value:
    if out_v_grad is not None and out_v.dtype in COMPLEX:
        anchors = row_mask(out_v, 0 if UPLO == "L" else size(out_v, -2) - 1)
        out_v_grad = anchor_phases(out_v, out_v_grad, anchors, twist(out_v, out_v_grad))
    whole = _whole_cotangent(out_w, out_v, out_w_grad, out_v_grad)
    return fold_into_triangle(whole, upper=UPLO == "U")


@composite(
    results="eigenvalues eigenvectors",
    internal="eigenvectors",
    traits=[ReadsTriangle()],
    dtypes={"x": INEXACT},
    widen=True,
    samples=first_order(
        sample(well_conditioned(3, 3)), sample(well_conditioned(2, 2, 2), uplo="U")
    ),
)
def eigvalsh(x: Value, *, uplo: Triangle = "L", is_test: bool = False) -> tuple[Value, ...]:
    """`eigh`, with the eigenvectors kept only for the gradient."""
    return eigh.all(x, UPLO=uplo)


@gradient(eigvalsh, "x", like="eigenvectors")
@adjoint
def _eigvalsh_gradient(eigenvectors: Value, eigenvalues_grad: Value) -> Value:
    scaled = eigenvectors * as_row(cast(eigenvalues_grad, eigenvectors.dtype))
    return scaled @ dagger(eigenvectors)


@vjp_rule(eigvalsh, "x")
@adjoint
def _eigvalsh_triangle_gradient(
    x: Value, eigenvectors: Value, eigenvalues_grad: Value, *, uplo: str, is_test: bool
) -> Value:
    if is_test:  # Paddle's kernel then leaves the eigenvectors out
        _, eigenvectors = eigh.all(x, UPLO=uplo)
    whole = pd.eigvalsh_grad(eigenvectors, eigenvalues_grad, uplo=uplo)
    return fold_into_triangle(whole, upper=uplo == "U")


_GENERAL = [sample(well_conditioned(2, 2, 2)), sample(given([[1.0, -3.0], [0.5, 1.5]]))]


@primitive(
    results="out_w out_v",
    traits=[Ambiguous()],
    dtypes={"x": PARTS | COMPLEX},
    samples=first_order(*_GENERAL),
)
def eig(x: Array) -> Any:
    """The eigenvalues of each matrix, and its right eigenvectors as columns of length 1."""
    with failing_as(_NO_CONVERGENCE):
        return tuple(np.linalg.eig(x))


@size_rule(eig)
def _eig_types(x: TensorType) -> tuple[Type, Type]:
    require_square(x)
    vectors = x.astype(complex_dtype(x.dtype))
    return vectors.like(x.shape[:-1]), vectors


def _largest(vectors: Value) -> Value:
    """A mask for the largest element of each column, preferring one that is real."""
    lengths = pd.where(pd.equal(pd.imag(vectors), 0), abs(vectors), 0)
    lengths = pd.pad(lengths, paddings=[0] * (2 * lengths.ndim - 3) + [1, 0, 0])  # never empty
    rows = positions(vectors, -2)
    return pd.equal(rows, pd.argmax(lengths, -2, keepdims=True))


@adjoint
def _eig_complex_gradient(
    out_w: Value, out_v: Value, out_w_grad: Value | None, out_v_grad: Value | None
) -> Value:
    """V^-H (diag(w_grad) + V^H v_grad / conj(gaps)) V^H, less what would only stretch a vector."""
    left = dagger(out_v)
    values = full_like(out_w, 0) if out_w_grad is None else out_w_grad
    turns: Value | float = 0
    if out_v_grad is not None:
        g = anchor_phases(out_v, out_v_grad, _largest(out_v), twist(out_v, out_v_grad))
        stretch = pd.sum(conjugate(out_v) * g, [-2], keepdim=True)
        turns = left @ (g - out_v * stretch) / conjugate(gaps(out_w))
    return pd.inverse(left) @ pd.where(on_diagonal(out_v), as_row(values), turns) @ left


@gradient(eig, "x")
@adjoint
def _eig_gradient(
    out_w: Value, out_v: Value, out_w_grad: Value | None, out_v_grad: Value | None
) -> Value:
    return pd.real(_eig_complex_gradient(out_w, out_v, out_w_grad, out_v_grad))


complex_rule(eig, "x")(_eig_complex_gradient)


@composite(traits=[Ambiguous()], dtypes={"x": PARTS | COMPLEX}, samples=first_order(*_GENERAL))
def eigvals(x: Value) -> Value:
    """The eigenvalues of each matrix."""
    return eig(x)


AXIS_RULES.define(eig, eigh)(factorization_axes)
