"""Two programs that should compute the same, and the comparison of their outputs."""

from collections.abc import Callable, Iterator
from functools import cache, cached_property

import attrs

from irtool.ir import Array
from irtool.ir.core.program import Program
from irtool.ir.interpreter.machine import Observer
from irtool.tools.numerics.alignment import changed_weights
from irtool.tools.numerics.compare import Agreement, compare
from irtool.tools.numerics.inputs import Arrays, InputSource
from irtool.tools.numerics.landmarks import draws_differ
from irtool.tools.numerics.rounding import Folded, Noise, constants_of, estimates

_ENOUGH_DRAWS = 4096
_MOST_SEEDS = 128


@attrs.frozen(slots=False)
class Pair:
    """`first` is the reference. `narrow_epsilon` is set if the two were widened to float64."""

    first: Program
    second: Program
    source: InputSource
    tolerance: float | None = None
    narrow_epsilon: float = 0

    def run_second(self, inputs: Arrays, observer: Observer | None = None) -> Arrays:
        names = [name for name in self.first.outputs if name in self.second.outputs]
        # A run of some outputs runs a copy, whose ops an observer would not know.
        outputs = None if observer else names
        return self.source.run(self.second, self._own(inputs), outputs=outputs, observer=observer)

    def run_both(self, inputs: Arrays, observer: Observer | None = None) -> tuple[Arrays, Arrays]:
        expected = self.source.run(self.first, inputs, observer=observer)
        return expected, self.run_second(inputs, observer)

    def reseeded(self, inputs: Arrays) -> Iterator["Pair"]:
        """The pair with other seeds, if a random op has changed: few draws may agree by chance."""
        if draws_differ(self.first, self.second):
            size = max([1, *(array.size for array in inputs.values())])
            for seed in range(1, min(_ENOUGH_DRAWS // size, _MOST_SEEDS)):
                source = attrs.evolve(self.source, seed=self.source.seed + seed)
                yield attrs.evolve(self, source=source)

    def compare(
        self, inputs: Arrays, expected: Arrays, actual: Arrays, finite_only: bool = False
    ) -> dict[str, Agreement]:
        """For each output that both have."""
        found, noise = {}, self.noise(inputs)
        for name in expected:
            if name in actual:
                arrays = expected[name], actual[name]
                found[name] = compare(*arrays, self.tolerance, noise(name), finite_only)
        return found

    def noise(self, inputs: Arrays) -> Callable[[str], Iterator[Array]]:
        """Estimates of each output's rounding error.

        That of the second program is no excuse, but for constants that a pass had to round.
        """

        @cache
        def sources() -> list[Noise]:
            if not self.narrow_epsilon:
                return [Noise(self.first, inputs, self.source, self.tolerance)]
            return [
                Noise(program, own, self.source, self.tolerance, self._folded)
                for program, own in ((self.first, inputs), (self.second, self._own(inputs)))
            ]

        def of_output(name: str) -> Iterator[Array]:
            yield from estimates(sources(), name)

        return of_output

    @cached_property
    def _folded(self) -> Folded:
        ours, theirs = constants_of(self.first), constants_of(self.second)
        weights = changed_weights(self.first, self.second)
        return Folded(self.narrow_epsilon, frozenset(ours ^ theirs), weights)

    def _own(self, inputs: Arrays) -> Arrays:
        """The second program keeps its own weights, unless the user gave others."""
        return {
            name: array
            for name, array in inputs.items()
            if name in self.source.given or name not in self.second.weights
        }
