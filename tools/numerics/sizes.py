"""The sizes that are tried for the -1s in a program's inputs."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from irtool.ir.core.program import Program
from irtool.ir.core.types import tensors

Axis = tuple[str, int]
"""An input, and one of its axes."""
Sizes = dict[Axis, int]
_LONG = 33
_FEW_ELEMENTS = 5000


def guesses(
    program: Program, free: Sequence[Axis], batch: int, known: Iterable[int]
) -> Iterator[Sizes]:
    """One size for every first axis, and one for the others. `known` are those of other inputs."""
    if not free:
        yield {}
        return
    types = [type for op in program.walk() for v in op.results for type in tensors(v.type)]
    written = [size for type in types for size in type.dims or () if size > 1]
    others = list(dict.fromkeys([batch, *known, 4, 8, 32, *written[:40], 2, 1, 64, 224]))
    for first, other in [*((batch, n) for n in others), *((n, n) for n in others[1:])]:
        yield {(name, axis): other if axis else first for name, axis in free}


def neighbours(sizes: Sizes, seed: int) -> Iterator[Sizes]:
    """Sizes that show other faults than `sizes` do: ones that broadcast, unequal and long ones."""

    def with_ones(axes: Iterable[Axis]) -> Sizes:
        return sizes | dict.fromkeys(axes, 1)

    yield with_ones(sizes)
    yield {key: size + 1 for key, size in sizes.items()}
    yield {key: size + (key[1] == 0) for key, size in sizes.items()}
    yield {key: size + key[1] for key, size in sizes.items()}
    for name in list(dict.fromkeys(name for name, _ in sizes))[:6]:
        yield with_ones(key for key in sizes if key[0] == name)
    for key in list(sizes)[:12]:
        yield with_ones([key])
    yield with_ones(key for key in sizes if key[1] == 0)
    random = np.random.default_rng(seed)
    for _ in range(4):
        yield with_ones(key for key in sizes if random.random() < 0.5)
    long = dict.fromkeys(sizes, _LONG)
    if largest(long) <= _FEW_ELEMENTS:
        yield long


def largest(sizes: Sizes) -> int:
    """The largest product of the sizes that one input has for its -1s."""
    products: dict[str, int] = defaultdict(lambda: 1)
    for (name, _), size in sizes.items():
        products[name] *= size
    return max(products.values(), default=1)
