"""The files in data/audit were printed by Paddle 3.3.1."""

import random
import re

import numpy as np
import pytest
from programs import ROOT, build
from sweeps import some_quick, thorough

import irtool
from irtool import Array, DType, IRError, pd
from irtool.ir.core.diagnostics import handling
from irtool.ir.core.regions import enclosing
from irtool.ir.core.traits import GradientOf
from irtool.tools.check.engine.inputs import InputSource

DATA = ROOT / "tests/data/audit"


def load(name, *replacements):
    text = (DATA / f"{name}.ir").read_text("utf-8")
    for old, new in replacements:
        assert old in text
        text = text.replace(old, new)
    return irtool.parse(text)


def find(program, name, index=0):
    return [op for op in program.walk() if op.name == f"pd_op.{name}"][index]


@pytest.mark.parametrize(
    ("name", "says"),
    [
        ("clip_and_decay", "4 gradients of %18 (pd_op.mean)"),
        ("append_backward", "4 gradients of %14 (pd_op.mean)"),
        ("batch_norm", "4 gradients"),
        ("loss_scaling", "4 gradients"),
        ("loop", "stops short of 'x'"),
        ("pinn", "10 gradients of %10 (pd_op.add), %27 (pd_op.add)"),
        ("two_targets", "2 gradients"),
        ("saliency", "stops short of 'conv2d_0.b_0'"),
        ("decomposed", "2 gradients"),
        ("pylayer_right", "3 gradients of 'output_0'"),
        ("frozen_layer_norm", "--backend=paddle"),
    ],
)
def test_a_right_backward_pass_is_ok(name, says):
    report = irtool.audit(load(name))
    assert report.verdict == "ok", str(report)
    assert says in str(report)


@pytest.mark.parametrize(
    ("name", "says"),
    [
        ("loop_from_zeros", r"no op for pd_op.while.*known fault.*stop_gradient = False"),
        ("loop_shifts", r"goes wrong is pd_op.while.*passes one carried value on"),
        ("overwritten", r"goes wrong is pd_op.sin_grad.*overwritten it.*check-inplace"),
        ("diag_embed", r"because of pd_op.diag_embed.*known fault"),
        ("pylayer_wrong", r"goes wrong is pd_op.pylayer"),
        ("head_only", r"'linear_0.b_0' is missing.*--gradient"),
    ],
)
def test_paddles_own_faults_are_named(name, says):
    report = irtool.audit(load(name))
    assert report.verdict == "wrong"
    assert re.search(says, str(report), re.DOTALL), str(report)


def test_the_report_names_the_op_its_forward_op_the_layer_and_an_element():
    report = irtool.audit(load("clip_and_decay", ('tanh_grad" (%9,', 'tanh_grad" (%8,')))
    assert report.verdict == "wrong"
    for part in (
        r"goes wrong is pd_op.tanh_grad: it gives the gradient of %8",
        "reads %8 as out, and should read %9",
        "its forward op is pd_op.tanh, in the layer /Sequential/Tanh/",
        "differentiates %18",
    ):
        assert re.search(part, str(report)), str(report)


def visible_at(op):
    for outer in enclosing(op):
        yield from outer.block.arguments
        earlier = outer.previous
        while earlier:
            yield from earlier.results
            earlier = earlier.previous


def with_gradients_as_outputs(program, places):

    copy = program.clone()
    ops = list(copy.block)
    copy.add_outputs({f"g{i}": ops[op].results[index] for i, (op, index) in enumerate(places)})
    return copy


def gradient_places(program):
    """Of the values that optimizer ops take, or else of those that the program ends in."""
    ops = list(program.block)
    updates = [op for op in ops if op.name in ("pd_op.sgd_", "pd_op.momentum_")]
    taken = [op.operands[op.definition.operand_index["grad"]] for op in updates]
    return [(ops.index(value.op), value.index) for value in taken or program.outputs.values()]


