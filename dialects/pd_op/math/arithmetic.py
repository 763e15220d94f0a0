"""Arithmetic on broadcast operands, scaling and casts."""

from functools import reduce
from typing import Any

import numpy as np

from irtool.dialects import pd
from irtool.dialects.pd_op.support.elementwise import BY_X, POSITIVE, binary, unary, zero_derivative
from irtool.dialects.pd_op.support.formulas import as_number, as_scalar, detach, negated, scalar
from irtool.dialects.pd_op.support.formulas import cast as cast_to
from irtool.dialects.pd_op.support.magnitudes import hypot
from irtool.ir import (
    BOOL,
    FLOAT,
    INDEX,
    INTEGER,
    NUMERIC,
    REAL,
    Array,
    DType,
    Float32,
    Number,
    Shape,
    Shapes,
    TensorType,
    Type,
    Value,
    Values,
    broadcast,
    composite,
    derived_gradient,
    formula,
    given,
    in_place,
    index,
    mask,
    positive,
    primitive,
    real,
    require,
    sample,
    scratch,
    shape_rule,
    unify,
    vjp_rule,
)
from irtool.ir.analysis.flops import FLOP_RULES, no_arithmetic, one_for_each
from irtool.ir.core.types import COMPLEX
from irtool.ir.interpreter.ufuncs import FLOATS_AND_INDICES, Stage, is_ufunc, ufunc_stages
from irtool.ir.ops.precision import widened
from irtool.ir.ops.size_rules import ELEMENT_RULES, size_rule

_LARGEST_FLOAT8 = {DType.float8_e4m3fn: 448.0, DType.float8_e5m2: 57344.0}
_SUM_LIKE = "y grad_out grad_x_grad grad_y_grad -> grad_out"
_WITH_BOOL = {"x y": REAL | COMPLEX}
_WITH_COMPLEX = {"x y": NUMERIC | COMPLEX}

# These three need no widening: each derivative is one op, and so is rounded once.
binary(
    "add",
    np.add,
    lambda g: (g, g),
    second=_SUM_LIKE,
    legacy_axis=True,
    commutative=True,
    inplace=True,
    dtypes=_WITH_BOOL,
    widen=False,
)
binary(
    "subtract",
    np.subtract,
    lambda g: (g, -g),
    second=_SUM_LIKE,
    legacy_axis=True,
    inplace=True,
    dtypes=_WITH_COMPLEX,
    widen=False,
)
binary(
    "multiply",
    np.multiply,
    lambda g, x, y: (g * y, g * x),
    second="x y grad_out grad_x_grad grad_y_grad -> x y grad_out",
    legacy_axis=True,
    commutative=True,
    inplace=True,
    dtypes=_WITH_BOOL,
    widen=False,
)


def _require_divisor(y: Array) -> None:
    require(y.dtype.kind in "fc" or y.all(), "an integer is divided by zero")


def _divide(x: Array, y: Array) -> Any:
    """x / y. Integers round towards zero."""
    if x.dtype.kind in "fc":
        return np.divide(x, y, out=scratch(x, y))
    _require_divisor(y)
    return x & y if x.dtype == bool else (x - np.fmod(x, y)) // y


def _floor_divide(x: Array, y: Array) -> Any:
    """x / y, rounded down."""
    _require_divisor(y)
    return np.floor_divide(x, y)


def _remainder(x: Array, y: Array) -> Any:
    """What `floor_divide` leaves; it has the sign of y. A complex quotient is rounded instead."""
    _require_divisor(y)
    return x - y * np.round(x / y) if x.dtype.kind == "c" else np.remainder(x, y)


def _remainder_derivative(g: Value, x: Value, y: Value) -> tuple[Value, Value]:
    quotient = pd.round(x / y) if x.dtype in COMPLEX else x // y
    return g, -(g * quotient)


binary(
    "divide",
    _divide,
    lambda g, y, out: (g / y, -(g * out) / y),
    domain=POSITIVE,
    second="y out grad_out grad_x grad_x_grad grad_y_grad -> y out grad_out",
    legacy_axis=True,
    dtypes=_WITH_BOOL,
    inplace=True,
)
is_ufunc(pd.divide, np.divide)
zero_derivative(binary("floor_divide", _floor_divide, domain=POSITIVE, inplace=True))
binary(
    "remainder",
    _remainder,
    _remainder_derivative,
    domain=POSITIVE,
    dtypes=_WITH_COMPLEX,
    inplace=True,
)


@formula(pd.floor_divide)
def _floor_divide_formula(x: Value, y: Value) -> Value:
    if x.dtype not in FLOAT:
        truncated = x / y
        rounded_up = pd.not_equal(truncated * y, x) & pd.not_equal(x < 0, y < 0)
        return truncated - cast_to(rounded_up, x.dtype)
    # The rounded quotient may reach an integer that the true one does not. The remainder is exact.
    x, y = detach(x), detach(y)
    quotient, rest = x / y, abs(x) % abs(y)
    whole = pd.round((abs(x) - rest) / abs(y))
    inexact = cast_to(rest > 0, x.dtype)
    negative = (quotient < 0) | (1 / quotient < 0)
    return pd.where(pd.equal(y, 0), quotient, pd.where(negative, negated(whole + inexact), whole))


