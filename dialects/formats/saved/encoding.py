"""Names, types and attributes as a saved program spells them, in both directions."""

import math
import re
from typing import Any, TypeVar

from irtool.dialects.formats.saved.meshes import op_placements_text, placement_text
from irtool.dialects.paddle.versions import FORMATS, NEWEST
from irtool.ir.core.attributes import (
    FLOAT32,
    NUMBER,
    Attribute,
    AttributeKind,
    Verbatim,
    shortest_float32,
)
from irtool.ir.core.diagnostics import IRError, require
from irtool.ir.core.limits import MAX_NESTING, MAX_RANK
from irtool.ir.core.types import NULL, ArrayType, DType, TensorType, Type, VecType
from irtool.ir.text.parser import parse_placement

T = TypeVar("T")
Node = dict[str, Any]

VERSION = FORMATS[NEWEST]

# A parameter has a form of its own, in which these flags are positional.
PARAMETER, PARAMETER_TAG, PARAMETER_NAME = "builtin.parameter", "p", "parameter_name"
PARAMETER_FLAGS = {
    "A": {"is_distributed": False, "is_parameter": True, "need_clip": True},
    "OA": {"persistable": True, "stop_gradient": False, "trainable": True},
}
RESULT_FLAGS = ("persistable", "stop_gradient")

_DIALECTS = {"0": "builtin", "1": "pd_op", "2": "cf", "3": "custom_op", "4": "pd_dist"}
_NUMBERS = {dialect: number for number, dialect in _DIALECTS.items()}
_ELEMENT_TAGS = {dtype: f"0.t_{dtype.value}" for dtype in DType} | {
    DType.bool: "0.t_bool",
    DType.uint8: "0.t_ui8",
}
_ELEMENTS = {tag: dtype for dtype, tag in _ELEMENT_TAGS.items()}
_HANDLES = {f"2.t_{name}": Type(f"cf.{name}") for name in ("stack", "inlet", "outlet")}
_DTYPE_NAMES = {dtype: dtype.name for dtype in DType} | {DType.Undefined: "Undefined(ALL_DTYPE)"}
_DTYPES = {name: dtype for dtype, name in _DTYPE_NAMES.items()}
_PLACES = {0: "undefined", 1: "cpu", 2: "gpu", 3: "gpu_pinned", 4: "xpu", 5: "xpu_pinned", 7: "ipu"}
_PLACE_KINDS = {name: kind for kind, name in _PLACES.items()}
_CUSTOM_PLACE = 9
_PLACE = re.compile(r"Place\((\w*)(?::(\d{1,9}))?\)")
_NON_FINITE = {"INF": math.inf, "-INF": -math.inf, "NAN": math.nan, "NaN": math.nan}
_NAME = re.compile(r"[\w.@]+")
_JSON_TYPES = {
    dict: "an object",
    list: "a list",
    str: "a string",
    int: "an integer",
    bool: "true or false",
}
_USE_TEXT = "write the text instead"

_opaque_types: dict[Type, Node] = {}  # how each type that irtool does not know was saved


def is_set(flag: Attribute | None) -> bool:
    """Paddle writes the flag of a single value either bare or as a list of one."""
    return flag in (True, (True,))


def field(node: Any, key: str, expected: type[T], default: T | None = None) -> T:
    if type(node) is not dict:
        raise IRError(f"malformed: expected an object with the key '{key}'")
    value = node.get(key, default)
    if type(value) is not expected:
        fault = f"must be {_JSON_TYPES[expected]}" if key in node else "is missing"
        raise IRError(f"malformed: '{key}' {fault}")
    return value


def decode_name(tag: str) -> str:
    """The name of an op, a type or an attribute, with its dialect's number spelled out."""
    if not _NAME.fullmatch(tag):
        raise IRError(f"malformed: {tag[:80]!r} is not a name")
    number, dot, rest = tag.partition(".")
    return _DIALECTS.get(number, number) + dot + rest if dot else tag


def encode_name(name: str) -> str:
    dialect, dot, rest = name.partition(".")
    return _NUMBERS.get(dialect, dialect) + dot + rest