@pytest.mark.parametrize(
    "name", ["append_backward", *thorough("batch_norm", "loop", "pylayer_right")]
)
def test_a_miswired_operand_is_caught_whenever_the_gradient_changes(name):
    original, choose = load(name), random.Random(name).choice
    places = gradient_places(original)
    inputs = InputSource().draw(original)
    expected = irtool.run(with_gradients_as_outputs(original, places), inputs)
    changes = 0
    while changes < 8:
        program = original.clone()
        ops = list(program.walk())
        first = next(i for i, op in enumerate(ops) if op.definition.has(GradientOf))
        op = choose([op for op in ops[first:] if op.operands and not op.has_effects])
        index = choose(range(len(op.operands)))
        old = op.operands[index]
        others = [v for v in visible_at(op) if old is not None and v.type is old.type]
        if len(others) < 2 or not old.type.differentiable:
            continue
        op.set_operand(index, choose([value for value in others if value is not old]))
        try:
            actual = irtool.run(with_gradients_as_outputs(program, places), inputs)
        except IRError:  # sizes of -1 that do not fit
            continue
        if any(not np.allclose(actual[y], expected[y], 1e-4, 1e-6) for y in expected):
            changes += 1
            report = irtool.audit(program)
            assert report.verdict == "wrong", f"operand {index} of {op}:\n{report}"


def test_a_miswired_operand_that_gives_only_a_shape_is_no_fault():
    program = load("append_backward", ('add_grad" (%6,', 'add_grad" (%7,'))
    assert irtool.audit(program).verdict == "ok"


def test_a_gradient_that_goes_to_another_parameter_is_wrong():
    program = load("batch_norm")
    first, second = (find(program, "momentum_", index) for index in (0, 1))
    first.set_operand(1, second.operands[1])
    assert irtool.audit(program).verdict == "wrong"


def test_a_seed_that_is_not_one_is_wrong():
    program = load("clip_and_decay", ('full_like" (%18, %19)', 'full_like" (%18, %10)'))
    assert irtool.audit(program).verdict == "wrong"


def test_gradient_ops_may_work_in_place():
    program = load("batch_norm", ('relu_grad"', 'relu_grad_"'), ('add_grad"', 'add_grad_"'))
    assert irtool.audit(program).verdict == "ok"


def test_ones_do_not_hide_a_pylayer_that_ignores_the_seed_of_to_static():
    program = load("pylayer_right")
    backward = find(program, "pylayer", 1)
    cotangent = backward.operands[0]
    with irtool.Builder.before(backward):
        ones = pd.full(shape=[2, 3], value=1, dtype=DType.float32)
    for op in backward.regions[0]:
        if any(value is cotangent for value in op.operands):
            op.replace_operand(cotangent, ones)
    assert irtool.audit(program).verdict == "wrong"


def differentiated(function, pipeline="vjp", **shapes):
    return irtool.apply(build(function, **shapes), pipeline)


@pytest.mark.parametrize("pipeline", ["vjp", "vjp{seed=ones}", "vjp,decompose,cse", "vjp,vjp"])
def test_irtools_own_backward_passes_are_ok(pipeline):
    program = differentiated(lambda x, w: pd.gelu(x @ w) * x, pipeline, x=[2, 3], w=[3, 3])
    report = irtool.audit(program)
    assert report.verdict == "ok", str(report)


def test_a_cut_is_obeyed_and_noted():
    program = build(lambda x: pd.sin(x) * x, x=[2])
    find(program, "sin").set_attribute("stop_gradient", (True,))
    report = irtool.audit(irtool.apply(program, "vjp"))
    assert report.verdict == "ok" and "stop_gradient cuts the gradient at" in str(report)


def test_a_seed_finds_its_value_by_the_attributes_of_its_gradient_op():
    program = differentiated(lambda x: {"y": pd.pow(x, y=2), "z": pd.pow(x, y=3)}, x=[2])
    text = re.sub(r'.*name:"[yz]".*\n', "", str(program))
    assert irtool.audit(irtool.parse(text)).verdict == "ok"


def test_a_tie_that_rounding_could_break_hides_no_fault():
    def pooled(x):
        return pd.segment_pool(x, [0, 0, 1], pooltype="MAX")

    program = differentiated(pooled, x=[3, 2])
    find(program, "segment_pool_grad").set_operand(4, find(program, "segment_pool").result)
    assert irtool.audit(program).verdict == "wrong"


def test_a_gradient_that_is_only_rounding_error_raises_no_alarm():
    program = differentiated(lambda x: pd.sum(pd.softmax(x)), "vjp,decompose", x=[2, 5])
    assert irtool.audit(program).verdict == "ok"


