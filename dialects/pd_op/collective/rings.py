"""The collective ops in which all ranks of a ring take part.

Each reverse rule is the adjoint of the op as a map from all ranks' operands to all ranks' results.
So the gradient that a rank gets is that of the sum of all ranks' losses.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from irtool.dialects import pd
from irtool.dialects.builtin import as_declared
from irtool.dialects.pd_op.collective.communicator import NEEDS_RANKS, communicator
from irtool.dialects.pd_op.support.addressing import require_within
from irtool.dialects.pd_op.support.formulas import (
    Size,
    as_size,
    cast,
    reshape_like,
    resized,
    size,
    sizes,
)
from irtool.dialects.pd_op.support.indices import counting
from irtool.dialects.pd_op.support.reductions import attains, divided_by_count
from irtool.ir import (
    Array,
    DType,
    Operation,
    TensorType,
    Type,
    Value,
    composite,
    formula,
    jvp_rule,
    primitive,
    require,
    shape_rule,
    vjp_rule,
)
from irtool.ir.ops.shapes import divides
from irtool.ir.ops.tables import CONTEXT_TYPE_RULES

REDUCTIONS = ("sum", "max", "min", "prod", "avg", "any", "all")
"""In the order of Paddle's `reduce_type`."""

_UFUNCS: dict[str, Any] = {
    "sum": np.add,
    "max": np.maximum,
    "min": np.minimum,
    "prod": np.multiply,
    "any": np.logical_or,
    "all": np.logical_and,
}


def reduced(terms: Sequence[Array], reduction: str) -> Array:
    if reduction == "avg":
        total = reduced(terms, "sum") / len(terms)
    else:
        total = reduce(_UFUNCS[reduction], terms)
    return np.array(total, terms[0].dtype)


@primitive(name="dist_op.ring_position", results="position size", effects=True, lacks=NEEDS_RANKS)
def ring_position(*, ring_id: int) -> tuple[Array, Array]:
    """This rank's position in a ring, and the size of the ring. Paddle has no such op."""
    position, count = communicator().position(ring_id)
    return np.array(position, np.int64), np.array(count, np.int64)


@shape_rule(ring_position)
def _ring_position_types() -> tuple[Type, Type]:
    return TensorType([], DType.int64), TensorType([], DType.int64)


def require_ring_size(ring_id: int, nranks: int) -> None:
    count = communicator().position(ring_id)[1]
    require(nranks == count, f"nranks is {nranks}, but ring {ring_id} has {count} ranks")


def part_size(whole: int, nranks: int) -> int:
    require(nranks > 0, f"nranks is {nranks}, but must be positive")
    require(divides(nranks, whole), f"{nranks} ranks cannot share a size of {whole}")
    return -1 if whole == -1 else whole // nranks


@primitive(effects=True, inplace=True, like="x", lacks=NEEDS_RANKS)
def all_reduce(x: Array, *, ring_id: int = 0, reduce_type: int = 0, op: Operation) -> Array:
    """The sum, max, min, prod, avg, any or all (`reduce_type` 0 to 6) of the ranks' tensors."""
    reduction = REDUCTIONS[reduce_type]
    return reduced(communicator().exchange(op, f"all_reduce ({reduction})", x), reduction)


@shape_rule(all_reduce)
def _all_reduce_type(x: TensorType, *, reduce_type: int) -> Type:
    require(0 <= reduce_type < len(REDUCTIONS), f"reduce_type is {reduce_type}, not from 0 to 6")
    return x.plain


def _weighted(term: Value, x: Value, out: Value, ring_id: int, reduce_type: int) -> Value:
    """`term` times the derivative of the reduction with respect to this rank's operand."""
    reduction = REDUCTIONS[reduce_type]
    require(reduction not in ("any", "all"), f"the reduction '{reduction}' has no derivative")
    if reduction in ("max", "min"):
        winners = attains(x, out)  # as in `max`, ties share the derivative
        ties = all_reduce(cast(winners, DType.int32), ring_id=ring_id)
        return pd.where(winners, divided_by_count(term, ties), 0)
    if reduction == "prod":
        position, count = ring_position.all(ring_id=ring_id)
        own = _is_row(position, count, x.ndim)
        return term * pd.prod(pd.where(own, 1, stacked(x, ring_id, position, count)), [0])
    return term


