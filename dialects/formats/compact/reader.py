"""From the compact syntax to a verified program.

Each call goes to the builder, and is typed at once, since a literal takes its dtype from the
operands beside it. Then the whole program is verified, as one in Paddle's text is.
"""

from collections.abc import Sequence
from typing import Any

from lark import Token

from irtool.dialects.formats.compact import defaults, spelling
from irtool.dialects.formats.compact.constants import Constants, default_operand, fill_flags
from irtool.dialects.formats.text.dumps import Dump
from irtool.dialects.formats.text.reader import UNDEFINED_HINT, Scope
from irtool.dialects.paddle.signatures import check_unknown_ops, paddle_signature
from irtool.ir.core.attributes import BOOKKEEPING
from irtool.ir.core.builder import Builder
from irtool.ir.core.diagnostics import nearest, plural
from irtool.ir.core.graph import Block, Operation, Value
from irtool.ir.core.limits import MAX_NESTING
from irtool.ir.core.opdef import OpDef, current_builder
from irtool.ir.core.program import STOP_GRADIENT, Program, collector_paused
from irtool.ir.core.retyping import infer_types, retype
from irtool.ir.core.signature import REQUIRED, Form
from irtool.ir.core.traits import GradientOf, Loop
from irtool.ir.core.types import NULL, UNTYPED, Type, join
from irtool.ir.ops.registry import lookup, registry
from irtool.ir.text.compact import Body, Call, CompactParser, Expression, ListOf, Statement

_DIALECTS = ("pd_op", "cf", "builtin")  # where a name with no dialect is looked for


def read_compact(dump: Dump) -> Program:
    with collector_paused():
        reader = _Reader(CompactParser(dump.location))
        program = Program(location=dump.location._replace(line=0))
        reader.block(reader.parser.body(dump.text), program.block, depth=0)
        infer_types(program)
        check_unknown_ops(program.block)
    return program


