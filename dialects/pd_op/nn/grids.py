"""Reading an image or a volume at the points of a grid."""

import itertools
from functools import reduce
from operator import add, and_, mul
from typing import Literal

from irtool.dialects import pd
from irtool.dialects.builtin import unpack
from irtool.dialects.pd_op.support.formulas import as_float, count, size, sizes
from irtool.dialects.pd_op.support.neighbours import element_at, neighbours
from irtool.ir import FLOAT, Value, composite, derived_gradient, real, require, sample, unify


def _reflected(position: Value, low: float, span: Value) -> Value:
    """Mirrored, again and again, into the range from `low` to `low + span`."""
    period = pd.where(span > 0, span * 2, 1)
    distance = pd.where(position < low, low - position, position - low)
    phase = distance - pd.floor(distance / period) * period
    return pd.where(phase > span, period - phase, phase) + low


def _position(coordinate: Value, length: Value, padding_mode: str, align_corners: bool) -> Value:
    """A coordinate from -1 to 1, in elements.

    Its ends are the centres of the outer elements if `align_corners`, and else their edges.
    """
    low, span = (0.0, length - 1) if align_corners else (-0.5, length)
    position = (coordinate + 1) * (span * 0.5) + low
    if padding_mode == "reflection":
        position = _reflected(position, low, span)
    if padding_mode == "zeros":
        return position
    return pd.where(position < 0, 0, pd.where(position >= length - 1, length - 1, position))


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
    axes: list[list[tuple[Value, Value, Value | None]]] = []
    for axis, coordinate in zip(range(x.ndim - 1, 1, -1), coordinates):
        length, stride = as_float(size(x, axis), x.dtype), count(x, range(axis + 1, x.ndim))
        row = pd.transpose(coordinate, perm=[0, 2, 1])
        position = _position(row, length, padding_mode, align_corners)
        if mode == "nearest":
            element, inside = element_at(pd.round(position), length)
            axes.append([(element * stride, inside, None)])
        else:
            near = neighbours(position, length)
            axes.append([(element * stride, inside, weight) for element, inside, weight in near])
    flat, terms = pd.flatten(x, start_axis=2, stop_axis=-1), []
    for corner in itertools.product(*axes):
        offsets, insides, weights = zip(*corner)
        places = pd.expand(reduce(add, offsets), [batch, channels, points])
        found = pd.where(reduce(and_, insides), pd.take_along_axis(flat, places, axis=2), 0)
        terms.append(found if mode == "nearest" else found * reduce(mul, weights))
    return pd.reshape(reduce(add, terms), [batch, channels, *sizes(grid)[1:-1]])


derived_gradient(grid_sample, "x grid out_grad -> x grid")
