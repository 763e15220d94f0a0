"""The elementary functions of one operand."""

import math
from typing import Any

import numpy as np

from irtool.dialects import pd
from irtool.dialects.pd_op.support.elementwise import BY_OUT, BY_X, flat, pointwise, unary
from irtool.ir import FLOAT, NUMERIC, Array, Value, composite, positive, real, sample, scratch

_POSITIVE = (0.5, 2.5)
_UNIT = (-0.8, 0.8)
_ROOT = "out grad_x grad_x_grad -> out grad_out"
_NUMERIC = {"x": NUMERIC}

unary("exp", np.exp, lambda g, out: g * out, second=BY_OUT, inplace=True)
unary("expm1", np.expm1, lambda g, out: g * (out + 1), inplace=True)
unary("log", np.log, lambda g, x: g / x, domain=_POSITIVE, second=BY_X, inplace=True)
unary("log2", np.log2, lambda g, x: g / (x * math.log(2)), domain=_POSITIVE, inplace=True)
unary("log10", np.log10, lambda g, x: g / (x * math.log(10)), domain=_POSITIVE, inplace=True)
unary("log1p", np.log1p, lambda g, x: g / (x + 1), domain=_POSITIVE, inplace=True)
unary("sqrt", np.sqrt, lambda g, out: g * 0.5 / out, domain=_POSITIVE, second=_ROOT, inplace=True)
unary(
    "rsqrt",
    lambda x: 1 / np.sqrt(x),
    lambda g, out: g * -0.5 * out**3,
    domain=_POSITIVE,
    second=_ROOT,
    inplace=True,
)

unary("sin", np.sin, lambda g, x: g * pd.cos(x), second=BY_X, inplace=True)
unary("cos", np.cos, lambda g, x: -(g * pd.sin(x)), second=BY_X, inplace=True)
unary("tan", np.tan, lambda g, x: g / pd.cos(x) ** 2, domain=_UNIT, inplace=True)
unary("asin", np.arcsin, lambda g, x: g * pd.rsqrt((1 - x) * (1 + x)), domain=_UNIT, inplace=True)
unary(
    "acos",
    np.arccos,
    lambda g, x: -(g * pd.rsqrt((1 - x) * (1 + x))),
    domain=_UNIT,
    second=BY_X,
    inplace=True,
)
unary("atan", np.arctan, lambda g, x: g / (x * x + 1), inplace=True)

unary("sinh", np.sinh, lambda g, x: g * pd.cosh(x), inplace=True)
unary("cosh", np.cosh, lambda g, x: g * pd.sinh(x), inplace=True)
unary("tanh", np.tanh, lambda g, out: g * (1 - out * out), second=BY_OUT, inplace=True)
unary("asinh", np.arcsinh, lambda g, x: g * pd.rsqrt(x * x + 1), inplace=True)
unary(
    "acosh", np.arccosh, lambda g, x: g * pd.rsqrt((x - 1) * (x + 1)), domain=(1.5, 3), inplace=True
)
unary("atanh", np.arctanh, lambda g, x: g / ((1 - x) * (1 + x)), domain=_UNIT, inplace=True)


def erf(x: Array) -> Any:
    """The error function."""
    from scipy import special

    return special.erf(x, out=scratch(x))


unary("erf", erf, lambda g, x: g * (2 / math.sqrt(math.pi)) * pd.exp(-(x * x)), inplace=True)

unary(
    "abs",
    np.abs,
    lambda g, x: g * pd.sign(x),
    second="x grad_x_grad -> grad_out",
    inplace=True,
    dtypes=_NUMERIC,
)
unary("sign", np.sign, flat, dtypes=_NUMERIC)


def _rounding(function: np.ufunc) -> Any:
    return lambda x: function(x) if x.dtype.kind == "f" else x


for _name, _function in (("floor", np.floor), ("ceil", np.ceil), ("trunc", np.trunc)):
    unary(_name, _rounding(_function), flat, inplace=True, dtypes=_NUMERIC)


def _round(x: Array, *, decimals: int = 0) -> Any:
    """x, rounded to some decimals; halves go to the even neighbour."""
    return np.round(x, decimals)


_ROUNDED = [sample(real(2, 3)), sample(real(3), decimals=1)]
pointwise(
    unary("round", _round, inplace=True, dtypes=_NUMERIC, samples=_ROUNDED),
    flat,
    without="decimals",
)


@composite(like="x", dtypes=_NUMERIC, inplace=True, samples=[sample(real(2, 3))])
def square(x: Value) -> Value:
    """x * x."""
    return x * x


pointwise(square, lambda g, x: g * 2 * x, second=BY_X)


@composite(like="x", dtypes={"x": FLOAT}, inplace=True, samples=[sample(positive(2, 3))])
def reciprocal(x: Value) -> Value:
    """1 / x."""
    return 1 / x


pointwise(reciprocal, lambda g, out: -(g * out * out))
