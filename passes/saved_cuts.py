"""Keeping the cuts of the gradient in Paddle's saved format.

Whether a flag cuts depends on the flags of its operands, and the format has none for arguments. So
those are dropped while the cuts are ops. Paddle also cannot order writes across a `detach`. Such a
program is functionalized, and an input that it overwrote is overwritten at its very end.
"""

from collections.abc import Callable
from typing import TypeVar

from irtool.dialects import pd
from irtool.dialects.formats.saved.lowering import LostCutError, declare_inputs
from irtool.dialects.formats.saved.weights import is_stored
from irtool.ir import Builder
from irtool.ir.core.program import STOP_GRADIENT, UPDATED, Program, output_name, stop_flag
from irtool.passes.stop_gradient import cuts_as_ops
from irtool.passes.transforms.functionalize import remove_writes

T = TypeVar("T")


def keeping_cuts(lowering: Callable[[Program], T], program: Program) -> T:
    """`lowering(program)`, which must leave its argument as it was."""
    has_arguments = any(region.arguments for op in program.walk() for region in op.regions)
    if has_arguments or None in map(stop_flag, program.inputs.values()):
        program = _without_flags_of_arguments(program)
    try:
        return lowering(program)
    except LostCutError:
        return lowering(_with_writes_last(program))


def _without_flags_of_arguments(program: Program) -> Program:
    program = program.clone()
    program.mark_outputs()
    with cuts_as_ops(program):
        declare_inputs(program)
        for value in program.inputs.values():
            if value.op and stop_flag(value) is None and is_stored(value):
                value.op.set_attribute(STOP_GRADIENT, (False,))  # a parameter always has one
        for op in program.walk():
            for region in op.regions:
                for argument in region.arguments:
                    argument.attributes = {}
    return program


def _with_writes_last(program: Program) -> Program:
    program = program.clone()
    program.mark_outputs()
    program.merge_repeated_inputs()
    marks = set(program.block)
    with cuts_as_ops(program):
        remove_writes(program)
        for op in [op for op in program.block if op.definition.output_name and op not in marks]:
            target = program.inputs[(output_name(op) or "").removesuffix(UPDATED)]
            # Paddle orders the write after this one read, though not after those of an alias.
            first = program.block.first
            with Builder.after(target.op) if target.op else Builder(program.block, first):
                copy = pd.assign(target)
            target.replace_uses(copy, but=copy.op)
            with Builder.before(op):
                pd.assign_out_(op.operands[0], target)
            op.erase()
    return program
