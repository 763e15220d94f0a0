"""Drawing the inputs that a user has not given, such that the program runs on them."""

import itertools
import zlib
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from irtool.ir import FLOAT, Array, Dims, IRError, TensorType, Value
from irtool.ir.analysis.fitting import fitting_sizes
from irtool.ir.analysis.liveness import only_outputs
from irtool.ir.core.companions import companion
from irtool.ir.core.diagnostics import LimitError, nearest
from irtool.ir.core.limits import DEFAULT_LIMITS, Limits
from irtool.ir.core.program import Program, location_of
from irtool.ir.core.types import byte_size, sizes_fit
from irtool.ir.interpreter.run import convert_inputs, run
from irtool.tools.numerics.sizes import Sizes, guesses, largest, neighbours
from irtool.tools.numerics.styles import Style, draw_values

Arrays = dict[str, Array]
Run = tuple[Arrays, Arrays]
"""Inputs, and the outputs that they gave."""
_MOST_ELEMENTS = 1 << 21  # larger sizes are not worth a guess
_STYLES: Sequence[Style] = ("positive", "negative", "small", "integers", "awkward", "extreme")
_ENOUGH_ELEMENTS = 16  # a smaller input is drawn several times in a style


class NoInputsError(IRError):
    """The program fails on all that was drawn, perhaps because its integers must fit together."""


