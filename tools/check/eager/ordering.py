"""Bringing results that may come in any order into the order that irtool gives them."""

from collections.abc import Callable

import numpy as np

from irtool.ir import Array
from irtool.ir.core.traits import Unordered
from irtool.tools.check.engine.compare import widened
from irtool.tools.check.engine.values import Trial
from irtool.tools.eager.recording.graph import Step
from irtool.tools.eager.recording.translation import Translation


def reordering(step: Step, translation: Translation) -> Callable[[Array], Array] | None:
    """For a result of a forward step or its cotangent. None if the order is fixed."""
    axis = _unordered_axis(translation)
    if axis is None:
        return None
    trial = Trial({name: x.array for name, x in zip(translation.inputs, step.operands)})
    computed = trial.run(translation.program)
    pairs = [
        (computed[name], y.array)
        for name, y in zip(translation.outputs, step.results)
        if name and y
    ]
    if any(expected.shape != actual.shape for expected, actual in pairs):
        return None
    ours, theirs = (np.lexsort([widened(y) for y in side[::-1]], axis) for side in zip(*pairs))
    sources = np.take_along_axis(theirs, ours.argsort(axis), axis)
    return lambda array: np.take_along_axis(array, sources, axis)


def _unordered_axis(translation: Translation) -> int | None:
    for op in translation.program.block:
        trait = op.definition.trait(Unordered)
        if trait and not op.params[trait.unless] and op.results[0].ndim:
            return int(op.params[trait.axis])
    return None
