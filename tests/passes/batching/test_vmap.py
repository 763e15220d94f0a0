"""`vmap` gives what one run for each member gives."""

import numpy as np
import pytest
from flows import W, X, choose, choose_by_weight, collect, grow, nest, ragged, recur, write
from programs import assert_close, build, op_names, run
from sweeps import thorough

import irtool
from irtool import Builder, DType, IRError, Program, TensorType, pd
from irtool.ir.core.diagnostics import handling
from irtool.ir.ops.tables import rules_restored
from irtool.passes.batching.rules import BATCH_RULES
from irtool.passes.manager import run_stages
from irtool.passes.pipeline import parse_pipeline
from irtool.tools.check.each_pass import ChangedMeaningError, CheckEach
from irtool.tools.plugins import definitions_restored
from irtool.tools.testing.batching_checks import batching


def batched(program, pipeline):
    """The new program, read back from its text, and the remarks."""
    said = []
    with handling(said.append):
        result = irtool.apply(program, pipeline)
    return irtool.parse(str(result)), [diagnostic.message for diagnostic in said]


def check(program, over, **inputs):
    """Hold the batched program against separate runs. Returns the remarks."""
    result, remarks = batched(program, f"vmap{{over={','.join(over)}}}")
    found = irtool.run(result, inputs)
    functional = irtool.apply(program, "functionalize")
    for index in range(len(inputs[over[0]])):
        member = inputs | {name: inputs[name][index] for name in over}
        for name, expected in irtool.run(functional, member).items():
            assert found[name][index].shape == expected.shape
            assert_close(found[name][index], expected)
    return remarks


@pytest.mark.parametrize("size", [3, *thorough(-1)])
@pytest.mark.parametrize(
    ("function", "looped"),
    [
        (recur, None),
        (choose_by_weight, None),
        (write, None),
        (grow, "pd_op.while"),
        (choose, "pd_op.if"),
        (ragged, "pd_op.nonzero"),
        (collect, "pd_op.array_write"),
        (nest, "pd_op.while"),
    ],
)
def test_control_flow_and_its_derivatives_are_batched(function, looped, size):
    program = build(function, x=[size], w=[size, size])
    for pipeline in ("", "vjp{seed=ones}", "vjp{seed=ones},vjp{of=x@GRAD seed=ones}"):
        remarks = check(irtool.apply(program, pipeline), ["x"], x=X, w=W)
        assert any(looped in remark for remark in remarks) if looped else not remarks


@pytest.mark.parametrize("over", [["x"], ["y@GRAD"], ["x", "y@GRAD"]])
def test_a_seed_may_be_batched_without_its_output_or_shared(over):
    program = irtool.apply(build(recur, x=[-1], w=[-1, -1]), "vjp")
    inputs = {name: X if name in over else X[0] for name in ("x", "y@GRAD")}
    check(program, over, w=W, **inputs)
    result = irtool.apply(program, f"vmap{{over={','.join(over)}}}")
    assert irtool.diff(result, irtool.apply(result, "cse")).verdict == "ok"


def test_it_applies_to_its_own_output_and_can_be_differentiated():
    once = irtool.apply(
        build(lambda x, w: grow(x, w) * recur(x, w), x=[3], w=[3, 3]), "vmap{over=x}"
    )
    check(once, ["w"], x=X, w=np.stack([W, W.T]))
    assert irtool.gradcheck(once, {"x": X, "w": W}).verdict == "ok"


def test_only_the_op_without_a_rule_runs_in_a_loop():
    with definitions_restored():
        flip = irtool.primitive(name="test.turned", like="x")(lambda x: x[::-1])
        program = build(lambda x, w: pd.sin(flip(x @ w)), x=[3], w=[3, 3])
        (remark,) = check(program, ["x"], x=X, w=W)
        result, _ = batched(program, "vmap{over=x}")
    assert remark.startswith("test.turned runs once for each member")
    assert {"pd_op.matmul", "pd_op.sin"} <= {op.name for op in result.block}


@pytest.mark.parametrize("options", ["", "loop=true"])
def test_each_member_draws_its_own_numbers(options):
    def noisy(x, w):
        dropped = pd.dropout(pd.expand(w, [20, 3, 3]))
        return {"y": x + pd.gaussian([3], dtype=x.dtype), "z": dropped}

    inputs = {"x": np.zeros((4, 3)), "w": W}
    found = run(build(noisy, x=[3], w=[3, 3]), f"vmap{{over=x {options}}}", **inputs)
    assert all(len({member.tobytes() for member in array}) == 4 for array in found.values())


def test_a_batch_of_one_does_not_broadcast_against_a_longer_one():
    result = irtool.apply(build(lambda x, w: x + w, x=[3], w=[3]), "vmap")
    for x, w in ((X, X[:1]), (X[:1], X)):
        with pytest.raises(IRError, match="do not fit the shape"):
            irtool.run(result, {"x": x, "w": w})


@pytest.mark.parametrize("length", [0, 1, 4])
def test_the_size_may_be_fixed(length):
    program = build(lambda x, w: {"y": recur(x, w), "z": w * 2}, x=[3], w=[3, 3])
    for size in (length, -1):
        result = irtool.apply(program, f"vmap{{over=x size={size}}}")
        assert [value.shape[0] for value in result.outputs.values()] == [size, size]
        found = irtool.run(result, {"x": X[:length], "w": W})
        assert [array.shape for array in found.values()] == [(length, 3), (length, 3, 3)]


def test_a_cut_of_the_gradient_is_kept():
    def cut(x):
        square = x * x
        square.op.set_attribute("stop_gradient", (True,))
        return square * x

    found = run(build(cut, x=[3]), "vmap,vjp{seed=ones}", x=X)
    assert_close(found["x@GRAD"], X * X)


def test_a_batched_parameter_loses_its_weight():
    program = Program()
    with Builder(program.block):
        y = program.add_input("x", TensorType([3], DType.float64)) @ program.add_parameter("w", W)
    program.add_outputs({"y": y})
    assert_close(irtool.run(irtool.apply(program, "vmap"), {"x": X})["y"], X @ W)
    ensemble = irtool.apply(program, "vmap{over=w}")
    assert not ensemble.weights
    assert_close(irtool.run(ensemble, {"x": X[0], "w": [W, -W]})["y"], [X[0] @ W, -X[0] @ W])
    assert "while" not in op_names(ensemble)


def test_an_unknown_name_is_refused():
    with pytest.raises(IRError, match="no input is named 'xx'"):
        irtool.apply(build(pd.sin, x=[3]), "vmap{over=xx}")


@pytest.mark.parametrize("pipeline", ["vmap{over=x}", "jacobian{wrt=x}", "hessian{wrt=x}"])
def test_check_each_sees_a_wrong_batching_rule(pipeline):
    def checked():
        instrument = CheckEach()
        program = build(lambda x, w: pd.sin(pd.transpose(x * w, perm=[1, 0])), x=[2, 2], w=[2, 2])
        run_stages(program, parse_pipeline(pipeline), [instrument])
        return instrument.report.verdict

    assert checked() == "ok"
    with rules_restored(), pytest.raises(ChangedMeaningError):
        BATCH_RULES.add(pd.transpose, lambda op, batch, x: [x])
        checked()


def test_the_op_suite_sees_a_wrong_batching_rule():
    def along_the_batch(op, batch, x, axis):
        return [batch.add(pd.cumsum(x, 0))]

    with rules_restored(), pytest.raises(AssertionError, match="Not equal"):
        BATCH_RULES.add(pd.cumsum, along_the_batch)
        batching(pd.cumsum)
