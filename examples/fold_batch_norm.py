"""Folding a batch_norm with fixed statistics into the weights of the conv2d before it.

irtool opt MODEL --load fold_batch_norm.py --pass=functionalize,fold-batch-norm,fold-weights
"""

from irtool import DType, Operation, Value, pd, rewrite_pass, rule
from irtool.match import named


def pattern(x: Value, w: Value) -> Value:
    conv = named("conv", pd.conv2d(x, w, ..., data_format="NCHW"))
    return pd.batch_norm(conv, ..., data_format="NCHW")


def can_fold(op: Operation) -> bool:
    testing = op.params["is_test"] and not op.params["trainable_statistics"]
    is_fixed = (testing or op.params["use_global_stats"]) and None not in op.operands
    return is_fixed and op.result.dtype in (DType.float32, DType.float64)  # float16 could overflow


@rule(pattern, when=can_fold, single_use=True)
def fold(x: Value, w: Value, conv: Value, op: Operation) -> Value:
    _, mean, variance, scale, bias = op.operands
    factor = scale * pd.rsqrt(variance + op.params["epsilon"])
    y = pd.conv2d(x, w * pd.reshape(factor, [-1, 1, 1, 1]), **conv.op.params)
    return y + pd.reshape(bias - mean * factor, [-1, 1, 1])


fold_batch_norm = rewrite_pass("fold-batch-norm", [fold])
