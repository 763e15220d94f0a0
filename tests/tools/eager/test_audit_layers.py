import numpy as np
import pytest

import irtool
from irtool import IRError

pytestmark = pytest.mark.paddle

X = np.linspace(-1, 2, 15, dtype=np.float32).reshape(5, 3) ** 3


def explains(report, verdict, *phrases):
    assert report.verdict == verdict, str(report)
    assert [phrase for phrase in phrases if phrase not in str(report)] == [], str(report)


def test_a_right_layer_is_ok_and_is_not_changed(paddle, models):
    layer, x = models.Stateful(), paddle.to_tensor(X, stop_gradient=False)
    layer(paddle.to_tensor(X)).sum().backward()
    layer.norm.bias.clear_gradient(False)
    before = models.snapshot(layer)
    explains(irtool.audit(layer, x), "ok", "1 output and 5 gradients")
    explains(irtool.audit(lambda x: layer(x).sum(), X), "ok", "5 gradients")
    assert models.snapshot(layer) == before
    assert x.grad is None


def test_tensors_in_a_closure_are_weights_and_keep_their_history(paddle):
    leaf = paddle.to_tensor(X, stop_gradient=False)
    computed = leaf * leaf
    explains(irtool.audit(lambda x: x * computed + x * leaf, X), "ok", "2 gradients")
    assert leaf.grad is None
    computed.sum().backward()
    np.testing.assert_allclose(leaf.grad.numpy(), 2 * X)


def test_random_ops_raise_no_alarm(models):
    explains(irtool.audit(models.noisy, X), "ok")


def test_recurrent_layers_and_attention_are_ok(paddle):
    explains(irtool.audit(paddle.nn.LSTM(3, 4, 2), X[None]), "ok", "3 outputs and 9 gradients")
    explains(irtool.audit(paddle.nn.TransformerEncoderLayer(3, 1, 8), X[None]), "ok")


def test_kinks_and_batch_norm_neither_raise_an_alarm_nor_hide_a_fault(paddle, models):
    x = paddle.randn([4, 16, 32, 32])
    explains(irtool.audit(models.Deep(models.Tanh), x), "ok")
    explains(irtool.audit(models.Deep(models.NearlyTanh), x), "wrong", "PyLayer NearlyTanh")


def test_ties_and_long_sums_raise_no_alarm(paddle):
    relu = paddle.nn.functional.relu
    explains(
        irtool.audit(lambda x: (relu(x).detach() + (x - x.detach())).topk(30), paddle.randn([40])),
        "ok",
    )
    explains(irtool.audit(lambda x: (x * x).mean(), paddle.randn([1_500_000])), "ok")


def test_a_wrong_py_layer_is_named_with_its_line(models):
    report = irtool.audit(models.Activated(models.NearlyTanh), X)
    phrases = ["eager mode and to_static", "'first.weight'", "self.function.apply"]
    explains(report, "wrong", "the PyLayer NearlyTanh is wrong by itself", *phrases)
    assert "'second.weight'" not in str(report)


def test_a_zero_weight_hides_no_wrong_py_layer(paddle, models):
    for function, verdict in ((models.Tanh, "ok"), (models.NearlyTanh, "wrong")):
        layer = models.Activated(function)
        layer.second.weight.set_value(paddle.zeros([4, 2]))
        explains(irtool.audit(layer, X), verdict)


def test_a_branch_that_is_not_taken_is_named(models):
    explains(irtool.audit(models.rarely_sin, X), "ok", "do not reach all of pd_op.if")


def test_paddles_gradient_of_a_frozen_layer_norm_is_traced_to_its_kernel(paddle):
    nn = paddle.nn
    net = nn.Sequential(nn.Linear(3, 4), nn.LayerNorm(4), nn.Linear(4, 2))
    net[1].weight.set_value(paddle.rand([4]))
    explains(irtool.audit(net, X), "ok")
    net[1].weight.stop_gradient = True
    phrases = ["the sublayer '1' (LayerNorm)", "layer_norm_grad", "known fault"]
    explains(irtool.audit(net, X), "wrong", *phrases)


def test_lost_writes_are_named(models):
    phrases = ["eager mode: the gradient of 'x'", "to_static: the output", "h[0][1] = 10.0"]
    explains(irtool.audit(models.write_to_row, X), "wrong", *phrases)
    phrases = ["to_static: the output", "eager mode agrees", "add_()"]
    explains(irtool.audit(models.add_in_place, X), "wrong", *phrases)


def test_gradients_that_to_static_loses_in_a_loop_are_found(paddle, models):
    report = irtool.audit(models.Iterated(), X, paddle.to_tensor(3))
    explains(report, "wrong", "to_static: the gradient of 'linear.", "is missing", "loop")


def test_a_wrong_forward_kernel_is_named(paddle):
    """Paddle cuts the logarithm of a softmax at -64."""
    report = irtool.audit(paddle.nn.LogSoftmax(), np.array([[0, -100, 1]], np.float32))
    explains(report, "wrong", "the output 'out0'", "the result of pd_op.log_softmax")


def test_a_label_needs_a_gradient_only_if_one_is_asked_for(paddle):
    loss, label = paddle.nn.BCEWithLogitsLoss(), paddle.rand(X.shape)
    explains(irtool.audit(loss, X, label), "ok", "does not compute the gradient of 'label'")
    label.stop_gradient = False
    explains(irtool.audit(loss, X, label), "wrong", "the gradient of 'label' is missing")


def test_what_cannot_be_compared_is_unknown(paddle, models):
    explains(irtool.audit(models.through_numpy, X), "unknown", "cannot trace")
    explains(irtool.audit(paddle.sqrt, -abs(X) - 1), "unknown", "NaN")
    cancelled = irtool.audit(lambda x: paddle.nn.functional.layer_norm(x, [3]).sum(), X)
    explains(cancelled, "unknown", "lost in rounding")
    explains(irtool.audit(lambda x: x * 2, np.arange(3)), "unknown", "no gradient")
    explains(irtool.audit(paddle.nn.GRU(3, 4, 2, dropout=0.5), X[None]), "unknown", "random")
    with pytest.raises(IRError, match="needs data"):
        irtool.audit(paddle.sqrt, paddle.static.InputSpec([2]))
