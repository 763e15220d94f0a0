"""Idioms for formulas that count along an axis: loops, positions and windows of a tensor."""

from collections.abc import Callable, Sequence

from irtool.dialects import pd
from irtool.dialects.pd_op.program.control import loop
from irtool.dialects.pd_op.support.formulas import Size, as_float, cast, scalar
from irtool.dialects.pd_op.support.indices import counting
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


def ramp(length: Size, dtype: DType = DType.int64, trailing: int = 0) -> Value:
    """0, 1, ... short of `length`, followed by `trailing` axes of size 1."""
    counted = cast(counting(length), dtype)
    return pd.unsqueeze(counted, range(1, trailing + 1)) if trailing else counted


def add_row(rows: Value, index: Value, row: Value) -> Value:
    """`rows`, with `row` added at one index of its first axis."""
    return pd.index_add(rows, pd.reshape(index, [1]), pd.unsqueeze(row, [0]), axis=0)


def span(x: Value, axis: int, start: Size, end: Size) -> Value:
    """x[start:end] along one axis."""
    return pd.slice(x, [start], [end], axes=[axis], infer_flags=[1], decrease_axis=[])


def entry(x: Value, axis: int, index: int) -> Value:
    """x[index] along one axis, which is dropped."""
    axis %= x.ndim
    return pd.slice(x, [index], [index + 1], axes=[axis], infer_flags=[1], decrease_axis=[axis])


def as_index(size: Size) -> Value:
    return as_float(size, DType.int64)


def require_within(indices: Value, limit: Size) -> Value:
    """The indices as int64. They pass through a gather, which stops a run unless 0 <= i < limit."""
    indices = cast(indices, DType.int64)
    unwrapped = pd.where(indices < 0, indices - limit, indices)
    return pd.gather_nd(counting(limit), pd.unsqueeze(unwrapped, [indices.ndim]))
