"""A fusion pass: irtool opt examples/silu.ir --load examples/fuse_silu.py --pass=fuse-silu"""

from irtool import Value, pd, rewrite_pass, rule


@rule(lambda x: x * pd.sigmoid(x))
def to_silu(x: Value) -> Value:
    return pd.silu(x)


fuse_silu = rewrite_pass("fuse-silu", [to_silu])
