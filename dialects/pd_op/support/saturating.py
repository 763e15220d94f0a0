"""tanh, erf and x - tanh(x) in float32, by formulas that NumPy computes in few vector loops.

Each holds x within a range, and then takes a minimax fit in s = x * x. tanh and erf end in a
step that cannot round above 1, and that damps the error of the fit as the result nears 1, so a low
degree suffices. Each function takes `out` as a ufunc does.
"""

import platform
from functools import cache
from typing import Any

import numpy as np

from irtool.dialects.pd_op.support.blocks import polynomial
from irtool.ir import Array


def _float32(*numbers: float) -> list[Any]:
    """As arrays, which a ufunc takes sooner than Python's numbers."""
    return [np.array(number, np.float32) for number in numbers]


_TANH_RANGE = _float32(-9.2, 9.2)  # at its ends, both tanh and the formula round to -1 and 1
_TANH_FIT = _float32(-1.65058821e-05, -0.229975337, 20.1428936, -783.194007, 86.1095963, 0.25)


def tanh(x: Array, out: Any = None) -> Any:
    """w / (1/4 + w^2), within 3 units in the last place.

    That w is tanh(x / 2) / 2, or x (1/4 + s (a + b / (s + c + d / (s + e)))).
    """
    a, b, c, d, e, quarter = _TANH_FIT
    w = x.clip(*_TANH_RANGE, out=out)
    square = np.square(w)
    factor = square + e
    np.divide(d, factor, out=factor)
    factor += square
    factor += c
    np.divide(b, factor, out=factor)
    factor += a
    factor *= square
    factor += quarter
    w *= factor
    np.square(w, out=square)
    square += quarter
    w /= square
    return w


_ERF_RANGE = _float32(-4, 4)  # beyond it, erf rounds to -1 and 1
_ERF_P = (1, *_float32(1.45605403, 147.027526, 1816.07572, 11405.0579, 75209.1228))
_ERF_C = 2.5128816e19  # P(0)^4 pi / 4, for the slope at 0


def erf(x: Array, out: Any = None) -> Any:
    """w / sqrt(C + w^2), where w is x P^2, within 6 units in the last place."""
    w = x.clip(*_ERF_RANGE, out=out)
    square = np.square(w)
    root = polynomial(_ERF_P, square)
    w *= np.square(root, out=root)
    np.square(w, out=square)
    square += _ERF_C
    w /= np.sqrt(square, out=square)
    return w


_SHRINK_RANGE = _float32(-8, 8)  # beyond it, 1 - tanh(x) is below a rounding of x - 1
_SHRINK_P = (3.42987911e-05, *_float32(0.962627593, 98.9088504, 1616.10865))
_SHRINK_Q = (1, *_float32(112.345611, 2236.0542, 4848.32644))


def tanh_shrink(x: Array, out: Any = None) -> Any:
    """x s P / Q, within 8 units in the last place. Past the range it goes on with a slope of 1."""
    held = x.clip(*_SHRINK_RANGE)
    beyond = np.subtract(x, held, out=out)
    square = np.square(held)
    held *= square
    held *= polynomial(_SHRINK_P, square)
    held /= polynomial(_SHRINK_Q, square)
    beyond += held
    return beyond


@cache
def numpy_tanh_is_slow() -> bool:
    """It looks up a polynomial for each element: in registers with AVX-512, and else in memory."""
    listed = np.show_config("dicts").get("SIMD Extensions", {})
    extensions = {*listed.get("baseline", ()), *listed.get("found", ())}
    is_x86 = platform.machine() in ("x86_64", "AMD64")
    return is_x86 and extensions.isdisjoint({"AVX512_SKX", "X86_V4"})