def decode_type(node: Any, depth: int = 0) -> Type:
    tag = field(node, "#", str)
    if tag in ("0.t_dtensor", "1.t_dense_tensor_array"):
        parts = field(node, "D", list)
        require(len(parts) >= 2, "malformed: a tensor type needs an element type and sizes")
        element = field(parts[0], "#", str)
        if element not in _ELEMENTS:
            raise IRError(f"there is no element type '{element}'")
        if tag != "0.t_dtensor":
            return ArrayType(_ELEMENTS[element])
        dims = _integers(parts[1])
        require(
            len(dims) <= MAX_RANK, f"a tensor has rank {len(dims)}, and the limit is {MAX_RANK}"
        )
        return TensorType(dims, _ELEMENTS[element])
    if tag == "4.t_dist_dtensor" and depth < MAX_NESTING:
        parts = field(node, "D", list)
        require(len(parts) >= 2, "malformed: a tensor on a mesh needs a type and a placement")
        plain = decode_type(parts[0], depth + 1)
        if not isinstance(plain, TensorType):
            raise IRError(f"malformed: {plain} cannot lie on a mesh")
        placement = parse_placement(placement_text(parts[1]), plain.dims)
        return TensorType(plain.dims, plain.dtype, placement)
    if tag == "0.t_vec":
        require(depth < MAX_NESTING, f"vecs nest more than {MAX_NESTING} deep")
        return VecType([decode_type(element, depth + 1) for element in field(node, "D", list)])
    if tag == "NULL":
        return NULL
    if tag in _HANDLES:
        return _HANDLES[tag]
    dialect, _, name = decode_name(tag).partition(".")
    opaque = Type(f"{dialect}.{name.removeprefix('t_')}<{_words(node.get('D', []))}>")
    _opaque_types[opaque] = node
    return opaque


def encode_type(type: Type) -> Node:
    if isinstance(type, TensorType):
        if type.placement:
            message = f"{type} lies on a mesh, and irtool saves only plain tensors"
            raise IRError(message, hint=_USE_TEXT)
        if type.dims is None:
            message = f"{type} has no known rank, and a saved program needs one"
            raise IRError(message, hint=_USE_TEXT)
        require(
            type.dtype is not DType.Undefined,
            f"{type} has no element type, and a saved program needs one",
        )
        return {
            "#": "0.t_dtensor",
            "D": [{"#": _ELEMENT_TAGS[type.dtype]}, list(type.dims), "NCHW", [], 0],
        }
    if isinstance(type, VecType):
        return {"#": "0.t_vec", "D": list(map(encode_type, type.elements))}
    if isinstance(type, ArrayType):
        return {"#": "1.t_dense_tensor_array", "D": [{"#": _ELEMENT_TAGS[type.dtype]}, [], "NCHW"]}
    if type is not NULL and type not in _opaque_types:
        raise IRError(f"the type {type} has no saved form", hint=_USE_TEXT)
    return _opaque_types.get(type, {"#": "NULL"})


def _integers(items: Any) -> tuple[int, ...]:
    whole = type(items) is list and all(type(n) is int and -(1 << 63) <= n < 1 << 63 for n in items)
    require(whole, "malformed: expected a list of 64-bit integers")
    return tuple(items)


def _words(data: Any, depth: int = 0) -> str:
    """Data that irtool does not understand, in a form that may stand in PIR text."""
    require(depth < MAX_NESTING, f"lists nest more than {MAX_NESTING} deep")
    if isinstance(data, dict | list):
        items = data.values() if isinstance(data, dict) else data
        return ",".join([_words(item, depth + 1) for item in items])
    return re.sub(r"[^\w.-]", "_", str(data))


def decode_attribute(node: Any, kind: AttributeKind | None, depth: int = 0) -> Attribute:
    """`kind` is what the op declares, if it does."""
    require(depth <= MAX_NESTING, f"lists nest more than {MAX_NESTING} deep")
    match tag := field(node, "#", str):
        case "0.a_bool":
            return field(node, "D", bool)
        case "0.a_array":
            item = kind and (kind.item or kind)
            return tuple(
                [decode_attribute(entry, item, depth + 1) for entry in field(node, "D", list)]
            )
        case "0.a_i32" | "0.a_i64" | "0.a_index":
            return _integers([field(node, "D", int)])[0]
        case "0.a_f32" | "0.a_f64":
            written = _NON_FINITE.get(field(node, "VD", str)) if "VD" in node else node.get("D")
            is_single = tag == "0.a_f32" and kind in (FLOAT32, None)
            return shortest_float32(_real(written)) if is_single else _real(written)
        case "0.a_c64" | "0.a_c128":
            parts = field(node, "D", list)
            require(len(parts) == 2, "malformed: a complex number has two parts")
            return complex(*map(_real, parts))
        case "0.a_str" | "0.a_tensorname":
            return decode_string(field(node, "D", str))
        case "1.a_intarray":
            return _integers(node.get("D"))
        case "1.a_dtype":
            return _DTYPES.get(name := field(node, "D", str)) or Verbatim(_words(name))
        case "1.a_place":
            return _decode_place(field(node, "D", list))
        case "1.a_scalar":
            parts = field(node, "D", list)[1:]
            require(len(parts) in (1, 2), "malformed: a scalar is a dtype and a number")
            if len(parts) == 2:
                return complex(*map(_real, parts))
            return parts[0] if type(parts[0]) is bool or type(parts[0]) is int else _real(parts[0])
        case "1.a_layout":
            return Verbatim(_words(field(node, "D", str)))
        case "4.a_op_dist":
            return Verbatim(op_placements_text(field(node, "D", list)))
    return Verbatim(f"<{decode_name(tag)}:{_words(node.get('D', []))}>")


