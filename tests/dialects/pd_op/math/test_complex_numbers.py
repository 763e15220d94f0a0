"""Paddle's convention for complex gradients, and the Fourier transforms."""

import numpy as np
import pytest
from functions import evaluate, gradient_of
from numpy.testing import assert_allclose, assert_array_equal

from irtool import IRError, gradient, pd, primitive, real, sample
from irtool.tools.testing.op_suite import complex_numbers


def test_a_gradient_is_the_conjugate_of_the_derivative():
    assert gradient_of(pd.multiply, 1 + 2j, 1 + 2j) == 1 - 2j
    assert_allclose(gradient_of(pd.exp, 1 + 2j), np.exp(1 - 2j))


def test_the_gradient_of_a_real_function_points_uphill():
    assert_allclose(gradient_of(abs, 3 + 4j), 0.6 + 0.8j)
    assert gradient_of(pd.imag, 3 + 4j) == 1j


@pytest.mark.parametrize("op", [pd.abs, pd.angle, pd.sign])
def test_the_gradient_at_zero_is_zero(op):
    assert gradient_of(op, 0j) == 0


def test_a_complex_factor_of_scale_is_conjugated():
    assert gradient_of(pd.scale, 1 + 0j, [2 + 3j]) == 2 - 3j


def test_an_infinite_part_does_not_spoil_the_other():
    assert_array_equal(evaluate(pd.complex, 1.0, np.inf), complex(1, np.inf))


def test_the_op_suite_catches_a_rule_that_is_right_for_real_numbers_only(scratch_definitions):
    @primitive(name="test.squared_length", like="x", samples=[sample(real(3))])
    def squared_length(x):
        return x * x.conj()

    gradient(squared_length, "x")(lambda x, out_grad: out_grad * x * 2)
    with pytest.raises(AssertionError, match="TANGENT"):
        complex_numbers(squared_length)


@pytest.mark.parametrize("passes", ["", "decompose"])
@pytest.mark.parametrize("points", [5, 6])
def test_the_real_transforms_are_numpys(points, passes):
    x = np.random.default_rng(0).normal(size=(points, 3))
    options = {"axes": [1, 0], "normalization": "backward"}
    spectrum = evaluate(
        lambda x: pd.fft_r2c(x, forward=True, onesided=True, **options), x, passes=passes
    )
    assert_allclose(spectrum, np.fft.rfftn(x, axes=[1, 0]))
    back = evaluate(
        lambda z: pd.fft_c2r(z, forward=False, last_dim_size=points, **options),
        spectrum,
        passes=passes,
    )
    assert_allclose(back, x)


def test_half_a_spectrum_must_suit_the_length():
    def inverse(z):
        return pd.fft_c2r(z, axes=[0], normalization="ortho", forward=False, last_dim_size=8)

    with pytest.raises(IRError, match="8 points need 5 of x, not 3"):
        evaluate(inverse, np.ones(3, complex))


def test_frames_overlap_and_add_up():
    frames = evaluate(lambda x: pd.frame(x, frame_length=3, hop_length=2), np.arange(6.0))
    assert_array_equal(frames, [[0, 2], [1, 3], [2, 4]])
    assert_array_equal(evaluate(lambda x: pd.overlap_add(x, hop_length=2), frames), [0, 1, 4, 3, 4])
