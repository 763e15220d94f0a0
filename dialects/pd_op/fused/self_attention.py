"""The ops to which Paddle's inference passes turn a block of self-attention."""

from irtool.dialects import pd
from irtool.dialects.pd_op.support.arranging import entry
from irtool.dialects.pd_op.support.epilogues import fully_connected, plus
from irtool.dialects.pd_op.support.formulas import reshape_like, scaled, size, sizes
from irtool.dialects.pd_op.support.partial import OnlyFalse, OnlyTrue
from irtool.ir import FLOAT, Float32, Value, composite, real, require, sample, unify


def _attend(packed: Value, alpha: float, mask: Value | None) -> Value:
    """From [batch, length, 3, heads, width] to [batch, length, heads, width]."""
    by_head = pd.transpose(packed, perm=[2, 0, 3, 1, 4])
    query, key, value = (entry(by_head, 0, part) for part in range(3))
    scores = plus(scaled(pd.matmul(query, key, transpose_y=True), alpha), mask)
    return pd.transpose(pd.matmul(pd.softmax(scores, axis=-1), value), perm=[0, 2, 1, 3])


@composite(dtypes={"x": FLOAT}, samples=[sample(real(1, 2, 3, 2, 1), alpha=0.5, head_number=2)])
def self_dp_attention(x: Value, *, alpha: Float32 = 1.0, head_number: int = 1) -> Value:
    """softmax(alpha * Q K^T) V, where x holds Q, K and V as [batch, length, 3, heads, width]."""
    unify(x.shape, [-1, -1, 3, head_number, -1], "the shape of x and the one that it should have")
    return _attend(x, alpha, None)


@composite(
    dtypes={"input w bias bias_qk": FLOAT},
    samples=[sample(real(1, 2, 2), real(2, 3, 2), real(3, 2), real(1, 1, 1, 2), head_number=2)],
)
def multihead_matmul(
    input: Value,
    w: Value,
    bias: Value,
    bias_qk: Value | None,
    *,
    transpose_q: OnlyFalse = False,
    transpose_k: OnlyTrue = True,
    transpose_v: OnlyFalse = False,
    alpha: Float32 = 1.0,
    head_number: int = 1,
) -> Value:
    """softmax(alpha * Q K^T + bias_qk) V, where input @ w + bias holds Q, K and V side by side."""
    require(input.ndim == 3, f"the input has rank {input.ndim}, but must have rank 3")
    require(head_number > 0, f"there are {head_number} heads, but must be at least one")
    projected = fully_connected(input, pd.flatten(w, start_axis=1, stop_axis=-1), bias, 2)
    width = size(input, 2) // head_number
    packed = pd.reshape(projected, [*sizes(input)[:2], 3, head_number, width])
    return reshape_like(_attend(packed, alpha, bias_qk), input)
