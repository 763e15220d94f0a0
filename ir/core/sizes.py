"""The algebra of sizes that only a run will tell.

A size is an `int` or a `SymbolicSize`: a polynomial with integer coefficients, whose variables are
atoms. An atom is a `Symbol`, or a `Call` of floor division, min, max or broadcasting. Every
operation gives a normal form, and a plain `int` if no atom is left. So `a == b` proves that two
sizes are equal on every run, while `a != b` proves nothing. Order is decided from intervals; if
they cannot decide it, a comparison raises NotStaticError.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import attrs

from irtool.ir.core.diagnostics import NotStaticError

Bounds = tuple[float, float]


@attrs.frozen(cache_hash=True)
class Symbol:
    """One size of a tensor or, if `signed`, one element of a tensor of integers."""

    owner: object  # an input's name, or the value in which it first appears
    index: int
    signed: bool = False

    def __str__(self) -> str:
        owner = f"value({self.owner})" if self.signed else self.owner
        return f"{owner}[{self.index}]"

    @property
    def nameless(self) -> bool:
        return type(self.owner) is object

    @property
    def bounds(self) -> Bounds:
        return (-math.inf if self.signed else 0, math.inf)


@attrs.frozen(cache_hash=True)
class Call:
    function: str  # a key of _FUNCTIONS
    arguments: tuple[int, ...] | frozenset[int]
    bounds: Bounds = attrs.field(eq=False)


Atom = Symbol | Call
Monomial = frozenset[tuple[Atom, int]]
"""Atoms with their powers."""
_ONE: Monomial = frozenset()

if TYPE_CHECKING:  # so that one annotation, like one rule, serves numbers and symbols
    _Integer = int
else:
    _Integer = object


class SymbolicSize(_Integer):
    """A size that depends on the run. It has `+`, `-`, `*`, `//` and `%`, also with numbers."""

    __array_ufunc__ = None  # a NumPy integer on the left defers to this class

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms
        self._hash = hash(frozenset(terms.items()))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SymbolicSize) and self.terms == other.terms

    def __repr__(self) -> str:
        return "-1" if any(symbol.nameless for symbol in self.symbols) else format_size(self)

    def __add__(self, other: int) -> int:
        terms = dict(self.terms)
        for monomial, factor in _terms(other).items():
            terms[monomial] = terms.get(monomial, 0) + factor
        return _polynomial(terms)

    def __mul__(self, other: int) -> int:
        if type(other) is int:
            return _polynomial({monomial: m * other for monomial, m in self.terms.items()})
        terms = Counter[Monomial]()
        for left, m in self.terms.items():
            for right, n in _terms(other).items():
                terms[_monomial_product(left, right)] += m * n
        return _polynomial(terms)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> int:
        return self * -1

    def __sub__(self, other: int) -> int:
        return self + -other

    def __rsub__(self, other: int) -> int:
        return -self + other

    def __floordiv__(self, other: int) -> int:
        return floor_divide(self, other)

    def __rfloordiv__(self, other: int) -> int:
        return floor_divide(other, self)

    def __mod__(self, other: int) -> int:
        return self - self // other * other

    def __rmod__(self, other: int) -> int:
        return other - other // self * self

    def __le__(self, other: int) -> bool:
        low, high = value_range(self - other)
        if low <= 0 < high:
            raise NotStaticError(f"only a run can compare the sizes {self} and {other}")
        return high <= 0

    def __lt__(self, other: int) -> bool:
        return self <= other - 1

    def __ge__(self, other: int) -> bool:
        return not self < other

    def __gt__(self, other: int) -> bool:
        return not self <= other

    def __bool__(self) -> bool:
        return self > 0 or self < 0

    @cached_property
    def atoms(self) -> frozenset[Atom]:
        """All that occur in it, at any depth."""
        outer = {atom for monomial in self.terms for atom, _ in monomial}
        arguments = [n for atom in outer if isinstance(atom, Call) for n in atom.arguments]
        return frozenset(outer).union(*(n.atoms for n in arguments if isinstance(n, SymbolicSize)))

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        return frozenset(atom for atom in self.atoms if isinstance(atom, Symbol))

    @cached_property
    def weight(self) -> int:
        """About how long it is when it is written out."""
        powers = [pair for monomial in self.terms for pair in monomial]
        inner = [n for atom, _ in powers if isinstance(atom, Call) for n in atom.arguments]
        coefficient_bytes = max(self.terms.values(), key=abs).bit_length() // 8
        own = sum(power for _, power in powers) + coefficient_bytes
        return own + sum(n.weight for n in inner if isinstance(n, SymbolicSize))

    def at(self, shapes: Mapping[str, Sequence[int]]) -> int:
        """The size if some inputs have these shapes: a number, unless other symbols are left."""
        known: dict[Atom, int] = {
            symbol: shapes[symbol.owner][symbol.index]
            for symbol in self.symbols
            if isinstance(symbol.owner, str) and symbol.owner in shapes and not symbol.signed
        }
        return substitute(self, known)


def is_symbolic(size: object) -> bool:
    return isinstance(size, SymbolicSize)


def size_of(atom: Atom) -> int:
    return SymbolicSize({frozenset({(atom, 1)}): 1})


def fresh_size(signed: bool = False) -> int:
    """A size that is known to equal no other."""
    return size_of(Symbol(object(), 0, signed))


def as_atom(size: int) -> Atom | None:
    """The atom, if the size is nothing more."""
    if isinstance(size, SymbolicSize) and len(size.terms) == 1:
        ((monomial, factor),) = size.terms.items()
        if factor == 1 and len(monomial) == 1:
            ((atom, power),) = monomial
            return atom if power == 1 else None
    return None


def symbols_of(sizes: Iterable[object]) -> frozenset[Symbol]:
    return frozenset[Symbol]().union(*(n.symbols for n in sizes if isinstance(n, SymbolicSize)))


def _terms(size: int) -> dict[Monomial, int]:
    if isinstance(size, SymbolicSize):
        return size.terms
    return {_ONE: size.__index__()}


def _polynomial(terms: Mapping[Monomial, int]) -> int:
    kept = {monomial: factor for monomial, factor in terms.items() if factor}
    return SymbolicSize(kept) if kept.keys() - {_ONE} else kept.get(_ONE, 0)


def _monomial_product(left: Monomial, right: Monomial) -> Monomial:
    if not left or not right:
        return left or right
    powers = dict(left)
    for atom, power in right:
        powers[atom] = powers.get(atom, 0) + power
    for atom in [atom for atom in powers if atom.bounds == (0, 1)]:
        powers[atom] = 1
        if isinstance(atom, Call) and atom.function == "min" and 1 in atom.arguments:
            if any(as_atom(argument) in powers for argument in atom.arguments):
                del powers[atom]  # n * min(n, 1) = n
    return frozenset(powers.items())


def value_range(size: int) -> Bounds:
    """The least and the greatest value that it may have."""
    low, high = 0.0, 0.0
    if not isinstance(size, SymbolicSize):
        return size, size
    for monomial, factor in size.terms.items():
        ends: Bounds = (factor, factor)
        for atom, power in monomial:
            for _ in range(power):
                corners = [a * b if a and b else 0 for a in ends for b in atom.bounds]
                ends = min(corners), max(corners)
        low, high = low + ends[0], high + ends[1]
    return low, high


def _call(function: str, arguments: Any, low: float, high: float) -> int:
    if low == high:
        return int(low)
    return size_of(Call(function, arguments, (low, high)))


def _arguments(size: int, function: str) -> frozenset[int]:
    """For an associative function: the arguments if the size is a call of it, or else the size."""
    atom = as_atom(size)
    nested = isinstance(atom, Call) and atom.function == function
    return frozenset(atom.arguments if isinstance(atom, Call) and nested else [size])


def floor_divide(a: int, b: int) -> int:
    if not isinstance(b, SymbolicSize):
        return _divide_by_number(a, b) if isinstance(a, SymbolicSize) else a // b
    if a == b:
        return 1
    if len(b.terms) == 1:  # a run that divides by zero has failed, so common factors cancel
        ((divisor, factor),) = b.terms.items()
        quotients = {_quotient(monomial, divisor): n for monomial, n in _terms(a).items()}
        if None not in quotients:
            return _polynomial({m: n for m, n in quotients.items() if m is not None}) // factor
    low, high = value_range(a)
    if low >= 0 and value_range(b)[0] >= 0:
        return _call("//", (a, b), 0, high)
    return _call("//", (a, b), -math.inf, math.inf)


def _quotient(monomial: Monomial, divisor: Monomial) -> Monomial | None:
    powers = Counter(dict(monomial))
    powers.subtract(dict(divisor))
    return None if min(powers.values()) < 0 else frozenset((+powers).items())


def _divide_by_number(a: SymbolicSize, b: int) -> int:
    if b < 0:
        return -a // -b
    whole = {m: n // b for m, n in a.terms.items() if not m or n % b == 0}
    rest = a - _polynomial(whole) * b
    if not isinstance(rest, SymbolicSize):
        return _polynomial(whole)
    offset = rest.terms.get(_ONE, 0)
    common = math.gcd(b, *(n for m, n in rest.terms.items() if m))
    rest, b = _polynomial({m: n // common for m, n in rest.terms.items()}), b // common
    inner = as_atom(rest - offset // common)
    if isinstance(inner, Call) and inner.function == "//":
        dividend, divisor = inner.arguments
        if not is_symbolic(divisor):  # (n // k + c) // b = (n + c * k) // (k * b)
            return _polynomial(whole) + (dividend + offset // common * divisor) // (divisor * b)
    low, high = (end if math.isinf(end) else end // b for end in value_range(rest))
    return _polynomial(whole) + _call("//", (rest, b), low, high)


def minimum(*sizes: int) -> int:
    return _extreme("min", min, sizes)


def maximum(*sizes: int) -> int:
    return _extreme("max", max, sizes)


def _extreme(function: str, pick: Callable[..., Any], sizes: Sequence[int]) -> int:
    if not any(map(is_symbolic, sizes)):
        return int(pick(sizes))
    sign = 1 if pick is max else -1
    kept: list[int] = []
    for size in frozenset[int]().union(*(_arguments(size, function) for size in sizes)):
        if not any(value_range(sign * (other - size))[0] >= 0 for other in kept):
            kept = [other for other in kept if value_range(sign * (size - other))[0] < 0] + [size]
    if len(kept) == 1:
        return kept[0]
    lows, highs = zip(*map(value_range, kept))
    return _call(function, frozenset(kept), pick(lows), pick(highs))


def termwise_maximum(sizes: Sequence[int]) -> int:
    """One polynomial that is at least each of them, if no atom is negative."""
    terms = list(map(_terms, sizes))
    monomials = [monomial for each in terms for monomial in each]
    return _polynomial({m: max(each.get(m, 0) for each in terms) for m in monomials})


def nonzero(size: int) -> int:
    """For a size that is not negative: 0 if it is 0, and otherwise 1."""
    if isinstance(size, SymbolicSize) and len(size.terms) == 1:
        ((monomial, factor),) = size.terms.items()
        if factor > 0 and all(atom.bounds[0] >= 0 for atom, _ in monomial):
            return math.prod(minimum(size_of(atom), 1) for atom, _ in monomial)
    return minimum(size, 1)


def broadcast_sizes(*sizes: int) -> int:
    """What sizes become if they do broadcast. That proves nothing of them: any may be 1."""
    given = frozenset[int]().union(*(_arguments(size, "broadcast") for size in sizes)) - {1}
    numbers = [size for size in given if not is_symbolic(size)]
    if numbers or not given:
        return max(numbers, default=1)
    kept: list[int] = []
    for size in given:
        if not any(_prevails(other, size) for other in kept):
            kept = [other for other in kept if not _prevails(size, other)] + [size]
    return kept[0] if len(kept) == 1 else _call("broadcast", frozenset(kept), 0, math.inf)


def _prevails(size: int, other: int) -> bool:
    """Is `size` the result whenever the two broadcast?"""
    limits = _arguments(other, "min")
    if size in limits and all(value_range(limit)[0] >= 1 for limit in limits - {size}):
        return True
    return other * nonzero(size) == size


_FUNCTIONS: dict[str, Callable[..., int]] = {
    "//": floor_divide,
    "min": minimum,
    "max": maximum,
    "broadcast": broadcast_sizes,
}


def substitute(size: int, known: Mapping[Atom, int]) -> int:
    """The size with other sizes in the place of some atoms."""
    if not isinstance(size, SymbolicSize) or size.atoms.isdisjoint(known):
        return size

    def replaced(atom: Atom) -> int:
        if atom in known or isinstance(atom, Symbol):
            return known.get(atom, size_of(atom))
        arguments = [substitute(argument, known) for argument in atom.arguments]
        if atom.function == "//" and arguments[1] == 0:
            return size_of(atom)  # such a run fails
        return _FUNCTIONS[atom.function](*arguments)

    return sum(
        math.prod((replaced(atom) for atom, power in monomial for _ in range(power)), start=factor)
        for monomial, factor in size.terms.items()
    )


def format_size(size: int, name: Callable[[Symbol], str] = str) -> str:
    """As a Python expression, with the highest powers first."""
    if not isinstance(size, SymbolicSize):
        return str(size)
    terms = []
    for monomial, factor in size.terms.items():
        alone = len(monomial) == 1 and factor == 1 and all(power == 1 for _, power in monomial)
        factors = sorted(
            _format_atom(atom, name, alone) + (f"**{power}" if power > 1 else "")
            for atom, power in monomial
        )
        coefficient = [] if abs(factor) == 1 and factors else [str(abs(factor))]
        degree = sum(power for _, power in monomial)
        terms.append((-degree, factor < 0, factors, "*".join(coefficient + factors)))
    signed = [(" - " if negative else " + ") + text for _, negative, _, text in sorted(terms)]
    text = "".join(signed)
    return text[3:] if text.startswith(" + ") else "-" + text[3:]


def _format_atom(atom: Atom, name: Callable[[Symbol], str], alone: bool) -> str:
    if isinstance(atom, Symbol):
        return name(atom)
    if atom.function != "//":
        ordered = sorted((not is_symbolic(n), format_size(n, name)) for n in atom.arguments)
        return f"{atom.function}({', '.join(text for _, text in ordered)})"
    simple = [not is_symbolic(n) or _is_word(as_atom(n)) for n in atom.arguments]
    texts = [format_size(n, name) for n in atom.arguments]
    quotient = "//".join(text if bare else f"({text})" for text, bare in zip(texts, simple))
    return quotient if alone else f"({quotient})"


def _is_word(atom: Atom | None) -> bool:
    """Is it written as a name or a call, and so needs no parentheses?"""
    return isinstance(atom, Symbol) or (atom is not None and atom.function != "//")
