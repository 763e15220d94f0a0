"""A saved attribute has the tag that it was read with, or else Paddle's, and never a guess."""

import json

import numpy as np
import pytest
from programs import ROOT

import irtool
from irtool import Builder, DType, IRError, IRWarning, TensorType, pd
from irtool.dialects.paddle.signatures import SCALAR32, paddle_signature
from irtool.ir.ops.registry import registry

SAVED = ROOT / "tests" / "data" / "saved"
T = "tensor<2x4xf32>"
X = f'(%0) = "pd_op.data" () {{dtype:float32,name:"x",shape:[2,4]}} : () -> {T}\n'
POSITIONS = f'(%1) = "pd_op.add_position_encoding" (%0) {{alpha:1,beta:0.5}} : ({T}) -> {T}'


def saved(program, folder):
    irtool.save(program, folder / "out.json")
    return json.loads((folder / "out.json").read_text())


def attributes(document):
    """Each op's tag with its attributes by name, regions included."""

    def walk(regions):
        for op in (op for region in regions for block in region["blocks"] for op in block["ops"]):
            if op["#"] != "p":
                yield op["#"], {entry["N"]: entry["AT"] for entry in op["A"]}
                yield from walk(op.get("regions", []))

    return list(walk(document["program"]["regions"]))


def traced(function, dtype, shape=(2,)):
    program = irtool.Program()
    with Builder(program.block):
        program.add_outputs({"y": function(program.add_input("x", TensorType(shape, dtype)))})
    return program


@pytest.mark.parametrize("version", [1, 4])
def test_tags_and_the_version_are_kept(tmp_path, version):
    path = SAVED / f"version-{version}" / "jit.json"
    document = saved(irtool.load(path), tmp_path)
    assert document["base_code"]["version"] == version
    assert attributes(document) == attributes(json.loads(path.read_text()))


def test_an_old_version_is_left_once_an_op_that_paddle_converts_is_new(tmp_path):
    def pooled(x):
        return pd.pool2d(x, [2, 2], strides=[2, 2], paddings=[0, 0], pooling_type="max")

    document = saved(traced(pooled, DType.float32, (1, 1, 4, 4)), tmp_path)
    document["base_code"]["version"] = 1
    dict(attributes(document))["1.pool2d"]["strides"]["D"][0]["#"] = "0.a_i32"
    old = irtool.parse(json.dumps(document))
    for pipeline, version, tag in (("cse", 1, "0.a_i32"), ("vjp", 4, "0.a_i64")):
        written = saved(irtool.apply(old, pipeline), tmp_path)
        assert written["base_code"]["version"] == version
        assert dict(attributes(written))["1.pool2d"]["strides"]["D"][0]["#"] == tag


def test_a_changed_attribute_is_saved_with_its_new_value(tmp_path):
    program = irtool.load(SAVED / "version-4" / "jit.json")
    for op in program.walk():
        if op.name == "pd_op.scale":
            op.set_attribute("bias", 3)
    assert dict(attributes(saved(program, tmp_path)))["1.scale"]["bias"] == {"#": "0.a_f32", "D": 3}


@pytest.mark.parametrize("after", [True, False])
@pytest.mark.parametrize("dtype", [DType.float32, DType.float64])
@pytest.mark.parametrize("name", ["scale", "scale_"])
def test_a_bias_is_a_float32_and_loses_nothing(tmp_path, name, dtype, after):
    scale = getattr(pd, name)
    program = traced(lambda x: scale(pd.exp(x), 3.0, bias=0.1, bias_after_scale=after), dtype)
    assert dict(attributes(saved(program, tmp_path)))[f"1.{name}"]["bias"]["#"] == "0.a_f32"
    before, again = (irtool.run(p, {"x": [1, 2]}) for p in (program, irtool.load(tmp_path)))
    np.testing.assert_array_equal(before["y"], again["y"], strict=True)


def test_every_declared_attribute_has_the_tag_in_paddles_registry():
    def tags(kind):
        return kind.tag, kind.item and kind.tag == "0.a_array" and kind.item.tag

    wrong = [
        f"{name} {spec.name}"
        for name, definition in registry.items()
        if (signature := paddle_signature(name))
        for spec in definition.attributes
        if (kind := signature.attributes.get(spec.name)) not in (None, SCALAR32)
        and tags(kind) != tags(spec.kind)
    ]
    assert wrong == []


def test_an_unknown_op_gets_the_tags_of_its_signature(tmp_path):
    name, written = attributes(saved(irtool.parse(X + POSITIONS), tmp_path))[1]
    assert not irtool.load(tmp_path).outputs["out0"].op.definition.known
    assert name == "1.add_position_encoding"
    assert written == {"alpha": {"#": "0.a_f32", "D": 1}, "beta": {"#": "0.a_f32", "D": 0.5}}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            f"(%0) {{alpha:1,beta:0.5}} : ({T})",
            "() {alpha:1,beta:0.5} : ()",
            r"takes 1 operand \(x\)",
        ),
        ("alpha:1", 'alpha:"one"', "'alpha' is \"one\", but must be float32"),
        (
            f"(%0) {{alpha:1,beta:0.5}} : ({T})",
            "(<<NULL VALUE>>) {} : (<<NULL TYPE>>)",
            "'x' is absent",
        ),
    ],
)
def test_an_unknown_op_is_held_to_its_signature(old, new, message):
    text = X + POSITIONS.replace(old, new)
    with pytest.raises(IRError, match=f"<string>:2:1: error: .*{message}"):
        irtool.parse(text)
    with pytest.warns(IRWarning):  # Paddle 3.0 may have had another signature
        irtool.parse(text.replace("tensor<", "builtin.tensor<"))


@pytest.mark.filterwarnings("ignore::irtool.IRWarning")
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("alpha:1,", "", "'alpha' is missing"),
        ("alpha:1,", "alpha:1,gamma:2,", "cannot tell the type .* 'gamma'"),
        ("pd_op.add_position_encoding", "custom_op.mine", "cannot tell the type .* 'alpha'"),
    ],
)
def test_nothing_is_saved_on_a_guess(tmp_path, old, new, message):
    with pytest.raises(IRError, match=message):
        irtool.save(irtool.parse(X + POSITIONS.replace(old, new)), tmp_path / "out.json")
    assert not list(tmp_path.iterdir())


@pytest.mark.paddle
def test_paddle_runs_an_unknown_op_from_text(cli, tmp_path):
    text = (X + POSITIONS).replace("2x4", "1x1x4").replace("[2,4]", "[1,1,4]")
    (tmp_path / "p.ir").write_text(text)
    outcome = cli("run", tmp_path / "p.ir", "--backend=paddle", "--input", "x=[[[1,2,3,4]]]")
    assert "[[[1.  2.  3.5 4.5]]]" in outcome.out, outcome.err
