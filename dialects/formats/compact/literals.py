"""Which constants and vecs the compact syntax writes in the operands that use them, and how."""

from collections.abc import Mapping, Sequence

import numpy as np

from irtool.dialects.formats.compact.defaults import (
    Number,
    default_flags,
    literal_dtype,
    literal_shape,
    literal_text,
    overflows,
)
from irtool.ir.analysis.lost_digits import is_rounded
from irtool.ir.core.attributes import shortest_float32
from irtool.ir.core.graph import Operation, Value
from irtool.ir.core.printer import has_own_name
from irtool.ir.core.program import Program, stop_flag
from irtool.ir.core.signature import Form
from irtool.ir.core.types import FLOAT, INTEGER, DType


class Literals:
    """`op in literals` if the op has no line, since all its users spell it out."""

    def __init__(self, program: Program) -> None:
        self._inlined: set[Operation] = set()
        for op in program.walk():
            if op.name in _FITS and _may_move(op):
                forms = {
                    user.definition.operand(index).form
                    for user in op.result.uses
                    for index, value in enumerate(user.operands)
                    if value is op.result
                }
                if all(_FITS[op.name](op, form) for form in forms):
                    self._inlined.add(op)

    def __contains__(self, op: object) -> bool:
        return op in self._inlined

    def operands(self, op: Operation, names: Mapping[Value, str]) -> list[str]:
        forms = [op.definition.operand(index).form for index in range(len(op.operands))]
        siblings = [
            value
            for value, form in zip(op.operands, forms)
            if value is not None and form is Form.TENSOR and value.op not in self._inlined
        ]
        return [self._text(value, form, siblings, names) for value, form in zip(op.operands, forms)]

    def _text(
        self, value: Value | None, form: Form, siblings: Sequence[Value], names: Mapping[Value, str]
    ) -> str:
        if value is None:
            return "none"
        op = value.op
        if op is None or op not in self._inlined:
            return names.get(value, "<<UNDEFINED>>")
        if op.name == "pd_op.full_int_array":
            return f"[{', '.join(map(str, op.params['value']))}]"
        if op.name == "builtin.combine":
            return f"[{', '.join(self._text(part, Form.ANY, (), names) for part in op.operands)}]"
        number = _number(op)
        assert number is not None
        implied = literal_dtype(number, form, siblings)
        if value.dtype is DType.float32 and implied is not DType.float32:
            number = shortest_float32(number)
        text = literal_text(number)
        plain = literal_dtype(number, form, siblings) is value.dtype
        return text if plain else text + value.dtype.value


def _may_move(op: Operation) -> bool:
    """May the op be built anew at each of its users, with no name and default flags?"""
    result = op.result
    placed = result.type.plain is not result.type
    if not result.uses or result.writers or placed or has_own_name(result):
        return False
    if any(value is None or value.mutable for value in op.operands):
        return False
    if not result.type.differentiable:
        return True
    if stop_flag(result) is None:
        return not op.operands or not any(map(stops_a_result, result.uses))
    return (stop_flag(result),) == default_flags(op, stop_flag)


def stops_a_result(op: Operation) -> bool:
    return any(result.type.differentiable and stop_flag(result) for result in op.results)


def _number(full: Operation) -> Number | None:
    """The literal for a `full`, unless its value needs a conversion that a literal is refused."""
    value, dtype = full.params["value"], full.params["dtype"]
    if isinstance(value, complex):
        return None
    if dtype is DType.bool:
        return bool(value)
    if dtype in FLOAT:
        return None if overflows(value, dtype) else float(value)
    if dtype in INTEGER and value % 1 == 0 and not is_rounded(value):
        limits = np.iinfo(dtype.numpy)
        return int(value) if limits.min <= value <= limits.max else None
    return None


def _number_fits(op: Operation, form: Form) -> bool:
    takes_number = form in (Form.TENSOR, Form.INT, Form.NUMBER)
    return takes_number and op.params["shape"] == literal_shape(form) and _number(op) is not None


def _integers_fit(op: Operation, form: Form) -> bool:
    return form is Form.INTS and op.params["dtype"] is DType.int64


def _vec_fits(op: Operation, form: Form) -> bool:
    return form in (Form.VEC, Form.INTS) and bool(op.operands) and op.result.use_count == 1


_FITS = {
    "pd_op.full": _number_fits,
    "pd_op.full_int_array": _integers_fit,
    "builtin.combine": _vec_fits,
}
