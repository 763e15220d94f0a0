"""Files that are right, but not as they usually come."""

import json
import pickle
import shutil
import struct
import sys
import threading

import numpy as np
import pytest
from programs import ROOT

import irtool
from irtool import Builder, DType, IRError, TensorType, pd
from irtool.ir.core.types import VecType

DATA = ROOT / "tests" / "data"
NEW = DATA / "saved" / "version-4"
X = '(%0) = "pd_op.data" () {dtype:float32,name:"x",shape:[2]} : () -> tensor<2xf32>\n'
SMALL = f"{{\n{X}}}\n"
LOOP = (DATA / "paddle-3.3.1" / "while_gradients.ir").read_text().rstrip()[1:-1]


@pytest.mark.parametrize("place", ["gpu_pinned", "xpu_pinned", "custom_device", "npu", "undefined"])
def test_a_tensor_may_be_in_any_place(place):
    assert irtool.parse(X.replace("tensor", f"{place}_tensor")).inputs["x"].shape == (2,)


@pytest.mark.parametrize("suffix", [".json", ".pdmodel", ".pdiparams", ".pdparams"])
@pytest.mark.parametrize("before", ["", "[2026-01-02 03:04:05] the program:\n"])
def test_text_is_read_whatever_it_is_named(tmp_path, suffix, before):
    (path := tmp_path / f"p{suffix}").write_text(before + SMALL)
    assert list(irtool.load(path).inputs) == ["x"]


@pytest.mark.parametrize(
    "code",
    [
        '    "ops": [1]\n}',
        "class Runner {\n  // nothing yet\n}",
        "void f()\n{\n}",
        "config = {\n}",
        "if (a) {\n  b();\n} else {\n  c();\n}",
        'print("(%s)" % x)\n     ^\n{ }',
        "() => {\n}",
    ],
)
@pytest.mark.parametrize("program", [SMALL, LOOP], ids=["braces", "no braces"])
def test_other_code_in_a_paste_is_no_program(code, program):
    other, fenced = f"Code:\n```\n{code}\n```\n", f"The program:\n```\n{program}\n```\n"
    expected = str(irtool.parse(program))
    assert str(irtool.parse(fenced + other)) == str(irtool.parse(other + fenced)) == expected


def test_an_empty_program_keeps_its_number_in_a_log():
    assert irtool.parse(f"startup = {{\n}}\nmain = {SMALL}", dump=2).inputs


def copied(folder):
    for suffix in (".json", ".pdiparams"):
        shutil.copyfile(NEW / f"persistable_data{suffix}", folder / f"m{suffix}")
    return folder / "m.pdiparams"


def test_weights_stay_when_their_file_is_rewritten(tmp_path):
    path = copied(tmp_path)
    weights = irtool.load(tmp_path).weights
    before = {name: array.tolist() for name, array in weights.items()}
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))
    assert {name: array.tolist() for name, array in weights.items()} == before


def test_a_weight_may_carry_sequence_offsets(tmp_path):
    path = copied(tmp_path)
    expected = irtool.load(tmp_path).weights
    levels = struct.pack("<IQ", 0, 2) + 2 * struct.pack("<3Q", 16, 0, 1)
    path.write_bytes(levels + path.read_bytes()[12:])
    np.testing.assert_equal(irtool.load(tmp_path).weights, expected)


def test_a_saved_program_may_lie_on_a_mesh():
    text = (DATA / "mesh" / "saved.json").read_text()
    program = irtool.parse(text)
    (product,) = (op for op in program.walk() if op.name == "pd_op.matmul")
    placement = "dims_mappings:[0,-1], partial(1,SUM), placements:[Shard(dim=0), Partial("
    assert placement in str(product.result.type)
    assert placement in str(product.attributes["op_dist_attr"])
    assert str(irtool.parse(str(program))) == str(program)
    broken = json.dumps(json.loads(text)).replace("[[1, 0]]", "[[1]]")
    with pytest.raises(IRError, match="not a placement on a mesh"):
        irtool.parse(broken)


def test_a_pickled_program_is_the_same(tmp_path):
    program = irtool.load(NEW / "jit.json")
    copy = pickle.loads(pickle.dumps(program))
    for name, version in (("a", program), ("b", copy)):
        irtool.save(version, tmp_path / f"{name}.json")
    for suffix in (".json", ".pdiparams"):
        assert (tmp_path / f"a{suffix}").read_bytes() == (tmp_path / f"b{suffix}").read_bytes()


def test_an_op_that_irtool_cannot_interpret_is_still_refused_after_pickling():
    program = irtool.parse("""
        (%0) = "builtin.parameter" () {parameter_name:"x"} : () -> tensor<2xf32>
        (%1) = "onednn_op.relu" (%0) {fuse_activation:"tanh"} : (tensor<2xf32>) -> tensor<2xf32>
    """)
    for version in (program, pickle.loads(pickle.dumps(program))):
        with pytest.raises(IRError, match="'fuse_activation' is not implemented"):
            irtool.run(version, {"x": [-1.0, 2.0]})


def test_a_long_program_of_many_parts_is_pickled_and_differentiated():
    program = irtool.Program()
    with Builder(program.block):
        x = program.add_input("x", TensorType([-1], DType.float64))
        program.add_outputs({"y": pd.concat([x] * 1025, 0)})
    gradient = irtool.apply(program, "vjp{seed=ones},decompose")
    assert irtool.run(pickle.loads(pickle.dumps(gradient)), {"x": [1.0]})["x@GRAD"] == 1025


def test_threads_agree_on_each_type():
    def make():
        found.append([VecType([TensorType([7919, n], DType.int8)]).plain for n in range(3000)])

    found, interval = [], sys.getswitchinterval()
    threads = [threading.Thread(target=make) for _ in range(4)]
    sys.setswitchinterval(1e-6)
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    finally:
        sys.setswitchinterval(interval)
    assert found == [found[0]] * 4


@pytest.mark.parametrize("code", ["print(net(x))", "%1 = call()", "log(%d)"])
def test_code_after_a_program_does_not_make_it_compact(code):
    assert irtool.parse(f"{SMALL}It came from:\n{code}\n").inputs
