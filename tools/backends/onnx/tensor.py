"""A value of an ONNX graph, with Python's operators and a few shorthands."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np

from irtool.ir import Array, Dims, DType, NotStaticError
from irtool.tools.backends.onnx.kernels import element_type

if TYPE_CHECKING:
    from irtool.tools.backends.onnx.graph import Graph

END = 2**62
"""A slice that ends here reaches the end of any axis."""


def _operator(kind: str, swapped: bool = False) -> Callable[[Tensor, Any], Tensor]:
    def apply(x: Tensor, other: Any) -> Tensor:
        return x.graph.node(kind, *((other, x) if swapped else (x, other)))

    return apply


@attrs.frozen(eq=False)
class Tensor:
    """A tensor or, if `is_sequence`, a list of tensors of one dtype."""

    graph: Graph
    name: str
    dtype: DType
    dims: Dims | None = None  # known for the operands of a rule, and for constants
    data: Array | None = None  # of a constant
    is_sequence: bool = False

    __array_ufunc__ = None  # NumPy's numbers leave arithmetic to the operators below

    __add__, __radd__ = _operator("Add"), _operator("Add", True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", True)
    # These are for sizes. They differ from Python's for a negative quotient, which rounds up.
    __floordiv__, __rfloordiv__ = _operator("Div"), _operator("Div", True)
    __lt__, __le__ = _operator("Less"), _operator("LessOrEqual")
    __gt__, __ge__ = _operator("Greater"), _operator("GreaterOrEqual")
    __and__, __or__, __xor__ = _operator("And"), _operator("Or"), _operator("Xor")
    __mod__ = _operator("Mod")
    equals = _operator("Equal")

    def __neg__(self) -> Tensor:
        return self.graph.Neg(self)

    def __abs__(self) -> Tensor:
        return self.graph.Abs(self)

    def __invert__(self) -> Tensor:
        return self.graph.Not(self)

    def __bool__(self) -> bool:
        raise TypeError("the data of a tensor is not known until the model runs")

    @property
    def shape(self) -> Dims:
        if self.dims is None:
            raise NotStaticError("the rank of its operands must be known")
        return self.dims

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def size(self, axis: int) -> Size:
        if self.dims is not None and self.dims[axis] != -1:
            return self.dims[axis]
        return self.graph.Gather(self.graph.Shape(self), axis)

    def sizes(self) -> list[Size]:
        return [self.size(axis) for axis in range(self.ndim)]

    def ints(self, what: str) -> list[int]:
        """The elements of a constant. `what` names it in the error if it is none."""
        if self.data is None:
            raise NotStaticError(f"ONNX needs a constant for {what}")
        return [int(n) for n in self.data.ravel()]

    def with_dims(self, dims: Sequence[int] | None) -> Tensor:
        """The same tensor, of which the caller knows the shape."""
        return attrs.evolve(self, dims=None if dims is None else tuple(dims))

    def cast(self, dtype: DType) -> Tensor:
        if dtype is self.dtype:
            return self
        to = element_type(dtype)
        if self.data is not None:
            with np.errstate(all="ignore"):
                return self.graph.constant(self.data.astype(dtype.numpy))
        return self.graph.emit("Cast", [self], [dtype], {"to": to})[0].with_dims(self.dims)

    def reshape(self, sizes: Sequence[Size] | Tensor) -> Tensor:
        """A size of 0 is an empty axis."""
        if isinstance(sizes, Tensor):
            return self.graph.Reshape(self, sizes, allowzero=1)
        dims = tuple(-1 if isinstance(n, Tensor) else n for n in sizes)
        if self.data is not None and not any(isinstance(n, Tensor) for n in sizes):
            return self.graph.constant(self.data.reshape(dims))
        if dims == self.dims and -1 not in dims:
            return self
        return self.reshape(self.graph.vector(sizes)).with_dims(dims)

    def transpose(self, perm: Sequence[int]) -> Tensor:
        if list(perm) == sorted(perm):
            return self
        dims = self.dims and [self.dims[axis] for axis in perm]
        return self.graph.Transpose(self, perm=list(perm)).with_dims(dims)

    def slice(self, axis: int, start: Size, end: Size = END) -> Tensor:
        return self.graph.Slice(self, self.graph.vector([start]), self.graph.vector([end]), [axis])


Size = int | Tensor
"""A number, or an int64 tensor of rank 0 if only the run can tell."""
