"""Steps of training through `to_layer`, against the same steps in Paddle's eager mode.

The networks have four hidden layers of 64, on tanh. The second derivative is taken at 2,048 points,
and the small step has a batch of 16.
"""

import time
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import paddle

import irtool
from benchmarks.measure import Row, Runner, fastest, race, require_agreement

ROUNDS = 20
METHODS = [  # each with its pipeline, the output that is the second derivative, and the target
    ("laplacian", "laplacian{wrt=x}", "out0@LAPLACIAN", 1.5),
    ("taylor", "taylor{wrt=x}", "out0@D2", 1.5),
    ("vjp", "vjp{wrt=x seed=ones},vjp{of=x@GRAD wrt=x seed=ones}", "x@GRAD2", None),
]


def _mlp(inputs: int, width: int, depth: int) -> Any:
    sizes = [inputs, *[width] * depth]
    hidden = ((paddle.nn.Linear(m, n), paddle.nn.Tanh()) for m, n in pairwise(sizes))
    layers = [layer for pair in hidden for layer in pair]
    return paddle.nn.Sequential(*layers, paddle.nn.Linear(width, 1))


def _row(
    work: str,
    net: Any,
    ours: Callable[[], Any],
    peer: str,
    theirs: Callable[[], Any],
    least: float | None,
) -> Row:
    """`ours` and `theirs` give the loss. A step also has the backward pass and the optimizer's."""
    optimizer = paddle.optimizer.SGD(1e-4, parameters=net.parameters())

    def gradients(loss: Callable[[], Any]) -> Runner:
        def run() -> list[Any]:
            optimizer.clear_grad()
            loss().backward()
            return [w.grad.numpy() for w in net.parameters() if w.ndim == 2]

        return run

    def step(loss: Callable[[], Any]) -> Callable[[], None]:
        def run() -> None:
            optimizer.clear_grad()
            loss().backward()
            optimizer.step()

        return run

    require_agreement(gradients(ours), gradients(theirs), 1e-3)
    times = fastest(ROUNDS, step(ours), step(theirs), clock=time.process_time)
    return race(work, times[0], peer, times[1], least)


def _second_derivative(method: str, pipeline: str, name: str, least: float | None) -> Row:
    net, x = _mlp(1, 64, 4), paddle.linspace(-1, 1, 2048).reshape([-1, 1])
    program = irtool.capture(net, paddle.static.InputSpec([None, 1], name="x"))
    layer = irtool.to_layer(irtool.apply(program, pipeline))
    inputs = [x, paddle.ones_like(x)] if method == "taylor" else [x]

    def ours() -> Any:
        return ((layer(*inputs)[name] + 1) ** 2).mean()

    def theirs() -> Any:
        points = x.detach()
        points.stop_gradient = False
        (first,) = paddle.grad(net(points), points, create_graph=True)
        (second,) = paddle.grad(first, points, create_graph=True)
        return ((second + 1) ** 2).mean()

    work = f"a step through `to_layer`, loss on a second derivative by `{method}`"
    return _row(work, net, ours, "`paddle.grad`", theirs, least)


def _small_network() -> Row:
    net, x = _mlp(8, 64, 4), paddle.randn([16, 8])
    layer = irtool.to_layer(irtool.capture(net, paddle.static.InputSpec([None, 8], name="x")))

    def ours() -> Any:
        return (layer(x)["out0"] ** 2).mean()

    def theirs() -> Any:
        return (net(x) ** 2).mean()

    return _row("a step of a small MLP through `to_layer`", net, ours, "eager mode", theirs, 0.5)


def compare() -> Iterator[Row]:
    was_static = not paddle.in_dynamic_mode()
    paddle.disable_static()
    paddle.seed(0)
    try:
        rows = [*(_second_derivative(*method) for method in METHODS), _small_network()]
    finally:
        if was_static:
            paddle.enable_static()
    yield from rows
