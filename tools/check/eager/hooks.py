"""Judging the user's hooks on gradients. One that changes a gradient is a fault."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import paddle

from irtool.ir import Array
from irtool.ir.core.diagnostics import note
from irtool.tools.check.eager.subject import Subject
from irtool.tools.check.engine.compare import Rounding, compare
from irtool.tools.check.engine.evidence import Evidence
from irtool.tools.check.engine.report import Obligation, Report
from irtool.tools.check.engine.values import signs
from irtool.tools.eager.calls import Tensor
from irtool.tools.eager.isolation import can_isolate
from irtool.tools.eager.recording.graph import Hook, Site
from irtool.tools.eager.state import to_array, to_tensor


def earlier_hooks(subject: Subject) -> Iterator[Hook]:
    """Those that a leaf had before the recording show in the wiring, unless it got only zeros.

    Then a backward pass stands for them. Only a fork can bear that, and only with no other ranks.
    """
    recording, passes = subject.recording, subject.recording.passes
    if not can_isolate() or paddle.distributed.get_world_size() > 1:
        return
    for node in filter(recording.hooked_before.__contains__, recording.leaves):
        seen = [step.seen[node] for step in passes if node in step.seen]
        if seen and not any(gradient.array.any() for gradient in seen):
            yield Hook(
                node, partial(_through_hooks, recording.leaves[node]), Site(), has_acted=True
            )


def _through_hooks(leaf: Tensor, gradient: Tensor) -> Tensor:
    leaf.stop_gradient = False
    leaf.clear_gradient(False)
    with paddle.enable_grad():
        leaf.clone().backward(gradient)
    return leaf.grad


def judge_hook(subject: Subject, hook: Hook, report: Report) -> None:
    """One that took only zeros gets a drawn gradient."""
    of = f" on the gradient of {subject.name_of(hook.node)}" if hook.node else ""
    obligation = report.oblige(f"the hook{of}", "hook", subject.location(hook.site))
    change, rounding = hook.change, Rounding(unit=0)  # the recorder has allowed for rounding
    if change is None and hook.has_acted and hook.saw_only_zeros and hook.node:
        change = _try_hook(hook, hook.node.array, obligation)
        rounding = Rounding.of([hook.node.dtype.name])
    if change is None or (agreement := compare(*change, rounding)):
        if obligation.is_unexplained:
            obligation.close()
        return
    message = f"eager mode: a hook{of} changes it, so that it {agreement.problem}"
    notes = subject.reach_notes([hook.node] if hook.node else [])
    if hook.site.layer:
        notes.insert(0, note(f"{hook.site.layer} registers it", None))
    obligation.fail("hook", message, notes=notes, evidence=Evidence({"gradient": change[0]}))


def _try_hook(hook: Hook, like: Array, obligation: Obligation) -> tuple[Array, Array] | None:
    drawn = np.asarray(signs(like, np.random.default_rng(0)), like.dtype)
    try:
        returned = hook.function(gradient := to_tensor(drawn))
        return drawn, to_array(gradient if returned is None else returned)
    except Exception as error:
        obligation.explain("failure", f"it fails on a drawn gradient: {error}")
        return None
