"""Which values a backward pass gives as the gradients of which inputs.

The user's word comes first, then the names `X@GRAD`, then what goes into optimizer ops, and then
the structure. An input that wants a gradient and has none gets a claim of zeros.

Paddle leaves out the backward ops that lead to no gradient that was asked for. The pass then stops
at some forward value, whose cotangent is computed and not used. The inputs behind it are not
missing their gradients, unless they are parameters in a training step.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import takewhile

import attrs

from irtool.dialects import pd
from irtool.dialects.paddle.known_faults import lacks_gradient_in_paddle
from irtool.ir import Operation, TensorType, Value, constant
from irtool.ir.analysis.behavior import is_elementwise
from irtool.ir.autodiff.activity import Activity
from irtool.ir.core.companions import companion
from irtool.ir.core.program import input_name, location_of, stop_flag
from irtool.ir.core.types import compatible
from irtool.passes.derivatives.first_order import is_float
from irtool.tools.check.engine.report import Finding, Report
from irtool.tools.check.wiring.backward_passes import BackwardPass
from irtool.tools.check.wiring.pairing import Pairing
from irtool.tools.check.wiring.signatures import differentiated
from irtool.tools.check.wiring.subject import Subject, ancestors, plain, reads

_ADJUSTING = frozenset(
    f"pd_op.{name}" for name in "add_n assign cast clip clip_by_norm divide multiply where".split()
)
"""What clipping, weight decay and loss scaling do to a gradient on its way to the optimizer."""


@attrs.frozen(eq=False)
class Claim:
    """One of `candidates`, each a sum of values, is the gradient of `primal`. None: it is zero."""

    primal: Value
    candidates: Sequence[Sequence[Value]]
    certain: bool = True  # otherwise a mismatch only shows that the gradient was not found
    route: Sequence[Value] = ()  # from the operand of an optimizer op back to the backward pass

    def distortion(self, candidate: int) -> Operation | None:
        """An op between that candidate and the optimizer op that is a fixed function of it.

        Clipping and loss scaling compute their factors, so this may be a fault of the pass.
        """
        if not self.route:
            return None
        (gradient,) = self.candidates[candidate]
        later = takewhile(lambda value: value is not gradient, self.route)
        return next((value.op for value in later if value.op and _distorts(value.op)), None)


def _distorts(op: Operation) -> bool:
    varying = [plain(value) for value in _tensors_read(op) if constant(value) is None]
    if op.definition in (pd.scale, pd.multiply, pd.divide) and len(varying) == 1:
        factors = (constant(value) for value in reads(op))
        return any(factor is not None and (factor != 1).any() for factor in factors)
    keeps_most = op.definition in (pd.assign, pd.cast, pd.clip)
    return len(set(varying)) == 1 and is_elementwise(op) and not keeps_most


class Claims:
    """Those of one of the `passes`. What it does not ask for is noted in the report."""

    def __init__(
        self, subject: Subject, passes: list[BackwardPass], backward: BackwardPass, report: Report
    ) -> None:
        self._subject, self._passes, self._backward = subject, passes, backward
        self._report, self._inputs = report, subject.program.inputs
        self._outputs = set(map(plain, subject.outputs.values()))
        self._updates = [(name, value) for name, value in subject.updates if self._owns(value)]
        seeds = {
            seed.value: seed.target
            for seed in backward.seeds
            if seed.value is not None and seed.target is not None
        }
        self.pairing = Pairing(backward.forward, backward.ops, seeds, bool(subject.updates))
        self._ends = self.pairing.ends
        self.all = list(self._stated())
        if not subject.gradients:
            self.all += self._structural({claim.primal for claim in self.all})

    def _owns(self, gradient: Value) -> bool:
        """A value belongs to the last pass on whose seeds it depends."""
        owners = [each for each in self._passes if gradient in each.reached]
        return (owners or self._passes)[-1] is self._backward

    def _stated(self) -> Iterator[Claim]:
        if self._subject.gradients:
            for name, value in self._subject.gradients.items():
                if self._owns(value):
                    yield Claim(self._inputs[name], [[value]])
            return
        suffixes = {seed.suffix for each in self._passes for seed in each.seeds}
        for name, value in self._subject.outputs.items():
            stem, is_gradient = companion(name) or (name, False)
            if not (is_gradient and stem in self._inputs and is_float(self._inputs[stem])):
                continue
            suffix = name[len(stem) :]
            is_ours = any(seed.suffix == suffix for seed in self._backward.seeds)
            if is_ours or (suffix not in suffixes and self._owns(value)):
                yield Claim(self._inputs[stem], [[value]])
        for name, value in self._updates:
            yield self._before_adjustments(self._inputs[name], value)

    def _before_adjustments(self, parameter: Value, value: Value) -> Claim:
        """Walk from an optimizer op back to the backward pass."""
        pairing, chain = self.pairing, [plain(value)]
        while (op := chain[-1].op) and chain[-1] not in pairing.primals:
            if chain[-1] not in pairing.after and op.name not in _ADJUSTING:
                break
            sources = [
                source
                for source in map(plain, _tensors_read(op))
                if source in self._backward.reached and _same_dims(source, parameter)
            ]
            if not sources:
                break
            own = (source for source in sources if pairing.primals.get(source) is parameter)
            chain.append(next(own, sources[0]))
        found = chain[-1:] if chain[-1] in pairing.primals else chain
        return Claim(parameter, [[each] for each in found], route=chain)

    def _structural(self, claimed: set[Value]) -> Iterator[Claim]:
        backward = self._backward
        wanting = [v for v in self._inputs.values() if is_float(v) and not stop_flag(v)]
        active = Activity(backward.forward, wanting, backward.targets, need_rules=False)
        stops = [value for value in self._ends if value in active and self._is_stop(value, active)]
        beyond = [source for stop in stops if stop.op for source in reads(stop.op)]
        behind = Activity(backward.forward, wanting, beyond, need_rules=False)
        unclaimed = [value for value in wanting if value in active and value not in claimed]
        unasked = [value for value in unclaimed if value in behind and self._may_be_unasked(value)]
        inner = [stop for stop in stops if stop not in behind and stop not in backward.targets]
        if not claimed and not inner and len(unasked) == len(unclaimed):  # then what was asked for?
            ended = [value for value in unasked if value in self._ends]
            yield from (Claim(value, [self._ends[value]], certain=False) for value in ended)
            unclaimed = unasked = [value for value in unasked if value not in self._ends]
        left_out = set(unasked)
        for value in unclaimed:
            if value in left_out:
                name = self._subject.name_of(value)
                message = f"the backward pass stops short of {name}, as if it were not asked for"
                self._report.add(Finding("note", "not-checked", message, None, location_of(value)))
            else:
                yield self._unnamed(value, value in behind)
        if self.is_explained:
            yield from (Claim(stop, [self._ends[stop]]) for stop in inner if is_float(stop))

    def _may_be_unasked(self, primal: Value) -> bool:
        if not self._updates:
            return self.is_explained
        trained = {name for name, _ in self._subject.updates}
        return input_name(primal) in trained or not _is_trainable(primal)

    def _is_stop(self, value: Value, active: Activity) -> bool:
        """Might the pass end at this forward value because nothing behind it is wanted?"""
        paired = self.pairing.forward.paired
        if value.op is None or input_name(value) is not None or paired[value.op]:
            return False
        behind = (op for op in ancestors([value]) if op in active.ops)
        if not self.is_explained:
            return True
        return not any(paired[op] or lacks_gradient_in_paddle(op) for op in behind)

    def _unnamed(self, primal: Value, is_behind: bool) -> Claim:
        ends = [end for end in self._ends.get(primal, []) if compatible(end.type, primal.type)]
        marked = [end for end in ends if end in self._outputs]
        candidates = [marked or ends] if ends else []
        if self.is_explained:
            return Claim(primal, candidates)
        candidates += [[end] for end in self._loose_ends if compatible(end.type, primal.type)]
        is_backward = any(map(differentiated, self._backward.ops))
        # If the pass may stop short of the primal, a value of its type need not be its gradient.
        return Claim(primal, candidates, certain=is_backward and (bool(ends) or not is_behind))

    @cached_property
    def _loose_ends(self) -> list[Value]:
        """What the pass ends in, and no primal is known for."""
        return [
            result
            for op in self._backward.ops
            for result in op.results
            if result in self.pairing.unexplained and is_float(result)
            if result in self._outputs or not result.uses
        ]

    @cached_property
    def is_explained(self) -> bool:
        """Is the primal known of all that the pass passes on, or ends in?"""
        pairing = self.pairing
        updates = (plain(value) for _, value in self._updates)
        lost = pairing.unexplained.intersection([*pairing.consumed, *updates])
        has_seeds = all(seed.value is not None for seed in self._backward.seeds)
        return has_seeds and not lost and not self._loose_ends


def _tensors_read(op: Operation) -> Iterator[Value]:
    for value in reads(op):
        yield from reads(value.op) if value.op and value.op.combines else [value]


def _same_dims(first: Value, second: Value) -> bool:
    if not isinstance(first.type, TensorType) or not first.type.differentiable:
        return False
    return compatible(first.type.astype(second.dtype), second.type)


def _is_trainable(value: Value) -> bool:
    op = value.op
    if op is None or op.definition is pd.data:
        return False
    return op.attributes.get("trainable") != (False,)
