"""Files as people save them, and command lines as they type them."""

import gzip
import re
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from programs import ROOT

NET = """\
%x = data() {name:"x"} : tensor<-1x2xf32>
%w = data() {name:"w"} : tensor<2xf32>
fetch(tanh(matmul(%x, %w))) {name:"y"}
"""
MARGINS = ["> ", "2026-01-02T03:04:05.123Z ", "\x1b[0m", "    "]


@pytest.fixture
def irtool(cli, tmp_path, monkeypatch):
    """Runs a command line in a folder that holds a program, its inputs and a log."""
    monkeypatch.chdir(tmp_path)
    Path("net.ir").write_text(NET)
    np.save("x.npy", np.ones((3, 2), np.float32))
    np.savez("in.npz", x=np.ones((3, 2), np.float32), w=np.zeros(2, np.float32))
    shutil.copy(ROOT / "examples/passes.log", ".")
    return lambda line: cli(*line.split(" "))


@pytest.mark.parametrize("margin", MARGINS)
def test_compact_text_reads_behind_a_margin(irtool, margin):
    log = irtool("opt net.ir --pass=decompose,dce --compact --print-ir-after-all").err
    for text, command in ((NET, "opt"), (log, "diff --each-dump")):
        Path("clean.ir").write_text(text)
        Path("pasted.ir").write_text(re.sub("(?m)^", margin, text))
        expected = irtool(f"{command} clean.ir")
        assert expected.status == 0 and irtool(f"{command} pasted.ir") == expected


def test_a_binary_file_is_named_for_what_it_is(irtool):
    Path("log.gz").write_bytes(gzip.compress(NET.encode()))
    Path("net.onnx").write_bytes(b"\x08\x0a\x12\x06irtool")
    for name, what in (("log.gz", "compressed"), ("net.onnx", "ONNX model"), ("in.npz", "arrays")):
        outcome = irtool(f"cost {name}")
        assert outcome.status == 1 and what in outcome.err


@pytest.mark.parametrize(
    "line",
    [
        "opt net.ir --check-each --inputs in.npz -o in.npz",
        "opt net.ir --check-each --input x=x.npy -o x.npy",
        "opt net.ONNX -o net.ONNX",
    ],
)
def test_no_input_is_lost_to_the_output(irtool, line):
    shutil.copy("net.ir", "net.ONNX")
    target = Path(line.split()[-1])
    before = target.read_bytes()
    assert irtool(line).status == 2 and target.read_bytes() == before


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("opt net.ir -o new/", 1, "new/: error: cannot write it: Is a directory"),
        ("reduce net.ir --test false -o no/small.ir", 1, "no/small.ir: error: cannot write it"),
        ("opt net.ir -o ", 2, "the name is empty"),
        ("opt ", 2, "the name is empty"),
        ("run net.ir --inputs in.npz -o OUT.NPY", 2, "write -o OUT.npz"),
        ("run net.ir --input x=in.npz", 1, "use --inputs in.npz"),
        ("audit net.ir --device gpu", 2, "--device needs --backend"),
        ("diff net.ir net.ir --device gpu", 2, "--device needs --against"),
        ("diff passes.log --each-dump --shape q=1", 1, "no input is named 'q'"),
        ("opt net.ir --pass=cse --check-each --input xx=x.npy", 0, "no input is named 'xx'"),
        ("reduce net.ir --pass=cse --input xx=x.npy", 1, "no input is named 'xx'"),
        ("gradcheck net.ir --wrt q --wrt w", 1, "is named 'q'"),
        ("opt net.ir --split-input-file --params none", 1, "none: error: cannot read it"),
        ("reduce net.ir --test true --timeout -1", 2, "seconds above 0"),
        ("cost net.ir --shape x=3,,2", 2, "'3,,2' is not a shape"),
        ("run net.ir --shape x=-1x2", 2, "'-1x2' is not a shape"),
    ],
)
def test_a_mistake_is_named_and_leaves_no_file(irtool, line, status, message):
    files = set(Path().iterdir())
    outcome = irtool(line)
    assert outcome.status == status and message in outcome.err
    assert set(Path().iterdir()) == files


def test_an_input_that_a_pass_adds_may_be_given(irtool):
    assert irtool("opt net.ir --pass=vjp,cse --check-each --shape y@GRAD=3").err.count("named") == 0


