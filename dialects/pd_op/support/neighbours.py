"""The elements around points that lie between them, for the ops that sample an image."""

from typing import NamedTuple

from irtool.dialects import pd
from irtool.dialects.pd_op.support.formulas import cast
from irtool.ir import DType, Value


class Neighbour(NamedTuple):
    """Along one axis, an element beside each point."""

    element: Value  # 0 where it is not inside
    inside: Value
    weight: Value


def element_at(position: Value, length: Value) -> tuple[Value, Value]:
    """Whole positions as indices, with 0 for those outside an axis; and which are inside."""
    inside = (position >= 0) & (position < length)
    return cast(pd.where(inside, position, 0), DType.int64), inside


def neighbours(position: Value, length: Value) -> list[Neighbour]:
    """The two elements that a linear interpolation reads for each point."""
    below = pd.floor(position)
    return [
        Neighbour(*element_at(below, length), below + 1 - position),
        Neighbour(*element_at(below + 1, length), position - below),
    ]
