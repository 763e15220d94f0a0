"""Reading a gradient op's signature: which forward value each operand and result stands for."""

from collections.abc import Iterator

from irtool.dialects import pd
from irtool.dialects.pd_op.support.formulas import splat
from irtool.ir import OpDef, Operation, Value
from irtool.ir.core.traits import GradientOf
from irtool.tools.check.wiring.subject import operand, plain


def kind_of(op: Operation) -> OpDef:
    """Its definition, whether or not it is in place."""
    return op.definition.out_of_place


def differentiated(op: Operation) -> OpDef | None:
    """The kind of op of which this is the gradient op."""
    if op.name == "pd_op.set_value_window_grad":  # what the readers make of `set_value_grad`
        return pd.set_value
    trait = kind_of(op).trait(GradientOf)
    return None if trait is None else trait.op.out_of_place


def named_operands(op: Operation) -> Iterator[tuple[str, Value]]:
    for index, value in enumerate(op.operands):
        if value is not None:
            yield op.definition.operand(index).name, value


def is_cotangent(name: str) -> bool:
    """Of this pass, or, as `grad_out` of an `X_double_grad`, of an earlier one."""
    return name.endswith("_grad") or name.startswith("grad_")


def counterpart(forward: Operation, name: str) -> Value | None:
    """The operand or result of that name. `X_double_grad` says `grad_x` for `x_grad`."""
    definition = forward.definition
    for spelling in (name, name.removeprefix("grad_") + "_grad" * name.startswith("grad_")):
        if spelling in definition.operand_index:
            return forward.operands[definition.operand_index[spelling]]
        if definition.results and spelling in definition.results:
            return forward.results[definition.results.index(spelling)]
    return None


def primal(forward: Operation, name: str) -> Value | None:
    """The value of which the gradient op's operand or result `name` is the cotangent."""
    return counterpart(forward, name.removesuffix("_grad")) if name.endswith("_grad") else None


def filled_like(value: Value) -> tuple[Value, complex] | None:
    """For `full_like(y, c)`: y and c. Seeds and zero cotangents are built so."""
    op = plain(value).op
    if op is None or op.definition is not pd.full_like or not value.type.differentiable:
        return None
    number = splat(op.result)
    return None if number is None else (operand(op, 0), number)


def is_zero(value: Value) -> bool:
    return value.type.differentiable and splat(plain(value)) == 0
