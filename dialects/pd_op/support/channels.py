"""What the normalization layers share. Statistics of half-precision operands are float32."""

from collections.abc import Sequence
from typing import Literal

from irtool.dialects import pd
from irtool.dialects.pd_op.support.arranging import with_trailing_axes
from irtool.dialects.pd_op.support.formulas import cast, sizes, widened_dtype
from irtool.dialects.pd_op.support.windows import is_channels_last
from irtool.ir import TensorType, Value, unify

Layout = Literal["NCHW", "NHWC", "NCDHW", "NDHWC", "NCL", "NLC", "NC", "AnyLayout"]


def channel_axis(ndim: int, data_format: str) -> int:
    return ndim - 1 if is_channels_last(data_format) or ndim == 1 else 1


def statistic_type(x: TensorType, shape: Sequence[int]) -> TensorType:
    return TensorType(shape, widened_dtype(x.dtype))


def require_length(length: int, **parameters: TensorType | None) -> None:
    for name, parameter in parameters.items():
        if parameter is not None:
            what = f"the shape of '{name}' and the one that it should have"
            unify(parameter.shape, [length], what)


def moments(x: Value, axes: Sequence[int]) -> tuple[Value, Value, Value]:
    """The mean, the deviations and the variance.

    The variance comes from the deviations, so an offset costs nothing.
    """
    mean = pd.mean(x, axes, keepdim=True)
    deviations = x - mean
    return mean, deviations, pd.mean(deviations * deviations, axes, keepdim=True)


def per_channel(parameter: Value, x: Value, axis: int) -> Value:
    """A value for each channel, ready to broadcast against x."""
    return cast(with_trailing_axes(parameter, x.ndim - 1 - axis), x.dtype)


def per_position(parameter: Value, x: Value, begin: int) -> Value:
    """A value for each position along the axes from `begin` on, ready to broadcast against x."""
    if parameter.ndim == len(x.shape[begin:]):
        unify(parameter.shape, x.shape[begin:], "the shape of a parameter and the last sizes of x")
    else:
        parameter = pd.reshape(parameter, sizes(x)[begin:])
    return cast(parameter, x.dtype)


def affine(y: Value, scale: Value | None, bias: Value | None, axis: int) -> Value:
    y = y if scale is None else y * per_channel(scale, y, axis)
    return y if bias is None else y + per_channel(bias, y, axis)
