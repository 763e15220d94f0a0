"""The flags with which `diff` and `reduce` choose the passes of Paddle Inference."""

import argparse
from typing import TYPE_CHECKING

from irtool.ir.core.diagnostics import UsageError
from irtool.tools.check.api import PADDLE_INFERENCE

if TYPE_CHECKING:
    from irtool.tools.backends.paddle.inference import Pipeline


def add_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(f"with --against {PADDLE_INFERENCE}")
    group.add_argument("--no-onednn", action="store_true", help="turn oneDNN and its passes off")
    group.add_argument(
        "--paddle-passes",
        action="append",
        metavar="A,B",
        help="run these passes of Paddle in the place of the default ones",
    )


def pipeline(arguments: argparse.Namespace) -> "Pipeline | None":
    """None unless the command is to run Paddle Inference."""
    if arguments.against != PADDLE_INFERENCE:
        if arguments.no_onednn or arguments.paddle_passes:
            raise UsageError(f"--no-onednn and --paddle-passes need --against {PADDLE_INFERENCE}")
        return None
    from irtool.tools.backends.paddle.inference import Pipeline

    if arguments.paddle_passes is None:
        return Pipeline(not arguments.no_onednn)
    names = ",".join(arguments.paddle_passes).replace(",", " ").split()
    return Pipeline(not arguments.no_onednn, tuple(names))
