"""The one schedule of inputs: what the user gave, and what is drawn for the rest."""

import itertools
import math
import zlib
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import attrs
import numpy as np

from irtool.ir import FLOAT, INDEX, Array, Dims, IRError, TensorType, Value
from irtool.ir.analysis.fitting import fitting_sizes
from irtool.ir.analysis.liveness import only_outputs
from irtool.ir.core.companions import companion
from irtool.ir.core.diagnostics import LimitError, nearest
from irtool.ir.core.limits import DEFAULT_LIMITS, Limits
from irtool.ir.core.program import Program, location_of
from irtool.ir.core.types import INTEGER, byte_size, sizes_fit
from irtool.ir.interpreter.machine import Observer
from irtool.ir.interpreter.run import convert_inputs, run
from irtool.tools.check.engine import sizes as sizing
from irtool.tools.check.engine.sizes import Axis, Sizes
from irtool.tools.check.engine.values import (
    Arrays,
    Kind,
    Style,
    Trial,
    boundary_values,
    draw,
    draw_weight,
    is_state,
    list_length,
)

ORDINARY: Sequence[Style] = (Kind.POSITIVE, Kind.NEGATIVE)
"""With the plain style, these take most branches and suit most domains."""

_AWKWARD: Sequence[Style] = (Kind.SMALL, Kind.WIDE, Kind.TIES, Kind.SCALES, Kind.LARGE)
_BATCH = 3  # the first guess for a first axis
_ODD_SHARE = 64  # odd values may keep a loop from ending, so they get this part of the limits
_ENOUGH_DRAWS = 2048  # of a random op, to tell two rates that differ by 1%
_MOST_SEEDS = 256
_MOST_LONE = 4  # inputs that take turns to hold one infinity


class NoInputsError(IRError):
    """The program fails on all that was drawn, perhaps because its integers must fit together."""


class Run(NamedTuple):
    trial: Trial
    outputs: Arrays


@attrs.frozen
class InputSource:
    """What the user gave, and how to draw the rest."""

    given: Mapping[str, Any] = attrs.Factory(dict)
    shapes: Mapping[str, Dims] = attrs.Factory(dict)
    seed: int = 0
    limits: Limits = DEFAULT_LIMITS
    finite: bool = False  # leave out NaN, the infinities, and integers that overflow
    suitable: Mapping[str, Dims] = attrs.Factory(dict)  # shapes to try first, and then to vary

    def for_inputs(self, names: Container[str]) -> "InputSource":
        """Without what was given for inputs that another program of a pipeline has."""
        given = {name: data for name, data in self.given.items() if name in names}
        shapes = {name: shape for name, shape in self.shapes.items() if name in names}
        return attrs.evolve(self, given=given, shapes=shapes)

    @property
    def for_steps(self) -> "InputSource":
        """What was given is for the inputs of the whole, so all of a step's are drawn."""
        return self.for_inputs(())

    def styles(self, numbers: Sequence[float] = ()) -> list[Style]:
        """All but the plain one. `numbers` are those written in the ops of interest."""
        ends = [] if self.finite else [Kind.NOT_FINITE, Kind.ENDS]
        return [*ORDINARY, *_AWKWARD, *boundary_values(numbers), *ends]

    def draw(self, program: Program) -> Arrays:
        """All inputs, such that the program runs and, if that can be had, gives finite outputs."""
        schedule = Schedule(program, self)
        if not all(op.definition.known for op in program.walk()):  # so nothing can be tried
            inputs = schedule.trial(defaultdict(lambda: _BATCH), Kind.PLAIN).inputs
        else:
            inputs = schedule.best.trial.inputs
        return program.weights.present(program.inputs) | inputs


