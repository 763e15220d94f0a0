"""Sampling an image at computed points: affine grids and deformable convolution."""

import itertools
from functools import reduce
from operator import add

from irtool.dialects import pd
from irtool.dialects.pd_op.support.arranging import entry, raveled
from irtool.dialects.pd_op.support.checks import require_rank
from irtool.dialects.pd_op.support.formulas import Size, as_float, cast, full_like, size, sizes
from irtool.dialects.pd_op.support.indices import counting, entries
from irtool.dialects.pd_op.support.neighbours import neighbours
from irtool.dialects.pd_op.support.windows import Axis, padded_axes
from irtool.ir import (
    FLOAT,
    Dims,
    DType,
    Int32s,
    IntsValue,
    TensorType,
    Type,
    Unused,
    Value,
    composite,
    derived_gradient,
    gradient,
    product,
    real,
    require,
    sample,
    unify,
)
from irtool.ir.ops.samples import first_order
from irtool.ir.ops.shapes import divides
from irtool.ir.ops.size_rules import size_rule


def _grid_points(lengths: list[Size], dtype: DType, align_corners: bool) -> Value:
    """A row (x, y, 1) or (x, y, z, 1) for each element. x runs from -1 to 1 along the last axis."""
    coordinates = []
    for trailing, length in enumerate(reversed(lengths)):
        extent = as_float(length, dtype)
        centred = counting(length, dtype, trailing) * 2 - (extent - 1)
        scaled = centred / (pd.maximum(extent - 1, 1) if align_corners else extent)
        coordinates.append(raveled(pd.expand(scaled, lengths)))
    return pd.stack([*coordinates, full_like(coordinates[0], 1)], axis=1)


@composite(
    results="output",
    linear="input",
    dtypes={"input": FLOAT},
    widen=True,
    samples=[sample(real(1, 2, 3), [1, 1, 2, 3])],
)
def affine_grid(input: Value, output_shape: IntsValue, *, align_corners: bool = True) -> Value:
    """The grid for `grid_sample` that applies a batch of affine maps, [2, 3] or [3, 4] each."""
    lengths = entries(output_shape)[2:]
    rank = len(lengths)
    require(rank in (2, 3), "the output shape must have 4 or 5 sizes")
    unify(input.shape, [-1, rank, rank + 1], "the shape of the maps and the one that it should be")
    moved = pd.matmul(_grid_points(lengths, input.dtype, align_corners), input, transpose_y=True)
    return pd.reshape(moved, [size(input, 0), *lengths, rank])


@gradient(affine_grid, "input")
def _affine_grid_gradient(
    input: Unused, output_grad: Value, output_shape: Value, *, align_corners: bool
) -> Value:
    points = _grid_points(entries(output_shape)[2:], output_grad.dtype, align_corners)
    return pd.matmul(pd.flatten(output_grad, start_axis=1, stop_axis=-2), points, transpose_x=True)


def _taps(length: Size, windows: Size, stride: int, padding: int, dilation: int) -> Value:
    """[window, tap]: where a plain convolution reads along one axis."""
    return counting(windows, trailing=1) * stride - padding + counting(length) * dilation


