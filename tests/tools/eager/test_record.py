import numpy as np
import pytest

import irtool
from irtool import IRError

pytestmark = pytest.mark.paddle

X = np.linspace(-1, 2, 15, dtype=np.float32).reshape(5, 3)
CLOSE = {"rtol": 1e-4, "atol": 1e-5}


def assert_agrees(paddle, function, other=X[::-1] * 0.9, gradient=True):
    """On other inputs than the recorded ones, with eager mode's result and gradient."""
    program = irtool.record(function, paddle.to_tensor(X, stop_gradient=False))
    x = paddle.to_tensor(other, stop_gradient=False)
    y = function(x)
    (name,) = (name for name in program.inputs if name not in program.weights)
    np.testing.assert_allclose(irtool.run(program, {name: other})["out0"], y.numpy(), **CLOSE)
    if gradient:
        backward = irtool.apply(program, f"vjp{{of=out0 wrt={name}}}")
        found = irtool.run(backward, {name: other, "out0@GRAD": np.ones(y.shape, np.float32)})
        np.testing.assert_allclose(found[f"{name}@GRAD"], paddle.grad(y, x)[0].numpy(), **CLOSE)
    return program


def test_a_layer_is_recorded_with_its_weights_and_left_as_it_was(paddle, models):
    net = models.Activated(models.Tanh)
    before = models.snapshot(net)
    program = irtool.record(net, X)
    assert models.snapshot(net) == before
    assert set(program.weights) == set(net.state_dict())
    assert_agrees(paddle, net)


def test_a_py_layer_keeps_its_backward_function(paddle, models):
    assert_agrees(paddle, models.Activated(models.NearlyTanh))


def test_cuts_are_kept(paddle):
    def forward(x):
        h, flagged = x.sin(), x.cos()
        flagged.stop_gradient = True
        with paddle.no_grad():
            scale = x.exp()
        return h * h.detach() * flagged * scale

    assert_agrees(paddle, forward)


def test_a_write_through_a_view_reaches_its_tensor(paddle, models):
    assert_agrees(paddle, models.write_to_row, gradient=False)


def test_a_derivative_inside_is_recorded(paddle):
    assert_agrees(paddle, lambda x: paddle.grad(x.sin() * x, x, create_graph=True)[0] * x)


@pytest.mark.parametrize(
    "read", ["x.sum() > 0", "x.numpy().sum() > 0", "paddle.nonzero(x > 0).shape[0] > 7"]
)
def test_it_fails_where_python_would_have_gone_another_way(paddle, read):
    def forward(x):
        return x * 2 if eval(read, {"x": x, "paddle": paddle}) else x * 3

    program = irtool.record(forward, X)
    np.testing.assert_allclose(irtool.run(program, {"x": X})["out0"], X * 2)
    with pytest.raises(IRError, match=r"test_record\.py"):
        irtool.run(program, {"x": -X})


def test_paddle_is_left_unpatched(paddle):
    def state():
        return paddle._C_ops.tanh.__self__, dict(vars(paddle.base.core.eager.Tensor))

    before = state()
    with pytest.raises(IRError, match="division by zero"):
        irtool.record(lambda x: x.tanh() + 1 / 0, X)
    assert state() == before


def clipped(x):
    h = x.sin()
    before = h * 3
    h.register_hook(lambda g: g.clip(-2, 3.5))
    h.register_hook(lambda g: g * 2)
    h.register_hook(lambda g: g * 7).remove()
    h.register_hook(lambda g: None)
    return before + h * x


def masked(x):
    mask = (x > 0).astype(x.dtype)
    h = x.sin()
    h.register_hook(lambda g: g * mask)
    return h * h


@pytest.mark.parametrize("forward", [clipped, masked])
def test_hooks_are_kept(paddle, forward):
    assert_agrees(paddle, forward)


def test_a_py_layer_may_read_a_tensor_in_its_closure(paddle):
    def forward(x):
        mask = (x > 0).astype(x.dtype)

        class Masked(paddle.autograd.PyLayer):
            forward = staticmethod(lambda _, x: x * 2)
            backward = staticmethod(lambda _, g: g * mask)

        return Masked.apply(x.sin())

    assert_agrees(paddle, forward)


def test_a_hook_that_cannot_be_kept_fails_with_its_line(paddle):
    def branching(x):
        h = x.sin()
        h.register_hook(lambda g: g / 2 if g.max() > 9 else None)
        return h

    def late(x):
        h = x.sin()
        h.register_hook(lambda g: g * y)
        return (y := h.cos())

    def inner(x):
        h = x.sin()
        h.register_hook(lambda g: g * 2)
        return paddle.grad(h.cos(), x)[0]

    for forward in (branching, late, inner):
        with pytest.raises(IRError, match="register_hook"):
            irtool.apply(irtool.record(forward, paddle.to_tensor(X, stop_gradient=False)), "vjp")


def test_what_a_trainer_holds_is_left_as_it_was(paddle, models):
    class Counted(paddle.autograd.PyLayer):
        @staticmethod
        def forward(ctx, x, layer):
            layer.calls += 1
            return x * 2

        backward = staticmethod(lambda _, g: g * 2)

    class Trainer:
        def __init__(self):
            net = paddle.nn.BatchNorm1D(3)
            net.calls, self.nets = 0, {"main": net}
            self.optimizer = paddle.optimizer.Momentum(0.1, parameters=net.parameters())

        def step(self, x):
            net = self.nets["main"]
            net.weight.register_hook(lambda g: seen.append(g))
            (loss := Counted.apply(net(x), net).sin().sum()).backward()
            self.optimizer.step()
            return loss

    trainer, seen = Trainer(), []
    net = trainer.nets["main"]
    before = models.snapshot(net)
    assert "nets.main.weight" in irtool.record(trainer.step, X).weights
    assert (models.snapshot(net), net.calls, trainer.optimizer.state_dict()) == (before, 0, {})
    seen.clear()
    net(paddle.to_tensor(X)).sum().backward()
    assert not seen
