"""The programs that the op suite checks. Each is built, run and differentiated only once."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice
from typing import Any

import attrs
import numpy as np

from irtool.ir import Array, DType, OpDef
from irtool.ir.core.program import Program
from irtool.ir.interpreter.run import run
from irtool.ir.ops.tables import BODIES, LACKS, SAMPLES, rule_cache
from irtool.passes.checks.sampling import forward_definition, random_array, sample_program, takes
from irtool.passes.derivatives.first_order import default_of, default_wrt
from irtool.tools.check.engine.derivatives import Derivatives, Mode

Arrays = dict[str, Array]


@attrs.define(slots=False, eq=False)
class Case:
    """A program with inputs. It unpacks as that pair."""

    program: Program
    inputs: Arrays
    names: tuple[list[str], list[str]] | None = None  # `of` and `wrt`, if not the default ones

    def __iter__(self) -> Iterator[Any]:
        return iter((self.program, self.inputs))

    @cached_property
    def outputs(self) -> Arrays:
        return run(self.program, self.inputs)

    @cached_property
    def differentiable(self) -> bool:
        return bool(default_of(self.program) and default_wrt(self.program))

    @cached_property
    def derivatives(self) -> Derivatives:
        of, wrt = self.names or (default_of(self.program), default_wrt(self.program))
        return Derivatives(self.program, of, wrt)

    @cached_property
    def seeds(self) -> Arrays:
        return _random_like({name: self.outputs[name] for name in self.derivatives.of}, 0)

    @cached_property
    def tangents(self) -> Arrays:
        return _random_like({name: self.inputs[name] for name in self.derivatives.wrt}, 1)

    @cached_property
    def vjp(self) -> "Case":
        return self._derived("vjp", self.seeds, self.derivatives.wrt)

    @cached_property
    def jvp(self) -> "Case":
        return self._derived("jvp", self.tangents, self.derivatives.of)

    def _derived(self, mode: Mode, directions: Arrays, derived: Sequence[str]) -> "Case":
        """Its own derivatives are those of the new outputs, by the old inputs and the new."""
        suffix = self.derivatives.suffix[mode]
        added = {name + suffix: array for name, array in directions.items()}
        names = [name + suffix for name in derived], [*self.derivatives.wrt, *added]
        return Case(getattr(self.derivatives, mode), self.inputs | added, names)


def _random_like(arrays: Arrays, seed: int) -> Arrays:
    random = np.random.default_rng(seed)
    return {name: random_array(random, x.shape, x.dtype) for name, x in arrays.items()}


_built: dict[tuple[OpDef, DType, bool], dict[int, Case | None]] = rule_cache()


def cases(definition: OpDef, dtype: DType = DType.float64, dynamic: bool = False) -> Iterator[Case]:
    """The op on each sample that suits it, built afresh. With `dynamic`, sizes are -1."""
    yield from _cases(definition, dtype, dynamic, {})


def shared_cases(
    definition: OpDef, dtype: DType = DType.float64, dynamic: bool = False
) -> Iterator[Case]:
    """`cases`, kept until another op is asked for. They must not be changed."""
    if any(other is not definition for other, _, _ in _built):
        _built.clear()
    return _cases(definition, dtype, dynamic, _built.setdefault((definition, dtype, dynamic), {}))


def _cases(
    definition: OpDef, dtype: DType, dynamic: bool, known: dict[int, Case | None]
) -> Iterator[Case]:
    forward = forward_definition(definition)
    for index, sample in enumerate(SAMPLES[forward] if takes(forward, dtype) else ()):
        if index not in known:
            built = sample_program(definition, sample, dtype, dynamic)
            known[index] = Case(built.program, built.inputs) if built else None
        if case := known[index]:
            yield case


def differentiable_cases(
    definition: OpDef, dtype: DType = DType.float64, dynamic: bool = False
) -> Iterator[Case]:
    if "derivative" not in LACKS[forward_definition(definition)]:
        yield from (
            case for case in shared_cases(definition, dtype, dynamic) if case.differentiable
        )


def representative(definition: OpDef, found: Iterator[Case]) -> Iterator[Case]:
    """All cases of an op that has code of its own. `X_` and `X_double_grad` need only one."""
    origin = definition.origin
    if definition.functional:
        return found if definition in BODIES else islice(found, 1)
    return islice(found, 1) if origin and origin.origin else found


def assert_close(
    actual: Mapping[str, Array], expected: Mapping[str, Array], tolerance: float, program: Program
) -> None:
    for name, want in expected.items():
        assert actual[name].shape == want.shape, (
            f"{name} has shape {actual[name].shape}, not {want.shape}\n{program}"
        )
        wide = np.complex128 if "c" in (actual[name].dtype.kind, want.dtype.kind) else np.float64
        got, want = actual[name].astype(wide), want.astype(wide)
        scale = np.abs(want[np.isfinite(want)]).max(initial=1)
        if not np.allclose(got, want, tolerance, tolerance * scale, equal_nan=True):
            message = f"{name} of\n{program}"
            np.testing.assert_allclose(got, want, tolerance, tolerance * scale, err_msg=message)
