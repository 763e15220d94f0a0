"""Where the windows of a convolution or a pooling lie, when sizes may be known only to the run."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from irtool.dialects.pd_op.support.windows import is_channels_last
from irtool.ir import Dims
from irtool.tools.backends.onnx.tensor import Size, Tensor


class Axis(NamedTuple):
    """Window i reads i * stride - before + k * dilation, for each k below `width`."""

    size: Size
    width: Size
    stride: int
    dilation: int
    before: Size
    after: Size
    windows: Size

    @property
    def reach(self) -> Size:
        """The distance from the start of the first window to the end of the last."""
        return (self.windows - 1) * self.stride + (self.width - 1) * self.dilation + 1

    @property
    def overhang(self) -> Size:
        """How far the last window passes the end of the data. It is negative if it stops short."""
        return self.reach - self.before - self.size


def at_least(size: Size, bound: int) -> Size:
    return size.graph.Max(size, bound) if isinstance(size, Tensor) else max(size, bound)


def numbers_in(sizes: Sequence[Size]) -> list[int] | None:
    """The sizes, if all are known."""
    known = [size for size in sizes if isinstance(size, int)]
    return known if len(known) == len(sizes) else None


def window_axes(
    sizes: Sequence[Size],
    widths: Sequence[Size],
    *,
    strides: Dims,
    paddings: Dims,
    padding_algorithm: str,
    dilations: Dims | None = None,
    ceil_mode: bool = False,
    **_: Any,
) -> list[Axis]:
    """The same arithmetic as that of the kernels, in `pd_op/support/windows.py`."""
    axes = []
    pair = len(paddings) // len(sizes)
    for index, (size, width, stride) in enumerate(zip(sizes, widths, strides)):
        dilation = dilations[index] if dilations and padding_algorithm != "SAME" else 1
        before: Size = paddings[pair * index]
        after: Size = paddings[pair * index + pair - 1]
        if padding_algorithm == "VALID":
            before = after = 0
        elif padding_algorithm == "SAME":
            total = at_least(((size + stride - 1) // stride - 1) * stride + width - size, 0)
            before = total // 2
            after = total - before
        room = size + before + after - (width - 1) * dilation - 1 + (stride - 1) * ceil_mode
        windows = 1 + at_least(room, 0) // stride - at_least(-room, 0) // stride
        axes.append(Axis(size, width, stride, dilation, before, after, at_least(windows, 0)))
    return axes


def channels_first(x: Tensor, data_format: str) -> Tensor:
    last = x.ndim - 1
    return x.transpose([0, last, *range(1, last)]) if is_channels_last(data_format) else x


def in_layout(x: Tensor, rank: int, data_format: str) -> Tensor:
    return x.transpose([0, *range(2, rank), 1]) if is_channels_last(data_format) else x


def padded(x: Tensor, before: Sequence[Size], after: Sequence[Size]) -> Tensor:
    """With zeros around its spatial axes. A negative amount cuts elements off."""
    amounts = [0, 0, *before, 0, 0, *after]
    if numbers_in(amounts) == [0] * len(amounts):
        return x
    return x.graph.Pad(x, x.graph.vector(amounts))
