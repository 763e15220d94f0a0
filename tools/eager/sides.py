"""What Paddle computes for a call, in eager mode and under `to_static`."""

import warnings
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import attrs
import numpy as np
import paddle

from irtool.ir import Array
from irtool.ir.core.program import Program
from irtool.tools.eager.calls import Call, Tensor
from irtool.tools.eager.executor import ops_in_order
from irtool.tools.eager.state import (
    attributes_kept,
    decorators_ignored,
    generators_kept,
    tensors_kept,
    to_array,
    to_tensor,
)
from irtool.tools.eager.tracing import StaticCall, explained
from irtool.tools.numerics.alignment import is_random
from irtool.tools.numerics.compare import is_inexact

EAGER, STATIC = "eager mode", "to_static"


@attrs.frozen
class Results:
    outputs: dict[str, Array]
    updates: dict[str, Array]  # the weights that the call changed
    gradients: dict[str, Array]  # by input or weight; one that is missing is left out
    next_draw: float  # equal for two runs if they drew equally many random numbers
    warnings: Sequence[str] = ()


def cotangent(name: str, shape: Sequence[int], dtype: Any) -> Array:
    """The same random seed for every side. Ones would hide, say, any error behind a softmax."""
    generator = np.random.default_rng(zlib.crc32(name.encode()))
    real, imaginary = generator.standard_normal((2, *shape))
    return np.array(real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def next_draw() -> float:
    return float(paddle.rand([], "float64"))


def run_eagerly(call: Call, program: Program) -> Results:
    with decorators_ignored(), explained(f"{EAGER} failed"):
        return _run(call, program, lambda tensors: call.invoke(call.target, tensors))


def run_statically(call: Call, program: Program) -> Results:
    static = StaticCall(call)

    def forward(tensors: list[Tensor]) -> dict[str, Tensor]:
        layer = call.target
        if isinstance(layer, paddle.nn.Layer) and (
            layer._forward_pre_hooks or layer._forward_post_hooks
        ):  # the hooks of a decorated layer stay in eager mode
            layer.forward = paddle.jit.to_static(layer.forward, full_graph=True)
            return call.invoke(layer, tensors)
        results = paddle.utils.flatten(static.function(tensors))
        return dict(zip(static.output_names, results, strict=True))

    # The order of ops is Paddle's own, unless that would change the random numbers.
    order = ops_in_order() if any(map(is_random, program.walk())) else nullcontext()
    with order, explained(f"{STATIC} failed"):
        return _run(call, program, forward)


@contextmanager
def without_effects(call: Call, program: Program) -> Iterator[list[warnings.WarningMessage]]:
    """A block in which the captured call may be run. Gives the warnings, which are not shown."""
    weights = [(tensor, program.weights[name]) for name, tensor in program.weights.tensors.items()]
    layers = call.layers().values()
    buffers = {id(buffer) for layer in layers for buffer in layer._buffers.values()}
    computed = [tensor for tensor, _ in weights if not tensor.is_leaf and id(tensor) not in buffers]
    with (
        attributes_kept(layers),
        tensors_kept(weights),
        _stopped(computed),
        generators_kept(),
        paddle.enable_grad(),
        warnings.catch_warnings(record=True) as caught,
    ):
        warnings.simplefilter("always")
        yield caught


@contextmanager
def _stopped(tensors: Sequence[Tensor]) -> Iterator[None]:
    """Keep the backward pass out of the history of tensors that were computed before the call."""
    flags = [tensor.stop_gradient for tensor in tensors]
    for tensor in tensors:
        tensor.stop_gradient = True
    try:
        yield
    finally:
        for tensor, flag in zip(tensors, flags):
            tensor.stop_gradient = flag


def fresh(tensor: Tensor) -> Tensor:
    """A copy that has no history, and the same `stop_gradient`."""
    copy = tensor.detach().clone()
    copy.stop_gradient = tensor.stop_gradient
    return copy


def _run(
    call: Call, program: Program, forward: Callable[[list[Tensor]], dict[str, Tensor]]
) -> Results:
    weights = program.weights.tensors
    leaves = {name: fresh(tensor) for name, tensor in call.inputs.items()}
    # `self.buffer = value` is a write when it is traced, but makes a new tensor in eager mode.
    homes = {
        id(tensor): (layer._buffers, key)
        for layer in call.layers().values()
        for key, tensor in layer._buffers.items()
    }

    def present(tensor: Tensor) -> Tensor:
        buffers, key = homes.get(id(tensor), ({}, None))
        return buffers[key] if isinstance(buffers.get(key), paddle.Tensor) else tensor

    with without_effects(call, program) as caught:
        results = forward([leaf.clone() for leaf in leaves.values()])  # a leaf cannot be written
        drawn = next_draw()
        outputs = {name: to_array(tensor) for name, tensor in results.items()}
        updates = {
            name: data
            for name, tensor in weights.items()
            if not np.array_equal(data := to_array(present(tensor)), program.weights[name])
        }
        seeded = [
            name
            for name, data in outputs.items()
            if is_inexact(data) and not results[name].stop_gradient
        ]
        if seeded:
            seeds = [cotangent(name, outputs[name].shape, outputs[name].dtype) for name in seeded]
            paddle.autograd.backward(
                [results[name].clone() for name in seeded], list(map(to_tensor, seeds))
            )
        gradients = {
            name: to_array(tensor.grad)
            for name, tensor in (leaves | weights).items()
            if not tensor.stop_gradient and tensor.is_leaf and tensor.grad is not None
        }
    return Results(outputs, updates, gradients, drawn, [str(found.message) for found in caught])
