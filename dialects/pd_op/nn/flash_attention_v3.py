"""The third generation of flash attention: no dropout, but a sliding window and capped scores.

Windows are measured from the diagonal that aligns the last query with the last key.
"""

from typing import Any

from irtool.dialects import pd
from irtool.dialects.pd_op.nn.attention import Packed, UnusedNumber, attend, by_query_head
from irtool.dialects.pd_op.nn.flash_attention import BLOCK, allowed_by_rows
from irtool.dialects.pd_op.support.arranging import as_column, entry
from irtool.dialects.pd_op.support.formulas import size
from irtool.dialects.pd_op.support.indices import counting
from irtool.ir import (
    FLOAT,
    INDEX,
    Float32,
    NotStaticError,
    Value,
    composite,
    derived_gradient,
    given,
    pinned,
    real,
    require,
    sample,
)
from irtool.ir.ops.samples import first_order

Results = tuple[Value, Value]

_RESULTS: dict[str, Any] = {"results": "out softmax_lse", "internal": "softmax_lse"}
_QKV = [real(1, 2, 1, 2)] * 3


def _require_plain(q: Value, *extras: Value | None) -> None:
    if q.dtype not in FLOAT or any(extra is not None for extra in extras):
        raise NotStaticError("float8, its scales, and queries for the values are not implemented")


def _in_window(ahead: Value, causal: bool, left: int, right: int) -> Value:
    """May a query see a key that is so far ahead of its diagonal? A negative bound is none."""
    if causal:
        right = 0
    allowed = ahead <= right if right >= 0 else pd.equal(ahead, ahead)
    return allowed & (ahead >= -left) if left >= 0 else allowed


@composite(
    **_RESULTS,
    samples=first_order(sample(*_QKV, softmax_scale=0.5, is_causal=True, softcap=2.0)),
)
def flash_attn_v3(
    q: Value,
    k: Value,
    v: Value,
    q_v_: Value | None = None,
    q_descale_: Value | None = None,
    k_descale_: Value | None = None,
    v_descale_: Value | None = None,
    *,
    softmax_scale: Float32,
    is_causal: bool = False,
    window_size_left: int = -1,
    window_size_right: int = -1,
    softcap: Float32 = 0.0,
    num_splits: int = 1,
    manual_set_pack_gqa: bool = False,
    pack_gqa__: bool = False,
    sm_margin: int = 0,
) -> Results:
    """Attention over [batch, position, head, feature], and the logsumexp of each row of scores."""
    _require_plain(q, q_v_, q_descale_, k_descale_, v_descale_)
    rows, columns = size(q, 1), size(k, 1)
    ahead = counting(columns) - counting(rows, trailing=1) - (columns - rows)
    allowed = _in_window(ahead, is_causal, window_size_left, window_size_right)
    out, _, total = attend(q, k, v, allowed, None, softmax_scale, cap=softcap)
    return out, total


derived_gradient(
    flash_attn_v3,
    "q k v out softmax_lse out_grad -> q k v",
    without="num_splits manual_set_pack_gqa pack_gqa__",
)


@composite(
    **_RESULTS,
    dtypes={"cu_seqlens_q cu_seqlens_k seqused_q seqused_k": INDEX},
    samples=first_order(
        sample(
            *[real(3, 1, 1)] * 3,
            *[given([0, 1, 3], "int32")] * 2,
            *(None, None, None, None, None, None, 2, 2),
            softmax_scale=0.5,
        )
    ),
)
def flash_attn_v3_varlen(
    q: Value,
    k: Value,
    v: Value,
    cu_seqlens_q: Value,
    cu_seqlens_k: Value,
    seqused_q: Value | None,
    seqused_k: Value | None,
    qv: Value | None,
    q_descale: Value | None,
    k_descale: Value | None,
    v_descale: Value | None,
    max_seqlen_q: UnusedNumber,
    max_seqlen_k: UnusedNumber,
    *,
    softmax_scale: Float32,
    causal: bool = False,
    window_size_left: int = -1,
    window_size_right: int = -1,
    softcap: Float32 = 0.0,
    num_splits: int = 1,
    manual_set_pack_gqa: bool = False,
    pack_gqa: bool = False,
    sm_margin: int = 0,
) -> Results:
    """`flash_attn_v3` within sequences that lie end to end, and of which a part may be in use."""
    _require_plain(q, qv, q_descale, k_descale, v_descale)
    require(q.ndim == k.ndim == v.ndim == 3, "q, k and v must have rank 3")
    queries = Packed(size(q, 0), cu_seqlens_q, seqused_q)
    keys = Packed(size(k, 0), cu_seqlens_k, seqused_k)
    ahead = as_column(queries.remaining) - keys.remaining
    allowed = queries.meets(keys) & _in_window(ahead, causal, window_size_left, window_size_right)
    q, k, v = (pd.unsqueeze(x, [0]) for x in (q, k, v))
    out, _, total = attend(q, k, v, allowed, None, softmax_scale, cap=softcap)
    return entry(out, 0, 0), entry(total, 0, 0)


derived_gradient(
    flash_attn_v3_varlen,
    "q k v out softmax_lse cu_seqlens_q cu_seqlens_k seqused_q seqused_k out_grad"
    " max_seqlen_q max_seqlen_k -> q k v",
    unused="max_seqlen_q max_seqlen_k",
    without="num_splits manual_set_pack_gqa pack_gqa",
)


@composite(
    **_RESULTS,
    dtypes={"q k v": FLOAT, "startend_row_indices block_mask": INDEX},
    samples=first_order(
        sample(*_QKV, pinned(given([[[[2, 0], [2, 1]]]], "int32")), softmax_scale=0.5)
    ),
)
def flashmask_attention_v2(
    q: Value,
    k: Value,
    v: Value,
    startend_row_indices: Value,
    block_mask: Value | None = None,
    *,
    softmax_scale: Float32,
    is_causal: bool = False,
) -> Results:
    """`flashmask_attention`, where a 0 in `block_mask` also hides 128 keys from 128 queries."""
    allowed = allowed_by_rows(q, k, startend_row_indices, is_causal)
    if block_mask is not None:
        kept = pd.gather(by_query_head(block_mask, q), counting(size(q, 1)) // BLOCK, 2)
        allowed = allowed & pd.not_equal(pd.gather(kept, counting(size(k, 1)) // BLOCK, 3), 0)
    out, _, total = attend(q, k, v, allowed, None, softmax_scale)
    return out, total


derived_gradient(
    flashmask_attention_v2,
    "q k v out softmax_lse startend_row_indices block_mask out_grad -> q k v",
)
