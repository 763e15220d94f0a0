"""Check a program's derivatives, in both modes, against central differences in float64. Missing inputs are drawn.

example:
  irtool gradcheck examples/matmul_chain.ir --order 2 --wrt w1,w2
"""

import argparse

from irtool.ir.core.diagnostics import IRError, warn
from irtool.tools.cli import common
from irtool.tools.numerics.gradcheck import TOLERANCE, Settings, diagnose, gradcheck


def configure(parser: argparse.ArgumentParser) -> None:
    common.add_reading_flags(parser)
    common.add_pipeline_flag(parser)
    parser.add_argument(
        "--order", type=common.at_least(1), default=1, metavar="N", help="check up to this order"
    )
    parser.add_argument(
        "--wrt", default="", metavar="x,y", help="inputs (default: floats without stop_gradient)"
    )
    parser.add_argument(
        "--of", default="", metavar="y,z", help="outputs (default: every float output)"
    )
    common.add_input_flags(parser)


def execute(arguments: argparse.Namespace) -> None:
    program = common.read_and_transform(arguments)
    source = common.input_source(arguments, program)
    of, wrt = (
        [name for name in names.split(",") if name] for names in (arguments.of, arguments.wrt)
    )
    with common.progress_bar() as progress:
        settings = Settings(source.seed, source.limits, progress=progress)
        report = gradcheck(
            program, source.draw(program), order=arguments.order, of=of, wrt=wrt, settings=settings
        )
    if report.mismatches:
        raise IRError.of([diagnose(mismatch, program) for mismatch in report.mismatches[:8]])
    if report.not_finite:
        hint = "give inputs at which they are; `irtool run --check-nan` finds the op"
        raise IRError("nothing could be checked, since no output is finite", program.location, hint)
    if not report.compared:
        warn(
            "no derivative could be compared at these inputs",
            program.location,
            "try others, or another --seed",
        )
    skipped = (
        f"; {report.skipped} more lie at a kink or a pole, or are lost in rounding"
        if report.skipped
        else ""
    )
    print(
        f"ok: {report.compared} derivatives up to order {arguments.order} agree to {TOLERANCE:g} in both modes{skipped}"
    )
