"""Corners of single ops, against literal values: Paddle's, or the true ones where it is wrong."""

import numpy as np
import pytest
from programs import build

import irtool
from irtool.dialects import pd
from irtool.ir import Builder, DType, IRError, TensorType
from irtool.ir.core.program import Program
from irtool.ir.ops.registry import registry

INF, NAN = np.inf, np.nan


def evaluate(name, operands, attributes, pipeline=None, dynamic=False):
    """The op's first result, or with a pipeline the last output. Array operands become inputs."""
    program, inputs = Program(), {}

    def operand(given):
        if isinstance(given, list):
            return [operand(part) for part in given]
        if not isinstance(given, np.ndarray):
            return given
        key = f"x{len(inputs)}"
        inputs[key] = given
        return program.add_input(
            key, TensorType([-1] * given.ndim if dynamic else given.shape, DType[given.dtype.name])
        )

    with Builder(program.block):
        result = registry[f"pd_op.{name}"](*map(operand, operands), **attributes)
    program.add_outputs({"y": result})
    return list(
        irtool.run(irtool.apply(program, pipeline) if pipeline else program, inputs).values()
    )[-1]


def floats(*values):
    return np.array(values, np.float64)


def ints(*values, dtype=np.int32):
    return np.array(values, dtype)


ROW = floats(1, 2, 3, 4)
VOLUME = floats(1, 2, 3).reshape(1, 1, 1, 1, 3)

VALUES = [
    ("reshape", [np.zeros((0, 2)), [2, 0]], {}, np.zeros((2, 0))),
    ("squeeze", [floats([1, 2]), [1]], {}, floats([1, 2])),
    ("expand", [floats(1), [0]], {}, floats()),
    ("strided_slice", [ROW, [2], [-1], [-1]], {"axes": [0]}, floats()),
    ("strided_slice", [ROW, [9], [-9], [-1]], {"axes": [0]}, floats(4, 3, 2, 1)),
    ("set_value_with_tensor", [ROW, floats(0), [2], [-5], [-1]], {"axes": [0]}, floats(0, 0, 0, 4)),
    ("scale", [ints(3, -3), 2.5], {"bias": -1.5, "bias_after_scale": False}, ints(4, -8)),
    ("scale", [ints(3, dtype=np.uint8), -1.0], {}, ints(253, dtype=np.uint8)),
    ("pow", [ints(4, 9)], {"y": 2.5}, ints(16, 81)),
    ("floor_divide", [ints(7, -7), ints(-2, 2)], {}, ints(-4, -4)),
    ("mean", [ints(1, 2, -8), []], {}, np.int32(-1)),
    ("clip", [ints(-3, 0, 3), -1.5, 1.5], {}, ints(-1, 0, 1)),
    ("sum", [ints(1, 2)], {}, np.int64(3)),
    ("prod", [ints(2, 3)], {}, np.int32(6)),
    ("round", [floats(0.5, 1.5, 2.5)], {}, floats(0, 2, 2)),
    (
        "cumprod",
        [floats(2, 3, 4)],
        {"dim": 0, "exclusive": True, "reverse": True},
        floats(12, 4, 1),
    ),
    ("argsort", [floats(1, NAN, 3, 1)], {"descending": True}, floats(NAN, 3, 1, 1)),
    ("logsumexp", [floats([-INF, -INF], [INF, 1])], {"axis": [1]}, floats(-INF, INF)),
    ("pad3d", [VOLUME, [-1, 1, 0, 0, 0, 0]], {"mode": "reflect"}, floats([[[[2, 3, 2]]]])),
    (
        "pad3d",
        [VOLUME, [4, 0, 0, 0, 0, 0]],
        {"mode": "circular"},
        floats([[[[3, 1, 2, 3, 1, 2, 3]]]]),
    ),
    (
        "put_along_axis",
        [ints(1, -2), ints(0, 1), ints(2, -5)],
        {"axis": 0, "reduce": "mean"},
        ints(1, -4),
    ),
    ("index_put", [ROW, [ints(1, -3)], floats(7, 8)], {}, floats(1, 8, 3, 4)),
    ("scatter", [ROW, ints(1, 1), floats(7, 8)], {"overwrite": False}, floats(1, 15, 3, 4)),
    (
        "einsum",
        [[floats([1], [2]), floats([1], [3], [5])]],
        {"equation": "ij,jk"},
        floats([9], [18]),
    ),
    ("einsum", [[floats([1, 2], [3, 4])]], {"equation": "ii"}, np.float64(5)),
    ("einsum", [[floats([1, 2])]], {"equation": "ba"}, floats([1], [2])),
    ("addmm", [floats([NAN]), floats([2]), floats([3])], {"beta": 0.0}, floats([6])),
    ("fmax", [floats(NAN, 1, 3), floats(2, NAN, 0)], {}, floats(2, 1, 3)),
    ("logit", [floats(0, 0.5, 1)], {"eps": 0.0}, floats(-INF, 0, INF)),
    ("trace", [ints([1, 2], [3, 4])], {}, np.int32(5)),
    ("diag", [floats(1)], {"offset": -1, "padding_value": 2.0}, floats([2, 2], [1, 2])),
    ("linspace", [0, 5, 3], {"dtype": DType.int32}, ints(0, 2, 5)),
    ("sequence_mask", [ints(2, 0), -1], {"out_dtype": DType.int32}, ints([1, 1], [0, 0])),
    ("nll_loss", [floats([1, 2], [3, 4]), ints(1, 0), floats(1, 3)], {}, np.float64(-2.25)),
    ("nll_loss", [floats([1, 2]), ints(-100), None], {}, np.float64(0)),
    (
        "isclose",
        [floats(1, 2, NAN), floats(2, 1, NAN), 0.5, 0.0],
        {},
        np.array([True, False, False]),
    ),
    ("kron", [floats(1, 2), floats([1], [3])], {}, floats([1, 2], [3, 6])),
    ("dist", [floats(4, 5), floats(1)], {}, np.float64(5)),
    ("clip_by_norm", [floats(3, 4)], {"max_norm": 2.5}, floats(1.5, 2)),
]

