"""Run a training script unchanged, audit one of its steps, and end it there.

A step ends with the optimizer, or else with the backward pass. The status is 1 if something is
wrong, and 3 if something could not be checked. Of several ranks, each reports for itself.

example:
  irtool watch --step 2 examples/train_silu.py
"""

import argparse
import mmap
import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NoReturn, TextIO

from irtool.ir import IRError
from irtool.ir.core.diagnostics import whole_file
from irtool.tools.backends.paddle.bridge import require_paddle
from irtool.tools.check.engine.evidence import require_vacant
from irtool.tools.check.engine.report import Report
from irtool.tools.cli import common, reporting
from irtool.tools.eager.isolation import BOARD_BYTES, Crash, announce_on, ending
from irtool.tools.plugins import load_installed_plugins, load_plugin

_CONCLUDED = b"concluded\0\0\0"  # starts the board once the report is out; the status follows


def configure(parser: argparse.ArgumentParser) -> None:
    text = "the step to audit, or `nan` for the first that is not finite (default: 1)"
    parser.add_argument("--step", type=_step, default=1, metavar="N", help=text)
    common.add_plugin_flag(parser)
    reporting.add_flags(parser)
    reporting.add_tolerance_flag(parser, "the relative error that each op may have")
    parser.add_argument("script", type=common.file_name, metavar="SCRIPT")
    parser.add_argument("words", nargs=argparse.REMAINDER, metavar="ARGS", help="the script's own")


def _step(text: str) -> int | None:
    if text == "nan":
        return None
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError("must be a number from 1 up, or nan")
    return int(text)


def execute(arguments: argparse.Namespace) -> int:
    """The script runs in a process of its own, so that this one can tell of a crash."""
    if not os.path.isfile(arguments.script):
        raise IRError("there is no such file", whole_file(arguments.script))
    require_paddle()
    arguments.rank = os.environ.get("PADDLE_TRAINER_ID") if _has_peers() else None
    if arguments.report:
        arguments.report = os.path.abspath(arguments.report)  # the script may change directory
        if arguments.rank is not None:
            os.makedirs(arguments.report, exist_ok=True)
            arguments.report = os.path.join(arguments.report, f"rank{arguments.rank}")
        require_vacant(arguments.report)
    with tempfile.TemporaryDirectory(prefix="irtool-") as folder:
        Path(folder, "arguments").write_bytes(pickle.dumps(arguments))
        Path(folder, "board").write_bytes(bytes(BOARD_BYTES))
        status = subprocess.run([sys.executable, "-m", __name__, folder], check=False).returncode
        board = Path(folder, "board").read_bytes()
    if board.startswith(_CONCLUDED):
        return board[len(_CONCLUDED)]
    from irtool.tools.check.eager.audit import crash_report

    return _conclude(crash_report(Crash.on(board, ending(status))), arguments)


def _has_peers() -> bool:
    return os.environ.get("PADDLE_TRAINERS_NUM", "1") != "1"


def _conclude(report: Report, arguments: argparse.Namespace) -> int:
    if arguments.rank is not None:
        print(f"rank {arguments.rank}:", file=sys.stderr)
    return reporting.conclude(report, arguments)


def _text_stream(descriptor: int) -> TextIO:
    return open(descriptor, "w", encoding="utf-8", errors="backslashreplace")


def _run_script(folder: str) -> NoReturn:
    arguments = pickle.loads(Path(folder, "arguments").read_bytes())
    with open(Path(folder, "board"), "r+b") as file:
        announce_on(board := mmap.mmap(file.fileno(), BOARD_BYTES))
    load_installed_plugins()
    for plugin in arguments.load:
        load_plugin(plugin)
    output, errors = os.dup(1), os.dup(2)
    if arguments.json:
        os.dup2(2, 1)

    def conclude(report: Report) -> int:
        """On the streams that the command was given, whatever the script has made of them."""
        sys.stdout.flush()
        sys.stderr.flush()
        with _text_stream(output) as sys.stdout, _text_stream(errors) as sys.stderr:
            try:
                status = _conclude(report, arguments)
            except IRError as error:
                print(error, file=sys.stderr)
                status = 1
        board[: len(_CONCLUDED) + 1] = _CONCLUDED + bytes([status])
        return status

    from irtool.tools.check.eager.script import watch_script

    watch_script(
        [arguments.script, *arguments.words], arguments.step, arguments.tolerance, conclude
    )


if __name__ == "__main__":
    _run_script(sys.argv[1])
