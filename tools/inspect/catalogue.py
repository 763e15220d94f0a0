"""Descriptions of the registered ops, for `irtool ops` and for the table in the docs."""

from irtool.ir.autodiff.tables import BACKWARD_HOOKS, VJP_RULES
from irtool.ir.core.attributes import format_attribute
from irtool.ir.core.opdef import OpDef
from irtool.ir.core.signature import REQUIRED, Form, Role
from irtool.ir.core.traits import Aliasing
from irtool.ir.ops.registry import registry
from irtool.ir.ops.tables import BODIES, LACKS
from irtool.passes.checks.sampling import forward_definition
from irtool.passes.transforms.decompose import body_of, is_core


def signature(definition: OpDef) -> str:
    operands = [operand.name + "?" * operand.optional for operand in definition.operands]
    results = "..." if definition.results is None else ", ".join(definition.results) or "()"
    names = ", ".join(spec.name for spec in definition.attributes)
    attributes = f" {{{names}}}" if names else ""
    return f"({', '.join(operands)}{'...' * definition.variadic}){attributes} -> {results}"


def kind(definition: OpDef) -> str:
    if body_of(definition):
        return "composite"
    return "primitive, core" if is_core(definition) else "primitive"


def generated(definition: OpDef) -> list[OpDef]:
    return [
        other
        for other in registry.values()
        if other is not definition and forward_definition(other) is definition
    ]


def summary(definition: OpDef) -> str:
    return " ".join(definition.doc.split())


def derivative(definition: OpDef) -> str:
    definition = definition.out_of_place
    lacks = LACKS.get(definition, {})
    if "derivative" in lacks:
        return f"none: {lacks['derivative']}"
    if named := [rule.op.name for rule in VJP_RULES.get(definition, ()) if rule.op]:
        return ", ".join(named)
    if definition in VJP_RULES or definition in BACKWARD_HOOKS:
        return "its own rule"
    return "through its body" if definition in BODIES else "none needed"


def description(definition: OpDef) -> str:
    lines = [f"{definition.name} {signature(definition)}"]
    if definition.doc:
        lines.append(f"  {summary(definition)}")
    lines.append("")
    aliasing = definition.trait(Aliasing)
    for index, operand in enumerate(definition.operands):
        traits = [operand.form.value if operand.form is not Form.ANY else "any type"]
        if operand.optional:
            traits.append("optional")
        if operand.role is not Role.DATA:
            traits.append(operand.role.value)
        if index in definition.mutated:
            traits.append("overwritten" if aliasing and aliasing.writes else "aliased")
        lines.append(f"  operand    {operand.name}: {', '.join(traits)}")
    for spec in definition.attributes:
        default = "" if spec.default in (REQUIRED, None) else f" = {format_attribute(spec.default)}"
        lines.append(f"  attribute  {spec.name}: {spec.kind.description}{default}")
    lines += [f"  kind       {kind(definition)}", f"  derivative {derivative(definition)}"]
    if others := generated(definition):
        lines.append(f"  also       {', '.join(other.name for other in others)}")
    return "\n".join(lines)


def markdown_table() -> str:
    rows = ["| op | signature | kind | also |", "|---|---|---|---|"]
    for name, definition in sorted(registry.items()):
        if definition.origin is None:
            also = " ".join(f"`{other.name.removeprefix(name)}`" for other in generated(definition))
            short = name.removeprefix("pd_op.")
            rows.append(f"| `{short}` | `{signature(definition)}` | {kind(definition)} | {also} |")
    return "\n".join(rows) + "\n"
