"""Exported files, sessions, refusals and plugins."""

import sys

import numpy as np
import pytest
from onnx_checks import assert_agrees
from programs import ROOT, build

import irtool
from irtool import Builder, DType, Program, TensorType, pd

X = np.linspace(-1, 1, 64, dtype=np.float32).reshape(2, 32)
needs_onnx = pytest.mark.onnx


def linear():
    program = Program()
    with Builder(program.block):
        x = program.add_input("x", TensorType([-1, 32], DType.float32))
        y = x @ program.add_parameter("t0", np.eye(32, dtype=np.float32) * 2)
        both = pd.concat([y, x], 0)
    program.add_outputs({"y": y, "both": both, "x": x})
    return program


def run_file(path, **inputs):
    import onnx
    import onnxruntime

    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return dict(zip((y.name for y in session.get_outputs()), session.run(None, inputs)))


@needs_onnx
def test_a_model_keeps_names_sizes_and_weights(tmp_path):
    import onnx

    irtool.save(linear(), path := tmp_path / "m.onnx")
    graph = onnx.load(path).graph
    shapes = [
        (value.name, [n.dim_param or n.dim_value for n in value.type.tensor_type.shape.dim])
        for value in (*graph.input, *graph.output)
    ]
    assert shapes == [
        ("x", ["x[0]", 32]),
        ("y", ["x[0]", 32]),
        ("both", ["2*x[0]", 32]),
        ("x", ["x[0]", 32]),
    ]
    assert [weight.name for weight in graph.initializer] == ["t0"]
    np.testing.assert_array_equal(run_file(path, x=X)["y"], 2 * X)


@needs_onnx
def test_weights_that_do_not_fit_go_beside_the_model(tmp_path, monkeypatch):
    monkeypatch.setattr("irtool.tools.backends.onnx.model.MAX_EMBEDDED_BYTES", 1000)
    irtool.save(linear(), path := tmp_path / "m.onnx")
    assert path.stat().st_size < 1000
    assert (tmp_path / "m.onnx.data").stat().st_size == 32 * 32 * 4
    np.testing.assert_array_equal(run_file(path, x=X)["y"], 2 * X)
    assert_agrees(linear(), {"x": X})


@needs_onnx
def test_an_overwritten_input_is_a_further_output_of_the_file_only(tmp_path):
    program = build(lambda x: pd.exp_(x) + 1, DType.float32, x=[2, 32])
    assert_agrees(program, {"x": X})
    irtool.save(program, tmp_path / "m.onnx")
    found = run_file(tmp_path / "m.onnx", x=X)
    np.testing.assert_allclose(found["x@UPDATED"], np.exp(X), 1e-6)


@needs_onnx
def test_all_refused_ops_are_listed_and_the_old_file_stays(tmp_path, cli):
    def refused(x):
        return {"a": pd.conv2d(x, x), "b": pd.svdvals(x), "c": pd.svd(x)}

    (source := tmp_path / "p.ir").write_text(str(build(refused, x=[1, 1, 2, 2])))
    (path := tmp_path / "m.onnx").write_text("old")
    status, _, error = cli("opt", source, "-o", path)
    assert status == 1
    assert "translated to ONNX: pd_op.conv2d, pd_op.svd, pd_op.svdvals" in error
    assert "p.ir:3:5: note: pd_op.conv2d: ONNX Runtime has no Conv for float64" in error
    assert path.read_text() == "old"
    assert sorted(tmp_path.iterdir()) == [path, source]


@needs_onnx
def test_an_output_with_the_name_of_another_input_runs_but_is_not_exported(tmp_path):
    program = build(lambda x: {"x": x + 1}, DType.float32, x=[2, 32])
    assert_agrees(program, {"x": X})
    with pytest.raises(irtool.IRError, match="both named 'x'"):
        irtool.save(program, tmp_path / "m.onnx")


@pytest.fixture
def sessions(monkeypatch):
    """The options of each session that the runtime has been asked for."""
    import onnxruntime

    made, make = [], onnxruntime.InferenceSession

    def counted(path, options, providers):
        made.append(options)
        return make(path, options, providers)

    monkeypatch.setattr(onnxruntime, "InferenceSession", counted)
    return made


