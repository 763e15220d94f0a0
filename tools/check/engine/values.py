"""The numbers that are drawn for an input, in several styles."""

import enum
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import attrs
import numpy as np

from irtool.ir import FLOAT, Array, Dims, DType, IRError, Operation, TensorType, Value, constant
from irtool.ir.core.basis import basis
from irtool.ir.core.limits import DEFAULT_LIMITS, Limits
from irtool.ir.core.program import Program
from irtool.ir.core.types import COMPLEX, INTEGER
from irtool.ir.interpreter.machine import Observer
from irtool.ir.interpreter.run import run
from irtool.ir.ops.expansion import expansion
from irtool.ir.ops.facts import facts
from irtool.ir.ops.registry import registry
from irtool.ir.ops.samples import Draw
from irtool.ir.ops.tables import BODIES, SAMPLES

Arrays = dict[str, Array]


class Kind(enum.Enum):
    PLAIN = enum.auto()
    POSITIVE = enum.auto()
    NEGATIVE = enum.auto()
    SMALL = enum.auto()
    WIDE = enum.auto()
    SCALES = enum.auto()  # of every magnitude
    TIES = enum.auto()  # zeros, and a few round numbers again and again
    LARGE = enum.auto()
    NOT_FINITE = enum.auto()  # NaN and the infinities
    ENDS = enum.auto()  # of the integer types, beside plain floats that let them show


@attrs.frozen
class Listed:
    """These numbers, for the inputs whose dtype can hold them."""

    numbers: tuple[float, ...]


Style = Kind | Listed

_RANGES = {
    Kind.PLAIN: (-1.5, 1.5),
    Kind.ENDS: (-1.5, 1.5),
    Kind.POSITIVE: (0.1, 0.9),
    Kind.NEGATIVE: (-2.5, -0.1),
    Kind.SMALL: (-1e-3, 1e-3),
    Kind.WIDE: (-8.0, 8.0),
}
_EXPONENTS = (-9, 5)
_TIES = (0, 1, -1, 0.5, -0.5, 2, 2.5, -3, 6)
# Past where exp saturates, and overflows in float32 and in float64; past the end of float16; and as
# large as a number whose fourth power is still a float32.
_LARGE = (1, *(sign * size for size in (30, 100, 800, 1e5, 1e9) for sign in (1, -1)))
_NOT_FINITE = (math.nan, math.inf, -math.inf, 0, 1, -1)
_INTEGER_BITS = (7, 8, 11, 15, 24, 31, 53)  # that a narrower dtype, float or integer, can hold
_FEW_DRAWS = 3  # from a range
_BESIDE = 2.0**-10  # a relative step to either side of a bound, which even float16 keeps


@attrs.frozen(eq=False)
class Trial:
    """One set of inputs, and all else that decides a run."""

    inputs: Arrays
    seed: int = 0
    limits: Limits = DEFAULT_LIMITS
    style: Style = Kind.PLAIN

    def run(self, program: Program, observer: Observer | None = None) -> Arrays:
        """The program may have only some of the inputs."""
        declared = program.analysis(_input_names)
        inputs = {name: array for name, array in self.inputs.items() if name in declared}
        return run(program, inputs, seed=self.seed, limits=self.limits, observer=observer)

    def with_inputs(self, changed: Arrays) -> "Trial":
        return attrs.evolve(self, inputs=self.inputs | changed)


def _input_names(program: Program) -> frozenset[str]:
    return frozenset(program.inputs)


def written_numbers(ops: Iterable[Operation]) -> list[float]:
    """The numbers in some ops' attributes and small constants, such as a threshold or an index."""
    found = (number for op in ops for number in _numbers_in(op))
    return list(dict.fromkeys(number for number in found if math.isfinite(number)))


def _numbers_in(op: Operation) -> Iterator[float]:
    if op.definition.is_interface or not op.operands:
        return
    found: list[Any] = list(op.params.values())
    for value in op.operands:
        if value is not None and isinstance(value.type, TensorType):
            data = constant(value)
            if data is None:
                found.append(basis().splat(value))
            elif data.size <= len(_TIES):
                found += (data.astype(float) if value.dtype in FLOAT else data).ravel().tolist()
    yield from (n for n in found if isinstance(n, int | float) and not isinstance(n, bool))
    definition = op.definition.out_of_place
    if op.name not in registry.index and definition in BODIES:  # a plugin's may hold any bound
        with suppress(IRError):
            body = expansion(definition, op.params, facts(definition, op.operands), op.wanted)
            yield from written_numbers(body.block.walk())


def boundary_values(numbers: Sequence[float]) -> list[Style]:
    """A style that is at each number and on both sides of it, unless the ties are already."""
    values: list[float] = []
    for number in numbers:
        if number not in (0, 1, -1):
            step = 1 if isinstance(number, int) else abs(number) * _BESIDE
            values += [number, number - step, number + step, 2 * number, -number]
    return [Listed(tuple(values))] if values else []


def list_length(style: Style) -> int:
    """How many elements it takes to hold all that the style offers."""
    if isinstance(style, Listed):
        return len(style.numbers)
    lengths = {
        Kind.TIES: len(_TIES),
        Kind.LARGE: len(_LARGE),
        Kind.NOT_FINITE: 2 * len(_NOT_FINITE),
        Kind.ENDS: 2 + 2 * len(_INTEGER_BITS),
    }
    return lengths.get(style, _FEW_DRAWS)


