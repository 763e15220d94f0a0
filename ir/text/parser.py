"""From the text of one dump to a syntax tree, by the grammar in pir.lark."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, ClassVar, NamedTuple

from lark import Lark, Token, Transformer, UnexpectedInput, UnexpectedToken

from irtool.ir.core.attributes import Attribute, Verbatim
from irtool.ir.core.diagnostics import IRError, Location, nearest
from irtool.ir.core.limits import MAX_NESTING, MAX_RANK
from irtool.ir.core.types import ArrayType, DType, Mesh, Placement, TensorType, Type, VecType
from irtool.ir.text.tables import build_parser

Signature = tuple[tuple[Type, ...] | None, tuple[Type, ...]]


class BlockSyntax(NamedTuple):
    arguments: list[tuple[Token, Token | None]]
    ops: list["OpSyntax"]


class OpSyntax(NamedTuple):
    head: Token
    operands: Token
    attributes: Token | None
    types: Token | None  # a signature, result types alone, or nothing
    regions: Sequence[BlockSyntax]


_ELEMENTS = {dtype.value: dtype for dtype in DType} | {"bool": DType.bool}
_WORDS: dict[str, Attribute] = {"true": True, "false": False, **DType.__members__}
_BARE_MESH = re.compile(r"mesh_shape:\[(\d{1,9}(?:,\d{1,9}){0,9})\],(?= ?dims_map)")
_MAX_UNLISTED_PROCESSES = 1 << 16  # a few characters must not cost much memory
_PLACEMENT = re.compile(
    r"mesh_shape:\[([\d,]*)\],process_ids:\[([\d,]*)\],.*?dims_mappings:\[([-\d,]*)\]"
)


def _integers(text: str) -> tuple[int, ...]:
    return tuple(int(number) for number in text.split(",") if number)


def _real(text: str) -> int | float:
    is_integer = text.lstrip("+-").isdigit() and text != "-0" and len(text) < 25
    number = int(text) if is_integer else float(text)
    if math.isinf(number) and "inf" not in text.lower():
        raise IRError(f"{text[:40]} does not fit in float64", hint="write inf if you mean infinity")
    return number


def _dictionary(entries: list[tuple[str, Attribute]]) -> dict[str, Attribute]:
    found = dict(entries)
    if len(found) < len(entries):
        ((name, _),) = Counter(name for name, _ in entries).most_common(1)
        raise IRError(f"the attribute '{name}' is given twice")
    return found


def _part(line: Token, start: int, end: int | None) -> Token:
    """A piece of a token that starts on its first line. `Token(...)` would take thrice as long."""
    part = str.__new__(Token, text := line[start:end])
    part.type, part.value = line.type, text
    part.line, part.column = line.line, (line.column or 1) + start
    return part


class _Build(Transformer[Token, Any]):
    """Makes each node as the parser reduces it, so that no tree is built and nothing recurses."""

    def program(self, parts: list[Any]) -> Any:
        return parts[0]

    region = last = staticmethod(lambda parts: parts[-1])
    arguments = regions = staticmethod(lambda parts: parts)
    argument = signature = types = staticmethod(lambda parts: tuple(parts))
    result_types = staticmethod(lambda parts: (None, parts[0]))
    attributes = staticmethod(_dictionary)

    def block(self, parts: list[Any]) -> BlockSyntax:
        return BlockSyntax(parts[1] or [], parts[2:])

    def line_op(self, parts: list[Token]) -> OpSyntax:
        (line,) = parts
        operands, attributes, types = line.index('" ') + 2, line.index("{"), line.rindex("}") + 2
        return OpSyntax(
            _part(line, 0, operands),
            _part(line, operands, attributes),
            _part(line, attributes, types),
            _part(line, types, None),
            (),
        )

    def plain_op(self, parts: list[Any]) -> OpSyntax:
        return OpSyntax(parts[0], parts[1], parts[2], parts[3], ())

    def region_op(self, parts: list[Any]) -> OpSyntax:
        return OpSyntax(parts[0], parts[1], parts[2], parts[3], [parts[4], *parts[5]])

    def loop_op(self, parts: list[Any]) -> OpSyntax:
        return OpSyntax(parts[0], parts[1], None, None, [parts[2]])

    def entry(self, parts: list[Any]) -> tuple[str, Attribute]:
        return str(parts[0]), parts[1]

    def number(self, parts: list[Token]) -> Attribute:
        return _real(parts[0])

    def complex(self, parts: list[Token]) -> Attribute:
        return complex(float(parts[0]), float(parts[1]))

    def string(self, parts: list[Token]) -> Attribute:
        return parts[0][1:-1].replace('\\"', '"')

    def word(self, parts: list[Token]) -> Attribute:
        return _WORDS.get(parts[0], Verbatim(" ".join(parts[0].split())))

    def tensor(self, parts: list[Any]) -> Type:
        _, sizes, element, placement = parts
        dims = None if sizes == "*x" else [int(size) for size in (sizes or "").split("x")[:-1]]
        if len(dims or ()) > MAX_RANK:
            raise IRError(f"a tensor has rank {len(dims or ())}, and the limit is {MAX_RANK}")
        dtype = _element(element)
        if placement:
            placement = parse_placement(" ".join(placement.split()), dims)
        return TensorType(dims, dtype, placement)

    def array(self, parts: list[Any]) -> Type:
        return ArrayType(_element(parts[1]))

    def vec(self, parts: list[Any]) -> Type:
        return VecType(parts[1])

    def opaque(self, parts: list[Token]) -> Type:
        return Type(" ".join(parts[0].split()))

    def list(self, parts: Any) -> Attribute:
        return tuple(parts[1:])


def _element(name: str) -> DType:
    if name not in _ELEMENTS:
        raise IRError(f"there is no element type '{name}'", hint=nearest(name, _ELEMENTS))
    return _ELEMENTS[name]


def _with_processes(text: str) -> str:
    """Until 2024, Paddle printed only the shape of a type's mesh. Its processes count from 0."""
    match = _BARE_MESH.match(text)
    if match is None or (count := math.prod(_integers(match[1]))) > _MAX_UNLISTED_PROCESSES:
        return text
    return f"{match[0]}process_ids:[{','.join(map(str, range(count)))}],{text[match.end() :]}"


