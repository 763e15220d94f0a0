"""Building the parser from its grammar. That takes longer than reading a small program, so its tables are cached."""

import json
import os
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import lark
from lark.grammar import Rule
from lark.lexer import TerminalDef

_STARTS = ["program", "attributes", "signature", "result_types"]


def build_parser(transformer: "lark.Transformer[Any, Any]") -> lark.Lark:
    grammar = Path(__file__).with_name("pir.lark").read_text(encoding="utf-8")
    key = [lark.__version__, _STARTS, grammar]
    folder = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    path = Path(folder, "irtool", f"parser-{zlib.crc32(repr(key).encode()):08x}.json")
    with suppress(Exception):  # whatever is wrong with the cache, the grammar is still there
        saved = json.loads(path.read_bytes(), object_hook=_with_integer_keys)
        if saved["key"] == key:
            saved["data"]["options"]["transformer"] = transformer
            return lark.Lark.load(saved)
    parser = lark.Lark(grammar, parser="lalr", start=_STARTS, transformer=transformer)
    with suppress(OSError, TypeError):
        _store(parser, key, path)
    return parser


def _with_integer_keys(entries: dict[str, Any]) -> dict[Any, Any]:
    return {int(key) if key.isdigit() else key: value for key, value in entries.items()}


def _store(parser: lark.Lark, key: object, path: Path) -> None:
    """As JSON: lark's own cache is a pickle, and irtool loads none."""
    data, memo = parser.memo_serialize([TerminalDef, Rule])
    data["options"] = {**data["options"], "transformer": None}
    text = json.dumps({"key": key, "data": data, "memo": memo})
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(f".{os.getpid()}")
    draft.write_text(text, encoding="utf-8")
    draft.replace(path)
