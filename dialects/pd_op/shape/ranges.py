"""Sequences of numbers and of coordinates."""

import math

import numpy as np

from irtool.dialects import pd
from irtool.dialects.pd_op.support.checks import require_index_dtype
from irtool.dialects.pd_op.support.formulas import as_scalar, cast, filled, widened_dtype
from irtool.dialects.pd_op.support.indices import counting
from irtool.ir import (
    ANYWHERE,
    FLOAT,
    DType,
    IntValue,
    NumberValue,
    Place,
    TensorType,
    Type,
    Value,
    composite,
    given,
    require,
    sample,
    shape_rule,
)

_NUMBERS = {"derivative": "Paddle treats its operands as numbers"}


@composite(
    lacks=_NUMBERS,
    samples=[
        sample(given([0.5], "float32"), given([2], "float32"), 3, 2.5, dtype=dtype)
        for dtype in (DType.float64, DType.int32)
    ],
)
def logspace(
    start: NumberValue,
    stop: NumberValue,
    num: IntValue,
    base: NumberValue,
    *,
    dtype: DType,
    place: Place = ANYWHERE,
) -> Value:
    """`base` to evenly spaced powers from `start` to `stop`. All three are first cast to dtype."""
    start, stop, base = (cast(as_scalar(n, dtype), DType.float64) for n in (start, stop, base))
    return cast(base ** pd.linspace(start, stop, num, dtype=DType.float64), dtype)


@composite(
    lacks={"derivative": "its length depends on its operands"},
    samples=[sample(5, 0, -2, dtype=DType.int64), sample(0.0, 2.0, 0.5, dtype=DType.float32)],
)
def range_v2(
    start: NumberValue,
    end: NumberValue,
    step: NumberValue,
    *,
    dtype: DType,
    place: Place = ANYWHERE,
) -> Value:
    """start, start + step, ... up to and including `end`."""
    working = widened_dtype(dtype)
    start, end, step = (as_scalar(n, working) for n in (start, end, step))
    steps = pd.floor((end - start) / step) if dtype in FLOAT else (end - start) // step
    return cast(start + step * counting(cast(steps, DType.int64) + 1, working), dtype)


@shape_rule(range_v2)
def _range_type(
    start: float | None, end: float | None, step: float | None, *, dtype: DType
) -> Type:
    if start is None or end is None or step is None:
        return TensorType([-1], dtype)
    first, last, stride = np.array([start, end, step]).astype(widened_dtype(dtype).numpy)
    require(stride != 0, "the step is 0")
    steps = math.floor((last - first) / stride if dtype in FLOAT else (last - first) // stride)
    return TensorType([max(steps + 1, 0)], dtype)


def _lower_count(rows: int, columns: int, offset: int) -> int:
    """The number of elements on or below a diagonal, by inclusion and exclusion of triangles."""

    def triangle(side: int) -> int:
        return max(side, 0) * (side + 1) // 2

    unbounded = triangle(rows + offset) - triangle(offset)
    return unbounded - triangle(rows + offset - columns) + triangle(offset - columns)


def _coordinates(chosen: Value, length: int, dtype: DType) -> Value:
    require_index_dtype(dtype)
    return cast(pd.reshape(pd.transpose(pd.nonzero(chosen), perm=[1, 0]), [2, length]), dtype)


@composite(samples=[sample(rows=3, cols=2, offset=n, dtype=DType.int64) for n in (-1, 1, -4)])
def tril_indices(
    *, rows: int, cols: int, offset: int, dtype: DType, place: Place = ANYWHERE
) -> Value:
    """The rows and the columns of the elements on or below a diagonal."""
    lower = pd.tril(filled([rows, cols], 1, DType.bool), diagonal=offset)
    return _coordinates(lower, _lower_count(rows, cols, offset), dtype)


@composite(samples=[sample(row=2, col=3, offset=n, dtype=DType.int32) for n in (-1, 1)])
def triu_indices(
    *, row: int, col: int, offset: int, dtype: DType, place: Place = ANYWHERE
) -> Value:
    """The rows and the columns of the elements on or above a diagonal."""
    upper = pd.triu(filled([row, col], 1, DType.bool), diagonal=offset)
    return _coordinates(upper, row * col - _lower_count(row, col, offset - 1), dtype)
