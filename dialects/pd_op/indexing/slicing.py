"""Reading and writing strided windows of a tensor. The two are each other's adjoint."""

import builtins
from collections.abc import Sequence
from typing import Any

import numpy as np

from irtool.dialects import pd
from irtool.dialects.builtin import unpack
from irtool.dialects.pd_op.shape.creation import Numbers
from irtool.dialects.pd_op.support.addressing import put_slices
from irtool.dialects.pd_op.support.arranging import TO_THE_END, raveled
from irtool.dialects.pd_op.support.formulas import (
    Size,
    cast,
    counted,
    full_like,
    size,
    sizes,
    sum_like,
)
from irtool.dialects.pd_op.support.indices import counting, entries
from irtool.ir import (
    ANY,
    Array,
    Dims,
    DType,
    Int32s,
    Int64s,
    Ints,
    IntsValue,
    KnownInts,
    NotStaticError,
    Operation,
    Shape,
    TensorType,
    Type,
    Value,
    VecType,
    composite,
    double_gradient,
    formula,
    gradient,
    known_ints,
    normal_axes,
    primitive,
    real,
    require,
    require_broadcasts,
    sample,
    writeable,
)
from irtool.ir.analysis.axes import AXIS_RULES, AxisMap, along
from irtool.ir.analysis.flops import FLOP_RULES, no_arithmetic
from irtool.ir.core.sizes import maximum, minimum, value_range
from irtool.ir.ops.shapes import all_numbers, may_equal
from irtool.ir.ops.size_rules import size_rule


def _window(ndim: int, axes: Dims, starts: Dims, ends: Dims, steps: Dims) -> tuple[Any, ...]:
    window = [builtins.slice(None)] * ndim
    for axis, *bounds in zip(axes, starts, ends, steps):
        window[axis] = builtins.slice(*bounds)
    return (*window, ...)


def _window_shape(
    shape: Dims, axes: Dims, starts: KnownInts, ends: KnownInts, steps: KnownInts
) -> Dims:
    require(
        len(axes) == len(starts) == len(ends) == len(steps),
        "there must be a start and an end for each axis",
    )
    require(0 not in steps, "a step is 0")
    require(shape or not axes, "a tensor of rank 0 has no axes")
    sizes = list(shape)
    for axis, start, end, step in zip(normal_axes(axes, len(shape)), starts, ends, steps):
        sizes[axis] = _window_length(sizes[axis], start, end, step)
    return tuple(sizes)


def _window_length(length: int, start: Any, end: Any, step: Any) -> int:
    """len(range(length)[start:end:step]); or -1 if the signs of these are not known."""
    if all_numbers([length, start, end, step]):
        return len(range(length)[start:end:step])
    try:
        if step < 0:  # mirror the axis
            start, end, step = -1 - start, -1 - end, -step
        if end < 0:
            end += length
        else:
            end = length if value_range(end)[0] >= TO_THE_END else minimum(end, length)
        if start >= 0:
            span = end - start
        elif value_range(start)[1] <= -TO_THE_END:
            span = end
        else:
            span = minimum(end - start - length, end)
    except NotStaticError:
        return -1
    count: int = (maximum(span, 0) + step - 1) // step
    return count


def _decreased(shape: Dims, axes: Dims) -> Dims:
    dropped = normal_axes(axes, len(shape))
    for axis in dropped:
        require(
            may_equal(shape[axis], 1),
            f"the index on axis {axis} is out of range: it selects {shape[axis]} elements",
        )
    return tuple(n for axis, n in enumerate(shape) if axis not in dropped)


@primitive(
    linear="input",
    moves=True,
    samples=[
        sample(real(3, 4), [1, -3], [9, -1], axes=[0, 1]),
        sample(real(3, 4), [-2], [-1], axes=[1], decrease_axis=[1]),
        sample(real(3), [2], [1], axes=[0]),
    ],
)
def slice(
    input: Array,
    starts: Ints,
    ends: Ints,
    *,
    axes: Int64s,
    infer_flags: Int64s = (),
    decrease_axis: Int64s = (),
) -> Array:
    """input[start:end] along some axes.

    Those in `decrease_axis` have one element, and are dropped.
    """
    ends = _indexed_ends(axes, starts, ends, decrease_axis)
    window: Array = input[_window(input.ndim, axes, starts, ends, (1,) * len(axes))]
    return window.reshape(_decreased(window.shape, decrease_axis)) if decrease_axis else window


def _indexed_ends(axes: Dims, starts: KnownInts, ends: KnownInts, decreased: Dims) -> Any:
    """x[i] is written i : i + 1, so the last element comes as -1 : 0."""
    last = [
        axis in decreased and (start, end) == (-1, 0)
        for axis, start, end in zip(axes, starts, ends)
    ]
    return tuple(2**62 if is_last else end for is_last, end in zip(last, ends)) + ends[len(last) :]