@needs_onnx
def test_a_session_is_kept_until_the_program_changes(sessions, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    program = linear()
    for x in (X, X[:1]):
        assert_agrees(program, {"x": x})
    assert [options.intra_op_num_threads for options in sessions] == [1]
    program.add_outputs({"weight": program.inputs["t0"]})
    assert_agrees(program, {"x": X})
    assert len(sessions) == 2


@needs_onnx
def test_changed_weights_are_seen_and_compile_only_once_more(sessions):
    program = linear()
    for _ in range(3):
        assert_agrees(program, {"x": X})
        program.weights["t0"] *= 2
    assert len(sessions) == 2
    assert_agrees(linear(), {"x": X, "t0": np.ones((32, 32), np.float32)}, floor=1e-6)


@needs_onnx
def test_weights_from_a_file_stay_compiled_in_until_one_is_replaced(sessions):
    program = irtool.load(ROOT / "examples/linear")
    inputs = {
        name: np.ones([abs(n) for n in x.shape], x.dtype.numpy)
        for name, x in program.inputs.items()
        if name not in program.weights
    }
    for _ in range(2):
        assert_agrees(program, inputs)
    assert len(sessions) == 1
    program.weights = {name: array[::-1] for name, array in program.weights.items()}
    assert_agrees(program, inputs)
    assert len(sessions) == 2


@needs_onnx
def test_outputs_are_arrays_of_their_own():
    found = irtool.run(linear(), {"x": X}, backend="onnxruntime")
    assert not np.shares_memory(found["x"], X)
    assert found["x"].flags.writeable


@needs_onnx
def test_only_the_inputs_that_are_read_must_be_given():
    program = build(lambda x, w: {"y": x + 1, "z": w + 1}, DType.float32, x=[2, 32], w=[1])
    assert list(irtool.run(program, {"x": X}, outputs=["y"], backend="onnxruntime")) == ["y"]
    with pytest.raises(irtool.IRError, match="no value for the input 'w'"):
        irtool.run(program, {"x": X}, backend="onnxruntime")


@needs_onnx
def test_a_missing_gpu_is_an_error(monkeypatch):
    monkeypatch.setattr("onnxruntime.get_available_providers", lambda: ["CPUExecutionProvider"])
    with pytest.raises(irtool.IRError, match="has no GPU provider"):
        irtool.run(linear(), {"x": X}, backend="onnxruntime", device="gpu")


@needs_onnx
def test_a_gpu_provider_is_picked_where_there_is_one(monkeypatch):
    from irtool.tools.backends.onnx.session import _providers

    available = ["CUDAExecutionProvider", "CPUExecutionProvider"]
    monkeypatch.setattr("onnxruntime.get_available_providers", lambda: available)
    assert _providers("gpu:1")[0] == ("CUDAExecutionProvider", {"device_id": 1, "use_tf32": 0})


@needs_onnx
@pytest.mark.usefixtures("scratch_definitions")
def test_a_plugin_adds_a_rule_and_diff_checks_it():
    op = irtool.unary("test.softsign", lambda x: x / (1 + abs(x)), lambda g, x: g)
    program = build(op, DType.float32, x=[2, 32])
    with pytest.raises(irtool.IRError, match=r"test\.softsign"):
        irtool.run(program, {"x": X}, backend="onnxruntime")
    irtool.onnx_rule(op)(lambda graph, x: graph.Softsign(x))
    assert irtool.diff(program, against="onnxruntime").verdict == "ok"
    irtool.onnx_rule(op)(lambda graph, x: graph.Tanh(x))
    assert irtool.diff(program, against="onnxruntime").verdict == "wrong"


@needs_onnx
def test_diff_passes_a_model_with_its_gradients():
    program = irtool.apply(irtool.load(ROOT / "examples/encoder"), "vjp")
    report = irtool.diff(program, against="onnxruntime")
    assert report.verdict == "ok", report


def test_a_missing_extra_is_named(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "onnx", None)
    monkeypatch.delitem(sys.modules, "irtool.tools.backends.onnx.model", raising=False)
    with pytest.raises(irtool.IRError, match=r"pip install onnx onnxruntime.*\[onnx\]"):
        irtool.save(linear(), tmp_path / "m.onnx")
