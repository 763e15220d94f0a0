"""Draw a program as a graph. The ending of OUT picks the format:

  .svg   a picture, as is written to standard output without -o
  .html  one file with the text beside the graph; with --pass, it shows what each pass changed
  .dot   for Graphviz, which the other two do not need

examples:
  irtool view examples/matmul_chain.ir --pass=vjp -o gradient.svg
  irtool view examples/matmul_chain.ir --pass=vjp,decompose -o steps.html
"""

import argparse
from pathlib import Path

from irtool.ir.core.diagnostics import UsageError
from irtool.passes.manager import run_stages
from irtool.passes.pipeline import parse_pipeline
from irtool.tools.cli import common
from irtool.tools.inspect.view.dot import to_dot
from irtool.tools.inspect.view.graph import graph_of
from irtool.tools.inspect.view.page import Page
from irtool.tools.inspect.view.svg import to_svg


def configure(parser: argparse.ArgumentParser) -> None:
    common.add_reading_flags(parser)
    common.add_pipeline_flag(parser)
    common.add_output_flag(parser, "OUT", "a name in .svg, .html or .dot")


def execute(arguments: argparse.Namespace) -> None:
    ending = ".svg" if arguments.output in (None, "-") else Path(arguments.output).suffix.lower()
    if ending not in (".svg", ".html", ".dot"):
        raise UsageError(
            f"cannot tell the format of '{arguments.output}'",
            hint="end the name in .svg, .html or .dot",
        )
    stages = parse_pipeline(arguments.pipeline)
    program = common.read_program(arguments)
    if ending == ".html":
        page = Page(program)
        run_stages(program, stages, [page, common.crash_guard(arguments)])
        text = str(page)
    else:
        run_stages(program, stages, [common.crash_guard(arguments)])
        text = (to_svg if ending == ".svg" else to_dot)(graph_of(program))
    common.write_text(text, arguments.output)
