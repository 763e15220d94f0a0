"""The distinct elements of a tensor, or its distinct slices along an axis.

Both ops split a list of rows into runs of equal rows; `unique` sorts the rows first. NaN equals
nothing, so each is distinct.
"""

from typing import Any, NamedTuple

from irtool.dialects import pd
from irtool.dialects.pd_op.support.arranging import raveled, slices_as_rows
from irtool.dialects.pd_op.support.checks import require_index_dtype
from irtool.dialects.pd_op.support.formulas import cast, filled, full_like, size
from irtool.dialects.pd_op.support.indices import counting, positions
from irtool.dialects.pd_op.support.loops import repeat
from irtool.ir import (
    REAL,
    Dims,
    DType,
    Int32s,
    Value,
    composite,
    given,
    normal_axis,
    real,
    require,
    sample,
)
from irtool.ir.core.traits import MisprintedDtype


class _Runs(NamedTuple):
    starts: Value  # the first row of each run
    ids: Value  # the run of each row
    lengths: Value


def _along(x: Value, axis: Dims) -> tuple[Value, int]:
    """The tensor whose slices are compared, and the axis along which they lie."""
    require(len(axis) <= 1, f"at most one axis may be given, but there are {len(axis)}")
    return (x, normal_axis(axis[0], x.ndim)) if axis and x.ndim else (raveled(x), 0)


def _argsort(keys: Value) -> Value:
    order: Value = pd.argsort.all(keys, stable=True)[1]
    return order


def _lexicographic_order(rows: Value) -> Value:
    """A stable sort by each column in turn, from the last to the first."""
    if rows.shape[1] == 1:
        return _argsort(pd.squeeze(rows, [1]))

    columns = size(rows, 1)

    def sort_by_column(trip: Value, order: Value) -> list[Value]:
        keys = pd.gather(pd.gather(rows, columns - 1 - trip, 1), order, 0)
        return [pd.gather(order, _argsort(keys), 0)]

    return repeat(columns, sort_by_column, [counting(size(rows, 0))])[0]


def _runs(rows: Value) -> _Runs:
    differs = pd.any(pd.not_equal(rows, pd.roll(rows, [1], axis=[0])), axis=[1])
    opens = differs | pd.equal(positions(differs, 0), 0)
    starts = pd.squeeze(pd.nonzero(opens), [1])
    ids = pd.cumsum(cast(opens, DType.int64), 0) - 1
    return _Runs(starts, ids, pd.index_add(full_like(starts, 0), ids, full_like(ids, 1), axis=0))


def _if_requested(requested: bool, indices: Value, dtype: DType) -> Value | None:
    if not requested:
        return None
    require_index_dtype(dtype)
    return cast(indices, dtype)


_REPEATS = given([[3, 1], [3, 1], [0, 5], [3, 1], [3, 0]])
_ALL: dict[str, Any] = {"return_inverse": True, "return_counts": True}


@composite(
    results="out indices inverse counts",
    dtypes={"x": REAL},
    traits=[MisprintedDtype()],  # Paddle declares float32 for `out` and `inverse`
    samples=[
        sample(_REPEATS, return_index=True, **_ALL),
        sample(_REPEATS, return_index=True, axis=[0], dtype=DType.int32, **_ALL),
        sample(real(3), return_inverse=True),
    ],
)
def unique(
    x: Value,
    *,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Int32s = (),
    dtype: DType = DType.int64,
    is_sorted: bool = True,
) -> tuple[Value | None, ...]:
    """The distinct elements, the first index of each, the place of each element, and the counts.

    They come in sorted order, or else in the order in which they first appear.
    """
    x, along = _along(x, axis)
    rows = slices_as_rows(x, along)
    order = _lexicographic_order(rows)
    runs = _runs(pd.gather(rows, order, 0))
    firsts, counts = pd.gather(order, runs.starts, 0), runs.lengths
    inverse = pd.index_put(order, [order], runs.ids)
    if not is_sorted:
        appearance = _argsort(firsts)
        firsts, counts = pd.gather(firsts, appearance, 0), pd.gather(counts, appearance, 0)
        inverse = pd.gather(_argsort(appearance), inverse, 0)
    if is_sorted and not return_inverse:  # Paddle cannot leave this result out
        inverse = filled([0], 0, dtype)
    return (
        pd.gather(x, firsts, along),
        _if_requested(return_index, firsts, dtype),
        _if_requested(True, inverse, dtype),
        _if_requested(return_counts, counts, dtype),
    )


@composite(
    results="out index counts",
    dtypes={"x": REAL},
    traits=[MisprintedDtype()],  # Paddle declares float32 for `index` and `counts`
    samples=[
        sample(given([[1, 1], [2, 1]]), dtype=DType.int32, **_ALL),
        sample(_REPEATS, axis=[0], dtype=DType.int64, **_ALL),
        sample(real(3), dtype=DType.int64),
    ],
)
def unique_consecutive(
    x: Value,
    *,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Int32s = (),
    dtype: DType = DType.int64,
) -> tuple[Value | None, ...]:
    """The first of each run of equal elements, the run of each element, and the runs' lengths."""
    x, along = _along(x, axis)
    runs = _runs(slices_as_rows(x, along))
    return (
        pd.gather(x, runs.starts, along),
        _if_requested(return_inverse, runs.ids, dtype),
        _if_requested(return_counts, runs.lengths, dtype),
    )
