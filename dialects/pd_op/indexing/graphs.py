"""Message passing on graphs: gather a row for each edge, and pool the rows at each destination.

A destination that receives nothing holds 0. Messages that tie for an extreme share its gradient.
"""

from collections.abc import Sequence
from typing import Literal

from irtool.dialects import pd
from irtool.dialects.pd_op.support.addressing import never_negative
from irtool.dialects.pd_op.support.arranging import raveled, with_trailing_axes
from irtool.dialects.pd_op.support.formulas import (
    Size,
    cast,
    expand_like,
    filled,
    full_like,
    select,
    size,
    sizes,
)
from irtool.dialects.pd_op.support.indices import entries, largest
from irtool.dialects.pd_op.support.recomputing import formula_gradients
from irtool.dialects.pd_op.support.reductions import attains, divided_by_count
from irtool.ir import (
    FLOAT,
    INDEX,
    NUMERIC,
    DType,
    IntsValue,
    Unused,
    Value,
    composite,
    derived_gradient,
    given,
    gradient,
    real,
    require,
    sample,
    unify,
)
from irtool.ir.analysis.flops import FLOP_RULES, one_for_each
from irtool.ir.core.signature import default
from irtool.ir.ops.precision import widened

Pooling = Literal["SUM", "MEAN", "MIN", "MAX"]
Combining = Literal["ADD", "MUL"]


def _gathered(x: Value, ids: Value) -> Value:
    require(x.ndim, "a tensor of rank 0 has no rows")
    return pd.gather(x, never_negative(raveled(ids), size(x, 0)), 0)


def _summed(rows: Value, ids: Value, length: Size) -> Value:
    zeros = filled([length, *sizes(rows)[1:]], 0, rows.dtype)
    return pd.index_add(zeros, never_negative(raveled(ids), length), rows, axis=0)


def _per_row(line: Value, rows: Value) -> Value:
    return with_trailing_axes(line, rows.ndim - 1)


def _arrivals(ids: Value, length: Size) -> Value:
    return _summed(full_like(raveled(ids), 1, DType.int64), ids, length)


