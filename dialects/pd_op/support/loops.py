"""Idioms for formulas that loop along an axis."""

from collections.abc import Callable, Sequence

from irtool.dialects import pd
from irtool.dialects.pd_op.program.control import loop
from irtool.dialects.pd_op.support.formulas import Size, scalar
from irtool.ir import DType, Value


def repeat(
    trips: Size, step: Callable[..., Sequence[Value]], initial: Sequence[Value]
) -> list[Value]:
    """A loop that replaces the state by `step(i, *state)`, for each i below `trips`."""
    return loop(
        lambda i, *_: i < trips,
        lambda i, *state: [i + 1, *step(i, *state)],
        [scalar(0, DType.int64), *initial],
    )[1:]


def doubling(length: Size, step: Callable[..., Sequence[Value]], *state: Value) -> Sequence[Value]:
    """A scan in few steps: `step(distance, *state)` for 1, 2, 4, ... below `length`."""
    if isinstance(length, Value):
        initial = [scalar(1, DType.int64), *state]
        _, *final = loop(
            lambda distance, *_: distance < length,
            lambda distance, *carried: [distance + distance, *step(distance, *carried)],
            initial,
        )
        return final
    for power in range(max(length - 1, 0).bit_length()):
        state = tuple(step(2**power, *state))
    return state


def add_row(rows: Value, index: Value, row: Value) -> Value:
    """`rows`, with `row` added at one index of its first axis."""
    return pd.index_add(rows, pd.reshape(index, [1]), pd.unsqueeze(row, [0]), axis=0)
