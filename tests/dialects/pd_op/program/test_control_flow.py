"""Derivatives through branches, loops, stacks and tensor arrays."""

import numpy as np
import pytest
from programs import assert_close, build, integer, repeat, run
from sweeps import some_quick, thorough

import irtool
from irtool import DType, TensorType, branch, gradcheck, pd
from irtool.ir.core.opdef import current_builder
from irtool.ir.core.types import ArrayType

X = np.array([0.7, -1.2])
CLEANUPS = ["", "functionalize", "decompose,canonicalize,cse,dce"]


def assert_derivatives(program, order=3, **inputs):
    report = gradcheck(program, inputs, order=order)
    assert report


@pytest.mark.parametrize("cleanup", ["", ",decompose,canonicalize,cse,dce"])
def test_fourth_derivative_of_three_squarings(cleanup):
    program, output = build(lambda x: repeat(3, lambda y: [y * y], x)[0], x=[2]), "y"
    for order in range(1, 5):
        program = irtool.parse(
            str(irtool.apply(program, f"vjp{{of={output} seed=ones suffix=@{order}}}{cleanup}"))
        )
        output = f"x@{order}"
    assert_close(irtool.run(program, {"x": X})[output], 1680 * X**4)


LOOPS = {
    "no trips": lambda x, w: repeat(0, lambda y: [y * w], x)[0],
    "passed on": lambda x, w: repeat(3, lambda a, b: [b, pd.sin(a) * b], x, w)[0],
    "swapped": lambda x, w: repeat(3, lambda a, b: [b, a], x * w, w)[1],
    "from zeros": lambda x, w: repeat(
        2, lambda s: [s * w + x], pd.full_like(x, 0.0, dtype=DType.float64)
    )[0],
    "nested": lambda x, w: repeat(2, lambda y: repeat(2, lambda z: [pd.sin(z * w) + y], y), x)[0],
    "branch in loop": lambda x, w: repeat(
        3,
        lambda y: branch(pd.sum(y) > 0, lambda: [pd.cos(y * w) - 1], lambda: [pd.exp(y) * x * x]),
        x,
    )[0],
    "loop in branch": lambda x, w: branch(
        pd.sum(w) > 0, lambda: repeat(2, lambda y: [pd.tanh(y * w)], x), lambda: [x]
    )[0],
}


@pytest.mark.parametrize("size", [2, *thorough(-1)])
@pytest.mark.parametrize("name", some_quick(LOOPS, 2))
def test_loop_derivatives_in_every_mix_of_modes(name, size):
    assert_derivatives(build(LOOPS[name], x=[size], w=[size]), x=X, w=np.array([0.9, 0.4]))


GROWING = """
(%0) = "pd_op.data" () {dtype:float64,name:"x",shape:[2]} : () -> tensor<2xf64>
(%1) = "pd_op.full" () {dtype:int64,shape:[1],value:6} : () -> tensor<1xi64>
(%2) = "pd_op.full" () {dtype:bool,shape:[1],value:1} : () -> tensor<1xb>
(%3) = "pd_op.while" (cond=%2, inputs=%0) {
^%arg_0 {}
    (%4) = "pd_op.square" (%arg_0) {} : (tensor<2xf64>) -> tensor<2xf64>
    (%5) = "builtin.combine" (%4, %0) {}
        : (tensor<2xf64>, tensor<2xf64>) -> vec[tensor<2xf64>,tensor<2xf64>]
    (%6) = "pd_op.full" () {dtype:int32,shape:[1],value:0} : () -> tensor<1xi32>
    (%7) = "pd_op.concat" (%5, %6) {}
        : (vec[tensor<2xf64>,tensor<2xf64>], tensor<1xi32>) -> tensor<4xf64>
    (%8) = "pd_op.shape64" (%7) {} : (tensor<4xf64>) -> tensor<1xi64>
    (%9) = "pd_op.less_than" (%8, %1) {} : (tensor<1xi64>, tensor<1xi64>) -> tensor<1xb>
    () = "cf.yield" (%9, %7) {} : (tensor<1xb>, tensor<4xf64>) ->
}
"""


def test_a_carried_shape_may_grow_though_the_text_shows_only_the_first_trip():
    program = irtool.parse(GROWING)
    found = run(program, "canonicalize,vjp{seed=ones}", x=X)
    assert_close(found["out0"], np.concatenate([X**4, X**2, X]))
    assert_close(found["x@GRAD"], 4 * X**3 + 2 * X + 1)
    assert_derivatives(program, x=X)


def read(array, index):
    return (
        current_builder()
        .create(pd.array_read, [array, index], {}, types=[TensorType([-1], DType.float64)])
        .result
    )


def powers(x):
    """Fills an array with x, x^2, x^4 and x^8, and then overwrites the first."""
    array = pd.create_array(dtype=DType.float64)
    assert isinstance(array.type, ArrayType)
    pd.array_write_(array, x, integer(0))

    def body(i):
        pd.array_write_(array, pd.square(read(array, i)), i + 1)
        return [i + 1]

    irtool.loop(lambda i: i < 3, body, [integer(0)])
    pd.array_write_(array, pd.sin(x), integer(0))
    types = [TensorType([-1, -1], DType.float64), TensorType([-1], DType.int32)]
    stacked = (
        current_builder()
        .create(pd.array_to_tensor, [array], {"axis": 0, "use_stack": True}, types=types)
        .result
    )
    return {"last": read(array, integer(3)), "all": stacked, "length": pd.array_length(array)}


