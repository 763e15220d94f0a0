"""Does a back end compute what the interpreter does?

The outputs are compared on several sets of inputs. Then the back end is asked for every top-level
tensor, and each op is run here on the operands that it had there. So an error neither hides behind
later ops nor spreads to them.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from irtool.ir import Array, Builder, IRError, Operation, TensorType, Value
from irtool.ir.analysis.liveness import Liveness
from irtool.ir.core.basis import basis
from irtool.ir.core.diagnostics import Diagnostic, note
from irtool.ir.core.program import Program
from irtool.tools.backends.interface import Backend, Options
from irtool.tools.numerics.alignment import is_random
from irtool.tools.numerics.compare import Agreement, compare
from irtool.tools.numerics.diff import Outputs
from irtool.tools.numerics.inputs import Arrays, InputSource
from irtool.tools.numerics.isolate import can_isolate, isolate
from irtool.tools.numerics.report import Report, can_run
from irtool.tools.numerics.rounding import BACKEND_MARGIN, Noise


def diff_backend(
    program: Program,
    backend: Backend,
    source: InputSource,
    tolerance: float | None = None,
    device: str = "cpu",
) -> Report:
    """The back end gets the program unrepaired. It may refuse all inputs but the first set."""
    report, options = Report(), Options(device, repair=False)
    if not can_run(program, report):
        return report
    session = backend.open(program, options)
    draws = [op for op in program.walk() if is_random(op)]
    for op in draws:
        message = f"{op.name} draws other numbers in {backend.title}, so it was not compared"
        report.add_unknown(message, op.location)
    variations = list(source.variations(program))
    results = session.run_each([inputs for inputs, _ in variations], source.seed)
    if isinstance(results[0], IRError):
        raise results[0]

    def check_ops(inputs: Arrays) -> OpCheck:
        check = OpCheck(
            values_in(backend, program, inputs, options, source.seed), source, tolerance
        )
        source.run(program, inputs, observer=check)
        return check

    outputs, sets = Outputs(program, report), 0
    for (inputs, expected), actual in zip(variations, results):
        if isinstance(actual, IRError) or draws:
            continue
        sets += 1
        noise = Noise(program, inputs, source, tolerance, margin=BACKEND_MARGIN)
        found = {y: compare(expected[y], actual[y], tolerance, noise.of(y)) for y in actual}
        outputs.add(found, inputs, lambda *_, at=inputs: _blame(check_ops, at))
        if report.mismatches:
            return report
    for name in program.outputs.keys() - results[0].keys():
        report.add_unknown(f"{backend.title} computed nothing for '{name}'", program.location)
    try:
        check_ops(variations[0][0]).add_to(report)
    except IRError as error:
        message = f"the ops were not compared one by one: {error.diagnostics[0].message}"
        report.add_unknown(message, program.location)
    if not report.gaps:
        outputs.finish(sets)
    return report


def _blame(check_ops: Callable[[Arrays], "OpCheck"], inputs: Arrays) -> list[Diagnostic]:
    try:
        check = check_ops(inputs)
    except IRError:
        return []
    ops = [op for op, _ in check.faults] or check.doubtful
    return [note(f"they first part at {op.name}", op.location) for op in ops[:1]]


def values_in(
    backend: Backend, program: Program, inputs: Arrays, options: Options, seed: int = 0
) -> dict[Value, Array]:
    """Each top-level tensor that leads to an output, as the back end has it just after its op."""
    copies: dict[Value, Value] = {}
    probe = Program(program.block.clone(copies), program.weights, program.location)
    probe.mark_outputs()
    live = Liveness(program)
    results = [r for op in program.block for r in op.results if r in live and _is_observable(r)]
    values = {f"\0{index}": value for index, value in enumerate(results)}  # no output is so named
    for position, (name, value) in enumerate(values.items(), len(probe.outputs)):
        copy = copies[value]
        assert copy.op is not None
        with Builder.after(copy.op):
            basis().output(name, copy, position)
    (found,) = backend.open(probe, options).run_each([inputs], seed)
    if isinstance(found, IRError):
        raise found
    return {value: found[name] for name, value in values.items() if name in found}


def _is_observable(value: Value) -> bool:
    assert value.op is not None
    definition = value.op.definition
    if not isinstance(value.type, TensorType) or definition.output_name or definition.input_name:
        return False
    if definition.results and definition.results[value.index] in definition.internal:
        return is_random(value.op)  # the mask of dropout
    return True


class OpCheck:
    """An observer that compares each op's results with `theirs`, and then goes on from theirs."""

    def __init__(
        self, theirs: Mapping[Value, Array], source: InputSource, tolerance: float | None = None
    ) -> None:
        self._theirs, self._source, self._tolerance = theirs, source, tolerance
        self._operands: Sequence[Any] = ()
        self.faults: list[tuple[Operation, str]] = []  # with how the result differs
        self.doubtful: list[Operation] = []  # they differ, perhaps by rounding: loops, say
        self.precisions: list[float] = []

    def enter(self, op: Operation, operands: Sequence[Any]) -> None:
        self._operands = operands

    def leave(self, op: Operation, results: Sequence[Any]) -> Sequence[Any]:
        substituted = list(results)
        for index, (value, ours) in enumerate(zip(op.results, results)):
            theirs = self._theirs.get(value)
            if theirs is None or not isinstance(ours, np.ndarray):
                continue
            if not is_random(op):
                noise = noise_of_op(value, self._operands, self._source, self._tolerance)
                self._add(op, compare(ours, theirs, self._tolerance, noise))
            if (theirs.shape, theirs.dtype) == (ours.shape, ours.dtype):
                substituted[index] = theirs.view()
                substituted[index].setflags(write=False)
        return substituted

    def add_to(self, report: Report) -> None:
        for op, problem in self.faults:
            message = f"on the same operands, the result of {op.name} {problem}"
            report.add_wrong(message, op.location)
        report.add_compared(0, len(self.precisions))

    def _add(self, op: Operation, agreement: Agreement) -> None:
        if agreement.problem and can_isolate(op):
            self.faults.append((op, agreement.problem))
        elif agreement.problem:
            self.doubtful.append(op)
        elif agreement.compared:
            self.precisions.append(agreement.precision)


def noise_of_op(
    result: Value, operands: Sequence[Any], source: InputSource, tolerance: float | None = None
) -> Iterator[Array]:
    """Estimates of the rounding error that one op of another back end may put into its result."""
    op = result.op
    assert op is not None
    if can_isolate(op):
        program, inputs = isolate(op, operands)
        noise = Noise(program, inputs, source.for_inputs(()), tolerance, margin=BACKEND_MARGIN)
        name = op.definition.results[result.index] if op.definition.results else None
        yield from noise.of(f"result {name or f'out{result.index}'}")
