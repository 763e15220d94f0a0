"""`check-ops` on back ends with planted faults."""

import itertools
import json
import os
import signal
import sys
import time

import numpy as np
import pytest

import irtool
from irtool import IRError, pd
from irtool.ir.core.diagnostics import UsageError
from irtool.tools.check.ops import pool

needs_forks = pytest.mark.skipif(sys.platform != "linux", reason="ops run in the caller's process")


class Planted:
    """The interpreter, whose outputs pass through `change(program, inputs, outputs)`."""

    title = "Planted"

    def __init__(self, change=lambda program, inputs, outputs: outputs):
        self.change = change

    def open(self, program, options):
        change = self.change

        class Session:
            def run_each(self, input_sets, seed):
                return [change(program, x, irtool.run(program, x)) for x in input_sets]

        return Session()


def off_when(condition):
    def change(program, inputs, outputs):
        if not condition(program, inputs):
            return outputs
        return {name: np.asarray(y + 0.5, y.dtype) for name, y in outputs.items()}

    return Planted(change)


def seen(report):
    faults = (fault for row in report.to_dict()["ops"] for fault in row["faults"])
    return [(fault["order"], fault["aspect"]) for fault in faults]


def test_a_right_back_end_is_ok_up_to_the_third_order():
    report = irtool.check_ops(["square", "pd_op.square_grad", pd.add_], Planted())
    assert report.verdict == "ok", report
    rows = report.to_dict()["ops"]
    assert [(row["op"], row["order"]) for row in rows] == [("pd_op.square", 3), ("pd_op.add_", 0)]


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        (lambda program, x: True, (0, "plain")),
        (lambda program, x: "x@GRAD3" in program.outputs, (3, "plain")),
        (lambda program, x: x["x"].dtype == np.float16, (0, "half")),
        (lambda program, x: x["x"].dtype.kind == "c", (0, "complex")),
        (lambda program, x: x["x"].dtype.kind == "f" and (x["x"] == 0).any(), (0, "ties")),
        (lambda program, x: x["x"].size > 64 and abs(x["x"]).max() <= 2, (0, "long")),
        (lambda program, x: -1 in program.inputs["x"].shape, (0, "dynamic")),
        (lambda program, x: list(program.outputs) == ["y@GRAD"], (1, "frozen")),
    ],
)
def test_each_kind_of_planted_fault_is_found_once(scratch_definitions, condition, expected):
    @irtool.composite(name="my.product", samples=[irtool.sample(irtool.real(4), irtool.real(4))])
    def product(x: irtool.Value, y: irtool.Value) -> irtool.Value:
        return x * y

    report = irtool.check_ops(product, off_when(condition))
    assert report.verdict == "wrong"
    assert seen(report) == [expected]


@pytest.mark.parametrize(
    ("op", "kernel", "aspect"),
    [
        ("relu", lambda x, y: y.clip(max=np.float32(6)) if x.dtype == np.float32 else y, "range"),
        ("isnan", lambda x, y: y & False, "range"),
        ("abs", lambda x, y: y.astype("i4").astype("i8") if x.dtype == np.int64 else y, "integer"),
        ("abs", lambda x, y: y.astype("u8") if x.dtype == np.int64 else y, "integer"),
        ("abs", lambda x, y: np.abs(x, out=x) if x.dtype == np.float32 else y, "plain"),
    ],
)
def test_a_kernel_is_found_that_is_right_on_the_samples_alone(op, kernel, aspect):
    def change(program, inputs, outputs):
        if "result out" not in outputs:
            return outputs
        return {"result out": kernel(inputs["x"], outputs["result out"])}

    assert seen(irtool.check_ops(op, Planted(change))) == [(0, aspect)]


def test_a_session_that_keeps_its_first_sizes_is_found():
    def first_sizes(program, inputs, outputs):
        shapes = kept.setdefault(program, {name: y.shape for name, y in outputs.items()})
        return {name: np.resize(y, shapes[name]) for name, y in outputs.items()}

    kept = {}
    assert seen(irtool.check_ops("square", Planted(first_sizes))) == [(0, "dynamic")]


def test_a_fault_that_does_not_repeat_is_still_one():
    calls = itertools.count()
    assert seen(irtool.check_ops("square", off_when(lambda *_: next(calls) == 0))) == [(0, "plain")]


def test_outputs_without_names_are_a_fault():
    report = irtool.check_ops("isnan", Planted(lambda program, x, y: list(y.values())))
    assert report.verdict == "wrong" and "it gives a list" in str(report)


def test_a_sample_that_irtool_cannot_run_is_unknown(scratch_definitions):
    samples = [irtool.sample(irtool.real(2), irtool.real(size)) for size in (2, 3)]

    @irtool.composite(name="my.total", samples=samples)
    def total(x: irtool.Value, y: irtool.Value) -> irtool.Value:
        return x + y

    report = irtool.check_ops(total, Planted())
    assert report.verdict == "unknown" and "fails on a sample" in str(report)


