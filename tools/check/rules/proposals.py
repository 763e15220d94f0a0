"""Shapes, dtypes, numbers and attributes for a generated program.

These are guesses. Type inference refuses those that do not fit, and the generator asks again.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from irtool.ir import FLOAT, INDEX, Dims, DType
from irtool.ir.core.attributes import FLOAT32, FLOAT64, INT32, INT64, KINDS, NUMBER
from irtool.ir.core.signature import REQUIRED, AttributeSpec
from irtool.tools.check.rules.choices import Choices, T
from irtool.tools.check.rules.mentions import Mentions

# Each option with its weight, and the simplest first.
DTYPES = {
    DType.float32: 8,
    DType.float64: 4,
    DType.int32: 3,
    DType.int64: 2,
    DType.bool: 1,
    DType.float16: 1,
    DType.bfloat16: 1,
    DType.uint8: 1,
    DType.int8: 1,
    DType.int16: 0.5,
    DType.complex64: 1,
    DType.complex128: 0.5,
}
LENGTHS = {2: 3, 1: 1, 3: 1, 4: 0.3, 5: 0.1}  # of a vec
_RANKS = {1: 3, 2: 6, 0: 1.5, 3: 5, 4: 4.5, 5: 0.5, 6: 0.3}
_SHORT_SIZES = {2: 7, 3: 6, 1: 3, 4: 2, 5: 0.5, 0: 0.8}
_SIZES = _SHORT_SIZES | {8: 0.4, 9: 0.3, 256: 0.3}  # two blocks; a square; where a byte wraps
_ROUND_REALS = (2.0, 1.0, 0.0, -1.0, 0.5, -2.0, 3.0, -0.5, 0.25, 1.5)
_ODD_REALS = (1 / 3, 1 + 2.0**-18, 1e-9)  # of many digits; and what `isclose` takes for 1 and for 0
_REALS = dict.fromkeys(_ROUND_REALS, 1.0) | dict.fromkeys(_ODD_REALS, 0.7)
_INTEGERS = dict.fromkeys((1, 0, 2, -1, 3, -2), 1.0) | {7: 0.3, -7: 0.3}  # past the short sizes
_MASKING = -math.inf  # what a mask is filled with
_PAST_FLOAT32 = 2.0**24 + 1  # the first integer that a float32 cannot hold
_LONGEST = 4096  # of the sizes that are taken from a rule's code
_AXIS_WORDS = ("axis", "axes", "dim")  # in the name of an operand or attribute that counts axes


class Proposals:
    """`dtype` and `shape` are those of the program. Most of its inputs stay near them."""

    def __init__(self, choices: Choices, mentions: Mentions, finite: bool) -> None:
        self._choices, self._mentions, self._finite = choices, mentions, finite
        self.dtype = self.any_dtype("dtype")
        self.shape = self._any_shape("shape")

    def any_dtype(self, key: str) -> DType:
        """A float of 8 bits is tried only if the rule names it, since few ops can take one."""
        named = [dtype for dtype in self._mentions.dtypes if dtype is not DType.Undefined]
        return self._choices.weighted(key, DTYPES | {d: DTYPES.get(d, 0) + 1 for d in named})

    def _any_shape(self, key: str) -> Dims:
        rank = self._choices.weighted(f"{key} rank", _RANKS)
        if self._choices.chance(f"{key} square", 0.2):  # so that mixed-up axes still fit
            return (self._choices.weighted(f"{key} side", _SHORT_SIZES),) * rank
        return tuple(self._size(f"{key} {axis}") for axis in range(rank))

    def _size(self, key: str) -> int:
        written = [n for n in self._mentions.integers if max(_SHORT_SIZES) < n <= _LONGEST]
        if written and self._choices.chance(f"{key} long", 0.25):
            return self._choices.pick(f"{key} written", [*written, 2 * written[0]])
        return self._choices.weighted(key, _SIZES)

    def shape_near(self, key: str, like: Dims) -> Dims:
        """One that an op may well take beside `like`."""
        choices = self._choices
        kinds = {"same": 8, "broadcast": 5, "resized": 1, "product": 2, "vector": 1, "any": 1}
        kind = choices.weighted(f"{key} shape", kinds)
        if kind == "same":
            return like
        if kind == "any" or not like:
            return self._any_shape(f"{key} own")
        if kind == "broadcast":
            return self._broadcast(key, like)
        if kind == "product":
            return like[-1], self._size(f"{key} size")
        axis = choices.pick(f"{key} axis", range(len(like)))
        if kind == "vector":
            return (like[axis],)
        return (*like[:axis], self._size(f"{key} size"), *like[axis + 1 :])

    def _broadcast(self, key: str, like: Dims) -> Dims:
        """Smaller or larger than `like`, in its rank and in each size."""
        choices = self._choices
        rank = choices.pick(f"{key} rank", range(len(like) + 2))
        padded = (1, *like)[len(like) + 1 - rank :]
        return tuple(
            (2 if size == 1 else 1) if choices.chance(f"{key} spreads {axis}", 0.35) else size
            for axis, size in enumerate(padded)
        )

    def size_among(self, key: str, sizes: Sequence[int]) -> int:
        """Mostly one of those that the program has already."""
        if sizes and not self._choices.chance(f"{key} new", 0.25):
            return self._choices.pick(f"{key} old", sizes)
        return self._size(key)

    def real(self, key: str) -> float:
        return self._own_or_written(key, _REALS, self._mentions.reals)

    def element(self, key: str, dtype: DType) -> float:
        """For a constant tensor."""
        extreme = _MASKING if dtype in FLOAT else _PAST_FLOAT32 if dtype in INDEX else None
        if extreme and not self._finite and self._choices.chance(f"{key} extreme", 0.08):
            return extreme
        return float(np.array(self.real(key)).astype(dtype.numpy).real)

    def _own_or_written(self, key: str, own: Mapping[T, float], written: Sequence[T]) -> T:
        if written and self._choices.chance(f"{key} from the rule", 0.5):
            return self._choices.pick(f"{key} written", written)
        return self._choices.weighted(f"{key} value", own)

    def integer(self, key: str, name: str, like: Dims) -> int:
        """For the operand or attribute `name` of an op whose first operand is shaped `like`."""
        if _counts_axes(name):
            rank = len(like)
            return self._choices.pick(
                f"{key} axis", [*range(rank), *range(-1, -rank - 2, -1), rank]
            )
        return self._own_or_written(key, _INTEGERS, self._mentions.integers)

    def integers(self, key: str, name: str, like: Dims, usual: Sequence[int]) -> list[int]:
        """The same for a list. `usual` is what a sample has there."""
        choices, rank = self._choices, len(like)
        if self._mentions.lists and choices.chance(f"{key} from the rule", 0.25):
            return list(choices.pick(f"{key} written", self._mentions.lists))
        if name == "perm":
            if rank >= 2 and choices.chance(f"{key} of matrices", 0.3):
                return [*self._axes(key, rank - 2, rank - 2), rank - 1, rank - 2]
            return self._axes(key, rank, rank)
        if _counts_axes(name):
            count = choices.weighted(f"{key} count", {1: 5, 0: 1, 2: 2, 3: 0.5})
            return self._axes(key, rank + choices.chance(f"{key} adds", 0.2), count)
        if name.endswith("shape"):
            return self._new_shape(key, like)
        if name == "sections" and like:
            size = choices.pick(f"{key} of", like)
            first = choices.pick(f"{key} first", [*range(1, size + 1), 0])
            return [first, choices.pick(f"{key} rest", (size - first, -1))]
        kind = choices.weighted(f"{key} length", {"usual": 3, "one": 1, "rank": 1})
        length = {"usual": len(usual), "one": 1, "rank": rank}[kind]
        return [self.integer(f"{key} {index}", name, like) for index in range(length)]

    def _axes(self, key: str, rank: int, count: int) -> list[int]:
        """Distinct ones in any order, of which some may count from the end."""
        choices, left, axes = self._choices, list(range(rank)), []
        may_be_negative = choices.chance(f"{key} negative", 0.35)
        for index in range(min(count, rank)):
            axis = left.pop(choices.pick(f"{key} {index}", range(len(left))))
            is_positive = not may_be_negative or choices.chance(f"{key} {index} positive", 0.3)
            axes.append(axis if is_positive else axis - rank)
        return axes

    def _new_shape(self, key: str, like: Dims) -> list[int]:
        """One that a tensor shaped `like` may be reshaped or expanded to."""
        choices = self._choices
        cut = choices.pick(f"{key} cut", range(len(like) + 1))
        before, after = like[:cut], like[cut:]
        shapes = [
            like,
            (math.prod(like),),
            like[::-1],
            (math.prod(before), math.prod(after)),
            (*before, 1, *after),
            (1, *like, 1, 1),
            (2, *like),
            tuple(size for size in like if size != 1),
            tuple(3 if size == 1 else size for size in like),
            self.shape,
        ]
        shape = list(choices.pick(f"{key} target", shapes))
        for marker in (-1, 0):  # a size that is worked out, and one that is copied
            if shape and choices.chance(f"{key} has {marker}", 0.2):
                shape[choices.pick(f"{key} place of {marker}", range(len(shape)))] = marker
        return shape

    def attribute(self, key: str, spec: AttributeSpec, like: Dims, usual: Any) -> Any:
        kind, choices = spec.kind, self._choices
        if kind.choices or kind is KINDS[bool]:
            return choices.pick(f"{key} value", kind.choices or (False, True))
        if kind is KINDS[DType]:
            return self.any_dtype(f"{key} value")
        if kind in (INT32, INT64):
            return self.integer(key, spec.name, like)
        if kind in (FLOAT32, FLOAT64, NUMBER):
            return self.real(key)
        if kind.item in (INT32, INT64):
            return self.integers(key, spec.name, like, () if usual is REQUIRED else usual or ())
        return usual


def _counts_axes(name: str) -> bool:
    return any(word in name for word in _AXIS_WORDS)
