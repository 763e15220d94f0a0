"""Building a program in the shape of a pattern: the inverse of matching.

The pattern is built from its leaves up, with static sizes. What it leaves free at an op is guessed,
and guessed again until the op's types can be inferred.
"""

from collections.abc import Sequence
from typing import Any

from irtool.dialects import pd
from irtool.dialects.pd_op.support.loops import branch, loop
from irtool.ir import Builder, DType, IRError, OpDef, Operation, TensorType, Value, VecType
from irtool.ir.core.basis import basis
from irtool.ir.core.program import Program
from irtool.ir.core.signature import REQUIRED, AttributeSpec, Form
from irtool.ir.core.traits import Commutative, ControlFlow, Elementwise, Loop
from irtool.ir.rewrite import patterns
from irtool.ir.rewrite.patterns import OPEN, Pattern, Placeholder
from irtool.tools.check.rules.choices import Choices
from irtool.tools.check.rules.mentions import Mentions
from irtool.tools.check.rules.operands import FreeOperands, Site, UnfitError, is_changed
from irtool.tools.check.rules.proposals import LENGTHS, Proposals
from irtool.tools.check.rules.uses import uses_of

_GUESSES = 8  # at one op, before the whole program is given up
_FEW_GUESSES = 2  # where what does not fit is most likely settled already
_REFUSALS = (UnfitError, IRError, TypeError, ValueError, OverflowError)  # of the builder


Template = Pattern | OpDef
"""What a program is built from. An op stands for any use of it."""


