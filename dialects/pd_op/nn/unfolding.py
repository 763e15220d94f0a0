"""An image's windows as the columns of a matrix, and the adjoint, which adds them back together."""

from collections.abc import Sequence
from typing import Any

from irtool.dialects import pd
from irtool.dialects.pd_op.support.arranging import raveled, sliced
from irtool.dialects.pd_op.support.checks import require_rank
from irtool.dialects.pd_op.support.formulas import Size, filled, size, sizes
from irtool.dialects.pd_op.support.indices import counting
from irtool.dialects.pd_op.support.patches import folded
from irtool.dialects.pd_op.support.windows import Axis, padded_axes
from irtool.ir import (
    NUMERIC,
    Array,
    ArrayShape,
    Dims,
    Int32s,
    Shape,
    TensorType,
    Type,
    Unused,
    Value,
    composite,
    gradient,
    kernel,
    product,
    real,
    require,
    sample,
    unify,
)
from irtool.ir.core.types import COMPLEX
from irtool.ir.ops.shapes import divides, may_ascend
from irtool.ir.ops.size_rules import size_rule


def _axes(
    image: Dims, kernel_sizes: Dims, strides: Dims, paddings: Dims, dilations: Dims, **_: Any
) -> list[Axis]:
    """The paddings are top, left, bottom and right."""
    require(len(paddings) == 4, f"the paddings {list(paddings)} must be 4 numbers")
    pairs = (*paddings[::2], *paddings[1::2])
    axes = padded_axes(image, kernel_sizes, strides, dilations, pairs, "EXPLICIT")
    for axis in axes:
        fits = axis.size == -1 or may_ascend(axis.extent, axis.size + axis.before + axis.after)
        require(fits, f"a window of {axis.extent} does not fit a size of {axis.size}")
    return [axis.fitted() for axis in axes]


def _padded_sizes(image: Sequence[Size], axes: Sequence[Axis]) -> list[Size]:
    return [length + axis.before + axis.after for length, axis in zip(image, axes)]


def _places(padded: Sequence[Size], axes: Sequence[Axis]) -> Value:
    """Where each element of each window lies in a flattened, padded channel."""
    rows, columns = (
        counting(axis.width, trailing=1) * axis.dilation
        + counting((length - axis.extent) // axis.stride + 1) * axis.stride
        for length, axis in zip(padded, axes)
    )
    return raveled(pd.unsqueeze(rows, [1, 3]) * padded[1] + pd.unsqueeze(columns, [1]))


def _unfolded(x: Value, **window: Any) -> Value:
    down, across = axes = _axes(x.shape[2:], **window)
    padded = pd.pad(x, paddings=[0, 0, 0, 0, down.before, down.after, across.before, across.after])
    places = _places(sizes(padded)[2:], axes)
    taken = pd.gather(pd.flatten(padded, start_axis=2, stop_axis=3), places, 2)
    area = down.width * across.width
    return pd.reshape(taken, [size(x, 0), size(x, 1) * area, size(places, 0) // area])


def _folded(x: Value, image: Sequence[Size], **window: Any) -> Value:
    axes = _axes(tuple(n if isinstance(n, int) else -1 for n in image), **window)
    padded = _padded_sizes(image, axes)
    places = _places(padded, axes)
    leading = [size(x, 0), size(x, 1) // (axes[0].width * axes[1].width)]
    zeros = filled([*leading, padded[0] * padded[1]], 0, x.dtype)
    sums = pd.index_add(zeros, places, pd.reshape(x, [*leading, size(places, 0)]), axis=2)
    out = pd.reshape(sums, [*leading, *padded])
    for number, (axis, length) in enumerate(zip(axes, image), 2):
        out = sliced(out, number, axis.before, length + axis.before)
    return out


_WINDOW = {"kernel_sizes": [2, 2], "strides": [2, 1], "paddings": [1, 0, 1, 0], "dilations": [1, 2]}


@composite(
    linear="x", dtypes={"x": NUMERIC | COMPLEX}, samples=[sample(real(1, 2, 3, 3), **_WINDOW)]
)
def unfold(
    x: Value, *, kernel_sizes: Int32s, strides: Int32s, paddings: Int32s, dilations: Int32s
) -> Value:
    """The windows of an image, as [batch, channels * window area, windows]."""
    return _unfolded(
        x, kernel_sizes=kernel_sizes, strides=strides, paddings=paddings, dilations=dilations
    )


@size_rule(unfold)
def _unfold_type(x: TensorType, **window: Any) -> Type:
    require_rank(x, 4)
    windows = product([axis.windows for axis in _axes(x.shape[2:], **window)])
    return x.like([x.shape[0], product([x.shape[1], *window["kernel_sizes"]]), windows])


@gradient(unfold, "x")
def unfold_grad(x: Shape, out_grad: Value, **window: Any) -> Value:
    return _folded(out_grad, sizes(x)[2:], **window)


@composite(
    linear="x",
    dtypes={"x": NUMERIC | COMPLEX},
    samples=[sample(real(1, 8, 2), output_sizes=[3, 3], **_WINDOW)],
)
def fold(
    x: Value,
    *,
    output_sizes: Int32s,
    kernel_sizes: Int32s,
    strides: Int32s,
    paddings: Int32s,
    dilations: Int32s,
) -> Value:
    """The image that is the sum of some windows: the adjoint of `unfold`."""
    window = {"strides": strides, "paddings": paddings, "dilations": dilations}
    return _folded(x, output_sizes, kernel_sizes=kernel_sizes, **window)


@size_rule(fold)
def _fold_type(x: TensorType, *, output_sizes: Dims, **window: Any) -> Type:
    require_rank(x, 3)
    require(
        len(output_sizes) == 2 and min(output_sizes) > 0,
        f"the output sizes {list(output_sizes)} must be 2 positive numbers",
    )
    down, across = _axes(output_sizes, **window)
    unify(x.shape[2:], [down.windows * across.windows], "the numbers of columns and of windows")
    rows, area = x.shape[1], down.width * across.width
    require(divides(area, rows), f"{rows} rows are not whole windows of {area}")
    return x.like([x.shape[0], rows // area, *output_sizes])


@gradient(fold, "x")
def _fold_gradient(x: Unused, out_grad: Value, *, output_sizes: Dims, **window: Any) -> Value:
    return unfold(out_grad, **window)


@kernel(fold)
def _fold_kernel(x: Array, *, output_sizes: Dims, **window: Any) -> Array:
    down, across = axes = _axes(output_sizes, **window)
    channels = x.shape[1] // (down.width * across.width)
    parts = x.reshape(len(x), channels, down.width, across.width, down.windows, across.windows)
    return folded(parts, axes)


@kernel(unfold_grad)
def _unfold_grad_kernel(x: ArrayShape, out_grad: Array, **window: Any) -> Array:
    return _fold_kernel(out_grad, output_sizes=x.shape[2:], **window)
