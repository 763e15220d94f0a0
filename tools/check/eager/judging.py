"""All that must be shown of a recording. Each part is a task, whose crash leaves only it open."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from typing import NamedTuple

import paddle

from irtool.ir import IRError
from irtool.ir.core.diagnostics import plural
from irtool.tools.check.eager.cuts import note_idle_weights
from irtool.tools.check.eager.gated_writes import judge_gated_writes
from irtool.tools.check.eager.hooks import earlier_hooks, judge_hook
from irtool.tools.check.eager.kernels import Kernels
from irtool.tools.check.eager.not_finite import judge_finiteness
from irtool.tools.check.eager.subject import Subject, op_name
from irtool.tools.check.eager.wiring import judge_wiring
from irtool.tools.check.engine.progress import progress_bar
from irtool.tools.check.engine.report import Finding, Report
from irtool.tools.check.engine.session import checking
from irtool.tools.eager.isolation import Crash, Task, can_isolate, isolated
from irtool.tools.eager.patches import collectives_refused
from irtool.tools.eager.recording.graph import (
    Alias,
    Invocation,
    Node,
    Pull,
    Step,
    Sum,
    Use,
)
from irtool.tools.eager.state import left_as_found

_LEAST_SECONDS = 60  # for one part, which then counts as hung
_TIMES_THE_RUN = 100


class Part(NamedTuple):
    title: str
    judge: Callable[[Report], None]
    step: Step | None = None
    is_owed: bool = True  # if not, its failure is only a note
    seconds: float | None = None


def judge(subject: Subject, more: Sequence[Part] = ()) -> Report:
    with checking() as report, progress_bar() as progress:
        parts = [*more, *_parts(subject)]
        tasks = [_task(subject, part) for part in parts]
        results: dict[int, Report | Crash] = {}
        # Without a fork, the user's PyLayers and hooks run again in the user's process.
        with nullcontext() if can_isolate() else left_as_found(subject.recording.layers):
            for number, result in isolated(tasks):
                results[number] = result
                progress("judging each op", len(results), len(parts))
        for number, part in enumerate(parts):
            _take(subject, part, results[number], report)
        _note_gaps(subject, report)
    steps = subject.expansion.steps
    forward = sum(type(step) is Invocation for step in steps)
    backward = sum(isinstance(step, Pull) and isinstance(step.base, Invocation) for step in steps)
    gradients = len({step.node for step in steps if isinstance(step, Sum) and step.accumulates})
    report.summary = (
        f"ok: {plural(forward, 'forward op')}, {plural(backward, 'backward op')}"
        f" and the wiring of {plural(gradients, 'gradient')} are right"
    )
    return report


def _task(subject: Subject, part: Part) -> Task[Report]:
    seconds = part.seconds or _LEAST_SECONDS + _TIMES_THE_RUN * subject.recording.seconds
    group = subject.translate.key(part.step.base) if part.step else None
    return Task(partial(_judged, part), seconds, group)


def _judged(part: Part) -> Report:
    with checking() as report, collectives_refused():
        try:
            part.judge(report)
        except IRError as error:
            message = f"{part.title} was not checked: {error.diagnostics[0].message}"
            report.add(Finding("unknown" if part.is_owed else "note", "failure", message))
    return report


def _parts(subject: Subject) -> Iterator[Part]:
    kernels, expansion = Kernels(subject), subject.expansion
    if expansion.passes:
        ranks = paddle.distributed.get_world_size()
        yield Part("the wiring of the backward pass", partial(judge_wiring, subject, ranks=ranks))
        yield Part("the writes through views", partial(judge_gated_writes, subject))
    yield Part("whether all is finite", partial(judge_finiteness, subject))
    yield Part("which weights learn", partial(note_idle_weights, subject), is_owed=False)
    for hook in (*subject.recording.hooks, *earlier_hooks(subject)):
        yield Part("a hook", partial(judge_hook, subject, hook))
    for step in expansion.steps:
        if type(step) is Invocation:
            yield Part(step.title, partial(kernels.judge_forward, step), step)
    owed = [*_distinct_pulls(subject), *_of_dissolved(subject), *_left_over(subject)]
    for number, pull in enumerate([*owed, *_volunteered(subject)]):
        is_owed = number < len(owed)
        run = partial(kernels.judge_backward, pull, number, is_owed=is_owed)
        yield Part(pull.title, run, pull, is_owed)


def _distinct_pulls(subject: Subject) -> Iterable[Pull]:
    """Those of one form differ only in their cotangents, which are drawn anew."""

    def form(step: Step) -> object:
        if isinstance(step, Pull):
            return form(step.forward), step.tracked, step.of, step.wrt, step.is_base_freed
        return step

    pulls = (step for step in subject.expansion.passes if isinstance(step, Pull))
    return {form(pull): pull for pull in pulls if isinstance(pull.base, Invocation)}.values()


def _of_dissolved(subject: Subject) -> Iterator[Pull]:
    """A PyLayer whose ops stand for it is judged with the wiring. Behind a zero gate that shows
    nothing, so then it is also judged alone. It may add to `.grad`, which only a fork can bear."""
    passes = subject.recording.passes
    for step in subject.expansion.dissolved:
        seen = {
            index: [each.seen[node] for each in passes if node in each.seen]
            for index, node in enumerate(step.results)
        }
        of = [index for index, cotangents in seen.items() if cotangents]
        wrt = [index for index, use in enumerate(step.uses) if use.is_tracked]
        is_gated = not any(g.array.any() for index in of for g in seen[index])
        is_paddles = step.owner.__module__.startswith("paddle.")
        if of and wrt and is_gated and not is_paddles and can_isolate():
            yield _pull_of(step, of, wrt)


def _left_over(subject: Subject) -> Iterator[Pull]:
    """The backward steps behind an output whose graph the call's own backward pass has used up."""
    expansion = subject.expansion
    pulled = {step.forward for step in expansion.passes if isinstance(step, Pull)}
    wanted = {use.node for use in subject.recording.outputs.values() if use.is_tracked}
    for step in reversed(expansion.flags):
        of = [i for i, node in enumerate(step.results) if node in wanted and node in expansion.live]
        if of and step not in pulled:
            wrt = [index for index, on in enumerate(expansion.flags[step]) if on]
            wanted.update(step.uses[index].node for index in wrt)
            if isinstance(step, Invocation):
                yield _pull_of(step, of, wrt)


