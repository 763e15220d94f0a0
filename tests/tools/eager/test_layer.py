import copy
import runpy
from concurrent.futures import ThreadPoolExecutor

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


def test_weights_that_are_no_longer_the_originals_get_a_warning(paddle):
    linear = paddle.nn.Linear(3, 2)
    program = irtool.capture(lambda x: x @ paddle.tanh(linear.weight), X)
    with pytest.warns(IRWarning, match="not shared with the captured layer"):
        irtool.to_layer(irtool.apply(program, "fold-weights"))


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


def gradients(paddle, loss, tensors, **options):
    return [g.numpy() for g in paddle.grad(loss, tensors, **options)]


@pytest.fixture(params=["interpreter", "executor"])
def engine(request, paddle, monkeypatch):
    """A device other than the CPU takes the executor."""
    from irtool.tools.eager import functions

    if request.param == "executor":
        monkeypatch.setattr(functions, "needs_paddle", lambda *_, **__: True)


SAVED_TENSORS = pytest.param(
    "saved_tensors",
    marks=pytest.mark.paddle_since(
        3, 3, reason="an older Paddle crashes in the backward pass of this PyLayer"
    ),
)


@pytest.mark.parametrize("name", ["straight_through", SAVED_TENSORS, "hook", "no_grad"])
def test_custom_gradients_and_cuts_hold_in_a_layer(paddle, habits, engine, name):
    function, x = habits.HABITS[name], paddle.to_tensor(X[:2, :2], stop_gradient=False)
    layer = irtool.to_layer(irtool.capture(function, x))
    close(gradients(paddle, layer(x)["out0"].sum(), x), gradients(paddle, function(x).sum(), x))


def test_a_py_layer_from_paddles_files_runs_and_is_not_differentiated(paddle):
    program = irtool.parse("""%x = data() {name:"x"} : tensor<2xf32>
%y = pylayer(%x) { yield(round(%x)) }
fetch(%y) {name:"y"}""")
    y = irtool.to_layer(program)(paddle.to_tensor([0.3, 1.6], stop_gradient=False))["y"]
    close(y, [0, 2])
    with pytest.raises(Exception, match="do not hold a PyLayer's backward function"):
        y.sum().backward()


@pytest.fixture
def counted(scratch_definitions):
    """An op that doubles, and the list of its kernel's calls."""
    calls = []

    @irtool.primitive(name="my.counted", like="x")
    def doubled(x):
        calls.append(x)
        return 2 * x

    irtool.vjp_rule(doubled, "x")(lambda out_grad: out_grad * 2)
    return calls


def test_no_backward_pass_runs_the_forward_ops_again(paddle, counted):
    program = irtool.parse("""%x = data() {name:"x"} : tensor<-1x3xf32>
%h = my.counted(%x)
%n, %v = while(true, 0i64, %h) {
    ^%i, %u
    yield(less_than(%i, 1i64), add(%i, 1i64), sin(my.counted(%u)))
}
fetch(%v) {name:"looped"}
fetch(sin(%h)) {name:"plain"}""")
    layer, x = irtool.to_layer(program), paddle.to_tensor(X, stop_gradient=False)
    expected = {"plain": (2 * x).sin(), "looped": (2 * (4 * x).sin()).sin()}
    for names in (["plain", "looped"], ["plain"]):
        counted.clear()
        found = layer(x)
        ours = gradients(paddle, sum(found[name] for name in names).sum(), x)
        assert len(counted) == 3
        loss = sum(expected[name] for name in names).sum()
        close(ours, gradients(paddle, loss, x, retain_graph=True))
    close(*(gradients(paddle, ys["looped"].sum(), x) for ys in (layer(x), expected)))


def test_a_graph_that_is_retained_gives_the_same_gradient_twice(paddle, engine):
    net = paddle.nn.Sequential(paddle.nn.Linear(3, 8), paddle.nn.Dropout(), paddle.nn.Tanh())
    x = paddle.to_tensor(X, stop_gradient=False)
    loss = irtool.to_layer(irtool.capture(net, x))(x)["out0"].sum()
    close(*(gradients(paddle, loss, x, retain_graph=True) for _ in range(2)))


@pytest.mark.parametrize("name", ["Stateful", "Iterated"])
def test_calls_that_overlap_keep_their_own_values(paddle, models, engine, name):
    original = getattr(models, name)()
    original.eval()
    x, rest = paddle.to_tensor(X, stop_gradient=False), [paddle.to_tensor(3)] * (name == "Iterated")
    layer, sources = (
        irtool.to_layer(irtool.capture(original, x, *rest)),
        [x, original.linear.weight],
    )
    ours = layer(x * 1, *rest)["out0"] * layer(x * 2, *rest)["out0"]
    theirs = original(x * 1, *rest) * original(x * 2, *rest)
    close(ours, theirs)
    for found, expected in zip(*(gradients(paddle, y.sum(), sources) for y in (ours, theirs))):
        close(found, expected)


def test_a_layer_can_be_called_and_differentiated_from_threads(paddle, engine):
    net = paddle.nn.Sequential(paddle.nn.Linear(3, 3), paddle.nn.Tanh())
    layer = irtool.to_layer(irtool.capture(net, X))
    for parameter in net.parameters():
        parameter.stop_gradient = True

    def slope(function, factor):
        x = paddle.to_tensor(X * factor, stop_gradient=False)
        function(x).sum().backward()  # `paddle.grad` is not safe in threads
        return x.grad.numpy()

    factors = np.linspace(0, 1, 60, dtype=np.float32)
    with ThreadPoolExecutor(3) as pool:
        found = list(pool.map(lambda n: slope(lambda x: layer(x)["out0"], n), factors))
    close(found, [slope(net, factor) for factor in factors])


@pytest.mark.parametrize("training", [True, False])
def test_a_layer_refuses_the_mode_that_its_program_is_not_in(paddle, habits, tmp_path, training):
    for net in (paddle.nn.Dropout(), habits.Halves()):
        net.training = training
        layer = irtool.to_layer(irtool.apply(irtool.capture(net, X), "decompose"))
        assert layer.training == training
        layer(X)
        outer = paddle.nn.Sequential(layer)
        outer.eval() if training else outer.train()
        with pytest.raises(IRError, match="its program computes what"):
            outer(X)


def test_the_mode_of_a_program_from_a_file_is_that_of_its_ops(paddle):
    layer = irtool.to_layer(irtool.parse(str(irtool.capture(paddle.nn.Dropout(), X))))
    layer.eval()
    with pytest.raises(IRError, match="its program computes what train mode does"):
        layer(X)


def test_a_layer_that_does_the_same_in_both_modes_runs_in_both(paddle):
    net = paddle.nn.Sequential(paddle.nn.Linear(3, 2), paddle.nn.Dropout(0.0))
    layer = irtool.to_layer(irtool.capture(net, X))
    layer.eval()
    close(layer(X)["out0"], net(paddle.to_tensor(X)))


def test_a_deep_copy_of_a_layer_has_parameters_of_its_own(paddle, engine):
    net = paddle.nn.Linear(3, 2)
    layer = irtool.to_layer(irtool.capture(net, X))
    before = layer(X)["out0"]
    other = copy.deepcopy(layer)
    net.bias.set_value(net.bias + 1)
    close(other(X)["out0"], before)
    close(layer(X)["out0"], before + 1)
