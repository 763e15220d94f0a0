"""The patches by which a recorder hears all that eager mode does."""

import gc
import types
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial, wraps
from typing import TYPE_CHECKING, Any

import paddle
from paddle.base import core

from irtool.tools.eager.patches import replaced
from irtool.tools.eager.recording.graph import Callee
from irtool.tools.eager.recording.redirection import Function, redirected

if TYPE_CHECKING:
    from irtool.tools.eager.recording.recorder import Recorder

OPERATORS = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "div": "divide",
    "truediv": "divide",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "pow": "elementwise_pow",
    "matmul": "matmul",
}
COMPARISONS = {
    "gt": "greater_than",
    "ge": "greater_equal",
    "lt": "less_than",
    "le": "less_equal",
    "eq": "equal",
    "ne": "not_equal",
}
_METHODS = {
    **{f"__{side}{name}__": f"pd_op.{op}" for name, op in OPERATORS.items() for side in ("", "r")},
    **{f"__{name}__": f"pd_op.{op}" for name, op in COMPARISONS.items()},
    "clone": "pd_op.assign",
    "contiguous": "Tensor.contiguous",
    "_copy_to": "Tensor.to",
    "copy_": "Tensor.copy_",
    "_getitem_dygraph": "Tensor.__getitem__",
    "_setitem_dygraph": "Tensor.__setitem__",
}
_READS = ("numpy", "_getitem_from_offset", "get_tensor")
_DETACHES = ("detach", "detach_")
_TWINS = ("_tensor_use_gpudnn",)  # they give another object for the same data and gradient


@contextmanager
def eager_mode_heard(recorder: "Recorder") -> Iterator[None]:
    with ExitStack() as stack:
        builtins = [*_ops(recorder), *_bound_py_layers(recorder)]
        stack.enter_context(
            redirected(
                (builtin, partial(_stand_in, recorder.is_listening, listen))
                for builtin, listen in builtins
            )
        )
        for owner, name, listen in (*_tensor_methods(recorder), *_autograd(recorder)):
            if original := getattr(owner, name, None):
                stand_in = wraps(original)(_stand_in(recorder.is_listening, listen, original))
                stack.enter_context(replaced(owner, name, stand_in))
        stack.enter_context(_py_layers_heard(recorder))
        stack.enter_context(_flags_heard(recorder))
        stack.enter_context(_layers_heard(recorder))
        stack.enter_context(hooks_heard(recorder))
        yield


Listen = Callable[[Function], Function]
"""Makes the listener for a function of Paddle's."""


def _stand_in(hears: Callable[[], bool], listen: Listen, original: Function) -> Function:
    listener = listen(original)

    def stand_in(*args: Any, **kwargs: Any) -> Any:
        return (listener if hears() else original)(*args, **kwargs)

    return stand_in


def hooks_heard(recorder: "Recorder") -> AbstractContextManager[None]:
    """A hook on a weight is registered long before the step that it runs in."""

    def hooking(original: Function) -> Function:
        return lambda tensor, hook: recorder.hook_registered(
            tensor, hook, partial(original, tensor)
        )

    original = core.eager.Tensor.register_hook
    return replaced(
        core.eager.Tensor, "register_hook", _stand_in(recorder.hears_layers, hooking, original)
    )


def _layers_heard(recorder: "Recorder") -> AbstractContextManager[None]:
    def calling(original: Function) -> Function:
        def call(layer: Any, /, *args: Any, **kwargs: Any) -> Any:
            return recorder.layer_called(layer, partial(original, layer, *args, **kwargs))

        return call

    original = paddle.nn.Layer.__call__
    stand_in = wraps(original)(_stand_in(recorder.hears_layers, calling, original))
    return replaced(paddle.nn.Layer, "__call__", stand_in)


def _as_call(recorder: "Recorder", name: str, path: str, is_method: bool = False) -> Listen:
    def listen(original: Function) -> Function:
        callee = Callee(name, path, original, is_method)
        return lambda *args, **kwargs: recorder.called(callee, args, kwargs)

    return listen


