"""Telling a misspelt attribute from one that a line has brought along from Paddle.

Paddle's own files may hold attributes that irtool has no use for, and printing keeps them. A person
who writes one meant something by it, so in the compact syntax it is an error.
"""

import difflib
from collections.abc import Iterable

from irtool.dialects.paddle.signatures import paddle_signature
from irtool.dialects.paddle.upgrades import RENAMED_ATTRIBUTES
from irtool.ir.core.attributes import BOOKKEEPING
from irtool.ir.core.opdef import OpDef
from irtool.ir.core.program import STOP_GRADIENT

_LIKENESS = 0.75  # as `axes` has to `axis`


def attribute_names(definition: OpDef) -> list[str] | None:
    """None if nothing tells which attributes the op has."""
    if definition.known:
        return [spec.name for spec in definition.attributes]
    signature = paddle_signature(definition.name)
    return None if signature is None else list(signature.attributes)


def misspelt(definition: OpDef, written: Iterable[str], is_printed: bool) -> str | None:
    """The first of the names that is a mistake.

    On a line as irtool prints it, only one that resembles a name of the op counts.
    """
    declared = attribute_names(definition)
    if declared is None:
        return None
    names = [*declared, *definition.operand_index, STOP_GRADIENT]
    for name in written:
        if name in declared or name in BOOKKEEPING:
            continue
        meant = RENAMED_ATTRIBUTES.get(name, name).lower()
        if not is_printed or difflib.get_close_matches(meant[:200], names, 1, _LIKENESS):
            return name
    return None


def are_numbered(names: Iterable[str]) -> bool:
    """As the results are of every op that came from Paddle or from a pass."""
    return all(name == "none" or name[1:].isdecimal() for name in names)
