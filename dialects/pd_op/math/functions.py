"""The elementary functions of one operand."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from irtool.dialects import pd
from irtool.dialects.pd_op.support import saturating
from irtool.dialects.pd_op.support.blocks import blockwise
from irtool.dialects.pd_op.support.complex_numbers import INEXACT, conjugate, real_dtype, times_i
from irtool.dialects.pd_op.support.elementwise import (
    BY_OUT,
    BY_X,
    POSITIVE,
    flat,
    least_exp_error,
    pointwise,
    refine,
    unary,
)
from irtool.dialects.pd_op.support.formulas import cast, detach, negated, scalar
from irtool.dialects.pd_op.support.magnitudes import hypot, unit_near
from irtool.ir import (
    FLOAT,
    INDEX,
    INTEGER,
    NUMERIC,
    Array,
    DType,
    Operation,
    Value,
    composite,
    formula,
    positive,
    real,
    sample,
    scratch,
)
from irtool.ir.autodiff.conjugation import adjoint
from irtool.ir.autodiff.rules import complex_rule
from irtool.ir.core.opdef import Function
from irtool.ir.core.traits import MisprintedDtype
from irtool.ir.core.types import COMPLEX
from irtool.ir.interpreter.ufuncs import Stage, is_ufunc, ufunc_stages
from irtool.ir.ops.size_rules import size_rule
from irtool.ir.ops.tables import ERROR_RULES

_UNIT = (-0.8, 0.8)
_ROOT = "out grad_x grad_x_grad -> out grad_out"
_NUMERIC = {"x": NUMERIC}
_WITH_COMPLEX = {"x": NUMERIC | COMPLEX}

_holomorphic = partial(unary, dtypes={"x": INEXACT})


def _complex_log1p(z: Array) -> Any:
    """NumPy rounds 1 + z first. Near 0, the real part is half of log1p(|1 + z|^2 - 1)."""
    found = np.asarray(np.log1p(z))
    near_zero = np.abs(z) < 0.5
    re, im = z.real[near_zero], z.imag[near_zero]
    found.real[near_zero] = np.log1p(re * (2 + re) + im * im) / 2
    return found


def _promoting(
    name: str,
    ufunc: np.ufunc,
    derivative: Function,
    of_complex: Function | None = None,
    **options: Any,
) -> None:
    """Define a function that also takes integers. It gives float32, whatever Paddle prints."""

    def compute(x: Array) -> Any:
        if of_complex and x.dtype.kind == "c":
            return of_complex(x)
        return ufunc(x.astype(np.float32)) if x.dtype.kind == "i" else ufunc(x, out=scratch(x))

    misprinted = MisprintedDtype(
        when=lambda op: any(x is not None and x.dtype in INDEX for x in op.operands)
    )
    op = unary(
        name, compute, derivative, dtypes={"x": INEXACT | INDEX}, traits=[misprinted], **options
    )
    size_rule(op)(lambda x: x.astype(DType.float32) if x.dtype in INDEX else x)
    is_ufunc(op, ufunc)


_promoting("exp", np.exp, lambda g, out: g * out, second=BY_OUT, inplace=True)
_promoting("expm1", np.expm1, lambda g, out: g * (out + 1), inplace=True)
refine(pd.expm1, lambda g, x: g * pd.exp(x))
_promoting("log", np.log, lambda g, x: g / x, domain=POSITIVE, second=BY_X, inplace=True)
_promoting("log2", np.log2, lambda g, x: g / (x * math.log(2)), domain=POSITIVE, inplace=True)
_promoting("log10", np.log10, lambda g, x: g / math.log(10) / x, domain=POSITIVE, inplace=True)
_promoting(
    "log1p", np.log1p, lambda g, x: g / (x + 1), _complex_log1p, domain=POSITIVE, inplace=True
)
_holomorphic(
    "sqrt", np.sqrt, lambda g, out: g * 0.5 / out, domain=POSITIVE, second=_ROOT, inplace=True
)
unary(
    "rsqrt",
    lambda x: 1 / np.sqrt(x),
    lambda g, out: g * -0.5 * out * out * out,
    domain=POSITIVE,
    second=_ROOT,
    inplace=True,
)


def _one_less_square(x: Value) -> Value:
    """1 - x * x. That cancels near 1, and the derivative of (1 - x) * (1 + x) does near 0."""
    return pd.where(abs(x) < 0.5, 1 - x * x, (1 - x) * (1 + x))


def _cosine_of_asin(x: Value) -> Value:
    return pd.sqrt(_one_less_square(x))


_holomorphic("sin", np.sin, lambda g, x: g * pd.cos(x), second=BY_X, inplace=True)
_holomorphic("cos", np.cos, lambda g, x: -(g * pd.sin(x)), second=BY_X, inplace=True)
_holomorphic("tan", np.tan, lambda g, x: g / pd.cos(x) ** 2, domain=_UNIT, inplace=True)
_holomorphic("asin", np.arcsin, lambda g, x: g / _cosine_of_asin(x), domain=_UNIT, inplace=True)
_holomorphic(
    "acos",
    np.arccos,
    lambda g, x: -(g / _cosine_of_asin(x)),
    domain=_UNIT,
    second=BY_X,
    inplace=True,
)


def _root_of_one_plus_square(x: Value) -> Value:
    if x.dtype in COMPLEX:
        unit = cast(unit_near(pd.maximum(abs(x), 1), 2), x.dtype)
        return pd.sqrt((x / unit) ** 2 + (1 / unit) ** 2) * unit
    return hypot(x, scalar(1, x.dtype))


def _atan_derivative(g: Value, x: Value) -> Value:
    root = _root_of_one_plus_square(x)
    return g / root / root


_holomorphic("atan", np.arctan, _atan_derivative, inplace=True)

_holomorphic("sinh", np.sinh, lambda g, x: g * pd.cosh(x), inplace=True)
_holomorphic("cosh", np.cosh, lambda g, x: g * pd.sinh(x), inplace=True)
_holomorphic("asinh", np.arcsinh, lambda g, x: g / _root_of_one_plus_square(x), inplace=True)
_holomorphic(
    "acosh",
    np.arccosh,
    lambda g, x: g / (pd.sqrt(x - 1) * pd.sqrt(x + 1)),
    domain=(1.5, 3),
    inplace=True,
)
_holomorphic("atanh", np.arctanh, lambda g, x: g / _one_less_square(x), domain=_UNIT, inplace=True)


_LARGE_TANH = 1 << 14
"""From so many elements, the calls of `saturating.tanh` cost less than they save."""


def _tanh(x: Array) -> Any:
    """The hyperbolic tangent."""
    if x.size >= _LARGE_TANH and x.dtype == np.float32 and saturating.numpy_tanh_is_slow():
        return blockwise(saturating.tanh, x)
    return np.tanh(x, out=scratch(x))


_holomorphic("tanh", _tanh, lambda g, out: g * (1 - out * out), second=BY_OUT, inplace=True)


@ufunc_stages(pd.tanh)
def _tanh_stages(*, op: Operation) -> list[Stage]:
    if op.result.dtype is DType.float32 and saturating.numpy_tanh_is_slow():
        return [Stage(np.tanh, large=(_LARGE_TANH, saturating.tanh))]
    return [Stage(np.tanh)]


def _erf(x: Array) -> Any:
    """The error function."""
    if x.dtype == np.float32:
        return blockwise(saturating.erf, x)
    from scipy import special

    return special.erf(x, out=scratch(x))


unary("erf", _erf, lambda g, x: g * (2 / math.sqrt(math.pi)) * pd.exp(-(x * x)), inplace=True)
ERROR_RULES.define(pd.erf_grad)(least_exp_error)


def _abs(x: Array) -> Any:
    """The absolute value, which is real."""
    return np.abs(x, out=None if x.dtype.kind == "c" else scratch(x))


abs_ = unary("abs", _abs, exact=True, inplace=True, dtypes=_WITH_COMPLEX)
size_rule(abs_)(lambda x: x.astype(real_dtype(x.dtype)))
pointwise(
    abs_,
    lambda g, x: cast(g, x.dtype) * conjugate(pd.sign(x)),
    second="x grad_x_grad -> grad_out",
)


def _sign(x: Array) -> Any:
    """x / |x|, and 0 at 0."""
    if x.dtype.kind != "c":
        return np.sign(x)
    length = np.where(x == 0, 1, np.abs(x))  # NumPy 1 would give the sign of the real part
    return x.real / length + 1j * (x.imag / length)


sign = unary("sign", _sign, flat, exact=True, dtypes=_WITH_COMPLEX)


@complex_rule(sign, "x")
@adjoint
def _complex_sign_gradient(x: Value, out: Value, out_grad: Value) -> Value:
    """x / |x| only turns."""
    length = pd.where(pd.equal(x, 0), 1, abs(x))
    return out * times_i(pd.imag(pd.conj(out) * out_grad) / length)


def _rounding(function: np.ufunc) -> Any:
    return lambda x: function(x) if x.dtype.kind == "f" else x


for _name, _function in (("floor", np.floor), ("ceil", np.ceil), ("trunc", np.trunc)):
    unary(_name, _rounding(_function), flat, exact=True, inplace=True, dtypes=_NUMERIC)


def _round(x: Array, *, decimals: int = 0) -> Any:
    """x, rounded to some decimals; halves go to the even neighbour."""
    return np.round(x, decimals)


_ROUNDED = [sample(real(2, 3)), sample(real(3), decimals=1)]
pointwise(
    unary("round", _round, exact=True, inplace=True, dtypes=_WITH_COMPLEX, samples=_ROUNDED),
    flat,
    without="decimals",
)


@composite(like="x", dtypes=_WITH_COMPLEX, inplace=True, samples=[sample(real(2, 3))])
def square(x: Value) -> Value:
    """x * x."""
    return x * x


pointwise(square, lambda g, x: g * 2 * x, second=BY_X)


@composite(like="x", dtypes={"x": INEXACT}, inplace=True, samples=[sample(positive(2, 3))])
def reciprocal(x: Value) -> Value:
    """1 / x."""
    return 1 / x


pointwise(reciprocal, lambda g, out: -(g * out * out))


# The formulas of the functions that are not in the core. Each piece of a formula sees only
# arguments that are safe for it, so that its derivatives are right too.

_HUGE = 2.0**28
"""Beyond this, x * x + 1 rounds to x * x."""


def _odd(x: Value, function: Callable[[Value], Value]) -> Value:
    """An odd function, from its formula for x >= 0."""
    negative = x < 0
    found = function(pd.where(negative, negated(x), x))
    return pd.where(negative, negated(found), found)


def _logarithm(x: Value, base: int) -> Value:
    """The nearest power of the base is divided out, so that such powers give whole numbers."""
    if x.dtype in COMPLEX:
        return pd.log(x) / math.log(base)
    x = cast(x, DType.float32) if x.dtype in INTEGER else x
    limit = int(-math.log(np.finfo(x.dtype.numpy).tiny, base))
    whole = pd.round(pd.clip(pd.log(detach(x)) / math.log(base), -limit, limit))
    return whole + pd.log(x / base**whole) / math.log(base)


def _swapped(z: Value) -> Value:
    """With its real and imaginary parts exchanged. That turns asin into asinh, and so on."""
    return pd.complex(pd.imag(z), pd.real(z))


def _roots(z: Value, sign: int) -> tuple[Value, Value]:
    """sqrt(sign * (z - 1)) and sqrt(z + 1), for Kahan's formulas.

    Zeros keep their side of a cut.
    """
    re, im = pd.real(z), pd.imag(z)
    return pd.sqrt(pd.complex((re - 1) * sign, im * sign)), pd.sqrt(pd.complex(re + 1, im))


def _log_beyond_huge(x: Value, function: Callable[[Value], Value]) -> Value:
    """`function`, which is log(2x) where x * x would overflow."""
    huge = x > _HUGE
    far = pd.log(pd.where(huge, x, 1)) + math.log(2)
    return pd.where(huge, far, function(pd.where(huge, 2, x)))


formula(pd.log2)(lambda x: _logarithm(x, 2))
formula(pd.log10)(lambda x: _logarithm(x, 10))
formula(pd.rsqrt)(lambda x: 1 / pd.sqrt(x))
formula(pd.atanh)(lambda x: (pd.log1p(x) - pd.log1p(negated(x))) * 0.5)
formula(pd.ceil)(lambda x: negated(pd.floor(negated(x))) if x.dtype in FLOAT else x)
formula(pd.trunc)(lambda x: _odd(x, pd.floor) if x.dtype in FLOAT else x)


@formula(pd.tan)
def _tan_formula(x: Value) -> Value:
    return _swapped(pd.tanh(_swapped(x))) if x.dtype in COMPLEX else pd.sin(x) / pd.cos(x)


@formula(pd.atan)
def _atan_formula(x: Value) -> Value:
    return _swapped(pd.atanh(_swapped(x))) if x.dtype in COMPLEX else pd.atan2(x, 1)


@formula(pd.asin)
def _asin_formula(x: Value) -> Value:
    if x.dtype not in COMPLEX:
        return pd.atan2(x, _cosine_of_asin(x))
    a, b = _roots(x, -1)
    return pd.complex(pd.atan2(pd.real(x), pd.real(a * b)), pd.asinh(pd.imag(pd.conj(a) * b)))


@formula(pd.acos)
def _acos_formula(x: Value) -> Value:
    if x.dtype not in COMPLEX:
        return pd.atan2(_cosine_of_asin(x), x)
    a, b = _roots(x, -1)
    return pd.complex(pd.atan2(pd.real(a), pd.real(b)) * 2, pd.asinh(pd.imag(pd.conj(b) * a)))


def _half_exp(x: Value, sign: int) -> Value:
    """exp(sign * x) / 2. It is taken from its root, since exp overflows earlier than sinh does."""
    root = pd.exp(x * (0.5 * sign))
    return root * 0.5 * root


def _near_zero(x: Value) -> tuple[Value, Value]:
    """Where exp(x) and exp(-x) cancel, or their slopes do; and expm1(x) there."""
    near = abs(x) < 1
    return near, pd.expm1(pd.where(near, x, 0))


@formula(pd.sinh)
def _sinh_formula(x: Value) -> Value:
    near, growth = _near_zero(x)
    return pd.where(
        near, (growth + growth / (1 + growth)) * 0.5, _half_exp(x, 1) - _half_exp(x, -1)
    )


@formula(pd.cosh)
def _cosh_formula(x: Value) -> Value:
    near, growth = _near_zero(x)
    return pd.where(
        near, 1 + growth * growth / (2 + 2 * growth), _half_exp(x, 1) + _half_exp(x, -1)
    )


@formula(pd.asinh)
def _asinh_formula(x: Value) -> Value:
    if x.dtype in COMPLEX:
        return _swapped(pd.asin(_swapped(x)))

    def moderate(a: Value) -> Value:
        return pd.log1p(a * (1 + a / (1 + pd.sqrt(1 + a * a))))

    return _odd(x, lambda a: _log_beyond_huge(a, moderate))


@formula(pd.acosh)
def _acosh_formula(x: Value) -> Value:
    if x.dtype in COMPLEX:
        a, b = _roots(x, 1)
        return pd.complex(pd.asinh(pd.real(pd.conj(a) * b)), pd.atan2(pd.imag(a), pd.real(b)) * 2)
    return _log_beyond_huge(x, lambda a: pd.log1p(a - 1 + pd.sqrt(a - 1) * pd.sqrt(a + 1)))


@formula(pd.sign)
def _sign_formula(x: Value) -> Value:
    if x.dtype in COMPLEX:
        zero = pd.equal(x, 0)
        return pd.where(zero, 0, x / cast(abs(pd.where(zero, 1, x)), x.dtype))
    signs = cast(x > 0, x.dtype) - cast(x < 0, x.dtype)
    return pd.where(pd.isnan(x), pd.floor(x), signs) if x.dtype in FLOAT else signs


def _nearest_even(a: Value) -> Value:
    below = pd.floor(a)
    is_odd = pd.floor(below * 0.5) * 2 < below
    rises = (a - below > 0.5) | (pd.equal(a - below, 0.5) & is_odd)
    return pd.where(rises, below + 1, below)


@formula(pd.round)
def _round_formula(x: Value, *, decimals: int) -> Value:
    if x.dtype in COMPLEX:
        return pd.complex(*(pd.round(part(x), decimals=decimals) for part in (pd.real, pd.imag)))
    if x.dtype in INTEGER:
        if decimals >= 0:
            return x
        return cast(pd.round(cast(x, DType.float64), decimals=decimals), x.dtype)
    unit = 10.0 ** abs(decimals)
    if decimals > 0:
        return _odd(x * unit, _nearest_even) / unit
    return _odd(x / unit, _nearest_even) * unit if decimals else _odd(x, _nearest_even)
