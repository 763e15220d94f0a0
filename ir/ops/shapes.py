"""Arithmetic on shapes with unknown sizes, and proofs that two values have one shape."""

from collections.abc import Iterable, Sequence
from functools import lru_cache

from irtool.ir.core.diagnostics import IRError, NotStaticError, require
from irtool.ir.core.graph import Value
from irtool.ir.core.types import Dims, TensorType, sizes_fit


def broadcast(*shapes: Dims | None) -> Dims | None:
    known = [shape for shape in shapes if shape is not None]
    if len(known) < len(shapes):
        return None
    result = []
    for axis in range(-max(map(len, known)), 0):
        sizes = {shape[axis] for shape in known if len(shape) >= -axis} - {1}
        if len(sizes - {-1}) > 1:
            raise IRError(
                f"the shapes {' and '.join(str(list(shape)) for shape in known)} do not broadcast"
            )
        result.append(max(sizes, default=1))
    return tuple(result)


def require_broadcasts(source: Dims | None, target: Dims | None, what: str) -> None:
    """`source` must stretch to `target`, which stays as it is."""
    if source is not None and target is not None:
        fits = len(source) <= len(target) and all(
            m in (1, -1, n) or n == -1 for m, n in zip(reversed(source), reversed(target))
        )
        require(
            fits, f"{what} has shape {list(source)}, which does not broadcast to {list(target)}"
        )


def unify(a: Sequence[int], b: Sequence[int], what: str) -> Dims:
    """What is known of a shape that must be both `a` and `b`."""
    require(sizes_fit(tuple(a), tuple(b)), f"{what} differ: {list(a)} and {list(b)}")
    return tuple(map(max, a, b))


def normal_axis(axis: int | None, ndim: int) -> int:
    """The axis counted from the front. As in Paddle, a tensor of rank 0 has the axes 0 and -1."""
    if axis is None:
        raise NotStaticError("the axis must be a constant")
    rank = max(ndim, 1)
    require(-rank <= axis < rank, f"axis {axis} is out of range for rank {ndim}")
    return axis % rank


def normal_axes(axes: Iterable[int | None], ndim: int) -> tuple[int, ...]:
    normal = tuple(normal_axis(axis, ndim) for axis in axes)
    require(len(set(normal)) == len(normal), f"the axes {list(normal)} repeat")
    return normal


def with_size(shape: Dims, axis: int, *sizes: int) -> Dims:
    """`shape` with `sizes` in the place of one axis."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def same_shape(a: Value, b: Value) -> bool:
    """Is it certain that both have one shape at run time? Two sizes of -1 prove nothing."""
    if not (isinstance(a.type, TensorType) and isinstance(b.type, TensorType)):
        return False
    if a.type.static and b.type.static:
        return a.type.dims == b.type.dims
    return shape_source(a) is shape_source(b)


def absorbs(x: Value, other: Value) -> bool:
    """Is it certain that broadcasting `x` with `other` gives the shape of `x`?"""
    return x is other or _absorbs_by_type(x.tensor.dims, other.tensor.dims) or same_shape(x, other)


@lru_cache(4096)
def _absorbs_by_type(dims: Dims | None, other: Dims | None) -> bool:
    if dims is None or other is None:
        return other == ()
    return len(other) <= len(dims) and all(
        n == 1 or m not in (1, -1) for m, n in zip(dims[::-1], other[::-1])
    )


def shape_source(value: Value) -> Value:
    """The earliest value that is known to have the shape of this one."""
    pending = [value]
    while value.shape_source is None:
        current = pending[-1]
        parents = _shape_parents(current)
        if unvisited := [parent for parent in parents if parent.shape_source is None]:
            pending += unvisited
            continue
        widest = (p for p in parents if all(other is p or absorbs(p, other) for other in parents))
        current.shape_source = next((parent.shape_source for parent in widest), current)
        pending.pop()
    return value.shape_source


def _shape_parents(value: Value) -> list[Value]:
    op = value.op
    if op is None or value.mutable or value.index >= len(op.definition.like) or not op.operands:
        return []
    parents = [
        parent
        for index in op.definition.like[value.index]
        if (parent := op.operands[index]) is not None
    ]
    return (
        []
        if any(parent.mutable or not isinstance(parent.type, TensorType) for parent in parents)
        else parents
    )
