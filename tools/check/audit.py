"""`audit` of a program: is the backward pass that it holds that of its forward pass?

`wiring/` finds what is differentiated, and which values are given as gradients. The wiring judge
compares them with irtool's, and the rule judge holds irtool's rules against differences. With a
back end, the kernel judge has each op there.
"""

from collections.abc import Mapping, Sequence

from irtool.dialects.paddle.known_faults import unseen_faults
from irtool.ir import TensorType, Value
from irtool.ir.core.diagnostics import listing, plural
from irtool.ir.core.program import Program, location_of
from irtool.ir.interpreter.run import convert_inputs
from irtool.passes.derivatives.first_order import is_float
from irtool.tools.backends.interface import REFERENCE, Backend, backend_named
from irtool.tools.check.backend import Kernels
from irtool.tools.check.engine.forms import can_run, functional, is_cut
from irtool.tools.check.engine.inputs import InputSource
from irtool.tools.check.engine.report import Finding, Report
from irtool.tools.check.engine.session import checking
from irtool.tools.check.judges.wiring import Wiring
from irtool.tools.check.wiring.backward_passes import BackwardPass, find_passes
from irtool.tools.check.wiring.claims import Claims
from irtool.tools.check.wiring.cotangent_shapes import fitting_schedule
from irtool.tools.check.wiring.signatures import differentiated, kind_of
from irtool.tools.check.wiring.subject import Subject, operand, prepare, read_in_place_gradients


def audit_program(
    program: Program,
    source: InputSource,
    *,
    of: Sequence[str] = (),
    gradients: Mapping[str, str] | None = None,
    backend: str = REFERENCE,
    device: str = "cpu",
) -> Report:
    """`gradients` maps inputs to the outputs or `%N` that hold their gradients."""
    other = None if backend == REFERENCE else backend_named(backend)
    convert_inputs(program, program.inputs, source.given)  # bad inputs are errors, not findings
    with checking() as report:
        subject = prepare(program, of, gradients or {})
        passes = _passes(subject, report)
        # Judging adds ops, so the whole program is read first.
        claims = {each: Claims(subject, passes, each, report) for each in passes}
        for each in passes:
            _note_cuts(subject, each, report)
            if _can_judge(subject, each, claims[each], report):
                Wiring(subject, each, claims[each], source, report).judge()
            if report.faults:  # a later pass may differentiate this one
                break
        count = plural(sum(len(each.all) for each in claims.values()), "gradient")
        targets = listing([_described(subject, y) for each in passes for y in each.targets], 4)
        report.summary = f"ok: {count} of {targets} as they should be"
        if other is not None and passes:
            _check_kernels(program, other, source, device, report)
            report.summary += f", and so is each op in {other.title}"
        elif other is None:
            _note_suspect_kernels(list(claims.values()), report)
    return report


def _passes(subject: Subject, report: Report) -> list[BackwardPass]:
    program = subject.program
    needed = {differentiated(op) for op in program.walk()} - {None}
    if needed and not any(kind_of(op) in needed for op in program.walk()):
        message = "this is a backward pass without its forward pass"
        hint = "audit a dump that holds both, such as the first that `to_static` prints"
    elif passes := find_passes(subject):
        return passes
    else:
        message = "no backward pass was found"
        hint = "name its parts with --of and --gradient; `irtool gradcheck` checks a forward pass"
    report.add(Finding("unknown", "not-found", message, None, program.location, hint))
    return []


def _can_judge(subject: Subject, backward: BackwardPass, claims: Claims, report: Report) -> bool:
    lost = [s.value for s in backward.seeds if s.target is None and s.value is not None]
    for seed in lost:
        message = f"it is not clear which value the seed {subject.name_of(seed)} belongs to"
        hint = "name that value, as in --of %12"
        report.add(Finding("unknown", "not-found", message, None, location_of(seed), hint))
    if not (lost or claims.all or subject.gradients):
        message, hint = "no gradient of an input was found", "name one, as in --gradient x=%20"
        report.add(Finding("unknown", "not-found", message, None, subject.program.location, hint))
    return bool(claims.all) and not lost


def _note_cuts(subject: Subject, backward: BackwardPass, report: Report) -> None:
    """The reference obeys a cut, so one that was not meant would go unnoticed."""
    for op in (inner for top in backward.forward for inner in top.walk()):
        if is_cut(op) and op.result.type.differentiable:
            message = f"stop_gradient cuts the gradient at {subject.name_of(op.result)}"
            report.add(Finding.at(op, "note", "cut", f"{message}, and that is taken to be meant"))


def _note_suspect_kernels(claims: Sequence[Claims], report: Report) -> None:
    for op in (op for each in claims for op in each.pairing.forward.differentiated):
        for found in unseen_faults(op):
            report.add(Finding.at(op, "note", "known-fault", found.message, hint=found.hint))


def _described(subject: Subject, target: Value) -> str:
    """An unnamed loss is given with its op, so that it is easy to find, and to `--fetch`."""
    name = subject.name_of(target)
    return f"{name} ({target.op.name})" if name.startswith("%") and target.op else name


def _check_kernels(
    original: Program, backend: Backend, source: InputSource, device: str, report: Report
) -> None:
    program = functional(_with_ends_as_outputs(original))
    if can_run(program, report):
        kernels = Kernels(program, backend, device, report)
        schedule = fitting_schedule(program, source)
        kernels.judge([schedule.best.trial])
        kernels.judge_regions(schedule)


def _with_ends_as_outputs(original: Program) -> Program:
    """A back end may skip what leads to no output, and a training step marks few or none."""
    program = original.clone()
    read_in_place_gradients(program)
    program.mark_outputs()
    for op in program.block:
        if op.definition.output_name and not isinstance(operand(op, 0).type, TensorType):
            op.replace(op.operands)
    backward = (op for op in program.block if differentiated(op) or op.regions)
    ends = [y for op in backward for y in op.results if is_float(y) and not y.uses]
    program.add_outputs({f"\0end {index}": value for index, value in enumerate(ends)})
    return program