def parse_placement(text: str, dims: Sequence[int] | None) -> Placement:
    text = _with_processes(text)
    match = _PLACEMENT.match("".join(text.split()))
    try:
        shape, processes, mapping = map(_integers, match.groups() if match else ())
    except ValueError:
        raise IRError("a mesh type needs mesh_shape, process_ids and dims_mappings") from None
    sharded = [axis for axis in mapping if axis != -1]
    if len(set(sharded)) < len(sharded) or not all(0 <= axis < len(shape) for axis in sharded):
        raise IRError(f"dims_mappings {list(mapping)} does not fit a mesh of shape {list(shape)}")
    if dims and len(mapping) != len(dims):
        raise IRError(
            f"dims_mappings has {len(mapping)} entries, but the tensor has rank {len(dims)}"
        )
    return Placement(Mesh(shape, processes), mapping, text)


@cache
def _lark() -> Lark:
    return build_parser("pir", ["program", "attributes", "signature", "result_types"], _Build())


_EXPECTED = {
    "HEAD": 'an op, as in (%0) = "pd_op.relu" ...',
    "OPERANDS": "operands in ( )",
    "ATTRIBUTES": "attributes in { }",
    "SIGNATURE": "the types, as in : (...) -> ...",
    "KEY": "an attribute's name",
    "NUMBER": "a value",
    "TENSOR": "a type",
    "ELEMENT": "an element type",
    "COLON": "':'",
    "COMMA": "','",
    "MORETHAN": "'>'",
    "RSQB": "']'",
    "RPAR": "')'",
    "RBRACE": "'}'",
    "LBRACE": "'{'",
}
_SIGNATURE = re.compile(r":\s*\(")
_BRACKETS = re.compile(r'"[^"]*"|[][]')
_ENTRY = re.compile(r'\w++:(?:\[[^][{}"]*+\]|"[^"\\]*+"|[^][{},"]++)(?=,\w|\}\s*\Z)')


