"""Declaring derivatives, and generating Paddle's `X_grad` ops from them.

A rule names what it needs: operands, results and attributes of the op, and `out_grad` for the
cotangent of `out`. It returns a cotangent, or None for zero, for each operand in `wrt`.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import compress
from typing import Any, Unpack

import attrs

from irtool.ir.autodiff.conjugation import adjoint, as_adjoint
from irtool.ir.autodiff.reverse import pullback
from irtool.ir.autodiff.tables import JVP_RULES, VJP_RULES, VjpRule
from irtool.ir.core.basis import basis
from irtool.ir.core.diagnostics import listing, require
from irtool.ir.core.graph import Operation, Value
from irtool.ir.core.opdef import Function, OpDef, current_builder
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
from irtool.ir.core.traits import ComputesInFloat32, GradientOf, ShapedLike, SharedDtypes, Trait
from irtool.ir.core.types import Type, compatible
from irtool.ir.ops.define import Options, with_traits
from irtool.ir.ops.expansion import expand
from irtool.ir.ops.inference import InferredOpDef
from irtool.ir.ops.registry import register, registry
from irtool.ir.ops.tables import BODIES, KERNELS, SHAPE_RULES, F, NamedRules, require_names


def jvp_rule(*definitions: OpDef) -> Callable[[F], F]:
    """Give the results' tangents from the operands' (`x_tangent`, None for zero). Few need one."""
    return JVP_RULES.define(*definitions)


def vjp_rule(definition: OpDef, wrt: str) -> Callable[[F], F]:
    """Give an op a reverse rule that is built inline. A later rule wins over an earlier one."""

    def attach(function: F) -> F:
        _add_rule(definition, _rule(definition, wrt, function))
        return function

    return attach


def complex_rule(definition: OpDef, wrt: str) -> Callable[[F], F]:
    """A `vjp_rule` for complex operands, where `X_grad` cannot serve. It gives forward mode too."""

    def attach(function: F) -> F:
        _add_rule(definition, attrs.evolve(_rule(definition, wrt, function), complex_only=True))
        return function

    return attach


def refining_rule(definition: OpDef, wrt: str) -> Callable[[F], F]:
    """A `vjp_rule` for an op whose `X_grad` lacks the operands that an accurate answer needs."""

    def attach(function: F) -> F:
        _add_rule(definition, attrs.evolve(_rule(definition, wrt, function), refines=True))
        return function

    return attach


def _rule(definition: OpDef, wrt: str, function: Function) -> VjpRule:
    optional = (operand.name for operand in read_operands(function) if operand.optional)
    dense = not any(name.endswith("_grad") for name in optional)
    takes = _takes(definition, function)
    return VjpRule(as_adjoint(definition, function), definition.indices(wrt), takes, dense=dense)


def gradient(
    definition: OpDef,
    wrt: str,
    *,
    without: str = "",
    is_rule: bool = True,
    **options: Unpack[Options],
) -> Callable[[Function], OpDef]:
    """Give an op a reverse rule, and define `X_grad` with the rule's signature and body.

    `X_grad` has the attributes of `X`, but for those in `without`, and any further ones that the
    rule declares. `options` give it traits besides those that follow from `X`.

    `is_rule=False` is for an `X_grad` that cannot serve every use of `X`. It runs where a program
    has it, and reverse mode goes through the body of `X`.
    """
    return lambda function: _gradient_op(
        definition, wrt, function, BODIES, without, options, is_rule=is_rule
    )


def gradient_kernel(
    definition: OpDef, wrt: str, *, without: str = "", **options: Unpack[Options]
) -> Callable[[Function], OpDef]:
    """Define `X_grad` by its kernel. For a linear or bilinear `X`, its own derivative follows."""

    def define(function: Function) -> OpDef:
        grad = _gradient_op(definition, wrt, function, KERNELS, without, options)
        SHAPE_RULES.add(grad, _checking_shape_rule(definition, grad))
        if definition.linear or definition.bilinear:
            _add_rule(grad, _adjoint_rule(definition, grad))
        return grad

    return define


def derived_gradient(
    definition: OpDef,
    signature: str,
    *,
    shape_only: str = "",
    unused: str = "",
    without: str = "",
    is_rule: bool = True,
) -> OpDef:
    """Define `X_grad` for a composite by differentiating its body.

    `signature` is like "x y out_grad -> x y". The body recomputes what it needs, so results of `X`
    among the operands go unread. `without` and `is_rule` are as for `gradient`.
    """
    names, wrt = (part.split() for part in signature.split("->"))
    results = definition.results or ()

    def body(wanted: Sequence[bool], **given: Any) -> tuple[Value | None, ...]:
        params = definition.bind(_attributes(definition, given))
        cotangents = [given.get(f"{name}_grad") for name in results]
        taken = tuple(cotangent is not None for cotangent in cotangents)
        operands = [given.get(operand.name) for operand in definition.operands]
        operands = [basis().pack(value) if isinstance(value, list) else value for value in operands]
        indices = definition.indices(" ".join(wrt))
        forward = partial(expand, definition, params=params, wanted=taken)
        found = pullback(forward, operands, list(compress(indices, wanted)), cotangents)
        return tuple(found.get(index) for index in indices)

    roles = dict.fromkeys([*results, *unused.split()], Role.UNUSED)
    roles |= dict.fromkeys(shape_only.split(), Role.SHAPE)
    operands = tuple(
        Operand(name, role=roles.get(name, Role.DATA), optional=name in results) for name in names
    )
    function = adjoint(named_function(body, names, ["wanted"], operands))
    return _gradient_op(
        definition, " ".join(wrt), function, BODIES, without, {}, derived=True, is_rule=is_rule
    )


def _takes(definition: OpDef, function: Function) -> frozenset[int] | None:
    names = (*parameters(function).positional, *parameters(function).keyword)
    if definition.results is None:
        return None
    return frozenset(i for i, result in enumerate(definition.results) if f"{result}_grad" in names)


def _add_rule(definition: OpDef, rule: VjpRule) -> None:
    results = definition.results or ()
    cotangents = [f"{name}_grad" for name in results]
    positional, keyword, _, _ = parameters(rule.function)
    asked = positional if rule.op else (*positional, *keyword)  # `X_grad` may add attributes
    require_names(
        definition, "gradient", asked, [*results, *cotangents, "out_grads", "wanted", "op"]
    )
    if rule.takes is not None and not rule.takes:
        raise TypeError(f"a rule for {definition.name} must take one of: {listing(cotangents)}")
    rule = attrs.evolve(rule, from_plugin=not (rule.derived or registry.is_defining()))
    VJP_RULES.add(definition, (*VJP_RULES.get(definition, ()), rule))


def _gradient_op(
    definition: OpDef,
    wrt: str,
    function: Function,
    meaning: NamedRules,
    without: str,
    options: Options,
    derived: bool = False,
    is_rule: bool = True,
) -> OpDef:
    """Define `X_grad` with the signature of `function`, and make it a reverse rule of `X`."""
    operands = []
    for operand in read_operands(function):
        if operand.name in definition.operand_index:
            forward = definition.operands[definition.operand_index[operand.name]]
            optional = forward.optional or operand.optional
            operand = attrs.evolve(operand, form=forward.form, optional=optional)
        operands.append(operand)
    inherited = [spec for spec in definition.attributes if spec.parameter not in without.split()]
    own = read_attributes(function, INJECTED | {spec.parameter for spec in inherited})
    signature = InferredOpDef(
        name=definition.name + "_grad",
        doc=f"The gradient of `{definition.name}`.",
        operands=tuple(operands),
        attributes=(*inherited, *own),
        results=tuple(f"{name}_grad" for name in wrt.split()),
    )
    traits = [*_gradient_traits(definition, signature, wrt.split()), *options.get("traits", ())]
    grad = with_traits(signature, {**options, "traits": traits})
    rule = _rule(definition, wrt, function)
    if is_rule:
        _add_rule(definition, attrs.evolve(rule, op=grad, derived=derived))
    meaning.add(grad, rule.function if meaning is BODIES else function)
    return register(grad)


def _gradient_traits(definition: OpDef, grad: OpDef, wrt: Sequence[str]) -> Iterator[Trait]:
    """Each gradient is shaped like its operand, and forward operands keep their dtypes."""

    def positions(names: Iterable[str]) -> tuple[int, ...]:
        return tuple(grad.operand_index[name] for name in names if name in grad.operand_index)

    yield GradientOf(definition)
    yield ShapedLike(tuple(positions([name]) for name in wrt))
    if shared := definition.trait(SharedDtypes):
        groups = {
            positions(definition.operands[index].name for index in group): allowed
            for group, allowed in shared.groups.items()
        }
        yield SharedDtypes(groups)
    if widens := definition.trait(ComputesInFloat32):
        yield widens


def _attributes(definition: OpDef, given: dict[str, Any]) -> dict[str, Any]:
    values = {spec.name: given.get(spec.parameter, spec.default) for spec in definition.attributes}
    return {
        name: value for name, value in values.items() if value is not None and value is not REQUIRED
    }


def build_op(
    definition: OpDef, given: dict[str, Any], wanted: tuple[bool, ...] | None = None
) -> Operation:
    """Build an op from the operands and attributes that it names among those given."""
    operands = [given.get(operand.name) for operand in definition.operands]
    return current_builder().create(
        definition, operands, _attributes(definition, given), wanted=wanted
    )


def _cotangent_name(definition: OpDef, grad: OpDef) -> str:
    """The first operand of `X_grad` that is the cotangent of a result of `X`."""
    names = (f"{result}_grad" for result in definition.results or ())
    return next(name for name in names if name in grad.operand_index)


def _checking_shape_rule(definition: OpDef, grad: OpDef) -> Function:
    """Each gradient has the type of its operand, and the cotangent must have that of the result."""
    names = [operand.name for operand in definition.operands if operand.name in grad.operand_index]
    cotangent = _cotangent_name(definition, grad)

    def rule(**given: Any) -> list[Type]:
        forward = SHAPE_RULES[definition]
        types = call(forward, given.get, definition.bind(_attributes(definition, given)))
        expected = types if isinstance(types, Type) else types[0]
        found = given[cotangent]
        require(
            compatible(expected, found), f"'{cotangent}' is {found}, but the result was {expected}"
        )
        return [given[name.removesuffix("_grad")] for name in grad.results or ()]

    return named_function(rule, [*names, cotangent])


def _adjoint_rule(definition: OpDef, grad: OpDef) -> VjpRule:
    """The derivative of a linear map's adjoint is that map; a bilinear one adds the adjoint."""
    factors = [name.removesuffix("_grad") for name in grad.results or ()]
    cotangent = _cotangent_name(definition, grad)

    def rule(**given: Any) -> tuple[Value | None, ...]:
        seeds = {name: seed for name in factors if (seed := given[f"{name}_grad_grad"]) is not None}
        terms = [build_op(definition, given | {name: seed}).result for name, seed in seeds.items()]
        found = {cotangent: terms[0] if len(terms) == 1 else basis().add(*terms)}
        if definition.bilinear:
            for name, seed in seeds.items():
                other = 1 - factors.index(name)
                adjoint_op = build_op(grad, given | {name: seed}, wanted=(other == 0, other == 1))
                found[factors[other]] = adjoint_op.results[other]
        return tuple(found.get(name) for name in wrt)

    wrt = [cotangent, *(factors if definition.bilinear else ())]
    function = named_function(
        rule, [*grad.operand_index, *(f"{name}_grad_grad" for name in factors)]
    )
    return VjpRule(function, grad.indices(" ".join(wrt)), _takes(grad, function), dense=False)
