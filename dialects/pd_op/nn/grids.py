"""Reading an image or a volume at the points of a grid."""

import itertools
from functools import reduce
from operator import add, and_, mul
from typing import Literal, NamedTuple

from irtool.dialects import pd
from irtool.dialects.builtin import unpack
from irtool.dialects.pd_op.support.formulas import Size, as_float, cast, count, size, sizes
from irtool.ir import FLOAT, DType, Value, composite, derived_gradient, real, require, sample, unify


class _Neighbour(NamedTuple):
    """Along one axis, an element beside each point."""

    offset: Value  # in the flattened channel
    inside: Value
    weight: Value | None


def _reflected(position: Value, low: float, span: Value) -> Value:
    """Mirrored, again and again, into the range from `low` to `low + span`."""
    period = pd.where(span > 0, span * 2, 1)
    distance = pd.where(position < low, low - position, position - low)
    phase = distance - pd.floor(distance / period) * period
    return pd.where(phase > span, period - phase, phase) + low


def _position(coordinate: Value, length: Value, padding_mode: str, align_corners: bool) -> Value:
    """From -1 and 1, which are the centres of the outer elements if `align_corners`, and else their
    edges.
    """
    low, span = (0.0, length - 1) if align_corners else (-0.5, length)
    position = (coordinate + 1) * (span * 0.5) + low
    if padding_mode == "reflection":
        position = _reflected(position, low, span)
    if padding_mode == "zeros":
        return position
    return pd.where(position < 0, 0, pd.where(position >= length - 1, length - 1, position))


def _neighbours(position: Value, length: Value, stride: Size, mode: str) -> list[_Neighbour]:
    def at(element: Value, weight: Value | None) -> _Neighbour:
        inside = (element >= 0) & (element < length)
        return _Neighbour(cast(pd.where(inside, element, 0), DType.int64) * stride, inside, weight)

    if mode == "nearest":
        return [at(pd.round(position), None)]
    below = pd.floor(position)
    return [at(below, below + 1 - position), at(below + 1, position - below)]


@composite(
    dtypes={"x grid": FLOAT},
    widen=True,
    samples=[
        sample(real(2, 2, 2, 3), real(2, 1, 2, 2, low=-1.3, high=1.3)),
        sample(real(1, 1, 3, 2), real(1, 2, 2, 2), padding_mode="reflection", align_corners=False),
        sample(real(1, 2, 2, 3, 2), real(1, 2, 1, 2, 3), mode="nearest", padding_mode="border"),
    ],
)
def grid_sample(
    x: Value,
    grid: Value,
    *,
    mode: Literal["bilinear", "nearest"] = "bilinear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
    align_corners: bool = True,
) -> Value:
    """x at the points in the last axis of `grid`.

    Their coordinates run from -1 to 1, for the last axis of x first.
    """
    rank = x.ndim - 2
    require(
        rank in (2, 3) and grid.ndim == x.ndim,
        f"x is {x.type} and grid {grid.type}, but both need rank 4 or 5",
    )
    unify(
        (x.shape[0], rank),
        (grid.shape[0], grid.shape[-1]),
        "the batch sizes and the numbers of coordinates",
    )
    batch, channels, points = size(x, 0), size(x, 1), count(grid, range(1, rank + 1))
    coordinates = unpack(pd.split_with_num(pd.reshape(grid, [batch, points, rank]), 2, num=rank))
    axes = []
    for axis, coordinate in zip(range(x.ndim - 1, 1, -1), coordinates):
        length = as_float(size(x, axis), x.dtype)
        position = _position(
            pd.transpose(coordinate, perm=[0, 2, 1]), length, padding_mode, align_corners
        )
        axes.append(_neighbours(position, length, count(x, range(axis + 1, x.ndim)), mode))
    flat, terms = pd.flatten(x, start_axis=2, stop_axis=-1), []
    for corner in itertools.product(*axes):
        offsets, insides, weights = zip(*corner)
        found = pd.take_along_axis(
            flat, pd.expand(reduce(add, offsets), [batch, channels, points]), axis=2
        )
        found = pd.where(reduce(and_, insides), found, 0)
        terms.append(found if mode == "nearest" else found * reduce(mul, weights))
    return pd.reshape(reduce(add, terms), [batch, channels, *sizes(grid)[1:-1]])


derived_gradient(grid_sample, "x grid out_grad -> x grid")
