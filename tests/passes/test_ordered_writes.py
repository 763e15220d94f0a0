"""Which writes a saved model keeps, and that Paddle then gives the right numbers."""

import numpy as np
import pytest
from programs import assert_close, build, op_names, repeat

import irtool
from irtool import pd
from irtool.tools.backends.paddle.bridge import job_of, run_jobs


def old_name(x):
    y = pd.exp(x)
    return pd.cos(pd.sin_(y)) + y


def second_name(x):
    y = pd.exp(x)
    return pd.sin_(pd.share_data_(y)) + y


def in_a_loop(x):
    y = pd.exp(x)
    return repeat(2, lambda z: [z + pd.sin_(y)], x)[0]


def loop_of_no_trips(x):
    y = pd.exp(x)
    return repeat(0, lambda z: [z * 2], y)[0] * 3 - y


def operand_twice(x):
    y = pd.exp(x)
    return pd.put_along_axis(y, np.array([1, 0]), y, 0, "add")


def saved(function, tmp_path):
    program = build(function, x=[2])
    irtool.save(program, tmp_path / "m.json")
    return program, irtool.load(tmp_path / "m.json")


def test_a_write_that_uses_its_name_up_is_kept(tmp_path):
    _, model = saved(lambda x: pd.cos_(pd.sin_(pd.exp(x))), tmp_path)
    assert op_names(model) == ["data", "exp", "sin_", "cos_", "fetch"]


@pytest.mark.parametrize("function", [old_name, second_name, in_a_loop])
def test_any_other_write_is_removed(tmp_path, function):
    program, model = saved(function, tmp_path)
    assert "sin_" not in op_names(model)
    assert_close(irtool.run(model, {"x": [1, 2]})["y"], irtool.run(program, {"x": [1, 2]})["y"])


def test_the_columns_of_the_outputs_have_no_gaps(tmp_path):
    text = '%x = data() {name:"x"} : tensor<2xf32>\nfetch(%x) {col:2,name:"y"}'
    irtool.save(irtool.parse(text), tmp_path / "m.json")
    assert irtool.load(tmp_path / "m.json").block.last.params["col"] == 0


@pytest.mark.paddle
@pytest.mark.parametrize(
    "function", [old_name, second_name, in_a_loop, loop_of_no_trips, operand_twice]
)
def test_paddle_runs_the_file_as_it_is(tmp_path, function):
    (program, model), inputs = saved(function, tmp_path), {"x": np.array([1.0, 2.0])}
    (found,) = run_jobs([job_of(model, inputs)])
    assert_close(found["y"], irtool.run(program, inputs)["y"])
