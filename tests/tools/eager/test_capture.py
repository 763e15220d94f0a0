import numpy as np
import pytest

import irtool
from irtool import IRError, IRWarning

pytestmark = pytest.mark.paddle

X = np.linspace(-1, 2, 15, dtype=np.float32).reshape(5, 3) ** 3


def close(actual, expected):
    np.testing.assert_allclose(np.array(actual), np.array(expected), rtol=1e-4, atol=1e-5)


def names_of(program):
    return [name for name in program.inputs if name not in program.weights]


def test_a_layer_is_captured_in_its_present_mode_and_is_not_changed(paddle, models):
    layer = models.Stateful()
    layer(paddle.to_tensor(X)).sum().backward()
    before = models.snapshot(layer)
    with paddle.no_grad():
        training = irtool.capture(layer, X)
    assert models.snapshot(layer) == before
    assert names_of(training) == ["x"]
    gradients = irtool.run(irtool.apply(training, "vjp{seed=ones}"), {"x": X})
    assert gradients[layer.linear.weight.name + "@GRAD"].any()
    assert (gradients[layer.norm._mean.name + "@UPDATED"] != layer.norm._mean.numpy()).all()

    layer.eval()
    close(irtool.run(irtool.capture(layer, X), {"x": X})["out0"], layer(paddle.to_tensor(X)))


def test_inputs_and_outputs_are_named_by_their_paths(paddle, models):
    x = paddle.to_tensor(X)
    program = irtool.capture(models.nested, {"image": x, "pair": (X, x)}, 2, x, shift=x)
    names = ["batch.image", "batch.pair.0", "batch.pair.1", "rest.0", "shift"]
    assert names_of(program) == names
    found = irtool.run(program, {name: X + index for index, name in enumerate(names)})
    assert list(found) == ["total", "parts.0", "parts.1"]
    close(found["total"], X**2 + 3 * X + 9)


def test_input_specs_leave_sizes_open_and_a_decorated_layer_brings_its_own(paddle, models):
    spec = paddle.static.InputSpec
    layer = models.Iterated()
    expected = layer(paddle.to_tensor(X), 3)
    specs = [spec([None, 3]), spec([], "int64")]
    plain = irtool.capture(layer, *specs)
    decorated = irtool.capture(paddle.jit.to_static(layer, specs, full_graph=True))
    for program in (plain, decorated):
        assert program.inputs["x"].shape == (-1, 3)
        close(irtool.run(program, {"x": X, "steps": 3})["out0"], expected)


def test_a_py_layer_that_saves_tensors_is_captured_from_any_code(paddle, models):
    layer = models.Activated(models.Tanh)
    close(irtool.run(irtool.capture(layer, X), {"x": X})["out0"], layer(paddle.to_tensor(X)))
    program = irtool.capture(lambda v: models.Tanh.apply(v), X)
    close(irtool.run(program, {"v": X})["out0"], np.tanh(X))
    close(models.Tanh.apply(paddle.to_tensor(X)), np.tanh(X))


def test_what_cannot_be_traced_is_an_error_at_its_line(paddle, models):
    with pytest.raises(IRError, match=r"(?s)eager_models.py.*trace through_numpy.*doubled.numpy"):
        irtool.capture(models.through_numpy, X)
    assert paddle.in_dynamic_mode()
    with pytest.raises(IRError, match="missing a required argument: 'x'"):
        irtool.capture(models.through_numpy)
    with pytest.raises(IRError, match="returns no tensor"):
        irtool.capture(lambda x: None, X)


def test_a_write_that_tracing_loses_gets_a_warning(models):
    with pytest.warns(IRWarning, match=r"(?s)in eager mode also changes.*h\[0\]\[1\] = 10"):
        irtool.capture(models.write_to_row, X)


def test_a_captured_program_can_be_saved_and_printed(paddle, models, tmp_path):
    layer = paddle.nn.LSTM(3, 2)
    program = irtool.capture(layer, X[None])
    irtool.save(program, tmp_path / "model.json")
    expected = layer(paddle.to_tensor(X[None]))[0]
    close(irtool.run(irtool.load(tmp_path / "model.json"), {"inputs": X[None]})["out0"], expected)
    assert str(irtool.parse(str(program))) == str(program)
