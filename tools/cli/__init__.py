"""The `irtool` command.

Each subcommand is a module with `configure(parser)` and `execute(arguments)`.
"""

import argparse
import gc
import importlib
import sys
from contextlib import nullcontext

from irtool.ir.core.diagnostics import Diagnostic, IRError, UsageError, handling, nearest
from irtool.tools.cli.destinations import check_destinations
from irtool.tools.cli.process import (
    OutputError,
    Terminated,
    signals_as_exceptions,
    standard_streams,
)
from irtool.tools.plugins import definitions_restored, load_installed_plugins, load_plugin

__all__ = ["main", "main_of_process"]

_PURPOSE = "Check, transform, differentiate and run PaddlePaddle's PIR."
_TASKS = {
    "find a wrong gradient": {
        "watch": "audit one step of an unchanged training script",
        "audit": "is the backward pass in a program that of its forward pass?",
        "gradcheck": "check irtool's and plugins' derivatives against central differences",
        "check-ops": "are a back end's kernels and derivatives, or Paddle's prim rules, right?",
    },
    "write and validate passes": {
        "opt": "run passes on a program, and print, save or export it",
        "check-rules": "is a rewrite rule right on all programs that it matches?",
        "diff": "do two programs, or two back ends, compute the same?",
        "reduce": "shrink a failing program",
    },
    "run and inspect a program": {
        "run": "execute it: with NumPy, Paddle or ONNX Runtime, or on several ranks",
        "cost": "count FLOPs, bytes and peak memory",
        "view": "draw it",
    },
    "look things up": {
        "ops": "list the ops, or describe one",
        "passes": "list the passes and their options",
    },
}
COMMANDS = {name: summary for commands in _TASKS.values() for name, summary in commands.items()}


def main_of_process() -> int:
    """`main` for a process that ends with the command, and so need not tidy up."""
    gc.freeze()  # what has been imported stays, so no collection need scan it
    status = main(keep_plugins=True)
    gc.freeze()  # or the last collection would walk every op of the program, only to free it
    return status


def main(keep_plugins: bool = False) -> int:
    """Run the command in `sys.argv`, and give its exit status.

    What `--load` defines is forgotten afterwards, at the cost of importing every built-in op.
    """
    with standard_streams():
        try:
            with signals_as_exceptions(), handling(_report):
                return _execute(sys.argv[1:], keep_plugins)
        except IRError as error:
            print(error, file=sys.stderr)
            return 2 if isinstance(error, UsageError) else 1
        except SystemExit as stop:  # argparse has printed help or a complaint
            return stop.code if isinstance(stop.code, int) else 1
        except MemoryError:
            _report(Diagnostic("error", "out of memory"))
            return 1
        except KeyboardInterrupt:
            return 130
        except Terminated as stop:
            return stop.status
        except OutputError as error:
            _report(Diagnostic("error", f"cannot write the output: {error}"))
            return 1


def _report(diagnostic: Diagnostic) -> None:
    print(diagnostic, file=sys.stderr)


def _execute(words: list[str], keep_plugins: bool) -> int:
    if not words or words[0] not in COMMANDS:
        return _without_command(words)
    module = importlib.import_module(f"{__name__}.{words[0].replace('-', '_')}")
    parser = argparse.ArgumentParser(
        prog=f"irtool {words[0]}",
        description=module.__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,  # so that a new flag can never break a script
    )
    module.configure(parser)
    arguments, unrecognized = parser.parse_known_args(words[1:])
    if unrecognized:  # perhaps a second file that follows a flag
        arguments = parser.parse_intermixed_args(words[1:])
    check_destinations(words[0], arguments)
    load_installed_plugins()
    with definitions_restored() if arguments.load and not keep_plugins else nullcontext():
        for path in arguments.load:
            load_plugin(path)
        status: int | None = module.execute(arguments)
    return status or 0


def _without_command(words: list[str]) -> int:
    from importlib.metadata import version

    if words and not words[0].startswith("-"):
        raise UsageError(f"there is no command '{words[0]}'", hint=nearest(words[0], COMMANDS))
    lines = [_PURPOSE]
    for task, commands in _TASKS.items():
        lines += ["", f"{task}:", *(f"  {name:<13}{summary}" for name, summary in commands.items())]
    parser = argparse.ArgumentParser(
        prog="irtool",
        usage="irtool COMMAND ...",
        description="\n".join(lines),
        epilog="example:\n  irtool opt --pass=vjp model.ir\n\n`irtool COMMAND --help` tells more.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"irtool {version('irtool')}")
    parser.parse_args(words)
    parser.print_help(sys.stderr)
    return 2
