import re
from pathlib import Path

import numpy as np
import pytest

import irtool
from irtool import IRError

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


SQUARE = np.float32([[0.3, 1.6], [-0.7, 1.1]])
HABITS = re.findall(
    r"@habit\ndef (\w+)", (Path(__file__).parents[2] / "eager_habits.py").read_text()
)


@pytest.mark.parametrize("stop_gradient", [False, True])
@pytest.mark.parametrize("name", HABITS)
def test_values_and_gradients_are_those_of_eager_mode(paddle, habits, name, stop_gradient):
    """Whether or not the example asks for a gradient."""
    function, x = habits.HABITS[name], paddle.to_tensor(SQUARE, stop_gradient=False)
    program = irtool.capture(function, paddle.to_tensor(SQUARE, stop_gradient=stop_gradient))
    found = irtool.run(irtool.apply(program, "vjp{wrt=x seed=ones}"), {"x": SQUARE})
    y = function(x)
    y.sum().backward()
    close(found["out0"], y)
    close(found["x@GRAD"], x.grad)


@pytest.mark.paddle_since(
    3, 3, reason="an older Paddle crashes in the backward pass of this PyLayer"
)
def test_a_second_derivative_goes_through_saved_tensors_as_in_eager_mode(paddle, habits):
    x = paddle.to_tensor(SQUARE, stop_gradient=False)
    program = irtool.capture(habits.saved_tensors, x)
    second = irtool.apply(program, "vjp{seed=ones},vjp{of=x@GRAD seed=ones}")
    (slope,) = paddle.grad(habits.saved_tensors(x).sum(), x, create_graph=True)
    slope.sum().backward()
    close(irtool.run(second, {"x": SQUARE})["x@GRAD2"], x.grad)


def test_parameters_that_are_frozen_for_a_while_get_no_gradient_meanwhile(paddle, habits):
    layer = habits.Frozen()
    found = irtool.run(irtool.apply(irtool.capture(layer, SQUARE), "vjp{seed=ones}"), {"x": SQUARE})
    layer(paddle.to_tensor(SQUARE)).sum().backward()
    for parameter in layer.parameters():
        close(found[parameter.name + "@GRAD"], parameter.grad)


def test_a_buffer_that_is_updated_under_no_grad_passes_no_gradient(habits):
    layer, mean = habits.Averages(), 0.5 + SQUARE.mean(0)
    program = irtool.apply(irtool.capture(layer, SQUARE), "vjp{wrt=x seed=ones}")
    found = irtool.run(program, {"x": SQUARE})
    close(found[layer.mean.name + "@UPDATED"], mean)
    close(found["x@GRAD"], [mean, mean])


def test_a_backward_function_that_cannot_be_traced_is_refused_when_it_is_needed(habits):
    program = irtool.capture(lambda x: habits.ThroughNumPy.apply(x), SQUARE)
    close(irtool.run(program, {"x": SQUARE})["out0"], SQUARE**2)
    with pytest.raises(IRError, match=r"ThroughNumPy.backward could not be traced"):
        irtool.apply(program, "vjp{wrt=x}")
    true = irtool.apply(program, "drop-custom-gradients,vjp{wrt=x seed=ones}")
    close(irtool.run(true, {"x": SQUARE})["x@GRAD"], 2 * SQUARE)


def test_a_captured_program_can_be_saved_and_printed(paddle, models, tmp_path):
    layer = paddle.nn.LSTM(3, 2)
    program = irtool.capture(layer, X[None])
    irtool.save(program, tmp_path / "model.json")
    expected = layer(paddle.to_tensor(X[None]))[0]
    close(irtool.run(irtool.load(tmp_path / "model.json"), {"inputs": X[None]})["out0"], expected)
    assert str(irtool.parse(str(program))) == str(program)


def test_paddles_own_gradient_through_a_py_layer_needs_data(paddle, habits):
    x = paddle.to_tensor(SQUARE, stop_gradient=False)

    def slope(x):
        return paddle.grad(habits.Round.apply(x) * x, x)[0]

    found = irtool.run(irtool.capture(slope, x), {"x": x.numpy()})["out0"]
    np.testing.assert_allclose(found, slope(x).numpy(), rtol=1e-6)
    with pytest.raises(IRError, match="cannot trace"):
        irtool.capture(slope, paddle.static.InputSpec([2, 2], stop_gradient=False))
