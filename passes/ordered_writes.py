"""Leaving only those writes that Paddle's executor gets right.

The executor orders ops, frees memory and reuses it by the names of values, and does not see that
two names are one tensor. So a write is safe only if it uses its name up: nothing reads that name
afterwards, not even a later trip of a loop. A program with any other write is functionalized, and
an input that it overwrote is overwritten at its very end.
"""

from irtool.dialects import pd
from irtool.ir import Builder, Operation, Value
from irtool.ir.analysis.aliasing import Aliases, combined_tensors
from irtool.ir.core.diagnostics import remark
from irtool.ir.core.graph import defining_block
from irtool.ir.core.program import UPDATED, Program, output_name
from irtool.ir.core.types import ArrayType
from irtool.passes.stop_gradient import cuts_as_ops
from irtool.passes.transforms.functionalize import remove_writes


def order_writes(program: Program) -> None:
    """It keeps the inputs, the outputs and the cuts of the gradient."""
    program.mark_outputs()
    program.merge_repeated_inputs()
    aliases = program.analysis(Aliases)
    unsafe = next((op for op in program.walk() if _leaves_old_name(op, aliases)), None)
    if unsafe is not None:
        fault = f"Paddle would not order {unsafe.name} with the other uses of its tensor"
        remark(f"the program was functionalized: {fault}", unsafe.location)
        _write_last(program)


def _leaves_old_name(op: Operation, aliases: Aliases) -> bool:
    """Does it rename a tensor that is overwritten, and whose old name may be read again?"""
    renamed = [result.alias_of for result in op.results if result.alias_of is not None]
    renamed += [tensor for value in renamed for tensor in combined_tensors(value)]
    return any(
        defining_block(value) is not op.block or _is_read_after(value, op, aliases.order)
        for value in renamed
        if aliases.writes(value) and not isinstance(value.type, ArrayType)  # never copied or reused
    )


def _is_read_after(value: Value, op: Operation, order: dict[Operation, int]) -> bool:
    """In Paddle an output is read at the end, and a vec refers to its tensors."""
    return any(
        order[user] > order[op]
        or user.definition.output_name
        or (user.combines and _is_read_after(user.result, op, order))
        for user in value.uses
    )


def _write_last(program: Program) -> None:
    marks = set(program.block)
    with cuts_as_ops(program):
        remove_writes(program)
        inputs = program.inputs
        for op in [op for op in program.block if op.definition.output_name and op not in marks]:
            target = inputs[(output_name(op) or "").removesuffix(UPDATED)]
            # Paddle orders the write after this one read, though not after those of an alias.
            first = program.block.first
            with Builder.after(target.op) if target.op else Builder(program.block, first):
                copy = pd.assign(target)
            target.replace_uses(copy, but=copy.op)
            with Builder.before(op):
                pd.assign_out_(op.operands[0], target)
            op.erase()
