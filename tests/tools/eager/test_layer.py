import runpy

import numpy as np
import pytest

import irtool
from irtool import IRError, IRWarning

pytestmark = pytest.mark.paddle

X = np.linspace(-1, 2, 15, dtype=np.float32).reshape(5, 3) ** 3


def close(actual, expected):
    np.testing.assert_allclose(np.array(actual), np.array(expected), rtol=1e-4, atol=1e-5)


def test_a_layer_trains_as_the_original_does(paddle, models):
    """With the same dropout masks, and the same running statistics."""
    original, twin = models.Stateful(), models.Stateful()
    twin.set_state_dict(original.state_dict())
    program = irtool.apply(irtool.capture(original, X).clone(), "canonicalize,cse,dce")
    layer = irtool.to_layer(program)
    assert {id(p) for p in layer.parameters()} == {id(p) for p in original.parameters()}
    x = paddle.to_tensor(X)
    for model, function in [(original, lambda: layer(x)["out0"]), (twin, lambda: twin(x))]:
        paddle.seed(1)
        optimizer = paddle.optimizer.SGD(0.1, parameters=model.parameters())
        for _ in range(3):
            (function() * function()).mean().backward()
            optimizer.step()
            optimizer.clear_grad()
    for name, expected in twin.state_dict().items():
        close(original.state_dict()[name], expected)
    close(x, X)


def test_derivatives_that_paddle_lacks_exist_to_any_order(paddle):
    x = paddle.to_tensor(X, stop_gradient=False)
    program = irtool.capture(paddle.nn.GELU(), x)
    found = irtool.to_layer(program)(x)["out0"]
    for _ in range(3):
        (found,) = paddle.grad(found.sum(), x, create_graph=True)
    density = np.exp(-(X**2) / 2) / np.sqrt(2 * np.pi)
    close(found, density * (X**3 - 4 * X))


def test_a_gradient_for_the_input_alone_can_be_differentiated_for_the_parameters(paddle):
    first, second = (
        paddle.nn.Linear(3, 3),
        paddle.nn.Sequential(paddle.nn.Linear(3, 2), paddle.nn.Tanh()),
    )
    x = paddle.to_tensor(X, stop_gradient=False)
    layer = irtool.to_layer(irtool.capture(second, x))
    found = []
    for function in (second, lambda hidden: layer(hidden)["out0"]):
        (slope,) = paddle.grad(function(first(x)).sum(), x, create_graph=True)
        found.append(paddle.grad((slope * slope).sum(), [first.weight, *second.parameters()]))
    for expected, actual in zip(*found):
        close(actual, expected)


def test_a_loop_is_differentiated(paddle, models):
    original = models.Iterated()
    x, steps = paddle.to_tensor(X, stop_gradient=False), paddle.to_tensor(3)
    layer = irtool.to_layer(irtool.capture(original, x, steps))
    sources = [x, *original.parameters()]
    expected = paddle.grad(original(x, steps).sum(), sources)
    for actual, wanted in zip(paddle.grad(layer(x, steps=3)["out0"].sum(), sources), expected):
        close(actual, wanted)


def test_an_unused_output_does_not_reach_the_gradient(paddle):
    x = paddle.to_tensor([0.0, 4.0], stop_gradient=False)
    program = irtool.capture(lambda x: (x * x, paddle.sqrt(x), x.argmax()), x)
    irtool.to_layer(program)(x)["out0"].sum().backward()
    close(x.grad, [0, 8])


def test_a_program_from_a_file_gets_parameters_of_its_own(paddle, tmp_path):
    original = paddle.nn.Linear(3, 2)
    irtool.save(irtool.capture(original, X), tmp_path / "model.json")
    layer = irtool.to_layer(irtool.load(tmp_path / "model.json"))
    layer(X)["out0"].sum().backward()
    bias, weight = sorted(layer.parameters(), key=lambda parameter: parameter.ndim)
    close(bias.grad, [5, 5])
    close(weight, original.weight)
    assert original.weight.grad is None


def test_weights_that_are_no_longer_the_originals_get_a_warning(paddle, models):
    linear = paddle.nn.Linear(3, 2)
    program = irtool.capture(lambda x: x @ paddle.tanh(linear.weight), X)
    with pytest.warns(IRWarning, match="not shared with the captured layer"):
        irtool.to_layer(irtool.apply(program, "fold-weights"))
    with pytest.warns(IRWarning, match="differentiates this PyLayer's forward function"):
        irtool.to_layer(irtool.capture(models.Activated(models.Tanh), X))


def test_inputs_that_do_not_fit_are_refused(paddle):
    layer = irtool.to_layer(irtool.capture(paddle.nn.Tanh(), X))
    with pytest.raises(IRError, match=r"takes 1 inputs \(x\), not 2"):
        layer(X, X)
    with pytest.raises(IRError, match=r"the given tensor is float32\[2, 3\]"):
        layer(paddle.to_tensor(X[:2]))
    with pytest.raises(IRError, match="float64"):
        layer(paddle.to_tensor(X, "float64"))


def test_the_example_solves_its_equation(paddle, request):
    assert runpy.run_path(request.config.rootpath / "examples/pinn.py")["train"](150) < 0.1


def test_a_program_that_was_trained_through_its_layer_is_run_and_saved_as_trained(paddle, tmp_path):
    net, x = paddle.nn.Linear(2, 1), paddle.ones([1, 2])
    program = irtool.apply(irtool.capture(net, x), "canonicalize")
    irtool.to_layer(program)(x)["out0"].backward()
    paddle.optimizer.SGD(1.0, parameters=net.parameters()).step()
    irtool.save(program, tmp_path / "trained.json")
    for trained in (irtool.load(tmp_path / "trained.json"), program):
        found = irtool.run(trained, {"input": x.numpy()})["out0"]
        np.testing.assert_allclose(found, net(x).numpy(), 1e-6)
