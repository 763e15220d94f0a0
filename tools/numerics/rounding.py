"""Measuring the rounding error that each element of a program's outputs may carry.

This is stochastic arithmetic. The program is run again with each rounded result moved by a few
units in its last place, and an output element's error is a multiple of how far it then moves. So
a sum of large terms that cancel gets a wide tolerance, and a small number beside a mask of -1e9
keeps a narrow one. Composites are decomposed first, to expose the roundings inside them.

The disturbance is a function of the number and of the op's name, and ops that do not round are not
disturbed. So ties stay ties, and `x == max(x)` still holds.
"""

import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import zip_longest
from typing import Any

import attrs
import numpy as np

from irtool.ir import Array, IRError, Operation, constant
from irtool.ir.core.diagnostics import handling
from irtool.ir.core.program import Program, input_name
from irtool.ir.core.signature import Form
from irtool.ir.core.traits import MovesElements, UsesStack
from irtool.ir.interpreter.machine import Observer
from irtool.passes.manager import apply
from irtool.tools.numerics.compare import distance, is_inexact, widened
from irtool.tools.numerics.inputs import Arrays, InputSource

EPSILONS = {
    "float64": 2.0**-52,
    "complex128": 2.0**-52,
    "float32": 2.0**-23,
    "complex64": 2.0**-23,
    "float16": 2.0**-10,
    "bfloat16": 2.0**-7,
}
_TRIALS = 12
_MARGIN = 8  # an error may be this many times the largest that the trials show
BACKEND_MARGIN = 32  # other kernels add in other orders, and approximate more boldly


def _ops(names: str) -> frozenset[str]:
    return frozenset(f"pd_op.{name}" for name in names.split())


_EXACT = _ops(
    "abs amax amin argsort assign ceil clip floor fmax fmin kthvalue max maximum min minimum"
    " max_pool2d_with_index max_pool3d_with_index relu round sign topk trunc where"
)
"""With the ops that only move elements, these do not round."""

_ABSOLUTE = _ops(
    "celu cos elu erf expm1 gelu log log1p log_softmax logsigmoid mish selu sigmoid silu sin"
    " softplus tanh"
)
"""Their usual formulas add or subtract 1, so a small result has the rounding error of a 1."""

_EXPONENTIALS = _ops("exp softmax")
_CLIPPED = float(np.exp(-64))
"""Other back ends clip the exponents in a softmax, Paddle at -64."""


@attrs.frozen
class Folded:
    """The constants that may have been rounded to a narrower dtype than the one they now have."""

    epsilon: float = 0
    numbers: frozenset[float] = frozenset()
    weights: frozenset[str] = frozenset()

    @property
    def unit(self) -> float:
        """How far to move a number. In 16 bits, a margin of several roundings would hide 1%."""
        return self.epsilon / _MARGIN if self.epsilon > EPSILONS["float32"] else self.epsilon


class Noise:
    """The rounding error of a program's outputs at given inputs. Nothing runs until it is read.

    With a `tolerance`, each op may be off by a fraction of that, whatever its dtype. Without
    `keep_ties`, equal results are disturbed differently: they may be equal only through rounding.
    A wider `margin` is for the kernels of another back end. `run` is another way to compute the
    program's outputs, under an observer.
    """

    def __init__(
        self,
        program: Program,
        inputs: Arrays,
        source: InputSource,
        tolerance: float | None = None,
        folded: Folded | None = None,
        margin: float = _MARGIN,
        keep_ties: bool = True,
        run: Callable[[Observer | None], Arrays] | None = None,
    ) -> None:
        self._program, self._inputs, self._source = program, inputs, source
        self._tolerance, self._folded = tolerance, folded or Folded()
        self._margin = margin if tolerance is None else _MARGIN
        self._keep_ties, self._run = keep_ties, run or self._run_program
        self._floor = _CLIPPED if margin > _MARGIN else 0
        self._runs: list[Arrays] = []

    def of(self, output: str) -> Iterator[Array]:
        """One estimate for each trial."""
        for trial in range(1, _TRIALS + 1):
            exact, moved = self._outputs(0).get(output), self._outputs(trial).get(output)
            if exact is not None and moved is not None and exact.shape == moved.shape:
                yield self._margin * distance(exact, moved)

    def _outputs(self, trial: int) -> Arrays:
        """Trial 0 is not disturbed."""
        while len(self._runs) <= trial:
            number = len(self._runs)
            quantizes = self._tolerance is None and self._program.analysis(_has_round_trips)
            jitter = _Jitter(
                number, self._tolerance, self._folded, self._keep_ties, self._floor, quantizes
            )
            self._runs.append({})
            with suppress(IRError):  # a size or an index was computed from floats, say
                self._runs[-1] = self._run(jitter if number else None)
        return self._runs[trial]

    def _run_program(self, observer: Observer | None) -> Arrays:
        inputs = self._program.weights | self._inputs
        return self._source.run(self._program.analysis(decomposed), inputs, observer=observer)


