"""Ops that give the same elements another shape or order, or repeat them by broadcasting."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from irtool.dialects import pd
from irtool.dialects.pd_op.support.formulas import (
    cast,
    count,
    equal_sizes,
    expand_like,
    reshape_like,
    select,
    shape_of,
    size,
    sizes,
    sum_like,
)
from irtool.dialects.pd_op.support.indices import entries
from irtool.dialects.pd_op.support.reshapes import reshaped
from irtool.ir import (
    INDEX,
    NUMERIC,
    REAL,
    Array,
    ArrayShape,
    Dims,
    DType,
    Int32s,
    Int64s,
    Ints,
    KnownInts,
    OpDef,
    Operation,
    Shape,
    TensorType,
    Type,
    Unused,
    Value,
    double_gradient,
    formula,
    gradient,
    in_place,
    known_ints,
    normal_axes,
    normal_axis,
    pinned,
    primitive,
    product,
    real,
    require,
    require_broadcasts,
    sample,
    vjp_rule,
)
from irtool.ir.analysis.axes import (
    AXIS_RULES,
    WHOLE,
    AxisMap,
    broadcast_labels,
    compared_shapes,
    own_labels,
)
from irtool.ir.analysis.flops import FLOP_RULES, NamedShapes
from irtool.ir.core.opdef import Function
from irtool.ir.core.sizes import is_symbolic, value_range
from irtool.ir.core.types import COMPLEX
from irtool.ir.ops.precision import widened
from irtool.ir.ops.samples import Sample
from irtool.ir.ops.shapes import all_numbers, may_equal
from irtool.ir.ops.size_rules import size_rule

_reshaped_numbers = lru_cache(4096)(reshaped)


def _squeezed(shape: Dims, axis: KnownInts) -> Dims:
    """As in Paddle's types, an unknown size goes if it is listed, and stays if none is."""
    if not axis:
        return tuple(n for n in shape if n != 1)
    axes = {normal_axis(a, len(shape)) for a in axis}
    return tuple(n for a, n in enumerate(shape) if a not in axes or not (n == 1 or is_symbolic(n)))


def _unsqueezed(shape: Dims, axis: KnownInts) -> Dims:
    if not all_numbers(axis):
        return (-1,) * (len(shape) + len(axis))
    sizes = list(shape)
    for position in axis:
        sizes.insert(normal_axis(position, len(sizes) + 1), 1)
    return tuple(sizes)


def _flattened(shape: Dims, start_axis: int, stop_axis: int) -> Dims:
    start, stop = normal_axis(start_axis, len(shape)), normal_axis(stop_axis, len(shape))
    require(start <= stop, f"start_axis {start_axis} comes after stop_axis {stop_axis}")
    return (*shape[:start], product(shape[start : stop + 1]), *shape[stop + 1 :])


def _view(*samples: Sample) -> Callable[[Function], OpDef]:
    def define(function: Function) -> OpDef:
        definition = primitive(function, linear="x", moves=True, samples=samples)
        in_place(definition, reshapes=True)
        return definition

    return define


@_view(
    sample(real(2, 3), [3, 2]),
    sample(real(2, 3, 2), [0, -1]),
    sample(real(1), []),
    sample(real(0, 2), [2, 0]),
)
def reshape(x: Array, shape: Ints) -> Array:
    """The same elements in another shape. One size may be -1, and 0 copies the size of x."""
    return x.reshape(_reshaped_numbers(x.shape, shape))


@_view(
    sample(real(2, 1, 3), [-2]), sample(pinned(real(1, 2, 1)), []), sample(pinned(real(2, 1)), [0])
)
def squeeze(x: Array, axis: Ints = ()) -> Array:
    """Drop those of the listed axes that have size 1; or all that have, if none is listed."""
    return x.reshape(_squeezed(x.shape, axis))


@_view(sample(real(2, 3), [0, -1]), sample(real(), [0]))
def unsqueeze(x: Array, axis: Ints = ()) -> Array:
    """Insert axes of size 1, one after the other."""
    return x.reshape(_unsqueezed(x.shape, axis))


@_view(sample(real(2, 3, 2), start_axis=1, stop_axis=-1), sample(real(), start_axis=0, stop_axis=0))
def flatten(x: Array, *, start_axis: int = 1, stop_axis: int = 1) -> Array:
    """Merge a run of axes."""
    return x.reshape(_flattened(x.shape, start_axis, stop_axis))


size_rule(reshape)(lambda x, shape: x.like(reshaped(x.shape, shape)))
size_rule(squeeze)(lambda x, axis: x.like(_squeezed(x.shape, axis)))
size_rule(unsqueeze)(lambda x, axis: x.like(_unsqueezed(x.shape, axis)))
size_rule(flatten)(
    lambda x, *, start_axis, stop_axis: x.like(_flattened(x.shape, start_axis, stop_axis))
)


