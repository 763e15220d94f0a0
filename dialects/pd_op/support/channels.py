"""What the normalization layers share. Statistics of half-precision operands are float32."""

from collections.abc import Sequence
from typing import Literal

from irtool.dialects import pd
from irtool.dialects.pd_op.support.formulas import cast
from irtool.ir import HALF, DType, TensorType, Value, unify

Layout = Literal["NCHW", "NHWC", "NCDHW", "NDHWC", "NCL", "NLC", "NC", "AnyLayout"]


def channel_axis(ndim: int, data_format: str) -> int:
    return ndim - 1 if data_format.endswith("C") or ndim == 1 else 1


def statistic_type(x: TensorType, shape: Sequence[int]) -> TensorType:
    return TensorType(shape, DType.float32 if x.dtype in HALF else x.dtype)


def require_length(length: int, **parameters: TensorType | None) -> None:
    for name, parameter in parameters.items():
        if parameter is not None:
            unify(
                parameter.shape, [length], f"the shape of '{name}' and the one that it should have"
            )


def moments(x: Value, axes: Sequence[int]) -> tuple[Value, Value, Value]:
    """The mean, the deviations and the variance.

    The variance comes from the deviations, so an offset costs nothing.
    """
    mean = pd.mean(x, axes, keepdim=True)
    deviations = x - mean
    return mean, deviations, pd.mean(deviations * deviations, axes, keepdim=True)


def per_channel(parameter: Value, x: Value, axis: int) -> Value:
    """A value for each channel, ready to broadcast against x."""
    trailing = range(1, x.ndim - axis)
    return cast(pd.unsqueeze(parameter, trailing) if trailing else parameter, x.dtype)


def affine(y: Value, scale: Value | None, bias: Value | None, axis: int) -> Value:
    y = y if scale is None else y * per_channel(scale, y, axis)
    return y if bias is None else y + per_channel(bias, y, axis)


def flattened(statistic: Value) -> Value:
    return pd.flatten(statistic, start_axis=0, stop_axis=-1)
