"""Running a chain of elementwise ops block by block, so that its values stay in the cache.

A chain is a run of steps whose kernels are ufuncs and whose results have one type. For large
tensors, all of it is applied to one block of elements, and then to the next. A value that dies
inside the chain only ever exists as one block. One that lives on is written over a dying operand,
if there is one. Whatever is unusual, such as sizes that do not fit or that pass a limit, is left to
the ordinary steps, which report it.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from math import prod
from typing import Any, NamedTuple

import numpy as np

from irtool.ir.core.graph import Operation
from irtool.ir.core.opdef import remember
from irtool.ir.core.signature import Array
from irtool.ir.core.types import Dims, TensorType, byte_size, sizes_fit
from irtool.ir.interpreter.machine import Action, Machine, Release, donate
from irtool.ir.interpreter.ufuncs import Stage
from irtool.ir.ops.kernels import meta_tensor, to_meta

BLOCK_BYTES = 128 << 10
"""Several blocks fit in a second-level cache, and each takes far longer than a call of NumPy."""

MIN_BLOCKS = 4
_MIN_OPS = 3
_CACHE_LINE = 64


class Link(NamedTuple):
    """A step that may be part of a chain. One without a type only copies a slot."""

    origin: Operation
    reads: Sequence[int]
    type: TensorType | None = None
    stages: Sequence[Stage] = ()


class Scheduled(NamedTuple):
    action: Action
    link: Link | None
    writes: Sequence[int]
    release: Release


def with_chains(steps: Iterable[Scheduled]) -> list[Action]:
    """The actions of some steps, with one for each chain that may be worth running in blocks."""
    actions: list[Action] = []
    for run, type in _runs(steps):
        count = sum(step.link is not None and bool(step.link.stages) for step in run)
        if type is None or count < _MIN_OPS or _is_small(type):
            actions += [step.action for step in run]
        else:
            actions.append(_Chain(run, type))
    return actions


def _is_small(type: TensorType) -> bool:
    return type.static and byte_size(type) < MIN_BLOCKS * BLOCK_BYTES


def _runs(steps: Iterable[Scheduled]) -> Iterator[tuple[list[Scheduled], TensorType | None]]:
    """The steps in order, in runs of links that have one type."""
    run: list[Scheduled] = []
    type = None
    for step in steps:
        link = step.link
        if link is None or type is None or link.type not in (None, type):
            yield run, type
            run, type = [], link.type if link else None
        run.append(step)
    yield run, type


class _Call(NamedTuple):
    ufunc: np.ufunc
    operands: list[int]
    result: int
    origin: Operation


class _Dataflow:
    """A chain as calls on numbered values, each of which is assigned once."""

    def __init__(self, steps: Sequence[Scheduled], dtype: np.dtype[Any]) -> None:
        self.count = 0
        self.inputs: dict[int, int] = {}  # value -> the slot that holds it beforehand
        self.numbers: dict[int, Array] = {}
        self.calls: list[_Call] = []
        self.kept: dict[int, int] = {}  # slot -> the value that it holds afterwards
        self.shapes: dict[int, int] = {}  # slot -> the value whose shape it holds afterwards
        self.freed: set[int] = set()
        for step in steps:
            self._add(step, dtype)

    def _new_value(self) -> int:
        self.count += 1
        return self.count - 1

    def _read(self, slot: int) -> int:
        if slot not in self.kept:
            self.kept[slot] = self._new_value()
            self.inputs[self.kept[slot]] = slot
        return self.kept[slot]

    def _add(self, step: Scheduled, dtype: np.dtype[Any]) -> None:
        assert step.link is not None
        values = list(map(self._read, step.link.reads))
        for ufunc, numbers in step.link.stages:
            for number in numbers:
                values.append(self._new_value())
                self.numbers[values[-1]] = number
            self.calls.append(_Call(ufunc, values, self._new_value(), step.link.origin))
            values = [self.calls[-1].result]
        freed, shape_only = step.release
        for slot in freed:
            self.kept.pop(slot, None)
            self.shapes.pop(slot, None)
            self.freed.add(slot)
        for slot in shape_only:
            self.shapes[slot] = self._read(slot)
            del self.kept[slot]
        self.shapes.pop(step.writes[0], None)
        self.kept[step.writes[0]] = values[0]


class _Layout(NamedTuple):
    """How a chain runs on operands of certain shapes."""

    shape: Dims
    rows: Dims  # the shape that is cut into blocks along its first axis
    rows_per_block: int
    cut: list[int]  # the inputs that have that axis
    outputs: dict[int, int | None]  # value -> the dying input whose memory may hold it
    temporaries: dict[int, int]  # value -> the number of the buffer that holds it


def _layout(flow: _Dataflow, arrays: dict[int, Any], type: TensorType) -> _Layout | None:
    read = {value for call in flow.calls for value in call.operands}
    arrays = {value: array for value, array in arrays.items() if value in read}
    shape = _common_shape(flow, arrays)
    if shape is None or not sizes_fit(shape, type.dims):
        return None
    elements = BLOCK_BYTES // type.dtype.numpy.itemsize
    tensors = {value: array for value, array in arrays.items() if array.ndim}
    in_order = all(x.flags.c_contiguous or 0 in x.strides for x in tensors.values())
    if prod(shape) < MIN_BLOCKS * elements or not in_order:
        return None
    whole = [value for value, x in tensors.items() if x.shape == shape and x.flags.c_contiguous]
    is_flat = len(whole) == len(tensors)
    rows: Dims = (prod(shape),) if is_flat else shape
    cut = whole
    if not is_flat:
        cut = [value for value, x in tensors.items() if x.ndim == len(shape) and len(x) == shape[0]]
    if prod(rows[1:]) > elements:
        return None
    return _Layout(shape, rows, elements // prod(rows[1:]), cut, *_allocate(flow, whole))


def _common_shape(flow: _Dataflow, arrays: dict[int, Any]) -> Dims | None:
    """The shape of all the results, if they have one."""
    shapes = {value: array.shape for value, array in (arrays | flow.numbers).items()}
    for call in flow.calls:
        try:
            shapes[call.result] = np.broadcast_shapes(*(shapes[value] for value in call.operands))
        except ValueError:
            return None
    found = {shapes[call.result] for call in flow.calls}
    return found.pop() if len(found) == 1 else None


def _allocate(flow: _Dataflow, whole: list[int]) -> tuple[dict[int, int | None], dict[int, int]]:
    """Give each result the memory of the value that died last, since that is in the cache."""
    last_reader = {value: call for call in flow.calls for value in call.operands}
    kept = set(flow.kept.values())
    outputs: dict[int, int | None] = {}
    temporaries: dict[int, int] = {}
    dead_inputs, free_buffers = list[int](), list[int]()
    buffer_count = 0
    for call in flow.calls:
        for value in dict.fromkeys(call.operands):
            if last_reader[value] is call and value in temporaries:
                free_buffers.append(temporaries[value])
            elif last_reader[value] is call and value in whole and value not in kept:
                dead_inputs.append(value)
        if call.result in kept:
            outputs[call.result] = dead_inputs.pop() if dead_inputs else None
        elif free_buffers:
            temporaries[call.result] = free_buffers.pop()
        else:
            temporaries[call.result] = buffer_count
            buffer_count += 1
    return outputs, temporaries


def _aligned(shape: Dims, dtype: np.dtype[Any]) -> Array:
    """An empty array that starts at a cache line, so that no store straddles two."""
    size = prod(shape)
    memory = np.empty(size + _CACHE_LINE // dtype.itemsize, dtype)
    start = -memory.__array_interface__["data"][0] % _CACHE_LINE // dtype.itemsize
    return memory[start : start + size].reshape(shape)


class _Chain:
    """The action that runs a chain: in blocks, or else step by step."""

    def __init__(self, steps: Sequence[Scheduled], type: TensorType) -> None:
        self.steps = steps
        self.type = type
        self.dtype = type.dtype.numpy
        self.layouts: dict[Any, _Layout | None] = {}

    @cached_property
    def flow(self) -> _Dataflow:
        return _Dataflow(self.steps, self.dtype)

    def __call__(self, machine: Machine) -> None:
        layout = self._layout(machine.slots)
        if layout and prod(layout.shape) * self.dtype.itemsize <= machine.limits.max_bytes:
            self._run(layout, machine)
        else:
            for step in self.steps:
                step.action(machine)

    def _layout(self, slots: list[Any]) -> _Layout | None:
        assert self.steps[0].link is not None
        first = [slots[slot].size for slot in self.steps[0].link.reads]
        if prod(first) * self.dtype.itemsize < MIN_BLOCKS * BLOCK_BYTES:
            return None
        arrays = {value: slots[slot] for value, slot in self.flow.inputs.items()}
        key = tuple([(x.shape, x.strides) for x in arrays.values() if type(x) is np.ndarray])
        if key not in self.layouts:
            remember(self.layouts, key, _layout(self.flow, arrays, self.type))
        return self.layouts[key]

    def _run(self, layout: _Layout, machine: Machine) -> None:
        flow, slots = self.flow, machine.slots
        values: list[Any] = [None] * flow.count
        for value, slot in flow.inputs.items():
            values[value] = slots[slot]
        for slot in (*flow.freed, *flow.inputs.values()):
            slots[slot] = None
        for slot, value in flow.shapes.items():
            if value in flow.inputs:
                slots[slot] = to_meta(values[value])
            else:
                slots[slot] = meta_tensor(layout.shape, self.dtype)
        for value, donor in layout.outputs.items():
            if donor is not None and machine.donates and donate(values, donor):
                values[value] = values[donor]
            else:
                values[value] = self._empty(value, layout)
        self._compute(layout, values)
        for value in layout.outputs:
            values[value].setflags(write=False)
        for slot, value in flow.kept.items():
            slots[slot] = values[value]

    def _empty(self, value: int, layout: _Layout) -> Array:
        try:
            return np.empty(layout.shape, self.dtype)
        except MemoryError as error:
            call = next(call for call in self.flow.calls if call.result == value)
            raise call.origin.blame(error) from error

    def _compute(self, layout: _Layout, values: list[Any]) -> None:
        count, step = layout.rows[0], layout.rows_per_block
        arrays = [(value, values[value]) for value in (*layout.cut, *layout.outputs)]
        if layout.rows != layout.shape:
            arrays = [(value, array.reshape(-1)) for value, array in arrays]
        buffer_count = max(layout.temporaries.values(), default=-1) + 1
        buffers = list(_aligned((buffer_count, step, *layout.rows[1:]), self.dtype))
        blocks = [self.flow.numbers.get(value, array) for value, array in enumerate(values)]
        for start in range(0, count, step):
            if start == 0 or start + step > count:
                buffers = [buffer[: count - start] for buffer in buffers]
                for value, number in layout.temporaries.items():
                    blocks[value] = buffers[number]
            for value, array in arrays:
                blocks[value] = array[start : start + step]
            for ufunc, operands, result, _ in self.flow.calls:
                if len(operands) == 2:
                    ufunc(blocks[operands[0]], blocks[operands[1]], out=blocks[result])
                else:
                    ufunc(blocks[operands[0]], out=blocks[result])
