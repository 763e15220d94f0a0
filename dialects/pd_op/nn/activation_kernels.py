"""NumPy functions for the activations whose bodies are slow. They are for `blockwise`."""

from typing import Any

import numpy as np

from irtool.dialects.pd_op.support.blocks import selected
from irtool.ir import Array

_HALVINGS = 5
"""After these, the error of a Padé approximant of degree 2 is below a rounding of float32."""
_VANISHING = -18.0
"""Below this, expm1 rounds to -1 in float32."""
_SATURATED = 20.0
"""Above this, tanh rounds to 1 in float64."""


def _expm1_below_zero(x: Array) -> Any:
    """expm1(min(x, 0)). NumPy's own has no vector loop on most processors.

    It starts from z / (1 - z / 2 + z^2 / 12) at a fraction z of x, and e * (e + 2) doubles z.
    """
    if x.dtype != np.float32:
        return np.expm1(np.minimum(x, 0))
    held, parts = x.clip(_VANISHING, 0), 2**_HALVINGS
    found = held / ((held * (1 / (12 * parts)) - 0.5) * held + parts)
    for _ in range(_HALVINGS):
        found *= found + 2
    return found


def _log1p(x: Array) -> Any:
    """Of a small x, by the faster `log`, with a correction for the rounding of 1 + x."""
    total = x + 1
    return np.log(total) + (x - (total - 1)) / total


def _positive_part(x: Array) -> Any:
    return x.clip(0, np.inf)  # faster than `maximum` with a number


def elu(x: Array, out: Array, *, alpha: float) -> Any:
    return np.add(_expm1_below_zero(x) * alpha, _positive_part(x), out=out)


def celu(x: Array, out: Array, *, alpha: float) -> Any:
    growth = _expm1_below_zero(x / alpha) if alpha > 0 else np.expm1(np.minimum(x, 0) / alpha)
    return np.add(growth * alpha, _positive_part(x), out=out)


def elu_gradient(g: Array, x: Array, out: Array, *, alpha: float) -> Any:
    slope = np.exp(x.clip(-np.inf, 0))  # which is 1 where x is positive
    return np.multiply(g if alpha == 1 else selected(x > 0, g, g * alpha), slope, out=out)


def leaky_relu(x: Array, out: Array, *, negative_slope: float) -> Any:
    sloped = x * negative_slope
    if 0 < negative_slope <= 1:
        return np.maximum(x, sloped, out=out)
    return selected(x < 0, sloped, x)


def hardtanh(x: Array, out: Array, *, t_min: float, t_max: float) -> Any:
    if t_min <= t_max:
        return x.clip(t_min, t_max, out=out)
    return np.where(x <= t_min, t_min, np.minimum(x, t_max))


def hardswish(x: Array, out: Array) -> Any:
    if x.dtype.kind == "c":
        return np.where(x <= -3, 0, np.where(x >= 3, x, x * (x + 3) / 6))
    x = x.clip(-3, np.inf, out=out)
    gate = x + 3
    gate.clip(0, 6, out=gate)
    gate *= 1 / 6
    return np.multiply(gate, x, out=out)


def softshrink(x: Array, out: Array, *, threshold: float) -> Any:
    step = x.clip(-threshold, threshold) if threshold >= 0 else np.sign(x) * threshold
    return np.subtract(x, step, out=out)


def softsign(x: Array, out: Array) -> Any:
    if x.dtype.kind == "f":
        limits = np.finfo(x.dtype)
        x = x.clip(limits.min, limits.max, out=out)  # or an infinity would give NaN
    divisor = np.abs(x)
    divisor += 1
    return np.divide(x, divisor, out=out)


def logsigmoid(x: Array, out: Array) -> Any:
    negative = x < 0
    below = selected(negative, x, np.zeros((), x.dtype))
    return np.subtract(below, _log1p(np.exp(selected(negative, x, -x))), out=out)


def softplus(x: Array, out: Array, *, beta: float, threshold: float) -> Any:
    turned = x * -beta
    is_linear = turned < -threshold
    return selected(is_linear, x, logsigmoid(turned, out=turned) / -beta)


def mish(x: Array, out: Array, *, lambda_: float) -> Any:
    """tanh(log(1 + e)) is n / (n + 2), where n = e * (e + 2)."""
    power = np.exp(x.clip(-np.inf, _SATURATED))
    power *= power + 2
    gate = power / (power + 2)
    if lambda_ < _SATURATED:
        gate = selected(x > lambda_, np.tanh(x), gate)
    return np.multiply(x, gate, out=out)
