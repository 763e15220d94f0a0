"""Observers that make a run of the interpreter follow the forward values that Paddle had."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from irtool.ir import Array, Operation, Value
from irtool.ir.core.program import input_name
from irtool.tools.numerics.against import noise_of_op
from irtool.tools.numerics.compare import TOLERANCES, compare, is_inexact
from irtool.tools.numerics.inputs import InputSource
from irtool.tools.numerics.rounding import BACKEND_MARGIN, EPSILONS, is_exact

_FINEST = 1e-6
"""Paddle's float64 kernels hold some of their constants in float32."""
_COARSEST = 0.01
_LANES = 64
"""A vectorized sum has several partial sums, and its roundings partly cancel."""
_SORTS = ("pd_op.argsort", "pd_op.kthvalue", "pd_op.topk")
_MANY = 4096
"""In a tensor of more elements, each may have the rounding error of a typical one."""


def tolerance_of(array: Array) -> float | None:
    """Three times that of `diff`: Paddle's gradient kernels add long sums in one float."""
    return max(3 * TOLERANCES[array.dtype.name], _FINEST) if is_inexact(array) else None


def typical(array: Array) -> float:
    """The lower quartile of the sizes other than 0, which huge elements do not move."""
    sample = np.abs(array.flat[:: array.size // 1009 + 1]).astype(float)
    sample = sample[np.isfinite(sample) & (sample > 0)]
    return float(np.quantile(sample, 0.25)) if sample.size else 0


def _tolerance_after(operands: Sequence[Any], result: Array) -> float | None:
    """A sum of many terms that are added one by one is off by a rounding error for each."""
    tolerance = tolerance_of(result)
    if tolerance is None:
        return None
    largest = max((data.size for data in operands if isinstance(data, np.ndarray)), default=0)
    terms = largest / max(result.size, 1)
    return max(tolerance, min(terms * EPSILONS[result.dtype.name] / _LANES, _COARSEST))


def is_ranking(value: Value) -> bool:
    """Is it the indices of a sort? Those of equal elements may come in any order."""
    return value.op is not None and value.op.name in _SORTS and value.index == 1


def _picks(op: Operation, x: Array, indices: Array, values: Array) -> bool:
    """Are they the places of these values in x, with no place taken twice?"""
    if not x.ndim or indices.shape != values.shape:
        return False
    axis = op.params["axis"]
    if indices.ndim < x.ndim:
        indices, values = np.expand_dims(indices, axis), np.expand_dims(values, axis)
    in_range = bool(((indices >= 0) & (indices < x.shape[axis])).all())
    distinct = bool(np.diff(np.sort(indices, axis), axis=axis).all())
    return in_range and distinct and np.array_equal(np.take_along_axis(x, indices, axis), values)


class Follower:
    """Goes on from Paddle's result of each op, if that is right for the op's operands."""

    def __init__(self, theirs: Mapping[Value, Array]) -> None:
        self._theirs = theirs
        self._operands: Sequence[Any] = ()
        self.followed: dict[Value, Array] = {}
        self.departure: tuple[Operation, str] | None = None  # the first result that is not right
        self.reached: set[Operation] = set()

    def enter(self, op: Operation, operands: Sequence[Any]) -> None:
        self.reached.add(op)
        self._operands = operands

    def leave(self, op: Operation, results: Sequence[Any]) -> Sequence[Any]:
        for value, ours in zip(op.results, results):
            theirs = self._theirs.get(value)
            if theirs is None or not isinstance(ours, np.ndarray):
                continue
            if is_ranking(value) and _picks(op, self._operands[0], theirs, results[0]):
                self.followed[value] = theirs
                continue
            problem = None
            if ours.dtype != theirs.dtype or not np.array_equal(ours, theirs):
                tolerance = _tolerance_after(self._operands, ours)
                problem = compare(ours, theirs, tolerance, self._noise(value, ours)).problem
            if problem is None:
                self.followed[value] = theirs
            elif self.departure is None:
                self.departure = op, problem
        return [self.followed.get(value, ours) for value, ours in zip(op.results, results)]

    def _noise(self, value: Value, ours: Array) -> Iterator[Array]:
        if not is_inexact(ours):
            return
        if ours.size > _MANY:
            yield np.broadcast_to((tolerance_of(ours) or 0) * typical(ours), ours.shape)
        yield from noise_of_op(value, self._operands, InputSource())


class Jitter:
    """Moves the seeds, and each result that is rounded, by a fraction of the tolerance.

    A followed value is moved from where Paddle had it, so nothing adds up in the forward pass, and
    no sign changes. Equal numbers move alike, so ties stay ties.
    """

    def __init__(self, followed: Mapping[Value, Array], trial: int, suffix: str) -> None:
        self._followed, self._suffix = followed, suffix
        drawn = np.random.default_rng(trial).integers(1 << 30, 1 << 31, dtype=np.int32)
        self._multiplier = drawn | 1
        self._operands: Sequence[Any] = ()

    def enter(self, op: Operation, operands: Sequence[Any]) -> None:
        self._operands = operands

    def leave(self, op: Operation, results: Sequence[Any]) -> Sequence[Any] | None:
        is_seed = op.definition.input_name and (input_name(op.result) or "").endswith(self._suffix)
        if op.name in _SORTS:
            return [results[0], self._followed.get(op.results[1], results[1])]
        if not is_seed and (not op.operands or is_exact(op)):
            return None
        starts = [self._followed.get(value, ours) for value, ours in zip(op.results, results)]
        return [self._moved(data) if is_inexact(data) else data for data in starts]

    def _moved(self, array: Array) -> Array:
        tolerance = _tolerance_after(self._operands, array) or 0
        reach = max(tolerance / BACKEND_MARGIN, EPSILONS[array.dtype.name])
        bits = np.array(array.real, np.float32, ndmin=1).view(np.int32)
        bits *= self._multiplier  # a hash, which fills the range of int32 evenly
        shift = bits.astype(np.float32).reshape(array.shape)
        shift *= reach / 2**31
        moved = np.asarray(np.where(np.isfinite(array), array + array * shift, array), array.dtype)
        moved.setflags(write=False)
        return moved
