"""Constants, and tensors that are made from shapes."""

import math
from typing import Annotated, Any

import numpy as np

from irtool.dialects import pd
from irtool.dialects.pd_op.program.interface import detach
from irtool.dialects.pd_op.support.addressing import never_negative, wrapped
from irtool.dialects.pd_op.support.formulas import (
    Size,
    as_float,
    as_number,
    as_scalar,
    as_size,
    at_least,
    cast,
    count,
    equal_sizes,
    one_size,
    scalar,
    select,
    size,
)
from irtool.dialects.pd_op.support.indices import counting, raveled
from irtool.ir import (
    ANYWHERE,
    CPU,
    FLOAT,
    HALF,
    INDEX,
    INTEGER,
    REAL,
    Array,
    ArrayShape,
    Dims,
    DType,
    Int,
    Int32s,
    Int64s,
    IntArray,
    Ints,
    IRError,
    KnownInts,
    Number,
    Operation,
    Place,
    Shape,
    TensorType,
    Type,
    Value,
    composite,
    formula,
    index,
    normal_axis,
    primitive,
    real,
    require,
    sample,
    variant,
    vjp_rule,
    with_size,
)
from irtool.ir.core.attributes import NUMBER, list_of
from irtool.ir.core.sizes import is_symbolic, maximum, value_range
from irtool.ir.ops.constants import UNKNOWN
from irtool.ir.ops.shapes import all_numbers, may_ascend
from irtool.ir.ops.size_rules import ELEMENT_RULES, size_rule
from irtool.ir.ops.tables import BODIES, CONTENT_RULES

Numbers = Annotated[tuple[complex, ...], list_of(NUMBER)]
_COUNTS = {"derivative": "its operands are counts"}


def numbers(values: Any, dtype: DType) -> Array:
    """Python numbers in `dtype`.

    Paddle stores integers as floats, so those convert by truncation.
    """
    try:
        if dtype in INTEGER - INDEX:  # Paddle's narrow integers wrap round
            return np.array(values, np.int32).astype(dtype.numpy)
        return np.array(values, dtype.numpy)
    except (OverflowError, ValueError, TypeError):
        raise IRError(f"the value {values} does not fit in {dtype}") from None


def _filled(shape: Dims, value: complex, dtype: DType) -> Array:
    return np.broadcast_to(numbers(value, dtype), shape)


def sized(shape: KnownInts, dtype: DType) -> TensorType:
    require(
        all(n is None or may_ascend(0, n) for n in shape),
        f"the shape {list(shape)} has a negative size",
    )
    return TensorType([-1 if n is None else n for n in shape], dtype)


@primitive(samples=[sample(shape=[2, 0], value=1.5), sample(shape=[], value=3, dtype=DType.int64)])
def full(
    *, shape: IntArray, value: complex, dtype: DType = DType.float32, place: Place = ANYWHERE
) -> Array:
    """A tensor with one value throughout."""
    return _filled(shape, value, dtype)


@size_rule(full)
def _full_type(*, shape: Dims, dtype: DType) -> Type:
    return sized(shape, dtype)


@composite(
    name="full_",
    aliases={"out": "output"},
    reshapes=True,
    samples=[sample(real(2), shape=[2], value=3, dtype=DType.float64)],
)
def full_in(
    output: Shape,
    *,
    shape: IntArray,
    value: complex,
    dtype: DType = DType.float32,
    place: Place = ANYWHERE,
) -> Value:
    """Overwrite a tensor with `full`."""
    return full(shape=shape, value=value, dtype=dtype, place=place)


@primitive(samples=[sample(value=[1, -2]), sample(value=[])])
def full_int_array(*, value: Int64s, dtype: DType = DType.int64, place: Place = CPU) -> Array:
    """A list of integers."""
    return numbers(value, dtype)


@size_rule(full_int_array)
def _full_int_array_type(*, value: Dims, dtype: DType) -> Type:
    return TensorType([len(value)], dtype)


@primitive(samples=[sample(shape=[2, 1], dtype=DType.float32, values=[1.5, -2])])
def assign_value(*, shape: Int32s, dtype: DType, values: Numbers, place: Place = ANYWHERE) -> Array:
    """A tensor with the listed elements."""
    return numbers(values, dtype).reshape(shape)


@primitive(
    name="assign_value_",
    aliases={"out": "output"},
    reshapes=True,
    samples=[sample(real(2), shape=[2], dtype=DType.int64, values=[1, 2])],
)
def assign_value_in(
    output: ArrayShape, *, shape: Int32s, dtype: DType, values: Numbers, place: Place = ANYWHERE
) -> Array:
    """Overwrite a tensor with the listed elements."""
    return numbers(values, dtype).reshape(shape)


