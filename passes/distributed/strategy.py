"""Choosing how the ranks share one op: the layouts that it needs, and those that it then gives.

Each axis of the mesh is decided alone, among three kinds of choice:

- cut one label of the op's axis rule. Tensors with the label are sharded there, other operands are
  replicated, and other results are partial;
- pass pending sums through an op that is linear in them;
- compute all of it on each rank.

The choice that moves the fewest bytes of the operands wins. Taking a part of a replicated tensor is
free, and so is a layout in which the tensor is there already.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from irtool.dialects import pd
from irtool.ir import Operation, Value
from irtool.ir.analysis.axes import WHOLE, AxisMap, Label, Labels
from irtool.ir.core.signature import Role
from irtool.ir.core.types import Mesh, byte_size, tensors
from irtool.passes.distributed.layout import Layout, State, can_share
from irtool.passes.distributed.shards import bounds

Layouts = tuple[Layout, ...]
"""One for each tensor of a value."""

Copies = Callable[[Value], Sequence[Layouts]]
"""The layouts in which a value is at hand, its own first."""


class Strategy(NamedTuple):
    operands: list[Layout]
    results: list[Layout]


class _Choice(NamedTuple):
    """The states along one axis of the mesh."""

    operands: list[State]
    results: list[State]
    label: Label = WHOLE


def reads_only_shape(op: Operation, index: int) -> bool:
    value = op.operands[index]
    is_static = value is not None and value.type.static and tensors(value.type) == [value.type]
    return is_static and op.definition.operand(index).role is Role.SHAPE


def bytes_moved(value: Value, held: Layouts, mesh: Mesh, axis: int, state: State) -> int:
    """A measure of the traffic that gives a value some state along one axis of a mesh."""
    return sum(
        byte_size(type) + 1  # a size of -1 is not free
        for type, layout in zip(tensors(value.type), held)
        if layout.mesh != mesh or not _is_free(layout.states[axis], state)
    )


def _is_free(held: State, needed: State) -> bool:
    return held == needed or (held is None and isinstance(needed, int))


def choose(op: Operation, axes: AxisMap | None, mesh: Mesh, copies: Copies) -> Strategy:
    chosen: list[_Choice] = []
    for axis in range(len(mesh.shape)):
        options = [_Choice([None] * len(op.operands), [None] * len(op.results))]
        if axes is not None:
            taken = [choice.label for choice in chosen]
            options += _cuts(op, axes, mesh, axis, copies, taken)
            options += _pending_sums(op, mesh, axis, copies)
        merits = [_demerits(op, option, mesh, axis, copies) for option in options]
        chosen.append(options[merits.index(min(merits))])
    return Strategy(
        [Layout(mesh, states) for states in zip(*(choice.operands for choice in chosen))],
        [Layout(mesh, states) for states in zip(*(choice.results for choice in chosen))],
    )


def _demerits(
    op: Operation, choice: _Choice, mesh: Mesh, axis: int, copies: Copies
) -> tuple[int, bool, bool]:
    """The traffic now; whether there will be more later; whether the ranks repeat their work."""
    traffic = sum(
        min(bytes_moved(value, held, mesh, axis, state) for held in copies(value))
        for index, (value, state) in enumerate(zip(op.operands, choice.operands))
        if value is not None and not reads_only_shape(op, index)
    )
    is_partial = any(want and isinstance(s, str) for want, s in zip(op.wanted, choice.results))
    return traffic, is_partial, choice.label is WHOLE


def _states(value: Value | None, mesh: Mesh, axis: int, copies: Copies) -> list[State]:
    own = () if value is None else copies(value)[0]
    return [layout.states[axis] if layout.mesh == mesh else None for layout in own]


def _cuts(
    op: Operation, axes: AxisMap, mesh: Mesh, axis: int, copies: Copies, taken: list[Label]
) -> Iterator[_Choice]:
    """One for each label along which an operand is sharded already."""
    names = [op.definition.operand(index).name for index in range(len(op.operands))]
    operand_labels = [axes.operands.get(name, ()) for name in names]
    sharded = [
        labels[state]
        for value, labels in zip(op.operands, operand_labels)
        for state in _states(value, mesh, axis, copies)
        if isinstance(state, int) and labels
    ]
    labelled = [*zip(op.operands, operand_labels), *zip(op.results, axes.results)]
    if axes.shape_argument and not all(result.type.static for result in op.results):
        return
    for label in dict.fromkeys(sharded):
        if label is WHOLE or label in taken or not _cuts_alike(label, labelled, mesh.shape[axis]):
            continue
        yield _Choice(
            [labels.index(label) if label in labels else None for labels in operand_labels],
            [labels.index(label) if label in labels else axes.reduction for labels in axes.results],
            label,
        )


def _cuts_alike(label: Label, labelled: Sequence[tuple[Value | None, Labels]], count: int) -> bool:
    """Do the shards of all axes with this label end at the same fractions of their lengths?"""
    if any(labels.count(label) > 1 for _, labels in labelled):
        return False
    sizes = [
        type.shape[labels.index(label)]
        for value, labels in labelled
        if value is not None and label in labels
        for type in tensors(value.type)
    ]
    return set(sizes) == {-1} or all(
        can_share(size, count)
        and bounds(size, 0, count)[1] * sizes[0] == bounds(sizes[0], 0, count)[1] * size
        for size in sizes
    )


def _linear_groups(op: Operation) -> list[tuple[int, ...]]:
    """Sets of operands in which, taken together, the op is linear."""
    definition = op.definition
    if definition in (pd.add, pd.subtract):
        return [(0, 1)]
    if definition is pd.multiply or definition.bilinear:
        return [(index,) for index in definition.bilinear or (0, 1)]
    if definition is pd.divide or (definition is pd.scale and op.params["bias"] == 0):
        return [(0,)]
    return [definition.linear] if definition.linear else []


def _pending_sums(op: Operation, mesh: Mesh, axis: int, copies: Copies) -> Iterator[_Choice]:
    """Putting a sum off must not make it larger, or make several of it."""
    for group in _linear_groups(op):
        terms = [value for index in group if (value := op.operands[index]) is not None]
        states = {state for value in terms for state in _states(value, mesh, axis, copies)}
        if states != {"sum"} or not all(_has_one_reader(value) for value in terms):
            continue
        dtypes = {type.dtype for value in chain(terms, op.results) for type in tensors(value.type)}
        before, after = (sum(byte_size(v.type) for v in side) for side in (terms, op.results))
        if len(dtypes) == 1 and terms[0].type.differentiable and after <= before:
            operands: list[State] = [
                "sum" if index in group else None for index in range(len(op.operands))
            ]
            yield _Choice(operands, ["sum"] * len(op.results))


def _has_one_reader(value: Value) -> bool:
    readers = {
        user
        for user in value.uses
        for index, operand in enumerate(user.operands)
        if operand is value and not reads_only_shape(user, index)
    }
    return len(readers) <= 1
