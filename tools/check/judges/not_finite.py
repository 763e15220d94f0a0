"""Where NaNs and infinities are likely, and where they come from."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from irtool.ir import Operation
from irtool.ir.core.program import Program
from irtool.tools.check.engine.compare import is_inexact
from irtool.tools.check.engine.values import Kind, Listed, Style, Trial

EXTREMES: Sequence[Style] = (Kind.NEGATIVE, Kind.TIES, Listed((1, 30, -30, 100, -100, 800, -800)))
"""They leave domains, divide by zero, and overflow in an exp. With larger numbers in all inputs at
once, the products of any deep model would overflow."""


def origin_of_nan(program: Program, trial: Trial) -> Operation | None:
    """The first op that makes a NaN, or else an infinity, from operands that hold none."""
    observer = _Origins()
    trial.run(program, observer)
    return observer.of_nan or observer.of_infinity


class _Origins:
    def __init__(self) -> None:
        self.of_nan: Operation | None = None
        self.of_infinity: Operation | None = None

    def enter(self, op: Operation, operands: Sequence[Any]) -> None:
        pass

    def leave(self, op: Operation, results: Sequence[Any]) -> None:
        if self.of_nan or not op.operands:
            return
        floats = list(filter(is_inexact, results))
        if any(np.isnan(array).any() for array in floats):
            self.of_nan = op
        elif self.of_infinity is None and any(np.isinf(array).any() for array in floats):
            self.of_infinity = op
