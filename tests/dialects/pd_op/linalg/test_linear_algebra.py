"""Linear algebra against NumPy and SciPy, and its derivatives at singular points."""

import numpy as np
import pytest
import scipy.linalg
from functions import evaluate, gradient_of
from numpy.testing import assert_allclose, assert_array_equal

import irtool
from irtool import IRError, pd

RANDOM = np.random.default_rng(0)
SINGULAR = np.array([[1.0, 2.0], [2.0, 4.0]])


@pytest.mark.parametrize("shape", [(4, 4), (2, 5, 3), (3, 5)])
def test_the_factors_of_lu_multiply_back(shape):
    def rebuilt(x):
        permutation, lower, upper = pd.lu_unpack.all(*pd.lu.all(x)[:2])
        return permutation @ lower @ upper

    x = RANDOM.normal(size=shape)
    assert_allclose(evaluate(rebuilt, x), x, atol=1e-14)


def test_lu_names_the_first_zero_pivot():
    assert evaluate(lambda x: pd.lu.all(x)[2], SINGULAR) == 2
    assert evaluate(lambda x: pd.lu.all(x, pivot=False)[2], SINGULAR) == 2


@pytest.mark.parametrize("trans", "NTC")
def test_lu_solve_is_scipys(trans):
    a = RANDOM.normal(size=(4, 4)) + 1j * RANDOM.normal(size=(4, 4))
    b = a[:, :2] ** 2
    found = evaluate(lambda a, b: pd.lu_solve(b, *pd.lu.all(a)[:2], trans=trans), a, b)
    assert_allclose(found, scipy.linalg.lu_solve(scipy.linalg.lu_factor(a), b, "NTC".index(trans)))


@pytest.mark.parametrize("batch", [1, 5])
def test_a_triangular_solve_reads_one_triangle_in_small_and_large_batches(batch):
    x, y = RANDOM.normal(size=(batch, 3, 3)), RANDOM.normal(size=(3, 2))
    found = evaluate(lambda x, y: pd.triangular_solve(x, y, transpose=True), x, y)
    assert_allclose(np.triu(x).swapaxes(1, 2) @ found, np.broadcast_to(y, found.shape))


@pytest.mark.parametrize(
    ("op", "x", "message"),
    [
        (pd.inverse, SINGULAR, "the matrix is singular"),
        (pd.cholesky, -np.eye(2), "not positive definite"),
        (pd.det, np.ones((2, 3)), "rows and of columns"),
        (pd.svd, np.ones(3), "must have rank 2 or more"),
        (pd.eig, np.full((2, 2), np.nan), "do not converge"),
    ],
)
def test_a_matrix_that_does_not_suit_is_refused(op, x, message):
    with pytest.raises(IRError, match=message):
        evaluate(op, x)


def test_the_gradient_of_a_singular_determinant_is_its_cofactors():
    assert_allclose(gradient_of(pd.det, SINGULAR), [[4, -2], [-2, 1]], atol=1e-14)
    assert np.isnan(gradient_of(lambda x: pd.slogdet_v2.all(x)[1], SINGULAR)).all()


def _minor(x, rows, columns):
    """The derivative of the determinant by the elements at some places, for rising lists."""
    rest = np.delete(np.delete(x, rows, -2), columns, -1)
    return (-1) ** sum(rows + columns) * np.linalg.det(rest)


def test_a_decomposed_determinant_has_two_derivatives_at_every_rank():
    regular = np.array([[2.0, -1.0, 0.5], [4.0, 1.0, 3.0], [1.0, 5.0, -2.0]])
    x = np.stack([regular * [0, 1, 1], regular[[0, 1, 0]], np.ones((3, 3)), regular * 0, regular])
    first = "decompose,vjp{wrt=x0 seed=ones}"
    assert_allclose(evaluate(pd.det, x, passes="decompose"), np.linalg.det(x))
    program = irtool.parse(
        '%x = data() {name:"x0"} : tensor<5x3x3xf64>\n%d = det(%x)\n%y = fetch(%d) {name:"y"}'
    )
    seed = np.zeros_like(x)
    seed[:, 0, 0] = 1
    both = irtool.apply(program, first + ",vjp{of=x0@GRAD wrt=x0}")
    found = irtool.run(both, {name: x if name == "x0" else seed for name in both.inputs})
    for i, j in np.ndindex(3, 3):
        second = _minor(x, [0, i], [0, j]) if i and j else 0
        assert_allclose(found["x0@GRAD"][:, i, j], _minor(x, [i], [j]), atol=1e-12)
        assert_allclose(found["x0@GRAD2"][:, i, j], second, atol=1e-12)


