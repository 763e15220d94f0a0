"""Signs, steps, shifts and neighbours: functions that jump, or that read a number's encoding."""

import math
from typing import Any

import numpy as np

from irtool.dialects import pd
from irtool.dialects.pd_op.support.complex_numbers import PARTS
from irtool.dialects.pd_op.support.elementwise import flat, pointwise, zero_derivative
from irtool.dialects.pd_op.support.formulas import cast, detach, scalar, sizes, smaller, unbroadcast
from irtool.ir import (
    FLOAT,
    INTEGER,
    NUMERIC,
    REAL,
    Array,
    DType,
    Shape,
    Value,
    composite,
    given,
    index,
    kernel,
    positive,
    real,
    sample,
    vjp_rule,
)
from irtool.ir.core.traits import MisprintedDtype

_PAIRS = [sample(real(2, 3), real(2, 3)), sample(real(2, 1), real(3))]
_INTEGERS = sample(index(4, low=-9, below=9), given([2, -3, 1, -1]))


@composite(
    like="x y",
    elementwise=True,
    dtypes={"x y": REAL},
    widen=True,
    inplace=True,
    samples=[*_PAIRS, _INTEGERS],
)
def copysign(x: Value, y: Value) -> Value:
    """|x|, with the sign of y. That of -0 is negative."""
    if x.dtype is DType.bool:
        return pd.where(y, x, x)
    negative = (y < 0) | (1 / y < 0) if y.dtype in FLOAT else y < 0
    return abs(x) * (1 - cast(negative, x.dtype) * 2)


pointwise(copysign, lambda g, x, y: (g * copysign(pd.sign(x), y) * pd.sign(x), None))


@composite(
    like="x y",
    elementwise=True,
    dtypes={"x y": NUMERIC},
    samples=[*_PAIRS, sample(given([0, 2, -1]), given([5]))],
)
def heaviside(x: Value, y: Value) -> Value:
    """0 where x is negative, 1 where it is positive, and y where it is 0."""
    return pd.where(pd.equal(x, 0), y, cast(x > 0, x.dtype))


pointwise(heaviside, lambda g, x: (None, pd.where(pd.equal(x, 0), g, 0)))


@composite(
    like="x",
    elementwise=True,
    dtypes={"x": NUMERIC},
    inplace=True,
    samples=[sample(real(2, 3)), sample(index(2, below=9))],
)
def rint(x: Value) -> Value:
    """The nearest integer; halves go to the even one."""
    return pd.round(x)


pointwise(rint, flat)


@composite(
    like="x y",
    elementwise=True,
    dtypes={"x y": NUMERIC},
    widen=True,
    inplace=True,
    samples=[sample(real(2, 3), positive(3)), _INTEGERS],
)
def trunc_divide(x: Value, y: Value) -> Value:
    """x / y, rounded towards zero."""
    return pd.trunc(detach(x) / detach(y))  # or its zero slope would be divided by y


zero_derivative(trunc_divide)


@composite(like="x y", elementwise=True, dtypes={"x y": PARTS}, samples=_PAIRS)
def nextafter(x: Value, y: Value) -> Value:
    """The float next to x, in the direction of y."""
    limits = np.finfo(x.dtype.numpy)
    unit, largest = float(limits.eps) / 2, float(limits.max)
    direction = cast(y > x, x.dtype) * 2 - 1
    # A step of just over half the spacing rounds to the neighbour (Rump et al., 2009).
    # Small numbers are scaled up first, so that the step does not underflow.
    finite = pd.maximum(pd.minimum(x, largest), -largest)
    factor = pd.where(abs(x) < 1, scalar(unit**-2, x.dtype), 1)
    scaled = finite * factor
    stepped = (scaled + direction * abs(scaled) * (unit * (1 + 2 * unit))) / factor
    evenly_spaced = abs(x) < 2 * float(limits.tiny)
    stepped = pd.where(evenly_spaced, x + direction * float(limits.smallest_subnormal), stepped)
    stepped = pd.where(pd.isinf(x), finite, stepped)
    return pd.where(pd.isnan(y), math.nan, pd.where(pd.equal(x, y), x, stepped))


@kernel(nextafter)
def _nextafter_kernel(x: Array, y: Array) -> Any:
    return np.nextafter(x, y)


@vjp_rule(nextafter, "x y")
def _nextafter_gradient(x: Shape, y: Shape, out_grad: Value) -> tuple[Value, None]:
    return unbroadcast(out_grad, x, y), None


_SHIFTS = [
    sample(index(2, 3, low=-99, below=99), index(3, below=5)),
    *(
        sample(given([-100, 100], dtype), given(counts, dtype), is_arithmetic=arithmetic)
        for dtype, counts in (
            ("int8", [[0], [1], [7], [8], [-1]]),
            ("int64", [[0], [1], [62], [63], [64]]),
        )
        for arithmetic in (True, False)
    ),
]


def _bits(x: Value) -> int:
    return x.dtype.numpy.itemsize * 8


def _in_range(y: Value) -> Value:
    return (y >= 0) & (y < _bits(y))


def _shifted_left(x: Value, y: Value) -> Value:
    return pd.where(_in_range(y), x * 2 ** pd.where(_in_range(y), y, 0), 0)


@composite(like="x y", elementwise=True, dtypes={"x y": INTEGER}, inplace=True, samples=_SHIFTS)
def bitwise_left_shift(x: Value, y: Value, *, is_arithmetic: bool = True) -> Value:
    """x << y. A count that is negative, or too large, shifts every bit out."""
    return _shifted_left(x, y)


@composite(like="x y", elementwise=True, dtypes={"x y": INTEGER}, inplace=True, samples=_SHIFTS)
def bitwise_right_shift(x: Value, y: Value, *, is_arithmetic: bool = True) -> Value:
    """x >> y. An arithmetic shift fills with the sign bit, and a logical one with zeros."""
    count = pd.where(_in_range(y), y, _bits(y))
    half = count // 2  # 2^count itself may not fit
    shifted = x // 2**half // 2 ** (count - half)
    if is_arithmetic:
        return shifted
    return shifted + _shifted_left(cast(x < 0, x.dtype), _bits(y) - count)


@composite(
    dtypes={"x y": REAL},
    traits=[MisprintedDtype()],
    samples=[
        sample(given([1.0, 2.0]), given([1.0, 2.0])),
        sample(real(2, 3), real(2, 3)),
        sample(given([1, 1]), given([1])),
        sample(given([1]), given([[1]])),
    ],
)
def equal_all(x: Value, y: Value) -> Value:
    """Do x and y have the same shape and the same elements?"""
    if x.ndim != y.ndim or (x.type.static and y.type.static and x.shape != y.shape):
        return scalar(False, DType.bool)
    if x.type.static and y.type.static:
        return pd.all(pd.equal(x, y))
    shared = list(map(smaller, sizes(x), sizes(y)))
    left, right = (pd.slice(v, [0] * x.ndim, shared, axes=range(x.ndim)) for v in (x, y))
    return pd.all(pd.equal(pd.shape64(x), pd.shape64(y))) & pd.all(pd.equal(left, right))
