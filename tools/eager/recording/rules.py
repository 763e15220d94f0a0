"""Recording the user's backward functions: those of PyLayers, and hooks."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import paddle

from irtool.ir import Array, IRError
from irtool.tools.eager.calls import Tensor
from irtool.tools.eager.recording.arguments import filled, has_data, leaves
from irtool.tools.eager.recording.graph import Hook, Node, PyLayerCall, Read, Recording
from irtool.tools.eager.recording.recorder import Recorder
from irtool.tools.eager.state import to_tensor


class Rule(NamedTuple):
    title: str
    recording: Recording
    gradients: list[Node | None]
    captured: dict[Node, Node]  # the outer node of each tensor that it reads beside its inputs


def rule_of_py_layer(
    outer: Recording, step: PyLayerCall, of: Sequence[int], wrt: Sequence[int]
) -> Rule:
    """Both of its functions. The inputs are the operands, and then the cotangents."""

    def both_ways(*tensors: Tensor) -> list[Tensor | None]:
        context = step.owner._backward_function()
        args, kwargs = filled(step, tensors)
        returned = filter(has_data, leaves(step.owner.forward(context, *args, **kwargs)))
        cotangents = dict(zip(of, tensors[len(step.uses) :]))
        places = (index for index, node in enumerate(step.results) if node)
        seeds = [cotangents.get(i, paddle.zeros_like(y)) for i, y in zip(places, returned)]
        gradients = dict(enumerate(leaves(step.owner.backward(context, *seeds))))
        return [gradients.get(index) for index in wrt]

    ones = [np.ones(y.shape, y.dtype) for index in of if (y := step.results[index])]
    return _recorded(outer, step.title, both_ways, [*(x.array for x in step.operands), *ones])


def rule_of_hook(outer: Recording, hook: Hook) -> Rule:
    """Its input is the gradient."""

    def run(gradient: Tensor) -> list[Tensor | None]:
        returned = hook.function(gradient)
        return [gradient if returned is None else returned]

    assert hook.node is not None
    return _recorded(outer, "a hook", run, [np.ones(hook.node.shape, hook.node.dtype)])


def _recorded(
    outer: Recording, title: str, function: Callable[..., list[Tensor | None]], given: list[Array]
) -> Rule:
    tensors, recorder = list(map(to_tensor, given)), Recorder()
    try:
        with paddle.enable_grad(), recorder.listening() as recording:
            for index, tensor in enumerate(tensors):
                recorder.add_input(str(index), tensor)
            gradients = function(*tensors)
            for index, gradient in enumerate(gradients):
                if has_data(gradient):
                    recorder.add_output(str(index), gradient)
    except Exception as error:
        raise IRError(f"the gradient of {title} fails: {error}") from error
    if any(isinstance(step, Read) for step in recording.steps):
        raise IRError(f"{title} computes outside Paddle, so its gradient cannot be recorded")
    uses = (recording.outputs.get(str(index)) for index in range(len(gradients)))
    nodes = [use.node if use else None for use in uses]
    return Rule(title, recording, nodes, _captured(outer, recording))


def _captured(outer: Recording, inner: Recording) -> dict[Node, Node]:
    """A weight counts as it was at the start."""
    known = outer.living() | {id(x): node for node, x in outer.weights.items()}
    return {node: known[key] for key, node in inner.living().items() if key in known}
