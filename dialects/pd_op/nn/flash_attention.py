"""The flash attention ops: `attend` with each one's layout and mask.

Their causal mask aligns the last query with the last key.
"""

from typing import Any

from irtool.dialects import pd
from irtool.dialects.pd_op.nn.attention import (
    Packed,
    UnusedNumber,
    attend,
    by_query_head,
    define_derivatives,
    seed_pair,
    sequence_lengths,
)
from irtool.dialects.pd_op.support.arranging import as_column, entry, sliced, uncorner
from irtool.dialects.pd_op.support.checks import require_rank
from irtool.dialects.pd_op.support.formulas import Size, cast, filled, size, sizes
from irtool.dialects.pd_op.support.indices import counting
from irtool.ir import (
    FLOAT,
    INDEX,
    DType,
    Float32,
    Operation,
    Value,
    composite,
    given,
    pinned,
    real,
    require,
    sample,
)
from irtool.ir.core.traits import MisprintedDtype
from irtool.ir.ops.samples import first_order

Results = tuple[Value, ...]

BLOCK = 128
"""Paddle's kernels take so many queries and keys at a time."""


def _drops(op: Operation) -> bool:
    return bool(op.params["dropout"]) and not op.params["is_test"]


_FLASH: dict[str, Any] = {
    "results": "out softmax softmax_lse seed_offset",
    "internal": "softmax softmax_lse seed_offset",
    "random": _drops,
    "traits": [MisprintedDtype()],  # Paddle declares softmax_lse in half precision
}
_NOT_IN_GRADIENT = "return_softmax is_test rng_name"
_QKV = [real(1, 2, 1, 2)] * 3


