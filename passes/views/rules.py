"""The ops that give a view in Paddle's eager mode: their strides, and how a write goes back.

`expand`, `split`, `unstack` and `index_select` copy there, so they are not here.
"""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from irtool.dialects import pd
from irtool.dialects.pd_op.program.interface import detaches, with_data
from irtool.dialects.pd_op.support.formulas import counted, reshape_like, shape_of
from irtool.ir import Dims, DType, Operation, Value, known_ints, normal_axes
from irtool.ir.core.opdef import current_builder
from irtool.ir.core.program import STOP_GRADIENT
from irtool.ir.core.sizes import fresh_size
from irtool.ir.ops.tables import RuleTable


class Layout(NamedTuple):
    """Sizes and strides may be symbolic. Strides count elements of the tensor's own dtype."""

    shape: Dims
    strides: Dims


class ViewRule(NamedTuple):
    # The result's strides, from the op, the operand's layout and the result's shape.
    # None means that the op copies.
    strides: Callable[[Operation, Layout, Dims], Dims | None]
    # The operand's new value, from the op, the operand and the view's new value.
    write_back: Callable[[Operation, Value, Value], Value]


VIEW_RULES = RuleTable[ViewRule]("view rule")


def contiguous(shape: Dims) -> Layout:
    return Layout(shape, tuple(prod(shape[axis + 1 :]) for axis in range(len(shape))))


def caught_up(op: Operation, base: Value) -> Value:
    """What a view holds after a write to its operand. A detached one keeps its own gradient."""
    if op.definition is pd.share_data and detaches(op):
        return _with_data(op.result, base)
    return _reapplied(op, base)


def _with_data(name: Value, data: Value) -> Value:
    """A tensor that began as a cut has a gradient once a value with one was written to it."""
    return with_data(pd.assign(name) if name.mutable else name, data)


def _reapplied(op: Operation, base: Value) -> Value:
    """The view op once more, on another value."""
    kept = {key: item for key, item in op.attributes.items() if key != STOP_GRADIENT}
    return current_builder().create(op.definition, [base, *op.operands[1:]], kept).result


def _runs(layout: Layout) -> list[tuple[int, int]]:
    """The size and the stride of each run of axes that could be one axis, from the last."""
    runs: list[tuple[int, int]] = []
    for size, stride in reversed(list(zip(*layout))):
        if size == 1:
            continue
        if runs and stride == runs[-1][0] * runs[-1][1]:
            runs[-1] = (runs[-1][0] * size, runs[-1][1])
        else:
            runs.append((size, stride))
    return runs


def _reshaped_strides(op: Operation, old: Layout, shape: Dims) -> Dims | None:
    """It is a view if no new axis straddles two runs."""
    runs, strides, taken = _runs(old) or [(1, 1)], [], 1
    for size in reversed(shape):
        if len(runs) > 1 and taken == runs[0][0]:
            runs, taken = runs[1:], 1
        strides.append(runs[0][1] * taken)
        taken *= size
    return tuple(strides[::-1]) if len(runs) == 1 else None


def _transposed_strides(op: Operation, old: Layout, shape: Dims) -> Dims:
    return tuple(old.strides[axis] for axis in op.params["perm"])


def _transposed_back(op: Operation, base: Value, new: Value) -> Value:
    return pd.transpose(new, perm=np.argsort(normal_axes(op.params["perm"], base.ndim)))


def _sliced_strides(op: Operation, old: Layout, shape: Dims) -> Dims:
    rank, strides = len(old.shape), list(old.strides)
    steps = known_ints(_operands(op)[3]) if op.definition is pd.strided_slice else ()
    for axis, step in zip(op.params["axes"], steps):
        strides[axis] *= fresh_size(signed=True) if step is None else step
    dropped = normal_axes(op.params.get("decrease_axis", ()), rank)
    return tuple(stride for axis, stride in enumerate(strides) if axis not in dropped)


