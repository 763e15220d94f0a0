"""The true gradients, built into the program beside those that it claims.

Both are computed in one run, in float64. So they share the forward values and the dropout masks,
and take the same side of each kink.
"""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, reduce
from itertools import islice

import numpy as np

from irtool.dialects import pd
from irtool.dialects.pd_op.support.formulas import cast, expand_like, full_like
from irtool.ir import Array, Builder, Operation, Value
from irtool.ir.analysis.liveness import only_outputs, remove_dead
from irtool.ir.autodiff.activity import Activity
from irtool.ir.autodiff.reverse import Backprop
from irtool.ir.core.diagnostics import Location
from irtool.ir.core.program import Program
from irtool.ir.interpreter.machine import Observer
from irtool.passes.derivatives.first_order import is_float
from irtool.tools.numerics.audit.backward_passes import BackwardPass
from irtool.tools.numerics.audit.subject import ancestors, distinct_location
from irtool.tools.numerics.compare import Agreement, compare, magnitude
from irtool.tools.numerics.inputs import Arrays, InputSource
from irtool.tools.numerics.precision import in_float64
from irtool.tools.numerics.rounding import Folded, Noise, numbers_in

TOLERANCE = 1e-6
_PRINTED = 5e-6  # the rounding error of a constant that was printed with six digits
_JUMP = 1e-3  # a larger part of the largest gradient is not rounding
_FAR = 1e4  # a difference of this many times the first estimates of rounding needs no more of them


Term = tuple[Operation | None, Value]
"""A forward op, or None for a seed, and the value to whose cotangent it adds."""


class _Recording(Backprop):
    """Records the terms of each cotangent in its block, and marks those that are not `trusted`."""

    def __init__(self, activity: Activity, program: Program, trusted: Container[Term]) -> None:
        super().__init__(activity, named=True)
        self.terms: dict[Term, list[Value]] = defaultdict(list)
        self.marks: dict[Location, Operation] = {}  # shared with the regions
        self._program, self._trusted = program, trusted
        self._current: Operation | None = None

    def nested(self) -> Backprop:
        inner = _Recording(self.activity, self._program, self._trusted)
        inner.shared, inner.marks = self.shared, self.marks
        return inner

    def through(self, ops: Iterable[Operation]) -> None:
        for op in reversed(list(ops)):
            self._current = op
            super().through([op])
        self._current = None

    def add(self, value: Value | None, cotangent: Value | None) -> None:
        if value is not None and cotangent is not None and value in self.activity:
            self.terms[self._current, value].append(cotangent)
            if self._current and is_float(value) and (self._current, value) not in self._trusted:
                cotangent = self._marked(self._current, cotangent)
        super().add(value, cotangent)

    def _marked(self, forward: Operation, term: Value) -> Value:
        """A copy, made by an op that can be found by its location."""
        marked: Value = pd.assign(term)
        assert marked.op is not None
        marked.op.location = location = distinct_location(forward, self._program)
        self.marks[location] = forward
        return marked


class Truth(_Recording):
    """Differentiates the forward pass. `terms` has what each op adds to each value's cotangent."""

    def __init__(
        self,
        program: Program,
        backward: BackwardPass,
        wrt: Iterable[Value],
        trusted: Container[Term],
    ) -> None:
        super().__init__(Activity(backward.forward, wrt, backward.targets), program, trusted)
        with Builder(program.block):
            for seed in backward.seeds:
                assert seed.target is not None
                given = None if seed.is_ones else seed.value
                start = full_like(seed.target, 1) if given is None else given
                self.add(seed.target, expand_like(cast(start, seed.target.dtype), seed.target))
            self.through(backward.forward)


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
        self.program, self.inputs, self.outputs = program, inputs, outputs
        self._source, self._folded = source, folded

    def repeat(self, observer: Observer) -> Arrays:
        return self._source.run(self.program, self.inputs, observer=observer)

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
        program = only_outputs(self.program, names | set(map(true_name, names)))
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
        largest = max(magnitude(x).max(initial=0) for x in truths)
        return _JUMP * max(float(largest), _JUMP)


def claim_name(index: int, candidate: int = 0) -> str:
    """The name of an output that holds a claimed gradient. No output of a file is so named."""
    return f"\0claim {index} {candidate}"


def true_name(claim: str) -> str:
    return f"\0true {claim.split()[1]}"


def is_claim(name: str) -> bool:
    return name.startswith("\0claim")


def is_truth(name: str) -> bool:
    return name.startswith("\0true")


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
