"""Whatever the text, only irtool's errors escape; what is read prints and reads back the same."""

import re

from fuzzing import quick
from hypothesis import given
from hypothesis import strategies as st
from programs import ROOT

import irtool
from irtool.ir.core.diagnostics import handling

PROGRAMS = [
    path.read_text("utf-8") for path in sorted((ROOT / "tests" / "data").glob("paddle-*/*.ir"))
]
TOKEN = re.compile(r"%\w+|[a-z_.]+|\d+|\s+|.", re.S)
AWKWARD = [
    *'{}()[]<>"\\,:%^#\n\r\0\ufeff-',
    "//",
    "-1",
    "0",
    "9" * 30,
    "1e999",
    "nan",
    "<<NULL VALUE>>",
    "*x",
    "vec[",
]
WORDS = st.sampled_from(AWKWARD) | st.sampled_from(
    sorted({word for text in PROGRAMS for word in TOKEN.findall(text)})
)


def check(text: str) -> None:
    with handling(str):
        try:
            printed = str(irtool.parse(text, dump=1))
        except irtool.IRError as error:
            assert str(error).startswith("<string>")
        else:
            assert str(irtool.parse(printed)) == printed


@quick
@given(
    st.sampled_from(PROGRAMS),
    st.lists(st.tuples(st.integers(0, 10**4), st.integers(0, 2), WORDS), max_size=3),
)
def test_damaged_tokens(text: str, edits: list[tuple[int, int, str]]) -> None:
    tokens = TOKEN.findall(text)
    for position, length, word in edits:
        start = position * 7919 % len(tokens)
        tokens[start : start + length] = [word]
    check("".join(tokens))


@quick
@given(st.sampled_from(PROGRAMS), st.data())
def test_misplaced_lines(text: str, data: st.DataObject) -> None:
    lines = text.split("\n")
    start, end = (data.draw(st.integers(0, len(lines))) for _ in range(2))
    check(
        "\n".join(
            [*lines[:start], *data.draw(st.lists(st.sampled_from(lines), max_size=2)), *lines[end:]]
        )
    )


@quick
@given(st.lists(WORDS | st.text(max_size=3), max_size=30))
def test_noise(words: list[str]) -> None:
    check("".join(words))
