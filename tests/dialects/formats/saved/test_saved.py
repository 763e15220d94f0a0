"""Saved models are read and written without Paddle, lose nothing, or are refused clearly."""

import codecs
import io
import json
import pickle
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from programs import ROOT

import irtool
from irtool import IRError, pd
from irtool.dialects.formats.saved.weights import stored_inputs
from irtool.ir import Builder, DType, TensorType
from irtool.ir.core.types import Mesh, Placement
from irtool.tools.cli import main

DATA = ROOT / "tests" / "data" / "saved"
NEW = DATA / "version-4"
MODELS = sorted(DATA.glob("version-*/*.json"))
F64 = DType.float64


def copy(name: str, folder: Path) -> Path:
    for suffix in (".json", ".pdiparams"):
        shutil.copyfile(NEW / (name + suffix), folder / (name + suffix))
    return folder / f"{name}.json"


def ops_of(document: dict) -> list[dict]:
    return document["program"]["regions"][0]["blocks"][0]["ops"]


def edited(name: str, edit) -> str:
    document = json.loads((NEW / f"{name}.json").read_text())
    edit(document)
    return json.dumps(document)


def build(function, *types: TensorType) -> irtool.Program:
    program = irtool.Program()
    inputs = [program.add_input(f"x{index}", type) for index, type in enumerate(types)]
    with Builder(program.block):
        result = function(*inputs)
    program.add_outputs({"y": result})
    return program


def through_json(program: irtool.Program, folder: Path) -> irtool.Program:
    irtool.save(program, folder / "out.json")
    return irtool.load(folder / "out.json")


def contents(folder: Path) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("version", [1, 4])
def test_a_model_has_its_weights_and_gives_paddles_outputs(version):
    program = irtool.load(DATA / f"version-{version}" / "jit.json")
    expected = np.load(DATA / f"version-{version}" / "jit_expected.npz")
    assert program.weights.keys() == program.inputs.keys() - {"x"}
    for name, array in program.weights.items():
        np.testing.assert_array_equal(array, expected[name], name, strict=True)
    outputs = irtool.run(program, {"x": expected["x"]})
    np.testing.assert_allclose(
        list(outputs.values()), [expected["out0"], expected["out1"]], rtol=1e-5
    )


def test_it_prints_as_paddle_does_but_with_every_digit():
    printed = (NEW / "static.pir").read_text().replace("3.14159", "3.141592653589793")
    assert str(irtool.load(NEW / "static.json")) == printed.replace(
        "1.15292e+18", "1.152921504606847e+18"
    )


def test_a_float32_attribute_prints_in_its_shortest_form():
    assert "epsilon:1e-05,is_test:true,momentum:0.9," in str(irtool.load(NEW / "jit.json"))


def test_values_are_named_as_they_print():
    program = irtool.load(NEW / "jit.json")
    assert program.find(["%39"])["%39"].op.name == "pd_op.while"


def test_weights_are_read_only():
    weight = irtool.load(NEW / "jit.json").weights["linear_0.w_0"]
    assert not weight.flags.writeable


def test_persistable_decides_what_has_a_record():
    assert list(irtool.load(NEW / "persistable_data.json").weights) == ["gv", "w"]
    lstm = irtool.load(NEW / "lstm.json")
    (state,) = (name for name in lstm.inputs if "dropout_state" in name)
    assert state not in stored_inputs(lstm) and not lstm.weights[state].any()


