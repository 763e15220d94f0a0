"""What the analysis of sizes knows of a value, and how such knowledge is combined."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from irtool.ir.analysis.equalities import NO_EQUALITIES, Equalities, too_long
from irtool.ir.core.graph import Value
from irtool.ir.core.sizes import Symbol, is_symbolic, size_of, symbols_of
from irtool.ir.core.types import Dims, tensors
from irtool.ir.ops.constants import constant
from irtool.ir.ops.shapes import Equality
from irtool.ir.ops.size_rules import holds_sizes

Shape = Dims | Symbol | None
"""Sizes; a symbol for a whole shape of unknown rank; or None if nothing is known."""


class Sizes(NamedTuple):
    """Of one value."""

    shapes: tuple[Shape, ...]  # one for each tensor in its type
    elements: Dims | None = None  # flat, if it holds a few integers


Operands = Sequence[Sizes | None]


class Fact(NamedTuple):
    """What holds of a value when it is defined."""

    sizes: Sizes
    equalities: Equalities = NO_EQUALITIES
    sole_name: bool = True  # no op can write the tensor under an earlier name
    likeness: object = None  # see `situations`; None until someone asks


class Summary(NamedTuple):
    """What follows for an op from its operands.

    A negative size is unknown. Below -1, equal numbers stand for equal sizes.
    """

    results: list[Sizes]
    required: list[Equality]


def symbols_in(fact: Fact) -> set[Symbol]:
    """The symbols in a value's sizes and elements."""
    lists = [*fact.sizes.shapes, fact.sizes.elements]
    found = symbols_of(n for sizes in lists if isinstance(sizes, tuple) for n in sizes)
    return {*found, *(shape for shape in lists if isinstance(shape, Symbol))}


def under(sizes: Sizes, known: Equalities) -> Sizes:
    """The same sizes, in the terms that some equalities prefer."""
    if not known:
        return sizes
    shapes = [tuple(map(known.apply, s)) if isinstance(s, tuple) else s for s in sizes.shapes]
    return Sizes(tuple(shapes), sizes.elements and tuple(map(known.apply, sizes.elements)))


def common(choices: Sequence[Sizes]) -> Sizes:
    """What holds whichever of them is chosen."""
    shapes: list[Shape] = []
    for first, *others in zip(*(choice.shapes for choice in choices)):
        ranked = [shape for shape in others if isinstance(shape, tuple)]
        if all(shape == first for shape in others):
            shapes.append(first)
        elif isinstance(first, tuple) and [len(first)] * len(others) == list(map(len, ranked)):
            shapes.append(tuple(n if set(rest) == {n} else -1 for n, *rest in zip(first, *ranked)))
        else:
            shapes.append(None)
    same_elements = len({choice.elements for choice in choices}) == 1
    return Sizes(tuple(shapes), choices[0].elements if same_elements else None)


def in_terms_of(summary: Summary, operands: Operands) -> Summary:
    """Without the symbols that a rule or a body made: they mean other sizes in each use."""
    given = list(filter(None, operands))
    whole_shapes = {shape for sizes in given for shape in sizes.shapes}
    lists = [*whole_shapes, *(sizes.elements for sizes in given)]
    known = symbols_of(n for sizes in lists if isinstance(sizes, tuple) for n in sizes)
    unknowns: dict[int, int] = {}

    def expressible(*sizes: int) -> bool:
        return symbols_of(sizes) <= known and not any(map(too_long, sizes))

    def restricted(shape: Shape) -> Shape:
        if not isinstance(shape, tuple):
            return shape if shape in whole_shapes else None
        sizes = [n if is_symbolic(n) or n >= 0 else -1 for n in shape]
        return tuple(
            n if expressible(n) else unknowns.setdefault(n, -2 - len(unknowns)) for n in sizes
        )

    results = [
        Sizes(tuple(map(restricted, shapes)), elements if expressible(*elements or ()) else None)
        for shapes, elements in summary.results
    ]
    return Summary(results, [pair for pair in summary.required if expressible(*pair)])


def complete(
    value: Value, sizes: Sizes, owner: object = None, unknowns: dict[int, int] | None = None
) -> Sizes:
    """All the sizes of a value: its type's, or else those given, or else symbols of `owner`."""
    owner = value if owner is None else owner
    unknowns = {} if unknowns is None else unknowns
    parts = tensors(value.type)
    given = sizes.shapes if len(sizes.shapes) == len(parts) else (None,) * len(parts)
    shapes: list[Shape] = []
    position = 0
    for part, shape in zip(parts, given):
        if part.static:
            shapes.append(part.dims)
        elif part.dims is None:
            whole = isinstance(shape, Symbol) or (shape is not None and not _has_unknown(shape))
            shapes.append(shape if whole else Symbol(owner, -1 - len(shapes)))
        else:
            fitting = isinstance(shape, tuple) and len(shape) == len(part.dims)
            found = list(shape if isinstance(shape, tuple) and fitting else part.dims)
            for axis, (typed, n) in enumerate(zip(part.dims, found)):
                if typed != -1:
                    found[axis] = typed
                elif too_long(n) or _has_unknown([n]):
                    symbol = size_of(Symbol(owner, position + axis))
                    found[axis] = symbol if n == -1 else unknowns.setdefault(n, symbol)
            shapes.append(tuple(found))
        position += len(part.dims or ())
    return Sizes(tuple(shapes), _elements(value, sizes.elements, owner))


def _has_unknown(sizes: Iterable[int]) -> bool:
    return any(not is_symbolic(n) and n < 0 for n in sizes)


def _elements(value: Value, found: tuple[int, ...] | None, owner: object) -> tuple[int, ...] | None:
    if not holds_sizes(value.type):
        return None
    if (data := constant(value)) is not None:
        return tuple(data.ravel().tolist())
    count = sum(part.size for part in tensors(value.type))
    if found is not None and len(found) == count:
        return found
    return tuple(size_of(Symbol(owner, index, signed=True)) for index in range(count))
