"""Sums, extremes, running totals and sorting."""

import math
from typing import Any

from irtool.dialects import pd
from irtool.ir import FLOAT, HALF, DType, Operation
from irtool.tools.backends.onnx.convert import rule
from irtool.tools.backends.onnx.graph import Graph
from irtool.tools.backends.onnx.rules.arithmetic import select
from irtool.tools.backends.onnx.tensor import END, Tensor

_DIGIT_BITS = 22  # float64 holds the sum of 2**31 such digits exactly


def reduced(graph: Graph, kind: str, x: Tensor, axes: Any, keepdim: bool = False) -> Tensor:
    """No axes means all, as in Paddle."""
    listed = graph.tensor(axes)
    if x.dims == ():
        return x
    is_empty = listed.dims == (0,)
    return graph.node(kind, x, *([] if is_empty else [listed]), keepdims=int(keepdim))


def all_finite(graph: Graph, x: Tensor) -> Tensor:
    """A quick test, which may also fail for finite numbers if their sum overflows."""
    return abs(reduced(graph, "ReduceSum", x, [])) < math.inf


def maximum(graph: Graph, x: Tensor, axes: Any, keepdim: bool = False) -> Tensor:
    return _extreme(graph, "ReduceMax", x, axes, keepdim)


def _extreme(graph: Graph, kind: str, x: Tensor, axes: Any, keepdim: bool) -> Tensor:
    """The runtime's reductions may skip a NaN."""
    found = reduced(graph, kind, x, axes, keepdim)
    if x.dtype not in FLOAT:
        return found
    marks = graph.IsNaN(x).cast(DType.float32).with_dims(x.dims)
    return select(graph, reduced(graph, "ReduceSum", marks, axes, keepdim) > 0, math.nan, found)


@rule(pd.max, pd.min)
def _max_or_min(graph: Graph, x: Tensor, axis: Tensor, op: Operation, *, keepdim: bool) -> Tensor:
    if x.dtype not in FLOAT and (x.dims is None or min(x.dims, default=1) <= 0):
        results = graph.Size(reduced(graph, "ReduceMax", x, axis))
        graph.require((graph.Size(x) > 0) | results.equals(0), "it reduces no integers")
    kind = "ReduceMax" if op.definition is pd.max else "ReduceMin"
    return _extreme(graph, kind, x, axis, keepdim)


@rule(pd.sum)
def sum_(graph: Graph, x: Tensor, axis: Tensor, *, dtype: DType, keepdim: bool) -> Tensor:
    """The runtime adds integers up in float64, so they are summed digit by digit."""
    if dtype is not DType.Undefined:
        x = x.cast(DType.float32 if dtype in HALF else dtype)
    if x.dtype in FLOAT:
        return reduced(graph, "ReduceSum", x, axis, keepdim)

    def summed(digits: Tensor) -> Tensor:
        return reduced(graph, "ReduceSum", digits.with_dims(x.dims), axis, keepdim)

    def by_digits(rest: Tensor, bits: int) -> Tensor:
        if bits <= _DIGIT_BITS:
            return summed(rest)
        base = 1 << _DIGIT_BITS
        lowest = rest % base
        higher = by_digits((rest - lowest) / base, bits - _DIGIT_BITS)
        return summed(lowest) + higher * base

    return by_digits(x.cast(DType.int64), 8 * x.dtype.numpy.itemsize)


@rule(pd.reduce_as)
def _reduce_as(graph: Graph, x: Tensor, target: Tensor) -> Any:
    """The formula needs both ranks. Without them, the run finds the axes."""
    if x.dtype not in FLOAT or (x.dims is not None and target.dims is not None):
        return NotImplemented
    own, wanted = graph.Shape(x), graph.Shape(target)
    added = graph.filled([graph.Size(own) - graph.Size(wanted)], 1, DType.int64)
    axes = graph.NonZero(~own.equals(graph.Concat(added, wanted, axis=0))).reshape([-1])
    return graph.ReduceSum(x, axes, noop_with_empty_axes=1).reshape(wanted)


@rule(pd.prod)
def _prod(graph: Graph, x: Tensor, axis: Tensor, *, keepdim: bool, reduce_all: bool) -> Any:
    if x.dtype not in FLOAT:
        return NotImplemented
    return reduced(graph, "ReduceProd", x, [] if reduce_all else axis, keepdim)


@rule(pd.cumsum)
def _cumsum(
    graph: Graph, x: Tensor, axis: Tensor, *, flatten: bool, exclusive: bool, reverse: bool
) -> Tensor:
    line = x.reshape([-1]) if flatten or x.dims == () else x
    sums = graph.CumSum(line, axis, exclusive=int(exclusive), reverse=int(reverse))
    return sums.reshape([]) if x.dims == () and not flatten else sums


@rule(pd.cumprod)
def _cumprod(graph: Graph, x: Tensor, *, dim: int, exclusive: bool, reverse: bool) -> Tensor:
    """A Loop over the axis, after a leading 1, so that the axis is never empty.

    The runtime refuses a Scan if it cannot infer the rank of its operand.
    """
    line = x if x.ndim else x.reshape([1])
    axis = dim % line.ndim
    order = [axis, *(other for other in range(line.ndim) if other != axis)]
    rows = line.transpose(order)
    ones = graph.filled(rows.sizes()[1:], 1, x.dtype)

    def flipped(rows: Tensor) -> Tensor:
        return graph.Slice(rows, [-1], [-END], [0], [-1]) if reverse else rows

    factors = graph.Concat(graph.Unsqueeze(ones, [0]), flipped(rows), axis=0)
    running = graph.scan(factors, lambda so_far, factor: so_far * factor, ones)
    products = flipped(running.slice(0, 0, -1) if exclusive else running.slice(0, 1))
    restored = products.transpose([order.index(other) for other in range(line.ndim)])
    return restored if x.ndim else restored.reshape([])


def _top(graph: Graph, x: Tensor, count: Any, axis: int, largest: bool) -> tuple[Tensor, ...]:
    """TopK keeps equal elements in order, and takes NaN for the largest."""
    if not x.ndim:
        return x, graph.constant(0)
    counts = graph.vector([x.size(axis) if count is None else count])
    return tuple(graph.results("TopK", 2, x, counts, axis=axis, largest=int(largest)))


rule(pd.argsort)(lambda graph, x, axis, descending: _top(graph, x, None, axis, descending))
rule(pd.topk)(lambda graph, x, k, axis, largest: _top(graph, x, k, axis, largest))
