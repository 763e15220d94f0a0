"""Run two programs on the same inputs, or one program here and in another back end.

The status is 1 if they differ, and 3 if something could not be compared. Missing inputs are drawn,
with several sizes for each -1 and with awkward values. --pass, --dump, --fetch and --params apply
to both programs; to compare a pass's result with its input, use `irtool opt --check-each`.

examples:
  irtool diff examples/matmul_chain.ir examples/matmul_chain.ir
  irtool diff model.json --against paddle
"""

import argparse

from irtool.ir.core.diagnostics import UsageError
from irtool.tools.backends.interface import BACKENDS
from irtool.tools.cli import common
from irtool.tools.numerics.api import diff_with


def configure(parser: argparse.ArgumentParser) -> None:
    common.add_reading_flags(parser)
    parser.add_argument("other", nargs="?", metavar="OTHER", help="the second program")
    common.add_pipeline_flag(parser)
    parser.add_argument(
        "--against", choices=list(BACKENDS), help="compare with a back end, in the place of OTHER"
    )
    common.add_device_flag(parser)
    common.add_tolerance_flag(parser)
    common.add_input_flags(parser)


def execute(arguments: argparse.Namespace) -> int:
    if (arguments.other is None) == (arguments.against is None):
        raise UsageError("give either a second program or --against paddle")
    program = common.read_and_transform(arguments)
    source = common.input_source(arguments, program)
    other = common.read_and_transform(arguments, arguments.other) if arguments.other else None
    report = diff_with(
        program,
        other,
        arguments.against,
        source,
        arguments.tolerance,
        arguments.device,
        name=arguments.other,
    )
    if other is not None:
        same = "the same" if str(program) == str(other) else "not the same"
        report.summary += f"; they are {same} up to value names"
    return common.conclude(report)
