"""The named choices that decide a generated program.

A program is a function of its choices, and the first option of each is the simplest. So choosing a
few again gives a similar program, and taking a first option gives a simpler one.
"""

from collections.abc import Mapping, Sequence
from random import Random
from typing import TypeVar

T = TypeVar("T")

Made = dict[str, int]
"""For each choice, the position of the option that was taken."""


class Choices:
    """Repeats the `inherited` choices. Others are random or, with `simplest`, the first option.

    A choice that is made again, after `undo`, is random.
    """

    def __init__(self, random: Random, inherited: Made, simplest: bool = False) -> None:
        self.made: Made = {}
        self._random, self._inherited, self._simplest = random, inherited, simplest
        self._undone: set[str] = set()

    def pick(self, key: str, options: Sequence[T], weights: Sequence[float] | None = None) -> T:
        if key not in self.made:
            if key not in self._undone and (self._simplest or key in self._inherited):
                self.made[key] = self._inherited.get(key, 0)
            else:
                (self.made[key],) = self._random.choices(range(len(options)), weights)
        return options[self.made[key] % len(options)]

    def weighted(self, key: str, weights: Mapping[T, float]) -> T:
        return self.pick(key, list(weights), list(weights.values()))

    def chance(self, key: str, probability: float) -> bool:
        return self.pick(key, (False, True), (1 - probability, probability))

    def undo(self, count: int) -> None:
        """Keep only the first `count` choices."""
        while len(self.made) > count:
            self._undone.add(self.made.popitem()[0])
