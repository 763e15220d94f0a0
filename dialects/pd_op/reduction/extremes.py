"""The largest and the smallest elements, where they are, and sorting.

NaN is both extremes, and sorts last.
"""

from typing import Any

import numpy as np

from irtool.dialects import pd
from irtool.dialects.pd_op.support.addressing import take_along_axis_adjoint
from irtool.dialects.pd_op.support.arranging import raveled
from irtool.dialects.pd_op.support.blocks import FEW, reduction
from irtool.dialects.pd_op.support.checks import require_index_dtype
from irtool.dialects.pd_op.support.formulas import cast, full_like, negated, one_size, scalar
from irtool.dialects.pd_op.support.indices import counting, positions
from irtool.dialects.pd_op.support.ranking import leading
from irtool.dialects.pd_op.support.reductions import (
    attains,
    divided_by_count,
    reduced_axes,
    reduced_shape,
    reduction_axes,
    reduction_samples,
    with_reduced_axes,
)
from irtool.ir import (
    FLOAT,
    REAL,
    Array,
    Dims,
    DType,
    Int,
    Int64s,
    Ints,
    KnownInts,
    Operation,
    Shape,
    TensorType,
    Type,
    Unused,
    Value,
    composite,
    formula,
    gradient,
    normal_axis,
    primitive,
    real,
    require,
    sample,
    with_size,
)
from irtool.ir.analysis.axes import AXIS_RULES, AxisMap, along
from irtool.ir.analysis.flops import FLOP_RULES, one_for_each
from irtool.ir.core.traits import Unordered
from irtool.ir.ops.shapes import all_numbers, may_ascend
from irtool.ir.ops.size_rules import size_rule


def _require_elements(x: TensorType, axis: KnownInts) -> None:
    empty = all_numbers(axis) and any(x.shape[a] == 0 for a in reduced_axes(x.ndim, axis))
    require(not empty, f"{x} has no elements along an axis that is reduced")


def _extreme_type(x: TensorType, axis: KnownInts, *, keepdim: bool) -> TensorType:
    if x.dtype not in FLOAT:  # the extreme of no floats is an infinity
        _require_elements(x, axis)
    return x.like(reduced_shape(x.shape, axis, keepdim))


def _shared_by_ties(
    x: Value, out: Value, out_grad: Value, axis: Value, *, keepdim: bool, reduce_all: bool = False
) -> Value:
    winners = attains(x, with_reduced_axes(out, x, axis, keepdim, reduce_all))
    ties = pd.sum(winners, [] if reduce_all else axis, keepdim=True)
    cotangent = with_reduced_axes(out_grad, x, axis, keepdim, reduce_all)
    return pd.where(winners, divided_by_count(cotangent, ties), 0)


def _extreme(name: str, ufunc: np.ufunc, word: str, of_nothing: float) -> None:
    def by_operand(x: Array, axis: Ints = (), *, keepdim: bool = False) -> Any:
        start: dict[str, Any] = {"initial": of_nothing} if x.dtype.kind == "f" else {}
        return reduction(ufunc, x, reduced_axes(x.ndim, axis), keepdim, **start)

    def by_attribute(x: Value, *, axis: Int64s = (), keepdim: bool = False) -> Value:
        return op(x, axis, keepdim=keepdim)

    def rule(
        x: Value,
        out: Value,
        out_grad: Value,
        *,
        axis: Dims,
        keepdim: bool,
        reduce_all: bool = False,
    ) -> Value:
        axes = pd.full_int_array(value=axis)
        return _shared_by_ties(x, out, out_grad, axes, keepdim=keepdim, reduce_all=reduce_all)

    doc = f"The {word} element along the listed axes, or else along all. Ties share the gradient."
    op = primitive(
        by_operand, name=name, doc=doc, exact=True, dtypes={"x": REAL}, samples=reduction_samples()
    )
    size_rule(op)(_extreme_type)
    gradient(op, "x")(_shared_by_ties)
    doc = f"`{name}`, with the axes as an attribute."
    twin = composite(by_attribute, name=f"a{name}", doc=doc, samples=reduction_samples())
    gradient(twin, "x")(rule)


_extreme("max", np.maximum, "largest", -np.inf)
_extreme("min", np.minimum, "smallest", np.inf)


def _in_reverse_order(x: Value) -> Value:
    """An involution that turns the order of the elements round, and cannot overflow."""
    return negated(x) if x.dtype in FLOAT else pd.bitwise_not(x)


@formula(pd.min)
def _min_formula(x: Value, axis: Value, *, keepdim: bool) -> Value:
    return _in_reverse_order(pd.max(_in_reverse_order(x), axis, keepdim=keepdim))


def _position_type(
    x: TensorType, axis: int | None, *, keepdims: bool, flatten: bool, dtype: DType
) -> Type:
    require_index_dtype(dtype)
    axes = () if flatten else (axis,)
    _require_elements(x, axes)
    return _extreme_type(x, axes, keepdim=keepdims).astype(dtype)


def _position(name: str, function: Any, word: str) -> None:
    def find(
        x: Array,
        axis: Int,
        *,
        keepdims: bool = False,
        flatten: bool = False,
        dtype: DType = DType.int64,
    ) -> Any:
        return function(x, None if flatten or not x.ndim else axis, keepdims=keepdims)

    doc = f"The index of the first {word} element along an axis, or in the flattened x."
    samples = [
        sample(real(2, 3), -1),
        sample(real(2, 3), 0, keepdims=True, dtype=DType.int32),
        sample(real(2, 3), 0, keepdims=True, flatten=True),
        sample(real(), 0),
    ]
    op = primitive(find, name=name, doc=doc, dtypes={"x": REAL}, samples=samples)
    size_rule(op)(_position_type)


