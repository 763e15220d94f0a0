"""Keeping the ops that a pass makes on the mesh."""

from collections.abc import Iterator
from contextlib import contextmanager

from irtool.ir.program import Program


@contextmanager
def new_ops_placed(program: Program) -> Iterator[None]:
    yield
