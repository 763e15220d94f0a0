"""Replacing an op by its body, and keeping the reverse rule that a plugin gave it."""

from collections.abc import Iterator, Sequence

from irtool.dialects.custom_gradient import with_rule
from irtool.ir import IRError, Operation, TensorType, Value, VecType, constant
from irtool.ir.autodiff.reverse import vjp
from irtool.ir.core.basis import basis
from irtool.ir.core.opdef import Function, current_builder
from irtool.ir.core.regions import substitute
from irtool.ir.ops.expansion import Slots
from irtool.ir.rewrite.reuse import expand_op


def expand_with_rule(op: Operation, needed: tuple[bool, ...], body: Function) -> list[Value | None]:
    """As `expand_op`. The float results that are `needed` pass through a `custom_gradient`."""
    results = expand_op(op, op.wanted, body)  # the rule may read any of them
    sources = {i: x for i, x in enumerate(op.operands) if x is not None and _may_vary(op, i, x)}
    ends = {
        index: value
        for index, value in enumerate(results)
        if value is not None and needed[index] and value.type.differentiable
    }
    if not sources or not ends:
        return results

    def rule(outputs: Sequence[Value], cotangents: Sequence[Value]) -> Slots:
        seen, given = _regrouped(ends, outputs), _regrouped(ends, cotangents)
        found = vjp(op, list(map(given.get, range(len(results)))), list(sources), named=False)
        news = (seen.get(index, value) for index, value in enumerate(results))
        mapping = {old: new for old, new in zip(op.results, news) if new is not None}
        substitute(current_builder().block, mapping)
        gradients: list[Value | None] = []
        for index, x in sources.items():
            gradient = found.get(index)
            if gradient is None:
                gradients += [None] * _count(x)
            else:
                gradients += _tensors(mapping.get(gradient, gradient))
        return gradients

    outputs = [tensor for value in ends.values() for tensor in _tensors(value)]
    inputs = [tensor for value in sources.values() for tensor in _tensors(value)]
    passed = _regrouped(ends, with_rule(outputs, inputs, rule))
    return [passed.get(index, value) for index, value in enumerate(results)]


def _may_vary(op: Operation, index: int, operand: Value) -> bool:
    is_data = operand.type.differentiable and op.definition.reads_data(index)
    return is_data and constant(operand) is None


def _count(value: Value) -> int:
    return len(value.type.elements) if isinstance(value.type, VecType) else 1


def _tensors(value: Value) -> list[Value]:
    found = basis().unpack(value) if isinstance(value.type, VecType) else [value]
    if not all(isinstance(x.type, TensorType) and x.type.differentiable for x in found):
        raise IRError(f"its custom gradient cannot be kept for a {value.type}")
    return found


def _regrouped(like: dict[int, Value], tensors: Sequence[Value]) -> dict[int, Value]:
    """The inverse of `_tensors`, for each of some values."""
    remaining: Iterator[Value] = iter(tensors)
    found = {}
    for index, value in like.items():
        own = [next(remaining) for _ in range(_count(value))]
        found[index] = basis().pack(own) if isinstance(value.type, VecType) else own[0]
    return found
