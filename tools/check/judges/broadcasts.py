"""Telling a gradient that was not summed back over a broadcast from one that is wrong otherwise.

The op that is missing has no line to point at, and the one before it is right.
"""

import math
from typing import NamedTuple

import numpy as np

from irtool.ir import Array, Dims, IRError, Operation, TensorType, Value
from irtool.ir.core.graph import defining_block
from irtool.ir.core.program import Program
from irtool.ir.interpreter.run import with_outputs
from irtool.tools.check.engine.compare import Rounding, is_inexact, relative_error, widened
from irtool.tools.check.engine.values import Trial
from irtool.tools.check.judges.alignment import Alignment
from irtool.tools.check.wiring.matching import ForwardOps
from irtool.tools.check.wiring.signatures import differentiated
from irtool.tools.check.wiring.subject import reads

_FIRST = 8  # values of each program that are looked at, since the later ones only inherit the fault


class Unsummed(NamedTuple):
    forward: Operation  # that broadcasts
    operand: Dims
    result: Dims


def find_unsummed(alignment: Alignment, trial: Trial, output: str) -> Unsummed | None:
    """A gradient of the reference that the other program has but for the sum."""
    first, second = alignment.first, alignment.second
    ours, theirs = (_first_lost(alignment, program, output) for program in (first, second))
    theirs += [value for lost in theirs if lost.op for value in reads(lost.op)]
    try:
        gradients, terms = _data(first, trial, ours), _data(second, trial, theirs)
    except IRError:
        return None
    for value, gradient in gradients.items():
        for term in terms.values():
            if value.op and differentiated(value.op) and _sums_to(term, gradient):
                forward = ForwardOps(first.block).match(value.op, {})
                return Unsummed(forward, gradient.shape, term.shape) if forward else None
    return None


def _first_lost(alignment: Alignment, program: Program, output: str) -> list[Value]:
    lost = alignment.lost(program.outputs[output])
    return [value for value in lost if defining_block(value) is program.block][:_FIRST]


def _data(program: Program, trial: Trial, values: list[Value]) -> dict[Value, Array]:
    tensors = [value for value in values if isinstance(value.type, TensorType)]
    probe, names = with_outputs(program, tensors)
    found = trial.run(probe)
    return {value: found[names[value]] for value in tensors if is_inexact(found[names[value]])}


def _sums_to(term: Array, gradient: Array) -> bool:
    if term.ndim < gradient.ndim or term.size <= gradient.size or not gradient.any():
        return False
    padded = (1,) * (term.ndim - gradient.ndim) + gradient.shape
    total = widened(term).sum(tuple(np.flatnonzero(np.equal(padded, 1))), keepdims=True)
    half = math.sqrt(Rounding.of([gradient.dtype.name]).unit)
    return relative_error(gradient.reshape(padded), total) <= half
