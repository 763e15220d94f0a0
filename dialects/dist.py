"""The dist_op dialect. A tensor on a mesh means its global value, so these change only types."""

from irtool.ir import (
    Array,
    Operation,
    TensorType,
    Type,
    Value,
    jvp_rule,
    primitive,
    require,
    variant,
    vjp_rule,
)
from irtool.ir.core.opdef import current_builder
from irtool.ir.core.types import Placement
from irtool.ir.ops.tables import CONTEXT_TYPE_RULES

_DECLARED = {"samples": "its result type is declared; the tests of mesh programs cover it"}


@primitive(name="dist_op.shard_tensor", like="x", moves=True, lacks=_DECLARED)
def shard_tensor(x: Array) -> Array:
    """Put a plain tensor on a mesh."""
    return x


reshard = variant(shard_tensor, "dist_op.reshard", doc="Give a tensor on a mesh another placement.")


@CONTEXT_TYPE_RULES.define(shard_tensor, reshard)
def _global_type(op: Operation) -> list[Type]:
    require(
        op.result.tensor.placement, f"its result is {op.result.type}, but must be a pd_dist.tensor"
    )
    return [value.type.plain for value in op.operands if value is not None]


def place(x: Value, placement: Placement | None) -> Value:
    """`x` with a placement. With none it stays as it is, since no op takes a value off its mesh."""
    if placement is None:
        return x
    definition = reshard if x.tensor.placement else shard_tensor
    placed = TensorType(x.tensor.dims, x.dtype, placement)
    return current_builder().create(definition, [x], {}, types=[placed]).result


for _op in (shard_tensor, reshard):
    vjp_rule(_op, "x")(lambda x, out_grad: place(out_grad, x.tensor.placement))
    jvp_rule(_op)(lambda out, x_tangent: place(x_tangent, out.tensor.placement))
