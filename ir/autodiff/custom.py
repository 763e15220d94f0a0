"""Custom gradients: reverse rules that are part of a program, and need not be its derivative.

A rule comes from a plugin, or from a PyLayer. A plugin's rule stays in its table for as long as its
op stands. Once that op is replaced by its body, the rule is the region of a `CustomGradient` op.
"""

from collections.abc import Sequence
from typing import NamedTuple

from irtool.ir.autodiff.tables import VJP_RULES
from irtool.ir.core.diagnostics import IRError
from irtool.ir.core.graph import Operation, Value
from irtool.ir.core.opdef import OpDef, current_builder
from irtool.ir.core.traits import CustomGradient
from irtool.ir.ops.expansion import Slots


class Parts(NamedTuple):
    """The operands of a `CustomGradient` op."""

    outputs: Sequence[Value]  # it passes these on
    inputs: Sequence[Value]  # the rule gives their cotangents


def parts(op: Operation) -> Parts:
    operands = [value for value in op.operands if value is not None]
    return Parts(operands[: len(op.results)], operands[len(op.results) :])


def has_plugin_rule(definition: OpDef) -> bool:
    return any(rule.from_plugin for rule in VJP_RULES.get(definition.out_of_place, ()))


def apply_rule(op: Operation, cotangents: Sequence[Value]) -> Slots:
    """Copy the region of a `CustomGradient` op to where the builder stands.

    Gives a cotangent or None for each operand.
    """
    assert op.definition.has(CustomGradient)
    if reason := op.params["missing"]:
        hint = "the pass drop-custom-gradients lets the forward ops be differentiated instead"
        raise IRError(f"its rule is not in the program: {reason}", hint=hint)
    (region,) = op.regions
    mapping: dict[Value, Value] = dict(zip(region.arguments, [*op.results, *cotangents]))
    *body, end = region
    for inner in body:
        for copy in current_builder().insert(inner.clone(mapping)).walk():
            for value in copy.defined_values:
                value.name = None
    yielded = [None if value is None else mapping.get(value, value) for value in end.operands]
    return [None] * len(op.results) + yielded
