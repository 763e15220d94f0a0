"""Fused attention: softmax(scale * q k^T + bias) v, over the pairs of positions that a mask allows.

These ops are the plain formula, which holds all scores in memory. Keys and values may have fewer
heads than queries. A query that may see no key gives zeros.

Dropout hashes the op's last result, a seed and an offset, so the derivatives draw the same mask.
An offset of -1 stands for no dropout, since the gradient ops do not have `is_test`.
"""

import math
from collections.abc import Callable, Sequence
from typing import Annotated, Any

from irtool.dialects import pd
from irtool.dialects.pd_op.support.arranging import as_column, entry, sliced
from irtool.dialects.pd_op.support.formulas import as_float, cast, size, sizes
from irtool.dialects.pd_op.support.hashing import hashed_uniform
from irtool.dialects.pd_op.support.indices import counting, flat_positions
from irtool.dialects.pd_op.support.recomputing import Slots, formula_jvp, formula_vjp
from irtool.ir import (
    FLOAT,
    INDEX,
    Builder,
    DType,
    Float32,
    OpDef,
    Operation,
    Value,
    composite,
    gradient,
    jvp_rule,
    real,
    require,
    sample,
    unify,
    vjp_rule,
)
from irtool.ir.core.signature import Form, Operand, Role, named_function
from irtool.ir.core.traits import MisprintedDtype
from irtool.ir.ops.precision import widened
from irtool.ir.ops.samples import first_order

UnusedNumber = Annotated[Value, Form.NUMBER, Role.UNUSED]

_OFFSET_STEP = 1000003  # a large prime, so that near seeds and offsets give other sums


def seed_pair(fixed: Value | None, dropout: float, is_test: bool) -> Value:
    require(0 <= dropout < 1, f"the dropout is {dropout}, but must be in [0, 1)")
    if not dropout or is_test:
        return pd.full(shape=[2], value=-1 if dropout else 0, dtype=DType.int64)
    return pd.randint([2], low=0, high=2**31 - 1) if fixed is None else cast(fixed, DType.int64)


def attend(
    q: Value,
    k: Value,
    v: Value,
    allowed: Value | None,
    bias: Value | None,
    scale: float | None,
    dropout: float = 0.0,
    seed: Value | None = None,
    cap: float = 0.0,
) -> tuple[Value, Value, Value]:
    """The output, the weights [batch, head, query, key], and the logsumexp of each row of scores.

    q, k, v and the output are [batch, position, head, feature]. A positive `cap` bounds the scores.
    """
    require(q.ndim == k.ndim == v.ndim == 4, "q, k and v must have rank 4")
    unify(k.shape[:3], v.shape[:3], "the shapes of the keys and the values")
    unify(q.shape[::3], k.shape[::3], "the batch and feature sizes of the queries and the keys")
    heads, shared = q.shape[2], k.shape[2]
    divides = -1 in (heads, shared) or (shared and heads % shared == 0)
    require(divides, f"{heads} heads of queries cannot share {shared} heads of keys")
    queries, keys, values = (pd.transpose(widened(x), perm=[0, 2, 1, 3]) for x in (q, k, v))
    keys, values = by_query_head(keys, q), by_query_head(values, q)
    scores = pd.matmul(queries, keys, transpose_y=True)
    scores = scores * (pd.rsqrt(as_float(size(q, 3), scores.dtype)) if scale is None else scale)
    if cap > 0:
        scores = pd.tanh(scores / cap) * cap
    if bias is not None:
        require(bias.dtype in FLOAT, f"the mask is {bias.type}, but must be floats to add")
        scores = scores + pd.expand(cast(bias, scores.dtype), sizes(scores))
    if allowed is not None:
        scores = pd.where(allowed, scores, -math.inf)
    blind = pd.all(pd.equal(scores, -math.inf), axis=[3], keepdim=True)
    weights = pd.where(blind, 0, pd.softmax(pd.where(blind, 0, scores), axis=3))
    if dropout and seed is not None:
        offset = entry(seed, 0, 1)
        drawn = hashed_uniform(entry(seed, 0, 0) + offset * _OFFSET_STEP, flat_positions(weights))
        dropped = pd.where(drawn >= dropout, weights / (1 - dropout), 0)
        weights = pd.where(offset < 0, weights, dropped)
    out = cast(pd.transpose(weights @ values, perm=[0, 2, 1, 3]), q.dtype)
    return out, cast(weights, q.dtype), pd.logsumexp(scores, axis=[3])


