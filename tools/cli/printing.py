"""The flag `--compact`, for the commands that write programs."""

import argparse
from collections.abc import Callable
from pathlib import Path

from irtool.ir.core.program import Program
from irtool.tools.cli import common
from irtool.tools.saving import save


def add_compact_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--compact", action="store_true", help="print the compact syntax")


def printer(arguments: argparse.Namespace) -> Callable[[Program], str]:
    if not arguments.compact:
        return str
    from irtool.dialects.formats.compact.printer import print_compact

    return print_compact


def names_model(path: str | None) -> bool:
    return Path(path or "").suffix.lower() in (".json", ".onnx")


def write_program(program: Program, arguments: argparse.Namespace) -> None:
    """To `-o` or to standard output. A model has its own format, whatever the syntax of text."""
    if names_model(arguments.output):
        save(program, arguments.output)
    else:
        common.write_text(printer(arguments)(program), arguments.output)