class _Reader:
    def __init__(self, parser: CompactParser) -> None:
        self.parser = parser
        self.scope = Scope(parser)
        self.constants = Constants(parser)
        self.outputs = 0

    def block(self, body: Body, block: Block, depth: int) -> None:
        loop = block.parent if block.parent and block.parent.definition.has(Loop) else None
        initial = iter(loop.operands[1:] if loop else ())
        with self.scope.nested():
            for name, attributes, written in body.arguments:
                first = next(initial, None)
                types = self.parser.types(written)[1] if written else ()
                if written and len(types) != 1:
                    raise self.parser.error("an argument has one type", written)
                implied = UNTYPED if first is None else first.type
                type = types[0] if types else implied
                given = self.parser.attributes(attributes)
                for key in given.keys() - BOOKKEEPING:
                    message = f"an argument has no attribute '{key}'"
                    raise self.parser.error(message, name, nearest(key, [STOP_GRADIENT]))
                flags = given if attributes else defaults.argument_attributes(type)
                self.scope.define_argument(name, block.add_argument(type, flags), depth)
            for statement in body.statements:
                start = statement.results[0] if statement.results else statement.call
                with Builder(block, location=self.parser.start(start)):
                    op = self.op(statement, depth)
                for name, result in zip(statement.results, op.results):
                    if name.type == "VALUE":
                        self.scope.define(str(name), result, name)

    def op(self, statement: Statement, depth: int, nesting: int = 0) -> Operation:
        call, builder = statement.call, current_builder()
        if statement.regions and depth >= MAX_NESTING:
            raise self.parser.error(f"regions nest more than {MAX_NESTING} deep", call)
        definition = self.definition(call.name)
        written = self.parser.attributes(call.attributes)
        is_printed = nesting == 0 and spelling.are_numbered(statement.results)
        operands = self.operands(definition, call, nesting, is_printed)
        for name in list(definition.operand_index)[len(call.operands) :]:
            if name in written and all(spec.name != name for spec in definition.attributes):
                message = f"{definition.name}: '{name}' is an operand, and not an attribute"
                raise self.parser.error(
                    message, call, f"the operands are {_operand_names(definition)}"
                )
        is_paddles = call.name.startswith('"')
        if not is_paddles and (wrong := spelling.misspelt(definition, written, is_printed)):
            hint = nearest(wrong, spelling.attribute_names(definition) or ())
            if wrong in definition.operand_index:
                hint = f"it is one of the operands, {_operand_names(definition)}"
            raise self.parser.error(f"{definition.name} has no attribute '{wrong}'", call, hint)
        types = self.result_types(definition, statement, operands, nested=nesting > 0)
        attributes = defaults.default_attributes(definition, types, self.outputs) | dict(written)
        self.outputs += definition.output_name is not None
        regions = [Block() for _ in statement.regions]
        op = builder.create(definition, operands, attributes, types=types, regions=regions)
        for body, region in zip(statement.regions, regions):
            self.block(body, region, depth + 1)
        for result in op.results:
            result.printed = None if result.type is UNTYPED else result.type
        retype(op)
        if not statement.types and any(result.type is UNTYPED for result in op.results):
            hint = "write them after the call, as in `: tensor<2x3xf32>`"
            raise op.error("the types of its results cannot be inferred", hint)
        fill_flags(op)
        return op

    def definition(self, token: Token) -> OpDef:
        name = token.strip('"')
        if "." in name or token.startswith('"'):
            return lookup(name)
        for dialect in _DIALECTS:
            if f"{dialect}.{name}" in registry:
                return lookup(f"{dialect}.{name}")
        if paddle_signature(f"pd_op.{name}"):
            return lookup(f"pd_op.{name}")
        known = (full.removeprefix("pd_op.") for full in [*registry.index, *registry.defined])
        raise self.parser.error(f"there is no op '{name}'", token, nearest(name, known))

    def result_types(
        self, definition: OpDef, statement: Statement, operands: list[Value | None], nested: bool
    ) -> list[Type]:
        """As written. UNTYPED stands for a type that is left to inference."""
        names = statement.results
        if definition.results is not None:
            count = len(definition.results)
        else:
            count = 1 if nested else len(names)
        if len(names) > count or (nested and count == 0):
            message = f"{definition.name}: has {plural(count, 'result')}"
            raise self.parser.error(f"{message}, not {len(names) or 1}", statement.call)
        if statement.types:
            operand_types, types = self.parser.types(statement.types)
            if operand_types is not None:
                self.check_operand_types(operands, operand_types, statement.types)
            if len(types) != count:
                message = f"there are {count} results, but {len(types)} result types"
                raise self.parser.error(message, statement.types)
            return list(types)
        absent = {index for index, name in enumerate(names) if name.type == "NONE"}
        if absent and not definition.has(GradientOf):
            hint = "only a gradient op may leave out a result; give this one a name"
            raise self.parser.error(
                f"{definition.name} computes all its results", names[min(absent)], hint
            )
        return [NULL if index in absent else UNTYPED for index in range(count)]

    def check_operand_types(
        self, operands: Sequence[Value | None], types: Sequence[Type], token: Token
    ) -> None:
        """A line in Paddle's syntax repeats them. Their sizes may be stale after an edit above."""
        if len(types) != len(operands):
            message = f"there are {len(operands)} operands, but {len(types)} operand types"
            raise self.parser.error(message, token)
        for value, type in zip(operands, types):
            if value is not None and value.type is UNTYPED:
                value.type = type
            actual = NULL if value is None else value.printed or value.type
            if join(actual.plain, type.plain) is None:
                raise self.parser.error(
                    f"type mismatch: {value} is used as {type}, but is {actual}", token
                )

    def operands(
        self, definition: OpDef, call: Call, nesting: int, is_printed: bool
    ) -> list[Value | None]:
        given = [self.evaluate(expression, nesting + 1) for expression in call.operands]
        siblings = [
            item
            for index, item in enumerate(given)
            if isinstance(item, Value) and definition.operand(index).form is Form.TENSOR
        ]
        self.constants.is_printed = is_printed
        operands = [
            self.constants.materialize(item, definition.operand(index).form, siblings)
            for index, item in enumerate(given)
        ]
        for operand in definition.operands[len(given) : -1 if definition.variadic else None]:
            if operand.default is REQUIRED and not operand.optional:
                hint = f"the operands are {_operand_names(definition)}"
                raise self.parser.error(
                    f"{definition.name} needs the operand '{operand.name}'", call, hint
                )
            operands.append(default_operand(operand.default, operand.form, siblings))
        return operands

    def evaluate(self, expression: Expression, nesting: int) -> Any:
        """Build the calls, from left to right. Literals stay as they are, inside their lists."""
        if nesting > MAX_NESTING:
            raise self.parser.error(
                f"calls and lists nest more than {MAX_NESTING} deep", expression
            )
        if isinstance(expression, ListOf):
            items = [self.evaluate(item, nesting + 1) for item in expression.items]
            return ListOf(expression.bracket, items)
        if isinstance(expression, Call):
            with Builder.here(self.parser.start(expression)):
                return self.op(Statement([], expression, None, []), 0, nesting).result
        if expression.type == "LITERAL":
            return expression
        if expression.type == "NONE":
            return None
        value = self.scope.get(expression)
        if value is None:
            raise self.parser.error(f"undefined value {expression}", expression, UNDEFINED_HINT)
        return None if value.type is NULL else value


def _operand_names(definition: OpDef) -> str:
    return f"({', '.join(definition.operand_index)})"
