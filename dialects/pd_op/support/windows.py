"""Where the windows of a convolution or a pooling lie, for any number of spatial axes."""

from typing import Literal, NamedTuple

import numpy as np

from irtool.ir import Array, Dims, require
from irtool.ir.analysis.axes import WHOLE, Label, Labels
from irtool.ir.core.sizes import maximum
from irtool.ir.ops.shapes import may_ascend

Padding = Literal["EXPLICIT", "SAME", "VALID"]
Layout2d = Literal["NCHW", "NHWC", "AnyLayout"]
Layout3d = Literal["NCDHW", "NDHWC"]


class Axis(NamedTuple):
    """Of `size` elements, window i reads i * stride - before + k * dilation, for k < `width`."""

    size: int
    width: int
    stride: int
    dilation: int
    before: int
    after: int
    windows: int = -1

    @property
    def extent(self) -> int:
        return (self.width - 1) * self.dilation + 1

    def fitted(self, ceil_mode: bool = False) -> "Axis":
        """With as many windows as fit.

        Paddle rounds towards zero, so a lone window may overhang.
        """
        if -1 in (self.size, self.width):
            return self
        room = self.size + self.before + self.after - self.extent
        if ceil_mode:
            room += self.stride - 1
        overhang = maximum(-room, 0) // self.stride
        windows = 1 + (room if self.stride == 1 else maximum(room, 0) // self.stride - overhang)
        require(
            may_ascend(0, windows) or self.size == 0,
            f"a window of {self.extent} does not fit a size of {self.size}",
        )
        return self._replace(windows=maximum(windows, 0))


def padded_axes(
    sizes: Dims, widths: Dims, strides: Dims, dilations: Dims, paddings: Dims, how: str
) -> list[Axis]:
    """`paddings` has one entry for each axis, or a pair.

    As in Paddle, SAME padding resets the dilations.
    """
    rank = len(sizes)
    for name, values in (("kernel sizes", widths), ("strides", strides), ("dilations", dilations)):
        fits = len(values) == rank and all(
            may_ascend(1, n) or (n == -1 and values is widths) for n in values
        )
        require(fits, f"the {name} {list(values)} must be {rank} positive numbers")
    require(
        len(paddings) in (rank, 2 * rank),
        f"the paddings {list(paddings)} must be {rank} or {2 * rank} numbers",
    )
    if len(paddings) == rank:
        pairs = list(zip(paddings, paddings))
    else:
        pairs = list(zip(paddings[::2], paddings[1::2]))
    if how == "SAME":
        totals = [maximum((n - 1) // s * s + k - n, 0) for n, k, s in zip(sizes, widths, strides)]
        pairs, dilations = [(total // 2, total - total // 2) for total in totals], (1,) * rank
    elif how == "VALID":
        pairs = [(0, 0)] * rank
    natural = all(may_ascend(0, width) for pair in pairs for width in pair)
    require(natural, f"the paddings {list(paddings)} must not be negative")
    return [
        Axis(n, k, s, d, *pair)
        for n, k, s, d, pair in zip(sizes, widths, strides, dilations, pairs)
    ]


def is_channels_last(data_format: str) -> bool:
    return data_format.endswith("C")


def spatial_axes(ndim: int, data_format: str) -> range:
    return range(1, ndim - 1) if is_channels_last(data_format) else range(2, ndim)


def split_shape(shape: Dims, data_format: str) -> tuple[int, int, Dims]:
    """The batch size, the number of channels and the spatial sizes."""
    if is_channels_last(data_format):
        return shape[0], shape[-1], shape[1:-1]
    return shape[0], shape[1], shape[2:]


def join_shape(batch: int, channels: int, sizes: Dims, data_format: str) -> Dims:
    return (batch, *sizes, channels) if is_channels_last(data_format) else (batch, channels, *sizes)


def from_layout(x: Array, data_format: str) -> Array:
    """With the channels on axis 1, where the kernels expect them."""
    return np.moveaxis(x, -1, 1) if is_channels_last(data_format) else x


def to_layout(x: Array, data_format: str) -> Array:
    return np.moveaxis(x, 1, -1) if is_channels_last(data_format) else x


def image_labels(rank: int, channel: Label, data_format: str) -> Labels:
    space = (WHOLE,) * (rank - 2)
    return ("n", *space, channel) if is_channels_last(data_format) else ("n", channel, *space)
