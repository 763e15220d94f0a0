"""Printing a program as Paddle 3 does."""

import re
from collections.abc import Mapping, Sequence

from irtool.ir.core.attributes import Attribute, format_attribute
from irtool.ir.core.graph import Argument, Block, Operation, Value
from irtool.ir.core.traits import Loop, RegionBranch
from irtool.ir.core.types import NULL

_INDENT = "    "
_UNDEFINED = "<<UNDEFINED>>"
_OWN_NAME = re.compile(r"%(?!(?:arg_|stack_|inlet_|outlet_)?\d+\Z)[\w.@]+")
_HANDLES = {"cf.stack": "stack_", "cf.inlet": "inlet_", "cf.outlet": "outlet_"}


def print_block(block: Block) -> str:
    return "\n".join([line for line, _ in print_lines(block)]) + "\n"


def print_lines(block: Block) -> list[tuple[str, Operation | None]]:
    """Each line of the text, with the op that it opens."""
    printer = _Printer(value_names(block))
    printer.line("{")
    if block.arguments:
        printer.line(_INDENT + "^kw:")
        for argument in block.arguments:
            printer.line(2 * _INDENT + printer.argument(argument))
    printer.ops(block, _INDENT)
    printer.line("}")
    return printer.lines


def value_names(block: Block) -> dict[Value, str]:
    """Names in print order. Keyword arguments keep theirs."""
    names: dict[Value, str] = {argument: argument.name or "" for argument in block.arguments}
    counts = dict.fromkeys(["", "arg_", *_HANDLES.values()], 0)

    def visit(ops: Block) -> None:
        for op in ops:
            for result in op.results:
                prefix = "" if op.operands else _HANDLES.get(result.type.text, "")
                names[result] = f"%{prefix}{counts[prefix]}"
                counts[prefix] += 1
            for region in op.regions:
                for argument in region.arguments:
                    names[argument] = f"%arg_{counts['arg_']}"
                    counts["arg_"] += 1
                visit(region)

    visit(block)
    return names


def has_own_name(value: Value) -> bool:
    """Did someone name it, as `%hidden`, and not merely number it?"""
    return value.name is not None and _OWN_NAME.fullmatch(value.name) is not None


def kept_names(block: Block) -> dict[Value, str]:
    """As `value_names`, but a name that someone chose stays with the first value that has it."""
    names = value_names(block)
    taken = {names[argument] for argument in block.arguments}
    for value in names:
        if value.name and has_own_name(value) and value.name not in taken:
            names[value] = value.name
            taken.add(value.name)
    return names


class _Printer:
    def __init__(self, names: Mapping[Value, str]) -> None:
        self.names = names
        self.lines: list[tuple[str, Operation | None]] = []
        # By identity: ops share attributes and their mappings, which outlive the printer.
        self.printed: dict[int, str] = {}

    def line(self, text: str, op: Operation | None = None) -> None:
        self.lines.append((text, op))

    def values(self, values: Sequence[Value | None]) -> tuple[str, str]:
        """Their names and their types, each as a list."""
        if len(values) == 1 and (sole := values[0]) is not None:  # the usual case, and quicker
            return self.names.get(sole, _UNDEFINED), (sole.printed or sole.type).text
        names, types = [], []
        for value in values:
            if value is None:
                names.append("<<NULL VALUE>>")
                types.append(NULL.text)
            else:
                names.append(self.names.get(value, _UNDEFINED))
                types.append((value.printed or value.type).text)
        return ", ".join(names), ", ".join(types)

    def attributes(self, attributes: Mapping[str, Attribute]) -> str:
        text = self.printed.get(id(attributes))
        if text is None:
            entries = [f"{name}:{self.attribute(attributes[name])}" for name in sorted(attributes)]
            text = self.printed[id(attributes)] = "{" + ",".join(entries) + "}"
        return text

    def attribute(self, value: Attribute) -> str:
        text = self.printed.get(id(value))
        if text is None:
            text = self.printed[id(value)] = format_attribute(value)
        return text

    def argument(self, argument: Argument) -> str:
        return f"{self.names[argument]} {self.attributes(argument.attributes)}"

    def ops(self, block: Block, indent: str) -> None:
        for op in block:
            results, result_types = self.values(op.results)
            head = f'{indent}({results}) = "{op.definition.name}"'
            if op.regions and op.definition.has(Loop):
                cond, inputs = self.values(op.operands[:1])[0], self.values(op.operands[1:])[0]
                self.line(f"{head} (cond={cond}, inputs={inputs}) {{ ", op)
                self.region(op.regions[0], indent, with_label=True)
                self.line(indent + "}")
                continue
            operands, operand_types = self.values(op.operands)
            head += f" ({operands}) {self.attributes(op.attributes)}"
            if op.regions and op.definition.has(RegionBranch):
                self.line(f"{head} -> {result_types} {{", op)
                for region in op.regions:
                    self.region(region, indent)
                    self.line(indent + ("}" if region is op.regions[-1] else "} else {"))
                continue
            self.line(f"{head} : ({operand_types}) -> {result_types}", op)
            for region in op.regions:
                self.line(indent + "{")
                self.region(region, indent)
                self.line(indent + "}")

    def region(self, block: Block, indent: str, with_label: bool = False) -> None:
        if with_label or block.arguments:
            self.line(indent + "^" + ", ".join(map(self.argument, block.arguments)))
        self.ops(block, indent + _INDENT)
