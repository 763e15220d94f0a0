"""Running the backward pass in a back end, which shows its wrong kernels.

The back end runs the whole program, unrepaired, and gives every top-level tensor. Each op is then
run here on the operands that it had there. So no error hides or spreads, and the back end's own
dropout masks are used.
"""

from collections.abc import Iterator

from irtool.ir import Array, IRError, Operation, TensorType, Value
from irtool.ir.core.diagnostics import Diagnostic, note
from irtool.ir.core.program import Program, location_of
from irtool.ir.interpreter.run import with_outputs
from irtool.passes.derivatives.first_order import is_float
from irtool.tools.backends.interface import Backend, Options
from irtool.tools.numerics.against import OpCheck, values_in
from irtool.tools.numerics.alignment import is_random
from irtool.tools.numerics.audit.blame import forward_note, in_layer
from irtool.tools.numerics.audit.known_faults import kernel_faults
from irtool.tools.numerics.audit.matching import ForwardOps
from irtool.tools.numerics.audit.signatures import differentiated
from irtool.tools.numerics.audit.subject import operand, read_in_place_gradients
from irtool.tools.numerics.compare import compare
from irtool.tools.numerics.inputs import Arrays, InputSource
from irtool.tools.numerics.report import Report, can_run
from irtool.tools.numerics.rounding import BACKEND_MARGIN, Noise


def check_kernels(
    original: Program, backend: Backend, source: InputSource, device: str, report: Report
) -> None:
    program = _with_ends_as_outputs(original)
    if not can_run(program, report):
        return
    inputs = source.draw(program)
    options = Options(device, repair=False)
    try:
        theirs = values_in(backend, program, inputs, options, source.seed)
    except IRError as error:
        fault = error.diagnostics[0]
        message = f"{backend.title} could not run it: {fault.message}"
        report.add_unknown(message, fault.location or program.location, fault.hint)
        return
    check = OpCheck(theirs, source)
    source.run(program, inputs, observer=check)
    faults = dict(reversed(check.faults))
    draws = [op for op in program.walk() if op.parent and is_random(op)]
    for op in draws:
        message = (
            f"{op.name} draws other numbers in {backend.title}, so its region was not compared"
        )
        report.add_unknown(message, op.location)
    for op in dict.fromkeys(check.doubtful) if not draws else ():
        for problem in _beyond_rounding(program, op, theirs, inputs, source):
            faults.setdefault(op, problem)
    forward = ForwardOps(program.block)
    for op in program.block:
        if op in faults:
            message = f"in {backend.title}, the result of {op.name}{in_layer(op)} {faults[op]}"
            report.add_wrong(message, op.location, _notes(op, forward))
        for result in op.results if differentiated(op) else ():
            if is_float(result) and result.uses and result not in theirs:
                message = f"{backend.title} computed nothing for {result}, a result of {op.name}"
                report.add_wrong(message, location_of(result), _notes(op, forward))
    report.add_compared(max(check.precisions, default=0), 0)


def _with_ends_as_outputs(original: Program) -> Program:
    """A back end may skip what leads to no output, and a training step marks few or none."""
    program = original.clone()
    read_in_place_gradients(program)
    program.mark_outputs()
    for op in program.block:
        if op.definition.output_name and not isinstance(operand(op, 0).type, TensorType):
            op.replace(op.operands)
    ends = [
        result
        for op in program.block
        if differentiated(op) or op.regions
        for result in op.results
        if is_float(result) and not result.uses
    ]
    program.add_outputs({f"\0end {index}": value for index, value in enumerate(ends)})
    return program


def _beyond_rounding(
    program: Program, op: Operation, theirs: dict[Value, Array], inputs: Arrays, source: InputSource
) -> Iterator[str]:
    """An op with regions cannot run alone, so its rounding error is measured in the whole."""
    probe, names = with_outputs(program, [result for result in op.results if result in theirs])
    copies = {copy: value for copy, value in _paired_values(probe, program) if value.op is not op}
    replay = OpCheck({c: theirs[v] for c, v in copies.items() if v in theirs}, source)
    ours = source.run(probe, inputs, observer=replay)
    noise = Noise(probe, inputs, source, margin=BACKEND_MARGIN)
    for result in op.results:
        if result in names:
            name = names[result]
            if problem := compare(ours[name], theirs[result], None, noise.of(name)).problem:
                yield problem


def _paired_values(copy: Program, program: Program) -> Iterator[tuple[Value, Value]]:
    ours, theirs = (
        [op for op in p.block if not op.definition.output_name] for p in (copy, program)
    )
    for first, second in zip(ours, theirs):
        yield from zip(first.results, second.results)


def _notes(op: Operation, forward: ForwardOps) -> list[Diagnostic]:
    notes = [note("the second value is irtool's, from the same operands", None)]
    partner = forward.match(op, {}) if differentiated(op) else None
    if partner is not None:
        return [*notes, forward_note(partner), *kernel_faults(partner)]
    return notes + [found for inner in op.walk() for found in kernel_faults(inner)]
