"""Special functions that the runtime lacks. All are computed in float64.

A smooth function on an interval is a table of polynomials, which are fitted to SciPy's values. The
gamma functions use their asymptotic series, after a recurrence has raised a small argument and a
reflection has made a negative one positive.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.polynomial import Polynomial, chebyshev
from scipy import special

from irtool.dialects import pd
from irtool.ir import Array, DType
from irtool.tools.backends.onnx.convert import rule
from irtool.tools.backends.onnx.graph import Graph
from irtool.tools.backends.onnx.rules.arithmetic import select
from irtool.tools.backends.onnx.tensor import Tensor

_PIECES, _DEGREE = 128, 7
_BERNOULLI = special.bernoulli(16)[2::2]  # B2, B4, ...
_SHIFT = 12  # from here on, those terms give all the digits
_MAX_ORDER = 32


def _horner(coefficients: Sequence[Any], x: Tensor) -> Tensor:
    """The lowest power is first."""
    total = x.graph.tensor(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


@cache
def _fitted(function: Callable[[Array], Array], end: float) -> Array:
    """A row for each power, and a column for each piece of [0, end], mapped to [-1, 1]."""
    nodes = chebyshev.chebpts1(_DEGREE + 1)
    points = (np.arange(_PIECES) + (nodes[:, None] + 1) / 2) * (end / _PIECES)
    return np.linalg.solve(np.vander(nodes, increasing=True), function(points))


def _tabulated(function: Callable[[Array], Array], end: float, x: Tensor) -> Tensor:
    graph = x.graph
    scaled = graph.Min(x, end) * (_PIECES / end)
    piece = graph.Clip(scaled.cast(DType.int64), 0, _PIECES - 1)
    coefficients = [graph.Gather(graph.constant(row), piece) for row in _fitted(function, end)]
    return _horner(coefficients, (scaled - piece.cast(x.dtype)) * 2 - 1)


def _erf_over_x(x: Array) -> Any:
    return special.erf(x) / x


@rule(pd.erf)
def _erf(graph: Graph, x: Tensor) -> Tensor:
    if x.dtype is DType.float32:
        return graph.Erf(x)
    x = x.cast(DType.float64)
    found = graph.Clip(x * _tabulated(_erf_over_x, 6.0, abs(x)), -1, 1)
    return graph.Where(abs(x) >= 6, graph.Sign(x), found)


def _erfinv_over_x(root: Array) -> Any:
    """As a function of root = sqrt(-log(1 - x^2)), in which it is smooth."""
    x = np.sqrt(-np.expm1(-(root**2)))
    return np.where(x < 0.5, special.erfinv(x), special.erfcinv(np.exp(-(root**2)) / (1 + x))) / x


@rule(pd.erfinv)
def _erfinv(graph: Graph, x: Tensor) -> Tensor:
    x = x.cast(DType.float64)
    root = graph.Sqrt(abs(graph.Log((1 - x) * (1 + x))))
    return x * graph.Where(abs(x).equals(1), math.inf, _tabulated(_erfinv_over_x, 6.25, root))


def _flattened_i0e(t: Array) -> Any:
    """In t = x / (1 + x), and without its decay."""
    return special.i0e(t / (1 - t)) / np.sqrt(1 - t)


def _flattened_i1e(t: Array) -> Any:
    return special.i1e(t / (1 - t)) / np.sqrt(1 - t) / t


@rule(pd.i0e)
def _i0e(graph: Graph, x: Tensor) -> Tensor:
    rest = 1 / (abs(x.cast(DType.float64)) + 1)
    return _tabulated(_flattened_i0e, 1.0, 1 - rest) * graph.Sqrt(rest)


@rule(pd.i1e)
def _i1e(graph: Graph, x: Tensor) -> Tensor:
    x = x.cast(DType.float64)
    rest = 1 / (abs(x) + 1)
    signed = graph.Where(rest.equals(0), graph.Sign(x), x * rest)
    return _tabulated(_flattened_i1e, 1.0, 1 - rest) * graph.Sqrt(rest) * signed


def _raised(x: Tensor, shift: int, term: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
    """Where x is small, x + shift and the sum of term(x + k) for k < shift. Elsewhere x and 0."""
    graph, small = x.graph, x < shift
    total = sum((term(x + k) for k in range(1, shift)), term(x))
    return graph.Where(small, x + shift, x), graph.Where(small, total, 0)


def _reflected(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """x, or 1 - x if it is negative; pi times its distance from an integer; and if it is a pole."""
    graph = x.graph
    whole = graph.Round(x)
    return graph.Where(x < 0, 1 - x, x), (x - whole) * math.pi, (x <= 0) & x.equals(whole)


def _gammaln_over_zeros(t: Array) -> Any:
    """Of x = t + 1/2. The function is 0 at 1 and 2, where the series would cancel."""
    x = t + 0.5
    return special.gammaln(x) / ((x - 1) * (x - 2))


@rule(pd.gammaln)
def _gammaln(graph: Graph, x: Tensor) -> Tensor:
    x = x.cast(DType.float64)
    positive, angle, _ = _reflected(x)
    z, skipped = _raised(positive, _SHIFT, graph.Log)
    terms = [b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI, 1)]
    leading = (z - 0.5) * (graph.Log(z) - 1) + (math.log(2 * math.pi) - 1) / 2
    found = leading + _horner(terms, 1 / (z * z)) / z - skipped
    near_zeros = (
        _tabulated(_gammaln_over_zeros, 2.0, positive - 0.5) * (positive - 1) * (positive - 2)
    )
    found = graph.Where(abs(positive - 1.5) < 1, near_zeros, found)
    mirrored = math.log(math.pi) - graph.Log(abs(graph.Sin(angle))) - found
    return graph.Where(graph.IsInf(x), x, graph.Where(x < 0, mirrored, found))


@rule(pd.polygamma)
def _polygamma(graph: Graph, x: Tensor, *, n: int) -> Any:
    if not 0 <= n <= _MAX_ORDER:
        return NotImplemented
    x = x.cast(DType.float64)
    positive, angle, is_pole = _reflected(x)
    sign, factorial = (-1) ** (n + 1), math.factorial
    z, skipped = _raised(
        positive, _SHIFT + 2 * n, lambda y: graph.Pow(y, graph.tensor(-n - 1.0, y.dtype))
    )
    terms = [b * factorial(2 * k + n - 1) / factorial(2 * k) for k, b in enumerate(_BERNOULLI, 1)]
    series = float(factorial(n)) / 2 / z + _horner(terms, 1 / (z * z)) / (z * z)
    if n:
        series = (series + float(factorial(n - 1))) / graph.Pow(z, graph.tensor(n, z.dtype))
    else:
        series = series - graph.Log(z)
    found = (series + skipped * float(factorial(n))) * sign
    derivative = Polynomial([0, math.pi])  # of pi cot(pi x), as a polynomial in the cotangent
    for _ in range(n):
        derivative = derivative.deriv() * Polynomial([-math.pi, 0, -math.pi])
    cotangent = graph.Cos(angle) / graph.Sin(angle)
    mirrored = found * -sign - _horner(list(derivative.coef), cotangent)
    at_pole = sign * math.inf if n else graph.Where(x.equals(0), -1 / x, math.nan)
    return select(graph, is_pole, at_pole, graph.Where(x < 0, mirrored, found))
