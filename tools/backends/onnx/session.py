"""ONNX Runtime as a back end.

Weights are compiled into the model, where the runtime folds and repacks them. Each run first makes
sure that they still have those values. One that has changed is an input of the model from then on,
so a training loop compiles twice, and not at every step.
"""

import os
import re
import tempfile
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from irtool.ir import Array, IRError
from irtool.ir.analysis.liveness import only_outputs
from irtool.ir.core.diagnostics import UsageError
from irtool.ir.core.program import Program
from irtool.ir.interpreter.run import convert_inputs, require_inputs
from irtool.tools.backends.onnx.boundary import from_plain, to_plain, use_plain_dtypes
from irtool.tools.backends.onnx.kernels import CPU
from irtool.tools.backends.onnx.model import functional_copy, translate, write

_GPU_PROVIDERS = [f"{name}ExecutionProvider" for name in ("CUDA", "MIGraphX", "ROCM", "Dml")]
_FATAL_ONLY = 4  # the runtime would log each error that it also raises

if os.environ.get("ORT_DISABLE_TELEMETRY") == "1":
    onnxruntime.disable_telemetry_events()  # for Windows, and if it was imported before irtool


class Session:
    def __init__(self, program: Program, device: str) -> None:
        self._providers = _providers(device)
        self._program = only_outputs(functional_copy(program), program.outputs)
        self._inputs, self._outputs = self._program.inputs, self._program.outputs
        self._needed = [name for name, value in self._inputs.items() if value.uses]
        weights = convert_inputs(program, self._inputs, {})
        self._weights = {name: _Snapshot(weights[name]) for name in self._needed if name in weights}
        self._compile(seed=0)

    def _compile(self, seed: int) -> None:
        """Inputs and outputs are named by position, since ONNX does not take every name."""
        program = self._program.clone()
        declared = program.inputs
        places = {name: f"in{index}" for index, name in enumerate(self._needed)}
        use_plain_dtypes(program)
        weights = {places[name]: to_plain(old.array) for name, old in self._weights.items()}
        inputs = {place: declared[name] for name, place in places.items()}
        outputs = {f"out{index}": value for index, value in enumerate(program.outputs.values())}
        model = translate(program, inputs, outputs, weights, seed)
        self._fed = {name: place for name, place in places.items() if name not in self._weights}
        self._nodes = model.nodes
        self._draws = any(node.kind.startswith("Random") for node in model.nodes.values())
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            path = Path(folder, "model.onnx")
            write(model, path)
            try:
                self._runtime = onnxruntime.InferenceSession(path, _options(), self._providers)
            except Exception as error:  # its errors share no narrower class
                raise self._explained(error) from None
        self._runtime.disable_fallback()
        if (provider := self._providers[0][0]) not in self._runtime.get_providers():
            raise IRError(f"ONNX Runtime could not start its {provider}", hint="check the drivers")

    def run_each(
        self, input_sets: Sequence[Mapping[str, Any]], seed: int
    ) -> list[dict[str, Array] | IRError]:
        results: list[dict[str, Array] | IRError] = []
        for inputs in input_sets:
            try:
                results.append(self._run(inputs, seed))
            except IRError as error:
                results.append(error)
        return results

    def _run(self, inputs: Mapping[str, Any], seed: int) -> dict[str, Array]:
        given = self._program.weights | dict(inputs)
        require_inputs(self._inputs, [name for name in self._needed if name not in given])
        changed = [name for name, old in self._weights.items() if not old.matches(given[name])]
        for name in changed:
            del self._weights[name]
        if changed or self._draws:  # only a new session starts its random numbers from a seed
            self._compile(seed)
        arrays = convert_inputs(Program(), self._inputs, {name: given[name] for name in self._fed})
        feed = {self._fed[name]: to_plain(array) for name, array in arrays.items()}
        try:
            results = _run_interruptibly(self._runtime, feed)
        except Exception as error:
            raise self._explained(error) from None
        pairs = zip(self._outputs.items(), results)
        return {name: from_plain(name, value, array) for (name, value), array in pairs}

    def _explained(self, error: Exception) -> IRError:
        """At the op whose node failed. In a loop or a branch, that is the last one named."""
        text = str(error).strip()
        names = [name for name in re.findall(r"[\w.]+:_*t\d+", text) if name in self._nodes]
        cause = f"ONNX Runtime failed: {text.rpartition('Status Message: ')[2]}"
        if names and (node := self._nodes[names[-1]]).source:
            return node.source.error(node.failure or cause)
        return IRError(cause, self._program.location)


def _run_interruptibly(runtime: Any, feed: Mapping[str, Array]) -> list[Array]:
    """Python handles a signal only when its main thread is out of native code."""
    options, outcome = onnxruntime.RunOptions(), Future[list[Array]]()
    options.log_severity_level = _FATAL_ONLY

    def run() -> None:
        try:
            outcome.set_result(runtime.run(None, feed, options))
        except Exception as error:
            outcome.set_exception(error)

    worker = threading.Thread(target=run, name="ONNX Runtime", daemon=True)
    try:
        worker.start()
        return outcome.result()
    finally:
        options.terminate = True  # it stops before its next node
        if worker.is_alive():
            worker.join()


def _providers(device: str) -> list[tuple[str, dict[str, Any]]]:
    if device == "cpu":
        return [(CPU, {})]
    if not (match := re.fullmatch(r"gpu(?::(\d+))?", device)):
        raise UsageError(f"there is no device '{device}'", hint="give cpu, gpu or gpu:N")
    available = onnxruntime.get_available_providers()
    for provider in _GPU_PROVIDERS:
        if provider in available:
            # TF32 would narrow float32 products.
            precise = {"use_tf32": 0} if provider.startswith("CUDA") else {}
            return [(provider, {"device_id": int(match[1] or 0), **precise}), (CPU, {})]
    raise IRError(
        f"this ONNX Runtime has no GPU provider, only {', '.join(available)}",
        hint="install onnxruntime-gpu in the place of onnxruntime, or use --device cpu",
    )


def _options() -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    threads = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    options.intra_op_num_threads = int(threads) if threads.isdecimal() else 0  # 0 is all cores
    return options


class _Snapshot:
    """The value of a weight when it was compiled in."""

    def __init__(self, array: Array) -> None:
        self._copy = None if _is_frozen(array) else bytearray(_bytes_of(array))
        if self._copy is not None:
            array = np.frombuffer(self._copy, array.dtype).reshape(array.shape)
        self.array = array
        # A view of the same memory, in the same layout, is the same data if it takes all of it.
        whole = array.base.nbytes if isinstance(array.base, np.ndarray) else None
        self._is_whole = array.flags.c_contiguous and array.nbytes == whole

    def matches(self, new: Any) -> bool:
        """Bit for bit. Frozen memory need not be read."""
        old = self.array
        if not isinstance(new, np.ndarray) or (old.shape, old.dtype) != (new.shape, new.dtype):
            return False
        if self._copy is not None:
            return self._copy == _bytes_of(new)
        if self._is_whole and new.base is old.base and new.strides == old.strides:
            return True
        return old.tobytes() == new.tobytes()


def _bytes_of(array: Array) -> memoryview:
    return array.ravel().view(np.uint8).data


def _is_frozen(array: Array) -> bool:
    """Does it lie in memory that nothing can write, as the weights read from a file do?"""
    owner: Any = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    return isinstance(owner, bytes)
