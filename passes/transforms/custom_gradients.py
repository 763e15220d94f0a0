"""The pass `drop-custom-gradients`, after which a program's gradient is its derivative."""

from irtool.dialects.custom_gradient import remove_rules
from irtool.ir import Operation
from irtool.ir.autodiff.custom import has_plugin_rule
from irtool.ir.core.opdef import Function
from irtool.ir.core.program import Program
from irtool.ir.core.traits import CustomGradient
from irtool.passes.pipeline import define_pass
from irtool.passes.transforms.decompose import expand_all, next_expansion


def has_custom_gradient(op: Operation) -> bool:
    """Is it differentiated by a rule that may differ from the derivative of the ops behind it?"""
    return op.definition.has(CustomGradient) or _overruled_body(op) is not None


def _overruled_body(op: Operation) -> Function | None:
    return next_expansion(op) if has_plugin_rule(op.definition) else None


@define_pass("drop-custom-gradients")
def drop_custom_gradients(program: Program) -> None:
    """Differentiate the forward ops of PyLayers and of plugins' composites, and not their rules."""
    remove_rules(program)
    expand_all(program, _overruled_body, keep_rules=False)
