# fuse.py
from irtool import pd, rewrite_pass, rule


@rule(lambda x: x * pd.sigmoid(x))
def to_silu(x):
    return pd.silu(x)


fuse_silu = rewrite_pass("fuse-silu", [to_silu])
