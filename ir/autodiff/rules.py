"""Declaring derivatives, and generating Paddle's `X_grad` and `X_double_grad` ops from them.

A rule names what it needs: operands, results and attributes of the op, and `out_grad` for the cotangent of `out`.
It returns a cotangent, or None for zero, for each operand in `wrt`.
"""

from collections.abc import Callable, Sequence
from typing import Any

import attrs

from irtool.ir.autodiff.reverse import Slots, pullback
from irtool.ir.core.basis import basis
from irtool.ir.core.diagnostics import require
from irtool.ir.core.graph import Operation, Value
from irtool.ir.core.opdef import Function, OpDef, VjpRule, current_builder
from irtool.ir.core.signature import (
    INJECTED,
    REQUIRED,
    Operand,
    Role,
    call,
    named_function,
    parameters,
    read_attributes,
    read_operands,
)
from irtool.ir.core.types import Type, compatible
from irtool.ir.ops import inference
from irtool.ir.ops.define import F
from irtool.ir.ops.registry import register


def vjp_rule(definition: OpDef, wrt: str) -> Callable[[F], F]:
    """Give an op a reverse rule that is built inline. A rule added later wins over an earlier one."""

    def attach(function: F) -> F:
        dense = not any(
            operand.optional and operand.name.endswith("_grad")
            for operand in read_operands(function)
        )
        _add_rule(
            definition,
            VjpRule(function, definition.indices(wrt), _takes(definition, function), dense=dense),
        )
        return function

    return attach


def gradient(definition: OpDef, wrt: str, *, without: str = "") -> Callable[[Function], OpDef]:
    """Give an op a reverse rule, and define the composite `X_grad` with the rule's signature and the rule as body.

    `X_grad` has the attributes of `X`, but for those in `without`, and any further ones that the rule declares.
    """
    return lambda function: _gradient_op(definition, wrt, function, without, body=function)


def gradient_kernel(
    definition: OpDef, wrt: str, *, without: str = ""
) -> Callable[[Function], OpDef]:
    """Define `X_grad` as a primitive, by its kernel. For a linear or bilinear `X`, its own derivative follows."""

    def define(function: Function) -> OpDef:
        grad = _gradient_op(definition, wrt, function, without, kernel=function)
        grad.shape_rule = _checking_shape_rule(definition, grad)
        if definition.linear or definition.bilinear:
            _add_rule(grad, _adjoint_rule(definition, grad))
        return grad

    return define


def derived_gradient(
    definition: OpDef, signature: str, *, shape_only: str = "", unused: str = ""
) -> OpDef:
    """Define `X_grad` for a composite by differentiating its body. `signature` is like "x y out_grad -> x y".

    The body recomputes what it needs, so results of `X` among the operands go unread.
    """
    names, wrt = (part.split() for part in signature.split("->"))
    results = definition.results or ()

    def body(wanted: Sequence[bool], **given: Any) -> tuple[Value | None, ...]:
        params = definition.bind(_attributes(definition, given))
        cotangents = [given.get(f"{name}_grad") for name in results]
        taken = tuple(cotangent is not None for cotangent in cotangents)
        operands = [given.get(operand.name) for operand in definition.operands]
        operands = [basis.pack(value) if isinstance(value, list) else value for value in operands]
        indices = definition.indices(" ".join(wrt))
        asked = [index for index, want in zip(indices, wanted) if want]
        found = pullback(
            lambda xs: inference.expand(definition, xs, params, taken), operands, asked, cotangents
        )
        return tuple(found.get(index) for index in indices)

    roles = dict.fromkeys([*results, *unused.split()], Role.UNUSED) | dict.fromkeys(
        shape_only.split(), Role.SHAPE
    )
    operands = tuple(
        Operand(name, role=roles.get(name, Role.DATA), optional=name in results) for name in names
    )
    function = named_function(body, names, ["wanted"], operands)
    return _gradient_op(definition, " ".join(wrt), function, "", derived=True, body=function)


def _takes(definition: OpDef, function: Function) -> frozenset[int] | None:
    names = (*parameters(function).positional, *parameters(function).keyword)
    if definition.results is None:
        return None
    return frozenset(i for i, result in enumerate(definition.results) if f"{result}_grad" in names)


