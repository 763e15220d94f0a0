"""List the passes, with their options.

example:
  irtool passes --load examples/fuse_silu.py
"""

import argparse
import textwrap

from irtool.passes.pipeline import registry
from irtool.tools.cli import common


def configure(parser: argparse.ArgumentParser) -> None:
    common.add_plugin_flag(parser)


def execute(arguments: argparse.Namespace) -> None:
    for name, found in sorted(registry.items()):
        options = " ".join(f"{key}=<{option.form}>" for key, option in found.options.items())
        print(f"{name}{{{options}}}" if options else name)
        print(textwrap.indent(found.doc.replace("\n\n", "\n"), "    "), end="\n\n")
