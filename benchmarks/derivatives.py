"""A physics-informed loss: irtool's Taylor mode and nested `vjp` against JAX and PyTorch.

u is a tanh network, the loss is mean((u'''' + 1)²), and the work is its gradient by all parameters.
JAX nests `jvp`, which is its fastest way, and PyTorch nests `grad`.
Each contender gets one thread, and is timed by the CPU time that it takes.
"""

import os
import time
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

import irtool
from benchmarks.measure import Row, Runner, fastest, race, require_agreement, runner
from irtool import Array, Builder, DType, Program, TensorType, pd

WIDTHS = (64, 64, 64, 64, 1)
POINTS = (2048, 16384)
ORDER = 4
ROUNDS = 10
CLEAN_UP = "decompose,canonicalize,cse,dce"


def draw(points: int = POINTS[0], dimensions: int = 1) -> tuple[Array, dict[str, Array]]:
    """The points, and the weight and the bias of each layer."""
    random, parameters = np.random.default_rng(0), {}
    for index, (rows, columns) in enumerate(pairwise((dimensions, *WIDTHS))):
        parameters[f"w{index}"] = random.normal(0, rows**-0.5, (rows, columns))
        parameters[f"b{index}"] = random.normal(0, 0.1, columns)
    x = random.uniform(-1, 1, (points, dimensions)).astype(np.float32)
    return x, {name: array.astype(np.float32) for name, array in parameters.items()}


def network(x: Any, parameters: dict[str, Any], tanh: Any) -> Any:
    for index in range(len(WIDTHS)):
        x = (tanh(x) if index else x) @ parameters[f"w{index}"] + parameters[f"b{index}"]
    return x


def forward(parameters: dict[str, Array]) -> Program:
    program = Program()
    with Builder(program.block):
        x = program.add_input("x", TensorType([-1, len(parameters["w0"])], DType.float32))
        values = {name: program.add_parameter(name, array) for name, array in parameters.items()}
        u = network(x, values, pd.tanh)
    program.add_outputs({"u": u})
    return program


def loss_gradients(program: Program, derivative: str, parameters: dict[str, Array]) -> Program:
    with Builder(program.block):
        loss = pd.mean((program.outputs[derivative] + 1) ** 2)
    program.add_outputs({"loss": loss})
    gradients = f"vjp{{of=loss wrt={','.join(parameters)} seed=ones suffix=@BACK}}"
    return irtool.apply(program, f"{gradients},{CLEAN_UP}")


def by_taylor(parameters: dict[str, Array]) -> Program:
    program = irtool.apply(forward(parameters), f"taylor{{order={ORDER} wrt=x}}")
    return loss_gradients(program, f"u@D{ORDER}", parameters)


def by_nested_vjp(parameters: dict[str, Array]) -> Program:
    program, name = forward(parameters), "u"
    for order in range(1, ORDER + 1):
        program = irtool.apply(program, f"vjp{{of={name} wrt=x seed=ones suffix=@{order}}}")
        name = f"x@{order}"
    return loss_gradients(program, name, parameters)


def import_jax() -> Any:
    os.environ.update(JAX_PLATFORMS="cpu", NPROC="1")  # NPROC sizes XLA's thread pool
    import jax

    return jax


def _jax(x: Array, parameters: dict[str, Array]) -> Runner:
    jax = import_jax()

    def derivative(x: Any, parameters: dict[str, Any], order: int) -> Any:
        if order == 0:
            return network(x, parameters, jax.numpy.tanh)
        lower = partial(derivative, parameters=parameters, order=order - 1)
        return jax.jvp(lower, (x,), (jax.numpy.ones_like(x),))[1]

    def loss(parameters: dict[str, Any], x: Any) -> Any:
        return ((derivative(x, parameters, ORDER) + 1) ** 2).mean()

    gradients = jax.jit(jax.grad(loss))
    arguments = jax.device_put((parameters, x))

    def run() -> list[Array]:
        found = gradients(*arguments)
        return [np.asarray(found[name]) for name in parameters]

    return run


def _pytorch(x: Array, parameters: dict[str, Array]) -> Runner:
    import torch

    torch.set_num_threads(1)
    points = torch.tensor(x, requires_grad=True)
    tensors = {name: torch.tensor(array, requires_grad=True) for name, array in parameters.items()}

    def run() -> list[Array]:
        derivative = network(points, tensors, torch.tanh)
        for _ in range(ORDER):
            (derivative,) = torch.autograd.grad(derivative.sum(), points, create_graph=True)
        loss = ((derivative + 1) ** 2).mean()
        found = torch.autograd.grad(loss, list(tensors.values()), materialize_grads=True)
        return [gradient.numpy() for gradient in found]

    return run


def _at(points: int) -> Iterator[Row]:
    x, parameters = draw(points)
    names = [f"{name}@BACK" for name in parameters]
    taylor = runner(by_taylor(parameters), {"x": x, "x@TANGENT": np.ones_like(x)}, names)
    nested = runner(by_nested_vjp(parameters), {"x": x}, names)
    jax, pytorch = _jax(x, parameters), _pytorch(x, parameters)
    for contender in (taylor, nested, jax):
        require_agreement(contender, pytorch, 1e-4)
    times = fastest(ROUNDS, taylor, nested, jax, pytorch, clock=time.process_time)
    work = f"gradients of a loss on a fourth derivative, {points:,} points"
    yield race(f"{work}, by `taylor`", times[0], "JAX, nested `jvp`, jit", times[2], 2)
    yield race(f"{work}, by `vjp`", times[1], "PyTorch, eager", times[3], 1)


def compare() -> Iterator[Row]:
    for points in POINTS:
        yield from _at(points)
