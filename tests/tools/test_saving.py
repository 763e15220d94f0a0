"""No command, and no call of `save`, loses a file that it read or was not named to write."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from programs import ROOT

import irtool
from irtool import IRError
from irtool.dialects.formats.compact.printer import print_compact

NET = """%x = data() {name:"x"} : tensor<2xf32>
%w = builtin.parameter() {parameter_name:"w"} : tensor<2xf32>
fetch(multiply(%x, exp(%w))) {name:"y"}
"""
W = np.float32([1, 2])


@pytest.fixture
def folder(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    program = irtool.parse(NET)
    program.weights["w"] = W
    for name in ("model.json", "net.ir"):
        irtool.save(program, name)
    for name in ("net.pdiparams", "old.pdiparams", "weights"):
        shutil.copy("model.pdiparams", name)
    shutil.copy("model.json", "old.json")
    shutil.copy(ROOT / "examples/silu.ir", "silu.ir")
    Path("old.pdmodel").write_bytes(b"\n\x00")
    Path("two.log").write_text(f"before\n{program}after\n{program}")
    Path("one.log").write_text(f"step 1: loss 0.5\n{program}")
    np.savez("in.npz", x=W)
    Path("link.log").symlink_to("two.log")
    Path("link.json").symlink_to("model.json")
    Path("text.ir").symlink_to("model.json")
    Path("shared.pdiparams").symlink_to("model.pdiparams")
    shutil.copy("model.json", "shared.json")
    os.link("in.npz", "hard.npz")
    return tmp_path


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(
    "command",
    [
        "opt net.ir --params net.pdiparams --pass=fold-weights -o net.json",
        "opt net.ir --params model.pdiparams --pass=fold-weights -o model.json",
        "opt net.ir --params weights -o ./weights",
        "opt model.json --pass=fold-weights -o net.json",
        "opt model.json --pass=fold-weights -o link.json",
        "opt model.json --pass=fold-weights -o shared.json",
        "opt old.json --pass=fold-weights -o old.json",
        "opt model.json -o model.pdiparams",
        "opt model.json -o text.ir",
        "opt model.json --pass=cse --reproducer model.json",
        "opt two.log --dump 2 -o two.log",
        "opt two.log --dump 2 -o link.log",
        "opt one.log -o one.log",
        "opt silu.ir --split-input-file -o silu.ir",
        "reduce two.log --dump 1 --test true -o two.log",
        "reduce net.ir --params weights --test true -o weights",
        "opt two.log --dump 1 --pass=vmap -o two.log",
        "run model.json --inputs in.npz -o in.npz",
        "run model.json --inputs in.npz -o hard.npz",
        "run net.ir --params weights --random-inputs -o weights",
        "opt silu.ir -o new.py",
        "opt silu.ir -o new.MLIR",
        "opt silu.ir --pass=cse --reproducer new.json",
        "run silu.ir --random-inputs -o new.csv",
    ],
)
def test_a_command_that_would_lose_or_misname_a_file_is_refused(cli, folder, command):
    before = contents(folder)
    outcome = cli(*command.split())
    assert outcome.status in (1, 2) and "error:" in outcome.err and "hint:" in outcome.err
    assert contents(folder) == before


@pytest.mark.parametrize(
    ("command", "changed"),
    [
        ("opt model.json --pass=fold-weights -o model.json", {"model.json", "model.pdiparams"}),
        ("opt old.json --pass=fold-weights -o model.json", {"model.json", "model.pdiparams"}),
        ("opt net.ir --params net.pdiparams -o net.json", {"net.json"}),
        ("opt silu.ir --pass=vjp -o ./silu.ir", {"silu.ir"}),
        ("opt silu.ir -o model.json", {"model.json"}),
        ("opt silu.ir -o net.json", {"net.json"}),
    ],
)
def test_a_command_changes_just_what_it_was_named_to(cli, folder, command, changed):
    before = contents(folder)
    assert cli(*command.split()).status == 0
    real = (name for name in contents(folder) if not Path(name).is_symlink())
    assert {name for name in real if Path(name).read_bytes() != before.get(name)} == changed
    assert cli("run", command.split()[-1], "--random-inputs").status == 0


def test_save_spares_what_the_program_was_read_from(folder):
    before = contents(folder)
    program = irtool.apply(irtool.load("two.log", dump=1, params="net.pdiparams"), "fold-weights")
    for name in ("two.log", folder / "link.log", "net.json", "new.mlir"):
        with pytest.raises(IRError):
            irtool.save(program, name)
    assert contents(folder) == before


@pytest.mark.parametrize("flags", [[], ["--compact"]])
def test_folded_text_takes_the_folded_weights_only(cli, folder, flags):
    for name in ("folded.ir", "folded.json"):
        assert cli("opt", "model.json", "--pass=fold-weights", *flags, "-o", name).status == 0
    with pytest.raises(IRError, match=r"a pass computed 'w\.folded'"):
        irtool.load("folded.ir", params="model.pdiparams")
    found = irtool.run(irtool.load("folded.ir", params="folded.pdiparams"), {"x": [1, 1]})
    np.testing.assert_allclose(found["y"], np.exp(W))


def test_a_saved_model_hands_its_checksums_on_to_text(cli, folder):
    assert cli("opt", "model.json", "--pass=fold-weights", "-o", "folded.json").status == 0
    assert cli("opt", "folded.json", "-o", "folded.ir").status == 0
    for name in ("folded.json", "folded.ir"):
        with pytest.raises(IRError, match=r"a pass computed 'w\.folded'"):
            irtool.load(name, params="model.pdiparams")
    tuned = irtool.load("folded.ir", params="folded.pdiparams")
    tuned.weights["w.folded"] = tuned.weights["w.folded"] * 0 + 7
    irtool.save(tuned, "tuned.json")
    assert (irtool.run(irtool.load("tuned.json"), {"x": [1, 1]})["y"] == 7).all()


DETACHED = """%x = data() {name:"x"} : tensor<2xf64>
%d = share_data_(%x) {stop_gradient:[true]}
fetch(multiply(%d, tanh_(%x))) {name:"y"}
"""


@pytest.mark.parametrize("backend", ["numpy", pytest.param("paddle", marks=pytest.mark.paddle)])
def test_a_saved_model_keeps_a_cut_and_the_write_to_its_input(tmp_path, backend):
    irtool.save(irtool.parse(DETACHED), tmp_path / "m.json")
    saved, x = irtool.load(tmp_path / "m.json"), np.array([1.0, 2.0])
    assert list(saved.outputs) == ["y"]
    np.testing.assert_allclose(irtool.run(saved, {"x": x}, backend=backend)["y"], np.tanh(x) ** 2)
    found = irtool.run(irtool.apply(saved, "vjp{seed=ones}"), {"x": x})
    np.testing.assert_allclose(found["x@GRAD"], np.tanh(x) / np.cosh(x) ** 2)
    np.testing.assert_allclose(found["x@UPDATED"], np.tanh(x))


STOPPED_IN_LOOP = """%x = data() {name:"x"} : tensor<f64>
%r = while(less_than(%x, 2), %x) {
    ^%v
    %next = add(%v, exp(%v) {stop_gradient:[true]})
    yield(less_than(%next, 2), %next)
}
fetch(%r) {name:"y"}
"""


def test_a_saved_model_keeps_a_cut_after_the_argument_of_a_loop(tmp_path):
    irtool.save(irtool.parse(STOPPED_IN_LOOP), tmp_path / "m.json")
    gradient = irtool.apply(irtool.load(tmp_path / "m.json"), "vjp{seed=ones}")
    assert irtool.run(gradient, {"x": 0})["x@GRAD"] == 1


def test_text_keeps_a_cut_on_the_result_of_a_loop(tmp_path):
    program = irtool.parse(STOPPED_IN_LOOP)
    program.outputs["y"].op.set_attribute("stop_gradient", [True])
    irtool.save(program, tmp_path / "m.ir")
    texts = map(irtool.parse, [str(program), print_compact(program)])
    for version in (program, irtool.load(tmp_path / "m.ir"), *texts):
        assert irtool.run(irtool.apply(version, "vjp{seed=ones}"), {"x": 0})["x@GRAD"] == 0


def test_a_part_of_a_model_does_not_replace_the_model(folder):
    ((part, _),) = irtool.split(irtool.load("model.json"), lambda op: True)
    with pytest.raises(IRError, match="this file was read"):
        irtool.save(part, "model.json")


@pytest.mark.parametrize("call", [irtool.save, irtool.apply, irtool.run])
def test_what_is_no_program_is_refused_with_the_way_to_one(call):
    with pytest.raises(TypeError, match=r"expected a Program, not str: irtool\.capture"):
        call("model.json", "vjp")
