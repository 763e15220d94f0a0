"""Products in half precision, and all else in float32. `fold-weights` stores the weights narrow.

irtool opt examples/encoder --load examples/mixed_precision.py --pass=mixed-precision,fold-weights
"""

from irtool import Builder, DType, Names, Program, define_pass, pd


@define_pass("mixed-precision")
def mixed_precision(
    program: Program, *, ops: Names = ("pd_op.matmul", "pd_op.conv2d"), dtype: str = "float16"
) -> None:
    """Compute some ops in a narrower float type."""
    for op in program.walk():
        if op.name in ops and op.result.dtype is DType.float32:
            with Builder.before(op):
                narrow = [pd.cast(value, dtype=DType[dtype]) for value in op.operands]
                result = op.definition(*narrow, **op.params)
                op.replace(pd.cast(result, dtype=DType.float32))
