"""What the ops on batches of matrices share: checks, samples, and idioms for bodies and rules."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from irtool.dialects import pd
from irtool.dialects.pd_op.support.arranging import as_column, as_row, permuted, sliced
from irtool.dialects.pd_op.support.complex_numbers import conjugate, times_i
from irtool.dialects.pd_op.support.formulas import Size, cast, size, smaller
from irtool.dialects.pd_op.support.indices import counting
from irtool.ir import (
    Array,
    DType,
    IRError,
    NotStaticError,
    Operation,
    TensorType,
    Value,
    require,
    unify,
)
from irtool.ir.analysis.axes import WHOLE, AxisMap
from irtool.ir.ops.samples import Draw


def require_matrices(x: TensorType | Value | Array, name: str = "x") -> None:
    require(x.ndim >= 2, f"{name} has shape {list(x.shape)}, but must have rank 2 or more")


def require_square(x: TensorType | Value | Array, name: str = "x") -> None:
    require_matrices(x, name)
    unify(x.shape[-2:-1], x.shape[-1:], f"the numbers of rows and of columns of {name}")


@contextmanager
def failing_as(message: str) -> Iterator[None]:
    """Report LAPACK's failure as a fault of the op's operands."""
    try:
        yield
    except np.linalg.LinAlgError:
        raise IRError(message) from None


def well_conditioned(*shape: int) -> Draw:
    """A sample's matrices, whose eigenvalues and singular values are apart and far from 0."""

    def draw(rng: np.random.Generator) -> Array:
        diagonal = np.eye(shape[-2], shape[-1]) * (2.0 + 1.5 * np.arange(shape[-1]))
        return np.asarray(diagonal + rng.uniform(0.2, 0.6, shape) * rng.choice([-1, 1], shape))

    return Draw(shape, DType.float64, draw)


def shorter_side(x: Value) -> Size:
    return smaller(size(x, -2), size(x, -1))


def may_exceed(m: int, n: int) -> bool:
    """Could the size m be above the size n at run time?"""
    return -1 in (m, n) or m > n


def transposed(x: Value) -> Value:
    return permuted(x, [*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])


def dagger(x: Value) -> Value:
    """The conjugate transpose."""
    return transposed(conjugate(x))


def per_matrix(numbers: Value) -> Value:
    """One number for each matrix of a batch, in a shape that broadcasts against the batch."""
    return as_column(as_column(numbers))


def diagonal_mask(rows: Size, columns: Size) -> Value:
    return pd.equal(counting(rows, trailing=1), counting(columns))


def on_diagonal(x: Value) -> Value:
    """A mask for the diagonal of x."""
    return diagonal_mask(size(x, -2), size(x, -1))


def identity(x: Value) -> Value:
    """One matrix in the shape of those of x, with ones on its diagonal."""
    return cast(on_diagonal(x), x.dtype)


def diagonal_of(x: Value) -> Value:
    return pd.diagonal(x, axis1=x.ndim - 2, axis2=x.ndim - 1)


def triangle(x: Value, *, upper: bool, strict: bool = False) -> Value:
    return pd.triu(x, diagonal=int(strict)) if upper else pd.tril(x, diagonal=-int(strict))


def halved_triangle(x: Value, *, upper: bool) -> Value:
    """A triangle of x, with half of the diagonal."""
    return pd.where(on_diagonal(x), x * 0.5, triangle(x, upper=upper))


def fold_into_triangle(cotangent: Value, *, upper: bool) -> Value:
    """The cotangent of the triangle that stands for a Hermitian matrix, from the matrix's."""
    return halved_triangle(cotangent + dagger(cotangent), upper=upper)


def leading_columns(q: Value, q_grad: Value, count: Size) -> Value:
    """The cotangent of the first columns of a unitary matrix, from that of all its columns.

    The other columns are any basis of what the first leave out. They are taken to turn no more
    than they must to stay orthogonal, which is exact for whatever depends only on their span.
    """
    first, rest = sliced(q, -1, 0, count), sliced(q, -1, count)
    return sliced(q_grad, -1, 0, count) - rest @ (dagger(sliced(q_grad, -1, count)) @ first)


def gaps(values: Value) -> Value:
    """out[i, j] = values[j] - values[i], with 1 on the diagonal so that it can divide."""
    differences = as_row(values) - as_column(values)
    return pd.where(on_diagonal(differences), 1, differences)


def twist(vectors: Value, cotangent: Value) -> Value:
    """The cotangent of the phase of each column, as a row."""
    return pd.imag(pd.sum(conjugate(vectors) * cotangent, [-2], keepdim=True))


def anchor_phases(vectors: Value, cotangent: Value, anchors: Value, twists: Value) -> Value:
    """Account for how LAPACK fixes the free phase of a complex column: it keeps one element real.

    `anchors` marks that element. A change of its imaginary part turns the whole column back.
    """
    real = pd.real(vectors)
    usable = anchors & pd.equal(pd.imag(vectors), 0) & pd.not_equal(real, 0)
    return cotangent - times_i(pd.where(usable, twists / pd.where(usable, real, 1), 0))


def row_mask(x: Value, row: Size) -> Value:
    return pd.equal(counting(size(x, -2), trailing=1), row)


def factorization_axes(x: Value, op: Operation) -> AxisMap:
    if op.params.get("mode") == "r":
        raise NotStaticError("Q is empty, whatever the batch")
    batch = tuple(range(x.ndim - 2))
    results = [batch + (WHOLE,) * (result.ndim - len(batch)) for result in op.results]
    return AxisMap({"x": (*batch, WHOLE, WHOLE)}, results)