def _summed(term: Value, ring_id: int, reduce_type: int) -> Value:
    averages = REDUCTIONS[reduce_type] == "avg"
    return all_reduce(term, ring_id=ring_id, reduce_type=reduce_type if averages else 0)


@vjp_rule(all_reduce, "x")
def _all_reduce_gradient(
    x: Value, out: Value, out_grad: Value, *, ring_id: int, reduce_type: int
) -> Value:
    return _weighted(_summed(out_grad, ring_id, reduce_type), x, out, ring_id, reduce_type)


@jvp_rule(all_reduce)
def _all_reduce_tangent(
    x: Value, out: Value, x_tangent: Value, *, ring_id: int, reduce_type: int
) -> Value:
    return _summed(_weighted(x_tangent, x, out, ring_id, reduce_type), ring_id, reduce_type)


def _is_row(position: Size, count: Size, ndim: int) -> Value:
    return pd.equal(counting(count, trailing=ndim), position)


def sum_of_chosen(chosen: Value, x: Value, total: Callable[[Value], Value]) -> Value:
    """Each element from the one rank that has chosen it. Adding -0 changes no float."""
    nothing = -0.0 if x.type.differentiable else 0
    numbers = cast(x, DType.int32) if x.dtype is DType.bool else x
    return cast(total(pd.where(chosen, numbers, nothing)), x.dtype)


def stacked(x: Value, ring_id: int, position: Size, count: Size) -> Value:
    """The tensors of all ranks, along a new first axis."""
    if isinstance(position, int) and isinstance(count, int):
        return all_gather(pd.unsqueeze(x, [0]), ring_id=ring_id, nranks=count)
    is_own = _is_row(position, count, x.ndim)
    return sum_of_chosen(is_own, pd.unsqueeze(x, [0]), partial(all_reduce, ring_id=ring_id))


