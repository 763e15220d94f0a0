"""Paddle's ops for what generic code builds. This module implements `ir.core.basis.Basis`."""

from collections.abc import Callable, Sequence
from typing import Any

from irtool.dialects import builtin, pd
from irtool.dialects.pd_op.support.formulas import cast as cast
from irtool.dialects.pd_op.support.formulas import expand_like, full_like
from irtool.dialects.pd_op.support.formulas import scalar as scalar
from irtool.dialects.pd_op.support.formulas import splat as splat
from irtool.ir import (
    ANYWHERE,
    CPU,
    Array,
    DType,
    IRError,
    Operation,
    TensorType,
    Type,
    Value,
    VecType,
)
from irtool.ir.core.attributes import to_float32
from irtool.ir.core.opdef import current_builder
from irtool.ir.core.types import INTEGER, ArrayType
from irtool.ir.ops.registry import registry

_OPERATORS = {
    "+": "add",
    "-": "subtract",
    "*": "multiply",
    "/": "divide",
    "//": "floor_divide",
    "%": "remainder",
    "@": "matmul",
    "<": "less_than",
    "<=": "less_equal",
    ">": "greater_than",
    ">=": "greater_equal",
    "&": "logical_and",
    "|": "logical_or",
    "~": "logical_not",
    "^": "logical_xor",
    "abs": "abs",
}
_ON_INTEGERS = {"&": "bitwise_and", "|": "bitwise_or", "^": "bitwise_xor", "~": "bitwise_not"}


def operator(symbol: str, *operands: Any) -> Value:
    if symbol == "neg":
        return pd.scale(*operands, -1.0)
    if symbol in ("T", "mT"):
        transposed: Value = method(symbol)(*operands)
        return transposed
    if symbol == "**":
        x, y = operands
        return pd.elementwise_pow(x, y) if isinstance(y, Value) else pd.pow(x, y=y)
    if symbol in _ON_INTEGERS and any(map(_holds_integers, operands)):
        return registry["pd_op." + _ON_INTEGERS[symbol]](*operands)
    return registry["pd_op." + _OPERATORS[symbol]](*operands)


def _holds_integers(x: Any) -> bool:
    return isinstance(x, Value) and isinstance(x.type, TensorType) and x.dtype in INTEGER


def method(name: str) -> Callable[..., Any]:
    from irtool.dialects.methods import METHODS

    return METHODS.get(name) or registry["pd_op." + name]


def subscript(x: Value, key: Any) -> Value:
    from irtool.dialects import subscripts

    return subscripts.subscript(x, key)


def tensor(data: Array) -> Value:
    dtype = DType[data.dtype.name]
    if dtype is DType.int64 and data.ndim == 1:
        return pd.full_int_array(value=data)
    return pd.assign_value(shape=data.shape, dtype=dtype, values=data.ravel())


def number(value: float) -> Value:
    if isinstance(value, int):
        dtype = DType.int32 if abs(value) < 2**31 else DType.int64
    else:
        dtype = DType.float32 if to_float32(value) == value else DType.float64
    return pd.full(shape=[1], value=value, dtype=dtype, place=CPU)


def integers(entries: Sequence[int | Value]) -> Value:
    if not any(isinstance(entry, Value) for entry in entries):
        return pd.full_int_array(value=entries)
    return pd.stack([n if isinstance(n, Value) else scalar(n, DType.int64) for n in entries])


def zeros_like(value: Value) -> Value:
    if isinstance(value.type, VecType):
        return pack(list(map(zeros_like, unpack(value))))
    if isinstance(value.type, ArrayType):
        return pd.create_array_like(value, val=0)
    return full_like(value, 0)


def add(a: Value, b: Value) -> Value:
    if isinstance(a.type, VecType):
        return pack(list(map(add, unpack(a), unpack(b))))
    return pd.add_n_array(pack([a, b])) if isinstance(a.type, ArrayType) else a + b


def ranked_like(derivative: Value, value: Value) -> Value:
    unranked = isinstance(derivative.type, TensorType) and derivative.type.dims is None
    if unranked and value.tensor.dims is not None:
        return expand_like(derivative, value)
    return derivative


def conjugate(x: Value) -> Value:
    return pd.conj(x)


def pack(values: Sequence[Value]) -> Value:
    return builtin.combine(*values)


def unpack(vec: Value) -> list[Value]:
    return builtin.unpack(vec)


def element(vec: Value, position: int) -> Value:
    count = len(vec.type.elements) if isinstance(vec.type, VecType) else 0
    return builtin.element(vec, index=position + count if position < 0 else position)


def packed(vec: Value) -> list[Value] | None:
    if vec.op is None or vec.op.definition is not builtin.combine:
        return None
    return [value for value in vec.op.operands if value is not None]


def element_source(value: Value) -> tuple[Value, int] | None:
    op = value.op
    if op is None or op.definition not in (builtin.split, builtin.element):
        return None
    (vec,) = op.operands
    return None if vec is None else (vec, op.params.get("index", value.index))


def terminate(values: Sequence[Value]) -> Operation:
    return current_builder().create(registry["cf.yield"], values, {})


def input(name: str, type: Type, stop_gradient: bool) -> Value:
    if not isinstance(type, TensorType):
        raise IRError(f"the input '{name}' would be {type}, but only a tensor can be an input")
    attributes: dict[str, Any] = {"name": name, "dtype": type.dtype, "place": ANYWHERE}
    attributes["stop_gradient"] = (stop_gradient,)
    if type.dims is not None:
        attributes["shape"] = type.dims
    return current_builder().create(pd.data, [], attributes, types=[type]).result


def parameter(name: str, type: Type, stop_gradient: bool) -> Value:
    attributes: dict[str, Any] = {"parameter_name": name, "stop_gradient": (stop_gradient,)}
    return current_builder().create(builtin.parameter, [], attributes, types=[type]).result


def output(name: str, value: Value, position: int) -> Value:
    attributes: dict[str, Any] = {"name": name, "col": position}
    return current_builder().create(pd.fetch, [value], attributes, types=[value.type.plain]).result
