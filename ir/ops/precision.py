"""Half precision. As in Paddle, an op computes it in float32, and rounds each result once."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from irtool.ir.core.basis import basis
from irtool.ir.core.graph import Value
from irtool.ir.core.types import HALF, DType, TensorType, Type, tensors


def half_dtypes(values: Sequence[Value | None]) -> list[DType]:
    """The half-precision dtypes among some tensors and vecs."""
    types = (tensor for value in values if value is not None for tensor in tensors(value.type))
    return [type.dtype for type in types if type.dtype in HALF]


def widened(value: Any) -> Any:
    """A half-precision tensor, array or list of arrays in float32. All else is left as it is."""
    if isinstance(value, Value):
        is_half = isinstance(value.type, TensorType) and value.type.dtype in HALF
        return basis().cast(value, DType.float32) if is_half else value
    if isinstance(value, np.ndarray):
        is_half = value.itemsize == 2 and value.dtype.kind not in "iu"
        return value.astype(np.float32) if is_half else value
    return list(map(widened, value)) if isinstance(value, list) else value


def rounded(results: Sequence[Value | None], types: Sequence[Type]) -> list[Value | None]:
    """Results that were computed from widened operands, in the dtypes that they should have."""
    return [
        basis().cast(value, type.dtype)
        if value is not None and isinstance(type, TensorType)
        else value
        for value, type in zip(results, types)
    ]
