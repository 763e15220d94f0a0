"""Restating the ranks' collective ops in the three that Paddle can run on the CPU.

Those are `all_reduce`, `all_gather` and `broadcast`. A transfer becomes a broadcast on a ring of
its two ranks. Since a real process that waits in vain only hangs, the ranks' sequences of
collective ops are first rehearsed here, with no data.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from irtool.dialects import pd
from irtool.dialects.pd_op.collective.communicator import communicator, is_collective
from irtool.dialects.pd_op.collective.point_to_point import transferred
from irtool.dialects.pd_op.collective.rings import (
    REDUCTIONS,
    all_to_all_by_gathering,
    part,
    require_ring_size,
    ring_position,
    stacked,
)
from irtool.dialects.pd_op.support.formulas import as_size, cast
from irtool.ir import HALF, INDEX, Builder, DType, IRError, OpDef, Operation, Value, require
from irtool.ir.core.opdef import Function
from irtool.ir.core.program import Program
from irtool.ir.core.types import COMPLEX, compatible
from irtool.passes.distributed.layout import Group
from irtool.passes.transforms.decompose import next_expansion, replace_by
from irtool.passes.transforms.functionalize import remove_writes
from irtool.tools.backends.ranks.ranks import Ranks, Rings
from irtool.tools.backends.ranks.simulation import World, peer_of

_TRANSFERS = (pd.send_v2, pd.recv_v2)
_RESTATED = (
    *(pd.all_reduce, pd.all_gather, pd.broadcast, pd.reduce_scatter, pd.all_to_all, ring_position),
    *_TRANSFERS,
)
_SAME_VALUES: dict[OpDef, Function] = {
    pd.c_identity: lambda x: pd.assign(x),
    pd.mp_allreduce_sum: lambda x, *, ring_id: pd.all_reduce(x, ring_id=ring_id),
}
"""These have other gradients, which no longer matter here."""


def restated(ranks: Ranks) -> tuple[dict[int, Program], list[Group]]:
    """Each rank's program for Paddle, and the ranks of the rings that those use, by `ring_id`."""
    programs = {rank: _expanded(program) for rank, program in ranks.programs.items()}
    calls = {rank: list(filter(is_collective, p.walk())) for rank, p in programs.items()}
    if not any(op.parent for ops in calls.values() for op in ops):
        World[None](ranks.rings).run({rank: partial(_rehearse, calls[rank]) for rank in calls})
    numbers = dict.fromkeys(_ring_in_regions(ranks, calls), 0)

    def number(members: Group) -> int:
        return numbers.setdefault(members, len(numbers))

    for rank, ops in calls.items():
        for op in ops:
            with Builder.before(op):
                try:
                    results = _restate(op, rank, ranks.rings[rank], number)
                except IRError as error:
                    raise op.blame(error) from error.__cause__
            op.replace(results)
    return programs, list(numbers)


def depends_on_data(ranks: Ranks) -> bool:
    """Can the inputs decide which collective ops run, or on what shapes?

    A rehearsal cannot check those.
    """
    ops = (op for program in ranks.programs.values() for op in program.walk() if is_collective(op))
    return any(
        op.parent or not all(value is None or value.type.static for value in op.operands)
        for op in ops
    )


def _ring_in_regions(ranks: Ranks, calls: dict[int, list[Operation]]) -> list[Group]:
    """At most one, which must become ring 0; see `ring_steps`."""
    found: list[Group] = []
    for rank, ops in calls.items():
        for op in ops:
            if op.parent and (members := _members(op, rank, ranks.rings[rank])) not in found:
                if found:
                    raise op.error("on the CPU, Paddle can use only one ring in loops and branches")
                found.append(members)
    return found


def _members(op: Operation, rank: int, rings: Rings) -> Group:
    if op.definition in _TRANSFERS:
        return tuple(sorted((rank, peer_of(op, rank, rings))))
    return rings[op.params["ring_id"]]


def _expanded(program: Program) -> Program:
    """A copy with no collective ops but those that `_restate` takes."""
    program = program.clone()
    program.mark_outputs()
    if any(is_collective(op) and op.definition.aliases for op in program.walk()):
        remove_writes(program)
    pending = list(program.walk())
    while pending:
        op = pending.pop()
        is_other = op.block and is_collective(op) and op.definition not in _RESTATED
        if is_other and (body := _SAME_VALUES.get(op.definition) or next_expansion(op)):
            pending += replace_by(op, body, keep_rule=False)
    return program


