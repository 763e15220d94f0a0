"""Tensor arrays: lists of tensors that a program fills as it runs.

In the interpreter they are tuples.

The cotangent of an array is an array. It may be longer than its primal, and may hold a zero of rank
0 in the place of zeros of any shape.
"""

from functools import reduce
from itertools import zip_longest
from typing import Annotated, Any

import numpy as np

from irtool.dialects import builtin, pd
from irtool.dialects.cf import IN_REGIONS
from irtool.dialects.pd_op.support.formulas import cast, expand_like, scalar
from irtool.ir import (
    Array,
    Dims,
    DType,
    Float32,
    Int,
    IRError,
    Object,
    Operation,
    Shape,
    TensorType,
    Type,
    Value,
    VecType,
    formula,
    in_place,
    primitive,
    require,
    shape_rule,
    vjp_rule,
)
from irtool.ir.core.basis import basis
from irtool.ir.core.diagnostics import LimitError, NotStaticError
from irtool.ir.core.limits import MAX_VEC_LENGTH
from irtool.ir.core.opdef import current_builder
from irtool.ir.core.regions import links
from irtool.ir.core.signature import Form, Role
from irtool.ir.core.traits import ControlFlow
from irtool.ir.core.types import ArrayType
from irtool.ir.interpreter.machine import Machine
from irtool.ir.ops.kernels import footprint
from irtool.ir.ops.tables import CONTEXT_TYPE_RULES

Items = tuple[Array | None, ...]
ObjectShape = Annotated[Any, Form.ANY, Role.SHAPE]


def _array(type: Type | None) -> ArrayType:
    if not isinstance(type, ArrayType):
        raise IRError(f"its operand is {type}, but must be a tensor array")
    return type


@primitive(lacks=IN_REGIONS)
def create_array(*, dtype: DType) -> Items:
    """An empty tensor array."""
    return ()


@shape_rule(create_array)
def _create_array_type(*, dtype: DType) -> Type:
    # For a Python list, Paddle revises the type at the first write, but not the attribute.
    if dtype is DType.Undefined:
        raise NotStaticError("its dtype must be given")
    return ArrayType(dtype)


@primitive(lacks=IN_REGIONS)
def create_array_like(input: ObjectShape, *, val: Float32 = 0.0) -> Items:
    """An array of tensors in the shapes of those of another, with one value throughout."""
    return tuple(
        None if item is None else np.broadcast_to(item.dtype.type(val), item.shape)
        for item in input
    )


shape_rule(create_array_like)(lambda input: _array(input))


@primitive(linear="x", lacks=IN_REGIONS)
def assign_array(x: Object) -> Any:
    """A copy of a tensor array."""
    return x


shape_rule(assign_array)(lambda x: _array(x))
formula(assign_array)(lambda x: x)
vjp_rule(assign_array, "x")(lambda out_grad: out_grad)


@primitive(lacks=IN_REGIONS)
def array_length(x: ObjectShape) -> Array:
    """The length of a tensor array."""
    return np.array([len(x)])


shape_rule(array_length)(lambda x: _array(x) and TensorType([1], DType.int64))


@primitive(linear="array x", moves=True, lacks=IN_REGIONS)
def array_write(array: Object, x: Array, i: Int, *, machine: Machine) -> Items:
    """The array with x at index i. Paddle has this in place only."""
    require(i >= 0, f"index {i} is out of range for an array of length {len(array)}")
    if i >= MAX_VEC_LENGTH:
        raise LimitError(
            f"index {i} is out of range: a tensor array holds at most {MAX_VEC_LENGTH:,} tensors"
        )
    tail = (*(None,) * (i - len(array)), x, *array[i + 1 :])
    written: Items = array[:i] + tail  # one copy, where unpacking would make three
    if len(written) * footprint([x]) > machine.max_kept:  # only then is it worth adding up
        machine.require_kept(footprint(written), "the array holds")
    return written


array_write_ = in_place(array_write)


@shape_rule(array_write)
def _array_write_type(array: Type, x: TensorType) -> Type:
    require(_array(array).dtype is x.dtype, f"type mismatch: {x} cannot go into {array}")
    return array


@vjp_rule(array_write, "array x")
def _array_write_gradient(x: Shape, i: Value, out_grad: Value) -> tuple[Value, Value]:
    entry = read_as(out_grad, i, x.tensor.like(None))
    return array_write(out_grad, scalar(0, x.dtype), i), expand_like(entry, x)


@primitive(linear="array", lacks=IN_REGIONS)
def array_read(array: Object, i: Int) -> Any:
    """The tensor at index i."""
    require(0 <= i < len(array), f"index {i} is out of range for an array of length {len(array)}")
    require(array[i] is not None, f"nothing was written at index {i}")
    return array[i]


def read_as(array: Value, i: Value, type: Type) -> Value:
    """`array_read` with a stated type, since that of an array has no shape."""
    return current_builder().create(array_read, [array, i], {}, types=[type]).result


@vjp_rule(array_read, "array")
def _array_read_gradient(array: Shape, i: Value, out_grad: Value) -> Value:
    return array_write(basis().zeros_like(array), out_grad, i)


