"""The stacks on which a loop leaves values for its backward pass.

ONNX has no mutable state, so a stack is some values that each push and pop replaces: its height,
and a sequence for each position in its tuples, a *lane*.

Replacing a sequence takes time in its length, so the lanes are kept short. Their entries are
flattened, and whenever the last `FAN_IN` chunks hold equally many entries, they are joined into
one. So a lane has as many chunks as the digits of the height add up to, in base `FAN_IN`. A pop
cuts the last chunk up again. Where the shape of an entry varies, a further lane holds that.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from irtool.dialects import cf
from irtool.ir import Dims, DType, Operation, Value
from irtool.ir.core.graph import stack_of
from irtool.tools.backends.onnx import sequences
from irtool.tools.backends.onnx.convert import Converter, leaves, rebuilt, rule
from irtool.tools.backends.onnx.graph import Graph
from irtool.tools.backends.onnx.kernels import UnsupportedError
from irtool.tools.backends.onnx.rules.reductions import reduced
from irtool.tools.backends.onnx.tensor import Tensor

FAN_IN = 64
"""Each entry is copied once for each digit. More would make the sequences slow to replace."""

Part = tuple[Operation, int, DType]
"""A part of a stack: the op that made the stack, the number of a lane, and the dtype there."""
_HEIGHT = -1


class _Lane(NamedTuple):
    part: Part
    is_chunked: bool = False
    dims: Dims = ()  # of each entry, if it is chunked
    shapes: int | None = None  # the number of the lane that holds them, if they vary


def _stack(op: Operation) -> Operation:
    creator = stack_of(op)
    if not isinstance(creator, Operation) or creator.definition is not cf.stack_create:
        raise UnsupportedError("ONNX cannot pass a stack on as a value")
    return creator


def _moves_tuples(op: Operation) -> bool:
    return op.definition in (cf.tuple_push, cf.tuple_pop)


def shaped_like(converter: Converter, values: Sequence[Value | None]) -> list[Any]:
    return [converter.placeholder(value.type) for value in values if value is not None]


def _entries(converter: Converter, op: Operation) -> list[Tensor]:
    return list(leaves(shaped_like(converter, op.results or op.operands[1:])))


def _height(op: Operation) -> Part:
    return _stack(op), _HEIGHT, DType.int64


def _lanes(converter: Converter, op: Operation) -> list[_Lane]:
    """One for each entry of the op's tuple, and then those for shapes.

    A lane is chunked if each tuple has one tensor for it, of one known rank.
    """
    stack, own = _stack(op), _entries(converter, op)
    users = [user for handle in stack.results for user in handle.uses if _moves_tuples(user)]
    tuples = [_entries(converter, user) for user in users]
    is_regular = len({tuple(x.dtype for x in entries) for entries in tuples}) == 1
    lanes, for_shapes = [], list[_Lane]()
    for number, x in enumerate(own):
        found = {entries[number].dims for entries in tuples} if is_regular else {None}
        ranks = {None if dims is None else len(dims) for dims in found}
        if x.dims is None or ranks != {x.ndim}:
            lanes.append(_Lane((stack, number, x.dtype)))
        elif len(found) == 1 and -1 not in x.dims:
            lanes.append(_Lane((stack, number, x.dtype), True, x.dims))
        else:
            shapes = len(own) + len(for_shapes)
            for_shapes.append(_Lane((stack, shapes, DType.int64), True, (x.ndim,)))
            lanes.append(_Lane((stack, number, x.dtype), True, (-1,) * x.ndim, shapes))
    return lanes + for_shapes


def state(converter: Converter, part: Part) -> Tensor:
    if part in converter.stacks:
        return converter.stacks[part]
    _, number, dtype = part
    graph = converter.graph
    return graph.constant(0) if number == _HEIGHT else sequences.empty(graph, dtype)


def changed_parts(converter: Converter, op: Operation) -> list[Part]:
    """Those of the outer stacks that the op's regions push on or pop from."""
    inner = [nested for region in op.regions for nested in region.walk()]
    local, parts = set(inner), list[Part]()
    for user in filter(_moves_tuples, inner):
        if _stack(user) not in local:
            parts += [_height(user), *(lane.part for lane in _lanes(converter, user))]
    return list(dict.fromkeys(parts))


rule(cf.stack_create)(lambda: (None, None, None))


@rule(cf.has_elements)
def _has_elements(converter: Converter, op: Operation) -> Tensor:
    return (state(converter, _height(op)) > 0).reshape([1])


