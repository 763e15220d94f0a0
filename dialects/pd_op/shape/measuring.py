"""A tensor's sizes as a tensor."""

import math

import numpy as np

from irtool.dialects import pd
from irtool.dialects.pd_op.shape.creation import numbers
from irtool.dialects.pd_op.support.formulas import as_size, count
from irtool.ir import (
    Array,
    ArrayShape,
    DType,
    Operation,
    Shape,
    TensorType,
    Value,
    composite,
    formula,
    primitive,
    real,
    sample,
    variant,
)
from irtool.ir.ops.constants import UNKNOWN
from irtool.ir.ops.size_rules import ELEMENT_RULES, size_rule
from irtool.ir.ops.tables import CONTENT_RULES


@primitive(moves=True, samples=[sample(real(2, 3)), sample(real())])
def shape64(input: ArrayShape) -> Array:
    """The sizes of a tensor, as int64."""
    return np.array(input.shape, np.int64)


shape32 = variant(shape64, "shape", doc="The sizes of a tensor, as int32.")


def _shape_type(input: TensorType, dtype: DType) -> TensorType:
    return TensorType([-1 if input.dims is None else input.ndim], dtype)


size_rule(shape64)(lambda input: _shape_type(input, DType.int64))
size_rule(shape32)(lambda input: _shape_type(input, DType.int32))


@CONTENT_RULES.define(shape64, shape32)
def _static_sizes(op: Operation) -> list[Array]:
    source = op.operands[0]
    if source is None or not isinstance(source.type, TensorType) or source.type.dims is None:
        return []
    return [numbers([UNKNOWN if n == -1 else n for n in source.shape], op.result.dtype)]


@primitive(moves=True, samples=[sample(real(2, 3))])
def numel(x: ArrayShape) -> Array:
    """The number of elements."""
    return np.array(x.size, np.int64)


size_rule(numel)(lambda: TensorType([], DType.int64))


formula(shape32)(lambda input: pd.cast(shape64(input), dtype=DType.int32))


@formula(numel)
def _numel_formula(x: Value) -> Value:
    return pd.prod(shape64(x)) if x.tensor.dims is None else as_size(count(x, range(x.ndim)))


@composite(samples=[sample(real(2)), sample(real(2, 0))])
def is_empty(x: Shape) -> Value:
    """Does x have no elements?"""
    return pd.equal(pd.numel(x), 0)


ELEMENT_RULES.define(shape64, shape32)(lambda input: input)
ELEMENT_RULES.define(numel)(lambda x: math.prod(x))
