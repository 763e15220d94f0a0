"""Judging a gradient by central differences of the step itself.

That is for what irtool cannot compute: a PyLayer, a custom op, a random op, an unknown one.
"""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from irtool.ir import Array, IRError
from irtool.ir.core.traits import ReadsTriangle
from irtool.ir.ops.registry import lookup
from irtool.tools.check.eager.subject import Subject
from irtool.tools.check.engine.compare import K, Rounding, is_inexact, relative_error, widened
from irtool.tools.check.engine.evidence import Evidence
from irtool.tools.check.engine.report import Obligation, Reason
from irtool.tools.check.engine.values import Arrays
from irtool.tools.check.judges.differences import FLOAT64_EPSILON, Probe, Slopes, along, weighted
from irtool.tools.eager.recording.graph import Pull
from irtool.tools.eager.recording.replay import replayed

_MOST_SINGLES = 32  # the elements of a small operand also move one at a time
_PROBES = 3
_UPHILL_PART = 0.75
_SAME_RUN = 2.0**-5  # a run with other random numbers is further off than this, by its norm


def judge_by_differences(
    subject: Subject, step: Pull, operands: Sequence[Array], obligation: Obligation, may_lack: bool
) -> None:
    function = _widest(step, operands)
    if function is None:
        obligation.explain("random", "it gives other results when it runs again")
        return
    random = np.random.Generator(np.random.SFC64(subject.seed))
    settled, is_symmetric = [], lookup(step.base.title).has(ReadsTriangle)
    for index, gradient in zip(step.wrt, function.gradients):
        if gradient is None and may_lack:
            continue
        if gradient is not None and gradient.shape != operands[index].shape:
            obligation.explain("not-recorded", "it changes a shape, and autograd is not told")
            return
        found = function.slopes(index, gradient, random, subject.least_unit(step), is_symmetric)
        if found.mismatch:
            _fail(subject, step, operands, obligation, index, found, gradient is None)
            return
        settled.append(found)
    if all(found.confirmed or found.flat for found in settled):
        obligation.close()
        for found in settled:
            obligation.measure(found.agreement)
    else:
        obligation.explain("imprecise", "rounding hides its slope from central differences")


class _Function:
    """A step's forward function, weighted by the cotangents, in one choice of dtypes."""

    def __init__(self, step: Pull, operands: Sequence[Array]) -> None:
        count = len(step.tracked)
        self._step, self._point = step, list(operands[:count])
        self.results = self._run(self._point)
        given = zip(self.results.items(), operands[count:])
        self._cotangents = {
            name: np.where(np.isfinite(y), g, 0).astype(y.dtype) for (name, y), g in given
        }
        self.gradients = replayed(step, [*self._point, *self._cotangents.values()])

    def _run(self, point: Sequence[Array]) -> Arrays:
        found = replayed(self._step.forward, point)
        recorded = self._step.forward.results
        return {
            str(i): np.zeros(node.shape, node.dtype) if (y := found[i]) is None else y
            for i in self._step.of
            if (node := recorded[i])
        }

    def _row(self, results: Arrays) -> Array:
        wide = {name: widened(g) for name, g in self._cotangents.items()}
        return weighted(wide, {name: widened(y) for name, y in results.items()})

    def slopes(
        self,
        index: int,
        gradient: Array | None,
        random: np.random.Generator,
        least_unit: float,
        is_symmetric: bool,
    ) -> Slopes:
        """A mismatch counts if a second draw sees one too."""
        x = self._point[index]
        claimed = {"x": np.zeros(x.shape) if gradient is None else widened(gradient)}
        arrays = [x, *self.results.values()]
        epsilon = max(least_unit, *(_epsilon(array) for array in arrays))
        terms = (widened(g * self.results[name]) for name, g in self._cotangents.items())
        noise = epsilon * np.array([np.sqrt(sum(np.nansum(np.abs(term) ** 2) for term in terms))])

        def kept_symmetric(change: Array) -> Array:
            return (
                (change + change.swapaxes(-1, -2).conj()) / 2
                if is_symmetric and not index
                else change
            )

        def moved(changed: Arrays) -> Array:
            new = x + kept_symmetric(changed["x"] - x) if is_symmetric else changed["x"]
            point = [*self._point[:index], new.astype(x.dtype), *self._point[index + 1 :]]
            with suppress(IRError):
                results = self._run(point)
                if all(y.shape == self.results[name].shape for name, y in results.items()):
                    return self._row(results)
            return np.array([np.nan])

        def probe(mask: Array | None, is_uphill: bool) -> Slopes:
            """Along the claimed gradient no terms cancel, so a small factor shows in float32."""

            def derivative(direction: Arrays) -> Array:
                return along(claimed, {"x": kept_symmetric(widened(direction["x"]))})

            if is_uphill:  # a drawn part moves, so that a second probe is another
                mask = np.asarray(random.random(x.shape) < _UPHILL_PART)
            masks = None if mask is None else {"x": mask}
            toward = {"x": np.nan_to_num(np.sign(claimed["x"]))} if is_uphill else None
            row = self._row(self.results)
            return Probe(
                {"x": x}, row, moved, derivative, lambda: noise, random, epsilon, masks, toward
            ).check()

        singles = np.eye(x.size).reshape(-1, *x.shape) if 1 < x.size <= _MOST_SINGLES else ()
        found = []
        drawn = [(mask, False) for mask in (*[None] * _PROBES, *singles)]
        for choice in (*drawn, *[(None, True)] * (x.size > _MOST_SINGLES)):
            slopes = probe(*choice)
            if slopes.mismatch and probe(*choice).mismatch:
                return slopes
            found += [] if slopes.mismatch else [slopes]
        confirmed = [slopes for slopes in found if slopes.confirmed]
        if confirmed:
            return min(confirmed, key=lambda slopes: slopes.precision)
        return Slopes(flat=bool(found) and all(slopes.flat for slopes in found))


