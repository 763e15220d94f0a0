"""Handing programs to PaddlePaddle and back, through the saved format, which keeps every digit."""

import re
from collections.abc import Callable, Container, Mapping, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np

from irtool.dialects.formats.saved.lowering import lower
from irtool.dialects.formats.saved.reader import read_saved
from irtool.dialects.formats.saved.weights import is_stored
from irtool.dialects.formats.saved.writer import to_json
from irtool.dialects.paddle.versions import installed_version
from irtool.ir import Array, Builder, DType, IRError, TensorType, Value
from irtool.ir.core.basis import basis
from irtool.ir.core.diagnostics import UsageError
from irtool.ir.core.program import Program, input_name, output_name
from irtool.ir.core.traits import UsesStack
from irtool.ir.interpreter.run import convert_inputs, require_inputs
from irtool.ir.ops.registry import lookup
from irtool.passes.ordered_writes import order_writes
from irtool.passes.saved_cuts import savable
from irtool.tools.backends.paddle import executor, scopes
from irtool.tools.backends.paddle.worker import Failure, Worker, shared_worker
from irtool.tools.backends.paddle.worker import reason_in as reason_in

_DEVICE = re.compile(r"[a-z_]+(:\d+)?")

Fetch = Callable[[str, Value, int], Value]
"""Builds the op that gives an output, from its name, its value and its position."""


class Job(NamedTuple):
    """A program ready for a worker. Paddle sees its inputs and outputs by number."""

    program: Program
    inputs: dict[str, Array]  # by Paddle's names
    outputs: dict[str, Value]  # by the user's names, in order
    names: dict[str, str]  # the user's name for each of Paddle's
    in_order: bool = False  # Paddle's threads may let a write overtake a read

    def named(self, arrays: Sequence[Array | None]) -> dict[str, Array]:
        """The outputs that were computed, from those that Paddle gives in order."""
        pairs = zip(self.outputs, arrays)
        return {name: from_bits(array) for name, array in pairs if array is not None}


def prepare(program: Program, inputs: Mapping[str, Any]) -> Job:
    """A job that runs the program, with Paddle's faults worked round."""
    program = program.clone()
    order_writes(program)
    lower(program, keep_cuts=False)
    return job_of(program, inputs)._replace(in_order=True)


def job_of(program: Program, inputs: Mapping[str, Any], keep_weights: bool = False) -> Job:
    """Make a lowered program feed every input and fetch every output, whichever op stood for it.

    With `keep_weights`, those stay parameters, and their values go into the program.
    """
    declared = program.inputs
    arrays = convert_inputs(program, declared, inputs)
    missing = [name for name, value in declared.items() if value.uses and name not in arrays]
    require_inputs(declared, missing)
    used = {name: value for name, value in declared.items() if value.uses}
    kept = [name for name, value in used.items() if keep_weights and is_stored(value)]
    names, outputs = number_interface(program, kept)
    feed = {key: to_bits(np.asarray(arrays[name], order="C")) for key, name in names.items()}
    names |= {output_key(position): name for position, name in enumerate(outputs)}
    program.weights = {name: arrays[name] for name in kept}
    return Job(program, feed, outputs, names)


def number_interface(
    program: Program, kept: Container[str] = (), fetch: Fetch | None = None
) -> tuple[dict[str, str], dict[str, Value]]:
    """Number the outputs, and the inputs that are used and not `kept`.

    Gives the user's name for each of Paddle's inputs, and the outputs by the user's names.
    """
    inputs: dict[str, str] = {}
    outputs: dict[str, Value] = {}
    for op in program.block:
        with Builder.before(op):
            if op.definition.input_name:
                own_name = input_name(op.result) or ""
                if not op.result.uses:
                    op.erase()
                elif own_name not in kept:
                    key = f"input_{len(inputs)}"
                    inputs[key] = own_name
                    op.replace([basis().input(key, op.result.type, True)])
            elif (name := output_name(op)) is not None and (value := op.operands[0]) is not None:
                if not isinstance(value.type, TensorType):
                    raise IRError(f"the output '{name}' is {value.type}, not a tensor", op.location)
                if name not in outputs:
                    position = len(outputs)
                    outputs[name] = (fetch or basis().output)(output_key(position), value, position)
                op.replace([value] * len(op.results))
    return inputs, outputs


def output_key(position: int) -> str:
    return f"output_{position}"


def to_bits(array: Array) -> Array:
    """Paddle's NumPy form of bfloat16 is uint16."""
    return array.view(np.uint16) if array.dtype.type.__name__ == "bfloat16" else array


def from_bits(array: Array) -> Array:
    return array.view(DType.bfloat16.numpy) if array.dtype == np.uint16 else array


def run_jobs(
    jobs: Sequence[Job], device: str = "cpu", seed: int = 0, timeout: float | None = None
) -> list[dict[str, Array] | IRError]:
    """The outputs of each job, or why there are none. Paddle restarts after an abort or timeout."""
    if not _DEVICE.fullmatch(device):
        raise UsageError(f"'{device}' is not a device", hint="write cpu, gpu or gpu:N")
    require_paddle()
    results: list[dict[str, Array] | IRError] = []
    # A worker that stayed would keep a device's memory.
    with nullcontext(shared_worker()) if device == "cpu" else Worker() as worker:
        for job in jobs:
            arguments = to_json(job.program), job.inputs, device, seed, job.in_order
            try:
                arrays = worker.call(executor.run_seeded, *arguments, timeout=timeout)
                results.append(job.named(arrays))
            except Failure as failure:
                results.append(IRError(f"Paddle failed: {failure.reason}", job.program.location))
    return results


def _failure(report: str, program: Program | None = None) -> IRError:
    return IRError(f"Paddle failed: {reason_in(report)}", program.location if program else None)


def require_paddle() -> None:
    """Raises IRError unless a Paddle that irtool works with is installed."""
    installed_version()


def from_paddle(program: Any, scope: Any = None) -> Program:
    """A `paddle.static.Program` as irtool's, with copies of the weights in `scope` (or global)."""
    require_paddle()
    import paddle

    if not isinstance(program, paddle.pir.Program):
        raise TypeError(f"expected a PIR paddle.static.Program, not {type(program).__name__}")
    _refuse_stacks(program.global_block())
    try:
        text = executor.serialized(program)
    except Exception as error:
        raise _failure(f"{type(error).__name__}: {error}") from error
    result = read_saved(text, "<paddle>")
    scope = paddle.static.global_scope() if scope is None else scope
    found = {}
    for name, value in result.inputs.items():
        variable = scope.find_var(name) if is_stored(value) else None
        if variable is not None and variable.get_tensor()._is_initialized():
            found[name] = from_bits(np.array(variable.get_tensor()))
    result.weights = convert_inputs(result, result.inputs, found)
    scopes.note_taken(result, scope)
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
    program = savable(program)
    lower(program)
    text, weights = to_json(program), convert_inputs(program, program.inputs, {})
    require_paddle()
    import paddle

    try:
        result = executor.deserialized(text)
    except Exception as error:
        raise _failure(f"{type(error).__name__}: {error}", program) from error
    scope = paddle.static.global_scope() if scope is None else scope
    place = paddle.set_device(paddle.get_device())
    scopes.put(program, {name: to_bits(array) for name, array in weights.items()}, scope, place)
    return result
