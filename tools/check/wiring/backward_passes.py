"""Dividing a program's seeds and ops among its backward passes.

There are several when, say, a loss is computed from a gradient. Paddle builds all the seeds of one
pass before its first backward op.
"""

import attrs

from irtool.ir import Operation, Value
from irtool.ir.core.program import Program, input_name
from irtool.tools.check.wiring.seeds import Seed, find_seeds
from irtool.tools.check.wiring.signatures import differentiated
from irtool.tools.check.wiring.subject import Subject, ancestors, data_users, descendants, position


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
    program, ops = subject.program, list(subject.program.block)
    starts = {seed: _start(program, seed) for seed in find_seeds(subject)}
    passes: list[BackwardPass] = []
    for seed in sorted(starts, key=lambda seed: (len(seed.suffix), seed.suffix, starts[seed])):
        if not passes or not _belongs(program, seed, passes[-1]):
            passes.append(BackwardPass([], starts[seed]))
        passes[-1].seeds.append(seed)
        if seed.value is not None:
            passes[-1].reached |= descendants([seed.value], ops)
    passes.sort(key=lambda each: each.start)
    bounds = [0, *(each.start for each in passes[1:]), len(ops)]
    for each, start, end in zip(passes, bounds, bounds[1:]):
        forward = ancestors(each.targets)
        each.forward = [op for op in ops if op in forward]
        each.ops = [
            op
            for op in ops[start:end]
            if op not in forward and not op.definition.input_name
            if differentiated(op) or each.reached.intersection(op.results)
        ]
    return passes


def _belongs(program: Program, seed: Seed, current: BackwardPass) -> bool:
    if seed.target in current.reached:
        return False
    if seed.suffix and current.seeds[-1].suffix:
        return seed.suffix == current.seeds[-1].suffix
    if seed.value is None or input_name(seed.value) is not None:
        return True
    values = (each.value for each in current.seeds if each.value is not None)
    users = (user for value in values for user in data_users(value))
    return all(position(program, seed.value.op) < position(program, user) for user in users)


def _start(program: Program, seed: Seed) -> int:
    """Where a seed is built or, if it is an input, first read."""
    if seed.value is None:
        return 0
    if input_name(seed.value) is None:
        return position(program, seed.value.op)
    users = [position(program, user) for user in seed.value.uses]
    return min(users) if users else len(list(program.block))
