"""Choosing which forward values of straight code to keep, and when to compute the others again.

The forward ops are cut into segments, at places that few bytes cross. The forward pass keeps what
crosses a cut. When the backward pass needs another value, its segment is *replayed* from there.
That costs one more forward pass at most, in memory that grows as the root of the program's length.

For less memory, the segments are the leaves of a tree. Only the cuts between the children of the
root are kept at first, and a replay keeps those between the children of each node on its way down.
Each level of the tree costs another forward pass.

Several such layouts are simulated. What memory a layout leaves is spent on keeping the values that
take the most work for each byte, and the schedule with the least work wins.
"""

import math
from collections.abc import Container, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

import attrs

from irtool.dialects import builtin
from irtool.ir import Operation, Value
from irtool.ir.core.regions import captured
from irtool.passes.memory.amounts import Guesses, is_negligible

Replays = dict[Operation, list[Operation]]
"""For an op of the backward pass, the forward ops to run again just before it."""


class Schedule(NamedTuple):
    peak: int  # the most bytes of forward values that the backward pass holds at once
    work: int
    replays: Replays


def data_read(op: Operation) -> list[Value]:
    """The values from outside the op whose data it reads."""
    if not op.regions:
        return op.data_operands
    inner = {value for part in op.walk() for value in part.data_operands}
    return [*op.data_operands, *(value for value in captured(op) if value in inner)]


@attrs.frozen
class _Layout:
    segment: Sequence[int]  # of each forward op; segment i starts at cut i
    fan_out: int

    def kept_cuts(self, target: int) -> list[int]:
        """The cuts that are held while a segment is in use: its own, and its earlier cousins'."""
        cuts, stride = list[int](), 1
        while stride <= target:
            parent = stride * self.fan_out
            cuts += range(target - target % parent + stride, target + 1, stride)
            stride = parent
        return cuts


