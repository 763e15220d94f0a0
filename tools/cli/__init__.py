"""The `irtool` command. Each subcommand is a module with `configure(parser)` and `execute(arguments)`."""

import argparse
import atexit
import errno
import gc
import importlib
import io
import os
import sys
from contextlib import nullcontext

from irtool.ir.core.diagnostics import Diagnostic, IRError, UsageError, handling, nearest
from irtool.tools.plugins import definitions_restored, load_installed_plugins, load_plugin

__all__ = ["main"]

atexit.register(
    gc.freeze
)  # or Python would walk every op of the program once more, just to free it

COMMANDS = {
    "opt": "run passes on a program, and print it",
    "run": "execute a program",
    "gradcheck": "check derivatives against central differences",
    "diff": "do two programs compute the same?",
    "reduce": "shrink a failing program",
    "view": "draw a program",
    "ops": "list the ops, or describe one",
    "passes": "list the passes and their options",
}


def main() -> int:
    """Run the command in `sys.argv`. The status is 0 if all is well, 1 for a fault, and 2 for a wrong command."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(
            encoding="utf-8", errors="backslashreplace"
        )  # as in files, whatever the locale
    try:
        with handling(_report):
            return _execute(sys.argv[1:])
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
    except OSError as error:
        if error.errno not in (errno.EPIPE, errno.ENOSPC):
            raise
        os.dup2(
            os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno()
        )  # or Python would try to flush it again
        if error.errno == errno.EPIPE:  # as in `irtool opt big.ir | head`
            return 0
        _report(Diagnostic("error", f"cannot write the output: {error.strerror}"))
        return 1


def _report(diagnostic: Diagnostic) -> None:
    print(diagnostic, file=sys.stderr)


def _execute(words: list[str]) -> int:
    if not words or words[0] not in COMMANDS:
        return _without_command(words)
    module = importlib.import_module(f"{__name__}.{words[0]}")
    parser = argparse.ArgumentParser(
        prog=f"irtool {words[0]}",
        description=module.__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,  # so that a new flag can never break a script
    )
    module.configure(parser)
    arguments = parser.parse_args(words[1:])
    load_installed_plugins()
    with definitions_restored() if arguments.load else nullcontext():  # `main` may be called again
        for path in arguments.load:
            load_plugin(path)
        status: int | None = module.execute(arguments)
    sys.stdout.flush()
    return status or 0


def _without_command(words: list[str]) -> int:
    from importlib.metadata import version

    if words and not words[0].startswith("-"):
        raise UsageError(f"there is no command '{words[0]}'", hint=nearest(words[0], COMMANDS))
    listing = "\n".join(f"  {name:<11}{summary}" for name, summary in COMMANDS.items())
    parser = argparse.ArgumentParser(
        prog="irtool",
        usage="irtool COMMAND ...",
        description=f"Read, transform, differentiate and run PaddlePaddle's PIR.\n\ncommands:\n{listing}",
        epilog="example:\n  irtool opt --pass=vjp model.ir\n\n`irtool COMMAND --help` tells more.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"irtool {version('irtool')}")
    parser.parse_args(words)
    parser.print_help(sys.stderr)
    return 2
