"""Writes through vecs, loss scaling and quantization."""

import numpy as np
import pytest
from programs import assert_close, build, run

from irtool import IRError, pd
from irtool.ir import DType


@pytest.mark.parametrize("pipeline", ["", "cse,dce", "functionalize", "decompose,cse,dce"])
def test_a_write_to_a_vec_shows_under_the_names_of_its_tensors(pipeline):
    def unscale_twice(x, scale):
        grad, constant = x + 1, pd.full(shape=[2], value=8, dtype=DType.float64)
        before = grad * constant
        pd.check_finite_and_unscale_([grad, constant], scale)
        pd.check_finite_and_unscale_([grad, constant], scale)
        return before + grad * constant

    program = build(unscale_twice, x=[2], scale=[1])
    (found,) = run(program, pipeline, x=np.array([3.0, 7.0]), scale=np.array([2.0])).values()
    assert_close(found, [32 + 2, 64 + 4])


def test_a_merged_step_updates_each_parameter():
    def step(a, b, u, v, rate):
        pd.merged_momentum_([a, b], [a * 2, b * 2], [u, v], [rate], mu=0.5)
        return rate + 0

    program = build(step, a=[1], b=[1], u=[1], v=[1], rate=[1])
    numbers = {"a": 1.0, "b": 2.0, "u": 4.0, "v": 8.0, "rate": 0.25}
    found = run(program, "functionalize", **{k: np.array([n]) for k, n in numbers.items()})
    assert [found[f"{name}@UPDATED"].item() for name in "abuv"] == [0, 0, 4, 8]


def test_an_overflow_is_found():
    program = build(lambda x, s: pd.check_finite_and_unscale_.all([x], s)[1], x=[2], s=[1])
    for x, expected in (([1, 2.0], False), ([1, np.inf], True), ([np.nan, 1], True)):
        (found,) = run(program, x=np.array(x), s=np.array([2.0])).values()
        assert found.tolist() == [expected]


def test_dequantizing_undoes_quantizing():
    def there_and_back(x, scale):
        levels = pd.quantize_linear(x, scale, scale, quant_axis=-1, qmax=4)
        return pd.dequantize_linear(levels, scale, scale, quant_axis=-1, qmax=4)

    program = build(there_and_back, x=[4], scale=[1])
    (found,) = run(program, x=np.array([-9, 0.25, 0.8, 9]), scale=np.array([2.0])).values()
    assert_close(found, [-2.5, 0, 1, 2])


@pytest.mark.parametrize("pipeline", ["vjp{seed=ones}", "decompose,vjp{seed=ones}"])
def test_fake_quantization_passes_the_gradient_straight_through(pipeline):
    program = build(lambda x: pd.fake_quantize_dequantize_abs_max(x, bit_length=3) * 5, x=[3])
    assert_close(run(program, pipeline, x=np.array([-3, 0.4, 1.6]))["x@GRAD"], [5, 5, 5])


def test_a_step_pairs_the_elements_of_its_gradient_with_those_of_its_parameter():
    def step(x, grad):
        return pd.sgd_(x + 0, pd.full(shape=[1], value=1, dtype=DType.float64), grad)

    program = build(step, x=[2], grad=[-1, 1])
    (found,) = run(program, x=np.zeros(2), grad=np.array([[1.0], [2.0]])).values()
    assert_close(found, [-1, -2])
    with pytest.raises(IRError, match="do not fit"):
        run(program, x=np.zeros(2), grad=np.ones((1, 1)))
