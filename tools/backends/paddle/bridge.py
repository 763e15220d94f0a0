"""Handing programs to PaddlePaddle and back, through the saved format, which keeps every digit."""

import importlib.util
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from irtool.dialects.formats.saved.lowering import lower
from irtool.dialects.formats.saved.reader import read_saved
from irtool.dialects.formats.saved.weights import is_stored
from irtool.dialects.formats.saved.writer import to_json
from irtool.ir import Array, Builder, DType, IRError, TensorType, Value
from irtool.ir.core.basis import basis
from irtool.ir.core.diagnostics import UsageError
from irtool.ir.core.program import Program, input_name, output_name
from irtool.ir.core.traits import UsesStack
from irtool.ir.interpreter.run import convert_inputs, require_inputs
from irtool.ir.ops.registry import lookup
from irtool.tools.backends.paddle import child

_DEVICE = re.compile(r"[a-z_]+(:\d+)?")
_REASON = re.compile(r"^\s*(?:\w+: )?(\(\w+\) .*|\w+Error: (?!In user code)\S.*)", re.MULTILINE)


class Job(NamedTuple):
    """A program ready for the child process. Paddle sees its inputs and outputs by number."""

    program: Program
    inputs: dict[str, Array]
    outputs: dict[str, Value]


def prepare(program: Program, inputs: Mapping[str, Any]) -> Job:
    """A job that runs the program, with Paddle's faults worked round."""
    program = program.clone()
    lower(program, keep_cuts=False)
    return job_of(program, inputs)


def job_of(program: Program, inputs: Mapping[str, Any]) -> Job:
    """Make a lowered program feed every input and fetch every output, whichever op stood for it."""
    declared = program.inputs
    arrays = convert_inputs(program, declared, inputs)
    missing = [name for name, value in declared.items() if value.uses and name not in arrays]
    require_inputs(declared, missing)
    job = Job(program, {}, {})
    for op in program.block:
        with Builder.before(op):
            if op.definition.input_name:
                if op.result.uses:
                    key = f"input_{len(job.inputs)}"
                    job.inputs[key] = to_bits(arrays[input_name(op.result) or ""])
                    op.result.replace_uses(basis().input(key, op.result.type, True))
                op.erase()
            elif (name := output_name(op)) is not None and (value := op.operands[0]) is not None:
                if not isinstance(value.type, TensorType):
                    raise IRError(f"the output '{name}' is {value.type}, not a tensor", op.location)
                if name not in job.outputs:
                    position = len(job.outputs)
                    job.outputs[name] = basis().output(f"output_{position}", value, position)
                op.replace(job.outputs[name])
    return job


def to_bits(array: Array) -> Array:
    """Paddle's NumPy form of bfloat16 is uint16."""
    return array.view(np.uint16) if array.dtype.name == "bfloat16" else array


def from_bits(array: Array) -> Array:
    return array.view(DType.bfloat16.numpy) if array.dtype == np.uint16 else array


def run_jobs(
    jobs: Sequence[Job], device: str = "cpu", seed: int = 0, timeout: float | None = None
) -> list[dict[str, Array] | IRError]:
    """The outputs of each job, or why there are none. Paddle restarts after an abort or timeout."""
    if not _DEVICE.fullmatch(device):
        raise UsageError(f"'{device}' is not a device", hint="write cpu, gpu or gpu:N")
    texts = [to_json(job.program) for job in jobs]
    require_paddle()
    with tempfile.TemporaryDirectory(prefix="irtool-") as root:
        folders = [Path(root, f"{index:08}") for index in range(len(jobs))]
        for job, text, folder in zip(jobs, texts, folders):
            folder.mkdir()
            (folder / child.PROGRAM).write_text(text, "utf-8")
            arrays: dict[str, Any] = job.inputs
            np.savez(folder / child.INPUTS, **arrays)
        command = [sys.executable, "-P", child.__file__, device, str(seed), root]
        while pending := [folder for folder in folders if not child.is_done(folder)]:
            ending = _run_child(command, timeout)
            # Blame only the first job of a process: it may have corrupted the heap for the others.
            if not child.is_done(pending[0]):
                (pending[0] / child.ERROR).write_text(ending, "utf-8")
        return list(map(_result, jobs, folders))


