"""Finding the programs in a log or a paste.

Patterns cut the text into pieces: ops, block labels, braces, and lines of anything else. The
pieces are gathered into spans by the depth of their braces. A span ends at its closing brace, or
where another program evidently starts, since a dump may be cut off. Spans that start as a program
does are the dumps, and an op in any other span is reported.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

import attrs

from irtool.dialects.formats.text.noise import (
    COMMENT,
    GAP,
    HEAD,
    LOGGED,
    OP_LIKE,
    STRING,
    with_whole_lines,
)
from irtool.ir.core.diagnostics import IRError, Location, Source, warn
from irtool.ir.core.limits import MAX_NESTING


class Dump(NamedTuple):
    title: str
    location: Location
    text: str
    empty: bool = False  # it has no ops


# These patterns only find where programs start and end; the grammar judges what they let through.
_BRACED = r'\{(?>(?:[^{}"]++|\{(?>(?:[^{}"]++|\{(?>(?:[^{}"]++|\{[^{}"]*+\})*)\})*)\})*)\}'
_ATTRIBUTES = (
    rf'\{{(?=\s*+(?:[\w.@]++\s*+:|\}}))(?>(?:{STRING}|[^{{}}":\[,]++|[:\[,]|{_BRACED})*)\}}'
)
_ELEMENT = r'<<[^<>]*+>>|[\w.]++<[^<>{}"]*+>|(?:cf|pd_op)\.\w*+'
_TYPE = rf"(?>(?:vec\[\s*+)*)(?>{_ELEMENT}|)(?>(?:\s*+\])*)"
_OPENING = rf"\{{(?={GAP}(?:{HEAD}|\^)|[^\S\n]*+(?>{COMMENT}|)(?:\n|\Z))"
# A dump as Paddle prints it has only these pieces.
_PLAIN_PIECE = re.compile(
    rf"""(?P<gap>{GAP})(?:
      (?P<ops>(?>(?:(?>\n[ ]*+|)\((?!%op_)[%\w, ]*+\)[ ]=[ ]"[^"\n]*+"[^{{}}"\n]*+
          \{{(?>(?:[^{{}}"\n]++|"[^"\n\\]*+")*)\}}
          [ ]:[ ][^{{}}"\n\#/:]*+(?<=[>\] ])(?=\n[ ]*+[(}}]))+))
    | (?P<open>\{{(?=\n[ ]*+\(%))
    | (?P<close>\}})
    | \Z)""",
    re.X,
)
# Compiled on first use, since that takes longer than reading a small program does.
_OTHER_PIECE = rf"""(?x)(?P<gap>{GAP})(?:
      (?P<op>(?!\(%op_\d++_\d){HEAD}\s*+(?>"[^"\n]*+"|[\w.]++|)(?>\s*+\[id:\d++\]|)
          (?>{GAP}\((?:(?P<loop>\s*+cond\s*+=)|(?!\s*+cond))[^(){{}}"]*+\)|)
          (?(loop)|(?>{GAP}{_ATTRIBUTES}|))
          (?>(?P<signature>{GAP}:\s*+\((?>(?:[^(){{}}"%]++|\([^(){{}}"%]*+\))*)\))|)
          (?>\s*+->(?>(?=\s*+[\w<])\s*+(?=[<\w.]*[<.\[]){_TYPE}(?>(?:\s*+,\s*+{_TYPE})*)|)|))
    | (?P<label>\^(?:kw\s*+:|(?=%|\s))
          (?>(?:{GAP}%[^\s,(){{}}=]++(?>\s*+{_ATTRIBUTES}|),?+)*))
    | (?P<shapes>\{{(?:\s*+\([^{{}}%"=]*+|[ \xa0]*+)\}})
    | (?P<open>{_OPENING}|\{{(?=\s*+\}}))
    | (?P<else>else(?={GAP}\{{))
    | (?P<other>[^\n](?>(?:[^\n{{\#/]++|(?!{_OPENING}|{COMMENT})[^\n])*)))"""
_FIRST = re.compile(rf"{GAP}(?:(\^kw)|\(\s*+(%[\w.]++))?")
_BEGINNING = re.compile(r"\^kw|\(\s*+%(?:stack_)?0\b")
# How `print(op)` and the shape pass show one op of a program.
_SINGLE_OP = re.compile(r"Operation\(|\(%op_\d")
_ELISION = ("...", "…")
_LOOK_BACK = 1000  # characters before a program that may hold its title; a line can be megabytes
_LONGEST_TITLE = 120


@attrs.define
class _Span:
    """A stretch of the text that is a program, or a part of one."""

    start: int
    end: int
    braced: bool = False
    depth: int = 0
    first: str | None = None  # the first value that it defines
    has_ops: bool = False
    has_prose: bool = False
    closed: bool = False
    stray: bool = False  # a lone line that is like an op, without being one


def _first_name(text: str, position: int) -> str | None:
    match = _FIRST.match(text, position)
    return match and (match[1] or match[2])


def _pieces(text: str) -> Iterator[re.Match[str]]:
    position = 0
    while position < len(text):
        piece = _PLAIN_PIECE.match(text, position) or re.compile(_OTHER_PIECE).match(text, position)
        assert piece is not None
        yield piece
        position = piece.end()


def _spans(source: Source) -> Iterator[_Span]:
    """A brace after an op opens its region, unless that op ends a dump that was cut off."""
    text = source.text
    span: _Span | None = None
    titled = False  # prose has come since the last op
    expecting = False  # the last op needs a region
    indented = False  # and does not start its line
    for piece in _pieces(text):
        kind, start, end = piece.lastgroup, piece.end("gap"), piece.end()
        at_margin = start == 0 or text[start - 1] == "\n"
        # Once prose has followed a program with no braces, a brace or a caret is prose too.
        over = titled and span is not None and not span.braced and span.depth == 0
        is_caret = kind == "label" and piece[kind] == "^"
        if over and (kind in ("close", "else", "shapes") or is_caret):
            continue
        if kind in ("ops", "op", "label", "open"):
            name = _first_name(text, start + (kind == "open"))
            again = span is not None and name is not None and name == span.first
            if kind == "open":
                outdents = at_margin and indented and not expecting
                restarts = again or titled or name == "^kw" or outdents
                # An earlier brace with nothing after it belongs to something else.
                restarts |= bool(name and span and span.end == span.start + 1)
            else:
                unbraced = span is not None and not span.braced
                restarts = titled and unbraced and (again or name == "^kw")
            if span and restarts:
                yield span
                span = None
            if span is None and kind == "label" and name is None:
                continue
            span = span or _Span(start, end, braced=kind == "open")
            span.depth += kind == "open"
            if kind != "open":
                span.first = span.first or (name if kind != "label" else None)
                span.has_ops = True
                indented = not at_margin
            span.end, titled = end, False
            expecting = kind == "op" and not piece["signature"]
        elif kind == "other":
            line = piece[kind]
            own_line = start == 0 or "\n" in piece["gap"]
            if span is None or _SINGLE_OP.match(line):
                if OP_LIKE.search(line):
                    yield _Span(start, end, stray=True)
            elif not own_line or line.startswith(_ELISION) or OP_LIKE.search(line):
                span.end = end
                span.has_ops = span.has_ops or bool(OP_LIKE.search(line))
                span.has_prose = True
            else:
                span.has_prose = titled = True
        elif span and kind != "gap":
            span.end, expecting = end, kind == "else"
            span.depth -= kind == "close"
            if span.depth < span.braced:
                span.closed = True
                yield span
                span = None
        if span and span.depth > MAX_NESTING + 1:
            raise IRError(f"regions nest more than {MAX_NESTING} deep", _place(source, start))
    if span:
        yield span


def find_dumps(text: str, name: str) -> list[Dump]:
    """The programs in an undecorated text, whole or cut off; there is at least one."""
    text = with_whole_lines(text)
    source = Source(name, text)
    spans = sorted(_spans(source), key=lambda span: span.start)
    found = [span for span in spans if span.has_ops or _is_empty_program(span, text)]
    programs = [span for span in found if span.braced or _BEGINNING.match(text, span.start)]
    programs = programs or found[:1] or spans[:1]
    if not programs:
        if re.fullmatch(rf"{GAP}\{{\s*+\}}{GAP}", text):
            return [Dump("", Location(source, 1), "{}")]
        hint = 'print(program) gives ops such as (%0) = "pd_op.data" ... between { and }'
        if '"base_code"' in text:
            hint = "a saved model is read only from a file that holds its JSON and nothing else"
        raise IRError(
            "there is no PIR program here" if text.strip() else "the file is empty",
            Location(source),
            hint,
        )
    starts = {span.start for span in programs}
    outside = [span for span in spans if span.start not in starts]
    if strays := [span for span in outside if span.stray or span.has_ops]:
        _report(strays, programs, source)
    dumps, location, position, previous = [], Location(source, 1), 0, 0
    for span in programs:
        location, position = _advance(location, position, span.start), span.start
        title = title_before(text, span.start, previous)
        dumps.append(Dump(title, location, text[span.start : span.end], not span.has_ops))
        previous = span.end
    return dumps


def _is_empty_program(span: _Span, text: str) -> bool:
    """Paddle prints `{` and `}` on a line each. `class Runner {` opens something else."""
    if not span.braced or span.has_prose:
        return False
    line = text[max(span.start - _LOOK_BACK, 0) : span.start].rpartition("\n")[2].rstrip()
    return not line or line.endswith(("=", ":"))


def _advance(location: Location, start: int, end: int) -> Location:
    """The place of the offset `end`, from that of the offset `start`."""
    text = location.source.text
    newline = text.rfind("\n", start, end)
    column = location.column + end - start if newline < 0 else end - newline
    return Location(location.source, location.line + text.count("\n", start, end), column)


def _place(source: Source, offset: int) -> Location:
    return _advance(Location(source, 1), 0, offset)


def title_before(text: str, start: int, earliest: int = 0) -> str:
    """The last line of words before the offset `start`."""
    for line in reversed(text[max(earliest, start - _LOOK_BACK) : start].split("\n")):
        if "```" not in line and any(map(str.isalpha, line)):
            words = line.strip().strip("=-*#/:` \t").split()
            return " ".join(words)[:_LONGEST_TITLE]
    return ""


def _report(strays: list[_Span], programs: list[_Span], source: Source) -> None:
    """An op outside every program is an error if it may have been meant for the only one."""
    for span in strays:
        cut_off = span.closed and span.start < programs[0].start  # the end of an earlier dump
        logged = source.text.endswith(LOGGED, 0, span.start)
        is_explained = cut_off or logged or _SINGLE_OP.match(source.text, span.start)
        if len(programs) == 1 and not is_explained:
            hint = "repair it, move it between the program's braces, or make it a comment with //"
            location = _place(source, span.start)
            raise IRError("this looks like an op, but is not part of the program", location, hint)
    more = f", as are those in {len(strays) - 1} more places" * (len(strays) > 1)
    warn(f"this op is in no whole dump, and is skipped{more}", _place(source, strays[0].start))
