"""Moving the elements of an image between its channels and its pixels."""

from typing import Literal

from irtool.dialects import pd
from irtool.dialects.pd_op.support.formulas import Size, reshape_like, size, sizes
from irtool.ir import Value, composite, gradient, real, require, sample
from irtool.ir.ops.shapes import divides

Layout = Literal["NCHW", "NHWC"]


def _image_sizes(x: Value, data_format: str, factor: int, divided: str) -> list[Size]:
    """N, C, H and W, of which `factor` must divide those in `divided`."""
    require(x.ndim == 4 and factor > 0, "x must have rank 4, and the factor must be positive")
    for length in (x.shape[data_format.index(name)] for name in divided):
        require(
            divides(factor, length),
            f"a size of {length} is not a multiple of {factor}",
        )
    return [size(x, data_format.index(name)) for name in "NCHW"]


def _regrouped(x: Value, split: list[Size], perm: list[int], merged: list[Size]) -> Value:
    return pd.reshape(pd.transpose(pd.reshape(x, split), perm=perm), merged)


@composite(
    linear="x",
    samples=[
        sample(real(1, 8, 1, 2), upscale_factor=2),
        sample(real(1, 2, 1, 8), upscale_factor=2, data_format="NHWC"),
    ],
)
def pixel_shuffle(x: Value, *, upscale_factor: int = 1, data_format: Layout = "NCHW") -> Value:
    """Spread groups of r * r channels over squares of pixels."""
    r = upscale_factor
    n, c, h, w = _image_sizes(x, data_format, r * r if r > 0 else r, "C")
    c //= r * r
    if data_format == "NCHW":
        return _regrouped(x, [n, c, r, r, h, w], [0, 1, 4, 2, 5, 3], [n, c, h * r, w * r])
    return _regrouped(x, [n, h, w, c, r, r], [0, 1, 4, 2, 5, 3], [n, h * r, w * r, c])


@composite(
    linear="x",
    samples=[
        sample(real(1, 2, 2, 4), downscale_factor=2),
        sample(real(1, 4, 2, 2), downscale_factor=2, data_format="NHWC"),
    ],
)
def pixel_unshuffle(x: Value, *, downscale_factor: int = 1, data_format: Layout = "NCHW") -> Value:
    """The inverse of `pixel_shuffle`."""
    r = downscale_factor
    n, c, h, w = _image_sizes(x, data_format, r, "HW")
    h, w = h // r, w // r
    if data_format == "NCHW":
        return _regrouped(x, [n, c, h, r, w, r], [0, 1, 3, 5, 2, 4], [n, c * r * r, h, w])
    return _regrouped(x, [n, h, r, w, r, c], [0, 1, 3, 5, 2, 4], [n, h, w, c * r * r])


@gradient(pixel_shuffle, "x")
def _pixel_shuffle_gradient(out_grad: Value, *, upscale_factor: int, data_format: str) -> Value:
    return pixel_unshuffle(out_grad, downscale_factor=upscale_factor, data_format=data_format)


@gradient(pixel_unshuffle, "x")
def _pixel_unshuffle_gradient(out_grad: Value, *, downscale_factor: int, data_format: str) -> Value:
    return pixel_shuffle(out_grad, upscale_factor=downscale_factor, data_format=data_format)


def _interleaved(x: Value, groups: int, data_format: str, undo: bool) -> Value:
    axis, shape = data_format.index("C"), sizes(x)
    parts: list[Size] = [groups, _image_sizes(x, data_format, groups, "C")[1] // groups]
    grouped = pd.reshape(x, [*shape[:axis], *parts[:: -1 if undo else 1], *shape[axis + 1 :]])
    swapped = pd.transpose(grouped, perm=[*range(axis), axis + 1, axis, *range(axis + 2, 5)])
    return reshape_like(swapped, x)


@composite(
    like="x",
    linear="x",
    samples=[
        sample(real(1, 6, 1, 2), groups=2),
        sample(real(1, 2, 1, 6), groups=3, data_format="NHWC"),
    ],
)
def channel_shuffle(x: Value, *, groups: int, data_format: Layout = "NCHW") -> Value:
    """Cut the channels into groups, and take one from each in turn."""
    return _interleaved(x, groups, data_format, undo=False)


@gradient(channel_shuffle, "x")
def _channel_shuffle_gradient(out_grad: Value, *, groups: int, data_format: str) -> Value:
    return _interleaved(out_grad, groups, data_format, undo=True)
