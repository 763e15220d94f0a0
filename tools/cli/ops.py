"""List the ops that irtool knows, or describe one. Core ops are marked.

example:
  irtool ops conv2d
"""

import argparse

from irtool.ir.core.diagnostics import UsageError, nearest
from irtool.ir.ops.registry import qualified, registry
from irtool.tools.cli import common
from irtool.tools.inspect import catalogue


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="an op, with or without 'pd_op.'")
    common.add_plugin_flag(parser)


def execute(arguments: argparse.Namespace) -> None:
    if arguments.name is None:
        for name, definition in sorted(registry.items()):
            print(f"{name:<44} {catalogue.kind(definition):<15}  {catalogue.signature(definition)}")
    elif qualified(arguments.name) in registry:
        print(catalogue.description(registry[qualified(arguments.name)]))
    else:
        raise UsageError(
            f"there is no op '{arguments.name}'", hint=nearest(qualified(arguments.name), registry)
        )
