"""What the compact syntax leaves out. Its reader and its printer share these rules."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from irtool.ir.core.attributes import Attribute, format_attribute, to_attribute, to_float32
from irtool.ir.core.graph import Operation, Value
from irtool.ir.core.opdef import OpDef
from irtool.ir.core.program import STOP_GRADIENT
from irtool.ir.core.signature import REQUIRED, Form
from irtool.ir.core.traits import Detaches, Loop, UsesStack
from irtool.ir.core.types import COMPLEX, FLOAT, DType, TensorType, Type

Number = bool | int | float


def default_attributes(
    definition: OpDef, types: Sequence[Type], position: int
) -> dict[str, Attribute]:
    """An input's shape and dtype are those of its type, and an output's column is its position."""
    defaults = {
        spec.name: to_attribute(spec.default)
        for spec in definition.attributes
        if spec.default is not REQUIRED and spec.default is not None
    }
    if definition.name == "pd_op.data" and types and isinstance(type := types[0], TensorType):
        defaults["dtype"] = type.dtype
        if type.dims is not None:
            defaults["shape"] = type.dims
    if definition.name == "pd_op.fetch":
        defaults["col"] = position
    return defaults


def default_flags(
    op: Operation, flag_of: Callable[[Value], bool | None]
) -> tuple[bool, ...] | None:
    """The `stop_gradient` that Paddle would propagate to the results. It never cuts a gradient."""
    definition = op.definition
    if not op.results or definition.has(Loop) or definition.has(UsesStack):
        return None
    propagates = not (definition.input_name or definition.has(Detaches) or op.regions)
    sources = [v for v in op.operands if v is not None and v.type.differentiable]
    stopped = propagates and all(map(flag_of, sources))
    return tuple([stopped or not result.type.differentiable for result in op.results])


def argument_attributes(type: Type) -> dict[str, Attribute]:
    return {STOP_GRADIENT: not type.differentiable}


def literal_dtype(number: Number, form: Form, siblings: Sequence[Value]) -> DType | None:
    """The dtype of a literal that has no suffix, or None if nothing tells it.

    `siblings` are the values that come with it, in the same call or list.
    """
    if isinstance(number, bool):
        return DType.bool
    if form is Form.INTS:
        return DType.int64
    if form in (Form.INT, Form.NUMBER):
        if isinstance(number, int):
            return DType.int32 if abs(number) < 2**31 else DType.int64
        return DType.float32 if to_float32(number) == number else DType.float64
    dtypes = [value.type.dtype for value in siblings if isinstance(value.type, TensorType)]
    inexact = [dtype for dtype in dtypes if dtype in FLOAT or dtype in COMPLEX]
    others = [dtype for dtype in dtypes if dtype is not DType.bool]
    return next(iter(inexact or others), None)


def literal_shape(form: Form) -> tuple[int, ...]:
    """Paddle holds an axis or a factor in a tensor of one element."""
    return (1,) if form in (Form.INT, Form.NUMBER) else ()


def literal_text(number: Number) -> str:
    text = format_attribute(number)
    return f"{text}.0" if isinstance(number, float) and text.lstrip("-").isdigit() else text


def overflows(number: Number, dtype: DType) -> bool:
    """Is it finite, but not in this float or complex dtype?"""
    with np.errstate(all="ignore"):
        return math.isfinite(number) and not np.isfinite(np.float64(number).astype(dtype.numpy))
