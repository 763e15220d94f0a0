"""Sorting tokens by expert with none dropped, multiplying each expert's run, and sorting back."""

from itertools import accumulate, pairwise
from typing import Annotated

from irtool.dialects import pd
from irtool.dialects.pd_op.experts.rows import occupants, rows_or_zeros
from irtool.dialects.pd_op.support.arranging import as_column, entry, raveled, sliced
from irtool.dialects.pd_op.support.checks import require_rank
from irtool.dialects.pd_op.support.formulas import cast, filled, size
from irtool.dialects.pd_op.support.indices import counting
from irtool.dialects.pd_op.support.partial import OnlyFalse, among
from irtool.ir import (
    FLOAT,
    INDEX,
    DType,
    Int32s,
    Int64s,
    Value,
    composite,
    given,
    real,
    require,
    sample,
    unify,
)
from irtool.ir.core.attributes import KINDS
from irtool.ir.ops.precision import widened

_ROUTES = given([[1, -1], [0, 1]], "int32")


def _integers(numbers: list[int]) -> Value:
    return pd.full_int_array(value=numbers, dtype=DType.int64)


@composite(
    results="hidden_states_unzipped zipped_expertwise_rowmap token_prob_unzipped scale_unzipped"
    " expert_indices",
    dtypes={"expert_routemap_topk": INDEX, "expert_prob_topk": FLOAT},
    samples=[
        sample(
            *(real(2, 2), real(2, 1), _ROUTES, real(2, 2)),
            num_experts=2,
            tokens_per_expert=[1, 2],
            padding_alignment=2,
            return_expert_indices=True,
        )
    ],
)
def moe_permute(
    hidden_states: Value,
    scale: Value | None,
    expert_routemap_topk: Value,
    expert_prob_topk: Value,
    *,
    num_experts: int,
    tokens_per_expert: Int32s,
    padding_alignment: int,
    do_gather: bool = True,
    using_ue8m0_scale: bool = False,
    return_expert_indices: bool = False,
    override_buffer_size: Annotated[int, among(KINDS[int], -1)] = -1,
) -> tuple[Value, ...]:
    """The tokens of each expert in turn, with zeros up to a multiple of `padding_alignment` rows.

    The map has each token's row with each expert, or -1. More tokens than stated are an error.
    """
    require_rank(hidden_states, 2, "the hidden states")
    unify(expert_routemap_topk.shape, expert_prob_topk.shape, "the shapes of routes and weights")
    require(len(tokens_per_expert) == num_experts, "there must be a count for each expert")
    require(padding_alignment > 0, "padding_alignment must be positive")
    lengths = (count + -count % padding_alignment for count in tokens_per_expert)
    *starts, total = accumulate(lengths, initial=0)
    experts = counting(num_experts)
    picks = pd.equal(as_column(cast(expert_routemap_topk, DType.int64)), experts)
    routed = pd.any(picks, axis=[1])
    ahead = pd.cumsum(cast(routed, DType.int64), 0, exclusive=True)
    rows = pd.where(ahead < _integers(list(tokens_per_expert)), _integers(starts) + ahead, total)
    rows = pd.where(routed, rows, -1)
    tokens = occupants(rows, counting(size(rows, 0), trailing=1), total)
    owners = occupants(rows, experts, total)
    weights = pd.sum(pd.where(picks, as_column(expert_prob_topk), 0), [1])
    nothing = filled([0], 0, DType.float32)
    no_rows = filled([0, size(hidden_states, 1)], 0, hidden_states.dtype)
    return (
        rows_or_zeros(hidden_states, tokens) if do_gather else no_rows,
        cast(rows, DType.int32),
        rows_or_zeros(raveled(weights), tokens * num_experts + owners),
        rows_or_zeros(scale, tokens) if do_gather and scale is not None else nothing,
        cast(owners if return_expert_indices else nothing, DType.int32),
    )


@composite(
    results="hidden_states expert_prob_topk",
    dtypes={
        "hidden_states_unzipped": FLOAT,
        "token_prob_unzipped": FLOAT,
        "zipped_expertwise_rowmap expert_routemap_topk": INDEX,
    },
    samples=[
        sample(
            *(real(4, 2), given([[-1, 2], [0, 3]], "int32"), _ROUTES, real(4)),
            total_zipped_tokens_num=2,
            num_experts=2,
        )
    ],
)
def moe_unpermute(
    hidden_states_unzipped: Value,
    zipped_expertwise_rowmap: Value,
    expert_routemap_topk: Value,
    token_prob_unzipped: Value,
    *,
    total_zipped_tokens_num: int,
    num_experts: int,
    use_mix_precision: bool = True,
    using_weighted_combine: OnlyFalse = False,  # Paddle's kernel does not weight a lone row
) -> tuple[Value, Value]:
    """For each token, the sum of the rows that `moe_permute` gave it; and its experts' weights."""
    require_rank(hidden_states_unzipped, 2, "the hidden states")
    rows, weights = zipped_expertwise_rowmap, raveled(token_prob_unzipped)
    unify(rows.shape, (total_zipped_tokens_num, num_experts), "the map's shape and the stated one")
    require(num_experts > 0, "there must be an expert")
    dtype = hidden_states_unzipped.dtype
    terms = widened(hidden_states_unzipped) if use_mix_precision else hidden_states_unzipped
    total = rows_or_zeros(terms, entry(rows, 1, 0))
    for expert in range(1, num_experts):  # one at a time, so that memory stays that of the result
        total = total + rows_or_zeros(terms, entry(rows, 1, expert))
    routes = cast(expert_routemap_topk, DType.int64)
    chosen = pd.take_along_axis(rows, pd.maximum(routes, 0), axis=1)
    return cast(total, dtype), rows_or_zeros(weights, pd.where(routes < 0, -1, chosen))


@composite(
    results="output",
    bilinear="lhs rhs",
    dtypes={"lhs rhs": FLOAT},
    samples=[
        sample(real(3, 2), real(3, 1, 2), batch_sizes=[2, 0, 1], trans_rhs=True),
        sample(real(3, 2), real(3, 1), batch_sizes=[1, 2], trans_lhs=True),
    ],
)
def batched_gemm(
    lhs: Value, rhs: Value, *, batch_sizes: Int64s, trans_lhs: bool = False, trans_rhs: bool = False
) -> Value:
    """Each run of the rows of lhs times its own matrix of rhs.

    With `trans_lhs`, both have such runs, and the result stacks the products lhs.T @ rhs.
    """
    require(not (trans_lhs and trans_rhs), "only one operand can be transposed")
    require(batch_sizes and min(batch_sizes) >= 0, "batch_sizes must list numbers of rows")
    require_rank(lhs, 2, "lhs")
    require_rank(rhs, 2 if trans_lhs else 3, "rhs")
    bounds = list(accumulate(batch_sizes, initial=0))
    unify(lhs.shape[:1], bounds[-1:], "the number of rows and the sum of batch_sizes")
    runs = [sliced(lhs, 0, *ends) for ends in pairwise(bounds)]
    if trans_lhs:
        unify(lhs.shape[:1], rhs.shape[:1], "the numbers of rows")
        others = (sliced(rhs, 0, *ends) for ends in pairwise(bounds))
        return pd.stack([pd.matmul(a, b, transpose_x=True) for a, b in zip(runs, others)])
    unify(rhs.shape[:1], [len(runs)], "the numbers of matrices and of batch_sizes")
    return pd.concat(
        [pd.matmul(run, entry(rhs, 0, n), transpose_y=trans_rhs) for n, run in enumerate(runs)]
    )
