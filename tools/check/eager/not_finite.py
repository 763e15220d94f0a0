"""Where a NaN or an infinity came from."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from irtool.ir import Array
from irtool.ir.core.diagnostics import Diagnostic, listing, note
from irtool.tools.check.eager.cotangents import Cotangents
from irtool.tools.check.eager.subject import Subject, op_name
from irtool.tools.check.engine.evidence import Evidence
from irtool.tools.check.engine.report import Finding, Report, Status
from irtool.tools.eager.recording.arguments import leaves
from irtool.tools.eager.recording.graph import Invocation, Node, Pull, Recording, Step, Sum

_REMEDIES = {
    "log log2 log10 log1p": "add a small number to its operand, or use log_softmax or log_sigmoid",
    "sqrt rsqrt p_norm frobenius_norm dist": "keep its operand above 0, with a small number added",
    "pow elementwise_pow": "keep the base above 0, with a small number added",
    "divide reciprocal remainder": "add a small number to the divisor",
    "exp expm1 cosh sinh": "subtract the maximum first, or use logsumexp, softplus or sigmoid",
    "acos asin atanh acosh erfinv logit": "clip its operand to a little inside its domain",
    "softmax log_softmax logsumexp": "mask with a large finite number, and not with an infinity",
    "mean": "an empty tensor has no mean: divide its sum by max(count, 1)",
    "inverse solve cholesky det slogdet": "add a small multiple of the identity",
    "svd eigh eig": "keep the singular values or eigenvalues apart, with a little noise",
    "atan2 angle": "keep its operands away from (0, 0)",
}
_MASKED = "a mask after it does not help, since 0 * NaN is NaN, so mask its operand too"
_HALF = "the numbers do not fit 16 bits: run the op in float32, or lower the loss scale"
_OVERFLOW = "the numbers overflow: lower the learning rate, or clip the gradients"
_EARLIER = "if an earlier step made it, `irtool watch --step nan` finds that step"


def judge_finiteness(subject: Subject, report: Report) -> None:
    """A gradient that is NaN while the loss is finite is wrong. All else is left open."""
    recording, cotangents = subject.recording, Cotangents(subject)
    sums = [step for step in subject.expansion.passes if isinstance(step, Sum)]
    if losses := recording.losses:
        roots, last = [root.node for root in losses], [step for step in sums if step.accumulates]
    else:  # the code takes its gradients from `paddle.grad`
        roots = [root.node for step in recording.passes for root in step.roots]
        results = {node for step in recording.passes for node in step.results}
        last = [step for step in sums if step.results[0] in results]
    gradients = {step.node: node for step in last if (node := step.results[0]) and node.load}
    calls = (step for step in subject.expansion.steps if isinstance(step, Invocation))
    updates = [
        y for step in calls for y in step.written if y.memory and y.memory.first in gradients
    ]

    def is_bad(node: Node) -> bool:
        array = cotangents.of(node) if node.is_float else None
        return array is not None and not np.isfinite(array).all()

    def explain(status: Status, what: str, nodes: list[Node]) -> None:
        report.add(
            _finding(subject, cotangents, status, what, _cone(subject, nodes, is_bad), is_bad)
        )

    outputs = [use.node for use in recording.outputs.values()]
    spoilt = {leaf: node for leaf, node in gradients.items() if is_bad(node)}
    if bad := [node for node in outputs or roots if is_bad(node)]:
        if spoilt or any(np.isnan(node.array).any() for node in bad) or not outputs:
            return explain("unknown", "an output" if outputs else "the loss", bad)
    if spoilt:
        names = listing([subject.name_of(leaf) for leaf in spoilt], 3)
        is_nan = any(np.isnan(node.array).any() for node in spoilt.values())
        status: Status = "wrong" if is_nan and not _is_scaled(recording) else "unknown"
        return explain(status, f"the gradient of {names}", list(spoilt.values()))
    if bad := list(filter(is_bad, updates)):
        explain("unknown", "an updated weight", bad)
    return None


def is_spoilt(recording: Recording) -> bool:
    """Is a loss, an updated weight or a gradient not finite? A scaled gradient may overflow."""
    nodes = [root.node for root in recording.losses]
    if not _is_scaled(recording):
        changes = (change for step in recording.passes for change in step.accumulations.values())
        nodes += [change.after for change in changes if change.after]
    memories = (leaf.memory for leaf in recording.leaves)
    nodes += [memory.writes[-1].node for memory in memories if memory and memory.writes]
    return not all(np.isfinite(node.array).all() for node in nodes)


def _is_scaled(recording: Recording) -> bool:
    return any("check_finite_and_unscale" in step.title for step in recording.steps)


def _sources(step: Step) -> list[Node]:
    """A backward kernel may read its forward op's results."""
    results = filter(None, step.forward.results) if isinstance(step, Pull) else ()
    return [*step.operands, *results]


