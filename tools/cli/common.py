"""The flags that several commands share."""

import argparse
import ast
import json
import sys
import time
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np

from irtool.dialects.paddle_files import files
from irtool.dialects.paddle_files.output import replacing
from irtool.ir.core.diagnostics import (
    Diagnostic,
    IRError,
    UsageError,
    handling,
    nearest,
    whole_file,
)
from irtool.ir.core.limits import DEFAULT_LIMITS, Limits
from irtool.ir.core.program import Program
from irtool.ir.interpreter.run import without_strangers
from irtool.passes.manager import run_stages
from irtool.passes.pipeline import parse_pipeline
from irtool.tools.cli.archives import under_names
from irtool.tools.debug.crashes import CrashGuard
from irtool.tools.saving import save

if TYPE_CHECKING:
    from irtool.tools.numerics.inputs import InputSource
    from irtool.tools.numerics.report import Report


def at_least(lowest: int) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if int(text) < lowest:
            raise argparse.ArgumentTypeError(f"must be at least {lowest}")
        return int(text)

    return integer


def add_plugin_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--load", action="append", default=[], metavar="FILE.py", help="load a plugin"
    )


def add_reading_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", metavar="FILE", help="PIR text or a log, a saved .json model or its folder, or -"
    )
    add_plugin_flag(parser)
    group = parser.add_argument_group("reading")
    group.add_argument(
        "--dump", type=at_least(1), metavar="N", help="the N-th program of a log, from 1"
    )
    group.add_argument(
        "--fetch", action="append", default=[], metavar="%N", help="make a value an output"
    )
    group.add_argument(
        "--params", metavar="W.pdiparams", help="the weights (default: those beside a .json)"
    )
    group.add_argument(
        "--strict", action="store_true", help="treat the reader's warnings as errors"
    )


def add_pipeline_flag(parser: argparse.ArgumentParser) -> None:
    example = "passes to run, as in 'vjp{wrt=x,w},decompose'; see `irtool passes`"
    parser.add_argument(
        "--pass",
        "-p",
        dest="pipeline",
        action="append",
        default=[],
        metavar="PIPELINE",
        help=example,
    )


def add_input_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("executing")
    group.add_argument(
        "--inputs", action="append", default=[], metavar="IN.npz", help="arrays by name"
    )
    group.add_argument(
        "--input", action="append", default=[], metavar="NAME=VALUE", help="x=x.npy or x='[1,2]'"
    )
    group.add_argument(
        "--random-inputs", action="store_true", help="draw the inputs that are not given"
    )
    group.add_argument(
        "--shape",
        action="append",
        default=[],
        metavar="NAME=2x3",
        help="the shape of a drawn input",
    )
    group.add_argument(
        "--seed", type=at_least(0), default=0, help="for drawn inputs and random ops (default: 0)"
    )
    for flag, default, text in (
        ("--max-bytes", DEFAULT_LIMITS.max_bytes, "the largest tensor"),
        ("--max-trips", DEFAULT_LIMITS.max_trips, "loop trips in one run"),
    ):
        group.add_argument(
            flag,
            type=at_least(0),
            default=default,
            metavar="N",
            help=f"{text} (default: {default})",
        )


def add_tolerance_flag(parser: "argparse._ActionsContainer") -> None:
    def tolerance(text: str) -> float:
        if not 0 <= float(text) < float("inf"):
            raise argparse.ArgumentTypeError("must be a number from 0 up")
        return float(text)

    text = "relative to each element (default: by dtype)"
    parser.add_argument("--tolerance", type=tolerance, metavar="T", help=text)


def add_partitioned_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("ranks", nargs="*", metavar="RANK", help="the programs of further ranks")
    parser.add_argument(
        "--partitioned",
        action="store_true",
        help="run one program for each rank of the mesh, on global inputs and outputs",
    )


def is_partitioned(arguments: argparse.Namespace) -> bool:
    if arguments.ranks and not arguments.partitioned:
        hint = "if these are the programs of several ranks, add --partitioned"
        raise UsageError(f"'{arguments.ranks[0]}' is one file too many", hint=hint)
    return bool(arguments.partitioned)


def add_device_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", default="cpu", help="for a back end: cpu, gpu or gpu:N")


def conclude(report: "Report") -> int:
    """Print a check's findings and its verdict, and give the exit status."""
    for finding in report.findings:
        print(finding, file=sys.stderr)
    print(report.conclusion, file=sys.stdout if report.verdict == "ok" else sys.stderr)
    return report.status


def crash_guard(arguments: argparse.Namespace) -> CrashGuard:
    return CrashGuard(arguments.load, getattr(arguments, "reproducer", None))


