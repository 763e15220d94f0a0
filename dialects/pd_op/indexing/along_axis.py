"""Reading and writing elements by an index tensor of the same rank, which gives one coordinate."""

import math
from functools import partial
from typing import Literal

import numpy as np

from irtool.dialects import pd
from irtool.dialects.pd_op.support.addressing import never_negative, take_along_axis_adjoint
from irtool.dialects.pd_op.support.arranging import corner, uncorner
from irtool.dialects.pd_op.support.formulas import cast, full_like, size
from irtool.dialects.pd_op.support.indices import earlier, flat_positions
from irtool.dialects.pd_op.support.loops import doubling
from irtool.dialects.pd_op.support.reductions import attains, divided_by_count
from irtool.dialects.pd_op.support.scatters import checked, offsets, scattered, scattered_slices
from irtool.ir import (
    INDEX,
    REAL,
    Array,
    Dims,
    DType,
    Operation,
    Shape,
    TensorType,
    Type,
    Value,
    double_gradient,
    formula,
    given,
    gradient,
    index,
    normal_axis,
    primitive,
    real,
    require,
    sample,
    unify,
)
from irtool.ir.analysis.axes import AXIS_RULES, AxisMap, Labels, compared_shapes, own_labels
from irtool.ir.analysis.flops import FLOP_RULES, NamedShapes
from irtool.ir.core.types import COMPLEX
from irtool.ir.ops.shapes import may_ascend
from irtool.ir.ops.size_rules import size_rule

Reduction = Literal["assign", "add", "mul", "multiply", "mean", "amax", "amin"]

_MERGES: dict[str, np.ufunc] = {
    "add": np.add,
    "mean": np.add,
    "mul": np.multiply,
    "multiply": np.multiply,
    "amax": np.maximum,
    "amin": np.minimum,
}


def _offsets(shape: Dims, indices: Array, axis: int) -> Array:
    coordinates: list[Array] = list(np.indices(indices.shape, sparse=True))
    coordinates[axis] = indices
    return offsets(shape, coordinates)


def _require_within(indices: TensorType, x: TensorType, what: str, but: int | None = None) -> None:
    require(indices.ndim == x.ndim > 0, f"the indices and {what} must have one rank, of 1 or more")
    fits = all(
        may_ascend(m, n) for axis, (m, n) in enumerate(zip(indices.shape, x.shape)) if axis != but
    )
    require(
        fits,
        f"the indices have shape {list(indices.shape)},"
        f" which exceeds that of {what}, {list(x.shape)}",
    )


@primitive(
    linear="arr",
    moves=True,
    dtypes={"indices": INDEX},
    samples=[
        sample(real(2, 3), index(2, 4, low=-3, below=3), axis=-1),
        sample(real(3, 3), index(2, 2, below=3), axis=0),
        sample(real(2), index(0, below=2), axis=0),
    ],
)
def take_along_axis(arr: Array, indices: Array, *, axis: int) -> Array:
    """out[i, j] = arr[i, indices[i, j]], for axis 1."""
    return arr.take(_offsets(arr.shape, indices, axis))


@size_rule(take_along_axis)
def _take_along_axis_type(arr: TensorType, indices: TensorType, *, axis: int) -> Type:
    _require_within(indices, arr, "arr", but=normal_axis(axis, arr.ndim))
    return arr.like(indices.shape)


@gradient(take_along_axis, "arr")
def _take_along_axis_gradient(arr: Shape, indices: Value, out_grad: Value, *, axis: int) -> Value:
    return take_along_axis_adjoint(arr, indices, out_grad, axis)


double_gradient(take_along_axis, "indices grad_arr_grad -> grad_out")


def _names_rows(indices: Array, shape: Dims) -> bool:
    """Are they one column, broadcast across whole rows?"""
    return indices.size > 0 and indices.shape[1:] == shape[1:] and not any(indices.strides[1:])


_TWICE = given([[0, 2, -3], [1, 1, 1]])


