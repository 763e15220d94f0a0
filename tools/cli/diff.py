"""Run two programs on the same inputs, or one program here and in Paddle. The status is 1 if they differ.

Missing inputs are drawn, with several sizes for each -1 and with awkward values. --pass, --dump, --fetch and
--params apply to both programs; to hold a pass against its input, use `irtool opt --check-each`.

examples:
  irtool diff examples/matmul_chain.ir examples/matmul_chain.ir
  irtool diff model.json --against paddle
"""

import argparse

from irtool.ir.core.diagnostics import IRError, UsageError, warn
from irtool.tools.cli import common
from irtool.tools.numerics.compare import Comparison, Difference


def configure(parser: argparse.ArgumentParser) -> None:
    common.add_reading_flags(parser)
    parser.add_argument("other", nargs="?", metavar="OTHER", help="the second program")
    common.add_pipeline_flag(parser)
    parser.add_argument(
        "--against",
        choices=["paddle"],
        help="compare with Paddle's executor, in the place of OTHER",
    )
    parser.add_argument("--device", default="cpu", help="for Paddle: cpu, gpu or gpu:N")
    parser.add_argument("--tolerance", type=float, metavar="T", help="relative (default: by dtype)")
    common.add_input_flags(parser)


def execute(arguments: argparse.Namespace) -> None:
    if (arguments.other is None) == (arguments.against is None):
        raise UsageError("give either a second program or --against paddle")
    program = common.read_and_transform(arguments)
    source = common.input_source(arguments, program)
    comparison = Comparison(program, source, arguments.tolerance)
    if arguments.against:
        difference, subject, text = (
            _against_paddle(comparison, arguments.device),
            "Paddle differs from irtool",
            "",
        )
    else:
        other = common.read_and_transform(arguments, arguments.other)
        program.weights = other.weights | program.weights
        difference, subject = comparison.with_program(other), f"{arguments.other} differs"
        text = (
            f"; they are {'' if str(program) == str(other) else 'not '}the same up to value names"
        )
    if difference:
        raise IRError.of([difference.diagnostic(subject, program)])
    if not comparison.finite:
        warn(
            "no output had a finite element, so that says little",
            program.location,
            "give inputs with --input",
        )
    print(f"same results on {comparison.runs} set{'s' * (comparison.runs > 1)} of inputs{text}")


def _against_paddle(comparison: Comparison, device: str) -> Difference | None:
    """Paddle must run the first set of inputs. It may refuse the odd sizes and values of the others."""
    from irtool.tools.backends.paddle.bridge import paddle_values

    variations = list(comparison.source.variations(comparison.reference))
    input_sets = [inputs for inputs, _ in variations]
    for (inputs, outputs), found in zip(
        variations, paddle_values(comparison.reference, input_sets, device)
    ):
        if isinstance(found, IRError):
            if inputs is input_sets[0]:
                raise found
        elif difference := comparison.with_values(inputs, outputs, *found):
            return difference
    return None