def _run_child(command: Sequence[str], timeout: float | None) -> str:
    """How the process ended."""
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, check=False, timeout=timeout
        )
    except subprocess.TimeoutExpired:
        return f"it did not finish in {timeout} s"
    return describe_ending(done.returncode, done.stderr.decode("utf-8", "replace"))


def describe_ending(status: int, log: str = "") -> str:
    ending = signal.strsignal(-status) if status < 0 else f"exit status {status}"
    reasons = _REASON.findall(log)
    return f"its process ended ({ending})" + (f": {reasons[-1]}" if reasons else "")


def _result(job: Job, folder: Path) -> dict[str, Array] | IRError:
    if (folder / child.ERROR).exists():
        return _failure((folder / child.ERROR).read_text("utf-8"), job.program)
    return read_outputs(job, folder / child.OUTPUTS)


def read_outputs(job: Job, path: Path) -> dict[str, Array]:
    with np.load(path, allow_pickle=False) as arrays:
        return {
            name: from_bits(arrays[str(i)])
            for i, name in enumerate(job.outputs)
            if str(i) in arrays
        }


def _failure(report: str, program: Program | None = None) -> IRError:
    return IRError(f"Paddle failed: {reason_in(report)}", program.location if program else None)


def reason_in(report: str) -> str:
    """Paddle's reports run to pages of call stacks, of which one line says what is wrong."""
    match = _REASON.search(report)
    reason = match[1] if match else report.strip().partition("\n")[0]
    return re.sub(r"\s*\(at \S+:\d+\)", "", reason)[:400]


def require_paddle() -> None:
    if importlib.util.find_spec("paddle") is None:
        raise IRError(
            "PaddlePaddle is not installed",
            hint="pip install paddlepaddle==3.3.1 setuptools, as the extra [paddle] does",
        )


def from_paddle(program: Any, scope: Any = None) -> Program:
    """A `paddle.static.Program` as irtool's, with copies of the weights in `scope` (or global)."""
    require_paddle()
    import paddle

    if not isinstance(program, paddle.pir.Program):
        raise TypeError(f"expected a PIR paddle.static.Program, not {type(program).__name__}")
    _refuse_stacks(program.global_block())
    with tempfile.TemporaryDirectory(prefix="irtool-") as folder:
        path = Path(folder, child.PROGRAM)
        try:
            paddle.base.core.serialize_pir_program(program, str(path))
        except Exception as error:
            raise _failure(f"{type(error).__name__}: {error}") from error
        result = read_saved(path.read_text("utf-8"), "<paddle>")
    scope = paddle.static.global_scope() if scope is None else scope
    found = {}
    for name, value in result.inputs.items():
        variable = scope.find_var(name) if is_stored(value) else None
        if variable is not None and variable.get_tensor()._is_initialized():
            found[name] = from_bits(np.array(variable.get_tensor()))
    result.weights = convert_inputs(result, result.inputs, found)
    return result


def _refuse_stacks(block: Any) -> None:
    """Paddle would drop these ops without a word."""
    for op in block.ops:
        if lookup(op.name()).has(UsesStack):
            hint = "irtool.parse(str(program)) reads it, with six digits of each constant"
            raise IRError(f"{op.name()}: Paddle's saved format has no stacks", hint=hint)
        for inner in op.blocks():
            _refuse_stacks(inner)


def to_paddle(program: Program, scope: Any = None) -> Any:
    """A `paddle.static.Program` that fetches the outputs. Weights go into `scope` (or global)."""
    program = program.clone()
    lower(program)
    text, weights = to_json(program), convert_inputs(program, program.inputs, {})
    require_paddle()
    import paddle

    result = paddle.pir.Program()
    with tempfile.TemporaryDirectory(prefix="irtool-") as folder:
        path = Path(folder, child.PROGRAM)
        path.write_text(text, "utf-8")
        try:
            paddle.base.core.deserialize_pir_program(str(path), result)
        except Exception as error:
            raise _failure(f"{type(error).__name__}: {error}", program) from error
    scope = paddle.static.global_scope() if scope is None else scope
    place = paddle.set_device(paddle.get_device())
    for name, array in weights.items():
        scope.var(name).get_tensor().set(np.array(to_bits(array)), place)
    return result
