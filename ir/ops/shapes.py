"""Checks and arithmetic on shapes, for rules and bodies.

A size here is a number, a symbolic size, or -1 for one of which nothing is known.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import pairwise

from irtool.ir.core.diagnostics import IRError, NotStaticError, require
from irtool.ir.core.sizes import broadcast_sizes, is_symbolic, value_range
from irtool.ir.core.types import Dims

Equality = tuple[int, int]
_recorded: ContextVar[list[Equality] | None] = ContextVar("equalities", default=None)


@contextmanager
def recording_equalities() -> Iterator[list[Equality]]:
    """Collects the equalities of symbolic sizes that a rule requires."""
    found: list[Equality] = []
    token = _recorded.set(found)
    try:
        yield found
    finally:
        _recorded.reset(token)


def analysing_sizes() -> bool:
    """Is the rule being run by the analysis of sizes, and not for a type or by a kernel?"""
    return _recorded.get() is not None


def may_equal(a: int, b: int) -> bool:
    if a == b or a == -1 or b == -1:
        return True
    low, high = value_range(a - b)
    return low <= 0 <= high


def may_ascend(*sizes: int) -> bool:
    """Might each be at most the next?"""
    return all(value_range(b - a)[1] >= 0 for a, b in pairwise(sizes))


def agree(a: int, b: int) -> bool:
    """`may_equal`, for sizes on which the op fails if they differ. The analysis learns from it."""
    recorded = _recorded.get()
    if recorded is not None and a != b and -1 not in (a, b):
        recorded.append((a, b))
    return may_equal(a, b)


def divides(divisor: int, size: int) -> bool:
    """Might it? As with `agree`, the op must fail if it does not."""
    return size == -1 or agree(size % divisor, 0)


def all_numbers(entries: Iterable[int | None]) -> bool:
    """Are they all known before a run?"""
    return not any(entry is None or is_symbolic(entry) for entry in entries)


def broadcast(*shapes: Dims | None) -> Dims | None:
    known = [shape for shape in shapes if shape is not None]
    if len(known) < len(shapes):
        return None
    result = []
    for axis in range(-max(map(len, known)), 0):
        sizes = {shape[axis] for shape in known if len(shape) >= -axis} - {1}
        numbers = [size for size in sizes if size != -1 and not is_symbolic(size)]
        if len(numbers) > 1:
            listed = " and ".join(str(list(shape)) for shape in known)
            raise IRError(f"the shapes {listed} do not broadcast")
        result.append(numbers[0] if numbers else -1 if -1 in sizes else broadcast_sizes(*sizes))
    return tuple(result)


def require_broadcasts(source: Dims | None, target: Dims | None, what: str) -> None:
    """`source` must stretch to `target`, which stays as it is."""
    if source is None or target is None:
        return
    pairs = zip(reversed(source), reversed(target))
    fits = len(source) <= len(target) and all(may_equal(m, 1) or agree(m, n) for m, n in pairs)
    if not fits:
        raise IRError(
            f"{what} has shape {list(source)}, which does not broadcast to {list(target)}"
        )


def unify(a: Sequence[int], b: Sequence[int], what: str) -> Dims:
    """What is known of a shape that must be both `a` and `b`."""
    if len(a) != len(b) or not all(map(agree, a, b)):
        raise IRError(f"{what} differ: {list(a)} and {list(b)}")
    return tuple(max(m, n, key=_precision) for m, n in zip(a, b))


def _precision(size: int) -> int:
    return 0 if size == -1 else 1 if is_symbolic(size) else 2


def normal_axis(axis: int | None, ndim: int) -> int:
    """The axis counted from the front. As in Paddle, a tensor of rank 0 has the axes 0 and -1."""
    if axis is None or is_symbolic(axis):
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
