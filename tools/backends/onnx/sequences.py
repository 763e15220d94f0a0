"""ONNX's sequences, which hold stacks and tensor arrays.

Each change makes a new sequence, in time that grows with its length. The tensors are shared.
"""

from collections.abc import Callable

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


def passed_on(x: Tensor) -> Tensor:
    """What a subgraph gives for a value that it leaves alone. `Identity` would copy all data."""
    return erased(inserted(x, x.graph.constant(0, x.dtype)), -1) if x.is_sequence else x


def extended(items: Tensor, count: Size, entry: Callable[[Tensor], Tensor]) -> Tensor:
    """With entry(0), entry(1), ... appended."""
    return items.graph.repeat(
        count, lambda index, so_far: [inserted(so_far, entry(index))], [items]
    )[0]


def split_off(items: Tensor, count: Size) -> list[Tensor]:
    """The last `count` items, and those before them."""
    graph = items.graph

    def move(_: Tensor, last: Tensor, rest: Tensor) -> list[Tensor]:
        return [inserted(last, item(rest, -1), graph.constant(0)), erased(rest, -1)]

    return graph.repeat(count, move, [empty(graph, items.dtype), items])


def joined(items: Tensor, axis: int, stacked: bool = False) -> Tensor:
    attributes = {"axis": axis, "new_axis": int(stacked)}
    return items.graph.emit("ConcatFromSequence", [items], [items.dtype], attributes)[0]
