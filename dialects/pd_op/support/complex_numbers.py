"""Dtypes, samples and idioms for formulas that serve real and complex numbers alike."""

import numpy as np

from irtool.dialects import pd
from irtool.ir import FLOAT, DType, Value
from irtool.ir.core.types import COMPLEX
from irtool.ir.ops.samples import Draw

PARTS = frozenset({DType.float32, DType.float64})
"""The dtypes of the parts of a complex number."""
INEXACT = FLOAT | COMPLEX


def real_dtype(dtype: DType) -> DType:
    return {DType.complex64: DType.float32, DType.complex128: DType.float64}.get(dtype, dtype)


def complex_dtype(dtype: DType) -> DType:
    return DType.complex128 if real_dtype(dtype) is DType.float64 else DType.complex64


def conjugate(x: Value) -> Value:
    return pd.conj(x) if x.dtype in COMPLEX else x


def real_part(x: Value) -> Value:
    return pd.real(x) if x.dtype in COMPLEX else x


def times_i(x: Value) -> Value:
    """The imaginary numbers i x, for a real x."""
    return pd.complex(0, x)


def complex_draw(*shape: int) -> Draw:
    """A complex operand of a sample."""
    return Draw(
        shape,
        DType.complex128,
        lambda rng: np.asarray(rng.uniform(-2, 2, shape) + 1j * rng.uniform(-2, 2, shape)),
    )
