"""A step's gradients at one point, held against central differences of the step itself."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from irtool.ir import Array, IRError
from irtool.ir.core.traits import ReadsTriangle
from irtool.ir.ops.registry import lookup
from irtool.tools.check.engine.compare import K, Rounding, magnitude, relative_error, widened
from irtool.tools.check.engine.values import Arrays, signs
from irtool.tools.check.judges.differences import (
    FLOAT64_EPSILON,
    Mismatch,
    Probe,
    Slopes,
    along,
    weighted,
)
from irtool.tools.eager.recording.graph import Pull
from irtool.tools.eager.recording.replay import replayed

_MOST_SINGLES = 32  # the elements of a small operand also move one at a time
_PROBES = 3
_UPHILL_PART = 0.75
_BAND = 2.0**-8  # gradients within this factor of each other do not drown each other's errors
_BANDS = 3  # together they span the 24 bits of a float32
_GROSS = 2.0**-6  # a right kernel may approximate its tails, but more finely than this
_KINK_ROUNDS = 8  # three directions miss the middle of a three-way tie about once in six
_SHRINK = 8  # with a step so much shorter, a kink shrinks alike, and curvature by the square


def epsilon_of(array: Array) -> float:
    is_wide = array.dtype in (np.float64, np.complex128)
    return FLOAT64_EPSILON if is_wide else Rounding.of([array.dtype.name]).unit


class Function:
    """A step's forward function, weighted by the cotangents, in the dtypes of `operands`."""

    def __init__(self, step: Pull, operands: Sequence[Array], least_unit: float) -> None:
        count = len(step.tracked)
        self.step, self.point, self._least_unit = step, list(operands[:count]), least_unit
        self.results = self.run(self.point)
        given = zip(self.results.items(), operands[count:])
        self.cotangents = {
            name: np.where(np.isfinite(y), g, 0).astype(y.dtype) for (name, y), g in given
        }
        self.gradients = dict(zip(step.wrt, replayed(step, self.operands)))

    @property
    def operands(self) -> list[Array]:
        return [*self.point, *self.cotangents.values()]

    def at(self, point: Sequence[Array], cotangents: Sequence[Array]) -> "Function":
        return Function(self.step, [*point, *cotangents], self._least_unit)

    def run(self, point: Sequence[Array]) -> Arrays:
        found = replayed(self.step.forward, point)
        recorded = self.step.forward.results
        return {
            str(i): np.zeros(node.shape, node.dtype) if (y := found[i]) is None else y
            for i in self.step.of
            if (node := recorded[i])
        }

    def _epsilon(self, *indices: int) -> float:
        arrays = [*(self.point[index] for index in indices), *self.results.values()]
        return max(self._least_unit, *map(epsilon_of, arrays))

    def _admissible(self, index: int, change: Array) -> Array:
        """An op that reads one triangle is differentiated among the symmetric matrices."""
        if index or not lookup(self.step.base.title).has(ReadsTriangle):
            return change
        return np.asarray((change + change.swapaxes(-1, -2).conj()) / 2)

    def _moved(self, changes: dict[int, Array]) -> list[Array]:
        return [
            np.asarray(x + self._admissible(i, changes[i])).astype(x.dtype) if i in changes else x
            for i, x in enumerate(self.point)
        ]

    def _results_after(self, changes: dict[int, Array]) -> Arrays:
        """NaNs if the step fails there, or gives other shapes."""
        with suppress(IRError):
            results = self.run(self._moved(changes))
            if all(y.shape == self.results[name].shape for name, y in results.items()):
                return {name: widened(y) for name, y in results.items()}
        return {name: np.full(y.shape, np.nan) for name, y in self.results.items()}

    def slopes(self, index: int, random: np.random.Generator) -> Slopes:
        """A mismatch counts if a second draw sees one too."""
        x, found = self.point[index], []
        singles = np.eye(x.size).reshape(-1, *x.shape) if 1 < x.size <= _MOST_SINGLES else ()
        drawn = [(mask, False) for mask in (*[None] * _PROBES, *singles)]
        for mask, is_uphill in (*drawn, *[(None, True)] * (x.size > _MOST_SINGLES)):
            slopes = self._probe(index, random, mask, is_uphill)
            if slopes.mismatch and self._probe(index, random, mask, is_uphill).mismatch:
                return slopes
            found += [] if slopes.mismatch else [slopes]
        for band in self._faint_bands(index):
            first = self._probe(index, random, band, True)
            if _is_gross(first) and _is_gross(self._probe(index, random, band, True)):
                return first
        confirmed = [slopes for slopes in found if slopes.confirmed]
        if confirmed:
            return min(confirmed, key=lambda slopes: slopes.precision)
        return Slopes(flat=bool(found) and all(slopes.flat for slopes in found))

    def _faint_bands(self, index: int) -> Iterator[Array]:
        """The elements with small gradients, by size. Only in the user's own kernels."""
        gradient = self.gradients[index]
        if gradient is None or gradient.size <= _MOST_SINGLES or not self.step.base.is_the_users:
            return
        sizes = magnitude(widened(gradient))
        for number in range(1, _BANDS):
            top = sizes.max() * _BAND**number
            if (band := (top * _BAND < sizes) & (sizes <= top)).any():
                yield band

    def _probe(
        self, index: int, random: np.random.Generator, mask: Array | None, is_uphill: bool
    ) -> Slopes:
        """Along the claimed gradient no terms cancel, so a small factor shows in float32."""
        x, gradient, epsilon = self.point[index], self.gradients[index], self._epsilon(index)
        claimed = {"x": np.zeros(x.shape) if gradient is None else widened(gradient)}
        cotangents = {name: widened(g) for name, g in self.cotangents.items()}
        results = {name: widened(y) for name, y in self.results.items()}

        def moved(changed: Arrays) -> Array:
            change = np.nan_to_num(widened(changed["x"]) - widened(x))
            return weighted(cotangents, self._results_after({index: change}))

        def derivative(direction: Arrays) -> Array:
            return along(claimed, {"x": self._admissible(index, widened(direction["x"]))})

        def noise() -> Array:
            squares = (np.nansum(np.abs(g * results[name]) ** 2) for name, g in cotangents.items())
            return np.array([epsilon * np.sqrt(sum(squares))])

        toward = None
        if is_uphill:  # a drawn part moves, so that a second probe is another
            part = np.asarray(random.random(x.shape) < _UPHILL_PART)
            mask = part if mask is None else mask & part
            toward = {"x": np.nan_to_num(np.sign(claimed["x"]))}
        masks, row = None if mask is None else {"x": mask}, weighted(cotangents, results)
        probe = Probe({"x": x}, row, moved, derivative, noise, random, epsilon, masks, toward)
        return probe.check()

    def kinks(self, random: np.random.Generator) -> Arrays:
        """Which elements of the results are not smooth here, as at a tie or at ReLU's zero.

        Along three directions that add up to nothing, the changes of a smooth element do so too.
        """
        epsilon, wrt = self._epsilon(*self.step.wrt), self.step.wrt
        results = {name: widened(y) for name, y in self.results.items()}

        def defects(directions: list[dict[int, Array]], length: float) -> Arrays:
            steps = ({index: length * d[index] for index in wrt} for d in directions)
            runs = list(map(self._results_after, steps))
            return {name: np.abs(sum(run[name] - y for run in runs)) for name, y in results.items()}

        found = {name: np.zeros(y.shape, bool) for name, y in results.items()}
        for _ in range(_KINK_ROUNDS):
            a, b = ({index: signs(self.point[index], random) for index in wrt} for _ in range(2))
            directions = [a, b, {index: -a[index] - b[index] for index in wrt}]
            long, short = (defects(directions, epsilon ** (1 / 3) / n) for n in (1, _SHRINK))
            for name, y in results.items():
                noise = K * epsilon * magnitude(y)
                found[name] |= short[name] > long[name] / (2 * _SHRINK) + noise
        return found

    def slopes_at_kinks(self, index: int, kinks: Arrays) -> Slopes:
        """An elementwise step must have a slope between those just below and just above."""
        x, gradient = self.point[index], self.gradients[index]
        if gradient is None or [mask.shape for mask in kinks.values()] != [x.shape]:
            return Slopes()
        (at_kink,), (cotangent,) = kinks.values(), self.cotangents.values()

        def gradient_after(change: float, cotangent: Array) -> Array:
            moved = self._moved({index: np.full(x.shape, change)})
            found = self.at(moved, [cotangent]).gradients[index]
            return np.zeros(x.shape) if found is None else widened(found)

        length = self._epsilon(index) ** (1 / 3)
        above, below = (gradient_after(sign * length, cotangent) for sign in (1, -1))
        if relative_error(above, cotangent * gradient_after(length, np.ones(x.shape))) > _GROSS:
            return Slopes()
        middle, reach = (above + below) / 2, abs(above - below) / 2
        outside = at_kink & (abs(gradient - middle) > reach + _GROSS * (abs(middle) + reach))
        if not outside.any():
            return Slopes()
        at = int(np.flatnonzero(outside)[0])
        claimed, true = (each.flat[at] / cotangent.flat[at] for each in (widened(gradient), middle))
        return Slopes(Mismatch(at, claimed, true))

    def nearby(self, random: np.random.Generator) -> "Function":
        """At a point that is many steps away, and still near. There the ties are broken."""
        reach = self._epsilon(*self.step.wrt) ** (1 / 6)
        changes = {i: reach * random.uniform(0, 1, self.point[i].shape) for i in self.step.wrt}
        return self.at(self._moved(changes), list(self.cotangents.values()))


def _is_gross(slopes: Slopes) -> bool:
    found = slopes.mismatch
    return bool(found and abs(found.derivative - found.difference) > _GROSS * abs(found.difference))
