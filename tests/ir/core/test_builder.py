"""What a pass's author may hand to the builder, and what comes of a mistake."""

import numpy as np
import pytest
from programs import assert_close, build

import irtool
from irtool import Builder, DType, IRError, TensorType, pd

X = np.array([[1.0, -2.0], [0.5, 3.0]])


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: x + [1, 2], X + np.array([1, 2])),  # noqa: RUF005 - it is no list
        (lambda x: x @ np.eye(2, dtype="float32")[::-1], X[:, ::-1]),
        (lambda x: pd.gather(x, [1, 1], 0), X[[1, 1]]),
        (lambda x: pd.where([True, False], x, 0.1), np.where([True, False], X, 0.1)),
        (lambda x: pd.concat([x, [[7, 8]]]), np.vstack([X, [7, 8]])),
        (lambda x: pd.mean(x), X.mean()),
        (lambda x: pd.scale(x, bias=1.0), X + 1),
        (lambda x: pd.add_n(list(pd.split(x, [1, 1], 0))), X.sum(0, keepdims=True)),
    ],
)
def test_lists_arrays_and_defaults_become_operands(function, expected):
    assert_close(irtool.run(build(function, x=[2, 2]), {"x": X})["y"], expected)


def test_fractions_do_not_become_integers():
    with pytest.raises(TypeError, match="no other operand has a dtype that suits"):
        build(lambda x: x * [0.5, 1], DType.int64, x=[2])


@pytest.mark.parametrize(
    ("definition", "number", "truth"), [(pd.softmax, 1, True), (pd.flip, [1], [True])]
)
def test_true_is_no_axis_even_after_the_axis_one(definition, number, truth):
    build(lambda x: definition(x, axis=number), x=[2, 2])
    with pytest.raises(IRError, match=r"the attribute 'axis' is \[?true"):
        build(lambda x: definition(x, axis=truth), x=[2, 2])


def test_an_unknown_word_is_no_bool_even_after_true():
    text = str(build(lambda x: pd.sum(x, [0], keepdim=True), x=[2, 2]))
    with pytest.raises(IRError, match="the attribute 'keepdim' is True, but must be bool"):
        irtool.parse(text.replace("keepdim:true", "keepdim:True"))


def test_an_attribute_may_be_set_to_a_list():
    program = build(lambda x: pd.flip(x, axis=[0]), x=[2, 2])
    program.outputs["y"].op.set_attribute("axis", [1])
    assert_close(irtool.run(irtool.parse(str(program)), {"x": X})["y"], X[:, ::-1])


def test_any_value_can_be_run_and_has_the_data_that_it_was_given():
    program = build(lambda x: pd.exp_(pd.sin(x)), x=[2, 2])
    sine = program.outputs["y"].op.operands[0]
    found = irtool.run(program, {"x": X}, outputs=[sine, "y"])
    assert_close([found[sine], found["y"]], [np.sin(X), np.exp(np.sin(X))])


def test_an_input_can_be_added_inside_a_region():
    program = build(
        lambda x: irtool.branch(pd.sum(x) > 0, lambda: [pd.sin(x)], lambda: [x])[0], x=[2]
    )
    sine = next(op for op in program.walk() if op.definition is pd.sin)
    with Builder.before(sine):
        shift = program.add_input("shift", TensorType([], DType.float64))
        sine.replace(sine.operands[0] * program.add_parameter("w", np.array([2.0, 3.0])) + shift)
    irtool.verify(program)
    assert_close(irtool.run(program, {"x": [1, 1], "shift": 1})["y"], [3, 4])


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ("op.replace(op.operands[0].op)", "take its `result`"),
        ("op.set_operand(0, 2.0)", "a Value is needed, not 2.0"),
        ("Builder.before(op.result)", "beside an Operation"),
        ("with Builder.before(op): a, b = op.result", "only a vec can be unpacked"),
        ("with Builder.before(op): pd.reshape(op.operands[0], [7])", "was at this line"),
    ],
)
def test_a_mistake_in_a_pass_is_reported_at_its_line(cli, tmp_path, mistake, message):
    plugin = tmp_path / "mistaken.py"
    lines = ["from irtool import *", "@define_pass('mistaken')", "def mistaken(program):"]
    plugin.write_text("\n".join([*lines, "  op = program.outputs['y'].op", f"  {mistake}"]))
    (source := tmp_path / "in.ir").write_text(str(build(pd.sin, x=[2])))
    outcome = cli(
        "opt", source, "--load", plugin, "--pass=mistaken", "--reproducer", tmp_path / "r.ir"
    )
    assert outcome.status == 1 and message in outcome.err and "mistaken.py:5:" in outcome.err


@pytest.mark.usefixtures("scratch_definitions")
def test_a_rule_that_names_no_operand_is_refused_where_it_is_defined():
    with pytest.raises(TypeError, match="asks for 'axes': did you mean 'axis'"):
        irtool.shape_rule(pd.softmax)(lambda x, *, axes: x)
    with pytest.raises(TypeError, match="asks for 'input'"):
        irtool.vjp_rule(pd.sin, "x")(lambda input, out_grad: out_grad)


@pytest.mark.usefixtures("scratch_definitions")
def test_redefining_an_op_redefines_its_in_place_form():
    irtool.unary("relu", np.square)
    assert_close(irtool.run(build(lambda x: pd.relu_(x + 0), x=[2, 2]), {"x": X})["y"], X * X)


def test_an_inner_value_of_a_region_cannot_be_run():
    program = build(
        lambda x: irtool.branch(pd.sum(x) > 0, lambda: [pd.sin(x)], lambda: [x])[0], x=[2]
    )
    sine = next(op for op in program.walk() if op.definition is pd.sin)
    with pytest.raises(IRError, match="outermost block"):
        irtool.run(program, {"x": [1, 1]}, outputs=[sine.result])