class Parser:
    """Parses one dump, and the pieces of its ops. `origin` is where the dump starts."""

    expected: ClassVar[dict[str, str]] = _EXPECTED  # how a message names each terminal

    def __init__(self, origin: Location) -> None:
        self.origin = origin
        self._pieces: dict[str, Any] = {}

    def location(self, token: Token, offset: int = 0) -> Location:
        line = self.origin.line + (token.line or 1) - 1
        if offset and (newline := token.rfind("\n", 0, offset)) >= 0:
            return Location(
                self.origin.source, line + token.count("\n", 0, offset), offset - newline
            )
        margin = self.origin.column - 1 if line == self.origin.line else 0
        return Location(self.origin.source, line, margin + (token.column or 1) + offset)

    def program(self, text: str) -> BlockSyntax:
        block: BlockSyntax = self._parse("program", Token("", text, line=1, column=1))
        return block

    def types(self, token: Token) -> Signature:
        """Operand types, if the op prints them, and result types."""
        found: Signature | None = self._pieces.get(text := token.value)
        if found is None:
            start = "signature" if _SIGNATURE.match(text) else "result_types"
            found = self._pieces[text] = self._piece(start, token)
        return found

    def attributes(self, token: Token | None) -> Mapping[str, Attribute]:
        if token is None:
            return {}
        found: Mapping[str, Attribute] | None = self._pieces.get(token.value)
        if found is None:
            found = self._pieces[token.value] = self._attributes(token)
        return found

    def _attributes(self, token: Token) -> dict[str, Attribute]:
        # `struct_name` makes most dictionaries unique, so remember their entries one by one.
        entries = _ENTRY.findall(token)
        if "{" + ",".join(entries) + "}" == token.rstrip():
            try:
                return _dictionary(list(map(self._entry, entries)))
            except (IRError, ValueError):
                pass  # parse it whole, for the exact place of the fault
        return dict(self._piece("attributes", token))

    def _entry(self, text: str) -> tuple[str, Attribute]:
        found: tuple[str, Attribute] | None = self._pieces.get(text)
        if found is None:
            name, _, value = text.partition(":")
            if value[0] == '"':
                found = name, value[1:-1]
            else:
                (found,) = self._parse("attributes", Token("", f"{{{text}}}")).items()
            self._pieces[text] = found
        return found

    def _piece(self, start: str, token: Token) -> Any:
        depth = 0
        if token.count("[") > MAX_NESTING:
            for match in _BRACKETS.finditer(token):
                depth += (match[0] == "[") - (match[0] == "]")
                if depth > MAX_NESTING:
                    raise IRError(
                        f"lists nest more than {MAX_NESTING} deep",
                        self.location(token, match.start()),
                    )
        return self._parse(start, token)

    def _parse(self, start: str, token: Token) -> Any:
        try:
            return _lark().parse(str(token), start=start)
        except UnexpectedInput as error:
            raise self.syntax_error(error, token) from None
        except IRError as error:
            first = error.diagnostics[0]
            raise IRError(first.message, self.location(token), first.hint) from None

    def syntax_error(self, error: UnexpectedInput, token: Token) -> IRError:
        ended = isinstance(error, UnexpectedToken) and error.token.type == "$END"
        offset = len(token.rstrip()) if ended else error.pos_in_stream or 0
        rest = token[offset : offset + 20].partition("\n")[0]
        terminals = getattr(error, "expected", None) or getattr(error, "allowed", None) or ()
        expected = [text for name, text in self.expected.items() if name in terminals]
        is_whole_dump = token.type == ""
        is_unclosed = ended or not token.rstrip().endswith("}")
        on_last_line = token.find("\n", offset) < 0
        hint = None
        if rest.startswith(("..", "…")):
            hint = "lines were left out here, so this is a fragment; irtool needs the whole program"
        elif is_whole_dump and is_unclosed and on_last_line:
            hint = "the dump is cut off" if ended else "the dump ends on this line; is it cut off?"
        elif "ATTRIBUTES" in terminals and rest.startswith("{"):
            hint = "a quote or a brace of these attributes is never closed"
        elif "LITERAL" in terminals and re.match(r"\w+ *[=:]", rest):
            hint = "attributes follow the call, as in sum(%x, [1]) {keepdim:true}"
        message = "the text ends" if ended else f"unexpected {rest!r}"
        if expected:
            message += f"; expected {' or '.join(expected[:3])}"
        return IRError(f"syntax error: {message}", self.location(token, offset), hint)
