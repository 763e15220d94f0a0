"""Jacobians and Hessians, against central differences."""

import numpy as np
import pytest
from flows import W, X, choose, collect, grow, ragged, recur, write
from programs import assert_close, build, integer, op_names, repeat, run
from sweeps import thorough

import irtool
from irtool import Builder, DType, IRError, pd

INPUTS = {"x": X[0], "w": W}


def differences(program, output, name, inputs):
    slopes = []
    for step in np.eye(inputs[name].size).reshape(-1, *inputs[name].shape) * 1e-6:
        after, before = (
            irtool.run(program, inputs | {name: inputs[name] + shift})[output]
            for shift in (step, -step)
        )
        slopes.append((after - before) / 2e-6)
    return np.stack(slopes, -1).reshape(*after.shape, *inputs[name].shape)


def assert_same(found, expected):
    assert found.shape == expected.shape
    assert_close(found, expected, 1e-6)


def two_outputs(x, w):
    return {"y": pd.sin(w * x), "z": pd.sum(x * x)}


def selected(x, w):
    """Its size is known only after a loop whose gradient runs once for each row."""
    return repeat(2, lambda h: [pd.masked_select(h * pd.sum(collect(x, w)), h * h > 0)], x)[0]


FUNCTIONS = [two_outputs, recur, grow, choose, ragged, collect, write, selected]


@pytest.mark.parametrize("size", [3, *thorough(-1)])
@pytest.mark.parametrize("function", FUNCTIONS)
def test_both_modes_give_the_jacobian_and_keep_the_outputs(function, size):
    size = -1 if function is selected else size
    program = build(function, x=[size], w=[size, size])
    outputs = irtool.run(program, INPUTS)
    expected = {
        f"{y}@JACOBIAN@{x}": differences(program, y, x, INPUTS) for y in outputs for x in INPUTS
    }
    for mode in ("forward", "reverse"):
        found = run(program, f"jacobian{{mode={mode}}}", **INPUTS)
        for name, array in (outputs | expected).items():
            assert_same(found[name], array)


@pytest.mark.parametrize(
    ("function", "size"), [(two_outputs, -1), (recur, 3), (grow, -1), (collect, 3)]
)
def test_the_hessian_is_the_derivative_of_the_jacobian(function, size):
    program = build(function, x=[size], w=[size, size])
    first, found = irtool.apply(program, "jacobian"), run(program, "hessian", **INPUTS)
    names = [(y, x) for y in program.outputs for x in INPUTS]
    assert set(found) == {*program.outputs, *(f"{y}@HESSIAN@{x}" for y, x in names)}
    for y, x in names:
        assert_same(found[f"{y}@HESSIAN@{x}"], differences(first, f"{y}@JACOBIAN@{x}", x, INPUTS))


@pytest.mark.parametrize(("inputs", "outputs"), [(2, 500), (500, 2)])
def test_the_smaller_side_is_batched(inputs, outputs):
    program = build(lambda x, w: pd.tanh(pd.sin(x) @ w), x=[inputs], w=[inputs, outputs])
    result = irtool.apply(program, "jacobian{wrt=x}")
    assert result.outputs["y@JACOBIAN@x"].shape == (outputs, inputs)
    shapes = [r.shape for op in result.walk() for r in op.results]
    assert max(map(np.prod, shapes)) == 1000
    assert "while" not in op_names(result)


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_all_rows_see_one_draw(mode):
    program = build(lambda x: repeat(2, lambda h: [pd.dropout(h, None, 0.25)], x)[0], x=[12])
    found = run(program, f"jacobian{{mode={mode}}}", x=np.ones(12))
    assert 0 < found["y"].sum() < 12
    assert_close(found["y@JACOBIAN@x"], np.diag(found["y"]))


def test_a_draw_that_would_be_repeated_for_each_row_is_refused():
    def noisy(x):
        def step(array):
            return [pd.array_write(array, pd.dropout(x), 0)]

        (array,) = repeat(2, step, pd.create_array(dtype=x.dtype))
        operands = [array, integer(0)]
        return Builder.here().create(pd.array_read, operands, {}, types=[x.type]).result

    with pytest.raises(IRError, match="might draw other numbers"):
        irtool.apply(build(noisy, x=[3]), "jacobian{mode=forward}")


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_an_inner_value_may_be_differentiated_by(mode):
    program = build(lambda x: pd.sin(pd.exp(x)), x=[3])
    found = run(program, f"jacobian{{wrt=%1 mode={mode}}}", x=X[0])
    assert_close(found["y@JACOBIAN@%1"], np.diag(np.cos(np.exp(X[0]))))


def test_complex_numbers_are_refused():
    with pytest.raises(IRError, match="must be real"):
        irtool.apply(build(pd.exp, DType.complex128, x=[2]), "jacobian")
