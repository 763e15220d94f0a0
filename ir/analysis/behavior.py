"""What a pass must know before it moves an op: whether it is elementwise, and whether it can fail.

The traits of a primitive give the answer, and for a composite those of the ops in its body.
"""

from irtool.ir.analysis.same_shape import symbolic_shape
from irtool.ir.core.basis import basis
from irtool.ir.core.diagnostics import IRError
from irtool.ir.core.graph import Operation, Value
from irtool.ir.core.signature import Form
from irtool.ir.core.traits import (
    Commutative,
    Elementwise,
    Exact,
    Loop,
    MovesElements,
    RegionBranch,
)
from irtool.ir.core.types import INTEGER, TensorType, VecType, tensors
from irtool.ir.ops.constants import constant
from irtool.ir.ops.expansion import Expansion, expansion
from irtool.ir.ops.facts import facts
from irtool.ir.ops.tables import BODIES


def is_elementwise(op: Operation) -> bool:
    """Does each element of its results depend only on the operands' elements at its own index?"""
    if op.definition.out_of_place.has(Elementwise):
        return True
    body = None if op.has_own_effects else _body(op)
    if body is None:
        return False
    varying = set(body.operands)
    for part in body.block:
        if varying.isdisjoint(part.data_operands):
            continue
        others = (value for value in part.data_operands if value not in varying)
        if not is_elementwise(part) or not all(map(_is_uniform, others)):
            return False
        varying.update(part.results)
    return all(result is None or result in varying for result in body.results)


def _is_uniform(value: Value) -> bool:
    is_scalar = isinstance(value.type, TensorType) and value.type.dims == ()
    return is_scalar or basis().splat(value) is not None


def _body(op: Operation) -> Expansion | None:
    definition = op.definition.out_of_place
    if definition not in BODIES:
        return None
    try:
        return expansion(definition, op.params, facts(definition, op.operands), op.wanted)
    except IRError:  # it needs more than the types tell
        return None


def may_fail(op: Operation) -> bool:
    """Could some inputs make it raise an error, or run for ever? Running out of memory aside."""
    return _may_fail(op, sizes_fit=False)


def _may_fail(op: Operation, sizes_fit: bool) -> bool:
    """`sizes_fit`: it is in the body of an elementwise op whose operands are known to broadcast."""
    definition = op.definition
    if definition.is_interface or definition.terminator:
        return False
    if definition.has(Loop) or op.has_own_effects or not definition.known:
        return True
    if op.regions:
        inner = (part for region in op.regions for part in region)
        return not definition.has(RegionBranch) or any(map(may_fail, inner))
    if not _has_sound_sizes(op, sizes_fit):
        return True
    if definition.out_of_place in BODIES:
        body, broadcasts = _body(op), is_elementwise(op)
        return body is None or any(_may_fail(part, broadcasts) for part in body.block)
    return not _is_total(op)


def _has_sound_sizes(op: Operation, sizes_fit: bool) -> bool:
    """Static sizes were checked when the op was built, and so were constant axes and bounds."""
    values = [value for value in (*op.operands, *op.results) if value is not None]
    if not all(isinstance(value.type, TensorType | VecType) for value in values):
        return False
    types = [type for value in values for type in tensors(value.type)]
    if any(type.dims is None or 0 in type.dims for type in types if type.differentiable):
        return False
    for index, value in enumerate(op.operands):
        is_setting = op.definition.operand(index).form in (Form.INT, Form.INTS)
        if value is not None and is_setting and constant(value) is None:
            return False
    if all(type.static for type in types):
        return True
    operands = [value for value in op.operands if value is not None]
    return is_elementwise(op) and not op.write_count and (sizes_fit or _broadcast(operands))


def _broadcast(values: list[Value]) -> bool:
    if any(not isinstance(value.type, TensorType) or value.type.dims is None for value in values):
        return False
    sizes: dict[int, int] = {}
    for value in values:
        for axis, size in enumerate(reversed(symbolic_shape(value))):
            if size != 1 and (size == -1 or sizes.setdefault(axis, size) != size):
                return False
    return True


def _is_total(op: Operation) -> bool:
    """Has this primitive a result for all data? An integer may be an index or a divisor."""
    definition = op.definition.out_of_place
    read = {
        index: value
        for index, value in enumerate(op.operands)
        if value is not None
        and definition.reads_data(index)
        and definition.operand(index).form not in (Form.INT, Form.INTS)
    }
    integers = [
        index
        for index, value in read.items()
        if any(type.dtype in INTEGER for type in tensors(value.type))
    ]
    is_polynomial = read.keys() <= {*definition.linear, *definition.bilinear}
    if definition.has(Elementwise):
        keeps_integers = op.result.dtype in INTEGER and set(integers) - {0}
        return not keeps_integers or is_polynomial or definition.has(Commutative)
    selects = definition.has(MovesElements) or definition.has(Exact)
    return is_polynomial or (selects and set(integers) <= {0})
