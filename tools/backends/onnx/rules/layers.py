"""Activations and norms that have a body, and that the runtime computes faster as one node."""

import math
from typing import Any

from irtool.dialects import pd
from irtool.dialects.pd_op.support.channels import channel_axis
from irtool.ir import FLOAT, DType
from irtool.tools.backends.onnx.convert import rule
from irtool.tools.backends.onnx.graph import Graph
from irtool.tools.backends.onnx.rules.reductions import all_finite
from irtool.tools.backends.onnx.tensor import Tensor

rule(pd.relu)(lambda graph, x: graph.Relu(x))


@rule(pd.relu6)
def _relu6(graph: Graph, x: Tensor) -> Tensor:
    """The runtime fails to load a float64 Clip that follows a Relu."""
    return graph.Clip(x, 0, 6) if x.dtype is DType.float32 else graph.Min(graph.Max(x, 0), 6)


@rule(pd.gelu)
def _gelu(graph: Graph, x: Tensor, *, approximate: bool) -> Tensor:
    return graph.Gelu(x, approximate="tanh" if approximate else "none")


def _masked(graph: Graph, x: Tensor, mask: Tensor) -> Tensor:
    """x where the mask holds, and else 0. A product is much faster than Where, if x is finite."""
    return graph.branch(
        all_finite(graph, x),
        lambda: [x * mask.cast(x.dtype)],
        lambda: [graph.Where(mask, x, 0)],
    )[0]


rule(pd.relu_grad)(lambda graph, out, out_grad: _masked(graph, out_grad, out > 0))
rule(pd.relu6_grad)(lambda graph, out, out_grad: _masked(graph, out_grad, (out > 0) & (out < 6)))


@rule(pd.leaky_relu)
def _leaky_relu(graph: Graph, x: Tensor, *, negative_slope: float) -> Any:
    is_direct = x.dtype is DType.float32  # as is the node's slope
    return graph.LeakyRelu(x, alpha=float(negative_slope)) if is_direct else NotImplemented


@rule(pd.hardswish)
def _hardswish(graph: Graph, x: Tensor) -> Tensor:
    """The first factor is bounded, so that -inf gives 0."""
    return graph.Max(x, -3) * (graph.Clip(x + 3, 0, 6) / 6)


@rule(pd.clip)
def _clip(graph: Graph, x: Tensor, min: Tensor, max: Tensor) -> Any:
    """For known bounds that are in order."""
    if x.dtype not in FLOAT or min.data is None or max.data is None or not min.data <= max.data:
        return NotImplemented
    return graph.Min(graph.Max(x, min.cast(x.dtype)), max.cast(x.dtype))


@rule(pd.sigmoid)
def _sigmoid(graph: Graph, x: Tensor) -> Any:
    """The runtime's Sigmoid loses the digits of small results: it gives 0 for x = -20."""
    return graph.Reciprocal(graph.Exp(-x) + 1) if x.dtype in FLOAT else NotImplemented


@rule(pd.softmax)
def _softmax(graph: Graph, x: Tensor, *, axis: int) -> Any:
    return graph.Softmax(x, axis=axis) if x.ndim else NotImplemented


@rule(pd.log_softmax)
def _log_softmax(graph: Graph, x: Tensor, *, axis: int) -> Any:
    """The runtime's float64 kernel takes the logarithm of a softmax that may have underflowed."""
    is_direct = x.ndim and x.dtype is DType.float32
    return graph.LogSoftmax(x, axis=axis) if is_direct else NotImplemented


@rule(pd.layer_norm)
def _layer_norm(
    graph: Graph,
    x: Tensor,
    scale: Tensor | None,
    bias: Tensor | None,
    *,
    epsilon: float,
    begin_norm_axis: int,
) -> Any:
    """The node keeps its statistics in float32.

    Flattening x keeps the runtime from fusing an Add into the node, which makes both slower.
    """
    if x.dtype is not DType.float32 or min(block := x.shape[begin_norm_axis:]) <= 0:
        return NotImplemented
    width = math.prod(block)
    factors = graph.filled([width], 1, x.dtype) if scale is None else scale.reshape([width])
    shifts = [] if bias is None else [bias.reshape([width])]
    rows = graph.Flatten(x, axis=begin_norm_axis)
    return graph.LayerNormalization(rows, factors, *shifts, epsilon=epsilon).reshape(x.sizes())


@rule(pd.batch_norm)
def _batch_norm(
    graph: Graph,
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    scale: Tensor | None,
    bias: Tensor | None,
    *,
    is_test: bool,
    epsilon: float,
    data_format: str,
    use_global_stats: bool,
    trainable_statistics: bool,
) -> Any:
    """With running statistics, the runtime folds the node into the convolution before it."""
    is_running = use_global_stats or (is_test and not trainable_statistics)
    if not is_running or channel_axis(x.ndim, data_format) != 1 or mean.dtype is not x.dtype:
        return NotImplemented
    scale = graph.filled([x.size(1)], 1, x.dtype) if scale is None else scale
    bias = graph.filled([x.size(1)], 0, x.dtype) if bias is None else bias
    out = graph.BatchNormalization(x, scale, bias, mean, variance, epsilon=epsilon)
    return out, mean, variance, mean, graph.Reciprocal(graph.Sqrt(variance + epsilon))
