"""Paddle 2 starts a variable that has no value yet as one large number, whatever its type."""

from irtool.ir.core.attributes import BOOKKEEPING, CPU, Attribute
from irtool.ir.core.graph import Operation
from irtool.ir.core.types import TensorType
from irtool.ir.ops.registry import lookup

CONSTANTS = ("pd_op.assign_value", "pd_op.full")
_NO_VALUE = (1e27, 2e27)  # it is 1.77113e27, to as many digits as the file has


def holds_no_value(op: Operation) -> bool:
    values = op.attributes.get("values", (op.attributes.get("value"),))
    if op.name not in CONSTANTS or not isinstance(values, tuple) or len(values) != 1:
        return False
    return isinstance(values[0], float) and _NO_VALUE[0] <= values[0] <= _NO_VALUE[1]


def zeros_attributes(type: TensorType) -> dict[str, Attribute]:
    """Those of a `full` that fits the type."""
    shape = tuple(1 if size < 0 else size for size in type.shape)
    return {"shape": shape, "value": 0, "dtype": type.dtype, "place": CPU}


def retype_placeholder(op: Operation) -> None:
    """One that the file types as its variable becomes zeros of that type."""
    type = op.results[0].type if op.results else None
    if not isinstance(type, TensorType) or type.dims is None or not holds_no_value(op):
        return
    if op.attributes.get("dtype") is not type.dtype:
        flags = {key: value for key, value in op.attributes.items() if key in BOOKKEEPING}
        op.attributes = flags | zeros_attributes(type)
        op.redefine(lookup("pd_op.full"))
