"""Running a program with Paddle Inference, through all of its passes or the first few."""

import re
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import attrs
import numpy as np

from irtool.dialects.formats.files import load, weights_path
from irtool.dialects.formats.saved.lowering import lower
from irtool.dialects.formats.saved.weights import write_weights
from irtool.dialects.formats.saved.writer import write_saved
from irtool.ir import Array, Builder, DType, IRError, TensorType
from irtool.ir.core.diagnostics import UsageError, handling, listing
from irtool.ir.core.program import Program
from irtool.passes.ordered_writes import order_writes
from irtool.passes.saved_cuts import savable
from irtool.tools.backends.paddle.bridge import Job, job_of, output_key, require_paddle
from irtool.tools.backends.paddle.reproduce import INPUTS, MODEL, OPTIMIZED, predict
from irtool.tools.backends.paddle.worker import Failure, Worker

_RUNNING = re.compile(r"Running PIR pass \[(\w+)\]")
_UNUSED = "irtool.unused"
_ESSENTIAL = "replace_fetch_with_shadow_output_pass"  # without it a predictor has no outputs


@attrs.frozen
class Pipeline:
    """The predictor's settings. With `passes`, those run in the place of the default ones."""

    onednn: bool = True
    passes: tuple[str, ...] | None = None
    deleted: tuple[str, ...] = ()


@attrs.frozen
class Prediction:
    outputs: dict[str, Array]
    error: str | None  # why there are no outputs
    passes: tuple[str, ...]  # those that were started
    optimized: Program | None = None  # before constants are folded and kernels chosen
    timed_out: bool = False


class Predictor:
    """A context manager that owns the worker.

    Runs are isolated, so that none sees what another has left in oneDNN's caches.
    """

    def __init__(self, timeout: float = 300) -> None:
        self.timeout = timeout
        self._stages: dict[Pipeline, list[tuple[str, Pipeline]]] = {}
        self._worker = Worker(isolated=True)

    def __enter__(self) -> Self:
        require_paddle()
        return self

    def __exit__(self, *exception: object) -> None:
        self._worker.close()

    def run(
        self, program: Program, inputs: Mapping[str, Array], pipeline: Pipeline, keep: bool = False
    ) -> Prediction:
        """Paddle's results. With `keep`, also the program that its passes made."""
        with tempfile.TemporaryDirectory(prefix="irtool-") as root:
            folder, error, timed_out = Path(root), None, False
            job = _write(program, inputs, folder)
            settings = pipeline.onednn, pipeline.passes, pipeline.deleted, keep
            try:
                found = self._worker.call(predict, folder, *settings, timeout=self.timeout)
            except Failure as failure:
                found, error, timed_out = {}, failure.reason, failure.kind == "timeout"
            optimized = _optimized(folder, job.names) if keep else None
        outputs = job.named([found.get(output_key(i)) for i in range(len(job.outputs))])
        passes = tuple(_RUNNING.findall(self._worker.log))
        return Prediction(outputs, error, passes, optimized, timed_out)

    def stages(self, pipeline: Pipeline) -> list[tuple[str, Pipeline]]:
        """Each pass, with the settings that stop after it. The first has no pass, and no name.

        Paddle says which passes it runs only in its log, so this runs it on a trivial program. The
        last few passes follow any list of custom ones, and can only be deleted by name.
        """
        if pipeline not in self._stages:
            every = self._passes(pipeline)
            closing = self._passes(attrs.evolve(pipeline, passes=()))
            leading = every[: len(every) - len(closing)]
            stages = []
            for count in range(len(every) + 1):
                skipped = closing[max(count - len(leading), 0) :]
                deleted = tuple(name for name in skipped if name not in leading[:count])
                settings = Pipeline(pipeline.onednn, leading[:count], deleted + pipeline.deleted)
                stages.append((every[count - 1] if count else "", settings))
            self._stages[pipeline] = stages
        return self._stages[pipeline]

    def _passes(self, pipeline: Pipeline) -> tuple[str, ...]:
        program = Program()
        x = program.add_input("x", TensorType([1], DType.float32))
        with Builder(program.block):
            program.add_outputs({"y": x + x})
        found = self.run(program, {"x": np.ones(1, np.float32)}, pipeline)
        if found.error and pipeline.passes:
            raise UsageError(f"Paddle cannot run {listing(pipeline.passes)}: {found.error}")
        if found.error or not found.passes:
            reason = found.error or "its log names no pass"
            raise IRError(f"Paddle Inference does not work here: {reason}")
        # Two passes still log their old names, under which they are no longer registered.
        names = (name.replace("_mkldnn_", "_onednn_") for name in found.passes)
        return tuple(name for name in names if name != _ESSENTIAL)


def export(program: Program, inputs: Mapping[str, Array], folder: Path) -> dict[str, str]:
    """Write the model and its inputs. Gives the user's name for each of Paddle's."""
    return _write(program, inputs, folder).names


def _write(program: Program, inputs: Mapping[str, Array], folder: Path) -> Job:
    """Weights stay parameters, since many passes match only those."""
    model = program.clone()
    order_writes(model)
    lower(model)
    declared = model.inputs
    given = {name: array for name, array in inputs.items() if name in declared}
    job = job_of(model, given, keep_weights=True)
    if not model.weights:  # Paddle Inference cannot load a model that has none
        model.weights[_UNUSED] = np.zeros(1, np.float32)
        model.add_input(_UNUSED, TensorType([1], DType.float32))
    text, weights = write_saved(savable(model))
    (folder / MODEL).write_text(text, "utf-8")
    with weights_path(folder / MODEL).open("wb") as file:
        write_weights(file, weights or [])
    feed: dict[str, Any] = job.inputs
    np.savez(folder / INPUTS, **feed)
    return job


def _optimized(folder: Path, names: Mapping[str, str]) -> Program | None:
    """None if Paddle did not get as far as saving it, or if what it saved is not valid."""
    try:
        with handling(lambda _: None):
            program = load(folder / OPTIMIZED)
    except IRError:
        return None
    program.weights = {name: np.array(data) for name, data in program.weights.items()}
    for op in program.block:
        key = op.attributes.get("name")
        if isinstance(key, str) and key in names:
            op.set_attribute("name", names[key])
    return program