GRADIENTS = [
    ("prod", [floats(2, 0, 3)], {}, "x0", [0, 6, 0]),
    ("cumprod", [floats(2, 0, 3, 0, 5)], {"dim": 0}, "x0", [1, 8, 0, 0, 0]),
    ("max", [floats(1, NAN, 3)], {}, "x0", [0, 1, 0]),
    ("p_norm", [floats(1, -3, 3)], {"porder": INF}, "x0", [0, -0.5, 0.5]),
    ("p_norm", [floats(0, 4)], {"porder": 0.5}, "x0", [0, 1]),
    ("logsumexp", [floats([1e17, 1e17], [-INF, -INF])], {"axis": [1]}, "x0", [[0.5, 0.5], [0, 0]]),
    (
        "put_along_axis",
        [ROW, ints(1, 1, -3), floats(2, 0, 3)],
        {"axis": 0, "reduce": "mul"},
        "x2",
        [0, 12, 0],
    ),
    (
        "put_along_axis",
        [ROW, ints(0, 0), floats(1, 1)],
        {"axis": 0, "reduce": "amin", "include_self": False},
        "x2",
        [0.5, 0.5],
    ),
    ("slice", [ROW, [-1], [0]], {"axes": [0], "decrease_axis": [0]}, "x0", [0, 0, 0, 1]),
    ("fmin", [floats(NAN, 1, 3, 5), floats(2, NAN, 3, 4)], {}, "x0", [0, 1, 1, 0]),
    ("gather", [floats([1, 2], [3, 4]), ints(1, 1), ints(-1)], {}, "x0", [[0, 2], [0, 2]]),
    ("concat", [[floats([1]), floats([2, 3])], ints(-1)], {}, "x1", [[1, 1]]),
]

FAULTS = [
    ("gather", [ROW, ints(1, 4)], {}, "index 4 is out of range"),
    ("index_put", [ROW, [ints(-5)], floats(0)], {}, "index -5 is out of range"),
    ("embedding", [ints(-1), floats([1, 2])], {}, "index -1 is out of range"),
    ("take_along_axis", [floats([1, 2]), ints([0], [1])], {"axis": 1}, "exceeds"),
    ("pad3d", [VOLUME, [3, 0, 0, 0, 0, 0]], {"mode": "reflect"}, "too small"),
    ("argmax", [floats(), 0], {}, "no elements"),
    ("bmm", [np.ones((1, 2, 2)), np.ones((3, 2, 2))], {}, "batch sizes"),
    ("dot", [floats(1), ROW], {}, "differ"),
    ("einsum", [[ROW]], {"equation": "a->b"}, "distinct and given"),
    ("nll_loss", [floats([1, 2]), ints(-1), None], {}, "out of range"),
]


