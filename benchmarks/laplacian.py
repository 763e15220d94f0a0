"""A loss on a Laplacian in many dimensions: irtool's `laplacian` against folx.

u is a tanh network, the loss is mean((Δu + 1)²), and the work is its gradient by all parameters.
"""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np

import irtool
from benchmarks.derivatives import draw, forward, import_jax, loss_gradients, network
from benchmarks.measure import Row, Runner, fastest, race, require_agreement, runner
from irtool import Array

DIMENSIONS = 50
POINTS = 256
ROUNDS = 20


def _folx(x: Array, parameters: dict[str, Array]) -> Runner:
    jax = import_jax()
    import folx

    def loss(parameters: dict[str, Any], x: Any) -> Any:
        at_point = folx.forward_laplacian(lambda x: network(x, parameters, jax.numpy.tanh))
        return ((jax.vmap(at_point)(x).laplacian + 1) ** 2).mean()

    gradients = jax.jit(jax.grad(loss))
    arguments = jax.device_put((parameters, x))

    def run() -> list[Array]:
        found = gradients(*arguments)
        return [np.asarray(found[name]) for name in parameters]

    return run


def compare() -> Iterator[Row]:
    x, parameters = draw(POINTS, DIMENSIONS)
    program = irtool.apply(forward(parameters), "laplacian")
    names = [f"{name}@BACK" for name in parameters]
    ours = runner(loss_gradients(program, "u@LAPLACIAN", parameters), {"x": x}, names)
    theirs = _folx(x, parameters)
    require_agreement(ours, theirs, 1e-4)
    times = fastest(ROUNDS, ours, theirs, clock=time.process_time)
    work = f"gradients of a loss on a Laplacian, {DIMENSIONS} dimensions"
    yield race(work, times[0], "folx, jit", times[1], 1.8)
