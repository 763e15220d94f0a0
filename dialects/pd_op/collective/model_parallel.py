"""The ops of Paddle's tensor-parallel layers.

Their reverse rules are Paddle's. A tensor that is the same on all ranks counts once, and its whole
cotangent is on each rank. So `c_identity` and `mp_allreduce_sum` are each other's adjoint, as are
`c_split` and `c_concat`. No other ops have the derivatives of the first two, so they are core.
"""

from functools import partial

import numpy as np

from irtool.dialects import pd
from irtool.dialects.pd_op.collective.communicator import NEEDS_RANKS, communicator
from irtool.dialects.pd_op.collective.rings import (
    REDUCTIONS,
    all_reduce,
    part,
    part_size,
    reduced,
    require_ring_size,
    sum_of_chosen,
)
from irtool.dialects.pd_op.support.formulas import as_size, cast, detach, resized, size
from irtool.dialects.pd_op.support.indices import counting
from irtool.ir import (
    Array,
    DType,
    Int64,
    Operation,
    Shape,
    TensorType,
    Type,
    Value,
    composite,
    formula,
    gradient,
    index,
    jvp_rule,
    primitive,
    real,
    require,
    sample,
    shape_rule,
    vjp_rule,
)
from irtool.ir.analysis.axes import AXIS_RULES, AxisMap, along


@primitive(inplace=True, like="x", linear="x", lacks=NEEDS_RANKS)
def c_identity(
    x: Array, *, ring_id: int = 0, use_calc_stream: bool = True, use_model_parallel: bool = True
) -> Array:
    """Its operand, whose gradient is summed over the ranks."""
    return x


@AXIS_RULES.define(c_identity)
def _c_identity_axes(*, op: Operation) -> AxisMap:
    return along(op, ())


@vjp_rule(c_identity, "x")
def _c_identity_gradient(out_grad: Value, *, ring_id: int) -> Value:
    return mp_allreduce_sum(out_grad, ring_id=ring_id)


@primitive(effects=True, inplace=True, like="x", linear="x", lacks=NEEDS_RANKS)
def mp_allreduce_sum(x: Array, *, ring_id: int = 0, op: Operation) -> Array:
    """The sum of the ranks' tensors. Its gradient is passed on as it is."""
    return reduced(communicator().exchange(op, "all_reduce (sum)", x), "sum")


@gradient(mp_allreduce_sum, "x")
def _mp_allreduce_sum_gradient(out_grad: Value, *, ring_id: int) -> Value:
    return c_identity(out_grad, ring_id=ring_id)


@composite(effects=True, inplace=True, like="x", linear="x", lacks=NEEDS_RANKS)
def c_allreduce_sum(
    x: Value, *, ring_id: int = 0, use_calc_stream: bool = True, use_model_parallel: bool = False
) -> Value:
    """An older name of `mp_allreduce_sum` or, without `use_model_parallel`, of `all_reduce`."""
    return (mp_allreduce_sum if use_model_parallel else all_reduce)(x, ring_id=ring_id)


@vjp_rule(c_allreduce_sum, "x")
def _c_allreduce_sum_gradient(out_grad: Value, *, ring_id: int, use_model_parallel: bool) -> Value:
    return (c_identity if use_model_parallel else all_reduce)(out_grad, ring_id=ring_id)


@primitive(linear="x", lacks=NEEDS_RANKS)
def c_split(
    x: Array, *, rank: int, nranks: int, ring_id: int = 0, use_model_parallel: bool = True
) -> Array:
    """Part number `rank` of the last axis."""
    return np.split(x, nranks, -1)[rank]


@shape_rule(c_split)
def _c_split_type(x: TensorType, *, rank: int, nranks: int) -> Type:
    _require_position(x, rank, nranks)
    return x.like([*x.shape[:-1], part_size(x.shape[-1], nranks)])


def _require_position(x: TensorType, rank: int, nranks: int) -> None:
    require(0 <= rank < nranks, f"rank is {rank}, but nranks is {nranks}")
    require(x.ndim > 0, "its operand must have an axis")


@formula(c_split)
def _c_split_formula(x: Value, *, rank: int, nranks: int, ring_id: int) -> Value:
    return part(c_identity(x, ring_id=ring_id), -1, rank, nranks)


@vjp_rule(c_split, "x")
def _c_split_gradient(out_grad: Value, *, rank: int, nranks: int, ring_id: int) -> Value:
    return c_concat(out_grad, rank=rank, nranks=nranks, ring_id=ring_id)


@primitive(effects=True, linear="x", lacks=NEEDS_RANKS)
def c_concat(
    x: Array,
    *,
    rank: int,
    nranks: int,
    ring_id: int = 0,
    use_calc_stream: bool = True,
    use_model_parallel: bool = True,
    op: Operation,
) -> Array:
    """The tensors of all ranks, joined along the last axis."""
    require_ring_size(ring_id, nranks)
    return np.concatenate(communicator().exchange(op, "all_gather", x), -1)


@shape_rule(c_concat)
def _c_concat_type(x: TensorType, *, rank: int, nranks: int) -> Type:
    _require_position(x, rank, nranks)
    return x.like([*x.shape[:-1], -1 if x.shape[-1] == -1 else x.shape[-1] * nranks])


