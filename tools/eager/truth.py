"""The true outputs and gradients of a captured call, and the rounding errors that they may carry.

In float32, two right implementations of a deep network disagree by far more than rounding. Some
of its millions of ReLUs fall on the other side of their kink, and batch norm amplifies that. So the
truth follows Paddle's forward pass: each op is computed here from Paddle's operands, and if
Paddle's result is right to within rounding, the run goes on from that. The backward pass is
irtool's alone. It has the kinks and the random numbers of Paddle's, so the two must agree closely.

Its rounding error is measured by running it again with each result moved a little.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property

import attrs
import numpy as np

from irtool.dialects import pd
from irtool.ir import Array, Block, Builder, IRError, Operation, TensorType, Value
from irtool.ir.core.opdef import Function
from irtool.ir.core.program import Program
from irtool.ir.core.traits import GradientOf
from irtool.ir.interpreter.run import run, with_outputs
from irtool.passes.derivatives.first_order import default_of, free_suffix, vjp
from irtool.passes.manager import apply, run_stages
from irtool.passes.pipeline import Pass, parse_pipeline
from irtool.passes.transforms.decompose import body_of, expand_all
from irtool.tools.eager.executor import Executable, inline_py_layers
from irtool.tools.eager.following import Follower, Jitter, is_ranking, tolerance_of, typical
from irtool.tools.eager.sides import cotangent, next_draw
from irtool.tools.eager.state import generators_kept, to_array, to_tensor
from irtool.tools.numerics.alignment import is_random
from irtool.tools.numerics.compare import Agreement, compare, distance, widened
from irtool.tools.numerics.inputs import InputSource
from irtool.tools.numerics.rounding import BACKEND_MARGIN, Noise

Progress = Callable[[str], None]

COARSE = 0.02
"""A value that could be compared only to a larger fraction of itself is lost in rounding."""
_LARGE = 1 << 20
"""A program whose forward values have more elements gets few trials."""
_FEW_TRIALS, _TRIALS = 4, 12


class Truth:
    """`values` has the outputs, `W@UPDATED` for each written weight, and `X + suffix` for `wrt`."""

    def __init__(
        self, program: Program, inputs: Mapping[str, Array], wrt: Sequence[str], progress: Progress
    ) -> None:
        self._progress = progress
        forward = program.clone()
        inline_py_layers(forward)
        forward = apply(forward, "functionalize{views=true}")
        self._inputs = forward.weights | dict(inputs)
        self.suffix = free_suffix(forward, "@GRAD")
        self.draws = any(map(is_random, forward.walk()))
        self.next_draw: float | None = None

        progress("recording Paddle's forward values")
        recorded = self._record(forward)
        self._is_large = sum(array.size for array in recorded.values()) > _LARGE
        self._recorded_outputs = {
            name: recorded[value] for name, value in forward.outputs.items() if value in recorded
        }

        progress("computing the true gradients")
        copies: dict[Value, Value] = {}
        self._program = Program(forward.block.clone(copies), location=forward.location)
        self._differentiate(tuple(wrt))
        theirs = {copies[value]: array for value, array in recorded.items()}
        self._fix_draws(theirs)
        self._add_seeds(forward)
        self.follower = Follower(theirs)
        self.values = run(self._program, self._inputs, observer=self.follower)
        self._trials: list[dict[str, Array]] = []
        self._free = Noise(self._program, self._inputs, InputSource(), margin=BACKEND_MARGIN)

    def _record(self, forward: Program) -> dict[Value, Array]:
        """The top-level tensors as Paddle's executor computes them, if it can."""
        values = [result for op in forward.block for result in op.results if _is_recorded(result)]
        probe, names = with_outputs(forward, values)
        tensors = {name: to_tensor(array) for name, array in self._inputs.items()}
        try:
            with generators_kept():
                found = Executable(probe)(tensors)
                self.next_draw = next_draw()
        except IRError:
            if self.draws:
                raise
            return {}
        computed = [value for value in values if names[value] in found]
        return {value: to_array(found.pop(names[value])) for value in computed}

    def _differentiate(self, wrt: tuple[str, ...]) -> None:
        """In place, so that the forward values keep their identity."""

        def differentiate(program: Program) -> None:
            vjp(program, wrt=wrt, suffix=self.suffix)

        if wrt and default_of(self._program):
            run_stages(self._program, parse_pipeline(Pass("vjp", differentiate, "rewrite", "")))

    def _fix_draws(self, theirs: Mapping[Value, Array]) -> None:
        """Make the results of each random op inputs, which hold what Paddle drew."""
        for op in [op for op in self._program.walk() if is_random(op)]:
            if op.definition is pd.rnn or any(r.uses and r not in theirs for r in op.results):
                hint = "audit it in eval mode, or with a dropout of 0"
                raise op.error("the random numbers that it draws in Paddle cannot be read", hint)
            with Builder.before(op):
                results = [
                    self._input_for(r, theirs[r]) if r in theirs else None for r in op.results
                ]
                if op.definition is pd.dropout:  # it is linear, and its gradient op takes the mask
                    x, _, p = op.operands
                    results[0] = pd.dropout_grad(results[1], x, p, mode=op.params["mode"])
            op.replace(results)

    def _input_for(self, value: Value, data: Array) -> Value:
        name = f"<draw {len(self._inputs)}>"
        self._inputs[name] = data
        return self._program.add_input(name, value.type)

    def _add_seeds(self, forward: Program) -> None:
        declared = self._program.inputs
        self._inputs = {name: data for name, data in self._inputs.items() if name in declared}
        seeded = [name for name in forward.outputs if name + self.suffix in declared]
        unseen = [name for name in seeded if name not in self._recorded_outputs]
        outputs = self._recorded_outputs | run(self._program, self._inputs, outputs=unseen)
        for name in seeded:
            output = outputs[name]
            self._inputs[name + self.suffix] = cotangent(name, output.shape, output.dtype)

    @property
    def unreached(self) -> list[Operation]:
        """The branches and loops that ran, and have a region that did not."""
        reached = self.follower.reached
        ran = [op for op in self._program.walk() if op in reached]
        return [op for op in ran if any(_is_idle(region, reached) for region in op.regions)]

    def is_followed_by(self, outputs: Mapping[str, Array]) -> bool:
        """Do these outputs show, by their every bit, that they came from the recorded values?"""
        recorded = self._recorded_outputs
        shared = [name for name in outputs if name in recorded]
        alike = all(np.array_equal(outputs[name], recorded[name]) for name in shared)
        return alike and bool(shared)

    def compare(self, name: str, actual: Array, followed: bool) -> Agreement:
        """If the forward values may have been others than those recorded, so may the kinks."""
        expected = self.values[name]
        noise = self._noise(name)
        if not self._is_large:
            noise = itertools.chain(noise, self._free.of(name))
        elif not followed:
            noise = itertools.chain(noise, itertools.islice(self._free.of(name), _FEW_TRIALS))
        is_gradient = name.endswith(self.suffix)
        tolerance = tolerance_of(expected)
        found = compare(expected, actual, tolerance, noise, finite_only=is_gradient)
        if found.problem or tolerance is None or 0 < found.precision < COARSE:
            return found
        # The measured error is a generous bound, and the two may well agree more closely.
        return attrs.evolve(found, precision=max(_relative_error(expected, actual), tolerance))

    def _noise(self, name: str) -> Iterator[Array]:
        expected = self.values[name]
        for trial in range(_FEW_TRIALS if self._is_large else _TRIALS):
            moved = self._trial(trial).get(name)
            if moved is not None and moved.shape == expected.shape and tolerance_of(expected):
                with np.errstate(all="ignore"):
                    error = np.nan_to_num(np.abs(moved - expected), nan=0, posinf=0)
                # In few trials, some of many elements would move far less than they may.
                floor = typical(error) if self._is_large else 0
                yield BACKEND_MARGIN * np.maximum(error, floor)

    @cached_property
    def _exposed(self) -> tuple[Program, dict[Value, Array]]:
        """The program with its gradient ops as formulas, so that what cancels within them shows."""
        copies: dict[Value, Value] = {}
        program = Program(self._program.block.clone(copies), location=self._program.location)
        expand_all(program, _gradient_body)
        return program, {copies[value]: data for value, data in self.follower.followed.items()}

    def _trial(self, trial: int) -> dict[str, Array]:
        if trial == len(self._trials):
            self._progress(f"measuring the rounding error, trial {trial + 1}")
            self._trials.append({})
            plain = self._program, self.follower.followed
            program, followed = self._exposed if trial % 2 else plain
            jitter = Jitter(followed, trial, self.suffix)
            with suppress(IRError):  # a size or an index was computed from floats, say
                self._trials[-1] = run(program, self._inputs, observer=jitter)
        return self._trials[trial]


def _is_idle(region: Block, reached: set[Operation]) -> bool:
    return any(op not in reached for op in region if not op.definition.terminator)


def _relative_error(expected: Array, actual: Array) -> float:
    """One that nine in ten of the elements other than 0 stay within."""
    counted = np.isfinite(expected) & (expected != 0)
    errors = distance(expected[counted], actual[counted]) / np.abs(widened(expected[counted]))
    return float(np.quantile(errors, 0.9, method="higher")) if errors.size else 0


def _gradient_body(op: Operation) -> Function | None:
    return body_of(op.definition) if op.definition.has(GradientOf) else None


def _is_recorded(value: Value) -> bool:
    op = value.op
    assert op is not None
    definition = op.definition
    if not isinstance(value.type, TensorType) or definition.input_name or definition.output_name:
        return False
    if is_random(op):
        return definition is not pd.rnn
    if is_ranking(value):
        return True
    is_internal = definition.results and definition.results[value.index] in definition.internal
    return value.type.differentiable and bool(op.operands) and bool(value.uses) and not is_internal
