"""The factorizations with unitary factors: QR, and the singular value decomposition."""

from typing import Any, Literal

import numpy as np

from irtool.dialects import pd
from irtool.dialects.pd_op.support.arranging import as_column, as_row, sliced
from irtool.dialects.pd_op.support.complex_numbers import INEXACT, real_dtype
from irtool.dialects.pd_op.support.formulas import cast, full_like
from irtool.dialects.pd_op.support.linear_algebra import (
    anchor_phases,
    dagger,
    factorization_axes,
    failing_as,
    gaps,
    halved_triangle,
    leading_columns,
    may_exceed,
    on_diagonal,
    require_matrices,
    row_mask,
    shorter_side,
    twist,
    well_conditioned,
)
from irtool.ir import (
    Array,
    Shape,
    TensorType,
    Type,
    Value,
    composite,
    derived_gradient,
    gradient,
    kernel,
    primitive,
    sample,
)
from irtool.ir.analysis.axes import AXIS_RULES
from irtool.ir.autodiff.conjugation import adjoint
from irtool.ir.core.sizes import minimum
from irtool.ir.core.traits import Ambiguous, MisprintedDtype
from irtool.ir.core.types import COMPLEX
from irtool.ir.ops.samples import first_order
from irtool.ir.ops.size_rules import size_rule


@primitive(
    results="q r",
    traits=[Ambiguous()],
    dtypes={"x": INEXACT},
    widen=True,
    samples=first_order(
        sample(well_conditioned(2, 3, 2)),
        sample(well_conditioned(2, 3), mode="complete"),
        sample(well_conditioned(3, 2), mode="r"),
    ),
)
def qr(x: Array, *, mode: Literal["reduced", "complete", "r"] = "reduced") -> Any:
    """x = Q @ R, with orthonormal columns and an upper triangle. In the mode "r", Q is empty."""
    if mode == "r":
        return np.zeros(0), np.linalg.qr(x, "r")
    return tuple(np.linalg.qr(x, mode))


@size_rule(qr)
def _qr_types(x: TensorType, *, mode: str) -> tuple[Type, Type]:
    require_matrices(x)
    *batch, m, n = x.shape
    k = m if mode == "complete" else minimum(m, n)
    return x.like([0] if mode == "r" else [*batch, m, k]), x.like([*batch, k, n])


@gradient(qr, "x")
@adjoint
def _qr_gradient(x: Value, q: Value, r: Value, q_grad: Value, r_grad: Value, *, mode: str) -> Value:
    k, (m, n) = shorter_side(x), x.shape[-2:]
    if mode == "r":
        q = qr(x)
        q_grad = full_like(q, 0)
    elif mode == "complete" and may_exceed(m, n):
        q, q_grad = sliced(q, -1, 0, k), leading_columns(q, q_grad, k)
        r, r_grad = sliced(r, -2, 0, k), sliced(r_grad, -2, 0, k)
    # The first k columns of x decide Q. The other columns of R are Q^H times those of x.
    rest = []
    if may_exceed(n, m):
        rest = [q @ sliced(r_grad, -1, k)]
        q_grad = q_grad + sliced(x, -1, k) @ dagger(sliced(r_grad, -1, k))
    square = pd.triu(sliced(r, -1, 0, k))
    mixed = square @ dagger(sliced(r_grad, -1, 0, k)) - dagger(q_grad) @ q
    lower = halved_triangle(mixed, upper=False)
    first = dagger(pd.triangular_solve(square, dagger(q_grad + q @ (lower + dagger(lower)))))
    return pd.concat([first, *rest], -1) if rest else first


_NO_CONVERGENCE = "the singular values do not converge; the matrix may hold an infinity or a NaN"


