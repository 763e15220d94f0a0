"""Which values lie on a differentiable path from some inputs to some outputs.

Each op gives edges along which a derivative can flow. A node is active if the inputs reach it, and
it reaches an output. Nodes are values, ops, and whatever a flow rule adds, such as stack entries.
"""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator

from irtool.ir.autodiff.tables import BACKWARD_HOOKS, FLOW_RULES, VJP_RULES
from irtool.ir.core.diagnostics import Diagnostic, IRError
from irtool.ir.core.graph import Operation, Value
from irtool.ir.core.opdef import Function, OpDef
from irtool.ir.core.regions import captured, links
from irtool.ir.core.traits import ControlFlow, CustomGradient, UsesStack
from irtool.ir.ops.tables import BODIES, LACKS

OUTSIDE = object()
"""In a flow rule, other programs: what they send may vary, and what they receive may matter."""


class Activity:
    """`value in activity` if it is on such a path. `ops` are the ops on one, and their parents."""

    def __init__(
        self,
        ops: Iterable[Operation],
        sources: Iterable[Value],
        sinks: Iterable[Value],
        need_rules: bool = True,
    ) -> None:
        after: dict[object, list[object]] = defaultdict(list)
        before: dict[object, list[object]] = defaultdict(list)
        order = [inner for op in ops for inner in (op.walk() if op.regions else (op,))]
        for op in order:
            for source, target in _flows(op):
                after[source].append(target)
                before[target].append(source)
        varied = _reach([*sources, OUTSIDE], after, None)
        ends = [sink for sink in (*sinks, OUTSIDE) if sink in varied]
        self._nodes = _reach(ends, before, varied)
        self.ops: set[Operation] = set()
        for op in order:
            if op in self._nodes or self._passes_on(op):
                outer: Operation | None = op
                while outer and outer not in self.ops:
                    self.ops.add(outer)
                    outer = outer.parent
        if need_rules:
            _require_rules([op for op in order if op in self.ops], self)

    def __contains__(self, node: object) -> bool:
        return node in self._nodes

    def _passes_on(self, op: Operation) -> bool:
        """For an op whose flows go straight from value to value."""
        direct = _flow_rule(op) or op.definition.has(ControlFlow)
        return bool(direct) and any(self._carries(op, flow) for flow in _flows(op))

    def _carries(self, op: Operation, flow: tuple[object, object]) -> bool:
        if op.definition.has(UsesStack):
            # Every push and pop of an active stack takes part, or its companion falls out of step.
            return all(node in self._nodes or isinstance(node, Value) for node in flow)
        return all(node in self._nodes for node in flow)

    def operands(self, op: Operation) -> list[int]:
        """The positions of the op's active operands."""
        return _data_positions(op, self._nodes)


def _data_positions(op: Operation, among: Container[object]) -> list[int]:
    reads_data = op.definition.reads_data
    return [i for i, value in enumerate(op.operands) if value in among and reads_data(i)]


def _flow_rule(op: Operation) -> Function | None:
    return FLOW_RULES.get(op.definition.out_of_place)


def _flows(op: Operation) -> Iterator[tuple[object, object]]:
    definition = op.definition
    if rule := _flow_rule(op):
        yield from rule(op)
    elif definition.has(ControlFlow):
        for link in links(op):
            if link.targets[0].type.differentiable:
                yield from ((source, link.targets[-1]) for source in link.sources)
                yield from ((argument, link.targets[0]) for argument in link.targets[1:])
    else:
        for index, value in enumerate([*op.operands, *(captured(op) if op.regions else ())]):
            if value is not None and value.type.differentiable and definition.reads_data(index):
                yield value, op
                if not definition.known and index in definition.mutated:
                    yield op, value
        yield from ((op, result) for result in op.results if result.type.differentiable)


def sources_of(result: Value) -> list[int]:
    """The operands from which a derivative passes to a result, for an op without regions."""
    op = result.op
    assert op is not None
    sources = {source for source, target in _flows(op) if target is op or target is result}
    return _data_positions(op, sources)


def _reach(
    start: Iterable[object], edges: dict[object, list[object]], within: set[object] | None
) -> set[object]:
    pending = list(start)
    reached = set(pending)
    while pending:
        for node in edges.get(pending.pop(), ()):
            if node not in reached and (within is None or node in within):
                reached.add(node)
                pending.append(node)
    return reached


def _require_rules(ops: list[Operation], activity: Activity) -> None:
    """A missing rule is never a zero. Report each kind of op that lacks one, all at once."""
    faults: dict[str, Diagnostic] = {}
    complete: set[OpDef] = set()
    for op in ops:
        definition = op.definition.out_of_place
        if definition in complete or op.name in faults or definition.has(CustomGradient):
            continue
        covered = {index for rule in VJP_RULES.get(definition, ()) for index in rule.wrt}
        covers_all = covered >= set(range(len(definition.operands))) and not definition.variadic
        if definition in BODIES or definition in BACKWARD_HOOKS or covers_all:
            complete.add(definition)
        elif reason := _why_no_rule(op, [i for i in activity.operands(op) if i not in covered]):
            message = f"cannot differentiate through {op.name}: {reason}"
            hint = "a plugin can add the op or the rule (--load)"
            faults[op.name] = Diagnostic("error", message, op.location, hint)
    if faults:
        raise IRError.of(list(faults.values()))


def _why_no_rule(op: Operation, uncovered: list[int]) -> str | None:
    definition = op.definition.out_of_place
    if not definition.known:
        return "irtool does not know this op"
    if not uncovered and not op.regions:
        return None
    if stated := LACKS.get(definition, {}).get("derivative"):
        return stated
    if not uncovered:
        return "it has no rule for its regions"
    return f"it has no derivative with respect to '{definition.operand(uncovered[0]).name}'"
