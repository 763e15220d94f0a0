"""All that type inference and the tracing of bodies may know of an op's operands.

That is their types, and the entries of those that stand for sizes, axes or numbers. Facts are
hashable, so what follows from them is computed once for all ops that share them.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from irtool.ir.core.diagnostics import NotStaticError
from irtool.ir.core.graph import StandIn, Value
from irtool.ir.core.opdef import OpDef
from irtool.ir.core.signature import Form, parameters
from irtool.ir.core.types import INTEGER, TensorType, Type, tensors
from irtool.ir.ops.constants import UNKNOWN, constant, known_ints
from irtool.ir.ops.tables import SHAPE_RULES, rule_cache

Fact = Type | tuple[Type, Any] | None
"""An operand's type; with its entries, if it stands for numbers; or None if it is absent."""

_informative: dict[OpDef, frozenset[int]] = rule_cache()


def informative(definition: OpDef) -> frozenset[int]:
    """The operands whose data, and not only their type, may decide the result types or the body."""
    found = _informative.get(definition)
    if found is None:
        rule = SHAPE_RULES.get(definition.out_of_place)
        named = parameters(rule).positional if rule else ()
        found = _informative[definition] = frozenset(
            index
            for index, operand in enumerate(definition.operands)
            if operand.form in (Form.INTS, Form.INT)
            or (operand.form is Form.NUMBER and operand.name in named)
        )
    return found


def facts(definition: OpDef, operands: Sequence[Value | None]) -> tuple[Fact, ...]:
    found: list[Fact] = [None if value is None else value.type.plain for value in operands]
    for index in informative(definition):
        if index < len(operands) and (value := operands[index]) is not None:
            found[index] = (value.type.plain, _entries(value, definition.operands[index].form))
    return tuple(found)


def _entries(value: Value, form: Form) -> Any:
    if form is Form.INTS:
        if any(tensor.dtype not in INTEGER for tensor in tensors(value.type)):
            return None  # the check of the operands reports it
        try:
            return known_ints(value)
        except NotStaticError:
            return None
    data = constant(value)
    if data is None or data.size != 1:
        return None
    number = data.item()
    if isinstance(number, complex) and form is Form.INT:
        return None
    if form is Form.NUMBER:
        return number
    return int(number) if number % 1 == 0 else None


def type_of(fact: Fact) -> Type | None:
    return fact[0] if isinstance(fact, tuple) else fact


def stand_in_for(fact: Fact) -> Value | None:
    """A value of which just this is known."""
    if not isinstance(fact, tuple):
        return None if fact is None else StandIn(fact)
    type, entries = fact
    if entries is None or not type.static:
        return StandIn(type)
    listed = entries if isinstance(entries, tuple) else (entries,)
    flat = [UNKNOWN if entry is None else entry for entry in listed]
    if isinstance(type, TensorType):
        return StandIn(type, contents=_array(flat, type))
    return StandIn(type, contents=list(map(_array, flat, tensors(type))))


def _array(entries: Any, type: TensorType) -> Any:
    return np.array(entries, type.dtype.numpy).reshape(type.shape)
