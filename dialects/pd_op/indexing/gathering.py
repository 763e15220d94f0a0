"""Reading slices of a tensor by index, and adding into them. The two are each other's adjoint."""

import numpy as np

from irtool.dialects import pd
from irtool.dialects.builtin import unpack
from irtool.dialects.pd_op.support.addressing import (
    flat_index,
    merged_front,
    never_negative,
    put_points,
    put_slices,
    reshaped_to_type,
    rows_at_any_depth,
)
from irtool.dialects.pd_op.support.arranging import raveled
from irtool.dialects.pd_op.support.checks import require_rank
from irtool.dialects.pd_op.support.formulas import (
    as_size,
    cast,
    counted,
    expand_like,
    filled,
    full_like,
    reshape_like,
    size,
    sizes,
    unbroadcast,
)
from irtool.dialects.pd_op.support.indices import flat_positions
from irtool.dialects.pd_op.support.scatters import checked, offsets, scattered, scattered_slices
from irtool.ir import (
    BOOL,
    FLOAT,
    INDEX,
    INTEGER,
    NUMERIC,
    REAL,
    Array,
    Dims,
    DType,
    Int,
    Int64,
    Shape,
    TensorType,
    Type,
    Unused,
    Value,
    broadcast,
    composite,
    double_gradient,
    formula,
    given,
    gradient,
    index,
    known_ints,
    mask,
    normal_axis,
    pinned,
    primitive,
    real,
    require,
    same_shape,
    sample,
    unify,
    with_size,
)
from irtool.ir.analysis.axes import AXIS_RULES, WHOLE, AxisMap, own_labels
from irtool.ir.analysis.flops import FLOP_RULES, no_arithmetic, one_for_each
from irtool.ir.core.sizes import is_symbolic
from irtool.ir.core.types import COMPLEX
from irtool.ir.ops.shapes import agree, may_ascend
from irtool.ir.ops.size_rules import size_rule


def listed(index: TensorType) -> Dims:
    """The sizes that a list of indices puts in the place of an axis. A column counts as a list."""
    require(
        index.ndim < 2 or (index.ndim == 2 and agree(index.shape[1], 1)),
        f"the index is {index}, but must be a list",
    )
    return index.shape[:1]


@primitive(
    linear="x",
    moves=True,
    dtypes={"index": INDEX},
    samples=[
        sample(real(3, 2), index(4, low=-3, below=3)),
        sample(real(2, 3), index(below=3), -1),
        sample(real(2, 3), index(2, 1, below=3), 1),
        sample(real(2), index(0, below=2)),
    ],
)
def gather(x: Array, index: Array, axis: Int = 0) -> Array:
    """The slices of x at some indices along an axis. An index of rank 0 drops the axis."""
    return np.take(x, checked(index.reshape(index.shape[:1]), x.shape[axis]), axis)


@size_rule(gather)
def _gather_type(x: TensorType, index: TensorType, axis: int | None) -> Type:
    require(x.ndim, "a tensor of rank 0 has no slices")
    if axis is None:
        return x.like([-1] * (x.ndim - 1 + len(listed(index))))
    return x.like(with_size(x.shape, normal_axis(axis, x.ndim), *listed(index)))


@gradient(gather, "x")
def _gather_gradient(x: Shape, index: Value, out_grad: Value, axis: Value) -> Value:
    (along,) = known_ints(counted(axis, 1))
    if along is None:
        sources = raveled(gather(flat_positions(x), index, axis))
        return reshape_like(index_add(raveled(full_like(x, 0)), sources, raveled(out_grad)), x)
    slices = out_grad if index.ndim else pd.unsqueeze(out_grad, [along])
    return index_add(full_like(x, 0), raveled(index), slices, axis=along)


double_gradient(gather, "index grad_x_grad axis -> grad_out")


@composite(
    linear="x",
    dtypes={"index": INDEX},
    samples=[sample(real(2, 3), index(4, low=-3, below=3), axis=-1)],
)
def index_select(x: Value, index: Value, *, axis: int = 0) -> Value:
    """`gather`, with the axis as an attribute."""
    require(index.ndim, "the index must be a list")
    return gather(x, index, axis)


@gradient(index_select, "x")
def _index_select_gradient(x: Shape, index: Value, out_grad: Value, *, axis: int) -> Value:
    return index_add(full_like(x, 0), raveled(index), out_grad, axis=axis)


double_gradient(index_select, "index grad_x_grad -> grad_out")


@primitive(
    like="x",
    linear="x add_value",
    dtypes={"x add_value": NUMERIC | COMPLEX, "index": INDEX},
    inplace=True,
    samples=[
        sample(real(2, 3), index(4, low=-3, below=3), real(2, 4), axis=-1),
        sample(real(2), given([1, 1]), real(2)),
    ],
)
def index_add(x: Array, index: Array, add_value: Array, *, axis: int = 0) -> Array:
    """x, with slices added to it at some indices along an axis."""
    axis %= x.ndim
    outer = np.indices((*x.shape[:axis], 1), sparse=True)[:-1]
    return scattered_slices(x, [*outer, index], add_value, np.add)


