"""The ops behind Python's operators and behind the constants and sums that generic code builds."""

from collections.abc import Callable, Sequence
from typing import Any

from irtool.dialects import builtin, pd
from irtool.dialects.pd_op.support.formulas import expand_like, full_like, scalar, splat
from irtool.ir import ANYWHERE, CPU, DType, IRError, TensorType, Type, Value, VecType
from irtool.ir.core.attributes import to_float32
from irtool.ir.core.basis import basis
from irtool.ir.core.opdef import current_builder
from irtool.ir.core.types import ArrayType
from irtool.ir.ops.registry import lookup


def _op(name: str) -> Callable[..., Value]:
    return lambda *operands: getattr(pd, name)(*operands)


def _power(x: Value | float, y: Value | float) -> Value:
    return pd.elementwise_pow(x, y) if isinstance(y, Value) else pd.pow(x, y=y)


def _number(value: float) -> Value:
    if isinstance(value, int):
        dtype = DType.int32 if abs(value) < 2**31 else DType.int64
    else:
        dtype = DType.float32 if to_float32(value) == value else DType.float64
    return pd.full(shape=[1], value=value, dtype=dtype, place=CPU)


def _integers(entries: Sequence[int | Value]) -> Value:
    if not any(isinstance(entry, Value) for entry in entries):
        return pd.full_int_array(value=entries)
    return pd.stack(
        [entry if isinstance(entry, Value) else scalar(entry, DType.int64) for entry in entries]
    )


def _zeros_like(value: Value) -> Value:
    if isinstance(value.type, VecType):
        return builtin.combine(*map(_zeros_like, builtin.unpack(value)))
    return (
        pd.create_array_like(value, val=0)
        if isinstance(value.type, ArrayType)
        else full_like(value, 0)
    )


def _add(a: Value, b: Value) -> Value:
    if isinstance(a.type, VecType):
        return builtin.combine(*map(_add, builtin.unpack(a), builtin.unpack(b)))
    return pd.add_n_array(builtin.combine(a, b)) if isinstance(a.type, ArrayType) else a + b


def _ranked_like(derivative: Value, value: Value) -> Value:
    lost = (
        isinstance(derivative.type, TensorType)
        and derivative.type.dims is None
        and value.tensor.dims is not None
    )
    return expand_like(derivative, value) if lost else derivative


def _input(name: str, type: Type, stop_gradient: bool) -> Value:
    if not isinstance(type, TensorType):
        raise IRError(f"the input '{name}' would be {type}, but only a tensor can be an input")
    attributes: dict[str, Any] = {"name": name, "dtype": type.dtype, "place": ANYWHERE}
    attributes |= {"stop_gradient": (stop_gradient,)} | (
        {} if type.dims is None else {"shape": type.dims}
    )
    return current_builder().create(pd.data, [], attributes, types=[type]).result


_OPERATORS = {
    "+": "add", "-": "subtract", "*": "multiply", "/": "divide", "//": "floor_divide", "%": "remainder",
    "@": "matmul", "<": "less_than", "<=": "less_equal", ">": "greater_than", ">=": "greater_equal",
    "&": "logical_and", "|": "logical_or", "~": "logical_not", "abs": "abs",
}  # fmt: skip

basis.operators = {
    "**": _power,
    "neg": lambda x: pd.scale(x, -1.0),
    **{s: _op(n) for s, n in _OPERATORS.items()},
}
basis.scalar = scalar
basis.number = _number
basis.integers = _integers
basis.zeros_like = _zeros_like
basis.add = _add
basis.ranked_like = _ranked_like
basis.splat = splat
basis.cast = lambda value, dtype: pd.cast(value, dtype=dtype)
basis.pack = lambda values: builtin.combine(*values)
basis.unpack = builtin.unpack
basis.terminate = lambda values: current_builder().create(lookup("cf.yield"), values, {})
basis.input = _input
basis.output = lambda name, value, position: pd.fetch(value, name=name, col=position)
