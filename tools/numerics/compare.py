"""Do two programs compute the same? If not, at which op do they part?"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import attrs
import numpy as np

from irtool.dialects.pd_op.support.formulas import splat
from irtool.ir import Array, IRError, Operation, Value
from irtool.ir.analysis.aliasing import Aliases
from irtool.ir.core.diagnostics import Diagnostic, handling, listing, note
from irtool.ir.core.program import Program
from irtool.ir.core.regions import links
from irtool.ir.core.traits import ControlFlow
from irtool.ir.interpreter.run import convert_inputs
from irtool.passes.manager import apply
from irtool.tools.debug.observers import arrays_in
from irtool.tools.numerics.inputs import Arrays, InputSource
from irtool.tools.numerics.isolate import Recorder
from irtool.tools.numerics.precision import in_float64

TOLERANCES = {
    "float64": 1e-9,
    "complex128": 1e-9,
    "float32": 2e-5,
    "complex64": 2e-5,
    "float16": 4e-3,
    "bfloat16": 3e-2,
}
"""Relative to each element, and to the scale of its tensor. Integers must be equal."""


@attrs.frozen
class Difference:
    message: str
    op: Operation | None = None  # of the first program
    inputs: Mapping[str, Array] = attrs.Factory(dict)

    def diagnostic(self, subject: str, program: Program) -> Diagnostic:
        notes = []
        if self.op:
            notes.append(note(f"they first part at {self.op.name}", self.op.location))
        shown = [
            f"{name}={_brief(array)}"
            for name, array in self.inputs.items()
            if name not in program.weights
        ]
        if shown:
            notes.append(note(f"with the inputs {listing(shown, 6)}", None))
        return Diagnostic("error", f"{subject}: {self.message}", program.location, None, notes)


def _brief(array: Array) -> str:
    shape = "x".join(map(str, array.shape))
    return (
        f"{' '.join(np.array2string(array, precision=4, separator=',').split())} ({shape or 'scalar'})"
        if array.size <= 6
        else f"({shape})"
    )


def _scale(sizes: Array) -> float:
    """The size of the terms whose rounding an element may carry. A few huge ones, as in a mask, do not count."""
    return (
        max(min(sizes.max(), max(100 * np.quantile(sizes, 0.25), 1)), 1e-3) if sizes.size else 1e-3
    )


def mismatch(
    expected: Array, actual: Array, tolerance: float | None = None, noise: float = 0
) -> str | None:
    """How two arrays differ, beyond the tolerance and `noise`; or None."""
    if (expected.shape, expected.dtype) != (actual.shape, actual.dtype):
        return f"is {actual.dtype}{list(actual.shape)}, not {expected.dtype}{list(expected.shape)}"
    if expected.dtype.name not in TOLERANCES:
        close = expected == actual
    else:
        tolerance = TOLERANCES[expected.dtype.name] if tolerance is None else tolerance
        want, got = (
            array.astype(complex if array.dtype.kind == "c" else float)
            for array in (expected, actual)
        )
        floor = tolerance * _scale(np.abs(want[np.isfinite(want) & (want != 0)])) + noise
        close = np.isclose(got, want, tolerance, floor, equal_nan=True)
    wrong = np.argwhere(~np.asarray(close))
    if not len(wrong):
        return None
    at = tuple(map(int, wrong[0]))
    return f"is {actual[at]} at {list(at)}, not {expected[at]} ({len(wrong)} of {expected.size} differ)"


@attrs.define
class Comparison:
    """Holds programs against `reference`, on inputs from `source`."""

    reference: Program
    source: InputSource
    tolerance: float | None = None
    runs: int = 0
    finite: bool = False  # whether any number that was compared is

    def with_program(self, other: Program, extra_outputs: bool = False) -> Difference | None:
        """What the programs leave in their inputs counts too, as their `X@UPDATED` outputs."""
        if not (_writes_inputs(self.reference) or _writes_inputs(other)):
            return self._with_outputs(other, list(self.reference.outputs), extra_outputs)
        with handling(lambda _: None):
            functional = attrs.evolve(self, reference=apply(self.reference, "functionalize"))
            difference = functional.with_program(apply(other, "functionalize"), extra_outputs)
        shared = [name for name in self.reference.outputs if name in other.outputs]
        return difference or self._with_outputs(other, shared, extra_outputs=True)

    def _with_outputs(
        self, other: Program, expected: list[str], extra_outputs: bool
    ) -> Difference | None:
        found = list(other.outputs)
        missing = [name for name in expected if name not in found]
        added = [] if extra_outputs else [name for name in found if name not in expected]
        if missing or added:
            return Difference(
                f"only one of them has the output {listing(repr(name) for name in missing + added)}"
            )

        def own(inputs: Arrays) -> Arrays:
            return {
                name: x
                for name, x in inputs.items()
                if name in self.source.given or name not in other.weights
            }

        for inputs, outputs in self.source.variations(self.reference):
            self.runs += 1
            try:
                actual = self.source.run(other, own(inputs), outputs=expected)
            except IRError as error:
                return Difference(
                    f"only the first runs; the other fails: {error.diagnostics[0].message}",
                    None,
                    inputs,
                )
            if wrong := self._first_wrong(inputs, outputs, actual):
                theirs = self._values(other, own(inputs), expected)
                return Difference(
                    wrong[1],
                    self._parting(wrong[0], inputs, _among(theirs, self.tolerance)),
                    inputs,
                )
        return None

    def with_values(
        self, inputs: Arrays, outputs: Arrays, actual: Arrays, theirs: Mapping[Value, Array]
    ) -> Difference | None:
        """One of the source's variations against another executor's outputs, and its value for each result."""
        self.runs += 1
        if not (wrong := self._first_wrong(inputs, outputs, outputs | actual)):
            return None

        def agrees(value: Value, array: Array) -> bool:
            return value in theirs and not mismatch(array, theirs[value], self.tolerance)

        return Difference(wrong[1], self._parting(wrong[0], inputs, agrees), inputs)

    def _first_wrong(
        self, inputs: Arrays, expected: Arrays, actual: Arrays
    ) -> tuple[str, str] | None:
        exact: Arrays | None = None
        for name in actual:
            want = expected[name]
            self.finite |= bool(np.isfinite(want).any())
            problem = mismatch(want, actual[name], self.tolerance)
            if (
                problem
                and self.tolerance is None
                and want.dtype.name in ("float32", "float16", "bfloat16")
            ):
                # The reference has rounding errors of its own. Allow the other program a few times as much.
                exact = self._in_float64(inputs) if exact is None else exact
                errors = (
                    np.abs(exact[name] - want)
                    if name in exact and exact[name].shape == want.shape
                    else np.zeros(0)
                )
                problem = mismatch(
                    want, actual[name], noise=8 * float(errors[np.isfinite(errors)].max(initial=0))
                )
            if problem:
                return name, f"the output '{name}' {problem}"
        return None

    def _in_float64(self, inputs: Arrays) -> Arrays:
        try:
            with handling(lambda _: None), np.errstate(all="ignore"):
                wide = in_float64(self.reference)
                return self.source.run(wide, convert_inputs(wide, wide.inputs, inputs))
        except IRError:
            return {}

    def _values(
        self, program: Program, inputs: Arrays, outputs: list[str] | None = None
    ) -> dict[Value, Any]:
        recorder = Recorder()
        self.source.run(program, inputs, outputs=outputs, observer=recorder)
        return {
            value: data
            for op, found in recorder.results.items()
            for value, data in zip(op.results, found)
        }

    def _parting(
        self, output: str, inputs: Arrays, agrees: Callable[[Value, Array], bool]
    ) -> Operation | None:
        """Walk back from a wrong output through values that the other side lacks. The earliest op is the one."""
        ours = self._values(self.reference, inputs)
        start = self.reference.outputs[output]
        lost, pending = {start}, [start]
        while pending:
            op = pending.pop().op
            yielded = (
                [v for link in links(op) for v in link.sources]
                if op and op.definition.has(ControlFlow)
                else []
            )
            for value in [*op.operands, *yielded] if op else ():
                if (
                    value is None
                    or value in lost
                    or value.op is None
                    or not value.op.operands
                    or value not in ours
                ):
                    continue
                if splat(value) is None and not all(
                    agrees(value, array) for array in arrays_in([ours[value]])
                ):
                    lost.add(value)
                    pending.append(value)
        ops = (
            op
            for op in _by_completion(self.reference)
            if any(result in lost for result in op.results)
        )
        return next((op for op in ops if not op.definition.variadic or op.regions), start.op)


def _writes_inputs(program: Program) -> bool:
    return any(map(program.analysis(Aliases).writes, program.inputs.values()))


def _by_completion(program: Program) -> list[Operation]:
    """The ops in order, each after those in its regions."""

    def visit(op: Operation) -> list[Operation]:
        return [*(done for region in op.regions for inner in region for done in visit(inner)), op]

    return [done for op in program.block for done in visit(op)]


def _among(values: Mapping[Value, Any], tolerance: float | None) -> Callable[[Value, Array], bool]:
    """Two programs share no names, so a value agrees if the other program computes it anywhere."""
    by_type: dict[object, list[Array]] = defaultdict(list)
    for array in arrays_in(list(values.values())):
        by_type[array.shape, array.dtype].append(array)
    return lambda _, array: any(
        not mismatch(array, other, tolerance) for other in by_type[array.shape, array.dtype]
    )