def test_a_wrong_shape_of_an_empty_result_is_found():
    def flatten_empty(program, inputs, outputs):
        return {name: y if y.size else y.ravel() for name, y in outputs.items()}

    report = irtool.check_ops("square", Planted(flatten_empty))
    assert seen(report) == [(0, "empty")]
    assert "has the type tensor<0xf32>" in str(report)


def test_an_error_is_a_fault_only_if_the_plainer_case_runs():
    def failing(condition):
        return Planted(lambda program, x, y: IRError("no") if condition(program, x) else y)

    in_half = irtool.check_ops("square", failing(lambda _, x: x["x"].dtype == np.float16))
    assert in_half.verdict == "ok" and "does not offer 1" in in_half.conclusion
    with_open_sizes = irtool.check_ops("square", failing(lambda p, _: -1 in p.inputs["x"].shape))
    assert seen(with_open_sizes) == [(0, "dynamic")]
    always = irtool.check_ops("square", failing(lambda *_: True))
    assert always.verdict == "unknown" and "not offered" in always.table


def test_an_op_with_no_numbers_to_compare_is_unknown():
    assert [f.reason for f in irtool.check_ops("uniform", Planted()).findings] == ["random"]
    assert irtool.check_ops(["square", "while"], Planted()).verdict == "unknown"


@needs_forks
@pytest.mark.parametrize(
    ("stop", "says"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "its process ended"),
        (lambda: time.sleep(600), "it still ran after"),
    ],
)
def test_a_crash_or_a_hang_is_a_fault_and_spares_the_other_cases(monkeypatch, stop, says):
    def change(program, inputs, outputs):
        if inputs["x"].dtype == np.float16 and "pd_op.square" in str(program):
            stop()
        return outputs

    monkeypatch.setattr(pool, "PATIENCE", 3)
    report = irtool.check_ops(["square", "assign"], Planted(change))
    assert seen(report) == [(0, "half")] and says in str(report)
    assert [row["cases"]["agree"] > 10 for row in report.to_dict()["ops"]] == [True, True]


PLUGIN = """
import irtool
from irtool import pd
from irtool.tools.backends.interface import BACKENDS


@irtool.composite(name="my.sine", samples=[irtool.sample(irtool.real(3))])
def sine(x: irtool.Value) -> irtool.Value:
    return pd.sin(x)


class Session:
    def __init__(self, program):
        self.program = program

    def run_each(self, input_sets, seed):
        found = [irtool.run(self.program, inputs) for inputs in input_sets]
        return [{name: abs(y) for name, y in outputs.items()} for outputs in found]


class Backend:
    title = "Mine"

    def open(self, program, options):
        return Session(program)


BACKEND = Backend()
BACKENDS["mine"] = __name__
"""


@pytest.fixture
def plugin(tmp_path):
    from irtool.tools.backends.interface import BACKENDS

    (path := tmp_path / "plugin.py").write_text(PLUGIN)
    yield path
    BACKENDS.pop("mine", None)


def test_the_command_checks_a_plugins_op_in_its_back_end(cli, plugin, tmp_path):
    words = ["check-ops", "my.sine", "assign", "--load", plugin, "--backend=mine"]
    outcome = cli(*words, "--json", "--report", tmp_path / "out")
    assert (outcome.status, json.loads(outcome.out)["verdict"]) == (1, "wrong")
    folder = tmp_path / "out" / "faults" / "assign-order0-plain"
    program, inputs = irtool.load(folder / "step.ir"), dict(np.load(folder / "inputs.npz"))
    assert (irtool.run(program, inputs)["result out"] < 0).any()
    assert (tmp_path / "out/faults/my.sine-order0-plain/step.ir").exists()


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"ops": "sine"}, "there is no op 'sine'"),
        ({"backend": "abacus"}, "no back end 'abacus'"),
        ({"prim": True}, "only Paddle has prim rules"),
        ({"jobs": 0}, "at least 1"),
        ({"device": "gpu"}, "CPU only"),
    ],
)
def test_a_wrong_request_is_refused(options, says):
    with pytest.raises(UsageError, match=says):
        irtool.check_ops(**{"ops": "sin", "backend": "numpy"} | options)


@pytest.mark.onnx
def test_onnx_runtime_is_checked_and_a_wrong_translation_is_found(scratch_definitions):
    assert irtool.check_ops("sin", "onnxruntime")
    assert irtool.check_ops("eig", "onnxruntime").verdict == "unknown"
    irtool.onnx_rule(pd.sin)(lambda graph, x: graph.Cos(x))
    assert (0, "plain") in seen(irtool.check_ops("sin", "onnxruntime"))


@pytest.mark.paddle
def test_a_plugins_composite_runs_in_paddle_as_its_body(cli, plugin):
    outcome = cli("check-ops", "my.sine", "--load", plugin, "--json")
    assert (outcome.status, json.loads(outcome.out)["ops"][0]["order"]) == (0, 3)


@pytest.mark.paddle
def test_a_device_that_paddle_lacks_is_an_error():
    with pytest.raises(UsageError, match="cannot use the device 'abacus'"):
        irtool.check_ops("sin", "paddle", device="abacus")
