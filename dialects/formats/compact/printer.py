"""Printing a program in the compact syntax.

Whatever the reader would fill in is left out: default attributes, inferred types, propagated
`stop_gradient` flags, and the ops behind constants and vecs. So is bookkeeping.
"""

import itertools
import re
from collections.abc import Mapping, Sequence

from irtool.dialects.formats.compact import defaults, spelling
from irtool.dialects.formats.compact.literals import Literals, stops_a_result
from irtool.dialects.formats.compact.sizes import size_comment
from irtool.dialects.formats.saved.weights import CHECKSUM, is_stored
from irtool.ir.core.attributes import BOOKKEEPING, Attribute, format_attribute
from irtool.ir.core.diagnostics import IRError
from irtool.ir.core.graph import Argument, Block, Operation, Value
from irtool.ir.core.printer import has_own_name, kept_names, value_names
from irtool.ir.core.program import STOP_GRADIENT, Program, stop_flag
from irtool.ir.core.regions import joined, links
from irtool.ir.core.signature import REQUIRED
from irtool.ir.core.traits import ControlFlow, GradientOf, Loop
from irtool.ir.core.types import NULL, UNTYPED, Type
from irtool.ir.ops.tables import CONTEXT_TYPE_RULES

_INDENT = "    "
_PLAIN_NAME = re.compile(r"[A-Za-z_]\w*(?:\.[\w.]+)")
_VALUE_NAME = re.compile(r"%[\w.@]+")


def print_compact(program: Program) -> str:
    """`%N` in the text is the value that `%N` means to the next pass."""
    names = kept_names(program.block) if program.renumbered else _file_names(program)
    return "".join(line + "\n" for line, _ in compact_lines(program, names)) or "{\n}\n"


def compact_lines(
    program: Program, names: Mapping[Value, str]
) -> list[tuple[str, Operation | None]]:
    """Each line of the text, with the op that it opens."""
    printer = _Printer(program, names)
    if program.block.arguments:
        printer.lines.append(("^kw:", None))
        for argument in program.block.arguments:
            printer.lines.append((_INDENT + printer.argument(argument), None))
    printer.ops(program.block, "")
    return printer.lines


