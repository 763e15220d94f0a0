"""Finding inputs of a whole program that give a piece operands on which it differs.

Drawn operands only raise a suspicion, since the program may never produce them.
"""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from irtool.ir import Array, IRError, Value
from irtool.ir.core.program import input_name
from irtool.tools.check.engine.compare import is_inexact, widened
from irtool.tools.check.engine.inputs import Schedule, is_finite
from irtool.tools.check.engine.recording import Tap
from irtool.tools.check.engine.steps import by_input, leaf_names
from irtool.tools.check.engine.values import Listed, Trial, written_numbers
from irtool.tools.check.judges.piece_trials import Counterexample, PieceTrials, Result
from irtool.tools.check.judges.pieces import Piece

_HALVINGS = 60  # more than a float64 has digits


class WitnessSearch:
    def __init__(self, piece: Piece, trials: PieceTrials, schedule: Schedule) -> None:
        self._piece, self._trials, self._schedule = piece, trials, schedule
        self._operands: dict[str, Array] = {}  # of the latest run
        self.reached = False
        self.not_zero: set[str] = set()  # the operands that have held another number

    def find(
        self, narrow: Counterexample, wide: Counterexample
    ) -> tuple[Trial, Counterexample] | None:
        """`narrow` is the counterexample of the piece alone, and `wide` that in a context."""
        seen: list[tuple[Trial, dict[str, Array]]] = []
        for trial in self._candidates(wide):
            if found := self._at(trial):
                return trial, found
            seen.append((trial, self._operands))
        for name, target in self._targets(narrow):
            for trial in self._bisection(seen, name, target):
                if found := self._at(trial):
                    return trial, found
        return None

    def _candidates(self, wide: Counterexample) -> Iterator[Trial]:
        schedule, piece = self._schedule, self._piece
        named = {input_name(leaf): leaf_names(i, leaf)[0] for i, leaf in enumerate(wide.leaves)}
        free = (name for name in named if name and name not in schedule.source.given)
        inputs = {name: wide.trial.inputs[named[name]] for name in free}
        drawn = {name: x for name, x in inputs.items() if name not in schedule.program.weights}
        yield Trial(schedule.best.trial.inputs | drawn, wide.trial.seed, wide.trial.limits)
        numbers = written_numbers(piece.walk())
        styles = [wide.trial.style, *self._trials.styles(piece), *(Listed((n,)) for n in numbers)]
        runs = [schedule.styled(dict.fromkeys(styles), repeat=True), schedule.resized(numbers)]
        if any(op.is_random for op in piece.walk()):
            runs.append(schedule.reseeded())
        yield from (run.trial for run in itertools.chain(*runs))

    def _at(self, trial: Trial) -> Counterexample | None:
        piece, found = self._piece, Result()
        self._operands = {}

        def visit(_: Piece, data: Mapping[Value, Any]) -> None:
            self._operands = by_input(piece.leaves, data)
            self.reached = True
            self.not_zero |= {
                name for name, x in self._operands.items() if np.any(x == x, where=x != 0)
            }
            if found.counterexample is None:
                self._trials.recorded(piece, data, trial.seed, found)

        try:
            trial.run(self._schedule.program, Tap({piece: piece.tap}, visit))
        except IRError:
            return None
        return found.counterexample or (None if found.responds else found.inner_example)

    def _targets(self, narrow: Counterexample) -> Iterator[tuple[str, float]]:
        """Each float operand's element at the place where the results differ."""
        at = narrow.agreement.at
        if at is None or narrow.leaves is not self._piece.leaves:
            return
        for name, operand in narrow.trial.inputs.items():
            fits = operand.ndim == len(at) and all(i < n for i, n in zip(at, operand.shape))
            if fits and is_inexact(operand) and operand.dtype.kind != "c":
                yield name, float(operand[at])

    def _bisection(
        self, seen: list[tuple[Trial, dict[str, Array]]], name: str, target: float
    ) -> Iterator[Trial]:
        """Between two trials that leave one element of an operand on either side of the target."""
        usable = [(t, widened(x[name])) for t, x in seen if name in x and is_finite(t.inputs)]
        for (below, low), (above, high) in itertools.permutations(usable, 2):
            if _shapes(below) != _shapes(above) or low.shape != high.shape:
                continue
            crossing = (low < target) & (target < high)
            if crossing.any():
                break
        else:
            return
        at, ends = int(np.argmax(crossing)), [0.0, 1.0]
        for _ in range(_HALVINGS):
            middle = sum(ends) / 2
            yield _between(below, above, middle)
            operand = self._operands.get(name)
            if operand is None or operand.shape != low.shape:
                return
            ends[int(operand.flat[at] > target)] = middle


def _shapes(trial: Trial) -> dict[str, object]:
    return {name: array.shape for name, array in trial.inputs.items()}


def _between(start: Trial, end: Trial, part: float) -> Trial:
    floats = ((name, x) for name, x in start.inputs.items() if is_inexact(x))
    mixed = {
        name: np.asarray((1 - part) * widened(x) + part * widened(end.inputs[name]), x.dtype)
        for name, x in floats
    }
    return start.with_inputs(mixed)
