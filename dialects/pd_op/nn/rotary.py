"""Fused steps around attention: rotary position embedding, and softmax under a mask."""

import math
from typing import Any

from irtool.dialects import pd
from irtool.dialects.pd_op.support.addressing import require_within
from irtool.dialects.pd_op.support.arranging import entry
from irtool.dialects.pd_op.support.checks import require_least_rank, require_rank
from irtool.dialects.pd_op.support.formulas import (
    as_float,
    cast,
    reshape_like,
    size,
    sizes,
    widened_dtype,
)
from irtool.dialects.pd_op.support.indices import counting, positions
from irtool.ir import (
    FLOAT,
    INDEX,
    Float32,
    Value,
    composite,
    gradient,
    real,
    require,
    require_broadcasts,
    sample,
)
from irtool.ir.ops.shapes import divides


def _quarter_turn(x: Value, adjacent: bool) -> Value:
    """Each pair (a, b) becomes (-b, a). A pair is neighbours, or one element of each half."""
    half, axis = size(x, 3) // 2, 4 if adjacent else 3
    pairs = pd.reshape(x, [*sizes(x)[:3], *([half, 2] if adjacent else [2, half])])
    return reshape_like(pd.stack([-entry(pairs, axis, 1), entry(pairs, axis, 0)], axis=axis), x)


def _rotated(
    x: Value | None,
    sin: Value | None,
    cos: Value | None,
    position_ids: Value | None,
    adjoint: bool,
    use_neox_rotary_style: bool,
    time_major: bool,
    rotary_emb_base: float,
) -> Value | None:
    if x is None:
        return None
    require_rank(x, 4, "an operand")
    require(divides(2, x.shape[3]), f"{x.shape[3]} features do not make pairs")
    require((sin is None) == (cos is None), "it needs both sin and cos, or neither")
    dtype, features = widened_dtype(x.dtype), size(x, 3)
    place = position_ids
    if place is None:
        place = pd.unsqueeze(counting(size(x, 0 if time_major else 1)), [0])
    place = pd.unsqueeze(pd.transpose(place, perm=[1, 0]) if time_major else place, [2, 3])

    def looked_up(table: Value) -> Value:
        rows = pd.flatten(cast(table, dtype), start_axis=0, stop_axis=-2)
        return pd.gather_nd(rows, require_within(place, size(rows, 0)))

    if sin is None or cos is None:
        feature = counting(features)
        pair = feature // 2 if use_neox_rotary_style else feature % (features // 2)
        exponent = cast(pair, dtype) * -2 / as_float(features, dtype)
        angle = cast(place, dtype) * pd.exp(exponent * math.log(rotary_emb_base))
        sin, cos = pd.sin(angle), pd.cos(angle)
    else:
        sin, cos = looked_up(sin), looked_up(cos)
    require_broadcasts(sin.shape, x.shape, "the table of sines")
    wide = cast(x, dtype)
    if adjoint:
        return cast(wide * cos - _quarter_turn(wide * sin, use_neox_rotary_style), x.dtype)
    return cast(wide * cos + _quarter_turn(wide, use_neox_rotary_style) * sin, x.dtype)


@composite(
    results="out_q out_k out_v",
    linear="q k v",
    dtypes={"q k v": FLOAT, "sin cos": FLOAT, "position_ids": INDEX},
    samples=[sample(real(1, 2, 1, 2), real(1, 2, 1, 2), None, None, None, None)],
)
def fused_rotary_position_embedding(
    q: Value,
    k: Value | None,
    v: Value | None,
    sin: Value | None,
    cos: Value | None,
    position_ids: Value | None,
    *,
    use_neox_rotary_style: bool = True,
    time_major: bool = False,
    rotary_emb_base: Float32 = 10000.0,
) -> tuple[Value | None, ...]:
    """Turn pairs of features by their position's angles. The neox style pairs neighbours."""
    style = use_neox_rotary_style, time_major, rotary_emb_base
    return tuple(_rotated(x, sin, cos, position_ids, False, *style) for x in (q, k, v))


@gradient(fused_rotary_position_embedding, "q k v")
def _rotary_gradient(
    sin: Value | None,
    cos: Value | None,
    position_ids: Value | None,
    out_q_grad: Value,
    out_k_grad: Value | None,
    out_v_grad: Value | None,
    **style: Any,
) -> tuple[Value | None, ...]:
    cotangents = out_q_grad, out_k_grad, out_v_grad
    return tuple(_rotated(grad, sin, cos, position_ids, True, **style) for grad in cotangents)


@composite(
    like="x",
    dtypes={"x": FLOAT, "mask": FLOAT},
    widen=True,
    samples=[sample(real(1, 2, 2, 2), real(1, 1, 2, 2))],
)
def fused_softmax_mask(x: Value, mask: Value) -> Value:
    """softmax(x + mask) along the last axis."""
    require_broadcasts(mask.shape, x.shape, "the mask")
    return pd.softmax(x + cast(mask, x.dtype))


def _masked_softmax_gradient(out: Value, out_grad: Value) -> Value:
    return pd.softmax_grad(out, out_grad, axis=-1)


@composite(like="x", dtypes={"x": FLOAT}, widen=True, samples=[sample(real(1, 1, 2, 2))])
def fused_softmax_mask_upper_triangle(x: Value) -> Value:
    """The softmax of each row of matrices, over the elements up to the diagonal."""
    require_least_rank(x, 2)
    return pd.softmax(pd.where(positions(x, -1) <= positions(x, -2), x, -math.inf))


gradient(fused_softmax_mask, "x")(_masked_softmax_gradient)
gradient(fused_softmax_mask_upper_triangle, "x")(_masked_softmax_gradient)
