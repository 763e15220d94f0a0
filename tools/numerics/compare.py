"""Comparing two arrays, with a tolerance for each element.

An element may differ by a fraction of its own size, plus the rounding error that it may carry.
`rounding` measures that error, which takes several runs, so it is asked for only when needed.
"""

from collections.abc import Iterable
from typing import Any

import attrs
import numpy as np

from irtool.ir import Array

TOLERANCES = {
    "float64": 1e-9,
    "complex128": 1e-9,
    "float32": 2e-5,
    "complex64": 2e-5,
    "float16": 4e-3,
    "bfloat16": 3e-2,
}
"""Relative to each element. Other dtypes must be equal."""

_SMALLEST_NORMAL = {"float64": 2.0**-1022, "complex128": 2.0**-1022, "float16": 2.0**-14}


@attrs.frozen
class Agreement:
    problem: str | None = None  # how the arrays differ, as a predicate: "is 1 at [0], not 2"
    error: float = 0  # the largest relative one among the elements that differ
    compared: bool = False  # whether any number was compared: NaN beside NaN is not one
    precision: float = 0  # the median relative tolerance of the elements


def is_inexact(data: Any) -> bool:
    """Is it an array of floats, real or complex?"""
    return isinstance(data, np.ndarray) and data.dtype.name in TOLERANCES


def widened(array: Array) -> Array:
    return array.astype(complex if array.dtype.kind == "c" else float, copy=False)


def magnitude(array: Array) -> Array:
    """The absolute values, with 0 for those that are not finite."""
    return np.where(np.isfinite(array), np.abs(array), 0)


def first_true(mask: Array) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(np.argmax(mask), mask.shape)))


def distance(first: Array, second: Array) -> Array:
    """Zero between two NaNs or two equal infinities; infinite between those and anything else."""
    first, second = widened(first), widened(second)
    with np.errstate(all="ignore"):
        same = (first == second) | (np.isnan(first) & np.isnan(second))
        apart = np.abs(first - second)
    return np.where(same, 0, np.where(np.isnan(apart), np.inf, apart))


def compare(
    expected: Array,
    actual: Array,
    tolerance: float | None = None,
    noise: Iterable[Array] = (),
    finite_only: bool = False,
) -> Agreement:
    """`noise` gives estimates of each element's rounding error, of which the largest counts.

    With `finite_only`, elements that `expected` does not have as finite numbers are left out.
    """
    if (expected.shape, expected.dtype) != (actual.shape, actual.dtype):
        found, wanted = (f"{array.dtype}{list(array.shape)}" for array in (actual, expected))
        return Agreement(f"is {found}, not {wanted}", np.inf)
    if not expected.size:
        return Agreement(compared=True)
    values = widened(expected)
    size = magnitude(values)
    counted = (
        np.isfinite(values) if finite_only else ~(np.isnan(values) & np.isnan(widened(actual)))
    )
    if is_inexact(expected):
        name = expected.dtype.name
        relative = TOLERANCES[name] if tolerance is None else tolerance
        # Kernels may flush subnormal numbers to zero.
        floor = _SMALLEST_NORMAL.get(name, 2.0**-126) if relative else 0
        own, error = relative * size + floor, distance(expected, actual)
    else:  # float64 cannot tell large integers apart
        own = np.zeros(size.shape)
        error = np.maximum(distance(expected, actual), expected != actual)
    allowed = own
    wrong = counted & (error > allowed)
    for estimate in noise if wrong.any() else ():
        if estimate.shape == expected.shape:
            # A trial that left an op's domain does not excuse a finite difference.
            is_void = np.isinf(estimate) & np.isfinite(error)
            allowed = np.maximum(allowed, own + np.where(is_void, 0, estimate))
            wrong = counted & (error > allowed)
        if not wrong.any():
            break
    if wrong.any():
        at = first_true(wrong)
        count = f"{np.count_nonzero(wrong)} of {expected.size} differ"
        with np.errstate(all="ignore"):
            largest = float(np.max(error[wrong] / size[wrong]))
        problem = f"is {actual[at]!s} at {list(at)}, not {expected[at]!s} ({count})"
        return Agreement(problem, largest)
    counted = counted & np.isfinite(allowed)
    return Agreement(compared=bool(counted.any()), precision=_median(allowed, size, counted))


def _median(allowed: Array, size: Array, counted: Array) -> float:
    """Of some elements that stand out from their rounding error. The others are zero within it."""
    some = slice(None, None, size.size // 1000 + 1)
    allowed, size, counted = (np.ravel(array)[some] for array in (allowed, size, counted))
    clear = counted & (size > allowed)
    return float(np.median(allowed[clear] / size[clear])) if clear.any() else 0
