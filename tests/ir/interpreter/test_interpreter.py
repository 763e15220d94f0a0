"""Inputs, memory, planning, randomness and limits."""

import copy
import tracemalloc
from functools import reduce

import numpy as np
import pytest
from programs import assert_close, build, run

import irtool
from irtool import DType, IRError, pd
from irtool.ir.interpreter import plan as planning

MEGABYTE = 2**17  # float64 elements


def peak_megabytes(program, **inputs):
    irtool.run(program, inputs)
    tracemalloc.start()
    try:
        irtool.run(program, inputs)
        return tracemalloc.get_traced_memory()[1] / 2**20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("size", [MEGABYTE, -1])
@pytest.mark.parametrize("op", [pd.sin, pd.sin_])
def test_a_chain_of_elementwise_ops_reuses_one_buffer(op, size):
    program = build(lambda x: reduce(lambda y, _: op(y), range(20), x), x=[size])
    assert peak_megabytes(program, x=np.ones(MEGABYTE)) < 1.5


def test_data_is_freed_once_only_the_shape_is_needed():
    program = irtool.apply(
        build(lambda x, b: reduce(lambda y, _: y + b, range(20), x), x=[-1], b=[-1]),
        "vjp{seed=ones}",
    )
    assert peak_megabytes(program, x=np.ones(MEGABYTE), b=np.ones(1)) < 4


def test_outputs_are_arrays_of_their_own_and_inputs_stay_as_they_were():
    x = np.ones(2)
    found = run(
        build(lambda x: {"a": pd.reshape(x, [2]), "b": (y := pd.exp_(x)), "c": y}, x=[2]), x=x
    )
    for array in found.values():
        array += 1
    assert_close(
        [x, found["a"], found["b"], found["c"]], [[1, 1], [2, 2], [np.e + 1] * 2, [np.e + 1] * 2]
    )
    assert x.flags.writeable


def test_a_write_does_not_show_through_a_view():
    def function(x):
        y = pd.exp(x)
        view = pd.reshape(y, [1, 2])
        return {"written": pd.scale_(y, 0.0), "view": view}

    assert_close(run(build(function, x=[2]), x=[0, 0])["view"], [[1, 1]])


@pytest.mark.parametrize("pipeline", ["", "functionalize"])
def test_reading_a_name_whose_type_no_longer_fits_shows_both_places(pipeline):
    program = build(lambda x: [pd.reshape_(x, [6]), pd.exp(x)][1], x=[2, 3])
    with pytest.raises(
        IRError, match=r"(?s):5:5: error: pd_op.exp reads %0 as tensor<2x3xf64>.*:4:5: note"
    ):
        run(program, pipeline, x=np.ones((2, 3)))


def test_a_program_is_planned_again_only_after_it_changes(monkeypatch):
    plans, plan = [], planning.Plan
    monkeypatch.setattr(planning, "Plan", lambda *arguments: plans.append(1) or plan(*arguments))
    program = build(lambda x: x * 2, x=[])
    assert [irtool.run(program, {"x": x})["y"] for x in (1, 2)] == [2, 4]
    next(op for op in program.walk() if op.definition is pd.full).set_attribute("value", 3)
    assert irtool.run(program, {"x": 2})["y"] == 6
    assert len(plans) == 2


@pytest.mark.parametrize(
    "given", [[1, 2], [1.0, 2.0], np.array([1.0, 2.0]), np.array([1, 2], ">f4")]
)
def test_floats_and_literals_become_the_declared_float(given):
    found = run(build(pd.assign, DType.float32, x=[2]), x=given)["y"]
    assert (found.dtype, found.tolist()) == (np.float32, [1, 2])


@pytest.mark.parametrize(
    ("dtype", "given", "message"),
    [
        (DType.int64, [1.5, 2], "is float64"),
        (DType.float32, np.array([1, 2]), "is int64"),
        (DType.float32, [True, False], "is bool"),
        (DType.int32, [1, 2**40], "does not fit"),
        (DType.float16, [1, 1e9], "does not fit"),
        (DType.float32, [[1], [2]], r"has shape \[2, 1\]"),
        (DType.float32, [1, [2]], "not a rectangular"),
    ],
)
def test_a_conversion_that_changes_the_number_is_refused(dtype, given, message):
    with pytest.raises(IRError, match=f":2:5: error: the input 'x' .*{message}"):
        run(build(pd.assign, dtype, x=[2]), x=given)


def test_sizes_that_clash_at_run_time_are_an_error_at_the_op():
    with pytest.raises(
        IRError, match=r":4:5: error: pd_op.add: the shapes \[2\] and \[3\] do not broadcast"
    ):
        run(build(pd.add, x=[-1], w=[-1]), x=[1, 2], w=[1, 2, 3])


