"""Audits of calls: right code is `ok`, and each planted fault is named."""

import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import irtool
from irtool import IRError

pytestmark = pytest.mark.paddle

X = np.linspace(-1, 2, 15, dtype=np.float32).reshape(5, 3) ** 3 + np.float32(0.01)


def explains(report, verdict, *phrases):
    assert report.verdict == verdict, str(report)
    assert [phrase for phrase in phrases if phrase not in str(report)] == [], str(report)


def eager(target, *args, **options):
    return irtool.audit_layer(target, args, modes=["eager"], **options)


@pytest.fixture(params=[True, False], ids=["forked", "in this process"])
def anywhere(request, monkeypatch):
    """A GPU takes the second way."""
    if not request.param:
        monkeypatch.setattr(sys, "platform", "darwin")


def test_a_right_layer_is_ok_and_is_not_changed(paddle, models, anywhere):
    layer, x = models.Stateful(), paddle.to_tensor(X, stop_gradient=False)
    layer(paddle.to_tensor(X)).sum().backward()
    layer.norm.bias.clear_gradient(False)
    before = models.snapshot(layer)
    explains(irtool.audit(layer, x), "ok", "5 gradients")
    explains(eager(lambda x: layer(x).sum(), X), "ok", "4 gradients")
    assert models.snapshot(layer) == before
    assert x.grad is None


def test_tensors_in_a_closure_keep_their_history(paddle, anywhere):
    leaf = paddle.to_tensor(X, stop_gradient=False)
    computed = leaf * leaf
    explains(eager(lambda x: x * computed + x * leaf, X), "ok", "1 gradient ")
    assert leaf.grad is None
    computed.sum().backward()
    np.testing.assert_allclose(leaf.grad.numpy(), 2 * X)


RIGHT = {
    "operators": "(2 - h) * 0.1 / (h**2 + 1) + 2**h % 3 - h // 0.7 + h @ h.T @ h",
    "comparisons": "paddle.where((h > 0.5) | (h == h.sin()), h, -h)",
    "indexing": "h[1:, ::2].sum() + h[[0, 0, 2]].sum() * h[h > 0].sum() + h[..., None, -1].max()",
    "tensor bounds": "h[: paddle.to_tensor(2)].reshape([paddle.to_tensor(4), -1]).sin()",
    "views": "h.view([2, 10]).sin().T.contiguous().unfold(0, 2, 2) * h.as_strided([2], [3])",
    "in place": "h.clone().tanh_().clone().scale_(2.0).add_(h)",
    "casts": "h.astype('float64').exp().astype('float32').astype('bfloat16').astype('float32')",
    "float8": "h + h.detach().astype('float8_e4m3fn').astype('float32')",
    "complex": "paddle.fft.fft(paddle.complex(h, h * h)).abs()",
    "random": "F.dropout(h, 0.3) * paddle.rand(h.shape) + F.rrelu(h)",
    "ties": "(F.relu(h).detach() + (h - h.detach())).flatten().topk(18)[0]",
    "any order": "h.flatten().topk(13, sorted=False)[0] + h.topk(4, 0, False, False)[0].sum()",
    "any order, ties": "(h.detach().round() + (h - h.detach())).flatten().topk(9, sorted=False)[0]",
    "cancelling": "F.layer_norm(h, [4]).sum()",
    "sizes from data": "h.gather_nd((h > 0).nonzero()).mean() + h.astype('int64').unique().size",
    "decompositions": "paddle.linalg.svd(h)[1].sum() + paddle.linalg.eigh(h.T @ h)[0].sum()",
    "empty": "paddle.concat([h[:0], h]).sum() + h[:0].sum() + paddle.empty([3]).numel()",
    "mask": "F.softmax(h + paddle.triu(paddle.full([5, 4], float('-inf')), 1))",
}


