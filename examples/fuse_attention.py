"""Attention as one op, with or without a scale and a mask.

irtool opt examples/encoder --load examples/fuse_attention.py --pass=fuse-attention --check-each
"""

from irtool import Value, composite, pd, rewrite_pass, rule, splat
from irtool.match import optional


@composite(name="my.attention")
def attention(q: Value, k: Value, v: Value, mask: Value | None, *, scale: float) -> Value:
    scores = pd.matmul(q * scale, k, transpose_y=True)  # scaled first, or float16 could overflow
    return pd.softmax(scores if mask is None else scores + mask) @ v


def pattern(q: Value, k: Value, v: Value, scale: Value, mask: Value) -> Value:
    scores = pd.matmul(optional(pd.scale(q, scale)), k, transpose_y=True)
    return pd.softmax(optional(scores + mask)) @ v


@rule(pattern, single_use=True)
def fuse(q: Value, k: Value, v: Value, scale: Value | None, mask: Value | None) -> Value | None:
    factor = 1.0 if scale is None else splat(scale)
    return None if factor is None else attention(q, k, v, mask, scale=factor)


fuse_attention = rewrite_pass("fuse-attention", [fuse])
