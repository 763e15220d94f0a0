"""The options of vjp and jvp, stop_gradient, and the cases that Paddle gets or once got wrong."""

import numpy as np
import pytest
from programs import assert_close, build, op_names, repeat, run

import irtool
from irtool import DType, IRError, pd

RANDOM = np.random.default_rng(0)
X = np.array([-2.0, 1.0, 3.0])


@pytest.mark.parametrize("declared", [[-1, -1, 40], [1, 1, 40]])
@pytest.mark.parametrize("pipeline", ["vjp", "vjp,decompose,canonicalize,cse,dce"])
def test_a_size_of_minus_one_may_be_one(declared, pipeline):
    x, y, seed = RANDOM.normal(size=(1, 1, 40)), *RANDOM.normal(size=(2, 30, 200, 40))
    found = run(
        build(lambda x, w: x * w, x=declared, w=[-1, -1, 40]),
        pipeline,
        x=x,
        w=y,
        **{"y@GRAD": seed},
    )
    assert_close(found["x@GRAD"], (seed * y).sum((0, 1), keepdims=True), 1e-10)
    assert_close(found["w@GRAD"], seed * x)


def test_matmul_chain_by_a_seed_that_is_its_own_result():
    inp, w1, w2 = (RANDOM.normal(size=shape) for shape in [(3, 2), (2, 5), (5, 4)])
    pipeline = "vjp{wrt=w1,w2 seed=%4},vjp{of=w1@GRAD,w2@GRAD wrt=%4 seed=ones}"
    found = run(irtool.load("examples/matmul_chain.ir"), pipeline, inp=inp, w1=w1, w2=w2)
    assert_close(found["w2@GRAD"], (inp @ w1).T @ (inp @ w1 @ w2))
    assert_close(found["%4@GRAD2"], inp @ np.ones((2, 5)) @ w2 + inp @ w1 @ np.ones((5, 4)))


def test_filter_gradient_of_a_strided_convolution():
    x, w = RANDOM.normal(size=(2, 3, 6, 6)), np.zeros((4, 3, 3, 3))
    found = run(irtool.load("examples/strided_conv2d.ir"), "vjp{wrt=w seed=ones}", x=x, w=w)
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
    expected = [
        [padded[:, :, i : i + 5 : 2, j : j + 5 : 2].sum((0, 2, 3)) for j in range(3)]
        for i in range(3)
    ]
    assert_close(found["w@GRAD"][0], np.transpose(expected, (2, 0, 1)), 1e-5)
    assert "x@GRAD" not in found


def test_a_write_does_not_spoil_the_gradient():
    assert_close(
        run(irtool.load("examples/relu_hazard.ir"), "vjp{seed=ones}", x=X)["x@GRAD"], [-16, 10, 26]
    )


def test_suffixes_count_up_and_unreached_inputs_get_zeros():
    program = irtool.apply(
        build(lambda x, u: x * x, x=[3], u=[3]), "vjp{seed=ones},vjp{of=x@GRAD seed=ones}"
    )
    found = irtool.run(program, {"x": X, "u": X})
    assert list(found) == ["y", "x@GRAD", "u@GRAD", "x@GRAD2", "u@GRAD2"]
    assert_close([found["x@GRAD2"], found["u@GRAD"]], [[2, 2, 2], [0, 0, 0]])


def test_a_misshapen_seed_is_refused_even_if_it_would_broadcast():
    with pytest.raises(IRError, match=r"'y@GRAD' has shape \[1\], but 'y' has \[3\]"):
        run(build(pd.exp, x=[-1]), "vjp", x=X, **{"y@GRAD": [1.0]})


def flagged(*lines):
    data = '(%0) = "pd_op.data" () {dtype:float64,name:"x",shape:[3],stop_gradient:[false]}'
    data += " : () -> T\n"
    ops = []
    for index, (name, operands, flag, *extra) in enumerate(lines, 1):
        attributes, types = (
            "".join(extra) + f"stop_gradient:[{flag}]",
            ", ".join("T" * operands.count("%")),
        )
        ops.append(f'(%{index}) = "pd_op.{name}" ({operands}) {{{attributes}}} : ({types}) -> T')
    return irtool.parse((data + "\n".join(ops)).replace("T", "tensor<3xf64>"))