def _add_rule(definition: OpDef, rule: VjpRule) -> None:
    if rule.takes is not None and not rule.takes:
        raise TypeError(
            f"a rule for {definition.name} must take a cotangent, such as '{(definition.results or 'o')[0]}_grad'"
        )
    definition.vjp_rules.append(rule)
    inference.forget()


def _gradient_op(
    definition: OpDef,
    wrt: str,
    function: Function,
    without: str,
    derived: bool = False,
    **facet: Any,
) -> OpDef:
    operands = []
    for operand in read_operands(function):
        if operand.name in definition.operand_index:
            forward = definition.operands[definition.operand_index[operand.name]]
            operand = attrs.evolve(
                operand, form=forward.form, optional=forward.optional or operand.optional
            )
        operands.append(operand)
    inherited = [spec for spec in definition.attributes if spec.parameter not in without.split()]
    own = read_attributes(function, INJECTED | {spec.parameter for spec in inherited})
    grad = OpDef(
        name=definition.name + "_grad",
        doc=f"The gradient of `{definition.name}`.",
        origin=definition,
        operands=tuple(operands),
        attributes=(*inherited, *own),
        results=tuple(f"{name}_grad" for name in wrt.split()),
        optional_results=True,
        widen=definition.widen,
        **facet,
    )
    grad.like = tuple(
        grad.indices(name) if name in grad.operand_index else () for name in wrt.split()
    )
    grad.dtypes = {
        tuple(grad.operand_index[name] for name in shared): allowed
        for group, allowed in definition.dtypes.items()
        if (
            shared := [n for i in group if (n := definition.operands[i].name) in grad.operand_index]
        )
    }
    _add_rule(
        definition,
        VjpRule(function, definition.indices(wrt), _takes(definition, function), grad, derived),
    )
    return register(grad)


def _attributes(definition: OpDef, given: dict[str, Any]) -> dict[str, Any]:
    values = {spec.name: given.get(spec.parameter, spec.default) for spec in definition.attributes}
    return {
        name: value for name, value in values.items() if value is not None and value is not REQUIRED
    }


def _build(
    definition: OpDef, given: dict[str, Any], wanted: tuple[bool, ...] | None = None
) -> Operation:
    operands = [given.get(operand.name) for operand in definition.operands]
    return current_builder().create(
        definition, operands, _attributes(definition, given), wanted=wanted
    )


def _checking_shape_rule(definition: OpDef, grad: OpDef) -> Function:
    """Each gradient has the type of its operand, and the cotangent must have that of the forward result."""
    names = [operand.name for operand in definition.operands if operand.name in grad.operand_index]
    cotangent = next(
        f"{name}_grad" for name in definition.results or () if f"{name}_grad" in grad.operand_index
    )

    def rule(**given: Any) -> list[Type]:
        forward = definition.shape_rule
        assert forward is not None
        types = call(forward, given.get, definition.bind(_attributes(definition, given)))
        expected = types if isinstance(types, Type) else types[0]
        found = given[cotangent]
        require(
            compatible(expected, found), f"'{cotangent}' is {found}, but the result was {expected}"
        )
        return [given[name.removesuffix("_grad")] for name in grad.results or ()]

    return named_function(rule, [*names, cotangent])


def _adjoint_rule(definition: OpDef, grad: OpDef) -> VjpRule:
    """The derivative of the adjoint of a linear map is that map, and that of a bilinear one is in the same family."""
    factors = [name.removesuffix("_grad") for name in grad.results or ()]
    cotangent = next(
        f"{name}_grad" for name in definition.results or () if f"{name}_grad" in grad.operand_index
    )

    def rule(**given: Any) -> tuple[Value | None, ...]:
        seeds = {name: seed for name in factors if (seed := given[f"{name}_grad_grad"]) is not None}
        terms = [_build(definition, given | {name: seed}).result for name, seed in seeds.items()]
        found = {cotangent: terms[0] if len(terms) == 1 else basis.add(*terms)}
        for name, seed in seeds.items() if definition.bilinear else ():
            other = 1 - factors.index(name)
            found[factors[other]] = _build(
                grad, given | {name: seed}, (other == 0, other == 1)
            ).results[other]
        return tuple(found.get(name) for name in wrt)

    wrt = [cotangent, *(factors if definition.bilinear else ())]
    function = named_function(
        rule, [*grad.operand_index, *(f"{name}_grad_grad" for name in factors)]
    )
    return VjpRule(function, grad.indices(" ".join(wrt)), _takes(grad, function), dense=False)


