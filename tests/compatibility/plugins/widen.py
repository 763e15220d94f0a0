# widen.py
from irtool import Builder, DType, Names, define_pass, pd


@define_pass("in-float64")
def in_float64(program, *, ops: Names = ("pd_op.sigmoid",)):
    """Compute some ops of one operand in float64."""
    for op in program.walk():
        if op.name in ops:
            with Builder.before(op):
                wide = op.definition(pd.cast(op.operands[0], dtype=DType.float64), **op.params)
                op.replace(pd.cast(wide, dtype=op.result.dtype))
