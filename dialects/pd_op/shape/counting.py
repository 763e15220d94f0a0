"""Tensors that count: progressions, identity matrices, and masks made from positions."""

import math
from typing import Any

import numpy as np

from irtool.dialects import pd
from irtool.dialects.pd_op.shape.creation import COUNTS, numbers, sized
from irtool.dialects.pd_op.support.addressing import require_within
from irtool.dialects.pd_op.support.formulas import (
    as_float,
    as_scalar,
    at_least,
    cast,
    detach,
    equal_sizes,
    one_size,
    select,
    widened_dtype,
)
from irtool.dialects.pd_op.support.indices import counting, largest
from irtool.ir import (
    ANYWHERE,
    FLOAT,
    INDEX,
    INTEGER,
    REAL,
    Array,
    DType,
    Int,
    Number,
    Place,
    TensorType,
    Type,
    Value,
    formula,
    index,
    primitive,
    require,
    sample,
)
from irtool.ir.analysis.flops import FLOP_RULES, no_arithmetic
from irtool.ir.core.sizes import is_symbolic, maximum, value_range
from irtool.ir.ops.shapes import all_numbers
from irtool.ir.ops.size_rules import size_rule


def _progression(start: float, end: float, step: float, dtype: DType) -> tuple[Any, Any, int]:
    """The start, the step and the length. As in Paddle, the operands are first put in `dtype`."""
    start, end, step = numbers([start, end, step], widened_dtype(dtype))
    require(step != 0, "the step is 0")
    if dtype in INTEGER:
        return int(start), int(step), len(range(int(start), int(end), int(step)))
    return float(start), float(step), max(math.ceil((end - start) / step), 0)


@primitive(
    lacks={"derivative": "its length depends on its operands"},
    samples=[sample(1, 8, 3, dtype=DType.int64), sample(1.0, -1.0, -0.5, dtype=DType.float32)],
)
def arange(
    start: Number,
    end: Number,
    step: Number,
    *,
    dtype: DType = DType.float64,
    place: Place = ANYWHERE,
) -> Array:
    """start, start + step, ... short of `end`."""
    start, step, length = _progression(start, end, step, dtype)
    return np.asarray(start + step * np.arange(length))


