"""What a back end is, the table of all of them, and `irtool.run`, which reads it."""

import importlib
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any, Protocol

import attrs

from irtool.ir import Array, IRError
from irtool.ir.analysis.liveness import only_outputs
from irtool.ir.analysis.lost_digits import warn_of_lost_digits
from irtool.ir.core.diagnostics import UsageError, nearest
from irtool.ir.core.limits import DEFAULT_LIMITS, Limits
from irtool.ir.core.program import Program, location_of, require_program
from irtool.ir.interpreter import run as interpreter
from irtool.ir.interpreter.machine import Observer
from irtool.ir.interpreter.sizing import RankError

REFERENCE = "numpy"
BACKENDS = {
    "paddle": "irtool.tools.backends.paddle.session",
    "onnxruntime": "irtool.tools.backends.onnx.backend",
}
"""For each back end but the interpreter, a module that has it as `BACKEND`."""


@attrs.frozen
class Options:
    device: str = "cpu"
    repair: bool = True  # whether to work round the back end's known faults


class Session(Protocol):
    """A program that is ready to run. It does not see later changes to the program."""

    def run_each(
        self, input_sets: Sequence[Mapping[str, Any]], seed: int
    ) -> list[dict[str, Array] | IRError]:
        """For each set of inputs, the outputs that were computed, or why there are none."""


class Backend(Protocol):
    title: str  # its name in a sentence

    def open(self, program: Program, options: Options) -> Session:
        """Raises IRError if the back end is not installed, or cannot take the program."""


def backend_named(name: str) -> Backend:
    if name not in BACKENDS:
        raise UsageError(f"there is no back end '{name}'", hint=nearest(name, BACKENDS))
    backend: Backend = importlib.import_module(BACKENDS[name]).BACKEND
    return backend


@attrs.frozen
class _Opener:
    """An analysis, so that a session is kept until the program changes."""

    backend: str
    options: Options
    outputs: frozenset[str] | None

    def __call__(self, program: Program) -> Session:
        wanted = program if self.outputs is None else only_outputs(program, self.outputs)
        return backend_named(self.backend).open(wanted, self.options)


def run(
    program: Program,
    inputs: Mapping[str, Any] | None = None,
    *,
    outputs: Collection[str] | None = None,
    seed: int = 0,
    limits: Limits = DEFAULT_LIMITS,
    observer: Observer | None = None,
    backend: str = REFERENCE,
    device: str = "cpu",
) -> dict[str, Array]:
    """The program's outputs by name, as arrays of their own. The caller's arrays are never written.

    With `outputs`, only those are computed, and only the inputs that they need must be given.
    `limits` and `observer` apply to the NumPy back end only.
    """
    require_program(program)
    names = None if outputs is None or not all(isinstance(o, str) for o in outputs) else outputs
    warn_of_lost_digits(program, names)
    if backend == REFERENCE:
        if device != "cpu":
            hint = f"choose another back end, as in --backend={next(iter(BACKENDS))}"
            raise UsageError("the NumPy back end runs on the CPU only", hint=hint)
        interpret = partial(
            interpreter.run,
            inputs=inputs,
            outputs=outputs,
            seed=seed,
            limits=limits,
            observer=observer,
        )
        try:
            return interpret(program)
        except RankError:
            from irtool.tools.backends.squeezes import with_true_ranks

            return with_true_ranks(program, interpret)[1]
    title, known, declared = backend_named(backend).title, program.outputs, program.inputs
    for name in outputs or ():
        if name not in known:
            raise IRError(f"no output is named '{name}'", program.location, nearest(name, known))
    if outputs is not None and not outputs:
        return {}
    arrays = interpreter.convert_inputs(program, declared, inputs or {})
    wanted = None if outputs is None else frozenset(outputs)
    session = program.analysis(_Opener(backend, Options(device), wanted))
    (found,) = session.run_each([arrays], seed)
    if isinstance(found, IRError):
        from irtool.tools.backends.squeezes import settled_for

        if (settled := settled_for(program, arrays, seed)) is program:
            raise found
        return run(settled, arrays, outputs=outputs, seed=seed, backend=backend, device=device)
    for name in known if outputs is None else outputs:
        if name not in found:
            message = f"{title} computed nothing for the output '{name}'"
            raise IRError(message, location_of(known[name]))
    interpreter.check_companions(declared, arrays, found)
    return found
