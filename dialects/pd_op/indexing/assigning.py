"""Assigning to slices of a tensor by index.

Of duplicate assignments the last wins, and alone gets gradient.
"""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from irtool.dialects import pd
from irtool.dialects.builtin import unpack
from irtool.dialects.pd_op.indexing.gathering import listed
from irtool.dialects.pd_op.support.addressing import flat_index, put_points
from irtool.dialects.pd_op.support.arranging import raveled, sliced, uncorner, with_trailing_axes
from irtool.dialects.pd_op.support.formulas import (
    as_scalar,
    cast,
    expand_like,
    filled,
    scalar,
    size,
    sizes,
    sum_like,
)
from irtool.dialects.pd_op.support.indices import flat_positions
from irtool.dialects.pd_op.support.scatters import scattered_slices
from irtool.ir import (
    INDEX,
    NUMERIC,
    REAL,
    Array,
    Arrays,
    Dims,
    DType,
    OpDef,
    Operation,
    Shape,
    TensorType,
    Type,
    Value,
    Values,
    broadcast,
    composite,
    double_gradient,
    formula,
    given,
    gradient,
    in_place,
    mask,
    normal_axis,
    primitive,
    real,
    require,
    require_broadcasts,
    same_shape,
    sample,
    unify,
)
from irtool.ir.analysis.flops import FLOP_RULES, NamedShapes
from irtool.ir.core.types import COMPLEX
from irtool.ir.ops.shapes import may_ascend
from irtool.ir.ops.size_rules import size_rule


@primitive(
    like="x",
    linear="x value",
    dtypes={"x value": REAL | COMPLEX},
    inplace=True,
    samples=[
        sample(real(3, 2), [given([2, 0, -1])], real(3, 2)),
        sample(real(2, 3, 2), [given([[1], [1]]), given([0, 2], "int32")], real(2)),
        sample(real(3, 2), [given([2, 0, 2]), given(1)], real(3), accumulate=True),
        sample(real(2, 3), [mask(2, 3)], real()),
        sample(real(3, 2, 2), [given([True, False, True]), given([1])], real(2, 1)),
    ],
)
def index_put(x: Array, indices: Arrays, value: Array, *, accumulate: bool = False) -> Array:
    """x, after x[indices] = value, or after adding the value there. An index may be a mask."""
    coordinates = [
        part for index in indices for part in (index.nonzero() if index.dtype == bool else [index])
    ]
    points = broadcast(*(part.shape for part in coordinates)) or ()
    shape = (*points, *x.shape[len(coordinates) :])
    require_broadcasts(value.shape, shape, "the value")
    return scattered_slices(x, coordinates, value, np.add if accumulate else None)


@size_rule(index_put)
def _index_put_type(x: TensorType, indices: list[TensorType], value: TensorType) -> Type:
    require(indices, "there are no indices")
    shapes: list[Dims] = []
    for index in indices:
        if index.dtype is DType.bool:
            require(index.ndim, "a mask must have rank 1 or more")
            unify(
                index.shape,
                x.shape[len(shapes) :][: index.ndim],
                "the shapes of a mask and of its axes",
            )
            shapes += [(-1,)] * index.ndim
        else:
            require(
                index.dtype in INDEX,
                f"an index is {index.dtype}, but must be one of bool, int32, int64",
            )
            shapes.append(index.shape)
    require(len(shapes) <= x.ndim, f"there are {len(shapes)} indices, but x has rank {x.ndim}")
    require_broadcasts(
        value.shape, (*(broadcast(*shapes) or ()), *x.shape[len(shapes) :]), "the value"
    )
    return x


def _coordinates(indices: Sequence[Value]) -> list[Value]:
    """An integer index for each axis that is indexed, all in one shape."""
    parts: list[Value] = []
    for index in indices:
        if index.dtype is DType.bool:
            parts += unpack(pd.unstack(pd.nonzero(index), axis=1, num=index.ndim))
        else:
            parts.append(cast(index, DType.int64))
    common = reduce(lambda a, b: a if same_shape(a, b) else a + b, parts)
    return [expand_like(part, common) for part in parts]


@formula(index_put)
def _index_put_formula(x: Value, indices: Values, value: Value, *, accumulate: bool) -> Value:
    coordinates = _coordinates(indices)
    places = flat_index(x, coordinates)
    return put_points(x, places, len(coordinates), value, "add" if accumulate else "assign")


