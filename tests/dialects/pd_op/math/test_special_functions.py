"""Special functions and steps, at the points where their formulas are delicate."""

import numpy as np
import pytest
from functions import evaluate, gradient_of
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

from irtool import pd


def test_the_bessel_functions_are_smooth_through_zero():
    x = np.array([0.0, 1e-12, -1e-5, 0.24, 0.26, -3.0])
    for order, op in enumerate((pd.i0, pd.i1)):
        for n in (1, 2):
            assert_allclose(gradient_of(op, x, order=n), special.ivp(order, x, n), 1e-12)


def test_i0_is_finite_where_exp_is_not():
    assert_allclose(np.log(evaluate(pd.i0, 712.0)), 712 + np.log(special.i0e(712.0)))


def test_gammaincc_has_a_derivative_by_its_shape_at_every_scale():
    a = np.array([[1e-3], [0.1], [1.0], [7.0], [300.0], [1e4]])
    y = np.hstack([a * [1e-3, 0.9, 1.0, 1.02], a + 1.5, a * 0 + 1e-9, a + 20])
    a, step = np.broadcast_to(a, y.shape), 1e-5 * np.minimum(a, np.sqrt(a))
    slope = (special.gammaincc(a + step, y) - special.gammaincc(a - step, y)) / (2 * step)
    assert_allclose(gradient_of(pd.gammaincc, a, y), slope, 1e-6, 1e-10)


def test_the_density_of_gammaincc_at_zero():
    found = gradient_of(lambda y, x: pd.gammaincc(x, y), np.zeros(3), np.array([0.5, 1.0, 2.0]))
    assert_array_equal(found, [-np.inf, -1, 0])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_formula_of_nextafter_is_exact_at_every_power_of_two(dtype):
    limits = np.finfo(dtype)
    powers = np.ldexp(dtype(1), np.arange(limits.minexp - limits.nmant, limits.maxexp))
    ends = np.array([0, limits.max, np.inf, np.nan], dtype)
    x = np.concatenate([powers, np.nextafter(powers, 0), powers[:-1] * dtype(1.7), ends])
    x, y = np.concatenate([x, -x]), np.array([[np.inf], [-np.inf], [0], [np.nan]], dtype)
    with np.errstate(all="ignore"):
        assert_array_equal(evaluate(pd.nextafter, x, y, passes="decompose"), np.nextafter(x, y))


def test_copysign_reads_the_sign_of_a_zero():
    found = evaluate(pd.copysign, [2.0, -2.0, 0.0], [-0.0, 0.0, -1.0])
    assert_array_equal(np.signbit(found), [True, False, True])


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int64"])
def test_shifts_are_numpys_for_every_count(dtype):
    limits = np.iinfo(dtype)
    x = np.array([[limits.min], [limits.max], [limits.min + 77], [5]], dtype)
    counts = np.arange(limits.bits + 2, dtype=dtype)
    assert_array_equal(evaluate(pd.bitwise_left_shift, x, counts), x << counts)
    assert_array_equal(evaluate(pd.bitwise_right_shift, x, counts), x >> counts)
    unsigned = f"uint{limits.bits}"
    logical = evaluate(lambda x, y: pd.bitwise_right_shift(x, y, is_arithmetic=False), x, counts)
    assert_array_equal(logical.view(unsigned), x.view(unsigned) >> counts.view(unsigned))


def test_the_logarithm_of_integers_is_float32():
    found = evaluate(pd.log, [1, 8])
    assert found.dtype == np.float32
    assert_allclose(found, np.log([1, 8]), 1e-7)
