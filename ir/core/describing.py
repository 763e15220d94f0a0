"""An op as a Python function, for `help`, `inspect.signature` and editors."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from irtool.ir.core.attributes import Verbatim
from irtool.ir.core.signature import REQUIRED
from irtool.ir.core.types import DType

if TYPE_CHECKING:
    from irtool.ir.core.opdef import OpDef


class OfInstances:
    """A property under a name that the class also has, as `__doc__`."""

    def __init__(self, compute: Callable[[OpDef], Any], of_class: Any = None) -> None:
        self.compute, self.of_class = compute, of_class

    def __get__(self, definition: OpDef | None, _: type) -> Any:
        return self.of_class if definition is None else self.compute(definition)


class _Shown(str):
    __repr__ = str.__str__


REQUIRED_AFTER_DEFAULT = _Shown("REQUIRED")
"""Python lets no parameter without a default follow one that has one."""


def python_signature(definition: OpDef) -> inspect.Signature:
    """The operands, and then the attributes. Both may be given by position or by name."""
    Parameter = inspect.Parameter
    defaults = {
        operand.name: None if operand.optional and operand.default is REQUIRED else operand.default
        for operand in definition.operands
    }
    rest = definition.operands[-1].name if definition.variadic else None
    defaults |= {spec.parameter: spec.default for spec in definition.attributes}
    parameters: list[inspect.Parameter] = []
    kind: Any = Parameter.POSITIONAL_OR_KEYWORD
    follows_default = False
    for name, default in defaults.items():
        if name == rest:
            parameters.append(Parameter(name, Parameter.VAR_POSITIONAL))
            kind, follows_default = Parameter.KEYWORD_ONLY, False
        elif default is REQUIRED:
            shown = REQUIRED_AFTER_DEFAULT if follows_default else Parameter.empty
            parameters.append(Parameter(name, kind, default=shown))
        else:
            parameters.append(Parameter(name, kind, default=_as_written(default)))
            follows_default = kind is not Parameter.KEYWORD_ONLY
    return inspect.Signature(parameters)


def _as_written(default: Any) -> Any:
    if isinstance(default, DType):
        return default.name
    return _Shown("...") if isinstance(default, Verbatim) else default


def documentation(definition: OpDef) -> str:
    results = "any number" if definition.results is None else ", ".join(definition.results)
    call = f"{definition.name.rpartition('.')[2]}{python_signature(definition)}"
    parts = [f"{call} -> {results or 'nothing'}", inspect.cleandoc(definition.doc)]
    if len(definition.results or ()) > 1:
        parts.append("A call gives the first result, and `.all(...)` gives them all.")
    return "\n\n".join(filter(None, parts))
