"""What goes with `embedding`: other ways to gather its gradient, and ids in shards of a table."""

from irtool.dialects import pd
from irtool.dialects.pd_op.support.addressing import require_within
from irtool.dialects.pd_op.support.arranging import as_column, raveled
from irtool.dialects.pd_op.support.formulas import (
    cast,
    detach,
    filled,
    full_like,
    reshape_like,
    size,
    widened_dtype,
    zero_with_slope,
)
from irtool.ir import (
    FLOAT,
    INDEX,
    INTEGER,
    DType,
    Int64,
    Shape,
    Value,
    composite,
    given,
    gradient,
    in_place,
    real,
    require,
    sample,
)
from irtool.ir.core.types import COMPLEX
from irtool.ir.ops.precision import widened


def _frequencies(x: Value, weight: Value, padding_idx: int) -> Value:
    """How often each id occurs among the ids, with a last axis of size 1."""
    ids = raveled(cast(x, DType.int64))
    bins = pd.where(pd.equal(ids, padding_idx), 0, ids + 1)  # padding may lie outside the table
    empty = filled([size(weight, 0) + 1], 0, DType.int64)
    counts = pd.gather(pd.index_add(empty, bins, full_like(bins, 1)), bins, 0)
    return as_column(reshape_like(cast(counts, widened_dtype(weight.dtype)), x))


@composite(
    dtypes={"x": INTEGER, "weight": FLOAT | COMPLEX | {DType.int8}},
    lacks={"derivative": "its gradient is a mean over the uses of a row, and not their sum"},
    samples=[
        sample(given([[1, 0, 1], [2, 1, 0]]), real(4, 2)),
        sample(given([1, 0, 1, 2, 0]), real(3, 2), padding_idx=1),
    ],
)
def embedding_with_scaled_gradient(x: Value, weight: Value, *, padding_idx: Int64 = -1) -> Value:
    """`embedding`, with the gradient of each row divided by the number of its uses."""
    rows = pd.embedding(x, weight, padding_idx=padding_idx)
    if not rows.type.differentiable:
        return rows
    zeros = zero_with_slope(widened(rows)) / _frequencies(x, weight, padding_idx)
    return detach(rows) + cast(zeros, rows.dtype)


@gradient(embedding_with_scaled_gradient, "weight")
def _scaled_gradient(x: Value, weight: Shape, out_grad: Value, *, padding_idx: int) -> Value:
    shares = widened(out_grad) / _frequencies(x, weight, padding_idx)
    return pd.embedding_grad(x, weight, cast(shares, out_grad.dtype), padding_idx=padding_idx)


@composite(
    results="main_grad_out",
    dtypes={"token_indices": INTEGER, "main_grad_": FLOAT, "out_grad": FLOAT},
    linear="main_grad_ out_grad",
    samples=[sample(given([[1, 0], [1, 3]]), real(4, 2), real(2, 2, 2))],
)
def embedding_grad_add_to(token_indices: Value, main_grad_: Value, out_grad: Value) -> Value:
    """The gradient of an embedding's table, added to an earlier one in the dtype of that."""
    cotangent = cast(out_grad, main_grad_.dtype)
    return main_grad_ + pd.embedding_grad(token_indices, main_grad_, cotangent)


in_place(embedding_grad_add_to, {"main_grad_out": "main_grad_"})


@composite(
    dtypes={"input": INDEX},
    samples=[
        sample(given([[0], [3], [4], [6]]), index_num=7, nshards=2, shard_id=1),
        sample(given([[5], [1]], "int32"), index_num=6, nshards=3, shard_id=0, ignore_value=9),
    ],
)
def shard_index(
    input: Value, *, index_num: int, nshards: int, shard_id: int, ignore_value: int = -1
) -> Value:
    """Each id's place in one of some equal shards of a table, or `ignore_value` if in another."""
    require(index_num > 0, f"index_num is {index_num}, but must be positive")
    require(0 <= shard_id < nshards, f"shard_id is {shard_id}, but nshards is {nshards}")
    length = -(-index_num // nshards)
    ids = cast(require_within(input, index_num), input.dtype)
    return pd.where(pd.equal(ids // length, shard_id), ids % length, ignore_value)
