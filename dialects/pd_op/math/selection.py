"""Elementwise ops that pick one of their operands: extremes, clipping and `where`."""

from typing import Any

import numpy as np

from irtool.dialects import pd
from irtool.dialects.pd_op.support.blocks import selected
from irtool.dialects.pd_op.support.elementwise import binary
from irtool.dialects.pd_op.support.formulas import (
    as_number,
    as_scalar,
    negated,
    rebroadcast,
    unbroadcast,
)
from irtool.dialects.pd_op.support.formulas import cast as cast_to
from irtool.ir import (
    ANY,
    BOOL,
    FLOAT,
    NUMERIC,
    Array,
    DType,
    Number,
    OpDef,
    Shape,
    Value,
    composite,
    derived_gradient,
    double_gradient,
    formula,
    given,
    gradient,
    in_place,
    index,
    jvp_rule,
    mask,
    primitive,
    real,
    require,
    sample,
    scratch,
    vjp_rule,
)
from irtool.ir.analysis.flops import FLOP_RULES, one_for_each
from irtool.ir.core import sizes as algebra
from irtool.ir.ops.size_rules import ELEMENT_RULES


def _share_ties(g: Value, x: Value, y: Value, wins: Value, loses: Value) -> tuple[Value, Value]:
    half = g * 0.5 if g.type.differentiable else pd.divide(g, 2)
    tied = pd.where(pd.equal(x, y), half, 0)
    return pd.where(wins, g, tied), pd.where(loses, g, tied)


def _route(g: Value, to_first: Value) -> tuple[Value, Value]:
    return pd.where(to_first, g, 0), pd.where(to_first, 0, g)


binary(
    "maximum",
    np.maximum,
    lambda g, x, y: _share_ties(g, x, y, x > y, x < y),
    exact=True,
    commutative=True,
)
binary(
    "minimum",
    np.minimum,
    lambda g, x, y: _share_ties(g, x, y, x < y, x > y),
    exact=True,
    commutative=True,
)
binary("fmax", np.fmax, lambda g, x, y: _route(g, (x >= y) | pd.isnan(y)), exact=True)
binary("fmin", np.fmin, lambda g, x, y: _route(g, (x <= y) | pd.isnan(y)), exact=True)


@formula(pd.minimum)
def _minimum_formula(x: Value, y: Value) -> Value:
    if x.dtype in FLOAT:
        return negated(pd.maximum(negated(x), negated(y)))
    return pd.where(x < y, x, y)


formula(pd.fmax)(lambda x, y: pd.where((x >= y) | pd.isnan(y), x, y))
formula(pd.fmin)(lambda x, y: pd.where((x <= y) | pd.isnan(y), x, y))


@primitive(
    like="x",
    dtypes={"x": NUMERIC},
    elementwise=True,
    exact=True,
    inplace=True,
    samples=[
        sample(real(2, 3), -1.0, 0.5),
        sample(real(4), given([-0.7]), given([0.6])),
        sample(index(4, below=9), 2, 3e38),
    ],
)
def clip(x: Array, min: Number, max: Number) -> Any:
    """x, held between two bounds."""
    require(not min > max, f"the lower bound {min} is above the upper bound {max}")
    if x.dtype.kind != "f":
        limits = np.iinfo(x.dtype)
        min, max = (int(sorted([limits.min, bound, limits.max])[1]) for bound in (min, max))
    return np.clip(x, x.dtype.type(min), x.dtype.type(max), out=scratch(x))


@formula(clip)
def _clip_formula(x: Value, min: Value, max: Value) -> Value:
    def held(x: Value, bound: Value, beyond: OpDef) -> Value:
        """Integers are compared in a dtype that also holds a bound which is out of their range."""
        wide = DType.float64 if bound.dtype in FLOAT else DType.int64
        common = x.dtype if x.dtype in FLOAT else wide
        outside = beyond(cast_to(x, common), as_scalar(bound, common))
        return pd.where(outside, as_scalar(bound, x.dtype), x)

    return held(held(x, min, pd.less_than), max, pd.greater_than)


@vjp_rule(clip, "min max")
def _clip_bounds_gradient(x: Value, min: Value, max: Value, out_grad: Value) -> tuple[Value, Value]:
    below, above = x < as_scalar(min, x.dtype), x > as_scalar(max, x.dtype)
    to_min, to_max = pd.where(below, out_grad, 0), pd.where(above, out_grad, 0)
    return as_number(to_min, min), as_number(to_max, max)


@gradient(clip, "x")
def _clip_gradient(x: Value, out_grad: Value, min: Value, max: Value) -> Value:
    return pd.where((x >= as_scalar(min, x.dtype)) & (x <= as_scalar(max, x.dtype)), out_grad, 0)


double_gradient(pd.clip, "x grad_x_grad min max -> grad_out")


@primitive(
    like="x y condition",
    elementwise=True,
    exact=True,
    linear="x y",
    dtypes={"x y": ANY, "condition": BOOL},
    samples=[sample(mask(2, 3), real(2, 3), real(2, 3)), sample(mask(2, 1), real(3), real())],
)
def where(condition: Array, x: Array, y: Array) -> Array:
    """x where the condition holds, and y elsewhere."""
    return selected(condition, x, y)


in_place(where, {"out": "x"})


@gradient(where, "x y")
def _where_gradient(condition: Value, x: Shape, y: Shape, out_grad: Value) -> tuple[Value, Value]:
    dx, dy = pd.where(condition, out_grad, 0), pd.where(condition, 0, out_grad)
    return unbroadcast(dx, x, y, condition), unbroadcast(dy, y, x, condition)


@jvp_rule(where)
def _where_tangent(
    condition: Value,
    x: Value,
    y: Value,
    out: Value,
    x_tangent: Value | None,
    y_tangent: Value | None,
) -> Value:
    chosen = pd.where(
        condition, 0 if x_tangent is None else x_tangent, 0 if y_tangent is None else y_tangent
    )
    return rebroadcast(chosen, y if x_tangent is None else x, out, x, y)


double_gradient(where, "condition grad_x_grad grad_y_grad -> grad_out")


@composite(
    like="x mask",
    dtypes={"mask": BOOL},
    inplace=True,
    samples=[sample(real(2, 3), mask(3), real()), sample(real(3), mask(2, 3), real(1))],
)
def masked_fill(x: Value, mask: Value, value: Value) -> Value:
    """x, with `value` where the mask holds."""
    single = value.type.static and value.tensor.size == 1
    return pd.where(mask, as_scalar(value, x.dtype) if single else cast_to(value, x.dtype), x)


derived_gradient(masked_fill, "x mask value out_grad -> x value", shape_only="x value")


ELEMENT_RULES.define(pd.maximum)(lambda x, y: np.frompyfunc(algebra.maximum, 2, 1)(x, y))
ELEMENT_RULES.define(pd.minimum)(lambda x, y: np.frompyfunc(algebra.minimum, 2, 1)(x, y))


FLOP_RULES.define(where)(one_for_each("out"))