def _ops(recorder: "Recorder") -> Iterator[tuple[Any, Listen]]:
    def custom(original: Function) -> Function:
        def call(name: str, *args: Any) -> Any:
            callee = Callee(f"custom_op.{name}", None, partial(original, name))
            return recorder.called(callee, args, {})

        return call

    yield core.eager._run_custom_op, custom
    found = {id(core.eager._run_custom_op)}
    for module, dialect in (("_C_ops", "pd_op"), ("_legacy_C_ops", "legacy")):
        for name, op in vars(getattr(paddle, module)).items():
            if isinstance(op, types.BuiltinFunctionType) and id(op) not in found:
                found.add(id(op))
                if name == "_run_custom_op":
                    yield op, custom
                else:
                    yield op, _as_call(recorder, f"{dialect}.{name}", f"paddle.{module}.{name}")


def _tensor_methods(recorder: "Recorder") -> Iterator[tuple[Any, str, Listen]]:
    def reading(original: Function) -> Function:
        def read(tensor: Any, *args: Any, **kwargs: Any) -> Any:
            recorder.read(tensor)
            return original(tensor, *args, **kwargs)

        return read

    def detaching(original: Function) -> Function:
        return lambda tensor: recorder.detached(tensor, partial(original, tensor))

    def twinning(original: Function) -> Function:
        return lambda tensor, *args: recorder.twinned(original(tensor, *args))

    tensor = core.eager.Tensor
    for method, name in _METHODS.items():
        yield tensor, method, _as_call(recorder, name, f"paddle.Tensor.{method}", True)
    yield from ((tensor, method, reading) for method in _READS)
    yield from ((tensor, method, detaching) for method in _DETACHES)
    yield from ((tensor, method, twinning) for method in _TWINS)


def _autograd(recorder: "Recorder") -> Iterator[tuple[Any, str, Listen]]:
    def backward(original: Function) -> Function:
        def run(*args: Any) -> Any:
            roots, seeds, retains_graph, *_ = args
            proceed = partial(original, *args)
            return recorder.differentiated(roots, seeds, proceed, retains_graph=retains_graph)

        return run

    def grad(original: Function) -> Function:
        def run(*args: Any) -> Any:
            roots, targets, seeds, _, creates_graph, _, _, blocked, *_ = args
            proceed = partial(original, *args)
            return recorder.differentiated(roots, seeds, proceed, targets, blocked, creates_graph)

        return run

    def nesting(by: int, original: Function) -> Function:
        def change(*args: Any) -> Any:
            recorder.no_grad_changed(by)
            return original(*args)

        return change

    def updating(original: Function) -> Function:
        def update(*args: Any, **kwargs: Any) -> Any:
            recorder.recording.has_update = True
            return original(*args, **kwargs)

        return update

    yield core.eager, "run_backward", backward
    yield core.eager, "run_partial_grad", grad
    yield paddle.no_grad, "__enter__", partial(nesting, 1)
    yield paddle.no_grad, "__exit__", partial(nesting, -1)
    yield paddle.optimizer.Optimizer, "_apply_optimize", updating


def _as_py_layer(recorder: "Recorder", owner: Any) -> Listen:
    def listen(original: Function) -> Function:
        callee = Callee(owner.__name__, None, original)
        return lambda *args, **kwargs: recorder.applied(owner, callee, args, kwargs)

    return listen


def _bound_py_layers(recorder: "Recorder") -> Iterator[tuple[Any, Listen]]:
    """Those that were given a name of their own, as by `cube = Cube.apply`."""
    classes, pending = [], [paddle.autograd.PyLayer]
    while pending:
        found = pending.pop().__subclasses__()
        pending += found
        classes += [cls for cls in found if not cls.__module__.startswith("paddle.")]
    if not classes:
        return
    for holder in gc.get_referrers(*classes):
        if isinstance(holder, types.BuiltinFunctionType) and holder.__name__ == "apply":
            yield holder, _as_py_layer(recorder, holder.__self__)


def _py_layers_heard(recorder: "Recorder") -> Any:
    def apply(owner: Any, /, *args: Any, **kwargs: Any) -> Any:
        original = vars(core.eager.PyLayer)["apply"].__get__(None, owner)
        function = _as_py_layer(recorder, owner)(original) if recorder.is_listening() else original
        return function(*args, **kwargs)

    return replaced(paddle.autograd.PyLayer, "apply", classmethod(apply))


def _flags_heard(recorder: "Recorder") -> Any:
    original = core.eager.Tensor.stop_gradient

    def assign(tensor: Any, stop: bool) -> None:
        if recorder.is_listening():
            recorder.flag_set(tensor, stop)
        original.__set__(tensor, stop)

    return replaced(core.eager.Tensor, "stop_gradient", property(original.__get__, assign))