class Instance:
    """Raises UnfitError if the choices make no program.

    `program` has no outputs yet. `roots` and `inner` are the values of the pattern's ops.
    """

    def __init__(
        self, template: Template, choices: Choices, mentions: Mentions, finite: bool
    ) -> None:
        self.program, self._choices = Program(), choices
        proposals = Proposals(choices, mentions, finite)
        self._free = FreeOperands(self.program, choices, mentions, proposals, self._produce)
        self._bound: dict[Any, Any] = {}  # as the matcher's bindings
        self._looked_for, self._is_producing = mentions.ops, False
        self.has_producers = False  # of operands, beyond the pattern
        self._built: list[Value] = []
        with Builder(self.program.block) as self._builder:
            self.roots = self._roots(template)
        built = (value for value in self._built if value.op and value.op.block)
        self.inner = [value for value in built if value not in self.roots]

    def _roots(self, template: Template) -> list[Value]:
        if isinstance(template, OpDef):
            return list(self._any_use(template, "0")[:1])
        return [self._value(root, str(index), None, 0) for index, root in enumerate(template.roots)]

    def _any_use(self, definition: OpDef, key: str) -> Sequence[Value]:
        fixed = definition.operands[: -1 if definition.variadic else None]
        attributes: dict[str, Any] = {spec.name: ... for spec in definition.attributes}
        operands = [patterns.Anything() for _ in fixed]
        return self._op(Operation(definition, operands, attributes | {OPEN: True}, []), key)

    def _value(self, node: Value | None, key: str, site: Site | None, index: int) -> Any:
        """What stands for a node that is the operand `index` at a site."""
        if node is None:
            return None
        if isinstance(node, Placeholder):
            if node.key not in self._bound:
                inner = node.inner
                self._bound[node.key] = (
                    self._leaf(node, key, site, index)
                    if inner is None
                    else self._value(inner, key, site, index)
                )
            return self._bound[node.key]
        if isinstance(node, patterns.Alternatives):
            taken = self._choices.pick(f"{key} either", range(len(node.choices))[::-1])
            return self._value(node.choices[taken], f"{key}|{taken}", site, index)
        if isinstance(node, patterns.Each):
            return self._each(node, key, site, index)
        if node.op is None:
            return self._leaf(node, key, site, index)
        if (source := basis().element_source(node)) is not None:
            return self._element(self._value(source[0], key, None, 0), source[1])
        if node.op not in self._bound:
            self._bound[node.op] = self._op(node.op, key)
        results = self._bound[node.op]
        if node.index >= len(results):
            raise UnfitError
        self._built.append(result := results[node.index])
        if isinstance(result.type, TensorType):
            self._free.values.append(result)
        return result

    def _leaf(self, node: Value, key: str, site: Site | None, index: int) -> Any:
        if site is None:
            raise UnfitError
        if isinstance(node, patterns.Literal):
            return self._literal(node.literal, key, site, index)
        if isinstance(node, Placeholder):
            return self._free.operand(key, node.key, site, index, is_named=True)
        name = site.definition.operand(index).name
        return self._free.operand(key, name, site, index, is_named=False)

    def _literal(self, literal: Any, key: str, site: Site, index: int) -> Any:
        """A number also matches a whole tensor of it."""
        is_data = site.definition.operand(index).form is Form.TENSOR
        peers = site.types() if is_data and not isinstance(literal, Sequence) else []
        if not peers or not self._choices.chance(f"{key} filled", 0.3):
            return literal
        shape = self._free.proposals.shape_near(key, peers[0].shape)
        return pd.full(shape=shape, value=literal, dtype=peers[0].dtype)

    def _element(self, vec: Value, position: int) -> Value:
        if not isinstance(vec.type, VecType) or not 0 <= position < len(vec.type.elements):
            raise UnfitError
        if vec not in self._bound:
            self._bound[vec] = basis().unpack(vec)
        part: Value = self._bound[vec][position]
        return part

    def _each(self, node: patterns.Each, key: str, site: Site | None, index: int) -> Value:
        parts = []
        for position in range(self._choices.weighted(f"{key} length", LENGTHS)):
            earlier = set(self._bound)
            if isinstance(node.element, Placeholder) and node.element.inner is None and site:
                part = self._free.tensor(f"{key}[{position}]", node.element.key, site, index)
            else:
                part = self._value(node.element, f"{key}[{position}]", site, index)
            parts.append(part)
            for name in self._bound.keys() - earlier:
                if name in node.keys or not isinstance(name, str):
                    del self._bound[name]
        return basis().pack(parts)

    def _op(self, pattern: Operation, key: str) -> Sequence[Value]:
        definition, choices = pattern.definition, self._choices
        nodes, beneath = list(pattern.operands), dict[int, Any]()
        if pattern.attributes[OPEN] and definition.variadic and not definition.has(ControlFlow):
            if not nodes and self._looked_for and choices.chance(f"{key} of one op", 0.3):
                producer = choices.pick(f"{key} op", self._looked_for)
                beneath = dict(enumerate(self._produce(f"{key} producer", producer)))
            count = len(beneath) or choices.weighted(f"{key} further", LENGTHS)
            nodes += [patterns.Anything() for _ in range(count)]
        # The ops beneath come first, so that the free operands can be made to fit them.
        beneath |= {
            index: self._value(node, f"{key}.{index}", None, index)
            for index, node in enumerate(nodes)
            if node is not None and (node.op or self._is_settled(node))
        }
        for _ in range(_guesses(definition, beneath)):
            made, created, bound = len(choices.made), len(self._builder.created), dict(self._bound)
            try:
                site = Site.chosen(key, definition, dict(beneath), choices)
                return self._guess(pattern, nodes, site)
            except _REFUSALS:
                choices.undo(made)
                self._bound = bound
                while len(self._builder.created) > created:
                    if (op := self._builder.created.pop()).block:
                        op.erase()
                self._free.values = [v for v in self._free.values if v.op and v.op.block]
        raise UnfitError

    def _is_settled(self, node: Value) -> bool:
        if not isinstance(node, Placeholder):
            return False
        return node.key in self._bound or (node.inner is not None and node.inner.op is not None)

    def _guess(self, pattern: Operation, nodes: list[Value | None], site: Site) -> Sequence[Value]:
        definition, key = site.definition, site.key
        if definition.has(ControlFlow):
            return self._control_flow(site)
        literals_last = sorted(enumerate(nodes), key=lambda p: isinstance(p[1], patterns.Literal))
        for index, node in literals_last:
            if index not in site.operands:
                site.operands[index] = self._value(node, f"{key}.{index}", site, index)
        attributes = {
            spec.parameter: self._attribute(pattern.attributes.get(spec.name), spec, site)
            for spec in definition.attributes
        }
        operands = [site.operands[index] for index in range(len(nodes))]
        if definition.has(Commutative) and self._choices.chance(f"{key} swapped", 0.25):
            operands.reverse()
        return self._builder.call(definition, operands, attributes).results

    def _attribute(self, wanted: Any, spec: AttributeSpec, site: Site) -> Any:
        if isinstance(wanted, Placeholder):
            if wanted.key not in self._bound:
                self._bound[wanted.key] = self._attribute(..., spec, site)
            return self._bound[wanted.key]
        if wanted is not ...:
            return wanted
        key = f"{site.key} {spec.name}"
        usual = site.use.params.get(spec.parameter, spec.default)
        if usual is not REQUIRED and not is_changed(key, site, self._choices):
            return usual
        if spec.default is not REQUIRED and self._choices.chance(f"{key} default", 0.25):
            return spec.default
        return self._free.proposals.attribute(key, spec, self._free.like(site), usual)

    def _control_flow(self, site: Site) -> Sequence[Value]:
        """A branch, or a loop of at most one trip, whose regions give different results."""
        choices, key = self._choices, site.key
        x = self._free.tensor(f"{key} x", "x", site, 1)
        truth = choices.pick(f"{key} condition", (None, False, True))
        if truth is None:
            cond = self.program.add_input("cond", TensorType([1], DType.bool))
        else:
            cond = pd.full(shape=[1], value=truth, dtype=DType.bool)
        if site.definition.has(Loop):
            return loop(lambda _, goes: goes, lambda y, goes: [y + y, ~goes], [x, cond])
        return branch(cond, lambda: [x + x], lambda: [x * x])

    def _produce(self, key: str, definition: OpDef) -> Sequence[Value]:
        """The results of an op that the rule looks for. Its own operands are plain."""
        if self._is_producing or not definition.known or definition.is_interface:
            raise UnfitError
        self._is_producing = True
        try:
            results = self._any_use(definition, key)
        finally:
            self._is_producing = False
        if not results:
            raise UnfitError
        self._built.append(results[0])
        self.has_producers = True
        return results


def _guesses(definition: OpDef, settled: dict[int, Any]) -> int:
    """No guess mends the dtype under an elementwise op, or a rank that the op does not take."""
    if definition.has(Elementwise):
        return _FEW_GUESSES
    for index, value in settled.items():
        sampled = [use.types.get(index) for use in uses_of(definition)]
        ranks = {len(type.dims or ()) for type in sampled if isinstance(type, TensorType)}
        if ranks and isinstance(value.type, TensorType) and len(value.type.dims or ()) not in ranks:
            return _FEW_GUESSES
    return _GUESSES
