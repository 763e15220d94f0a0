"""Sharing a budget of memory between the straight code and the loops of a gradient."""

from collections.abc import Sequence

from irtool.dialects.pd_op.program.control import while_
from irtool.ir import Builder, IRError, Operation, Value
from irtool.ir.autodiff.reverse import Backprop
from irtool.ir.autodiff.tables import BACKWARD_HOOKS
from irtool.ir.core.diagnostics import warn
from irtool.ir.core.program import Program, location_of
from irtool.passes.memory.amounts import format_bytes, has_known_size, parse_bytes
from irtool.passes.memory.loops import CheckpointedLoop, obstacle_to_replay
from irtool.passes.memory.replays import build_replays, separate_masks
from irtool.passes.memory.schedule import Schedule, Scheduler


class Budget:
    """`govern` comes before a backward pass is built, and `fit` after."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.bytes = parse_bytes(text)
        self.loops: list[CheckpointedLoop] = []  # at the depth where the walk is

    def govern(self, backprop: Backprop) -> None:
        backprop.hooks[while_] = self._through_loop

    def _through_loop(self, op: Operation, backprop: Backprop) -> None:
        if obstacle := obstacle_to_replay(op):
            message = f"memory={self.text} does not hold for this loop, which keeps all its trips"
            warn(f"{message}: {obstacle.name} in it cannot run twice", op.location)
            BACKWARD_HOOKS[while_](op, backprop)
            return
        siblings, self.loops = self.loops, []
        siblings.append(CheckpointedLoop(op, backprop, self.loops))
        self.loops = siblings

    def fit(self, program: Program, last_forward: Operation) -> None:
        """The program has its gradients among its outputs."""
        ops = list(program.block)
        backward = ops[ops.index(last_forward) + 1 :]
        scheduler = _scheduler(program, backward)
        if scheduler.plain().peak > self._straight_share() or _unknown_sizes(scheduler):
            separate_masks(scheduler.forward)
            scheduler = _scheduler(program, backward)
        schedule = self._schedule(scheduler, program)
        build_replays(backward, schedule.replays)
        spare = self.bytes - schedule.peak - self._least_for_loops()
        with Builder(program.block, program.block.first, program.location):
            for loop in self.loops:
                loop.allot(loop.least + max(spare, 0) // len(self.loops))

    def _least_for_loops(self) -> int:
        return sum(loop.least for loop in self.loops)

    def _straight_share(self) -> int:
        return (self.bytes - self._least_for_loops()) // (2 if self.loops else 1)

    def _schedule(self, scheduler: Scheduler, program: Program) -> Schedule:
        if unknown := _unknown_sizes(scheduler):
            message = (
                f"memory={self.text} cannot be checked, since the backward pass reads"
                f" {unknown[0].type}; it keeps as little as one more forward pass allows"
            )
            warn(message, location_of(unknown[0]), "fix the sizes of the inputs with `specialize`")
            schedule = scheduler.leanest_flat()._replace(peak=0)
        else:
            schedule = scheduler.within(self._straight_share()) or scheduler.least()
        needed = schedule.peak + self._least_for_loops()
        if needed > self.bytes:
            message = f"what the backward pass keeps does not fit in {self.text}"
            raise IRError(message, program.location, f"memory={format_bytes(needed)} would do")
        return schedule


def _scheduler(program: Program, backward: Sequence[Operation]) -> Scheduler:
    later = set(backward)
    forward = [op for op in program.block if op not in later]
    marks = (y for op in forward if op.definition.is_interface for y in op.results)
    return Scheduler(forward, backward, {*program.outputs.values(), *marks})


def _unknown_sizes(scheduler: Scheduler) -> list[Value]:
    return [x for x in scheduler.size if x in scheduler.saved and not has_known_size(x)]
