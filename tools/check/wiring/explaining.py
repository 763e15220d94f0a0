"""Saying which backward op goes wrong, and how it is wired."""

from collections.abc import Iterator, Mapping, Sequence

import attrs

from irtool.dialects.paddle.known_faults import (
    IN_WIRING,
    OVERWRITTEN,
    lacks_gradient_in_paddle,
    notes_on,
)
from irtool.dialects.pd_op.program.control import pylayer
from irtool.ir import Operation, Value
from irtool.ir.autodiff.activity import Activity
from irtool.ir.core.diagnostics import Diagnostic, listing, note
from irtool.ir.core.program import location_of
from irtool.ir.core.traits import Detaches
from irtool.tools.check.wiring.backward_passes import BackwardPass
from irtool.tools.check.wiring.claims import Claims
from irtool.tools.check.wiring.matching import Misread, changed_attributes
from irtool.tools.check.wiring.pairing import Step, inner_steps
from irtool.tools.check.wiring.signatures import differentiated, kind_of
from irtool.tools.check.wiring.subject import Subject, ancestors, reads, top_level_op


def forward_note(forward: Operation, introduction: str = "its forward op is") -> Diagnostic:
    return note(f"{introduction} {forward.name}{in_layer(forward)}", forward.location)


def in_layer(op: Operation) -> str:
    layer = op.attributes.get("struct_name")
    return f", in the layer {layer}" if isinstance(layer, str) and layer.strip("/") else ""


@attrs.frozen
class Explainer:
    subject: Subject
    backward: BackwardPass
    claims: Claims

    def blame(
        self, primal: Value, suspects: Sequence[Operation]
    ) -> tuple[Operation | None, list[Diagnostic]]:
        """The op at fault for the gradient of `primal`, and notes on it.

        `suspects` are the ops on the way whose results are not those of the reference, in order.
        """
        steps = {step.op: step for step in self.claims.pairing.steps}
        outermost = list(map(top_level_op, suspects))
        first = next((steps[op] for op in outermost if op in steps), None)
        if (first is None or not self._has_misreads(first)) and (missing := self._missing(primal)):
            return missing[0], self._missing_notes(*missing)
        if not suspects:
            return None, [note("no single backward op could be blamed", None)]
        op = self._source_of_fault(outermost[0], steps)
        message, step = f"the first backward op that goes wrong is {op.name}", steps.get(op)
        if step is None:  # an ordinary op, which may scale the result of a right step
            sources = (steps.get(value.op) for value in reads(op) if value.op)
            forward = next((each.forward for each in sources if each and each.forward), None)
            after = [forward_note(forward, "it follows the gradient of")] if forward else []
            return op, [note(message, op.location), *after]
        primals = map(self.claims.pairing.primals.get, op.results)
        names = listing(self.subject.name_of(value) for value in primals if value is not None)
        message += f": it gives the gradient of {names}" if names else ""
        return op, [note(message, op.location), *self._step_notes(step)]

    def _source_of_fault(self, op: Operation, steps: Mapping[Operation, Step]) -> Operation:
        """A gradient op that is wired rightly has read a wrong cotangent, which matched some other
        value of the reference by chance."""
        step = steps.get(op)
        if step is None or step.forward is None or step.misreads or not differentiated(op):
            return op
        if changed_attributes(op, step.forward) or differentiated(op) is not kind_of(step.forward):
            return op
        sources = (value.op for value in step.cotangents.values() if value.op in steps)
        return next(sources, None) or op

    def _has_misreads(self, step: Step) -> bool:
        return any(each.misreads for each in (step, *inner_steps(step)))

    def _missing(self, primal: Value) -> tuple[Operation, Activity] | None:
        """The last forward op on the way that has no backward op."""
        if not self.claims.is_explained:
            return None
        on_way = Activity(self.backward.forward, [primal], self.backward.targets, need_rules=False)
        paired = self.claims.pairing.forward.paired
        for op in reversed(self.backward.forward):
            passes_on = op.combines or op.definition.has(Detaches)
            if op in on_way.ops and not paired[op] and not passes_on:
                return op, on_way
        return None

    def _missing_notes(self, forward: Operation, on_way: Activity) -> list[Diagnostic]:
        notes = [forward_note(forward, "the backward pass has no op for")]
        ops = (op for op in self.backward.forward if op in on_way.ops)
        cause = next(filter(lacks_gradient_in_paddle, ops), forward)
        if cause is not forward:
            notes.append(forward_note(cause, "it stops because of"))
        return notes + notes_on(cause, IN_WIRING)

    def _step_notes(self, step: Step) -> list[Diagnostic]:
        notes = [self._misread_note(step, misread) for misread in step.misreads]
        if step.forward is None:
            return notes
        notes += [*self._changed_attributes(step), forward_note(step.forward)]
        if step.op.definition is pylayer:
            message = "the PyLayer's `backward` is not the derivative of its `forward`"
            notes.append(note(message, None))
        if inner := next((each for each in inner_steps(step) if each.misreads), None):
            notes += [self._misread_note(inner, misread) for misread in inner.misreads]
            notes += [forward_note(inner.forward)] if inner.forward else []
        if overwritten := next(filter(self._is_overwrite, step.misreads), None):
            location = location_of(overwritten.actual)
            notes += [note("this op has overwritten it", location), OVERWRITTEN.note()]
        return notes if step.misreads else notes + notes_on(step.forward, IN_WIRING)

    def _misread_note(self, step: Step, misread: Misread) -> Diagnostic:
        name_of = self.subject.name_of
        actual, expected = name_of(misread.actual), name_of(misread.expected)
        if (primal := self.claims.pairing.primals.get(misread.actual)) is not None:
            actual += f", the gradient of {name_of(primal)},"
        if misread.is_cotangent:
            expected = f"the gradient of {expected}"
        message = f"{step.op.name} reads {actual} as {misread.name}, and should read {expected}"
        return note(message, step.op.location if step.op.parent else None)

    def _changed_attributes(self, step: Step) -> Iterator[Diagnostic]:
        assert step.forward is not None
        if differentiated(step.op):
            ours, theirs = step.op.params, step.forward.params
            for name in changed_attributes(step.op, step.forward):
                message = f"its {name} is {ours[name]}, and the forward op's is {theirs[name]}"
                yield note(message, None)

    def _is_overwrite(self, misread: Misread) -> bool:
        if misread.is_cotangent or location_of(misread.actual) not in self.subject.writes:
            return False
        return misread.expected.op in ancestors([misread.actual])
