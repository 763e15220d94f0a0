"""Comparing the two programs of a piece, on the operands that it had and on drawn ones.

A rewrite may rely on where its operands come from, as `abs(exp(x))` to `exp(x)` does. So a piece
that differs on drawn operands gets more and more of its context. That context explains the
difference if the piece agrees behind it, and if it could not have made the operands that showed it.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from irtool.ir import Array, IRError, Operation, Value
from irtool.ir.core.program import Program
from irtool.ir.core.regions import in_rule
from irtool.tools.check.engine.compare import (
    Agreement,
    K,
    compare,
    is_inexact,
    magnitude,
    relative_error,
    widened,
)
from irtool.tools.check.engine.comparison import Comparison
from irtool.tools.check.engine.inputs import ORDINARY, InputSource, Run, Schedule, is_finite
from irtool.tools.check.engine.recording import Sketch
from irtool.tools.check.engine.steps import (
    Slice,
    by_input,
    leaf_names,
    resized,
    signature,
    smaller_sizes,
)
from irtool.tools.check.engine.values import (
    Arrays,
    Kind,
    Listed,
    Style,
    Trial,
    signs,
    written_numbers,
)
from irtool.tools.check.judges.alignment import Alignment
from irtool.tools.check.judges.pieces import INNER, OPERAND, RESULT, Piece

_OUR_INNER, _THEIR_INNER = f"{INNER} 0", f"{INNER} 1"
_IN_FLOAT64 = (Kind.PLAIN, Kind.SMALL)  # the styles in which a small change shows best
_SHARP = (Kind.PLAIN, *ORDINARY, Kind.WIDE, Kind.TIES)  # those whose rounding hides little


@attrs.frozen(eq=False)
class Counterexample:
    """Operands on which the programs of a piece differ."""

    comparison: Comparison
    trial: Trial
    agreement: Agreement
    leaves: Sequence[Value]  # the values that the trial's inputs stand for


@attrs.define
class Result:
    """What some trials of a piece have shown."""

    agreement: Agreement = attrs.Factory(Agreement)
    counterexample: Counterexample | None = None
    has_numbers: bool = False  # the result was not all zeros
    responds: bool = False  # a change of the inner value would show in the result
    inner_example: Counterexample | None = None  # on which the inner values differ
    first_trial: Trial | None = None
    idle: bool = False  # an op by which the programs differ never ran
    ranges: dict[str, tuple[float, float, bool]] = attrs.Factory(dict)  # of operands; with NaN?
    not_zero: set[str] = attrs.Factory(set)  # the operands that held another number, in _SHARP

    @property
    def has_zero_operand(self) -> bool:
        return not self.ranges.keys() <= self.not_zero

    @property
    def holds(self) -> bool:
        return self.counterexample is None and self.agreement.compared and not self.idle


class PieceTrials:
    """`whole` says how to compare, and `source` what may be drawn."""

    def __init__(self, whole: Comparison, alignment: Alignment, source: InputSource) -> None:
        self._whole, self._alignment = whole, alignment
        self._source = source.for_steps
        self._comparisons: dict[object, Comparison] = {}
        self._results: dict[object, Result] = {}

    def comparison(
        self, piece: Piece, context: Slice | None = None, sizes: Mapping[int, int] | None = None
    ) -> Comparison:
        """Like pieces share one, unless they have a context or other sizes."""
        if context or sizes:
            return self._between(piece.programs(context, sizes))
        if piece.key not in self._comparisons:
            self._comparisons[piece.key] = self._between(piece.programs())
        return self._comparisons[piece.key]

    def _between(self, programs: tuple[Program, Program]) -> Comparison:
        return attrs.evolve(self._whole, first=programs[0], second=programs[1])

    def styles(self, piece: Piece) -> list[Style]:
        """A reduction can hide one odd element, so a piece that has grown also gets whole tensors
        of each number that is written in it."""
        numbers = written_numbers(piece.walk())
        fills = [Listed((number,)) for number in numbers] if piece.inner else []
        return [*self._source.styles(numbers), *fills]

    def recorded(self, piece: Piece, data: Mapping[Value, Any], seed: int, found: Result) -> None:
        """Add to `found` what the operands from a run of the whole show."""
        comparison = self.comparison(piece)
        trial = Trial(by_input(piece.leaves, data), seed, self._source.limits)
        run, were_rounded = Run(trial, trial.run(comparison.first)), piece.has_computed_leaves
        # Leaves that were rounded from each other do not fit together in float64.
        in_float64 = len(piece.leaves) < 2 or not were_rounded
        _judge(comparison, run, piece.leaves, found, in_float64, were_rounded)

    def drawn(self, piece: Piece) -> tuple[Result, Counterexample | None]:
        """What drawn operands show of the piece, in a context if it needs one. If it differs in all
        contexts, this also gives the counterexample in the widest."""
        contexts: Iterator[Slice | None] = iter(piece.contexts(self._alignment.varying))
        if not self._whole.gradients:  # a backward pass relies on the forward values that it reads
            contexts = itertools.chain([None], (each for each in contexts if each and each.ops))
        narrowest = next(contexts)
        first = self._in_context(piece, narrowest, [])
        if first.holds or (first.idle and first.counterexample is None):
            return first, None
        widest = first.counterexample
        for context in contexts:
            found = self._in_context(piece, context, [widest.trial.style] if widest else [])
            if found.holds and (widest is None or self._explains(found, piece, narrowest)):
                return found, None
            if first.counterexample is None and found.counterexample:
                first = found
            widest = found.counterexample or widest
        return first, widest

    def _in_context(self, piece: Piece, context: Slice | None, suspects: list[Style]) -> Result:
        leaves = context.leaves if context else piece.leaves
        sketch = self._alignment.sketch
        shapes = by_input(leaves, sketch.shapes)
        key: object = piece.key, tuple(shapes.items())
        if context:
            places = {leaf: index for index, leaf in enumerate(leaves)}
            key = key, context.structure(places, piece.leaves), *(leaf.type for leaf in leaves)
        if key not in self._results:
            kept = self._fixed_arrays(piece, by_input(leaves, sketch.exact))
            for sizes in smaller_sizes(shapes.values(), kept, written_numbers(piece.walk())):
                found = self._with_sizes(piece, context, sizes, suspects)
                if found.holds:
                    break
            self._results[key] = found
        return self._results[key]

    def _fixed_arrays(self, piece: Piece, usual: Arrays) -> list[Array]:
        weights = (
            each.program.weights.present([op.params[name]])
            for each in piece.slices
            for op in each.ops
            if (name := op.definition.input_name)
        )
        return [*usual.values(), *(array for each in weights for array in each.values())]

    def _with_sizes(
        self, piece: Piece, context: Slice | None, sizes: Mapping[int, int], suspects: list[Style]
    ) -> Result:
        leaves, found = context.leaves if context else piece.leaves, Result()
        try:
            comparison = self.comparison(piece, context, sizes)
            for run in self._runs(piece, comparison, leaves, sizes, suspects, found):
                _judge(comparison, run, leaves, found, run.trial.style in _IN_FLOAT64)
                if found.counterexample:
                    break
        except IRError:  # it does not run alone, or not with these sizes
            pass
        return found

    def schedule(
        self, program: Program, leaves: Sequence[Value], sizes: Mapping[int, int] | None = None
    ) -> Schedule:
        sketch = self._alignment.sketch
        shapes = by_input(leaves, sketch.shapes)
        smaller = {name: resized(shape, sizes or {}) for name, shape in shapes.items()}
        source = attrs.evolve(self._source, shapes=smaller)
        return Schedule(program, source, by_input(leaves, sketch.exact))

    def _runs(
        self,
        piece: Piece,
        comparison: Comparison,
        leaves: Sequence[Value],
        sizes: Mapping[int, int],
        suspects: list[Style],
        found: Result,
    ) -> Iterator[Run]:
        schedule = self.schedule(comparison.first, leaves, sizes)
        styles = list(dict.fromkeys([*suspects, *self.styles(piece)]))
        runs = [[schedule.first], schedule.styled(styles, repeat=True)]
        runs.append(schedule.resized(written_numbers(piece.walk())))
        if any(op.is_random for op in piece.walk()):
            runs.append(schedule.reseeded())
        waiting = _ops_in_regions(comparison)
        for run in itertools.chain(*runs):
            yield run
            if waiting:
                sketch = Sketch()
                run.trial.run(comparison.first, sketch)
                run.trial.run(comparison.second, sketch)
                waiting -= sketch.reached
        found.idle = bool(waiting)

    def _explains(self, in_context: Result, piece: Piece, narrowest: Slice | None) -> bool:
        """Does the piece agree on all operands in the ranges that a wider context gave?

        If it differs grossly on plain ones, it relies on how they relate, and ranges do not tell.
        """
        if in_context.has_zero_operand:  # zeros would hide anything
            return False
        leaves = narrowest.leaves if narrowest else piece.leaves
        comparison, found = self.comparison(piece, narrowest), Result()
        schedule = self.schedule(comparison.first, leaves)
        try:
            runs = [schedule.first, *schedule.styled(self.styles(piece), repeat=True)]
        except IRError:
            return True
        for index, (trial, _) in enumerate(runs):
            trial = trial.with_inputs(_within(piece, leaves, trial.inputs, in_context.ranges))
            try:
                run = Run(trial, trial.run(comparison.first))
            except IRError:
                continue
            _judge(comparison, run, leaves, found, in_float64=False)
            if found.counterexample:
                return index == 0 and not comparison.at(*run, roughly=True).agreement
        return True


def _within(
    piece: Piece,
    leaves: Sequence[Value],
    inputs: Arrays,
    ranges: Mapping[str, tuple[float, float, bool]],
) -> Arrays:
    """The inputs for those `leaves` that are operands of the piece, each clipped to its range."""
    clipped = {}
    by_leaf = {leaf: ranges.get(f"{OPERAND} {index}") for index, leaf in enumerate(piece.leaves)}
    for index, leaf in enumerate(leaves):
        name, *others = leaf_names(index, leaf)
        if not others and (bounds := by_leaf.get(leaf)):
            low, high, has_nan = bounds
            numbers = np.clip(widened(inputs[name]), low, high)
            numbers = numbers if has_nan else np.where(np.isnan(numbers), low, numbers)
            clipped[name] = np.asarray(numbers).astype(inputs[name].dtype)
    return clipped


def _ops_in_regions(comparison: Comparison) -> set[Operation]:
    """Those that compute, and of which the other program has no like."""
    programs = comparison.first, comparison.second
    nested = [[op for op in program.walk() if _may_run(op)] for program in programs]
    kinds = [{signature(op) for op in ops} for ops in nested]
    if not comparison.gradients:
        nested = [[op for op in ops if signature(op) not in kinds[0] & kinds[1]] for ops in nested]
    return {op for ops in nested for op in ops if not op.definition.terminator}


def _may_run(op: Operation) -> bool:
    return op.parent is not None and bool(op.operands) and not in_rule(op)


def _judge(
    comparison: Comparison,
    run: Run,
    leaves: Sequence[Value],
    found: Result,
    in_float64: bool,
    were_rounded: bool = False,
) -> None:
    trial, expected = run
    try:
        actual = trial.run(comparison.second)
    except IRError as error:
        agreement = Agreement(f"cannot be computed: {error.diagnostics[0].message}")
    else:
        agreement = comparison.between(trial, expected, actual).agreement
    if agreement and in_float64:
        agreement &= comparison.in_float64(trial, were_rounded).agreement
    if not agreement:
        found.counterexample = Counterexample(comparison, trial, agreement, leaves)
        return
    found.agreement &= agreement
    results = {name: y for name, y in expected.items() if name.startswith(RESULT)}
    found.has_numbers |= any(y.any() for y in results.values())
    for name, operand in expected.items():
        if name.startswith(OPERAND) and operand.size and operand.dtype.kind != "c":
            found.ranges[name] = _widened_range(found.ranges.get(name), widened(operand))
            if trial.style in _SHARP and operand.any():
                found.not_zero.add(name)
    found.first_trial = found.first_trial or trial
    # Where the result is not finite, its agreement does not show that anything was made up for.
    is_open = _OUR_INNER in expected and not found.inner_example
    if is_open and (is_finite(results) or is_finite(trial.inputs)):
        ours, theirs, rounding = expected[_OUR_INNER], actual[_THEIR_INNER], comparison.rounding
        if (change := relative_error(ours, theirs)) > K * rounding.unit:
            found.inner_example = Counterexample(comparison, trial, compare(ours, theirs), leaves)
            found.responds = _responds(comparison, found.first_trial, min(change, 1))


def _widened_range(
    known: tuple[float, float, bool] | None, operand: Array
) -> tuple[float, float, bool]:
    low, high, has_nan = known or (np.inf, -np.inf, False)
    is_nan = np.isnan(operand)
    numbers = operand[~is_nan]
    return numbers.min(initial=low), numbers.max(initial=high), has_nan or bool(is_nan.any())


def _responds(comparison: Comparison, trial: Trial, change: float) -> bool:
    """A value inside a piece differs while the result agrees. Is it made up for, or only hidden?

    It is made up for if the result would show a random change of the same size.
    """
    for program in (comparison.first, comparison.references[0].wide):
        observer = _Changing(program.outputs[_OUR_INNER], change)
        try:
            usual, changed = (trial.run(program, each) for each in (None, observer))
        except IRError:
            return True
        if not all(
            compare(y, changed[name]) for name, y in usual.items() if name.startswith(RESULT)
        ):
            return True
    return False


@attrs.frozen
class _Changing:
    """An observer that changes one value by a part of its size."""

    value: Value
    part: float

    def enter(self, op: Operation, operands: Sequence[Any]) -> None:
        pass

    def leave(self, op: Operation, results: Sequence[Any]) -> Sequence[Any]:
        return [self._changed(y) if v is self.value else y for v, y in zip(op.results, results)]

    def _changed(self, array: Array) -> Array:
        if not is_inexact(array):
            return np.asarray(~array)
        size = magnitude(widened(array))
        size = size + np.mean(size) if size.any() else size + 1
        noise = self.part * size * signs(array, np.random.default_rng(0))
        return np.asarray(widened(array) + noise).astype(array.dtype)
