"""The cases of an op in a back end that runs programs. Its derivatives are irtool's own."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from irtool.ir import Array, IRError
from irtool.ir.analysis.liveness import only_outputs
from irtool.ir.core.diagnostics import UsageError
from irtool.ir.core.program import Program
from irtool.ir.interpreter import run as interpreter
from irtool.tools.backends.interface import Backend, Options
from irtool.tools.check.engine.values import Arrays
from irtool.tools.check.ops.cases import Case, Difference, Failure, Result
from irtool.tools.plugins import describe

Guard = Callable[[Callable[[], Result]], Result]
"""Makes a call that may crash or hang."""


@attrs.frozen
class _Interpreted:
    program: Program

    def run_each(
        self, input_sets: Sequence[Mapping[str, Any]], seed: int
    ) -> list[dict[str, Array] | IRError]:
        return [interpreter.run(self.program, inputs, seed=seed) for inputs in input_sets]


class Interpreter:
    """irtool's own kernels, whose results in the narrow dtypes are held against float64."""

    title = "NumPy"

    def open(self, program: Program, options: Options) -> _Interpreted:
        if options.device != "cpu":
            raise UsageError("the NumPy back end runs on the CPU only")
        return _Interpreted(program)


class AnyBackend:
    has_eager_mode = isolates = False

    def __init__(self, backend: Backend, device: str, guard: Guard) -> None:
        self.title, self._backend, self._guard = backend.title, backend, guard
        self._options = Options(device, repair=False)

    def run(self, cases: Sequence[Case]) -> list[Result]:
        return [self._run(case) for case in cases]

    def _run(self, case: Case) -> Result:
        variant = case.variant
        try:
            program = only_outputs(variant.program(case.order, case.dynamic), case.wanted)
        except IRError as error:
            return Failure("lacking", error.diagnostics[0].message)
        given = case.inputs
        inputs = {  # the cotangent of what is frozen is zero
            name: given[name] if name in given else np.zeros_like(variant.tensors[name])
            for name in program.inputs
        }

        # A session is made once and run often, so with sizes of -1 a later run is judged.
        earlier = [*_with_other_sizes(program, inputs), inputs] if case.dynamic else []
        result = self._guard(lambda: self._call(program, earlier, inputs))
        if isinstance(result, dict) and (absent := [y for y in case.wanted if y not in result]):
            return Failure("ended", f"it gives nothing for '{absent[0]}'")
        return result

    def _call(self, program: Program, earlier: list[Arrays], inputs: Arrays) -> Result:
        """What it cannot open, it does not offer."""
        session, given = None, _copied(inputs)
        try:
            session = self._backend.open(program, self._options)
            if earlier:
                session.run_each(list(map(_copied, earlier)), 0)
            (found,) = session.run_each([given], 0)
        except UsageError:
            raise
        except (IRError, NotImplementedError) as error:
            reason = error.diagnostics[0].message if isinstance(error, IRError) else describe(error)
            return Failure(
                "raised" if session and isinstance(error, IRError) else "lacking", reason
            )
        except Exception as error:  # a back end that is being written may raise anything
            return Failure("ended", describe(error))
        if isinstance(found, IRError):
            return Failure("raised", found.diagnostics[0].message)
        if not isinstance(found, Mapping):
            return Failure("ended", f"it gives a {type(found).__name__}, and not arrays by name")
        for name, array in inputs.items():
            if given[name].tobytes() != array.tobytes() and not program.inputs[name].mutable:
                return Failure("ended", f"it overwrites the caller's input '{name}'")
        return {name: np.array(found[name]) for name in program.outputs if name in found}

    def is_arbitrary(self, case: Case) -> bool:
        return case.variant.op.is_random

    def reproducer(self, case: Case, message: str, difference: Difference | None) -> None:
        """`irtool diff --against` runs the program that is saved with each fault."""

    def close(self) -> None:
        pass


def _copied(arrays: Arrays) -> Arrays:
    return {name: array.copy() for name, array in arrays.items()}


def _with_other_sizes(program: Program, inputs: Arrays) -> list[Arrays]:
    """The inputs with each size of -1 doubled, if the program takes them."""
    doubled = {
        name: np.tile(array, [1 + (size == -1) for size in program.inputs[name].tensor.dims or ()])
        for name, array in inputs.items()
    }
    try:
        interpreter.run(program, doubled)
    except IRError:
        return []
    return [doubled]
