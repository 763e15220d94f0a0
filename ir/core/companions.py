"""The names that tie a seed to its output, and a tangent to its input."""

import re
from typing import NamedTuple

from irtool.ir.core.types import Dims

_COMPANION = re.compile(r"(.*)@(GRAD|TANGENT)\d*", re.DOTALL)


class Companion(NamedTuple):
    """The input or output whose shape a seed or a tangent has."""

    name: str
    is_output: bool


def companion(name: str) -> Companion | None:
    """The output Y for `Y@GRAD`, and the input X for `X@TANGENT`."""
    match = _COMPANION.fullmatch(name)
    return Companion(match[1], match[2] == "GRAD") if match else None


def agree_but_for_batch(a: Dims | None, b: Dims | None) -> bool:
    """Could they be the shapes of companions? After `vmap`, one may have more leading axes."""
    if a is None or b is None:
        return True
    return all(m == n or -1 in (m, n) for m, n in zip(reversed(a), reversed(b)))
