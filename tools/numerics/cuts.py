"""Do two programs cut their gradients alike?

A `stop_gradient` cut leaves the results as they are, so only the derivatives show that a pass has
dropped, added or moved one.
"""

import attrs

from irtool.ir import IRError, Operation
from irtool.ir.core.program import Program
from irtool.passes.derivatives import first_order
from irtool.passes.manager import apply
from irtool.passes.pipeline import Stage
from irtool.tools.numerics.alignment import Trace, changed_weights
from irtool.tools.numerics.diff import diff_programs
from irtool.tools.numerics.inputs import InputSource
from irtool.tools.numerics.precision import is_cut
from irtool.tools.numerics.report import Report


def diff_cuts(
    first: Program, second: Program, source: InputSource, tolerance: float | None = None
) -> Report:
    """Compare the tangents of two programs that have the same results, if either has a cut."""
    report = Report()
    counts = [sum(map(is_cut, program.walk())) for program in (first, second)]
    of, wrt = first_order.default_of(first), _shared_floats(first, second)
    if not (any(counts) and of and wrt):
        return report
    # Formulas bring cuts of their own, and may choose other slopes at kinks. So unless a cut is
    # gone, the tangents are compared at one plain draw.
    is_dropped = counts[1] < counts[0]
    try:
        ours, theirs = (_tangents(program, of, wrt) for program in (first, second))
        one_draw = source if is_dropped else attrs.evolve(source, given=source.draw(ours))
        found = diff_programs(ours, theirs, one_draw, tolerance)
        if not is_dropped and not found.mismatches and source.draws(first):
            unreached = _unreached_cuts((first, second), one_draw)
            if unreached and diff_programs(ours, theirs, source, tolerance).mismatches:
                message = "the derivatives differ on some inputs: by this cut, or only at a kink"
                hint = "give inputs that reach the cut, with --input"
                report.add_unknown(message, unreached[0].location, hint)
    except IRError as error:
        if is_dropped:
            message = f"the stop_gradient cuts were not compared: {error.diagnostics[0].message}"
            report.add_unknown(message, error.diagnostics[0].location)
        return report
    if found.mismatches or is_dropped:
        report.include(found, "in the derivatives, which stop_gradient cuts: ")
    return report


def _unreached_cuts(programs: tuple[Program, Program], source: InputSource) -> list[Operation]:
    trace = Trace()
    nested = [[op for op in program.walk() if op.parent and is_cut(op)] for program in programs]
    for program, cuts in zip(programs, nested):
        if cuts:
            source.run(program, source.given, observer=trace)
    return [op for cuts in nested for op in cuts if op not in trace.reached]


def _shared_floats(first: Program, second: Program) -> tuple[str, ...]:
    """A weight is left out if any was changed, since it may have been folded into that one."""
    left_out = first.weights if changed_weights(first, second) else ()
    theirs = second.inputs
    return tuple(
        name
        for name, value in first.inputs.items()
        if first_order.is_float(value) and name in theirs and name not in left_out
    )


def _tangents(program: Program, of: tuple[str, ...], wrt: tuple[str, ...]) -> Program:
    return apply(program, [Stage(first_order.jvp, {"of": of, "wrt": wrt}, "jvp")])
