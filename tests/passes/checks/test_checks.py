"""check-inplace, check-unused-inputs and the mesh passes, beyond their golden tests."""

import numpy as np
import pytest
from programs import assert_close, build, op_names, repeat, run

import irtool
from irtool import ArrayShape, IRError, branch, composite, pd, primitive


def overwritten(use):
    def function(x):
        y = pd.sin(x)
        z = use(y)
        pd.scale_(y, 2.0)
        return z

    return function


def next_trip(x):
    y = pd.sin(x)
    return repeat(2, lambda z: [pd.scale_(y, 2.0), z * y][1:], x)[0]


def other_branch(x):
    y = pd.sin(x)
    return branch(pd.sum(x) > 0, lambda: [y * y], lambda: [pd.scale_(y, 2.0)])[0]


def through_detach(x):
    y = pd.exp(x)
    view = pd.share_data_(y)
    view.op.set_attribute("stop_gradient", (True,))
    pd.scale_(view, 2.0)
    return y


@pytest.mark.parametrize(
    "function",
    [
        overwritten(pd.square),
        lambda x: pd.relu_(pd.exp(x)),
        lambda x: pd.sin_(x + x),
        next_trip,
        through_detach,
    ],
)
def test_a_destroyed_value_is_reported(function):
    with pytest.raises(IRError, match="which the gradient of"):
        irtool.apply(build(function, x=[2]), "check-inplace")


@pytest.mark.parametrize(
    "function",
    [
        overwritten(pd.exp),  # reads its result
        overwritten(lambda y: y * 3),  # only the constant's gradient would read y
        overwritten(lambda y: pd.sum(y)),
        overwritten(lambda y: [pd.square(y), y + 1][1]),  # that gradient is not needed
        lambda x: pd.exp_(x + x),
        other_branch,
    ],
)
def test_a_harmless_write_is_not(function):
    program = build(function, x=[-1])
    assert str(irtool.apply(program, "check-inplace")) == str(program)


@pytest.mark.parametrize("early", [True, False])
def test_a_dump_with_its_backward_pass_is_checked_as_it_stands(early):
    def function(x, w):
        y = x * w
        if early:
            pd.scale_(w, 2.0)
        dx, dw = pd.multiply_grad.all(x, w, y)
        pd.sgd_(w, 0.5, dw)
        return {"y": y, "dx": dx}

    program = build(function, x=[2], w=[2])
    if early:
        with pytest.raises(
            IRError, match=r"(?s)scale_ overwrites %1 \('w'\).*version 0.*version 1"
        ):
            irtool.apply(program, "check-inplace")
    else:
        assert str(irtool.apply(program, "check-inplace")) == str(program)


@pytest.mark.parametrize("axis", [0, 1, 2, -1])
@pytest.mark.parametrize("pipeline", ["", "decompose", "functionalize,decompose"])
def test_index_fill_agrees_with_its_in_place_form(axis, pipeline):
    def function(x):
        index = pd.full_int_array(value=[0, 2])
        return {
            "functional": pd.index_fill(x, index, -1.0, axis=axis),
            "old name": [pd.index_fill_(x, index, -1.0, axis=axis), x][1],
        }

    x = np.arange(60.0).reshape(3, 4, 5)
    found = run(build(function, x=x.shape), pipeline, x=x)
    np.moveaxis(x, axis, 0)[[0, 2]] = -1
    assert_close([found["functional"], found["old name"]], [x, x])


def shape_only_read(x, y: ArrayShape):
    return x + y


@pytest.mark.usefixtures("scratch_definitions")
@pytest.mark.parametrize(
    ("define", "function", "message"),
    [
        (primitive, lambda x, y: x * 2, "never reads its operand 'y'"),
        (
            primitive,
            lambda x, y: x * len(y) + np.zeros_like(y),
            "'y' as data, but reads only its shape",
        ),
        (primitive, shape_only_read, "'y' shape-only, but reads its data"),
        (composite, lambda x, y: x * 2, "never reads its operand 'y'"),
        (composite, lambda x, y: pd.expand_as(x, y), "'y' as data, but reads only its shape"),
    ],
)
def test_what_an_op_reads_is_observed(define, function, message):
    program = build(define(function, name="my.op", like="x"), x=[2], w=[2])
    with pytest.raises(IRError, match=rf"(?s)my.op .*{message}.*allow=my.op"):
        irtool.apply(program, "check-unused-inputs")
    irtool.apply(program, "check-unused-inputs{allow=my.op}")


