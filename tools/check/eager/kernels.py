"""Judging one kernel of eager mode alone.

A forward kernel is judged by what it gave. A backward kernel runs again with drawn cotangents, so
that a zero gate or a larger term hides nothing.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from irtool.dialects.paddle.known_faults import IN_KERNELS, IN_WIRING, notes_on
from irtool.ir import Array, IRError, require
from irtool.ir.core.diagnostics import Diagnostic, note
from irtool.ir.core.program import STOP_GRADIENT
from irtool.ir.core.traits import Ambiguous
from irtool.tools.check.eager.opaque import judge_by_differences
from irtool.tools.check.eager.ordering import reordering
from irtool.tools.check.eager.reproducer import write_reproducer
from irtool.tools.check.eager.subject import Subject, op_name
from irtool.tools.check.engine.compare import UNITS
from irtool.tools.check.engine.comparison import Outcome
from irtool.tools.check.engine.evidence import Evidence
from irtool.tools.check.engine.reference import Reference
from irtool.tools.check.engine.report import Finding, Obligation, Reason, Report
from irtool.tools.check.engine.values import Arrays, Trial, signs
from irtool.tools.check.judges.kernel import judge_kernel
from irtool.tools.eager.recording.arguments import leaves
from irtool.tools.eager.recording.graph import Invocation, Node, Pull, Step
from irtool.tools.eager.recording.replay import replayed
from irtool.tools.eager.recording.translation import Translation

_UNDEFINED = ("pd_op.empty", "pd_op.empty_like")  # their results are whatever was in memory
_FREED = Diagnostic(
    "note",
    "Paddle had freed the forward op by then, and takes the result that it saved for a constant",
    None,
    "keep the network's output in a variable until the last call of paddle.grad",
)


class Kernels:
    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._references: dict[Translation, Reference] = {}
        self._kept = {use.node for use in subject.recording.outputs.values()}

    def judge_forward(self, step: Invocation, report: Report) -> None:
        if step.title in _UNDEFINED:
            return
        try:
            translation = self._subject.translate(step)
            require(not _is_ambiguous(translation), "several are right")
            require(not translation.is_collective, "it depends on the other ranks")
        except IRError as error:
            why = error.diagnostics[0].message
            message = f"the result of {step.title} is taken as it is: {why}"
            if not step.is_the_users:
                report.add(Finding("note", "unknown-op", message, op_name(step)))
            return
        if translation.is_random:
            return
        obligation = self._subject.oblige(report, step)
        if step.obstacle:
            obligation.explain("not-recorded", step.obstacle)
            return
        pairs = zip(translation.outputs, step.results)
        actual = {name: y.array for name, y in pairs if name and y and self._counts(step, y)}
        trial = Trial({name: x.array for name, x in zip(translation.inputs, step.operands)})
        with obligation.attempted():
            if reorder := reordering(step, translation):
                actual = {name: reorder(y) for name, y in actual.items()}
            outcome = self._outcome(step, translation, trial, actual)
            if outcome.agreement:
                obligation.close(outcome.agreement)
            else:
                number = translation.outputs.index(outcome.output)
                which = f"result {number}" if number else "the result"
                message = f"eager mode: {which} of {step.title} {outcome.agreement.problem}"
                self._fail(obligation, step, trial, outcome, message)

    def _counts(self, step: Invocation, result: Node) -> bool:
        """What a kernel keeps for its backward pass is its own affair."""
        is_used = result in self._subject.users or result in self._kept
        return is_used or result is step.results[0] or result in step.written

    def judge_backward(self, step: Pull, number: int, report: Report, is_owed: bool) -> None:
        """One that is not owed never ran, and counts only if it is seen to be wrong."""
        may_lack = not is_owed or self._subject.is_volunteered
        obligation = self._subject.oblige(report, step)
        operands = self._drawn_operands(step, number)
        with obligation.attempted():
            try:
                translation = self._subject.translate(step)
            except IRError:
                translation = None
            if translation and translation.is_collective:
                obligation.explain("unknown-op", "it needs the other ranks")
            elif translation and not (translation.is_random or _is_ambiguous(translation)):
                self._judge_gradients(step, translation, operands, obligation, may_lack)
            else:
                judge_by_differences(self._subject, step, operands, obligation, may_lack)
        if obligation.is_open and not is_owed:
            report.withdraw(obligation)

    def _drawn_operands(self, step: Pull, number: int) -> list[Array]:
        random = np.random.Generator(np.random.SFC64([self._subject.seed, number]))
        count = len(step.base.uses)
        operands = [node.array for node in step.operands[:count]]
        for node in step.operands[count:]:
            operands.append(np.asarray(signs(np.empty(node.shape, node.dtype), random), node.dtype))
        return operands

    def _judge_gradients(
        self,
        step: Pull,
        translation: Translation,
        operands: Sequence[Array],
        obligation: Obligation,
        may_lack: bool,
    ) -> None:
        found = dict(zip(translation.outputs, replayed(step, operands)))
        if reorder := reordering(step.base, self._subject.translate(step.base)):
            is_cotangent = _like_results(step)
            operands = [reorder(x) if on else x for x, on in zip(operands, is_cotangent)]
            found = {
                name: reorder(y) if is_cotangent[index] and y is not None else y
                for (name, y), index in zip(found.items(), step.wrt)
            }
        trial = Trial(dict(zip(translation.inputs, operands)))
        actual = {
            name: np.zeros(term.shape, term.dtype) if gradient is None else gradient
            for (name, gradient), term in zip(found.items(), step.results)
            if name and term and not (may_lack and gradient is None)
        }
        outcome = self._outcome(step, translation, trial, actual)
        if outcome.agreement:
            obligation.close(outcome.agreement)
            return
        index = step.wrt[translation.outputs.index(outcome.output)]
        operand = self._subject.operand_name(step, index)
        if found[outcome.output] is None:
            message = f"eager mode: {step.forward.title} gives {operand} no gradient"
        else:
            problem = outcome.agreement.problem
            message = f"eager mode: {step.title} is wrong: the gradient of {operand} {problem}"
        self._fail(obligation, step, trial, outcome, message, found[outcome.output] is None, index)

    def _outcome(
        self, step: Step, translation: Translation, trial: Trial, actual: Arrays
    ) -> Outcome:
        reference = self._references.setdefault(translation, Reference(translation.program))
        base = step.base
        units = [self._subject.least_unit(step), *_units_beside(base)]
        return judge_kernel(reference, trial, actual, max(units), isinstance(step, Pull))

    def _fail(
        self,
        obligation: Obligation,
        step: Step,
        trial: Trial,
        outcome: Outcome,
        message: str,
        is_missing: bool = False,
        operand: int | None = None,
    ) -> None:
        subject, translation = self._subject, self._subject.translate(step)
        notes = subject.place_notes(step)
        if operand is not None:
            notes += subject.reach_notes([step.uses[operand].node])
        if isinstance(step, Pull) and step.order > 1:
            notes.append(
                note(f"it is the derivative of order {step.order} of {step.base.title}", None)
            )
        notes += self._known_faults(step) or ([_FREED] if _is_cut_from_base(step) else [])
        name = outcome.output or ""
        expected = self._references[translation].wide
        wanted = trial.run(expected)[name]
        writer = write_reproducer(
            step, list(trial.inputs.values()), translation.outputs.index(name), wanted
        )
        evidence = Evidence(
            subject.recording.input_arrays or trial.inputs,
            {"step": translation.program},
            trial.inputs,
            writer,
        )
        reason: Reason = (
            "missing-gradient" if is_missing else "gradient" if isinstance(step, Pull) else "result"
        )
        obligation.fail(reason, message, notes=notes, evidence=evidence)

    def _known_faults(self, step: Step) -> list[Diagnostic]:
        base = step.base
        translation = self._subject.translate(base)
        program = translation.program.clone()
        for name, use in zip(translation.inputs, base.uses):
            if op := program.inputs[name].op:
                op.set_attribute(STOP_GRADIENT, (not use.is_tracked,))
        order = step.order if isinstance(step, Pull) else 0
        kinds = [*IN_KERNELS, *IN_WIRING]
        return [fault for op in program.block for fault in notes_on(op, kinds, order)]


def _is_cut_from_base(step: Step) -> bool:
    return isinstance(step, Pull) and (step.is_base_freed or _is_cut_from_base(step.forward))


def _is_ambiguous(translation: Translation) -> bool:
    return any(op.definition.has(Ambiguous) for op in translation.program.block)


def _like_results(step: Pull) -> list[bool]:
    """Which operands are laid out as the results of the forward op are."""
    if not isinstance(step.forward, Pull):
        return [False] * len(step.tracked) + [True] * len(step.of)
    earlier = _like_results(step.forward)
    return earlier + [earlier[step.forward.wrt[index]] for index in step.of]


def _units_beside(step: Step) -> Iterator[float]:
    """Those of the forward results, and of numbers that Paddle may pass on as float32."""
    yield from (UNITS.get(node.dtype.name, 0) for node in step.results if node)
    if isinstance(step, Invocation):
        numbers = (leaf for leaf in leaves(step.args) if type(leaf) is float and np.isfinite(leaf))
        if any(float(np.float32(number)) != number for number in numbers):
            yield UNITS["float32"]
