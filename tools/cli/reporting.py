"""The flags of the checking commands, and the printing of a report."""

import argparse
import json
import sys
from typing import TYPE_CHECKING

from irtool.tools.cli.common import file_name

if TYPE_CHECKING:
    from irtool.tools.check.engine.report import Report


def add_flags(parser: "argparse._ActionsContainer") -> None:
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    add_folder_flag(parser)


def add_folder_flag(parser: "argparse._ActionsContainer") -> None:
    text = "write the report and a reproducer into a new folder"
    parser.add_argument("--report", type=file_name, metavar="DIR", help=text)


def add_tolerance_flag(parser: "argparse._ActionsContainer", text: str) -> None:
    parser.add_argument("--tolerance", type=_tolerance, metavar="T", help=f"{text}, as 0.02 or 2%%")


def add_comparing_flags(parser: "argparse._ActionsContainer") -> None:
    add_tolerance_flag(parser, "for a lossy pass: the relative error that a whole output may have")
    text = "draw no NaNs, no infinities and no integers that overflow"
    parser.add_argument("--finite", action="store_true", help=text)


def _tolerance(text: str) -> float:
    number = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    if not 0 <= number < float("inf"):
        raise argparse.ArgumentTypeError("must be a number from 0 up")
    return number


def conclude(report: "Report", arguments: argparse.Namespace, quiet: bool = False) -> int:
    """Print a report, and give the exit status. With `quiet`, its last line is left out."""
    if arguments.json:
        print(json.dumps(report.to_dict(), indent=2))
    else:
        for diagnostic in report.diagnostics:
            print(diagnostic, file=sys.stderr)
        if not quiet:
            print(report.conclusion, file=sys.stdout if report else sys.stderr)
    if arguments.report:
        report.save(arguments.report)
    return report.status