def _epsilon(array: Array) -> float:
    is_wide = array.dtype in (np.float64, np.complex128)
    return FLOAT64_EPSILON if is_wide else Rounding.of([array.dtype.name]).unit


def _widest(step: Pull, operands: Sequence[Array]) -> _Function | None:
    """In float64 if the step takes that, and then still gives what it gave."""
    for dtype in (np.float64, np.float32):
        wide = [
            x.astype(np.promote_types(dtype, _plain(x))) if is_inexact(x) else x for x in operands
        ]
        with suppress(IRError):
            function = _Function(step, wide)
            if _repeats(step, function) and _has_digits(step, wide, function):
                return function
    function = _Function(step, operands)
    return function if _repeats(step, function) else None


def _plain(array: Array) -> np.dtype[np.generic]:
    return array.dtype if array.dtype.itemsize > 2 else np.dtype(np.float32)


def _repeats(step: Pull, function: _Function) -> bool:
    recorded = ((name, step.forward.results[int(name)]) for name in function.results)
    return all(
        relative_error(node.array, function.results[name])
        <= max(_SAME_RUN, K * _epsilon(node.array))
        for name, node in recorded
        if node and node.load
    )


def _has_digits(step: Pull, operands: Sequence[Array], function: _Function) -> bool:
    """A step may compute in float32 whatever it is given. Then a tiny change is lost."""
    if any(y.dtype not in (np.float64, np.complex128) for y in function.results.values()):
        return True
    count = len(step.tracked)
    nudge = 1 + 2.0**-40
    point = [x * nudge if i in step.wrt else x for i, x in enumerate(operands[:count])]
    nudged = function._run([np.asarray(x) for x in point])
    return any(not np.array_equal(y, nudged[name]) for name, y in function.results.items())


def _fail(
    subject: Subject,
    step: Pull,
    operands: Sequence[Array],
    obligation: Obligation,
    index: int,
    found: Slopes,
    is_missing: bool,
) -> None:
    assert found.mismatch is not None
    node = step.uses[index].node
    operand = subject.operand_name(step, index)
    claimed, true = (complex(number).real for number in found.mismatch[1:])
    problem = f"its gradient of {operand} has the slope {claimed:.6g}"
    if is_missing:
        problem = f"it gives {operand} no gradient"
    culprit = step.forward.title if step.order == 1 else step.title
    message = f"eager mode: {culprit} is wrong by itself: {problem}"
    message += f", and central differences give {true:.6g}"
    notes = subject.place_notes(step, "calls it") + subject.reach_notes([node])
    arrays = {f"x{number}": array for number, array in enumerate(operands)}
    evidence = Evidence(subject.recording.input_arrays or arrays, operands=arrays)
    reason: Reason = "missing-gradient" if is_missing else "gradient"
    obligation.fail(reason, message, notes=notes, evidence=evidence)
