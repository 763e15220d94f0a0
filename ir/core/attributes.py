"""Attribute values, which are plain Python values, and the kinds that an op may declare."""

import math
import struct
from collections.abc import Callable
from typing import Annotated, Any, TypeAlias

import attrs
import numpy as np

from irtool.ir.core.types import DType


@attrs.frozen
class Verbatim:
    """An attribute that irtool only carries along, such as a place or a kernel key."""

    text: str

    def __repr__(self) -> str:
        return self.text


Attribute: TypeAlias = (
    bool | int | float | complex | str | DType | Verbatim | tuple["Attribute", ...]
)

CPU = Verbatim("Place(cpu)")
ANYWHERE = Verbatim("Place(undefined:0)")

BOOKKEEPING = frozenset(
    """stop_gradient persistable trainable is_parameter is_distributed need_clip struct_name
    origin_id op_role chunk_id op_dist_attr op_callstack sym_shape_str comp_op_name
    execution_stream scheduling_priority place shard replace_all_uses_with_reshard_var
    checksum""".split()
)
"""Attributes that any op may carry, and that do not change what it computes."""


def format_attribute(value: Attribute) -> str:
    if value is True or value is False:
        return "true" if value else "false"
    if isinstance(value, tuple):
        return f"[{','.join(map(format_attribute, value))}]"
    if isinstance(value, str):
        return '"' + value.replace('"', '\\"') + '"'
    if isinstance(value, float):
        return _format_float(value)
    if isinstance(value, complex):
        return f"real:{_format_float(value.real)} imag:{_format_float(value.imag)}"
    return str(value)


def _format_float(value: float) -> str:
    """Paddle's six digits where they are enough, and all the digits otherwise."""
    if math.isnan(value):
        return "-nan" if math.copysign(1, value) < 0 else "nan"
    short = f"{value:g}"
    return short if float(short) == value else repr(value).removesuffix(".0")


def to_float32(value: float) -> float:
    try:
        return float(struct.unpack("f", struct.pack("f", value))[0])
    except OverflowError:
        return math.copysign(math.inf, value)


def shortest_float32(value: float) -> float:
    """The number with the fewest digits that rounds to the same float32."""
    exact = to_float32(value)
    shorter = (float(f"{exact:.{digits}g}") for digits in range(6, 10))
    return next((short for short in shorter if to_float32(short) == exact), exact)


@attrs.frozen(eq=False)
class AttributeKind:
    """What an attribute may hold. `convert` gives what rules see, or raises ValueError."""

    description: str
    convert: Callable[[Any], Any]
    tag: str  # in a saved program
    item: "AttributeKind | None" = None
    choices: tuple[Any, ...] = ()  # if it may hold only these


def _check(value: Any, holds: bool) -> Any:
    if not holds:
        raise ValueError(value)
    return value


def _integer(bits: int) -> Callable[[Any], int]:
    def convert(value: Any) -> int:
        whole = isinstance(value, int | float) and not isinstance(value, bool) and value % 1 == 0
        return int(_check(value, whole and -(1 << bits - 1) <= value < 1 << bits - 1))

    return convert


def _real(value: Any) -> float:
    return float(_check(value, isinstance(value, int | float) and not isinstance(value, bool)))


def _text(value: Any) -> str:
    # The previews of 2023 left strings unquoted, so a word counts as one.
    return str(_check(value, isinstance(value, str | Verbatim | DType)))


def list_of(item: AttributeKind, tag: str = "0.a_array") -> AttributeKind:
    def convert(value: Any) -> tuple[Any, ...]:
        return tuple(map(item.convert, _check(value, isinstance(value, tuple))))

    return AttributeKind(f"list of {item.description}", convert, tag, item)


def one_of(choices: tuple[Any, ...]) -> AttributeKind:
    base = KINDS[type(choices[0])]

    def convert(value: Any) -> Any:
        converted = base.convert(value)
        return _check(converted, converted in choices)

    description = " or ".join(map(format_attribute, choices))
    return AttributeKind(description, convert, base.tag, choices=choices)


INT32 = AttributeKind("int32", _integer(32), "0.a_i32")
INT64 = AttributeKind("int64", _integer(64), "0.a_i64")
FLOAT32 = AttributeKind("float32", lambda v: to_float32(_real(v)), "0.a_f32")
FLOAT64 = AttributeKind("float64", _real, "0.a_f64")
NUMBER = AttributeKind(
    "number", lambda v: _check(v, isinstance(v, int | float | complex)), "0.a_f64"
)

KINDS: dict[Any, AttributeKind] = {
    bool: AttributeKind(
        "bool", lambda v: bool(_check(v, isinstance(v, int) and v in (0, 1))), "0.a_bool"
    ),
    int: INT32,
    float: FLOAT64,
    complex: NUMBER,
    str: AttributeKind("string", _text, "0.a_str"),
    DType: AttributeKind("dtype", lambda v: _check(v, isinstance(v, DType)), "1.a_dtype"),
    Verbatim: AttributeKind("place", lambda v: _check(v, isinstance(v, Verbatim)), "1.a_place"),
}
"""The kind that a plain Python annotation stands for. The aliases below spell the rest."""

Int64 = Annotated[int, INT64]
Float32 = Annotated[float, FLOAT32]
Int32s = tuple[int, ...]
Int64s = Annotated[tuple[int, ...], list_of(INT64)]
IntArray = Annotated[tuple[int, ...], list_of(INT64, "1.a_intarray")]
Place = Verbatim


def to_attribute(value: Any) -> Any:
    """A Python or NumPy value as an attribute value."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    return tuple(map(to_attribute, value)) if isinstance(value, list | tuple | range) else value
