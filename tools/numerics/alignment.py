"""Which values of two programs correspond, and which ops have changed between them.

Two values correspond if they are computed in the same way from the inputs (value numbering), or if
a run gave them about the same data. The second is only a guess, made from a sample of the elements.
It says where to cut the programs into pieces, which `changes` then compares properly.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from irtool.ir import Array, Block, Operation, Value
from irtool.ir.core.graph import Argument
from irtool.ir.core.program import Program, input_name
from irtool.ir.core.regions import captured, links
from irtool.ir.core.signature import Role
from irtool.ir.core.traits import ControlFlow, UsesStack
from irtool.tools.numerics.compare import distance, is_inexact, magnitude, widened

_SAMPLE = 48


def signature(op: Operation) -> tuple[object, ...]:
    """What an op does, whatever its operands."""
    params = [(name, value) for name, value in op.params.items() if name != "place"]
    return op.definition, repr(params), tuple(value is None for value in op.operands)


def data_operands(op: Operation) -> list[Value]:
    """The values whose elements the op or its regions read."""
    read = [
        value
        for index, value in enumerate(op.operands)
        if value is not None and op.definition.operand(index).role is not Role.SHAPE
    ]
    return read + captured(op) if op.regions else read


def is_random(op: Operation) -> bool:
    definition = op.definition
    is_boundary = definition.input_name or definition.output_name or definition.has(UsesStack)
    return op.has_own_effects and bool(op.results) and not is_boundary and not op.regions


def changed_weights(first: Program, second: Program) -> frozenset[str]:
    def same(name: str) -> bool:
        ours, theirs = first.weights.get(name), second.weights.get(name)
        if ours is None or theirs is None:
            return name in first.inputs and name in second.inputs
        return ours is theirs or (ours.shape == theirs.shape and not distance(ours, theirs).any())

    return frozenset(name for name in {*first.weights, *second.weights} if not same(name))


class Trace:
    """An observer that keeps a sample of each tensor, from its first trip and its last."""

    def __init__(self) -> None:
        self.shapes: dict[Value, tuple[int, ...]] = {}
        self.exact: dict[Value, Array] = {}  # integers and booleans, whole
        self.reached: set[Operation] = set()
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
        return np.concatenate([self._first[value], self._last[value]])

    def _keep(self, value: Value, data: Any) -> None:
        if not isinstance(data, np.ndarray):
            return
        # A large prime stride does not fall in step with the axes.
        count = min(data.size, _SAMPLE)
        positions = np.arange(count) * 1_000_003 % max(data.size, 1)
        self._last[value] = widened(data.flat[positions])
        self._first.setdefault(value, self._last[value])
        self.shapes[value] = data.shape
        if not is_inexact(data):
            self.exact[value] = data


class Alignment:
    """`group(value)` is equal for values that correspond. Side 0 is the first program."""

    def __init__(self, first: Program, second: Program, trace: Trace, closeness: float) -> None:
        self.programs, self.trace, self._closeness = (first, second), trace, closeness
        self.numbers: dict[Value, int] = {}
        self.position: dict[Value, int] = {}
        self._side: dict[Value, int] = {}
        self._table: dict[object, int] = {}
        self._parent: dict[int, int] = {}
        self._changed_weights = changed_weights(first, second)
        for side, program in enumerate(self.programs):
            self._number(program.block, side, Counter(), ())
        self._join_equal_data()
        self._sides: dict[int, set[int]] = defaultdict(set)
        for value, side in self._side.items():
            self._sides[self.group(value)].add(side)

    def group(self, value: Value) -> int:
        number = root = self.numbers[value]
        while root in self._parent:
            root = self._parent[root]
        while number != root:
            self._parent[number], number = root, self._parent[number]
        return root

    def join(self, first: Value, second: Value) -> None:
        ours, theirs = sorted((self.group(first), self.group(second)))
        if ours != theirs:
            self._parent[theirs] = ours  # so a group is named by its earliest value

    def correspond(self, first: Value, second: Value) -> bool:
        return self.group(first) == self.group(second)

    def is_shared(self, value: Value) -> bool:
        """Does the other program have a value that corresponds?"""
        return len(self._sides[self.group(value)]) == 2

    def culprit(self, output: Value) -> Operation | None:
        """The op to blame for an output that differs.

        It is the first on the way there that the other program lacks, but whose result a kept op
        reads. An op whose users are all gone has only died with them.
        """
        other = self.programs[1 - self._side[output]]
        kept = {
            signature(op)
            for op in other.walk()
            if op.regions or not op.results or not all(map(self.is_shared, op.results))
        }
        replaced = {op.location for op in other.walk()} - {None}
        lost = [value for value in self._lost(output) if value.op and data_operands(value.op)]
        for value in lost:
            assert value.op is not None
            if signature(value.op) in kept:
                continue
            read = any(signature(user) in kept or user.definition.terminator for user in value.uses)
            if read or value is output or value.op.location in replaced:
                return value.op
        return lost[0].op if lost else output.op

    def _lost(self, output: Value) -> list[Value]:
        """The values that lead to `output` through values that the other program lacks."""
        lost, pending = {output}, [output]
        while pending:
            for value in _sources(pending.pop()):
                ran = value.op is None or value.op in self.trace.reached
                if ran and value not in lost and not self._is_sound(value):
                    lost.add(value)
                    pending.append(value)
        return sorted(lost, key=self.position.__getitem__)

    def _is_sound(self, value: Value) -> bool:
        return self.is_shared(value) and not isinstance(value, Argument)

    def _number(self, block: Block, side: int, draws: Counter[object], scope: object) -> None:
        for index, argument in enumerate(block.arguments):
            self._assign(argument, side, (scope, input_name(argument) or index))
        for op in block:
            key: object = (signature(op), *(self.numbers[v] for v in _present(op.operands)))
            if op.definition.input_name:
                name = input_name(op.result)
                key = ((), name, side) if name in self._changed_weights else ((), name)
                self._assign(op.result, side, key)
                continue
            if op.has_own_effects:  # two draws are two values
                draws[key] += 1
                key = (key, draws[key])
            number = self._table.setdefault(key, len(self._table))
            for region in op.regions:
                self._number(region, side, draws, (scope, number))
            inner = [
                (signature(inner), *(self.numbers[v] for v in _present(inner.operands)))
                for region in op.regions
                for inner in region
                if inner.has_effects or inner.definition.terminator
            ]
            number = self._table.setdefault((number, *inner), len(self._table))
            for result in op.results:
                self._assign(result, side, ("result", number, result.index))

    def _assign(self, value: Value, side: int, key: object) -> None:
        self.numbers[value] = self._table.setdefault(key, len(self._table))
        self.position[value] = len(self.position)
        self._side[value] = side

    def _join_equal_data(self) -> None:
        """Values with about equal data are neighbours once they are sorted by a weighted sum."""
        weights = np.random.default_rng(0).uniform(0.5, 1.5, 2 * _SAMPLE)
        buckets: dict[object, list[tuple[float, Value, Array]]] = defaultdict(list)
        for value in self.numbers:
            sample = self.trace.sample(value)
            if sample is None or not (finite := np.isfinite(sample)).any():
                continue
            numbers = np.where(finite, sample.real + sample.imag, 0)
            key = float(np.arcsinh(numbers) @ weights[: len(sample)])
            kind = (self.trace.shapes[value], value.dtype, len(sample))
            buckets[kind].append((key, value, sample))
        for bucket in buckets.values():
            bucket.sort(key=lambda entry: entry[0])
            for (_, first, ours), (_, second, theirs) in pairwise(bucket):
                if self._is_close(ours, theirs):
                    self.join(first, second)

    def _is_close(self, ours: Array, theirs: Array) -> bool:
        size = magnitude(ours)
        typical = np.sort(size)[len(size) // 4]
        return bool((distance(ours, theirs) <= self._closeness * (size + typical)).all())


def _present(values: Sequence[Value | None]) -> list[Value]:
    return [value for value in values if value is not None]


def _sources(value: Value) -> Iterator[Value]:
    op = value.block.parent if isinstance(value, Argument) else value.op
    if op is None:
        return
    if op.definition.has(ControlFlow):
        yield from _present(op.operands[:1])
        yield from (v for link in links(op) if value in link.targets for v in link.sources)
    else:
        yield from data_operands(op)
