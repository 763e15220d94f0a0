"""Constants, and tensors that are filled with one value."""

import math
from typing import Annotated, Any

import numpy as np

from irtool.dialects import pd
from irtool.dialects.pd_op.support.formulas import Size, as_number, as_scalar, scalar, size
from irtool.ir import (
    ANYWHERE,
    CPU,
    INDEX,
    INTEGER,
    Array,
    ArrayShape,
    Dims,
    DType,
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
    normal_axis,
    primitive,
    real,
    require,
    sample,
    vjp_rule,
    with_size,
)
from irtool.ir.analysis.axes import AXIS_RULES, AxisMap, along, own_labels
from irtool.ir.analysis.flops import FLOP_RULES, no_arithmetic
from irtool.ir.core.attributes import NUMBER, list_of
from irtool.ir.ops.shapes import may_ascend
from irtool.ir.ops.size_rules import ELEMENT_RULES, size_rule
from irtool.ir.ops.tables import BODIES

Numbers = Annotated[tuple[complex, ...], list_of(NUMBER)]
COUNTS = {"derivative": "its operands are counts"}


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


@primitive(lacks=COUNTS, samples=[sample([2, 3], dtype=DType.float64)])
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


@ELEMENT_RULES.define(full_with_tensor)
def _filled_elements(value: Array, shape: Array) -> Array:
    return np.full(tuple(shape), value.item(), object)


@AXIS_RULES.define(full)
def _full_axes(op: Operation) -> AxisMap:
    return AxisMap({}, [own_labels(op.result)], shape_argument="shape")


@AXIS_RULES.define(full_like)
def _full_like_axes(op: Operation) -> AxisMap:
    return along(op, ())


FLOP_RULES.define(full, full_like, full_with_tensor, fill, empty, assign_value, pd.assign_value_)(
    no_arithmetic
)
