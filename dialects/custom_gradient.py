"""The op that carries a custom gradient, as `jax.custom_vjp` does for a function.

    %y = round(%x)
    %r = irtool.custom_gradient(%y, %x) {
        ^%out, %out_grad
        yield(%out_grad)
    }

The forward ops stand outside it, where every pass treats them as any others. It passes their
results on, and sends the cotangents of those through its region, straight to their inputs.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from irtool.dialects import cf, pd
from irtool.dialects.pd_op.support.formulas import detach
from irtool.ir import Block, Builder, Object, Operation, TensorType, Type, Value, primitive, require
from irtool.ir.autodiff.custom import parts
from irtool.ir.autodiff.tables import FLOW_RULES
from irtool.ir.core.basis import basis
from irtool.ir.core.builder import erase_unused
from irtool.ir.core.opdef import current_builder
from irtool.ir.core.program import STOP_GRADIENT, Program
from irtool.ir.core.regions import captured
from irtool.ir.core.traits import CustomGradient
from irtool.ir.core.types import compatible
from irtool.ir.ops.expansion import Slots
from irtool.ir.ops.tables import CONTEXT_TYPE_RULES

Rule = Callable[[Sequence[Value], Sequence[Value]], Slots]
"""Builds a cotangent or None for each input, from the outputs and their cotangents."""


@primitive(
    name="irtool.custom_gradient", results=None, traits=[CustomGradient()], lacks=cf.IN_REGIONS
)
def custom_gradient(*values: Object, op: Operation, missing: str | None = None) -> tuple[Any, ...]:
    """Its first operands, one for each result. The region gives the gradients of the others.

    The region takes the results and their cotangents. `missing` says why there is no rule.
    """
    return values[: len(op.results)]


@CONTEXT_TYPE_RULES.define(custom_gradient)
def _passed_types(op: Operation) -> list[Type]:
    outputs, inputs = parts(op)
    (region,) = op.regions
    count = len(op.results)
    require(len(outputs) == count, "it needs an operand for each result")
    require(all(map(_is_float, (*outputs, *inputs))), "its operands must be float tensors")
    require(len(region.arguments) == 2 * count, f"its region must take {2 * count} values")
    yielded = region.terminator.operands if region.terminator else ()
    require(len(yielded) == len(inputs), f"its region must yield {len(inputs)} gradients")
    for x, gradient in zip(inputs, yielded):
        found = None if gradient is None else gradient.type
        fits = found is not None and compatible(found, x.type)
        require(fits, f"its rule gives {found} as the gradient of a {x.type}")
    return [value.type.plain for value in outputs]


def _is_float(value: Value) -> bool:
    return isinstance(value.type, TensorType) and value.type.differentiable


@FLOW_RULES.define(custom_gradient)
def _from_inputs(op: Operation) -> Iterator[tuple[object, object]]:
    """What the rule reads counts too, since a higher derivative goes through it."""
    for value in (*parts(op).inputs, *captured(op)):
        if value.type.differentiable:
            yield value, op
    yield from ((op, result) for result in op.results)


def with_rule(outputs: Sequence[Value], inputs: Sequence[Value], rule: Rule) -> Sequence[Value]:
    """The float tensors `outputs`, whose gradient reaches `inputs` by `rule`, and nothing else."""
    types, region = [value.type for value in outputs], Block()
    op = current_builder().create(custom_gradient, outputs, {}, types=types, regions=[region])
    arguments = [region.add_argument(type, {STOP_GRADIENT: False}) for type in types * 2]
    with Builder(region):
        gradients = rule(arguments[: len(types)], arguments[len(types) :])
        reached = [(x, g) for x, g in zip(inputs, gradients, strict=True) if g is not None]
        basis().terminate([gradient for _, gradient in reached])
    op.set_operands([*outputs, *(x for x, _ in reached)])
    erase_unused(list(region), ())
    return op.results


def with_missing_rule(
    outputs: Sequence[Value], inputs: Sequence[Value], reason: str
) -> Sequence[Value]:
    """As `with_rule`, for a rule that cannot be had. Differentiating it is an error."""
    if not inputs:
        return list(map(detach, outputs))
    results = with_rule(outputs, inputs, lambda *_: list(map(basis().zeros_like, inputs)))
    assert results[0].op is not None
    results[0].op.set_attribute("missing", reason)
    return results


def remove_rules(program: Program) -> None:
    """Replace each `custom_gradient` by the values that it passes on."""
    for op in reversed([op for op in program.walk() if op.definition.has(CustomGradient)]):
        with Builder.before(op):
            pairs = zip(parts(op).outputs, op.results)
            values = [pd.assign(y) if y.mutable or result.mutable else y for y, result in pairs]
        op.replace(values)