@rule(cf.tuple_push)
def _push(converter: Converter, graph: Graph, op: Operation, *values: Any) -> tuple[()]:
    lanes, entries = _lanes(converter, op), list(leaves(values))
    entries += [graph.Shape(x) for x, lane in zip(entries, lanes) if lane.shapes is not None]
    height = converter.stacks[_height(op)] = state(converter, _height(op)) + 1
    chunked = {}
    for lane, x in zip(lanes, entries):
        items = state(converter, lane.part)
        if lane.is_chunked:
            chunked[lane.part] = items, x.reshape([-1])
        else:
            push = _push_all if x.is_sequence else sequences.inserted
            converter.stacks[lane.part] = push(items, x)

    def pushed() -> list[Tensor]:
        return [sequences.inserted(*pair) for pair in chunked.values()]

    def joined() -> list[Tensor]:
        return _for_each_zero(height, lambda states: list(map(_join_last, states)), pushed())

    if chunked:
        found = graph.branch((height % FAN_IN).equals(0), joined, pushed)
        converter.stacks.update(zip(chunked, found))
    return ()


def _push_all(lane: Tensor, items: Tensor) -> Tensor:
    """A sequence cannot hold sequences, so the items of a tensor array are pushed one by one."""
    return sequences.extended(lane, sequences.length(items), lambda i: sequences.item(items, i))


@rule(cf.tuple_pop)
def _pop(converter: Converter, graph: Graph, op: Operation) -> tuple[Any, ...]:
    height = state(converter, _height(op))
    graph.require(height > 0, "the stack is empty")
    converter.stacks[_height(op)] = height - 1
    lanes, entries = _lanes(converter, op), _entries(converter, op)
    tops = _pop_chunked(converter, height, {n: x for n, x in enumerate(lanes) if x.is_chunked})
    for number in reversed(range(len(entries))):
        lane = lanes[number]
        items = state(converter, lane.part)
        if lane.is_chunked:
            shape = lane.dims if lane.shapes is None else tops[lane.shapes]
            tops[number] = tops[number].reshape(shape)
        elif entries[number].is_sequence:  # the flags of its array follow it, and tell its length
            length = graph.Size(tops[number + 1])
            tops[number], converter.stacks[lane.part] = sequences.split_off(items, length)
        else:
            tops[number] = sequences.item(items, -1)
            converter.stacks[lane.part] = sequences.erased(items, -1)
    return tuple(rebuilt(shaped_like(converter, op.results), (tops[n] for n in sorted(tops))))


def _pop_chunked(
    converter: Converter, height: Tensor, lanes: dict[int, _Lane]
) -> dict[int, Tensor]:
    """The flat entries at the top of some lanes, by their numbers."""
    if not lanes:
        return {}
    states = [state(converter, lane.part) for lane in lanes.values()]

    def popped(states: Sequence[Tensor]) -> list[Tensor]:
        tops = [sequences.item(items, -1) for items in states]
        return tops + [sequences.erased(items, -1) for items in states]

    def cut(states: Sequence[Tensor]) -> list[Tensor]:
        last = {number: sequences.item(items, -1) for number, items in zip(lanes, states)}
        return [
            _cut_last(items, lanes[number], last[number], last)
            for number, items in zip(lanes, states)
        ]

    found = converter.graph.branch(
        (height % FAN_IN).equals(0) & (height > 0),
        lambda: popped(_for_each_zero(height, cut, states)),
        lambda: popped(states),
    )
    converter.stacks.update(zip((lane.part for lane in lanes.values()), found[len(lanes) :]))
    return dict(zip(lanes, found))


def _for_each_zero(
    height: Tensor, change: Callable[[Sequence[Tensor]], list[Tensor]], states: Sequence[Tensor]
) -> list[Tensor]:
    """Change some lanes once for each zero that the height ends in. There is at least one."""
    graph = height.graph

    def step(_: Tensor, rest: Tensor, *states: Tensor) -> list[Tensor]:
        return [(rest % FAN_IN).equals(0), rest // FAN_IN, *change(states)]

    return graph.loop(graph.constant(True), step, [height // FAN_IN, *states])[1:]


def _join_last(items: Tensor) -> Tensor:
    last, rest = sequences.split_off(items, FAN_IN)
    return sequences.inserted(rest, sequences.joined(last, 0))


def _cut_last(items: Tensor, lane: _Lane, chunk: Tensor, last: dict[int, Tensor]) -> Tensor:
    """Undo `_join_last`. `last` has the last chunk of each lane."""
    graph = items.graph
    if lane.shapes is None:
        lengths = graph.filled([FAN_IN], 1, DType.int64) * (graph.Size(chunk) // FAN_IN)
    else:
        shapes = last[lane.shapes].reshape([FAN_IN, -1, len(lane.dims)])
        lengths = reduced(graph, "ReduceSum", reduced(graph, "ReduceProd", shapes, [2]), [1])
    ends = graph.CumSum(lengths, 0)

    def piece(index: Tensor) -> Tensor:
        end = graph.Gather(ends, index)
        return chunk.slice(0, end - graph.Gather(lengths, index), end)

    return sequences.extended(sequences.erased(items, -1), FAN_IN, piece)
