"""The true gradients, built into the program beside those that it claims.

Both are computed in one run, in float64. So they share the forward values and the dropout masks,
and take the same side of each kink.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, reduce
from itertools import islice

import numpy as np

from irtool.dialects import pd
from irtool.dialects.pd_op.support.formulas import cast, expand_like, full_like
from irtool.ir import Array, Builder, Operation, Value
from irtool.ir.analysis.liveness import only_outputs, remove_dead
from irtool.ir.autodiff.activity import Activity
from irtool.ir.autodiff.reverse import Backprop
from irtool.ir.core.program import Program
from irtool.tools.numerics.audit.backward_passes import BackwardPass
from irtool.tools.numerics.audit.subject import ancestors
from irtool.tools.numerics.compare import Agreement, compare
from irtool.tools.numerics.inputs import Arrays, InputSource
from irtool.tools.numerics.precision import in_float64
from irtool.tools.numerics.rounding import Folded, Noise, numbers_in

TOLERANCE = 1e-6
_PRINTED = 5e-6  # the rounding error of a constant that was printed with six digits
_JUMP = 1e-3  # a larger part of the largest gradient is not rounding
_FAR = 1e4  # a difference of this many times the first estimates of rounding needs no more of them


class Truth(Backprop):
    """Differentiates the forward pass. `terms` has what each op adds to each value's cotangent."""

    def __init__(self, program: Program, backward: BackwardPass, wrt: Iterable[Value]) -> None:
        super().__init__(Activity(backward.forward, wrt, backward.targets), named=True)
        self.program = program
        self.terms: dict[tuple[Operation | None, Value], list[Value]] = defaultdict(list)
        self._current: Operation | None = None
        with Builder(program.block):
            for seed in backward.seeds:
                assert seed.target is not None
                given = None if seed.is_ones else seed.value
                start = full_like(seed.target, 1) if given is None else given
                self.add(seed.target, expand_like(cast(start, seed.target.dtype), seed.target))
            for op in reversed(backward.forward):
                self._current = op
                self.through([op])

    def add(self, value: Value | None, cotangent: Value | None) -> None:
        if value is not None and cotangent is not None and value in self.activity:
            self.terms[self._current, value].append(cotangent)
        super().add(value, cotangent)


def total(terms: Sequence[Value]) -> Value:
    return reduce(pd.add, terms)


def computing(program: Program, outputs: Mapping[str, Value]) -> Program:
    """A copy in float64 that computes these values, and nothing else."""
    copies: dict[Value, Value] = {}
    copy = Program(program.block.clone(copies), program.weights, program.location)
    copy.add_outputs({name: copies[value] for name, value in outputs.items()})
    remove_dead(copy)
    return in_float64(copy)


class Run:
    """The outputs of such a copy at some inputs."""

    def __init__(
        self,
        program: Program,
        inputs: Arrays,
        outputs: Arrays,
        source: InputSource,
        folded: Folded,
    ) -> None:
        self.inputs, self.outputs = inputs, outputs
        self._program, self._source, self._folded = program, source, folded

    def compare(self, name: str) -> Agreement:
        """Elements whose true value is not finite are left out."""
        if not self._plainly[name].problem:
            return self._plainly[name]
        arrays = self.outputs[true_name(name)], self.outputs[name]
        first = (_FAR * estimate for estimate in islice(self._estimates(name), 2))
        roughly = compare(*arrays, TOLERANCE, first, finite_only=True)
        if roughly.problem:
            return roughly
        return compare(*arrays, TOLERANCE, self._estimates(name), finite_only=True)

    @cached_property
    def _plainly(self) -> dict[str, Agreement]:
        """With no allowance for rounding."""
        outputs = self.outputs
        return {
            name: compare(outputs[true_name(name)], outputs[name], TOLERANCE, finite_only=True)
            for name in outputs
            if is_claim(name)
        }

    @cached_property
    def _noise(self) -> Noise:
        """It keeps the outputs of each of its runs, so it gets only those that need it."""
        names = {name for name, agreement in self._plainly.items() if agreement.problem}
        program = only_outputs(self._program, names | set(map(true_name, names)))
        return Noise(program, self.inputs, self._source, folded=self._folded)

    def _estimates(self, name: str) -> Iterator[Array]:
        for ours, theirs in zip(self._noise.of(true_name(name)), self._noise.of(name)):
            if ours.shape == theirs.shape:
                larger = np.maximum(ours, np.where(np.isfinite(theirs), theirs, 0))
                yield np.minimum(larger, self._most_noise)

    @cached_property
    def _most_noise(self) -> float:
        """A disturbed run may break a tie and jump. That is no excuse: both sides share the tie."""
        truths = (self.outputs[true_name(name)] for name in self._plainly)
        largest = max(np.abs(x[np.isfinite(x)]).max(initial=0) for x in truths)
        return _JUMP * max(float(largest), _JUMP)


def claim_name(index: int, candidate: int = 0) -> str:
    """The name of an output that holds a claimed gradient. No output of a file is so named."""
    return f"\0claim {index} {candidate}"


def true_name(claim: str) -> str:
    return f"\0true {claim.split()[1]}"


def is_claim(name: str) -> bool:
    return name.startswith("\0claim")


def rounded_constants(backward: BackwardPass) -> Folded:
    """The numbers that only the backward pass holds. One such as 1/3 has lost digits in a file."""
    own = ancestors(result for op in backward.ops for result in op.results) - {*backward.forward}
    ours, theirs = (
        {number for op in ops for inner in op.walk() for number in _numbers(inner)}
        for ops in (backward.forward, own)
    )
    return Folded(_PRINTED, frozenset(theirs - ours))


def _numbers(op: Operation) -> set[float]:
    """Its own, and those of the constants that it reads."""
    sources = [v.op for v in op.operands if v is not None and v.op and not v.op.operands]
    return {
        number for each in (op, *sources) if each.definition.known for number in numbers_in(each)
    }
