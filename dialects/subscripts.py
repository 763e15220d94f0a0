"""`x[key]` on a tensor, as Paddle reads it: first integers and slices, then index arrays."""

import operator
from typing import Any

import numpy as np

from irtool.dialects import builtin, pd
from irtool.dialects.pd_op.support.arranging import moved_to_front, permuted
from irtool.dialects.pd_op.support.formulas import cast
from irtool.ir import DType, Value
from irtool.ir.core.basis import basis
from irtool.ir.core.types import INTEGER

_END = 2**31 - 1  # as Paddle writes an open end


def subscript(x: Value, key: Any) -> Value:
    items = _items(key, x.ndim)
    result = _sliced(x, [item for item in items if item is not None])
    kept = [item for item in items if not isinstance(item, int)]
    axes = _first_axes(kept, new_axes=True)
    if new := [axis for axis, item in zip(axes, kept) if item is None]:
        result = pd.unsqueeze(result, new)
    arrays: dict[int, Value] = {}
    for axis, item in zip(axes, kept):
        if isinstance(item, Value):
            indices = pd.unbind(pd.nonzero(item), axis=1) if _is_mask(item) else [item]
            arrays |= enumerate(indices, axis)
    if arrays:
        result = _gathered(result, arrays)
    return pd.assign(x) if result is x else result


def _items(key: Any, rank: int) -> list[Any]:
    """An int, a slice, a tensor or None for each part of the key, with `...` written out."""
    items = list(map(_item, key if isinstance(key, tuple) else (key,)))
    left = rank - sum(_width(item) for item in items if item is not ...)
    dots = [position for position, item in enumerate(items) if item is ...]
    if left < 0:
        raise IndexError(f"{rank - left} axes are indexed, but the tensor has {rank}")
    if len(dots) > 1:
        raise IndexError("an index can hold only one `...`")
    if dots:
        items[dots[0] : dots[0] + 1] = [slice(None)] * left
    return items


def _item(item: Any) -> Any:
    if item is None or item is ... or isinstance(item, slice):
        return item
    if isinstance(item, list | tuple | range | np.ndarray):
        array = np.asarray(item)
        item = basis().tensor(array if array.size else array.astype(np.int64))
    if isinstance(item, Value) and item.dtype in INTEGER:
        return cast(item, DType.int64)
    if isinstance(item, Value) and _is_mask(item) and item.ndim:
        return item
    if isinstance(item, int | np.integer) and not isinstance(item, bool):
        return int(item)
    raise TypeError(f"an index is made of integers, slices, masks, None and `...`, not {item!r}")


def _is_mask(item: Value) -> bool:
    return item.dtype is DType.bool


def _width(item: Any) -> int:
    """How many axes of the tensor it indexes."""
    if isinstance(item, Value) and _is_mask(item):
        return item.ndim
    return int(item is not None)


def _first_axes(items: list[Any], new_axes: bool = False) -> list[int]:
    widths = [1 if item is None and new_axes else _width(item) for item in items]
    return [sum(widths[:position]) for position in range(len(items))]


def _sliced(x: Value, items: list[Any]) -> Value:
    """With the slices taken, and without the axes that an integer picks from."""
    bounds: dict[int, tuple[Any, Any, int]] = {}
    dropped, reversed_axes = [], []
    for axis, item in zip(_first_axes(items), items):
        if isinstance(item, int):
            if x.shape[axis] >= 0 and not -x.shape[axis] <= item < x.shape[axis]:
                raise IndexError(f"axis {axis} has size {x.shape[axis]}, and no index {item}")
            bounds[axis] = item, item + 1 or _END, 1
            dropped.append(axis)
        elif isinstance(item, slice) and item != slice(None):
            start, end, step = _bound(item.start), _bound(item.stop), _step(item.step)
            if step < 0:  # element i is element -1 - i of the reversed axis
                start, end = (None if bound is None else -1 - bound for bound in (start, end))
                reversed_axes.append(axis)
            bounds[axis] = 0 if start is None else start, _END if end is None else end, abs(step)
        elif isinstance(item, Value) and _is_mask(item):
            _require_fitting_mask(item, x.shape[axis : axis + item.ndim])
    if not bounds:
        return x
    if reversed_axes:
        x = pd.flip(x, axis=reversed_axes)
    axes, (starts, ends, steps) = list(bounds), zip(*bounds.values())
    if set(steps) == {1}:
        return pd.slice(x, starts, ends, axes, [1] * len(axes), dropped)
    x = pd.strided_slice(x, starts, ends, steps, axes)
    return (
        pd.slice(x, [0] * len(dropped), [1] * len(dropped), dropped, [], dropped) if dropped else x
    )


def _bound(bound: Any) -> Any:
    if isinstance(bound, Value):
        return cast(pd.reshape(bound, []) if bound.ndim else bound, DType.int64)
    return None if bound is None else operator.index(bound)


def _step(step: Any) -> int:
    if step is not None and operator.index(step) == 0:
        raise ValueError("the step of a slice cannot be zero")
    return 1 if step is None else operator.index(step)


def _require_fitting_mask(mask: Value, sizes: tuple[int, ...]) -> None:
    if any(a != b and min(a, b) >= 0 for a, b in zip(mask.shape, sizes)):
        raise IndexError(f"the mask has shape {list(mask.shape)}, but its axes {list(sizes)}")


def _gathered(x: Value, arrays: dict[int, Value]) -> Value:
    """The indices' axes stand where the indexed ones did if those are adjacent, and else first."""
    axes, indices = list(arrays), list(arrays.values())
    if len(indices) > 1:
        indices = builtin.unpack(pd.broadcast_tensors(indices))
    picked = pd.gather_nd(moved_to_front(x, axes), pd.stack(indices, axis=-1))
    before = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
    order, rank = list(range(picked.ndim)), indices[0].ndim
    return permuted(picked, order[rank : rank + before] + order[:rank] + order[rank + before :])