def read_and_transform(arguments: argparse.Namespace, path: str | None = None) -> Program:
    stages, program = parse_pipeline(arguments.pipeline), read_program(arguments, path)
    run_stages(program, stages, [crash_guard(arguments)])
    return program


def read_program(arguments: argparse.Namespace, path: str | None = None) -> Program:
    with reading(arguments):
        program = files.load(path or arguments.file, dump=arguments.dump, params=arguments.params)
    return with_fetches(program, arguments)


def reading(arguments: argparse.Namespace) -> Any:
    return _warnings_as_errors() if arguments.strict else nullcontext()


@contextmanager
def _warnings_as_errors() -> Iterator[None]:
    found: list[Diagnostic] = []
    with handling(found.append):
        yield
    if found:
        raise IRError.of([attrs.evolve(diagnostic, severity="error") for diagnostic in found])


def with_fetches(program: Program, arguments: argparse.Namespace) -> Program:
    if arguments.fetch:
        program.add_outputs(
            program.find(name for names in arguments.fetch for name in names.split(","))
        )
    return program


def write_program(program: Program, path: str | None) -> None:
    if path is None or path == "-":
        sys.stdout.write(str(program))
    else:
        save(program, path)


def write_text(text: str, path: str | None) -> None:
    if path is None or path == "-":
        sys.stdout.write(text)
    else:
        with replacing(path) as file:
            file.write(text.encode())


@contextmanager
def progress_bar() -> Iterator[Callable[[str, float, float], None]]:
    """A function of a label, the work done and all the work. A terminal shows it after a second."""
    start, bar = time.monotonic(), None

    def update(label: str, done: float, total: float) -> None:
        nonlocal bar
        if bar is None and sys.stderr.isatty() and time.monotonic() - start > 1:
            from rich.console import Console
            from rich.progress import Progress

            bar = Progress(console=Console(stderr=True), transient=True)
            bar.add_task(label)
            bar.start()
        if bar:
            bar.update(bar.task_ids[0], description=label, completed=done, total=total)

    try:
        yield update
    finally:
        if bar:
            bar.stop()


def input_source(arguments: argparse.Namespace, program: Program | None = None) -> "InputSource":
    """With a program, the names in flags are checked. An archive may hold more than it needs."""
    from irtool.tools.numerics.inputs import InputSource

    given: dict[str, Any] = {}
    for path in arguments.inputs:
        loaded = _load_arrays(path)
        if not isinstance(loaded, dict):
            raise IRError(
                "this holds one array with no name", whole_file(path), f"use --input NAME={path}"
            )
        if program is not None:
            loaded = without_strangers(program, program.inputs, under_names(loaded, program.inputs))
        given |= loaded
    for name, text in (_assignment(word, "--input x=x.npy") for word in arguments.input):
        given[name] = _load_arrays(text) if text.endswith(".npy") else _literal(name, text)
    declared = given if program is None else program.inputs
    for name in (name for name in given if name not in declared):
        raise IRError(
            f"no input is named '{name}'",
            program.location if program else None,
            nearest(name, declared),
        )
    shapes = {}
    for name, text in (_assignment(word, "--shape x=2x3") for word in arguments.shape):
        sizes = text.replace(",", "x").split("x") if text else []
        if not all(size.isdecimal() for size in sizes):
            raise UsageError(f"'{text}' is not a shape", hint=f"write --shape {name}=2x3")
        shapes[name] = tuple(map(int, sizes))
    return InputSource(
        given, shapes, arguments.seed, Limits(arguments.max_bytes, arguments.max_trips)
    )


def _assignment(word: str, example: str) -> tuple[str, str]:
    name, equals, text = word.partition("=")
    if not equals:
        raise UsageError(f"'{word}' has no '='", hint=f"write {example}")
    return name, text


def _literal(name: str, text: str) -> Any:
    spelled = text.replace("nan", "NaN").replace("inf", "Infinity")
    for read, source in ((json.loads, spelled), (ast.literal_eval, text)):
        try:
            return read(source)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    raise UsageError(
        f"the value of '{name}' is neither a .npy file nor a literal",
        hint=f"write {name}='[1.5, 2]'",
    )


def _load_arrays(path: str) -> Any:
    try:
        loaded = np.load(path, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return loaded
        with loaded:
            return dict(loaded)
    except OSError as error:
        raise IRError(f"cannot read it: {error.strerror or error}", whole_file(path)) from None
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error, NotImplementedError):
        hint = "write it with numpy.save or numpy.savez; pickled objects are never loaded"
        raise IRError(
            "this is not a whole .npy or .npz file of numbers", whole_file(path), hint
        ) from None
