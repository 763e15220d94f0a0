"""Running a call of the user's once, forward and backward, and leaving no mark."""

import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
import paddle

from irtool.ir import Array, IRError
from irtool.ir.core.diagnostics import UsageError
from irtool.ir.core.program import Program
from irtool.ir.core.weights import Weights
from irtool.tools.eager.calls import Call, Tensor
from irtool.tools.eager.patches import decorators_ignored
from irtool.tools.eager.recording.graph import Alias, Recording, Write
from irtool.tools.eager.recording.program import program_of
from irtool.tools.eager.recording.recorder import Recorder
from irtool.tools.eager.state import left_as_found, to_array, to_tensor
from irtool.tools.eager.tracing import explained

Forward = Callable[[list[Tensor]], dict[str, Tensor]]


def require_data(call: Call, what: str) -> None:
    for name, tensor in call.inputs.items():
        if not isinstance(tensor, paddle.Tensor):
            raise UsageError(f"{what} needs data for '{name}', and not an InputSpec")


@contextmanager
def without_effects(call: Call) -> Iterator[list[Tensor]]:
    """Gives the tensors that the call may read."""
    with left_as_found(call.held()) as tensors, paddle.enable_grad():
        yield tensors


def fresh_inputs(call: Call, all_floats: bool = False) -> dict[str, Tensor]:
    """Copies with no history. Their `stop_gradient` is as given, or off for `all_floats`."""
    copies = {}
    for name, tensor in call.inputs.items():
        copies[name] = copy = tensor.detach().clone()
        is_float = tensor.is_floating_point() or tensor.is_complex()
        copy.stop_gradient = tensor.stop_gradient and not (all_floats and is_float)
    return copies


def writable(inputs: Mapping[str, Tensor]) -> list[Tensor]:
    """Paddle refuses a write to a leaf."""
    return [x if x.stop_gradient else x.clone() for x in inputs.values()]


def cotangent(name: str, tensor: Tensor, seed: int) -> Array:
    """The same for every run. Ones would hide, say, any error behind a softmax."""
    array = to_array(tensor)
    random = np.random.default_rng([seed, zlib.crc32(name.encode())])
    real, imaginary = random.standard_normal((2, *array.shape))
    drawn = real + 1j * imaginary if array.dtype.kind == "c" else real
    return np.asarray(drawn).astype(array.dtype)


def differentiable(outputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
    floats = {name: y for name, y in outputs.items() if y.is_floating_point() or y.is_complex()}
    return {name: y for name, y in floats.items() if not y.stop_gradient and y._is_initialized()}


def run_backward(outputs: Mapping[str, Tensor], seeds: Sequence[Array]) -> None:
    if outputs:  # Paddle refuses a tensor that is given twice
        roots = [y.clone() for y in outputs.values()]
        paddle.autograd.backward(roots, list(map(to_tensor, seeds)))


def record_with_gradients(call: Call, seed: int, all_floats: bool = False) -> Recording:
    """The call, and a backward pass from the outputs that it has not differentiated itself."""
    recorder = Recorder(call.layers())
    with without_effects(call) as held, _recorded(call, recorder, held, all_floats) as outputs:
        pending = {name: outputs[name] for name in _undifferentiated(recorder.recording)}
        with recorder.paused():
            roots = differentiable(pending)
            seeds = [cotangent(name, y, seed) for name, y in roots.items()]
        with explained("eager mode's backward pass fails"):
            run_backward(roots, seeds)
        recorder.add_unrun_pass([name for name in pending if name not in roots])
    return recorder.recording


def recorded_program(call: Call, has_paddles_names: bool = False) -> Program:
    """Its weights follow the call's. They are named as in `state_dict`, or else as in Paddle."""
    recorder = Recorder(call.layers())
    with without_effects(call) as held:
        with _recorded(call, recorder, held) as outputs:
            if not outputs:
                raise IRError(f"{call.title} returns no tensor")
        if has_paddles_names:
            for node, tensor in recorder.recording.weights.items():
                node.name = tensor.name
        # Hooks and backward functions run now, and may read what the call has left in its layers.
        program, tensors = program_of(recorder.recording)
    program.weights = Weights.linked_to(tensors, to_array)
    return program


@contextmanager
def _recorded(
    call: Call, recorder: Recorder, weights: Sequence[Tensor], all_floats: bool = False
) -> Iterator[dict[str, Tensor]]:
    """Gives the outputs, while the recorder still listens."""
    inputs = fresh_inputs(call, all_floats)
    with decorators_ignored(), recorder.listening(), recorder.new_hooks_removed():
        recorder.add_weights(weights)
        for name, tensor in inputs.items():
            recorder.add_input(name, tensor)
        with explained("eager mode fails"):
            outputs = call.invoke(call.target, writable(inputs))
        for name, tensor in outputs.items():
            recorder.add_output(name, tensor)
        yield outputs


def _undifferentiated(recording: Recording) -> list[str]:
    """The outputs that no backward pass has reached, and whose graph none has used up."""
    passes = [step for step in recording.passes if step.targets is None]
    reached = {node for step in passes for node in step.seen if node not in recording.leaves}
    freed = {node for step in passes if not step.retains_graph for node in step.seen} & reached
    for step in recording.steps:
        links = (use.node for use in step.uses if use.is_tracked or isinstance(step, Write))
        if not isinstance(step, Alias) and not freed.isdisjoint(links):
            freed.update(filter(None, step.results))
    done = reached | freed
    return [name for name, use in recording.outputs.items() if use.node not in done]
