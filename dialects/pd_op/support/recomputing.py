"""Derivatives of a formula, for rules that `derived_gradient` cannot write.

Such a rule builds the formula again from what the op saved, and differentiates that. A random op,
for one, must be differentiated with the numbers that it drew.
"""

from collections.abc import Callable, Sequence

from irtool.dialects.pd_op.support.formulas import full_like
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


def formula_gradients(
    formula: Callable[[Sequence[Value]], Value], operands: Sequence[Value], cotangent: Value
) -> list[Value]:
    """The cotangents of all operands of a formula with one result, with zeros written out."""
    wanted = [True] * len(operands)
    found = formula_vjp(lambda *values: [formula(values)], operands, [cotangent], wanted)
    return or_zeros(found, operands)


def apply_adjoint(linear: Callable[[Value], Value], like: Value, cotangent: Value) -> Value:
    """Apply the adjoint of a linear map, whose argument has the type of `like`."""
    return formula_gradients(lambda values: linear(*values), [full_like(like, 0)], cotangent)[0]


def or_zeros(derivatives: Slots, values: Sequence[Value]) -> list[Value]:
    """The derivatives of some values, with zeros in the place of None."""
    return [full_like(x, 0) if found is None else found for found, x in zip(derivatives, values)]
