"""Turning a program into a flat list of kernel calls on numbered slots.

All names of one tensor share a slot, so an in-place op simply stores into the slot of its operand.
Composites are inlined, constants are computed ahead, unneeded steps are dropped, and each slot is
released after its last use. Runs of steps that work row by row are joined (see `chains`).
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import attrs
import numpy as np

from irtool.ir.analysis.aliasing import Aliases, combined_tensors
from irtool.ir.analysis.liveness import without_unneeded_unknown_ops
from irtool.ir.core.diagnostics import Diagnostic, IRError
from irtool.ir.core.graph import Block, Operation, Value
from irtool.ir.core.program import Program, collector_paused, input_name, output_name
from irtool.ir.core.regions import in_rule
from irtool.ir.core.traits import CustomGradient
from irtool.ir.interpreter.chains import Link, Scheduled, with_chains
from irtool.ir.interpreter.machine import Action, Machine, Release, release_slots
from irtool.ir.interpreter.routines import Routine, routine_for
from irtool.ir.interpreter.sizing import Sizer, SizeRules
from irtool.ir.interpreter.steps import KernelStep, gatherer, size_check
from irtool.ir.ops import kernels
from irtool.ir.ops.constants import constant
from irtool.ir.ops.expansion import expansion
from irtool.ir.ops.facts import facts, informative
from irtool.ir.ops.tables import KERNELS

NOWHERE = 0
"""The slot of absent operands and of results that nobody reads."""
_SHAPE, _DATA = 1, 2
Scope = dict[Value, int]


@attrs.define
class _Step:
    needs: dict[int, int]  # slot -> how much of it is read
    writes: list[int]
    keep: bool
    make: Callable[[list[int], Release], Action]  # from the writes that are live
    link: Link | None = None


class Plan:
    """An `observed` plan runs and shows every op."""

    def __init__(self, program: Program, observed: bool = False) -> None:
        program = without_unneeded_unknown_ops(program)
        _require_runnable(program)
        program.analysis(Aliases).require_fitting_reads()
        self.slots: list[Any] = [None]  # as a run starts: constants, and None elsewhere
        self.inputs = {name: self._new_slot() for name in program.inputs}
        self.outputs: dict[str, int] = {}
        self._observed = observed
        self._constants: set[int] = set()
        self._converted: dict[tuple[int, kernels.Converter], int] = {}
        self._shortcuts: dict[Routine, dict[Hashable, Any]] = defaultdict(dict)
        with collector_paused(), np.errstate(all="ignore"):
            scope: Scope = {
                argument: self.inputs[input_name(argument) or ""]
                for argument in program.block.arguments
            }
            steps = self._block(program.block, scope)
            if not self.outputs:
                self.outputs = {name: scope[value] for name, value in program.outputs.items()}
            live = dict.fromkeys(self.outputs.values(), _DATA)
            self.actions, self.needs = self._schedule(steps, live, first_local=0)

    def _new_slot(self, value: Any = None) -> int:
        self.slots.append(value)
        if value is not None:
            self._constants.add(len(self.slots) - 1)
        return len(self.slots) - 1

    def _block(self, block: Block, scope: Scope) -> list[_Step]:
        steps: list[_Step] = []
        for op in block:
            if op.definition.terminator:
                break
            if self._observed:
                steps.append(_observe("enter", op, _operand_slots(op, scope)))
            if op.definition.input_name:
                scope[op.result] = self.inputs[input_name(op.result) or ""]
            elif op.definition.output_name and op.operands[0] is not None:
                slot = self.outputs[output_name(op) or ""] = self._new_slot()
                steps.append(_copy(op, scope[op.operands[0]], slot))
                for result in op.results:
                    scope[result] = self._new_slot()
                    steps.append(_copy(op, slot, scope[result]))
            else:
                try:
                    self._op(op, op, scope, steps)
                except IRError as error:
                    raise op.blame(error) from error.__cause__
            if self._observed:
                steps.append(_observe("leave", op, [scope[result] for result in op.results]))
        return steps

    def _op(self, op: Operation, origin: Operation, scope: Scope, steps: list[_Step]) -> None:
        """Add the steps of `op`, which is the program's op `origin` or part of its body."""
        if self._may_compute_ahead(op):
            if (data := constant(op.result)) is not None and not op.has_effects:
                scope[op.result] = self._new_slot(data)
                return
        reads = _operand_slots(op, scope)
        for result in op.results:
            source = result.alias_of
            scope[result] = self._new_slot() if source is None else scope[source]
        writes = [scope[result] if want else NOWHERE for result, want in zip(op.results, op.wanted)]
        if op.definition.has(CustomGradient):
            steps += map(_move, reads, writes)
            return
        if op.definition.out_of_place in KERNELS:
            steps.append(self._kernel(op, origin, reads, writes, scope))
            return
        self._inline(op, origin, reads, writes, steps)
        if op.write_count:
            for result in op.results:
                for position, tensor in enumerate(combined_tensors(result)):
                    steps.append(_move(scope[result], scope[tensor], position))

    def _may_compute_ahead(self, op: Operation) -> bool:
        if len(op.results) != 1 or op.result.writers or op.definition.aliases:
            return False
        # An observer may replace the floats that the op reads.
        return not (self._observed and op.operands and op.result.type.differentiable)

    def _inline(
        self,
        op: Operation,
        origin: Operation,
        reads: list[int],
        writes: list[int],
        steps: list[_Step],
    ) -> None:
        """Add the steps of a composite's body, and those that move its results to `writes`."""
        definition, in_place = op.definition.out_of_place, bool(op.definition.aliases)
        body = expansion(definition, op.params, facts(definition, op.operands), op.wanted)
        checked = {}
        if op is origin and definition.origin is None:
            checked = self._check_sizes(op, reads, steps)
        inner = {value: slot for value, slot in zip(body.operands, reads) if value is not None}
        for part in body.block:
            self._op(part, origin, inner, steps)
        moves = []
        for value, target in zip(body.results, writes):
            if value is None or target == NOWHERE:
                continue
            source = inner[value]
            if in_place:  # a result may be an operand that another result will overwrite
                source = self._new_slot()
                steps.append(_move(inner[value], source))
            move = _move(source, target) if in_place else _copy(origin, source, target)
            move.needs |= checked
            moves.append(move)
        steps += moves

    def _check_sizes(self, op: Operation, reads: list[int], steps: list[_Step]) -> dict[int, int]:
        """Check sizes of -1, since a body may broadcast what its op forbids.

        Returns what the results must need for the check to run.
        """
        if all(value is None or value.type.static for value in op.operands):
            return {}
        needs = dict.fromkeys(reads, _SHAPE) | {reads[i]: _DATA for i in informative(op.definition)}
        needs.pop(NOWHERE, None)
        done = self._new_slot()
        sizer = Sizer(op, reads, SizeRules(op, self._constant_operands(reads)))
        steps.append(_Step(needs, [done], False, lambda _, release: size_check(sizer, release)))
        return {done: _SHAPE}

    def _kernel(
        self, op: Operation, origin: Operation, reads: list[int], writes: list[int], scope: Scope
    ) -> _Step:
        routine = routine_for(op, self._constant_operands(reads))
        for index in routine.static_shapes:
            value = op.operands[index]
            assert value is not None
            reads[index] = self._new_slot(kernels.meta_tensor(value.shape, value.dtype.numpy))
        needs = {reads[index]: _SHAPE for index in routine.dynamic_shapes}
        data = [reads[index] for index in routine.data]
        needs.update(dict.fromkeys(data, _DATA))
        regions = [self._region(region, scope, needs) for region in op.regions]
        sizer = Sizer(op, reads, routine.sizes)

        def make(live: list[int], release: Release) -> Action:
            kernel, shortcuts = routine.kernel, self._shortcuts[routine]
            if live != writes:
                kernel, shortcuts = kernels.bind(op, list(map(bool, live))), {}
            kernel, sources = self._converted_ahead(kernel, reads)
            return KernelStep(
                origin, sizer, kernel, sources, live, release, regions, routine, shortcuts
            ).run

        keep = op.has_own_effects or (bool(regions) and op.has_effects)
        if keep or regions or op.definition.aliases:
            return _Step(needs, writes, keep, make)
        if routine.stages:
            data = [reads[index] for index in routine.tensors]
        return _Step(needs, writes, keep, make, Link(origin, data, sizer, routine.stages))

    def _constant_operands(self, reads: list[int]) -> dict[int, Any]:
        return {i: self.slots[slot] for i, slot in enumerate(reads) if slot in self._constants}

    def _converted_ahead(
        self, kernel: kernels.BoundKernel, reads: list[int]
    ) -> tuple[kernels.BoundKernel, list[int]]:
        """The kernel, and the slots of its arguments. Constants get slots in converted form."""
        sources, converters = [reads[index] for index in kernel.picks], list(kernel.converters)
        if not any(converters):
            return kernel, sources
        for position, (slot, convert) in enumerate(zip(sources, converters)):
            if convert and slot in self._constants:
                if (slot, convert) not in self._converted:
                    data = _read_only(convert(self.slots[slot]))
                    self._converted[slot, convert] = self._new_slot(data)
                sources[position], converters[position] = self._converted[slot, convert], None
        return kernel._replace(converters=converters), sources

    def _region(
        self, block: Block, scope: Scope, needs: dict[int, int]
    ) -> Callable[..., list[Any]]:
        """A function of the machine and the block's arguments. `needs` gains its outer slots."""
        first_local = len(self.slots)
        arguments = [scope.setdefault(argument, self._new_slot()) for argument in block.arguments]
        steps = self._block(block, scope)
        yielded_values = block.terminator.operands if block.terminator else ()
        yielded = [scope[value] for value in yielded_values if value is not None]
        actions, inner = self._schedule(steps, dict.fromkeys(yielded, _DATA), first_local)
        for slot, level in inner.items():
            if slot < first_local:
                needs[slot] = max(needs.get(slot, 0), level)
        used = [slot if slot in inner else NOWHERE for slot in arguments]
        local = [slot for slot in yielded if slot >= first_local and slot not in self._constants]

        gather = gatherer(yielded)

        def run(machine: Machine, *values: Any) -> list[Any]:
            slots = machine.slots
            for slot, value in zip(used, values):
                if slot:
                    slots[slot] = value
            for action in actions:
                action(machine)
            results = list(gather(slots))
            for slot in local:
                slots[slot] = None
            return results

        return run

    def _schedule(
        self, steps: Sequence[_Step], live: dict[int, int], first_local: int
    ) -> tuple[list[Action], dict[int, int]]:
        """Walk backwards with what is still needed of each slot.

        Slots below `first_local` outlive the block.
        """
        scheduled = []
        for step in reversed(steps):
            writes = [
                slot if slot in live or slot < first_local else NOWHERE for slot in step.writes
            ]
            if not step.keep and not any(writes):
                continue
            for slot in writes:
                if slot >= first_local:
                    live.pop(slot, None)
                elif slot:  # the write may not happen, so the old value must reach this far
                    live[slot] = _DATA
            freed, shape_only = [], []
            for slot, level in step.needs.items():
                later = live.get(slot, 0)
                if slot not in self._constants and (slot >= first_local or slot in writes):
                    if not later or slot in writes:
                        freed.append(slot)
                    elif later < level:
                        shape_only.append(slot)
                live[slot] = max(later, level)
            release = freed, shape_only
            action = step.make(writes, release)
            scheduled.append(Scheduled(action, step.link, step.needs, writes, release, step.make))
        return with_chains(reversed(scheduled)), live