@size_rule(index_add)
def _index_add_type(x: TensorType, index: TensorType, add_value: TensorType, *, axis: int) -> Type:
    require(x.ndim and index.ndim == 1, "x must have an axis, and the index rank 1")
    slices = with_size(x.shape, normal_axis(axis, x.ndim), *index.shape)
    unify(slices, add_value.shape, "the shapes of the slices and of add_value")
    return x


@formula(index_add)
def _index_add_formula(x: Value, index: Value, add_value: Value, *, axis: int) -> Value:
    return put_slices(x, index, add_value, axis, "add")


@gradient(index_add, "x add_value")
def _index_add_gradient(
    index: Value, add_value: Unused, out_grad: Value, *, axis: int
) -> tuple[Value, Value]:
    return out_grad, gather(out_grad, index, axis)


double_gradient(index_add, "index grad_out grad_x_grad grad_add_value_grad -> grad_out")


def _addressed(x: TensorType, index: TensorType) -> Dims | None:
    """The shape of the slices that rows of coordinates select.

    Their number of columns decides its rank.
    """
    require(index.ndim, "the index must have rank 1 or more")
    *rows, depth = index.shape
    require(
        may_ascend(depth, x.ndim), f"the index has {depth} coordinates, but x has rank {x.ndim}"
    )
    return None if is_symbolic(depth) else (*rows, *x.shape[depth:])


@primitive(
    linear="x",
    moves=True,
    dtypes={"index": INDEX},
    samples=[
        sample(real(2, 3, 2), pinned(index(3, 2, low=-2, below=2))),
        sample(real(2, 3), pinned(index(2, below=2))),
        sample(real(2), pinned(index(2, 0, below=1))),
    ],
)
def gather_nd(x: Array, index: Array) -> Array:
    """The slices of x whose first coordinates are the rows of `index`."""
    coordinates = tuple(map(checked, np.moveaxis(index, -1, 0), x.shape))
    if not coordinates:
        return np.broadcast_to(x, index.shape[:-1] + x.shape)
    return np.asarray(x[coordinates])


size_rule(gather_nd)(lambda x, index: x.like(_addressed(x, index)))


def _addressed_places(x: Value, index: Value, depth: int) -> Value:
    """The `flat_index` of each row of coordinates."""
    if depth == 0:
        return filled(sizes(index)[:-1], 0, DType.int64)
    return flat_index(x, unpack(pd.unstack(index, axis=-1, num=depth)))


@formula(gather_nd)
def _gather_nd_formula(x: Value, index: Value) -> Value:
    depth = index.shape[-1]
    if depth == -1:
        rows, places, shape = rows_at_any_depth(x, index)
        return reshaped_to_type(gather(rows, places, 0), shape, None)
    places = _addressed_places(x, index, depth)
    slices = gather(merged_front(x, depth), raveled(places), 0)
    return pd.reshape(slices, [*sizes(index)[:-1], *sizes(x)[depth:]])


@gradient(gather_nd, "x")
def _gather_nd_gradient(x: Shape, index: Value, out_grad: Value) -> Value:
    return scatter_nd_add(full_like(x, 0), index, out_grad)


double_gradient(gather_nd, "grad_out index grad_x_grad -> grad_out")


@primitive(
    like="x",
    linear="x updates",
    dtypes={"x updates": NUMERIC | COMPLEX, "index": INDEX},
    samples=[
        sample(real(2, 3, 2), index(5, 2, low=-2, below=2), real(5, 2)),
        sample(real(2), pinned(index(3, 0, below=1)), real(3, 2)),
    ],
)
def scatter_nd_add(x: Array, index: Array, updates: Array) -> Array:
    """x, with slices added to it where the rows of `index` are the first coordinates."""
    places = np.broadcast_to(offsets(x.shape, list(np.moveaxis(index, -1, 0))), updates.shape)
    return scattered(x, places, updates, np.add)


@size_rule(scatter_nd_add)
def _scatter_nd_add_type(x: TensorType, index: TensorType, updates: TensorType) -> Type:
    if (slices := _addressed(x, index)) is not None and updates.dims is not None:
        unify(slices, updates.dims, "the shapes of the slices and of the updates")
    return x


@formula(scatter_nd_add)
def _scatter_nd_add_formula(x: Value, index: Value, updates: Value) -> Value:
    if updates.tensor.dims is None:
        rows, places, _ = rows_at_any_depth(x, index)
        shape = pd.stack([as_size(size(places, 0)), as_size(size(rows, 1))])
        slices = reshaped_to_type(updates, shape, (-1, -1))
        return reshape_like(index_add(rows, places, slices), x)
    depth = x.ndim + index.ndim - 1 - updates.ndim
    return put_points(x, _addressed_places(x, index, depth), depth, updates, "add")


@gradient(scatter_nd_add, "x updates")
def _scatter_nd_add_gradient(index: Value, updates: Shape, out_grad: Value) -> tuple[Value, Value]:
    if index.shape[-1] == -1 and updates.tensor.dims is not None:
        depth = out_grad.ndim + index.ndim - 1 - updates.ndim  # the number of coordinates
        index = pd.reshape(index, [*sizes(index)[:-1], depth])
    return out_grad, gather_nd(out_grad, index)