def sequence_lengths(starts: Value) -> Value:
    """From the start of each sequence, and the end of the last."""
    return sliced(starts, 0, 1) - sliced(starts, 0, 0, size(starts, 0) - 1)


def by_query_head(x: Value, q: Value) -> Value:
    """x, whose axis 1 has heads that runs of query heads share, with one for each query head."""
    if x.shape[1] == q.shape[2] != -1:
        return x
    return pd.gather(x, counting(size(q, 2)) // (size(q, 2) // size(x, 1)), 1)


class Packed:
    """Positions in sequences that lie end to end. `starts` also has the end of the last.

    With `lengths`, only so many positions of each sequence are in use.
    """

    def __init__(self, total: Value | int, starts: Value, lengths: Value | None = None) -> None:
        starts = cast(starts, DType.int64)
        begun = cast(counting(total, trailing=1) >= starts, DType.int64)
        self.inside = counting(total) < pd.max(starts)
        self.sequence = pd.where(self.inside, pd.sum(begun, [1]) - 1, 0)
        self.position = counting(total) - pd.gather(starts, self.sequence, 0)
        self.remaining = pd.gather(starts, self.sequence + 1, 0) - counting(total)
        if lengths is not None:
            self.remaining = pd.gather(cast(lengths, DType.int64), self.sequence, 0) - self.position
            self.inside = self.inside & (self.remaining > 0)

    def meets(self, keys: "Packed") -> Value:
        """[query, key]: are they in one sequence?"""
        same = pd.equal(as_column(self.sequence), keys.sequence)
        return same & as_column(self.inside) & keys.inside


def define_derivatives(
    op: OpDef, formula: Callable[..., Slots], signature: str, without: str
) -> OpDef:
    """Give `op` both modes, and `X_grad` with a signature such as "q k v out_grad -> q k v".

    `formula` takes the operands, the seed and the attributes by name, and gives the other results.
    """
    names, wrt = (part.split() for part in signature.split("->"))
    out, *_, seed = op.results or ()
    own = list(op.operand_index)

    def of(variables: Sequence[str], given: dict[str, Any]) -> Callable[..., Slots]:
        return lambda *values: formula(**given | dict(zip(variables, values)))

    def reverse(wanted: Sequence[bool], **given: Any) -> Slots:
        operands = [given[name] for name in wrt]
        return formula_vjp(of(wrt, given), operands, [given[f"{out}_grad"]], wanted)

    def forward(**given: Any) -> Slots:
        tangents = [given[f"{name}_tangent"] for name in own]
        return *formula_jvp(of(own, given), [given[name] for name in own], tangents), None

    unused = {*(op.results or ()), "max_seqlen_q", "max_seqlen_k"}
    operands = tuple(Operand(n, role=Role.UNUSED if n in unused else Role.DATA) for n in names)
    jvp_rule(op)(named_function(forward, [*own, seed, *(f"{name}_tangent" for name in own)]))
    rule = named_function(reverse, names, ["wanted"], operands)
    return gradient(op, " ".join(wrt), without=without)(rule)


def _efficient(
    query: Value,
    key: Value,
    value: Value,
    bias: Value | None,
    cu_seqlens_q: Value | None,
    cu_seqlens_k: Value | None,
    seed_and_offset: Value,
    causal: bool,
    dropout_p: float,
    scale: float,
    causal_diagonal: Value | None = None,
    seqlen_k: Value | None = None,
    **_: Any,
) -> tuple[Value, Value]:
    """Here the causal mask aligns the first query with the first key."""
    rows, columns, allowed = counting(size(query, 1), trailing=1), counting(size(key, 1)), None
    sequence = counting(size(query, 0), trailing=3)
    if cu_seqlens_q is not None and cu_seqlens_k is not None:
        queries, keys = Packed(size(query, 1), cu_seqlens_q), Packed(size(key, 1), cu_seqlens_k)
        rows, columns, allowed = as_column(queries.position), keys.position, queries.meets(keys)
        sequence = as_column(queries.sequence)

    def of_sequence(numbers: Value) -> Value:
        return pd.gather_nd(cast(numbers, DType.int64), pd.unsqueeze(sequence, [-1]))

    limits = [] if seqlen_k is None else [columns < of_sequence(seqlen_k)]
    if causal:
        shift = 0 if causal_diagonal is None else of_sequence(causal_diagonal)
        limits.append(columns <= rows + shift)
    for limit in limits:
        allowed = limit if allowed is None else allowed & limit
    factor = None if scale < 0 else scale
    out, _weights, total = attend(
        query, key, value, allowed, bias, factor, dropout_p, seed_and_offset
    )
    return out, total


def _drops(op: Operation) -> bool:
    return bool(op.params["dropout_p"]) and not op.params["is_test"]


@composite(
    results="output logsumexp seed_and_offset",
    internal="logsumexp seed_and_offset",
    dtypes={"query key value": FLOAT, "cu_seqlens_q cu_seqlens_k": INDEX},
    random=_drops,
    traits=[MisprintedDtype()],
    samples=first_order(sample(*[real(1, 2, 1, 2)] * 3, *[None] * 5, -1, -1)),
)
def memory_efficient_attention(
    query: Value,
    key: Value,
    value: Value,
    bias: Value | None,
    cu_seqlens_q: Value | None,
    cu_seqlens_k: Value | None,
    causal_diagonal: Value | None,
    seqlen_k: Value | None,
    max_seqlen_q: UnusedNumber,
    max_seqlen_k: UnusedNumber,
    *,
    causal: bool = False,
    dropout_p: float = 0.0,
    scale: Float32 = -1.0,
    is_test: bool = False,
) -> tuple[Value, Value, Value]:
    """Attention over [batch, position, head, feature]. A negative scale is 1 / sqrt(features)."""
    require((cu_seqlens_q is None) == (cu_seqlens_k is None), "it needs both lists of starts")
    seed = seed_pair(None, dropout_p, is_test)
    operands = query, key, value, bias, cu_seqlens_q, cu_seqlens_k, seed
    return *_efficient(*operands, causal, dropout_p, scale, causal_diagonal, seqlen_k), seed


_efficient_grad = define_derivatives(
    memory_efficient_attention,
    _efficient,
    "query key value bias cu_seqlens_q cu_seqlens_k output logsumexp seed_and_offset output_grad"
    " max_seqlen_q max_seqlen_k -> query key value bias",
    without="is_test",
)


@vjp_rule(memory_efficient_attention, "query key value bias")
def _efficient_gradient(output_grad: Value, *, op: Operation, wanted: Sequence[bool]) -> Slots:
    """Paddle's gradient op lacks two operands that limit the keys, so it cannot always serve."""
    given: dict[str, Any] = dict(zip(op.definition.operand_index, op.operands))
    given |= dict(zip(op.definition.results or (), op.results)) | {"output_grad": output_grad}
    attributes = {name: op.params[name] for name in ("causal", "dropout_p", "scale")}
    if given["causal_diagonal"] is None and given["seqlen_k"] is None:
        operands = [given[name] for name in _efficient_grad.operand_index]
        grad = Builder.here().create(_efficient_grad, operands, attributes, wanted=tuple(wanted))
        return tuple(result if want else None for result, want in zip(grad.results, wanted))

    def formula(*values: Value) -> Slots:
        varied: dict[str, Any] = dict(zip(given, values))
        return _efficient(**given | varied, **attributes)

    return formula_vjp(formula, op.operands[:4], [output_grad], wanted)
