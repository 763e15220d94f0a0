"""Branches, loops, barriers and checks.

A branch or a loop hands on the parts of stacks that its regions change, as further results.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from irtool.dialects import replay
from irtool.dialects.pd_op.program import control
from irtool.dialects.pd_op.program.diagnostics import assert_, print_
from irtool.ir import Block, DType, Operation
from irtool.ir.core.diagnostics import warn
from irtool.tools.backends.onnx import sequences
from irtool.tools.backends.onnx.convert import Converter, leaves, rebuilt, rule
from irtool.tools.backends.onnx.graph import Graph
from irtool.tools.backends.onnx.rules.stacks import Part, changed_parts, shaped_like, state
from irtool.tools.backends.onnx.tensor import Tensor


def _region(
    converter: Converter, region: Block, parts: list[Part], states: Sequence[Tensor]
) -> list[Tensor]:
    """What it yields, and then the new states of some parts of stacks."""
    outer = converter.stacks
    converter.stacks = outer | dict(zip(parts, states))
    try:
        yielded = list(leaves(converter.block(region)))
        after = (converter.stacks[part] for part in parts)
        return yielded + [sequences.passed_on(y) if y is x else y for x, y in zip(states, after)]
    finally:
        converter.stacks = outer


def _results(
    converter: Converter, op: Operation, parts: list[Part], found: Iterator[Tensor]
) -> tuple[Any, ...]:
    results = rebuilt(shaped_like(converter, op.results), found)
    converter.stacks.update(zip(parts, found))
    return tuple(results)


@rule(control.if_)
def _branch(converter: Converter, graph: Graph, op: Operation, cond: Tensor) -> tuple[Any, ...]:
    parts = changed_parts(converter, op)
    states = [state(converter, part) for part in parts]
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
    parts, (region,) = changed_parts(converter, op), op.regions
    like = shaped_like(converter, region.arguments)

    def step(_: Tensor, *carried: Tensor) -> list[Tensor]:
        remaining = iter(carried)
        converter.values.update(zip(region.arguments, rebuilt(like, remaining)))
        *states, unused = remaining
        return [*_region(converter, region, parts, states), unused]

    # ONNX needs a carried value, so the condition is passed along as an unused one.
    initial = [*leaves(inputs), *(state(converter, part) for part in parts), cond]
    run = partial(graph.loop, cond, step, initial)
    # After no trips, the runtime would copy all the data on the stacks.
    found = (
        graph.branch(cond, run, lambda: list(map(sequences.passed_on, initial))) if parts else run()
    )
    return _results(converter, op, parts, iter(found))


@rule(control.pylayer, *control.groups)
def _inlined(converter: Converter, op: Operation) -> tuple[Any, ...]:
    return tuple(converter.block(op.regions[0]))


@rule(replay.barrier)
def _barrier(graph: Graph, x: Any, after: Any) -> Any:
    """A reshape to sizes that only the run can tell, so it is neither removed nor run early."""
    awaited = next(leaves(x if after is None else after))
    first = awaited.reshape([-1]).slice(0, 0, 1).cast(DType.bool).cast(DType.int64)
    zero = graph.ReduceSum(first, keepdims=0) * 0
    parts = (part.reshape(graph.Shape(part) + zero) for part in leaves(x))
    return rebuilt(x, parts)


@rule(assert_)
def _assert(graph: Graph, cond: Tensor) -> tuple[()]:
    graph.require(cond, "the condition is false")
    return ()


@rule(print_)
def _print(x: Tensor, op: Operation) -> Tensor:
    warn(f"ONNX cannot print, so {op.name} only passes its operand on", op.location)
    return x