def test_strict_holds_for_every_dump(irtool):
    first = '{\n(%0) = "pd_op.data" () {dtype:float32,name:"x",shape:[2]} : () -> tensor<2xf32>\n'
    stale = '(%1) = "pd_op.exp" (%0) {} : (tensor<2xf32>) -> tensor<3xf32>\n}\n'
    Path("two.log").write_text(first + stale.replace("<3x", "<2x") + first + stale)
    assert irtool("diff two.log --each-dump").status == 0
    assert irtool("diff two.log --each-dump --strict").status == 3


@pytest.mark.parametrize("shape", ["3X2", "3,2", "[3,2]", "(3,2,)"])
def test_a_shape_may_be_written_as_python_prints_it(irtool, shape):
    for command in ("cost net.ir", "run net.ir --random-inputs"):
        assert irtool(f"{command} --shape x={shape}") == irtool(f"{command} --shape x=3x2")


def test_a_second_file_may_follow_a_flag(irtool):
    assert irtool("diff net.ir --seed 1 net.ir").status == 0


def test_arrays_are_read_whatever_else_an_archive_holds(irtool):
    shutil.copy("x.npy", "X.NPY")
    with zipfile.ZipFile("in.npz", "a") as archive:
        archive.writestr("__MACOSX/._x.npy", "attributes")
    outcome = irtool("run net.ir --inputs in.npz --input x=X.NPY")
    assert outcome == (0, "y: tensor<3xf32>\n[0. 0. 0.]\n", "")


def test_an_array_with_a_damaged_header_is_an_error(irtool):
    Path("x.npy").write_bytes(Path("x.npy").read_bytes().replace(b"}", b"{"))
    assert "x.npy: error: this is not a whole" in irtool("run net.ir --input x=x.npy").err


def test_a_golden_test_runs_however_its_run_line_is_spaced(pytester):
    pytester.makefile(".ir", case=f"  //RUN: irtool opt %s\n// CHECK: pd_op.exp\n{NET}")
    pytester.runpytest_inprocess().assert_outcomes(failed=1)


@pytest.mark.parametrize(
    ("text", "array"),
    [
        ("[[ 1.  -2.5]\n [ 3.   4. ]]", [[1, -2.5], [3, 4]]),
        ("[[1.e+00 2.e-01]]", [[1, 0.2]]),
        ("[[-0.5 ,   nan], [  inf, -inf]]", [[-0.5, np.nan], [np.inf, -np.inf]]),
        ("[[1., NaN], [true, -Infinity]]", [[1, np.nan], [1, -np.inf]]),
    ],
)
def test_an_input_can_be_pasted_as_it_was_printed(irtool, cli, text, array):
    Path("copy.ir").write_text('%x = data() {name:"x"} : tensor<-1x2xf64>\n%y = assign(%x)')
    assert cli("run", "copy.ir", "--input", f"x={text}", "-o", "y.npz").status == 0
    np.testing.assert_array_equal(np.load("y.npz")["out0"], array)


@pytest.mark.parametrize("text", ["[1 - 2]", "[1,5 2,5]", "1 2"])
def test_an_ambiguous_input_is_refused(irtool, cli, text):
    assert "nor a literal" in cli("run", "net.ir", "--input", f"w={text}").err


def test_an_input_file_is_told_by_its_content(irtool):
    shutil.copy("x.npy", "x.bin")
    Path("x.csv").write_text("1,2\n")
    assert irtool("run net.ir --inputs in.npz --input x=x.bin").status == 0
    assert "x.csv: error: this is not a whole .npy" in irtool("run net.ir --input x=x.csv").err


def test_a_plugin_that_exits_is_not_a_check_that_passed(irtool):
    Path("plugin.py").write_text("import sys\nsys.exit(0)\n")
    status, _, err = irtool("gradcheck net.ir --load plugin.py")
    assert status == 1
    assert "plugin.py:2:1: error: the plugin does not load: SystemExit" in err


@pytest.mark.parametrize("name", ["plugin.PY", "plugin"])
def test_a_plugin_may_have_any_name(irtool, name):
    Path(name).write_text("import irtool\nirtool.rewrite_pass('mine', [])\n", "utf-8-sig")
    assert irtool(f"opt net.ir --load {name} --pass=mine").status == 0


def test_the_faulty_line_of_a_plugin_is_quoted_in_its_own_encoding(irtool):
    Path("plugin.py").write_text("# coding: gbk\nimport 注释\n", "gbk")
    assert "\n    import 注释\n" in irtool("opt net.ir --load plugin.py").err


def test_an_attribute_among_the_operands_gets_a_hint(irtool):
    Path("net.ir").write_text(NET.replace("%w))", "%w, transpose_y=true))"))
    assert "hint: attributes follow the call, as in" in irtool("opt net.ir").err