@formula(squeeze)
def _squeeze_formula(x: Value, axis: Value) -> Value:
    listed = {normal_axis(along, x.ndim) for along in known_ints(axis)}

    def is_dropped(along: int) -> bool:
        return along in listed and x.shape[along] in (1, -1) if listed else x.shape[along] == 1

    return reshape(x, [size(x, along) for along in range(x.ndim) if not is_dropped(along)])


@formula(unsqueeze)
def _unsqueeze_formula(x: Value, axis: Value) -> Value:
    shape = sizes(x)
    for position in entries(axis):
        place = position % (len(shape) + 1)
        pairs = enumerate(zip([*shape, 1], [1, *shape]))
        shape = [select(i < place, n, select(i > place, m, 1)) for i, (n, m) in pairs]
    return reshape(x, shape)


@formula(flatten)
def _flatten_formula(x: Value, *, start_axis: int, stop_axis: int) -> Value:
    start, stop = normal_axis(start_axis, x.ndim), normal_axis(stop_axis, x.ndim)
    merged = count(x, range(x.ndim)[start : stop + 1])
    return reshape(x, [*sizes(x)[:start], merged, *sizes(x)[stop + 1 :]])


def _reshape_back(x: Shape, out_grad: Value) -> Value:
    return reshape_like(out_grad, x)


def _reshape_back_by_axis(x: Shape, out_grad: Value, axis: Unused) -> Value:
    return reshape_like(out_grad, x)


gradient(reshape, "x")(_reshape_back)
gradient(flatten, "x", without="start_axis stop_axis")(_reshape_back)
double_gradient(reshape, "grad_out grad_x_grad -> grad_out")
for _op in (squeeze, unsqueeze):
    gradient(_op, "x")(_reshape_back_by_axis)
    double_gradient(_op, "grad_x_grad axis -> grad_out")


@_view(
    sample(real(2, 3, 4), perm=[1, 2, 0]), sample(real(2, 3), perm=[-1, 0]), sample(real(), perm=[])
)
def transpose(x: Array, *, perm: Int32s) -> Array:
    """Axis i of the result is axis perm[i] of x."""
    return x.transpose(perm)


@size_rule(transpose)
def _transpose_type(x: TensorType, *, perm: Dims) -> Type:
    require(len(perm) == x.ndim, f"perm {list(perm)} does not suit rank {x.ndim}")
    return x.like(x.shape[axis] for axis in normal_axes(perm, x.ndim))


@gradient(transpose, "x")
def _transpose_gradient(out_grad: Value, *, perm: Dims) -> Value:
    return pd.transpose(out_grad, perm=np.argsort(normal_axes(perm, len(perm))))


double_gradient(transpose, "grad_x_grad -> grad_out")


@primitive(
    like="x",
    linear="x",
    moves=True,
    samples=[sample(real(2, 3), axis=[0, -1]), sample(real(3), axis=[])],
)
def flip(x: Array, *, axis: Int32s) -> Array:
    """Reverse the order along some axes."""
    return np.flip(x, axis) if x.ndim else x


@size_rule(flip)
def _flip_type(x: TensorType, *, axis: Dims) -> Type:
    normal_axes(axis, x.ndim)
    return x


@formula(flip)
def _flip_formula(x: Value, *, axis: Dims) -> Value:
    if not (x.ndim and axis):
        return x
    backwards, past_the_start = [-1] * len(axis), [-(2**62)] * len(axis)
    return pd.strided_slice(x, backwards, past_the_start, backwards, axes=axis)


vjp_rule(flip, "x")(lambda out_grad, *, axis: flip(out_grad, axis=axis))


def _expanded(shape: Dims, target: Dims) -> Dims:
    added = len(target) - len(shape)
    fits = added >= 0 and -1 not in target[:added]
    require(fits, f"{list(shape)} cannot be expanded to {list(target)}")
    sizes = tuple(map(_expanded_size, (1,) * added + shape, target))
    require_broadcasts(shape, sizes, "x")
    return sizes


def _expanded_size(size: int, wish: int) -> int:
    """A wish of -1 keeps the size, and only a size of 1 can change."""
    if wish == -1 or (is_symbolic(wish) and not may_equal(size, 1)):
        return size
    return -1 if is_symbolic(wish) and value_range(wish)[0] < 0 else wish


@primitive(
    linear="x",
    moves=True,
    samples=[sample(real(3, 1), [2, -1, 2]), sample(real(), [2]), sample(real(1), [0])],
)
def expand(x: Array, shape: Ints = ()) -> Array:
    """Broadcast x to a shape, in which -1 keeps a size."""
    return np.broadcast_to(x, _expanded(x.shape, shape))


@size_rule(expand)
def _expand_type(x: TensorType, shape: Dims) -> Type:
    return x.like(_expanded((-1,) * len(shape) if x.dims is None else x.dims, shape))


@gradient(expand, "x")
def _expand_gradient(x: Shape, out_grad: Value, shape: Unused) -> Value:
    return sum_like(out_grad, x)


