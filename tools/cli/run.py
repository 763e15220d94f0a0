"""Execute a program. Without -o, each output's name, type and values are printed.

examples:
  irtool run examples/dynamic_multiply.ir --random-inputs --shape x=1x1x40 --shape y=3x2x40
  irtool run examples/relu_hazard.ir --input x='[-2, 1, 3]' --pass='vjp{seed=ones}'
  irtool run examples/mesh.ir --random-inputs --partitioned
"""

import argparse
import sys

from irtool.dialects.formats.archives import save_arrays
from irtool.ir import Array
from irtool.ir.core.diagnostics import UsageError, printable
from irtool.ir.interpreter.machine import Observer
from irtool.passes.checks.sampling import type_of
from irtool.tools.backends.interface import BACKENDS, REFERENCE, run
from irtool.tools.cli import common
from irtool.tools.cli.losses import add_losses
from irtool.tools.inspect.observers import NanCheck, Observers, Profile, Trace
from irtool.tools.saving import ending_of


def configure(parser: argparse.ArgumentParser) -> None:
    common.add_reading_flags(parser)
    common.add_partitioned_flag(parser)
    common.add_pipeline_flag(parser)
    common.add_output_flag(parser, "OUT.npz", "write the outputs here")
    common.add_input_flags(parser)
    parser.add_argument(
        "--random-inputs", action="store_true", help="draw the inputs that are not given"
    )
    parser.add_argument(
        "--backend",
        choices=[REFERENCE, *BACKENDS],
        default=REFERENCE,
        help="what executes the program",
    )
    common.add_device_flag(parser)
    group = parser.add_argument_group("debugging")
    group.add_argument(
        "--check-nan",
        action="store_true",
        help="stop at the first op that makes a NaN or an infinity",
    )
    group.add_argument("--trace", action="store_true", help="print each op's results as it runs")
    group.add_argument(
        "--profile", action="store_true", help="print the time that each kind of op takes"
    )


def execute(arguments: argparse.Namespace) -> None:
    profile = Profile()
    observer = _observers(arguments, profile)
    if arguments.backend != REFERENCE and observer:
        raise UsageError("--check-nan, --trace and --profile watch the NumPy backend only")
    if arguments.backend == REFERENCE:
        common.refuse_device(arguments, "--backend")
    if (ending := ending_of(arguments.output or "")) not in ("", ".npz"):
        message = f"the outputs would be an archive of arrays, but '{ending}' names another format"
        raise UsageError(message, hint="write -o OUT.npz")
    if common.is_partitioned(arguments):
        from irtool.tools.cli import partitioned

        if arguments.profile:
            raise UsageError("--profile does not go with --partitioned")
        outputs = partitioned.run(arguments, lambda: _observers(arguments, profile))
        if outputs is None:  # another launched rank has them
            return
    else:
        outputs = _run(arguments, observer)
    if arguments.profile:
        print(profile, file=sys.stderr)
    if arguments.output in (None, "-"):
        for name, array in outputs.items():
            print(f"{printable(name)}: {type_of(array)}\n{array}")
    else:
        save_arrays(outputs, arguments.output)


def _observers(arguments: argparse.Namespace, profile: Profile) -> Observer | None:
    asked: list[tuple[bool, Observer]] = [
        (arguments.profile, profile),
        (arguments.trace, Trace(sys.stderr)),
        (arguments.check_nan, NanCheck()),
    ]
    observers = [observer for wanted, observer in asked if wanted]
    return Observers(observers) if observers else None


def _run(arguments: argparse.Namespace, observer: Observer | None) -> dict[str, Array]:
    program = common.read_and_transform(arguments)
    add_losses(program)
    source = common.input_source(arguments, program)
    inputs = source.draw(program) if arguments.random_inputs else source.given
    return run(
        program,
        inputs,
        seed=source.seed,
        limits=source.limits,
        backend=arguments.backend,
        device=arguments.device,
        observer=observer,
    )