def draw(
    value: Value, shape: Dims, style: Style, random: "np.random.Generator", turn: int
) -> Array:
    """Each `turn` goes on through a list of numbers where the last one stopped."""
    picker = _Picker(shape, random, turn)
    numbers: Any
    if value.dtype is DType.bool:
        chances: dict[Style, float] = {Kind.POSITIVE: 1, Kind.NEGATIVE: 0}
        numbers = random.random(shape) < chances.get(style, 0.5)
    elif value.dtype in INTEGER:
        numbers = _integers(value, style, picker)
    elif value.dtype in COMPLEX:
        numbers = _floats(value, style, picker).astype(complex)
        numbers.imag = _floats(value, style, picker)
    else:
        numbers = _floats(value, style, picker)
    with np.errstate(all="ignore"):
        return np.asarray(numbers).astype(value.dtype.numpy, copy=False)


def is_state(input: Value) -> bool:
    """Is it a parameter or an optimizer's state, as opposed to data?"""
    return input.op is not None and input.op.attributes.get("persistable") == (True,)


def draw_weight(value: Value, shape: Dims, random: "np.random.Generator") -> Array:
    """Scaled by the fan-in, or a deep network would overflow."""
    fan_in = shape[0] if len(shape) == 2 else math.prod(shape[1:])
    low, high = _domain(value) or _RANGES[Kind.PLAIN]
    numbers = np.asarray(random.random(shape, np.float32))
    numbers *= (high - low) / math.sqrt(max(fan_in, 1))
    numbers += low / math.sqrt(max(fan_in, 1))
    return numbers.astype(value.dtype.numpy, copy=False)


@attrs.frozen
class _Picker:
    shape: Dims
    random: "np.random.Generator"
    turn: int

    def each_of(self, choices: Sequence[Any], dtype: Any = float) -> Array:
        """All choices equally often, in a random order."""
        size = math.prod(self.shape)
        positions = (self.random.permutation(size) + self.turn * size) % len(choices)
        return np.asarray(np.array(choices, dtype)[positions]).reshape(self.shape)


def _integers(value: Value, style: Style, picker: _Picker) -> Array:
    ends = np.iinfo(value.dtype.numpy)
    choices: Sequence[float]
    if isinstance(style, Listed):
        choices = style.numbers
    elif style is Kind.ENDS:
        powers = (sign * (2**bits + 1) for bits in _INTEGER_BITS for sign in (1, -1))
        choices = (ends.min, ends.max, *powers)
    elif style is Kind.PLAIN:
        # 0 and 1 suit an index. A lone integer is more likely a count of trips.
        counts = math.prod(picker.shape) == 1 and not any(op.definition.linear for op in value.uses)
        choices = (3, 2) if counts else (0, 1)
    else:
        choices = {
            Kind.POSITIVE: (1, 2),
            Kind.NEGATIVE: range(-9, -1),
            Kind.WIDE: (*range(2, 10), *range(-9, -1)),
            Kind.TIES: _TIES,
            Kind.LARGE: (1, 9, -9),  # the ends of the types show what larger ones would
        }.get(style, (0, 1))
    fitting = [int(n) for n in choices if ends.min <= n <= ends.max and n == int(n)]
    return picker.each_of(fitting or (0, 1), value.dtype.numpy)


def _floats(value: Value, style: Style, picker: _Picker) -> Array:
    shape, random = picker.shape, picker.random
    if isinstance(style, Listed) or style in (Kind.TIES, Kind.LARGE):
        numbers = style.numbers if isinstance(style, Listed) else _TIES
        return picker.each_of(_fitting(_LARGE if style is Kind.LARGE else numbers, value.dtype))
    if style is Kind.NOT_FINITE:
        return picker.each_of(_NOT_FINITE)
    if style is Kind.SCALES:
        sizes = np.minimum(10 ** random.uniform(*_EXPONENTS, shape), _largest(value.dtype))
        return np.asarray(sizes * (1 if _domain(value) else random.choice([1, -1], shape)))
    low, high = _RANGES[style]
    if style in (Kind.PLAIN, Kind.POSITIVE):
        low, high = _domain(value) or (low, high)
    return np.asarray(random.uniform(low, high, shape))


def _largest(dtype: DType) -> float:
    return float(np.finfo(np.float16).max) if dtype is DType.float16 else math.inf


def _fitting(numbers: Sequence[float], dtype: DType) -> list[float]:
    with np.errstate(all="ignore"):
        fits = np.isfinite(np.array(numbers, float).astype(dtype.numpy))
    return [number for number, fit in zip(numbers, fits) if fit] or [1]


def _domain(value: Value) -> tuple[float, float] | None:
    """The range in which its users' samples draw it, if that is positive: a variance, say."""
    draws = [given for given in _sample_operands(value) if isinstance(given, Draw)]
    return max((draw.bounds for draw in draws if draw.bounds and draw.bounds[0] >= 0), default=None)


def _sample_operands(value: Value) -> Iterator[Any]:
    for user in value.uses:
        for sample in SAMPLES.get(user.definition.out_of_place, ())[:1]:
            pairs = zip(user.operands, sample.operands)
            yield from (given for operand, given in pairs if operand is value)


def signs(like: Array, random: "np.random.Generator") -> Array:
    """Numbers of about size 1 and of either sign, as directions and cotangents need."""
    numbers = np.asarray(random.random(like.shape, np.float32), float)
    if like.dtype.kind == "c":
        return np.asarray(np.exp(2j * np.pi * numbers))
    numbers -= 0.5
    numbers += np.copysign(0.5, numbers)
    return numbers