def _cone(subject: Subject, nodes: Iterable[Node], is_bad: Callable[[Node], bool]) -> list[Node]:
    """The bad nodes that lead to these, the earliest first."""
    expansion, found = subject.expansion, dict.fromkeys(nodes, True)
    pending = list(found)
    while pending:
        step = expansion.producers.get(pending.pop())
        if step is not None:
            new = {node: is_bad(node) for node in _sources(step) if node not in found}
            found |= new
            pending += [node for node, bad in new.items() if bad]

    def position(node: Node) -> int:
        return expansion.position(expansion.producers[node]) if node in expansion.producers else -1

    return sorted((node for node, bad in found.items() if bad), key=position)


def _origins(subject: Subject, cone: list[Node], arrays: Callable[[Node], Array]) -> Iterator[Node]:
    """An infinity that was given, as in a mask, is no origin until something makes a NaN of it."""
    bad = set(cone)
    for node in cone:
        step = subject.expansion.producers.get(node)
        is_made = step is not None and bad.isdisjoint(_sources(step)) and not _is_given(step)
        if is_made or np.isnan(arrays(node)).any():
            yield node
    yield cone[0]


def _is_given(step: Step) -> bool:
    numbers = leaves(step.args) if isinstance(step, Invocation) else ()
    return any(type(number) is float and np.isinf(number) for number in numbers)


def _finding(
    subject: Subject,
    cotangents: Cotangents,
    status: Status,
    what: str,
    cone: list[Node],
    is_bad: Callable[[Node], bool],
) -> Finding:
    def array_of(node: Node) -> Array:
        found = cotangents.of(node)
        return np.zeros(node.shape, node.dtype) if found is None else found

    node = next(_origins(subject, cone, array_of))
    kind = "a NaN" if np.isnan(array_of(node)).any() else "an infinity"
    step = subject.expansion.producers.get(node)
    start = f"eager mode: {what} is not finite"
    if step is None:
        first = subject.users[node][0] if node in subject.users else None
        message = f"{start}: {subject.name_of(node)} holds {kind} when the step begins"
        location = subject.location(first.site) if first else None
        hint = _EARLIER if node in subject.recording.weights else "check the data"
        return Finding("unknown", "not-finite", message, None, location, hint)
    origin = "infinities" if any(map(is_bad, step.operands)) else "finite numbers"
    message = f"{start}: {step.title} is the first op that makes {kind} from {origin}"
    operands = {f"x{i}": array_of(x) for i, x in enumerate(step.operands)}
    notes = [
        *_at_first_bad(step, array_of(node), list(operands.values())),
        *subject.place_notes(step, "calls it"),
    ]
    is_masked = not isinstance(step, Pull | Sum) and what.startswith("the gradient")
    if isinstance(step, Pull) and kind == "a NaN":
        is_masked = not all(g.all() for g in list(operands.values())[len(step.tracked) :])
    hint = _remedy(step, node, kind) + (f"; {_MASKED}" if is_masked else "")
    evidence = Evidence(subject.recording.input_arrays or operands, operands=operands)
    location = subject.location(step.site)
    return Finding(status, "not-finite", message, op_name(step), location, hint, notes, evidence)


def _at_first_bad(step: Step, result: Array, operands: list[Array]) -> list[Diagnostic]:
    at = tuple(map(int, np.argwhere(~np.isfinite(result))[0]))
    base = step.base
    alike = [str(x[at]) for x in operands[: len(base.uses)] if x.shape == result.shape]
    place = f"at {list(at)} " if at else ""
    return [note(f"{place}it gives {result[at]} for {listing(alike, 3)}", None)] if alike else []


def _remedy(step: Step, result: Node, kind: str) -> str:
    base = step.base
    name = base.title.removeprefix("pd_op.").removesuffix("_")
    found = (remedy for ops, remedy in _REMEDIES.items() if name in ops.split())
    return next(found, _HALF if result.dtype.itemsize <= 2 else _OVERFLOW)
