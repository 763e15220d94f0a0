"""Sending each token to its best experts, which have a fixed capacity, and combining their rows."""

from irtool.dialects import pd
from irtool.dialects.pd_op.experts.rows import occupants, rows_or_zeros
from irtool.dialects.pd_op.support.addressing import never_negative
from irtool.dialects.pd_op.support.arranging import as_column, as_row, permuted, raveled
from irtool.dialects.pd_op.support.checks import require_rank
from irtool.dialects.pd_op.support.epilogues import plus_row
from irtool.dialects.pd_op.support.formulas import cast, filled, reshape_like, size
from irtool.dialects.pd_op.support.indices import counting
from irtool.dialects.pd_op.support.partial import OnlyTrue
from irtool.ir import (
    FLOAT,
    INDEX,
    DType,
    Int64,
    Value,
    composite,
    given,
    gradient,
    real,
    require,
    sample,
    unify,
)

_TRANSPOSED = [1, 0]


@composite(
    results="y combine_weights scatter_index expert_offset expert_id",
    dtypes={"x": FLOAT, "gate_logits corr_bias": FLOAT},
    samples=[sample(real(3, 2), real(3, 3, low=0.1, high=1), None, k=2, capacity=2)],
)
def moe_gate_dispatch(
    x: Value,
    gate_logits: Value,
    corr_bias: Value | None,
    *,
    k: Int64,
    capacity: Int64,
    use_pad: OnlyTrue = True,
) -> tuple[Value, ...]:
    """Copy each row of x to the buffers of the k experts with the highest gate plus bias.

    All first choices are served before the second ones. A choice that finds its expert full gets
    the weight 0 and the index 0.
    """
    require(x.ndim == gate_logits.ndim == 2, "x and the gates must have rank 2")
    unify(x.shape[:1], gate_logits.shape[:1], "the numbers of tokens and of gates")
    require(k > 0 and capacity > 0, "k and the capacity must be positive")
    tokens, experts = size(x, 0), size(gate_logits, 1)
    _, best = pd.topk.all(plus_row(gate_logits, corr_bias), k, axis=1)
    choices = permuted(best, _TRANSPOSED)
    queue = as_column(raveled(choices))
    joins = cast(pd.equal(queue, counting(experts)), DType.int64)
    ahead = pd.take_along_axis(pd.cumsum(joins, 0, exclusive=True), queue, axis=1)
    ahead = reshape_like(ahead, choices)
    served = ahead < capacity
    slots = pd.where(served, choices * capacity + ahead, -1)
    gates = pd.take_along_axis(gate_logits, best, axis=1)
    return (
        rows_or_zeros(x, occupants(slots, counting(tokens), experts * capacity)),
        pd.where(permuted(served, _TRANSPOSED), gates, 0),
        cast(pd.maximum(slots, 0), DType.int32),
        pd.cumsum(pd.sum(joins, [0]), 0),
        cast(best, DType.int32),
    )


# Paddle's kernel takes each choice whose weight is not positive for one that was not served.
@gradient(moe_gate_dispatch, "x gate_logits", is_rule=False)
def _dispatch_gradient(
    combine_weights: Value,
    scatter_index: Value,
    expert_id: Value,
    y_grad: Value,
    combine_weights_grad: Value,
    *,
    capacity: int,
) -> tuple[Value, Value]:
    served = combine_weights > 0
    slots = pd.where(served, permuted(scatter_index, _TRANSPOSED), -1)
    zeros = filled([size(served, 0), size(y_grad, 0) // capacity], 0, combine_weights.dtype)
    passed = pd.where(served, combine_weights_grad, 0)
    return (
        pd.sum(rows_or_zeros(y_grad, slots), [1]),
        pd.put_along_axis(zeros, cast(expert_id, DType.int64), passed, axis=1),
    )


def _chosen_rows(x: Value, combine_weights: Value, scatter_index: Value) -> tuple[Value, Value]:
    """The indices as [token, choice], and their rows. Paddle ignores the shape that they have."""
    require_rank(x, 2)
    require_rank(combine_weights, 2, "the weights")
    slots = never_negative(reshape_like(scatter_index, combine_weights), size(x, 0))
    return slots, pd.embedding(slots, x)


_SLOTS = given([[0, 3], [2, 1]], "int32")


@composite(
    results="y",
    bilinear="x combine_weights",
    dtypes={"x combine_weights": FLOAT, "scatter_index": INDEX},
    widen=True,
    samples=[sample(real(4, 2), real(2, 2), _SLOTS)],
)
def moe_combine(x: Value, combine_weights: Value, scatter_index: Value) -> Value:
    """For each token, the weighted sum of the rows of x that it names."""
    _, rows = _chosen_rows(x, combine_weights, scatter_index)
    return pd.sum(rows * as_column(combine_weights), [1])


@composite(
    results="x_grad combine_weights_grad",
    dtypes={"x combine_weights y_grad": FLOAT, "scatter_index": INDEX},
    widen=True,
    samples=[sample(real(4, 2), real(2, 2), _SLOTS, real(2, 2))],
)
def moe_combine_grad(
    x: Value, combine_weights: Value, scatter_index: Value, y_grad: Value
) -> tuple[Value, Value]:
    """The gradient of x; and that of the weights, still to be summed over a last axis."""
    slots, rows = _chosen_rows(x, combine_weights, scatter_index)
    shares = as_column(combine_weights) * as_row(y_grad)
    return pd.embedding_grad(slots, x, shares), rows * as_row(y_grad)
