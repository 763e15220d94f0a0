"""A derivative of a derivative shares values and collects like terms, and changes no result."""

import numpy as np
import pytest
from programs import assert_close, build, op_names, run

import irtool
from irtool import DType, pd

X = np.array([[0.3, -0.7], [1.1, 0.2]])
W = np.array([[0.5, -1.0], [0.8, 0.4]])


def nested(order):
    names = ["y", *(f"x@{k}" for k in range(1, order))]
    stages = (f"vjp{{of={name} wrt=x seed=ones suffix=@{k}}}" for k, name in enumerate(names, 1))
    return ",".join(stages)


@pytest.mark.parametrize(
    "function",
    [pd.tanh, pd.sigmoid, pd.silu, lambda x: pd.sin(x) / (3 - x * 2) - pd.scale(x * x, -3.0)],
)
def test_it_agrees_with_taylor_mode(function):
    program = build(
        lambda x, w: function(function(x @ w) @ pd.transpose(w, perm=[1, 0])), x=[-1, 1], w=[1, 2]
    )
    inputs = {"x": X[:, :1], "w": W[:1]}
    expected = run(program, "taylor{order=4 wrt=x}", **inputs, **{"x@TANGENT": np.ones((2, 1))})
    found = run(program, nested(4), **inputs)
    for k in range(1, 5):
        assert_close(found[f"x@{k}"], expected[f"y@D{k}"], 1e-10)


def test_each_order_at_most_doubles_the_products_of_matrices():
    program = build(lambda x, w: pd.tanh(pd.tanh(pd.tanh(x) @ w) @ w), x=[-1, 2], w=[2, 2])
    names = op_names(irtool.apply(program, nested(5) + ",decompose,cse,dce"))
    assert names.count("matmul") <= 2 * 2**5
    assert len(names) < 600


def test_the_ops_that_were_there_stay_as_they_were():
    program = build(lambda x: pd.tanh(x) * pd.tanh(x) - (x + x), x=[2, 2])
    first = irtool.apply(program, nested(1))
    lines = [line for line in str(first).splitlines() if '"' in line]
    assert str(irtool.apply(program, nested(2))).splitlines()[1 : len(lines) + 1] == lines


@pytest.mark.parametrize("pipeline", [nested(3), "taylor{order=3}"])
def test_a_programs_own_zeros_keep_their_signs_and_its_nans_stay(pipeline):
    def function(x):
        return {"y": pd.sin(x), "a": -pd.scale(x, -1.0), "b": x * 2 - x, "c": (x * -1) + (x * -1)}

    program, x = build(function, x=[3]), np.array([-0.0, 0.0, np.inf])
    tangent = {"x@TANGENT": x} if "taylor" in pipeline else {}
    found = run(program, pipeline, x=x, **tangent)
    for name, array in run(program, x=x).items():
        assert found[name].tobytes() == array.tobytes()


def test_a_value_that_is_differentiated_is_kept_apart_from_its_equal():
    program = build(lambda x: pd.exp(pd.sin(x)) * pd.sin(x), x=[2, 2])
    found = run(program, nested(1) + ",vjp{of=x@1 wrt=%1 seed=ones}", x=X)
    assert_close(found["%1@GRAD"], np.exp(np.sin(X)) * np.cos(X) * (np.sin(X) + 1))


def test_a_cut_is_kept_apart_from_its_equal():
    def function(x):
        cut = pd.sin(x)
        cut.op.set_attribute("stop_gradient", [True])
        return cut * pd.sin(x)

    found = run(build(function, x=[2, 2]), nested(3), x=X)
    assert_close(found["x@3"], -np.sin(X) * np.cos(X))


def test_like_terms_are_added_once():
    program = build(lambda x: pd.sin(-(x * x + x * x)), DType.float32, x=[2])
    names = op_names(irtool.apply(program, "taylor{order=1},dce"))
    assert (names.count("scale"), names.count("add")) == (1, 1)  # the program's own
