"""The names that tie a seed to its output, and a tangent to its input."""

import re

_COMPANION = re.compile(r"(.*)@(GRAD|TANGENT)\d*", re.DOTALL)


def companion(name: str) -> tuple[str, bool] | None:
    """For `Y@GRAD` or `X@TANGENT`: the name whose shape it has, and whether that is an output."""
    match = _COMPANION.fullmatch(name)
    return (match[1], match[2] == "GRAD") if match else None
