"""From text in the compact syntax to a syntax tree, by the grammar in compact.lark."""

from __future__ import annotations

from functools import cache
from typing import Any, ClassVar, NamedTuple, TypeAlias, cast

from lark import Lark, Token, Transformer, UnexpectedInput

from irtool.ir.core.diagnostics import IRError, Location
from irtool.ir.text.parser import Parser
from irtool.ir.text.tables import build_parser


class Call(NamedTuple):
    name: Token
    operands: list[Expression]
    attributes: Token | None


class ListOf(NamedTuple):
    bracket: Token
    items: list[Expression]


Expression: TypeAlias = Token | Call | ListOf
"""A token is a VALUE, a LITERAL or NONE."""


class ArgumentSyntax(NamedTuple):
    name: Token
    attributes: Token | None
    type: Token | None


class Body(NamedTuple):
    arguments: list[ArgumentSyntax]
    statements: list[Statement]


class Statement(NamedTuple):
    results: list[Token]
    call: Call
    types: Token | None
    regions: list[Body]


class _Build(Transformer[Token, Any]):
    """Makes each node as the parser reduces it, so that nothing recurses."""

    program = region = staticmethod(lambda parts: parts[0])
    arguments = results = regions = operands = staticmethod(lambda parts: parts)
    keywords = staticmethod(lambda parts: parts[1:])
    argument = staticmethod(lambda parts: ArgumentSyntax(*parts))
    call = staticmethod(lambda parts: Call(*parts))
    block = staticmethod(lambda parts: Body(parts[0] or [], parts[1:]))
    statement = staticmethod(lambda parts: Statement(parts[0] or [], *parts[1:]))
    list = staticmethod(lambda parts: ListOf(parts[0], parts[1:]))


@cache
def _lark() -> Lark:
    return build_parser("compact", ["program"], _Build())


class CompactParser(Parser):
    expected: ClassVar[dict[str, str]] = {
        "VALUE": "a value such as %x",
        "LITERAL": "a constant",
        "NAME": "an op, as in relu(%x)",
        "EQUAL": "'='",
        **Parser.expected,
        "ATTRIBUTES": "attributes, as in {axis:1}",
    }

    def body(self, text: str) -> Body:
        try:
            found = cast(Body, _lark().parse(text))
        except UnexpectedInput as error:
            raise self.syntax_error(error, Token("COMPACT", text, line=1, column=1)) from None
        return found

    def start(self, where: Expression) -> Location:
        return self.location(where if isinstance(where, Token) else where[0])

    def error(self, message: str, where: Expression, hint: str | None = None) -> IRError:
        return IRError(message, self.start(where), hint)
