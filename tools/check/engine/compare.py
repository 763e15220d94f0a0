"""The one inequality by which an array agrees with its reference.

    |actual - expected| <= K * (unit * |expected| + spread)

`unit` is one rounding, and `spread` is how far the reference moves when the numbers on its way move
by one. So the bound belongs to the element: a sum that cancels gets a wide one, and a mask of -1e9
does not widen that of its neighbours. The spread takes runs to measure, and is asked for only as
long as some element needs it.
"""

from collections.abc import Iterable
from typing import Any

import attrs
import numpy as np

from irtool.ir import Array

K = 8
"""How many roundings a right kernel may be off. The spread is a sample, and not a worst case."""

_SHORT_BITS = 7  # a number of so few binary digits, such as 0.5 or 800, is taken to be exact

UNITS = {
    "float64": 2.0**-36,  # the reference is a float64 too, and cannot vouch for the last digits
    "complex128": 2.0**-36,
    "float32": 2.0**-23,
    "complex64": 2.0**-23,
    "float16": 2.0**-10,
    "bfloat16": 2.0**-7,
    "float8_e4m3fn": 2.0**-3,
    "float8_e5m2": 2.0**-2,
}

_UNDERFLOWS = {  # kernels may flush the subnormal numbers of the wider floats to zero
    "float64": 2.0**-1022,
    "complex128": 2.0**-1022,
    "float16": 2.0**-24,
    "float8_e4m3fn": 2.0**-9,
    "float8_e5m2": 2.0**-16,
}


@attrs.frozen
class Rounding:
    """How the numbers on the way to a result may have been rounded."""

    unit: float = UNITS["float64"]
    underflow: float = _UNDERFLOWS["float64"]  # the absolute error of a tiny number
    breaks_ties: bool = False  # for a gradient, which may take either side of a kink
    narrow_constants: bool = False  # a pass may have rounded constants to 16 bits

    @classmethod
    def of(cls, dtypes: Iterable[str]) -> "Rounding":
        """That of the narrowest among some dtypes."""
        floats = [name for name in ("float64", *dtypes) if name in UNITS]
        underflow = max(_UNDERFLOWS.get(name, 2.0**-126) for name in floats)
        return cls(max(UNITS[name] for name in floats), underflow)

    def at_least(self, unit: float) -> "Rounding":
        return attrs.evolve(self, unit=max(self.unit, unit))


@attrs.frozen
class Agreement:
    """True if no element differs."""

    problem: str | None = None  # how the arrays differ, as a predicate: "is 1 at [0], not 2"
    at: tuple[int, ...] | None = None
    compared: bool = False  # whether the reference had any number to compare with
    precision: float = 0  # the largest relative difference of an element
    overall: float = 0  # the relative difference of the whole, by its norm
    changes_nan: bool = False  # where the reference is not finite, the other array differs

    def __bool__(self) -> bool:
        return self.problem is None

    def __and__(self, other: "Agreement") -> "Agreement":
        if not (self and other):
            return other if self else self
        return Agreement(
            compared=self.compared or other.compared,
            precision=max(self.precision, other.precision),
            overall=max(self.overall, other.overall),
            changes_nan=self.changes_nan or other.changes_nan,
        )


def is_inexact(data: Any) -> bool:
    """Is it an array of floats, real or complex?"""
    return isinstance(data, np.ndarray) and data.dtype.name in UNITS


def is_short(values: Array) -> Array:
    scaled = np.frexp(np.abs(values))[0] * 2**_SHORT_BITS
    return np.asarray(~np.isfinite(scaled) | (scaled == np.floor(scaled)))


def widened(array: Array) -> Array:
    return array.astype(complex if array.dtype.kind == "c" else float, copy=False)


def magnitude(array: Array) -> Array:
    """The absolute values, with 0 for those that are not finite."""
    sizes = np.abs(array)
    return np.where(np.isfinite(array), sizes, np.zeros((), sizes.dtype))


def compare(
    expected: Array,
    actual: Array,
    rounding: Rounding | None = None,
    spreads: Iterable[Array] = (),
    skipped: Array | None = None,
) -> Agreement:
    """Elements that `expected` does not have as finite numbers are left out, as `skipped` ones are.

    `spreads` are estimates, of which the largest counts. The rounding is by default that of
    `actual`, which may be narrower than `expected`.
    """
    if expected.shape != actual.shape:
        return Agreement(f"has the shape {list(actual.shape)}, not {list(expected.shape)}")
    if not expected.size:
        return Agreement(compared=True)
    if expected.dtype == actual.dtype and np.array_equal(expected, actual):
        return Agreement(compared=bool(np.isfinite(expected).any()))
    rounding = rounding or Rounding.of([actual.dtype.name])
    wanted, found = widened(expected).ravel(), widened(actual).ravel()
    with np.errstate(all="ignore"):
        size, error = np.abs(wanted), np.abs(found - wanted)
        if is_inexact(actual):
            allowed = K * rounding.unit * size + rounding.underflow
        else:  # float64 cannot tell large integers apart
            allowed, error = np.zeros(size.shape), np.maximum(error, (expected != actual).ravel())
        counted = np.isfinite(size) if skipped is None else np.isfinite(size) & ~skipped.ravel()
        (outside,) = np.nonzero(counted & ~(error <= allowed))
        if outside.size and expected.dtype != actual.dtype:  # the reference may not fit the dtype
            fits = np.isfinite(wanted[outside].astype(actual.dtype))
            counted[outside[~fits]], outside = False, outside[fits]
        if outside.size:
            for spread in spreads:
                if spread.shape == expected.shape:
                    bound = allowed[outside] + K * spread.ravel()[outside]
                    # Only a result that jumps to NaN or an infinity excuses one.
                    is_within = (error[outside] <= bound) | np.isinf(bound)
                    outside = outside[~is_within]
                if not outside.size:
                    break
        if outside.size:
            at = tuple(map(int, np.unravel_index(outside[0], expected.shape)))
            shown = expected[at].astype(actual.dtype)
            count = f"{outside.size} of {expected.size} differ"
            return Agreement(f"is {actual[at]!s} at {list(at)}, not {shown!s} ({count})", at)
        return _closeness(wanted, found, size, error, counted)


def _closeness(wanted: Array, found: Array, size: Array, error: Array, counted: Array) -> Agreement:
    changes_nan = False
    if not counted.all():
        odd = ~np.isfinite(wanted)
        changes_nan = not np.array_equal(wanted[odd], found[odd], equal_nan=True)
    counted &= np.isfinite(error)
    if not counted.all():
        size, error = size[counted], error[counted]
    precision = float(np.max(error / size, where=size > 0, initial=0))
    return Agreement(None, None, bool(size.size), precision, norm_ratio(error, size), changes_nan)


def norm_ratio(error: Array, size: Array) -> float:
    largest = size.max(initial=0)
    return float(np.linalg.norm(error / largest) / np.linalg.norm(size / largest)) if largest else 0


def relative_error(expected: Array, actual: Array) -> float:
    """Of the whole, by its norm, where `expected` is finite."""
    if expected.shape != actual.shape:
        return np.inf
    finite = np.isfinite(expected)
    wanted, found = widened(expected[finite]), widened(actual[finite])
    if not wanted.any():
        return np.inf if found.any() else 0
    with np.errstate(all="ignore"):
        error = norm_ratio(np.abs(found - wanted), np.abs(wanted))
    return np.inf if np.isnan(error) else error
