"""The flags that several commands share, and the reading of what they name."""

import argparse
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import TYPE_CHECKING, Any

import attrs

from irtool.dialects.formats.output import replacing
from irtool.ir.core.diagnostics import (
    Diagnostic,
    IRError,
    UsageError,
    handling,
    nearest,
)
from irtool.ir.core.limits import DEFAULT_LIMITS, MAX_RANK, Limits
from irtool.ir.core.program import Program
from irtool.ir.core.types import Dims
from irtool.passes.manager import run_stages
from irtool.passes.pipeline import parse_pipeline
from irtool.tools.loading import load
from irtool.tools.reduce.crashes import CrashGuard

if TYPE_CHECKING:
    from irtool.tools.check.engine.inputs import InputSource


def at_least(lowest: int) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if int(text) < lowest:
            raise argparse.ArgumentTypeError(f"must be at least {lowest}")
        return int(text)

    return integer


def file_name(text: str) -> str:
    """An empty one, as from a shell variable that is not set, would mean the current folder."""
    if not text:
        raise argparse.ArgumentTypeError("the name is empty")
    return text


def names_in(words: Iterable[str]) -> list[str]:
    """The names given to a flag that may be repeated, and that takes a list with commas."""
    names = (name.strip() for word in words for name in word.split(","))
    return [name for name in names if name]


def assignment(word: str, example: str) -> tuple[str, str]:
    name, equals, text = word.partition("=")
    if not equals:
        raise UsageError(f"'{word}' has no '='", hint=f"write {example}")
    return name, text


def add_plugin_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--load", action="append", default=[], metavar="FILE.py", help="load a plugin"
    )


def add_reading_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file",
        type=file_name,
        metavar="FILE",
        help="PIR text or a log, a saved .json model or its folder, or -",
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


def add_output_flag(parser: argparse.ArgumentParser, metavar: str, help: str) -> None:
    parser.add_argument("-o", dest="output", type=file_name, metavar=metavar, help=help)


def add_pipeline_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--pass",
        dest="pipeline",
        action="append",
        default=[],
        metavar="PIPELINE",
        help="passes to run, as in 'vjp{wrt=x,w},decompose'; see `irtool passes`",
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


def refuse_device(arguments: argparse.Namespace, flag: str) -> None:
    """For a command that runs with NumPy alone. `flag` is the one that would pick a back end."""
    if arguments.device != "cpu":
        raise UsageError(f"--device needs {flag}=paddle or {flag}=onnxruntime")


def crash_guard(arguments: argparse.Namespace) -> CrashGuard:
    return CrashGuard(arguments.load, getattr(arguments, "reproducer", None))


def read_and_transform(arguments: argparse.Namespace, path: str | None = None) -> Program:
    stages, program = parse_pipeline(arguments.pipeline), read_program(arguments, path)
    run_stages(program, stages, [crash_guard(arguments)])
    return program


def transform(program: Program, arguments: argparse.Namespace) -> None:
    run_stages(program, parse_pipeline(arguments.pipeline), [crash_guard(arguments)])


def read_program(arguments: argparse.Namespace, path: str | None = None) -> Program:
    with reading(arguments):
        program = load(path or arguments.file, dump=arguments.dump, params=arguments.params)
    return with_fetches(program, arguments)


def reading(arguments: argparse.Namespace) -> AbstractContextManager[None]:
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
        program.add_outputs(program.find(names_in(arguments.fetch)))
    return program


def write_text(text: str, path: str | None) -> None:
    if path is None or path == "-":
        sys.stdout.write(text)
    else:
        with replacing(path) as file:
            file.write(text.encode())


def input_source(arguments: argparse.Namespace, program: Program | None = None) -> "InputSource":
    """With a program, the names in flags are checked. An archive may hold more than it needs."""
    from irtool.dialects.formats.archives import load_arrays, under_names
    from irtool.ir.interpreter.run import only_declared
    from irtool.tools.check.engine.inputs import InputSource

    given: dict[str, Any] = {}
    for path in arguments.inputs:
        loaded = load_arrays(path)
        if program is not None:
            loaded = only_declared(program, program.inputs, under_names(loaded, program.inputs))
        given |= loaded
    for word in arguments.input:
        name, text = assignment(word, "--input x=x.npy")
        given[name] = _given_array(name, text)
    shapes = given_shapes(arguments)
    if program is not None:
        declared = program.inputs
        for name in (*given, *shapes):
            if name not in declared:
                hint = nearest(name, declared)
                raise IRError(f"no input is named '{name}'", program.location, hint)
    limits = Limits(arguments.max_bytes, arguments.max_trips)
    return InputSource(given, shapes, arguments.seed, limits, getattr(arguments, "finite", False))


def given_shapes(arguments: argparse.Namespace, allow_unknown: bool = False) -> dict[str, Dims]:
    """Those of `--shape`, each as 2x3 or as Python prints it. An unknown size is -1."""
    size_pattern = r"\d{1,18}|-1" if allow_unknown else r"\d{1,18}"
    shapes = {}
    for word in arguments.shape:
        name, text = assignment(word, "--shape x=2x3")
        inner = text.strip("[]() ").removesuffix(",")
        sizes = re.split(r" *[xX,] *", inner) if inner else []
        if len(sizes) > MAX_RANK or not all(re.fullmatch(size_pattern, size) for size in sizes):
            raise UsageError(f"'{text}' is not a shape", hint=f"write --shape {name}=2x3")
        shapes[name] = tuple(map(int, sizes))
    return shapes


def _given_array(name: str, text: str) -> Any:
    from irtool.dialects.formats.archives import load_array, parse_array

    if not text.lower().endswith((".npy", ".npz")):
        with suppress(ValueError):
            return parse_array(text)
        if not os.path.exists(text):
            message = f"the value of '{name}' is neither a .npy file nor a literal"
            raise UsageError(message, hint=f"write {name}='[1.5, 2]'")
    return load_array(text)