@primitive(linear="input", lacks=IN_REGIONS)
def slice_array_dense(input: Object, starts: Int) -> Any:
    """The tensor at an index, which may count from the end."""
    require(
        -len(input) <= starts < len(input),
        f"index {starts} is out of range for an array of length {len(input)}",
    )
    require(input[starts] is not None, f"nothing was written at index {starts}")
    return input[starts]


@formula(slice_array_dense)
def _slice_array_dense_formula(input: Value, starts: Value, *, op: Operation) -> Value:
    index = cast(starts, DType.int64)
    index = pd.where(index < 0, index + array_length(input), index)
    return read_as(input, index, op.result.type)


@vjp_rule(slice_array_dense, "input")
def _slice_array_dense_gradient(input: Shape, starts: Value, out_grad: Value) -> Value:
    return array_write(
        basis().zeros_like(input), out_grad, cast(starts, DType.int64) % array_length(input)
    )


@primitive(results="out out_index", internal="out_index", linear="x", lacks=IN_REGIONS)
def array_to_tensor(x: Object, *, axis: int = 0, use_stack: bool = False) -> tuple[Array, Array]:
    """The tensors of an array, stacked or concatenated, and the size of each along the axis."""
    require(x and all(item is not None for item in x), "the array is empty, or has a gap")
    lengths = [item.shape[axis] if -item.ndim <= axis < item.ndim else 1 for item in x]
    return (np.stack if use_stack else np.concatenate)(x, axis), np.array(lengths)


@CONTEXT_TYPE_RULES.define(array_read, slice_array_dense, array_to_tensor)
def _joined_types(op: Operation) -> list[Type]:
    """An array's type has no shape, so the declared one is taken, and checked as the
    program runs.
    """
    array, declared = op.operands[0], op.result.tensor
    dtype = _array(None if array is None else array.type).dtype
    # Paddle declares [-1] for whatever it reads from a fresh array of gradients.
    source = None if array is None else array.op
    if source and source.definition is create_array_like and declared.dims == (-1,):
        if (shape := written_shape(source.operands[0])) is not None:
            declared = declared.like(shape)
    return [declared.astype(dtype), *(result.type for result in op.results[1:])]


def written_shape(array: Value | None) -> Dims | None:
    """Unknown sizes in the rank of all that is written into an array, if that is one rank."""
    uses = () if array is None else array.uses
    writes = [op for op in uses if op.definition is array_write_]
    # After `functionalize`, a write is a producer.
    while array is not None and (op := array.op) and not writes:
        writes = [op] if op.definition is array_write else []
        array = links(op)[array.index].sources[-1] if op.definition.has(ControlFlow) else None
    written = [x.type for op in writes if (x := op.operands[1]) is not None]
    ranks = {
        len(type.dims) for type in written if isinstance(type, TensorType) and type.dims is not None
    }
    return (-1,) * ranks.pop() if len(ranks) == 1 else None


@vjp_rule(array_to_tensor, "x")
def _array_to_tensor_gradient(x: Shape, out_grad: Value, *, axis: int, use_stack: bool) -> Value:
    return tensor_to_array(x, out_grad, axis=axis, use_stack=use_stack)


@primitive(linear="joined", moves=True, lacks=IN_REGIONS)
def tensor_to_array(
    x: ObjectShape, joined: Array, *, axis: int = 0, use_stack: bool = False
) -> Items:
    """Cut a tensor into an array like x: the inverse of `array_to_tensor`."""
    if use_stack:
        return tuple(np.asarray(part) for part in np.moveaxis(joined, axis, 0))
    return tuple(np.split(joined, np.cumsum([item.shape[axis] for item in x])[:-1], axis))


shape_rule(tensor_to_array)(lambda x: _array(x))


@vjp_rule(tensor_to_array, "joined")
def _tensor_to_array_gradient(x: Shape, joined: Shape, out_grad: Value, *, op: Operation) -> Value:
    dense = basis().add(basis().zeros_like(x), out_grad)
    types = [joined.type.plain, TensorType([-1], DType.int32)]
    return current_builder().create(array_to_tensor, [dense], dict(op.params), types=types).result


@primitive(linear="inputs", lacks=IN_REGIONS)
def add_n_array(inputs: Object) -> Items:
    """The sum of tensor arrays, entry by entry."""
    columns = ([item for item in column if item is not None] for column in zip_longest(*inputs))
    return tuple(np.asarray(reduce(np.add, column)) if column else None for column in columns)


@shape_rule(add_n_array)
def _add_n_array_type(inputs: Type) -> Type:
    types = set(inputs.elements) if isinstance(inputs, VecType) else set()
    require(
        len(types) == 1, f"its operand is {inputs}, but must be a vec of tensor arrays of one dtype"
    )
    return _array(types.pop())


@vjp_rule(add_n_array, "inputs")
def _add_n_array_gradient(inputs: Shape, out_grad: Value) -> list[Value]:
    return [out_grad] * len(builtin.unpack(inputs))