@primitive(
    linear="weight",
    dtypes={"x": INTEGER, "weight": frozenset({DType.int8}) | FLOAT | COMPLEX},
    samples=[
        sample(index(2, 3, below=4), real(4, 2)),
        sample(given([1, 0, 1, 2]), real(3, 2), padding_idx=1),
        sample(index(below=2), real(2, 2), sparse=True),
    ],
)
def embedding(x: Array, weight: Array, *, padding_idx: Int64 = -1, sparse: bool = False) -> Array:
    """The rows of `weight` that x names, and zeros for `padding_idx`.

    The gradient is dense even with `sparse`.
    """
    if padding_idx == -1:
        return weight.take(checked(x, len(weight), negative=False), 0)
    padding = np.equal(x, padding_idx)
    read = checked(np.where(padding, 0, x), len(weight), negative=False)
    return np.where(padding[..., None], 0, weight.take(read, 0))


@size_rule(embedding)
def _embedding_type(x: TensorType, weight: TensorType) -> Type:
    require_rank(weight, 2, "the weight")
    return weight.like([*x.shape, weight.shape[1]])


@formula(embedding)
def _embedding_formula(x: Value, weight: Value, *, padding_idx: int) -> Value:
    ids = raveled(cast(x, DType.int64))
    padding = pd.equal(ids, padding_idx)
    read = ids if padding_idx == -1 else pd.where(padding, 0, ids)
    rows = gather(weight, never_negative(read, size(weight, 0)), 0)
    if padding_idx != -1:
        rows = pd.where(pd.unsqueeze(padding, [1]), 0, rows)
    return pd.reshape(rows, [*sizes(x), size(weight, 1)])


@gradient(embedding, "weight", without="sparse")
def _embedding_gradient(x: Value, weight: Shape, out_grad: Value, *, padding_idx: int) -> Value:
    ids = raveled(x if x.dtype in INDEX else pd.cast(x, dtype=DType.int64))
    rows = (
        pd.flatten(out_grad, start_axis=0, stop_axis=-2) if x.ndim else pd.unsqueeze(out_grad, [0])
    )
    if padding_idx != -1:
        padding = pd.equal(ids, padding_idx)
        ids, rows = pd.where(padding, 0, ids), pd.where(pd.unsqueeze(padding, [1]), 0, rows)
    return index_add(full_like(weight, 0), ids, rows)


@primitive(
    linear="x",
    moves=True,
    dtypes={"mask": BOOL},
    samples=[
        sample(real(2, 3), mask(2, 3)),
        sample(real(3), given([[True], [True]])),
        sample(real(), given(True)),
    ],
)
def masked_select(x: Array, mask: Array) -> Array:
    """The elements of x where the mask holds, as a list. The two broadcast."""
    x, mask = np.broadcast_arrays(x, mask)
    return np.asarray(x[mask])


@size_rule(masked_select)
def _masked_select_type(x: TensorType, mask: TensorType) -> Type:
    broadcast(x.dims, mask.dims)
    return x.like([-1])


@formula(masked_select)
def _masked_select_formula(x: Value, mask: Value) -> Value:
    chosen = mask if same_shape(mask, x) else mask | full_like(x, 0, DType.bool)
    return gather(raveled(expand_like(x, chosen)), nonzero(raveled(chosen)), 0)


@gradient(masked_select, "x")
def _masked_select_gradient(x: Shape, mask: Value, out_grad: Value) -> Value:
    chosen = mask if same_shape(mask, x) else mask | full_like(x, 0, DType.bool)
    flat = raveled(chosen)
    spread = scatter_nd_add(full_like(flat, 0, x.dtype), nonzero(flat), out_grad)
    return unbroadcast(reshape_like(spread, chosen), x, mask)


double_gradient(masked_select, "mask grad_x_grad -> grad_out")


@primitive(
    dtypes={"condition": REAL | COMPLEX}, samples=[sample(mask(2, 3)), sample(given([0.0, 2.0]))]
)
def nonzero(condition: Array) -> Array:
    """The coordinates of the elements that are not zero, one row for each."""
    return np.argwhere(condition)


@size_rule(nonzero)
def _nonzero_type(condition: TensorType) -> Type:
    require(condition.ndim, "a tensor of rank 0 has no coordinates")
    return TensorType([-1, condition.ndim], DType.int64)


@AXIS_RULES.define(gather)
def _gather_axes(x: Value, index: Value, axis: int | None) -> AxisMap:
    axis = normal_axis(axis, x.ndim)
    source, picks = own_labels(x, [axis]), ("index", WHOLE)[: index.ndim]
    result = (*source[:axis], *picks[:1], *source[axis + 1 :])
    operands = {"x": source, "index": picks}
    return AxisMap(operands, [result], axis_arguments={"axis": axis}, any_rank=False)


FLOP_RULES.define(index_add)(one_for_each("add_value"))
FLOP_RULES.define(scatter_nd_add)(one_for_each("updates"))
FLOP_RULES.define(embedding)(no_arithmetic)
