"""Why a weight does not learn."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from irtool.ir.core.diagnostics import listing
from irtool.tools.check.eager.cotangents import Cotangents
from irtool.tools.check.eager.subject import Subject, op_name
from irtool.tools.check.engine.report import Finding, Report
from irtool.tools.eager.recording.graph import (
    Accumulation,
    Alias,
    Invocation,
    Node,
    Pull,
    PyLayerCall,
    Read,
    Site,
    Step,
    Sum,
    Use,
)


class _Cause(NamedTuple):
    predicate: str
    site: Site
    op: str | None = None
    hint: str | None = None


def note_idle_weights(subject: Subject, report: Report) -> None:
    """A note for the trainable weights that get no gradient, one of zeros, or no update."""
    recording, steps = subject.recording, subject.expansion.passes
    totals = (step for step in steps if isinstance(step, Sum) and not step.accumulates)
    gradients = defaultdict(list)
    for step in totals:
        if steps[step].targets is None and step.results[0]:
            gradients[step.node].append(step.results[0])
    weights = [node for node in recording.leaves if node in recording.weights]
    has_update = recording.has_update or any(map(_writes_to, weights))
    cuts, zeros = _Cuts(subject), _Zeros(subject)
    firsts: dict[Node, Accumulation] = {}
    for backward in reversed(recording.passes):
        firsts |= backward.accumulations
    by_cause: dict[_Cause, list[str]] = defaultdict(list)
    for node in weights:
        if node not in gradients:
            cause = cuts.behind(node)
        elif all(map(zeros.is_zero, gradients[node])):
            cause = zeros.origin(gradients[node][0])
        elif has_update and (found := _fault_of_update(node, firsts.get(node))):
            cause = found
        else:
            continue
        by_cause[cause].append(subject.name_of(node))
    for cause, names in by_cause.items():
        verb, them = ("get", "them") if len(names) > 1 else ("gets", "it")
        message = f"{listing(names, 6)} {verb} {cause.predicate.replace('{them}', them)}"
        location = subject.location(cause.site)
        report.add(Finding("note", "cut", message, cause.op, location, cause.hint))


def _writes_to(weight: Node) -> list[Any]:
    return weight.memory.writes if weight.memory else []


def _fault_of_update(weight: Node, first: Accumulation | None) -> _Cause | None:
    """`first` is the first change to its `.grad` in the step."""
    writes = _writes_to(weight)
    if not writes:
        hint = "a layer in a plain list or dict is not among its owner's parameters()"
        return _Cause("a gradient, and the optimizer does not update {them}", Site(), hint=hint)
    if all(np.array_equal(write.node.array, weight.array) for write in writes):
        hint = "the learning rate is 0 or too small for the dtype, or clear_grad() came first"
        return _Cause("a gradient, and the update does not change {them}", Site(), hint=hint)
    if first and first.before and first.before.array.any():
        hint = "call clear_grad() after each step, unless you mean to accumulate"
        return _Cause("a gradient on top of one from before this step", Site(), hint=hint)
    return None


class _Cuts:
    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._leading = {root.node for step in subject.recording.passes for root in step.roots}
        for step in reversed(subject.expansion.steps):
            if not self._leading.isdisjoint(step.results):
                self._leading.update(step.operands)
        self.behind = cache(self._behind)

    def _behind(self, weight: Node) -> _Cause:
        """A cut on a way to the loss comes first, and then one where Python takes the numbers."""
        found = list(self._cuts_after(weight))
        leading = (cause for cause, step in found if not self._leading.isdisjoint(step.results))
        others = (cause for cause, _ in found)
        first = self._subject.users.get(weight, [None])[0]
        unused = _Cause(
            "no gradient: the loss does not depend on this", first.site if first else Site()
        )
        return next(leading, None) or next(others, unused)

    def _cuts_after(self, weight: Node) -> Iterator[tuple[_Cause, Step]]:
        expansion, pending, found = self._subject.expansion, [weight], {weight}
        for node in pending:
            for step in self._subject.users.get(node, ()):
                if step in expansion.passes or (
                    isinstance(step, Invocation) and step.written and node is weight
                ):
                    continue
                use = next(use for use in step.uses if use.node is node)
                live = [y for y in step.results if y and y in expansion.live]
                if use.cut or not live or step not in expansion.flags:
                    yield _cause_of(step, use), step
                else:
                    pending += [y for y in live if y not in found]
                    found.update(live)


def _cause_of(step: Step, use: Use) -> _Cause:
    site, what = step.site, f"{step.title}, which has no derivative,"
    if use.cut:
        site, what = use.cut, "stop_gradient"
    elif isinstance(step, Read | Alias | PyLayerCall):
        what = step.title
    elif isinstance(step, Invocation) and not step.is_grad_enabled:
        what = f"no_grad around {step.title}"
    return _Cause(f"no gradient: {what} cuts {{them}} off here", site, op_name(step))


class _Zeros:
    def __init__(self, subject: Subject) -> None:
        self._subject, self._cotangents = subject, Cotangents(subject)
        self._origins: dict[Node, _Cause] = {}
        self.is_zero = cache(self._is_zero)

    def _is_zero(self, node: Node) -> bool:
        array = self._cotangents.of(node)
        return array is not None and bool(array.size) and not array.any()

    def origin(self, gradient: Node) -> _Cause:
        """The backward step that makes zeros from a cotangent that has other numbers."""
        way, node = [], gradient
        while node not in self._origins:
            way.append(node)
            step = self._subject.expansion.producers.get(node)
            if step is None:
                self._origins[node] = _Cause("a gradient of zeros, as the loss does", Site())
                break
            terms = (
                step.operands[len(step.base.uses) :] if isinstance(step, Pull) else step.operands
            )
            earlier = next(filter(self.is_zero, terms), None)
            if earlier is None:
                forward = step.forward if isinstance(step, Pull) else step
                predicate = f"a gradient of zeros, from {forward.title} here"
                self._origins[node] = _Cause(predicate, step.site, op_name(forward))
            node = earlier or node
        self._origins.update(dict.fromkeys(way, self._origins[node]))
        return self._origins[node]
