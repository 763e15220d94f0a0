"""Repeating the elements of a tensor, and rotating them."""

from functools import reduce

import numpy as np

from irtool.dialects import pd
from irtool.dialects.pd_op.support.arranging import other_axes, raveled
from irtool.dialects.pd_op.support.formulas import (
    Size,
    at_least,
    cast,
    counted,
    filled,
    full_like,
    reshape_like,
    resized,
    size,
    sizes,
    sum_like,
)
from irtool.dialects.pd_op.support.indices import counting, entries
from irtool.ir import (
    ANY,
    INDEX,
    NUMERIC,
    Array,
    Dims,
    DType,
    Int64,
    Int64s,
    Ints,
    KnownInts,
    Shape,
    Shapes,
    TensorType,
    Type,
    Unused,
    Value,
    Values,
    composite,
    derived_gradient,
    double_gradient,
    formula,
    given,
    gradient,
    normal_axis,
    pinned,
    primitive,
    real,
    require,
    sample,
    unify,
    with_size,
)
from irtool.ir.core.types import COMPLEX
from irtool.ir.ops.shapes import may_ascend
from irtool.ir.ops.size_rules import size_rule


@primitive(
    linear="x",
    moves=True,
    samples=[
        sample(real(2, 3), [2, 1, 2]),
        sample(real(2, 2), pinned(given([3]))),
        sample(real(2), [0]),
        sample(real(), []),
    ],
)
def tile(x: Array, repeat_times: Ints = ()) -> Array:
    """Copies of x side by side. The counts belong to the last axes."""
    return np.tile(x, repeat_times)


@size_rule(tile)
def _tile_type(x: TensorType, repeat_times: Dims) -> Type:
    require(
        all(may_ascend(0, n) for n in repeat_times), f"{list(repeat_times)} has a negative count"
    )
    extra = len(repeat_times) - x.ndim
    pairs = zip((1,) * extra + x.shape, (1,) * -extra + repeat_times)
    return x.like(n * times for n, times in pairs)


def _copied(x: Value, axis: int, times: Size, place: int) -> Value:
    """An axis made so many times as long, by copies along a new axis at `place`, beside it."""
    shape = sizes(x)
    copies = pd.expand(pd.unsqueeze(x, [place]), [*shape[:place], times, *shape[place:]])
    is_none = isinstance(times, int) and times == 0
    return pd.reshape(copies, resized(x, axis, 0 if is_none else shape[axis] * times))


@formula(tile)
def _tile_formula(x: Value, repeat_times: Value) -> Value:
    counts = entries(repeat_times)
    if len(counts) > x.ndim:
        x = pd.unsqueeze(x, range(len(counts) - x.ndim))
    for axis, times in enumerate(counts, x.ndim - len(counts)):
        if isinstance(times, Value) or times != 1:
            x = _copied(x, axis, times, axis)
    return x


@gradient(tile, "x")
def _tile_gradient(x: Shape, out_grad: Value, repeat_times: Value) -> Value:
    counts = entries(repeat_times)
    extra = len(counts) - x.ndim
    shape: list[Size] = []
    copies = []
    for n, times in zip([*[1] * extra, *sizes(x)], [*[1] * -extra, *counts]):
        if isinstance(times, Value) or times != 1:
            copies.append(len(shape))
            shape.append(times)
        shape.append(n)
    summed = pd.sum(pd.reshape(out_grad, shape), copies) if copies else out_grad
    return reshape_like(summed, x) if extra > 0 else summed


double_gradient(tile, "grad_x_grad repeat_times -> grad_out")


def _repeated(x: TensorType, axis: int, length: int, output_size: int) -> Type:
    require(output_size >= -1, f"output_size is {output_size}")
    (length,) = unify([length], [output_size], "the repeated size and output_size")
    return x.like(with_size(x.shape, axis, length))


