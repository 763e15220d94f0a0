"""Finding the steps that can run on one block of rows at a time, and running them so.

A chain is a run of steps that work row by row: elementwise ops, products with a small matrix, and
sums over the rows. Small steps in between do not end it: those that need no data of the chain run
ahead of it, and the others behind it. So a network's forward and backward passes can be one chain,
and then no activation is ever held for more than a block.

Whatever is unusual, such as sizes that do not fit or that pass a limit, is left to the ordinary
steps, which report it. Among those, runs of elementwise steps of one type are chains of their own,
for which any element counts as a row.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from math import prod
from typing import Any, NamedTuple

import numpy as np

from irtool.ir.core.diagnostics import IRError
from irtool.ir.core.graph import Operation
from irtool.ir.core.opdef import remember
from irtool.ir.core.types import TensorType, Type, byte_size, product
from irtool.ir.interpreter import blocks
from irtool.ir.interpreter.blocks import Call, Layout
from irtool.ir.interpreter.machine import Action, Machine, Release, donate, release_slots
from irtool.ir.interpreter.sizing import Sizer
from irtool.ir.interpreter.ufuncs import Stage
from irtool.ir.ops.kernels import meta_tensor, to_meta

_MIN_OPS = 3
"""Fewer steps have too few values between them to gain."""

_MAX_HELD = 3
"""How many of the steps that move out of a chain may keep whole tensors alive while it runs."""


class Link(NamedTuple):
    """A step without effects, which may be part of a chain, or run ahead of one or behind it."""

    origin: Operation
    data: Sequence[int]  # the slots whose data it reads; with stages, the operands of the first
    sizer: Sizer | None = None  # None: it only copies a slot
    stages: Sequence[Stage] = ()


class Scheduled(NamedTuple):
    action: Action
    link: Link | None
    needs: Iterable[int]
    writes: list[int]
    release: Release
    make: Callable[[list[int], Release], Action]


Grouping = Callable[[Link], Hashable]
"""What the steps of one chain have in common; None for a step that is part of none."""


def with_chains(steps: Iterable[Scheduled]) -> list[Action]:
    """The actions of some steps, with one for each chain that may be worth running in blocks."""
    actions: list[Action] = []
    for run in _runs(steps, _by_rows, moves_steps=True):
        ordinary = [
            action
            for part in _runs(run.steps, _by_type, moves_steps=False)
            for action in _chained(part, [step.action for step in part.steps])
        ]
        has_product = any(stage.cut and len(stage.cut) > 1 for stage in run.stages())
        actions += _chained(run, ordinary) if has_product else ordinary
    return actions


def _chained(run: "_Run", ordinary: list[Action]) -> list[Action]:
    count = sum(bool(link.stages) for link, _ in run.inner)
    return [_Chain(run, ordinary).execute] if count >= _MIN_OPS else ordinary


def _rows_type(link: Link) -> TensorType:
    """The type of the tensor whose rows a step with stages goes through."""
    assert link.sizer is not None
    op = link.sizer.op
    value = op.operands[0] if link.stages[0].sums else op.result
    assert value is not None
    return value.tensor


def _by_type(link: Link) -> Hashable:
    return None if link.stages[0].cut else _rows_type(link)


def _by_rows(link: Link) -> Hashable:
    """What is not cut is gone through once for each block, so it must be small."""
    assert link.sizer is not None
    op, stage, type = link.sizer.op, link.stages[0], _rows_type(link)
    whole = [value for value, cut in zip(op.data_operands, stage.cut or ()) if not cut]
    if not type.dims or not all(_fits_block(value.type) for value in whole):
        return None
    return None if stage.sums and not _fits_block(op.result.type) else (type.dims[0], type.dtype)


def _fits_block(type: Type) -> bool:
    return type.static and byte_size(type) <= blocks.BLOCK_BYTES


def _may_be_large(type: Type) -> bool:
    return not type.static or byte_size(type) >= blocks.MIN_BLOCKS * blocks.BLOCK_BYTES


class _Run:
    """Consecutive steps, sorted into those ahead of a chain, in it and behind it."""

    def __init__(self, group: Hashable = None) -> None:
        self.group = group
        self.steps: list[Scheduled] = []
        self.ahead: list[Scheduled] = []
        self.inner: list[tuple[Link, int]] = []  # each with the slot that it writes
        self.behind: list[Scheduled] = []
        self._early: set[int] = set()  # the slots that are written ahead of the chain,
        self._rows: set[int] = set()  # block by block,
        self._late: set[int] = set()  # and only once all blocks are done
        self._held = 0

    def stages(self) -> Iterator[Stage]:
        return (stage for link, _ in self.inner for stage in link.stages)

    def add(self, step: Scheduled, group: Hashable, moves_steps: bool) -> bool:
        """Take the step, if it can be part of the run."""
        link = step.link
        if link is None or self.group is None:
            return False
        is_late = not self._late.isdisjoint(step.needs)
        is_copy = link.sizer is None and self._early.isdisjoint(link.data)
        if (group == self.group or is_copy) and not is_late:
            self.inner.append((link, step.writes[0]))
            sums = link.stages and link.stages[0].sums
            (self._late if sums else self._rows).add(step.writes[0])
        elif not (moves_steps and self._move(step, link, is_late)):
            return False
        self.steps.append(step)
        return True

    def _move(self, step: Scheduled, link: Link, is_late: bool) -> bool:
        reads_rows = not self._rows.isdisjoint(link.data)
        fills_rows = not (is_late or reads_rows or self._rows.isdisjoint(step.needs))
        if not (_is_small(link) or fills_rows):  # such as ones in the shape of a value in the chain
            return False
        holds = reads_rows or not _is_small(link)
        if holds and self._held == _MAX_HELD:
            return False
        self._held += holds
        steps, slots = (
            (self.behind, self._late) if is_late or reads_rows else (self.ahead, self._early)
        )
        steps.append(step)
        slots.update(filter(None, step.writes))
        return True


def _is_small(link: Link) -> bool:
    return link.sizer is None or all(_fits_block(v.type) for v in link.sizer.op.results)


def _runs(steps: Iterable[Scheduled], grouping: Grouping, moves_steps: bool) -> Iterator[_Run]:
    """All steps in order. A run that has no group holds steps that are part of no chain."""
    run = _Run()
    for step in steps:
        link = step.link
        group = grouping(link) if link and link.stages else None
        if run.add(step, group, moves_steps):
            continue
        if link and group and _may_be_large(_rows_type(link)):
            yield run
            run = _Run(group)
            run.add(step, group, moves_steps)
            continue
        if run.group is not None:
            yield run
            run = _Run()
        run.steps.append(step)
    yield run


class _Dataflow:
    """The steps in a chain as calls on numbered values."""

    def __init__(self, run: _Run) -> None:
        self.constants: list[Any] = []  # for each value, its data if that is a number
        self.inputs: dict[int, int] = {}  # value -> the slot that holds it beforehand
        self.calls: list[Call] = []
        self.origins: dict[int, Operation] = {}
        self.slot_of: dict[int, int] = {}  # value -> a slot that has its shape
        self.held: dict[int, int] = {}  # slot -> value
        for link, target in run.inner:
            self._add(link, target)
        # Each slot that holds an input, with the slot that holds it beforehand.
        self.copies = [(slot, self.inputs[v]) for slot, v in self.held.items() if v in self.inputs]
        freed = {slot for step in run.steps for slot in step.release[0]}
        shape_only = {slot for step in run.steps for slot in step.release[1]} - freed
        self.release: Release = list(freed), list(shape_only)
        read_behind = {slot for step in run.behind if step.link for slot in step.link.data}
        dying = (freed | shape_only) - read_behind
        self.kept = {slot: value for slot, value in self.held.items() if slot not in dying}

    def _new_value(self, slot: int | None = None, constant: Any = None) -> int:
        self.constants.append(constant)
        if slot is not None:
            self.slot_of[len(self.constants) - 1] = slot
        return len(self.constants) - 1

    def _read(self, slot: int) -> int:
        if slot not in self.held:
            self.held[slot] = self._new_value(slot)
            self.inputs[self.held[slot]] = slot
        return self.held[slot]

    def _add(self, link: Link, target: int) -> None:
        values = list(map(self._read, link.data))
        for stage in link.stages:
            values += [self._new_value(constant=number) for number in stage.numbers]
            result = self._new_value(target)
            self.calls.append(Call(stage, values, result))
            self.origins[result] = link.origin
            values = [result]
        self.held[target] = values[0]


class _Rehearsal(NamedTuple):
    layout: Layout
    shapes: list[tuple[int, Any]]  # each slot that the chain writes, with an array of its shape


class _Chain:
    """Runs a chain: in blocks, or else by the `ordinary` actions."""

    def __init__(self, run: _Run, ordinary: Sequence[Action]) -> None:
        self.run = run
        self.ordinary = ordinary
        self.singles: Sequence[Action] = [step.action for step in run.steps]
        first = run.inner[0][0]
        self.first_operands = first.data
        self.dtype = _rows_type(first).dtype.numpy
        shapes = [_rows_type(link).dims for link, _ in run.inner if link.stages]
        widths = [-1 if dims is None else product(dims[1:]) for dims in shapes]
        self.width = None if -1 in widths else max(widths)  # of the widest row, in elements
        self.least = blocks.MIN_BLOCKS * blocks.BLOCK_BYTES // self.dtype.itemsize
        self.rehearsals: dict[Hashable, _Rehearsal | None] = {}

    @cached_property
    def flow(self) -> _Dataflow:
        return _Dataflow(self.run)

    @cached_property
    def moved(self) -> dict[int, Action]:
        """By the identity of a step. They release nothing, since they run out of order."""
        steps = self.run.ahead + self.run.behind
        return {id(step): step.make(step.writes, ([], [])) for step in steps}

    @cached_property
    def outer_slots(self) -> list[int]:
        written = {slot for step in self.run.steps for slot in step.writes}
        return list({slot for step in self.run.steps for slot in step.needs} - written)

    def execute(self, machine: Machine) -> None:
        if not self._may_be_large(machine.slots):
            actions = self.singles
        elif (rehearsal := self._rehearsal(machine)) and self._run_ahead(rehearsal, machine):
            self._run(rehearsal.layout, machine)
            return
        else:
            actions = self.ordinary
        for action in actions:
            action(machine)

    def _may_be_large(self, slots: list[Any]) -> bool:
        """A quick look at the first step's operands, which settles it for small tensors."""
        if self.width is None:
            return bool(prod([slots[slot].size for slot in self.first_operands]) >= self.least)
        for slot in self.first_operands:
            if (shape := slots[slot].shape) and shape[0] * self.width >= self.least:
                return True
        return False

    def _rehearsal(self, machine: Machine) -> _Rehearsal | None:
        arrays = [machine.slots[slot] for slot in self.outer_slots]
        key = machine.max_bytes, *[(x.shape, x.strides) for x in arrays if type(x) is np.ndarray]
        if key not in self.rehearsals:
            try:
                found = self._rehearse(Machine(machine.slots.copy(), 0, machine.limits, None))
            except IRError:
                found = None
            remember(self.rehearsals, key, found)
        return self.rehearsals[key]

    def _rehearse(self, scratch: Machine) -> _Rehearsal | None:
        """Apply each step's shape rule and the limit, as the ordinary steps would."""
        flow, slots = self.flow, scratch.slots
        behind = set(map(id, self.run.behind))
        for step in self.run.steps:
            if id(step) in behind or step.link is None:
                continue
            if id(step) in self.moved:
                self.moved[id(step)](scratch)
            elif (sizer := step.link.sizer) is None:
                slots[step.writes[0]] = slots[step.link.data[0]]
            else:
                (type,) = sizer.check(scratch, sizer.key(slots)).types
                if not (isinstance(type, TensorType) and type.static):
                    return None
                slots[step.writes[0]] = meta_tensor(type.shape, self.dtype)
        read = {value for call in flow.calls for value in call.operands}
        inputs = {value: slots[slot] for value, slot in flow.inputs.items() if value in read}
        shapes = {
            value: slots[flow.slot_of[value]].shape if value in flow.slot_of else ()
            for value in (*read, *flow.origins)
        }
        layout = blocks.layout_of(flow.calls, inputs, shapes, set(flow.kept.values()), self.dtype)
        computed = [slot for slot, value in flow.held.items() if value in flow.origins]
        return layout and _Rehearsal(layout, [(slot, slots[slot]) for slot in computed])

    def _run_ahead(self, rehearsal: _Rehearsal, machine: Machine) -> bool:
        """False if data has given an input of the chain another shape than in the rehearsal."""
        flow, slots = self.flow, machine.slots
        for slot, shape_only in rehearsal.shapes:
            slots[slot] = shape_only
        for slot, source in flow.copies:
            slots[slot] = slots[source]
        for step in self.run.ahead:
            self.moved[id(step)](machine)
        shapes = rehearsal.layout.shapes
        return all(slots[s].shape == shapes[v] for v, s in flow.inputs.items() if v in shapes)

    def _run(self, layout: Layout, machine: Machine) -> None:
        flow, slots = self.flow, machine.slots
        values = flow.constants.copy()
        for value, slot in flow.inputs.items():
            values[value] = slots[slot]
        for slot, _ in flow.copies:  # so that a dying input can be donated
            slots[slot] = to_meta(slots[slot])
        for value, donor in layout.outputs.items():
            if donor is not None and machine.donates and donate(values, donor):
                values[value] = values[donor]
            else:
                values[value] = self._empty(value, layout)
        blocks.compute(layout, values, self.dtype)
        for value in layout.outputs:
            values[value].setflags(write=False)
        for slot, value in flow.kept.items():
            slots[slot] = values[value]
        del values
        for step in self.run.behind:
            self.moved[id(step)](machine)
        release_slots(slots, flow.release)

    def _empty(self, value: int, layout: Layout) -> Any:
        try:
            return np.empty(layout.shapes[value], self.dtype)
        except MemoryError as error:
            raise self.flow.origins[value].blame(error) from error
