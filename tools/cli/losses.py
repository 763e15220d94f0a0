"""Making the loss of a training dump an output.

Such a dump marks no outputs, and its loss is not among the unused values: the backward pass starts
from `full_like(loss, 1)`.
"""

from irtool.dialects import pd
from irtool.ir import Builder, Operation, Value
from irtool.ir.core.basis import basis
from irtool.ir.core.program import Program
from irtool.ir.core.traits import GradientOf


def add_losses(program: Program) -> None:
    """After the other outputs: `loss`, or `loss0`, `loss1` and so on."""
    if program.marks_outputs or not any(op.definition.has(GradientOf) for op in program.walk()):
        return
    losses: list[Value] = []
    read: set[Value | None] = set()
    for op in list(program.block):
        loss = _seeded(op)
        if loss is not None and loss not in read:
            program.mark_outputs()
            with Builder.before(op):
                losses.append(pd.assign(loss) if loss.mutable else loss)
        read.update(value for inner in op.walk() for value in inner.operands)
    suffixes = range(len(losses)) if len(losses) > 1 else [""]
    program.add_outputs({f"loss{suffix}": loss for suffix, loss in zip(suffixes, losses)})


def _seeded(op: Operation) -> Value | None:
    """The computed float that the op makes a tensor of ones for, if it does."""
    if op.name != "pd_op.full_like" or not op.result.type.differentiable:
        return None
    if basis().splat(op.result) != 1:
        return None
    value = op.operands[0]
    is_computed = value is not None and value.op is not None and bool(value.op.operands)
    return value if is_computed else None
