"""A complex tensor as two real ones. ONNX Runtime has no kernels for complex dtypes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import attrs

from irtool.ir import Array, DType
from irtool.tools.backends.onnx.graph import Graph
from irtool.tools.backends.onnx.tensor import Size, Tensor

PART_DTYPES = {DType.complex64: DType.float32, DType.complex128: DType.float64}


@attrs.frozen
class Complex:
    real: Tensor
    imag: Tensor

    def __iter__(self) -> Iterator[Tensor]:
        return iter((self.real, self.imag))

    @property
    def dtype(self) -> DType:
        return DType.complex64 if self.real.dtype is DType.float32 else DType.complex128

    def each(self, function: Callable[[Tensor], Tensor]) -> Complex:
        return Complex(function(self.real), function(self.imag))

    def with_dims(self, dims: Sequence[int] | None) -> Complex:
        return self.each(lambda part: part.with_dims(dims))

    def reshape(self, sizes: Sequence[Size]) -> Complex:
        return self.each(lambda part: part.reshape(sizes))


def converted(x: Tensor | Complex, dtype: DType) -> Tensor | Complex:
    """`cast`, from and to any dtype."""
    if dtype in PART_DTYPES:
        if isinstance(x, Tensor):
            zeros = x.graph.filled(x.graph.Shape(x), 0, PART_DTYPES[dtype])
            x = Complex(x, zeros.with_dims(x.dims))
        return x.each(lambda part: part.cast(PART_DTYPES[dtype]))
    if isinstance(x, Tensor):
        return x.cast(dtype)
    return x.real.cast(dtype) | x.imag.cast(dtype) if dtype is DType.bool else x.real.cast(dtype)


def any_constant(graph: Graph, data: Array) -> Tensor | Complex:
    if data.dtype.kind == "c":
        return Complex(graph.constant(data.real), graph.constant(data.imag))
    return graph.constant(data)
