"""Run passes on a program, and print it. With no --pass, the program is read, verified and printed."""

import argparse

from irtool.passes.manager import run_stages
from irtool.passes.pipeline import parse_pipeline
from irtool.tools.cli import common


def configure(parser: argparse.ArgumentParser) -> None:
    common.add_reading_flags(parser)
    common.add_pipeline_flag(parser)
    parser.add_argument("-o", dest="output", metavar="OUT", help="write here; a name in .json gives a saved model")


def execute(arguments: argparse.Namespace) -> None:
    common.load_plugins(arguments)
    stages = parse_pipeline(arguments.pipeline)
    program = common.read_program(arguments)
    run_stages(program, stages)
    common.write_program(program, arguments.output)