def _operand_slots(op: Operation, scope: Scope) -> list[int]:
    return [NOWHERE if value is None else scope[value] for value in op.operands]


def _read_only(argument: Any) -> Any:
    """A constant that was widened ahead serves every call, so no kernel may take it as donated."""
    for part in argument if isinstance(argument, list) else [argument]:
        if isinstance(part, np.ndarray):
            part.setflags(write=False)
    return argument


def _move(source: int, target: int, position: int | None = None) -> _Step:
    """Copy a slot, or one tensor of the vec that it holds."""

    def make(_: list[int], release: Release) -> Action:
        def action(machine: Machine) -> None:
            value = machine.slots[source]
            release_slots(machine.slots, release)
            machine.slots[target] = value if position is None else value[position]

        return action

    return _Step({source: _DATA}, [target], False, make)


def _copy(origin: Operation, source: int, target: int) -> _Step:
    """A move to a fresh slot."""
    step = _move(source, target)
    step.link = Link(origin, [source])
    return step


def _observe(event: str, op: Operation, slots: list[int]) -> _Step:
    def make(_: list[int], release: Release) -> Action:
        def action(machine: Machine) -> None:
            others = getattr(machine.observer, event)(op, [machine.slots[slot] for slot in slots])
            for slot, data in zip(slots, others or ()):
                machine.slots[slot] = data
            release_slots(machine.slots, release)

        return action

    return _Step({slot: _DATA for slot in slots if slot}, [], True, make)


def _require_runnable(program: Program) -> None:
    faults: dict[str, Diagnostic] = {}
    hint: str | None = "`irtool ops` lists the known ops, and a plugin can add one (--load)"
    for op in program.walk():
        if not op.definition.known and op.name not in faults and not in_rule(op):
            message = f"cannot run {op.name}: {op.definition.doc or 'irtool does not know it'}"
            faults[op.name] = Diagnostic("error", message, op.location, hint)
            hint = None  # once is enough
    if faults:
        raise IRError.of(list(faults.values()))
