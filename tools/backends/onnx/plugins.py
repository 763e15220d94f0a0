"""The rules that plugins add. This module needs neither ONNX nor its runtime."""

from collections.abc import Callable
from typing import TypeVar

from irtool.ir import OpDef
from irtool.ir.core.opdef import Function
from irtool.ir.ops.tables import NamedRules

F = TypeVar("F", bound=Function)

PLUGIN_RULES = NamedRules("ONNX rule", lambda _: ("graph", "op", "wanted"))
"""They are tried before the built-in rules."""


def onnx_rule(*ops: OpDef) -> Callable[[F], F]:
    """Make a function the translation of some ops to ONNX.

    Its parameters name what it needs: `graph`, operands and attributes. It returns a tensor for
    each result, or NotImplemented to leave this use of the op to its body.
    """
    return PLUGIN_RULES.define(*ops)
