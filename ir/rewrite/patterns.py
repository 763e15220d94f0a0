"""Patterns: expressions that are traced on placeholders, and then matched against ops."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from irtool.ir.analysis.same_shape import absorbs
from irtool.ir.core.attributes import format_attribute
from irtool.ir.core.basis import basis
from irtool.ir.core.builder import Builder, split_call
from irtool.ir.core.graph import Block, Operation, Value
from irtool.ir.core.opdef import Function, OpDef
from irtool.ir.core.signature import Form, parameters
from irtool.ir.core.traits import Commutative
from irtool.ir.core.types import UNTYPED, TensorType
from irtool.ir.ops.constants import constant

Bindings = dict[Any, Any]
"""From the name of a placeholder to what it matched, and from each op of the pattern to the program's."""


class _Literal(Value):
    """A number or a list of integers in a pattern. It matches a constant."""

    __slots__ = ("literal",)

    def __init__(self, literal: Any) -> None:
        super().__init__(UNTYPED)
        self.literal = literal


class _Tracer(Builder):
    def call(
        self,
        definition: OpDef,
        arguments: Sequence[Any],
        keywords: Mapping[str, Any],
        wanted: object = None,
    ) -> Operation:
        given, attributes = split_call(definition, arguments, keywords)
        operands = [
            v
            if v is None or isinstance(v, Value)
            else basis().pack(v)
            if definition.operand(i).form is Form.VEC
            else _Literal(v)
            for i, v in enumerate(given)
        ]
        return self.insert(
            Operation(definition, operands, attributes, [UNTYPED] * len(definition.results or "1"))
        )


class Pattern:
    """The parameters of `expression` are its placeholders. One may stand for an operand or for an attribute."""

    def __init__(self, expression: Function) -> None:
        self.names = parameters(expression).positional
        placeholders = [Value(UNTYPED) for _ in self.names]
        for placeholder, name in zip(placeholders, self.names):
            placeholder.name = name
        with _Tracer(Block()):
            result = expression(*placeholders)
        if not isinstance(result, Value) or result.op is None:
            raise TypeError("a pattern must apply at least one op")
        self.root = result.op
        operands = [value for value in self.root.operands if value is not None]
        self._producers = {value.op.definition for value in operands if value.op}
        self._has_number = any(
            isinstance(v, _Literal) and not isinstance(v.literal, Sequence) for v in operands
        )

    def could_match(self, op: Operation) -> bool:
        """A quick look at the operands, which rules out most ops."""
        if self._producers:
            return self._producers <= {
                value.op.definition for value in op.operands if value is not None and value.op
            }
        return not self._has_number or any(
            v is not None and basis().splat(v) is not None for v in op.operands
        )

    def matches(
        self, op: Operation, reasons: list[tuple[int, str]] | None = None
    ) -> Iterator[Bindings]:
        """Each way in which it matches. `reasons` collects why attempts failed, with how far each had got."""
        return _Matcher(reasons).op(self.root, op, {})


class _Matcher:
    def __init__(self, reasons: list[tuple[int, str]] | None) -> None:
        self.reasons = reasons

    def fail(self, bindings: Bindings, template: str, *parts: object) -> None:
        if self.reasons is not None:
            self.reasons.append((len(bindings), template.format(*parts)))

    def op(self, pattern: Operation, op: Operation, bindings: Bindings) -> Iterator[Bindings]:
        if pattern.definition is not op.definition or len(pattern.operands) != len(op.operands):
            return self.fail(
                bindings, "the pattern has {} where the program has {}", pattern.name, op.name
            )
        if bindings.get(pattern, op) is not op:
            return self.fail(
                bindings, "the pattern uses one {} twice, but the program has two", op.name
            )
        bindings = {**bindings, pattern: op}
        for spec in op.definition.attributes:
            wanted: Any = pattern.attributes.get(spec.name)
            found = op.params[spec.parameter]
            if isinstance(wanted, Value):
                wanted = bindings.setdefault(wanted.name, found)
            elif wanted is not None:
                wanted = spec.kind.convert(wanted)
            if wanted != found and spec.name != "place":
                return self.fail(
                    bindings,
                    "{} has {}:{}, not {}",
                    op.name,
                    spec.name,
                    format_attribute(found),
                    format_attribute(wanted),
                )
        for operands in (
            (op.operands, op.operands[::-1]) if op.definition.has(Commutative) else (op.operands,)
        ):
            yield from self.operands(list(zip(pattern.operands, operands)), op, bindings)
        return None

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
        if pattern is not None and pattern.name is not None:
            if bindings.get(pattern.name, value) is value:
                yield {**bindings, pattern.name: value}
            else:
                self.fail(
                    bindings,
                    "'{}' would be both {} and {}",
                    pattern.name,
                    bindings[pattern.name],
                    value,
                )
        elif pattern is None or value is None:
            if pattern is value:
                yield bindings
            else:
                self.fail(
                    bindings,
                    "an operand of {} is absent in only one of the pattern and the program",
                    user.name,
                )
        elif isinstance(pattern, _Literal):
            if _is_literal(value, pattern.literal, user):
                yield bindings
            else:
                self.fail(
                    bindings, "{} is not the constant {}, or may broadcast", value, pattern.literal
                )
        elif pattern.op and value.op and pattern.index == value.index:
            yield from self.op(pattern.op, value.op, bindings)
        else:
            self.fail(
                bindings, "{} is not that result of {}", value, pattern.op and pattern.op.name
            )


def _is_literal(value: Value, literal: Any, user: Operation) -> bool:
    """A number in a pattern has no shape, so it matches only a constant that cannot change the result's."""
    if isinstance(literal, Sequence):
        data = constant(value)
        return data is not None and data.ravel().tolist() == list(literal)
    if not isinstance(value.type, TensorType) or (number := basis().splat(value)) is None:
        return False
    peers = [user.operands[index] for group in user.definition.like[:1] for index in group]
    harmless = value not in peers or any(
        v is not None and v is not value and absorbs(v, value) for v in peers
    )
    rounded = value.dtype.numpy.type(literal) if value.type.differentiable else literal
    return harmless and bool(number == rounded)
