"""Which values of two programs correspond.

Values are identical if they are computed in the same way from the inputs (value numbering). A value
of the second program that a run gave about the same data as one of the first is guessed to be its
partner, and so is all that is computed alike from partners. A guess only says where to cut the
programs into pieces, which are then compared properly.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property

import numpy as np

from irtool.ir import NULL, Array, Block, Operation, TensorType, Value, constant
from irtool.ir.core.graph import Argument, defining_op, stack_of
from irtool.ir.core.program import Program, input_name
from irtool.ir.core.regions import links
from irtool.ir.core.traits import ControlFlow, UsesStack
from irtool.tools.check.engine.compare import magnitude
from irtool.tools.check.engine.comparison import changed_weights, differing_weights
from irtool.tools.check.engine.recording import SAMPLE, Sketch
from irtool.tools.check.engine.steps import data_read, position_of, signature, varying_values

_PROJECTION = np.linspace(0.5, 1.5, SAMPLE)


class _Numbering:
    """Gives equal numbers to the values, of any programs, that are computed alike."""

    def __init__(self) -> None:
        self.table: dict[object, int] = {}

    def of(
        self, program: Program, own: frozenset[str], guesses: Mapping[Value, int] | None = None
    ) -> dict[Value, int]:
        """The inputs in `own` are unlike any other. A guess stands for a number that is new."""
        self._own, self._guesses, self._known = own, guesses or {}, len(self.table)
        self._numbers: dict[Value | None, int] = {None: -1}
        self._effects: Counter[object] = Counter()
        self._stacks: dict[object, int] = {}  # all that was pushed so far
        self._block(program.block, ())
        return {value: number for value, number in self._numbers.items() if value is not None}

    def _intern(self, *key: object) -> int:
        return self.table.setdefault(key, len(self.table))

    def _block(self, block: Block, scope: object) -> None:
        for index, argument in enumerate(block.arguments):
            name = input_name(argument)
            self._numbers[argument] = self._intern(*(("input", name) if name else (scope, index)))
        for op in block:
            if op.definition.input_name:
                name = input_name(op.result)
                self._numbers[op.result] = self._intern(
                    "own" if name in self._own else "input", name
                )
            elif not op.operands and len(op.results) == 1 and (key := _contents(op)):
                self._numbers[op.result] = self._intern(*key)
            else:
                self._op(op, scope)

    def _op(self, op: Operation, scope: object) -> None:
        numbers = self._numbers
        number = self._intern(signature(op), *map(numbers.__getitem__, op.operands), bool(scope))
        if op.has_own_effects:  # two draws are two values
            self._effects[number] += 1
            number = self._intern(number, self._effects[number])
        if op.definition.has(UsesStack) and op.operands:
            stack = stack_of(op)
            number = self._stacks[stack] = self._intern(number, self._stacks.get(stack))
        for region in op.regions:
            self._block(region, (scope, number))
        ends = (end for region in op.regions if (end := region.terminator))
        yielded = [tuple(map(numbers.__getitem__, end.operands)) for end in ends]
        for result in op.results:
            found = self._intern(number, result.index, result.type is NULL, *yielded)
            numbers[result] = self._guesses.get(result, found) if found >= self._known else found


def _contents(op: Operation) -> tuple[object, ...] | None:
    """Constants are equal by their numbers, whichever op makes them."""
    data = None if op.has_own_effects or op.regions else constant(op.result)
    return None if data is None else (data.dtype, data.shape, data.tobytes())


class Alignment:
    """`sketch` has seen both programs run on the same inputs.

    Samples that differ by less than `closeness`, relatively, are taken for the same.
    """

    def __init__(self, first: Program, second: Program, closeness: float) -> None:
        self.first, self.second, self._closeness = first, second, closeness
        self.sketch = Sketch()
        self.weights_changed = changed_weights(first, second)
        self._own = differing_weights(first, second)
        self._numbering = _Numbering()
        self.numbers = self._numbering.of(first, frozenset())
        self._first_count = len(self._numbering.table)
        self._by_number = {number: value for value, number in reversed(self.numbers.items())}
        self.numbers |= self._numbering.of(second, self._own)

    def are_identical(self, ours: Value, theirs: Value) -> bool:
        return self.numbers[ours] == self.numbers[theirs]

    @cached_property
    def varying(self) -> set[Value]:
        """Weights are fixed if a pass has changed any, since it has relied on their numbers."""
        found: set[Value] = set()
        for program in (self.first, self.second):
            found |= varying_values(program, program.weights if self.weights_changed else ())
        return found

    @cached_property
    def _classes(self) -> dict[Value, int]:
        """For each value of the second program, the number of its partner or one of its own."""
        numbering = _Numbering()
        numbering.table = dict(list(self._numbering.table.items())[: self._first_count])
        return numbering.of(self.second, self._own, self._guesses())

    def partner(self, theirs: Value) -> Value | None:
        return self._by_number.get(self._classes[theirs])

    def is_congruent(self, ours: Value, theirs: Value) -> bool:
        """Are they partners?"""
        return self.numbers[ours] == self._classes[theirs]

    def assume(self, ours: Value, theirs: Value) -> None:
        """For the arguments of two loops that are compared trip by trip."""
        self._classes[theirs] = self.numbers[ours]

    @cached_property
    def _shared(self) -> set[int]:
        return set(self._classes.values())

    def is_shared(self, ours: Value) -> bool:
        return self.numbers[ours] in self._shared

    def correspond(self, ours: Value, theirs: Value) -> bool | None:
        """None if the run does not tell."""
        if self.is_congruent(ours, theirs):
            return True
        sketch = self.sketch
        if ours not in sketch.shapes or theirs not in sketch.shapes:
            return None
        if sketch.shapes[ours] != sketch.shapes[theirs]:
            return False
        first, second = sketch.sample(ours), sketch.sample(theirs)
        if first is None or second is None:  # a vec, or an empty tensor
            return None
        if ours.dtype is not theirs.dtype:
            return False
        if ours in sketch.exact:
            return np.array_equal(sketch.exact[ours], sketch.exact[theirs])
        return bool(_distances(first[None], second)[0] <= self._closeness)

    def _guesses(self) -> dict[Value, int]:
        """Of several values with the same data, one gets the partner: the last that was made from
        the partner's op, or else the first."""
        index = _Index(self._floats(self.first), self.sketch)
        theirs = list(self._floats(self.second))
        taken = {self.numbers[value] for value in theirs}
        chosen: dict[int, Value] = {}
        for value in theirs:
            if self.numbers[value] < self._first_count:
                continue
            ours = index.nearest(value, self._closeness)
            if ours is None or (number := self.numbers[ours]) in taken:
                continue
            if number not in chosen or _has_same_source(ours, value):
                chosen[number] = value
        by_number = {self.numbers[value]: number for number, value in chosen.items()}
        return {v: by_number[self.numbers[v]] for v in theirs if self.numbers[v] in by_number}

    def _floats(self, program: Program) -> Iterator[Value]:
        results = (result for op in program.walk() for result in op.results)
        for value in (*program.block.arguments, *results):
            is_float = isinstance(value.type, TensorType) and value.type.differentiable
            if is_float and value in self.varying:
                yield value

    def culprit(self, output: Value) -> Operation | None:
        """The op to blame for an output, of either program, that differs.

        It is the first on the way there that the other program lacks, but whose result a kept op
        reads. An op whose users are all gone has only died with them.
        """
        is_first = output not in self._classes
        other = self.second if is_first else self.first
        kept = {signature(op) for op in other.walk() if not self._is_sound(op)}
        replaced = {op.location for op in other.walk()} - {None}
        lost = [value for value in self.lost(output) if value.op and data_read(value.op)]
        for value in lost:
            assert value.op is not None
            if signature(value.op) in kept:
                continue
            read = any(signature(user) in kept or user.definition.terminator for user in value.uses)
            if read or value is output or value.op.location in replaced:
                return value.op
        return lost[0].op if lost else output.op

    def _is_sound(self, op: Operation) -> bool:
        return bool(op.results) and not op.regions and all(map(self.has_match, op.results))

    def has_match(self, value: Value) -> bool:
        if value in self._classes:
            return self.partner(value) is not None
        return self.is_shared(value)

    def lost(self, output: Value) -> list[Value]:
        """The values that lead to `output` through values that the other program lacks."""
        lost, pending = {output}, [output]
        while pending:
            for value in _sources(pending.pop()):
                ran = value.op is None or value.op in self.sketch.reached
                is_sound = self.has_match(value) and not isinstance(value, Argument)
                if ran and value not in lost and not is_sound:
                    lost.add(value)
                    pending.append(value)
        program = self.second if output in self._classes else self.first
        return sorted(lost, key=lambda value: (position_of(program, value), value.index))


