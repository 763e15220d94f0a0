"""The builtin dialect: parameters, named outputs, and vecs."""

from collections.abc import Sequence
from typing import Any

from irtool.ir import (
    Array,
    Arrays,
    IRError,
    NotStaticError,
    Object,
    Operation,
    Shapes,
    Type,
    Value,
    VecType,
    primitive,
    real,
    require,
    sample,
    vjp_rule,
)
from irtool.ir.autodiff.tables import BACKWARD_HOOKS
from irtool.ir.core.basis import basis
from irtool.ir.core.traits import Input, Output
from irtool.ir.ops.size_rules import size_rule
from irtool.ir.ops.tables import CONTEXT_TYPE_RULES

BOUNDARY = {"samples": "it is an input or an output, as in every other op's samples"}


def as_declared(op: Operation) -> list[Type]:
    """The type rule of an op whose types only the file can tell."""
    raise NotStaticError("its types are as declared")


@primitive(name="builtin.parameter", traits=[Input("parameter_name")], effects=True, lacks=BOUNDARY)
def parameter(*, parameter_name: str) -> None:
    """An input that holds a weight."""


@primitive(name="builtin.constant", traits=[Input("value")], effects=True, lacks=BOUNDARY)
def named_constant(*, value: str) -> None:
    """An input that holds a tensor which Paddle has folded; `value` is its name."""


CONTEXT_TYPE_RULES.define(parameter, named_constant)(as_declared)


@primitive(
    name="builtin.shadow_output",
    results="",
    traits=[Output("output_name")],
    effects=True,
    lacks=BOUNDARY,
)
def shadow_output(x: Object, *, output_name: str) -> None:
    """An output."""


@primitive(
    name="builtin.set_parameter",
    results="",
    traits=[Output("parameter_name")],
    effects=True,
    lacks=BOUNDARY,
)
def set_parameter(x: Object, *, parameter_name: str) -> None:
    """An output that is the value of a weight."""


_IN_VECS = {"samples": "the samples of concat and split use it"}


@primitive(name="builtin.combine", linear="elements", moves=True, lacks=_IN_VECS)
def combine(*elements: Object) -> list[Any]:
    """A vec of its operands."""
    return list(elements)


@size_rule(combine)
def _combine_type(elements: Sequence[Type]) -> Type:
    return VecType(elements)


@BACKWARD_HOOKS.define(combine)
def _combine_backward(op: Operation, backprop: Any) -> None:
    if (cotangent := backprop.cotangents.get(op.result)) is not None:
        for element, part in zip(op.operands, unpack(cotangent)):
            backprop.add(element, part)


@primitive(name="builtin.split", results=None, linear="x", moves=True, lacks=_IN_VECS)
def split(x: Object) -> list[Any]:
    """The elements of a vec."""
    return list(x)


@size_rule(split)
def _split_type(x: Type) -> tuple[Type, ...]:
    return _elements(x)


@vjp_rule(split, "x")
def _split_gradient(out_grads: list[Value | None], *, op: Operation) -> list[Value]:
    return [
        basis().zeros_like(result) if g is None else g for result, g in zip(op.results, out_grads)
    ]


@primitive(
    name="builtin.slice", linear="x", moves=True, samples=[sample([real(2), real(3, 2)], index=1)]
)
def element(x: Arrays, *, index: int) -> Array:
    """One element of a vec."""
    return x[index]


@size_rule(element)
def _element_type(x: list[Type], *, index: int) -> Type:
    require(0 <= index < len(x), f"index {index} is out of range for a vec of {len(x)}")
    return x[index]


@vjp_rule(element, "x")
def _element_gradient(x: Shapes, out_grad: Value, *, index: int) -> list[Value]:
    return [
        out_grad if position == index else basis().zeros_like(part)
        for position, part in enumerate(x)
    ]


def _elements(type: Type) -> tuple[Type, ...]:
    if not isinstance(type, VecType):
        raise IRError(f"its operand is {type}, but must be a vec")
    return type.elements


def unpack(vec: Value) -> list[Value]:
    """The elements of a vec: those that it was combined from, if they still hold the same data."""
    if vec.op and vec.op.definition is combine:
        elements = [value for value in vec.op.operands if value is not None]
        if not any(value.mutable for value in elements):
            return elements
    return list(split.all(vec))