@formula(c_concat)
def _c_concat_formula(x: Value, *, rank: int, nranks: int, ring_id: int) -> Value:
    is_own = pd.equal(counting(nranks, trailing=1), rank)
    total = partial(mp_allreduce_sum, ring_id=ring_id)
    parts = sum_of_chosen(is_own, pd.unsqueeze(x, [x.ndim - 1]), total)
    return pd.flatten(parts, x.ndim - 1, x.ndim)


@gradient(c_concat, "x", without="use_calc_stream")
def _c_concat_gradient(out_grad: Value, *, rank: int, nranks: int, ring_id: int) -> Value:
    return c_split(out_grad, rank=rank, nranks=nranks, ring_id=ring_id)


@composite(linear="weight", samples=[sample(real(3, 2), index(2, 3, below=7), start_index=2)])
def c_embedding(
    weight: Value, x: Value, *, start_index: Int64 = 0, vocab_size: Int64 = -1
) -> Value:
    """`weight` is the rows of a table from `start_index` on. Other rows count as zeros."""
    rows, is_here = _local_rows(weight, x, start_index)
    return pd.where(is_here, pd.embedding(rows, weight), 0)


@gradient(c_embedding, "weight", without="vocab_size")
def _c_embedding_gradient(weight: Shape, x: Value, out_grad: Value, *, start_index: int) -> Value:
    rows, is_here = _local_rows(weight, x, start_index)
    return pd.embedding_grad(rows, weight, pd.where(is_here, out_grad, 0))


def _local_rows(weight: Value, x: Value, start_index: int) -> tuple[Value, Value]:
    rows = cast(x, DType.int64) - start_index
    is_here = (rows >= 0) & (rows < as_size(size(weight, 0)))
    return pd.where(is_here, rows, 0), pd.unsqueeze(is_here, [x.ndim])


def _labelled(logits: Value, label: Value, rank: int, ignore_index: int) -> tuple[Value, Value]:
    """Where the label is among this rank's classes, and where it is ignored."""
    labels = pd.reshape(cast(label, DType.int64), resized(logits, -1, 1))
    count = size(logits, -1)
    classes = counting(count)
    return pd.equal(labels - count * rank, classes), pd.equal(labels, ignore_index)


def _softmax_parts(logits: Value, ring_id: int) -> tuple[Value, Value]:
    """The logits less their maximum, and the sum of the exponentials of those."""
    largest = pd.max(detach(logits), [-1], keepdim=True)
    shifted = logits - all_reduce(largest, ring_id=ring_id, reduce_type=REDUCTIONS.index("max"))
    return shifted, mp_allreduce_sum(pd.sum(pd.exp(shifted), [-1], keepdim=True), ring_id=ring_id)


@composite(results="softmax loss", effects=True, widen=True, lacks=NEEDS_RANKS)
def c_softmax_with_cross_entropy(
    logits: Value,
    label: Value,
    *,
    ignore_index: Int64 = -100,
    ring_id: int = 0,
    rank: int,
    nranks: int,
) -> tuple[Value, Value]:
    """`cross_entropy_with_softmax`, where each rank has an equal part of the classes."""
    shifted, total = _softmax_parts(logits, ring_id)
    is_label, is_ignored = _labelled(logits, label, rank, ignore_index)
    picked = pd.sum(pd.where(is_label, shifted, 0), [-1], keepdim=True)
    loss = pd.log(total) - mp_allreduce_sum(picked, ring_id=ring_id)
    return pd.exp(shifted) / c_identity(total, ring_id=ring_id), pd.where(is_ignored, 0, loss)


@vjp_rule(c_softmax_with_cross_entropy, "logits")
def _both_results_gradient(
    softmax: Value,
    label: Value,
    softmax_grad: Value,
    loss_grad: Value,
    *,
    ignore_index: int,
    ring_id: int,
    rank: int,
) -> Value:
    weighted = all_reduce(pd.sum(softmax * softmax_grad, [-1], keepdim=True), ring_id=ring_id)
    of_loss = _loss_gradient(
        softmax, label, loss_grad, ignore_index=ignore_index, ring_id=ring_id, rank=rank
    )
    return softmax * (softmax_grad - weighted) + of_loss


def _loss_gradient(
    softmax: Value, label: Value, loss_grad: Value, *, ignore_index: int, ring_id: int, rank: int
) -> Value:
    is_label, is_ignored = _labelled(softmax, label, rank, ignore_index)
    weight = c_identity(pd.where(is_ignored, 0, loss_grad), ring_id=ring_id)
    return (softmax - cast(is_label, softmax.dtype)) * weight


gradient(c_softmax_with_cross_entropy, "logits")(_loss_gradient)


@jvp_rule(c_softmax_with_cross_entropy)
def _c_softmax_with_cross_entropy_tangents(
    softmax: Value,
    label: Value,
    logits_tangent: Value,
    *,
    ignore_index: int,
    ring_id: int,
    rank: int,
) -> tuple[Value, Value]:
    def total(terms: Value) -> Value:
        return mp_allreduce_sum(pd.sum(terms, [-1], keepdim=True), ring_id=ring_id)

    is_label, is_ignored = _labelled(softmax, label, rank, ignore_index)
    mean = total(softmax * logits_tangent)
    of_loss = pd.where(is_ignored, 0, mean - total(pd.where(is_label, logits_tangent, 0)))
    return softmax * (logits_tangent - c_identity(mean, ring_id=ring_id)), of_loss