@pytest.mark.parametrize("pipeline", CLEANUPS)
def test_tensor_arrays_see_writes_under_their_old_name(pipeline):
    found = run(build(powers, x=[2]), pipeline, x=X)
    assert_close(found["all"], [np.sin(X), X**2, X**4, X**8])
    assert found["length"].tolist() == [4]


def test_tensor_arrays_have_derivatives():
    assert_derivatives(build(powers, x=[2]), x=X)


def test_paddles_own_backward_loop_runs_and_can_be_differentiated():
    program = irtool.load("tests/data/paddle-3.3.1/while_gradients.pir")
    y, slope = np.array([0.5, -1, 2], np.float32), 1 / 3
    x = y
    for _ in range(4):
        y = np.tanh(y)
        slope = slope * (1 - y * y)
    assert_close(list(irtool.run(program, {"x": x}).values())[-1], slope, 1e-6)
    assert_derivatives(program, order=2, x=x)


def test_a_loop_that_never_ends_is_refused():
    program = build(lambda x: irtool.loop(lambda y: pd.sum(y) > 0, lambda y: [y], [x])[0], x=[1])
    with pytest.raises(irtool.IRError, match="more than 100 trips"):
        irtool.run(program, {"x": [1]}, limits=irtool.Limits(max_trips=100))


DEFINED_IN_THE_LOOP = """
(%0) = "pd_op.data" () {dtype:float64,name:"x",shape:[2,2]} : () -> T
(%1) = "pd_op.full" () {dtype:bool,shape:[],value:1} : () -> tensor<b>
(%2) = "pd_op.full" () {dtype:float64,shape:[],value:0} : () -> tensor<f64>
(%3, %4) = "pd_op.while" (cond=%1, inputs=%2, %1) {
^%arg_0 {}, %arg_1 {}
    (%5) = "pd_op.matmul" (%0, %0) {transpose_x:false,transpose_y:false} : (T, T) -> T
    (%6) = "pd_op.logical_not" (%arg_1) {} : (tensor<b>) -> tensor<b>
    () = "cf.yield" (%arg_1, %5, %6) {} : (tensor<b>, T, tensor<b>) ->
}
(%7) = "pd_op.matmul" (%3, %0) {transpose_x:false,transpose_y:false} : (T, T) -> T
""".replace("T", "tensor<2x2xf64>")


def test_a_variable_that_only_the_loop_defines_starts_as_a_scalar():
    assert_derivatives(irtool.parse(DEFINED_IN_THE_LOOP), x=np.outer(X, X) + np.eye(2))


def endless(x):
    return irtool.loop(lambda y: pd.sum(y) > 0, lambda y: [pd.sqrt(y)], [x])[0]


def endless_array(x):
    array = pd.create_array(dtype=DType.float64)
    irtool.loop(
        lambda i: i >= 0, lambda i: [[pd.array_write_(array, x + x, i), i + 1][1]], [integer(0)]
    )
    return read(array, integer(0))


@pytest.mark.parametrize(
    ("function", "pipeline", "subject"),
    [(endless, "vjp{seed=ones}", "the stacks hold"), (endless_array, "", "the array holds")],
)
def test_a_loop_that_keeps_ever_more_is_refused(function, pipeline, subject):
    program = irtool.apply(build(function, x=[100]), pipeline)
    with pytest.raises(irtool.IRError, match=f"{subject} more than 8,000 bytes"):
        irtool.run(
            program, {"x": np.ones(100)}, limits=irtool.Limits(max_bytes=16_000, max_trips=100)
        )


def test_a_tensor_array_has_a_longest_length():
    def length(index):
        return build(
            lambda x: pd.array_length(
                pd.array_write_(pd.create_array(dtype=x.dtype), x, integer(index))
            ),
            x=[2],
        )

    assert run(length(65_535), x=X)["y"].tolist() == [65_536]
    with pytest.raises(irtool.IRError, match="at most 65,536 tensors"):
        run(length(65_536), x=X)


def printed_by_paddle(name, pipeline):
    return irtool.parse(
        str(irtool.apply(irtool.load(f"tests/data/paddle-3.3.1/{name}.ir"), pipeline))
    )


@pytest.mark.parametrize("before", CLEANUPS)
@pytest.mark.parametrize(
    ("name", "slope"),
    [("no_grad_in_loop", np.sin(X) * np.sin(X * np.sin(X))), ("stopped_branch", np.cos(X))],
)
def test_a_cut_holds_inside_a_loop_and_on_a_branch(name, slope, before):
    assert_close(run(printed_by_paddle(name, before), "vjp{seed=ones}", x=X)["x@GRAD"], slope)


@pytest.mark.parametrize("before", CLEANUPS)
def test_a_python_list_becomes_an_array_with_no_dtype(before):
    program = printed_by_paddle("python_list", before)
    assert_close(
        irtool.run(program, {"x": X})["y"],
        [np.sin(X), np.sin(np.sin(X)), np.sin(np.sin(np.sin(X)))],
    )
    assert_derivatives(program, order=2, x=X)
