"""The named choices that decide a generated program.

A program is a function of its choices, and the first option of each is the simplest. So choosing a
few again gives a similar program, and taking a first option gives a simpler one.
"""

from bisect import bisect
from collections.abc import Hashable, Mapping, Sequence
from itertools import accumulate
from random import Random
from typing import TypeVar

T = TypeVar("T")

Made = dict[str, int]
"""For each choice, the position of the option that was taken."""

Option = tuple[str, int]
"""A choice, and the position of one of its options."""

_RARE = 0.075  # a hundred programs may well miss an option that is less likely


class Choices:
    """Repeats the `inherited` choices. Others are random or, with `simplest`, the first option.

    A choice that is made again, after `undo`, is random.
    """

    def __init__(self, random: Random, inherited: Made, simplest: bool = False) -> None:
        self.made: Made = {}
        self._random, self._inherited, self._simplest = random, inherited, simplest
        self._weights: dict[str, Sequence[float]] = {}
        self._undone: set[str] = set()

    def pick(self, key: str, options: Sequence[T], weights: Sequence[float] | None = None) -> T:
        if key not in self.made:
            self._weights[key] = weights = weights or (1,) * len(options)
            if key not in self._undone and (self._simplest or key in self._inherited):
                self.made[key] = self._inherited.get(key, 0)
            else:
                totals = list(accumulate(weights))
                self.made[key] = bisect(totals, self._random.random() * totals[-1])
        return options[self.made[key] % len(options)]

    def weighted(self, key: str, weights: Mapping[T, float]) -> T:
        return self.pick(key, list(weights), list(weights.values()))

    def chance(self, key: str, probability: float) -> bool:
        return self.pick(key, (False, True), (1 - probability, probability))

    @property
    def rare(self) -> dict[Option, Hashable]:
        """The options that chance seldom takes. Those of one kind, as sizes of 0, share a label."""
        found: dict[Option, Hashable] = {}
        for key in self.made:
            weights = self._weights[key]
            most = _RARE * sum(weights)
            for index, weight in enumerate(weights):
                if 0 < weight < most:
                    found[key, index] = (*weights, index)
        return found

    def undo(self, count: int) -> None:
        """Keep only the first `count` choices."""
        while len(self.made) > count:
            self._undone.add(self.made.popitem()[0])
