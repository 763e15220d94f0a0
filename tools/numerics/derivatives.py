"""A program with its vjp and its jvp, and their values at one point."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from irtool.ir import Array, IRError
from irtool.ir.core.program import Program
from irtool.ir.interpreter.run import run
from irtool.passes.derivatives import first_order
from irtool.passes.manager import apply
from irtool.passes.pipeline import Stage
from irtool.tools.numerics.compare import widened
from irtool.tools.numerics.inputs import Arrays, InputSource
from irtool.tools.numerics.rounding import EPSILONS, Noise


class Derivatives:
    """A program, with its vjp and its jvp."""

    def __init__(self, program: Program, of: Sequence[str], wrt: Sequence[str]) -> None:
        self.program, self.of, self.wrt = program, tuple(of), tuple(wrt)
        self.suffix = {
            "vjp": first_order.free_suffix(program, "@GRAD"),
            "jvp": first_order.free_suffix(program, "@TANGENT"),
        }
        options = {"of": self.of, "wrt": self.wrt}
        self.derived = {
            mode.name: apply(program, [Stage(mode, options, mode.name)])
            for mode in (first_order.vjp, first_order.jvp)
        }


class Linearization:
    """`derivatives` at given inputs. `values`, and each row, hold the elements of all outputs."""

    def __init__(
        self,
        derivatives: Derivatives,
        inputs: Arrays,
        source: InputSource,
        stream: int = 0,
        seed_size: float = 1,
    ) -> None:
        self.derivatives, self.inputs, self._source = derivatives, inputs, source
        self._random = np.random.default_rng([source.seed, stream])
        self.outputs = self._run(derivatives.program, {}, derivatives.of)
        self.values = self.row(self.outputs)
        self.finite = np.isfinite(self.values)
        self.weights = {name: seed * seed_size for name, seed in self.draw(self.outputs).items()}
        self.epsilon = max(EPSILONS.get(y.dtype.name, 0) for y in self.outputs.values())

    def draw(self, like: Arrays) -> Arrays:
        """Random numbers of about size 1, and 0 where `like` is not finite."""
        drawn = {}
        for name, array in like.items():
            numbers: Array = np.asarray(self._random.uniform(-1, 1, array.shape))
            if array.dtype.kind == "c":
                numbers = np.exp(1j * np.pi * numbers)
            else:
                numbers = numbers + np.copysign(0.5, numbers)
            drawn[name] = np.where(np.isfinite(array), numbers, 0)
        return drawn

    def differences(self, direction: Arrays, factor: float) -> tuple[Array, Array, Array]:
        """Per `direction`: the central difference, half the gap, and the rounding error."""
        above, below = (self._moved(direction, sign * factor) for sign in (1, -1))
        at = self.values
        size = np.maximum(np.abs(above), np.abs(at))
        gap = np.abs((above - at) + (below - at))
        return (
            (above - below) / (2 * factor),
            gap / (2 * factor),
            16 * self.epsilon * size / factor,
        )

    def _moved(self, direction: Arrays, factor: float) -> Array:
        moved = {name: self.inputs[name] + factor * step for name, step in direction.items()}
        try:
            outputs = self._run(self.derivatives.program, moved, self.derivatives.of)
        except IRError:  # outside the domain of an op
            outputs = {}
        if any(y not in outputs or outputs[y].shape != at.shape for y, at in self.outputs.items()):
            return np.full(self.values.shape, np.nan)
        return self.row(outputs)

    def tangent(self, direction: Arrays) -> Array:
        of, suffix = self.derivatives.of, self.derivatives.suffix["jvp"]
        tangents = {
            name + suffix: direction[name]
            if name in direction
            else np.zeros_like(self.inputs[name])
            for name in self.derivatives.wrt
        }
        found = self._run(self.derivatives.derived["jvp"], tangents, [y + suffix for y in of])
        return self.row(found, suffix)

    def pulled(self, seeds: Arrays) -> Arrays:
        wrt, suffix = self.derivatives.wrt, self.derivatives.suffix["vjp"]
        named = {name + suffix: seed for name, seed in seeds.items()}
        found = self._run(self.derivatives.derived["vjp"], named, [x + suffix for x in wrt])
        for name in wrt:
            actual, expected = found[name + suffix].shape, self.inputs[name].shape
            if actual != expected:
                message = f"the gradient of '{name}' has the shape {list(actual)}"
                location = self.derivatives.program.location
                raise IRError(f"{message}, not {list(expected)}", location)
        return {name: found[name + suffix] for name in wrt}

    @cached_property
    def gradient(self) -> Arrays:
        return self.pulled(self.weights)

    @cached_property
    def noise(self) -> Array:
        noise = Noise(self.derivatives.program, self.inputs, self._source, keep_ties=False)
        largest = {}
        for name, y in self.outputs.items():
            estimates = [estimate for estimate in noise.of(name) if estimate.shape == y.shape]
            largest[name] = np.max([np.zeros(y.shape), *estimates], axis=0)
        return self.row(largest)

    def _run(self, program: Program, changed: Arrays, outputs: Sequence[str]) -> Arrays:
        seed, limits = self._source.seed, self._source.limits
        return run(program, self.inputs | changed, outputs=outputs, seed=seed, limits=limits)

    def row(self, arrays: Arrays, suffix: str = "") -> Array:
        return np.concatenate([widened(arrays[y + suffix]).ravel() for y in self.derivatives.of])

    def split(self, row: Array) -> Arrays:
        outputs = [self.outputs[name] for name in self.derivatives.of]
        parts = np.split(row, np.cumsum([y.size for y in outputs])[:-1])
        return {n: part.reshape(y.shape) for n, y, part in zip(self.derivatives.of, outputs, parts)}


def dot(first: Array, second: Array) -> float:
    return float(np.vdot(first, second).real)