@pytest.mark.parametrize("name", RIGHT)
def test_right_code_is_ok(paddle, name):
    linear, scope = paddle.nn.Linear(3, 4), {"paddle": paddle, "F": paddle.nn.functional}
    report = eager(lambda x: eval(RIGHT[name], scope | {"h": linear(x)}), X)
    explains(report, "ok")
    assert "taken as it is" not in str(report) or name == "decompositions"


def test_recurrent_layers_and_attention_are_ok(paddle):
    explains(irtool.audit(paddle.nn.LSTM(3, 4, 2), X[None]), "ok", "8 gradients")
    explains(irtool.audit(paddle.nn.TransformerEncoderLayer(3, 1, 8), X[None]), "ok")


def test_kinks_and_batch_norm_neither_raise_an_alarm_nor_hide_a_fault(paddle, models):
    x = paddle.randn([4, 16, 16, 16])
    explains(eager(models.Deep(models.Tanh), x), "ok")
    explains(eager(models.Deep(models.NearlyTanh), x), "wrong", "PyLayer NearlyTanh")


def test_a_long_sum_raises_no_alarm(paddle):
    explains(eager(lambda x: (x * x).mean(), paddle.randn([1_500_000])), "ok")


def test_a_wrong_py_layer_is_named_with_its_line_behind_a_zero_weight(paddle, models):
    layer = models.Activated(models.NearlyTanh)
    layer.second.weight.set_value(paddle.zeros([4, 2]))
    report = eager(layer, X)
    phrases = ["the PyLayer NearlyTanh is wrong by itself", "'first.weight'", "self.function.apply"]
    explains(report, "wrong", *phrases)
    assert [finding.op for finding in report.faults] == ["NearlyTanh"]
    explains(eager(layer, X, tolerance=0.1), "ok")


def test_a_py_layer_under_a_name_of_its_own_is_found(models):
    nearly = models.NearlyTanh.apply
    explains(eager(lambda x: nearly(x), X), "wrong", "PyLayer NearlyTanh")


def test_a_frozen_layer_norm_is_traced_to_its_kernel_and_reproduced(paddle, tmp_path):
    nn = paddle.nn
    net = nn.Sequential(nn.Linear(3, 4), nn.LayerNorm(4), nn.Linear(4, 2))
    net[1].weight.set_value(paddle.rand([4]))
    explains(eager(net, X), "ok")
    net[1].weight.stop_gradient = True
    report = eager(net, X)
    phrases = ["the sublayer '1' (LayerNorm) is wrong by itself", "layer_norm_grad", "known fault"]
    explains(report, "wrong", *phrases)
    np.testing.assert_array_equal(report.inputs["input"], X)
    report.save(tmp_path)
    script = (tmp_path / "reproduce.py").read_text()
    assert "irtool" not in script and "paddle._C_ops.layer_norm(" in script
    check = "; assert not np.allclose(actual, expected, atol=1e-3)"
    code = f"__file__ = {str(tmp_path / 'reproduce.py')!r}; exec(open(__file__).read()){check}"
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)


def test_lost_writes_are_named(models):
    phrases = ["eager mode: the gradient of", "to_static: the output", "h[0][1] = 10.0"]
    explains(irtool.audit(models.write_to_row, X), "wrong", *phrases)
    report = irtool.audit(models.add_in_place, X)
    explains(report, "wrong", "to_static: the output", "add_()")
    assert "eager mode:" not in str(report)


def test_a_write_through_a_view_is_wrong_only_if_it_changes_the_gradient(paddle):
    def shifted(x):
        h = x * 2
        h[0].add_(paddle.ones([3]))
        return h.clone().sin()

    def filled(x):
        rows = paddle.zeros([5, 3])
        rows[0].add_(x[1].sin())
        return rows + x

    explains(eager(shifted, X), "ok")
    explains(eager(filled, X), "wrong", "write through a view", "rows[0].add_")


