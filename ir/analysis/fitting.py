"""Choosing numbers for the inputs' sizes of -1 on which a program's ops do not fail.

An equality with a lone symbol on one side defines that symbol. The others, such as divisibility,
are met one at a time, by moving one size to the nearest number that breaks none which is met.
This is a search and may miss a solution, so only a run shows that the sizes fit.
"""

from collections.abc import Iterator, Mapping
from itertools import pairwise

from irtool.ir.analysis.same_shape import required_equalities, symbolic_shape
from irtool.ir.core.program import Program
from irtool.ir.core.sizes import Atom, Symbol, as_atom, is_symbolic, size_of, substitute, symbols_of
from irtool.ir.core.types import Dims, TensorType
from irtool.ir.ops.shapes import Equality

Choice = Mapping[tuple[str, int], int]
"""A size for each of some axes of inputs."""
_REACH = 256  # how far one size is moved
_MAX_MOVES = 32


def fitting_sizes(
    program: Program, given: Mapping[str, Dims], wished: Choice, broadcasts: bool = False
) -> dict[tuple[str, int], int]:
    """Sizes near those wished for. With `broadcasts`, sizes that broadcast are made equal too."""
    fixed: dict[Atom, int] = {
        Symbol(name, axis): n for name, shape in given.items() for axis, n in enumerate(shape)
    }
    numbers: dict[Atom, int] = {Symbol(*key): n for key, n in wished.items()}
    pairs = program.analysis(required_equalities)
    pairs = pairs + (program.analysis(_broadcast_pairs) if broadcasts else [])
    pairs = [(substitute(a, fixed), substitute(b, fixed)) for a, b in pairs]
    defined, others = _eliminate([pair for pair in pairs if symbols_of(pair) <= numbers.keys()])
    gaps = [gap for a, b in others if is_symbolic(gap := substitute(a - b, defined))]
    for _ in range(_MAX_MOVES):
        moves = (move for gap in gaps for move in _moves(gap, gaps, numbers))
        if (move := next(moves, None)) is None:
            break
        numbers |= move
    found = {key: substitute(substitute(size_of(Symbol(*key)), defined), numbers) for key in wished}
    return {key: n if not is_symbolic(n) and n > 0 else wished[key] for key, n in found.items()}


def _eliminate(pairs: list[Equality]) -> tuple[dict[Atom, int], list[Equality]]:
    """The symbols that the equalities define, and the equalities that are left."""
    defined: dict[Atom, int] = {}
    others = []
    for pair in pairs:
        a, b = (substitute(size, defined) for size in pair)
        for side, other in ((b, a), (a, b)):
            if isinstance(symbol := as_atom(side), Symbol) and symbol not in symbols_of([other]):
                defined = {key: substitute(n, {symbol: other}) for key, n in defined.items()}
                defined[symbol] = other
                break
        else:
            others.append((a, b))
    return defined, others


def _moves(gap: int, gaps: list[int], numbers: dict[Atom, int]) -> Iterator[dict[Atom, int]]:
    """Changes of one size that bring `gap` to 0, and keep those of `gaps` that are 0."""
    if substitute(gap, numbers) == 0:
        return
    met = [gap, *(other for other in gaps if substitute(other, numbers) == 0)]
    for symbol in sorted(symbols_of([gap]), key=str, reverse=True):
        rest = {key: n for key, n in numbers.items() if key != symbol}
        in_symbol = [substitute(other, rest) for other in met]
        start = numbers[symbol]
        at_0, at_1 = (substitute(in_symbol[0], {symbol: n}) for n in (0, 1))
        root = [at_0 // (at_0 - at_1)] if at_0 != at_1 else []  # if it is linear
        for n in (*range(start + 1, start + _REACH), *range(start - 1, 0, -1)[:_REACH], *root):
            if all(substitute(other, {symbol: n}) == 0 for other in in_symbol):
                yield {symbol: n}


def _broadcast_pairs(program: Program) -> list[Equality]:
    pairs: dict[Equality, None] = {}
    for op in program.block:
        for group in op.definition.like:
            operands = [value for index in group if (value := op.operands[index]) is not None]
            ranked = [v for v in operands if isinstance(v.type, TensorType) and v.type.dims]
            for a, b in pairwise(symbolic_shape(value)[::-1] for value in ranked):
                pairs |= {(m, n): None for m, n in zip(a, b) if m != n and 1 not in (m, n)}
    return list(pairs)
