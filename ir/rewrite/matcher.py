"""Matching a pattern against a program.

Matching walks from a root towards its operands, and backtracks: each step yields every way in which
it can extend the bindings. A further root is looked for among the users of what is bound already.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from irtool.ir.analysis.same_shape import absorbs
from irtool.ir.core.attributes import format_attribute
from irtool.ir.core.basis import basis
from irtool.ir.core.graph import Operation, Value
from irtool.ir.core.traits import Commutative
from irtool.ir.core.types import TensorType
from irtool.ir.ops.constants import constant
from irtool.ir.rewrite import patterns
from irtool.ir.rewrite.patterns import OPEN, Pattern, Placeholder

Bindings = dict[Any, Any]
"""From a placeholder's name to what it matched, and from an op of the pattern to the program's."""
Reasons = list[tuple[int, str]] | None
"""Collects why attempts failed, each with how far it had got."""


class Match(NamedTuple):
    bindings: Bindings
    roots: Sequence[Value] = ()


class Prefilter:
    """A quick look at an op's operands, which rules out most patterns."""

    def __init__(self, op: Operation) -> None:
        self.op = op
        self.operands = [value for value in op.operands if value is not None]
        self.producers = {value.op.definition for value in self.operands if value.op}

    def allows(self, pattern: Pattern) -> bool:
        return pattern.producers <= self.producers and all(map(self._has, pattern.numbers))

    def _has(self, number: Any) -> bool:
        return any(_is_literal(value, number, self.op) for value in self.operands)


def matches(pattern: Pattern, op: Operation, reasons: Reasons = None) -> Iterator[Match]:
    """Each way in which the pattern matches, with its first root among the results of `op`."""
    matcher = _Matcher(reasons)
    for index in dict.fromkeys(anchor.index for anchor in pattern.anchors):
        if index < len(op.results):
            root = op.results[index]
            for bindings in matcher.value(pattern.roots[0], root, op, {}):
                yield from matcher.further_roots(pattern.roots[1:], Match(bindings, [root]))
        elif index == 0 and (anchor := pattern.anchors[0].op):  # an op without results
            yield from map(Match, matcher.op(anchor, op, {}))
        else:
            matcher.fail({}, "{} has no result {}", op.name, index)


