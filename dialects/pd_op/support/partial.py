"""Attributes of which irtool implements only some values, such as the scales of int8 arithmetic.

Building an op with another value is an error. A file that has one still opens, but there the op is
unknown: it prints back, and whatever needs its meaning says which attribute is in the way.
"""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Annotated, Any

from irtool.ir.core.attributes import (
    BOOKKEEPING,
    FLOAT32,
    KINDS,
    Attribute,
    AttributeKind,
    format_attribute,
)
from irtool.ir.core.opdef import OpDef
from irtool.ir.core.signature import AttributeSpec
from irtool.ir.ops.tables import RuleTable


class PartialKind(AttributeKind):
    """A kind that accepts only the values whose meaning is implemented."""


def only(base: AttributeKind, description: str, accepts: Callable[[Any], bool]) -> PartialKind:
    def convert(value: Any) -> Any:
        converted = base.convert(value)
        if not accepts(converted):
            raise ValueError(value)
        return converted

    return PartialKind(description, convert, base.tag, base.item)


def among(base: AttributeKind, *values: Any) -> PartialKind:
    return only(base, " or ".join(map(format_attribute, values)), values.__contains__)


REFUSALS = RuleTable[Callable[[Mapping[str, Attribute]], str | None]]("refusal")
"""Why an op is not implemented for some attributes, where no single one tells; or else None."""


def unimplemented(definition: OpDef, given: Mapping[str, Attribute]) -> str | None:
    """Why irtool cannot tell what the op computes with these attributes, or None if it can."""
    if (refusal := REFUSALS.get(definition)) and (reason := refusal(given)):
        return reason
    for spec in _partial_attributes(definition):
        try:
            if spec.name in given:
                spec.kind.convert(given[spec.name])
        except ValueError:
            shown = format_attribute(given[spec.name])[:80]
            return f"'{spec.name}' is {shown}, and only {spec.kind.description} is implemented"
    if definition.known and definition.name.startswith("onednn_op."):
        # Any oneDNN op can be given a post-op by an attribute outside its signature.
        strange = given.keys() - BOOKKEEPING - {spec.name for spec in definition.attributes}
        if strange:
            return f"the attribute '{min(strange)}' is not implemented"
    return None


@cache
def _partial_attributes(definition: OpDef) -> list[AttributeSpec]:
    return [spec for spec in definition.attributes if isinstance(spec.kind, PartialKind)]


OnlyFalse = Annotated[bool, among(KINDS[bool], False)]
OnlyTrue = Annotated[bool, among(KINDS[bool], True)]
OnlyZero = Annotated[float, among(FLOAT32, 0)]
OnlyOne = Annotated[float, among(FLOAT32, 1)]
Unquantized = Annotated[float, only(FLOAT32, "0 or less (no quantization)", lambda v: v <= 0)]
