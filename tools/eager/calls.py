"""A call of the user's Layer or function, as a function from named tensors to named tensors."""

import dataclasses
import inspect
import sys
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import attrs
import numpy as np
import paddle
from paddle.jit.dy2static.program_translator import StaticFunction, unwrap_decorators

from irtool.ir.core.diagnostics import UsageError

Tensor = Any

HOLDERS = (paddle.nn.Layer, paddle.optimizer.Optimizer, paddle.optimizer.lr.LRScheduler)
"""Paddle's objects whose state a call may change."""

_OPAQUE_PACKAGES = sys.stdlib_module_names | {"paddle", "numpy"}
"""Their other objects, such as loggers, queues and files, have state that is not the model's."""

_DEEPEST_ATTRIBUTE = 3  # as in `run.trainer.state.model`; further on lies the rest of the program


@attrs.frozen
class _Slot:
    """The place of a tensor among the arguments."""

    name: str


@attrs.frozen
class Call:
    target: Callable[..., Any]
    args: Sequence[Any]  # with a slot for each tensor
    kwargs: Mapping[str, Any]
    inputs: dict[str, Any]  # tensors or InputSpecs

    @classmethod
    def of(cls, target: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> "Call":
        if not callable(target) or isinstance(target, type):
            raise TypeError(f"expected a paddle.nn.Layer or a function, not {target!r:.80}")
        if not paddle.in_dynamic_mode():
            hint = "call paddle.disable_static(), or use irtool.from_paddle for a static program"
            raise UsageError("Paddle is in static mode", hint=hint)
        function = target.forward if isinstance(target, paddle.nn.Layer) else target
        if isinstance(function, StaticFunction) and not args and not kwargs:
            args = function._input_spec or ()
        inputs: dict[str, Any] = {}

        def take(path: str, leaf: Any) -> Any:
            if isinstance(leaf, np.ndarray):
                leaf = paddle.to_tensor(leaf)
            if not isinstance(leaf, paddle.Tensor | paddle.static.InputSpec):
                return leaf
            given = leaf.name if isinstance(leaf, paddle.static.InputSpec) else None
            name = unused(given or path, inputs)
            inputs[name] = leaf
            return _Slot(name)

        names = _argument_names(unwrap_decorators(function)[1], args, kwargs)
        slots = [_map_leaves(take, name, value) for name, value in zip(names, args)]
        keyword_slots = {name: _map_leaves(take, name, value) for name, value in kwargs.items()}
        return cls(target, slots, keyword_slots, inputs)

    @property
    def title(self) -> str:
        return str(getattr(self.target, "__name__", type(self.target).__name__))

    def invoke(self, function: Callable[..., Any], tensors: Sequence[Any]) -> dict[str, Any]:
        """Call the target, or a stand-in, with `tensors` as its inputs. Gives its tensors."""
        by_name = dict(zip(self.inputs, tensors, strict=True))

        def fill(_: str, leaf: Any) -> Any:
            return by_name[leaf.name] if isinstance(leaf, _Slot) else leaf

        args, kwargs = _map_leaves(fill, "", [self.args, self.kwargs])
        return _named_outputs(function(*args, **kwargs), by_name)

    def layers(self) -> dict[str, Any]:
        """The layers that the call may use, by their paths."""
        roots = [item for item in self._reached() if isinstance(item[1], paddle.nn.Layer)]
        paths: dict[Any, str] = {}
        for prefix, root in roots:
            for path, layer in root.named_sublayers(prefix, include_self=True):
                paths.setdefault(layer, path)
        named: dict[str, Any] = {}
        for layer, path in paths.items():
            named[unused(path, named)] = layer
        return named

    def held(self) -> list[Any]:
        """The layers, optimizers and tensors that it refers to, other than through a layer."""
        return [found for _, found in self._reached()]

    def _reached(self) -> list[tuple[str, Any]]:
        roots = list(_reachable("", self.target, set()))
        _map_leaves(
            lambda path, leaf: roots.extend(_reachable(path, leaf, set())),
            "argument",
            [*self.args, *self.kwargs.values()],
        )
        return roots


def _argument_names(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[str]:
    try:
        signature = inspect.signature(function)
    except ValueError:  # it is written in C
        return [f"input{index}" for index in range(len(args))]
    try:
        bound = signature.bind(*args, **kwargs)
    except TypeError as error:
        hint = "give an example or an InputSpec for each argument"
        raise UsageError(f"the arguments do not fit {signature}: {error}", hint=hint) from None
    names = []
    for name, value in bound.arguments.items():
        if signature.parameters[name].kind is inspect.Parameter.VAR_POSITIONAL:
            names += [f"{name}.{index}" for index in range(len(value))]
        else:
            names.append(name)
    return names


def _joined(path: str, key: object) -> str:
    return f"{path}.{key}" if path else str(key)


def _map_leaves(function: Callable[[str, Any], Any], path: str, tree: Any) -> Any:
    """A copy of nested lists, tuples, dicts and dataclasses. Each leaf is mapped with its path."""

    def child(key: object, value: Any) -> Any:
        return _map_leaves(function, _joined(path, key), value)

    if isinstance(tree, dict):
        mapped = tree.copy()
        mapped.update({key: child(key, value) for key, value in tree.items()})
        return mapped
    if isinstance(tree, tuple) and hasattr(tree, "_fields"):
        return type(tree)(*map(child, tree._fields, tree))
    if isinstance(tree, list | tuple):
        items = [child(index, value) for index, value in enumerate(tree)]
        return items if isinstance(tree, list) else tuple(items)
    if dataclasses.is_dataclass(tree) and not isinstance(tree, type):
        names = [field.name for field in dataclasses.fields(tree) if field.init]
        fields = {name: child(name, getattr(tree, name)) for name in names}
        return dataclasses.replace(tree, **fields)
    return function(path, tree)


def _named_outputs(result: Any, inputs: Container[str]) -> dict[str, Any]:
    """Tensors in a dict or in fields are named by their keys, and others out0, out1 and so on."""
    outputs: dict[str, Any] = {}

    def take(path: str, leaf: Any) -> Any:
        if isinstance(leaf, paddle.Tensor | paddle.pir.Value):
            is_positional = not path or path.partition(".")[0].isdigit()
            name = f"out{len(outputs)}" if is_positional else path
            outputs[unused(name, {*outputs, name} if name in inputs else outputs)] = leaf
        return leaf

    _map_leaves(take, "", result)
    return outputs


def unused(name: str, taken: Container[str]) -> str:
    candidate, number = name, 0
    while candidate in taken:
        number += 1
        candidate = f"{name}_{number}"
    return candidate


def is_the_users(held: Any) -> bool:
    """Is it an instance of a class of the user's, or of a library other than Paddle and NumPy?"""
    package = str(type(held).__module__).partition(".")[0]
    return package not in _OPAQUE_PACKAGES and not isinstance(held, type | paddle.Tensor)


def _reachable(name: str, found: Any, seen: set[int], depth: int = 0) -> Iterator[tuple[str, Any]]:
    """A holder or a tensor itself, or those that a function or an object refers to, by name."""
    if id(found) in seen:
        return
    seen.add(id(found))
    referred: Mapping[str, Any] = {}
    if isinstance(found, (*HOLDERS, paddle.Tensor)):
        yield name, found
    elif isinstance(found, StaticFunction):
        referred = {name: found.class_instance or found.dygraph_function}
    elif inspect.ismethod(found):
        referred = {name: found.__self__}
    elif isinstance(found, partial):
        arguments = {f"argument.{index}": value for index, value in enumerate(found.args)}
        referred = {name: found.func, **arguments, **found.keywords}
    elif isinstance(found, list | tuple | dict):
        items = found.items() if isinstance(found, dict) else enumerate(found)
        kinds = *HOLDERS, paddle.Tensor
        referred = {_joined(name, key): item for key, item in items if isinstance(item, kinds)}
    elif is_the_users(found) and depth < _DEEPEST_ATTRIBUTE:
        attributes = getattr(found, "__dict__", {})
        referred, depth = {_joined(name, key): item for key, item in attributes.items()}, depth + 1
    elif inspect.isfunction(found) and not (found.__module__ or "").startswith("paddle."):
        with suppress(ValueError):  # a variable of its closure is not yet assigned
            variables = inspect.getclosurevars(found)
            referred = {**variables.globals, **variables.nonlocals}
    for key, value in referred.items():
        yield from _reachable(key, value, seen, depth)
