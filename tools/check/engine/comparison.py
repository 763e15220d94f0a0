"""Two programs that should compute the same, compared at one trial."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice, zip_longest
from typing import Any, NamedTuple

import attrs
import numpy as np

from irtool.ir import HALF, Array, DType, IRError, Operation, TensorType, constant
from irtool.ir.core.basis import basis
from irtool.ir.core.program import Program
from irtool.tools.check.engine.compare import (
    UNITS,
    Agreement,
    K,
    Rounding,
    compare,
    is_inexact,
    is_short,
    magnitude,
    relative_error,
    widened,
)
from irtool.tools.check.engine.inputs import is_finite
from irtool.tools.check.engine.reference import RUNS, WHOLE_RUNS, Evaluation, Reference
from irtool.tools.check.engine.values import Arrays, Kind, Trial, signs

_PRINTED_DIGITS = 6  # of a float in Paddle's text
_PRINTED_UNIT = 2.0**-20  # with which the bound covers a number that was cut off there
_ROUNDINGS_IN_TOLERANCE = 4 * K  # so that the spread of a few ops stays within a tolerance
_TYPICAL = 0.25  # the quantile of an output's sizes that a mask over half of it does not move


def unit_for(tolerance: float | None) -> float:
    return (tolerance or 0) / _ROUNDINGS_IN_TOLERANCE


class Outcome(NamedTuple):
    """`output` is the first that differs. `compared` are those that had numbers to compare."""

    agreement: Agreement
    output: str | None = None
    compared: frozenset[str] = frozenset()

    @classmethod
    def of(cls, names: Iterable[str], judge: Callable[[str], Agreement]) -> "Outcome":
        """The outputs are judged in turn, up to the first that differs."""
        total, compared = Agreement(), set()
        for name in names:
            if not (agreement := judge(name)):
                return cls(agreement, name)
            total &= agreement
            compared |= {name} if agreement.compared else set()
        return cls(total, None, frozenset(compared))

    def __str__(self) -> str:
        if self.output is None:
            return f"only the first runs; the other {self.agreement.problem}"
        return f"the output '{self.output}' {self.agreement.problem}"


@attrs.frozen(slots=False, eq=False)
class Comparison:
    """The first program is the reference, and the outputs of the second are judged.

    With `gradients`, the reference is the first program in float64, and the second may choose any
    slope at a kink. Outputs that only the first has are then its forward values.
    With a `tolerance`, a whole output may also be off by that part of its norm.
    """

    first: Program
    second: Program
    gradients: bool = False
    tolerance: float | None = None

    @cached_property
    def references(self) -> tuple[Reference, Reference]:
        return Reference(self.first), Reference(self.second)

    @cached_property
    def own_rounding(self) -> Rounding:
        """Without the tolerance."""
        own = self.references[0].rounding.at_least(self._of_constants.unit)
        return attrs.evolve(own, breaks_ties=self.gradients)

    @cached_property
    def rounding(self) -> Rounding:
        return self.own_rounding.at_least(unit_for(self.tolerance))

    @cached_property
    def _of_constants(self) -> Rounding:
        rounding = rounding_of_constants(self.references[0], [self.second], self.gradients)
        return attrs.evolve(rounding, breaks_ties=self.gradients)

    def at(self, trial: Trial, expected: Arrays | None = None, roughly: bool = False) -> Outcome:
        """Raises IRError if the first program fails.

        `roughly` accepts half of an output's digits without measuring the spread.
        That is for whole programs whose steps are judged one by one too.
        """
        expected = trial.run(self.first) if expected is None else expected
        try:
            actual = trial.run(self.second)
        except IRError as error:
            return Outcome(Agreement(f"fails: {error.diagnostics[0].message}"))
        return self.between(trial, expected, actual, roughly)

    def between(
        self, trial: Trial, expected: Arrays, actual: Arrays, roughly: bool = False
    ) -> Outcome:
        return _Judgement(self, trial, self.rounding, roughly).of(expected, actual)

    def in_float64(self, trial: Trial, were_rounded: bool = False) -> Outcome:
        """This shows a change that the rounding of narrower floats hides.

        Inputs that `were_rounded` have lost what held of them exactly, such as a sum of 1.
        """
        rounding = self._of_constants
        if self.tolerance is not None or rounding.unit >= self.rounding.unit:
            return Outcome(Agreement())
        try:
            expected, actual = (trial.run(reference.wide) for reference in self.references)
        except IRError:  # so the comparison in the programs' own dtypes stands alone
            return Outcome(Agreement())
        floats = {name: y for name, y in actual.items() if is_inexact(y)}
        judgement = _Judgement(self, trial, rounding, roughly=False, were_rounded=were_rounded)
        found = judgement.of(expected, floats)
        if found.agreement:
            return Outcome(Agreement())
        problem = f"{found.agreement.problem}, computed in float64"
        return Outcome(attrs.evolve(found.agreement, problem=problem), found.output)


@attrs.frozen(slots=False, eq=False)
class _Judgement:
    comparison: Comparison
    trial: Trial
    rounding: Rounding
    roughly: bool
    were_rounded: bool = False

    @cached_property
    def _evaluations(self) -> list[Evaluation]:
        return [each.at(self.trial, self.rounding) for each in self.comparison.references]

    def of(self, expected: Arrays, actual: Arrays) -> Outcome:
        shared = (name for name in actual if name in expected)
        return Outcome.of(shared, lambda name: self._output(name, expected, actual))

    def _output(self, name: str, expected: Arrays, actual: Arrays) -> Agreement:
        wanted, found, tolerance = expected[name], actual[name], self.comparison.tolerance
        if found.dtype != wanted.dtype:
            return Agreement(f"is {found.dtype}, not {wanted.dtype}")
        if tolerance and is_inexact(wanted) and relative_error(wanted, found) <= tolerance:
            return compare(wanted, found, self.rounding, [np.full(wanted.shape, np.inf)])
        if not self.comparison.gradients:
            return compare(wanted, found, self.rounding, self._spreads(name, wanted))
        agreement = compare(wanted, found, self.rounding, self._rough_spread(wanted))
        if agreement and not agreement.changes_nan and np.isfinite(wanted).all():
            return agreement
        forward = {key: y for key, y in expected.items() if key not in actual}
        is_defined = is_finite(forward) and is_finite(self.trial.inputs)
        skipped = None if is_defined else np.asarray(~np.isfinite(found))
        wanted = self._evaluations[0].values[name]
        return compare(wanted, found, self.rounding, self._spreads(name, wanted), skipped)

    def _rough_spread(self, wanted: Array) -> Iterator[Array]:
        """Half of the digits. Plain inputs give numbers of one scale, but for masks."""
        if self.roughly and is_inexact(wanted) and wanted.any():
            sizes = magnitude(widened(wanted))
            scale = sizes.max()
            if scale and self.trial.style is Kind.PLAIN:
                typical = np.quantile(sizes[sizes > 0], _TYPICAL, method="higher")
                scale = np.minimum(sizes + typical, scale)
            unit = self.comparison.own_rounding.unit  # a tolerance has no digits to spare
            yield np.broadcast_to(math.sqrt(unit) * scale / K, wanted.shape)

    def _spreads(self, name: str, wanted: Array) -> Iterator[Array]:
        """The cheap ones first, since most outputs need no others."""
        yield from self._rough_spread(wanted)
        half = math.sqrt(self.comparison.own_rounding.unit)
        ours = self._evaluations[0].spreads(name)
        if self.comparison.gradients:
            ours = (with_kinks(spread, wanted, half) for spread in ours)
        yield from islice(ours, WHOLE_RUNS)
        for pair in zip_longest(ours, self._of_second(name, wanted, half)):
            yield from (spread for spread in pair if spread is not None)
        if self.were_rounded:
            yield from self._of_rounded_inputs(name)

    def _of_second(self, name: str, wanted: Array, half: float) -> Iterator[Array]:
        """Its own rounding is an excuse only while it keeps `half` of the largest number around."""
        if self.comparison.second is not self.comparison.first:
            around = [wanted, *filter(is_inexact, self.trial.inputs.values())]
            most = half * max([1, *(float(magnitude(x).max(initial=0)) for x in around)])
            yield from (np.minimum(spread, most) for spread in self._evaluations[1].spreads(name))

    def _of_rounded_inputs(self, name: str) -> Iterator[Array]:
        """How far the gap between the programs moves when each input moves by a rounding.

        The gap that a fault opens hardly moves, even if it is smaller than that rounding.
        """
        trial, unit = self.trial, self.comparison.own_rounding.unit
        floats = {key: widened(x) for key, x in trial.inputs.items() if is_inexact(x)}
        random = np.random.default_rng(trial.seed)

        def gap(inputs: Arrays) -> Array:
            moved = trial.with_inputs(inputs)
            ours, theirs = (moved.run(each.wide)[name] for each in self.comparison.references)
            return np.asarray(theirs - ours)

        usual = gap({})
        with suppress(IRError, ValueError):  # a size was computed from floats
            for _ in range(RUNS):
                moved = {key: x * (1 + unit * signs(x, random)) for key, x in floats.items()}
                yield magnitude(gap(moved) - usual)


def with_kinks(spread: Array, gradient: Array, half: float) -> Array:
    """Where a rounding moves half of a gradient's digits the function is not smooth, and even a NaN
    is no fault."""
    if spread.shape != gradient.shape:
        return spread
    return np.where(spread > half * np.maximum(magnitude(gradient), 1), np.inf, spread)


def rounding_of_constants(
    reference: Reference, others: Sequence[Program], printed: bool = True
) -> Rounding:
    """The rounding that is left in float64: that of the constants which only one side has.

    With `printed`, those may have been cut off where Paddle stops printing.
    """
    theirs = (program.analysis(_long_constants) for program in others)
    lone = reference.program.analysis(_long_constants) ^ set().union(*theirs)
    own, unit = reference.rounding.unit, UNITS["float64"]
    if len(others) == 1 and changed_weights(reference.program, others[0]):
        unit = own
    elif any(own > unit or float(np.float32(number)) == number for number, _ in lone):
        unit = UNITS["float32"]
    if printed and any(_looks_printed(number) for number, _ in lone):
        unit = max(unit, _PRINTED_UNIT)
    return Rounding(unit, narrow_constants=any(is_half for _, is_half in lone))


def changed_weights(first: Program, second: Program) -> bool:
    """Has the second a weight that is no input of the first, or other numbers for one?"""
    is_new = not second.weights.present(second.inputs).keys() <= first.inputs.keys()
    return is_new or bool(differing_weights(first, second))


def differing_weights(first: Program, second: Program) -> frozenset[str]:
    ours, theirs = (program.weights.present(program.inputs) for program in (first, second))
    shared = (name for name in ours.keys() & theirs.keys() if ours[name] is not theirs[name])
    return frozenset(n for n in shared if not np.array_equal(ours[n], theirs[n], equal_nan=True))


def _long_constants(program: Program) -> set[tuple[float, bool]]:
    """The magnitudes that rounding may have changed, each with whether it is a 16-bit float."""
    found: set[tuple[float, bool]] = set()
    for op in program.walk():
        if not op.definition.is_interface:
            sizes = np.abs(np.array(_floats_in(op), complex))
            is_half = not op.operands and any(_is_half(result.type) for result in op.results)
            kept = sizes if is_half else sizes[~is_short(sizes)]
            found.update((size, is_half) for size in kept.tolist())
    return found


def _is_half(type: object) -> bool:
    return isinstance(type, TensorType) and type.dtype in HALF


def _floats_in(op: Operation) -> list[Any]:
    if op.operands or op.regions or op.has_own_effects or len(op.results) != 1:
        return [value for value in op.params.values() if isinstance(value, float)]
    result = op.result
    if not (isinstance(result.type, TensorType) and result.type.differentiable):
        return []
    data = constant(result)
    if data is not None:
        return list(data.astype(DType.complex128.numpy).ravel())
    number = basis().splat(result)
    return [] if number is None else [number]


def _looks_printed(number: float) -> bool:
    """Are its digits, as a float32, all that Paddle prints and hardly fewer?"""
    digits = np.format_float_scientific(np.float32(number), unique=True).partition("e")[0]
    return len(digits.replace(".", "")) in (_PRINTED_DIGITS - 1, _PRINTED_DIGITS)