def part(x: Value, axis: int, position: Size, count: Size) -> Value:
    """One of `count` equal parts along an axis."""
    axis %= x.ndim
    parts = pd.reshape(x, resized(x, axis, count, size(x, axis) // count))
    chosen = pd.gather(parts, pd.reshape(as_size(position), [1]), axis)
    return pd.squeeze(chosen, [axis])


@primitive(effects=True, linear="x", lacks=NEEDS_RANKS)
def all_gather(x: Array, *, ring_id: int = 0, nranks: int, op: Operation) -> Array:
    """The tensors of all ranks, joined along the first axis."""
    require_ring_size(ring_id, nranks)
    return np.concatenate(communicator().exchange(op, "all_gather", np.atleast_1d(x)))


@shape_rule(all_gather)
def _all_gather_type(x: TensorType, *, nranks: int) -> Type:
    require(nranks > 0, f"nranks is {nranks}, but must be positive")
    rows, *others = x.shape or (1,)
    return x.like([-1 if rows == -1 else rows * nranks, *others])


@formula(all_gather)
def _all_gather_formula(x: Value, *, ring_id: int, nranks: int) -> Value:
    rows, *others = sizes(x) or [1]
    tensors = stacked(x, ring_id, ring_position(ring_id=ring_id), nranks)
    return pd.reshape(tensors, [rows * nranks, *others])


@vjp_rule(all_gather, "x")
def _all_gather_gradient(x: Value, out_grad: Value, *, ring_id: int, nranks: int) -> Value:
    return reshape_like(reduce_scatter(out_grad, ring_id=ring_id, nranks=nranks), x)


@primitive(effects=True, linear="x", lacks=NEEDS_RANKS)
def reduce_scatter(x: Array, *, ring_id: int = 0, nranks: int, op: Operation) -> Array:
    """This rank's part, along the first axis, of the sum of the ranks' tensors."""
    require_ring_size(ring_id, nranks)
    total = reduced(communicator().exchange(op, "reduce_scatter", x), "sum")
    return np.split(total, nranks)[communicator().position(ring_id)[0]]


@shape_rule(reduce_scatter)
def _reduce_scatter_type(x: TensorType, *, nranks: int) -> Type:
    require(x.ndim > 0, "its operand must have an axis")
    return x.like([part_size(x.shape[0], nranks), *x.shape[1:]])


@formula(reduce_scatter)
def _reduce_scatter_formula(x: Value, *, ring_id: int, nranks: int) -> Value:
    return part(all_reduce(x, ring_id=ring_id), 0, ring_position(ring_id=ring_id), nranks)


@vjp_rule(reduce_scatter, "x")
def _reduce_scatter_gradient(out_grad: Value, *, ring_id: int, nranks: int) -> Value:
    return all_gather(out_grad, ring_id=ring_id, nranks=nranks)


@CONTEXT_TYPE_RULES.define(all_gather, reduce_scatter)
def _declared_on_a_mesh(op: Operation) -> Sequence[Type]:
    """Paddle prints a rank's program with global shapes, which these ops need not change."""
    if any(value is not None and value.type.plain is not value.type for value in op.operands):
        return as_declared(op)
    return op.definition.result_types(op.params, op.operands, op.wanted)


@primitive(effects=True, linear="x", like="x", lacks=NEEDS_RANKS)
def all_to_all(x: Array, *, ring_id: int = 0, op: Operation) -> Array:
    """Part j, along the first axis, of the rank at position i becomes part i of that at j."""
    position, count = communicator().position(ring_id)
    require(x.ndim > 0, "its operand must have an axis")
    part_size(len(x), count)
    tensors = communicator().exchange(op, "all_to_all", x)
    return np.concatenate([np.split(tensor, count)[position] for tensor in tensors])


def all_to_all_by_gathering(x: Value, ring_id: int, position: Size, count: Size) -> Value:
    return reshape_like(part(stacked(x, ring_id, position, count), 1, position, count), x)


@formula(all_to_all)
def _all_to_all_formula(x: Value, *, ring_id: int) -> Value:
    return all_to_all_by_gathering(x, ring_id, *ring_position.all(ring_id=ring_id))


@vjp_rule(all_to_all, "x")
def _all_to_all_gradient(out_grad: Value, *, ring_id: int) -> Value:
    return all_to_all(out_grad, ring_id=ring_id)


@primitive(effects=True, inplace=True, linear="x", like="x", lacks=NEEDS_RANKS)
def broadcast(x: Array, *, ring_id: int = 0, root: int = 0, op: Operation) -> Array:
    """The tensor of the rank at position `root`."""
    tensors = communicator().exchange(op, f"broadcast (root {root})", x)
    require(0 <= root < len(tensors), f"root is {root}, but the ring has {len(tensors)} ranks")
    return tensors[root].copy()


def _is_root(ring_id: int, root: int) -> Value:
    position, count = ring_position.all(ring_id=ring_id)
    return pd.equal(position, require_within(as_size(root), count))


@formula(broadcast)
def _broadcast_formula(x: Value, *, ring_id: int, root: int) -> Value:
    return sum_of_chosen(_is_root(ring_id, root), x, partial(all_reduce, ring_id=ring_id))


@vjp_rule(broadcast, "x")
def _broadcast_gradient(out_grad: Value, *, ring_id: int, root: int) -> Value:
    return pd.where(_is_root(ring_id, root), all_reduce(out_grad, ring_id=ring_id), 0)


@composite(name="reduce", effects=True, inplace=True, like="x", lacks=NEEDS_RANKS)
def reduce_at_root(x: Value, *, ring_id: int = 0, root_id: int = 0, reduce_type: int = 0) -> Value:
    """As `all_reduce` at the position `root_id`. The other ranks keep their tensors."""
    total = all_reduce(x, ring_id=ring_id, reduce_type=reduce_type)
    return pd.where(_is_root(ring_id, root_id), total, x)


@vjp_rule(reduce_at_root, "x")
def _reduce_gradient(
    x: Value, out_grad: Value, *, ring_id: int, root_id: int, reduce_type: int
) -> Value:
    is_root = _is_root(ring_id, root_id)
    shared = _summed(pd.where(is_root, out_grad, 0), ring_id, reduce_type)
    is_linear = REDUCTIONS[reduce_type] in ("sum", "avg")
    total = x if is_linear else all_reduce(x, ring_id=ring_id, reduce_type=reduce_type)
    return _weighted(shared, x, total, ring_id, reduce_type) + pd.where(is_root, 0, out_grad)


@composite(effects=True, like="x", lacks=NEEDS_RANKS)
def barrier(x: Value, *, ring_id: int = 0) -> Value:
    """Its operand, once all ranks are here."""
    all_reduce(pd.full(shape=[1], value=0, dtype=DType.int32), ring_id=ring_id)
    return pd.assign(x)


@vjp_rule(barrier, "x")
def _barrier_gradient(out_grad: Value) -> Value:
    return out_grad