BEFORE = [
    "",
    "cse,",
    "decompose,",
    "canonicalize,",
    "functionalize,dce,",
    "decompose,canonicalize,cse,dce,",
]


@pytest.mark.parametrize("before", BEFORE)
@pytest.mark.parametrize("name", ["square", "assign", "share_data_"])
def test_a_flag_that_someone_set_cuts_the_gradient_whatever_passes_ran(name, before):
    program = flagged(
        ("square", "%0", "false"), (name, "%0", "true"), ("multiply", "%1, %2", "false")
    )
    gradient = run(irtool.parse(str(irtool.apply(program, before))), "vjp{seed=ones}", x=X)[
        "x@GRAD"
    ]
    assert_close(gradient, 2 * X * (X * X if name == "square" else X))


@pytest.mark.parametrize("before", BEFORE)
def test_a_flag_that_paddle_propagated_cuts_nothing(before):
    zeros = ("full", "", "true", "dtype:float64,shape:[3],value:0,")
    program = flagged(zeros, ("add_", "%1, %0", "false"), ("square", "%1", "true"))
    assert_close(
        run(irtool.parse(str(irtool.apply(program, before))), "vjp{seed=ones}", x=X)["x@GRAD"],
        2 * X,
    )


def test_passes_print_a_cut_as_the_flag_that_it_was():
    program = flagged(
        ("exp", "%0", "true"),
        ("multiply", "%0, %1", "false"),
        ("fetch", "%2", "false", 'col:0,name:"y",'),
    )
    assert str(irtool.apply(program, "cse,dce")) == str(program)


def test_unknown_ops_survive_passes_and_are_listed_at_once():
    program = flagged(("foo", "%0", "false"), ("bar", "%1", "false"))
    assert op_names(irtool.apply(program, "functionalize,decompose,canonicalize,cse,dce")) == [
        "data",
        "foo",
        "bar",
        "fetch",
    ]
    for attempt in (
        lambda: irtool.apply(program, "vjp"),
        lambda: irtool.apply(program, "jvp"),
        lambda: run(program, x=X),
    ):
        with pytest.raises(IRError, match=r"(?s)pd_op\.foo.*pd_op\.bar"):
            attempt()


def test_an_unknown_write_is_not_differentiated_around():
    with pytest.warns(irtool.IRWarning), pytest.raises(IRError, match=r"through pd_op\.foo_"):
        irtool.apply(
            flagged(("exp", "%0", "false"), ("foo_", "%1", "false"), ("sin", "%1", "false")),
            "vjp{of=%3}",
        )


@pytest.mark.parametrize("dtype", [DType.float32, DType.float64])
@pytest.mark.parametrize("pipeline", ["vjp{seed=ones},decompose", "decompose,vjp{seed=ones}"])
@pytest.mark.parametrize(
    ("name", "values", "slopes"),
    [
        ("softplus", [0, 800], [0, 1]),
        ("silu", [0, 800], [0, 1]),
        ("mish", [0, 800], [0, 1]),
        ("gelu", [0, 800], [0, 1]),
        ("elu", [-1, 800], [0, 1]),
        ("logsigmoid", [-800, 0], [1, 0]),
        ("softmax", [0, 1], [0, 0]),
        ("log_softmax", [-1600, 0], [1, -1]),
    ],
)
def test_decompositions_are_stable(name, values, slopes, pipeline, dtype):
    found = run(build(getattr(pd, name), dtype, x=[2]), pipeline, x=[-800, 800])
    assert found["x@GRAD"].dtype == dtype.numpy
    assert_close([found["y"], found["x@GRAD"]], [values, slopes])


