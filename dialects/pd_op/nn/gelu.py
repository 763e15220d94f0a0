"""GELU: its formula, and kernels for it and its gradient that avoid the slow `erf` in float32."""

import math
from typing import Any

import numpy as np

from irtool.dialects import pd
from irtool.dialects.pd_op.support.blocks import blockwise, polynomial
from irtool.ir import FLOAT, Array, Value, composite, derived_gradient, kernel, real, sample, unify
from irtool.ir.ops.tables import ERROR_RULES

_CUBIC = 0.044715
_SATURATED = 32.0
"""Beyond this the tanh is -1 or 1, and a cube could only overflow."""
_FLAT = 6.0
"""Beyond this the normal distribution function rounds to 1 in float32."""
_NORMAL = (
    3.61872824e-9,
    -2.6729381e-7,
    7.94622759e-6,
    -1.10555892e-4,
    -6.59094928e-5,
    0.0726678227,
    1.59576899,
)
"""A minimax P: sigmoid(x * P(x * x)) is within 7e-8 of the normal distribution function."""
_ROUGH = (_CUBIC * math.sqrt(8 / math.pi), math.sqrt(8 / math.pi))
"""The same for the approximation by tanh."""
_SAMPLES = [
    *(sample(real(2, 4, low=-7, high=7), approximate=rough) for rough in (False, True)),
    sample(real()),
]


@composite(like="x", dtypes={"x": FLOAT}, widen=True, elementwise=True, samples=_SAMPLES)
def gelu(x: Value, *, approximate: bool = False) -> Value:
    """x times the normal distribution function at x, or its approximation by tanh."""
    if approximate:
        held = pd.clip(x, -_SATURATED, _SATURATED)
        cubic = held + held * held * held * _CUBIC
        return x * pd.sigmoid(cubic * math.sqrt(8 / math.pi))  # (1 + tanh) / 2, which would cancel
    return x * 0.5 * (1 + pd.erf(x * math.sqrt(0.5)))


gelu_grad = derived_gradient(gelu, "x out_grad -> x")


def _distribution(x: Array, approximate: bool) -> Any:
    if x.dtype != np.float32 and not approximate:
        from scipy import special

        return special.ndtr(x)
    # The coefficients are scaled for exp2, which is faster than exp.
    coefficients = [-c / math.log(2) for c in (_ROUGH if approximate else _NORMAL)]
    y = polynomial(coefficients, x * x)
    y *= x
    np.exp2(y, out=y)
    y += 1
    return np.reciprocal(y, out=y)


def _gelu_slope(x: Array, approximate: bool) -> Any:
    p, square = _distribution(x, approximate), x * x
    if approximate:
        square = np.minimum(square, _SATURATED**2)
        return p + p * (1 - p) * x * (square * (3 * _ROUGH[0]) + _ROUGH[1])
    return p + np.exp2(square * (-0.5 / math.log(2))) * x * (1 / math.sqrt(2 * math.pi))


@kernel(gelu)
def _gelu_kernel(x: Array, *, approximate: bool) -> Array:
    return blockwise(lambda x, out: np.multiply(x, _distribution(x, approximate), out), x)


@kernel(gelu_grad)
def _gelu_grad_kernel(x: Array, out_grad: Array, *, approximate: bool) -> Array:
    unify(x.shape, out_grad.shape, "the shapes of x and the cotangent")
    return blockwise(
        lambda g, x, out: np.multiply(g, _gelu_slope(x, approximate), out), out_grad, x
    )


@ERROR_RULES.define(gelu)
def _gelu_error(x: Array) -> Any:
    """The usual 1 + tanh and 1 + erf keep the rounding of 1, until they saturate."""
    return np.minimum(abs(x), _FLAT)


@ERROR_RULES.define(gelu_grad)
def _gelu_grad_error(x: Array, out_grad: Array) -> Any:
    """So does 1 - tanh^2, which the slope of the cubic multiplies."""
    held = np.minimum(abs(x), _FLAT)
    return abs(out_grad) * (1 + held * (1 + 3 * _CUBIC * held * held))
