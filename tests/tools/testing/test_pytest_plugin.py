"""Golden files as editors and shells save them."""

import pytest

GOLDEN = """\
// RUN: irtool opt %s --pass=cse --compact
// NO-EXECUTE: only the reading is tested
%x = data() {name:"x"} : tensor<2xf32>
%y = exp(%x)
"""
OUTPUT = '%x = data() {name:"x"} : tensor<2xf32>\n%y = exp(%x)\nfetch(%y) {name:"out0"}\n'
SAVED = {
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "PowerShell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "no-break spaces": lambda text: text.replace(" ", "\xa0").encode(),
    "spaces at the ends of lines": lambda text: text.replace("\n", " \n").encode(),
    "no last line end": lambda text: text.rstrip().encode(),
}


def outcome(pytester):
    passed, _, failed = pytester.inline_run().countoutcomes()
    return passed, failed


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_a_golden_test_runs_however_it_was_saved(pytester, save):
    for name, output in (("right", OUTPUT), ("wrong", OUTPUT.replace("exp", "sin"))):
        (pytester.path / f"{name}.ir").write_bytes(save(GOLDEN))
        (pytester.path / f"{name}.expected").write_bytes(save(output))
    assert outcome(pytester) == (1, 1)


@pytest.mark.parametrize("encoding", ["gbk", "utf-16"])
def test_check_lines_are_read_in_any_encoding(pytester, encoding):
    for name, op in (("right.IR", "exp"), ("wrong.ir", "sin")):
        (pytester.path / name).write_text(f"// 注释\n{GOLDEN}// CHECK: = {op}\n", encoding)
    assert outcome(pytester) == (1, 1)


def test_an_unclosed_quote_in_the_run_line_is_named(pytester):
    pytester.makefile(".ir", case=GOLDEN.replace("cse", "'cse"))
    (failure,) = pytester.inline_run().getfailures()
    assert "case.ir: the RUN line is malformed: No closing quotation" in str(failure.longrepr)