def _assigned_part(g: Value, indices: Sequence[Value], overwrites: bool) -> Value:
    """g[indices]; with `overwrites`, zero for each assignment that a later one undoes."""
    if len(indices) == 1 and indices[0].dtype is DType.bool:
        return pd.gather_nd(g, pd.nonzero(indices[0]))
    parts = _coordinates(indices)
    rows = pd.stack(parts, axis=-1)
    taken = pd.gather_nd(g, rows)
    if not overwrites or parts[0].tensor.size in (0, 1):
        return taken
    numbers = flat_positions(parts[0])
    last = index_put(filled(sizes(g)[: len(parts)], 0, DType.int64), parts, numbers)
    won = pd.equal(pd.gather_nd(last, rows), numbers)
    return pd.where(with_trailing_axes(won, taken.ndim - won.ndim), taken, 0)


def _cleared(x: Value, indices: Sequence[Value]) -> Value:
    return index_put(x, list(indices), scalar(0, x.dtype))


@gradient(index_put, "x value")
def _index_put_gradient(
    x: Shape, indices: Values, value: Shape, out_grad: Value, *, accumulate: bool
) -> tuple[Value, Value]:
    taken = _assigned_part(out_grad, indices, overwrites=not accumulate)
    return out_grad if accumulate else _cleared(out_grad, indices), sum_like(taken, value)


double_gradient(index_put, "x indices value grad_x_grad grad_value_grad -> grad_out")


def _scattered_rows(index: Value, updates: Value) -> Value:
    """One row for each index. Paddle allows further rows, and ignores them."""
    if not index.ndim:
        return pd.unsqueeze(updates, [0])
    return sliced(updates, 0, 0, size(index, 0))


@composite(
    like="x",
    linear="x updates",
    dtypes={"x updates": NUMERIC, "index": INDEX},
    inplace=True,
    samples=[
        sample(real(3, 2), given([2, 0, -1]), real(3, 2)),
        sample(real(3), given([[1], [1]]), real(3), overwrite=False),
        sample(real(3, 2), given(1), real(2)),
    ],
)
def scatter(x: Value, index: Value, updates: Value, *, overwrite: bool = True) -> Value:
    """x, with some rows replaced. Without `overwrite`, the updates for one row add up."""
    rows = [raveled(index)]
    return index_put(
        x if overwrite else _cleared(x, rows),
        rows,
        _scattered_rows(index, updates),
        accumulate=not overwrite,
    )


@size_rule(scatter)
def _scatter_type(x: TensorType, index: TensorType, updates: TensorType) -> Type:
    require(x.ndim, "a tensor of rank 0 has no rows")
    needed = listed(index)
    unify(
        (-1,) * len(needed) + x.shape[1:],
        updates.shape,
        "the shapes of the rows and of the updates",
    )
    for m, n in zip(needed, updates.shape):
        require(may_ascend(m, n), f"there are {m} indices, but only {n} updates")
    return x


@gradient(scatter, "x updates")
def _scatter_gradient(
    index: Value, updates: Shape, out_grad: Value, *, overwrite: bool
) -> tuple[Value, Value]:
    rows = [raveled(index)]
    taken = _assigned_part(out_grad, rows, overwrite)
    if not index.ndim:
        taken = pd.squeeze(taken, [0])
    elif not updates.shape[0] == index.shape[0] != -1:
        taken = uncorner(taken, updates)
    return _cleared(out_grad, rows), taken


def _fill(x: Value, index: Value, value: Value, axis: int, transpose: OpDef, put: OpDef) -> Value:
    require(x.ndim and index.ndim <= 1, "x must have an axis, and the index must be a list")
    require(value.tensor.size in (1, -1), f"the value is {value.type}, but must hold one number")
    perm, axis = list(range(x.ndim)), normal_axis(axis, x.ndim)
    perm[0], perm[axis] = axis, 0
    rows, number = [raveled(index)], as_scalar(value, x.dtype)
    return transpose(put(transpose(x, perm=perm), rows, number), perm=perm)


@composite(
    like="x",
    dtypes={"x": REAL, "index": INDEX},
    samples=[
        sample(real(3, 2), given([2, 0, 2]), real(), axis=0),
        sample(real(2, 1, 3), given([-1]), real(1), axis=-1),
    ],
)
def index_fill(x: Value, index: Value, value: Value, *, axis: int) -> Value:
    """x, with one value in the slices at some indices along an axis.

    Paddle has it only as a Python function.
    """
    return _fill(x, index, value, axis, pd.transpose, index_put)


def _index_fill_in_place(x: Value, index: Value, value: Value, *, axis: int) -> Value:
    return _fill(x, index, value, axis, pd.transpose_, pd.index_put_)


in_place(index_fill, writes=3, body=_index_fill_in_place)


@FLOP_RULES.define(scatter)
def _scatter_flops(op: Operation, shapes: NamedShapes) -> int:
    return 0 if op.params["overwrite"] else math.prod(shapes["updates"])


@FLOP_RULES.define(index_put)
def _index_put_flops(op: Operation, shapes: NamedShapes) -> int | None:
    return None if op.params["accumulate"] else 0