def test_lu_has_a_gradient_where_only_its_last_pivot_is_zero():
    nearby = SINGULAR + np.array([[0, 1e-4], [0, 0]])
    assert_allclose(gradient_of(pd.lu, SINGULAR), gradient_of(pd.lu, nearby), atol=1e-3)


def test_pivots_count_from_one():
    with pytest.raises(IRError, match="out of range"):
        evaluate(pd.lu_unpack, np.eye(2), np.array([0, 2], "int32"))


@pytest.mark.parametrize("values", [pd.eigh, pd.eigvalsh, pd.svdvals, lambda x: pd.real(pd.eig(x))])
def test_equal_eigenvalues_do_not_spoil_the_gradient_of_their_sum(values):
    assert_allclose(gradient_of(values, np.eye(3)), np.eye(3), atol=1e-15)


def test_the_gradient_of_least_squares_holds_at_equal_singular_values():
    found = gradient_of(pd.lstsq, np.eye(3, 2), np.ones((3, 1)))
    assert_allclose(found, [[-1, -1], [-1, -1], [1, 1]], atol=1e-15)


def test_least_squares_gives_the_shortest_solution():
    y = np.array([[1.0], [0.0]])
    found = evaluate(lambda x, y: pd.lstsq(x, y, 1e-9, driver="gelsd"), SINGULAR, y)
    assert_allclose(found, np.linalg.pinv(SINGULAR) @ y)


@pytest.mark.parametrize(
    "unitary", [lambda x: pd.qr(x, mode="complete"), lambda x: pd.svd(x, full_matrices=True)]
)
def test_the_columns_beyond_the_rank_have_the_gradient_of_their_span(unitary):
    def complement(x, weights):
        rest = pd.slice(unitary(x), [2], [4], axes=[1])
        return pd.matmul(rest, rest, transpose_y=True) * weights

    def projector(x, weights):
        gram = pd.matmul(x, x, transpose_x=True)
        return -pd.matmul(x @ pd.inverse(gram), x, transpose_y=True) * weights

    x, weights = RANDOM.normal(size=(4, 2)), RANDOM.normal(size=(4, 4))
    assert_allclose(gradient_of(complement, x, weights), gradient_of(projector, x, weights))


def test_a_rank_counts_what_is_above_both_tolerances():
    x = np.diag([4.0, 1.0, 1e-3, 1e-20])
    assert evaluate(lambda x: pd.matrix_rank(x, tol=9.0), x) == 3
    found = evaluate(pd.matrix_rank_atol_rtol, x, np.array([0.0, 2.0]), np.array(0.01))
    assert_array_equal(found, [2, 1])


_SEEDED_AS_PRINTED = """{
(%0) = "pd_op.data" () {dtype:float64,name:"x",shape:[3,3],place:Place(cpu)} : () -> T
(%1) = "pd_op.data" () {dtype:float64,name:"y@GRAD",shape:[3,3],place:Place(cpu)} : () -> T
(%2) = "pd_op.slogdet" (%0) {} : (T) -> T
(%3) = "pd_op.slogdet_grad" (%0, %2, %1) {} : (T, T, T) -> T
(%4) = "pd_op.fetch" (%3) {col:0,name:"x@GRAD"} : (T) -> T
}""".replace("T", "tensor<3x3xf64>")


def test_a_seed_with_the_misprinted_shape_of_its_result_gets_the_true_one():
    with pytest.warns(Warning, match="is written as"):
        program = irtool.parse(_SEEDED_AS_PRINTED)
    assert "tensor<2xf64>" not in str(program)
    inputs = {"x": 2 * np.eye(3), "y@GRAD": np.ones(2)}
    for form in (program, irtool.parse(str(irtool.apply(program, "decompose,dce")))):
        assert_allclose(irtool.run(form, inputs)["x@GRAD"], np.eye(3) / 2)
