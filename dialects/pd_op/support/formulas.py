"""Idioms for bodies and rules. Each builds the plainest ops that suit what is known of sizes."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from irtool.dialects import pd
from irtool.ir import HALF, DType, TensorType, Value, constant, require_broadcasts, same_shape
from irtool.ir.analysis.same_shape import absorbs
from irtool.ir.core.attributes import shortest_float32, to_float32
from irtool.ir.core.types import COMPLEX

Size = int | Value
"""A Python integer if it is static, and else an int64 value of rank 0. Both have arithmetic."""

_SPREADING = frozenset({"pd_op.full_like", "pd_op.expand", "pd_op.expand_as"})


def scalar(value: Any, dtype: DType) -> Value:
    if dtype is DType.float32 and isinstance(value, float) and to_float32(value) == value:
        value = shortest_float32(value)
    return pd.full(shape=[], value=value, dtype=dtype)


def full_like(x: Value, value: float, dtype: DType | None = None) -> Value:
    # On a mesh, the operand tells where the result belongs.
    if x.type.static and not x.tensor.placement:
        return pd.full(shape=x.shape, value=value, dtype=dtype or x.dtype)
    return pd.full_like(x, float(value), dtype=dtype or x.dtype)


def filled(shape: Sequence[Size], value: int, dtype: DType) -> Value:
    if all(isinstance(n, int) for n in shape):
        return pd.full(shape=shape, value=value, dtype=dtype)
    return pd.full_with_tensor(float(value), shape, dtype=dtype)


def splat(value: Value) -> Any:
    """The one number that fills a constant of any shape, large or unknown; otherwise None."""
    while (op := value.op) and not value.mutable:
        if (data := constant(value)) is not None and data.size:
            uniform = data.tobytes() == data.flat[:1].tobytes() * data.size  # -0 is not +0
            return data.flat[0].item() if uniform else None
        if op.name == "pd_op.full":
            return np.array(op.params["value"]).astype(value.dtype.numpy).item()
        filling = op.definition.linear if op.name in _SPREADING else ()
        if not filling or (source := op.operands[filling[0]]) is None:
            break
        if source.dtype is not value.dtype:
            number = splat(source)
            return None if number is None else np.array(number).astype(value.dtype.numpy).item()
        value = source
    return None


def cast(x: Value, dtype: DType) -> Value:
    return x if x.dtype is dtype else pd.cast(x, dtype=dtype)


def widened_dtype(dtype: DType) -> DType:
    """The dtype that numbers of `dtype` are computed in."""
    return DType.float32 if dtype in HALF else dtype


def negated(x: Value) -> Value:
    """-x, with the sign of a zero turned too. The operator is Paddle's `scale`, which adds +0."""
    if x.dtype in COMPLEX:
        return pd.complex(pd.real(x) * -1, pd.imag(x) * -1)
    return x * -1


def scaled(x: Value, factor: float) -> Value:
    return x if factor == 1 else x * factor


def round_half_away(x: Value) -> Value:
    """The nearest integer; halves go away from zero."""
    whole = pd.trunc(x)
    return whole + pd.trunc((x - whole) * 2)


def as_scalar(number: Value, dtype: DType) -> Value:
    """An operand that stands for one number, as a value of rank 0."""
    return cast(number if number.ndim == 0 else pd.reshape(number, []), dtype)


def counted(ints: Value, length: int) -> Value:
    """An operand that stands for a list of integers, with the length that the op implies."""
    is_open = isinstance(ints.type, TensorType) and not ints.type.static
    return pd.reshape(ints, [length]) if is_open else ints


def as_number(total: Value, number: Value) -> Value:
    """The gradient of an operand that stands for one number: the sum of `total`, in its type."""
    return reshape_like(cast(pd.sum(total), number.dtype), number)


def size(x: Value, axis: int) -> Size:
    if x.shape[axis] != -1:
        return x.shape[axis]
    axis %= x.ndim
    return pd.slice(pd.shape64(x), [axis], [axis + 1], axes=[0], infer_flags=[1], decrease_axis=[0])


