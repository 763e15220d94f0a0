"""Watching a run: for NaNs, for a trace, and for a profile."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, TextIO

import numpy as np

from irtool.ir import Array, Operation
from irtool.ir.core.diagnostics import printable, warn
from irtool.ir.core.program import input_name
from irtool.ir.core.traits import UsesStack
from irtool.ir.interpreter.machine import Observer
from irtool.passes.checks.sampling import type_of

_MOST_SHOWN = 6  # elements of a result in a trace


def _arrays_in(values: Sequence[Any]) -> Iterator[Array]:
    for value in values:
        if isinstance(value, np.ndarray):
            yield value
        elif type(value) is list:
            yield from _arrays_in(value)


class Observers:
    """Several at once. The first stands closest to the op."""

    def __init__(self, observers: Sequence[Observer]) -> None:
        self.observers = observers

    def enter(self, op: Operation, operands: Sequence[Any]) -> None:
        for observer in reversed(self.observers):
            observer.enter(op, operands)

    def leave(self, op: Operation, results: Sequence[Any]) -> None:
        for observer in self.observers:
            observer.leave(op, results)


def _first(test: np.ufunc, values: Sequence[Any]) -> tuple[Array, tuple[int, ...]] | None:
    for array in _arrays_in(values):
        if array.dtype.kind not in "biu" and (found := test(array)).any():
            return array, tuple(map(int, np.argwhere(found)[0]))
    return None


class NanCheck:
    """Fails at the first op that makes a NaN, or an infinity, from operands that hold none.

    A constant or an input may be infinite, as masks are; an input with a NaN is reported.
    """

    def __init__(self) -> None:
        self.inherited: list[np.ufunc] = []

    def enter(self, op: Operation, operands: Sequence[Any]) -> None:
        self.inherited = [test for test in (np.isnan, np.isinf) if _first(test, operands)]

    def leave(self, op: Operation, results: Sequence[Any]) -> None:
        if op.regions or op.definition.has(UsesStack):
            return
        for test, what in ((np.isnan, "a NaN"), (np.isinf, "an infinity")):
            if test in self.inherited or not (found := _first(test, results)):
                continue
            array, element = found
            where = f"{what} ({array[element]}) at {list(element)} of its {type_of(array)}"
            if op.definition.input_name and test is np.isinf:
                warn(f"the input '{input_name(op.result)}' holds {where}", op.location)
            elif op.definition.input_name:
                raise op.error(f"the input '{input_name(op.result)}' holds {where}")
            elif op.operands or test is np.isnan:
                raise op.error(f"is the first to make {where}")


def _summary(array: Array) -> str:
    if array.size <= _MOST_SHOWN:
        return f"{type_of(array)} {' '.join(str(array.ravel()).split())}"
    wide = np.abs(array) if array.dtype.kind == "c" else array.astype(np.float64)
    return f"{type_of(array)} min {wide.min():.6g}, mean {wide.mean():.6g}, max {wide.max():.6g}"


class Trace:
    def __init__(self, stream: TextIO) -> None:
        self.stream = stream

    def enter(self, op: Operation, operands: Sequence[Any]) -> None:
        pass

    def leave(self, op: Operation, results: Sequence[Any]) -> None:
        names = ", ".join(result.name for result in op.results if result.name)
        shown = "; ".join(map(_summary, _arrays_in(results)))
        print(
            printable(f"{op.location or ''}: {names}{' = ' * bool(names)}{op.name}  {shown}"),
            file=self.stream,
        )


class Profile:
    """The time in each kind of op. That of a branch or a loop leaves out the ops in its regions."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}
        self.calls: Counter[str] = Counter()
        self._started: list[float] = []

    def enter(self, op: Operation, operands: Sequence[Any]) -> None:
        self._started.append(time.perf_counter())

    def leave(self, op: Operation, results: Sequence[Any]) -> None:
        spent = time.perf_counter() - self._started.pop()
        self.calls[op.name] += 1
        self.seconds[op.name] = self.seconds.get(op.name, 0) + spent
        self._started = [start + spent for start in self._started]

    def __str__(self) -> str:
        total = sum(self.seconds.values()) or 1
        rows = [
            f"{1000 * seconds:10.3f} {seconds / total:6.1%} {self.calls[name]:8}  {name}"
            for name, seconds in sorted(self.seconds.items(), key=lambda row: -row[1])
        ]
        return "\n".join([f"{'ms':>10} {'share':>6} {'calls':>8}  op", *rows])