BODIES.add(assign_value_in, lambda **attributes: assign_value(**attributes))


@size_rule(assign_value, assign_value_in)
def _assign_value_type(*, shape: Dims, dtype: DType, values: tuple[complex, ...]) -> Type:
    require(
        len(values) == math.prod(shape), f"{len(values)} values do not fill the shape {list(shape)}"
    )
    return sized(shape, dtype)


@primitive(
    like="x",
    linear="value",
    samples=[sample(real(2, 3), real(1)), sample(real(2), 2.0, dtype=DType.int32)],
)
def full_like(
    x: ArrayShape, value: Number, *, dtype: DType = DType.Undefined, place: Place = ANYWHERE
) -> Array:
    """A tensor of the shape of `x`, with one value throughout."""
    return _filled(x.shape, value, DType[x.dtype.name] if dtype is DType.Undefined else dtype)


@size_rule(full_like)
def _full_like_type(x: TensorType, *, dtype: DType) -> Type:
    return x if dtype is DType.Undefined else x.astype(dtype)


@primitive(linear="value", samples=[sample(real(1), [2, 3], dtype=DType.float64)])
def full_with_tensor(value: Number, shape: Ints, *, dtype: DType = DType.float32) -> Array:
    """`full`, with the value and the shape as operands."""
    return _filled(shape, value, dtype)


@size_rule(full_with_tensor)
def _full_with_tensor_type(shape: KnownInts, *, dtype: DType) -> Type:
    return sized(shape, dtype)


@primitive(lacks=_COUNTS, samples=[sample([2, 3], dtype=DType.float64)])
def empty(shape: Ints, *, dtype: DType = DType.float32, place: Place = CPU) -> Array:
    """A tensor to be written later. Paddle leaves its elements undefined; here they are zeros."""
    return _filled(shape, 0, dtype)


size_rule(empty)(lambda shape, *, dtype: sized(shape, dtype))


@composite(samples=[sample(real(2, 3)), sample(real(2), dtype=DType.int32)])
def empty_like(x: Shape, *, dtype: DType = DType.Undefined, place: Place = ANYWHERE) -> Value:
    """`empty`, in the shape of x."""
    return full_like(x, 0.0, dtype=dtype, place=place)


@primitive(like="x", inplace=True, linear="value", samples=[sample(real(2, 3), real(1))])
def fill(x: ArrayShape, value: Number = 0) -> Array:
    """`x` with every element replaced."""
    return _filled(x.shape, value, DType[x.dtype.name])


@formula(full_with_tensor)
def _full_with_tensor_formula(value: Value, shape: Value, *, dtype: DType) -> Value:
    return pd.expand(as_scalar(value, dtype), shape)


@formula(full_like)
def _full_like_formula(x: Value, value: Value, *, dtype: DType) -> Value:
    number = as_scalar(value, x.dtype if dtype is DType.Undefined else dtype)
    return pd.expand_as(number, x)


formula(empty)(lambda shape, *, dtype: pd.expand(scalar(0, dtype), shape))
formula(fill)(lambda x, value: full_like(x, value))


def _sum_into_value(value: Shape, out_grad: Value) -> Value:
    return as_number(out_grad, value)


for _op in (full_like, full_with_tensor, fill):
    vjp_rule(_op, "value")(_sum_into_value)


@primitive(
    samples=[
        sample(
            real(3, 2),
            shape=[-1, 2],
            dtype=DType.float32,
            value=2,
            input_dim_idx=0,
            output_dim_idx=0,
        )
    ]
)
def full_batch_size_like(
    input: ArrayShape,
    *,
    shape: Int32s,
    dtype: DType,
    value: complex,
    input_dim_idx: int,
    output_dim_idx: int,
    place: Place = ANYWHERE,
) -> Array:
    """`full`, with one size taken from another tensor."""
    return _filled(with_size(shape, output_dim_idx, input.shape[input_dim_idx]), value, dtype)


@size_rule(full_batch_size_like)
def _full_batch_size_like_type(
    input: TensorType, *, shape: Dims, dtype: DType, input_dim_idx: int, output_dim_idx: int
) -> Type:
    require(0 <= output_dim_idx < len(shape), f"output_dim_idx {output_dim_idx} is out of range")
    return TensorType(
        with_size(shape, output_dim_idx, input.shape[normal_axis(input_dim_idx, input.ndim)]), dtype
    )


