"""Folding constants, and simplifying by algebraic identities."""

from irtool.ir.program import Program
from irtool.passes.pipeline import define_pass


@define_pass("canonicalize")
def canonicalize(program: Program) -> None:
    """Fold constants and simplify."""