@pytest.mark.usefixtures("scratch_definitions")
def test_a_kernel_that_cannot_be_run_is_reported_as_unchecked():
    singular = primitive(lambda x, y: np.linalg.inv(x), name="my.op", like="x")
    with pytest.warns(irtool.IRWarning, match="my.op could not be run"):
        irtool.apply(build(singular, x=[2, 2], w=[2]), "check-unused-inputs")


def test_an_input_that_feeds_only_a_dead_carried_value_is_unused():
    program = build(lambda x, u: repeat(2, lambda a, b: [a * a, b * a], x, u)[0], x=[2], u=[2])
    with pytest.raises(IRError, match="no output depends on the input 'u'"):
        irtool.apply(program, "check-unused-inputs")
    assert list(irtool.apply(program, "dce").inputs) == ["x", "u"]
    assert list(irtool.apply(program, "dce{inputs=true},check-unused-inputs").inputs) == ["x"]


def test_check_dist_names_each_op_and_convert_to_dist_mends_them():
    program, x = irtool.load("examples/mesh.ir"), np.linspace(0.5, 2, 8).reshape(4, 2)
    with pytest.raises(IRError) as caught:
        irtool.apply(program, "check-dist")
    named = [
        diagnostic.message.split()[0].removeprefix("pd_op.")
        for diagnostic in caught.value.diagnostics
    ]
    assert named == [
        "divide",
        "elementwise_pow",
        "remainder",
        "floor_divide",
        "greater_than",
        "less_equal",
        "equal",
    ]
    before, after = run(program, x=x), run(program, "convert-to-dist,check-dist", x=x)
    assert all((before[name] == after[name]).all() for name in before)


@pytest.mark.parametrize("file", ["examples/mesh.ir", "tests/data/tensor_parallel.ir"])
@pytest.mark.parametrize(
    "passes", ["vjp,vjp,decompose", "jvp,vjp,decompose,canonicalize,cse,dce", "decompose,vjp,jvp"]
)
def test_new_ops_stay_on_the_mesh(file, passes):
    program = irtool.apply(irtool.load(file), f"convert-to-dist,{passes},check-dist")
    again = irtool.apply(irtool.parse(str(program)), "check-dist")
    assert str(again) == str(program)
    assert all(
        value.type.placement for name, value in again.outputs.items() if name.startswith("out")
    )


def test_loops_writes_and_a_second_mesh():
    text = str(irtool.load("tests/data/tensor_parallel.ir")).splitlines()
    program = irtool.parse("\n".join([*text[:6], text[7].replace("[0,1],", "[2,3],"), "}"]))
    a, b = program.outputs.values()
    with irtool.Builder(program.block):
        total = pd.full(shape=[3, 3], value=0, dtype=a.dtype)
        pd.add_(total, a @ b)
        program.add_outputs(
            {
                "y": repeat(
                    2, lambda y: [pd.sin(y * total)], pd.full(shape=[3, 3], value=1, dtype=a.dtype)
                )[0]
            }
        )
    with pytest.raises(IRError, match="matmul mixes two meshes"):
        irtool.apply(program, "check-dist")
    converted = irtool.parse(str(irtool.apply(program, "convert-to-dist,vjp{seed=ones},decompose")))
    assert "dist_op.reshard" in op_names(irtool.apply(converted, "check-dist"))
    inputs = {name: np.full(value.shape, 0.25) for name, value in program.inputs.items()}
    assert_close(
        irtool.run(converted, inputs)["a@GRAD"], run(program, "vjp{seed=ones}", **inputs)["a@GRAD"]
    )
