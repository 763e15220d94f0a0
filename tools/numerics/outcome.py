"""Comparing two pieces that were cut out of their programs, on some sets of operands."""

from collections.abc import Sequence
from typing import Any, Literal

import attrs
import numpy as np

from irtool.ir import Array, IRError, Operation, Value
from irtool.tools.numerics.compare import compare, distance, is_inexact, magnitude, widened
from irtool.tools.numerics.inputs import Arrays
from irtool.tools.numerics.pair import Pair
from irtool.tools.numerics.report import Report

Outcome = Literal[
    "agree",
    "zeros",  # they agree, and both gave only zeros
    "differ",
    "hidden",  # a value inside differs, and the result would not show it
    "lost",  # the result is the same for all operands
    "nothing",  # there were no numbers to compare
]


def compare_pieces(
    pair: Pair, input_sets: list[Arrays], report: Report, must_vary: bool
) -> tuple[Outcome, str]:
    """Their output "inner", if any, may differ as long as "result" depends on it and agrees.

    With `must_vary`, a result that is the same for all inputs has lost what it should show.
    """
    results = []
    precisions, inner_problem, sensitive = [], None, False
    trials = [(pair, inputs) for inputs in input_sets]
    trials += [(other, inputs) for inputs in input_sets[:1] for other in pair.reseeded(inputs)]
    for seeded, inputs in trials:
        if inner_problem and seeded is not pair:
            break
        expected, actual = seeded.run_both(inputs)
        found = seeded.compare(inputs, expected, actual, finite_only=True)
        inner = found["inner"].problem if "inner" in found else None
        if found["result"].problem:
            return "differ", inner or found["result"].problem
        if found["result"].compared:
            precisions.append(found["result"].precision)
            results.append(expected["result"])
        if inner and found["result"].compared and not sensitive:
            inner_problem = inner_problem or inner
            sensitive = _is_sensitive(seeded, inputs, expected, actual["inner"])
    if inner_problem and not sensitive:
        return "hidden", inner_problem
    if not precisions:
        return "nothing", ""
    if must_vary and "inner" not in pair.first.outputs and _is_constant(results):
        return "lost", ""
    report.add_compared(min(precisions))
    has_zeros_only = all(is_inexact(y) and y.size and not magnitude(y).any() for y in results)
    return "zeros" if has_zeros_only else "agree", ""


def _is_constant(results: list[Array]) -> bool:
    if len(results) < 2 or not is_inexact(results[0]) or not results[0].any():
        return False
    return not any(compare(results[0], other).problem for other in results[1:])


def _is_sensitive(pair: Pair, inputs: Arrays, expected: Arrays, other: Array) -> bool:
    """Would "result" show a random change of "inner" as large as the one that was seen?"""
    inner = expected["inner"]
    if not is_inexact(inner) or inner.shape != other.shape:
        return True
    apart = distance(inner, other)
    size = apart[np.isfinite(apart)].max(initial=0) or 1
    shift = np.random.default_rng(0).uniform(-size, size, inner.shape)
    changed = np.asarray(widened(inner) + shift).astype(inner.dtype)
    observer = _Substitute(pair.first.outputs["inner"], changed)
    try:
        result = pair.source.run(pair.first, inputs, observer=observer)["result"]
    except IRError:
        return True
    noise = pair.noise(inputs)("result")
    return bool(compare(expected["result"], result, pair.tolerance, noise, True).problem)


@attrs.frozen
class _Substitute:
    """An observer that gives one value other data."""

    value: Value
    data: Array

    def enter(self, op: Operation, operands: Sequence[Any]) -> None:
        pass

    def leave(self, op: Operation, results: Sequence[Any]) -> Sequence[Any]:
        return [self.data if v is self.value else data for v, data in zip(op.results, results)]
