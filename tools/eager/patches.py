"""Every patch of Paddle. Each holds for the length of a `with` block."""

import os
import pkgutil
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any
from unittest import mock

import paddle
from paddle.base import core
from paddle.jit.dy2static import (
    convert_call_func,
    convert_operators,
    error,
    program_translator,
    py_layer,
)
from paddle.utils import inplace_utils

from irtool.dialects.paddle.versions import inplace_map

DROPPED_WRITE = "In static graph mode, .* does not perform inplace operation"
"""Paddle's warning."""

_LIBRARIES = tuple(os.path.join(os.path.dirname(f), "") for f in (paddle.__file__, __file__))
_ABSENT = object()
_DEEPEST_RECURSION = 24


@contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Set an attribute for the length of a block."""
    own = vars(owner).get(name, _ABSENT)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if own is _ABSENT:
            delattr(owner, name)
        else:
            setattr(owner, name, own)


@contextmanager
def decorators_ignored(called: Callable[[Any, Any, Any], None] | None = None) -> Iterator[None]:
    """Functions that are decorated with `to_static` run as they were written."""

    def call_plainly(function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if called:
            called(function, args, kwargs)
        return function.dygraph_function(*args, **kwargs)

    with replaced(program_translator.StaticFunction, "__call__", call_plainly):
        yield


def collectives_refused() -> AbstractContextManager[None]:
    """For code that one rank runs again alone. It would wait for the others, or confuse them."""

    def refuse(_: Any) -> Any:
        raise RuntimeError("it needs the other ranks")

    return replaced(paddle.distributed.communication.group.Group, "process_group", property(refuse))


def call_stacks_left_out() -> AbstractContextManager[None]:
    """Paddle formats the whole call stack for each op that it builds, which is slow."""
    return replaced(traceback, "format_stack", list)


def recursion_cut_short() -> AbstractContextManager[None]:
    """The translator makes some `super()` calls endless, and translates each level anew."""
    original = convert_call_func.convert_to_static

    def translate(function: Any) -> Any:
        name = getattr(function, "__name__", None)
        depth = sum(frame.f_code.co_name == name for frame, _ in traceback.walk_stack(None))
        if depth > _DEEPEST_RECURSION:
            raise RecursionError(f"{name} calls itself without end once it is translated")
        return original(function)

    return replaced(convert_call_func, "convert_to_static", translate)


@contextmanager
def original_errors() -> Iterator[None]:
    """The translator would raise a new exception, with a page of text and no traceback."""

    def raise_original(data: Any) -> None:
        raise data.error_value

    with replaced(error.ErrorData, "raise_new_exception", raise_original):
        yield


@contextmanager
def writes_traced() -> Iterator[None]:
    """The translator turns `x.add_(y)` into `x.add(y)`. Here the result is also assigned to x.

    It also refuses some writes to views, and loses others. Here all are traced alike.
    """
    # Paddle's wrapper of these functions calls `eval` on the name of the one that does not write.
    with (
        replaced(inplace_utils, "eval", _writing),
        mock.patch.dict(os.environ, stride_in_no_check_dy2st_diff="1"),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", DROPPED_WRITE)
        yield


def _writing(name: str) -> Callable[..., Any]:
    function = pkgutil.resolve_name(name)

    def write(x: Any, *args: Any, **kwargs: Any) -> Any:
        target = as_value(x)
        result = function(target, *args, **kwargs)
        if not paddle.is_grad_enabled():  # the data changes, and the gradient does not see it
            paddle.assign(result, target.detach())
            return target
        return overwrite(target, result)

    return write


def as_value(x: Any) -> Any:
    """The traced value that stands for an eager tensor. Anything else is returned as it is."""
    return paddle.pir.core._convert_into_value(x)


def overwrite(target: Any, result: Any) -> Any:
    """Trace a write. Translated code reads the result wherever it names the target from now on."""
    if (result.shape, result.dtype) == (target.shape, target.dtype):
        stopped = result.stop_gradient
        result = paddle._C_ops.assign_out_(result, target)
        result.stop_gradient = stopped
    inplace_map().add(paddle.static.default_main_program(), target, result)
    return result


@contextmanager
def py_layers_as_ops(translate: Callable[[Any], Any]) -> Iterator[None]:
    """The translator finds the PyLayers in code that it translates. This finds the rest."""

    def apply(cls: Any, *args: Any, **kwargs: Any) -> Any:
        with replaced(py_layer, "convert_to_static", translate):
            return py_layer.StaticPyLayer(cls).apply(*args, **kwargs)

    with replaced(paddle.autograd.PyLayer, "apply", classmethod(apply)):
        yield


@contextmanager
def py_layers_applied_by(apply: Callable[..., Any]) -> Iterator[None]:
    """`apply(cls, *args, **kwargs)` stands in for each PyLayer's, in translated code too."""
    with (
        replaced(paddle.autograd.PyLayer, "apply", classmethod(_untranslated(apply))),
        replaced(convert_operators, "StaticPyLayer", lambda cls: cls),
    ):
        yield


