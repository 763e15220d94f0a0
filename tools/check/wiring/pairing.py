"""Pairing each backward op with its forward op.

The walk starts at the seeds, and gives each backward value a primal: the forward value of which it
is the cotangent, or a term of the cotangent. An op that fits no pattern leaves its results
without a primal.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

import attrs

from irtool.dialects import builtin, pd
from irtool.dialects.pd_op.program.control import pylayer
from irtool.ir import Operation, Value
from irtool.ir.core.graph import Argument
from irtool.ir.core.program import input_name, stop_flag
from irtool.ir.core.regions import captured, link_to
from irtool.ir.core.traits import ControlFlow, Loop
from irtool.ir.core.types import NULL
from irtool.tools.check.wiring.matching import ForwardOps, Misread, is_adjoint, misreads
from irtool.tools.check.wiring.signatures import (
    counterpart,
    differentiated,
    filled_like,
    is_zero,
    named_operands,
    primal,
)
from irtool.tools.check.wiring.subject import operand, plain, reads


@attrs.define(eq=False)
class Step:
    op: Operation
    forward: Operation | None  # None: it adds up the terms of one cotangent
    cotangents: dict[Value, Value]  # those that it reads, by the primal that they should have
    misreads: list[Misread] = attrs.Factory(list)
    inner: list["Step"] = attrs.Factory(list)  # those in its regions


def inner_steps(step: Step) -> Iterator[Step]:
    for inner in step.inner:
        yield inner
        yield from inner_steps(inner)


class Pairing:
    """The steps of a backward pass. With `has_optimizer`, `add_n` may be weight decay."""

    def __init__(
        self,
        forward: Sequence[Operation],
        ops: Sequence[Operation],
        seeds: Mapping[Value, Value],
        has_optimizer: bool,
    ) -> None:
        self.primals = {plain(seed): target for seed, target in seeds.items()}
        self.consumed: set[Value] = set()  # by a step
        self.unexplained: set[Value] = set()  # the results of ops that are no steps
        self.after: set[Value] = set()  # computed from finished gradients, as by clipping
        self.forward = ForwardOps(forward)
        self._has_optimizer = has_optimizer
        self.steps = self._walk(ops)

    @property
    def ends(self) -> dict[Value, list[Value]]:
        """For each forward value, the top-level terms of its cotangent that no step reads."""
        found = defaultdict(list)
        for value, forward in self.primals.items():
            is_top_level = value.op is not None and not value.op.parent
            if is_top_level and value not in self.consumed and not is_zero(value):
                found[forward].append(value)
        return dict(found)

    def _walk(self, ops: Iterable[Operation]) -> list[Step]:
        steps = []
        for op in ops:
            if op.definition is pd.share_data or not op.results or _only_carries(op):
                continue
            terms = _terms(op)
            read = [plain(value) for value in terms or reads(op)]
            if step := self._step(op, read, bool(terms)):
                steps.append(step)
                self.consumed.update(step.cotangents.values(), read if terms else ())
                if step.forward:
                    self.forward.paired[step.forward] += 1
                continue
            backward = [v for v in read if v in self.primals or v in self.unexplained]
            if any(not self._is_finished(value) for value in backward) or differentiated(op):
                self.unexplained.update(op.results)
            elif backward or self.after.intersection(read):
                self.after.update(op.results)
        return steps

    def _is_finished(self, value: Value) -> bool:
        return value in self.primals and input_name(self.primals[value]) is not None

    def _step(self, op: Operation, read: list[Value], is_sum: bool) -> Step | None:
        if differentiated(op):
            return self._gradient_op(op)
        known = [value for value in read if value in self.primals]
        if op.definition.has(ControlFlow):
            return self._region_op(op, known)
        if not known:
            return None
        return self._sum(op, read, known) if is_sum else self._adjoint(op, known)

    def _gradient_op(self, op: Operation) -> Step | None:
        forward = self.forward.match(op, self.primals)
        if forward is None:
            return None
        cotangents = {
            result: plain(value)
            for name, value in named_operands(op)
            if counterpart(forward, name) is None and (result := primal(forward, name)) is not None
        }
        found = [m for m in misreads(op, forward, self.primals) if m.actual not in self.unexplained]
        step = Step(op, forward, cotangents, found)
        names = op.definition.results or ()
        primals = [primal(forward, name) for name in names]
        self._assign(op.results, forward.operands[:1] if names == ("out",) else primals)
        return step

    def _assign(self, results: Sequence[Value], primals: Sequence[Value | None]) -> None:
        for result, forward in zip(results, primals):
            if forward is not None and result.type is not NULL:
                self.primals[result] = forward
        self.unexplained.update(r for r in results if r not in self.primals and r.type is not NULL)

    def _sum(self, op: Operation, terms: list[Value], known: list[Value]) -> Step | None:
        primals = [self.primals[value] for value in known]
        others = [value for value in terms if value not in self.primals and not is_zero(value)]
        if op.definition is pd.add and (others or len(set(primals)) > 1):
            return None
        is_decay = self._has_optimizer and others and not self.unexplained.intersection(others)
        if is_decay and all(map(self._is_finished, known)):
            return None
        fresh = [self.primals[value] for value in known if value not in self.consumed]
        ((total, _),) = Counter(fresh or primals).most_common(1)
        foreign = [
            Misread("a term", value, total, is_cotangent=True)
            for value in [*known, *others]
            if self.primals.get(value) is not total and value not in self.unexplained
        ]
        self.primals[op.result] = total
        return Step(op, None, {}, foreign)

    def _adjoint(self, op: Operation, known: list[Value]) -> Step | None:
        forward = self.primals[known[0]].op
        if forward is None or forward not in self.forward or not is_adjoint(op, forward):
            return None
        sources: Sequence[Value | None] = forward.operands
        done = self.forward.paired[forward]
        if terms := _terms(forward):  # each that wants a gradient gets a `scale` of its own
            sources = [term for term in terms if not stop_flag(term)][done:]
        elif done:
            return None
        if not sources:
            return None
        self._assign(op.results, sources)
        return Step(op, forward, {self.primals[value]: value for value in known})

    def _region_op(self, op: Operation, known: list[Value]) -> Step | None:
        sources = [self.primals[value].op for value in known]
        alike = [other for other in sources if other and other.definition is op.definition]
        unpaired = [other for other in alike if not self.forward.paired[other]]
        forward = next(iter(unpaired), None)
        if forward is None and any(differentiated(inner) for inner in op.walk()):
            forward = self.forward.last_unpaired(op.definition)
        if forward is None or forward not in self.forward:
            return None
        cotangents = {self.primals[v]: v for v in known if self.primals[v].op is forward}
        step = Step(op, forward, cotangents)
        if op.definition is pylayer:
            inputs = [v for v in forward.operands if v is not None and v.type.differentiable]
            wanted = [value for value in inputs if not stop_flag(value)]
            self._assign(op.results, inputs if len(inputs) == len(op.results) else wanted)
        elif op.definition.has(Loop):
            self._loop(step, forward)
        else:
            self._branch(step, forward)
        return step

    def _branch(self, step: Step, forward: Operation) -> None:
        outer = set(captured(forward))
        found: list[Value | None] = [None] * len(step.op.results)
        for index, region in enumerate(step.op.regions):
            for result, cotangent in step.cotangents.items():
                self.primals[cotangent] = link_to(result).sources[index]
            step.inner += self._walk(region)
            for result in step.op.results:
                yielded = self._primal_or_shape(link_to(result).sources[index])
                if yielded in outer:
                    found[result.index] = yielded
        self.primals.update((cotangent, result) for result, cotangent in step.cotangents.items())
        self._assign(step.op.results, found)

    def _loop(self, step: Step, forward: Operation) -> None:
        (region,) = step.op.regions
        for index, argument in enumerate(region.arguments):
            initial = operand(step.op, index + 1)
            self.consumed.add(plain(initial))
            if (source := self._primal_or_shape(initial)) is not None:
                carried = source.op is forward
                self.primals[argument] = link_to(source).sources[1] if carried else source
        step.inner = self._walk(region)
        entering = dict(zip(forward.regions[0].arguments, forward.operands[1:]))
        found: list[Value | None] = []
        for result in step.op.results:
            first, last = map(self._primal_or_shape, link_to(result).sources)
            if first is not None and first.op is forward:
                found.append(forward.operands[first.index + 1])
            else:
                found.append(entering.get(last, last) if isinstance(last, Argument) else last)
        self._assign(step.op.results, found)

    def _primal_or_shape(self, value: Value) -> Value | None:
        """A zero cotangent has the primal whose shape it takes."""
        filled = filled_like(value)
        if filled is not None and filled[1] == 0:
            return plain(filled[0])
        return self.primals.get(plain(value))


def _terms(op: Operation) -> list[Value]:
    """What the op adds up, if it is a sum."""
    if op.definition is pd.add:
        return list(reads(op))
    vec = plain(operand(op, 0)).op if op.definition is pd.add_n else None
    return list(reads(vec)) if vec and vec.combines else []


def _only_carries(op: Operation) -> bool:
    """Is it a vec on its way into `add_n`, or one that `plain` sees through?"""
    if op.definition is builtin.split:
        return plain(op.result) is not op.result
    if not op.combines or not op.result.uses:
        return False
    return all(user.definition in (pd.add_n, builtin.split) for user in op.result.uses)
