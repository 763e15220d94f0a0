"""A program in float64, and how far its results move when its numbers are rounded.

The spread is measured by stochastic arithmetic. The program runs again with the inputs, and the
result of each op that rounds, moved to the nearest point of a coarse grid. Each run shifts it.
Equal numbers move together, and a number on the grid stays there. So ties stay ties, and
`x == max(x)` still holds. Later runs decompose the composites, to expose the roundings inside them.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import attrs
import numpy as np

from irtool.ir import HALF, Array, IRError, Operation, TensorType, Value
from irtool.ir.core.program import Program
from irtool.ir.core.signature import call
from irtool.ir.core.traits import Elementwise, Exact, MovesElements, UsesStack
from irtool.ir.core.types import tensors
from irtool.ir.interpreter.machine import Observer
from irtool.ir.ops.expansion import expansion
from irtool.ir.ops.facts import facts
from irtool.ir.ops.tables import BODIES, ERROR_RULES, rule_cache
from irtool.passes.checks.sampling import forward_definition
from irtool.tools.check.engine.compare import (
    UNITS,
    K,
    Rounding,
    is_inexact,
    is_short,
    widened,
)
from irtool.tools.check.engine.forms import decomposed, in_float64
from irtool.tools.check.engine.values import Arrays, Trial, signs

RUNS = 16  # after so many, an error of one spread is outside the bound once in 1e16 elements
WHOLE_RUNS = 3  # the first runs keep the composites, whose kernels are faster
_SHORT_SUM = 64  # terms whose rounding errors K covers, in whatever order they are added
_MANTISSA_BITS = 52
_HUGE = 1e300  # stands for an infinity, so that a tie between two can be broken


def is_exact(op: Operation) -> bool:
    """Does it never round? A composite is exact if all the ops of its body are."""
    definition = op.definition.out_of_place
    if op.regions or definition.is_interface or not op.operands or definition.has(UsesStack):
        return True
    if definition.has(Exact) or definition.has(MovesElements):
        return True
    if not any(result.type.differentiable for result in op.results):
        return True
    key = definition, op.params, op.wanted
    if key not in _exact_bodies:
        _exact_bodies[key] = False
        with suppress(IRError):
            if definition in BODIES:
                body = expansion(definition, op.params, facts(definition, op.operands), op.wanted)
                _exact_bodies[key] = all(map(is_exact, body.block.walk()))
    return _exact_bodies[key]


_exact_bodies: dict[Any, bool] = rule_cache()


def _rounding_of(program: Program) -> Rounding:
    """That of the narrowest float which it takes, gives or computes in."""
    values = [*program.inputs.values(), *program.outputs.values()]
    values += [result for op in program.walk() if not is_exact(op) for result in op.results]
    return Rounding.of({type.dtype.name for value in values for type in tensors(value.type)})


@attrs.frozen(slots=False, eq=False)
class Reference:
    """A functional program, as the reference for itself or for what should compute the same."""

    program: Program

    @cached_property
    def wide(self) -> Program:
        return in_float64(self.program)

    @cached_property
    def rounding(self) -> Rounding:
        return self.program.analysis(_rounding_of)

    @cached_property
    def _decomposed(self) -> Program:
        return decomposed(self.wide)

    @cached_property
    def _sums_products(self) -> bool:
        inexact = [op for op in self.program.walk() if not is_exact(op)]
        return bool(inexact) and all(forward_definition(op.definition).bilinear for op in inexact)

    def at(self, trial: Trial, rounding: Rounding) -> "Evaluation":
        def run(observer: Observer | None, is_decomposed: bool) -> Arrays:
            return trial.run(self._decomposed if is_decomposed else self.wide, observer)

        def terms() -> Arrays:
            absolute = {name: abs(x) for name, x in trial.inputs.items() if is_inexact(x)}
            return trial.with_inputs(absolute).run(self.wide)

        return Evaluation(run, rounding, terms if self._sums_products else None)


class Evaluation:
    """A reference at one trial. Nothing runs until it is asked for.

    `run` computes the outputs under an observer, decomposed or not. For sums of products, `terms`
    gives the sums of their sizes, which bound the spread at the cost of one run.
    """

    def __init__(
        self,
        run: Callable[[Observer | None, bool], Arrays],
        rounding: Rounding,
        terms: Callable[[], Arrays] | None = None,
    ) -> None:
        self._run, self._rounding, self._terms = run, rounding, terms
        self._largest: Arrays = {}
        self._runs = -1 if terms else 0  # so far; the run of the terms comes before the first

    @cached_property
    def values(self) -> Arrays:
        return self._run(None, False)

    def spreads(self, name: str) -> Iterator[Array]:
        """The largest spread of an output so far, and again after each further run."""
        if name in self._largest:
            yield self._largest[name]
        while self._runs < RUNS:
            self._measure()
            if name in self._largest:
                yield self._largest[name]

    def widest_spread(self, name: str) -> Array:
        while self._runs < RUNS:
            self._measure()
        return self._largest.get(name, np.zeros(self.values[name].shape))

    def _measure(self) -> None:
        number, self._runs = self._runs, self._runs + 1
        with suppress(IRError):  # a size or an index was computed from floats, say
            if self._terms and number < 0:
                sums = self._terms().items()
                self._keep({name: self._rounding.unit * abs(widened(y)) for name, y in sums})
                return
            values = self.values
            moved = self._run(_Rounder(self._rounding, number), number >= WHOLE_RUNS)
            alike = (name for name, y in moved.items() if y.shape == values[name].shape)
            self._keep({name: abs(widened(moved[name]) - values[name]) for name in alike})

    def _keep(self, spreads: Arrays) -> None:
        """A run that left an op's domain says nothing of the elements that it reached."""
        for name, spread in spreads.items():
            finite = np.where(np.isfinite(spread), spread, 0)
            self._largest[name] = np.maximum(self._largest.get(name, 0), finite)


