"""Would the comparison of the gradients have shown a fault in the backward op of each forward op?

Equal gradients say nothing about a term that is multiplied by a zero weight, that a saturated
softmax wipes out, or that is tiny beside the other terms. So each forward op must pass one of two
tests:

1. Its backward op is wired as it should be: the right kind, operands and attributes, and results
   that go on to the next backward op. It is then right whatever the data.
2. Its terms are visible: changing one a little changes a true gradient by more than the tolerance.
"""

from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from irtool.dialects import pd
from irtool.dialects.pd_op.support.formulas import splat
from irtool.ir import IRError, Operation, Value
from irtool.ir.core.diagnostics import Location
from irtool.ir.core.traits import MovesElements
from irtool.tools.numerics.audit.claims import Claims
from irtool.tools.numerics.audit.matching import changed_attributes, same_value
from irtool.tools.numerics.audit.pairing import Step, inner_steps
from irtool.tools.numerics.audit.signatures import differentiated, kind_of
from irtool.tools.numerics.audit.subject import operand, plain
from irtool.tools.numerics.audit.truth import TOLERANCE, Run, Term, Truth, is_truth
from irtool.tools.numerics.compare import compare, magnitude

_CHANGE = 2e-4  # of a term, relative to it


def well_wired(claims: Claims) -> set[Term]:
    """The pairs of a forward op and an operand whose term passes the first test."""
    pairing = claims.pairing
    steps = [each for step in pairing.steps for each in (step, *inner_steps(step))]
    step_of = {step.op: step for step in steps}
    gradients = {
        plain(value) for claim in claims.all for terms in claim.candidates for value in terms
    }

    def goes_on(term: Value) -> bool:
        pending = [term]
        while pending:
            value = pending.pop()
            if value in gradients:
                return True
            for user in value.uses:
                step = step_of.get(user)
                if user.definition.terminator or (step and value in step.cotangents.values()):
                    return True
                is_sum = step is not None and step.forward is None and not step.misreads
                if is_sum or user.combines or user.definition is pd.share_data:
                    pending.append(user.result)
        return False

    wired, broken = set[Term](), set[Term]()
    for step in steps:
        for result in step.op.results:
            if step.forward is not None and result in pairing.primals:
                is_right = _is_exact(step) and goes_on(result)
                (wired if is_right else broken).add((step.forward, pairing.primals[result]))
    return wired - broken


def _is_exact(step: Step) -> bool:
    op, forward = step.op, step.forward
    assert forward is not None
    if kind := differentiated(op):
        is_changed = bool(step.misreads or changed_attributes(op, forward))
        return kind is kind_of(forward) and not is_changed
    if op.definition is pd.scale and forward.definition is pd.scale:
        return not op.params["bias"] and same_value(operand(op, 1), operand(forward, 1))
    if forward.definition is pd.sign:  # its gradient op is a `scale` by 0
        return not op.params["bias"] and splat(operand(op, 1)) == 0
    if op.definition is forward.definition and op.definition is not pd.cast:
        return not op.regions and not changed_attributes(op, forward)
    return op.definition.has(MovesElements)


class Visibility:
    """The second test, for the terms that `truth` has marked, over several runs.

    Each term takes a run of its own. With more than `most_trials` terms, any that is not zero
    counts as seen.
    """

    def __init__(self, truth: Truth, most_trials: int) -> None:
        self._hidden = dict(truth.marks)
        self._has_trials = len(self._hidden) <= most_trials

    @property
    def hidden(self) -> list[Operation]:
        """The forward ops of the terms that no run has shown, the first in the program first."""
        return list(dict.fromkeys(reversed(self._hidden.values())))

    def look_at(self, run: Run) -> None:
        if not self._hidden:
            return
        census = _Census(self._hidden)
        run.repeat(census)
        present = {op.location for op in run.program.walk()}
        for mark in list(self._hidden):
            is_nonzero = mark in census.nonzero
            if mark not in present or (is_nonzero and self._shows(run, mark)):
                del self._hidden[mark]

    def _shows(self, run: Run, mark: Location) -> bool:
        if not self._has_trials:
            return True
        try:
            changed = run.repeat(_Change(mark))
        except IRError:
            return True
        pairs = [(run.outputs[name], changed[name]) for name in filter(is_truth, changed)]
        return any(compare(*pair, TOLERANCE, finite_only=True).problem for pair in pairs)


@attrs.frozen
class _Census:
    """An observer that notes which marked terms are ever other than zero."""

    marks: dict[Location, Operation]
    nonzero: set[Location | None] = attrs.Factory(set)

    def enter(self, op: Operation, operands: Sequence[Any]) -> None:
        if op.location in self.marks and magnitude(operands[0]).any():
            self.nonzero.add(op.location)

    def leave(self, op: Operation, results: Sequence[Any]) -> None:
        pass


@attrs.frozen
class _Change:
    """An observer that changes one marked term, each element by another fraction."""

    mark: Location

    def enter(self, op: Operation, operands: Sequence[Any]) -> None:
        pass

    def leave(self, op: Operation, results: Sequence[Any]) -> Sequence[Any] | None:
        if op.location != self.mark:
            return None
        (term,) = results
        fractions = np.random.default_rng(0).uniform(_CHANGE, 2 * _CHANGE, term.shape)
        return [np.asarray(term * (1 + fractions))]