def test_a_write_behind_autograds_back_is_found(paddle):
    linear = paddle.nn.Linear(3, 3)

    def forward(x):
        y = linear(x * linear.bias.exp())
        linear.weight.set_value(paddle.ones([3, 3]))
        return y

    explains(eager(forward, X), "wrong", "pd_op.linear", "a write to a tensor between")


def test_gradients_that_to_static_loses_in_a_loop_are_found(paddle, models):
    report = irtool.audit(models.Iterated(), X, paddle.to_tensor(3))
    explains(report, "wrong", "to_static: the gradient of 'linear.", "is missing", "loop")


def test_a_wrong_forward_kernel_is_named(paddle):
    """Paddle cuts the logarithm of a softmax at -64."""
    report = eager(paddle.nn.LogSoftmax(), np.array([[0, -100, 1]], np.float32))
    explains(report, "wrong", "the result of pd_op.log_softmax")


def test_a_label_needs_a_gradient_only_if_one_is_asked_for(paddle):
    loss, label = paddle.nn.BCEWithLogitsLoss(), paddle.rand(X.shape)
    explains(irtool.audit(loss, X, label), "ok")
    label.stop_gradient = False
    explains(eager(loss, X, label), "wrong", "gives 'label' no gradient")


def test_a_gradient_that_paddle_cuts_without_a_word_is_missing(paddle):
    linear = paddle.nn.Linear(3, 3)
    report = eager(lambda x: paddle.diag_embed(linear(x)).sin(), X)
    explains(report, "wrong", "pd_op.diag_embed gives its operand no gradient")
    explains(eager(lambda x: (h := linear(x)) * paddle.ones_like(h), X), "ok")


def test_a_hook_that_changes_a_gradient_is_named_behind_a_zero_gate(paddle):
    linear = paddle.nn.Linear(3, 3)

    def hooked(hook, gate):
        def forward(x):
            h = linear(x)
            h.register_hook(hook)
            return h * gate

        return eager(forward, X)

    explains(hooked(lambda g: None, 1), "ok")
    explains(hooked(lambda g: g + 0, 0), "ok")
    explains(hooked(lambda g: g * 2, 0), "wrong", "hook", "h.register_hook")
    linear.weight.register_hook(lambda g: g * 2)
    explains(eager(linear, X), "wrong", "'weight'", "hook")


@pytest.mark.paddle_since(
    3, 3, reason="Paddle 3.0 crashes by itself on the form that is not reentrant"
)
@pytest.mark.parametrize("reentrant", [True, False])
def test_recompute_is_seen_through(paddle, models, reentrant):
    from paddle.distributed.fleet.utils import recompute

    nn = paddle.nn
    first = nn.Linear(3, 3)

    def audit(block, **options):
        return eager(lambda x: recompute(block, first(x), use_reentrant=reentrant, **options), X)

    block = nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1D(8), nn.GELU(), nn.Linear(8, 2))
    explains(audit(block), "ok", "8 gradients")
    explains(audit(models.Activated(models.Tanh)), "ok")
    explains(audit(models.Activated(models.NearlyTanh)), "wrong", "NearlyTanh")
    noisy = nn.Sequential(nn.Linear(3, 8), nn.Dropout(), nn.Linear(8, 2))
    explains(audit(noisy), "ok")
    explains(audit(noisy, preserve_rng_state=False), "wrong")


def test_a_py_layer_that_reads_weights_is_judged_behind_a_zero_gate(paddle):
    first, scale = paddle.nn.Linear(3, 3), paddle.create_parameter([3], "float32")

    class Scaled(paddle.autograd.PyLayer):
        @staticmethod
        def forward(ctx, x):
            return x * scale

        @staticmethod
        def backward(ctx, g):
            return g * scale * 1.1

    for gate in (0, 1):
        explains(eager(lambda x, gate: Scaled.apply(first(x)) * gate, X, gate), "wrong", "Scaled")


