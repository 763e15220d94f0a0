"""A report as data, and as a folder that can be filed."""

import json
import re
import subprocess
import sys

import numpy as np
import pytest
from programs import build

import irtool
from irtool import DType, IRError, pd

F32 = DType.float32
WITHOUT_IRTOOL = "import runpy, sys; sys.modules['irtool'] = None; runpy.run_path(sys.argv[1])"


def test_a_report_is_true_only_if_it_is_ok():
    sine, cosine, log = (build(f, x=[2]) for f in (pd.sin, pd.cos, pd.log))
    assert irtool.diff(sine, sine)
    assert not irtool.diff(sine, cosine)
    assert not irtool.diff(log, log, {"x": [-1, -2]})


def test_the_folder_holds_programs_and_inputs_that_show_the_fault(tmp_path):
    first, second = (build(lambda x, f=f: pd.exp(f(x)), x=[2]) for f in (pd.sin, pd.tanh))
    report = irtool.diff(first, second)
    report.save(tmp_path)
    assert json.loads((tmp_path / "report.json").read_text()) == report.to_dict()
    inputs = dict(np.load(tmp_path / "inputs.npz"))
    np.testing.assert_array_equal(inputs["x"], report.inputs["x"])
    saved = (irtool.load(tmp_path / name) for name in ("first.ir", "second.ir"))
    assert irtool.diff(*saved, inputs).verdict == "wrong"
    with pytest.raises(IRError, match="exists already"):
        report.save(tmp_path)


def test_json_is_all_that_goes_to_standard_output(cli):
    status, out, _ = cli("audit", "examples/miswired.ir", "--json")
    found = json.loads(out)
    assert (status, found["verdict"], found["findings"][0]["reason"]) == (1, "wrong", "gradient")


@pytest.mark.paddle
def test_the_reproducer_of_a_wrong_kernel_needs_only_paddle(tmp_path):
    program = build(lambda x: pd.log_softmax(x * 2), F32, x=[2])
    irtool.diff(program, None, {"x": [0, -50]}, against="paddle").save(tmp_path)
    command = [sys.executable, "-c", WITHOUT_IRTOOL, tmp_path / "reproduce.py"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert re.search(r"gives\n.*-64\..*should give\n.*-100\.", done.stdout, re.S), done.stderr