def _averaged(totals: Value, ids: Value) -> Value:
    terms = _per_row(pd.maximum(_arrivals(ids, size(totals, 0)), 1), totals)
    if totals.dtype in FLOAT:
        return divided_by_count(totals, terms)
    return pd.sign(totals) * (pd.abs(totals) // cast(terms, totals.dtype))


def _pooled(messages: Value, ids: Value, length: Size, pooling: str) -> Value:
    unify(messages.shape[:1], [ids.tensor.size], "the numbers of messages and of destinations")
    if pooling == "SUM":
        return _summed(messages, ids, length)
    if pooling == "MEAN":
        return cast(_averaged(_summed(widened(messages), ids, length), ids), messages.dtype)
    return pd.put_along_axis(
        filled([length, *sizes(messages)[1:]], 0, messages.dtype),
        expand_like(_per_row(never_negative(raveled(ids), length), messages), messages),
        messages,
        axis=0,
        reduce="amax" if pooling == "MAX" else "amin",
        include_self=False,
    )


def _message_gradient(messages: Value, ids: Value, out_grad: Value, pooling: str) -> Value:
    """The cotangent of the messages of `_pooled`. Only the extremes read the messages."""
    if pooling in ("SUM", "MEAN"):
        return _gathered(_averaged(out_grad, ids) if pooling == "MEAN" else out_grad, ids)
    length = size(out_grad, 0)
    winners = attains(messages, _gathered(_pooled(messages, ids, length, pooling), ids))
    ties = _gathered(_summed(cast(winners, DType.int64), ids, length), ids)
    return pd.where(winners, divided_by_count(_gathered(out_grad, ids), ties), 0)


def _no_counts() -> Value:
    """What Paddle declares for the counts, unless they are needed for a mean."""
    return filled([0], 0, DType.float32)


_POOLINGS = ("SUM", "MEAN", "MAX")
_SOURCES, _TARGETS = given([0, 2, 1]), given([2, 0, 2])


@composite(
    results="out summed_ids",
    internal="summed_ids",
    dtypes={"x": NUMERIC, "segment_ids": INDEX},
    samples=[sample(real(3, 2), given([0, 0, 2]), pooltype=pooling) for pooling in _POOLINGS],
)
def segment_pool(x: Value, segment_ids: Value, *, pooltype: Pooling = "SUM") -> tuple[Value, Value]:
    """Row i pools the rows of x whose id is i."""
    length = largest(segment_ids, -1) + 1
    out = _pooled(x, segment_ids, length, pooltype)
    if pooltype != "MEAN":
        return out, _no_counts()
    return out, cast(pd.unsqueeze(_arrivals(segment_ids, length), [1]), x.dtype)


@gradient(segment_pool, "x")
def _segment_pool_gradient(
    x: Value,
    segment_ids: Value,
    out: Unused,
    summed_ids: Unused | None,
    out_grad: Value,
    *,
    pooltype: str,
) -> Value:
    return _message_gradient(x, segment_ids, out_grad, pooltype)


def _received(
    messages: Value, dst_index: Value, out_size: Value, x: Value, pooling: str
) -> tuple[Value, Value]:
    asked = entries(out_size)[0]
    length = select(asked > 0, asked, size(x, 0))
    counts = cast(_arrivals(dst_index, length), DType.int32) if pooling == "MEAN" else _no_counts()
    return _pooled(messages, dst_index, length, pooling), counts


@composite(
    results="out dst_count",
    internal="dst_count",
    dtypes={"x": NUMERIC, "src_index dst_index": INDEX},
    samples=[
        sample(real(3, 2), _SOURCES, _TARGETS, [0], reduce_op="MEAN"),
        sample(real(3), _SOURCES, _TARGETS, [4], reduce_op="MIN"),
    ],
)
def send_u_recv(
    x: Value,
    src_index: Value,
    dst_index: Value,
    out_size: IntsValue = default((0,)),
    *,
    reduce_op: Pooling = "SUM",
) -> tuple[Value, Value]:
    """Pool x[src_index] at dst_index, into `out_size` rows, or as many as x has if that is 0."""
    return _received(_gathered(x, src_index), dst_index, out_size, x, reduce_op)


@gradient(send_u_recv, "x")
def _send_u_recv_gradient(
    x: Value,
    src_index: Value,
    dst_index: Value,
    out: Unused | None,
    dst_count: Unused | None,
    out_grad: Value,
    *,
    reduce_op: str,
) -> Value:
    cotangent = _message_gradient(_gathered(x, src_index), dst_index, out_grad, reduce_op)
    return _summed(cotangent, src_index, size(x, 0))


def _combined(left: Value, right: Value, combining: str) -> Value:
    """The first axis counts edges, and the others broadcast."""
    unify(left.shape[:1], right.shape[:1], "the numbers of edges")
    rank = max(left.ndim, right.ndim)
    left, right = (
        pd.unsqueeze(rows, range(1, 1 + rank - rows.ndim)) if rows.ndim < rank else rows
        for rows in (left, right)
    )
    return left + right if combining == "ADD" else left * right


@composite(
    results="out dst_count",
    internal="dst_count",
    dtypes={"x y": NUMERIC, "src_index dst_index": INDEX},
    samples=[
        sample(real(3, 2), real(3, 1), _SOURCES, _TARGETS, [0], message_op="MUL"),
        sample(real(3, 1), real(3, 1, 2), _SOURCES, _TARGETS, [3], reduce_op="MAX"),
    ],
)
def send_ue_recv(
    x: Value,
    y: Value,
    src_index: Value,
    dst_index: Value,
    out_size: IntsValue = default((0,)),
    *,
    message_op: Combining = "ADD",
    reduce_op: Pooling = "SUM",
) -> tuple[Value, Value]:
    """`send_u_recv` of the sum or the product of x[src_index] and y, which has a row per edge."""
    messages = _combined(_gathered(x, src_index), y, message_op)
    return _received(messages, dst_index, out_size, x, reduce_op)


@gradient(send_ue_recv, "x y")
def _send_ue_recv_gradient(
    x: Value,
    y: Value,
    src_index: Value,
    dst_index: Value,
    out: Unused | None,
    dst_count: Unused | None,
    out_grad: Value,
    *,
    message_op: str,
    reduce_op: str,
) -> tuple[Value, ...]:
    def send(operands: Sequence[Value]) -> Value:
        return _combined(_gathered(operands[0], src_index), operands[1], message_op)

    cotangent = _message_gradient(send([x, y]), dst_index, out_grad, reduce_op)
    return tuple(formula_gradients(send, [x, y], cotangent))


@composite(
    dtypes={"x y": NUMERIC, "src_index dst_index": INDEX},
    samples=[
        sample(real(3, 2), real(3, 1), _SOURCES, _TARGETS, message_op=combining)
        for combining in ("ADD", "MUL")
    ],
)
def send_uv(
    x: Value, y: Value, src_index: Value, dst_index: Value, *, message_op: Combining = "ADD"
) -> Value:
    """The sum or the product of x[src_index] and y[dst_index]."""
    return _combined(_gathered(x, src_index), _gathered(y, dst_index), message_op)


derived_gradient(send_uv, "x y src_index dst_index out_grad -> x y")


FLOP_RULES.define(segment_pool)(one_for_each("x"))
