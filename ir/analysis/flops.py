"""The arithmetic of one primitive, from its operands' and results' shapes.

A multiply-add counts as two operations, and any elementwise function as one for each element.
"""

from collections.abc import Callable
from math import prod

from irtool.ir.core.graph import Operation, Value
from irtool.ir.core.signature import Role
from irtool.ir.core.traits import Elementwise, GradientOf, MovesElements
from irtool.ir.core.types import COMPLEX, FLOAT, Dims, tensors
from irtool.ir.ops.tables import RuleTable

NamedShapes = dict[str, Dims]
"""By the names of operands and results."""

Rule = Callable[[Operation, NamedShapes], int | None]

FLOP_RULES = RuleTable[Rule]("FLOP rule", inherited=False)
"""The number of operations, or None if it is not known. Elementwise ops and moves need no rule."""


def one_for_each(name: str) -> Rule:
    """The rule of an op with one operation for each element of an operand or a result."""
    return lambda op, shapes: prod(shapes[name])


def no_arithmetic(op: Operation, shapes: NamedShapes) -> int:
    return 0


def primitive_flops(op: Operation, shapes: NamedShapes) -> int | None:
    """None if there is no rule for the op."""
    definition = op.definition.out_of_place
    if rule := FLOP_RULES.get(definition):
        return rule(op, shapes)
    if definition.has(MovesElements):
        return 0
    if definition.has(Elementwise):
        return prod(shapes[(definition.results or ("out",))[0]])
    forward = definition.trait(GradientOf)
    if forward and (rule := FLOP_RULES.get(forward.op)) and "out_grad" in shapes:
        once = rule(op, shapes | {"out": shapes["out_grad"]})
        return None if once is None else once * sum(op.wanted)  # as much for each gradient
    return None


def used_operands(op: Operation) -> list[Value]:
    """The operands whose data irtool reads, which leaves out those that only Paddle does."""
    roles = (op.definition.operand(index).role for index in range(len(op.operands)))
    return [v for v, role in zip(op.operands, roles) if v is not None and role is Role.DATA]


def touches_floats(op: Operation) -> bool:
    types = [value.type for value in (*used_operands(op), *op.results)]
    return any(part.dtype in FLOAT | COMPLEX for type in types for part in tensors(type))
