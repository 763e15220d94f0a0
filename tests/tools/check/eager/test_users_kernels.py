"""Faults in PyLayers and hooks that a plain probe would miss, each beside its right twin."""

import sys

import numpy as np
import pytest

import irtool

pytestmark = pytest.mark.paddle

X = np.random.default_rng(0).standard_normal((12, 4), np.float32)
either = pytest.mark.parametrize("is_faulty", [True, False], ids=["fault", "twin"])


@pytest.fixture
def py_layer(paddle):
    def make(function, gradient):
        class Made(paddle.autograd.PyLayer):
            @staticmethod
            def forward(ctx, x):
                ctx.save_for_backward(x)
                return function(x)

            @staticmethod
            def backward(ctx, g):
                return gradient(g, *ctx.saved_tensor())

        return Made.apply

    return make


def expect(is_faulty, forward, verdict="wrong"):
    import paddle

    report = irtool.audit_layer(
        forward, [paddle.to_tensor(X, stop_gradient=False)], modes=["eager"]
    )
    assert report.verdict == (verdict if is_faulty else "ok"), str(report)


@either
def test_a_backward_function_is_judged_on_its_real_cotangent(paddle, py_layer, is_faulty):
    sin = py_layer(paddle.sin, lambda g, x: (g.clip(-5, 5) if is_faulty else g) * x.cos())
    expect(is_faulty, lambda x: sin(x) * 100)


@either
def test_a_backward_function_is_judged_in_its_own_dtype(paddle, py_layer, is_faulty):
    def gradient(g, x):
        return g * x.cos() * (1.1 if is_faulty and x.dtype == paddle.float32 else 1)

    expect(is_faulty, py_layer(paddle.sin, gradient))


@either
def test_large_gradients_do_not_drown_an_error_in_small_ones(paddle, py_layer, is_faulty):
    scale = paddle.to_tensor([1e3, 1, 1, 1e-3], "float64")
    slope = scale * paddle.to_tensor([1, 1, 1, 1.2 if is_faulty else 1], "float64")
    scaled = py_layer(lambda x: x * scale.astype(x.dtype), lambda g, x: g * slope.astype(x.dtype))
    expect(is_faulty, scaled)


@either
@pytest.mark.parametrize("kind", ["relu", "abs", "max", "sort"])
def test_kinks_and_ties_neither_raise_an_alarm_nor_hide_a_fault(paddle, py_layer, kind, is_faulty):
    factor, one_hot = 1.5 if is_faulty else 1, paddle.nn.functional.one_hot
    functions = {
        "relu": (paddle.nn.functional.relu, lambda g, x: g * (x > 0).astype(g.dtype) * factor),
        "abs": (paddle.abs, lambda g, x: g * (x.sign() + (x == 0).astype(g.dtype) * factor)),
        "max": (
            lambda x: x.max(-1),
            lambda g, x: g[:, None] * one_hot(x.argmax(-1), 4).astype(g.dtype) * factor,
        ),
        "sort": (
            lambda x: x.sort(-1),
            lambda g, x: paddle.put_along_axis(x * 0, x.argsort(-1), g, -1) * factor,
        ),
    }
    function = py_layer(*functions[kind])
    expect(is_faulty, lambda x: function(paddle.nn.functional.relu(x - 0.5)))


@either
def test_a_gradient_that_is_not_summed_over_a_broadcast_is_named(paddle, py_layer, is_faulty):
    bias = paddle.nn.Linear(4, 4).bias
    spread = py_layer(lambda b: b.expand([12, 4]) * 1, lambda g, _: g if is_faulty else g.sum(0))
    expect(is_faulty, lambda x: spread(bias) * x)


def test_an_error_in_a_backward_function_is_quoted(paddle, py_layer):
    report = irtool.audit_layer(py_layer(paddle.sin, lambda g, _: g.nope), [X], modes=["eager"])
    assert report.verdict == "unknown" and "no attribute 'nope'" in str(report), str(report)


@either
def test_a_backward_function_may_call_paddle_grad(paddle, py_layer, is_faulty):
    def gradient(g, x):
        (x := x.detach()).stop_gradient = False
        with paddle.enable_grad():
            return paddle.grad(x.sin(), x, g)[0] * (1.01 if is_faulty else 1)

    expect(is_faulty, py_layer(paddle.sin, gradient))


@either
def test_an_activation_in_a_closure_is_owed_its_gradient(py_layer, is_faulty):
    def forward(x):
        k = x.sin() if is_faulty else x.sin().detach()
        return py_layer(lambda x: x * k.astype(x.dtype), lambda g, x: g * k.astype(x.dtype))(x)

    expect(is_faulty, forward)


@either
def test_a_write_to_an_operand_leaves_the_verdict_open(py_layer, is_faulty):
    double = py_layer(
        lambda x: (x if is_faulty else x * 1).detach().scale_(2) * 1, lambda g, _: g * 2
    )
    expect(is_faulty, lambda x: double(h := x.sin()) + h, "unknown")


@either
@pytest.mark.parametrize("graph", ["retained", "freed", "apart"])
def test_what_follows_a_backward_pass_of_the_call_is_judged(paddle, py_layer, graph, is_faulty):
    linear = paddle.nn.Linear(4, 4)
    sin = py_layer(paddle.sin, lambda g, x: g * x.cos() * (1.1 if is_faulty else 1))

    def forward(x):
        (loss := (h := linear(x)).square().sum()).backward(retain_graph=graph == "retained")
        return sin(linear(x.detach()) if graph == "apart" else h), loss * 2

    expect(is_faulty, forward)


@either
def test_a_gradient_may_be_added_by_hand(paddle, py_layer, is_faulty):
    weight = paddle.nn.Linear(4, 4).weight

    def gradient(g, x):
        weight.grad = x.detach().T @ g * (0.9 if is_faulty else 1)
        return g @ weight.T

    with irtool.watch() as step:
        x = paddle.to_tensor(X, stop_gradient=False)
        py_layer(lambda x: x @ weight, gradient)(x).sin().sum().backward()
    assert step.report.verdict == ("wrong" if is_faulty else "ok"), str(step.report)


@either
def test_a_hook_that_only_rounds_hides_nothing(paddle, is_faulty):
    def forward(x):
        h, w = x.sin(), paddle.to_tensor([1.0, 2, 3, 4])
        h.register_hook(lambda g: g * 3 / 3)
        y = h * w
        if is_faulty:
            w.set_value(w * 2)
        return y

    expect(is_faulty, forward)


@either
def test_a_hook_is_found_behind_a_zero_gate(paddle, is_faulty):
    def in_place(gradient):
        gradient.scale_(2.0 if is_faulty else 1.0)

    def forward(x):
        (h := x.sin()).register_hook(paddle.no_grad()(in_place))
        return h * 0 + x

    expect(is_faulty, forward)
    linear = paddle.nn.Linear(4, 4)
    linear.weight.register_hook(lambda g: g * (2 if is_faulty else 1))
    expect(is_faulty, lambda x: linear(x) * 0 + x)


def test_a_py_layer_that_runs_again_in_this_process_leaves_no_mark(paddle, py_layer, monkeypatch):
    class Counting(paddle.nn.Layer):
        def forward(self, x):
            def counted(x):
                self.calls += 1
                return x * 2

            return py_layer(counted, lambda g, _: g * 2)(x)

    monkeypatch.setattr(sys, "platform", "darwin")
    layer = Counting()
    layer.calls = 0
    expect(False, layer)
    assert layer.calls == 0
