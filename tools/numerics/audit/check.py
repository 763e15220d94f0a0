"""Auditing the backward pass in a program.

1. `seeds` and `backward_passes` find what is differentiated, and `claims` finds the values that are
   given as gradients. `pairing` ties the backward ops to the forward ones.
2. `truth` differentiates the forward pass, and the two are compared in float64. With drawn inputs
   that is done several times, and a branch that none of them takes is forced.
3. If they differ, `blame` finds the first op at fault. If they agree, `visibility` makes sure that
   a fault in any one op would have shown.
4. The truth comes from the rules that also give `X_grad` its meaning. So those rules are checked
   against central differences, op by op, on the operands that the ops had.
5. With a back end, `kernels` compares each op there with the same op here.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from irtool.dialects import pd
from irtool.ir import Value
from irtool.ir.core.diagnostics import handling, listing, plural
from irtool.ir.core.program import Program, location_of
from irtool.ir.interpreter.run import convert_inputs
from irtool.tools.backends.interface import REFERENCE, backend_named
from irtool.tools.numerics.audit.backward_passes import BackwardPass, find_passes
from irtool.tools.numerics.audit.claims import Claims
from irtool.tools.numerics.audit.experiment import Experiment, Progress
from irtool.tools.numerics.audit.kernels import check_kernels
from irtool.tools.numerics.audit.known_faults import unseen_faults
from irtool.tools.numerics.audit.signatures import differentiated, kind_of
from irtool.tools.numerics.audit.subject import Subject, prepare
from irtool.tools.numerics.audit.truth import TOLERANCE
from irtool.tools.numerics.inputs import InputSource
from irtool.tools.numerics.report import Report, needing_inputs


def audit_program(
    program: Program,
    source: InputSource,
    *,
    of: Sequence[str] = (),
    gradients: Mapping[str, str] | None = None,
    backend: str = REFERENCE,
    device: str = "cpu",
    progress: Progress = lambda *_: None,
) -> Report:
    """`gradients` maps inputs to the outputs or `%N` that hold their gradients."""
    other = None if backend == REFERENCE else backend_named(backend)
    convert_inputs(program, program.inputs, source.given)  # bad inputs are errors, not findings
    report = Report()
    with handling(lambda _: None), np.errstate(all="ignore"):
        subject = prepare(program, of, gradients or {})
        if _lacks_forward_pass(subject.program):
            hint = "audit a dump that holds both, such as the first that `to_static` prints"
            message = "this is a backward pass without its forward pass"
            report.add_unknown(message, program.location, hint)
            return report
        passes = find_passes(subject)
        if not passes:
            hint = (
                "name its parts with --of and --gradient; `irtool gradcheck` checks a forward pass"
            )
            report.add_unknown("no backward pass was found", program.location, hint)
            return report
        # Building the truth adds ops, so the program is read first.
        claims = {each: Claims(subject, passes, each, report) for each in passes}
        for each in passes:
            if _has_targets(subject, each, report) and (claims[each].all or not gradients):
                with needing_inputs(report):
                    Experiment(subject, each, claims[each], source, report, progress).run()
            _note_cuts(subject, each, report)
            if report.mismatches:  # a later pass may differentiate this one
                break
        if other is not None:
            progress(f"running in {other.title}", 0, 1)
            check_kernels(program, other, source, device, report)
        else:
            paired = (op for each in claims.values() for op in each.pairing.forward.differentiated)
            report.notes += [found for op in paired for found in unseen_faults(op)]
    targets = listing([_described(subject, y) for each in passes for y in each.targets], 4)
    count, verb = plural(report.compared, "gradient"), "agrees" if report.compared == 1 else "agree"
    report.summary = f"ok: {count} of {targets} {verb} with the truth"
    report.summary += f" to {max(report.precision, TOLERANCE):.1g}"
    if other is not None:
        report.summary += f", and so does each op in {other.title}"
    return report


def _lacks_forward_pass(program: Program) -> bool:
    needed = {differentiated(op) for op in program.walk()} - {None}
    return bool(needed) and not any(kind_of(op) in needed for op in program.walk())


def _note_cuts(subject: Subject, backward: BackwardPass, report: Report) -> None:
    """The truth obeys a cut, so one that was not meant would go unnoticed."""
    for op in (inner for top in backward.forward for inner in top.walk()):
        if op.definition is pd.share_data and op.result.type.differentiable:
            message = f"stop_gradient cuts the gradient at {subject.name_of(op.result)}"
            report.add_note(f"{message}, and that is taken to be meant", op.location)


def _described(subject: Subject, target: Value) -> str:
    """An unnamed loss is given with its op, so that it is easy to find, and to `--fetch`."""
    name = subject.name_of(target)
    return f"{name} ({target.op.name})" if name.startswith("%") and target.op else name


def _has_targets(subject: Subject, backward: BackwardPass, report: Report) -> bool:
    lost = [s.value for s in backward.seeds if s.target is None and s.value is not None]
    for seed in lost:
        message = f"it is not clear which value the seed {subject.name_of(seed)} belongs to"
        report.add_unknown(message, location_of(seed), "name that value, as in --of %12")
    return not lost
