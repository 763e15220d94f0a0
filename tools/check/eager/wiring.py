"""Judging the wiring: is each cotangent that Paddle had the sum of its terms?

The terms come from the kernels, which are judged alone. So what is left is autograd itself, what it
saved, the user's hooks, and the writes and recomputations that it does not see through.
"""

from collections.abc import Iterator

import numpy as np

from irtool.ir import Array
from irtool.ir.core.diagnostics import note
from irtool.tools.check.eager.cotangents import Cotangents, Terms, total
from irtool.tools.check.eager.subject import Subject, op_name
from irtool.tools.check.engine.compare import Agreement, Rounding, compare, magnitude, widened
from irtool.tools.check.engine.evidence import Evidence
from irtool.tools.check.engine.report import Finding, Reason, Report
from irtool.tools.eager.recording.graph import Alias, Pull, Step, Sum, Write

WRITE_CAUSE = "autograd does not see this write through a view"
WRITE_HINT = "write to the tensor itself, with one index: x[i, j] = v"
_SHAKEN_RUNS = 4
_MOST_FAULTS = 8


def judge_wiring(subject: Subject, report: Report, ranks: int) -> None:
    whole = report.oblige("the wiring of the backward pass")
    suspects = []
    with whole.attempted():
        for step, terms in Cotangents(subject).sweep(list(subject.expansion.passes)):
            if step.is_compared:
                agreement = _agreement(subject, step, terms, False)
                whole.measure(agreement)
                suspects += [] if agreement else [step]
        whole.close()
    if any(subject.escapes()):  # which leave the verdict open, and add terms that are not known
        return
    hooks = subject.recording.hooks
    if any(hook.change and not hook.is_followed for hook in hooks):
        message = "the wiring is not checked while a hook changes a gradient"
        report.add(Finding("note", "not-checked", message))
        return
    averaged = [step for step in suspects if step.accumulates and ranks > 1]
    for step in suspects:  # also those from before a step that failed to run again
        if step not in averaged and len(report.faults) < _MOST_FAULTS:
            _judge_suspect(subject, step, report)
    if averaged:
        message = "gradients change on their way into `.grad`, as by averaging over the ranks"
        report.add(Finding("note", "not-checked", f"{message}, and each rank checks only its own"))


def _agreement(subject: Subject, step: Sum, terms: Terms, is_shaken: bool) -> Agreement:
    node = step.results[0]
    assert node is not None
    expected = total(terms, node)
    if expected is None and node.load is None:
        return Agreement()
    zeros = np.zeros(node.shape, node.dtype) if expected is None or node.load is None else None
    wanted, seen = (zeros if expected is None else expected), (node.array if node.load else zeros)
    assert wanted is not None and seen is not None
    makers = [subject.expansion.producers.get(term) for term in step.operands]
    pulls = [maker for maker in makers if isinstance(maker, Pull)]
    dtypes = {each.dtype.name for maker in (step, *pulls) for each in maker.operands}
    units = (subject.least_unit(each) for each in (step, *pulls))
    rounding = Rounding.of({node.dtype.name, *dtypes}).at_least(max(units))

    def spreads() -> Iterator[Array]:
        sizes = (magnitude(widened(term)) for term in terms if term is not None)
        yield np.asarray(rounding.unit * sum(sizes, np.zeros(node.shape)))
        largest = np.zeros(node.shape)
        for number in range(_SHAKEN_RUNS if is_shaken else 0):
            shaken = Cotangents(subject, np.random.default_rng(number))
            moved = total(list(map(shaken.of, step.operands)), node)
            if moved is not None:
                largest = np.maximum(largest, magnitude(widened(moved) - widened(wanted)))
                yield np.asarray(largest + largest.mean())

    return compare(wanted, seen, rounding, spreads())


def _judge_suspect(subject: Subject, step: Sum, report: Report) -> None:
    cotangents = Cotangents(subject)
    agreement = _agreement(subject, step, list(map(cotangents.of, step.operands)), True)
    if agreement:
        return
    is_missing = step.results[0] is None or step.results[0].load is None
    pulls = [each for each in Cotangents(subject).behind(step.operands) if isinstance(each, Pull)]
    culprit, cause, hint = _cause(subject, step, pulls)
    if is_missing and subject.is_volunteered and not isinstance(culprit, Write):
        return
    problem = "is missing" if is_missing else agreement.problem
    message = f"eager mode: the gradient of {subject.name_of(step.node)} {problem}"
    evidence = Evidence(subject.recording.input_arrays)
    notes = [note(cause, None), *subject.place_notes(culprit, "holds it")]
    notes += [] if step.node in subject.recording.leaves else subject.reach_notes([step.node])
    is_hooked = step.node in subject.recording.hooked_before and not step.accumulates
    reason: Reason = "hook" if is_hooked else "gradient"
    if is_missing:
        reason = "missing-gradient"
    location = subject.location(culprit.site)
    name = culprit.owner if isinstance(culprit, Alias) else op_name(culprit)
    report.add(Finding("wrong", reason, message, name, location, hint, notes, evidence))


def _cause(subject: Subject, step: Sum, pulls: list[Pull]) -> tuple[Step, str, str | None]:
    """The step to point at, what is wrong with it, and a hint."""
    for pull in pulls:
        if isinstance(pull.forward, Write) and pull.tracked[1]:
            return pull.forward, WRITE_CAUSE, WRITE_HINT
    for pull in pulls:
        if isinstance(link := pull.forward, Alias) and link.owner:
            hint = "recompute needs an input whose stop_gradient is off, or use_reentrant=False"
            is_silent = not any(node and node.is_hooked for node in link.results)
            cause = f"{link.title} does not give the gradient of the ops that it ran"
            return link, cause, hint if is_silent else None
    last = pulls[-1] if pulls else step
    if step.accumulates:
        return step, "`.grad` is not its old value plus the new gradient", None
    if step.node in subject.recording.hooked_before:
        return last, "it has a hook, which may have changed it", None
    if not pulls:
        return step, "no op that was recorded gives it one", None
    hint = "look for a write to a tensor between the forward and the backward pass"
    return (
        last,
        f"{last.title} gives another gradient when it runs again on the same operands",
        hint,
    )