def _in_blocks(weights: Value, return_softmax: bool) -> Value:
    """The weights if they are asked for, in zeros whose last two sizes are whole blocks."""
    *leading, rows, columns = sizes(weights)
    shape = [*leading, *((n + BLOCK - 1) // BLOCK * BLOCK for n in (rows, columns))]
    zeros = filled(shape, 0, weights.dtype)
    return uncorner(weights, zeros) if return_softmax else zeros


def _causal(rows: Size, columns: Size) -> Value:
    return counting(columns) <= counting(rows, trailing=1) + (columns - rows)


def _dense(
    q: Value,
    k: Value,
    v: Value,
    attn_mask: Value | None,
    seed_offset: Value,
    dropout: float,
    causal: bool,
    return_softmax: bool = False,
    **_: Any,
) -> Results:
    allowed = _causal(size(q, 1), size(k, 1)) if causal else None
    out, weights, total = attend(q, k, v, allowed, attn_mask, None, dropout, seed_offset)
    return out, _in_blocks(weights, return_softmax), total


@composite(
    **_FLASH, dtypes={"q k v": FLOAT}, samples=first_order(sample(*_QKV, None, None, causal=True))
)
def flash_attn(
    q: Value,
    k: Value,
    v: Value,
    fixed_seed_offset: Value | None,
    attn_mask: Value | None,
    *,
    dropout: Float32 = 0.0,
    causal: bool = False,
    return_softmax: bool = False,
    is_test: bool = False,
    rng_name: str = "",
) -> Results:
    """Attention over [batch, position, head, feature]. The mask is added to the scores."""
    seed = seed_pair(fixed_seed_offset, dropout, is_test)
    return *_dense(q, k, v, attn_mask, seed, dropout, causal, return_softmax), seed


define_derivatives(
    flash_attn,
    _dense,
    "q k v out softmax_lse seed_offset attn_mask out_grad -> q k v",
    _NOT_IN_GRADIENT,
)


def _unstacked(qkv: Value, axis: int) -> tuple[Value, Value, Value]:
    """The axis stacks groups of query heads, then the keys and the values."""
    require_rank(qkv, axis + 3, "qkv")
    groups = size(qkv, axis) - 2
    q = pd.flatten(sliced(qkv, axis, 0, groups), start_axis=axis, stop_axis=axis + 1)
    k, v = (entry(sliced(qkv, axis, groups + n, groups + n + 1), axis, 0) for n in (0, 1))
    return q, k, v


def _stacked(qkv: Value, **others: Any) -> Results:
    return _dense(*_unstacked(qkv, 2), **others)


@composite(
    **_FLASH, dtypes={"qkv": FLOAT}, samples=first_order(sample(real(1, 2, 3, 1, 2), None, None))
)
def flash_attn_qkvpacked(
    qkv: Value,
    fixed_seed_offset: Value | None,
    attn_mask: Value | None,
    *,
    dropout: Float32 = 0.0,
    causal: bool = False,
    return_softmax: bool = False,
    is_test: bool = False,
    rng_name: str = "",
) -> Results:
    """`flash_attn`, where axis 2 stacks groups of query heads, then the keys and the values."""
    seed = seed_pair(fixed_seed_offset, dropout, is_test)
    options = {"dropout": dropout, "causal": causal, "return_softmax": return_softmax}
    return *_stacked(qkv, attn_mask=attn_mask, seed_offset=seed, **options), seed


define_derivatives(
    flash_attn_qkvpacked,
    _stacked,
    "qkv out softmax_lse seed_offset attn_mask out_grad -> qkv",
    _NOT_IN_GRADIENT,
)


def _packed(x: Value, starts: Value, padded: bool) -> Packed:
    """Padded sequences have equal shares of the positions, and `starts` only gives the lengths."""
    if not padded:
        return Packed(size(x, 0), starts)
    share = size(x, 0) // (size(starts, 0) - 1)
    return Packed(size(x, 0), counting(size(starts, 0)) * share, sequence_lengths(starts))


def _unpadded(
    q: Value,
    k: Value,
    v: Value,
    cu_seqlens_q: Value,
    cu_seqlens_k: Value,
    attn_mask: Value | None,
    seed_offset: Value,
    scale: float,
    dropout: float,
    causal: bool,
    return_softmax: bool = False,
    varlen_padded: bool = False,
    **_: Any,
) -> Results:
    require(q.ndim == k.ndim == v.ndim == 3, "q, k and v must have rank 3")
    queries, keys = _packed(q, cu_seqlens_q, varlen_padded), _packed(k, cu_seqlens_k, varlen_padded)
    allowed, bias = queries.meets(keys), None
    if causal:
        allowed = allowed & (keys.remaining >= as_column(queries.remaining))
    if attn_mask is not None:  # it is [sequence, head, query, key], padded to the longest
        sequence = as_column(queries.sequence) % size(attn_mask, 0)
        parts = sequence, as_column(queries.position), keys.position
        places = pd.stack([pd.where(allowed, part, 0) for part in parts], axis=2)
        bias = pd.gather_nd(pd.transpose(attn_mask, perm=[0, 2, 3, 1]), places)
        bias = pd.transpose(bias, perm=[2, 0, 1])
    q, k, v = (pd.unsqueeze(x, [0]) for x in (q, k, v))
    found = attend(q, k, v, allowed, bias, scale, dropout, seed_offset)
    out, weights, total = (entry(x, 0, 0) for x in found)
    return out, _in_blocks(weights, return_softmax), total


@composite(
    **_FLASH,
    dtypes={"q k v": FLOAT, "cu_seqlens_q cu_seqlens_k": INDEX},
    samples=first_order(
        sample(*[real(3, 1, 1)] * 3, *[given([0, 1, 3], "int32")] * 2, None, None, 2, 2, scale=0.5)
    ),
)
def flash_attn_unpadded(
    q: Value,
    k: Value,
    v: Value,
    cu_seqlens_q: Value,
    cu_seqlens_k: Value,
    fixed_seed_offset: Value | None,
    attn_mask: Value | None,
    max_seqlen_q: UnusedNumber,
    max_seqlen_k: UnusedNumber,
    *,
    scale: Float32,
    dropout: Float32 = 0.0,
    causal: bool = False,
    return_softmax: bool = False,
    is_test: bool = False,
    rng_name: str = "",
) -> Results:
    """Attention within sequences that lie end to end in [position, head, feature]."""
    seed = seed_pair(fixed_seed_offset, dropout, is_test)
    operands = q, k, v, cu_seqlens_q, cu_seqlens_k, attn_mask, seed
    return *_unpadded(*operands, scale, dropout, causal, return_softmax), seed


define_derivatives(
    flash_attn_unpadded,
    _unpadded,
    "q k v cu_seqlens_q cu_seqlens_k out softmax_lse seed_offset attn_mask out_grad"
    " max_seqlen_q max_seqlen_k -> q k v",
    _NOT_IN_GRADIENT,
)


def _stacked_sequences(qkv: Value, **others: Any) -> Results:
    return _unpadded(*_unstacked(qkv, 1), **others)


@composite(
    **_FLASH,
    dtypes={"qkv": FLOAT, "cu_seqlens_q cu_seqlens_k": INDEX},
    samples=first_order(
        sample(real(4, 3, 1, 1), *[given([0, 1, 3], "int32")] * 2, None, None, 2, 2, scale=0.5)
    ),
)
def flash_attn_varlen_qkvpacked(
    qkv: Value,
    cu_seqlens_q: Value,
    cu_seqlens_k: Value,
    fixed_seed_offset: Value | None,
    attn_mask: Value | None,
    max_seqlen_q: UnusedNumber,
    max_seqlen_k: UnusedNumber,
    *,
    scale: Float32,
    dropout: Float32 = 0.0,
    causal: bool = False,
    return_softmax: bool = False,
    is_test: bool = False,
    rng_name: str = "",
    varlen_padded: bool = True,
) -> Results:
    """`flash_attn_unpadded` of operands that axis 1 stacks, whose sequences may be padded alike."""
    seed = seed_pair(fixed_seed_offset, dropout, is_test)
    operands = *_unstacked(qkv, 1), cu_seqlens_q, cu_seqlens_k, attn_mask, seed
    return *_unpadded(*operands, scale, dropout, causal, return_softmax, varlen_padded), seed


define_derivatives(
    flash_attn_varlen_qkvpacked,
    _stacked_sequences,
    "qkv cu_seqlens_q cu_seqlens_k out softmax_lse seed_offset attn_mask out_grad"
    " max_seqlen_q max_seqlen_k -> qkv",
    _NOT_IN_GRADIENT,
)


def allowed_by_rows(q: Value, k: Value, startend_row_indices: Value, causal: bool) -> Value:
    """[batch, head, query, key]: is the query outside the ranges that the key is hidden from?"""
    require(startend_row_indices.ndim == 4, "the row indices must have rank 4")
    count, choices = startend_row_indices.shape[3], (1, 2) if causal else (2, 4)
    require(
        count in choices,
        f"each key has {count} row indices, but needs {choices[0]} or {choices[1]}",
    )
    indices = by_query_head(cast(startend_row_indices, DType.int64), q)
    bounds = [pd.unsqueeze(entry(indices, 3, n), [2]) for n in range(count)]
    row = counting(size(q, 1), trailing=1)
    hidden = row >= bounds[0]
    if count == choices[1]:
        hidden = hidden & (row < bounds[1])
    if causal:
        hidden = hidden | ~_causal(size(q, 1), size(k, 1))
    elif count == 2:
        hidden = hidden | (row < bounds[1])
    else:
        hidden = hidden | ((row >= bounds[2]) & (row < bounds[3]))
    return ~hidden


def _by_columns(
    q: Value,
    k: Value,
    v: Value,
    startend_row_indices: Value,
    seed_offset: Value,
    dropout: float,
    causal: bool,
    return_softmax: bool = False,
    **_: Any,
) -> Results:
    allowed = allowed_by_rows(q, k, startend_row_indices, causal)
    out, weights, total = attend(q, k, v, allowed, None, None, dropout, seed_offset)
    return out, _in_blocks(weights, return_softmax), total


@composite(
    **_FLASH,
    dtypes={"q k v": FLOAT, "startend_row_indices": INDEX},
    samples=first_order(sample(*_QKV, pinned(given([[[[2, 0], [2, 1]]]], "int32")), None)),
)
def flashmask_attention(
    q: Value,
    k: Value,
    v: Value,
    startend_row_indices: Value,
    fixed_seed_offset: Value | None,
    *,
    dropout: Float32 = 0.0,
    causal: bool = False,
    return_softmax: bool = False,
    is_test: bool = False,
    rng_name: str = "",
) -> Results:
    """`flash_attn`, where each key lists the ranges of queries that it is hidden from."""
    seed = seed_pair(fixed_seed_offset, dropout, is_test)
    return *_by_columns(q, k, v, startend_row_indices, seed, dropout, causal, return_softmax), seed


define_derivatives(
    flashmask_attention,
    _by_columns,
    "q k v startend_row_indices out softmax_lse seed_offset out_grad -> q k v",
    _NOT_IN_GRADIENT,
)