class _Rounder:
    """An observer that rounds the inputs, and the results of the ops that are not exact."""

    def __init__(self, rounding: Rounding, number: int) -> None:
        self._rounding = rounding
        self._random = np.random.Generator(np.random.SFC64(number))
        self._shifts = self._random.random(2)
        self._operands: Sequence[Any] = ()

    def enter(self, op: Operation, operands: Sequence[Any]) -> None:
        self._operands = operands

    def leave(self, op: Operation, results: Sequence[Any]) -> Sequence[Any] | None:
        if not any(map(_is_wide, results)):
            return None
        if op.definition.input_name or _is_constant(op):
            moved = [self._stored(op, results[0])]
        elif is_exact(op):
            return None
        else:
            losses = [self._lost(op, results), *[None] * len(results)]
            moved = [self._computed(y, e) if _is_wide(y) else y for y, e in zip(results, losses)]
        for array in filter(_is_wide, moved):
            array.setflags(write=False)
        return moved

    def _stored(self, op: Operation, array: Array) -> Array:
        """A constant moves only to stay equal to the inputs that an exact op compares it with.
        A short number, which may meet a bound in such an op, does not move at all."""
        rounding, is_input = self._rounding, bool(op.definition.input_name)
        if is_input and rounding.breaks_ties:
            # Which element a NaN wins against, and so where its gradient goes, is a convention.
            array = np.nan_to_num(array, nan=0, posinf=_HUGE, neginf=-_HUGE)
            noise = np.where(array == 0, 1, abs(array)) * self._random.uniform(-1, 1, array.shape)
            return np.asarray(array + rounding.unit * noise)
        if rounding.narrow_constants and (dtype := _half_dtype(op.operands)):
            return np.asarray(array * (1 + UNITS[dtype] / K * np.sign(self._random.normal())))
        if any(is_exact(user) or (is_input and _may_compare(user)) for user in op.result.uses):
            return np.where(is_short(array), array, self._on_grid(array))
        return self._on_grid(array) if is_input else array

    def _lost(self, op: Operation, results: Sequence[Any]) -> Any:
        """The magnitude whose rounding the op's usual kernels leave in its first result."""
        rule = ERROR_RULES.get(op.definition.out_of_place)
        if rule is None:
            return None
        named = dict(zip(op.definition.operand_index, self._operands))
        named |= zip(op.definition.results or (), results)
        return call(rule, named.__getitem__, op.params)

    def _computed(self, array: Array, lost: Any) -> Array:
        if lost is not None and np.broadcast_shapes(np.shape(lost), array.shape) == array.shape:
            # Each element moves by about all of it, since only the first few runs have the op.
            array = np.asarray(array + self._rounding.unit * lost * signs(array, self._random))
        moved, step = self._on_grid(array), self._rounding.underflow
        is_tiny = abs(moved) < step / self._rounding.unit
        if not is_tiny.any():
            return moved
        rounded = np.round(moved / step) * step
        # A subnormal number may also stay, with few digits. Its logarithm is then finite, and off.
        may_stay = (rounded == 0) & (abs(moved) > step * self._rounding.unit / 2)
        if may_stay.any() and self._random.random() < 0.5:
            rounded = np.where(may_stay, np.sign(moved) * step, rounded)
        return np.where(is_tiny, rounded, moved)

    def _on_grid(self, array: Array) -> Array:
        """The grid's points are two to four units apart. Zeros, infinities and NaNs stay.

        Negative numbers have a grid of their own, or the errors of x and -x would cancel in a sum.
        """
        spacing = 1 << (_MANTISSA_BITS + 2 + round(math.log2(self._rounding.unit)))
        parts = np.ascontiguousarray(array).view(float)
        shift = np.where(parts < 0, *(int(each * spacing) for each in self._shifts))
        bits = parts.view(np.int64) + shift
        bits &= -spacing
        bits += spacing // 2 - shift
        moved = bits.view(float)
        np.copyto(moved, parts, where=~np.isfinite(parts) | (abs(parts) < np.finfo(float).tiny))
        return moved.view(array.dtype).reshape(array.shape)