def _atan2(x: Array, y: Array) -> Any:
    """The angle of the point (y, x). Integers give float64."""
    return np.arctan2(x, y)


def _atan2_derivative(g: Value, x: Value, y: Value) -> tuple[Value, Value]:
    radius = hypot(x, y)
    return g * (y / radius) / radius, -(g * (x / radius)) / radius


@shape_rule(binary("atan2", _atan2, _atan2_derivative, dtypes={"x y": FLOAT | INDEX}))
def _atan2_type(x: TensorType, y: TensorType) -> Type:
    return TensorType(broadcast(x.dims, y.dims), DType.float64 if x.dtype in INDEX else x.dtype)


def _power(x: Array, y: Any) -> Any:
    """x to the power y. For integers, a negative power rounds towards zero, and that of 0 is 0."""
    if x.dtype.kind in "fc":
        return np.power(x, np.asarray(y, x.dtype))
    negative = np.less(y, 0)  # then only 1 and -1 give more than 0, and only parity matters
    powers = np.power(x, np.where(negative, np.mod(y, 2), y).astype(x.dtype))
    return np.where(negative & (x != 1) & (x + 1 != 0), 0, powers)


def _power_derivative(g: Value, x: Value, y: Value) -> tuple[Value, Value]:
    # At x = 0, x^0 is constant in x, and 0^y in y.
    at_zero = pd.equal(x, 0)
    lowered = pd.where(at_zero & pd.equal(y, 0), 0, y - 1)
    return g * y * x**lowered, g * x**y * pd.log(pd.where(at_zero, 1, x))


binary("elementwise_pow", _power, _power_derivative, domain=POSITIVE, dtypes=_WITH_COMPLEX)


def _pow(x: Array, *, y: float = 1.0) -> Any:
    """x to a constant power, which is first converted to the dtype of x."""
    if y == 0.5 and x.dtype.kind == "f":  # as NumPy 2 does by itself, which differs at -inf
        return np.sqrt(x)
    return np.square(x) if y == 2 else _power(x, y if x.dtype.kind in "fc" else int(y))


def _pow_derivative(g: Value, x: Value, *, y: float) -> Value | None:
    if y == 0:
        return None
    if y == 1:
        return g
    return g * y * (x if y == 2 else x ** (y - 1))


unary(
    "pow",
    _pow,
    _pow_derivative,
    second=BY_X,
    inplace=True,
    dtypes={"x": NUMERIC | COMPLEX},
    samples=[
        sample(real(2, 3), y=3),
        sample(positive(2), y=-0.5),
        sample(given([0.0, 1.0]), y=2),
        sample(real(2), y=0),
    ],
)


@ufunc_stages(pd.pow)
def _pow_stages(*, y: float) -> list[Stage]:
    ufunc = {2: np.square, 0.5: np.sqrt}.get(y)
    return [Stage(ufunc) if ufunc else Stage(np.power, (y,))]


@formula(pd.pow)
def _pow_formula(x: Value, *, y: float) -> Value:
    if y == 2:
        return x * x
    if y == 0.5 and x.dtype in FLOAT:
        return pd.sqrt(x)
    return pd.elementwise_pow(x, scalar(int(y) if x.dtype in INTEGER else y, x.dtype))


@primitive(
    like="x",
    dtypes={"x": REAL | COMPLEX},
    inplace=True,
    elementwise=True,
    samples=[
        sample(real(2, 3), 0.5, bias=2),
        sample(real(), real(1), bias=-1, bias_after_scale=False),
        sample(index(3, below=9), 2.0, bias=1),
    ],
)
def scale(
    x: Array, scale: Number = 1.0, *, bias: float = 0.0, bias_after_scale: bool = True
) -> Any:
    """x * scale + bias, or (x + bias) * scale.

    Both numbers are first converted to the dtype of x.
    """

    def number(value: float) -> Any:
        return np.array(int(value) if x.dtype.kind in "iu" else value).astype(x.dtype)

    # Even a bias of 0 is added, since -0 + 0 is +0.
    if bias_after_scale:
        scaled = np.asarray(x if scale == 1 else np.multiply(x, number(scale), out=scratch(x)))
        return np.add(scaled, number(bias), out=scratch(scaled))
    shifted = np.asarray(np.add(x, number(bias), out=scratch(x)))
    return np.multiply(shifted, number(scale), out=shifted)


@ufunc_stages(scale, FLOATS_AND_INDICES)
def _scale_stages(scale: float, *, bias: float, bias_after_scale: bool) -> list[Stage]:
    stages = [Stage(np.multiply, (scale,)), Stage(np.add, (bias,))]
    if scale == 1:
        return stages[1:]
    return stages if bias_after_scale else stages[::-1]


