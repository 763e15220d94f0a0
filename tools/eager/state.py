"""Running the user's code and leaving no mark: on its layers, its tensors or the generators."""

import random
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import paddle

from irtool.ir import Array
from irtool.tools.backends.paddle.bridge import from_bits, to_bits
from irtool.tools.eager.calls import Tensor


def to_array(tensor: Tensor) -> Array:
    """A read-only copy."""
    if tensor.is_selected_rows():  # the gradient of a sparse embedding
        rows = tensor.value().get_selected_rows()
        values = np.array(rows.get_tensor())
        array = np.zeros([rows.height(), *values.shape[1:]], values.dtype)
        np.add.at(array, rows.rows(), values)
    else:
        array = from_bits(np.ascontiguousarray(tensor.numpy()).reshape(tensor.shape))
    array.setflags(write=False)
    return array


def to_tensor(array: Array) -> Tensor:
    return paddle.to_tensor(to_bits(array))


@contextmanager
def generators_kept() -> Iterator[None]:
    """So every run inside such a block starts from the same state, and draws the same numbers."""
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        for device in {"cpu", paddle.get_device()}:
            stack.callback(paddle.set_rng_state, paddle.get_rng_state(device), device)
        yield


@contextmanager
def attributes_kept(layers: Iterable[Any]) -> Iterator[None]:
    """Undo assignments to the layers' attributes, and changes to the containers that those hold."""
    containers: list[Any] = []
    for layer in layers:
        held = [value for value in vars(layer).values() if isinstance(value, dict | list | set)]
        containers += [vars(layer), *held]
    copies = [container.copy() for container in containers]
    try:
        yield
    finally:
        for container, copy in zip(containers, copies):
            container.clear()
            (container.extend if isinstance(container, list) else container.update)(copy)


@contextmanager
def tensors_kept(tensors: Sequence[tuple[Tensor, Array]]) -> Iterator[None]:
    """Each tensor comes with its present data. Inside the block it starts with no gradient."""
    leaves = [tensor for tensor, _ in tensors if tensor.is_leaf]
    gradients = [None if tensor.grad is None else _copy(tensor.grad) for tensor in leaves]
    for tensor in leaves:
        tensor.clear_gradient(False)
    try:
        yield
    finally:
        for tensor, gradient in zip(leaves, gradients):
            tensor.clear_gradient(False)
            if gradient is not None:
                tensor.grad = gradient
        for tensor, data in tensors:
            if not np.array_equal(to_array(tensor), data):
                tensor.set_value(to_tensor(data))


def _copy(tensor: Tensor) -> Tensor:
    return to_tensor(to_array(tensor))


@contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Set an attribute for the length of a block."""
    own = vars(owner).get(name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if own is None:
            delattr(owner, name)
        else:
            setattr(owner, name, own)


@contextmanager
def decorators_ignored() -> Iterator[None]:
    """Functions that are decorated with `to_static` run as they were written."""

    def call_plainly(function: Any, *args: Any, **kwargs: Any) -> Any:
        return function.dygraph_function(*args, **kwargs)

    with replaced(paddle.jit.dy2static.program_translator.StaticFunction, "__call__", call_plainly):
        yield