def test_text_takes_its_weights_from_params():
    text, saved = (
        irtool.load(NEW / "static.pir", params=NEW / "static.pdiparams"),
        irtool.load(NEW / "static.json"),
    )
    assert list(text.weights) == ["Z", "_h", "a", "b", "bf", "i", "s", "u", "w_10", "w_2"]
    assert all(
        array.tobytes() == saved.weights[name].tobytes() for name, array in text.weights.items()
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_model_is_known_by_its_content(tmp_path, monkeypatch, encoding):
    data = (
        json.dumps(json.loads((NEW / "jit.json").read_text()), indent=2)
        .replace("\n", "\r\n")
        .encode(encoding)
    )
    (tmp_path / "model.txt").write_bytes(data)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
    assert (
        str(irtool.load(tmp_path / "model.txt"))
        == str(irtool.load("-"))
        == str(irtool.load(NEW / "jit.json"))
    )


def test_a_folder_stands_for_its_one_model(tmp_path):
    with pytest.raises(IRError, match="holds no saved model"):
        irtool.load(tmp_path)
    copy("jit", tmp_path)
    (tmp_path / "config.json").write_bytes(codecs.BOM_UTF8 + b'{"name": "net"}')
    assert len(irtool.load(tmp_path).weights) == 10
    copy("lstm", tmp_path)
    with pytest.raises(IRError, match=r"name one of them: jit\.json, lstm\.json"):
        irtool.load(tmp_path)


def test_missing_weights_matter_only_to_a_run(tmp_path):
    copy("persistable_data", tmp_path).with_suffix(".pdiparams").unlink()
    program = irtool.load(tmp_path)
    with pytest.raises(IRError, match="no value for the input 'w'"):
        irtool.run(program, {"x": [1.0]})


def test_a_program_that_is_not_trainable_has_no_flags_and_still_has_weights(tmp_path):
    path = copy("jit", tmp_path)
    path.write_text(edited("jit", lambda document: [op.pop("OA") for op in ops_of(document)]))
    assert len(irtool.load(path).weights) == 10


def test_an_attribute_that_an_old_version_lacks_is_no_warning(tmp_path):
    irtool.save(
        build(lambda x: pd.repeat_interleave(x, repeats=2, axis=0), TensorType([2], F64)),
        tmp_path / "a.json",
    )
    document = json.loads((tmp_path / "a.json").read_text())
    document["base_code"]["version"] = 1
    op = ops_of(document)[1]
    op["A"].remove(next(entry for entry in op["A"] if entry["N"] == "output_size"))
    assert irtool.run(irtool.parse(json.dumps(document)), {"x0": [1, 2]})["y"].tolist() == [
        1,
        1,
        2,
        2,
    ]


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        (
            "a.pdmodel",
            b"\x0a\x80\x01\x08\x00",
            "protobuf format of Paddle 2.*not installed\nhint: pip install",
        ),
        ("a.pdiparams", (NEW / "jit.pdiparams").read_bytes(), "weights, and not its program"),
        ("weights", (NEW / "jit.pdiparams").read_bytes(), "weights, and not its program"),
        ("a.pdparams", pickle.dumps({}), "pickle"),
        (
            "a.json",
            b"version https://git-lfs.github.com/spec/v1\n",
            "Git LFS pointer.*\nhint: .*git lfs pull",
        ),
        ("a.json", b"", "empty"),
        ("a.json", b"\x7fELF" + bytes(range(256)), "binary"),
        ("a.json", b'{"name": 1}', "not a saved PIR program"),
        (
            "a.json",
            (NEW / "jit.json").read_bytes()[:5000],
            "(?s):1:\\d+: error: this is not valid JSON.*cut off",
        ),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "",
)
def test_other_files_are_told_apart(tmp_path, monkeypatch, name, data, message):
    monkeypatch.setitem(sys.modules, "paddle", None)
    (tmp_path / name).write_bytes(data)
    with pytest.raises(IRError, match=message):
        irtool.load(tmp_path / name)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda d: d["base_code"].update(version=5), "format version is 5"),
        (lambda d: ops_of(d)[3]["I"][0].update({"%": 9}), r":ops\[3\]: error: undefined value"),
        (lambda d: ops_of(d)[3]["O"][0].update({"%": 1}), r":ops\[3\]: error: .* defined twice"),
        (lambda d: ops_of(d)[3].pop("O"), r":ops\[3\]: error: malformed: 'O' is missing"),
        (lambda d: ops_of(d)[3]["I"].pop(), r":ops\[3\]: error: pd_op.multiply: takes 2 operands"),
        (
            lambda d: ops_of(d)[4]["O"][0]["TT"]["D"][0].update({"#": "0.t_f64"}),
            r":ops\[4\]: .* type mismatch",
        ),
    ],
)
def test_a_fault_is_located_by_its_path(edit, message):
    with pytest.raises(IRError, match=message):
        irtool.parse(edited("persistable_data", edit))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-1], "byte 28: error: the record of 'w' is cut off"),
        (lambda data: data[:28], "holds 1 weights, but the program has 2"),
        (lambda data: b"", "holds 0 weights"),
        (lambda data: data + data[:28], "28 bytes are left"),
        (
            lambda data: data[:21] + b"\x02" + data[22:],
            "'gv' is tensor<1xi32>, but the program has tensor<1xf32>",
        ),
        (lambda data: data[:23] + b"\x02" + data[24:], "'gv' is tensor<2xf32>"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    ],
)
def test_weights_must_match_the_program(tmp_path, damage, message):
    weights = copy("persistable_data", tmp_path).with_suffix(".pdiparams")
    weights.write_bytes(damage(weights.read_bytes()))
    with pytest.raises(IRError, match=message):
        irtool.load(tmp_path)