def estimates(noises: Sequence[Noise], output: str) -> Iterator[Array]:
    """Those of several noises, taking turns."""
    for trial in zip_longest(*(noise.of(output) for noise in noises)):
        yield from (estimate for estimate in trial if estimate is not None)


def constants_of(program: Program) -> set[float]:
    """Those that a narrow dtype may have rounded."""
    return {number for op in program.analysis(decomposed).walk() for number in numbers_in(op)}


def decomposed(program: Program) -> Program:
    try:
        with handling(lambda _: None):
            return apply(program, "decompose")
    except IRError:
        return program


def numbers_in(op: Operation) -> set[float]:
    """The magnitudes of its float attributes and number operands, if they fill many digits."""
    found: list[Any] = []
    for value in op.params.values():
        found += value if isinstance(value, tuple) else [value]
    for index, operand in enumerate(op.operands):
        is_number = op.definition.operand(index).form is Form.NUMBER
        data = constant(operand) if operand is not None and is_number else None
        if data is not None and is_inexact(data) and data.size == 1:
            found.append(widened(data).item())
    sizes = np.abs(np.array([number for number in found if isinstance(number, float | complex)]))
    return set(sizes[~_is_short(sizes)].tolist())


def _is_short(values: Array) -> Array:
    """Numbers of a few binary digits, such as 0.5 and 800, are taken to be exact."""
    scaled = np.frexp(np.abs(values))[0] * 2**7
    return np.asarray(~np.isfinite(scaled) | (scaled == np.floor(scaled)))


@attrs.frozen
class _Jitter:
    """An observer that disturbs the results of each op."""

    _trial: int
    _tolerance: float | None
    _folded: Folded
    _keep_ties: bool
    _floor: float  # of the error of an exponential
    _quantizes: bool  # whether round trips are the program's own, and not from decomposing it

    def enter(self, op: Operation, operands: Sequence[Any]) -> None:
        pass

    def leave(self, op: Operation, results: Sequence[Any]) -> Sequence[Any] | None:
        if is_exact(op) or (self._quantizes and _is_round_trip(op)):
            return None
        return [self._moved(op, data) if is_inexact(data) else data for data in results]

    def _moved(self, op: Operation, array: Array) -> Array:
        values = widened(array)
        epsilon = EPSILONS[array.dtype.name]
        unit = epsilon if array.dtype.itemsize == 2 else 4 * epsilon
        if self._tolerance is not None:
            unit = self._tolerance / (4 * _MARGIN)
        size = np.abs(values) + (op.name in _ABSOLUTE)
        stored = not op.operands and (op.definition.input_name or not op.has_own_effects)
        reach = unit * size + (self._floor if op.name in _EXPONENTIALS else 0)
        if self._folded.epsilon:
            numbers = numbers_in(op) & self._folded.numbers
            bias = abs(op.params["bias"]) if op.name == "pd_op.scale" else 0
            if bias in numbers:  # it is a term of the result, and other numbers are factors
                reach = reach + self._folded.unit * bias
            if numbers - {bias}:
                reach = reach + self._folded.unit * (size + bias)
            if not op.operands and input_name(op.result) in self._folded.weights:
                reach = reach + self._folded.epsilon * size
        is_constant = constant(op.result) is not None  # a whole exponent must stay whole
        if stored or is_constant or op.name == "pd_op.cast":
            reach = np.where(_is_short(values), 0, reach)
        # An input that equals a constant must stay equal to it.
        salt = zlib.crc32(f"{self._trial} {'' if stored else op.name}".encode())
        shift = _scrambled(values.real, salt)
        if not self._keep_ties:
            shift = np.asarray(np.random.default_rng(salt).uniform(-1, 1, values.shape))
        if array.dtype.kind == "c":
            shift = shift + 1j * _scrambled(values.imag, salt + 1)
        moved = np.where(np.isfinite(values), values + reach * shift, values).astype(array.dtype)
        moved.setflags(write=False)
        return moved


def is_exact(op: Operation) -> bool:
    definition = op.definition.out_of_place
    if op.regions or definition.output_name or definition.has(UsesStack):
        return True
    if definition.name == "pd_op.cast":
        return False
    if definition.name in ("pd_op.pool2d", "pd_op.pool3d"):
        return bool(op.params["pooling_type"] == "max")
    return definition.has(MovesElements) or definition.name in _EXACT


def _is_round_trip(op: Operation) -> bool:
    """A cast whose result is only cast again is meant to round, so its rounding is no error."""
    return op.name == "pd_op.cast" and all(user.name == op.name for user in op.result.uses)


def _has_round_trips(program: Program) -> bool:
    return any(map(_is_round_trip, program.walk()))


def _scrambled(values: Array, salt: int) -> Array:
    """For each float64, a number between -1 and 1 that depends on its bits alone."""
    bits = np.array(values, ndmin=1).view(np.uint64) ^ np.uint64(salt * 0x9E3779B9)
    for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):  # those of SplitMix64
        bits ^= bits >> np.uint64(31)
        bits *= np.uint64(multiplier)
    return (bits.view(np.int64) * 2.0**-63).reshape(values.shape)
