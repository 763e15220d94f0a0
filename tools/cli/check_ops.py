"""Run the samples of some ops, or of all, in a back end, and compare with irtool.

Paddle runs them in eager and in static mode: in each dtype, with sizes of -1, empty, at zeros and
ties, with each operand frozen, and with every order of derivative that it has, up to the third.

The status is 1 if there is a fault, and 3 if an op that was named could not be compared.

examples:
  irtool check-ops silu p_norm --backend=paddle --prim
  irtool check-ops sin --backend=numpy
"""

import argparse
import sys

from irtool.tools.backends.interface import BACKENDS, REFERENCE
from irtool.tools.check.ops.check import check_ops
from irtool.tools.cli import common, reporting


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "ops", nargs="*", metavar="OP", help="with or without 'pd_op.' (default: all)"
    )
    text = f"{', '.join([*BACKENDS, REFERENCE])}, or one that a plugin adds (default: paddle)"
    parser.add_argument("--backend", default="paddle", metavar="NAME", help=text)
    text = "check Paddle's decompositions and composite gradients, and not its kernels"
    parser.add_argument("--prim", action="store_true", help=text)
    common.add_device_flag(parser)
    text = "how many ops are checked at once (default: one for each core)"
    parser.add_argument("--jobs", type=int, metavar="N", help=text)
    common.add_plugin_flag(parser)
    reporting.add_flags(parser)


def execute(arguments: argparse.Namespace) -> int:
    report = check_ops(
        arguments.ops, arguments.backend, arguments.prim, arguments.device, jobs=arguments.jobs
    )
    status = reporting.conclude(report, arguments, quiet=True)
    if not arguments.json:
        print(report.table, flush=True)
        print(report.conclusion, file=sys.stdout if report else sys.stderr)
    return status
