"""Constants, ranges and random numbers."""

from typing import Any

from irtool.dialects import pd
from irtool.dialects.pd_op.shape.creation import numbers
from irtool.ir import HALF, INTEGER, Dims, DType
from irtool.tools.backends.onnx.convert import rule
from irtool.tools.backends.onnx.graph import Graph
from irtool.tools.backends.onnx.kernels import element_type
from irtool.tools.backends.onnx.tensor import Tensor

rule(pd.shape64)(lambda graph, input: graph.Shape(input))
rule(pd.full_int_array)(lambda graph, value, dtype: graph.constant(numbers(value, dtype)))


@rule(pd.full)
def _full(graph: Graph, *, shape: Dims, value: complex, dtype: DType) -> Tensor:
    return graph.filled(shape, numbers(value, dtype), dtype)


@rule(pd.assign_value)
def _assign_value(graph: Graph, *, shape: Dims, dtype: DType, values: Any) -> Tensor:
    return graph.constant(numbers(values, dtype).reshape(shape))


@rule(pd.arange)
def _arange(graph: Graph, start: Tensor, end: Tensor, step: Tensor, *, dtype: DType) -> Tensor:
    """The runtime's Range adds floats up step by step, and so gathers rounding errors."""
    working = DType.float32 if dtype in HALF else dtype
    start, end, step = (x.cast(working) for x in (start, end, step))
    if dtype in INTEGER:
        return graph.Range(start, end, step)
    graph.require(~step.equals(0), "the step is 0")
    length = graph.Ceil((end - start) / step).cast(DType.int64)
    steps = graph.count(length).cast(DType.float64)
    return start.cast(DType.float64) + step.cast(DType.float64) * steps


def _drawn(graph: Graph, kind: str, shape: Tensor, seed: int = 0) -> Tensor:
    """float64 numbers from the runtime's own generator."""
    attributes: dict[str, Any] = {"dtype": element_type(DType.float64)}
    if seed:
        attributes["seed"] = float(seed % 2**24)  # the attribute is a float32
    elif graph.seeds is not None:
        attributes["seed"] = float(graph.seeds.integers(2**24))
    like = graph.filled(shape, 0, DType.float32)
    return graph.emit(kind, [like], [DType.float64], attributes)[0]


@rule(pd.gaussian)
def _gaussian(graph: Graph, shape: Tensor, *, mean: float, std: float, seed: int) -> Tensor:
    return _drawn(graph, "RandomNormalLike", shape, seed) * std + mean


@rule(pd.uniform)
def _uniform(
    graph: Graph, shape: Tensor, min: Tensor, max: Tensor, *, dtype: DType, seed: int
) -> Tensor:
    low, high = min.cast(DType.float64), max.cast(DType.float64)
    drawn = (low + (high - low) * _drawn(graph, "RandomUniformLike", shape, seed)).cast(dtype)
    return graph.Where(drawn.equals(high.cast(dtype)), low.cast(dtype), drawn)


@rule(pd.randint)
def _randint(graph: Graph, shape: Tensor, *, low: int, high: int) -> Tensor:
    """63 random bits, from two draws, taken modulo the length of the range."""
    upper, lower = (
        (_drawn(graph, "RandomUniformLike", shape) * 2.0**bits).cast(DType.int64)
        for bits in (31, 32)
    )
    return (upper * 2**32 + lower) % min(high - low, 2**63 - 1) + low