def decode_string(text: str) -> str:
    require(
        text.isascii() or not re.search("[\ud800-\udfff]", text),
        "malformed: a string is not valid Unicode",
    )
    return text


def _real(number: Any) -> float:
    require(
        type(number) is float or (type(number) is int and abs(number) < 1e308),
        "malformed: expected a number",
    )
    return float(number)


def _decode_place(parts: list[Any]) -> Verbatim:
    require(
        list(map(type, parts)) == [int, int, str],
        "malformed: a place is a kind, a number and a name",
    )
    name = _PLACES.get(parts[0]) or re.sub(r"\W", "_", parts[2])
    has_number = name != "cpu" and not name.endswith("_pinned")
    return Verbatim(f"Place({name}:{parts[1]})" if has_number else f"Place({name})")


def encode_attribute(value: Attribute, kind: AttributeKind | None) -> Node:
    """`value` is as `kind.convert` gives it. Without a kind, it gets the most usual tag."""
    if kind is None:
        tag = _usual_tag(value)
    elif kind is NUMBER:
        tag = _number_tag(value)
    else:
        tag = kind.tag
    if isinstance(value, tuple):
        if tag == "1.a_intarray":
            return {"#": tag, "D": list(value)}
        return {"#": tag, "D": [encode_attribute(item, kind and kind.item) for item in value]}
    if isinstance(value, DType):
        return {"#": tag, "D": _DTYPE_NAMES[value]}
    if isinstance(value, Verbatim):
        return {"#": tag, "D": _encode_place(value) if tag == "1.a_place" else value.text}
    if isinstance(value, complex):
        finite = math.isfinite(value.real) and math.isfinite(value.imag)
        require(finite, "a complex number that is not finite has no saved form")
        return {"#": tag, "D": [value.real, value.imag]}
    if tag not in ("0.a_f32", "0.a_f64"):
        return {"#": tag, "D": value}
    if math.isfinite(number := float(value)):
        return {"#": tag, "D": number}
    # Paddle writes "NaN", but reads only "NAN".
    return {"#": tag, "VD": "NAN" if math.isnan(number) else "INF" if number > 0 else "-INF"}


def _number_tag(value: Attribute) -> str:
    """A double, as Paddle writes any number, unless that would lose digits."""
    if isinstance(value, complex):
        return "0.a_c128"
    rounds = isinstance(value, int) and abs(value) < 1 << 63 and float(value) != value
    return "0.a_i64" if rounds else "0.a_f64"


def _usual_tag(value: Attribute) -> str:
    if isinstance(value, Verbatim):
        if value.text in ("NCHW", "NHWC", "NCDHW", "NDHWC", "ONEDNN", "Undefined(AnyLayout)"):
            return "1.a_layout"
        return "1.a_place"
    if isinstance(value, int) and not isinstance(value, bool):
        if abs(value) < 1 << 31:
            return "0.a_i32"
        return "0.a_i64" if abs(value) < 1 << 63 else "0.a_f64"
    tags = {
        bool: "0.a_bool",
        str: "0.a_str",
        tuple: "0.a_array",
        DType: "1.a_dtype",
        complex: "0.a_c128",
    }
    return next((tag for base, tag in tags.items() if isinstance(value, base)), "0.a_f64")


def _encode_place(place: Verbatim) -> list[Any]:
    match = _PLACE.fullmatch(place.text)
    if match is None:
        raise IRError(f"the value {place} has no saved form", hint=_USE_TEXT)
    name, number = match[1] or "undefined", int(match[2] or 0)
    if name in _PLACE_KINDS:
        return [_PLACE_KINDS[name], number, ""]
    return [_CUSTOM_PLACE, number, name]