@formula(scale)
def _scale_formula(x: Value, scale: Value, *, bias: float, bias_after_scale: bool) -> Value:
    wide = widened(x)
    if x.dtype in INTEGER:
        factor = cast_to(as_scalar(scale, DType.int64), x.dtype)
        shift = cast_to(scalar(int(bias), DType.int64), x.dtype)
    else:
        factor, shift = as_scalar(scale, wide.dtype), scalar(bias, wide.dtype)
    return cast_to(wide * factor + shift if bias_after_scale else (wide + shift) * factor, x.dtype)


@vjp_rule(scale, "x")
def _scale_gradient(scale: Value, out_grad: Value) -> Value:
    return pd.scale(out_grad, scale)


@vjp_rule(scale, "scale")
def _scale_factor_gradient(
    x: Value, scale: Value, out_grad: Value, *, bias: float, bias_after_scale: bool
) -> Value:
    return as_number(out_grad * (x if bias_after_scale else x + bias), scale)


@composite(
    like="x",
    inplace=True,
    samples=[sample(real(1), value=2.0), sample(index(1, below=5), value=-1.0)],
)
def increment(x: Value, *, value: Float32 = 1.0) -> Value:
    """x + value."""
    return pd.scale(x, 1.0, bias=value)


@composite(
    like="x y weight",
    dtypes={"x y weight": FLOAT},
    widen=True,
    inplace=True,
    samples=[sample(real(2, 3), real(3), real()), sample(real(3), real(1), real(2, 1))],
)
def lerp(x: Value, y: Value, weight: Value) -> Value:
    """x + weight * (y - x), measured from the nearer end so that both ends are exact."""
    span = y - x
    return pd.where(weight < 0.5, x + weight * span, y - (1 - weight) * span)


derived_gradient(lerp, "x y weight out out_grad -> x y", shape_only="x y")


@composite(
    dtypes={"inputs": NUMERIC | COMPLEX},
    linear="inputs",
    samples=[sample([real(2, 3)] * 3), sample([real(2)])],
)
def add_n(inputs: Values) -> Value:
    """The sum of tensors of one shape. One of rank 0 fits any that has a single element."""
    return reduce(pd.add, inputs) if len(inputs) > 1 else pd.assign(inputs[0])


@size_rule(add_n)
def _add_n_type(inputs: list[TensorType]) -> Type:
    require(inputs, "there is nothing to add")
    rank = max(x.ndim for x in inputs)
    shapes = [x.shape if x.ndim else (1,) * rank for x in inputs]
    return inputs[0].like(reduce(lambda a, b: unify(a, b, "the shapes"), shapes))


@vjp_rule(add_n, "inputs")
def _add_n_gradient(inputs: Shapes, out_grad: Value) -> list[Value]:
    return [out_grad if x.ndim == out_grad.ndim else pd.reshape(out_grad, []) for x in inputs]


@primitive(
    like="x",
    linear="x",
    moves=True,
    elementwise=True,
    samples=[
        sample(real(2, 3), dtype=DType.float64),
        sample(real(3), dtype=DType.int32),
        sample(mask(2), dtype=DType.float32),
    ],
)
def cast(x: Array, *, dtype: DType) -> Array:
    """x in another dtype. Floats become integers by rounding towards zero. float8 saturates."""
    if dtype in _LARGEST_FLOAT8:
        largest = _LARGEST_FLOAT8[dtype]
        x = np.asarray(np.clip(x.real.astype(np.float32), -largest, largest))
    elif x.dtype.name == "bfloat16" and dtype in INTEGER:
        x = x.astype(np.float32)  # so that a NaN gives the integer that it gives from other floats
    return (x.real if dtype not in COMPLEX | BOOL else x).astype(dtype.numpy, copy=False)


size_rule(cast)(lambda x, *, dtype: x.astype(dtype))
in_place(cast, reshapes=True)


@vjp_rule(cast, "x")
def _cast_gradient(x: Shape, out_grad: Value) -> Value:
    return cast_to(out_grad, x.dtype)


# Arithmetic on the elements of shapes.
ELEMENT_RULES.define(pd.add)(lambda x, y: x + y)
ELEMENT_RULES.define(pd.subtract)(lambda x, y: x - y)
ELEMENT_RULES.define(pd.multiply)(lambda x, y: x * y)
ELEMENT_RULES.define(pd.floor_divide)(lambda x, y: x // y)
ELEMENT_RULES.define(pd.remainder)(lambda x, y: x % y)


@ELEMENT_RULES.define(scale)
def _scaled_elements(x: Array, scale: Array, *, bias: float, bias_after_scale: bool) -> Any:
    if bias_after_scale:
        return x * scale.item() + int(bias)
    return (x + int(bias)) * scale.item()


FLOP_RULES.define(scale)(one_for_each("out"))
FLOP_RULES.define(cast)(no_arithmetic)