@size_rule(slice)
def _slice_type(
    input: TensorType, starts: KnownInts, ends: KnownInts, *, axes: Dims, decrease_axis: Dims
) -> Type:
    ends = _indexed_ends(axes, starts, ends, decrease_axis)
    window = _window_shape(input.shape, axes, starts, ends, (1,) * len(axes))
    return input.like(_decreased(window, decrease_axis))


@formula(slice)
def _slice_formula(
    input: Value, starts: Value, ends: Value, *, axes: Dims, decrease_axis: Dims
) -> Value:
    if not axes:
        return input
    starts, ends = counted(starts, len(axes)), counted(ends, len(axes))
    if decrease_axis:
        ends = _runtime_indexed_ends(axes, starts, ends, decrease_axis)
    window = strided_slice(input, starts, ends, [1] * len(axes), axes=axes)
    return pd.squeeze(window, decrease_axis) if decrease_axis else window


@gradient(slice, "input")
def _slice_gradient(
    input: Shape, out_grad: Value, starts: Value, ends: Value, *, axes: Dims, decrease_axis: Dims
) -> Value:
    zeros, starts, ends = full_like(input, 0), counted(starts, len(axes)), counted(ends, len(axes))
    if decrease_axis:  # Paddle's `set_value` reads -1 : 0 as empty
        ends = _runtime_indexed_ends(axes, starts, ends, decrease_axis)
    return pd.set_value_with_tensor(
        zeros, out_grad, starts, ends, [1] * len(axes), axes=axes, decrease_axes=decrease_axis
    )


double_gradient(slice, "grad_input_grad starts ends -> grad_out")


@primitive(
    linear="x",
    moves=True,
    samples=[
        sample(real(3, 5), [0, -1], [3, -9], [2, -2], axes=[0, 1]),
        sample(real(4), [3], [0], [-1], axes=[0]),
    ],
)
def strided_slice(x: Array, starts: Ints, ends: Ints, strides: Ints, *, axes: Int32s) -> Any:
    """x[start:end:stride] along some axes."""
    return x[_window(x.ndim, axes, starts, ends, strides)]


@size_rule(strided_slice)
def _strided_slice_type(
    x: TensorType, starts: KnownInts, ends: KnownInts, strides: KnownInts, *, axes: Dims
) -> Type:
    return x.like(_window_shape(x.shape, axes, starts, ends, strides))


@gradient(strided_slice, "x")
def _strided_slice_gradient(
    x: Shape, out_grad: Value, starts: Value, ends: Value, strides: Value, *, axes: Dims
) -> Value:
    bounds = [counted(ints, len(axes)) for ints in (starts, ends, strides)]
    return pd.set_value_with_tensor(full_like(x, 0), out_grad, *bounds, axes=axes)


def _assigned_shape(window: Sequence[Size], decrease_axes: Dims, none_axes: Dims) -> list[Any]:
    """The shape of x[index]. The axes in `none_axes` are the places of None in the index."""
    lengths: list[Any] = [None if axis in decrease_axes else n for axis, n in enumerate(window)]
    for axis in sorted(none_axes):
        lengths.insert(axis, 1)
    return [n for n in lengths if n is not None]


def _without_leading_ones(shape: Dims, ndim: int) -> Dims:
    extra = max(len(shape) - ndim, 0)
    return shape[extra:] if all(may_equal(n, 1) for n in shape[:extra]) else shape


_WINDOWS = [
    ((3, 4), (2, 2), [[0, 3], [2, 0], [1, -2]], {"axes": [0, 1]}),
    ((3, 4), (1,), [[1], [2], [1]], {"axes": [1], "decrease_axes": [1]}),
    ((3, 2), (1, 2, 1, 2), [[1], [3], [1]], {"axes": [0], "none_axes": [1]}),
]


@primitive(
    like="x",
    linear="x values",
    dtypes={"x values": ANY},
    inplace=True,
    samples=[
        sample(real(*x), real(*values), *bounds, **named) for x, values, bounds, named in _WINDOWS
    ],
)
def set_value_with_tensor(
    x: Array,
    values: Array,
    starts: Ints,
    ends: Ints,
    steps: Ints,
    *,
    axes: Int64s,
    decrease_axes: Int64s = (),
    none_axes: Int64s = (),
) -> Array:
    """x, after x[start:end:step] = values."""
    result = writeable(x)
    ends = _indexed_ends(axes, starts, ends, decrease_axes)
    window = result[_window(x.ndim, axes, starts, ends, steps)]
    shape = _assigned_shape(window.shape, decrease_axes, none_axes)
    values = values.reshape(_without_leading_ones(values.shape, len(shape)))
    window[...] = np.broadcast_to(values, shape).reshape(window.shape)
    return result


