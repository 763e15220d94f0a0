"""Telling the compact syntax from Paddle's, and finding the programs in a compact text."""

import re

from irtool.dialects.formats.text.dumps import Dump, title_before
from irtool.dialects.formats.text.noise import GAP, HEAD, with_whole_lines
from irtool.ir.core.diagnostics import Location, Source

_RESULT = r"(?:%[^\s,(){}=]++|none)"
_CALL = r'(?:[\w.]++|"[^"\n]*+")[^\S\n]*+\('
_ASSIGNMENT = re.compile(rf"\n[^\S\n]*+{_RESULT}(?>(?:,\s?+{_RESULT})*)\s*+=\s*+{_CALL}")
_BARE_CALL = re.compile(r"\n[^\S\n]*+[a-z](?>(?:[\w.]*+\(\[?+)+)%")
_PADDLES_OP = re.compile(rf'{HEAD}\s*+"')
_STARTS_AS_PROGRAM = re.compile(rf"{GAP}(?>\{{{GAP}|)(?:%|\^kw|{HEAD}|[a-z][\w.]*+\()")
_STARTS_COMPACT = re.compile(
    rf"""{GAP}(?>\{{{GAP}|)(?:
        {HEAD}\s*+\w++\s*+\(                                 # an op with no dialect
      | (?:{HEAD}|\^kw:\s*+%)[^\n]*?[)}}\s]:\s*+[\w.]++[<\[]  # a type with no operand types
    )""",
    re.X,
)
_BOUNDARY = re.compile(r"^[^\S\n]*+(?://[^\S\n]-----[^\S\n]IR[^\S\n]|```).*$", re.M)


def is_compact(text: str) -> bool:
    """Has it a line that only the compact syntax allows? A log of Paddle's dumps does not count."""
    if _STARTS_COMPACT.match(text):
        return True
    lines = "\n" + text.replace("\r", "\n")
    if not _STARTS_AS_PROGRAM.match(lines):
        return bool(_ASSIGNMENT.search(lines)) and not _PADDLES_OP.search(text)
    if lines.startswith("\n{"):
        lines = lines.partition("\n}")[0]  # whatever follows the program may be any code
    return bool(_ASSIGNMENT.search(lines) or _BARE_CALL.search(lines))


def find_compact_dumps(text: str, name: str) -> list[Dump]:
    """The whole text, unless code fences or the titles of `--print-ir-*` divide it."""
    text = with_whole_lines(text)
    source = Source(name, text)
    boundaries = [offset for match in _BOUNDARY.finditer(text) for offset in match.span()]
    cuts = [0, *boundaries, len(text)]
    dumps, line, position = [], 1, 0
    for start, end in zip(cuts[::2], cuts[1::2]):
        line, position = line + text.count("\n", position, start), start
        part = text[start:end].rstrip()
        if _STARTS_AS_PROGRAM.match(part) or is_compact(part):
            dumps.append(Dump(title_before(text, start), Location(source, line), part))
    return dumps or [Dump("", Location(source, 1), text)]
