"""Pooling and its gradient.

The general form treats one spatial axis at a time. A window is a span of elements: gathering them
makes a new axis, which is then reduced. That serves every attribute and dtype, and sizes that only
the run knows. The runtime's own nodes are used where they mean the same. Its MaxPool skips NaN and
may raise -inf to a finite number, so it runs only if all the data is finite.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from irtool.dialects import pd
from irtool.dialects.pd_op.support.spans import NO_MAXIMUM
from irtool.ir import DType
from irtool.tools.backends.onnx.convert import rule
from irtool.tools.backends.onnx.graph import Graph
from irtool.tools.backends.onnx.rules.arithmetic import select
from irtool.tools.backends.onnx.rules.reductions import all_finite, maximum, reduced
from irtool.tools.backends.onnx.rules.windows import (
    at_least,
    channels_first,
    in_layout,
    numbers_in,
    window_axes,
)
from irtool.tools.backends.onnx.tensor import Size, Tensor


class _Spans(NamedTuple):
    """Along an axis of `size` elements, window i runs from starts[i] to just before ends[i]."""

    size: Size
    starts: Tensor
    ends: Tensor
    divisors: Tensor

    def table(self) -> tuple[Tensor, Tensor]:
        """A row of indices for each window, and which of them belong to it.

        A short window repeats its last index. An empty one has any index that is in range.
        """
        graph = self.starts.graph
        longest = reduced(graph, "ReduceMax", self.ends - self.starts, [0])
        places = graph.Unsqueeze(self.starts, [1]) + graph.count(at_least(longest, 1))
        ends = graph.Unsqueeze(self.ends, [1])
        return graph.Max(graph.Min(places, ends - 1), 0), places < ends

    def inverse(self) -> "_Spans":
        """For each element, the windows that hold it. They too lie side by side."""
        graph = self.starts.graph
        zeros = graph.filled([self.size + 1], 0, DType.int64)
        ones = graph.filled(graph.Shape(self.starts), 1, DType.int64)
        ended, started = (
            graph.CumSum(graph.ScatterElements(zeros, edges, ones, reduction="add"), 0)
            for edges in (self.ends, self.starts)
        )
        return self._replace(starts=ended.slice(0, 0, -1), ends=started.slice(0, 0, -1))


class _Pooling:
    """The windows of one op over `x`, whose channels are on axis 1."""

    def __init__(self, graph: Graph, x: Tensor, widths: Sequence[Size], **named: Any) -> None:
        self.graph, self.x, self.named = graph, x, named
        self.sizes = x.sizes()[2:]
        self.counts: Sequence[Size] | None = None  # of windows, if that is what is given
        if named["global_pooling"]:
            self.counts = self.sizes if named["adaptive"] else [1] * len(self.sizes)
        elif named["adaptive"]:
            self.counts = widths
        self.axes = [] if self.counts else window_axes(self.sizes, widths, **named)

    def spans(self) -> list[_Spans]:
        graph, found = self.graph, []
        for size, count in zip(self.sizes, self.counts or ()):
            edges, parts = graph.count(count) * size, at_least(count, 1)
            starts, ends = edges // parts, (edges + size + parts - 1) // parts
            found.append(_Spans(size, starts, ends, ends - starts))
        for axis in self.axes:
            first = graph.count(axis.windows) * axis.stride - axis.before
            last = first + axis.width
            counted = 0 if self.named["exclusive"] else axis.before
            divisors = graph.Min(last, axis.size + counted) - graph.Max(first, -counted)
            starts, ends = (graph.Clip(edge, 0, axis.size) for edge in (first, last))
            found.append(_Spans(axis.size, starts, ends, divisors))
        return found

    def is_global(self) -> bool:
        return self.counts is not None and numbers_in(self.counts) == [1] * len(self.sizes)

    def node_attributes(self) -> dict[str, Any] | None:
        """Those of MaxPool and AveragePool, if the windows are known and each holds some data."""
        widths = numbers_in([axis.width for axis in self.axes])
        before = numbers_in([axis.before for axis in self.axes])
        after = numbers_in([a.overhang if isinstance(a.size, int) else a.after for a in self.axes])
        is_dynamic = numbers_in(self.sizes) is None
        if not widths or before is None or after is None or self.x.dtype is not DType.float32:
            return None
        pads = [*before, *(max(amount, 0) for amount in after)]
        if any(amount >= width for amount, width in zip(pads, widths * 2)):
            return None
        if is_dynamic and self.named["ceil_mode"]:
            return None
        return {"kernel_shape": widths, "strides": list(self.named["strides"]), "pads": pads}

    def if_ordinary(self, direct: Callable[[], Tensor], general: Callable[[], Tensor]) -> Tensor:
        """`direct` if x is finite and not empty, and no window overhangs the padding."""
        graph = self.graph
        ordinary = all_finite(graph, self.x) & (graph.Size(self.x) > 0)
        for axis in self.axes:
            if isinstance(axis.size, Tensor):
                ordinary = ordinary & (axis.size + axis.before + axis.after >= axis.width)
        return graph.branch(ordinary, lambda: [direct()], lambda: [general()])[0]

    def along(self, values: Tensor, axis: int) -> Tensor:
        """`values`, whose first axis stands for `axis` of x, made to broadcast with the rest."""
        later = self.x.ndim - 1 - axis
        return self.graph.Unsqueeze(values, list(range(-later, 0))) if later else values

    def sums(self, x: Tensor, spans: Sequence[_Spans]) -> Tensor:
        graph = self.graph
        for axis, span in enumerate(spans, 2):
            places, inside = span.table()
            taps = graph.Where(self.along(inside, axis), graph.Gather(x, places, axis=axis), 0)
            x = reduced(graph, "ReduceSum", taps, [axis + 1])
        return x

    def divided(self, x: Tensor, spans: Sequence[_Spans]) -> Tensor:
        divisors = self.graph.constant(1)
        for axis, span in enumerate(spans, 2):
            divisors = divisors * self.along(span.divisors, axis)
        return x / divisors.cast(x.dtype)

    def averages(self) -> Tensor:
        spans = self.spans()
        return self.divided(self.sums(self.x, spans), spans)

    def maxima(self) -> Tensor:
        graph, x = self.graph, self.x
        spans = self.spans()
        for axis, span in enumerate(spans, 2):
            x = maximum(graph, graph.Gather(x, span.table()[0], axis=axis), [axis + 1])
        return select(graph, self._vacant(spans), NO_MAXIMUM, x)

    def winners(self) -> Tensor:
        """Where the first maximum of each window is in the flattened x; past its end if none is."""
        graph, x, spans = self.graph, self.x, self.spans()
        beyond = graph.Size(x)
        found = graph.count(beyond).reshape(graph.Shape(x))
        for axis, span in reversed(list(enumerate(spans, 2))):  # so that ties go by rows
            values, places = (graph.Gather(t, span.table()[0], axis=axis) for t in (x, found))
            x = maximum(graph, values, [axis + 1])
            wins = values.equals(graph.Unsqueeze(x, [axis + 1])) | graph.IsNaN(values)
            found = reduced(graph, "ReduceMin", graph.Where(wins, places, beyond), [axis + 1])
        return graph.Where(self._vacant(spans), beyond, found)

    def _vacant(self, spans: Sequence[_Spans]) -> Tensor:
        vacant = self.graph.constant(False)
        for axis, span in enumerate(spans, 2):
            vacant = vacant | self.along(span.starts.equals(span.ends), axis)
        return vacant


def _pooling(graph: Graph, x: Tensor, kernel_size: Any, **named: Any) -> _Pooling:
    """The kernel size is an operand in two dimensions, and an attribute in three."""
    listed = graph.tensor(kernel_size)
    widths: Sequence[Size]
    if listed.data is None:
        widths = [graph.Gather(listed, axis) for axis in range(x.ndim - 2)]
    else:
        widths = listed.ints("the kernel size")
    return _Pooling(graph, channels_first(x, named["data_format"]), widths, **named)


@rule(pd.pool2d, pd.pool3d)
def _pool(graph: Graph, x: Tensor, kernel_size: Any, **named: Any) -> Tensor:
    pooling = _pooling(graph, x, kernel_size, **named)
    found = _maxima(pooling) if named["pooling_type"] == "max" else _averages(pooling)
    return in_layout(found, x.ndim, named["data_format"])


def _maxima(pooling: _Pooling) -> Tensor:
    if (attributes := pooling.node_attributes()) is None:
        return pooling.maxima()
    return pooling.if_ordinary(
        lambda: pooling.graph.MaxPool(pooling.x, **attributes), pooling.maxima
    )


def _averages(pooling: _Pooling) -> Tensor:
    graph, x = pooling.graph, pooling.x
    is_plain = x.dtype is DType.float32 and min(x.shape[1:]) > 0
    if pooling.is_global() and is_plain:
        return graph.GlobalAveragePool(x)
    if pooling.is_global():
        total = reduced(graph, "ReduceSum", x, list(range(2, x.ndim)), keepdim=True)
        return pooling.divided(total, pooling.spans())
    attributes = pooling.node_attributes()
    if attributes is None or (not pooling.named["exclusive"] and any(attributes["pads"])):
        return pooling.averages()
    if is_plain:
        return graph.AveragePool(x, **attributes)
    return pooling.if_ordinary(lambda: graph.AveragePool(x, **attributes), pooling.averages)


@rule(pd.pool2d_grad, pd.pool3d_grad)
def _pool_gradient(
    graph: Graph, x: Tensor, out_grad: Tensor, kernel_size: Any, **named: Any
) -> Tensor:
    pooling = _pooling(graph, x, kernel_size, **named)
    seed = channels_first(out_grad, named["data_format"])
    spread = _maxima_gradient if named["pooling_type"] == "max" else _averages_gradient
    return in_layout(spread(pooling, seed), x.ndim, named["data_format"])


def _averages_gradient(pooling: _Pooling, seed: Tensor) -> Tensor:
    spans = pooling.spans()
    shares = pooling.divided(seed, spans)
    if pooling.is_global():
        return pooling.graph.Expand(shares, pooling.graph.vector(pooling.x.sizes()))
    return pooling.sums(shares, [span.inverse() for span in spans])


def _maxima_gradient(pooling: _Pooling, seed: Tensor) -> Tensor:
    graph, x = pooling.graph, pooling.x
    if (attributes := pooling.node_attributes()) is None:
        winners = pooling.winners()
    else:
        winners = pooling.if_ordinary(
            lambda: graph.results("MaxPool", 2, x, **attributes)[1], pooling.winners
        )
    zeros = graph.filled([graph.Size(x) + 1], 0, x.dtype)
    sums = graph.ScatterElements(zeros, winners.reshape([-1]), seed.reshape([-1]), reduction="add")
    return sums.slice(0, 0, -1).reshape(x.sizes())
