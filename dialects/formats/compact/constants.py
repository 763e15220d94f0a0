"""From the literals and lists of the compact syntax to ops."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from lark import Token

from irtool.dialects import builtin, pd
from irtool.dialects.formats.compact import defaults
from irtool.ir.core.attributes import ANYWHERE, CPU, Attribute
from irtool.ir.core.builder import Builder
from irtool.ir.core.diagnostics import nearest, warn
from irtool.ir.core.graph import Operation, Value
from irtool.ir.core.limits import MAX_RANK
from irtool.ir.core.program import STOP_GRADIENT, stop_flag
from irtool.ir.core.signature import REQUIRED, Form
from irtool.ir.core.types import INTEGER, DType
from irtool.ir.text.compact import CompactParser, ListOf

_SUFFIX = re.compile(r"(.*?)((?:[iufc]|bf)\d+)?")
_DTYPES = {dtype.value: dtype for dtype in DType}
_LONGEST_INTEGER = 24  # characters; no dtype holds a longer one, and `int` may refuse it


class Constants:
    """Builds the ops that literals and lists stand for, where the current builder stands."""

    def __init__(self, parser: CompactParser) -> None:
        self.parser = parser
        self.is_printed = False  # whether the line at hand may be one that irtool printed

    def materialize(self, item: Any, form: Form, siblings: Sequence[Value]) -> Value | None:
        if item is None or isinstance(item, Value):
            return item
        with Builder.here(self.parser.start(item)):
            if isinstance(item, Token):
                number, dtype = self.literal(item, form, siblings)
                return _full(number, dtype, form)
            if form is Form.VEC or any(isinstance(part, Value) for part in item.items):
                return self.vec(item, form)
            return self.array(item, form, siblings)

    def vec(self, syntax: Any, form: Form) -> Value:
        values = [item for item in syntax.items if isinstance(item, Value)]
        inner = Form.INTS if form is Form.INTS else Form.TENSOR
        elements = [self.materialize(item, inner, values) for item in syntax.items]
        if None in elements:
            raise self.parser.error("a list cannot hold `none`", syntax)
        return _flagged(builtin.combine(*elements))

    def array(self, syntax: ListOf, form: Form, siblings: Sequence[Value]) -> Value:
        """A list of numbers, or a list of such lists."""
        shape, level = [], list[Any]([syntax])
        while level and all(isinstance(item, ListOf) for item in level):
            if len({len(item.items) for item in level}) > 1:
                break
            shape.append(len(level[0].items))
            level = [part for item in level for part in item.items]
        if not all(isinstance(item, Token) for item in level) or len(shape) > MAX_RANK:
            raise self.parser.error("this is not a rectangular list of numbers", syntax)
        literals = [self.literal(token, form, siblings) for token in level]
        numbers = [number for number, _ in literals]
        dtypes: set[DType | None] = {dtype for _, dtype in literals}
        dtypes = dtypes or {defaults.literal_dtype(0, form, siblings)}
        if len(dtypes) > 1 or None in dtypes:
            raise self.parser.error("the numbers of a list need one dtype", syntax)
        (dtype,) = dtypes
        if len(shape) == 1 and dtype is DType.int64:
            return _flagged(pd.full_int_array(value=numbers))
        return _flagged(pd.assign_value(shape=shape, dtype=dtype, values=numbers))

    def literal(
        self, token: Token, form: Form, siblings: Sequence[Value]
    ) -> tuple[defaults.Number, DType]:
        match = _SUFFIX.fullmatch(token)
        assert match is not None
        number, suffix = _number(match[1]), match[2]
        if suffix and suffix not in _DTYPES:
            raise self.parser.error(
                f"there is no element type '{suffix}'", token, nearest(suffix, _DTYPES)
            )
        dtype = _DTYPES[suffix] if suffix else defaults.literal_dtype(number, form, siblings)
        if dtype is None:
            hint = f"give it one, as in {token}f32"
            raise self.parser.error(f"no other operand tells the dtype of {token}", token, hint)
        if dtype in INTEGER:
            limits = np.iinfo(dtype.numpy)
            if not (limits.min <= number <= limits.max and math.floor(number) == number):
                raise self.parser.error(f"{token} does not fit in {dtype}", token)
            number = int(number)
        elif defaults.overflows(number, dtype) or (math.isinf(number) and "inf" not in token):
            self.overflow(token, match[1], dtype)
        return number, dtype

    def overflow(self, token: Token, digits: str, dtype: DType) -> None:
        """Paddle's constants do overflow, as a mask of -1e9 in float16, so printed text may too."""
        message, hint = f"{token} does not fit in {dtype}", "write inf if you mean infinity"
        if not self.is_printed or digits != defaults.literal_text(float(digits)):
            raise self.parser.error(message, token, hint)
        warn(message, self.parser.location(token), hint)


def _number(text: str) -> defaults.Number:
    if text in ("true", "false"):
        return text == "true"
    whole = text.lstrip("+-").isdigit() and text != "-0" and len(text) <= _LONGEST_INTEGER
    return int(text) if whole else float(text)


def _full(number: defaults.Number, dtype: DType | None, form: Form) -> Value:
    shape = defaults.literal_shape(form)
    value = int(number) if isinstance(number, bool) else number
    return _flagged(
        pd.full(shape=shape, value=value, dtype=dtype, place=CPU if shape else ANYWHERE)
    )


def default_operand(default: Any, form: Form, siblings: Sequence[Value]) -> Value | None:
    if default is REQUIRED or default is None:
        return None
    if form is Form.INTS:
        return _flagged(pd.full_int_array(value=[default] if isinstance(default, int) else default))
    return _full(default, defaults.literal_dtype(default, form, siblings), form)


def _flagged(value: Value) -> Value:
    assert value.op is not None
    fill_flags(value.op)
    return value


def fill_flags(op: Operation) -> None:
    """Give each result a `stop_gradient`: the one that is written, or else the default."""
    written = op.attributes.get(STOP_GRADIENT)
    flags: Attribute | None = written
    if written is None:
        flags = defaults.default_flags(op, stop_flag)
    elif isinstance(written, bool):
        flags = (written,) * len(op.results)
    others = {name: value for name, value in op.attributes.items() if name != STOP_GRADIENT}
    op.attributes = others | ({STOP_GRADIENT: flags} if flags else {})
