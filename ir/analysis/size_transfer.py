"""What one op's results have in sizes and elements, given what its operands have.

Shapes come from the op's size rule, or else from `like=`. Elements come from its element rule or,
if it only moves elements, from its kernel, which is run with a code number for each symbolic size.
"""

from typing import Any

import numpy as np

from irtool.ir.analysis.size_facts import Operands, Shape, Sizes
from irtool.ir.core.diagnostics import IRError
from irtool.ir.core.graph import Operation
from irtool.ir.core.signature import Form, Role, call
from irtool.ir.core.sizes import is_symbolic
from irtool.ir.core.traits import MovesElements
from irtool.ir.core.types import Dims, TensorType, Type, VecType, tensors
from irtool.ir.ops.constants import UNKNOWN, constant
from irtool.ir.ops.facts import facts
from irtool.ir.ops.inference import rule_argument
from irtool.ir.ops.kernels import bind
from irtool.ir.ops.shapes import Equality, broadcast, recording_equalities
from irtool.ir.ops.size_rules import ELEMENT_RULES, SizeRule, holds_sizes, with_shapes
from irtool.ir.ops.tables import KERNELS, SHAPE_RULES

RULE_FAILURES = (IRError, ArithmeticError, LookupError, ValueError, TypeError)
"""A rule cannot tell, or the op will fail. The run reports that, if it gets there."""


def ruled_shapes(op: Operation, operands: Operands) -> tuple[list[list[Shape]], list[Equality]]:
    """The results' shapes by the op's size rule, if any, and the equalities that it needs."""
    definition = op.definition.out_of_place
    rule = SHAPE_RULES.get(definition)
    if not isinstance(rule, SizeRule):
        return [], []
    known = list(facts(definition, op.operands))
    for index, (fact, sizes) in enumerate(zip(known, operands)):
        if isinstance(fact, tuple) and sizes:
            known[index] = (fact[0], _listed(fact[1], sizes, definition.operands[index].form))
        elif isinstance(fact, Type) and sizes:
            shapes = (shape if isinstance(shape, tuple) else None for shape in sizes.shapes)
            known[index] = with_shapes(fact, shapes)
    try:
        with recording_equalities() as required:
            found = call(
                rule.function, lambda name: rule_argument(op.definition, known, name), op.params
            )
    except RULE_FAILURES:
        return [], []
    types = [found] if isinstance(found, Type) else found
    return [[tensor.dims for tensor in tensors(type)] for type in types], required


def _listed(constants: Any, sizes: Sizes, form: Form) -> Any:
    """What a rule gets for an operand that stands for numbers."""
    if sizes.elements is not None:
        return sizes.elements if form is Form.INTS else sizes.elements[0]
    return constants


def declared_shapes(op: Operation, operands: Operands, index: int) -> list[Shape]:
    """The shapes of one result, if `like=` tells them."""
    like = op.definition.out_of_place.like
    group = like[index] if index < len(like) else ()
    parents = [sizes.shapes for i in group if i < len(operands) and (sizes := operands[i])]
    if len(parents) == 1:
        return list(parents[0])
    shapes = {shape for shapes in parents for shape in shapes}
    if len(shapes - {()}) == 1:
        return list(shapes - {()})
    ranked = [shape for shape in shapes if isinstance(shape, tuple)]
    try:
        return [broadcast(*ranked)] if ranked and len(ranked) == len(shapes) else []
    except IRError:
        return []


def result_elements(op: Operation, operands: Operands) -> list[Dims | None]:
    """For each result its elements; or an empty list if neither a rule nor the kernel tells."""
    definition = op.definition.out_of_place
    if not all(holds_sizes(result.type) for result in op.results):
        return []
    try:
        if rule := ELEMENT_RULES.get(definition):
            found = call(
                rule, lambda name: _array(op, operands, definition.operand_index[name]), op.params
            )
            return [] if found is None else [_flat(np.array(found, object))]
        if definition.has(MovesElements) and definition in KERNELS:
            return _moved_elements(op, operands)
    except RULE_FAILURES:
        pass
    return []


def _array(op: Operation, operands: Operands, index: int) -> Any:
    value, sizes = op.operands[index], operands[index]
    if value is None or sizes is None:
        return None
    if op.definition.operand(index).role is Role.SHAPE:
        if not isinstance(sizes.shapes[0], tuple):
            raise LookupError("the rank is unknown")
        return sizes.shapes[0]
    elements = sizes.elements
    if elements is None:  # such as the float that `scale` multiplies by
        data = constant(value)
        if data is None or (data % 1).any():
            raise LookupError("the elements are unknown")
        elements = tuple(map(int, data.flat))
    return np.array(elements, object).reshape(value.shape)


def _flat(data: Any) -> Dims:
    if isinstance(data, list):
        return tuple(element for part in data for element in _flat(part))
    return tuple(np.ravel(data).tolist())


def _moved_elements(op: Operation, operands: Operands) -> list[Dims | None]:
    codes: dict[int, int] = {}
    arrays: list[Any] = []
    for index, (value, sizes) in enumerate(zip(op.operands, operands)):
        if value is None or sizes is None:
            arrays.append(None)
            continue
        moved = index == 0 or op.definition.variadic
        if sizes.elements is None or op.definition.operand(index).role is Role.SHAPE:
            arrays.append(constant(value))
            if arrays[-1] is None:
                return []
        elif moved or not any(map(is_symbolic, sizes.elements)):
            coded = [
                codes.setdefault(n, UNKNOWN + len(codes)) if is_symbolic(n) or n < -(2**30) else n
                for n in sizes.elements
            ]
            arrays.append(_unflatten(coded, value.type))
        else:
            return []
    sizes_by_code = {code: size for size, code in codes.items()}
    with np.errstate(all="ignore"):
        results = bind(op)(arrays)
    return [tuple(sizes_by_code.get(n, n) for n in _flat(data)) for data in results]


def _unflatten(elements: list[int], type: Type) -> Any:
    """Takes as many elements from the front of the list as the type holds."""
    if isinstance(type, VecType):
        return [_unflatten(elements, part) for part in type.elements]
    assert isinstance(type, TensorType)
    return np.array([elements.pop(0) for _ in range(type.size)], np.int64).reshape(type.shape)