def sizes(x: Value) -> list[Size]:
    return [size(x, axis) for axis in range(x.ndim)]


def count(x: Value, axes: Iterable[int]) -> Size:
    """The number of elements along some axes."""
    total: Size = 1
    for axis in axes:
        total = size(x, axis) if isinstance(total, int) and total == 1 else total * size(x, axis)
    return total


def select(condition: bool | Value, first: Size, second: Size) -> Size:
    """One of two sizes."""
    if not isinstance(condition, Value):
        return first if condition else second
    return pd.where(condition, as_size(first), as_size(second))


def as_size(amount: Size) -> Value:
    return amount if isinstance(amount, Value) else scalar(amount, DType.int64)


def equal_sizes(first: Size, second: Size) -> bool | Value:
    if isinstance(first, int) and isinstance(second, int):
        return first == second
    return pd.equal(first, second)


def at_least(amount: Size, bound: int) -> Size:
    return pd.maximum(amount, bound) if isinstance(amount, Value) else max(amount, bound)


def smaller(m: Size, n: Size) -> Size:
    return min(m, n) if isinstance(m, int) and isinstance(n, int) else pd.minimum(m, n)


def one_size(number: Value) -> Size:
    """The integer that an operand stands for."""
    data = constant(number)
    return as_scalar(number, DType.int64) if data is None else int(data.item())


def resized(x: Value, axis: int, *lengths: Size) -> list[Size]:
    """The sizes of `x`, with `lengths` in the place of one axis."""
    shape = sizes(x)
    axis %= x.ndim
    return [*shape[:axis], *lengths, *shape[axis + 1 :]]


def as_float(amount: Size, dtype: DType) -> Value:
    return pd.cast(amount, dtype=dtype) if isinstance(amount, Value) else scalar(amount, dtype)


def shape_of(x: Value) -> Value | Sequence[int]:
    return x.shape if x.type.static else pd.shape64(x)


def reshape_like(value: Value, x: Value) -> Value:
    if 0 in (x.tensor.dims or ()) and 0 not in (value.tensor.dims or ()):
        return full_like(x, 0, value.dtype)  # `reshape` would take the 0 for a size to copy
    return value if same_shape(value, x) else pd.reshape(value, shape_of(x))


def expand_like(value: Value, x: Value) -> Value:
    """Broadcast `value` to the shape of `x`."""
    if same_shape(value, x):
        return value
    if x.type.static and value.tensor.dims is not None:
        return pd.expand(value, x.shape)
    return pd.expand_as(value, x, target_shape=x.tensor.dims or ())


def sum_like(value: Value, x: Value) -> Value:
    """Undo the broadcast of `x` to the shape of `value`. Any size of -1 may have been 1."""
    if same_shape(value, x):
        return value
    if not (value.type.static and x.type.static):
        return pd.reduce_as(value, x)
    require_broadcasts(x.shape, value.shape, "the operand")
    added = value.ndim - x.ndim
    padded = (1,) * added + x.shape
    axes = [axis for axis, (m, n) in enumerate(zip(value.shape, padded)) if m != n or axis < added]
    return reshape_like(pd.sum(value, axes), x)


def unbroadcast(cotangent: Value, x: Value, *others: Value) -> Value:
    """The cotangent of `x`, given that of the result of broadcasting it with `others`."""
    return cotangent if all(absorbs(x, other) for other in others) else sum_like(cotangent, x)


def rebroadcast(tangent: Value, x: Value, out: Value, *others: Value) -> Value:
    """Stretch a term, of at least the shape of `x`, to `out`: `x` broadcast with `others`."""
    return tangent if all(absorbs(x, other) for other in others) else expand_like(tangent, out)


def detach(x: Value) -> Value:
    result = pd.share_data(x)
    assert result.op is not None
    result.op.set_attribute("stop_gradient", (True,))
    return result


def zero_with_slope(x: Value) -> Value:
    """Zeros that have the derivatives of x, wherever x is finite."""
    return pd.where(pd.isfinite(x), x - detach(x), 0)
