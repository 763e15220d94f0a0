"""Python's operators and Paddle's methods on values. The dialect says which ops they build."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from types import MethodType
from typing import TYPE_CHECKING, Any, NoReturn

from irtool.ir.core.basis import basis
from irtool.ir.core.types import TensorType, VecType

if TYPE_CHECKING:
    from irtool.ir.core.graph import Value


def _operator(symbol: str, reflected: bool = False) -> Callable[[Any, Value | float], Value]:
    if reflected:
        return lambda self, other: basis().operator(symbol, other, self)
    return lambda self, other: basis().operator(symbol, self, other)


class _Method:
    def __set_name__(self, _: type, name: str) -> None:
        self.name = name

    def __get__(self, value: object, _: type) -> Callable[..., Any]:
        function = basis().method(self.name)
        return function if value is None else MethodType(function, value)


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
    __matmul__, __rmatmul__ = _operator("@"), _operator("@", reflected=True)
    __and__, __rand__ = _operator("&"), _operator("&", reflected=True)
    __or__, __ror__ = _operator("|"), _operator("|", reflected=True)
    __xor__, __rxor__ = _operator("^"), _operator("^", reflected=True)
    __lt__, __le__ = _operator("<"), _operator("<=")
    __gt__, __ge__ = _operator(">"), _operator(">=")

    # Elementwise.
    abs = _Method()
    acos = _Method()
    add = _Method()
    asin = _Method()
    atan = _Method()
    ceil = _Method()
    clip = _Method()
    conj = _Method()
    cos = _Method()
    cosh = _Method()
    divide = _Method()
    equal = _Method()
    erf = _Method()
    exp = _Method()
    expm1 = _Method()
    floor = _Method()
    imag = _Method()
    isfinite = _Method()
    isinf = _Method()
    isnan = _Method()
    log = _Method()
    log1p = _Method()
    log2 = _Method()
    log10 = _Method()
    masked_fill = _Method()
    maximum = _Method()
    minimum = _Method()
    multiply = _Method()
    not_equal = _Method()
    pow = _Method()
    real = _Method()
    reciprocal = _Method()
    round = _Method()
    rsqrt = _Method()
    scale = _Method()
    sigmoid = _Method()
    sign = _Method()
    sin = _Method()
    sinh = _Method()
    sqrt = _Method()
    square = _Method()
    subtract = _Method()
    tan = _Method()
    tanh = _Method()

    # Reductions and products.
    all = _Method()
    amax = _Method()
    amin = _Method()
    any = _Method()
    argmax = _Method()
    argmin = _Method()
    argsort = _Method()
    cumsum = _Method()
    dot = _Method()
    logsumexp = _Method()
    matmul = _Method()
    max = _Method()
    mean = _Method()
    min = _Method()
    prod = _Method()
    sort = _Method()
    std = _Method()
    sum = _Method()
    topk = _Method()
    var = _Method()

    # Moves and conversions.
    astype = _Method()
    cast = _Method()
    clone = _Method()
    detach = _Method()
    expand = _Method()
    flatten = _Method()
    flip = _Method()
    gather = _Method()
    gather_nd = _Method()
    index_select = _Method()
    numel = _Method()
    reshape = _Method()
    split = _Method()
    squeeze = _Method()
    tile = _Method()
    transpose = _Method()
    tril = _Method()
    triu = _Method()
    unbind = _Method()
    unsqueeze = _Method()

    @property
    def T(self) -> Value:
        """With its axes in reverse order."""
        return basis().operator("T", self)

    @property
    def mT(self) -> Value:
        """With its last two axes swapped."""
        return basis().operator("mT", self)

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

    def __getitem__(self: Any, key: Any) -> Value:
        if isinstance(self.type, TensorType):
            return basis().subscript(self, key)
        if not isinstance(key, int):
            raise TypeError(f"[] takes one element of a vec, and {self} is no tensor")
        return basis().element(self, key)

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "a Value has no truth value until the program runs: use pd.where, or compare with None"
        )
