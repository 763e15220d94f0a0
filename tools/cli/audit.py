"""Check that the backward pass in a program is that of its forward pass.

Missing inputs are drawn. The status is 1 if a gradient is wrong or missing, and 3 if one could not
be checked.

example:
  irtool audit examples/backward.ir
"""

import argparse

from irtool.tools.backends.interface import BACKENDS, REFERENCE
from irtool.tools.check.audit import audit_program
from irtool.tools.check.engine.progress import progress_bar
from irtool.tools.cli import common, reporting


def configure(parser: argparse.ArgumentParser) -> None:
    common.add_reading_flags(parser)
    common.add_pipeline_flag(parser)
    parser.add_argument(
        "--of",
        action="append",
        default=[],
        metavar="NAME|%N",
        help="the value that is differentiated (default: found from the seeds)",
    )
    parser.add_argument(
        "--gradient",
        action="append",
        default=[],
        metavar="x=NAME|%N",
        help="the value that is the gradient of an input; only those named are checked",
    )
    parser.add_argument(
        "--backend",
        choices=[REFERENCE, *BACKENDS],
        default=REFERENCE,
        help="also run the program there, to find wrong kernels",
    )
    common.add_device_flag(parser)
    reporting.add_flags(parser)
    common.add_input_flags(parser)


def execute(arguments: argparse.Namespace) -> int:
    if arguments.backend == REFERENCE:
        common.refuse_device(arguments, "--backend")
    gradients = dict(common.assignment(word, "--gradient x=%20") for word in arguments.gradient)
    program = common.read_and_transform(arguments)
    with progress_bar():
        report = audit_program(
            program,
            common.input_source(arguments, program),
            of=common.names_in(arguments.of),
            gradients=gradients,
            backend=arguments.backend,
            device=arguments.device,
        )
    return reporting.conclude(report, arguments)