def _sliced_back(op: Operation, base: Value, new: Value) -> Value:
    axes = op.params["axes"]
    if op.params.get("decrease_axis"):  # the index -1 is the window -1:0, which set_value misreads
        return _by_places(op, base, new)
    bounds: list[Any] = [counted(ints, len(axes)) for ints in _operands(op)[1:]]
    starts, ends, steps = [*bounds, [1] * len(axes)][:3]
    return pd.set_value_with_tensor(base, new, starts, ends, steps, axes=axes)


def _diagonal_strides(op: Operation, old: Layout, shape: Dims) -> Dims:
    pair = normal_axes((op.params["axis1"], op.params["axis2"]), len(old.shape))
    others = [stride for axis, stride in enumerate(old.strides) if axis not in pair]
    return (*others, old.strides[pair[0]] + old.strides[pair[1]])


def _given_strides(op: Operation, old: Layout, shape: Dims) -> Dims:
    strides: Dims = op.params["stride"]
    return strides


def _by_places(op: Operation, base: Value, new: Value) -> Value:
    """Apply the view to the positions of the elements, and store at those that it picks."""
    flat = pd.reshape(base, [-1])
    positions = pd.arange(0, pd.numel(flat), 1, dtype=DType.int64)
    places = _picked_positions(op, pd.reshape(positions, shape_of(base)))
    stored = pd.index_put(flat, [pd.reshape(places, [-1])], pd.reshape(new, [-1]))
    return reshape_like(stored, base)


def _picked_positions(op: Operation, positions: Value) -> Value:
    if op.definition is not pd.as_strided:
        return _reapplied(op, positions)
    width = positions.dtype.numpy.itemsize  # the offset counts bytes
    offset = op.params["offset"] // op.result.dtype.numpy.itemsize * width
    return pd.as_strided(positions, **{**op.params, "offset": offset})


def _rescaled_strides(op: Operation, old: Layout, shape: Dims) -> Dims:
    """For a view in another dtype. Only which axes could merge matters, and not the unit."""
    if len(shape) > len(old.shape):  # a new last axis holds the two parts of each number
        return (*(2 * stride for stride in old.strides), 1)
    if len(shape) < len(old.shape):
        return old.strides[:-1]
    if shape == old.shape:
        return old.strides
    return (*(stride * shape[-1] for stride in old.strides[:-1]), old.shape[-1])


def _operands(op: Operation) -> Sequence[Value]:
    return [value for value in op.operands if value is not None]


def _shared_back(op: Operation, base: Value, new: Value) -> Value:
    return _with_data(base, new) if detaches(op) else new


for _op in (pd.reshape, pd.view_shape, pd.flatten, pd.squeeze, pd.unsqueeze):
    VIEW_RULES[_op] = ViewRule(_reshaped_strides, lambda op, base, new: reshape_like(new, base))
for _op in (pd.slice, pd.strided_slice):
    VIEW_RULES[_op] = ViewRule(_sliced_strides, _sliced_back)
VIEW_RULES[pd.transpose] = ViewRule(_transposed_strides, _transposed_back)
VIEW_RULES[pd.diagonal] = ViewRule(_diagonal_strides, _by_places)
VIEW_RULES[pd.as_strided] = ViewRule(_given_strides, _by_places)
VIEW_RULES[pd.share_data] = ViewRule(lambda op, old, shape: old.strides, _shared_back)
for _op, _back in {
    pd.view_dtype: lambda op, base, new: pd.view_dtype(new, dtype=base.dtype),
    pd.as_real: lambda op, base, new: pd.as_complex(new),
    pd.as_complex: lambda op, base, new: pd.as_real(new),
    pd.real: lambda op, base, new: pd.complex(new, pd.imag(base)),
    pd.imag: lambda op, base, new: pd.complex(pd.real(base), new),
}.items():
    VIEW_RULES[_op] = ViewRule(_rescaled_strides, _back)
