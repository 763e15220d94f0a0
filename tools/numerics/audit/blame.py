"""Finding the first backward op that goes wrong.

Each step on the way to a wrong gradient is compared with the terms that its forward op truly adds
to the cotangents of its operands. The first that differs is at fault, unless the cotangent that it
read was wrong already. Then a term of that cotangent was lost, or a wrong one was added.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

from irtool.dialects.pd_op.program.control import pylayer
from irtool.ir import Builder, Operation, Value
from irtool.ir.autodiff.activity import Activity
from irtool.ir.core.diagnostics import Diagnostic, note
from irtool.ir.core.program import input_name, location_of
from irtool.passes.derivatives.first_order import is_float
from irtool.tools.numerics.audit.backward_passes import BackwardPass
from irtool.tools.numerics.audit.claims import Claim, Claims
from irtool.tools.numerics.audit.known_faults import (
    OVERWRITTEN,
    lacks_gradient_in_paddle,
    wiring_faults,
)
from irtool.tools.numerics.audit.matching import Misread, changed_attributes
from irtool.tools.numerics.audit.pairing import Step, inner_steps
from irtool.tools.numerics.audit.signatures import differentiated
from irtool.tools.numerics.audit.subject import Subject, ancestors, parts, plain
from irtool.tools.numerics.audit.truth import Run, Truth, claim_name, total, true_name

Evaluate = Callable[[Mapping[str, Value]], Run]
"""Computes some values, at the inputs at which the gradient was wrong."""


def forward_note(forward: Operation, introduction: str = "its forward op is") -> Diagnostic:
    return note(f"{introduction} {forward.name}{in_layer(forward)}", forward.location)


def in_layer(op: Operation) -> str:
    layer = op.attributes.get("struct_name")
    return f", in the layer {layer}" if isinstance(layer, str) and layer.strip("/") else ""


class Blame:
    def __init__(
        self, subject: Subject, backward: BackwardPass, claims: Claims, truth: Truth
    ) -> None:
        self._subject, self._backward, self._truth = subject, backward, truth
        self._pairing, self._is_explained = claims.pairing, claims.is_explained
        self._step_of = {step.op: step for step in self._pairing.steps}

    def notes(
        self, wrong: Sequence[Claim], right: Sequence[Claim], evaluate: Evaluate
    ) -> list[Diagnostic]:
        """They explain the first of the `wrong` claims."""
        claim = wrong[0]
        values = list(claim.candidates[0]) if claim.candidates else []
        suspects = ancestors(values)
        # An op that leads to a right gradient too may still be wrong in another of its results.
        cleared = ancestors(value for each in right for value in _first(each))
        border = {v.op for op in suspects - cleared for v in op.operands if v is not None}
        border |= {value.op for value in values}
        steps = [step for step in self._pairing.steps if step.op in suspects]
        likely = [step for step in steps if step.op not in cleared or step.op in border]
        found = self._first_faulty(likely, claim.primal, evaluate, len(likely) == len(steps))
        if not found and len(likely) < len(steps):
            found = self._first_faulty(steps, claim.primal, evaluate, is_whole=True)
        if found:
            return found
        return self._wrong_cotangent(claim.primal, values, claim.primal)

    def _first_faulty(
        self, steps: list[Step], wrt: Value, evaluate: Evaluate, is_whole: bool
    ) -> list[Diagnostic]:
        """Unless the steps are the whole way, a wrong cotangent may come from one left out."""
        outputs: dict[str, Value] = {}
        pairs: dict[tuple[Step, bool], list[tuple[str, Value, Value]]] = defaultdict(list)
        with Builder(self._subject.program.block):
            for step in steps:
                for is_result, primal, ours, theirs in self._comparisons(step):
                    for expected, actual in zip(parts(total(ours)), parts(total(theirs))):
                        if is_float(expected) and is_float(actual):
                            key = claim_name(len(outputs))
                            outputs |= {true_name(key): expected, key: actual}
                            pairs[step, is_result].append((key, primal, theirs[0]))
        if not outputs:
            return []
        run = evaluate(outputs)

        def differing(step: Step, is_result: bool) -> Iterator[tuple[Value, Value, str]]:
            for key, primal, value in pairs[step, is_result]:
                if problem := run.compare(key).problem:
                    yield primal, value, problem

        for step in steps:
            for primal, _, problem in differing(step, True):
                for result, cotangent, _ in differing(step, False):
                    if not is_whole:
                        return []
                    if found := self._wrong_cotangent(result, [cotangent], wrt, step):
                        return found
                return self._describe(step, f"its gradient of {self._name(primal)} {problem}")
        return []

    def _comparisons(self, step: Step) -> Iterator[tuple[bool, Value, list[Value], list[Value]]]:
        """Whether it is of a result, the primal, the true terms, and the step's own."""
        given = defaultdict(list)
        for result in step.op.results if step.forward else ():
            given[self._pairing.primals.get(result)].append(result)
        for primal, results in given.items():
            if primal is not None and (true := self._truth.terms.get((step.forward, primal))):
                yield True, primal, true, results
        for primal, cotangent in step.cotangents.items():
            if primal in self._truth.cotangents:
                yield False, primal, [self._truth.cotangents[primal]], [cotangent]

    def _wrong_cotangent(
        self, primal: Value, values: list[Value], wrt: Value, reader: Step | None = None
    ) -> list[Diagnostic]:
        """Why `values` are not the cotangent of `primal`, though each step before them is right."""
        for value in map(plain, values):
            actual = self._pairing.primals.get(value)
            if actual is primal or value in self._pairing.unexplained:
                continue
            message = f"{self._name(value)} is taken for the gradient of {self._name(primal)}"
            if actual is not None:
                message += f", but is that of {self._name(actual)}"
            if reader is None:
                return [note(message, location_of(value))]
            return self._describe(reader, message, with_misreads=False)
        sums = [self._step_of.get(op) for value in values if (op := plain(value).op)]
        sums = [step for step in sums if step and step.forward is None]
        if lost := self._lost_term(wrt):
            if not any(step and step.misreads for step in sums):
                return lost
        for step in filter(None, sums):
            problem = f"it does not add up the terms of the gradient of {self._name(primal)}"
            return self._describe(step, problem)
        return []

    def _lost_term(self, wrt: Value) -> list[Diagnostic]:
        """The first term on the way to `wrt` that the backward pass does not compute."""
        if not self._is_explained:
            return []
        backward, primals = self._backward, self._pairing.primals
        on_way = Activity(backward.forward, [wrt], backward.targets, need_rules=False)
        steps = {step.forward: step for step in self._pairing.steps}
        given = {(s.forward, primals.get(r)) for s in self._pairing.steps for r in s.op.results}
        for forward, primal in self._truth.terms:
            if forward is None or primal not in on_way or (forward, primal) in given:
                continue
            if not is_float(primal) or (forward.combines and forward not in steps):
                continue
            if forward not in steps:
                lost = forward_note(forward, "the backward pass has no op for")
                absent = [
                    op
                    for op in backward.forward
                    if op in on_way.ops and lacks_gradient_in_paddle(op)
                ]
                if absent and absent[0] is not forward:
                    cause = forward_note(absent[0], "it stops because of")
                    return [lost, cause, *wiring_faults(absent[0])]
                return [lost, *wiring_faults(forward)]
            found = self._describe(steps[forward], f"it gives no gradient of {self._name(primal)}")
            if primal.op and input_name(primal) is None:
                found += [forward_note(primal.op, "so the backward pass has no op for")]
                found += wiring_faults(primal.op)
            return found
        return []

    def _describe(self, step: Step, problem: str, with_misreads: bool = True) -> list[Diagnostic]:
        message = f"the first backward op that goes wrong is {step.op.name}: {problem}"
        notes = [note(message, step.op.location)]
        if with_misreads:
            notes += [self._misread_note(step, misread) for misread in step.misreads]
        if step.forward is None:
            return notes
        notes += [*self._changed_attributes(step), forward_note(step.forward)]
        if step.op.definition is pylayer:
            notes.append(
                note("the PyLayer's `backward` is not the derivative of its `forward`", None)
            )
        for inner in [each for each in inner_steps(step) if each.misreads][:1]:
            notes += [self._misread_note(inner, misread) for misread in inner.misreads]
            notes += [forward_note(inner.forward)] if inner.forward else []
        overwritten = [m.actual for m in step.misreads if self._is_overwrite(m)]
        for value in overwritten[:1]:
            notes += [note("this op has overwritten it", location_of(value)), OVERWRITTEN.note()]
        return notes if step.misreads else notes + wiring_faults(step.forward)

    def _misread_note(self, step: Step, misread: Misread) -> Diagnostic:
        actual, expected = self._name(misread.actual), self._name(misread.expected)
        if (primal := self._pairing.primals.get(misread.actual)) is not None:
            actual += f", the gradient of {self._name(primal)},"
        if misread.is_cotangent:
            expected = f"the gradient of {expected}"
        message = f"{step.op.name} reads {actual} as {misread.name}, and should read {expected}"
        return note(message, step.op.location if step.op.parent else None)

    def _changed_attributes(self, step: Step) -> Iterator[Diagnostic]:
        assert step.forward is not None
        ours, theirs = step.op.params, step.forward.params
        for name in changed_attributes(step.op, step.forward) if differentiated(step.op) else ():
            yield note(f"its {name} is {ours[name]}, and the forward op's is {theirs[name]}", None)

    def _is_overwrite(self, misread: Misread) -> bool:
        if misread.is_cotangent or location_of(misread.actual) not in self._subject.writes:
            return False
        return misread.expected.op in ancestors([misread.actual])

    def _name(self, value: Value) -> str:
        return self._subject.name_of(value)


def _first(claim: Claim) -> Sequence[Value]:
    return claim.candidates[0] if len(claim.candidates) == 1 else ()