@primitive(
    linear="x",
    moves=True,
    samples=[
        sample(real(2, 3), repeats=2, axis=-1),
        sample(real(2, 1), repeats=3, axis=0, output_size=6),
    ],
)
def repeat_interleave(x: Array, *, repeats: int, axis: int, output_size: Int64 = -1) -> Array:
    """Each slice along an axis, several times in a row."""
    return x.repeat(repeats, axis)


@size_rule(repeat_interleave)
def _repeat_interleave_type(x: TensorType, *, repeats: int, axis: int, output_size: int) -> Type:
    require(x.ndim and repeats > 0, "x must have an axis, and repeats must be positive")
    axis = normal_axis(axis, x.ndim)
    return _repeated(x, axis, x.shape[axis] * repeats, output_size)


def _with_output_size(x: Value, axis: int, output_size: int) -> Value:
    return x if output_size == -1 else pd.reshape(x, resized(x, axis, output_size))


@formula(repeat_interleave)
def _repeat_interleave_formula(x: Value, *, repeats: int, axis: int, output_size: int) -> Value:
    return _with_output_size(_copied(x, axis, repeats, axis % x.ndim + 1), axis, output_size)


@gradient(repeat_interleave, "x")
def _repeat_interleave_gradient(x: Shape, out_grad: Value, *, repeats: int, axis: int) -> Value:
    shape, place = sizes(x), axis % x.ndim + 1
    return pd.sum(pd.reshape(out_grad, [*shape[:place], repeats, *shape[place:]]), [place])


double_gradient(repeat_interleave, "grad_x_grad -> grad_out", without="output_size")


@primitive(
    linear="x",
    moves=True,
    dtypes={"repeats": INDEX},
    samples=[
        sample(real(2, 3), given([2, 0, 1]), axis=-1),
        sample(real(2), given([1, 2]), axis=0, output_size=3),
    ],
)
def repeat_interleave_with_tensor_index(
    x: Array, repeats: Array, *, axis: int, output_size: Int64 = -1
) -> Array:
    """`repeat_interleave`, with a count for each slice."""
    require(repeats.min(initial=0) >= 0, f"the count {repeats.min(initial=0)} is negative")
    return x.repeat(repeats, axis)


@size_rule(repeat_interleave_with_tensor_index)
def _repeat_interleave_with_tensor_index_type(
    x: TensorType, repeats: TensorType, *, axis: int, output_size: int
) -> Type:
    require(x.ndim, "a tensor of rank 0 has no slices")
    axis = normal_axis(axis, x.ndim)
    unify([x.shape[axis]], repeats.shape, "the size of the axis and the shape of the counts")
    return _repeated(x, axis, -1, output_size)


@formula(repeat_interleave_with_tensor_index)
def _repeat_each_formula(x: Value, repeats: Value, *, axis: int, output_size: int) -> Value:
    """The source of a slice of the result is the number of runs that have ended before it."""
    counts = cast(repeats, DType.int64)
    total = pd.sum(counts)
    ends = pd.where(counts < 0, total + 1, pd.cumsum(counts, 0))  # a negative count must fail
    ended = pd.index_add(filled([total + 1], 0, DType.int64), ends, full_like(ends, 1))
    sources = pd.slice(pd.cumsum(ended, 0), [0], [total], axes=[0])
    return _with_output_size(pd.gather(x, sources, axis), axis, output_size)


@gradient(repeat_interleave_with_tensor_index, "x")
def _repeat_interleave_with_tensor_index_gradient(
    x: Shape, repeats: Value, out_grad: Value, *, axis: int
) -> Value:
    sources = repeat_interleave_with_tensor_index(counting(size(x, axis)), repeats, axis=0)
    return pd.index_add(full_like(x, 0), sources, out_grad, axis=axis)


double_gradient(repeat_interleave_with_tensor_index, "repeats grad_x_grad -> grad_out")


