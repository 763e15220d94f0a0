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
    attributes = (
        " {" + ", ".join(spec.name for spec in definition.attributes) + "}"
        if definition.attributes
        else ""
    )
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
    definition = definition.functional or definition
    if "derivative" in LACKS.get(definition, {}):
        return f"none: {LACKS.get(definition, {})['derivative']}"
    named = [rule.op.name for rule in VJP_RULES.get(definition, ()) if rule.op]
    own = definition in VJP_RULES or definition in BACKWARD_HOOKS
    return ", ".join(named) or (
        "its own rule" if own else "through its body" if definition in BODIES else "none needed"
    )


def description(definition: OpDef) -> str:
    lines = [
        f"{definition.name} {signature(definition)}",
        *([f"  {summary(definition)}"] if definition.doc else []),
        "",
    ]
    aliasing = definition.trait(Aliasing)
    for index, operand in enumerate(definition.operands):
        traits = [operand.form.value if operand.form is not Form.ANY else "any type"]
        traits += ["optional"] * operand.optional + [operand.role.value] * (
            operand.role is not Role.DATA
        )
        traits += ["overwritten" if aliasing and aliasing.writes else "aliased"] * (
            index in definition.mutated
        )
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
