"""Shrink a program for as long as a command succeeds on it, or a pipeline fails on it.

A pipeline fails if it crashes, reports an error or changes the results. The smaller program must
fail in the same way. With --against paddle-inference, the same pass of Paddle must fail on it.

examples:
  irtool reduce examples/matmul_chain.ir --test 'grep -q pd_op.matmul {}'
  irtool reduce examples/ones.ir --load examples/wrong_rule.py --pass=drop-ones
  irtool reduce model.json --against paddle-inference --report report
"""

import argparse
import os
import shlex
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from irtool.ir.core.diagnostics import IRError, UsageError
from irtool.ir.core.program import Program
from irtool.passes.manager import run_stages
from irtool.passes.pipeline import parse_pipeline
from irtool.tools.backends.paddle.inference import Pipeline, Predictor
from irtool.tools.check.api import PADDLE_INFERENCE
from irtool.tools.check.each_pass import ChangedMeaningError, CheckEach
from irtool.tools.check.engine.progress import Progress, progress_bar
from irtool.tools.check.inference import Checker
from irtool.tools.cli import common, paddle_inference, printing, reporting
from irtool.tools.reduce.api import pipeline_test
from irtool.tools.reduce.inference import reduce_inference
from irtool.tools.reduce.shrinking import reduce
from irtool.tools.saving import require_spared

_SHELL_FAILURES = (126, 127)  # the command is not executable, or not found


def configure(parser: argparse.ArgumentParser) -> None:
    common.add_reading_flags(parser)
    parser.add_argument(
        "--test",
        metavar="'CMD {}'",
        help="a shell command; status 0 means that {} is still interesting",
    )
    parser.add_argument(
        "--timeout",
        type=_seconds,
        default=300,
        metavar="S",
        help="for one test (default: 300 seconds)",
    )
    common.add_pipeline_flag(parser)
    common.add_output_flag(parser, "OUT", "write the result here")
    printing.add_compact_flag(parser)
    parser.add_argument(
        "--against", choices=[PADDLE_INFERENCE], help="keep the fault that `diff` finds there"
    )
    paddle_inference.add_flags(parser)
    reporting.add_folder_flag(parser)
    common.add_input_flags(parser)


def _seconds(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) < float("inf"):
            return float(text)
    raise argparse.ArgumentTypeError("must be a number of seconds above 0")


def execute(arguments: argparse.Namespace) -> None:
    if sum(map(bool, (arguments.test, arguments.pipeline, arguments.against))) != 1:
        raise UsageError("give either --test or --pass, or --against paddle-inference")
    if arguments.report and arguments.test:
        raise UsageError("--report needs --pass, or --against paddle-inference")
    stages, pipeline = parse_pipeline(arguments.pipeline), paddle_inference.pipeline(arguments)
    program = common.read_program(arguments)
    require_spared(program, arguments.output or "")
    if pipeline:
        _reduce_for_inference(arguments, program, pipeline)
        return
    source = common.input_source(arguments)
    with (
        tempfile.TemporaryDirectory(prefix="irtool-reduce-") as folder,
        progress_bar() as progress,
    ):
        if arguments.test:
            path = Path(folder, "candidate.ir")
            interesting = _shell_test(program, arguments.test, path, arguments.timeout)
        else:
            interesting = pipeline_test(program, stages, source)
        small = reduce(program, interesting, partial(_show, progress, _count(program)))
    printing.write_program(small, arguments)
    if arguments.report:
        check = CheckEach(source)
        with suppress(ChangedMeaningError):
            run_stages(small.clone(), stages, [check, common.crash_guard(arguments)])
        check.report.save(arguments.report)
    print(f"reduced from {_count(program)} ops to {_count(small)}", file=sys.stderr)


def _reduce_for_inference(
    arguments: argparse.Namespace, program: Program, pipeline: Pipeline
) -> None:
    source = common.input_source(arguments, program)
    with Predictor(arguments.timeout) as predictor, progress_bar() as progress:
        show = partial(_show, progress, _count(program))
        model, culprit, report = reduce_inference(
            Checker(predictor, pipeline, source), program, show
        )
    printing.write_program(model.program, arguments)
    if arguments.report:
        report.save(arguments.report)
    fault = f"{culprit.name} is at fault" if culprit.name else "it fails with no pass"
    counts = f"reduced from {_count(program)} ops to {_count(model.program)}"
    print(f"{counts}; {fault}", file=sys.stderr)


def _show(progress: Progress, total: int, best: Program, tries: int) -> None:
    progress(f"{_count(best)} ops after {tries} tries", total - _count(best), total)


def _count(program: Program) -> int:
    return sum(1 for _ in program.walk())


def _shell_test(
    original: Program, command: str, path: Path, timeout: float
) -> Callable[[Program], bool]:
    quoted = shlex.quote(str(path))
    line = command.replace("{}", quoted) if "{}" in command else f"{command} {quoted}"

    def status_on(program: Program) -> int | None:
        path.write_bytes(str(program).encode())
        status = _run_with_children(line, timeout)
        if status in _SHELL_FAILURES:
            raise UsageError(f"the shell cannot find or run the test: {command}")
        return status

    status = status_on(original)
    if status is None:
        message = f"the test does not finish in {timeout:g} s on this program"
        raise IRError(message, original.location, "raise --timeout")
    if status != 0:
        message = "the test does not succeed on this program, so there is nothing to keep"
        raise IRError(message, original.location)
    return lambda candidate: status_on(candidate) == 0


def _run_with_children(line: str, timeout: float) -> int | None:
    """The command's status, or None if it took too long. Whatever it started ends with it."""
    quiet = subprocess.DEVNULL
    with subprocess.Popen(
        line, shell=True, stdin=quiet, stdout=quiet, stderr=quiet, start_new_session=True
    ) as shell:
        try:
            return shell.wait(timeout)
        except subprocess.TimeoutExpired:
            return None
        finally:
            if sys.platform == "win32":
                shell.kill()
            else:
                with suppress(ProcessLookupError):
                    os.killpg(shell.pid, signal.SIGKILL)
