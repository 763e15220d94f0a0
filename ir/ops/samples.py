"""Small example uses of an op, which drive every generic test of it."""

from collections.abc import Callable
from typing import Any

import attrs
import numpy as np

from irtool.ir.core.signature import Array
from irtool.ir.core.types import Dims, DType


@attrs.frozen
class Draw:
    """A tensor operand of a sample. One of dtype float64 is also tried in the other float types."""

    shape: Dims
    dtype: DType
    draw: Callable[["np.random.Generator"], Array]
    bounds: tuple[float, float] | None = None  # the range that suits the op
    pinned: bool = False  # its sizes must stay static


@attrs.frozen
class Sample:
    operands: tuple[Any, ...]
    attributes: dict[str, Any]
    order: int = 3  # of the highest derivative that is checked against differences


def sample(*operands: Any, **attributes: Any) -> Sample:
    """One call of an op, as in a rule. Tensors come from `real`, `index`, `mask` or `given`."""
    return Sample(operands, attributes)


def first_order(*samples: Sample) -> list[Sample]:
    """For an op whose gradient is a long formula. The check of `X_grad` covers order 2."""
    return [attrs.evolve(given, order=1) for given in samples]


def real(*shape: int, low: float = -2.0, high: float = 2.0) -> Draw:
    return Draw(
        shape, DType.float64, lambda rng: np.asarray(rng.uniform(low, high, shape)), (low, high)
    )


def positive(*shape: int) -> Draw:
    return real(*shape, low=0.5, high=2.5)


def index(*shape: int, below: int, low: int = 0) -> Draw:
    return Draw(shape, DType.int64, lambda rng: np.asarray(rng.integers(low, below, shape)))


def mask(*shape: int) -> Draw:
    return Draw(shape, DType.bool, lambda rng: np.asarray(rng.random(shape) < 0.5))


def given(values: Any, dtype: str | None = None) -> Draw:
    array = np.array(values, dtype)
    return Draw(array.shape, DType[array.dtype.name], lambda _: array)


def pinned(draw: Draw) -> Draw:
    return attrs.evolve(draw, pinned=True)
