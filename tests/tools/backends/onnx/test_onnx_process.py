"""ONNX Runtime reports to nobody, stops when it is told to, and gets only what it can parse."""

import os
import signal
import subprocess
import sys
import threading

import pytest

import irtool


def test_telemetry_is_off_before_the_runtime_is_imported():
    environment = {k: v for k, v in os.environ.items() if k != "ORT_DISABLE_TELEMETRY"}
    code = (
        "import os, sys, irtool\n"
        "assert os.environ['ORT_DISABLE_TELEMETRY'] == '1' and 'onnxruntime' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)


ENDLESS = """%x = data() {name:"x"} : tensor<f32>
%r = while(greater_than(%x, -2), %x) {
    ^%v
    yield(greater_than(%v, -2), sin(%v))
}
fetch(%r) {name:"y"}"""


@pytest.mark.onnx
def test_ctrl_c_ends_a_run_and_leaves_the_session_usable(request):
    # A background job starts with the signal ignored, and the run would never end.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous))
    program = irtool.parse(ENDLESS)
    assert irtool.run(program, {"x": -3}, backend="onnxruntime")["y"] == -3
    threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        irtool.run(program, {"x": 1}, backend="onnxruntime")
    assert irtool.run(program, {"x": -4}, backend="onnxruntime")["y"] == -4


def nested(depth):
    text = '%x = data() {name:"x"} : tensor<2xf32>\n%c = greater_than(sum(%x), 0)\n'
    text += "".join(f"%r{level} = if(%c) {{\n" for level in range(depth)) + "yield(%x)\n"
    for level in reversed(range(depth)):
        text += "} else { yield(sin(%x)) }\n" + f"yield(%r{level})\n" * (level > 0)
    return irtool.parse(text + 'fetch(%r0) {name:"y"}')


@pytest.mark.onnx
def test_branches_nest_as_deep_as_the_format_allows(tmp_path):
    assert irtool.run(nested(31), {"x": [1, 2]}, backend="onnxruntime")["y"].tolist() == [1, 2]
    with pytest.raises(irtool.IRError, match="more than 31 deep"):
        irtool.save(nested(32), tmp_path / "deep.onnx")