@primitive(
    like="x",
    linear="x",
    moves=True,
    samples=[
        sample(real(2, 3), [1, -4], axis=[0, -1]),
        sample(real(2, 3), pinned(given([2]))),
        sample(real(0), [1], axis=[0]),
    ],
)
def roll(x: Array, shifts: Ints = (), *, axis: Int64s = ()) -> Array:
    """Rotate the elements along some axes, or those of the flattened x if none is listed."""
    return np.roll(x, shifts, axis or None) if x.ndim else x


@size_rule(roll)
def _roll_type(x: TensorType, shifts: KnownInts, *, axis: Dims) -> Type:
    require(len(shifts) == max(len(axis), 1), "there must be one shift for each axis")
    for along in axis:
        normal_axis(along, x.ndim)
    return x


@formula(roll)
def _roll_formula(x: Value, shifts: Value, *, axis: Dims) -> Value:
    if not x.ndim:
        return x
    rolled = x if axis else raveled(x)
    for along, shift in zip(axis or (0,), entries(counted(shifts, max(len(axis), 1)))):
        length = size(rolled, along)
        cut = length - shift % at_least(length, 1)
        head = pd.slice(rolled, [0], [cut], axes=[along])
        tail = pd.slice(rolled, [cut], [length], axes=[along])
        rolled = pd.concat([tail, head], along)
    return reshape_like(rolled, x)


@gradient(roll, "x")
def _roll_gradient(x: Unused, out_grad: Value, shifts: Value, *, axis: Dims) -> Value:
    amounts = entries(counted(shifts, max(len(axis), 1)))
    return roll(out_grad, [-shift for shift in amounts], axis=axis)


@composite(linear="input", dtypes={"input": ANY}, samples=[sample([real(2, 1), real(3), real()])])
def broadcast_tensors(input: Values) -> list[Value]:
    """Each tensor, in the shape to which they all broadcast."""
    require(input, "there is nothing to broadcast")
    common = reduce(pd.logical_or, [full_like(x, 0, DType.bool) for x in input])
    return [pd.expand_as(x, common, target_shape=common.shape) for x in input]


@gradient(broadcast_tensors, "input")
def _broadcast_tensors_gradient(input: Shapes, out_grad: Values) -> list[Value]:
    return [sum_like(g, x) for g, x in zip(out_grad, input)]


@composite(linear="inputs", dtypes={"inputs": ANY}, samples=[sample([real(2), real(), real(3)])])
def meshgrid(inputs: Values) -> list[Value]:
    """A grid with an axis for each list, and for each list the grid's coordinates along
    its axis.
    """
    require(inputs and all(x.ndim <= 1 for x in inputs), "there must be tensors, of rank 0 or 1")
    shape = [size(x, 0) if x.ndim else 1 for x in inputs]
    lines = [
        [n if other == axis else 1 for other, n in enumerate(shape)] for axis in range(len(shape))
    ]
    return [pd.expand(pd.reshape(x, line), shape) for x, line in zip(inputs, lines)]


@gradient(meshgrid, "inputs")
def _meshgrid_gradient(inputs: Shapes, out_grad: Values) -> list[Value]:
    others = [other_axes(len(inputs), [axis]) for axis in range(len(inputs))]
    return [
        reshape_like(pd.sum(g, axes) if axes else g, x)
        for x, g, axes in zip(inputs, out_grad, others)
    ]


@composite(
    dtypes={"x y": NUMERIC | COMPLEX},
    samples=[sample(real(2, 3), real(2, 1)), sample(real(2), real(2, 2))],
)
def kron(x: Value, y: Value) -> Value:
    """The Kronecker product: a copy of y for each element of x, times that element."""
    pairs = list(zip([*[1] * (y.ndim - x.ndim), *sizes(x)], [*[1] * (x.ndim - y.ndim), *sizes(y)]))
    outer = pd.reshape(x, [k for m, _ in pairs for k in (m, 1)])
    inner = pd.reshape(y, [k for _, n in pairs for k in (1, n)])
    return pd.reshape(outer * inner, [m * n for m, n in pairs])


derived_gradient(kron, "x y out_grad -> x y")