def _may_compare(op: Operation) -> bool:
    """A composite may hold an exact op. The runs that decompose it will tell."""
    return op.definition in BODIES and not op.definition.bilinear


def _is_wide(data: Any) -> bool:
    return isinstance(data, np.ndarray) and data.dtype in (np.float64, np.complex128)


def _is_constant(op: Operation) -> bool:
    """Is it a float64 constant, or the cast that widens a narrower one?"""
    if not op.operands:
        return not op.has_own_effects and not op.regions
    source = op.operands[0] if len(op.operands) == 1 and is_exact(op) else None
    maker = None if source is None else source.op
    return maker is not None and not (maker.operands or maker.has_own_effects or op.regions)


def _half_dtype(operands: Sequence[Value | None]) -> str | None:
    types = (value.type for value in operands if value is not None)
    halves = (t.dtype.name for t in types if isinstance(t, TensorType) and t.dtype in HALF)
    return next(halves, None)


def for_long_sums(rounding: Rounding, program: Program, arrays: Sequence[Array]) -> Rounding:
    """Another's kernel may add terms one by one, and its error then grows as their square root.

    The longest sum is taken to run along an axis, or over all that one small tensor stands for.
    """
    inexact = (op for op in program.walk() if not is_exact(op))
    if all(forward_definition(op.definition).has(Elementwise) for op in inexact):
        elementwise_sums = len({array.shape for array in arrays}) > 1  # a gradient un-broadcasts
        if not elementwise_sums:
            return rounding
    sizes = [array.size for array in arrays if array.size] or [1]
    axes = (size for array in arrays for size in array.shape)
    terms = max([max(sizes) // min(sizes), *axes])
    accumulator = min(rounding.unit, UNITS["float32"])  # halves are added up in float32
    return rounding.at_least(accumulator * math.sqrt(terms / _SHORT_SUM))
