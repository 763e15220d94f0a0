"""Older spellings and signatures of ops, brought to those of Paddle 3.3 as they are read."""

from collections.abc import Mapping

from irtool.ir.attributes import Attribute
from irtool.ir.core import Block
from irtool.ir.opdef import OpDef, lookup


class Upgrader:
    def identify(self, name: str, attributes: Mapping[str, Attribute]) -> tuple[OpDef, Mapping[str, Attribute]]:
        """The op that a name in a file means."""
        return lookup(name), attributes

    def finish(self, block: Block) -> None:
        """Rewrite old signatures, before types are inferred."""
