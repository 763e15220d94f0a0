"""Idioms for formulas that count the positions along an axis, or that take lists of integers."""

from irtool.dialects import pd
from irtool.dialects.builtin import unpack
from irtool.dialects.pd_op.support.arranging import as_column, raveled, with_trailing_axes
from irtool.dialects.pd_op.support.formulas import (
    Size,
    as_scalar,
    as_size,
    cast,
    count,
    filled,
    reshape_like,
    size,
)
from irtool.ir import DType, Value, VecType, known_ints


def entries(ints: Value) -> list[Size]:
    """The integers that an operand stands for."""
    known = known_ints(ints)
    if None not in known:
        return [n for n in known if n is not None]
    parts = unpack(ints) if isinstance(ints.type, VecType) else [ints]
    flat = pd.concat([raveled(part) for part in parts]) if len(parts) > 1 else parts[0]
    values = unpack(pd.unstack(flat, num=len(known))) if len(known) > 1 else [flat]
    return [as_scalar(value, DType.int64) if n is None else n for value, n in zip(values, known)]


def counting(length: Size, dtype: DType = DType.int64, trailing: int = 0) -> Value:
    """0, 1, ... short of `length`, followed by `trailing` axes of size 1."""
    numbers = pd.arange(as_size(0), as_size(length), as_size(1), dtype=DType.int64)
    return with_trailing_axes(cast(numbers, dtype), trailing)


def positions(x: Value, axis: int) -> Value:
    """Each element's index along one axis, in a shape that broadcasts against `x`."""
    return counting(size(x, axis), trailing=x.ndim - 1 - axis % x.ndim)


def flat_positions(x: Value) -> Value:
    """Each element's index in the flattened `x`.

    Assigned in the place of the values, they tell which of several duplicates won.
    """
    return reshape_like(counting(count(x, range(x.ndim))), x)


def largest(integers: Value, least: int) -> Value:
    """The largest of some integers and `least`, as int64. There need not be any integers."""
    listed = raveled(cast(integers, DType.int64))
    if listed.shape[0] > 0:
        return pd.maximum(pd.max(listed), least)
    return pd.max(pd.concat([listed, filled([1], least, DType.int64)]))


def window_elements(starts: Value, ends: Value) -> Value:
    """The indices in each range, along a new last axis. A short range repeats its last."""
    steps = counting(largest(ends - starts, 1))
    return pd.minimum(as_column(starts) + steps, as_column(ends) - 1)


def earlier(x: Value, axis: int, distance: Size, fill: float, reverse: bool = False) -> Value:
    """The element `distance` before each one, or with `reverse` after it; `fill` past the end."""
    place = positions(x, axis)
    inside = place + distance < size(x, axis) if reverse else place >= distance
    return pd.where(inside, pd.roll(x, [-distance if reverse else distance], axis=[axis]), fill)
