"""Building the replays that a schedule asks for."""

from collections.abc import Container, Sequence

from irtool.dialects import pd
from irtool.dialects.replay import barrier
from irtool.ir import Builder, Operation, TensorType, Value
from irtool.ir.autodiff.reverse import vjp
from irtool.ir.core.opdef import current_builder
from irtool.ir.core.program import input_name
from irtool.passes.memory.amounts import is_negligible
from irtool.passes.memory.schedule import Replays, data_read


def separate_masks(forward: Sequence[Operation]) -> None:
    """Let a dropout only draw its mask. Other ops apply that, and they can be replayed."""
    for op in forward:
        if op.definition is pd.dropout and op.has_effects and all(op.wanted):
            with Builder.after(op):
                masked = vjp(op, [op.operands[0], None], [0], named=False)[0]  # its own adjoint
            assert masked is not None
            op.result.replace_uses(masked)


def build_replays(backward: Sequence[Operation], replays: Replays) -> None:
    """Each op of the backward pass then reads the latest copy of a forward value."""
    latest: dict[Value, Value] = {}
    own = set(backward)
    cotangent = None
    for op in backward:
        if (read := _cotangent_read(op, own)) is not None:
            cotangent = read
        with Builder.before(op):
            _replay(replays.get(op, ()), latest, cotangent)
        copies = {x: latest[x] for x in data_read(op) if x in latest}
        for inner in op.walk():
            inner.remap_operands(copies)


def _cotangent_read(op: Operation, backward: Container[Operation | None]) -> Value | None:
    """A value that tells how far the backward pass has come."""
    floats = (x for x in data_read(op) if isinstance(x.type, TensorType) and x.type.differentiable)
    return next((x for x in floats if x.op in backward and not is_negligible(x)), None)


def _replay(ops: Sequence[Operation], latest: dict[Value, Value], after: Value | None) -> None:
    """Each copy reads a barrier or an earlier copy, so that it equals no other op."""
    fresh: dict[Value, Value] = {}
    for op in ops:
        read = data_read(op)
        tensors = [x for x in read if isinstance(x.type, TensorType) and not is_negligible(x)]
        if tensors and fresh.keys().isdisjoint(read):
            x = min(tensors, key=lambda x: input_name(x) is not None)  # a back end may copy it
            fresh[x] = barrier(latest.get(x, x), after)
        mapping = {x: fresh.get(x, latest.get(x, x)) for x in read}
        copy = current_builder().insert(op.clone(mapping))
        for inner in copy.walk():
            for value in inner.defined_values:
                value.name = None
        copies = {y: new for y, new in zip(op.results, copy.results) if not is_negligible(y)}
        fresh |= copies
        latest |= copies
