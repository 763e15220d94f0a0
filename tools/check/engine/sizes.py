"""The sizes that are tried for the -1s in a program's inputs."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

from irtool.ir import Dims, IRError, TensorType, Type, Value
from irtool.ir.analysis.same_shape import symbolic_shape
from irtool.ir.core.program import Program
from irtool.ir.core.sizes import SymbolicSize
from irtool.ir.core.types import tensors
from irtool.passes.transforms.specialize import fix_sizes

Axis = tuple[str, int]
"""An input, and one of its axes."""
Sizes = dict[Axis, int]

MOST_ELEMENTS = 1 << 21  # that the -1s of one input make together
_COMMON = (4, 8, 32)
_LAST_RESORT = (2, 1, 64, 224)
_SAMPLES = (1024, 16000)  # of sound: a few frames of a spectrum, and a second
_MOST_WRITTEN = 40
_LONG = 33  # past the widths for which a kernel or a pass may have a special case


def guesses(
    program: Program, free: Sequence[Axis], batch: int, known: Iterable[int]
) -> Iterator[Sizes]:
    """One size for every first axis, and one for the others. `known` are those of other inputs."""
    written = static_sizes(program)[:_MOST_WRITTEN]
    others = list(dict.fromkeys([batch, *known, *_COMMON, *written, *_LAST_RESORT, *_SAMPLES]))
    for first, other in [*((batch, n) for n in others), *((n, n) for n in others[1:])]:
        yield {(name, axis): other if axis else first for name, axis in free}


def static_sizes(program: Program) -> list[int]:
    types = (type for op in program.walk() for v in op.results for type in tensors(v.type))
    return list(dict.fromkeys(size for type in types for size in type.dims or () if size > 1))


def empties_a_tensor(program: Program, shapes: Mapping[str, Dims]) -> bool:
    """Does a size of -1 in the program's types become 0, if its inputs have these shapes?"""
    copy = program.clone()
    values = [value for op in copy.block for value in op.results]
    filled = [value for value in values if not _is_empty(value.type)]
    with suppress(IRError):  # a branch that the run did not take may not fit them
        fix_sizes(copy, shapes)
    return any(_is_empty(value.type) for value in filled)


def _is_empty(type: Type) -> bool:
    return any(0 in (tensor.dims or ()) for tensor in tensors(type))


def depends_on_data(value: Value) -> bool:
    """Has it a size that those of the inputs do not tell, as the result of a mask has?"""
    if not isinstance(value.type, TensorType) or value.type.dims is None:
        return False
    sizes = (size for size in symbolic_shape(value) if isinstance(size, SymbolicSize))
    return any(not isinstance(symbol.owner, str) for size in sizes for symbol in size.symbols)


def variations(sizes: Sizes, written: Iterable[int]) -> Iterator[Sizes]:
    """Sizes that show other faults: 1 against a larger one, unequal ones, and long ones.

    The long ones are past each number that is `written` in the ops of interest.
    """

    def with_size(size: int, axes: Iterable[Axis]) -> Sizes:
        return sizes | dict.fromkeys(axes, size)

    for axis in sizes:
        yield with_size(1, [axis])
    for name in dict.fromkeys(name for name, _ in sizes):
        yield with_size(1, (axis for axis in sizes if axis[0] == name))
    yield with_size(1, sizes)
    yield {axis: size + 1 + axis[1] for axis, size in sizes.items()}
    yield {axis: size + place for place, (axis, size) in enumerate(sizes.items())}
    past = [size + 1 for size in written if size < MOST_ELEMENTS]
    for index in sorted({index for _, index in sizes}):
        along = [axis for axis in sizes if axis[1] == index]
        fitting = [n for n in (_LONG, *past) if largest(with_size(n, along)) <= MOST_ELEMENTS]
        if fitting:
            yield with_size(max(fitting), along)


def largest(sizes: Sizes) -> int:
    """The largest product of the sizes that one input has for its -1s."""
    products: dict[str, int] = defaultdict(lambda: 1)
    for (name, _), size in sizes.items():
        products[name] *= size
    return max(products.values(), default=1)
