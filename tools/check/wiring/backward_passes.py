"""Dividing a program's seeds and ops among its backward passes.

There are several when, say, a loss is computed from a gradient. Paddle builds all the seeds of one
pass before its first backward op.
"""

import attrs

from irtool.ir import Operation, Value
from irtool.ir.core.program import input_name
from irtool.tools.check.wiring.seeds import Seed, data_users, find_seeds, top_level_op
from irtool.tools.check.wiring.signatures import differentiated
from irtool.tools.check.wiring.subject import Subject, ancestors, descendants


@attrs.define(eq=False)
class BackwardPass:
    seeds: list[Seed]
    start: int  # the position of its first op
    forward: list[Operation] = attrs.Factory(list)  # the top-level ops that are not its own
    ops: list[Operation] = attrs.Factory(list)
    reached: set[Value] = attrs.Factory(set)  # all that depends on the seeds

    @property
    def targets(self) -> list[Value]:
        return [seed.target for seed in self.seeds if seed.target is not None]


def find_passes(subject: Subject) -> list[BackwardPass]:
    return _Grouper(list(subject.program.block)).group(find_seeds(subject))


class _Grouper:
    def __init__(self, ops: list[Operation]) -> None:
        self._ops = ops
        self._position = {op: index for index, op in enumerate(ops)}

    def group(self, seeds: list[Seed]) -> list[BackwardPass]:
        passes: list[BackwardPass] = []
        for seed in sorted(seeds, key=lambda seed: (len(seed.suffix), seed.suffix, self._at(seed))):
            if not passes or not self._belongs(seed, passes[-1]):
                passes.append(BackwardPass([], self._at(seed)))
            passes[-1].seeds.append(seed)
            if seed.value is not None:
                passes[-1].reached |= descendants([seed.value], self._ops)
        passes.sort(key=lambda each: each.start)
        starts = [0, *(each.start for each in passes[1:]), len(self._ops)]
        for each, start, end in zip(passes, starts, starts[1:]):
            forward = ancestors(each.targets)
            own = {
                op: None
                for op in self._ops[start:end]
                if op not in forward and not op.definition.input_name
                if differentiated(op) or each.reached.intersection(op.results)
            }
            each.ops = list(own)
            each.forward = [op for op in self._ops if op in forward]
        return passes

    def _belongs(self, seed: Seed, current: BackwardPass) -> bool:
        if seed.target in current.reached:
            return False
        if seed.suffix and current.seeds[-1].suffix:
            return seed.suffix == current.seeds[-1].suffix
        if seed.value is None or input_name(seed.value) is not None:
            return True
        values = [each.value for each in current.seeds if each.value is not None]
        users = (
            self._position[top_level_op(user)] for value in values for user in data_users(value)
        )
        return self._defined_at(seed.value) < min(users, default=len(self._ops))

    def _at(self, seed: Seed) -> int:
        """Where a seed is built or, if it is an input, first read."""
        if seed.value is None:
            return 0
        if input_name(seed.value) is None:
            return self._defined_at(seed.value)
        users = (self._position[top_level_op(user)] for user in seed.value.uses)
        return min(users, default=len(self._ops))

    def _defined_at(self, value: Value) -> int:
        return self._position[top_level_op(value.op)] if value.op else 0
