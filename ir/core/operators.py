"""Python's operators on values. Each builds the op that the dialect has named for it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NoReturn

from irtool.ir.core.basis import basis
from irtool.ir.core.types import TensorType, VecType

if TYPE_CHECKING:
    from irtool.ir.core.graph import Value


def _operator(symbol: str, reflected: bool = False) -> Callable[[Any, Value | float], Value]:
    if reflected:
        return lambda self, other: basis().operator(symbol, other, self)
    return lambda self, other: basis().operator(symbol, self, other)


class Operators:
    """`==` stays identity, so that values can be keys; use `pd.equal` to compare their data."""

    __slots__ = ()
    __array_ufunc__ = None  # lets a NumPy scalar on the left defer to these

    __add__, __radd__ = _operator("+"), _operator("+", reflected=True)
    __sub__, __rsub__ = _operator("-"), _operator("-", reflected=True)
    __mul__, __rmul__ = _operator("*"), _operator("*", reflected=True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", reflected=True)
    __floordiv__, __rfloordiv__ = _operator("//"), _operator("//", reflected=True)
    __mod__, __rmod__ = _operator("%"), _operator("%", reflected=True)
    __pow__, __rpow__ = _operator("**"), _operator("**", reflected=True)
    __matmul__, __and__, __or__ = _operator("@"), _operator("&"), _operator("|")
    __lt__, __le__ = _operator("<"), _operator("<=")
    __gt__, __ge__ = _operator(">"), _operator(">=")

    def __neg__(self) -> Value:
        return basis().operator("neg", self)

    def __abs__(self) -> Value:
        return basis().operator("abs", self)

    def __invert__(self) -> Value:
        return basis().operator("~", self)

    def __iter__(self: Any) -> Iterator[Value]:
        """The elements of a vec."""
        if not isinstance(self.type, VecType):
            raise TypeError(f"{self} is {self.type}, and only a vec can be unpacked")
        return iter(basis().unpack(self))

    def __getitem__(self: Any, position: int) -> Value:
        if isinstance(self.type, TensorType) or not isinstance(position, int):
            raise TypeError(f"[] takes one element of a vec; slice {self} with pd.slice")
        return basis().element(self, position)

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "a Value has no truth value until the program runs: use pd.where, or compare with None"
        )