def test_a_missing_gradient_is_wrong_unless_the_user_names_the_others():
    program = differentiated(lambda x, w: x * w, "vjp{wrt=x}", x=[2], w=[2])
    assert "the gradient of 'w' is missing" in str(irtool.audit(program))
    assert irtool.audit(program, gradients={"x": "x@GRAD"}).verdict == "ok"


def rarely_sin(x):
    return irtool.branch(pd.sum(x) > 1000, lambda: [pd.sin(x)], lambda: [pd.exp(x)])[0]


def test_a_branch_that_plain_inputs_do_not_take_is_judged():
    program = differentiated(rarely_sin, x=[2])
    assert irtool.audit(program).verdict == "ok"
    find(program, "sin_grad").redefine(pd.cos_grad)
    assert irtool.audit(program).verdict == "wrong"
    given = irtool.audit(program, dict.fromkeys(program.inputs, (1, 2)))
    assert given.verdict == "ok" and "do not reach" in str(given)


HIDING = {
    "small term": lambda x, w: pd.exp(x) * w + pd.sin(x) * 1e-12,
    "saturated": lambda x, w: pd.tanh(pd.sin(x) + 50) * w,
    "never selected": lambda x, w: pd.where(x > 1000, pd.sin(x), x) * w,
    "zero weight": lambda x, w: pd.sin(x) * w + x,
    "in a branch": lambda x, w: irtool.branch(
        pd.sum(x) > 0, lambda: [pd.sin(x) * w + x], lambda: [x]
    )[0],
}


def scale_result(op):
    with irtool.Builder.after(op):
        scaled = op.result * 1.001
    op.result.replace_uses(scaled, but=scaled.op)


PLANTS = {
    "factor": scale_result,
    "operand": lambda op: op.set_operand(0, op.operands[1]),
    "kind": lambda op: op.redefine(pd.cos_grad),
    "dropped": lambda op: op.replace(op.operands[1:]),
}


@pytest.mark.parametrize("name", some_quick(HIDING, 3))
def test_a_fault_that_the_gradients_cannot_show_does_not_pass(name):
    program = differentiated(HIDING[name], x=[4], w=[4])
    program.weights["w"] = np.zeros(4) if name != "small term" else np.ones(4)
    report = irtool.audit(program)
    assert report
    for kind, plant in PLANTS.items():
        planted = program.clone()
        plant(find(planted, "sin_grad"))
        report = irtool.audit(planted)
        assert report.verdict == "wrong", kind
        assert "pd_op.sin" in str(report), kind


def test_given_inputs_that_hide_a_backward_op_get_a_note():
    program = differentiated(HIDING["zero weight"], x=[2], w=[2])
    scale_result(find(program, "sin_grad"))
    report = irtool.audit(program, {"x": [1, 2], "w": [0, 0], "y@GRAD": [1, 1]})
    assert report.verdict == "ok"
    assert "gives only zeros" in str(report)


@pytest.mark.parametrize("change", [lambda g: g * 1.001, lambda g: g * g, abs])
def test_a_fixed_change_before_an_optimizer_op_does_not_pass(change):
    program = load("batch_norm")
    update = find(program, "momentum_")
    with irtool.Builder.before(update):
        update.set_operand(1, change(update.operands[1]))
    report = irtool.audit(program)
    assert report.verdict == "unknown"
    assert "changes the gradient" in str(report)


@pytest.mark.parametrize("op", [pd.multiply, pd.add])
def test_a_gradient_that_is_not_summed_back_is_traced_to_the_broadcast(op):
    def step(x, w, g):
        term = g * x if op is pd.multiply else g
        return {"y": op(x, pd.sin(w)), "w@GRAD": term * pd.cos(w)}

    program = build(step, x=[-1, 4], w=[-1, 4], **{"y@GRAD": [-1, 4]})
    (fault,) = irtool.audit(program, gradients={"w": "w@GRAD"}).faults
    assert fault.op == op.name
    assert fault.notes[0].location == program.outputs["y"].op.location
    assert "broadcasts [1, 4] to [3, 4], and the gradient is not summed" in fault.notes[0].message


def test_a_loop_that_never_runs_is_made_to():
    def shrunk(x):
        return irtool.loop(lambda y: pd.sum(y) > 1000, lambda y: [pd.sin(y)], [x])[0]

    program = differentiated(shrunk, x=[2])
    assert irtool.audit(program).verdict == "ok"
    scale_result(find(program, "sin_grad"))
    assert irtool.audit(program).verdict == "wrong"