def test_a_step_that_cannot_be_judged_is_open_though_irtool_chose_the_inputs(paddle):
    class Unrepeatable(paddle.autograd.PyLayer):
        @staticmethod
        def forward(ctx, x):
            return x * paddle.to_tensor(np.random.default_rng().normal(size=x.shape), x.dtype)

        @staticmethod
        def backward(ctx, g):
            return g

    explains(eager(Unrepeatable.apply, X), "unknown", "other results")


def test_a_gradient_that_only_to_static_gives_is_a_difference(paddle):
    class Net(paddle.nn.Layer):
        def __init__(self):
            super().__init__()
            self.gain, self.linear = self.create_parameter([1]), paddle.nn.Linear(3, 3)

        def forward(self, x):
            return self.linear(x) * self.gain.item()

    explains(irtool.audit(Net(), X), "wrong", "to_static: the gradient of 'gain'", "item()")


def test_derivatives_inside_the_loss_are_judged_to_their_order(paddle):
    def pinn(activation, order):
        net = paddle.nn.Sequential(paddle.nn.Linear(3, 4), activation, paddle.nn.Linear(4, 1))

        def forward(x):
            x.stop_gradient = False
            u = y = net(x)
            for _ in range(order):
                (y,) = paddle.grad(y[:, 0], x, create_graph=True)
            return (y + u).square().mean()

        return eager(forward, X)

    explains(pinn(paddle.nn.Tanh(), 3), "ok")
    explains(pinn(paddle.nn.Silu(), 1), "ok")
    explains(pinn(paddle.nn.Silu(), 2), "ok")


@pytest.mark.parametrize("keeps", [True, False])
def test_the_third_derivative_of_silu_is_wrong_only_if_its_result_is_freed(paddle, keeps):
    silu = paddle.nn.Silu()

    def second(x):
        outputs = [silu(x)]
        (slope,) = paddle.grad(outputs, x, create_graph=True)
        if not keeps:
            outputs.clear()
        return paddle.grad(slope, x, create_graph=True)[0]

    x, above, below = (
        paddle.to_tensor(v, "float64", stop_gradient=False) for v in (0.7, 0.701, 0.699)
    )
    difference = (second(above) - second(below)).item() / 0.002
    assert np.isclose(paddle.grad(second(x), x)[0].item(), difference, rtol=1e-4) == keeps
    report = eager(second, x)
    if keeps:
        explains(report, "ok")
    else:
        explains(report, "wrong", "pd_op.silu_triple_grad", "(Silu)", "keep the network's output")
        assert len(report.faults) == 1


def test_results_in_any_order_must_still_be_the_right_ones(paddle, plant):
    def with_other_indices(kernel, *arguments):
        values, indices = kernel(*arguments)
        return values, indices.flip(0)

    plant("pd_op.topk", with_other_indices)
    report = eager(lambda x: x.flatten().topk(9, sorted=False), X)
    explains(report, "wrong", "result 1 of pd_op.topk")


@pytest.mark.parametrize("way", ["recompute", "grad", "gated recompute"])
def test_a_hook_is_the_one_fault_where_its_change_cannot_be_followed(paddle, way):
    from paddle.distributed.fleet.utils import recompute

    class Hooked(paddle.nn.Layer):
        def forward(self, h):
            if not h.stop_gradient:
                h.register_hook(lambda gradient: gradient * 1.01)
            return h.tanh()

    net = paddle.nn.Sequential(paddle.nn.Linear(3, 4), Hooked(), paddle.nn.Linear(4, 1))

    def forward(x):
        x.stop_gradient = False
        if way == "grad":
            return paddle.grad(net(x), x, create_graph=True)[0]
        return recompute(net, x) * (0.0 if "gated" in way else 1.0)

    report = eager(forward, X)
    explains(report, "wrong", "a hook on the gradient", "'net.1' (Hooked) registers it")
    assert len(report.faults) == 1


