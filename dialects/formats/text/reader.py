"""From a dump's syntax to a verified program: names become values, and types are checked."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import attrs
from lark import Token

from irtool.dialects.formats.text.dumps import Dump
from irtool.dialects.paddle.signatures import check_unknown_ops
from irtool.dialects.paddle.upgrades import identify, upgrade_signatures
from irtool.ir.core.diagnostics import IRError, Location, note
from irtool.ir.core.graph import Block, Operation, Value
from irtool.ir.core.limits import MAX_NESTING
from irtool.ir.core.program import KEYWORD_PREFIX, Program, collector_paused, location_of
from irtool.ir.core.retyping import infer_types
from irtool.ir.core.types import NULL, UNTYPED, Type
from irtool.ir.text.parser import BlockSyntax, OpSyntax, Parser

_NAME = re.compile(r'\s*=\s*"?((?<=")[^"]*|[\w.]+)')
_OLD_SPELLINGS = ("builtin.tensor<", "pd_op.tensor<", '= "pd.')  # of Paddle 3.0 and before
UNDEFINED_HINT = (
    "no op above defines it in this scope; if this is a fragment, irtool needs the whole program"
)
_LOOP_WORDS = re.compile(r"\b(?:cond|inputs)\s*=")


class GlobalTypesError(IRError):
    """Paddle prints one rank's ops with the shapes of the whole tensors, which need not fit."""


def read_dump(dump: Dump, before_typing: Callable[[Program], None] | None = None) -> Program:
    """`before_typing` may change the program while it still has the types that the text gives."""
    with collector_paused():
        reader = _Reader(Parser(dump.location))
        block = reader.block(reader.parser.program(dump.text), depth=0)
        upgrade_signatures(block)
        program = Program(block, location=dump.location._replace(line=0))
        if before_typing:
            before_typing(program)
        try:
            infer_types(program)
        except IRError as error:
            if _has_local_ops_with_global_types(program):
                hint = "this is one rank's program with global types; --partitioned reads those"
                first = attrs.evolve(error.diagnostics[0], hint=hint)
                raise GlobalTypesError.of([first]) from error
            raise
        check_unknown_ops(block, outdated=any(old in dump.text for old in _OLD_SPELLINGS))
    return program


def _has_local_ops_with_global_types(program: Program) -> bool:
    collectives = (op for op in program.walk() if "ring_id" in op.attributes)
    return any(v.type.plain is not v.type for op in collectives for v in op.results)


class Scope:
    """The values that names stand for at one point of a text."""

    def __init__(self, parser: Parser) -> None:
        self.parser = parser
        self.values: dict[str, Value] = {}
        self.get = self.values.get

    @contextmanager
    def nested(self) -> Iterator[None]:
        outer = len(self.values)
        yield
        while len(self.values) > outer:
            self.values.popitem()

    def define(self, name: str, value: Value, token: Token) -> None:
        if name in self.values or name[0] != "%":
            location = self.parser.location(token, max(token.find(name), 0))
            if name[0] != "%":
                message = f"syntax error: the name of a value starts with %, unlike '{name}'"
                raise IRError(message, location)
            first = note("it is first defined here", location_of(self.values[name]))
            raise IRError(f"{name} is defined twice", location, notes=[first])
        value.name = name
        self.values[name] = value

    def define_argument(self, name: Token, argument: Value, depth: int) -> None:
        if depth == 0 and not name.startswith(KEYWORD_PREFIX):
            message = f"a program's arguments are named {KEYWORD_PREFIX}NAME"
            raise IRError(message, self.parser.location(name))
        self.define(str(name), argument, name)


class _Reader:
    def __init__(self, parser: Parser) -> None:
        self.parser = parser
        self.scope = Scope(parser)

    def block(self, syntax: BlockSyntax, depth: int) -> Block:
        block = Block()
        with self.scope.nested():
            for name, attributes in syntax.arguments:
                argument = block.add_argument(UNTYPED, self.parser.attributes(attributes))
                self.scope.define_argument(name, argument, depth)
            for op in syntax.ops:
                block.insert(self.op(op, depth))
        return block

    def op(self, syntax: OpSyntax, depth: int) -> Operation:
        head, location = syntax.head, self.parser.location(syntax.head)
        results, _, rest = head.partition(")")
        names = results[1:].replace(",", " ").split()
        match = _NAME.match(rest)
        assert match is not None
        operand_types = result_types = None
        if syntax.types:
            operand_types, result_types = self.parser.types(syntax.types)
        operands = self.operands(syntax.operands, operand_types)
        if result_types is not None and len(result_types) != len(names):
            raise IRError(
                f"{len(names)} results are named, but there are {len(result_types)} result types",
                location,
            )
        if syntax.regions and depth >= MAX_NESTING:
            raise IRError(f"regions nest more than {MAX_NESTING} deep", location)
        definition, attributes = identify(match[1], self.parser.attributes(syntax.attributes))
        regions = (
            [self.block(region, depth + 1) for region in syntax.regions] if syntax.regions else ()
        )
        types = result_types or [UNTYPED] * len(names)
        op = Operation(definition, operands, attributes, types, regions, location)
        for name, result in zip(names, op.results):
            if result_types:
                result.printed = result.type
            self.scope.define(name, result, head)
        return op

    def operands(self, token: Token, types: Sequence[Type] | None) -> list[Value | None]:
        text = token.rstrip()[1:-1]
        if token.type == "LOOP_OPERANDS":
            text = _LOOP_WORDS.sub("", text).rstrip().removesuffix(",")
        names = [name.strip() for name in text.split(",")] if text.strip() else []
        if types is not None and len(types) != len(names):
            message = f"there are {len(names)} operands, but {len(types)} operand types"
            raise IRError(message, self.parser.location(token))
        operands: list[Value | None] = []
        for index, name in enumerate(names):
            value = self.scope.get(name)
            if value is None and "".join(name.split()) != "<<NULLVALUE>>":
                message = f"undefined value {name or 'in an empty operand'}"
                raise IRError(message, self.place(token, name), UNDEFINED_HINT)
            if types is not None and types[index] is not (NULL if value is None else value.printed):
                self.adopt(value, types[index], token, name)
            operands.append(None if value is None or value.type is NULL else value)
        return operands

    def adopt(self, value: Value | None, type: Type, token: Token, name: str) -> None:
        """Block arguments and the results of a loop are typed by their first use."""
        if value is None or value.printed is not None:
            defined = [] if value is None else [note(f"{name} is defined here", location_of(value))]
            actual = NULL if value is None else value.printed
            message = f"type mismatch: {name} is used as {type}, but is {actual}"
            raise IRError(message, self.place(token, name), notes=defined)
        value.printed = type
        if name.startswith(KEYWORD_PREFIX):
            value.type = type

    def place(self, token: Token, name: str) -> Location:
        match = re.search(re.escape(name) + r"(?![\w.])", token)
        return self.parser.location(token, match.start() if match else 0)