@pytest.mark.usefixtures("scratch_definitions")
def test_a_wrong_rule_does_not_vouch_for_itself():
    @irtool.primitive(like="x")
    def cubed(x: Array) -> Array:
        return x**3

    @irtool.gradient(cubed, "x")
    def _cubed_gradient(x: irtool.Value, out_grad: irtool.Value) -> irtool.Value:
        return 2 * x * x * out_grad

    report = irtool.audit(differentiated(cubed, x=[2]))
    assert report.verdict == "wrong" and "central differences" in str(report)


def test_what_cannot_be_checked_is_unknown():
    forward = build(lambda x: pd.full_like(pd.sum(x), 1, dtype=x.dtype) - pd.sum(x), x=[2])
    unknown_op = load("append_backward", ('"pd_op.tanh_grad"', '"custom_op.mine_grad"'))
    only_nan = irtool.audit(differentiated(pd.sqrt, x=[2]), {"x": [-1, -2]})
    for report in (irtool.audit(build(pd.tanh, x=[2])), irtool.audit(forward), only_nan):
        assert report.verdict == "unknown", str(report)
    assert irtool.audit(unknown_op).verdict == "unknown"


def test_a_backward_pass_with_no_seed_is_named_by_flags(cli, tmp_path):
    path = tmp_path / "by_hand.ir"
    path.write_text(str(build(lambda x: {"y": pd.sin(x), "z": pd.cos(x)}, x=[2])))
    assert cli("audit", path).status == 3
    assert cli("audit", path, "--of", "%1", "--gradient", "x=%2").status == 0
    assert cli("audit", path, "--of", "%2", "--gradient", "x=%1").status == 1
    assert cli("audit", path, "--gradient", "x").status == 2
    assert "no input is named 'y'" in cli("audit", path, "--gradient", "y=%2").err


def test_gradcheck_points_to_audit(cli):
    assert "irtool audit" in cli("gradcheck", "examples/miswired.ir").err
    assert "irtool audit" not in cli("gradcheck", "examples/silu.ir").err


def test_vjp_goes_through_the_forward_region_of_a_pylayer_and_says_so():
    program = load("pylayer_wrong", ("%4) {stop_gradient:[false]}", "%4) {stop_gradient:[true]}"))
    remarks = []
    with handling(remarks.append):
        gradient = irtool.apply(program, "vjp{of=output_0 wrt=linear_1.b_0 seed=ones}")
    inputs = {"linear_1.b_0": [1, 2, 3], "linear_1.w_0": np.zeros((3, 3))}
    found = irtool.run(gradient, inputs | {"_jst.0.x.0": np.ones((2, 3))})
    assert found["linear_1.b_0@GRAD"].tolist() == [6, 24, 54]
    assert any("forward region" in remark.message for remark in remarks)


@pytest.mark.paddle
@pytest.mark.parametrize(
    ("name", "says"),
    [
        ("frozen_layer_norm", r"pd_op.layer_norm_grad.*known fault.*frozen"),
        ("set_value", r"its forward op is pd_op.set_value.*known fault"),
    ],
)
def test_paddle_shows_its_wrong_kernels(name, says):
    report = irtool.audit(load(name), backend="paddle")
    assert report.verdict == "wrong"
    assert re.search(says, str(report), re.DOTALL), str(report)


@pytest.mark.paddle
@pytest.mark.parametrize("name", ["clip_and_decay", "loop"])
def test_dropout_and_loops_raise_no_alarm_in_paddle(name):
    report = irtool.audit(load(name), backend="paddle")
    assert report.verdict == "ok", str(report)


def test_where_the_gradient_of_a_maximum_goes_at_a_nan_is_no_fault():
    report = irtool.audit(
        irtool.parse(
            """
            %x = data() {name:"x"} : tensor<3x4xf32>
            %g = data() {name:"y@GRAD"} : tensor<3x1xf32>
            %y = max(%x, [-1]) {keepdim:true}
            fetch(%y) {name:"y"}
            %wins = equal(%x, %y)
            %ties = sum(%wins, [-1]) {dtype:float32,keepdim:true}
            fetch(where(%wins, divide(%g, %ties), 0)) {name:"x@GRAD"}
            """
        )
    )
    assert report, report
