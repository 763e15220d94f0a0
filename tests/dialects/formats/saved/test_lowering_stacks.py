"""The gradient of a loop is saved with tensor arrays in the place of its stacks."""

import numpy as np
import pytest

import irtool
from irtool import Builder, DType, Program, TensorType, branch, loop, pd


def nested_loops():
    """The inner loop and the branch run differently on each trip of the outer loop."""

    def step(v):
        (grown,) = loop(lambda u: pd.sum(u) < 1.5 * pd.sum(v), lambda u: [u + pd.sin(x) / 2], [v])
        return branch(pd.sum(grown) < 4, lambda: [grown + pd.tanh(grown) * x], lambda: [grown * 2])

    program = Program()
    with Builder(program.block):
        x = program.add_input("x", TensorType([-1], DType.float64))
        (y,) = loop(lambda v: pd.sum(v) < 12, step, [x])
    program.add_outputs({"y": y})
    return program


@pytest.mark.parametrize("backend", ["numpy", pytest.param("paddle", marks=pytest.mark.paddle)])
@pytest.mark.parametrize("order", [1, 2])
def test_saved_gradients_of_loops_give_the_same_results(tmp_path, order, backend):
    gradient = irtool.apply(nested_loops(), ["vjp{seed=ones}"] * order)
    irtool.save(gradient, tmp_path / "model.json")
    saved = irtool.load(tmp_path / "model.json")
    assert "cf.tuple_push" in str(gradient)
    assert "cf.tuple_push" not in str(saved)
    inputs = {"x": [0.5, 0.75]}
    found = irtool.run(saved, inputs, backend=backend)
    for name, expected in irtool.run(gradient, inputs).items():
        np.testing.assert_allclose(found[name], expected, rtol=1e-9)


@pytest.mark.paddle
def test_two_loops_and_a_later_op_may_read_one_initial_value():
    program = Program()
    with Builder(program.block):
        x = program.add_input("x", TensorType([2], DType.float64))
        ones = pd.full(shape=[2], value=1, dtype=DType.float64)
        (first,) = loop(lambda v: pd.sum(v) < 9, lambda v: [v + x], [ones])
        (second,) = loop(lambda v: pd.sum(v) < 30, lambda v: [v + first], [ones])
        program.add_outputs({"y": second + ones})
    assert irtool.run(program, {"x": [1, 2]}, backend="paddle")["y"].tolist() == [14, 23]