def test_a_lost_write_is_named_though_paddle_lacks_its_higher_derivatives(paddle):
    linear = paddle.nn.Linear(3, 4)

    def forward(x):
        x.stop_gradient = False
        h = linear(x).tanh()
        copy = h * 1
        copy[0][..., 0] = h[1][..., 1] * 2
        (slope,) = paddle.grad(copy.tanh(), x, create_graph=True)
        return paddle.grad(slope, x, create_graph=True)[0]

    explains(eager(forward, X), "wrong", "autograd does not see this write through a view")


@pytest.mark.parametrize(("factor", "verdict"), [(3, "ok"), (3.03, "wrong")])
def test_a_small_error_shows_in_a_kernel_that_has_only_float32(paddle, factor, verdict):
    class Cube(paddle.autograd.PyLayer):
        @staticmethod
        def forward(ctx, x):
            ctx.x = x.numpy().astype(np.float32)
            return paddle.to_tensor(ctx.x**3)

        @staticmethod
        def backward(ctx, gradient):
            return gradient * paddle.to_tensor(factor * ctx.x**2)

    for seed in range(6):
        x = np.random.default_rng(seed).standard_normal((8, 16), np.float32)
        explains(eager(Cube.apply, paddle.to_tensor(x, stop_gradient=False), seed=seed), verdict)


def test_a_zero_gate_is_named_through_derivatives_inside_the_loss(paddle):
    linear, gate = paddle.nn.Linear(3, 3), paddle.zeros([1])

    def forward(x):
        x.stop_gradient = False
        return paddle.grad(x * x + gate * linear(x).tanh(), x, create_graph=True)[0].square()

    report = eager(forward, X)
    explains(report, "ok", "a gradient of zeros, from pd_op.multiply here")
    assert str(report).count("a gradient of zeros") == 1


def test_the_first_nan_is_named_with_a_remedy(paddle):
    linear = paddle.nn.Linear(3, 3)
    report = eager(lambda x: (linear(x) - 100).log().sum(), X)
    explains(report, "unknown", "pd_op.log is the first op that makes a NaN", "log_softmax")
    report = eager(lambda x: ((h := linear(x)) - h).square().sum().sqrt(), X)
    explains(report, "wrong", "pd_op.sqrt_grad is the first op that makes an infinity")
    report = eager(lambda x: paddle.nn.functional.softmax(linear(x) - float("inf")).sum(), X)
    assert not report or "NaN" not in str(report)
    explains(eager(linear, X * np.float32("nan")), "unknown", "'input' holds a NaN")


def test_the_line_that_cuts_a_weight_off_is_named(paddle):
    a, b = paddle.nn.Linear(3, 3), paddle.nn.Linear(3, 3)

    def flagged(x):
        h = a(x)
        h.stop_gradient = True
        return b(h)

    def unwatched(x):
        with paddle.no_grad():
            h = a(x)
        return b(h)

    cases = {
        "h.stop_gradient = True": flagged,
        "no_grad around pd_op.": unwatched,
        "reading a tensor into Python": lambda x: b(x) * a(x).sum().item(),
        "pd_op.argmax, which has no": lambda x: b(x) * a(x).argmax().astype("float32"),
        "a gradient of zeros, from pd_op.relu": lambda x: b(paddle.nn.ReLU()(a(x) - 100)),
    }
    for phrase, forward in cases.items():
        explains(eager(forward, X), "ok", "'a.weight'", phrase)


def test_what_cannot_be_shown_is_unknown(paddle, models):
    explains(eager(models.through_numpy, X), "unknown", "no gradient")
    explains(eager(lambda x: x * 2, np.arange(3)), "unknown", "no gradient")
    explains(eager(lambda x: x.reshape([7]), X), "unknown", "eager mode fails", "x.reshape([7])")
    with pytest.raises(IRError, match="needs data"):
        irtool.audit(paddle.sqrt, paddle.static.InputSpec([2]))
    with pytest.raises(IRError, match="modes"):
        irtool.audit_layer(paddle.sqrt, [X], modes=["static"])


