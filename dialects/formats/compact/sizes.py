"""The comments in which the compact syntax shows what is known of sizes of -1."""

import re
from collections.abc import Mapping

from irtool.ir.analysis.same_shape import symbolic_shape
from irtool.ir.core.diagnostics import NotStaticError
from irtool.ir.core.graph import Operation, Value
from irtool.ir.core.sizes import Symbol, format_size, symbols_of
from irtool.ir.core.types import Dims, TensorType

_WIDTH = 80


def size_comment(op: Operation, names: Mapping[Value, str]) -> str:
    """`  // [x[0], 6]` for the first result, unless an operand's shape or its type says as much."""
    shape = _dynamic_shape(op.result) if op.results else None
    if shape is None or shape in map(_dynamic_shape, op.operands):
        return ""
    own = [op.result, op.params[op.definition.input_name] if op.definition.input_name else None]
    owners = {symbol.owner for symbol in symbols_of(shape)}
    if owners <= set(own):
        return ""

    def name(symbol: Symbol) -> str:
        owner = symbol.owner
        if isinstance(owner, Value) and owner in names:
            return str(Symbol(names[owner], symbol.index, symbol.signed))
        return str(symbol) if isinstance(owner, str) and re.fullmatch(r"[\w.@]+", owner) else "?"

    text = ", ".join(format_size(size, name) for size in shape)
    return f"  // [{text}]" if len(text) <= _WIDTH else ""


def _dynamic_shape(value: Value | None) -> Dims | None:
    if value is None or not isinstance(value.type, TensorType) or value.type.static:
        return None
    try:
        return symbolic_shape(value)
    except NotStaticError:
        return None
