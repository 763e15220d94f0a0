"""Checking the files that a command is to write, before it starts on work that may take long."""

import argparse
import os
from pathlib import Path

from irtool.dialects.formats.files import files_of
from irtool.dialects.formats.output import PathLike, require_writable
from irtool.ir.core.diagnostics import UsageError


def check_destinations(command: str, arguments: argparse.Namespace) -> None:
    """Only a program may replace the program that was read, and nothing its weights or a plugin.

    Arrays may replace those of `--inputs`, so that a script can feed a state back.
    """
    for flag, key in (("-o", "output"), ("--reproducer", "reproducer")):
        target = getattr(arguments, key, None)
        if target is None or target == "-":
            continue
        require_writable(target)
        if not os.path.isfile(target):
            continue
        program, weights = files_of(arguments.file)
        protected: list[PathLike] = [weights, *_other_inputs(command, arguments)]
        if not (flag == "-o" and _writes_program(command, arguments)):
            protected.append(program)
        for path in protected:
            if os.path.exists(path) and os.path.samefile(path, target):
                message = f"{flag} {target} would replace a file that this command reads"
                raise UsageError(message, hint="choose another name")


def _other_inputs(command: str, arguments: argparse.Namespace) -> list[str]:
    given = vars(arguments)
    paths = [*arguments.load, *given.get("ranks", ())]
    paths += [word.partition("=")[2] for word in given.get("input", ())]
    if command != "run":
        paths += given.get("inputs", ())
    return [*paths, arguments.params] if arguments.params else paths


def _writes_program(command: str, arguments: argparse.Namespace) -> bool:
    """irtool cannot read an ONNX model back."""
    is_onnx = Path(arguments.output).suffix.lower() == ".onnx"
    return command in ("opt", "reduce") and not is_onnx
