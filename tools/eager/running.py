"""Running a call of the user's once, forward and backward, and leaving no mark."""

import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

import numpy as np
import paddle

from irtool.ir import Array
from irtool.ir.core.diagnostics import UsageError
from irtool.tools.eager.calls import Call, Tensor
from irtool.tools.eager.patches import decorators_ignored
from irtool.tools.eager.recording.graph import Backward, Recording
from irtool.tools.eager.recording.recorder import Recorder
from irtool.tools.eager.state import (
    attributes_kept,
    generators_kept,
    tensors_kept,
    tensors_of,
    to_array,
    to_tensor,
)
from irtool.tools.eager.tracing import explained

Forward = Callable[[list[Tensor]], dict[str, Tensor]]


def require_data(call: Call, what: str) -> None:
    for name, tensor in call.inputs.items():
        if not isinstance(tensor, paddle.Tensor):
            raise UsageError(f"{what} needs data for '{name}', and not an InputSpec")


@contextmanager
def without_effects(call: Call) -> Iterator[list[Tensor]]:
    """Gives the tensors that the call may read. No gradient enters their history."""
    layers = call.layers().values()
    tensors = tensors_of([*layers, *call.held_tensors()])
    with ExitStack() as stack:
        stack.enter_context(attributes_kept(layers))
        stack.enter_context(tensors_kept([(tensor, to_array(tensor)) for tensor in tensors]))
        stack.enter_context(generators_kept())
        stack.enter_context(paddle.enable_grad())
        for tensor in tensors:
            if not tensor.is_leaf:
                tensor.stop_gradient = True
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


def record_call(call: Call, seed: int | None = None, all_floats: bool = False) -> Recording:
    """With a `seed`, a backward pass follows, unless the call has run one itself."""
    recorder = Recorder(call.layers())
    with without_effects(call) as held, decorators_ignored():
        inputs = fresh_inputs(call, all_floats)
        with recorder.listening() as recording:
            recorder.add_weights(held)
            for name, tensor in inputs.items():
                recorder.add_input(name, tensor)
            with explained("eager mode fails"):
                outputs = call.invoke(call.target, writable(inputs))
            for name, tensor in outputs.items():
                recorder.add_output(name, tensor)
            has_run = any(isinstance(s, Backward) and s.targets is None for s in recording.steps)
            if seed is not None and not has_run:
                with recorder.paused():
                    roots = differentiable(outputs)
                    seeds = [cotangent(name, y, seed) for name, y in roots.items()]
                with explained("eager mode's backward pass fails"):
                    run_backward(roots, seeds)
                recorder.add_unrun_pass([name for name in outputs if name not in roots])
    return recording
