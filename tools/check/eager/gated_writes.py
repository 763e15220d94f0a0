"""Writes through views that got a cotangent of zeros, so that the wiring says nothing of them.

Autograd hands the whole cotangent to the tensor as it was before such a write. That is compared
with the true pullback of a drawn cotangent, where the two leave the memory that was written.
"""

from collections.abc import Sequence

import numpy as np

from irtool.ir import Array
from irtool.tools.check.eager.cotangents import Cotangents, total
from irtool.tools.check.eager.subject import Subject
from irtool.tools.check.eager.wiring import WRITE_CAUSE, WRITE_HINT
from irtool.tools.check.engine.compare import compare
from irtool.tools.check.engine.report import Report
from irtool.tools.check.engine.values import signs
from irtool.tools.eager.recording.graph import Memory, Node, Pull, Write


def judge_gated_writes(subject: Subject, report: Report) -> None:
    passes, cotangents = subject.expansion.passes, Cotangents(subject)
    pulls = [step for step in passes if isinstance(step, Pull)]
    for number, pull in enumerate(pulls):
        if isinstance(pull.forward, Write) and pull.tracked[1]:
            had = cotangents.of(pull.operands[-1])
            if had is not None and had.size and not had.any():
                following = [step for step in pulls[number:] if passes[step] is passes[pull]]
                _judge(subject, following, had, report)


def _judge(subject: Subject, pulls: Sequence[Pull], like: Array, report: Report) -> None:
    """The first of the backward steps is that of the write."""
    write = pulls[0].forward
    old, new = write.operands[0], write.results[0]
    assert new is not None
    obligation = subject.oblige(report, write)
    drawn = np.asarray(signs(like, np.random.default_rng(subject.seed)), like.dtype)
    with obligation.attempted():
        wanted = _leaving(subject, pulls, old.memory, {new: drawn})
        given = _leaving(subject, pulls, old.memory, {old: drawn} if pulls[0].tracked[0] else {})
        for node in {**wanted, **given}:
            zeros = np.zeros(node.shape, node.dtype)
            agreement = compare(wanted.get(node, zeros), given.get(node, zeros))
            if not agreement:
                message = (
                    f"eager mode: {WRITE_CAUSE}, which gets only zeros here. With a drawn"
                    f" cotangent, the gradient of {subject.name_of(node)} {agreement.problem}"
                )
                notes = subject.place_notes(write, "holds it") + subject.reach_notes([node])
                obligation.fail("gradient", message, hint=WRITE_HINT, notes=notes)
                break
        obligation.close()


def _leaving(
    subject: Subject, pulls: Sequence[Pull], memory: Memory | None, found: dict[Node, Array]
) -> dict[Node, Array]:
    """Some cotangents, pulled back through the views of a memory and the writes to it."""
    assert memory is not None
    cotangents = Cotangents(subject)
    for pull in pulls:
        results = [node for index in pull.of if (node := pull.forward.results[index])]
        if any(y in found and y.memory is memory and y is not memory.first for y in results):
            operands = [cotangents.of(node) for node in pull.operands[: len(pull.tracked)]]
            terms = cotangents.pulled(pull, [*operands, *(found.pop(y, None) for y in results)])
            for index, term in zip(pull.wrt, terms):
                node = pull.operands[index]
                if (summed := total([found.get(node), term], node)) is not None:
                    found[node] = summed
    return found