class _Printer:
    def __init__(self, program: Program, names: Mapping[Value, str]) -> None:
        self.lines: list[tuple[str, Operation | None]] = []
        self.literals = Literals(program)
        self.names = names
        self.flags: dict[Value, bool | None] = {}  # as the reader will have them
        self.retyped: set[Value] = set()  # the reader may infer another type for these
        self.outputs = 0
        self.any_stopped = any(map(stops_a_result, program.walk()))

    def ops(self, block: Block, indent: str) -> None:
        for op in block:
            if op in self.literals:
                self.flags[op.result] = self.default_flags(op)[0]
                continue
            typed = self.needs_types(op)
            line = indent + self.results(op) + self.call(op)
            if typed:
                line += " : " + ", ".join(result.type.text for result in op.results)
            self.lines.append((line + (" {" if op.regions else size_comment(op, self.names)), op))
            for region in op.regions:
                if region.arguments:
                    label = ", ".join(map(self.argument, region.arguments))
                    self.lines.append((f"{indent}{_INDENT}^{label}", None))
                self.ops(region, indent + _INDENT)
                closing = "}" if region is op.regions[-1] else "} else {"
                self.lines.append((indent + closing, None))

    def argument(self, argument: Argument) -> str:
        text = self.names[argument]
        flags = {key: value for key, value in argument.attributes.items() if key == STOP_GRADIENT}
        if argument.type.differentiable and flags != defaults.argument_attributes(argument.type):
            text += " " + _dictionary(flags)
        owner = argument.block.parent
        carried = owner is not None and owner.definition.has(Loop)
        placed = argument.type.plain is not argument.type
        if argument.type is not UNTYPED and (placed or not carried):
            text += f" : {argument.type}"
        return text

    def results(self, op: Operation) -> str:
        if op.definition.output_name and not any(r.uses or has_own_name(r) for r in op.results):
            return ""
        names = ["none" if r.type is NULL and not r.uses else self.names[r] for r in op.results]
        return ", ".join(names) + " = " if names else ""

    def call(self, op: Operation) -> str:
        definition = op.definition
        name = op.name if _PLAIN_NAME.fullmatch(op.name) else f'"{op.name}"'
        if definition.known and name.count(".") == 1:
            name = name.removeprefix("pd_op.")
        operands = self.literals.operands(op, self.names)
        while operands and op.operands[len(operands) - 1] is None and not definition.variadic:
            if definition.operand(len(operands) - 1).default not in (None, REQUIRED):
                break
            operands.pop()
        attributes = self.attributes(op) | self.written_flags(op)
        is_numbered = spelling.are_numbered(self.names.get(r, "none") for r in op.results)
        if spelling.misspelt(definition, attributes, is_numbered):
            name = f'"{op.name}"'  # as Paddle spells it, and so with Paddle's attributes
        text = f"{name}({', '.join(operands)})"
        return f"{text} {_dictionary(attributes)}" if attributes else text

    def attributes(self, op: Operation) -> dict[str, Attribute]:
        definition = op.definition
        implied = defaults.default_attributes(
            definition, [r.type for r in op.results], self.outputs
        )
        self.outputs += definition.output_name is not None
        kept = {
            name: value
            for name, value in op.attributes.items()
            if name not in BOOKKEEPING
            or (name in ("place", "shard", CHECKSUM) and name not in implied)
        }
        for spec in definition.attributes:
            value = op.params[spec.parameter]
            if spec.name not in implied or spec.name in BOOKKEEPING:
                continue
            if format_attribute(spec.kind.convert(implied[spec.name])) == format_attribute(value):
                kept.pop(spec.name, None)
            elif value is not None:
                kept.setdefault(spec.name, value)
        # This decides which inputs have a record in the weights file.
        if definition.input_name and is_stored(op.result) != (op.name == "builtin.parameter"):
            kept["persistable"] = (is_stored(op.result),)
        return kept

    def default_flags(self, op: Operation) -> Sequence[bool | None]:
        return defaults.default_flags(op, self.flags.get) or [None] * len(op.results)

    def written_flags(self, op: Operation) -> dict[str, Attribute]:
        actual, implied = [stop_flag(result) for result in op.results], self.default_flags(op)
        differs = any(
            result.type.differentiable and has is not gets and self.matters(result, has, gets)
            for result, has, gets in zip(op.results, actual, implied)
        )
        self.flags.update(zip(op.results, actual if differs else implied))
        return {STOP_GRADIENT: op.attributes.get(STOP_GRADIENT, ())} if differs else {}

    def matters(self, result: Value, actual: bool | None, implied: bool | None) -> bool:
        """An absent flag may be read as false, unless that turns a later true into a cut."""
        if actual is not None:
            return True
        if implied is not False or not self.any_stopped:
            return False
        return any(
            stops_a_result(user) or user.regions or user.definition.terminator
            for user in result.uses
        )

    def needs_types(self, op: Operation) -> bool:
        if not op.results:
            return False
        types = [result.type for result in op.results]
        inferred = _inferred(op)
        if inferred is None:
            return True
        reads_retyped = not self.retyped.isdisjoint(op.operands)
        if reads_retyped or list(inferred) != [type.plain for type in types]:
            self.retyped.update(op.results)
            return True
        placed = any(type.plain is not type for type in types)
        return placed or (NULL in types and not op.definition.has(GradientOf))


def _inferred(op: Operation) -> Sequence[Type | None] | None:
    """The types that the reader would find with none written."""
    definition = op.definition
    if definition.has(ControlFlow):
        found = [joined([*link.sources, *link.targets[1:]]) for link in links(op)]
        return [type and type.plain for type in found]
    if not definition.known or definition.input_name or definition in CONTEXT_TYPE_RULES:
        return None
    try:
        return definition.result_types(op.params, op.operands, op.wanted)
    except IRError:
        return None


def _dictionary(attributes: dict[str, Attribute]) -> str:
    entries = (f"{name}:{format_attribute(value)}" for name, value in sorted(attributes.items()))
    return "{" + ",".join(entries) + "}"


def _file_names(program: Program) -> dict[Value, str]:
    """The names in the program's file. A value with none gets a number that no other has."""
    values = value_names(program.block)
    names: dict[Value, str] = {value: values[value] for value in program.block.arguments}
    taken = set(names.values())
    for value in values:
        if value.name and value.name not in taken and _VALUE_NAME.fullmatch(value.name):
            names[value] = value.name
            taken.add(value.name)
    fresh = (name for number in itertools.count() if (name := f"%{number}") not in taken)
    return names | {value: next(fresh) for value in values if value not in names}