class _Stub(NamedTuple):
    """What a rehearsal passes in the place of an array."""

    dtype: DType
    shape: tuple[int, ...]


def _rehearse(ops: list[Operation]) -> None:
    for op in ops:
        try:
            _rehearse_op(op)
        except IRError as error:
            raise op.blame(error) from error.__cause__


def _rehearse_op(op: Operation) -> None:
    if op.definition is ring_position:
        return
    type, ranks = transferred(op).tensor, communicator()
    stub: Any = _Stub(type.dtype, type.shape)
    if op.definition is pd.send_v2:
        ranks.send(op, stub)
    elif op.definition is pd.recv_v2:
        sent: Any = ranks.receive(op)
        theirs = type.like(sent.shape).astype(sent.dtype)
        require(compatible(theirs, type), f"it expects {type}, but its peer sends {theirs}")
    else:
        if "nranks" in op.params:
            require_ring_size(op.params["ring_id"], op.params["nranks"])
        details = [
            f" ({key} {op.params[key]})" for key in op.params.keys() & {"reduce_type", "root"}
        ]
        ranks.exchange(op, op.name.removeprefix("pd_op.") + "".join(details), stub)


def _restate(op: Operation, rank: int, rings: Rings, number: Callable[[Group], int]) -> list[Value]:
    members = _members(op, rank, rings)
    position, count = members.index(rank), len(members)
    if op.definition is ring_position:
        return [as_size(position), as_size(count)]
    x = transferred(op)
    if op.definition in _TRANSFERS:
        if op.definition is pd.send_v2:
            _broadcast(x, number(members), position)
            return []
        require(x.type.static, "on the CPU, Paddle can receive only tensors of known sizes")
        room = pd.full(shape=x.shape, value=0, dtype=x.dtype)
        return [_broadcast(room, number(members), 1 - position)]
    if 0 in x.shape:  # Paddle's kernels abort on these
        return [pd.full(shape=op.result.shape, value=0, dtype=x.dtype)]
    ring = number(members)
    if op.definition is pd.all_reduce:
        return [_all_reduce(x, ring, REDUCTIONS[op.params["reduce_type"]], count)]
    if op.definition is pd.reduce_scatter:
        return [part(_all_reduce(x, ring, "sum", count), 0, position, count)]
    if op.definition is pd.broadcast:
        root = op.params["root"]
        require(0 <= root < count, f"root is {root}, but the ring has {count} ranks")
        return [_broadcast(x, ring, root)]
    if op.definition is pd.all_to_all:
        return [_as_reals(x, lambda reals: all_to_all_by_gathering(reals, ring, position, count))]
    rows = x if x.ndim else pd.reshape(x, [1])
    return [_as_reals(rows, partial(pd.all_gather, ring_id=ring, nranks=count))]


def _widened(x: Value) -> Value:
    """In a dtype that gloo takes."""
    if x.dtype in HALF:
        return cast(x, DType.float32)
    return x if x.type.differentiable or x.dtype in INDEX else cast(x, DType.int32)


def _as_reals(x: Value, apply: Callable[[Value], Value]) -> Value:
    if x.dtype in COMPLEX:
        return pd.as_complex(apply(pd.as_real(x)))
    return cast(apply(_widened(x)), x.dtype)


def _broadcast(x: Value, ring: int, root: int) -> Value:
    return x if 0 in x.shape else _as_reals(x, partial(pd.broadcast, ring_id=ring, root=root))


def _all_reduce(x: Value, ring: int, reduction: str, count: int) -> Value:
    """Gloo's max and min may drop a NaN, so of floats it only takes sums."""
    if reduction == "avg":
        total = _all_reduce(x, ring, "sum", count)
        return total / count if x.type.differentiable else pd.trunc_divide(total, count)
    if reduction in ("any", "all"):
        x, dtype = cast(x, DType.bool), x.dtype
        return cast(_all_reduce(x, ring, "max" if reduction == "any" else "min", count), dtype)
    if reduction == "sum" or not x.type.differentiable:
        reduce_type = REDUCTIONS.index(reduction)
        return _as_reals(x, partial(pd.all_reduce, ring_id=ring, reduce_type=reduce_type))
    terms = _as_reals(x, lambda reals: stacked(reals, ring, 0, count))
    return cast(getattr(pd, reduction)(_widened(terms), [0]), x.dtype)
