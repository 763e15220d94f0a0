"""Check each rule of some passes, on programs that are built from its pattern.

A wrong rule is shown with a small program and its inputs, as a golden test. The status is 1 if a
rule is wrong, and 3 if one matched nothing or could not be run.

example:
  irtool check-rules fuse-silu --load examples/fuse_silu.py
"""

import argparse
import os

from irtool.ir.core.diagnostics import UsageError
from irtool.tools.check.engine.progress import progress_bar
from irtool.tools.check.rules.check import Options, check_passes
from irtool.tools.cli import common, reporting


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("passes", nargs="+", metavar="PASS", help="a pass that is made of rules")
    common.add_plugin_flag(parser)
    text = "try N times as many programs"
    parser.add_argument("--effort", type=common.at_least(1), default=1, metavar="N", help=text)
    text = "for the programs and their inputs"
    parser.add_argument("--seed", type=common.at_least(0), default=0, metavar="N", help=text)
    reporting.add_comparing_flags(parser)
    reporting.add_flags(parser)


def execute(arguments: argparse.Namespace) -> int:
    if not all(name.strip() for name in arguments.passes):
        raise UsageError("the name of a pass is empty")
    plugins = arguments.load
    if arguments.report:  # a golden test runs in its own folder
        plugins = [os.path.relpath(path, arguments.report) for path in plugins]
    options = Options(
        arguments.seed, arguments.tolerance, arguments.finite, arguments.effort, plugins
    )
    with progress_bar():
        report = check_passes(arguments.passes, options)
    return reporting.conclude(report, arguments)
