"""Arithmetic on shapes with unknown sizes."""

from collections.abc import Iterable, Sequence

from irtool.ir.core.diagnostics import IRError, NotStaticError, require
from irtool.ir.core.types import Dims, sizes_fit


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
