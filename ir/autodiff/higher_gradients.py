"""Paddle's `X_double_grad` and `X_triple_grad` ops, for reading the programs that hold them.

irtool never builds one, since it differentiates the body of `X_grad`. So do these ops' bodies.
"""

from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any

import attrs

from irtool.ir.autodiff.reverse import pullback
from irtool.ir.autodiff.rules import build_op
from irtool.ir.autodiff.tables import VJP_RULES
from irtool.ir.core.basis import basis
from irtool.ir.core.graph import Value
from irtool.ir.core.opdef import OpDef
from irtool.ir.core.signature import Form, Operand, Role, named_function
from irtool.ir.core.traits import GradientOf
from irtool.ir.ops.expansion import Slots
from irtool.ir.ops.inference import InferredOpDef
from irtool.ir.ops.registry import register
from irtool.ir.ops.tables import BODIES


def double_gradient(
    definition: OpDef, signature: str, *, suffix: str = "_double_grad", without: str = ""
) -> OpDef:
    """Define `X_double_grad`, the gradient of `X_grad`, from Paddle's signature for it.

    In "x grad_out grad_x_grad -> x grad_out", `grad_out` is the cotangent that `X_grad` took,
    `grad_x` the gradient that it gave, and `grad_x_grad` the cotangent of that.
    """
    rule = next(rule for rule in VJP_RULES.get(definition, ()) if rule.op)
    grad = rule.op
    assert grad is not None
    names, wrt = (part.split() for part in signature.split("->"))
    factors = [definition.operands[index].name for index in rule.wrt]
    cotangent = f"{(definition.results or ())[0]}_grad"
    targets = [cotangent if name == "grad_out" else name for name in wrt]

    def body(wanted: Sequence[bool], **given: Any) -> tuple[Value | None, ...]:
        given = {
            name: basis().pack(value) if isinstance(value, list) else value
            for name, value in given.items()
        }
        seeds = [given[f"grad_{name}_grad"] for name in factors]
        given[cotangent] = given.get("grad_out")
        given = _complete(definition, grad, given, dict(zip(factors, seeds)))
        taken = tuple(seed is not None for seed in seeds)

        def first(operands: Slots) -> Slots:
            return build_op(grad, given | dict(zip(grad.operand_index, operands)), taken).results

        indices = grad.indices(" ".join(targets))
        operands = [given.get(name) for name in grad.operand_index]
        found = pullback(first, operands, list(compress(indices, wanted)), seeds)
        return _dense(found, operands, indices)

    known = {operand.name: operand for operand in (*definition.operands, *grad.operands)}
    operands = []
    for name in names:
        seed = Operand(name, _form_of_seed(name, known), optional=name != "grad_out")
        operand = known.get(name, seed)
        if not name.endswith("_grad"):  # Paddle's signature has it, but the rule may not read it
            operand = attrs.evolve(operand, role=Role.UNUSED)
        operands.append(operand)
    double = InferredOpDef(
        name=definition.name + suffix,
        doc=f"The gradient of `{grad.name}`.",
        traits=(GradientOf(grad),),
        operands=tuple(operands),
        attributes=tuple(spec for spec in grad.attributes if spec.parameter not in without.split()),
        results=tuple(f"{name}_grad" for name in wrt),
    )
    BODIES.add(double, named_function(body, names, ["wanted"]))
    return register(double)


def _subject(seed: str) -> str:
    """`grad_x_grad` has the type of `x`."""
    return seed.removeprefix("grad_").removesuffix("_grad")


def _form_of_seed(name: str, known: Mapping[str, Operand]) -> Form:
    """`grad_x_grad` is a vec if `x` is one."""
    operand = known.get(_subject(name))
    return operand.form if operand else Form.TENSOR


def _complete(
    definition: OpDef, grad: OpDef, given: dict[str, Any], seeds: dict[str, Any]
) -> dict[str, Any]:
    """Fill in the operands of `X_grad` that `X_double_grad` lacks. Only their shapes can matter."""
    result = (definition.results or ())[0]
    cotangent = f"{result}_grad"
    for name, seed in seeds.items():
        optional = definition.operands[definition.operand_index[name]].optional
        if name not in given and (seed is not None or not optional):
            candidates = (seed, given[cotangent], *seeds.values())
            given[name] = next(value for value in candidates if value is not None)
    if given.get(result) is None and (result in grad.operand_index or given[cotangent] is None):
        given[result] = build_op(definition, given).result
    if given[cotangent] is None:
        given[cotangent] = given[result]
        first = given.get("grad_x")
        if first is not None:  # an elementwise op: recover the cotangent from the gradient
            ones = basis().zeros_like(first) + 1
            slope = build_op(grad, given | {cotangent: ones}).result
            given[cotangent] = first / slope
    return given


def triple_gradient(double: OpDef, operands: str, wrt: str, *, shape_only: bool = False) -> OpDef:
    """Define `X_triple_grad`, the gradient of `X_double_grad` with respect to the operands `wrt`.

    It takes some `operands` of `X_double_grad`, and then a cotangent for each of its results.
    With `shape_only`, it reads only the shapes of those operands.
    """
    kept = [double.operands[index] for index in double.indices(operands)]
    if shape_only:
        kept = [attrs.evolve(operand, role=Role.SHAPE) for operand in kept]
    seeds = [f"{name}_grad" for name in double.results or ()]
    targets = double.indices(wrt)

    def body(wanted: Sequence[bool], **given: Any) -> tuple[Value | None, ...]:
        cotangents = [given[name] for name in seeds]
        taken = tuple(cotangent is not None for cotangent in cotangents)
        # Of an operand that is left out only the type can matter, so another one stands in.
        values = [
            given.get(name, given.get(_subject(name), cotangents[0]))
            for name in double.operand_index
        ]

        def second(operands: Slots) -> Slots:
            named = given | dict(zip(double.operand_index, operands))
            return build_op(double, named, taken).results

        asked = list(compress(targets, wanted)) if any(taken) else []
        found = pullback(second, values, asked, cotangents) if asked else {}
        return _dense(found, values, targets)

    triple = InferredOpDef(
        name=double.name.removesuffix("_double_grad") + "_triple_grad",
        doc=f"The gradient of `{double.name}`.",
        traits=(GradientOf(double),),
        operands=(*kept, *(Operand(name, optional=True) for name in seeds)),
        attributes=double.attributes,
        results=tuple(f"{name}_grad" for name in wrt.split()),
    )
    names = list(triple.operand_index)
    BODIES.add(triple, named_function(body, names, ["wanted"]))
    return register(triple)


def _dense(
    found: Mapping[int, Value | None], operands: Slots, indices: Sequence[int]
) -> tuple[Value | None, ...]:
    """The cotangents of some operands, with real zeros for those that are there and have none."""
    pairs = [(found.get(index), operands[index]) for index in indices]
    return tuple(basis().zeros_like(x) if g is None and x is not None else g for g, x in pairs)
