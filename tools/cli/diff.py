"""Run two programs on the same inputs, or one program here and in another back end.

The status is 1 if they differ, and 3 if something could not be compared. Missing inputs are drawn,
with several sizes for each -1 and with awkward values. --pass, --dump, --fetch and --params apply
to both programs; to compare a pass's result with its input, use `irtool opt --check-each`.

examples:
  irtool diff examples/matmul_chain.ir examples/matmul_chain.ir
  irtool diff model.json --against paddle
  irtool diff model.json --against paddle-inference
  irtool diff examples/passes.log --each-dump
  irtool diff examples/mesh.ir --partitioned
"""

import argparse

from irtool.dialects.formats import files
from irtool.dialects.formats.text.dumps import Dump
from irtool.ir.core.diagnostics import IRError, UsageError, whole_file
from irtool.ir.core.program import Program
from irtool.tools.backends.interface import BACKENDS
from irtool.tools.check.api import PADDLE_INFERENCE, diff_with
from irtool.tools.check.each_dump import check_dumps, is_whole
from irtool.tools.check.engine.progress import progress_bar
from irtool.tools.check.engine.report import Report
from irtool.tools.cli import common, paddle_inference, reporting


def configure(parser: argparse.ArgumentParser) -> None:
    common.add_reading_flags(parser)
    parser.add_argument(
        "other", nargs="?", type=common.file_name, metavar="OTHER", help="the second program"
    )
    common.add_partitioned_flag(parser)
    common.add_pipeline_flag(parser)
    parser.add_argument(
        "--against",
        choices=[*BACKENDS, PADDLE_INFERENCE],
        help="compare with a back end, in the place of OTHER",
    )
    parser.add_argument(
        "--each-dump", action="store_true", help="compare each program in a log with the one before"
    )
    paddle_inference.add_flags(parser)
    common.add_device_flag(parser)
    reporting.add_comparing_flags(parser)
    reporting.add_flags(parser)
    common.add_input_flags(parser)


def execute(arguments: argparse.Namespace) -> int:
    with progress_bar():
        report = _check(arguments)
    return reporting.conclude(report, arguments)


def _check(arguments: argparse.Namespace) -> Report:
    pipeline = paddle_inference.pipeline(arguments)
    if arguments.against is None:
        common.refuse_device(arguments, "--against")
    if common.is_partitioned(arguments):
        from irtool.tools.cli import partitioned

        return partitioned.diff(arguments)
    if arguments.each_dump:
        return _check_log(arguments)
    if (arguments.other is None) == (arguments.against is None):
        raise UsageError("give either a second program or --against paddle")
    program = common.read_and_transform(arguments)
    source = common.input_source(arguments, program)
    other = common.read_and_transform(arguments, arguments.other) if arguments.other else None
    report = diff_with(
        program,
        other,
        arguments.against,
        source,
        arguments.tolerance,
        arguments.device,
        name=arguments.other,
        pipeline=pipeline,
    )
    if other is not None:
        same = "the same" if str(program) == str(other) else "not the same"
        report.summary += f"; they are {same} up to value names"
    return report


def _check_log(arguments: argparse.Namespace) -> Report:
    excluded = ("other", "against", "dump", "fetch", "pipeline")
    if any(getattr(arguments, key) for key in excluded):
        message = "--each-dump takes no second program, --against, --dump, --fetch or --pass"
        raise UsageError(message)
    dumps, reader = files.load_dumps(arguments.file)

    def read(dump: Dump) -> Program:
        with common.reading(arguments):
            return reader(dump)

    whole = list(filter(is_whole, dumps))
    if len(whole) < 2:
        hint = "Config.switch_ir_debug() makes Paddle Inference print the program after each pass"
        raise IRError("this holds fewer than two programs", whole_file(arguments.file), hint)
    first = read(whole[0])
    if arguments.params:
        files.load_weights(first, arguments.params)
    source = common.input_source(arguments, first)
    return check_dumps(dumps, read, first.weights.present(), source, arguments.tolerance)