def test_a_log_with_several_programs_lists_them():
    program = (DATA / "written.ir").read_text()
    log = f"IR before lowering = {program}IR after lowering = {program}"
    listing = (
        r"\n<string>:1:\d+: note: dump 1: IR before.*\n<string>:19:\d+: note: dump 2: IR after"
    )
    with pytest.raises(IRError, match="holds 2 programs" + listing):
        irtool.parse(log)
    with pytest.raises(IRError, match="there is no dump 3: this holds 2 programs" + listing):
        irtool.parse(log, dump=3)
    with pytest.raises(IRError, match="there is no dump 2"):
        irtool.load(NEW / "jit.json", dump=2)
    assert str(irtool.parse(log, dump=2)) == program


@pytest.mark.parametrize("path", MODELS, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_model_is_written_back_the_same(tmp_path, path):
    program = irtool.load(path)
    assert str(through_json(program, tmp_path)) == str(program)
    assert (tmp_path / "out.pdiparams").read_bytes() == path.with_suffix(".pdiparams").read_bytes()


def test_the_written_format_is_stable(tmp_path):
    program = irtool.load(DATA / "written.ir", params=DATA / "written.pdiparams")
    assert program.weights["w"].tolist() == [0.5, -1.5]
    assert str(through_json(program, tmp_path)) == (DATA / "written.ir").read_text()
    assert contents(tmp_path) == {
        f"out{s}": (DATA / f"written{s}").read_bytes() for s in (".json", ".pdiparams")
    }


def test_unknown_ops_attributes_and_types_keep_their_tags(tmp_path):
    attributes = [
        {"#": "0.a_i64", "D": 1},
        {"#": "0.a_index", "D": 1},
        {"#": "0.a_f32", "D": float(np.float32(0.1))},
        {"#": "0.a_f32", "VD": "INF"},
        {"#": "0.a_c64", "D": [1.0, 2.0]},
        {"#": "0.a_tensorname", "D": "w"},
        {"#": "0.a_array", "D": [{"#": "0.a_i64", "D": 1}]},
        {"#": "0.a_type", "D": {"#": "0.t_f32"}},
        {"#": "1.a_intarray", "D": []},
        {"#": "1.a_layout", "D": "NHWC"},
        {"#": "1.a_place", "D": [9, 1, "npu"]},
        {"#": "1.a_scalar", "D": ["int64", 3]},
    ]
    entries = [{"AT": attribute, "N": f"a{index}"} for index, attribute in enumerate(attributes)]
    result = {
        "%": 7,
        "TT": {"#": "1.t_selected_rows", "D": [{"#": "0.t_f32"}, [4, 4], "NCHW", [], 0]},
    }
    op = {"#": "3.mine", "A": entries, "I": [{"%": 1}, {"%": 0}], "O": [result], "OA": []}
    program = irtool.parse(edited("persistable_data", lambda document: ops_of(document).append(op)))
    irtool.save(irtool.apply(program, "cse,dce"), tmp_path / "out.json")
    assert ops_of(json.loads((tmp_path / "out.json").read_text()))[-1] == op
    assert str(irtool.parse(str(program))) == str(program)


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (2**63 - 1, DType.int64),
        (1 / 3, F64),
        (-0.0, F64),
        (np.nan, F64),
        (-np.inf, F64),
        (0.1 + 2j, DType.complex128),
    ],
)
def test_a_constant_loses_no_digits(tmp_path, value, dtype):
    program = through_json(build(lambda: pd.full(shape=[], value=value, dtype=dtype)), tmp_path)
    assert irtool.run(program)["y"].tobytes() == np.array(value, dtype.numpy).tobytes()


def test_implicit_outputs_and_keyword_arguments_get_ops(tmp_path):
    exp = '(%0) = "pd_op.exp" (%kwarg_x) {} : (tensor<1xf64>) -> tensor<1xf64>'
    text = "{\n^kw:\n%kwarg_x {}\n" + exp + "\n}"
    program = irtool.parse(text)
    saved = through_json(program, tmp_path)
    assert [op.name for op in saved.walk()] == ["pd_op.data", "pd_op.exp", "pd_op.fetch"]
    assert irtool.run(saved, {"x": [0.0]})["out0"] == 1
    assert [op.name for op in program.walk()] == ["pd_op.exp"]


@pytest.mark.parametrize("name", ["index_fill", "index_fill_"])
def test_an_op_that_paddle_lacks_is_lowered(tmp_path, name):
    def function(x):
        filled = getattr(pd, name)(x, pd.full_int_array(value=[1]), -1.0, axis=1)
        return filled + x

    program, inputs = build(function, TensorType([2, 2], F64)), {"x0": [[1.0, 2.0], [3.0, 4.0]]}
    saved = through_json(program, tmp_path)
    assert "index_fill" in str(program) and "index_fill" not in str(saved)
    np.testing.assert_array_equal(irtool.run(saved, inputs)["y"], irtool.run(program, inputs)["y"])


