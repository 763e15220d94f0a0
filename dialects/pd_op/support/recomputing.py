"""Derivatives of a formula, for rules that `derived_gradient` cannot write.

A random op must be differentiated with the numbers that it drew. Its rules therefore rebuild the
formula from what the op saved, and differentiate that.
"""

from collections.abc import Callable, Sequence

from irtool.ir import Value
from irtool.ir.autodiff.forward import pushforward
from irtool.ir.autodiff.reverse import pullback

Slots = Sequence[Value | None]
Formula = Callable[..., Slots]


def formula_vjp(
    formula: Formula, operands: Slots, cotangents: Slots, wanted: Sequence[bool]
) -> tuple[Value | None, ...]:
    """The cotangent of each wanted operand of `formula(*operands)`."""
    asked = [i for i, want in enumerate(wanted) if want and operands[i] is not None]
    found = pullback(lambda values: formula(*values), operands, asked, cotangents)
    return tuple(found.get(i) for i in range(len(operands)))


def formula_jvp(formula: Formula, operands: Slots, tangents: Slots) -> tuple[Value | None, ...]:
    """The tangent of each result of `formula(*operands)`."""
    seeds = {i: tangent for i, tangent in enumerate(tangents) if tangent is not None}
    return tuple(pushforward(lambda values: formula(*values), operands, seeds))
