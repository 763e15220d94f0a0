"""A program's derivatives, as programs that a trial can run."""

from collections.abc import Sequence
from functools import cached_property
from typing import Literal

import attrs
import numpy as np

from irtool.ir import Array
from irtool.ir.core.diagnostics import handling
from irtool.ir.core.program import Program
from irtool.passes.derivatives import first_order
from irtool.passes.manager import apply
from irtool.passes.pipeline import Stage
from irtool.tools.check.engine.values import Arrays, Trial, signs

Mode = Literal["vjp", "jvp"]


@attrs.frozen(slots=False, eq=False)
class Derivatives:
    """Those of the outputs `of` by the inputs `wrt`."""

    program: Program
    of: Sequence[str]
    wrt: Sequence[str]

    @classmethod
    def of_floats(cls, program: Program, wrt: Sequence[str] | None = None) -> "Derivatives":
        floats = [name for name, x in program.inputs.items() if first_order.is_float(x)]
        return cls(program, first_order.default_of(program), floats if wrt is None else wrt)

    @cached_property
    def suffix(self) -> dict[Mode, str]:
        stems: dict[Mode, str] = {"vjp": "@GRAD", "jvp": "@TANGENT"}
        return {mode: first_order.free_suffix(self.program, stem) for mode, stem in stems.items()}

    @cached_property
    def vjp(self) -> Program:
        return self._derived("vjp")

    @cached_property
    def jvp(self) -> Program:
        return self._derived("jvp")

    def _derived(self, mode: Mode) -> Program:
        stage = Stage(
            getattr(first_order, mode), {"of": tuple(self.of), "wrt": tuple(self.wrt)}, mode
        )
        with handling(lambda _: None):
            return apply(self.program, [stage])

    def higher(self, mode: Mode) -> "Derivatives":
        """The next order: that of the new outputs, by the old inputs and the new."""
        added, results = (self.of, self.wrt) if mode == "vjp" else (self.wrt, self.of)
        of = [name + self.suffix[mode] for name in results]
        wrt = [*self.wrt, *(name + self.suffix[mode] for name in added)]
        return Derivatives(getattr(self, mode), of, wrt)

    def seeded(self, trial: Trial, cotangents: Arrays) -> Trial:
        """A trial of the vjp."""
        suffix = self.suffix["vjp"]
        return trial.with_inputs({name + suffix: g for name, g in cotangents.items()})

    def pull(self, trial: Trial, cotangents: Arrays) -> Arrays:
        found = self.seeded(trial, cotangents).run(self.vjp)
        return {name: found[name + self.suffix["vjp"]] for name in self.wrt}

    def push(self, trial: Trial, direction: Arrays) -> Arrays:
        """`direction` may leave out the inputs that do not move."""
        suffix, weights = self.suffix["jvp"], self.program.weights
        point = weights.present(self.wrt) | trial.inputs
        tangents = {
            name + suffix: direction[name] if name in direction else np.zeros_like(point[name])
            for name in self.wrt
        }
        found = trial.with_inputs(tangents).run(self.jvp)
        return {name: found[name + suffix] for name in self.of}


def cotangents_for(outputs: Arrays, seed: int, size: float = 1) -> Arrays:
    """Drawn in the outputs' dtypes, and 0 where an output is not finite."""
    random = np.random.Generator(np.random.SFC64(seed))

    def drawn(y: Array) -> Array:
        numbers, finite = signs(y, random) * size, np.isfinite(y)
        return np.asarray(numbers if finite.all() else np.where(finite, numbers, 0), y.dtype)

    return {name: drawn(y) for name, y in outputs.items()}
