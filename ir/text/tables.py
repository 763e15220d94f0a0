"""Building a parser from a grammar.

That takes longer than reading a small program, so the parser's tables are cached in a file.
"""

import json
import os
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import lark
from lark.grammar import Rule
from lark.lexer import TerminalDef

_FOLDER = Path(__file__).parent


def build_parser(
    name: str, starts: Sequence[str], transformer: "lark.Transformer[Any, Any]"
) -> lark.Lark:
    """The parser of the grammar `name`.lark, which may import from the others in this folder."""
    grammars = [path.read_text(encoding="utf-8") for path in sorted(_FOLDER.glob("*.lark"))]
    key = zlib.crc32(repr([lark.__version__, name, starts, grammars]).encode())
    folder = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    path = Path(folder, "irtool", f"parser-{key:08x}.json")
    with suppress(OSError):
        checksum, _, tables = path.read_bytes().partition(b"\n")
        if checksum == _checksum(tables, key):
            saved = json.loads(tables, object_hook=_with_integer_keys)
            saved["data"]["options"]["transformer"] = transformer
            return lark.Lark.load(saved)
    parser = lark.Lark.open(
        str(_FOLDER / f"{name}.lark"), parser="lalr", start=list(starts), transformer=transformer
    )
    with suppress(OSError):
        _store(parser, key, path)
    return parser


def _checksum(tables: bytes, key: int) -> bytes:
    return b"%08x" % zlib.crc32(tables, key)


def _with_integer_keys(entries: dict[str, Any]) -> dict[Any, Any]:
    return {int(key) if key.isdigit() else key: value for key, value in entries.items()}


def _store(parser: lark.Lark, key: int, path: Path) -> None:
    """As JSON: lark's own cache is a pickle, and irtool loads none."""
    data, memo = parser.memo_serialize([TerminalDef, Rule])
    data["options"] = {**data["options"], "transformer": None}
    tables = json.dumps({"data": data, "memo": memo}).encode()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(_checksum(tables, key) + b"\n" + tables)  # a torn write fails the checksum