@pytest.mark.parametrize(("name", "operands", "attributes", "expected"), VALUES)
def test_value(name, operands, attributes, expected):
    np.testing.assert_array_equal(evaluate(name, operands, attributes), expected, strict=True)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(("name", "operands", "attributes", "wrt", "expected"), GRADIENTS)
def test_gradient(name, operands, attributes, wrt, expected, dynamic):
    found = evaluate(name, operands, attributes, f"vjp{{seed=ones wrt={wrt}}}", dynamic)
    np.testing.assert_allclose(found, expected, rtol=1e-14)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(("name", "operands", "attributes", "message"), FAULTS)
def test_fault(name, operands, attributes, message, dynamic):
    with pytest.raises(IRError, match=message):
        evaluate(name, operands, attributes, dynamic=dynamic)


def test_bounds_of_unknown_length_take_it_from_the_axes():
    program = Program()
    x = program.add_input("x", TensorType([4], DType.float64))
    bounds = [program.add_input(name, TensorType([-1], DType.int32)) for name in ("starts", "ends")]
    with Builder(program.block) as builder:
        op = builder.create(
            pd.slice, [x, *bounds], {"axes": (0,)}, types=[TensorType([-1], DType.float64)]
        )
    program.add_outputs({"y": op.result})
    found = irtool.run(
        irtool.apply(program, "vjp{seed=ones wrt=x}"),
        {"x": ROW, "starts": ints(1), "ends": ints(3)},
    )
    np.testing.assert_array_equal(found["x@GRAD"], [0, 1, 1, 0])


def test_a_dtype_that_paddle_misprints_is_a_warning():
    text = """{
    (%0) = "pd_op.data" () {dtype:int32,name:"x",shape:[2]} : () -> tensor<2xi32>
    (%1) = "pd_op.all" (%0) {axis:[],keepdim:false} : (tensor<2xi32>) -> tensor<i32>
    (%2) = "pd_op.fetch" (%1) {col:0,name:"y"} : (tensor<i32>) -> tensor<i32>
}"""
    with pytest.warns(Warning, match="written as tensor<i32>"):
        program = irtool.parse(text)
    assert str(program).strip() == text
    np.testing.assert_array_equal(
        irtool.run(program, {"x": ints(1, 2)})["y"], np.True_, strict=True
    )


def test_a_split_may_leave_an_element_out():
    text = """{
    (%0) = "pd_op.data" () {dtype:float64,name:"x",place:Place(undefined:0),shape:[4]}
        : () -> tensor<4xf64>
    (%1) = "builtin.combine" (%0, %0) {}
        : (tensor<4xf64>, tensor<4xf64>) -> vec[tensor<4xf64>,tensor<4xf64>]
    (%2, %3) = "builtin.split" (%1) {}
        : (vec[tensor<4xf64>,tensor<4xf64>]) -> <<NULL TYPE>>, tensor<4xf64>
    (%4) = "pd_op.fetch" (%3) {col:0,name:"y"} : (tensor<4xf64>) -> tensor<4xf64>
}"""
    program = irtool.apply(irtool.parse(text), "canonicalize,dce")
    assert "builtin.split" not in str(program)
    np.testing.assert_array_equal(irtool.run(program, {"x": ROW})["y"], ROW)


def test_an_empty_tensor_of_partly_unknown_shape_has_a_gradient():
    def function(x):
        empty = pd.slice(x, [0], [0], axes=[1])
        return pd.put_along_axis(x, pd.cast(empty, dtype=DType.int64), empty, axis=1)

    gradient = irtool.apply(build(function, x=[-1, 2]), "vjp{seed=ones}")
    assert irtool.run(gradient, {"x": [[1, 2]]})["x@GRAD"].tolist() == [[1, 1]]
