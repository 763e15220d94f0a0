"""Building branches and loops, and idioms for formulas that loop along an axis."""

from collections.abc import Callable, Sequence

from irtool.dialects import pd
from irtool.dialects.pd_op.support.formulas import Size, scalar
from irtool.ir import Block, Builder, DType, OpDef, Operation, Value
from irtool.ir.core.basis import basis
from irtool.ir.core.opdef import current_builder
from irtool.ir.core.regions import add_result, carry
from irtool.ir.core.traits import ControlFlow
from irtool.ir.ops.registry import op_named


def new_op(definition: OpDef, operands: Sequence[Value]) -> Operation:
    """A branch or a loop with empty regions and no results yet."""
    control = definition.trait(ControlFlow)
    assert control is not None
    regions = [Block() for _ in range(control.region_count)]
    return current_builder().create(definition, operands, {}, types=[], regions=regions)


def branch(
    cond: Value, then: Callable[[], Sequence[Value]], otherwise: Callable[[], Sequence[Value]]
) -> list[Value]:
    """Build an `if` from two functions that build its results."""
    op, yielded = new_op(op_named("pd_op.if"), [cond]), []
    for region, build in zip(op.regions, (then, otherwise)):
        with Builder(region):
            yielded.append(build())
    return [add_result(op, pair) for pair in zip(*yielded, strict=True)]


def loop(
    cond: Callable[..., Value], body: Callable[..., Sequence[Value]], initial: Sequence[Value]
) -> list[Value]:
    """Build a `while` from functions of the carried values, whose static sizes must not change."""
    op = new_op(op_named("pd_op.while"), [cond(*initial)])
    arguments = [carry(op, value) for value in initial]
    with Builder(op.regions[0]):
        updated = body(*arguments)
        basis().terminate([cond(*updated)])
    return [add_result(op, [value]) for value in updated]


def repeat(
    trips: Size, step: Callable[..., Sequence[Value]], initial: Sequence[Value]
) -> list[Value]:
    """A loop that replaces the state by `step(i, *state)`, for each i below `trips`."""
    return loop(
        lambda i, *_: i < trips,
        lambda i, *state: [i + 1, *step(i, *state)],
        [scalar(0, DType.int64), *initial],
    )[1:]


def doubling(length: Size, step: Callable[..., Sequence[Value]], *state: Value) -> Sequence[Value]:
    """A scan in few steps: `step(distance, *state)` for 1, 2, 4, ... below `length`."""
    if isinstance(length, Value):
        initial = [scalar(1, DType.int64), *state]
        _, *final = loop(
            lambda distance, *_: distance < length,
            lambda distance, *carried: [distance + distance, *step(distance, *carried)],
            initial,
        )
        return final
    for power in range(max(length - 1, 0).bit_length()):
        state = tuple(step(2**power, *state))
    return state


def add_row(rows: Value, index: Value, row: Value) -> Value:
    """`rows`, with `row` added at one index of its first axis."""
    return pd.index_add(rows, pd.reshape(index, [1]), pd.unsqueeze(row, [0]), axis=0)
