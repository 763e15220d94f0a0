"""Check a program's derivatives, in both modes, against central differences in float64.

Missing inputs are drawn. The status is 1 if one is wrong, and 3 if one could not be checked.

example:
  irtool gradcheck examples/matmul_chain.ir --order 2 --wrt w1,w2
"""

import argparse

from irtool.tools.check.engine.progress import progress_bar
from irtool.tools.check.gradcheck import check_derivatives
from irtool.tools.cli import common, reporting


def configure(parser: argparse.ArgumentParser) -> None:
    common.add_reading_flags(parser)
    common.add_pipeline_flag(parser)
    parser.add_argument(
        "--order", type=common.at_least(1), default=1, metavar="N", help="check up to this order"
    )
    parser.add_argument(
        "--wrt",
        action="append",
        default=[],
        metavar="x,y",
        help="inputs (default: floats without stop_gradient)",
    )
    parser.add_argument(
        "--of",
        action="append",
        default=[],
        metavar="y,z",
        help="outputs (default: every float output)",
    )
    reporting.add_flags(parser)
    common.add_input_flags(parser)


def execute(arguments: argparse.Namespace) -> int:
    program = common.read_and_transform(arguments)
    source = common.input_source(arguments, program)
    of, wrt = common.names_in(arguments.of), common.names_in(arguments.wrt)
    with progress_bar():
        report = check_derivatives(program, source, order=arguments.order, of=of, wrt=wrt)
    return reporting.conclude(report, arguments)