@size_rule(arange)
def _arange_type(start: Any, end: Any, step: Any, *, dtype: DType) -> Type:
    given = [start, end, step]
    if all_numbers(given):
        return TensorType([_progression(start, end, step, dtype)[2]], dtype)
    if any(n is None or (isinstance(n, float) and n % 1) for n in given):
        return TensorType([-1], dtype)
    start, end, step = (int(n) if isinstance(n, float) else n for n in given)
    require(step != 0, "the step is 0")
    return TensorType([maximum(-((start - end) // step), 0)], dtype)


@primitive(
    lacks={"derivative": "Paddle treats its operands as numbers"},
    samples=[sample(1.0, -2.0, 4, dtype=DType.float32), sample(0, 9, 1, dtype=DType.int64)],
)
def linspace(
    start: Number, stop: Number, number: Int, *, dtype: DType, place: Place = ANYWHERE
) -> Array:
    """Evenly spaced numbers from `start` to `stop`. Integers round towards zero.

    As in Paddle, the second half is counted back from `stop`. That decides which integer a number
    becomes if it is a rounding error away from one.
    """
    first, last = (float(numbers(end, dtype)) for end in (start, stop))
    places, step = np.arange(number), (last - first) / max(number - 1, 1)
    from_first = places < max(number // 2, 1)
    return np.where(from_first, first + places * step, last - places[::-1] * step)


size_rule(linspace)(lambda number, *, dtype: sized((number,), dtype))


@formula(linspace)
def _linspace_formula(start: Value, stop: Value, number: Value, *, dtype: DType) -> Value:
    first, last = (cast(as_scalar(detach(end), dtype), DType.float64) for end in (start, stop))
    length = one_size(number)
    places, gaps = counting(length, DType.float64), as_float(at_least(length - 1, 1), DType.float64)
    step = (last - first) / gaps
    from_first = counting(length) < at_least(length // 2, 1)
    return cast(pd.where(from_first, first + places * step, last - (gaps - places) * step), dtype)


@primitive(lacks=COUNTS, samples=[sample(2, 3), sample(2, -1, dtype=DType.int64)])
def eye(
    num_rows: Int, num_columns: Int, *, dtype: DType = DType.float32, place: Place = ANYWHERE
) -> Array:
    """The identity matrix. With -1 columns it is square."""
    return np.eye(num_rows, num_rows if num_columns == -1 else num_columns, dtype=dtype.numpy)


@size_rule(eye)
def _eye_type(num_rows: int | None, num_columns: int | None, *, dtype: DType) -> Type:
    if num_columns is not None and is_symbolic(num_columns) and value_range(num_columns)[0] < 0:
        num_columns = None  # it may be the -1 that stands for a square
    return sized((num_rows, num_rows if num_columns == -1 else num_columns), dtype)


@formula(eye)
def _eye_formula(num_rows: Value, num_columns: Value, *, dtype: DType) -> Value:
    rows, columns = one_size(num_rows), one_size(num_columns)
    columns = select(equal_sizes(columns, -1), rows, columns)
    return cast(pd.equal(counting(rows, trailing=1), counting(columns)), dtype)


@primitive(dtypes={"x": INDEX}, lacks=COUNTS, samples=[sample(index(2, 3, below=4), 4)])
def one_hot(x: Array, num_classes: Int) -> Array:
    """A float32 row with a single 1 for each element."""
    outside = x[(x < 0) | (x >= num_classes)]
    require(
        outside.size == 0, f"index {outside[:1].sum()} is out of range for {num_classes} classes"
    )
    rows = np.zeros((x.size, num_classes), np.float32)
    rows[np.arange(x.size), x.ravel()] = 1
    return rows.reshape(*x.shape, num_classes)


@size_rule(one_hot)
def _one_hot_type(x: TensorType, num_classes: int | None) -> Type:
    return TensorType([*x.shape, *sized((num_classes,), DType.float32).shape], DType.float32)


@formula(one_hot)
def _one_hot_formula(x: Value, num_classes: Value) -> Value:
    classes = one_size(num_classes)
    chosen = require_within(x, classes)
    return cast(pd.equal(pd.unsqueeze(chosen, [-1]), counting(classes)), DType.float32)


@primitive(
    results="y",
    dtypes={"x": REAL},
    lacks=COUNTS,
    samples=[
        sample(index(2, 3, below=4), 5, out_dtype=DType.float32),
        sample(index(3, below=4), -1, out_dtype=DType.bool),
    ],
)
def sequence_mask(x: Array, max_len: Int, *, out_dtype: DType) -> Array:
    """For each length in x, a row that starts with so many ones.

    If max_len is negative, the longest fills its row.
    """
    return np.arange(int(x.max(initial=0)) if max_len < 0 else max_len) < x[..., None]


@size_rule(sequence_mask)
def _sequence_mask_type(x: TensorType, max_len: int | None, *, out_dtype: DType) -> Type:
    given = max_len is not None and value_range(max_len)[0] >= 0
    return TensorType([*x.shape, max_len if max_len is not None and given else -1], out_dtype)


@formula(sequence_mask)
def _sequence_mask_formula(x: Value, max_len: Value, *, out_dtype: DType) -> Value:
    lengths = cast(x, DType.float64 if x.dtype in FLOAT else DType.int64)
    longest = largest(x, 0)
    width = one_size(max_len)
    places = counting(select(width < 0, longest, width), lengths.dtype)
    return cast(places < pd.unsqueeze(lengths, [-1]), out_dtype)


FLOP_RULES.define(arange, eye, linspace, one_hot)(no_arithmetic)