def double_gradient(
    definition: OpDef, signature: str, *, suffix: str = "_double_grad", without: str = ""
) -> OpDef:
    """Define `X_double_grad`, the gradient of `X_grad`, from Paddle's signature for it.

    In "x grad_out grad_x_grad -> x grad_out", `grad_out` is the cotangent that `X_grad` took, `grad_x` the gradient
    that it gave, and `grad_x_grad` the cotangent of that.
    """
    rule = next(rule for rule in definition.vjp_rules if rule.op)
    grad = rule.op
    assert grad is not None
    names, wrt = (part.split() for part in signature.split("->"))
    factors = [definition.operands[index].name for index in rule.wrt]
    cotangent = f"{(definition.results or ())[0]}_grad"
    targets = [cotangent if name == "grad_out" else name for name in wrt]

    def body(wanted: Sequence[bool], **given: Any) -> tuple[Value | None, ...]:
        given = {
            name: basis.pack(value) if isinstance(value, list) else value
            for name, value in given.items()
        }
        seeds = [given[f"grad_{name}_grad"] for name in factors]
        given = _complete(
            definition, grad, given | {cotangent: given.get("grad_out")}, dict(zip(factors, seeds))
        )
        taken = tuple(seed is not None for seed in seeds)

        def first(operands: Slots) -> Slots:
            return _build(grad, given | dict(zip(grad.operand_index, operands)), taken).results

        indices = grad.indices(" ".join(targets))
        operands = [given.get(name) for name in grad.operand_index]
        found = pullback(
            first, operands, [index for index, want in zip(indices, wanted) if want], seeds
        )
        pairs = [(found.get(index), operands[index]) for index in indices]
        return tuple(
            basis.zeros_like(value) if g is None and value is not None else g for g, value in pairs
        )

    known = {operand.name: operand for operand in (*definition.operands, *grad.operands)}
    operands = []
    for name in names:
        operand = known.get(name) or Operand(
            name, known.get(name[5:-5], Operand("")).form, optional=name != "grad_out"
        )
        # What these ops read of their forward operands depends on the rule, which Paddle's signature ignores.
        operands.append(
            operand if name.endswith("_grad") else attrs.evolve(operand, role=Role.UNUSED)
        )
    double = OpDef(
        name=definition.name + suffix,
        doc=f"The gradient of `{grad.name}`.",
        origin=grad,
        operands=tuple(operands),
        attributes=tuple(spec for spec in grad.attributes if spec.parameter not in without.split()),
        results=tuple(f"{name}_grad" for name in wrt),
        optional_results=True,
        body=named_function(body, names, ["wanted"]),
    )
    return register(double)


def _complete(
    definition: OpDef, grad: OpDef, given: dict[str, Any], seeds: dict[str, Any]
) -> dict[str, Any]:
    """Fill in the operands of `X_grad` that `X_double_grad` is not given. Only their shapes can matter."""
    result = (definition.results or ())[0]
    cotangent = f"{result}_grad"
    for name, seed in seeds.items():
        if name not in given and (
            seed is not None or not definition.operands[definition.operand_index[name]].optional
        ):
            given[name] = next(
                value for value in (seed, given[cotangent], *seeds.values()) if value is not None
            )
    if given.get(result) is None and (result in grad.operand_index or given[cotangent] is None):
        given[result] = _build(definition, given).result
    if given[cotangent] is None:
        given[cotangent] = given[result]
        if (
            first := given.get("grad_x")
        ) is not None:  # an elementwise op: recover the cotangent from the gradient
            given[cotangent] = (
                first / _build(grad, given | {cotangent: basis.zeros_like(first) + 1}).result
            )
    return given
