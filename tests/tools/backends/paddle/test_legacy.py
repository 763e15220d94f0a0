"""Models in the format of Paddle 1 and 2. Paddle 2.6.2 saved these, and computed expected.npz."""

import shutil

import numpy as np
import pytest
from programs import ROOT

import irtool
from irtool import IRError
from irtool.dialects.formats.saved.weights import write_weights

pytestmark = pytest.mark.paddle

DATA = ROOT / "tests" / "data" / "saved" / "paddle-2"
EXPECTED = dict(np.load(DATA / "expected.npz"))
INPUTS = {"x": EXPECTED["x"]}


def assert_runs_as(name, program, **options):
    (found,) = irtool.run(program, INPUTS, **options).values()
    np.testing.assert_allclose(found, EXPECTED[name], atol=1e-5, strict=True)


def gradient(program):
    return irtool.run(irtool.apply(program, "vjp{wrt=x seed=ones}"), INPUTS)["x@GRAD"]


def edited(tmp_path, edit):
    from paddle.base.proto.framework_pb2 import ProgramDesc

    edit((model := ProgramDesc.FromString((DATA / "detach.pdmodel").read_bytes())).blocks[0])
    (path := tmp_path / "edited.pdmodel").write_bytes(model.SerializeToString())
    return irtool.load(path, params=DATA / "detach.pdiparams")


@pytest.mark.parametrize("name", ["branch_in_loop", "recurrent"])
def test_loops_run_convert_and_differentiate(name, tmp_path):
    program = irtool.load(DATA / f"{name}.pdmodel")
    assert_runs_as(name, program)
    irtool.save(program, tmp_path / "new.json")
    assert_runs_as(name, irtool.load(tmp_path / "new.json"), backend="paddle")
    step = np.random.default_rng(0).normal(size=(4, 3)).astype("f") / 128
    up, down = (sum(irtool.run(program, {"x": INPUTS["x"] + s}).values()) for s in (step, -step))
    np.testing.assert_allclose(np.vdot(gradient(program), step), (up - down).sum() / 2, 1e-2)


def test_detach_cuts_the_gradient():
    """The model is h * tanh(h) * h.detach(), where h = x @ w + b."""
    program = irtool.load(DATA / "detach.pdmodel")
    b, w = (program.weights[name] for name in sorted(program.weights))
    h = INPUTS["x"] @ w + b
    slope = h * (np.tanh(h) + h / np.cosh(h) ** 2)
    np.testing.assert_allclose(gradient(program), slope @ w.T, atol=1e-5)


def test_the_ops_of_paddle_1_get_defaults_and_pass_the_gradient_on(tmp_path):
    def use_mul(block):
        (op,) = [op for op in block.ops if op.type == "matmul_v2"]
        op.type = "mul"
        del op.attrs[:]

    program = edited(tmp_path, use_mul)
    assert_runs_as("detach", program)
    expected = gradient(irtool.load(DATA / "detach.pdmodel"))
    np.testing.assert_allclose(gradient(program), expected, atol=1e-6)


@pytest.mark.parametrize("model", ["__model__", "model"])
@pytest.mark.parametrize("weights", ["__params__", "params", None])
def test_the_folders_of_paddle_1_are_read(tmp_path, model, weights):
    shutil.copy(DATA / "detach.pdmodel", tmp_path / model)
    if weights:
        shutil.copy(DATA / "detach.pdiparams", tmp_path / weights)
    else:
        for name, array in irtool.load(DATA / "detach.pdmodel").weights.items():
            with (tmp_path / name).open("wb") as file:
                write_weights(file, [array])
    assert_runs_as("detach", irtool.load(tmp_path))


def test_a_damaged_model_and_the_weights_of_another_are_refused(tmp_path):
    (tmp_path / "cut.pdmodel").write_bytes((DATA / "detach.pdmodel").read_bytes()[:900])
    with pytest.raises(IRError, match=r"cut\.pdmodel: error: Paddle cannot translate"):
        irtool.load(tmp_path / "cut.pdmodel")
    with pytest.raises(IRError, match="suits only the program that it was saved with"):
        irtool.load(DATA / "detach.pdmodel", params=DATA / "recurrent.pdiparams")
