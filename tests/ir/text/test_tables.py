"""The parser's cache and patterns work wherever irtool is installed."""

import re

import pytest
from lark import Transformer
from programs import ROOT

from irtool.ir.text.tables import build_parser


@pytest.mark.parametrize("damage", [(b"tensor<", b"tonsor<"), (b'"memo"', b""), (b"\n", b"")])
def test_an_altered_cache_is_built_again(tmp_path, monkeypatch, damage):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    expected = build_parser("pir", ["result_types"], Transformer()).parse("-> tensor<f32>")
    (path,) = tmp_path.glob("irtool/*")
    assert damage[0] in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(*damage))
    assert build_parser("pir", ["result_types"], Transformer()).parse("-> tensor<f32>") == expected


def test_no_group_has_a_possessive_quantifier():
    """Python before 3.11.5 matches those wrongly. `(?>(?:...)*)` means the same, and works."""
    possessive = re.compile(r"(?<!\\)(?<!\.\.\.)\)(?:[*+?]|\{[\d,]+\})\+")
    files = [
        path
        for folder in ("ir", "dialects", "passes", "tools")
        for pattern in ("*.py", "*.lark")
        for path in (ROOT / folder).rglob(pattern)
    ]
    assert [path.name for path in files if possessive.search(path.read_text("utf-8"))] == []
