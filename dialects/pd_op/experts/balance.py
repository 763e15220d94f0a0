"""Counting the tokens of each expert, and the loss that evens those counts out."""

from typing import Annotated

from irtool.dialects import pd
from irtool.dialects.pd_op.support.arranging import raveled, sliced
from irtool.dialects.pd_op.support.checks import require_rank
from irtool.dialects.pd_op.support.formulas import (
    as_float,
    as_scalar,
    as_size,
    cast,
    expand_like,
    filled,
    full_like,
    size,
)
from irtool.dialects.pd_op.support.partial import among
from irtool.ir import (
    BOOL,
    FLOAT,
    INDEX,
    DType,
    Float32,
    Int64,
    Shape,
    Value,
    composite,
    given,
    gradient,
    index,
    positive,
    require,
    sample,
)
from irtool.ir.core.attributes import INT64
from irtool.ir.core.traits import MisprintedDtype

_COUNT_DTYPES = {7: DType.int32, 9: DType.int64}  # by their numbers in Paddle's enumeration


@composite(
    dtypes={"x": INDEX},
    traits=[MisprintedDtype()],  # Paddle declares the dtype of x
    samples=[sample(given([[1, 3, 0], [4, 3, -2]], "int32"), low=1, high=4, dtype=9)],
)
def int_bincount(
    x: Value, *, low: Int64, high: Int64, dtype: Annotated[int, among(INT64, *_COUNT_DTYPES)]
) -> Value:
    """How often each integer from `low` up to `high` occurs in x. Others are ignored."""
    require(low < high, f"there is no integer in [{low}, {high})")
    numbers = raveled(cast(x, DType.int64))
    bins = pd.where((numbers >= low) & (numbers < high), numbers - low + 1, 0)
    counts = pd.index_add(filled([high - low + 1], 0, DType.int64), bins, full_like(bins, 1))
    return cast(sliced(counts, 0, 1), _COUNT_DTYPES[dtype])


@composite(
    results="l_aux_loss seqlen_float ce",
    internal="seqlen_float ce",
    dtypes={"gate_prob tokens_mask": FLOAT, "dispatch_mask": INDEX, "dispatch_tokens_mask": BOOL},
    widen=True,
    samples=[
        sample(positive(3, 2), index(3, 2, below=2), num_experts=2),
        sample(
            *(positive(2, 2), given([3, 1]), positive(2), given([True, False, True])),
            num_experts=4,
            use_group=True,
            moe_k=2,
        ),
    ],
)
def cal_aux_loss(
    gate_prob: Value,
    dispatch_mask: Value,
    tokens_mask: Value | None = None,
    dispatch_tokens_mask: Value | None = None,
    *,
    num_experts: Int64,
    use_group: bool = False,
    moe_k: Int64 = 1,
    clip_min: Float32 = 1e-6,
) -> tuple[Value, Value, Value]:
    """`num_experts` times the sum, over experts, of the share of tokens times the mean gate.

    The masks only count the tokens. If that of dispatch covers other ranks' too, the loss is scaled
    up to all of them.
    """
    require_rank(gate_prob, 2, "gate_prob")
    require(num_experts > 0 and moe_k > 0, "num_experts and moe_k must be positive")
    rows, dtype = size(gate_prob, 0), gate_prob.dtype
    if dispatch_tokens_mask is not None:
        counted = pd.sum(cast(dispatch_tokens_mask, dtype))
    elif tokens_mask is not None:
        counted = pd.sum(tokens_mask)
    else:
        counted = as_float(rows * size(gate_prob, 1), dtype) / num_experts
    tokens = pd.maximum(counted, clip_min)
    is_summed = dispatch_mask.ndim < 2 or dispatch_mask.shape[1] == 1
    loads = raveled(dispatch_mask) if is_summed else pd.sum(dispatch_mask, [0])
    shares = cast(loads, dtype) / tokens
    loss = pd.dot(shares, pd.sum(gate_prob, [0]) / tokens) * _factor(num_experts, use_group, moe_k)
    if dispatch_tokens_mask is not None and tokens_mask is not None:
        is_local = pd.equal(as_size(rows), size(dispatch_tokens_mask, 0))
        loss = pd.where(is_local, loss, loss * counted / pd.maximum(pd.sum(tokens_mask), clip_min))
    return loss, tokens, shares


def _factor(num_experts: int, use_group: bool, moe_k: int) -> float:
    return num_experts / moe_k if use_group else num_experts


# It is not given the masks, so it misses the scaling up to other ranks' tokens.
@gradient(cal_aux_loss, "gate_prob", without="clip_min", is_rule=False)
def _aux_loss_gradient(
    gate_prob: Shape,
    seqlen_float: Value,
    ce: Value,
    l_aux_loss_grad: Value,
    *,
    num_experts: int,
    use_group: bool,
    moe_k: int,
) -> Value:
    weight = as_scalar(l_aux_loss_grad, ce.dtype) * _factor(num_experts, use_group, moe_k)
    return expand_like(ce * weight / seqlen_float, gate_prob)
