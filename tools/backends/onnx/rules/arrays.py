"""Tensor arrays. Each is a pair: a sequence, and a vector that flags the entries that were written.

An entry that was not written holds a zero of rank 0, so it adds nothing to a sum.
"""

from collections.abc import Callable, Sequence

from irtool.dialects import pd
from irtool.ir import DType, Operation
from irtool.ir.core.limits import MAX_VEC_LENGTH
from irtool.ir.core.types import ArrayType
from irtool.tools.backends.onnx import sequences
from irtool.tools.backends.onnx.convert import rule
from irtool.tools.backends.onnx.graph import Graph
from irtool.tools.backends.onnx.rules.reductions import reduced
from irtool.tools.backends.onnx.tensor import Tensor

Pair = Sequence[Tensor]


def _mapped(items: Tensor, entry: Callable[[Tensor], Tensor], dtype: DType) -> Tensor:
    """A sequence of the same length, with entry(index) at each index."""
    return sequences.extended(sequences.empty(items.graph, dtype), sequences.length(items), entry)


def _lengthened(graph: Graph, array: Pair, length: Tensor) -> Pair:
    items, written = array
    missing = graph.Max(length - graph.Size(written), 0)
    gaps = graph.filled([missing], False, DType.bool)
    zero = graph.constant(0, items.dtype)
    return [sequences.extended(items, missing, lambda _: zero), graph.Concat(written, gaps, axis=0)]


@rule(pd.create_array)
def _create(graph: Graph, op: Operation) -> Pair:
    assert isinstance(op.result.type, ArrayType)
    return [sequences.empty(graph, op.result.type.dtype), graph.constant([], DType.bool)]


@rule(pd.create_array_like)
def _create_like(graph: Graph, input: Pair, *, val: float) -> Pair:
    items, written = input

    def entry(index: Tensor) -> Tensor:
        value = graph.Where(graph.Gather(written, index), graph.constant(val, items.dtype), 0)
        return graph.Expand(value, graph.Shape(sequences.item(items, index)))

    return [_mapped(items, entry, items.dtype), written]


rule(pd.array_length)(lambda graph, x: graph.Shape(x[1]))


@rule(pd.array_write)
def _write(graph: Graph, array: Pair, x: Tensor, i: Tensor) -> Pair:
    graph.require((i >= 0) & (i < MAX_VEC_LENGTH), "the index is out of range")
    items, written = _lengthened(graph, array, i + 1)
    flags = graph.ScatterElements(written, i.reshape([1]), [True])
    return [sequences.inserted(sequences.erased(items, i), x, i), flags]


@rule(pd.array_read)
def _read(graph: Graph, array: Pair, i: Tensor) -> Tensor:
    items, written = array
    graph.require(i >= 0, "the index is out of range")
    graph.require(graph.Gather(written, i), "nothing was written at the index, or it is too large")
    return sequences.item(items, i)


def _lengths(graph: Graph, items: Tensor, axis: int) -> Tensor:
    """The size of each item along an axis; 1 if it has no such axis."""

    def entry(index: Tensor) -> Tensor:
        shape = graph.Shape(sequences.item(items, index))
        ones = [1] * (abs(axis) + 1)
        longer = graph.Concat(*((ones, shape) if axis < 0 else (shape, ones)), axis=0)
        return graph.Gather(longer, [axis])

    return sequences.joined(_mapped(items, entry, DType.int64), 0)


@rule(pd.array_to_tensor)
def _to_tensor(graph: Graph, x: Pair, *, axis: int, use_stack: bool) -> tuple[Tensor, Tensor]:
    items, written = x
    graph.require(written, "the array has a gap")
    return sequences.joined(items, axis, use_stack), _lengths(graph, items, axis)


@rule(pd.tensor_to_array)
def _from_tensor(graph: Graph, x: Pair, joined: Tensor, *, axis: int, use_stack: bool) -> Pair:
    if use_stack:
        count, start = joined.size(axis), sequences.empty(graph, joined.dtype)
        items = sequences.extended(
            start, count, lambda index: graph.Gather(joined, index, axis=axis)
        )
        return [items, graph.filled([count], True, DType.bool)]
    lengths = _lengths(graph, x[0], axis)
    ends = graph.CumSum(lengths, 0)

    def entry(index: Tensor) -> Tensor:
        end = graph.Gather(ends, index)
        return joined.slice(axis, end - graph.Gather(lengths, index), end)

    return [_mapped(x[0], entry, joined.dtype), x[1]]


@rule(pd.add_n_array)
def _add(graph: Graph, inputs: Sequence[Pair]) -> Pair:
    lengths = graph.vector([graph.Size(written) for _, written in inputs])
    longest = reduced(graph, "ReduceMax", lengths, [0])
    first, *others = (_lengthened(graph, array, longest) for array in inputs)

    def entry(index: Tensor) -> Tensor:
        terms = (sequences.item(items, index) for items, _ in others)
        return sum(terms, sequences.item(first[0], index))

    written = first[1]
    for _, flags in others:
        written = written | flags
    return [_mapped(first[0], entry, first[0].dtype), written]
