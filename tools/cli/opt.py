"""Run passes on a program, and print it. With no --pass, the program is read, verified and printed.

examples:
  irtool opt examples/dynamic_multiply.ir --pass=vjp,decompose
  irtool opt examples/matmul_chain.ir --pass='vjp{wrt=w1,w2},cse,dce' --check-each --statistics
"""

import argparse
import gc
import itertools
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial

from irtool.dialects.formats import files
from irtool.dialects.formats.output import require_unread
from irtool.ir.core.diagnostics import Diagnostic, IRError, Source, UsageError, handling
from irtool.ir.core.program import Program, collector_paused
from irtool.passes.manager import Instrument, run_stages
from irtool.passes.pipeline import parse_pipeline
from irtool.tools.cli import common, printing, reporting
from irtool.tools.inspect import instruments

_SEPARATOR = "// -----"
_SEPARATOR_LINE = re.compile(r"\s*// -----+\s*")
_MANY_OBJECTS = 100_000  # a collection of fewer takes no time to speak of

Reader = Callable[[], Program]


def configure(parser: argparse.ArgumentParser) -> None:
    common.add_reading_flags(parser)
    common.add_pipeline_flag(parser)
    common.add_output_flag(parser, "OUT", "write here; .json gives a saved model, and .onnx ONNX")
    printing.add_compact_flag(parser)
    group = parser.add_argument_group("debugging and testing passes")
    for flag, text in (
        ("--check-each", "run the program before and after each pass, and compare"),
        ("--print-ir-before-all", "print the program before each pass"),
        ("--print-ir-after-all", "print the program after each pass"),
        ("--print-ir-after-change", "print the program after each pass that changes it"),
        ("--timing", "print the time that each pass takes"),
        ("--statistics", "print what each pass adds and removes"),
        ("--no-verify-each", "verify after the last pass only"),
        (
            "--split-input-file",
            f"treat the parts between '{_SEPARATOR}' lines as separate programs",
        ),
        (
            "--verify-diagnostics",
            "compare the diagnostics with the file's '// expected-error {{...}}' comments",
        ),
    ):
        group.add_argument(flag, action="store_true", help=text)
    reporting.add_comparing_flags(group)
    reporting.add_flags(group)
    group.add_argument(
        "--reproducer",
        type=common.file_name,
        metavar="OUT.ir",
        help="where a crash leaves its reproducer (default: a temporary file)",
    )
    common.add_input_flags(parser)


def execute(arguments: argparse.Namespace) -> int:
    if arguments.check_each:
        return _execute_checked(arguments)
    for flag in ("tolerance", "finite", "json", "report"):
        if getattr(arguments, flag) is not None and getattr(arguments, flag) is not False:
            raise UsageError(f"--{flag} needs --check-each")
    _execute(arguments, [])
    return 0


def _execute_checked(arguments: argparse.Namespace) -> int:
    from irtool.tools.check.each_pass import ChangedMeaningError, CheckEach

    check = CheckEach(common.input_source(arguments), arguments.tolerance)
    with suppress(ChangedMeaningError):
        _execute(arguments, [check])
    check.warn_of_unused_inputs()
    if arguments.verify_diagnostics and check.report.faults:  # the file has expected them
        return 0
    return reporting.conclude(check.report, arguments, quiet=True)


def _execute(arguments: argparse.Namespace, checks: list[Instrument]) -> None:
    stages, timing = parse_pipeline(arguments.pipeline), instruments.Timing()

    def transform(read: Reader) -> Program:
        with timing.of("read and verify"):
            program = read()
        chosen = checks + _reporters(arguments)
        chosen += [common.crash_guard(arguments), timing]
        run_stages(program, stages, chosen, verify_each=not arguments.no_verify_each)
        return program

    if arguments.split_input_file or arguments.verify_diagnostics:
        _execute_test_file(arguments, transform)
    else:
        with nullcontext() if checks else _without_collection():
            program = transform(partial(common.read_program, arguments))
            with timing.of("write"):
                if not arguments.json or arguments.output not in (None, "-"):
                    printing.write_program(program, arguments)
    if arguments.timing:
        print(timing, file=sys.stderr)


@contextmanager
def _without_collection() -> Iterator[None]:
    """The command ends soon, so the cycle collector need never scan a large program."""
    with collector_paused():
        yield
        if gc.get_count()[0] > _MANY_OBJECTS:
            gc.freeze()  # with the next line, this ages all objects without looking at them
            gc.unfreeze()


def _reporters(arguments: argparse.Namespace) -> list[Instrument]:
    dumps = instruments.Dumps(printing.printer(arguments))
    chosen: list[Instrument] = []
    if arguments.print_ir_before_all:
        chosen.append(dumps.before)
    if arguments.print_ir_after_change:
        chosen.append(dumps.after_change)
    elif arguments.print_ir_after_all:
        chosen.append(dumps.after)
    if arguments.statistics:
        chosen.append(instruments.statistics)
    return chosen


def _execute_test_file(
    arguments: argparse.Namespace, transform: Callable[[Reader], Program]
) -> None:
    """Each part keeps its line numbers, and a fault in one does not stop the others."""
    from irtool.tools.cli.expectations import unmet

    if printing.names_model(arguments.output):
        raise UsageError("a test file's results can only be written as text")
    require_unread(arguments.output or "", files.files_of(arguments.file))
    name = "<stdin>" if arguments.file == "-" else arguments.file
    source = Source(name, files.read_text(arguments.file))
    cuts = []
    if arguments.split_input_file:
        cuts = [n for n, line in enumerate(source.lines, 1) if _SEPARATOR_LINE.fullmatch(line)]
    printed, faults, show = [], [], printing.printer(arguments)
    for start, end in itertools.pairwise([0, *cuts, len(source.lines) + 1]):
        part = "\n" * start + "\n".join(source.lines[start : end - 1])
        emitted: list[Diagnostic] = []
        try:
            with handling(emitted.append):
                printed.append(show(transform(partial(_read_part, arguments, name, part))))
        except IRError as error:
            emitted += error.diagnostics
            printed.append("")
        if arguments.verify_diagnostics:
            faults += unmet(source, range(start + 1, end), emitted)
        else:
            faults += emitted
    output = f"{_SEPARATOR}\n".join(printed)
    if any(fault.severity == "error" for fault in faults):
        if arguments.output in (None, "-"):
            print(output, end="")
        raise IRError.of(faults)
    for diagnostic in faults:
        print(diagnostic, file=sys.stderr)
    common.write_text(output, arguments.output)


def _read_part(arguments: argparse.Namespace, name: str, text: str) -> Program:
    with common.reading(arguments):
        program = files.parse(text, name=name, dump=arguments.dump)
    if arguments.params:
        files.load_weights(program, arguments.params)
    return common.with_fetches(program, arguments)
