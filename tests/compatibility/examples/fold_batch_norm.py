"""Folding a batch_norm with fixed statistics into the conv2d before it, with the plain API.

irtool opt examples/resnet18.ir --load examples/fold_batch_norm.py --pass=functionalize,fold-batch-norm --check-each
"""

from irtool import Builder, Operation, Program, define_pass, pd


def foldable(norm: Operation, conv: Operation) -> bool:
    params = norm.params
    fixed = params["use_global_stats"] or (params["is_test"] and not params["trainable_statistics"])
    plain = params["data_format"] == conv.params["data_format"] == "NCHW" and None not in norm.operands
    alone = conv.result.use_count == 1 and not any(result.uses for result in norm.results[1:])
    return fixed and plain and alone and not any(v is not None and v.mutable for v in (*conv.operands, conv.result))


@define_pass("fold-batch-norm")
def fold_batch_norm(program: Program) -> None:
    """Scale the filter of a convolution, and add a bias, in the place of the batch_norm that follows it."""
    for norm in program.walk():
        conv = norm.operands[0].op if norm.definition is pd.batch_norm else None
        if conv is None or conv.definition is not pd.conv2d or not foldable(norm, conv):
            continue
        (x, weight), (_, mean, variance, scale, bias) = conv.operands, norm.operands
        with Builder.before(norm):
            factor = scale * pd.rsqrt(variance + norm.params["epsilon"])
            y = pd.conv2d(x, weight * pd.reshape(factor, [-1, 1, 1, 1]), **conv.params)
            norm.replace(y + pd.reshape(bias - mean * factor, [-1, 1, 1]))
        conv.erase()
