"""Patterns: expressions that are traced on placeholders, so that they become small programs.

The operands of a pattern's ops are other ops' results, or the nodes that this module defines.
`matcher` finds them in a program.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from irtool.ir.core.basis import basis
from irtool.ir.core.builder import Builder, split_call
from irtool.ir.core.graph import Block, Operation, Value
from irtool.ir.core.opdef import Function, OpDef
from irtool.ir.core.signature import Form, parameters
from irtool.ir.core.types import UNTYPED

OPEN = "..."
"""The attribute that marks an op of a pattern which may have further operands."""
_ANY_NUMBER_OF_RESULTS = 16  # how many a pattern can name of an op that has any number


class Node(Value):
    """A value of a pattern that is no op's result."""

    def __init__(self) -> None:
        super().__init__(UNTYPED)


class Anything(Node):
    """`...` as an operand."""


class Placeholder(Node):
    """A parameter of the pattern's function. With `inner`, what it names must match that too."""

    def __init__(self, key: str, inner: Value | None = None) -> None:
        super().__init__()
        self.key, self.inner = key, inner


class Literal(Node):
    """A number or a list of integers. It matches a constant."""

    def __init__(self, literal: Any) -> None:
        super().__init__()
        self.literal = literal


class Alternatives(Node):
    def __init__(self, choices: Sequence[Value]) -> None:
        super().__init__()
        self.choices = choices


class Each(Node):
    """A vec whose elements all match `element`. The placeholders `keys` bind to lists."""

    def __init__(self, element: Value, keys: Sequence[str]) -> None:
        super().__init__()
        self.element, self.keys = element, keys


def either(*choices: Value) -> Value:
    """Whichever of these matches, tried in order."""
    return Alternatives(choices)


def optional(value: Value) -> Value:
    """The op that gives `value`, or else just its first operand."""
    first = value.op.operands[0] if value.op and value.op.operands else None
    if first is None:
        raise TypeError("optional() takes the result of an op that has an operand")
    return either(value, first)


def named(name: str, value: Value) -> Value:
    """`value`, which the rule can then ask for by that name."""
    return Placeholder(name, value)


def each(expression: Function) -> Value:
    """A vec of any length, whose elements all match. Its placeholders give the rule lists."""
    keys = parameters(expression).positional
    return Each(expression(*map(Placeholder, keys)), keys)


class _Tracer(Builder):
    def call(
        self,
        definition: OpDef,
        arguments: Sequence[Any],
        keywords: Mapping[str, Any],
        wanted: object = None,
    ) -> Operation:
        is_open = bool(arguments) and arguments[-1] is ...
        if is_open:
            arguments = arguments[:-1]
            keywords = {**_wildcards(definition, len(arguments)), **keywords}
        given, attributes = split_call(definition, arguments, keywords)
        operands = [_operand(definition.operand(i).form, item) for i, item in enumerate(given)]
        count = _ANY_NUMBER_OF_RESULTS if definition.results is None else len(definition.results)
        attributes[OPEN] = is_open
        return self.insert(Operation(definition, operands, attributes, [UNTYPED] * max(count, 1)))


def _wildcards(definition: OpDef, given: int) -> dict[str, Any]:
    """`...` for the operands after the first `given`, and for all attributes."""
    operands = definition.operands[given : -1 if definition.variadic else None]
    names = [*(o.name for o in operands), *(spec.parameter for spec in definition.attributes)]
    if not definition.variadic:  # attributes may be among the first
        names = names[max(given - len(definition.operands), 0) :]
    return dict.fromkeys(names, ...)


def _operand(form: Form, item: Any) -> Value | None:
    if item is None or isinstance(item, Value):
        return item
    if item is ...:
        return Anything()
    return basis().pack(item) if form is Form.VEC else Literal(item)


def children(value: Value) -> Sequence[Value | None]:
    """The parts of the pattern that lie directly beneath a value."""
    if isinstance(value, Placeholder):
        return [value.inner]
    if isinstance(value, Alternatives):
        return value.choices
    if isinstance(value, Each):
        return [value.element]
    if value.op is None:
        return []
    attributes: list[object] = list(value.op.attributes.values())
    return [*value.op.operands, *(item for item in attributes if isinstance(item, Placeholder))]


def descendants(value: Value | None) -> Iterator[Value]:
    """The value, and all of the pattern that lies beneath it."""
    seen, pending = set[Value](), [value]
    while pending:
        if (current := pending.pop()) is not None and current not in seen:
            seen.add(current)
            pending += children(current)
            yield current


def results_in(root: Value | None) -> list[Value]:
    """The results of ops that a root may stand for."""
    if isinstance(root, Placeholder | Alternatives):
        return [result for child in children(root) for result in results_in(child)]
    if root is None or root.op is None or basis().element_source(root) is not None:
        raise TypeError("a pattern must end in an op, in each of its alternatives")
    return [root]


class Pattern:
    """The parameters of `expression` are its placeholders. It returns one root, or several."""

    def __init__(self, expression: Function) -> None:
        placeholders = list(map(Placeholder, parameters(expression).positional))
        with _Tracer(Block()):
            returned = expression(*placeholders)
        self.roots: list[Value] = (
            list(returned) if isinstance(returned, tuple | list) else [returned]
        )
        if not self.roots or not all(isinstance(root, Value) for root in self.roots):
            raise TypeError("a pattern must apply at least one op")
        anchors, *_ = map(results_in, self.roots)
        self.anchors = anchors  # matching starts at the op of one of these
        nodes = [node for root in self.roots for node in descendants(root)]
        self.keys = {node.key for node in (*placeholders, *nodes) if isinstance(node, Placeholder)}
        self._require_connected()
        only = anchors[0].op if len(anchors) == 1 else None
        operands = [value for value in only.operands if value is not None] if only else []
        results = (value for value in operands if basis().element_source(value) is None)
        self.producers = {value.op.definition for value in results if value.op}
        literals = (value.literal for value in operands if isinstance(value, Literal))
        self.numbers = [literal for literal in literals if not isinstance(literal, Sequence)]

    def _require_connected(self) -> None:
        reached = set(descendants(self.roots[0]))
        for root in self.roots[1:]:
            own = set(descendants(root))
            if reached.isdisjoint(own) and root.op not in (value.op for value in reached):
                raise TypeError("each root of a pattern must share a value with an earlier root")
            reached |= own
