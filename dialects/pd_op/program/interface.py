"""Inputs and outputs, and the ops that pass a tensor on unchanged."""

from collections.abc import Iterator
from typing import Annotated

from irtool.dialects import pd
from irtool.dialects.builtin import BOUNDARY, as_declared
from irtool.dialects.pd_op.support.formulas import detach, zero_with_slope
from irtool.ir import (
    ANYWHERE,
    Array,
    Dims,
    DType,
    IntArray,
    Object,
    Operation,
    Place,
    Shape,
    TensorType,
    Type,
    Value,
    Values,
    composite,
    formula,
    in_place,
    jvp_rule,
    primitive,
    real,
    sample,
    shape_rule,
    variant,
    vjp_rule,
)
from irtool.ir.autodiff.tables import FLOW_RULES
from irtool.ir.core.basis import basis
from irtool.ir.core.signature import Role
from irtool.ir.core.traits import Detaches, Input, Output
from irtool.ir.core.types import compatible
from irtool.ir.ops.tables import CONTEXT_TYPE_RULES


@primitive(traits=[Input("name")], effects=True, lacks=BOUNDARY)
def data(
    *, name: str, shape: IntArray | None = None, dtype: DType, place: Place = ANYWHERE
) -> None:
    """An input."""


@shape_rule(data)
def _data_type(*, name: str, shape: Dims | None, dtype: DType) -> Type:
    """Paddle gives a seed the shape of its result, with what it has misprinted there for want of a
    size.
    """
    if shape and -1 in shape and name.endswith("@GRAD"):
        # A 0 comes from computing with -1; an absurd size, from reading past the end of a shape of
        # unknown rank.
        shape = None if max(shape) >= 1 << 40 else tuple(size or -1 for size in shape)
    return TensorType(shape, dtype)


@primitive(traits=[Input("name")], effects=True, lacks=BOUNDARY)
def feed(*, name: str, col: int | None = None) -> None:
    """An input of a program that was translated from Paddle's older format."""


CONTEXT_TYPE_RULES.define(feed)(as_declared)


@formula(feed)
def _feed_formula(*, name: str, op: Operation) -> Value:
    return basis().input(name, op.result.type, op.attributes.get("stop_gradient") == (True,))


@primitive(like="x", traits=[Output("name")], effects=True, lacks=BOUNDARY)
def fetch(x: Object, *, name: str, col: int = 0) -> None:
    """An output: the data that its operand holds at this point."""


@primitive(
    like="x", linear="x", moves=True, elementwise=True, inplace=True, samples=[sample(real(2, 3))]
)
def assign(x: Array) -> Array:
    """A copy."""
    return x


formula(assign)(lambda x: pd.cast(x, dtype=x.dtype))


@composite(like="x", samples=[sample(real(2, 3), dst_place_type=0)])
def shadow_feed(x: Value, *, dst_place_type: int | None = None) -> Value:
    """A copy to the device where the program runs."""
    return pd.assign(x)


@composite(like="x", samples=[sample(real(2, 3), dst_layout=0)])
def onednn_to_paddle_layout(x: Value, *, dst_layout: int) -> Value:
    """A copy out of oneDNN's memory layout."""
    return pd.assign(x)


@composite(like="x", linear="x", samples=[sample(real(2), [real(1)])])
def depend(x: Value, dep: Annotated[Values, Role.UNUSED]) -> Value:
    """A copy of x. Paddle's executor makes it only when `dep` has been computed."""
    return pd.assign(x)


@composite(linear="x", samples=[sample([real(2), real(1)], dst_place_type=0)])
def shadow_feed_tensors(x: Values, *, dst_place_type: int) -> list[Value]:
    """Copies to the device where the program runs."""
    return [pd.assign(part) for part in x]


for _name in ("memcpy", "memcpy_d2h", "memcpy_h2d"):
    variant(shadow_feed, _name, doc="A copy between devices.")


@composite(
    name="assign_out_",
    like="x",
    aliases={"out": "output"},
    reshapes=True,
    samples=[sample(real(2, 3), real(2, 3))],
)
def assign_out(x: Value, output: Shape) -> Value:
    """Overwrite `output` with a copy of `x`, whatever its shape."""
    return pd.assign(x)


def detaches(op: Operation) -> bool:
    return op.attributes.get("stop_gradient") == (True,)


@primitive(
    like="x",
    linear="x",
    moves=True,
    elementwise=True,
    traits=[Detaches()],
    samples=[sample(real(2, 3))],
)
def share_data(x: Array) -> Array:
    """The same data. With `stop_gradient:[true]` this is `detach`: no gradient passes."""
    return x


in_place(share_data, writes=0, doc="Another name for the same tensor; see `pd_op.share_data`.")


@FLOW_RULES.define(share_data)
def _unless_detached(op: Operation) -> Iterator[tuple[object, object]]:
    if not detaches(op):
        yield op.operands[0], op.result


def with_data(name: Value, data: Value) -> Value:
    """A name after a write through a detached one: it has the new data, and its old gradient."""
    if not data.type.differentiable:
        return data
    is_cut = name.op and name.op.definition is share_data and detaches(name.op)
    if is_cut or not compatible(name.type, data.type):
        return detach(data)
    return detach(data) + zero_with_slope(name)


def _pass_on(out_grad: Value) -> Value:
    return out_grad


jvp_rule(fetch)(lambda x_tangent: x_tangent)
for _op in (fetch, assign, share_data):
    vjp_rule(_op, "x")(_pass_on)
