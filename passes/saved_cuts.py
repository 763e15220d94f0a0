"""Keeping the results and the cuts of the gradient in Paddle's saved format.

Whether a flag cuts depends on the flags of its operands, and the format has none for arguments. So
those are dropped while the cuts are ops.
"""

from irtool.dialects.formats.saved.lowering import declare_inputs
from irtool.dialects.formats.saved.weights import is_stored
from irtool.ir.core.program import STOP_GRADIENT, Program, stop_flag
from irtool.passes.ordered_writes import order_writes
from irtool.passes.stop_gradient import cuts_as_ops


def savable(program: Program) -> Program:
    """A copy that means the same in that format, to irtool and to Paddle."""
    program = program.clone()
    order_writes(program)
    has_arguments = any(region.arguments for op in program.walk() for region in op.regions)
    if has_arguments or None in map(stop_flag, program.inputs.values()):
        _drop_flags_of_arguments(program)
    return program


def _drop_flags_of_arguments(program: Program) -> None:
    with cuts_as_ops(program):
        declare_inputs(program)
        for value in program.inputs.values():
            if value.op and stop_flag(value) is None and is_stored(value):
                value.op.set_attribute(STOP_GRADIENT, (False,))  # a parameter always has one
        for op in program.walk():
            for region in op.regions:
                for argument in region.arguments:
                    argument.attributes = {}