def _interpolated(x: Value, rows: Value, columns: Value, factor: Value | None) -> Value:
    """x at points [batch, point, group], with a row of the group's channels for each.

    The channels of an element are gathered as one row. Points outside read a last row of zeros.
    """
    batch, channels, height, width = sizes(x)
    groups = size(rows, 2)
    elements = batch * height * width * groups
    table = pd.reshape(pd.transpose(x, perm=[0, 2, 3, 1]), [elements, channels // groups])
    table = pd.pad(table, paddings=[0, 1, 0, 0])

    above_and_below = neighbours(rows, as_float(height, x.dtype))
    left_and_right = neighbours(columns, as_float(width, x.dtype))
    terms = []
    for row, column in itertools.product(above_and_below, left_and_right):
        pixel = (counting(batch, trailing=2) * height + row.element) * width + column.element
        place = pd.where(row.inside & column.inside, pixel * groups + counting(groups), elements)
        weight = row.weight * column.weight
        weight = weight if factor is None else weight * factor
        terms.append(pd.gather(table, raveled(place), 0) * pd.unsqueeze(raveled(weight), [1]))
    return reduce(add, terms)


@composite(
    dtypes={"x offset filter mask": FLOAT},
    widen=True,
    samples=first_order(
        sample(
            real(1, 2, 2, 3),
            real(1, 4, 1, 2, low=-0.9, high=0.9),
            real(1, 2, 2, 1),
            real(1, 2, 1, 2),
            strides=[1, 2],
        )
    ),
)
def deformable_conv(
    x: Value,
    offset: Value,
    filter: Value,
    mask: Value | None,
    *,
    strides: Int32s = (1, 1),
    paddings: Int32s = (0, 0),
    dilations: Int32s = (1, 1),
    deformable_groups: int = 1,
    groups: int = 1,
    im2col_step: int = 1,
) -> Value:
    """A convolution whose taps are each moved by an offset (y, x), and scaled by a mask."""
    batch, _, down, across = sizes(offset)
    filters, shared, tall, wide = sizes(filter)
    taps, windows = tall * wide, down * across

    def by_point(field: Value) -> Value:
        """From [batch, group, tap, window] to [batch, window and tap, group]."""
        field = pd.reshape(field, [batch, deformable_groups, taps, windows])
        field = pd.transpose(field, perm=[0, 3, 2, 1])
        return pd.reshape(field, [batch, windows * taps, deformable_groups])

    def moved(axis: int, plain: Value) -> Value:
        pairs = pd.reshape(offset, [batch, deformable_groups * taps, 2, windows])
        plain = pd.reshape(pd.expand(plain, [down, across, tall, wide]), [windows * taps, 1])
        return by_point(entry(pairs, 2, axis)) + cast(plain, x.dtype)

    rows = pd.unsqueeze(_taps(tall, down, strides[0], paddings[0], dilations[0]), [1, 3])
    columns = pd.unsqueeze(_taps(wide, across, strides[1], paddings[1], dilations[1]), [1])
    factor = None if mask is None else by_point(mask)
    sampled = _interpolated(x, moved(0, rows), moved(1, columns), factor)
    sampled = pd.reshape(sampled, [batch, windows, taps, groups, shared])
    sampled = pd.transpose(sampled, perm=[0, 3, 1, 2, 4])
    sampled = pd.reshape(sampled, [batch, groups, windows, taps * shared])
    weights = pd.transpose(filter, perm=[0, 2, 3, 1])
    weights = pd.reshape(weights, [groups, filters // groups, taps * shared])
    return pd.reshape(pd.matmul(weights, sampled, transpose_y=True), [batch, filters, down, across])


@size_rule(deformable_conv)
def _deformable_conv_type(
    x: TensorType,
    offset: TensorType,
    filter: TensorType,
    mask: TensorType | None,
    *,
    strides: Dims,
    paddings: Dims,
    dilations: Dims,
    deformable_groups: int,
    groups: int,
) -> Type:
    require_rank(x, 4)
    require_rank(filter, 4, "the filter")
    require(len(paddings) == 2, f"the paddings {list(paddings)} must be 2 numbers")
    for total, parts in ((x.shape[1], deformable_groups), (filter.shape[0], groups)):
        require(parts > 0 and divides(parts, total), f"{total} channels do not make {parts} groups")
    unify(x.shape[1:2], [product([filter.shape[1], groups])], "the channels of x and the filter")
    axes = padded_axes(x.shape[2:], filter.shape[2:], strides, dilations, paddings, "EXPLICIT")
    windows = [axis.windows for axis in map(Axis.fitted, axes)]
    points = product([deformable_groups, *filter.shape[2:]])
    expected = [x.shape[0], product([2, points]), *windows]
    batch, _, *windows = unify(offset.shape, expected, "the offset's shape and the one it needs")
    if mask is not None:
        unify(mask.shape, [batch, points, *windows], "the mask's shape and the one that it needs")
    return x.like([batch, filter.shape[0], *windows])


derived_gradient(deformable_conv, "x offset filter mask out_grad -> x offset filter mask")