@attrs.frozen
class InputSource:
    """What the user gave, and how to draw the rest."""

    given: Mapping[str, Any] = attrs.Factory(dict)
    shapes: Mapping[str, Dims] = attrs.Factory(dict)
    seed: int = 0
    limits: Limits = DEFAULT_LIMITS

    def for_inputs(self, names: Container[str]) -> "InputSource":
        """Without what was given for inputs that another program of a pipeline has."""
        given = {name: data for name, data in self.given.items() if name in names}
        shapes = {name: shape for name, shape in self.shapes.items() if name in names}
        return attrs.evolve(self, given=given, shapes=shapes)

    def run(self, program: Program, inputs: Mapping[str, Array], **options: Any) -> Arrays:
        declared = program.inputs
        needed = {name: array for name, array in inputs.items() if name in declared}
        return run(program, needed, seed=self.seed, limits=self.limits, **options)

    def draws(self, program: Program) -> bool:
        """Is any input that the program reads left to be drawn?"""
        return any(value.uses for value in self._missing(program).values())

    def draw(self, program: Program) -> Arrays:
        """All inputs, such that the program runs and, if that can be had, gives finite outputs."""
        if not all(op.definition.known for op in program.walk()):  # so nothing can be tried
            return self._drawn(program, defaultdict(lambda: 3), "plain")
        sizes, first = self._working_sizes(program)
        attempts = itertools.chain([first], self._attempts(program, sizes, ["positive"]))
        return next((inputs for inputs, outputs in attempts if _finite(outputs)), first[0])

    def variations(self, program: Program) -> Iterator[Run]:
        """Runs of several sizes, and in several styles."""
        sizes, first = self._working_sizes(program)
        yield first
        yield from self._resized(program, sizes)
        yield from self._attempts(program, sizes, _STYLES)

    def resized(self, program: Program) -> Iterator[Run]:
        """Runs with other sizes for the -1s than `draw` gives them."""
        return self._resized(program, self._working_sizes(program)[0])

    def emptied(self, program: Program) -> Iterator[Run]:
        """A run with 0 for each -1, if the program allows that."""
        sizes, _ = self._working_sizes(program)
        return self._attempts(program, dict.fromkeys(sizes, 0), ["plain"] if sizes else [])

    def styled(
        self, program: Program, styles: Sequence[Style], repeat: bool = False
    ) -> Iterator[Run]:
        """Runs of one size, in each style that suits the program.

        With `repeat`, inputs too small to hold what a style offers are drawn several times.
        """
        sizes, first = self._working_sizes(program)
        if "plain" in styles or not self._missing(program):
            yield first
        others = [style for style in styles if style != "plain"]
        fewest = min((first[0][name].size or 1 for name in self._missing(program)), default=1)
        for turn in range(max(_ENOUGH_ELEMENTS // fewest, 1) if repeat else 1):
            yield from self._attempts(program, sizes, others, turn + repeat)

    def _resized(self, program: Program, sizes: Sizes) -> Iterator[Run]:
        seen = [sizes]
        for wish in neighbours(sizes, self.seed) if sizes else ():
            choice = self._fitted(program, wish)
            if choice not in seen:
                seen.append(choice)
                yield from self._attempts(program, choice, ["plain"])

    def _attempts(
        self, program: Program, sizes: Sizes, styles: Iterable[Style], turn: int = 0
    ) -> Iterator[Run]:
        # Odd values may well keep a loop from ending, so give up on them sooner.
        limits = attrs.evolve(self.limits, max_trips=self.limits.max_trips // 50)
        hasty = attrs.evolve(self, limits=limits)
        for style in styles if self._missing(program) else ():
            try:
                yield hasty._try(program, sizes, style, turn)
            except IRError:  # these sizes or values do not suit the program
                continue

    def _missing(self, program: Program) -> dict[str, Value]:
        return {
            name: value
            for name, value in program.inputs.items()
            if isinstance(value.type, TensorType)
            if name not in self.given and name not in program.weights
        }

    def _working_sizes(self, program: Program) -> tuple[Sizes, Run]:
        """A size for each -1, found by trial."""
        self._check_shapes(program)
        # An index or a divisor may need other values.
        has_integers = any(value.dtype not in FLOAT for value in self._missing(program).values())
        styles: list[Style] = ["plain", "positive", "awkward"] if has_integers else ["plain"]
        failures: list[IRError] = []
        for sizes in self._candidates(program):
            if failures and largest(sizes) > _MOST_ELEMENTS:
                continue
            for style in styles:
                try:
                    return sizes, self._try(program, sizes, style)
                except LimitError:
                    raise
                except IRError as error:
                    failures.append(error)
        first = failures[0]
        if free := self._free_axes(program):
            example = f"--shape {free[0][0]}=2x3"
            hint = f"no sizes that were tried for -1 suit the program: give them, as in {example}"
            first.diagnostics = [attrs.evolve(d, hint=d.hint or hint) for d in first.diagnostics]
        raise NoInputsError.of(first.diagnostics) if has_integers else first

    def _check_shapes(self, program: Program) -> None:
        declared = program.inputs
        for name, shape in self.shapes.items():
            if name not in declared:
                hint = nearest(name, declared)
                raise IRError(f"no input is named '{name}'", program.location, hint)
            if not sizes_fit(shape, declared[name].tensor.dims):
                message = f"the input '{name}' is {declared[name].type}, not {list(shape)}"
                raise IRError(message, location_of(declared[name]))

    def _free_axes(self, program: Program) -> list[tuple[str, int]]:
        return [
            (name, axis)
            for name, value in self._missing(program).items()
            if name not in self.shapes and not _twin(program, name)
            for axis, size in enumerate(value.shape)
            if size == -1
        ]

    def _known_shapes(self, program: Program) -> dict[str, Dims]:
        arrays = convert_inputs(program, program.inputs, self.given)
        return {**self.shapes, **{name: array.shape for name, array in arrays.items()}}

    def _candidates(self, program: Program) -> Iterator[Sizes]:
        """Each guess, and after it the nearest sizes that meet what the ops are known to need."""
        declared = program.inputs
        batches = [s[0] for name, s in self.shapes.items() if s and declared[name].shape[0] == -1]
        known = [n for shape in list(self._known_shapes(program).values())[:4] for n in shape]
        seen: list[Sizes] = []
        for wish in guesses(program, self._free_axes(program), [*batches, 3][0], known):
            for broadcasts in (None, False, True) if wish else (None,):
                sizes = wish if broadcasts is None else self._fitted(program, wish, broadcasts)
                if sizes not in seen:
                    seen.append(sizes)
                    yield sizes

    def _fitted(self, program: Program, wish: Sizes, broadcasts: bool = False) -> Sizes:
        return fitting_sizes(program, self._known_shapes(program), wish, broadcasts)

    def _try(self, program: Program, sizes: Sizes, style: Style, turn: int = 0) -> Run:
        inputs = self._drawn(program, sizes, style, turn)
        return inputs, self.run(program, inputs)

    def _drawn(self, program: Program, sizes: Sizes, style: Style, turn: int = 0) -> Arrays:
        inputs = convert_inputs(program, program.inputs, self.given)
        missing = self._missing(program)
        for name in sorted(missing, key=lambda name: bool(_twin(program, name))):
            value = missing[name]
            shape = self._shape(program, name, value, sizes, inputs)
            size, limit = byte_size(value.tensor.like(shape)), self.limits.max_bytes
            if size > limit:
                message = f"the input '{name}' takes {size:,} bytes, and the limit is {limit:,}"
                hint = "if that is meant, raise the limit with --max-bytes"
                raise IRError(message, location_of(value), hint)
            stream = zlib.crc32(name.encode(errors="replace")) + turn
            random = np.random.default_rng([self.seed, stream])
            inputs[name] = draw_values(value, shape, style, random)
        return inputs

    def _shape(
        self, program: Program, name: str, value: Value, sizes: Sizes, inputs: Arrays
    ) -> Dims:
        if name in self.shapes:
            return self.shapes[name]
        if twin := _twin(program, name):
            other, is_output = twin
            arrays = self.run(program, inputs, outputs=[other]) if is_output else inputs
            return tuple(arrays[other].shape)
        return tuple(sizes[name, axis] if n == -1 else n for axis, n in enumerate(value.shape))


def _twin(program: Program, name: str) -> tuple[str, bool] | None:
    """The output or input whose shape a seed or tangent of unknown size must have."""
    inputs, outputs = program.analysis(_interface)
    found = companion(name)
    if not found or inputs[name].type.static:
        return None
    other, is_output = found
    twin = (outputs if is_output else inputs).get(other)
    if twin is None:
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


def _finite(outputs: Arrays) -> bool:
    return all(np.isfinite(array).all() for array in outputs.values())