@primitive(
    results="u s vh",
    dtypes={"x": INEXACT},
    widen=True,
    traits=[MisprintedDtype(), Ambiguous()],
    samples=first_order(
        sample(well_conditioned(2, 3, 2)),
        sample(well_conditioned(3, 4)),
        sample(well_conditioned(2, 2), full_matrices=True),
    ),
)
def svd(x: Array, *, full_matrices: bool = False) -> Any:
    """x = U @ diag(s) @ V^H, with falling singular values s."""
    with failing_as(_NO_CONVERGENCE):
        return tuple(np.linalg.svd(x, full_matrices))


@size_rule(svd)
def _svd_types(x: TensorType, *, full_matrices: bool) -> tuple[Type, ...]:
    require_matrices(x)
    *batch, m, n = x.shape
    k = minimum(m, n)
    return (
        x.like([*batch, m, m if full_matrices else k]),
        x.like([*batch, k]).astype(real_dtype(x.dtype)),
        x.like([*batch, n if full_matrices else k, n]),
    )


def _skew(x: Value) -> Value:
    return x - dagger(x)


def _by_vectors(u: Value, s: Value, v: Value, u_grad: Value, v_grad: Value) -> Value:
    """The cotangent of x, from those of its singular vectors."""
    if u.dtype in COMPLEX:  # a pair of vectors shares one free phase
        v_grad = anchor_phases(v, v_grad, row_mask(v, 0), twist(u, u_grad) + twist(v, v_grad))
        u_grad = anchor_phases(u, u_grad, row_mask(u, 0), twist(u, u_grad) + twist(v, v_grad))
    in_u, in_v = dagger(u) @ u_grad, dagger(v) @ v_grad
    turns = (_skew(in_u) * as_row(s) + as_column(s) * _skew(in_v)) / gaps(s * s)
    phases = (_skew(in_u) - _skew(in_v)) * 0.25 / as_row(s) if u.dtype in COMPLEX else 0
    found = u @ pd.where(on_diagonal(turns), phases, turns) @ dagger(v)
    # The vectors of the longer side may also leave the space that they span.
    m, n = u.shape[-2], v.shape[-2]
    if may_exceed(m, n):
        found = found + (u_grad - u @ in_u) / as_row(s) @ dagger(v)
    if may_exceed(n, m):
        found = found + u @ dagger((v_grad - v @ in_v) / as_row(s))
    return found


@gradient(svd, "x")
@adjoint
def _svd_gradient(
    x: Shape,
    u: Value,
    vh: Value,
    s: Value,
    u_grad: Value | None,
    vh_grad: Value | None,
    s_grad: Value | None,
    *,
    full_matrices: bool,
) -> Value | None:
    by_vectors = u_grad is not None or vh_grad is not None
    v = dagger(vh)
    u_grad = full_like(u, 0) if u_grad is None else u_grad
    v_grad = full_like(v, 0) if vh_grad is None else dagger(vh_grad)
    if full_matrices:
        k = shorter_side(x)
        u, u_grad = sliced(u, -1, 0, k), leading_columns(u, u_grad, k)
        v, v_grad = sliced(v, -1, 0, k), leading_columns(v, v_grad, k)
    found = _by_vectors(u, cast(s, u.dtype), v, u_grad, v_grad) if by_vectors else None
    if s_grad is None:
        return found
    by_values = u * as_row(cast(s_grad, u.dtype)) @ dagger(v)
    return by_values if found is None else found + by_values


@composite(
    results="s",
    dtypes={"x": INEXACT},
    widen=True,
    samples=first_order(sample(well_conditioned(2, 2, 3))),
)
def svdvals(x: Value) -> Value:
    """The singular values of each matrix, falling."""
    return svd.all(x)[1]


@kernel(svdvals)
def _svdvals_kernel(x: Array) -> Any:
    with failing_as(_NO_CONVERGENCE):
        return np.linalg.svd(x, compute_uv=False)


derived_gradient(svdvals, "x s_grad -> x")


AXIS_RULES.define(qr, svd)(factorization_axes)
