"""Discrete Fourier transforms. The real ones are the complex one, less its redundant half."""

from collections.abc import Sequence
from typing import Any, Literal

from irtool.dialects import pd
from irtool.dialects.pd_op.support.arranging import sliced, uncorner
from irtool.dialects.pd_op.support.complex_numbers import PARTS, complex_draw
from irtool.dialects.pd_op.support.formulas import Size, filled, resized, size, sizes
from irtool.dialects.pd_op.support.indices import positions
from irtool.ir import (
    Array,
    Dims,
    Int64,
    Int64s,
    Operation,
    Shape,
    TensorType,
    Type,
    Value,
    composite,
    gradient,
    kernel,
    normal_axes,
    primitive,
    real,
    require,
    sample,
)
from irtool.ir.analysis.axes import AXIS_RULES, AxisMap, along
from irtool.ir.core.types import COMPLEX
from irtool.ir.ops.size_rules import size_rule

Normalization = Literal["backward", "forward", "ortho"]
"""Which direction is divided by the number of points; with "ortho", both are by its root."""

_OPPOSITE: dict[str, Normalization] = {
    "backward": "forward",
    "forward": "backward",
    "ortho": "ortho",
}


def _checked_axes(x: TensorType | Value, axes: Sequence[int]) -> tuple[int, ...]:
    require(axes and x.ndim, "there must be an axis to transform")
    normal = normal_axes(axes, x.ndim)
    require(all(x.shape[axis] != 0 for axis in normal), "an axis to transform is empty")
    return normal


@primitive(
    like="x",
    linear="x",
    dtypes={"x": COMPLEX},
    samples=[
        sample(complex_draw(2, 3), axes=[1], normalization="backward", forward=True),
        sample(complex_draw(3, 2, 4), axes=[2, 0], normalization="ortho", forward=False),
        sample(complex_draw(4), axes=[0], normalization="forward", forward=True),
    ],
)
def fft_c2c(x: Array, *, axes: Int64s, normalization: Normalization, forward: bool) -> Any:
    """The Fourier transform of complex numbers along some axes, or its inverse."""
    from scipy import fft

    return (fft.fftn if forward else fft.ifftn)(x, axes=axes, norm=normalization)


@size_rule(fft_c2c)
def _fft_c2c_type(x: TensorType, *, axes: Sequence[int]) -> Type:
    _checked_axes(x, axes)
    return x


@gradient(fft_c2c, "x")
def _fft_c2c_gradient(
    out_grad: Value, *, axes: Sequence[int], normalization: str, forward: bool
) -> Value:
    # The adjoint is the other direction, with the same factor.
    return fft_c2c(out_grad, axes=axes, normalization=_OPPOSITE[normalization], forward=not forward)


@composite(
    linear="x",
    dtypes={"x": PARTS},
    samples=[
        sample(real(2, 4), axes=[1], normalization="backward", forward=True, onesided=True),
        sample(real(3, 2), axes=[1, 0], normalization="backward", forward=False, onesided=True),
        sample(real(2, 3), axes=[0, 1], normalization="ortho", forward=True, onesided=False),
    ],
)
def fft_r2c(
    x: Value, *, axes: Int64s, normalization: Normalization, forward: bool, onesided: bool
) -> Value:
    """The transform of real numbers. With `onesided`, n // 2 + 1 points of the last of the axes."""
    last = _checked_axes(x, axes)[-1]
    whole = fft_c2c(pd.complex(x, 0), axes=axes, normalization=normalization, forward=forward)
    return sliced(whole, last, 0, size(x, last) // 2 + 1) if onesided else whole


@kernel(fft_r2c)
def _fft_r2c_kernel(
    x: Array, *, axes: Sequence[int], normalization: Normalization, forward: bool, onesided: bool
) -> Any:
    from scipy import fft

    if onesided:
        return (fft.rfftn if forward else fft.ihfftn)(x, axes=axes, norm=normalization)
    return (fft.fftn if forward else fft.ifftn)(x, axes=axes, norm=normalization)


def _mirrored(half: Value, axis: int, points: Size) -> Value:
    """Which points of half a spectrum stand for their mirror image too."""
    place = positions(half, axis)
    return (place > 0) & (place * 2 < points)


@gradient(fft_r2c, "x")
def _fft_r2c_gradient(
    x: Shape,
    out_grad: Value,
    *,
    axes: Sequence[int],
    normalization: str,
    forward: bool,
    onesided: bool,
) -> Value:
    whole = uncorner(out_grad, filled(sizes(x), 0, out_grad.dtype)) if onesided else out_grad
    opposite = _OPPOSITE[normalization]
    return pd.real(fft_c2c(whole, axes=axes, normalization=opposite, forward=not forward))


def _points(half: Size, last_dim_size: int) -> Size:
    """The length of the real axis whose half spectrum has this many points."""
    require(last_dim_size >= 0, f"last_dim_size is {last_dim_size}, but must not be negative")
    if not isinstance(half, int):
        return last_dim_size or (half - 1) * 2
    points = last_dim_size or (half - 1) * 2
    require(points > 0, "the result would have no points")
    require(half == points // 2 + 1, f"{points} points need {points // 2 + 1} of x, not {half}")
    return points


@composite(
    linear="x",
    dtypes={"x": COMPLEX},
    samples=[
        sample(complex_draw(2, 3), axes=[1], normalization="backward", forward=False),
        sample(
            complex_draw(3, 3), axes=[1, 0], normalization="ortho", forward=True, last_dim_size=5
        ),
    ],
)
def fft_c2r(
    x: Value, *, axes: Int64s, normalization: Normalization, forward: bool, last_dim_size: Int64 = 0
) -> Value:
    """The real transform of a Hermitian spectrum, from the first half of the last of the axes."""
    last = _checked_axes(x, axes)[-1]
    points = _points(size(x, last), last_dim_size)
    doubled = pd.where(_mirrored(x, last, points), x * 2, x)
    whole = uncorner(doubled, filled(resized(x, last, points), 0, x.dtype))
    return pd.real(fft_c2c(whole, axes=axes, normalization=normalization, forward=forward))


@kernel(fft_c2r)
def _fft_c2r_kernel(
    x: Array,
    *,
    axes: Sequence[int],
    normalization: Normalization,
    forward: bool,
    last_dim_size: int,
) -> Any:
    from scipy import fft

    shape = [*(x.shape[axis] for axis in axes[:-1]), _points(x.shape[axes[-1]], last_dim_size)]
    return (fft.hfftn if forward else fft.irfftn)(x, shape, axes, normalization)


@gradient(fft_c2r, "x")
def _fft_c2r_gradient(
    out_grad: Value, *, axes: Sequence[int], normalization: str, forward: bool
) -> Value:
    opposite = _OPPOSITE[normalization]
    half = fft_r2c(out_grad, axes=axes, normalization=opposite, forward=not forward, onesided=True)
    return pd.where(_mirrored(half, axes[-1], size(out_grad, axes[-1])), half * 2, half)


@AXIS_RULES.define(fft_c2c)
def _fft_axes(x: Value, axes: Dims, op: Operation) -> AxisMap:
    axes = normal_axes(axes, x.ndim)
    return along(op, axes, axes=axes)
