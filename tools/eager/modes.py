"""For which of `train()` and `eval()` a program is right."""

from irtool.ir.core.program import Program

BOTH_MODES = frozenset([True, False])
"""The values of a layer's `training`."""


def modes_of(program: Program) -> frozenset[bool]:
    return modes_of_ops(program) if program.modes is None else program.modes


def modes_of_ops(program: Program) -> frozenset[bool]:
    """Paddle's ops that behave in two ways, such as dropout and batch norm, have `is_test`."""
    training = [not op.params["is_test"] for op in program.walk() if "is_test" in op.params]
    return frozenset([any(training)]) if training else BOTH_MODES
