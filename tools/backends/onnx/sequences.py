"""ONNX's sequences, which hold stacks and tensor arrays. Each change makes a new sequence."""

from irtool.ir import DType
from irtool.tools.backends.onnx.graph import Graph
from irtool.tools.backends.onnx.kernels import element_type
from irtool.tools.backends.onnx.tensor import Size, Tensor


def empty(graph: Graph, dtype: DType) -> Tensor:
    like = graph.fresh(dtype, is_sequence=True)
    return graph.emit("SequenceEmpty", [], [like], {"dtype": element_type(dtype)})[0]


def item(items: Tensor, index: Size) -> Tensor:
    graph = items.graph
    return graph.emit("SequenceAt", [items, graph.tensor(index)], [items.dtype])[0]


def inserted(items: Tensor, x: Tensor, index: Tensor | None = None) -> Tensor:
    """By default at the end."""
    place = [] if index is None else [index]
    return items.graph.emit("SequenceInsert", [items, x, *place], [items])[0]


def erased(items: Tensor, index: Size) -> Tensor:
    return items.graph.emit("SequenceErase", [items, items.graph.tensor(index)], [items])[0]


def length(items: Tensor) -> Tensor:
    return items.graph.emit("SequenceLength", [items], [DType.int64])[0]
