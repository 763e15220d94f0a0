"""Sending a tensor from one rank to another. Both wait until it has passed.

A derivative of a program sends a cotangent back, or a tangent along, for each float tensor that the
program sends. It does so even if that is zero, because the peer cannot know.
"""

from collections.abc import Iterator
from typing import Any

from irtool.dialects.pd_op.collective.communicator import NEEDS_RANKS, communicator
from irtool.ir import (
    Array,
    DType,
    Int32s,
    Operation,
    TensorType,
    Type,
    Value,
    primitive,
    require,
    shape_rule,
)
from irtool.ir.autodiff.activity import OUTSIDE
from irtool.ir.autodiff.tables import BACKWARD_HOOKS, FLOW_RULES, FORWARD_HOOKS
from irtool.ir.core.types import sizes_fit


@primitive(results="", effects=True, lacks=NEEDS_RANKS)
def send_v2(
    x: Array,
    *,
    ring_id: int = 0,
    peer: int,
    use_calc_stream: bool = True,
    dynamic_shape: bool = False,
    op: Operation,
) -> None:
    """Send a tensor to the rank at position `peer`."""
    communicator().send(op, x)


@shape_rule(send_v2)
def _send_types() -> tuple[Type, ...]:
    return ()


@primitive(effects=True, lacks=NEEDS_RANKS)
def recv_v2(
    *,
    out_shape: Int32s,
    dtype: DType,
    peer: int,
    ring_id: int = 0,
    use_calc_stream: bool = True,
    dynamic_shape: bool = False,
    op: Operation,
) -> Array:
    """The tensor that the rank at position `peer` sends."""
    x = communicator().receive(op)
    fits = x.dtype == dtype.numpy and sizes_fit(x.shape, op.result.tensor.dims)
    require(fits, f"it expects {op.result.type}, but its peer sends {x.dtype}{list(x.shape)}")
    return x.copy()


@shape_rule(recv_v2)
def _recv_type(*, out_shape: Int32s, dtype: DType) -> Type:
    return TensorType(out_shape, dtype)


def send(x: Value, ring_id: int, peer: int) -> None:
    send_v2.all(x, ring_id=ring_id, peer=peer, dynamic_shape=not x.type.static)


def receive(type: TensorType, ring_id: int, peer: int) -> Value:
    shape, dynamic = type.shape, not type.static
    return recv_v2(
        out_shape=shape, dtype=type.dtype, ring_id=ring_id, peer=peer, dynamic_shape=dynamic
    )


def transferred(op: Operation) -> Value:
    """The tensor that a `send_v2` sends, or that a `recv_v2` receives."""
    value = (*op.operands, *op.results)[0]
    assert value is not None
    return value


def _route(op: Operation) -> tuple[int, int]:
    return op.params["ring_id"], op.params["peer"]


@FLOW_RULES.define(send_v2, recv_v2)
def _transfer_flows(op: Operation) -> Iterator[tuple[object, object]]:
    value = transferred(op)
    if value.type.differentiable:
        yield from ((OUTSIDE, op), (op, OUTSIDE))
        yield (op, value) if op.results else (value, op)


@BACKWARD_HOOKS.define(send_v2)
def _send_backward(op: Operation, backprop: Any) -> None:
    x = transferred(op)
    backprop.add(x, receive(x.tensor, *_route(op)))


@BACKWARD_HOOKS.define(recv_v2)
def _recv_backward(op: Operation, backprop: Any) -> None:
    send(backprop.dense(op.result), *_route(op))


@FORWARD_HOOKS.define(send_v2)
def _send_forward(op: Operation, pushforward: Any) -> None:
    send(pushforward.dense(transferred(op)), *_route(op))


@FORWARD_HOOKS.define(recv_v2)
def _recv_forward(op: Operation, pushforward: Any) -> None:
    pushforward.tangents[op.result] = receive(op.result.tensor, *_route(op))
