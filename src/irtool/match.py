"""What a pattern may hold besides ops, placeholders, numbers and `...`."""

from irtool.ir.rewrite.patterns import each, either, named, optional

__all__ = ["each", "either", "named", "optional"]
