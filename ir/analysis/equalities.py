"""Equalities between symbolic sizes, kept as a substitution that makes equal sizes identical."""

from collections.abc import Iterable

from irtool.ir.core.sizes import Atom, Symbol, SymbolicSize, as_atom, size_of, substitute
from irtool.ir.ops.shapes import Equality

_MAX_KEPT = 16  # for one value, so that the work for one op is bounded; to forget one is safe
_MAX_WEIGHT = 32


class Equalities(dict[Atom, int]):
    """What some atoms equal. No size on the right has an atom of the left. It never changes."""

    def apply(self, size: int) -> int:
        return substitute(size, self) if self else size

    def merged(self, other: "Equalities") -> "Equalities":
        if other is self or other.items() <= self.items():
            return self
        if self.items() <= other.items():
            return other
        return self.extended((size_of(atom), size) for atom, size in other.items())

    def extended(self, pairs: Iterable[Equality]) -> "Equalities":
        known = self
        for a, b in pairs:
            if len(known) >= _MAX_KEPT:
                break
            if solved := _solve(known.apply(a), known.apply(b)):
                updated = {atom: substitute(size, solved) for atom, size in known.items()}
                if not any(map(too_long, updated.values())):
                    known = Equalities(updated | solved)
        return known


NO_EQUALITIES = Equalities()


def too_long(size: object) -> bool:
    """Expressions may double with each op. One that passes this limit is replaced by a symbol."""
    return isinstance(size, SymbolicSize) and size.weight > _MAX_WEIGHT


def _solve(a: int, b: int) -> dict[Atom, int]:
    """If one side is an atom that the other lacks: that atom, with the other side."""
    choices = [
        (atom, other)
        for side, other in ((a, b), (b, a))
        if (atom := as_atom(side)) and not (isinstance(other, SymbolicSize) and atom in other.atoms)
    ]
    return dict([max(choices, key=lambda choice: _obscurity(choice[0]))]) if choices else {}


def _obscurity(atom: Atom) -> tuple[int, str]:
    """Sizes are best told in those of the inputs."""
    if isinstance(atom, Symbol):
        return (0 if isinstance(atom.owner, str) else 1, str(atom))
    return 2, str(size_of(atom))
