"""Drawing the inputs that a user has not given."""

import itertools
import math
import zlib
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping
from typing import Any, Literal

import attrs
import numpy as np

from irtool.ir import FLOAT, Array, Dims, DType, IRError, TensorType, Value
from irtool.ir.analysis.fitting import fitting_sizes
from irtool.ir.core.diagnostics import LimitError, nearest
from irtool.ir.core.limits import DEFAULT_LIMITS, Limits
from irtool.ir.core.program import Program, location_of
from irtool.ir.core.types import COMPLEX, byte_size, sizes_fit, tensors
from irtool.ir.interpreter.run import companion, convert_inputs, run
from irtool.ir.ops.samples import Draw
from irtool.ir.ops.tables import SAMPLES

Style = Literal["plain", "positive", "negative", "small", "wide", "integers", "awkward", "extreme"]
Arrays = dict[str, Array]
Sizes = dict[tuple[str, int], int]
"""For each -1, by its input and axis."""
_RANGES = {
    "positive": (0.1, 0.9),
    "negative": (-2.5, -0.1),
    "small": (-1e-3, 1e-3),
    "wide": (-8, 8),
}
_MOST_ELEMENTS = 1 << 21  # larger sizes are not worth a guess
_AWKWARD = {
    "awkward": [0.0, 1.0, -1.0, 0.5, 2.0, -3.0, 6.0],
    "extreme": [0.0, 1.0, -1.0, 30.0, -30.0, 800.0, -800.0],
}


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
        return attrs.evolve(
            self, given=given, shapes={name: s for name, s in self.shapes.items() if name in names}
        )

    def run(self, program: Program, inputs: Mapping[str, Array], **options: Any) -> Arrays:
        declared = program.inputs
        needed = {name: array for name, array in inputs.items() if name in declared}
        return run(program, needed, seed=self.seed, limits=self.limits, **options)

    def draw(self, program: Program) -> Arrays:
        """All inputs, such that the program runs and, if that can be had, gives finite outputs."""
        if not all(
            op.definition.known for op in program.walk()
        ):  # only Paddle can run it, so nothing can be tried
            return self._drawn(program, defaultdict(lambda: 3), "plain")
        sizes, first = self._working_sizes(program)
        if not self._missing(program):
            return first[0]
        attempts = itertools.chain([first], self._attempts(program, [(sizes, "positive")]))
        return next((inputs for inputs, outputs in attempts if _finite(outputs)), first[0])

    def variations(self, program: Program) -> Iterator[tuple[Arrays, Arrays]]:
        """Inputs on which the program runs, with its outputs: of several sizes, and styles."""
        sizes, first = self._working_sizes(program)
        yield first
        if not self._missing(program):
            return
        random = np.random.default_rng(self.seed)
        names = list(dict.fromkeys(name for name, _ in sizes))
        choices = [dict.fromkeys(sizes, 1), {key: size + 1 for key, size in sizes.items()}]
        choices += [{key: size + 1 if key[1] == 0 else size for key, size in sizes.items()}]
        choices += [
            {key: 1 if key[0] == name else size for key, size in sizes.items()}
            for name in names[:6]
        ]
        choices += [sizes | {key: 1} for key in list(sizes)[:12]]
        choices += [{key: 1 if key[1] == 0 else size for key, size in sizes.items()}]
        choices += [
            {key: int(random.choice([1, size])) for key, size in sizes.items()} for _ in range(4)
        ]
        choices = [self._fitted(program, choice) for choice in choices if choice]
        distinct = {tuple(choice.values()): choice for choice in choices if choice != sizes}
        styles: list[Style] = ["positive", "negative", "small", "integers", "awkward", "extreme"]
        yield from self._attempts(
            program, [*((c, "plain") for c in distinct.values()), *((sizes, s) for s in styles)]
        )

    def styled(self, program: Program, styles: Iterable[Style]) -> Iterator[tuple[Arrays, Arrays]]:
        """Inputs of one size, in each style in which the program runs, with its outputs."""
        sizes, first = self._working_sizes(program)
        if not self._missing(program):
            yield first
            return
        for style in styles:
            yield from [first] if style == "plain" else self._attempts(program, [(sizes, style)])

    def draws(self, program: Program) -> bool:
        """Is any input that the program reads left to be drawn?"""
        return any(value.uses for value in self._missing(program).values())

    def _attempts(
        self, program: Program, plans: list[tuple[Any, Style]]
    ) -> Iterator[tuple[Arrays, Arrays]]:
        # Odd values may well keep a loop from ending, so give up on them sooner.
        hasty = attrs.evolve(
            self, limits=attrs.evolve(self.limits, max_trips=self.limits.max_trips // 50)
        )
        for sizes, style in plans:
            try:
                yield hasty._try(program, sizes, style)
            except IRError:  # these sizes or values do not suit the program
                continue

    def _missing(self, program: Program) -> dict[str, Value]:
        drawable = {
            name: value
            for name, value in program.inputs.items()
            if isinstance(value.type, TensorType)
        }
        return {
            n: v for n, v in drawable.items() if n not in self.given and n not in program.weights
        }

    def _working_sizes(
        self, program: Program
    ) -> tuple[dict[tuple[str, int], int], tuple[Arrays, Arrays]]:
        """A size for each -1, by trial: from one for every first axis, and one for the others."""
        declared = program.inputs
        for name, shape in self.shapes.items():
            if name not in declared:
                raise IRError(
                    f"no input is named '{name}'", program.location, nearest(name, declared)
                )
            if not sizes_fit(shape, declared[name].tensor.dims):
                raise IRError(
                    f"the input '{name}' is {declared[name].type}, not {list(shape)}",
                    location_of(declared[name]),
                )
        known = [
            *self.shapes.values(),
            *(a.shape for a in convert_inputs(program, declared, self.given).values()),
        ]
        free = [
            (name, axis)
            for name, value in self._missing(program).items()
            if name not in self.shapes and not _twin(program, name)
            for axis, size in enumerate(value.shape)
            if size == -1
        ]
        written = [
            n
            for op in program.walk()
            for r in op.results
            for t in tensors(r.type)
            for n in t.dims or ()
            if n > 1
        ]
        batch = next(
            (
                shape[0]
                for name, shape in self.shapes.items()
                if shape and declared[name].shape[0] == -1
            ),
            3,
        )
        others = list(
            dict.fromkeys(
                [
                    batch,
                    *(n for shape in known[:4] for n in shape),
                    4,
                    8,
                    32,
                    *written[:40],
                    2,
                    1,
                    64,
                    224,
                ]
            )
        )
        failures: list[IRError] = []
        integers = any(
            value.dtype not in FLOAT for value in self._missing(program).values()
        )  # an index, a divisor
        pairs = [*((batch, n) for n in others), *((n, n) for n in others[1:])] if free else [(0, 0)]
        wishes = ({(name, axis): n if axis else first for name, axis in free} for first, n in pairs)
        for sizes in self._with_fitted(program, wishes):
            if failures and _largest(sizes) > _MOST_ELEMENTS:
                continue
            for style in ("plain", "positive", "awkward") if integers else ("plain",):
                try:
                    return sizes, self._try(program, sizes, style)
                except LimitError:
                    raise
                except IRError as error:
                    failures.append(error)
        if free:
            example = f"--shape {free[0][0]}=2x3"
            hint = f"no sizes that were tried for -1 suit the program: give them, as in {example}"
            failures[0].diagnostics = [
                attrs.evolve(d, hint=d.hint or hint) for d in failures[0].diagnostics
            ]
        raise failures[0]

    def _with_fitted(self, program: Program, wishes: Iterable[Sizes]) -> Iterator[Sizes]:
        """Each wish, and after it the nearest sizes that meet what the ops are known to require."""
        seen: list[Sizes] = []
        for wish in wishes:
            for broadcasts in (None, False, True) if wish else (None,):
                sizes = wish if broadcasts is None else self._fitted(program, wish, broadcasts)
                if sizes not in seen:
                    seen.append(sizes)
                    yield sizes

    def _fitted(self, program: Program, wish: Sizes, broadcasts: bool = False) -> Sizes:
        arrays = convert_inputs(program, program.inputs, self.given)
        known = {**self.shapes, **{name: array.shape for name, array in arrays.items()}}
        return fitting_sizes(program, known, wish, broadcasts)

    def _try(
        self, program: Program, sizes: Mapping[tuple[str, int], int], style: Style
    ) -> tuple[Arrays, Arrays]:
        inputs = self._drawn(program, sizes, style)
        return inputs, self.run(program, inputs)

    def _drawn(
        self, program: Program, sizes: Mapping[tuple[str, int], int], style: Style
    ) -> Arrays:
        inputs = convert_inputs(program, program.inputs, self.given)
        missing = self._missing(program)
        for name in sorted(missing, key=lambda name: bool(_twin(program, name))):
            value, twin = missing[name], _twin(program, name)
            if name in self.shapes:
                shape = self.shapes[name]
            elif twin:
                shape = (self.run(program, inputs, outputs=[twin[0]]) if twin[1] else inputs)[
                    twin[0]
                ].shape
            else:
                shape = tuple(
                    sizes[name, axis] if size == -1 else size
                    for axis, size in enumerate(value.shape)
                )
            if (size := byte_size(value.tensor.like(shape))) > self.limits.max_bytes:
                limit = self.limits.max_bytes
                message = f"the input '{name}' takes {size:,} bytes, and the limit is {limit:,}"
                raise IRError(
                    message,
                    location_of(value),
                    "if that is meant, raise the limit with --max-bytes",
                )
            random = np.random.default_rng([self.seed, zlib.crc32(name.encode(errors="replace"))])
            inputs[name] = np.asarray(_values(value, shape, style, random)).astype(
                value.dtype.numpy
            )
        return inputs


def _largest(sizes: Mapping[tuple[str, int], int]) -> int:
    """The largest product of the sizes that one input has for its -1s."""
    products: dict[str, int] = defaultdict(lambda: 1)
    for (name, _), size in sizes.items():
        products[name] *= size
    return max(products.values(), default=1)


def _twin(program: Program, name: str) -> tuple[str, bool] | None:
    """The output or input whose shape a seed or tangent of unknown size must have."""
    inputs, outputs = program.analysis(_interface)
    found = companion(name)
    return (
        found
        if found and not inputs[name].type.static and found[0] in (outputs if found[1] else inputs)
        else None
    )


def _interface(program: Program) -> tuple[dict[str, Value], dict[str, Value]]:
    return program.inputs, program.outputs


def _finite(outputs: Arrays) -> bool:
    return all(np.isfinite(array).all() for array in outputs.values())


def _values(value: Value, shape: Dims, style: Style, random: "np.random.Generator") -> Any:
    if value.dtype is DType.bool:
        return random.random(shape) < {"positive": 1, "negative": 0}.get(style, 0.5)
    if value.dtype in COMPLEX:
        real, imaginary = (_floats(value, shape, style, random) for _ in range(2))
        return real + 1j * imaginary
    if value.dtype not in FLOAT and style == "integers":
        return random.integers(2, 10, shape) * np.resize([-1, 1], shape)
    if value.dtype not in FLOAT:
        # 0 and 1 suit an index. A lone integer is more likely a count of trips.
        counts = (
            math.prod(shape) == 1
            and style == "plain"
            and not any(user.definition.linear for user in value.uses)
        )
        return random.integers(0, 2, shape) + (2 if counts else 1 if style == "positive" else 0)
    return _floats(value, shape, style, random)


def _floats(value: Value, shape: Dims, style: Style, random: "np.random.Generator") -> Any:
    weight = value.op is not None and value.op.attributes.get("persistable") == (True,)
    if style in _AWKWARD and not weight:
        return random.choice(_AWKWARD[style], shape)
    if weight and style in ("small", "wide"):
        style = "plain"
    low, high = _domain(value) or _RANGES.get(style, (-1.5, 1.5))
    # Weights are scaled by their fan-in, or a deep network would overflow.
    fan_in = shape[0] if len(shape) == 2 else math.prod(shape[1:])
    return random.uniform(low, high, shape) / (math.sqrt(max(fan_in, 1)) if weight else 1)


def _sample_operands(value: Value) -> Iterator[Any]:
    for user in value.uses:
        for sample in SAMPLES.get(user.definition.functional or user.definition, ())[:1]:
            yield from (
                given for operand, given in zip(user.operands, sample.operands) if operand is value
            )


def _domain(value: Value) -> tuple[float, float] | None:
    """The range in which its users' samples draw it, if that is positive: a variance, say."""
    bounds = [
        given.bounds
        for given in _sample_operands(value)
        if isinstance(given, Draw) and given.bounds
    ]
    return max((pair for pair in bounds if pair[0] >= 0), default=None)
