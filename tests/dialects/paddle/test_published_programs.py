"""Forms that published models and old dumps have, and that Paddle 3.3 itself seldom writes."""

import json

import numpy as np
import pytest
from programs import ROOT

import irtool
from irtool.ir.ops.registry import registry
from irtool.tools.testing.op_suite import cases


def test_a_saved_stack_is_read():
    document = json.loads((ROOT / "tests/data/saved/written.json").read_text())
    ops = document["program"]["regions"][0]["blocks"][0]["ops"]
    plain, fetch = irtool.parse(json.dumps(document)), ops[-1]
    kinds = ["stack", "inlet", "outlet"]
    handles = [{"%": 100 + i, "TT": {"#": f"2.t_{kind}"}} for i, kind in enumerate(kinds)]
    ops[-1:] = [
        {"#": "2.stack_create", "A": [], "I": [], "O": handles},
        {"#": "2.tuple_push", "A": [], "I": [{"%": 101}, *fetch["I"]], "O": []},
        {"#": "2.tuple_pop", "A": [], "I": [{"%": 102}], "O": [fetch["O"][0] | {"%": 103}]},
        fetch | {"I": [{"%": 103}]},
    ]
    inputs = {"x": [[4, 1]], "w": [2, 3]}
    assert irtool.run(irtool.parse(json.dumps(document)), inputs) == irtool.run(plain, inputs)


@pytest.mark.parametrize(
    "name", "add expand expand_as maximum meshgrid minimum multiply repeat_interleave tile".split()
)
def test_a_gradient_op_on_integers_gives_what_it_does_on_whole_floats(name):
    for program, inputs in cases(registry[f"pd_op.{name}_grad"]):
        floats = {k: np.round(x) * 2 if x.dtype == float else x for k, x in inputs.items()}
        integers = {k: x.astype("int32") if x.dtype == float else x for k, x in floats.items()}
        text = str(program).replace("f64", "i32").replace("float64", "int32")
        expected = irtool.run(program, floats)
        for key, found in irtool.run(irtool.parse(text), integers).items():
            np.testing.assert_array_equal(found, expected[key].astype("int32"), strict=True)


def test_a_slice_at_a_list_of_values_has_a_gradient():
    program = irtool.parse("""%x = data() {name:"x"} : tensor<3xf32>
%i = data() {name:"i"} : tensor<i64>
%y = slice(%x, builtin.combine(%i), builtin.combine(add(%i, 1))) {axes:[0], decrease_axis:[0]}""")
    found = irtool.run(irtool.apply(program, "vjp{seed=ones}"), {"x": [1, 2, 3], "i": -1})
    assert found["x@GRAD"].tolist() == [0, 0, 1]


def test_a_result_that_an_op_leaves_out_may_have_a_type():
    """Paddle saves a model so after quantization-aware training."""
    program = irtool.parse("""{
(%0) = "pd_op.data" () {dtype:float32,name:"x",place:Place(cpu),shape:[-1]} : () -> tensor<-1xf32>
(%1) = "pd_op.data" () {dtype:float32,name:"s",place:Place(cpu),shape:[1]} : () -> tensor<1xf32>
(%2, %3, %4, %5) = "pd_op.fake_quantize_dequantize_moving_average_abs_max"
    (%0, %1, <<NULL VALUE>>, <<NULL VALUE>>)
    {bit_length:3,is_test:true,moving_rate:0.9,round_type:1}
    : (tensor<-1xf32>, tensor<1xf32>, <<NULL TYPE>>, <<NULL TYPE>>)
    -> tensor<-1xf32>, tensor<1xf32>, tensor<1xf32>, tensor<1xf32>
(%6) = "pd_op.fetch" (%2) {col:0,name:"y"} : (tensor<-1xf32>) -> tensor<-1xf32>
}""")
    assert irtool.run(program, {"x": [0.8, 5], "s": [3]})["y"].tolist() == [1, 3]


def test_a_placeholder_takes_the_type_of_its_variable():
    program = irtool.parse("""{
(%0) = "pd_op.assign_value" () {dtype:float64,place:Place(cpu),shape:[1],values:[1.77113e+27]}
    : () -> tensor<-1x3xf32>
}""")
    assert str(program.outputs["out0"].type) == "tensor<1x3xf32>"


def test_a_mesh_type_without_processes_gets_those_of_its_op():
    program = irtool.parse("""{
(%0) = "pd_op.data" () {dtype:float32,name:"a",place:Place(cpu),shape:[6]} : () -> tensor<6xf32>
(%1) = "dist_op.shard_tensor" (%0)
    {op_dist_attr:{mesh:{shape:[2],process_ids:[4,5]},result(0):{dims_maping:[0]}}}
    : (tensor<6xf32>) -> pd_dist.tensor<6xf32, mesh_shape:[2],dims_mappings:[0]>
}""")
    for read in (program, irtool.parse(str(program))):
        assert read.outputs["out0"].type.placement.mesh.processes == (4, 5)


def test_a_parameter_that_paddle_3_0_declares_in_a_region_is_an_input():
    program = irtool.parse("""{
(%0) = "pd_op.data" () {dtype:bool,name:"c",place:Place(cpu),shape:[]} : () -> tensor<b>
(%1) = "pd_op.if" (%0) {} -> tensor<f32> {
    (%2) = "builtin.parameter" () {parameter_name:"w"} : () -> tensor<f32>
    () = "cf.yield" (%2) {} : (tensor<f32>) ->
} else {
    (%3) = "builtin.parameter" () {parameter_name:"v"} : () -> tensor<f32>
    () = "cf.yield" (%3) {} : (tensor<f32>) ->
}
}""")
    assert irtool.run(program, {"c": False, "w": 1, "v": 2})["out0"] == 2
