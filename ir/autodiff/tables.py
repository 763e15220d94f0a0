"""The rule tables of differentiation."""

from collections.abc import Callable, Iterable
from typing import Any

import attrs

from irtool.ir.core.graph import Operation
from irtool.ir.core.opdef import Function, OpDef
from irtool.ir.ops.tables import NamedRules, RuleTable


@attrs.frozen
class VjpRule:
    """Gives the cotangents of the operands `wrt` from those of the results `takes`."""

    function: Function
    wrt: tuple[int, ...]
    takes: frozenset[int] | None  # None: all of any number, as the list `out_grads`
    op: OpDef | None = None  # Paddle's `X_grad`, if the rule is one
    derived: bool = False  # it only differentiates the body
    dense: bool = True  # a zero cotangent is passed as zeros, and not as None
    complex_only: bool = False  # it is for ops that have a complex operand
    from_plugin: bool = False  # so it may differ on purpose from the derivative of the body
    refines: bool = False  # it is more accurate than `X_grad`, and reads what Paddle does not save


def _jvp_names(definition: OpDef) -> list[str]:
    tangents = [f"{name}_tangent" for name in definition.operand_index]
    return [*(definition.results or ()), *tangents, "op"]


VJP_RULES = RuleTable[tuple[VjpRule, ...]]("reverse rules", inherited=False)
"""The oldest first. A later rule wins for the operands that it covers."""

JVP_RULES = NamedRules("forward rule", _jvp_names)

# For ops with regions, stacks or any number of operands: rules that drive the walk themselves.
# They receive the op, and the `Backprop` or the `Pushforward` that is under way.
BACKWARD_HOOKS = RuleTable[Callable[[Operation, Any], None]]("backward hook")
FORWARD_HOOKS = RuleTable[Callable[[Operation, Any], None]]("forward hook")

FLOW_RULES = RuleTable[Callable[[Operation], Iterable[tuple[object, object]]]]("flow rule")
"""The edges along which derivatives pass, where that is not from all operands to all results."""
