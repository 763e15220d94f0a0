"""Running the user's code and leaving no mark: on its layers, its tensors or the generators."""

import argparse
import random
import types
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import paddle

from irtool.ir import Array, DType
from irtool.tools.backends.paddle.bridge import from_bits, to_bits
from irtool.tools.eager.calls import HOLDERS, Tensor, is_the_users

_RECORDS = (*HOLDERS, types.SimpleNamespace, argparse.Namespace)
_ABSENT = object()


def to_array(tensor: Tensor) -> Array:
    """A read-only copy."""
    if tensor.is_selected_rows():  # the gradient of a sparse embedding
        rows = tensor.value().get_selected_rows()
        values = np.array(rows.get_tensor())
        array = np.zeros([rows.height(), *values.shape[1:]], values.dtype)
        np.add.at(array, rows.rows(), values)
    else:
        dense = tensor.to_dense() if tensor.is_sparse() else tensor
        array = from_bits(np.ascontiguousarray(dense.numpy()).reshape(tensor.shape))
        if array.dtype == np.int8:  # which is also Paddle's NumPy form of float8
            array = array.view(DType[tensor.dtype.name.lower()].numpy)
    array.setflags(write=False)
    return array


def to_tensor(array: Array) -> Tensor:
    if array.dtype.name.startswith("float8"):
        return paddle.to_tensor(array.astype(np.float32)).astype(array.dtype.name)
    return paddle.to_tensor(to_bits(array))


def generator_states(with_python: bool = True) -> Callable[[], None]:
    """A function that brings the generators back to their present states.

    On a GPU, fused dropout and flash attention take their seed and offset from Paddle's too.
    """
    on_cpu = paddle.base.core.default_cpu_generator()
    states: list[tuple[Callable[[Any], object], Any]] = [
        (on_cpu.set_state, on_cpu.get_state()),
        (paddle.set_rng_state, paddle.get_rng_state()),  # of the present device
    ]
    if with_python:
        states += [
            (random.setstate, random.getstate()),
            (np.random.set_state, np.random.get_state()),
        ]

    def restore() -> None:
        for set_state, state in states:
            set_state(state)

    return restore


@contextmanager
def generators_kept() -> Iterator[None]:
    """So every run inside such a block starts from the same state, and draws the same numbers."""
    restore = generator_states()
    try:
        yield
    finally:
        restore()


@contextmanager
def left_as_found(holders: Collection[Any]) -> Iterator[list[Tensor]]:
    """Undo all that happens to some layers, optimizers and tensors, and to the generators.

    Gives the tensors among them and in them. No gradient enters the history of those.
    """
    tensors = tensors_of(holders)
    with ExitStack() as stack:
        stack.enter_context(attributes_kept(holders))
        stack.enter_context(tensors_kept(tensors))
        stack.enter_context(generators_kept())
        for tensor in tensors:
            if not tensor.is_leaf:
                tensor.stop_gradient = True
        yield tensors


@contextmanager
def attributes_kept(layers: Iterable[Any]) -> Iterator[None]:
    """Undo changes to the layers' attributes, and to the containers, objects, NumPy arrays and
    generators that those hold at any depth. Tensors are left to `tensors_kept`.
    """
    with ExitStack() as stack:
        for held in _reachable(layers):
            for restore in _restorers(held):
                stack.callback(restore)
        yield


def tensors_of(layers: Iterable[Any]) -> list[Tensor]:
    """The parameters and buffers, and the other tensors that attributes hold at any depth."""
    tensors = (held for held in _reachable(layers) if isinstance(held, paddle.Tensor))
    return [tensor for tensor in tensors if tensor._is_initialized()]


def _reachable(roots: Iterable[Any]) -> list[Any]:
    found: dict[int, Any] = {}
    pending = list(roots)
    while pending:
        held = pending.pop()
        if id(held) in found:
            continue
        found[id(held)] = held
        if isinstance(held, dict):
            pending += dict.values(held)
        elif isinstance(held, list | tuple | set | frozenset | deque):
            pending += held
        if _is_record(held):
            pending += [getattr(held, "__dict__", None), *_slot_values(held).values()]
    return list(found.values())


def _is_record(held: Any) -> bool:
    """Are its attributes part of the state of a layer that holds it?"""
    return isinstance(held, _RECORDS) or is_the_users(held)


def _slot_values(held: Any) -> dict[str, Any]:
    members = (item for cls in type(held).__mro__ for item in vars(cls).items())
    names = [name for name, kind in members if isinstance(kind, types.MemberDescriptorType)]
    return {name: getattr(held, name, _ABSENT) for name in names}


def _restorers(held: Any) -> Iterator[Callable[[], object]]:
    """Functions that bring the object itself back to its present state."""
    if isinstance(held, dict | list | set | deque):
        yield partial(_refill, held, _items(held))
    elif isinstance(held, np.ndarray) and held.flags.writeable:
        yield partial(np.copyto, held, held.copy())
    elif isinstance(held, np.random.Generator):
        yield partial(setattr, held.bit_generator, "state", held.bit_generator.state)
    elif isinstance(held, np.random.RandomState):
        yield partial(held.set_state, held.get_state())
    elif type(held) is random.Random:
        yield partial(held.setstate, held.getstate())
    if _is_record(held):
        yield partial(_restore_slots, held, _slot_values(held))


def _items(container: Any) -> list[Any]:
    """A dict's keys and values alternate."""
    if isinstance(container, dict):
        return [part for pair in container.items() for part in pair]
    return list(container)


def _refill(container: Any, items: list[Any]) -> None:
    if list(map(id, _items(container))) == list(map(id, items)):
        return
    container.clear()
    if isinstance(container, dict):
        for key, value in zip(items[::2], items[1::2]):
            container[key] = value
    else:
        (container.update if isinstance(container, set) else container.extend)(items)


def _restore_slots(held: Any, values: dict[str, Any]) -> None:
    for name, value in values.items():
        if getattr(held, name, _ABSENT) is value:
            continue
        if value is _ABSENT:
            object.__delattr__(held, name)
        else:
            object.__setattr__(held, name, value)


@contextmanager
def tensors_kept(tensors: Iterable[Tensor]) -> Iterator[None]:
    """Inside the block each starts with no gradient."""
    with ExitStack() as stack:
        for tensor in tensors:
            stack.callback(_restore_data, tensor, to_array(tensor))
            stack.callback(setattr, tensor, "stop_gradient", tensor.stop_gradient)
            if tensor.is_leaf:
                stack.callback(_restore_gradient, tensor, _take_gradient(tensor))
        yield


def _restore_data(tensor: Tensor, data: Array) -> None:
    if list(data.shape) != list(tensor.shape):
        source = to_tensor(data)  # what `get_tensor` gives does not keep it alive
        tensor.get_tensor()._share_data_with(source.get_tensor())
    elif to_array(tensor).tobytes() != data.tobytes():
        with paddle.no_grad():
            tensor.set_value(to_tensor(data))


def _take_gradient(tensor: Tensor) -> Tensor | None:
    """Leave the tensor with no gradient. Gives the one that it had, sparse or dense."""
    gradient = tensor.grad
    if gradient is not None:
        # `clear_gradient` would empty that one too, so another takes its place first.
        tensor._copy_gradient_from(paddle.zeros([1], tensor.dtype))
        tensor.clear_gradient(False)
    return gradient


def _restore_gradient(tensor: Tensor, gradient: Tensor | None) -> None:
    _take_gradient(tensor)
    if gradient is not None:
        tensor.grad = gradient