def _volunteered(subject: Subject) -> Iterator[Pull]:
    """The backward steps that would also run if all float inputs were differentiated."""
    expansion = subject.expansion
    varying = {node for node in subject.recording.inputs.values() if node.is_float} - expansion.live
    pulled = {step.forward: step.of for step in expansion.passes if isinstance(step, Pull)}
    leading = _behind_roots(subject)
    for step in expansion.steps:
        if not isinstance(step, Invocation) or not step.is_grad_enabled or step.obstacle:
            continue
        wrt = [i for i, use in enumerate(step.uses) if use.node in varying and not use.cut]
        floats = {i: node for i, node in enumerate(step.results) if node and node.is_float}
        if wrt and floats:
            varying.update(set(floats.values()) - expansion.live)
            if of := pulled.get(step, [i for i in floats if floats[i] in leading][:1]):
                yield _pull_of(step, of, wrt)


def _pull_of(step: Step, of: Sequence[int], wrt: Sequence[int]) -> Pull:
    cotangents = [Use(node.unseen_like()) for index in of if (node := step.results[index])]
    return Pull(
        uses=[*step.uses, *cotangents],
        results=[step.uses[index].node.unseen_like() for index in wrt],
        site=step.site,
        forward=step,
        tracked=tuple(use.is_tracked or index in wrt for index, use in enumerate(step.uses)),
        of=tuple(of),
        wrt=tuple(wrt),
    )


def _behind_roots(subject: Subject) -> set[Node]:
    """The floats that a cotangent could reach. Those that only pick indices or masks get none."""
    found = {root.node for step in subject.recording.passes for root in step.roots}
    for step in reversed(subject.expansion.steps):
        is_cut = isinstance(step, Alias) and step.cuts
        is_off = isinstance(step, Invocation) and not step.is_grad_enabled
        if (step in subject.expansion.flags or not (is_cut or is_off)) and found & {*step.results}:
            found.update(use.node for use in step.uses if use.node.is_float and not use.cut)
    return found


def _take(subject: Subject, part: Part, result: Report | Crash, report: Report) -> None:
    if isinstance(result, Report):
        report.include(result)
        return
    during = f" in {result.activity}" if result.activity not in (None, part.title) else ""
    message = f"{part.title} was not checked: Paddle {result.reason}{during}"
    location = subject.lines.at(result.frame or (part.step.site.frame if part.step else None))
    name = op_name(part.step) if part.step else None
    report.add(Finding("unknown" if part.is_owed else "note", "failure", message, name, location))


def _note_gaps(subject: Subject, report: Report) -> None:
    passes = subject.recording.passes
    for site in subject.escapes():
        message = "a gradient flows into a tensor whose computation was not recorded"
        hint = "compute it inside the code that is audited, on the same thread"
        report.add(Finding("unknown", "not-recorded", message, None, subject.location(site), hint))
    reached = {step.node for step in subject.expansion.passes if isinstance(step, Sum)}
    for node, step in subject.recording.overwritten.items():
        if node in reached:
            message = f"{step.title} overwrites its operand, and the gradient ignores that"
            hint, location = "write to a clone, or return the operand", subject.location(step.site)
            report.add(Finding("unknown", "not-recorded", message, op_name(step), location, hint))
    if not any(isinstance(step, Pull) for step in subject.expansion.passes):
        if not any(root.node.is_hooked for step in passes for root in step.roots):
            why = (
                "nothing depends on a float that is differentiated"
                if passes
                else "no backward pass ran"
            )
            report.add(Finding("unknown", "not-found", f"there is no gradient to check: {why}"))
