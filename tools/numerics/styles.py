"""The numbers that are drawn for an input, in several styles."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import attrs
import numpy as np

from irtool.ir import FLOAT, Array, Dims, DType, Value
from irtool.ir.core.types import COMPLEX
from irtool.ir.ops.samples import Draw
from irtool.ir.ops.tables import SAMPLES


@attrs.frozen
class Near:
    """At and around a number. An int is for the integer inputs, and a float for the others."""

    number: float


Style = (
    Literal[
        "plain", "positive", "negative", "small", "wide", "scales", "integers", "awkward", "extreme"
    ]
    | Near
)
_RANGES: dict[Style, tuple[float, float]] = {
    "positive": (0.1, 0.9),
    "negative": (-2.5, -0.1),
    "small": (-1e-3, 1e-3),
    "wide": (-8, 8),
}
_LISTS: dict[Style, Sequence[float]] = {
    "awkward": [0.0, 1.0, -1.0, 0.5, 2.0, -3.0, 6.0],
    "extreme": [0.0, 1.0, -1.0, 30.0, -30.0, 800.0, -800.0],
}
_MOST_TRIPS = 1000  # a lone integer may count trips


def draw_values(value: Value, shape: Dims, style: Style, random: "np.random.Generator") -> Array:
    numbers: Any
    if value.dtype is DType.bool:
        numbers = random.random(shape) < (1 if style == "positive" else 0.5 * (style != "negative"))
    elif value.dtype in COMPLEX:
        real, imaginary = (_floats(value, shape, style, random) for _ in range(2))
        numbers = real + 1j * imaginary
    elif value.dtype in FLOAT:
        numbers = _floats(value, shape, style, random)
    else:
        numbers = _integers(value, shape, style, random)
    with np.errstate(all="ignore"):
        return np.asarray(numbers).astype(value.dtype.numpy)


def _each_of(choices: Sequence[float], shape: Dims, random: "np.random.Generator") -> Array:
    """Random choices, among which each one occurs if there is room."""
    size = math.prod(shape)
    numbers = np.concatenate([random.permutation(choices), random.choice(choices, size)])
    return random.permutation(numbers[:size]).reshape(shape)


def _integers(value: Value, shape: Dims, style: Style, random: "np.random.Generator") -> Any:
    is_lone = math.prod(shape) == 1
    if style == "integers":
        return random.integers(2, 10, shape) * _each_of([-1, 1], shape, random)
    number = style.number if isinstance(style, Near) else None
    if isinstance(number, int) and not (is_lone and abs(number) > _MOST_TRIPS):
        return _each_of([number - 1, number, number + 1], shape, random)
    # 0 and 1 suit an index. A lone integer is more likely a count of trips.
    counts = is_lone and not any(user.definition.linear for user in value.uses)
    lowest = 2 if counts and style == "plain" else int(style == "positive")
    return random.integers(0, 2, shape) + lowest


def _floats(value: Value, shape: Dims, style: Style, random: "np.random.Generator") -> Any:
    if value.op is not None and value.op.attributes.get("persistable") == (True,):
        # Weights are scaled by their fan-in, or a deep network would overflow.
        fan_in = shape[0] if len(shape) == 2 else math.prod(shape[1:])
        tame = style if style in ("positive", "negative") else "plain"
        return _uniform(value, shape, tame, random) / math.sqrt(max(fan_in, 1))
    if style in _LISTS:
        return _each_of(_LISTS[style], shape, random)
    if isinstance(style, Near) and isinstance(style.number, float):
        return _each_of([1, -1, 1.0001, 0.5, 2, -2], shape, random) * style.number
    if style == "scales" and not _domain(value):
        return 10 ** random.uniform(-8, 5, shape) * _each_of([-1, 1], shape, random)
    return _uniform(value, shape, style, random)


def _uniform(value: Value, shape: Dims, style: Style, random: "np.random.Generator") -> Array:
    low, high = _domain(value) or _RANGES.get(style, (-1.5, 1.5))
    if style != "wide":
        return random.uniform(low, high, shape)
    # One number from each of equal parts of the range, so that a few reach its ends too.
    size = math.prod(shape)
    parts = random.permutation(size) + random.random(size)
    return np.reshape(low + (high - low) * parts / max(size, 1), shape)


def _domain(value: Value) -> tuple[float, float] | None:
    """The range in which its users' samples draw it, if that is positive: a variance, say."""
    draws = [given for given in _sample_operands(value) if isinstance(given, Draw)]
    return max((draw.bounds for draw in draws if draw.bounds and draw.bounds[0] >= 0), default=None)


def _sample_operands(value: Value) -> Iterator[Any]:
    for user in value.uses:
        for sample in SAMPLES.get(user.definition.out_of_place, ())[:1]:
            pairs = zip(user.operands, sample.operands)
            yield from (given for operand, given in pairs if operand is value)