@formula(full_batch_size_like)
def _full_batch_size_like_formula(input: Value, *, shape: Dims, **named: Any) -> Value:
    lengths: list[Size] = list(shape)
    lengths[named["output_dim_idx"]] = size(input, named["input_dim_idx"])
    return pd.expand(scalar(named["value"], named["dtype"]), lengths)


def _progression(start: float, end: float, step: float, dtype: DType) -> tuple[Any, Any, int]:
    """The start, the step and the length. As in Paddle, the operands are first put in `dtype`."""
    start, end, step = numbers([start, end, step], DType.float32 if dtype in HALF else dtype)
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
    """Evenly spaced numbers from `start` to `stop`. Integers round towards zero."""
    return np.linspace(numbers(start, dtype).item(), numbers(stop, dtype).item(), number)


size_rule(linspace)(lambda number, *, dtype: sized((number,), dtype))


@formula(linspace)
def _linspace_formula(start: Value, stop: Value, number: Value, *, dtype: DType) -> Value:
    first, last = (cast(as_scalar(detach(end), dtype), DType.float64) for end in (start, stop))
    places, gaps = counting(one_size(number)), at_least(one_size(number) - 1, 1)
    step = (last - first) / as_float(gaps, DType.float64)
    spaced = cast(places, DType.float64) * step + first
    return cast(pd.where(pd.equal(places, gaps), last, spaced), dtype)


@primitive(lacks=_COUNTS, samples=[sample(2, 3), sample(2, -1, dtype=DType.int64)])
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
    return cast(pd.equal(pd.unsqueeze(counting(rows), [1]), counting(columns)), dtype)


@primitive(dtypes={"x": INDEX}, lacks=_COUNTS, samples=[sample(index(2, 3, below=4), 4)])
def one_hot(x: Array, num_classes: Int) -> Array:
    """A float32 row with a single 1 for each element."""
    outside = x[(x < 0) | (x >= num_classes)]
    require(
        outside.size == 0, f"index {outside[:1].sum()} is out of range for {num_classes} classes"
    )
    return np.equal(x[..., None], np.arange(num_classes))


@size_rule(one_hot)
def _one_hot_type(x: TensorType, num_classes: int | None) -> Type:
    return TensorType([*x.shape, *sized((num_classes,), DType.float32).shape], DType.float32)


@formula(one_hot)
def _one_hot_formula(x: Value, num_classes: Value) -> Value:
    classes = one_size(num_classes)
    chosen = wrapped(never_negative(x, classes), classes)
    return cast(pd.equal(pd.unsqueeze(chosen, [-1]), counting(classes)), DType.float32)


@primitive(
    results="y",
    dtypes={"x": REAL},
    lacks=_COUNTS,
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
    longest = pd.max(pd.concat([raveled(cast(x, DType.int64)), pd.full_int_array(value=[0])]))
    width = one_size(max_len)
    places = cast(counting(select(width < 0, longest, width)), lengths.dtype)
    return cast(places < pd.unsqueeze(lengths, [-1]), out_dtype)


@primitive(moves=True, samples=[sample(real(2, 3)), sample(real())])
def shape64(input: ArrayShape) -> Array:
    """The sizes of a tensor, as int64."""
    return np.array(input.shape, np.int64)


shape32 = variant(shape64, "shape", doc="The sizes of a tensor, as int32.")
size_rule(shape64)(
    lambda input: TensorType([-1 if input.dims is None else input.ndim], DType.int64)
)
size_rule(shape32)(
    lambda input: TensorType([-1 if input.dims is None else input.ndim], DType.int32)
)


@CONTENT_RULES.define(shape64, shape32)
def _static_sizes(op: Operation) -> list[Array]:
    source = op.operands[0]
    if source is None or not isinstance(source.type, TensorType) or source.type.dims is None:
        return []
    return [numbers([UNKNOWN if n == -1 else n for n in source.shape], op.result.dtype)]


@primitive(moves=True, samples=[sample(real(2, 3))])
def numel(x: ArrayShape) -> Array:
    """The number of elements."""
    return np.array(x.size, np.int64)


size_rule(numel)(lambda: TensorType([], DType.int64))


formula(shape32)(lambda input: pd.cast(shape64(input), dtype=DType.int32))


@formula(numel)
def _numel_formula(x: Value) -> Value:
    return pd.prod(shape64(x)) if x.tensor.dims is None else as_size(count(x, range(x.ndim)))


ELEMENT_RULES.define(shape64, shape32)(lambda input: input)
ELEMENT_RULES.define(numel)(lambda x: math.prod(x))
ELEMENT_RULES.define(full_with_tensor)(
    lambda value, shape: np.full(tuple(shape), value.item(), object)
)
