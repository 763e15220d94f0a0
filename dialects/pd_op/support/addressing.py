"""Index arithmetic for formulas. An index that is out of range fails the run, as in a kernel."""

from collections.abc import Sequence

from irtool.dialects import pd
from irtool.dialects.pd_op.support.arranging import raveled, with_trailing_axes
from irtool.dialects.pd_op.support.formulas import (
    Size,
    cast,
    count,
    expand_like,
    full_like,
    reshape_like,
    size,
    sizes,
)
from irtool.dialects.pd_op.support.indices import counting
from irtool.ir import Dims, DType, Value
from irtool.ir.core.opdef import current_builder


def wrapped(index: Value, length: Size) -> Value:
    """Indices into an axis, counted from the front. Looking them up is what checks them."""
    found = pd.gather(counting(length), raveled(index), 0)
    return reshape_like(found, index)


def never_negative(index: Value, length: Size) -> Value:
    """Indices as int64, with the negative ones put out of range, so that none counts back."""
    index = cast(index, DType.int64)
    return pd.where(index < 0, index - length, index)


def require_within(index: Value, length: Size) -> Value:
    """The indices as int64. They stop a run unless 0 <= index < length."""
    return wrapped(never_negative(index, length), length)


def flat_index(x: Value, coordinates: Sequence[Value]) -> Value:
    """For each point, its index in the first axes of `x` when those are merged."""
    found = wrapped(coordinates[0], size(x, 0))
    for axis, coordinate in enumerate(coordinates[1:], 1):
        found = found * size(x, axis) + wrapped(coordinate, size(x, axis))
    return found


def merged_front(x: Value, axes: int) -> Value:
    """`x`, with so many of its first axes merged into one."""
    return x if axes == 1 else pd.reshape(x, [count(x, range(axes)), *sizes(x)[axes:]])


def put_slices(x: Value, index: Value, slices: Value, axis: int, reduce: str) -> Value:
    """`x`, with slices assigned or added at a list of indices along an axis."""
    line = with_trailing_axes(index, x.ndim - 1 - axis % x.ndim)
    return pd.put_along_axis(x, expand_like(line, slices), slices, axis=axis, reduce=reduce)


def take_along_axis_adjoint(
    x: Value, indices: Value, cotangent: Value, axis: int, keepdim: bool = True
) -> Value:
    """The cotangent of `x`, from that of its elements at `indices` along an axis.

    Without `keepdim`, there is one index for each line, and the axis was dropped.
    """
    if not x.ndim:
        return cotangent
    if not keepdim:
        indices, cotangent = pd.unsqueeze(indices, [axis]), pd.unsqueeze(cotangent, [axis])
    return pd.put_along_axis(full_like(x, 0), indices, cotangent, axis=axis, reduce="add")


def put_points(x: Value, places: Value, depth: int, values: Value, reduce: str) -> Value:
    """`put_slices`, at the `flat_index` of points in the first `depth` axes. Values broadcast."""
    block = sizes(x)[depth:]
    stretched = pd.expand(values, [*sizes(places), *block])
    slices = merged_front(stretched, places.ndim)
    return reshape_like(put_slices(merged_front(x, depth), raveled(places), slices, 0, reduce), x)


def rows_at_any_depth(x: Value, index: Value) -> tuple[Value, Value, Value]:
    """For `gather_nd` when only the run tells how many coordinates there are.

    Returns `x` as a matrix, the rows that the index selects, and the shape of those slices.
    """
    depth, shape = size(index, -1), pd.shape64(x)
    lengths = pd.slice(shape, [0], [depth], axes=[0])
    block = pd.slice(shape, [depth], [x.ndim], axes=[0])
    points = cast(index, DType.int64)
    points = pd.where(points < 0, points + lengths, points)
    outside = pd.any((points < 0) | (points >= lengths), axis=[-1])
    strides = pd.cumprod(lengths, dim=0, exclusive=True, reverse=True)
    places = pd.where(outside, pd.prod(lengths), pd.sum(points * strides, [-1]))
    rows = pd.reshape(x, [pd.prod(lengths), pd.prod(block)])
    return rows, raveled(places), pd.concat([pd.shape64(places), block])


def reshaped_to_type(x: Value, shape: Value, dims: Dims | None) -> Value:
    """`reshape` to a stated type, for when a rank is not known."""
    return current_builder().create(pd.reshape, [x, shape], {}, types=[x.tensor.like(dims)]).result