@size_rule(set_value_with_tensor)
def _set_value_with_tensor_type(
    x: TensorType,
    values: TensorType,
    starts: KnownInts,
    ends: KnownInts,
    steps: KnownInts,
    **named: Dims,
) -> Type:
    axes, decrease_axes = named["axes"], named["decrease_axes"]
    ends = _indexed_ends(axes, starts, ends, decrease_axes)
    window = _window_shape(x.shape, axes, starts, ends, steps)
    _decreased(window, decrease_axes)  # each index must select one element
    shape = tuple(_assigned_shape(window, decrease_axes, named["none_axes"]))
    require_broadcasts(_without_leading_ones(values.shape, len(shape)), shape, "the value")
    return x


@formula(set_value_with_tensor)
def _set_value_formula(
    x: Value, values: Value, starts: Value, ends: Value, steps: Value, **named: Dims
) -> Value:
    """Cut the window out axis by axis, and put the values back in the opposite order."""
    axes, decrease_axes, none_axes = named["axes"], named["decrease_axes"], named["none_axes"]
    starts, ends, steps = (counted(ints, len(axes)) for ints in (starts, ends, steps))
    if decrease_axes:
        ends = _runtime_indexed_ends(axes, starts, ends, decrease_axes)
    window, cuts = x, []
    for axis, *bounds in zip(axes, entries(starts), entries(ends), entries(steps)):
        listed = [[bound] for bound in bounds]
        cuts.append((window, strided_slice(counting(size(x, axis)), *listed, axes=[0]), axis))
        window = strided_slice(window, *listed, axes=[axis])
    shape = _assigned_shape(sizes(window), decrease_axes, none_axes)
    stretched = pd.expand(values, [1] * (values.ndim - len(shape)) + shape)
    result = pd.reshape(stretched, sizes(window))
    for outer, index, axis in reversed(cuts):
        result = put_slices(outer, index, result, axis, "assign")
    return result


@gradient(set_value_with_tensor, "x values")
def _set_value_with_tensor_gradient(
    values: Shape, out_grad: Value, starts: Value, ends: Value, steps: Value, **named: Dims
) -> tuple[Value, Value]:
    axes, decrease_axes, none_axes = named["axes"], named["decrease_axes"], named["none_axes"]
    starts, ends, steps = (counted(ints, len(axes)) for ints in (starts, ends, steps))
    cleared = set_value_with_tensor(out_grad, 0, starts, ends, steps, **named)
    if decrease_axes:
        ends = _runtime_indexed_ends(axes, starts, ends, decrease_axes)
    window = strided_slice(out_grad, starts, ends, steps, axes=axes) if axes else out_grad
    if none_axes:
        window = pd.unsqueeze(window, sorted(none_axes))
    if decrease_axes:
        places = [place for place in range(window.ndim) if place not in none_axes]
        window = pd.squeeze(window, [places[axis] for axis in decrease_axes])
    if values.ndim > window.ndim:
        window = pd.unsqueeze(window, range(values.ndim - window.ndim))
    return cleared, sum_like(window, values)


def _as_tensor(ints: Value) -> Value:
    if not isinstance(ints.type, VecType):
        return ints
    return pd.concat([cast(raveled(part), DType.int64) for part in unpack(ints)])


def _runtime_indexed_ends(axes: Dims, starts: Value, ends: Value, decreased: Dims) -> Value:
    known = known_ints(starts), known_ints(ends)
    if None not in known[0] + known[1]:
        return pd.full_int_array(value=_indexed_ends(axes, *known, decreased))
    indexed = pd.assign_value(
        shape=[len(axes)], dtype=DType.bool, values=[axis in decreased for axis in axes]
    )
    starts, ends = _as_tensor(starts), _as_tensor(ends)
    return pd.where(indexed & pd.equal(starts, -1) & pd.equal(ends, 0), TO_THE_END, ends)


@composite(
    like="x",
    inplace=True,
    samples=[
        sample(real(*x), *bounds, shape=[1], values=[1.5], **named)
        for x, _, bounds, named in _WINDOWS
    ],
)
def set_value(
    x: Value,
    starts: IntsValue,
    ends: IntsValue,
    steps: IntsValue,
    *,
    axes: Int64s,
    decrease_axes: Int64s = (),
    none_axes: Int64s = (),
    shape: Int64s,
    values: Numbers,
) -> Value:
    """x, after x[start:end:step] = a constant."""
    starts, ends, steps = (counted(ints, len(axes)) for ints in (starts, ends, steps))
    assigned = pd.assign_value(shape=shape, dtype=x.dtype, values=values)
    return set_value_with_tensor(
        x,
        assigned,
        starts,
        ends,
        steps,
        axes=axes,
        decrease_axes=decrease_axes,
        none_axes=none_axes,
    )


@AXIS_RULES.define(strided_slice)
def _strided_slice_axes(x: Value, axes: Dims, op: Operation) -> AxisMap:
    axes = normal_axes(axes, x.ndim)
    return along(op, axes, axes=axes)


FLOP_RULES.define(set_value_with_tensor)(no_arithmetic)
