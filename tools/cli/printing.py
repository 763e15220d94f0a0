"""The flag `--compact`, for the commands that write programs."""

import argparse
import sys
from collections.abc import Callable

from irtool.ir.core.program import Program
from irtool.tools.saving import MODEL_ENDINGS, ending_of, save_with


def add_compact_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--compact", action="store_true", help="print the compact syntax")


def printer(arguments: argparse.Namespace) -> Callable[[Program], str]:
    if not arguments.compact:
        return str
    from irtool.dialects.formats.compact.printer import print_compact

    return print_compact


def names_model(path: str | None) -> bool:
    return ending_of(path or "") in MODEL_ENDINGS


def write_program(program: Program, arguments: argparse.Namespace) -> None:
    """To `-o` or to standard output. A model has its own format, whatever the syntax of text."""
    if arguments.output in (None, "-"):
        sys.stdout.write(printer(arguments)(program))
    else:
        save_with(printer(arguments), program, arguments.output)
