"""Branches, loops, the stacks on which a loop leaves values for its backward pass, and checks.

ONNX has no mutable state, so a stack is some values that each push and pop replaces: its height,
and a sequence for each position in its tuples. A branch or a loop hands on those that its regions
change, as further results.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from irtool.dialects import cf
from irtool.dialects.pd_op.program import control
from irtool.dialects.pd_op.program.diagnostics import assert_, print_
from irtool.ir import Block, DType, Operation, Value
from irtool.ir.core.diagnostics import warn
from irtool.ir.core.graph import stack_of
from irtool.tools.backends.onnx import sequences
from irtool.tools.backends.onnx.convert import Converter, leaves, rebuilt, rule
from irtool.tools.backends.onnx.graph import Graph
from irtool.tools.backends.onnx.kernels import UnsupportedError
from irtool.tools.backends.onnx.tensor import Tensor

Part = tuple[Operation, int, DType]
"""A part of a stack: the op that made the stack, a position in its tuples, and the dtype there."""
_HEIGHT = -1


def _stack(op: Operation) -> Operation:
    creator = stack_of(op)
    if not isinstance(creator, Operation) or creator.definition is not cf.stack_create:
        raise UnsupportedError("ONNX cannot pass a stack on as a value")
    return creator


def _shaped_like(converter: Converter, values: Sequence[Value | None]) -> list[Any]:
    return [converter.placeholder(value.type) for value in values if value is not None]


def _parts(converter: Converter, op: Operation) -> list[Part]:
    """What a push or a pop changes. The height is first."""
    stack = _stack(op)
    entries = leaves(_shaped_like(converter, op.results or op.operands[1:]))
    lanes = [(stack, position, x.dtype) for position, x in enumerate(entries)]
    return [(stack, _HEIGHT, DType.int64), *lanes]


def _state(converter: Converter, part: Part) -> Tensor:
    if part in converter.stacks:
        return converter.stacks[part]
    _, position, dtype = part
    graph = converter.graph
    return graph.constant(0) if position == _HEIGHT else sequences.empty(graph, dtype)


rule(cf.stack_create)(lambda: (None, None, None))


@rule(cf.has_elements)
def _has_elements(converter: Converter, op: Operation) -> Tensor:
    return (_state(converter, (_stack(op), _HEIGHT, DType.int64)) > 0).reshape([1])


@rule(cf.tuple_push)
def _push(converter: Converter, op: Operation, *values: Any) -> tuple[()]:
    height, *lanes = _parts(converter, op)
    converter.stacks[height] = _state(converter, height) + 1
    for lane, x in zip(lanes, leaves(values)):
        push = _push_all if x.is_sequence else sequences.inserted
        converter.stacks[lane] = push(_state(converter, lane), x)
    return ()


def _push_all(lane: Tensor, items: Tensor) -> Tensor:
    """A sequence cannot hold sequences, so the items of a tensor array are pushed one by one."""
    return lane.graph.repeat(
        sequences.length(items),
        lambda index, so_far: [sequences.inserted(so_far, sequences.item(items, index))],
        [lane],
    )[0]


@rule(cf.tuple_pop)
def _pop(converter: Converter, graph: Graph, op: Operation) -> tuple[Any, ...]:
    height, *lanes = _parts(converter, op)
    graph.require(_state(converter, height) > 0, "the stack is empty")
    converter.stacks[height] = _state(converter, height) - 1
    like = _shaped_like(converter, op.results)
    popped: list[Tensor] = []
    for lane, x in reversed(list(zip(lanes, leaves(like)))):
        state = _state(converter, lane)
        if x.is_sequence:  # the flags of its array were popped just before, and tell its length
            top, converter.stacks[lane] = _pop_all(state, graph.Size(popped[-1]))
        else:
            top, converter.stacks[lane] = sequences.item(state, -1), sequences.erased(state, -1)
        popped.append(top)
    return tuple(rebuilt(like, reversed(popped)))


def _pop_all(lane: Tensor, count: Tensor) -> list[Tensor]:
    graph = lane.graph

    def move(_: Tensor, items: Tensor, rest: Tensor) -> list[Tensor]:
        top = sequences.item(rest, -1)
        return [sequences.inserted(items, top, graph.constant(0)), sequences.erased(rest, -1)]

    return graph.repeat(count, move, [sequences.empty(graph, lane.dtype), lane])


def _changed_parts(converter: Converter, op: Operation) -> list[Part]:
    """Those of the outer stacks that the op's regions push on or pop from."""
    inner = [nested for region in op.regions for nested in region.walk()]
    users = [user for user in inner if user.definition in (cf.tuple_push, cf.tuple_pop)]
    local = set(inner)
    parts = (part for user in users for part in _parts(converter, user))
    return list(dict.fromkeys(part for part in parts if part[0] not in local))


def _region(
    converter: Converter, region: Block, parts: list[Part], states: Sequence[Tensor]
) -> list[Tensor]:
    """What it yields, and then the new states of some parts of stacks."""
    outer = converter.stacks
    converter.stacks = outer | dict(zip(parts, states))
    try:
        return [*leaves(converter.block(region)), *(converter.stacks[part] for part in parts)]
    finally:
        converter.stacks = outer


def _results(
    converter: Converter, op: Operation, parts: list[Part], found: Iterator[Tensor]
) -> tuple[Any, ...]:
    results = rebuilt(_shaped_like(converter, op.results), found)
    converter.stacks.update(zip(parts, found))
    return tuple(results)


@rule(control.if_)
def _branch(converter: Converter, graph: Graph, op: Operation, cond: Tensor) -> tuple[Any, ...]:
    parts = _changed_parts(converter, op)
    states = [_state(converter, part) for part in parts]
    then, otherwise = op.regions
    found = graph.branch(
        cond,
        # ONNX needs a result, and the regions may only check something.
        lambda: _region(converter, then, parts, states) or [cond],
        lambda: _region(converter, otherwise, parts, states) or [cond],
    )
    return _results(converter, op, parts, iter(found))


@rule(control.while_)
def _loop(
    converter: Converter, graph: Graph, op: Operation, cond: Tensor, *inputs: Any
) -> tuple[Any, ...]:
    parts, (region,) = _changed_parts(converter, op), op.regions
    like = _shaped_like(converter, region.arguments)

    def step(_: Tensor, *carried: Tensor) -> list[Tensor]:
        remaining = iter(carried)
        converter.values.update(zip(region.arguments, rebuilt(like, remaining)))
        *states, unused = remaining
        return [*_region(converter, region, parts, states), unused]

    # ONNX needs a carried value, so the condition is passed along as an unused one.
    initial = [*leaves(inputs), *(_state(converter, part) for part in parts), cond]
    return _results(converter, op, parts, iter(graph.loop(cond, step, initial)))


@rule(control.pylayer, *control.groups)
def _inlined(converter: Converter, op: Operation) -> tuple[Any, ...]:
    return tuple(converter.block(op.regions[0]))


@rule(assert_)
def _assert(graph: Graph, cond: Tensor) -> tuple[()]:
    graph.require(cond, "the condition is false")
    return ()


@rule(print_)
def _print(x: Tensor, op: Operation) -> Tensor:
    warn(f"ONNX cannot print, so {op.name} only passes its operand on", op.location)
    return x
