"""Parts of tensor arrays. Each op is a loop that copies the tensors which it keeps."""

from collections.abc import Callable

from irtool.dialects import pd
from irtool.dialects.cf import IN_REGIONS
from irtool.dialects.pd_op.program.arrays import (
    array_length,
    array_write,
    create_array,
    read_as,
    written_shape,
)
from irtool.dialects.pd_op.program.diagnostics import assert_
from irtool.dialects.pd_op.support.formulas import as_scalar, as_size, cast, scalar
from irtool.dialects.pd_op.support.indices import entries
from irtool.dialects.pd_op.support.loops import repeat
from irtool.ir import (
    DType,
    IntsValue,
    IRError,
    Object,
    Operation,
    TensorType,
    Type,
    Value,
    composite,
)
from irtool.ir.core.types import ArrayType
from irtool.ir.ops.tables import CONTEXT_TYPE_RULES


def _dtype(array: Value | None) -> DType:
    if array is None or not isinstance(array.type, ArrayType):
        raise IRError("its first operand must be a tensor array")
    return array.type.dtype


def _length(array: Value) -> Value:
    return as_scalar(array_length(array), DType.int64)


def _read(array: Value, position: Value) -> Value:
    return read_as(array, position, TensorType(None, _dtype(array)))


def _copied(array: Value, length: Value, source: Callable[[Value], Value]) -> Value:
    """An array of some length, whose tensor i is array[source(i)]."""

    def copy(i: Value, copied: Value) -> list[Value]:
        return [array_write(copied, _read(array, source(i)), i)]

    return repeat(length, copy, [create_array(dtype=_dtype(array))])[0]


@composite(lacks=IN_REGIONS)
def slice_array(input: Object, starts: IntsValue, ends: IntsValue) -> Value:
    """input[start:end]."""
    length = _length(input)

    def bound(ints: Value) -> Value:
        given = as_size(entries(ints)[0])
        return pd.minimum(pd.maximum(pd.where(given < 0, given + length, given), 0), length)

    start = bound(starts)
    return _copied(input, bound(ends) - start, lambda i: i + start)


@composite(results="array_out out", aliases={"array_out": "array"}, lacks=IN_REGIONS)
def array_pop(array: Object, *, index: int) -> tuple[Value, Value]:
    """Take the tensor at an index, which may count from the end, out of the array."""
    length = _length(array)
    position = length + index if index < 0 else scalar(index, DType.int64)
    assert_.all((position >= 0) & (position < length), [position, length])
    rest = _copied(array, length - 1, lambda i: i + cast(i >= position, DType.int64))
    return rest, _read(array, position)


@CONTEXT_TYPE_RULES.define(array_pop)
def _array_pop_type(op: Operation) -> list[Type]:
    """Paddle declares the shape [0] for the tensor, unless a program has said otherwise."""
    array, declared = op.operands[0], op.results[1].type
    dims = declared.dims if isinstance(declared, TensorType) else None
    if dims in (None, (0,)):
        dims = written_shape(array)
    return [ArrayType(_dtype(array)), TensorType(dims, _dtype(array))]