def test_an_op_that_escapes_leaves_the_verdict_open(paddle):
    from concurrent.futures import ThreadPoolExecutor

    linear = paddle.nn.Linear(3, 3)

    def forward(x):
        with ThreadPoolExecutor() as pool:
            return pool.submit(paddle.tanh, linear(x)).result() * 2

    explains(eager(forward, X), "unknown", "not recorded")


def test_no_crash_or_hang_reaches_the_caller(paddle, monkeypatch):
    from irtool.tools.check.eager import static

    class Crashing(paddle.autograd.PyLayer):
        @staticmethod
        def forward(ctx, x):
            return x * 2

        @staticmethod
        def backward(ctx, g):
            os.kill(os.getpid(), signal.SIGSEGV)

    def hanging(x):
        if not paddle.in_dynamic_mode():
            time.sleep(1000)
        return x * 2

    explains(eager(Crashing.apply, X), "unknown", "Segmentation fault", "PyLayer Crashing")
    monkeypatch.setattr(static, "_LEAST_SECONDS", 1)
    explains(irtool.audit(hanging, X), "ok", "to_static was not checked", "did not end")


def test_a_decorated_layer_that_cannot_be_traced_is_not_ok(paddle, models):
    decorated = paddle.jit.to_static(lambda x: x.view([15]) * 2, full_graph=True)
    explains(irtool.audit(decorated, X), "unknown", "to_static")


def test_tf32_widens_the_bound_of_products_only(paddle, monkeypatch, plant):
    """A stand-in for a GPU, whose kernels keep 10 bits."""
    from irtool.tools.check.eager import subject

    def coarse(kernel, *args):
        y = kernel(*args)
        return y + (y.astype("float16").astype("float32") - y).detach()

    plant("pd_op.matmul", coarse)
    plant("pd_op.sin", coarse)
    explains(eager(lambda x: x @ x.T, X), "wrong", "the result of pd_op.matmul")
    monkeypatch.setattr(subject, "_has_tf32", lambda: True)
    for name in ("get_cudnn_switch", "get_cublas_switch"):
        monkeypatch.setattr(paddle.base.core, name, lambda: True, raising=False)
    explains(eager(lambda x: x @ x.T, X), "ok")
    explains(eager(paddle.sin, X), "wrong", "pd_op.sin")


def test_fused_dropout_is_judged_with_its_own_mask(paddle):
    """A stand-in for the GPU's kernel, which draws inside the op and keeps no mask."""

    def fused(scale):
        class Fused(paddle.autograd.PyLayer):
            @staticmethod
            def forward(ctx, x):
                ctx.state = paddle.get_rng_state()
                return x * (paddle.rand(x.shape) > 0.5).astype(x.dtype) * 2

            @staticmethod
            def backward(ctx, g):
                paddle.set_rng_state(ctx.state)
                return g * (paddle.rand(g.shape) > 0.5).astype(g.dtype) * scale

        return eager(Fused.apply, X)

    explains(fused(2), "ok")
    explains(fused(1), "wrong", "Fused")


@pytest.mark.parametrize("view", [lambda x: x.T, lambda x: x[1]], ids=["transposed", "a row"])
def test_a_window_on_the_memory_behind_a_view_is_neither_judged_nor_recorded(view):
    def window(x):
        return view(x).as_strided([3], [1])

    explains(eager(window, X), "unknown", "the memory behind a view")
    with pytest.raises(IRError, match="the memory behind a view"):
        irtool.record(window, X)


def test_a_tensor_that_is_resized_in_place_does_not_stop_the_audit():
    import paddle

    class Resizing(paddle.nn.Linear):
        def forward(self, x):
            return super().forward(x) * (x * 1).resize_([2, 2]).sum()

    explains(eager(Resizing(3, 2), paddle.to_tensor(X)), "ok", "pd_op.set_ is taken as it is")