def test_a_smooth_loss_keeps_its_derivatives_where_its_formula_has_a_kink():
    program = build(lambda x: pd.sigmoid_cross_entropy_with_logits(x, pd.full_like(x, 0.25)), x=[1])
    found = run(program, "decompose,vjp{seed=ones},vjp{of=x@GRAD seed=ones}", x=[0])
    assert_close([found["x@GRAD"], found["x@GRAD2"]], [[0.25], [0.25]])


def detached(x):
    view = pd.share_data_(x)
    view.op.set_attribute("stop_gradient", (True,))
    return view


def clipped_weight(x):
    pd.scale_(detached(x), 0.5)
    return x * x


def written_in_a_branch(x):
    view = detached(x * 2)
    irtool.branch(pd.sum(x) > 9, lambda: [pd.scale_(view, 3.0)], lambda: [view])
    return view * x


def read_in_a_loop(x):
    y = x * 1
    view = detached(y)
    return repeat(2, lambda total: [[pd.scale_(y, 2.0), total + view][1]], x)[0]


@pytest.mark.parametrize(
    ("function", "value", "slope"),
    [
        (clipped_weight, X * X / 4, X),
        (written_in_a_branch, 2 * X * X, 2 * X),
        (read_in_a_loop, 7 * X, np.ones(3)),
    ],
)
def test_a_detached_name_shares_the_data_and_not_the_gradient(function, value, slope):
    found = run(irtool.apply(build(function, x=[3]), "functionalize"), "vjp{seed=ones}", x=X)
    assert_close([found["y"], found["x@GRAD"]], [value, slope])


@pytest.mark.parametrize("before", BEFORE)
@pytest.mark.parametrize("name", ["%1", "%2"])
def test_a_cut_on_a_write_holds_under_either_name(name, before):
    program = flagged(
        ("sin", "%0", "false"), ("square_", "%1", "true"), ("multiply", f"%0, {name}", "false")
    )
    gradient = run(irtool.parse(str(irtool.apply(program, before))), "vjp{seed=ones}", x=X)[
        "x@GRAD"
    ]
    assert_close(gradient, np.sin(X) ** 2)
    assert op_names(irtool.apply(program, "cse,dce")) == [
        "data",
        "sin",
        "square_",
        "multiply",
        "fetch",
    ]


@pytest.mark.parametrize(
    ("pipeline", "seed"),
    [("vjp{suffix=_g}", "y_g"), ("jvp{suffix=_t}", "x_t"), ("jvp{wrt=%1}", "%1@TANGENT")],
)
def test_a_seed_of_any_name_cannot_exceed_its_value(pipeline, seed):
    with pytest.raises(IRError, match="does not broadcast"):
        run(build(lambda x: pd.exp(pd.sin(x)), x=[-1]), pipeline, x=[2], **{seed: X})


@pytest.mark.parametrize(
    ("function", "slope"),
    [(pd.asinh, 1 / np.hypot(300, 1)), (lambda x: pd.atan2(x, 300.0), 1 / 600)],
)
def test_a_half_precision_derivative_does_not_overflow_on_the_way(function, slope):
    program = build(function, DType.float16, x=[])
    pulled, pushed = (
        run(program, "vjp{seed=ones}", x=300),
        run(program, "jvp", x=300, **{"x@TANGENT": 1}),
    )
    np.testing.assert_allclose([pulled["x@GRAD"], pushed["y@TANGENT"]], slope, 1e-3)


def test_a_number_that_an_earlier_pass_has_moved_gets_a_warning():
    program = flagged(
        ("sin", "%0", "false"),
        ("cos", "%0", "false"),
        ("exp", "%2", "false"),
        ("exp", "%3", "false"),
    )
    program.add_outputs({"y": program.find(["%4"])["%4"]})
    with pytest.warns(irtool.IRWarning, match="%2 counts as the earlier passes would print it"):
        gradient = irtool.apply(program, "dce,vjp{wrt=%2 seed=ones}")
    assert_close(irtool.run(gradient, {"x": X})["%2@GRAD"], np.exp(np.exp(np.cos(X))))
