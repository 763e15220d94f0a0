"""Applying a list of NumPy calls to one block of rows after another.

A value that dies among the calls exists only as one block, in a buffer that stays in the cache.
One that lives on is written over a dying input, if there is one. A call that sums over the rows
gives a part for each block, and the parts are added up.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from irtool.ir.core.signature import Array
from irtool.ir.core.types import Dims
from irtool.ir.interpreter.ufuncs import Stage

BLOCK_BYTES = 128 << 10
"""Several blocks fit in a second-level cache, and each takes far longer than a call of NumPy."""

MIN_BLOCKS = 4
"""With fewer, whole tensors stay in the cache too."""

WORKING_BYTES = 4 << 20
"""What the buffers of a long chain may take together: a core's share of the last-level cache.

Beyond that, blocks are halved. With still smaller ones, the calls cost more than the cache saves.
"""

_CACHE_LINE = 64


class Call(NamedTuple):
    """A stage on numbered values, each of which is assigned once."""

    stage: Stage
    operands: list[int]
    result: int


class Layout(NamedTuple):
    """How some calls run on inputs of certain shapes."""

    calls: Sequence[Call]
    shapes: Mapping[int, Dims]
    is_flat: bool  # each element counts as a row
    row_count: int
    rows_per_block: int
    cut: set[int]  # the values that have rows
    outputs: dict[int, int | None]  # value -> the dying input whose memory may hold it
    temporaries: dict[int, int]  # value -> the first value that its buffer holds


def layout_of(
    calls: Sequence[Call],
    inputs: Mapping[int, Array],
    shapes: Mapping[int, Dims],
    kept: Collection[int],
    dtype: np.dtype[Any],
) -> Layout | None:
    """None if the calls cannot run in blocks, or would gain nothing. `kept` outlives them."""
    tensors = {value: array for value, array in inputs.items() if array.ndim}
    dense = {value for value, array in tensors.items() if array.flags.c_contiguous}
    is_flat = (
        all(call.stage.cut is None for call in calls)
        and len(dense) == len(tensors)
        and len({shapes[value] for value in (*tensors, *(call.result for call in calls))}) == 1
    )
    seen = {v: (prod(s),) if s else () for v, s in shapes.items()} if is_flat else shapes
    cut = _values_with_rows(calls, seen)
    if not cut or len({seen[value][0] for value in cut}) > 1:
        return None
    if any(0 not in tensors[value].strides for value in cut.intersection(tensors) - dense):
        return None  # its rows do not lie together
    count = seen[min(cut)][0]
    row_bytes = max(prod(seen[value][1:]) for value in cut) * dtype.itemsize
    if row_bytes > BLOCK_BYTES or count * row_bytes < MIN_BLOCKS * BLOCK_BYTES:
        return None
    outputs, temporaries = _allocate(calls, shapes, cut, kept, dense & cut)
    is_long = len(set(temporaries.values())) * BLOCK_BYTES > WORKING_BYTES
    size = BLOCK_BYTES // 2 if is_long else BLOCK_BYTES
    step = max(size // row_bytes, 1)
    calls = [call._replace(stage=call.stage.for_size(prod(shapes[call.result]))) for call in calls]
    return Layout(calls, shapes, is_flat, count, step, cut, outputs, temporaries)


def _values_with_rows(calls: Sequence[Call], shapes: Mapping[int, Dims]) -> set[int] | None:
    """None if one call needs a value in blocks, and another needs it whole."""
    cut, whole = set[int](), set[int]()
    for stage, operands, result in calls:
        shape = shapes[result]
        if not (shape or stage.sums):
            return None
        spanning = [len(shapes[v]) == len(shape) and shapes[v][:1] == shape[:1] for v in operands]
        for value, has_rows in zip(operands, stage.cut or spanning):
            (cut if has_rows else whole).add(value)
        (whole if stage.sums else cut).add(result)
    return cut if cut.isdisjoint(whole) else None


def _allocate(
    calls: Sequence[Call],
    shapes: Mapping[int, Dims],
    cut: set[int],
    kept: Collection[int],
    reusable: set[int],
) -> tuple[dict[int, int | None], dict[int, int]]:
    """Give each result the memory of the value that died last, since that is in the cache."""
    last_reader = {value: call for call in calls for value in call.operands}
    outputs: dict[int, int | None] = {}
    temporaries: dict[int, int] = {}
    dead_inputs, free_buffers = (
        defaultdict[Dims, list[int]](list),
        defaultdict[Dims, list[int]](list),
    )

    def release(call: Call) -> None:
        for value in dict.fromkeys(call.operands):
            if last_reader[value] is call and value in temporaries:
                free_buffers[shapes[value]].append(temporaries[value])
            elif last_reader[value] is call and value in reusable and value not in kept:
                dead_inputs[shapes[value]].append(value)

    for call in calls:
        result, is_elementwise = call.result, call.stage.cut is None
        if is_elementwise:  # only then may the result lie on an operand
            release(call)
        dead, free = dead_inputs[shapes[result]], free_buffers[shapes[result]]
        if result not in cut:
            outputs[result] = None
        elif result in kept:
            outputs[result] = dead.pop() if dead else None
        else:
            temporaries[result] = free.pop() if free else result
        if not is_elementwise:
            release(call)
    return outputs, temporaries


def compute(layout: Layout, values: list[Any], dtype: np.dtype[Any]) -> None:
    """Fill the outputs. `values` holds the inputs, and an array for each output."""
    count, step = layout.row_count, layout.rows_per_block
    arrays = [(value, values[value]) for value in layout.cut if value not in layout.temporaries]
    if layout.is_flat:
        arrays = [(value, array.reshape(-1)) for value, array in arrays]
    firsts = list(dict.fromkeys(layout.temporaries.values()))
    row_shapes = [() if layout.is_flat else layout.shapes[value][1:] for value in firsts]
    buffers = dict(zip(firsts, _aligned([(step, *shape) for shape in row_shapes], dtype)))
    blocks = values.copy()
    calls = _with_totals(layout.calls, blocks)
    sliced = {value for value, _ in arrays}
    varying = [index for index, (_, used) in enumerate(calls) if not sliced.isdisjoint(used)]
    bound: list[Any] = [None] * len(calls)  # each function with its arrays
    for start in range(0, count, step):
        resizes = start == 0 or start + step > count
        if resizes:
            buffers = {first: buffer[: count - start] for first, buffer in buffers.items()}
            for value, first in layout.temporaries.items():
                blocks[value] = buffers[first]
        for value, array in arrays:
            blocks[value] = array[start : start + step]
        for index in range(len(calls)) if resizes else varying:
            function, (left, *right, result) = calls[index]
            bound[index] = (
                function,
                blocks[left],
                blocks[right[0]] if right else None,
                blocks[result],
            )
        for function, x, y, out in bound:
            if y is None:
                function(x, out=out)
            else:
                function(x, y, out=out)


def _with_totals(calls: Sequence[Call], blocks: list[Any]) -> list[tuple[Any, list[int]]]:
    """Each function with its operands and its result. After a sum, its part joins the total."""
    listed: list[tuple[Any, list[int]]] = []
    parts: dict[Dims, int] = {}
    for stage, operands, result in calls:
        if not stage.sums:
            listed.append((stage.function, [*operands, result]))
            continue
        total = blocks[result]
        total.fill(0)
        if total.shape not in parts:
            parts[total.shape] = len(blocks)
            blocks.append(np.empty_like(total))
        part = parts[total.shape]
        listed += [(stage.function, [*operands, part]), (np.add, [result, part, result])]
    return listed


def _aligned(shapes: Sequence[Dims], dtype: np.dtype[Any]) -> list[Array]:
    """Empty arrays that start at cache lines, so that no store straddles two."""
    line = _CACHE_LINE // dtype.itemsize
    memory = np.empty(sum(prod(shape) + line for shape in shapes) + line, dtype)
    start = -memory.__array_interface__["data"][0] % _CACHE_LINE // dtype.itemsize
    arrays = []
    for shape in shapes:
        size = prod(shape)
        arrays.append(memory[start : start + size].reshape(shape))
        start += size + -size % line
    return arrays