@contextmanager
def hooks_registered_by(register: Callable[[Any, Any], None]) -> Iterator[None]:
    """The translator drops a hook on a tensor's gradient. `register(value, hook)` gets it."""
    with replaced(paddle.pir.Value, "register_hook", _untranslated(register)):
        yield


def _untranslated(function: Callable[..., Any]) -> Any:
    """A plain function, which translated code calls as it is."""

    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    return paddle.jit.not_to_static(call)


@contextmanager
def grad_mode_watched(changed: Callable[[], None]) -> Iterator[None]:
    """`changed` is called whenever `no_grad` or its like begins or ends."""
    original = vars(core)["_set_has_grad"]

    def set_has_grad(mode: bool) -> None:
        original(mode)
        changed()

    with replaced(core, "_set_has_grad", set_has_grad):
        yield


@contextmanager
def flags_watched(setting: Callable[[Any, bool], None]) -> Iterator[None]:
    """`setting(tensor, stop)` is called before the user's code assigns to `stop_gradient`."""

    def watched(cls: Any, is_the_users: Callable[[Any, str], bool]) -> Any:
        original = cls.stop_gradient

        def assign(tensor: Any, stop: bool) -> None:
            if is_the_users(tensor, sys._getframe(1).f_code.co_filename):
                setting(tensor, stop)
            original.__set__(tensor, stop)

        return replaced(cls, "stop_gradient", property(original.__get__, assign))

    with (
        watched(paddle.pir.Value, lambda _, file: not file.startswith(_LIBRARIES)),
        # Paddle sets this one for the user, who assigns to `trainable`.
        watched(paddle.base.framework.EagerParamBase, lambda tensor, _: tensor._is_initialized()),
    ):
        yield


@contextmanager
def constants_detached() -> Iterator[None]:
    """No gradient passes `item()`, `float()`, or `paddle.grad` without `create_graph`."""
    converted = paddle.jit.dy2static.AsDtype
    item, gradients = paddle.pir.Value.item, paddle.static.gradients

    def detached_item(value: Any, *args: Any) -> Any:
        return item(value.detach(), *args)

    def detached_conversion(x: Any, kind: str) -> Any:
        if not isinstance(x, paddle.pir.Value) or kind not in ("float", "complex"):
            return converted(x, kind)
        is_exact = kind == "float" and x.dtype == paddle.float64  # it would be rounded to float32
        return x.detach() if is_exact else converted(x.detach(), kind)

    def detached_gradients(*args: Any, **kwargs: Any) -> Any:
        found = gradients(*args, **kwargs)
        # `paddle.grad` calls this, and does not pass the argument on.
        if sys._getframe(1).f_locals.get("create_graph", True):
            return found
        return [None if gradient is None else gradient.detach() for gradient in found]

    with (
        replaced(paddle.pir.Value, "item", _untranslated(detached_item)),
        replaced(paddle.jit.dy2static, "AsDtype", detached_conversion),
        replaced(paddle.static, "gradients", detached_gradients),
    ):
        yield


@contextmanager
def modes_read() -> Iterator[set[bool]]:
    """The values that code finds in the `training` of any layer."""
    found = set()

    def read(layer: Any) -> bool:
        found.add(training := bool(vars(layer)["training"]))
        return training

    def assign(layer: Any, training: bool) -> None:
        vars(layer)["training"] = training

    with replaced(paddle.nn.Layer, "training", property(read, assign)):
        yield found
