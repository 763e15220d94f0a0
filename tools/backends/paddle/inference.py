"""Running a program with Paddle Inference, through all of its passes or the first few."""

import json
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import attrs
import numpy as np

from irtool.dialects.formats.files import load, save
from irtool.dialects.formats.saved.lowering import lower
from irtool.dialects.formats.saved.weights import is_stored
from irtool.ir import Array, Builder, DType, IRError, TensorType
from irtool.ir.core.basis import basis
from irtool.ir.core.diagnostics import UsageError, handling, listing
from irtool.ir.core.program import Program, input_name, output_name
from irtool.tools.backends.paddle import inference_child as child
from irtool.tools.backends.paddle.bridge import (
    describe_ending,
    from_bits,
    reason_in,
    require_paddle,
    to_bits,
)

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
    """A context manager that owns the child process and its files."""

    def __init__(self, timeout: float = 300) -> None:
        self.timeout = timeout
        self._stages: dict[Pipeline, list[tuple[str, Pipeline]]] = {}

    def __enter__(self) -> Self:
        require_paddle()
        self._root = tempfile.TemporaryDirectory(prefix="irtool-")
        command = [sys.executable, "-P", child.__file__, str(self.timeout)]
        pipe, quiet = subprocess.PIPE, subprocess.DEVNULL
        self._process = subprocess.Popen(command, bufsize=0, stdin=pipe, stdout=pipe, stderr=quiet)
        return self

    def __exit__(self, *exception: object) -> None:
        with self._process as process:
            process.terminate()
        self._root.cleanup()

    def run(
        self, program: Program, inputs: Mapping[str, Array], pipeline: Pipeline, keep: bool = False
    ) -> Prediction:
        """Paddle's results. With `keep`, also the program that its passes made."""
        folder = Path(self._root.name, "run")
        with suppress(FileNotFoundError):
            shutil.rmtree(folder)
        folder.mkdir()
        names = export(program, inputs, folder)
        request = {"folder": str(folder), "keep": keep, **attrs.asdict(pipeline)}
        (folder / child.LOG).touch()
        status = self._serve(request)
        passes = tuple(_RUNNING.findall((folder / child.LOG).read_text("utf-8", "replace")))
        optimized = _optimized(folder, names) if keep else None
        if error := self._error(status, folder):
            return Prediction({}, error, passes, optimized, timed_out=status is None)
        with np.load(folder / child.OUTPUTS, allow_pickle=False) as arrays:
            outputs = {
                names[key]: from_bits(array) for key, array in arrays.items() if key in names
            }
        return Prediction(outputs, None, passes, optimized)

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
                settings = Pipeline(pipeline.onednn, leading[:count], deleted)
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

    def _serve(self, request: Mapping[str, Any]) -> int | None:
        """The exit code of the run, or None if it took too long."""
        requests, replies = self._process.stdin, self._process.stdout
        assert requests is not None and replies is not None
        with suppress(BrokenPipeError):
            requests.write(json.dumps(request).encode() + b"\n")
        if not (reply := replies.readline()):
            hint = "see whether `python -c 'import paddle.inference'` works"
            raise IRError("the process that runs Paddle Inference has ended", hint=hint)
        status: int | None = json.loads(reply)
        return status

    def _error(self, status: int | None, folder: Path) -> str | None:
        if status is None:
            return f"it did not finish in {self.timeout:g} s"
        if status:
            return describe_ending(status)
        if (folder / child.ERROR).exists():
            return reason_in((folder / child.ERROR).read_text("utf-8"))
        return None


def export(program: Program, inputs: Mapping[str, Array], folder: Path) -> dict[str, str]:
    """Write the model and its inputs. Gives the name of each input and output by Paddle's for it.

    Weights stay parameters, since many passes match only those.
    """
    model = program.clone()
    lower(model)
    given = {**program.weights, **inputs}
    names: dict[str, str] = {}
    feed: dict[str, Any] = {}
    model.weights = {}
    for op in model.block:
        with Builder.before(op):
            if op.definition.input_name:
                name = input_name(op.result) or ""
                if not op.result.uses:
                    op.erase()
                elif is_stored(op.result):
                    model.weights[name] = given[name]
                else:
                    key = f"input_{len(feed)}"
                    names[key] = name
                    feed[key] = to_bits(np.array(given[name], order="C"))
                    op.replace([basis().input(key, op.result.type, True)])
            elif (output := output_name(op)) is not None and (value := op.operands[0]) is not None:
                position = len(names) - len(feed)
                key = f"output_{position}"
                names[key] = output
                basis().output(key, value, position)
                op.replace([value] * len(op.results))
    if not model.weights:  # Paddle Inference cannot load a model that has none
        model.weights[_UNUSED] = np.zeros(1, np.float32)
        model.add_input(_UNUSED, TensorType([1], DType.float32))
    save(model, folder / child.MODEL)
    np.savez(folder / child.INPUTS, **feed)
    return names


def _optimized(folder: Path, names: Mapping[str, str]) -> Program | None:
    """None if Paddle did not get as far as saving it, or if what it saved is not valid."""
    try:
        with handling(lambda _: None):
            program = load(folder / child.OPTIMIZED)
    except IRError:
        return None
    program.weights = {name: np.array(data) for name, data in program.weights.items()}
    for op in program.block:
        key = op.attributes.get("name")
        if isinstance(key, str) and key in names:
            op.set_attribute("name", names[key])
    return program
