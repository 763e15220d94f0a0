"""What fused ops do to a product, a sum or a convolution before they store it."""

from collections.abc import Callable, Sequence
from typing import Annotated

from irtool.dialects import pd
from irtool.dialects.pd_op.support.arranging import with_trailing_axes
from irtool.dialects.pd_op.support.formulas import scaled, size, sizes
from irtool.dialects.pd_op.support.partial import among
from irtool.dialects.pd_op.support.windows import is_channels_last
from irtool.ir import Value, normal_axes, require
from irtool.ir.core.attributes import KINDS


def _relu(x: Value, alpha: float, beta: float) -> Value:
    return pd.leaky_relu(x, negative_slope=alpha) if alpha else pd.relu(x)


def _hard_sigmoid(x: Value, alpha: float, beta: float) -> Value:
    return pd.hardsigmoid(x, slope=alpha, offset=beta)


_POST_OPS: dict[str, Callable[[Value, float, float], Value]] = {
    "": lambda x, alpha, beta: x,
    "abs": lambda x, alpha, beta: pd.abs(x),
    "clip": lambda x, alpha, beta: pd.clip(x, alpha, beta),
    "gelu": lambda x, alpha, beta: pd.gelu(x),
    "gelu_erf": lambda x, alpha, beta: pd.gelu(x),
    "gelu_tanh": lambda x, alpha, beta: pd.gelu(x, approximate=True),
    "hard_sigmoid": _hard_sigmoid,
    "hard_swish": lambda x, alpha, beta: x * _hard_sigmoid(x, alpha, beta),
    "leaky_relu": _relu,
    "mish": lambda x, alpha, beta: pd.mish(x),
    "relu": _relu,
    "relu6": lambda x, alpha, beta: pd.hardtanh(x, t_min=alpha, t_max=beta),
    "sigmoid": lambda x, alpha, beta: pd.sigmoid(x),
    "sqrt": lambda x, alpha, beta: pd.sqrt(x),
    "swish": lambda x, alpha, beta: x * pd.sigmoid(scaled(x, alpha)),
    "tanh": lambda x, alpha, beta: pd.tanh(x),
}
"""oneDNN's activations. The name only picks a formula: "relu6" clips between alpha and beta."""

PostOp = Annotated[str, among(KINDS[str], *_POST_OPS)]
OptionalRelu = Annotated[str, among(KINDS[str], "", "relu")]


def post_op(x: Value, activation: str, alpha: float, beta: float, scale: float = 1.0) -> Value:
    """oneDNN's activation, and then its output scale."""
    return scaled(_POST_OPS[activation](x, alpha, beta), scale)


def activated(x: Value, name: str) -> Value:
    """The activation of a fused `pd_op`, which is named after the op that computes it."""
    return x if name in ("", "identity", "none") else getattr(pd, name)(x)


def plus(x: Value, term: Value | None) -> Value:
    return x if term is None else x + term


def plus_row(x: Value, bias: Value | None) -> Value:
    """Add a bias along the last axis. It may have leading axes of size 1."""
    return x if bias is None else x + _as_vector(bias, x, -1)


def plus_channels(x: Value, bias: Value | None, data_format: str) -> Value:
    """Add a bias with one element for each channel, whatever its shape."""
    if bias is None or is_channels_last(data_format):
        return plus_row(x, bias)
    return x + with_trailing_axes(_as_vector(bias, x, 1), x.ndim - 2)


def _as_vector(bias: Value, x: Value, axis: int) -> Value:
    return pd.reshape(bias, [size(x, axis)])


def fused_reshape(x: Value, shape: Sequence[int]) -> Value:
    """A fused `reshape`. An empty shape stands for none."""
    return pd.reshape(x, shape) if shape else x


def fused_unsqueeze(x: Value, axes: Sequence[int]) -> Value:
    """A fused `unsqueeze`. Unlike those of the plain op, its axes are positions in the result."""
    return pd.unsqueeze(x, sorted(normal_axes(axes, x.ndim + len(axes)))) if axes else x


def fully_connected(x: Value, w: Value, bias: Value | None, row_axes: int) -> Value:
    """x @ w + bias, where the first `row_axes` axes of x count its rows."""
    require(w.ndim == 2, f"the weight has rank {w.ndim}, but must be a matrix")
    require(0 < row_axes < x.ndim, f"an input of rank {x.ndim} cannot have {row_axes} axes of rows")
    if row_axes < x.ndim - 1:
        x = pd.reshape(x, [*sizes(x)[:row_axes], size(w, 0)])
    return plus_row(pd.matmul(x, w), bias)