@primitive(
    like="arr",
    dtypes={"arr values": REAL | COMPLEX, "indices": INDEX},
    inplace=True,
    samples=[
        *(
            sample(
                real(2, 3), _TWICE, real(2, 3), axis=-1, reduce=reduce, include_self=include_self
            )
            for reduce in ("add", "mul", "mean", "amax")
            for include_self in (True, False)
        ),
        sample(real(3, 4), _TWICE, real(3, 3), axis=0),
        sample(real(3, 3), _TWICE, real(2, 4), axis=1, reduce="amin"),
        sample(
            real(2), given([1, 1, 1, 0]), given([0.0, 2.0, 0.0, 0.0]), axis=0, reduce="multiply"
        ),
    ],
)
def put_along_axis(
    arr: Array,
    indices: Array,
    values: Array,
    *,
    axis: int,
    reduce: Reduction = "assign",
    include_self: bool = True,
) -> Array:
    """arr, with values[i, j] merged into arr[i, indices[i, j]], for axis 1.

    Of duplicate assignments the last wins.
    """
    values = values[tuple(map(slice, indices.shape))]
    if reduce != "mean" and axis % arr.ndim == 0 and _names_rows(indices, arr.shape):
        merge = partial(scattered_slices, indices=[indices.reshape(len(indices), -1)[:, 0]])
    else:
        places = _offsets(arr.shape, indices, axis)
        merge = partial(scattered, places=places)
    if not include_self and reduce != "assign":
        identity = _MERGES[reduce].identity
        start = values if identity is None else np.array(identity, arr.dtype)
        arr = merge(arr, values=start)
    merged = merge(arr, values=values, ufunc=_MERGES.get(reduce))
    if reduce != "mean":
        return merged
    arrivals = np.bincount(places.ravel(), minlength=arr.size).reshape(arr.shape)
    terms = np.maximum(arrivals + include_self, 1)
    return np.asarray(merged / terms if arr.dtype.kind in "fc" else merged // terms)


@size_rule(put_along_axis)
def _put_along_axis_type(
    arr: TensorType, indices: TensorType, values: TensorType, *, axis: int
) -> Type:
    _require_within(indices, arr, "arr", but=normal_axis(axis, arr.ndim))
    _require_within(indices, values, "the values")
    return arr


def _cofactors(values: Value, keys: Value, axis: int) -> Value:
    """For each value, the product of the others with its key.

    A division would be wrong at zeros.
    """
    keys, order = pd.argsort.all(keys, axis=axis)
    ordered = take_along_axis(values, order, axis=axis)

    def running(reverse: bool) -> Value:
        def neighbour(distance: int | Value, x: Value) -> Value:
            related = pd.equal(earlier(keys, axis, distance, -1, reverse), keys)
            return pd.where(related, earlier(x, axis, distance, 1, reverse), 1)

        first = neighbour(1, ordered)
        return doubling(size(keys, axis), lambda d, x: [x * neighbour(d, x)], first)[0]

    _, ranks = pd.argsort.all(order, axis=axis)
    return take_along_axis(running(False) * running(True), ranks, axis=axis)


@gradient(put_along_axis, "arr values")
def _put_along_axis_gradient(
    arr: Value,
    indices: Value,
    values: Value,
    out: Value,
    out_grad: Value,
    *,
    axis: int,
    reduce: str,
    include_self: bool,
) -> tuple[Value, Value]:
    def take(x: Value) -> Value:
        return take_along_axis(x, indices, axis=axis)

    def put(start: int, x: Value, reduce: str) -> Value:
        return put_along_axis(
            full_like(out_grad, start, x.dtype), indices, x, axis=axis, reduce=reduce
        )

    used, arrivals = corner(values, indices), put(0, full_like(indices, 1, DType.int64), "add")
    kept = None if include_self and reduce != "assign" else pd.equal(arrivals, 0)
    if reduce == "assign":
        numbers = flat_positions(indices)
        won = pd.equal(take(put(0, numbers, "assign")), numbers)
        own, taken = out_grad, pd.where(won, take(out_grad), 0)
    elif reduce in ("add", "mean"):
        terms = arrivals + 1 if include_self else pd.maximum(arrivals, 1)
        own = out_grad if reduce == "add" else divided_by_count(out_grad, terms)
        taken = take(own)
    elif reduce in ("amax", "amin"):
        winners = attains(used, take(out))
        kept = attains(arr, out) if kept is None else kept
        ties = put(0, cast(winners, DType.int64), "add") + cast(kept, DType.int64)
        own = divided_by_count(out_grad, ties)
        taken = pd.where(winners, take(own), 0)
    else:
        others = _cofactors(used, cast(indices, DType.int64) % size(arr, axis), axis)
        own = out_grad * put(1, used, "mul") if include_self else out_grad
        taken = take(out_grad * arr if include_self else out_grad) * others
    return own if kept is None else pd.where(kept, own, 0), uncorner(taken, values)


double_gradient(put_along_axis, "arr indices values grad_values_grad grad_arr_grad -> grad_out")


@primitive(
    linear="x",
    moves=True,
    dtypes={"index": INDEX},
    samples=[sample(real(2, 3), index(2, 4, below=3))],
)
def index_sample(x: Array, index: Array) -> Array:
    """out[i, j] = x[i, index[i, j]]."""
    return np.take_along_axis(x, checked(index, x.shape[1], negative=False), 1)


@size_rule(index_sample)
def _index_sample_type(x: TensorType, index: TensorType) -> Type:
    require(x.ndim == index.ndim == 2, "both operands must have rank 2")
    return x.like([*unify(x.shape[:1], index.shape[:1], "the numbers of rows"), index.shape[1]])


@gradient(index_sample, "x")
def _index_sample_gradient(x: Shape, index: Value, out_grad: Value) -> Value:
    return take_along_axis_adjoint(x, index, out_grad, 1)


@formula(index_sample)
def _index_sample_formula(x: Value, index: Value) -> Value:
    return take_along_axis(x, never_negative(index, size(x, 1)), axis=1)


def _shared_labels(axis: int, indices: Value, *others: Value) -> Labels:
    """The indices may cover just a corner of the other operands. Such an axis stays whole."""
    whole = [axis]
    for other in others:
        pairs = enumerate(zip(*compared_shapes(indices, other)))
        whole += [position for position, (m, n) in pairs if m != n or m == -1]
    return own_labels(indices, whole)


@AXIS_RULES.define(take_along_axis)
def _take_along_axis_axes(arr: Value, indices: Value, axis: int) -> AxisMap:
    axis = normal_axis(axis, arr.ndim)
    shared = _shared_labels(axis, indices, arr)
    picks = (*shared[:axis], "index", *shared[axis + 1 :])
    return AxisMap({"arr": shared, "indices": picks}, [picks], axis_arguments={"axis": axis})


@AXIS_RULES.define(put_along_axis)
def _put_along_axis_axes(arr: Value, indices: Value, values: Value, axis: int) -> AxisMap:
    axis = normal_axis(axis, arr.ndim)
    shared = _shared_labels(axis, indices, arr, values)
    operands = dict.fromkeys(("arr", "indices", "values"), shared)
    return AxisMap(operands, [shared], axis_arguments={"axis": axis})


@FLOP_RULES.define(put_along_axis)
def _put_along_axis_flops(op: Operation, shapes: NamedShapes) -> int:
    return 0 if op.params["reduce"] == "assign" else math.prod(shapes["indices"])