@pytest.mark.parametrize("pipeline", ["", "canonicalize"])
def test_a_huge_tensor_is_refused_before_it_is_made(pipeline):
    program = build(lambda: pd.sum(pd.exp(pd.full(shape=[2 * 10**6] * 2, value=1))))
    with pytest.raises(IRError, match="16,000,000,000,000 bytes"):
        run(program, pipeline)


def test_random_ops_follow_the_seed_and_survive_the_passes():
    def function(x):
        pd.gaussian([3])
        return {name: pd.dropout(x, None, 0.25, mode="upscale_in_train") for name in "ab"}

    program, inputs = build(function, x=[-1]), {"x": np.ones(4000)}
    first = irtool.run(program, inputs, seed=1)
    assert set(first["a"]) == {0, 4 / 3}
    assert abs(first["a"].mean() - 1) < 0.05
    assert (first["a"] != first["b"]).any()
    assert (first["a"] != irtool.run(program, inputs, seed=2)["a"]).any()
    cleaned = irtool.run(
        irtool.apply(program, "vjp{of=a seed=ones},decompose,canonicalize,cse,dce"), inputs, seed=1
    )
    assert_close(
        [cleaned["a"], cleaned["b"], cleaned["x@GRAD"]], [first["a"], first["b"], first["a"]]
    )


def test_a_plain_print_has_its_unused_values_as_outputs():
    text = str(
        build(
            lambda x, unused: [pd.sin(x), pd.layer_norm(x, None, None, begin_norm_axis=0)][0],
            x=[2],
            u=[2],
        )
    )
    program = irtool.parse("\n".join(line for line in text.splitlines() if "fetch" not in line))
    assert [value.op.name for value in program.outputs.values()] == [
        "pd_op.sin",
        "pd_op.layer_norm",
    ]
    assert list(run(program, "dce", x=[1, 2])) == ["out0", "out1"]


def test_long_programs_do_not_recurse():
    program = build(lambda x: reduce(lambda y, _: pd.sin(y) * y, range(1500), x), x=[-1])
    assert run(program, "vjp{seed=ones},decompose,canonicalize,cse,dce", x=[0])["x@GRAD"] == 0


def test_an_edit_reaches_what_was_folded_from_the_old_value():
    program = build(lambda x: x * pd.exp(pd.full(shape=[], value=0, dtype=DType.float64) + 1), x=[])
    assert_close(irtool.run(program, {"x": 1})["y"], np.e)
    full, *_, exp = (op for op in program.walk() if op.definition in (pd.full, pd.exp))
    full.set_attribute("value", 1)
    assert_close([irtool.constant(exp.result), irtool.run(program, {"x": 1})["y"]], np.e**2)
    with irtool.Builder.after(full):
        pd.add_(full.result, program.inputs["x"])
    assert irtool.constant(exp.result) is None
    assert_close(irtool.run(program, {"x": 1})["y"], np.e**3)


def test_a_deep_copy_shares_neither_ops_nor_weights():
    program = irtool.load("tests/data/saved/written.json")
    twin = copy.deepcopy(program)
    assert str(twin) == str(program) and not set(twin.walk()) & set(program.walk())
    assert twin.weights["w"].tolist() == program.weights["w"].tolist()
    assert not np.shares_memory(twin.weights["w"], program.weights["w"])


THROUGH_A_STACK = """
(%0) = "pd_op.full" () {dtype:float64,shape:[],value:1} : () -> tensor<f64>
(%1, %2, %3) = "cf.stack_create" () {} : () -> cf.stack, cf.inlet, cf.outlet
() = "cf.tuple_push" (%2, %0) {} : (cf.inlet, tensor<f64>) ->
(%4) = "cf.tuple_pop" (%3) {} : (cf.outlet) -> tensor<f64>
(%5) = "pd_op.exp" (%4) {} : (tensor<f64>) -> tensor<f64>
"""


def test_an_edit_reaches_what_was_folded_through_a_stack():
    program = irtool.parse(THROUGH_A_STACK)
    assert_close(irtool.run(program, {})["out0"], np.e)
    next(program.walk()).set_attribute("value", 2)
    assert_close(irtool.run(program, {})["out0"], np.e**2)


def test_a_misshapen_seed_is_refused_when_its_output_is_not_asked_for():
    gradient = irtool.apply(build(lambda x: pd.sin(pd.concat([x, x])), x=[-1]), "vjp")
    with pytest.raises(IRError, match=r"'y@GRAD' has shape \[1\], but 'y' has \[4\]"):
        irtool.run(gradient, {"x": [1, 2], "y@GRAD": [1]}, outputs=["x@GRAD"])


def test_an_input_of_eight_bit_floats_takes_floats_and_not_booleans():
    program = build(lambda x: pd.cast(x, dtype=DType.float32), DType.float8_e4m3fn, x=[2])
    assert irtool.run(program, {"x": [0.5, 2.0]})["y"].tolist() == [0.5, 2.0]
    with pytest.raises(IRError, match="the given array is bool"):
        irtool.run(program, {"x": np.array([True, False])})
