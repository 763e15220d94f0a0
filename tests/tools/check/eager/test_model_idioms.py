"""What the code of detectors, segmenters and classifiers does."""

import numpy as np
import pytest

import irtool

pytestmark = pytest.mark.paddle

X = np.linspace(-1, 2, 15, dtype=np.float32).reshape(5, 3) ** 3 + np.float32(0.01)


def audited(target, *args):
    return irtool.audit_layer(target, args, modes=["eager"])


def assert_all_is_judged(report):
    assert report.verdict == "ok", str(report)
    assert "taken as it is" not in str(report)


def test_adaptive_pooling_of_a_temporary_keeps_its_history(paddle):
    pool = paddle.nn.functional.adaptive_avg_pool1d
    assert_all_is_judged(audited(lambda x: pool(x.sin().unsqueeze(0), 1), X))


def test_an_old_op_is_judged_as_its_successor(paddle, plant):
    def descending(x):
        return paddle._legacy_C_ops.argsort(x, "axis", 0, "descending", True)[0]

    assert_all_is_judged(audited(descending, X))
    plant("legacy.argsort", lambda kernel, x, *args: kernel(x * 1.01, *args))
    assert audited(descending, X).verdict == "wrong"


def test_sampling_by_a_permutation(paddle):
    def sampled(x):
        return x.gather(paddle.randperm(x[:, 0].numel(), "int32")[:2])

    assert_all_is_judged(audited(sampled, X))


def test_no_gradient_is_volunteered_for_what_only_picks_a_mask(paddle):
    """The gradient of `prod` is NaN at the area of an empty box."""
    linear = paddle.nn.Linear(3, 1)

    def masked(boxes):
        return linear(boxes) * (boxes.clip(min=0).prod(1, keepdim=True) > 0).astype("float32")

    assert_all_is_judged(audited(masked, X))
    report = audited(lambda boxes: linear(boxes) * boxes.clip(min=0).prod(1, keepdim=True), X)
    assert [fault.op for fault in report.faults] == ["pd_op.prod_grad"]


def test_a_write_through_a_view_is_judged_behind_a_zero_gate(paddle):
    def shifted(x):
        h = x * 2
        h[0].add_(paddle.ones([3]))
        h[1].add_(paddle.ones([3]))
        return h * 0 + x

    def overwritten(x):
        h = x * 2
        h[0][1] = x[1, 1].sin()
        return h * 0 + x

    assert_all_is_judged(audited(shifted, X))
    (fault,) = audited(overwritten, X).faults
    assert "write through a view" in fault.message and "h[0][1] =" in str(fault)


def test_a_tensor_may_stand_for_an_attribute(paddle):
    def focal(x):
        """Paddle passes gamma to `pow` as a tensor."""
        loss, label = paddle.nn.functional.sigmoid_focal_loss, (x > 0).astype("float32")
        return loss(x, label, gamma=2.0) + loss(x, label, gamma=3.0)

    assert_all_is_judged(audited(focal, X))


def test_losses_of_rank_0_and_1_add_up(paddle):
    def total(x):
        return paddle.add_n([x.sin().sum(), x.cos().sum().reshape([1]), x.mean()])

    assert_all_is_judged(audited(total, X))


def test_batch_norm_of_two_close_samples(paddle, plant):
    """As after global pooling. The mean is far larger than the deviation."""
    random = np.random.default_rng(0)
    x = (random.uniform(1, 2, 512) + random.normal(0, 1e-3, (2, 512))).astype(np.float32)
    assert_all_is_judged(audited(paddle.nn.BatchNorm1D(512), x))
    plant("pd_op.batch_norm", lambda kernel, x, *args: kernel(x * 1.01, *args))
    assert audited(paddle.nn.BatchNorm1D(512), x).verdict == "wrong"


def test_a_label_that_depends_on_the_weights_gets_its_remedy(paddle):
    """As the overlap of the predicted box does in YOLOX."""
    linear, loss = paddle.nn.Linear(3, 2), paddle.nn.functional.binary_cross_entropy
    (fault,) = audited(lambda x: loss(*linear(x).sigmoid().unbind(1)), X).faults
    assert fault.reason == "missing-gradient" and "detach the label" in str(fault)


def test_binary_losses_of_confident_predictions(paddle, plant):
    """A detector starts with nearly all of its scores close to 0."""
    logits = np.linspace(-20, 15, 200, dtype=np.float32)
    functional = paddle.nn.functional

    def losses(x):
        label = (x > 0).astype("float32")
        from_logits = functional.binary_cross_entropy_with_logits(x, label, reduction="none")
        return from_logits, functional.binary_cross_entropy(x.sigmoid(), label, reduction="none")

    assert_all_is_judged(audited(losses, logits))
    for name in ("pd_op.bce_loss", "pd_op.sigmoid_cross_entropy_with_logits"):
        plant(name, lambda kernel, *args: kernel(*args) * 1.001)
    assert {fault.op for fault in audited(losses, logits).faults} >= {
        "pd_op.bce_loss",
        "pd_op.sigmoid_cross_entropy_with_logits",
    }
