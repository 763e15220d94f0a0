"""Observers that record a run of the interpreter: a sketch of all values, or the data of a few."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, Generic, TypeVar

import numpy as np

from irtool.ir import Array, Operation, Value
from irtool.ir.core.graph import Argument
from irtool.tools.check.engine.compare import is_inexact

T = TypeVar("T")

SAMPLE = 32  # elements, by which two values are taken for the same
_STRIDE = 1_000_003  # a large prime does not fall in step with the axes
_EVERY_TRIP = 64  # after so many trips of a loop, each power of two is looked at


@lru_cache(1024)
def _sampled_positions(size: int) -> Array:
    return np.arange(SAMPLE // 2) * _STRIDE % size


class Sketch:
    """Which ops ran, each value's shape, and a sample of it from its first trip and its last.

    Integers and booleans are kept whole, since drawn ones may not suit their ops.
    """

    def __init__(self) -> None:
        self.reached: set[Operation] = set()
        self.shapes: dict[Value, Any] = {}  # a list of them for a vec
        self.exact: dict[Value, Array] = {}
        self._first: dict[Value, Array] = {}
        self._last: dict[Value, Array] = {}

    def enter(self, op: Operation, operands: Sequence[Any]) -> None:
        self.reached.add(op)
        for value, data in zip(op.operands, operands):
            if isinstance(value, Argument):
                self._keep(value, data)

    def leave(self, op: Operation, results: Sequence[Any]) -> None:
        for value, data in zip(op.results, results):
            self._keep(value, data)

    def sample(self, value: Value) -> Array | None:
        if value not in self._first:
            return None
        both = np.concatenate([self._first[value], self._last[value]])
        return np.asarray(both.real + both.imag if both.dtype.kind == "c" else both, float)

    def _keep(self, value: Value, data: Any) -> None:
        if type(data) is list:
            self.shapes[value] = [np.shape(part) for part in data]
        elif isinstance(data, np.ndarray):
            self.shapes[value] = data.shape
            if not is_inexact(data):
                self.exact[value] = data
            if data.size:
                self._last[value] = data.flat[_sampled_positions(data.size)]
                self._first.setdefault(value, self._last[value])


class Tap(Generic[T]):
    """Calls `visit` with each step and its leaves' data, as the run gets to the step's last op.

    `steps` gives that op and the leaves. Data is dropped once no step waits for it, so the memory
    stays near that of the run.
    """

    def __init__(
        self,
        steps: Mapping[T, tuple[Operation | None, Sequence[Value]]],
        visit: Callable[[T, Mapping[Value, Any]], None],
    ) -> None:
        self._steps, self._visit = steps, visit
        self._ending_at: dict[Operation | None, list[T]] = defaultdict(list)
        for step, (op, _) in steps.items():
            self._ending_at[op].append(step)
        self._readers = Counter(leaf for _, leaves in steps.values() for leaf in leaves)
        self._data: dict[Value, Any] = {}
        self._trips: Counter[Operation] = Counter()

    def enter(self, op: Operation, operands: Sequence[Any]) -> None:
        for value, data in zip(op.operands, operands):
            if isinstance(value, Argument) and self._readers[value]:
                self._data[value] = data

    def leave(self, op: Operation, results: Sequence[Any]) -> None:
        for value, data in zip(op.results, results):
            if self._readers.get(value):
                self._data[value] = data
        if op not in self._ending_at:
            return
        self._trips[op] = trip = self._trips[op] + 1
        if trip > _EVERY_TRIP and trip.bit_count() > 1:
            return
        for step in self._ending_at[op]:
            leaves = self._steps[step][1]
            if all(leaf in self._data for leaf in leaves):
                self._visit(step, self._data)
            if op.parent is None:
                self._release(leaves)

    def _release(self, leaves: Sequence[Value]) -> None:
        for leaf in leaves:
            self._readers[leaf] -= 1
            if not self._readers[leaf]:
                self._data.pop(leaf, None)