class Scheduler:
    """`resident` values, such as the inputs and the outputs, are there anyway."""

    def __init__(
        self,
        forward: Sequence[Operation],
        backward: Sequence[Operation],
        resident: Container[Value],
    ) -> None:
        costs = Guesses()
        self.forward, self.backward = forward, backward
        self.position = {op: index for index, op in enumerate(forward)}
        results = (y for op in forward for y in op.results if y.uses and y not in resident)
        self.size = {y: costs.size(y) for y in results if not is_negligible(y)}
        self.reads = {
            op: [x for x in dict.fromkeys(data_read(op)) if x in self.size]
            for op in (*forward, *backward)
        }
        self.work = {op: costs.work(op) for op in forward if not op.has_effects}
        self.pinned = {y for y in self.size if y.op not in self.work}
        # A vec only names its elements. So it is made again for each reader, and they are kept.
        self.vecs = {y for y in self.size if y.op and y.op.definition is builtin.combine}
        self.size |= dict.fromkeys(self.vecs, 0)
        self.saved = {x for op in backward for x in self._tensors_read(op)}
        self.born = {y: self.position[y.op] for y in self.size if y.op}
        self.last_read = dict(self.born)
        for index, op in enumerate(forward):
            self.last_read |= dict.fromkeys(self._tensors_read(op), index)

    def _tensors_read(self, op: Operation) -> Iterator[Value]:
        for x in self.reads[op]:
            if x.op and x in self.vecs:
                yield from self._tensors_read(x.op)
            else:
                yield x

    def plain(self) -> Schedule:
        """Keep everything."""
        return Schedule(sum(map(self.size.__getitem__, self.saved)), 0, {})

    def least(self) -> Schedule:
        """The schedule that takes the least memory."""
        found = (self._simulate(layout, ()) for layout in (*self._flat(), *self._nested()))
        return min([self.plain(), *found], key=lambda schedule: (schedule.peak, schedule.work))

    def leanest_flat(self) -> Schedule:
        """The schedule that takes the least memory for one more forward pass."""
        found = (self._simulate(layout, ()) for layout in self._flat())
        return min([self.plain(), *found], key=lambda schedule: (schedule.peak, schedule.work))

    def within(self, budget: int) -> Schedule | None:
        if self.plain().peak <= budget:
            return self.plain()
        for layouts in (self._flat(), self._nested()):
            if found := [s for layout in layouts if (s := self._filled(layout, budget))]:
                return min(found, key=lambda schedule: schedule.work)
        return None

    def _counts(self) -> list[int]:
        """The numbers of segments to try: powers of two, up to one for each saved value."""
        return [2**power for power in range(len(self.saved).bit_length() + 1)]

    def _flat(self) -> Iterator[_Layout]:
        for count in self._counts():
            yield _Layout(self._segments(count), fan_out=len(self.forward) + 1)

    def _nested(self) -> Iterator[_Layout]:
        for count in self._counts()[2:]:
            segment = self._segments(count)
            for fan_out in sorted({2, 4, math.isqrt(count)}):
                yield _Layout(segment, fan_out)

    def _segments(self, count: int) -> list[int]:
        """About `count` segments, whose saved values take about the same memory."""
        saved, change = [0] * len(self.forward), [0] * (len(self.forward) + 1)
        for y, size in self.size.items():
            saved[self.born[y]] += size * (y in self.saved)
            change[self.born[y] + 1] += size
            change[self.last_read[y] + 1] -= size
        crossing, before = list(accumulate(change)), [0, *accumulate(saved)]
        share = before[-1] / count or 1
        # Each cut is within half a share of where it would ideally be. It is at the narrowest place
        # there, and behind the dearest op.
        best: dict[int, tuple[int, int, float, int]] = {}
        for place in range(1, len(self.forward)):
            ideal = round(before[place] / share)
            spared = self.work.get(self.forward[place - 1], 0)
            rank = crossing[place], -spared, abs(before[place] - ideal * share), place
            if 0 < ideal < count:
                best[ideal] = min(best.get(ideal, rank), rank)
        cuts = {place for *_, place in best.values()}
        return list(accumulate(int(place in cuts) for place in range(len(self.forward))))

    def _filled(self, layout: _Layout, budget: int) -> Schedule | None:
        """Keep as many further values as fit, in the order of their worth."""
        best = self._simulate(layout, ())
        if best.peak > budget:
            return None
        replayed = (y for ops in best.replays.values() for op in ops for y in op.results)
        candidates = [y for y in dict.fromkeys(replayed) if self.size.get(y)]
        candidates.sort(key=self._worth, reverse=True)
        low, high = 0, len(candidates)
        while low < high:
            middle = (low + high + 1) // 2
            found = self._simulate(layout, set(candidates[:middle]))
            if found.peak <= budget:
                best, low = found, middle
            else:
                high = middle - 1
        return best

    def _worth(self, value: Value) -> tuple[float, int]:
        """Of equals, the later is freed sooner."""
        assert value.op is not None
        return self.work[value.op] / self.size[value], self.born[value]

    def _retained(self, layout: _Layout, target: int, values: Sequence[Value]) -> list[Value]:
        """Those of some fresh values that stay for later, if this segment was asked for."""
        segment, cuts = layout.segment, layout.kept_cuts(target)
        held = set(cuts)

        def stays(y: Value) -> bool:
            start, end = segment[self.born[y]], segment[self.last_read[y]]
            return start == target or not held.isdisjoint(range(start + 1, end + 1))

        return [y for y in values if y not in self.vecs and stays(y)]

    def _simulate(self, layout: _Layout, kept: Container[Value]) -> Schedule:
        """Each computation of a value is a *life*: its size, and its first and last step."""
        last = layout.segment[-1] if layout.segment else 0
        at_hand = [y for y in self.size if y in kept or y in self.pinned]
        at_hand += self._retained(layout, last, list(self.size))
        lives = {y: [self.size[y], 0, -1] for y in at_hand}
        all_lives = list(lives.values())
        replays: Replays = {}
        step = work = 0
        for op in self.backward:
            missing = [x for x in self.reads[op] if x not in lives]
            fresh: dict[Value, list[int]] = {}
            if missing:
                replays[op] = self._producers(missing, lives)
            for part in (*replays.get(op, ()), op):
                for x in self.reads[part]:
                    (fresh.get(x) or lives[x])[2] = step
                if part is not op:
                    work += self.work[part]
                    fresh |= {y: [self.size[y], step, step] for y in part.results if y in self.size}
                step += 1
            if missing:
                all_lives += fresh.values()
                target = max(layout.segment[self.born[x]] for x in missing)
                staying = [*self._retained(layout, target, list(fresh)), *missing]
                lives |= {y: fresh[y] for y in staying if y not in self.vecs}
                lives |= {y: life for y, life in fresh.items() if y in lives}
        change = [0] * (step + 1)
        for size, first, final in all_lives:
            change[first] += size
            change[final + 1] -= size
        return Schedule(max(accumulate(change)), work, replays)

    def _producers(self, missing: list[Value], at_hand: Container[Value]) -> list[Operation]:
        """The ops that compute some values from those at hand, in order."""
        ops: set[Operation] = set()
        pending = list(missing)
        while pending:
            op = pending.pop().op
            if op and op not in ops:
                ops.add(op)
                pending += [x for x in self.reads[op] if x not in at_hand]
        return sorted(ops, key=self.position.__getitem__)
