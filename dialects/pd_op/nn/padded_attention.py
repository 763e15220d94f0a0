"""Attention over a batch of padded sequences, as cuDNN and CUTLASS compute it.

Their causal mask aligns the first query with the first key. A query in the padding gives zeros.
"""

from typing import Annotated, Any

from irtool.dialects import pd
from irtool.dialects.pd_op.nn.attention import (
    attend,
    define_derivatives,
    seed_pair,
    sequence_lengths,
)
from irtool.dialects.pd_op.support.arranging import as_column, raveled, sliced, with_trailing_axes
from irtool.dialects.pd_op.support.formulas import cast, size
from irtool.dialects.pd_op.support.indices import counting
from irtool.dialects.pd_op.support.partial import among
from irtool.ir import (
    FLOAT,
    INDEX,
    DType,
    Float32,
    IRError,
    Operation,
    Value,
    composite,
    given,
    real,
    require,
    sample,
)
from irtool.ir.core.attributes import KINDS
from irtool.ir.core.traits import MisprintedDtype
from irtool.ir.ops.samples import first_order


def _allowed(
    q: Value, k: Value, causal: bool, lengths: tuple[Value, Value] | None = None
) -> Value | None:
    """The mask for `attend`, given the numbers of queries and of keys in each sequence."""
    rows, columns = counting(size(q, 1), trailing=1), counting(size(k, 1))
    if lengths is None:
        return columns <= rows if causal else None
    queries, keys = (with_trailing_axes(raveled(cast(n, DType.int64)), 3) for n in lengths)
    inside = (rows < queries) & (columns < keys)
    return inside & (columns <= rows) if causal else inside


def _by_cudnn(
    q: Value,
    k: Value,
    v: Value,
    bias: Value | None,
    cu_seqlen_q: Value | None,
    cu_seqlen_kv: Value | None,
    rng_state: Value,
    scaling_factor: float,
    dropout_probability: float,
    mask_type_str: str,
    bias_type_str: str,
    **_: Any,
) -> tuple[Value, Value]:
    lengths = None
    if "padding" in mask_type_str:
        if cu_seqlen_q is None or cu_seqlen_kv is None:
            raise IRError("a padding mask needs both lists of starts")
        lengths = sequence_lengths(cu_seqlen_q), sequence_lengths(cu_seqlen_kv)
    allowed = _allowed(q, k, "causal" in mask_type_str, lengths)
    added = None if bias_type_str == "none" else bias
    out, _weights, total = attend(
        q, k, v, allowed, added, scaling_factor, dropout_probability, rng_state
    )
    return out, as_column(total)


def _drops(op: Operation) -> bool:
    return bool(op.params["dropout_probability"] and op.params["is_training"])


@composite(
    results="out softmax_out rng_state",
    internal="softmax_out rng_state",
    dtypes={"q k v bias": FLOAT, "cu_seqlen_q cu_seqlen_kv": INDEX},
    random=_drops,
    traits=[MisprintedDtype()],  # Paddle infers none of the dtypes
    samples=first_order(
        sample(
            *[real(1, 2, 1, 2)] * 3,
            real(1, 1, 2, 2),
            scaling_factor=0.5,
            bias_type_str="post_scale_bias",
        )
    ),
)
def fused_dot_product_attention(
    q: Value,
    k: Value,
    v: Value,
    bias: Value | None = None,
    cu_seqlen_q: Value | None = None,
    cu_seqlen_kv: Value | None = None,
    *,
    scaling_factor: Float32,
    dropout_probability: Float32 = 0.0,
    is_training: bool = False,
    mask_type_str: Annotated[
        str, among(KINDS[str], "none", "causal", "padding", "padding_causal")
    ] = "none",
    bias_type_str: Annotated[str, among(KINDS[str], "none", "post_scale_bias")] = "none",
) -> tuple[Value, Value, Value]:
    """Attention over [batch, position, head, feature]. `softmax_out` is each row's logsumexp."""
    seed = seed_pair(None, dropout_probability, not is_training)
    operands = q, k, v, bias, cu_seqlen_q, cu_seqlen_kv, seed
    found = _by_cudnn(*operands, scaling_factor, dropout_probability, mask_type_str, bias_type_str)
    return *found, seed


define_derivatives(
    fused_dot_product_attention,
    _by_cudnn,
    "q k v bias cu_seqlen_q cu_seqlen_kv out softmax_out rng_state out_grad -> q k v bias",
    without="is_training",
)


@composite(
    dtypes={"query key value mask": FLOAT, "seq_lens kv_seq_lens": INDEX},
    samples=first_order(
        sample(*[real(2, 1, 2, 1)] * 3, *[given([[2], [1]], "int32")] * 2, None, scale=0.5)
    ),
)
def variable_length_memory_efficient_attention(
    query: Value,
    key: Value,
    value: Value,
    seq_lens: Value,
    kv_seq_lens: Value,
    mask: Value | None,
    *,
    scale: Float32,
    causal: bool = False,
    pre_cache_length: int = 0,
) -> Value:
    """Attention over [batch, head, position, feature], with `pre_cache_length` further keys."""
    require(query.ndim == key.ndim == value.ndim == 4, "query, key and value must have rank 4")
    q, k, v = (pd.transpose(x, perm=[0, 2, 1, 3]) for x in (query, key, value))
    allowed = _allowed(q, k, causal, (seq_lens, kv_seq_lens + pre_cache_length))
    if mask is not None:  # it may be made for the longest sequence that a model takes
        mask = sliced(sliced(mask, 2, 0, size(q, 1)), 3, 0, size(k, 1))
    return pd.transpose(attend(q, k, v, allowed, mask, scale)[0], perm=[0, 2, 1, 3])
