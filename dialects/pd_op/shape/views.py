"""Ops that read the memory of a tensor in another way. A tensor is laid out in row-major order.

Paddle's eager mode gives views for these. In a program each result is a tensor of its own.
"""

from typing import Any

import numpy as np

from irtool.dialects import pd
from irtool.dialects.pd_op.support.arranging import raveled
from irtool.dialects.pd_op.support.complex_numbers import real_dtype
from irtool.dialects.pd_op.support.formulas import reshape_like, scalar
from irtool.dialects.pd_op.support.indices import counting
from irtool.ir import (
    Dims,
    DType,
    Int64,
    Int64s,
    IRError,
    Object,
    Operation,
    Shape,
    TensorType,
    Type,
    Unused,
    Value,
    composite,
    derived_gradient,
    double_gradient,
    given,
    gradient,
    primitive,
    real,
    require,
    sample,
    shape_rule,
)
from irtool.ir.analysis.axes import AXIS_RULES, AxisMap, along
from irtool.ir.core.traits import CountsBytes, MisprintedDtype


def in_elements(byte_count: int, dtype: DType, what: str) -> int:
    """A distance that Paddle gives in bytes."""
    width: int = dtype.numpy.itemsize
    require(byte_count % width == 0, f"{what} is {byte_count} bytes, but an element has {width}")
    return byte_count // width


def strided_places(dims: Dims, strides: Dims, start: int) -> Value:
    """Where each element of a strided window lies in the flattened tensor."""
    require(len(dims) == len(strides), f"there are {len(dims)} sizes, but {len(strides)} strides")
    require(min(dims, default=0) >= 0, f"the shape {list(dims)} has a negative size")
    lowest = start + sum(min((length - 1) * stride, 0) for length, stride in zip(dims, strides))
    require(lowest >= 0 or 0 in dims, f"the window starts {-lowest} elements before the tensor")
    places = scalar(start, DType.int64)
    for length, stride in zip(dims, strides):
        places = pd.unsqueeze(places, [-1]) + counting(length) * stride
    return places


def read_places(x: Value, places: Value) -> Value:
    """The elements of the flattened x at `places`, in the shape of `places`."""
    return reshape_like(pd.gather(raveled(x), raveled(places), 0), places)


def _window(x: Value, dims: Dims, stride: Dims, offset: int) -> Value:
    start = in_elements(offset, x.dtype, "the offset")
    last = start + sum(max((length - 1) * step, 0) for length, step in zip(dims, stride))
    fits = 0 in dims or not x.type.static or last < x.tensor.size
    require(fits, f"the window reaches element {last}, which is past the end of {x.type}")
    return strided_places(dims, stride, start)


@composite(
    traits=[CountsBytes()],
    linear="input",
    samples=[
        sample(real(2, 3), dims=[2, 2], stride=[1, 3]),
        sample(real(4), dims=[3, 2], stride=[1, 1]),
        sample(given([1, 2, 3, 4]), dims=[2, 2], stride=[-1, 0], offset=16),
    ],
)
def as_strided(input: Value, *, dims: Int64s = (), stride: Int64s = (), offset: Int64 = 0) -> Value:
    """A window on the flattened input. Strides count elements, and the offset counts bytes."""
    return read_places(input, _window(input, dims, stride, offset))


derived_gradient(as_strided, "input out_grad -> input", shape_only="input")


@composite(linear="input", samples=[sample(real(2, 3), dims=[3, -1]), sample(real(1), dims=[])])
def view_shape(input: Value, *, dims: Int64s = ()) -> Value:
    """The same elements in another shape, in which one size may be -1."""
    return pd.reshape(input, dims)


@gradient(view_shape, "input")
def _view_shape_gradient(input: Shape, out_grad: Value) -> Value:
    return reshape_like(out_grad, input)


double_gradient(view_shape, "grad_input_grad -> grad_out")


@primitive(
    traits=[CountsBytes(), MisprintedDtype()],  # Paddle declares the type of the input
    samples=[
        sample(given([[1, -2], [3, 4]]), dtype=DType.int32),
        sample(given([1, 2, 3, 4], "uint8"), dtype=DType.int16),
        sample(given([1.5, -2], "float32"), dtype=DType.float32),
    ],
)
def view_dtype(input: Object, *, dtype: DType) -> Any:
    """The same bytes as another dtype. The last axis grows or shrinks to suit its width."""
    return np.asarray(input, order="C").view(dtype.numpy)


@shape_rule(view_dtype)
def _view_dtype_type(input: Type, *, dtype: DType) -> Type:
    if not isinstance(input, TensorType):
        raise IRError(f"'input' is {input}, but must be a tensor")
    old, new = input.dtype.numpy.itemsize, dtype.numpy.itemsize
    if old == new:
        return input.astype(dtype)
    require(input.ndim, f"a tensor of rank 0 cannot be viewed as {dtype}, whose width differs")
    *outer, last = input.shape
    if last != -1:
        last = in_elements(last * old, dtype, "the last axis")
    return TensorType([*outer, last], dtype)


def keeps_numbers(old: DType, new: DType) -> bool:
    """Does `view_dtype` leave each number as it is, or only pair or split complex parts?"""
    return real_dtype(old) is real_dtype(new)


@gradient(view_dtype, "input")
def _view_dtype_gradient(input: Unused, out_grad: Value, *, dtype: DType) -> Value:
    require(
        keeps_numbers(input.dtype, dtype),
        f"reading the bits of {input.dtype} as {dtype} has no derivative",
    )
    return view_dtype(out_grad, dtype=input.dtype)


@AXIS_RULES.define(view_dtype)
def _view_dtype_axes(input: Value, op: Operation) -> AxisMap:
    return along(op, (input.ndim - 1,))
