"""The kernel judge: is this result the op's?

Another's kernel is held against the op in float64, on the operands that the kernel had.
"""

import math

import attrs
import numpy as np

from irtool.tools.check.engine.compare import Agreement, Rounding, compare
from irtool.tools.check.engine.comparison import Outcome, with_kinks
from irtool.tools.check.engine.inputs import is_finite
from irtool.tools.check.engine.reference import Reference, for_long_sums
from irtool.tools.check.engine.values import Arrays, Trial


def judge_kernel(
    reference: Reference,
    trial: Trial,
    actual: Arrays,
    least_unit: float = 0,
    is_gradient: bool = False,
    may_overflow: bool = False,
) -> Outcome:
    """`actual` has some of the step's outputs. `least_unit` is for a kernel that is known to round
    more than its dtypes say. A gradient may take any slope at a kink, and an index any of a tie.
    With `may_overflow`, an infinity passes where the interpreter gives it too."""
    arrays = [*trial.inputs.values(), *actual.values()]
    rounding = Rounding.of(array.dtype.name for array in arrays).at_least(least_unit)
    gives_indices = any(array.dtype.kind in "iu" for array in actual.values())
    rounding = attrs.evolve(rounding, breaks_ties=is_gradient or gives_indices)
    rounding = for_long_sums(rounding, reference.program, arrays)
    evaluation = reference.at(trial, rounding)

    def judge(name: str) -> Agreement:
        expected, found, spreads = evaluation.values[name], actual[name], evaluation.spreads(name)
        if is_gradient:
            half = math.sqrt(rounding.unit)
            spreads = (with_kinks(spread, expected, half) for spread in spreads)
        agreement = compare(expected, found, rounding, spreads)
        if not agreement and not is_finite(trial.inputs):  # what a NaN does is a convention
            agreement = compare(expected, found, rounding, evaluation.spreads(name), found != found)
        if not agreement and may_overflow and np.isinf(found).any():
            own = trial.run(reference.program)[name]
            shared = np.isinf(found) & (found == own) if own.shape == found.shape else None
            agreement = compare(expected, found, rounding, evaluation.spreads(name), shared)
        return agreement

    return Outcome.of(actual, judge)
