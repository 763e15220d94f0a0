"""What the ops that take indices share: checks and scatters for kernels, and idioms for bodies and
rules.
"""

from collections.abc import Callable, Sequence

import numpy as np

from irtool.dialects import pd
from irtool.dialects.builtin import unpack
from irtool.dialects.pd_op.program.control import loop
from irtool.dialects.pd_op.support.formulas import (
    Size,
    as_scalar,
    count,
    full_like,
    reshape_like,
    scalar,
    size,
    sizes,
)
from irtool.ir import (
    Array,
    Dims,
    DType,
    Value,
    VecType,
    known_ints,
    product,
    require,
    same_shape,
    writeable,
)


def checked(index: Array, length: int, *, negative: bool = True) -> Array:
    """Indices into an axis, counted from the front.

    NumPy would not say which one is out of range.
    """
    low, high = int(index.min(initial=0)), int(index.max(initial=-1))
    require(low >= (-length if negative else 0), f"index {low} is out of range for size {length}")
    require(high < length, f"index {high} is out of range for size {length}")
    index = index.astype(np.intp, copy=False)
    return np.where(index < 0, index + length, index) if low < 0 else index


def offsets(shape: Dims, indices: Sequence[Array]) -> Array:
    """Where the elements of x[indices] lie in the flattened x.

    `ufunc.at` is fast only with one such index.
    """
    found = np.zeros((), np.intp)
    for index, length in zip(indices, shape):
        found = found * length + checked(index, length)
    block = shape[len(indices) :]
    return (
        np.add.outer(found * product(block), np.arange(product(block)).reshape(block))
        if block
        else found
    )


def scattered(x: Array, places: Array, values: Array, ufunc: np.ufunc | None = None) -> Array:
    """x, with values merged into it at flat offsets; without a ufunc they are assigned, and the
    last one wins.
    """
    flat, updates = writeable(x).reshape(-1), np.broadcast_to(values, places.shape).ravel()
    if ufunc is None:
        flat[places.ravel()] = updates
    else:
        ufunc.at(flat, places.ravel(), updates)
    return flat.reshape(x.shape)


def entries(ints: Value) -> list[Size]:
    """The integers that an operand stands for."""
    known = known_ints(ints)
    if None not in known:
        return [n for n in known if n is not None]
    parts = unpack(ints) if isinstance(ints.type, VecType) else [ints]
    flat = (
        pd.concat([pd.flatten(part, start_axis=0, stop_axis=-1) for part in parts])
        if len(parts) > 1
        else parts[0]
    )
    values = unpack(pd.unstack(flat, num=len(known))) if len(known) > 1 else [flat]
    return [as_scalar(value, DType.int64) if n is None else n for value, n in zip(values, known)]


def filled(shape: Sequence[Size], value: int, dtype: DType) -> Value:
    if all(isinstance(n, int) for n in shape):
        return pd.full(shape=shape, value=value, dtype=dtype)
    return pd.full_with_tensor(float(value), shape, dtype=dtype)


def counting(length: Size) -> Value:
    """0, 1, ... as int64."""
    return pd.arange(
        *(n if isinstance(n, Value) else scalar(n, DType.int64) for n in (0, length, 1)),
        dtype=DType.int64,
    )


def positions(x: Value, axis: int) -> Value:
    """Each element's index along one axis, in a shape that broadcasts against `x`."""
    line, later = counting(size(x, axis)), x.ndim - 1 - axis % x.ndim
    return pd.unsqueeze(line, range(1, later + 1)) if later else line


def tickets(x: Value) -> Value:
    """A different number for each element.

    Assigned in the place of the values, they tell which duplicate won.
    """
    return reshape_like(counting(count(x, range(x.ndim))), x)


def raveled(x: Value) -> Value:
    return x if x.ndim == 1 else pd.flatten(x, start_axis=0, stop_axis=-1)


def permuted(x: Value, perm: Sequence[int]) -> Value:
    return x if list(perm) == sorted(perm) else pd.transpose(x, perm=perm)


def corner(x: Value, part: Value) -> Value:
    """The start of `x`, in the shape of `part`."""
    return x if same_shape(x, part) else pd.slice(x, [0] * x.ndim, sizes(part), axes=range(x.ndim))


def uncorner(part: Value, x: Value) -> Value:
    """The adjoint of `corner`."""
    if same_shape(part, x):
        return part
    return pd.set_value_with_tensor(
        full_like(x, 0), part, [0] * x.ndim, sizes(part), [1] * x.ndim, axes=range(x.ndim)
    )


def doubling(length: Size, step: Callable[..., Sequence[Value]], *state: Value) -> Sequence[Value]:
    """Apply `step(distance, *state)` at the distances 1, 2, 4, ... below `length`: a scan in few
    steps.
    """
    if isinstance(length, Value):
        initial = [scalar(1, DType.int64), *state]
        return loop(
            lambda d, *_: d < length, lambda d, *carried: [d + d, *step(d, *carried)], initial
        )[1:]
    for power in range(max(length - 1, 0).bit_length()):
        state = tuple(step(2**power, *state))
    return state


def earlier(x: Value, axis: int, distance: Size, fill: float, reverse: bool = False) -> Value:
    """For each element, the one at a distance before it (or after it), and `fill` where there is
    none.
    """
    place = positions(x, axis)
    inside = place + distance < size(x, axis) if reverse else place >= distance
    return pd.where(inside, pd.roll(x, [-distance if reverse else distance], axis=[axis]), fill)
