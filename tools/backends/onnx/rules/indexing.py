"""Reading and writing at indices. As in the interpreter, one that is out of range fails the run."""

import math

from irtool.dialects import pd
from irtool.ir import FLOAT, DType
from irtool.tools.backends.onnx.convert import rule
from irtool.tools.backends.onnx.graph import Graph
from irtool.tools.backends.onnx.tensor import Tensor

_REDUCTIONS = {
    "assign": "none",
    "add": "add",
    "mean": "add",
    "mul": "mul",
    "multiply": "mul",
    "amax": "max",
    "amin": "min",
}


@rule(pd.gather)
def _gather(graph: Graph, x: Tensor, index: Tensor, axis: Tensor) -> Tensor:
    index = index.reshape([index.size(0)]) if index.ndim > 1 else index
    return graph.Gather(x, index, axis=axis.ints("the axis")[0])


@rule(pd.take_along_axis)
def _take_along_axis(graph: Graph, arr: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    return graph.GatherElements(arr, indices, axis=axis)


@rule(pd.put_along_axis)
def _put_along_axis(
    graph: Graph,
    arr: Tensor,
    indices: Tensor,
    values: Tensor,
    *,
    axis: int,
    reduce: str,
    include_self: bool,
) -> Tensor:
    how, places = _REDUCTIONS[reduce], graph.Shape(indices)
    if values.shape != indices.shape or -1 in values.shape:
        values = graph.Slice(values, [0] * indices.ndim, places)
    if arr.dtype is DType.bool:  # the runtime has no reductions of bools
        arr, values = arr.cast(DType.int64), values.cast(DType.int64)

    def scattered(target: Tensor, updates: Tensor, reduction: str) -> Tensor:
        return graph.ScatterElements(target, indices, updates, axis=axis, reduction=reduction)

    if not include_self and how != "none":
        identities = {"add": 0, "mul": 1}
        start = graph.filled(places, identities[how], arr.dtype) if how in identities else values
        arr = scattered(arr, start, "none")
    merged = scattered(arr, values, how)
    if how in ("max", "min") and arr.dtype in FLOAT:  # the runtime may skip a NaN
        own, added = (graph.IsNaN(x).cast(DType.int64) for x in (arr, values))
        return graph.Where(scattered(own, added, "add") > 0, math.nan, merged)
    if reduce != "mean":
        return merged
    own = graph.filled(graph.Shape(arr), include_self, DType.int64)
    terms = graph.Max(scattered(own, graph.filled(places, 1, DType.int64), "add"), 1)
    if arr.dtype in FLOAT:
        return merged / terms.cast(arr.dtype)
    totals = merged.cast(DType.int64)
    return (totals - totals % terms) / terms


@rule(pd.nonzero)
def _nonzero(graph: Graph, condition: Tensor) -> Tensor:
    coordinates = graph.NonZero(condition.cast(DType.bool))
    if not condition.ndim:  # the runtime takes a scalar for a vector
        coordinates = coordinates.slice(0, 0, 0)
    return graph.Transpose(coordinates, perm=[1, 0])
