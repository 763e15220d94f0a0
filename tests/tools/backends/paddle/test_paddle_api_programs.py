"""Programs that Paddle's Python API builds, with their backward passes, against its executor."""

import warnings

import numpy as np
import pytest

import irtool

pytestmark = pytest.mark.paddle

X = np.random.default_rng(0).normal(size=(3, 4))
IDS = np.array([0, 0, 2])

DIFFERENTIABLE = {
    "cummin": lambda p, x, i: p.cummin(x)[0],
    "mode": lambda p, x, i: p.mode(x, axis=0, keepdim=True)[0],
    "median": lambda p, x, i: p.median(x, axis=0, mode="min")[0],
    "nanmedian": lambda p, x, i: p.nanmedian(x, axis=[0, 1], keepdim=True),
    "nansum": lambda p, x, i: p.nansum(x, axis=0),
    "renorm": lambda p, x, i: p.renorm(x, 3.0, -1, 1.0),
    "multiplex": lambda p, x, i: p.multiplex(
        [x.cast("float32") * n for n in (1, 2, 3)], i.reshape([3, 1]).cast("int32")
    ).cast("float64"),
    "segment_mean": lambda p, x, i: p.geometric.segment_mean(x, i),
    "segment_min": lambda p, x, i: p.geometric.segment_min(x, i),
    "send_u_recv": lambda p, x, i: p.geometric.send_u_recv(x, i, 2 - i, "sum", out_size=5),
    "send_ue_recv": lambda p, x, i: p.geometric.send_ue_recv(x, x + 9, i, 2 - i, "div", "mean"),
    "send_uv": lambda p, x, i: p.geometric.send_uv(x, x * x, i, 2 - i, "mul"),
    "rrelu": lambda p, x, i: p.nn.functional.rrelu(x, 0.125, 0.5, training=False),
}
OTHERS = {
    "bucketize": lambda p, x, i: p.bucketize(x, p.sort(x[0]), right=True),
    "histogram": lambda p, x, i: p.histogram(x, 5, weight=x * x, density=True),
    "logspace": lambda p, x, i: p.logspace(-1, 2, 4, 3.0),
    "range": lambda p, x, i: p.range(1, 0, -0.25),
    "triu_indices": lambda p, x, i: p.triu_indices(4, 3, -1),
    "unique": lambda p, x, i: p.unique(p.sign(x), return_counts=True, axis=1)[1],
    "unique_consecutive": lambda p, x, i: p.unique_consecutive(p.sign(x), True, axis=1)[1],
}


@pytest.fixture
def paddle():
    import paddle

    paddle.enable_static()
    static = paddle.static
    with (
        static.program_guard(static.Program(), static.Program()),
        static.scope_guard(static.Scope()),
    ):
        yield paddle
    paddle.disable_static()


def read(paddle):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).* is written as ", irtool.IRWarning)
        return irtool.from_paddle(paddle.static.default_main_program())


@pytest.mark.parametrize("name", [*DIFFERENTIABLE, *OTHERS])
def test_values_and_gradients(paddle, name):
    if name == "range" and not hasattr(paddle, name):
        pytest.skip("it came with Paddle 3.2")
    x, ids = paddle.static.data("x", [3, 4], "float64"), paddle.static.data("ids", [3], "int64")
    x.stop_gradient = False
    outputs = [(DIFFERENTIABLE | OTHERS)[name](paddle, x, ids)]
    if name in DIFFERENTIABLE:
        outputs += paddle.static.gradients(paddle.sin(outputs[0]), x)
    for position, value in enumerate(outputs):
        paddle._pir_ops.fetch(value, f"y{position}", position)
    ours = irtool.run(read(paddle), {"x": X, "ids": IDS})
    theirs = paddle.static.Executor().run(feed={"x": X, "ids": IDS}, fetch_list=outputs)
    for found, expected in zip(ours.values(), theirs, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-12, strict=True)


@pytest.mark.parametrize(
    "name", ["Adadelta", "Adagrad", "Adamax", "ASGD", "Lamb", "NAdam", "RAdam", "RMSProp", "Rprop"]
)
def test_training_follows_paddle(paddle, name):
    feed = {"x": X.astype("float32")}
    loss = paddle.mean(paddle.nn.Linear(4, 2)(paddle.static.data("x", [3, 4])) ** 2)
    getattr(paddle.optimizer, name)(learning_rate=0.03125).minimize(loss)
    paddle._pir_ops.fetch(loss, "loss", 0)
    executor = paddle.static.Executor()
    executor.run(paddle.static.default_startup_program())
    step = irtool.apply(read(paddle), "functionalize")
    for _ in range(8):
        outputs = irtool.run(step, feed)
        for weight in step.weights:
            step.weights[weight] = outputs.get(f"{weight}@UPDATED", step.weights[weight])
        (expected,) = executor.run(feed=dict(feed), fetch_list=[loss])
        np.testing.assert_allclose(outputs["loss"], expected, rtol=1e-4)