_position("argmax", np.argmax, "largest")
_position("argmin", np.argmin, "smallest")


_NOWHERE = 2**62
"""Above every index, and exact as a float attribute."""


@formula(pd.argmax)
def _argmax_formula(x: Value, axis: Value, *, keepdims: bool, flatten: bool, dtype: DType) -> Value:
    if not x.ndim:
        return scalar(0, dtype)
    line, along = (raveled(x), 0) if flatten else (x, one_size(axis))
    if isinstance(along, Value):
        places = pd.cumsum(full_like(line, 1, DType.int64), along, exclusive=True)
    else:
        places = positions(line, along)
    winners = attains(line, pd.max(line, [along], keepdim=True))
    first = pd.min(pd.where(winners, places, _NOWHERE), [along], keepdim=keepdims)
    return cast(pd.reshape(first, [1] * x.ndim) if flatten and keepdims else first, dtype)


formula(pd.argmin)(lambda x, axis, **named: pd.argmax(_in_reverse_order(x), axis, **named))


def _stable_order(lines: Array, descending: bool) -> Any:
    if descending:
        return lines.shape[-1] - 1 - np.argsort(lines[..., ::-1], kind="stable")[..., ::-1]
    return np.argsort(lines, kind="stable")


def _sorted(x: Array, axis: int, descending: bool, count: int | None = None) -> tuple[Array, Array]:
    """The first elements in order, and their indices.

    Equal ones keep their order in both directions.
    """
    if not x.ndim:
        return x, np.array(0)
    lines = np.moveaxis(x, axis, -1)
    length = lines.shape[-1]
    if count and count <= length // 2 and x.size >= FEW:  # sort only those that are kept
        chosen, _ = leading(lines.reshape(-1, length), count, descending)
        places = (np.flatnonzero(chosen) % length).reshape(*lines.shape[:-1], count)
        order = _stable_order(np.take_along_axis(lines, places, -1), descending)
        order = np.take_along_axis(places, order, -1)
    else:
        order = _stable_order(lines, descending)[..., :count]
    order = np.moveaxis(order, -1, axis)
    return np.take_along_axis(x, order, axis), order


@primitive(
    results="out indices",
    exact=True,
    dtypes={"x": REAL},
    samples=[
        sample(real(2, 4)),
        sample(real(3, 2), axis=0, descending=True, stable=True),
        sample(real()),
    ],
)
def argsort(
    x: Array, *, axis: int = -1, descending: bool = False, stable: bool = False
) -> tuple[Array, Array]:
    """x sorted along an axis, and the index that each element had. It is always stable."""
    return _sorted(x, axis, descending)


@size_rule(argsort)
def _argsort_type(x: TensorType, *, axis: int) -> tuple[Type, Type]:
    normal_axis(axis, x.ndim)
    return x, x.astype(DType.int64)


@gradient(argsort, "x")
def _argsort_gradient(indices: Value, x: Shape, out_grad: Value, *, axis: int) -> Value:
    return take_along_axis_adjoint(x, indices, out_grad, axis)


@primitive(
    results="out indices",
    exact=True,
    traits=[Unordered(unless="sorted", axis="axis")],
    dtypes={"x": REAL},
    samples=[
        sample(real(2, 4), 2),
        sample(real(3, 2), 1, axis=0, largest=False, sorted=False),
        sample(real(), 1),
    ],
)
def topk(
    x: Array, k: Int = 1, *, axis: int = -1, largest: bool = True, sorted: bool = True
) -> tuple[Array, Array]:
    """The k largest or smallest elements along an axis, and their indices.

    They are always sorted.
    """
    return _sorted(x, axis, largest, k)


@size_rule(topk)
def _topk_type(x: TensorType, k: int | None, *, axis: int) -> tuple[Type, Type]:
    axis = normal_axis(axis, x.ndim)
    length = x.shape[axis] if x.ndim else 1
    require(
        k is None or may_ascend(0, k, length),
        f"k is {k}, but the axis has size {length}",
    )
    out = x.like(with_size(x.shape, axis, -1 if k is None else k)) if x.ndim else x
    return out, out.astype(DType.int64)


@formula(topk)
def _topk_formula(x: Value, k: Value, *, axis: int, largest: bool) -> tuple[Value, ...]:
    ordered = argsort.all(x, axis=axis, descending=largest, stable=True)
    if not x.ndim:
        return tuple(ordered)
    return tuple(pd.gather(part, counting(one_size(k)), axis) for part in ordered)


@gradient(topk, "x")
def _topk_gradient(x: Shape, indices: Value, out_grad: Value, k: Unused, *, axis: int) -> Value:
    return take_along_axis_adjoint(x, indices, out_grad, axis)


@AXIS_RULES.define(argsort)
def _argsort_axes(x: Value, axis: int, op: Operation) -> AxisMap:
    axis = normal_axis(axis, x.ndim)
    return along(op, (axis,), axis=axis)


AXIS_RULES.add(pd.max, reduction_axes("max"))
AXIS_RULES.add(pd.min, reduction_axes("min"))
FLOP_RULES.define(pd.max, pd.min, pd.argmax, pd.argmin)(one_for_each("x"))