@pytest.mark.parametrize("cut", [False, True])
def test_a_lowered_op_cuts_the_gradient_only_if_it_did(tmp_path, cut):
    def function(x):
        chosen = pd.where(x > 0, x, 0)
        chosen.op.set_attribute("stop_gradient", (cut,))
        return chosen + x

    gradient = irtool.apply(
        through_json(build(function, TensorType([2], F64)), tmp_path), "vjp{seed=ones}"
    )
    assert irtool.run(gradient, {"x0": [-1, 1]})["x0@GRAD"].tolist() == [1, 1 if cut else 2]


def test_what_the_format_cannot_hold_is_refused(tmp_path):
    for program, message in [
        (
            build(pd.exp, TensorType([2], F64, Placement.on(Mesh((2,), (0, 1)), (0,)))),
            "lies on a mesh",
        ),
        (build(pd.exp, TensorType(None, F64)), "no known rank"),
    ]:
        with pytest.raises(IRError, match=message):
            irtool.save(program, tmp_path / "out.json")
    assert not contents(tmp_path)


def test_weights_follow_the_inputs_that_a_pass_leaves(tmp_path):
    program = irtool.load(copy("jit", tmp_path))
    expected = {name: np.array(array) for name, array in program.weights.items()}
    for op in program.block:
        if op.name == "pd_op.fetch":
            op.erase()
    program.add_outputs(program.find(["%14"]))
    irtool.save(irtool.apply(program, "dce{inputs=true}"), tmp_path / "jit.json")
    weights = irtool.load(tmp_path).weights
    assert {"conv2d_0.b_0", "conv2d_0.w_0"} <= weights.keys() and "linear_0.w_0" not in weights
    assert all(np.array_equal(array, expected[name]) for name, array in weights.items())


def test_an_input_that_has_a_value_becomes_a_weight(tmp_path):
    program = build(pd.exp, TensorType([1], F64))
    program.weights["x0"] = np.zeros(1)
    assert irtool.run(through_json(program, tmp_path))["y"] == 1


def test_no_weights_are_left_that_belong_to_another_program(tmp_path):
    path = copy("jit", tmp_path)
    before = contents(tmp_path)
    with pytest.raises(IRError, match="these would pass for them"):
        irtool.save(irtool.load(DATA / "written.ir"), path)
    assert contents(tmp_path) == before
    unused = irtool.load(path)
    for op in reversed(list(unused.block)):
        op.erase()
    irtool.save(unused, path)
    assert list(contents(tmp_path)) == ["jit.json"]


def test_weights_are_written_all_or_none_and_of_the_right_type(tmp_path):
    program = irtool.load(NEW / "persistable_data.json")
    program.weights["w"] = np.zeros(2, np.float32)
    with pytest.raises(IRError, match=r"'w' is tensor<1xf32>, but the given array has shape \[2\]"):
        irtool.save(program, tmp_path / "out.json")
    del program.weights["w"]
    with pytest.raises(IRError, match="some weights have values, but not 'w'"):
        irtool.save(program, tmp_path / "out.json")


@pytest.mark.parametrize("existing", [False, True])
@pytest.mark.parametrize("suffix", [".json", ".pdiparams"])
def test_a_failed_write_leaves_both_files_as_they_were(tmp_path, monkeypatch, suffix, existing):
    def replace(source, target):
        if source.name == "draft" and target.suffix == suffix:
            raise OSError(28, "No space left on device")
        return original(source, target)

    if existing:
        copy("jit", tmp_path)
    original, before = Path.replace, contents(tmp_path)
    monkeypatch.setattr(Path, "replace", replace)
    with pytest.raises(IRError, match="cannot write it: No space"):
        irtool.save(irtool.load(NEW / "lstm.json"), tmp_path / "jit.json")
    assert contents(tmp_path) == before


def test_the_command_line_writes_a_gradient_program_that_runs(tmp_path, monkeypatch, capsys):
    out = str(tmp_path / "grad.json")
    for words in (
        ["opt", str(DATA / "written.json"), "--pass=vjp{seed=ones}", "-o", out],
        ["run", out, "--input", "x=[[4, 1]]"],
    ):
        monkeypatch.setattr(sys, "argv", ["irtool", *words])
        assert main() == 0
    assert "w@GRAD: tensor<2xf64>\n[8. 2.]" in capsys.readouterr().out


def test_the_paddle_backend_says_what_to_install(monkeypatch):

    monkeypatch.setitem(sys.modules, "paddle", None)
    program = irtool.load(DATA / "written.json")
    for call in (
        lambda: irtool.run(program, {"x": [[1, 2]]}, backend="paddle"),
        lambda: irtool.to_paddle(program),
    ):
        with pytest.raises(IRError, match=r"not installed\nhint: .*\[paddle\]"):
            call()