class Schedule:
    """The trials of one program, each with its outputs. Those on which it fails are left out.

    `usual` are integers and booleans that are known to suit the program.
    `forward` has the same inputs, and the outputs whose shapes the seeds take.
    A `guard` may fail a run that would succeed.
    """

    def __init__(
        self,
        program: Program,
        source: InputSource,
        usual: Arrays | None = None,
        forward: Program | None = None,
        guard: Observer | None = None,
    ) -> None:
        self.program, self.source, self._usual = program, source, usual or {}
        self._forward, self._guard = forward or program, guard
        self._declared = program.inputs
        self._missing = {
            name: value
            for name, value in self._declared.items()
            if isinstance(value.type, TensorType)
            if name not in source.given and name not in program.weights
        }
        self._places = {name: place for place, name in enumerate(self._missing)}
        self._plain: dict[tuple[str, Dims], Array] = {}  # drawn once, for all sizes of the others

    @property
    def draws(self) -> bool:
        """Is any input that the program reads left to be drawn?"""
        return any(value.uses for value in self._missing.values())

    @property
    def first(self) -> Run:
        return self._working[1]

    @cached_property
    def best(self) -> Run:
        """The first run or, if its outputs are not finite, an ordinary one whose outputs are."""
        if is_finite(self.first.outputs):
            return self.first
        finite = (found for found in self.styled(ORDINARY) if is_finite(found.outputs))
        return next(finite, self.first)

    def styled(self, styles: Iterable[Style], repeat: bool = False) -> Iterator[Run]:
        """Runs of the first sizes. With `repeat`, small inputs take turns to hold a whole list."""
        if not self.draws:
            return
        sizes, first = self._working
        drawn = (first.trial.inputs[name] for name, value in self._missing.items() if value.uses)
        fewest = min(array.size or 1 for array in drawn)
        has_integers = any(value.dtype in INTEGER for value in self._missing.values())
        for style in styles:
            if style is Kind.ENDS and not has_integers:
                continue
            turns = math.ceil(list_length(style) / fewest) if repeat else 1
            for turn in range(turns):
                yield from self._attempt(sizes, style, turn)
            if repeat and style is Kind.NOT_FINITE:
                yield from self._with_lone_infinities()

    def _with_lone_infinities(self) -> Iterator[Run]:
        """Many at once make NaNs of each other within a few ops."""
        first = self.first.trial
        floats = [name for name, x in self._missing.items() if x.dtype in FLOAT and x.uses]
        for name, number in itertools.product(floats[:_MOST_LONE], (math.inf, -math.inf)):
            array = np.array(first.inputs[name])
            array.flat[:1] = number
            odd = attrs.evolve(first, style=Kind.NOT_FINITE, limits=self._odd_limits)
            trial = odd.with_inputs({name: array})
            try:
                yield Run(trial, trial.run(self.program))
            except IRError:
                continue

    @property
    def _odd_limits(self) -> Limits:
        limits = self.source.limits
        return Limits(limits.max_bytes // _ODD_SHARE, limits.max_trips // _ODD_SHARE)

    def resized(self, numbers: Sequence[float] = ()) -> Iterator[Run]:
        """Runs with other sizes for the -1s, among them sizes past the integers in `numbers`."""
        sizes, _ = self._working
        if not sizes:
            return
        static = sizing.static_sizes(self.program)
        written = [n for n in numbers if isinstance(n, int) and n not in static]
        seen = [sizes]
        for wish in sizing.variations(sizes, written):
            if (choice := self._fitted(wish)) not in seen:
                seen.append(choice)
                yield from self._attempt(choice, Kind.PLAIN)
        yield from self._attempt(dict.fromkeys(sizes, 0), Kind.PLAIN)

    def multiplied(self) -> Iterator[Run]:
        """A run with unequal multiples of the first sizes, which divide by whatever those do."""
        if sizes := self._working[0]:
            wish = {(name, axis): size * (2 + axis) for (name, axis), size in sizes.items()}
            yield from self._attempt(self._fitted(wish), Kind.PLAIN)

    def reseeded(self) -> Iterator[Run]:
        """The first inputs with other seeds, since a few draws may agree by chance."""
        trial, outputs = self.first
        size = max([1, *(array.size for array in outputs.values())])
        for seed in range(1, min(_ENOUGH_DRAWS // size, _MOST_SEEDS)):
            other = attrs.evolve(trial, seed=trial.seed + seed)
            yield Run(other, other.run(self.program))

    def _attempt(self, sizes: Sizes, style: Style, turn: int = 0) -> Iterator[Run]:
        """If drawn integers make the program fail, those of the first run are tried."""
        first = self.first.trial.inputs
        exact = {
            name: first[name] for name, v in self._missing.items() if not v.type.differentiable
        }
        for kept in ({}, exact) if exact and sizes == self._working[0] else ({},):
            try:
                trial = self.trial(sizes, style, turn, kept)
                outputs = attrs.evolve(trial, limits=self._odd_limits).run(
                    self.program, self._guard
                )
            except IRError:
                continue
            yield Run(trial, outputs)
            return

    @cached_property
    def _working(self) -> tuple[Sizes, Run]:
        """A size for each -1, found by trial."""
        self._check_shapes()
        # An index or a divisor may need other values.
        has_integers = any(value.dtype not in FLOAT for value in self._missing.values())
        styles = (Kind.PLAIN, Kind.POSITIVE, Kind.TIES) if has_integers else (Kind.PLAIN,)
        failures: list[IRError] = []
        too_short: list[tuple[Sizes, Run]] = []
        for sizes in self._candidates():
            if (failures or too_short) and sizing.largest(sizes) > sizing.MOST_ELEMENTS:
                continue
            attempts = [(style, self._usual) for style in styles]
            if lengths := self._full_lengths(sizes):
                attempts.append((Kind.PLAIN, lengths | self._usual))
            for style, kept in attempts:
                try:
                    trial = self.trial(sizes, style, kept=kept)
                    found = Run(trial, trial.run(self.program, self._guard))
                except LimitError:
                    if too_short:
                        return too_short[0]
                    raise
                except IRError as error:
                    failures.append(error)
                    continue
                if not (sizes and self._is_too_short(found)):
                    return sizes, found
                too_short.append((sizes, found))
                break
        if too_short:
            return too_short[0]
        first = failures[0]
        if free := self._free_axes():
            example = f"--shape {free[0][0]}=2x3"
            hint = f"no sizes that were tried for -1 suit the program: give them, as in {example}"
            first.diagnostics = [attrs.evolve(d, hint=d.hint or hint) for d in first.diagnostics]
        raise NoInputsError.of(first.diagnostics) if has_integers else first

    def _is_too_short(self, found: Run) -> bool:
        """Do strides or windows leave nothing of an input? The outputs are then empty, or NaN."""
        if is_finite(found.outputs) and all(array.size for array in found.outputs.values()):
            return False
        shapes = {name: found.trial.inputs[name].shape for name in self._missing}
        return sizing.empties_a_tensor(self.program, shapes)

    def _full_lengths(self, sizes: Sizes) -> Arrays:
        """Integers of rank 1 as the lengths of a batch of sequences, which fill their axis."""
        lengths = [size for (_, axis), size in sizes.items() if axis]
        return {
            name: np.full(self._shape(name, sizes, {}), lengths[0], value.dtype.numpy)
            for name, value in self._missing.items()
            if lengths
            and value.dtype in INDEX
            and value.ndim == 1
            and not _twin(self._forward, name)
        }

    def _check_shapes(self) -> None:
        for name, shape in self.source.shapes.items():
            value = input_named(self.program, name)
            if not sizes_fit(shape, value.tensor.dims):
                message = f"the input '{name}' is {value.type}, not {list(shape)}"
                raise IRError(message, location_of(value))

    def _free_axes(self) -> list[Axis]:
        return [
            (name, axis)
            for name, value in self._missing.items()
            if name not in self.source.shapes and not _twin(self._forward, name)
            for axis, size in enumerate(value.shape)
            if size == -1
        ]

    @cached_property
    def _given(self) -> Arrays:
        """Weights are left out, since a second program may have others under the same names."""
        converted = convert_inputs(self.program, self._declared, self.source.given)
        return {name: array for name, array in converted.items() if name in self.source.given}

    @cached_property
    def _known_shapes(self) -> dict[str, Dims]:
        arrays = self.program.weights.present(self._declared) | self._given
        return {**self.source.shapes, **{name: array.shape for name, array in arrays.items()}}

    def _candidates(self) -> Iterator[Sizes]:
        """Each guess, and after it the nearest sizes that meet what the ops are known to need."""
        free = self._free_axes()
        if not free:
            yield {}
            return
        if all(name in self.source.suitable for name, _ in free):
            yield {(name, axis): self.source.suitable[name][axis] for name, axis in free}
            return
        shapes = self.source.shapes.items()
        batches = [s[0] for name, s in shapes if s and self._declared[name].shape[0] == -1]
        known = [n for shape in list(self._known_shapes.values())[:4] for n in shape]
        seen: list[Sizes] = []
        for wish in sizing.guesses(self.program, free, [*batches, _BATCH][0], known):
            for broadcasts in (None, False, True):
                sizes = wish if broadcasts is None else self._fitted(wish, broadcasts)
                if sizes not in seen:
                    seen.append(sizes)
                    yield sizes

    def _fitted(self, wish: Sizes, broadcasts: bool = False) -> Sizes:
        return fitting_sizes(self.program, self._known_shapes, wish, broadcasts)

    def trial(self, sizes: Sizes, style: Style, turn: int = 0, kept: Arrays | None = None) -> Trial:
        source, inputs = self.source, self._given | (kept or {})
        for name in sorted(self._missing, key=lambda name: bool(_twin(self._forward, name))):
            if name not in inputs:
                inputs[name] = self._draw(name, self._shape(name, sizes, inputs), style, turn)
        return Trial(inputs, source.seed, source.limits, style)

    def _draw(self, name: str, shape: Dims, style: Style, turn: int) -> Array:
        value, limit = self._missing[name], self.source.limits.max_bytes
        if (size := byte_size(value.tensor.like(shape))) > limit:
            message = f"the input '{name}' takes {size:,} bytes, and the limit is {limit:,}"
            hint = "if that is meant, raise the limit with --max-bytes"
            raise IRError(message, location_of(value), hint)
        is_weight = is_state(value) and value.dtype in FLOAT  # so it is the same in all styles
        is_plain = is_weight or (style is Kind.PLAIN and not turn)
        if is_plain and (name, shape) in self._plain:
            return self._plain[name, shape]
        stream = zlib.crc32(f"{name} {style} {turn}".encode(errors="replace"))
        random = np.random.Generator(np.random.SFC64((self.source.seed << 32) + stream))
        if is_weight:
            array = draw_weight(value, shape, random)
        else:
            # Lone numbers of two inputs are equal among the ties, and else out of step.
            place = 0 if style is Kind.TIES else self._places[name]
            array = draw(value, shape, style, random, turn + place)
        if is_plain:
            self._plain[name, shape] = array
        return array

    def _shape(self, name: str, sizes: Sizes, inputs: Arrays) -> Dims:
        if name in self.source.shapes:
            return self.source.shapes[name]
        if twin := _twin(self._forward, name):
            other, is_output = twin
            arrays = self.program.weights.present([other]) | inputs
            if is_output:
                options: dict[str, Any] = {"seed": self.source.seed, "limits": self.source.limits}
                arrays = run(self._forward, inputs, outputs=[other], **options)
            return tuple(arrays[other].shape)
        dims = self._missing[name].shape
        return tuple(sizes[name, axis] if n == -1 else n for axis, n in enumerate(dims))


def input_named(program: Program, name: str) -> Value:
    inputs = program.inputs
    if name not in inputs:
        raise IRError(f"no input is named '{name}'", program.location, nearest(name, inputs))
    return inputs[name]


def _twin(program: Program, name: str) -> tuple[str, bool] | None:
    """The output or input whose shape a seed or tangent of unknown size must have."""
    found = companion(name)
    if not found:
        return None
    inputs, outputs = program.analysis(_interface)
    other, is_output = found
    twin = (outputs if is_output else inputs).get(other)
    if twin is None or inputs[name].type.static:
        return None
    # After `vmap`, just one of the two may be batched, or the seed may tell the size of the batch.
    shapes = [value.tensor.dims for value in (inputs[name], twin)]
    if len({len(shape) for shape in shapes if shape is not None}) > 1:
        return None
    if is_output and name in program.analysis(_inputs_of_outputs)[other]:
        return None
    return found


def _inputs_of_outputs(program: Program) -> Mapping[str, set[str]]:
    """For each output that has a seed, the inputs that it is computed from."""
    seeded = {found[0] for found in map(companion, program.inputs) if found and found[1]}
    parts = {name: only_outputs(program, {name}) for name in seeded}
    return {y: {x for x, value in part.inputs.items() if value.uses} for y, part in parts.items()}


def _interface(program: Program) -> tuple[dict[str, Value], dict[str, Value]]:
    return program.inputs, program.outputs


def is_finite(arrays: Arrays) -> bool:
    return all(np.isfinite(array).all() for array in arrays.values())
