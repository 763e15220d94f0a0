"""Joining tensors along an axis, and taking them apart again."""

from functools import reduce

import numpy as np

from irtool.dialects import pd
from irtool.dialects.builtin import unpack
from irtool.dialects.pd_op.support.formulas import (
    Size,
    as_scalar,
    as_size,
    counted,
    equal_sizes,
    one_size,
    resized,
    select,
    size,
)
from irtool.dialects.pd_op.support.indices import counting, entries
from irtool.ir import (
    ANY,
    Array,
    Arrays,
    Dims,
    DType,
    Int,
    Ints,
    NotStaticError,
    Operation,
    Shapes,
    TensorType,
    Type,
    Value,
    Values,
    VecType,
    constant_ints,
    double_gradient,
    formula,
    gradient,
    known_ints,
    normal_axis,
    pinned,
    primitive,
    real,
    require,
    sample,
    unify,
    vjp_rule,
    with_size,
)
from irtool.ir.analysis.axes import AXIS_RULES, AxisMap, along, own_labels, without_axes
from irtool.ir.core.limits import MAX_VEC_LENGTH
from irtool.ir.core.sizes import is_symbolic, value_range
from irtool.ir.ops.shapes import agree, divides, may_ascend
from irtool.ir.ops.size_rules import size_rule


def _common(shapes: list[Dims]) -> Dims:
    require(shapes, "there is nothing to join")
    return reduce(lambda a, b: unify(a, b, "the shapes"), shapes)


def _repeated(type: Type, count: int) -> VecType:
    require(
        count <= MAX_VEC_LENGTH,
        f"the result would have {count} parts, and the limit is {MAX_VEC_LENGTH}",
    )
    return VecType([type] * count)


@primitive(
    linear="x",
    moves=True,
    dtypes={"x": ANY},
    samples=[sample([real(2, 3), real(2, 1), real(2, 0)], -1), sample([real(2)], 0)],
)
def concat(x: Arrays, axis: Int = 0) -> Array:
    """Join tensors along an axis that they have."""
    return np.concatenate(x, axis)


@size_rule(concat)
def _concat_type(x: list[TensorType], axis: int | None) -> Type:
    require(
        x and all(part.ndim == x[0].ndim > 0 for part in x),
        "the tensors must have one rank, of 1 or more",
    )
    if axis is None:
        return x[0].like([-1] * x[0].ndim)
    axis = normal_axis(axis, x[0].ndim)
    lengths = [part.shape[axis] for part in x]
    others = _common([with_size(part.shape, axis, -1) for part in x])
    return x[0].like(with_size(others, axis, sum(lengths)))


@gradient(concat, "x")
def _concat_gradient(x: Shapes, out_grad: Value, axis: Value) -> Value:
    (along,) = known_ints(counted(axis, 1))
    position = as_scalar(axis, DType.int64) if along is None else along
    return pd.split(out_grad, [_length_along(part, position) for part in x], axis)


double_gradient(concat, "grad_x_grad axis -> grad_out")


def _sections(total: int, sections: Dims) -> list[int]:
    """One section may be -1, and takes the rest."""
    require(sections and sections.count(-1) <= 1, f"{list(sections)} is not a list of sections")
    given = [n for n in sections if n != -1]
    require(all(may_ascend(0, n) for n in given), f"{list(sections)} has a negative section")
    if any(value_range(n)[0] < 0 for n in given):  # any of these may turn out to be the -1
        return [-1 if value_range(n)[0] < 0 else n for n in sections]
    rest = total - sum(given)
    fits = may_ascend(0, rest) if -1 in sections else agree(total, sum(given))
    require(fits, f"the sections {list(sections)} do not add up to {total}")
    return [rest if n == -1 else n for n in sections]


@primitive(
    linear="x", moves=True, samples=[sample(real(2, 5), [1, -1, 2], 1), sample(real(3), [3, 0], -1)]
)
def split(x: Array, sections: Ints, axis: Int) -> list[Array]:
    """Cut x into parts of the given lengths, of which one may be -1."""
    return np.split(x, np.cumsum(_sections(x.shape[axis], sections))[:-1], axis)


@size_rule(split)
def _split_type(x: TensorType, sections: Dims, axis: int | None) -> Type:
    if axis is None:
        return _repeated(x.like([-1] * x.ndim), len(sections))
    axis = normal_axis(axis, x.ndim)
    return VecType(x.like(with_size(x.shape, axis, n)) for n in _sections(x.shape[axis], sections))


@primitive(linear="x", moves=True, samples=[sample(real(2, 4), -1, num=2)])
def split_with_num(x: Array, axis: Int, *, num: int) -> list[Array]:
    """Cut x into equal parts."""
    return np.split(x, num, axis)