class _Matcher:
    def __init__(self, reasons: Reasons) -> None:
        self.reasons = reasons

    def fail(self, bindings: Bindings, template: str, *parts: object) -> None:
        if self.reasons is not None:
            self.reasons.append((len(bindings), template.format(*parts)))

    def further_roots(self, roots: Sequence[Value], match: Match) -> Iterator[Match]:
        if not roots:
            yield match
            return
        candidates = dict.fromkeys(_candidates(roots[0], match.bindings) or ())
        for value in candidates:
            if value.op and value not in match.roots:
                for bindings in self.value(roots[0], value, value.op, match.bindings):
                    yield from self.further_roots(roots[1:], Match(bindings, [*match.roots, value]))
        self.fail(match.bindings, "nothing matches root {} of the pattern", len(match.roots) + 1)

    def op(self, pattern: Operation, op: Operation, bindings: Bindings) -> Iterator[Bindings]:
        count, is_open = len(pattern.operands), pattern.attributes[OPEN]
        fits = count == len(op.operands) or (is_open and count < len(op.operands))
        if pattern.definition is not op.definition or not fits:
            self.fail(
                bindings, "the pattern has {} where the program has {}", pattern.name, op.name
            )
        elif bindings.get(pattern, op) is not op:
            self.fail(bindings, "the pattern uses one {} twice, but the program has two", op.name)
        elif self.attributes(pattern, op, bindings := {**bindings, pattern: op}):
            yield from self.operands(list(zip(pattern.operands, op.operands)), op, bindings)
            if op.definition.has(Commutative):
                swapped = list(zip(pattern.operands, op.operands[::-1]))
                yield from self.operands(swapped, op, bindings)

    def attributes(self, pattern: Operation, op: Operation, bindings: Bindings) -> bool:
        """Do they agree? This binds the placeholders among them."""
        specs = {spec.name: spec for spec in op.definition.attributes}
        names = specs if op.definition.known else pattern.attributes.keys() - {OPEN}
        for name in names:
            wanted: Any = pattern.attributes.get(name)
            spec = specs.get(name)
            found = op.params[spec.parameter] if spec else op.attributes.get(name)
            if wanted is ... or name == "place":
                continue
            if isinstance(wanted, Placeholder):
                wanted = bindings.setdefault(wanted.key, found)
            elif spec and wanted is not None:
                wanted = spec.kind.convert(wanted)
            if wanted != found:
                shown = map(format_attribute, (found, wanted))  # type: ignore[arg-type]
                self.fail(bindings, "{} has {}:{}, not {}", op.name, name, *shown)
                return False
        return True

    def operands(
        self, pairs: list[tuple[Any, Any]], user: Operation, bindings: Bindings
    ) -> Iterator[Bindings]:
        if not pairs:
            yield bindings
            return
        for extended in self.value(*pairs[0], user, bindings):
            yield from self.operands(pairs[1:], user, extended)

    def value(
        self, pattern: Value | None, value: Value | None, user: Operation, bindings: Bindings
    ) -> Iterator[Bindings]:
        if isinstance(pattern, Placeholder):
            yield from self.placeholder(pattern, value, user, bindings)
        elif isinstance(pattern, patterns.Anything) or (pattern is None and value is None):
            yield bindings
        elif isinstance(pattern, patterns.Alternatives):
            for choice in pattern.choices:
                yield from self.value(choice, value, user, bindings)
        elif pattern is None or value is None:
            template = "an operand of {} is absent in only one of the pattern and the program"
            self.fail(bindings, template, user.name)
        elif isinstance(pattern, patterns.Literal):
            if _is_literal(value, pattern.literal, user):
                yield bindings
            else:
                template = "{} is not the constant {}, or may broadcast"
                self.fail(bindings, template, value, pattern.literal)
        elif isinstance(pattern, patterns.Each):
            yield from self.each(pattern, value, bindings)
        elif (wanted := basis().element_source(pattern)) is not None:
            yield from self.element(*wanted, value, bindings)
        elif pattern.op and value.op and pattern.index == value.index:
            yield from self.op(pattern.op, value.op, bindings)
        else:
            self.fail(
                bindings, "{} is not that result of {}", value, pattern.op and pattern.op.name
            )

    def placeholder(
        self, pattern: Placeholder, value: Value | None, user: Operation, bindings: Bindings
    ) -> Iterator[Bindings]:
        key = pattern.key
        if bindings.get(key, value) is not value:
            self.fail(bindings, "'{}' would be both {} and {}", key, bindings[key], value)
        elif pattern.inner is None:
            yield {**bindings, key: value}
        else:
            yield from self.value(pattern.inner, value, user, {**bindings, key: value})

    def element(
        self, vec: Value, position: int, value: Value, bindings: Bindings
    ) -> Iterator[Bindings]:
        source = basis().element_source(value)
        if source is None or value.op is None or source[1] != position:
            self.fail(bindings, "{} is not element {} of a vec", value, position)
        else:
            yield from self.value(vec, source[0], value.op, {**bindings, (vec, position): value.op})

    def each(self, pattern: patterns.Each, vec: Value, bindings: Bindings) -> Iterator[Bindings]:
        """Each element takes its first match, so that a long vec costs no search."""
        elements = basis().packed(vec)
        if elements is None or vec.op is None:
            self.fail(bindings, "{} is not combined from its elements", vec)
            return
        lists: dict[str, list[Any]] = {key: [] for key in pattern.keys}
        matched: Bindings = {pattern: vec.op}
        for position, element in enumerate(elements):
            found = next(self.value(pattern.element, element, vec.op, bindings), None)
            if found is None:
                return
            for key in pattern.keys:
                lists[key].append(found.pop(key, None))
            new_ops = [key for key in found if key not in bindings and not isinstance(key, str)]
            matched |= {(key, position): found.pop(key) for key in new_ops}
            bindings = found
        yield bindings | matched | lists


def _candidates(pattern: Value | None, bindings: Bindings) -> list[Value] | None:
    """The values that a part of the pattern may match; None if nothing beneath it is bound."""
    if isinstance(pattern, Placeholder) and isinstance(bindings.get(pattern.key), Value):
        return [bindings[pattern.key]]
    if pattern is None:
        return None
    if pattern.op in bindings:
        return list(bindings[pattern.op].results[pattern.index : pattern.index + 1])
    below = (_candidates(child, bindings) for child in patterns.children(pattern))
    bound = [values for values in below if values is not None]
    if not bound:
        return None
    if isinstance(pattern, Placeholder | patterns.Alternatives):
        return [value for values in bound for value in values]
    users = (user for value in min(bound, key=_use_count) for user in value.uses)
    is_plain = pattern.op and basis().element_source(pattern) is None
    wanted = pattern.op.definition if pattern.op and is_plain else None
    return [
        result for user in users if wanted in (None, user.definition) for result in user.results
    ]


def _use_count(values: Sequence[Value]) -> int:
    return sum(len(value.uses) for value in values)


def _is_literal(value: Value, literal: Any, user: Operation) -> bool:
    """A number has no shape, so it matches only a constant that cannot change the result's."""
    if isinstance(literal, Sequence):
        data = constant(value)
        return data is not None and data.ravel().tolist() == list(literal)
    if not isinstance(value.type, TensorType) or (number := basis().splat(value)) is None:
        return False
    peers = [user.operands[index] for group in user.definition.like[:1] for index in group]
    others = (peer for peer in peers if peer is not None and peer is not value)
    harmless = value not in peers or any(absorbs(other, value) for other in others)
    rounded = value.dtype.numpy.type(literal) if value.type.differentiable else literal
    return harmless and bool(number == rounded)