double_gradient(expand, "grad_x_grad shape -> grad_out")


@primitive(
    like="y",
    linear="x",
    moves=True,
    samples=[sample(real(3, 1), real(2, 3, 2)), sample(real(3), None, target_shape=[2, 3])],
)
def expand_as(x: Array, y: ArrayShape | None, *, target_shape: Int64s = ()) -> Array:
    """Broadcast x to the shape of y; without y, to `target_shape`."""
    return np.broadcast_to(x, _expanded(x.shape, target_shape) if y is None else y.shape)


@size_rule(expand_as)
def _expand_as_type(x: TensorType, y: TensorType | None, *, target_shape: Dims) -> Type:
    if y is None:
        return x.like(_expanded(x.shape, target_shape))
    require_broadcasts(x.dims, y.dims, "x")
    return x.like(y.dims)


@formula(expand_as)
def _expand_as_formula(x: Value, y: Value | None, *, target_shape: Dims) -> Value:
    if y is None:
        return expand(x, target_shape)
    if y.tensor.dims is None:  # only broadcasting can give a rank that is not known
        return pd.where(pd.equal(y, y), x, x)
    return expand(x, shape_of(y))


@gradient(expand_as, "x")
def _expand_as_gradient(x: Shape, out_grad: Value) -> Value:
    return sum_like(out_grad, x)


@primitive(
    like="target",
    linear="x",
    dtypes={"x": REAL | COMPLEX},
    samples=[
        sample(real(2, 3, 2), real(3, 1)),
        sample(real(2), real()),
        sample(real(0, 2), real(1, 2)),
    ],
)
def reduce_as(x: Array, target: ArrayShape) -> Any:
    """Sum x down to the shape of `target`: the adjoint of broadcasting."""
    if x.shape == target.shape:
        return x
    padded = (1,) * (x.ndim - target.ndim) + target.shape
    axes = tuple(axis for axis, (m, n) in enumerate(zip(x.shape, padded)) if m != n)
    return (x.sum(axes) if axes else x).reshape(target.shape)


@size_rule(reduce_as)
def _reduce_as_type(x: TensorType, target: TensorType) -> Type:
    require_broadcasts(target.dims, x.dims, "the target")
    return TensorType(target.dims, DType.int64 if x.dtype in (DType.bool, DType.int32) else x.dtype)


@formula(reduce_as)
def _reduce_as_formula(x: Value, target: Value) -> Value:
    """An axis whose target size is not known is cut into terms * size, of which one factor is 1."""
    total = widened(x) if x.dtype not in (DType.bool, DType.int32) else cast(x, DType.int64)
    added = x.ndim - target.ndim
    shape, summed = sizes(x)[:added], list(range(added))
    for length, wish in zip(sizes(x)[added:], sizes(target)):
        if isinstance(wish, Value):
            summed.append(len(shape))
            shape += [select(equal_sizes(length, wish), 1, length), wish]
        else:
            summed += [len(shape)] if wish == 1 else []
            shape.append(length)
    if summed:
        total = pd.sum(total if len(shape) == x.ndim else reshape(total, shape), summed)
    return reshape_like(cast(total, x.dtype) if x.dtype in NUMERIC - INDEX else total, target)


@gradient(reduce_as, "x")
def _reduce_as_gradient(x: Shape, target: Unused, out_grad: Value) -> Value:
    return expand_like(out_grad, x)


@AXIS_RULES.define(expand)
def _expand_axes(x: Value, op: Operation) -> AxisMap:
    labels = broadcast_labels(x.shape, op.result.shape)
    return AxisMap({"x": labels}, [own_labels(op.result)], broadcasts=True, shape_argument="shape")


@AXIS_RULES.define(transpose)
def _transpose_axes(x: Value, perm: Dims) -> AxisMap:
    order = normal_axes(perm, x.ndim)
    return AxisMap({"x": own_labels(x)}, [order], axis_arguments={"perm": order})


@AXIS_RULES.define(reshape)
def _reshape_axes(x: Value, op: Operation) -> AxisMap:
    """Two axes share a label if equally many elements lie ahead of them."""
    before, after = map(_axes_by_elements_ahead, compared_shapes(x, op.result))
    partners = {after[count]: axis for count, axis in before.items() if count in after}
    source = tuple(axis if axis in partners.values() else WHOLE for axis in range(x.ndim))
    target = tuple(partners.get(axis, WHOLE) for axis in range(op.result.ndim))
    return AxisMap({"x": source}, [target], shape_argument="shape")


def _axes_by_elements_ahead(shape: Dims) -> dict[int, int]:
    found, ahead = {}, 1
    for axis, length in enumerate(shape):
        if length in (-1, 0):
            break
        if length != 1:
            found[ahead] = axis
        ahead *= length
    return found


@FLOP_RULES.define(reduce_as)
def _reduce_as_flops(op: Operation, shapes: NamedShapes) -> int:
    return 0 if shapes["x"] == shapes["out"] else math.prod(shapes["x"])