@size_rule(split_with_num)
def _split_with_num_type(x: TensorType, axis: int | None, *, num: int) -> Type:
    axis = normal_axis(axis, x.ndim)
    length = x.shape[axis]
    require(
        num > 0 and divides(num, length),
        f"a size of {length} does not make {num} equal parts",
    )
    return _repeated(x.like(with_size(x.shape, axis, length // num)), num)


def _length_along(x: Value, axis: Size) -> Size:
    return pd.gather(pd.shape64(x), axis) if isinstance(axis, Value) else size(x, axis)


def _parts(x: Value, lengths: list[Size], axis: Size) -> list[Value]:
    """Consecutive slices. If the axis is not known, the other axes are sliced whole."""
    parts = []
    start: Size = 0
    for length in lengths:
        end = start + length
        if isinstance(axis, Value):
            chosen = pd.equal(counting(x.ndim), axis % x.ndim)
            starts = pd.where(chosen, as_size(start), 0)
            ends = pd.where(chosen, as_size(end), pd.shape64(x))
            parts.append(pd.slice(x, starts, ends, axes=range(x.ndim)))
        else:
            part = pd.slice(x, [start], [end], axes=[axis])
            hidden = isinstance(length, int) and part.shape[axis] == -1
            parts.append(pd.expand(part, resized(x, axis, length)) if hidden else part)
        start = end
    return parts


@formula(split)
def _split_formula(x: Value, sections: Value, axis: Value) -> list[Value]:
    along, lengths = one_size(axis), entries(sections)
    rest = _length_along(x, along) - sum(lengths) - 1  # the sum includes the -1
    return _parts(x, [select(equal_sizes(n, -1), rest, n) for n in lengths], along)


@formula(split_with_num)
def _split_with_num_formula(x: Value, axis: Value, *, num: int) -> list[Value]:
    (along,) = constant_ints(counted(axis, 1), "the axis")
    grouped = pd.reshape(x, resized(x, along, num, size(x, along) // num))
    return unpack(pd.unstack(grouped, axis=along % x.ndim, num=num))


for _op in (split, split_with_num):
    vjp_rule(_op, "x")(lambda axis, out_grad: concat(out_grad, axis))


@primitive(
    linear="x",
    moves=True,
    dtypes={"x": ANY},
    samples=[sample([real(2, 3)] * 2, axis=-1), sample([real()] * 3)],
)
def stack(x: Arrays, *, axis: int = 0) -> Array:
    """Join tensors of one shape along a new axis."""
    return np.stack(x, axis)


@size_rule(stack)
def _stack_type(x: list[TensorType], *, axis: int) -> Type:
    shape = _common([part.shape for part in x])
    axis = normal_axis(axis, len(shape) + 1)
    return x[0].like((*shape[:axis], len(x), *shape[axis:]))


@formula(stack)
def _stack_formula(x: Values, *, axis: int) -> Value:
    return concat([pd.unsqueeze(part, [axis]) for part in x], axis)


@gradient(stack, "x")
def _stack_gradient(x: Shapes, out_grad: Value, *, axis: int) -> list[Value]:
    return unpack(pd.unstack(out_grad, axis=axis, num=len(x)))


double_gradient(stack, "grad_x_grad -> grad_out")


def _unstacked(x: TensorType, axis: int, num: int) -> Type:
    require(x.ndim, "a tensor of rank 0 has no parts")
    axis = normal_axis(axis, x.ndim)
    count = num if num > 0 else x.shape[axis]
    if is_symbolic(count):
        raise NotStaticError("the number of parts must be known")
    require(agree(x.shape[axis], count), f"num is {num}, but the axis has size {x.shape[axis]}")
    return _repeated(x.like(with_size(x.shape, axis)), count)


@primitive(
    linear="x", moves=True, samples=[sample(real(2, 3), axis=-1, num=3), sample(real(2), num=2)]
)
def unstack(x: Array, *, axis: int = 0, num: int = 0) -> list[Array]:
    """The slices of x along an axis, without that axis."""
    return list(np.moveaxis(x, axis, 0))


@primitive(linear="x", moves=True, samples=[sample(pinned(real(2, 3)), axis=1)])
def unbind(x: Array, *, axis: int = 0) -> list[Array]:
    """`unstack`, without the count."""
    return list(np.moveaxis(x, axis, 0))


size_rule(unstack)(lambda x, *, axis, num: _unstacked(x, axis, num))
size_rule(unbind)(lambda x, *, axis: _unstacked(x, axis, 0))


@formula(unstack)
def _unstack_formula(x: Value, *, axis: int, num: int) -> list[Value]:
    shape = resized(x, axis)
    indices = range(num if num > 0 else x.shape[axis])
    return [pd.reshape(pd.slice(x, [i], [i + 1], axes=[axis]), shape) for i in indices]


formula(unbind)(lambda x, *, axis: unstack(x, axis=axis))


def _restack(out_grad: Values, *, axis: int) -> Value:
    return stack(out_grad, axis=axis)


gradient(unstack, "x", without="num")(_restack)
vjp_rule(unbind, "x")(_restack)


@AXIS_RULES.define(concat)
def _concat_axes(x: list[TensorType], axis: int | None, op: Operation) -> AxisMap:
    axis = normal_axis(axis, x[0].ndim)
    return along(op, (axis,), axis=axis)


@AXIS_RULES.define(split, split_with_num)
def _split_axes(x: Value, axis: int | None, op: Operation) -> AxisMap:
    axis = normal_axis(axis, x.ndim)
    return along(op, (axis,), axis=axis)


@AXIS_RULES.define(stack)
def _stack_axes(axis: int, op: Operation) -> AxisMap:
    axis = normal_axis(axis, op.result.ndim)
    labels = own_labels(op.result, [axis])
    return AxisMap({"x": without_axes(labels, (axis,))}, [labels], axis_arguments={"axis": axis})