def _has_same_source(ours: Value, theirs: Value) -> bool:
    """A pass gives the ops that it builds the location of the op that they replace."""
    first, second = (value.op and value.op.location for value in (ours, theirs))
    return first is not None and first == second


def _sources(value: Value) -> Iterator[Value]:
    op = defining_op(value)
    if op is not None and op.definition.has(ControlFlow):
        yield from op.data_operands[:1]
        yield from (v for link in links(op) if value in set(link.targets) for v in link.sources)
    elif op is not None:
        yield from data_read(op)


def _distances(samples: Array, sample: Array) -> Array:
    """From each row to `sample`. An element counts relative to itself and to a typical one."""
    with np.errstate(all="ignore"):
        size = magnitude(sample)
        scale = size + _typical(size) + np.finfo(float).tiny
        same = (samples == sample) | (np.isnan(samples) & np.isnan(sample))
        apart = np.where(same, 0, np.abs(samples - sample) / scale)
    return np.asarray(np.where(np.isnan(apart), np.inf, apart).max(axis=1))


def _typical(sizes: Array) -> float:
    """The median, unless a mask of huge numbers has lifted it far above the lowest eighth."""
    ordered = np.sort(sizes)
    positive = ordered[ordered > 0]
    low = positive[len(positive) // 8] if len(positive) else 0
    return float(min(ordered[SAMPLE // 2], 16 * low))


class _Index:
    """Finds the value with the nearest sample. Near ones have near weighted sums."""

    def __init__(self, values: Iterator[Value], sketch: Sketch) -> None:
        self._sketch = sketch
        groups: dict[object, list[tuple[Value, Array]]] = defaultdict(list)
        for value in values:
            if (sample := self._telling_sample(value)) is not None:
                groups[sketch.shapes[value], value.dtype].append((value, sample))
        self._groups = {}
        for kind, members in groups.items():
            samples = np.array([sample for _, sample in members])
            sums = _summed(samples)
            order = np.argsort(sums, kind="stable")
            self._groups[kind] = [members[i][0] for i in order], samples[order], sums[order]

    def _telling_sample(self, value: Value) -> Array | None:
        """Zeros, or one number in all elements, would match by chance."""
        sample = self._sketch.sample(value)
        if sample is None:
            return None
        is_lone = not any(size > 1 for size in self._sketch.shapes[value])
        finite = sample[np.isfinite(sample)]
        return sample if finite.any() and (is_lone or finite.min() < finite.max()) else None

    def nearest(self, value: Value, closeness: float) -> Value | None:
        sample = self._telling_sample(value)
        kind = self._sketch.shapes.get(value), value.dtype
        if sample is None or kind not in self._groups:
            return None
        values, samples, sums = self._groups[kind]
        total, reach = _summed(sample), 4 * closeness * _summed(np.abs(sample))
        start = np.searchsorted(sums, total - reach, side="left")
        stop = np.searchsorted(sums, total + reach, side="right")
        if start == stop:
            return None
        distances = _distances(samples[start:stop], sample)
        best = int(distances.argmin())
        return values[start + best] if distances[best] <= closeness else None


def _summed(samples: Array) -> Array:
    return np.asarray(np.where(np.isfinite(samples), samples, 0) @ _PROJECTION)
