"""Every name in the released API reference does what that page says."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import irtool
from irtool import Aliases, Block, Builder, DType, IRError, IRWarning, Limits, OpDef, Operation, Program, Rule, TensorType, Value, pd

HERE = Path(__file__).parent
VECTOR = TensorType([3], DType.float64)
X = np.array([1.0, -2.0, 3.0])


def traced(function, type=VECTOR):
    program = Program()
    with Builder(program.block):
        y = function(program.add_input("x", type))
    program.add_outputs({"y": y})
    return program


def run(program, pipeline=(), **inputs):
    return irtool.run(irtool.apply(program, list(pipeline)), {"x": X, **inputs})


def names(program):
    return [op.name for op in program.walk()]


def plugin(name):
    return runpy.run_path(str(HERE / name))


def test_programs_are_read_written_and_run(tmp_path):
    program = traced(pd.exp)
    for name in ("p.ir", "p.json"):
        irtool.save(program, tmp_path / name)
        again = irtool.load(tmp_path / name, dump=None, params=None)
        irtool.verify(again)
        assert np.allclose(irtool.run(again, {"x": X}, outputs=["y"], seed=1, limits=Limits())["y"], np.exp(X))
    log = f"first\n{traced(pd.sin)}second\n{program}"
    assert "pd_op.exp" in names(irtool.parse(log, name="log", dump=2))
    with pytest.raises(IRError, match=r"bad:3:\d+: error"):
        irtool.parse(str(program).replace('exp" (%0)', 'exp" (%7)'), name="bad")
    with pytest.warns(IRWarning, match="no attribute 'odd'"):
        irtool.parse(str(program).replace('exp" (%0) {}', 'exp" (%0) {odd:1}'))
    assert len(irtool.load(HERE / "examples/linear").weights) == 2


def test_control_flow_is_built_and_limited():
    def power(x):
        (y,) = irtool.loop(lambda y: pd.sum(y) < 100, lambda y: [y * x], [x])
        return irtool.branch(pd.sum(y) > 0, lambda: [y], lambda: [-y])[0]

    program = traced(power, TensorType([-1], DType.float64))
    assert run(program, ["vjp{seed=ones}"], x=[3])["x@GRAD"] == 5 * 3**4
    for limits in (Limits(max_bytes=1 << 20, max_trips=2), Limits(max_bytes=4, max_trips=100)):
        with pytest.raises(IRError):
            irtool.run(program, {"x": [3]}, limits=limits)
    (loop,) = [op for op in program.block if op.name == "pd_op.while"]
    (body,) = loop.regions
    assert isinstance(body, Block) and len(body.arguments) == 1
    assert body.terminator is list(body.walk())[-1] and body.terminator.parent is loop


def test_types_and_values_describe_themselves():
    type = TensorType([-1, 2], DType.float32)
    assert (type.shape, type.ndim, type.dtype, type.static) == ((-1, 2), 2, DType.float32, False)
    assert type.like([3]).astype(DType.float64) == VECTOR
    assert DType.int64.numpy == np.int64 and DType.bool.numpy == np.bool_
    program = traced(lambda x: x * x, type)
    x, y = program.inputs["x"], program.outputs["y"]
    assert isinstance(x, Value) and (x.type, x.shape, x.ndim, x.dtype) == (type, (-1, 2), 2, DType.float32)
    assert (x.users, x.use_count, x.mutable) == ([y.op], 2, False)
    assert irtool.same_shape(x, y)
    with Builder(program.block):
        assert not irtool.same_shape(x, program.add_input("other", type))
        assert irtool.splat(pd.full_like(x, 2.0)) == 2 and irtool.splat(x) is None
        assert irtool.constant(pd.full(shape=[2], value=3.0, dtype=DType.float32)).tolist() == [3, 3]
        assert irtool.constant(x) is None


def test_operators_build_ops():
    def formula(x):
        return -(2 * x + 1 - x / 4) ** 2 + x @ x

    assert np.allclose(run(traced(formula))["y"], formula(X))


def test_operations_are_edited():
    program = traced(lambda x: pd.softmax(pd.exp(x)))
    kept, counted = program.clone(), []
    softmax = program.outputs["y"].op
    exp, x = softmax.operands[0].op, program.inputs["x"]
    assert isinstance(softmax, Operation) and isinstance(softmax.definition, OpDef)
    assert softmax.definition is pd.softmax and pd.softmax.name == softmax.name == "pd_op.softmax"
    assert (list(softmax.results), softmax.params["axis"]) == ([softmax.result], -1)
    assert (softmax.has_effects, softmax.parent, list(softmax.regions)) == (False, None, [])

    def analysis(program):
        counted.append(program)
        return len(counted)

    assert program.analysis(analysis) == program.analysis(analysis) == 1
    softmax.set_attribute("axis", 0)
    assert softmax.attributes["axis"] == softmax.params["axis"] == 0
    assert program.analysis(analysis) == 2
    with Builder.after(exp):
        softmax.set_operand(0, pd.sin(x))
    exp.erase()
    copy = program.block.insert(softmax.clone(), before=softmax)
    softmax.result.replace_uses(copy.result)
    with Builder.before(copy) as builder:
        second = builder.insert(copy.clone())
        _, indices = pd.topk.all(x, 1)
        copy.replace([second.result])
    assert indices.dtype is DType.int64
    assert np.allclose(run(program)["y"], np.exp(np.sin(X)) / np.exp(np.sin(X)).sum())
    assert "pd_op.exp" in names(kept)
    read = next(irtool.parse(str(kept), name="kept.ir").walk())
    assert f"{read.location}: error: pd_op.data: odd" in str(read.error("odd"))


def test_aliases_follow_writes():
    program = traced(lambda x: pd.relu_(pd.exp(x)))
    after = program.outputs["y"]
    before, aliases = after.op.operands[0], program.analysis(Aliases)
    assert before.mutable and aliases.root(after) is before and aliases.same_tensor(before, after)
    assert [write.op for write in aliases.writes(before)] == [after.op]
    assert [aliases.version(before, op) for op in (after.op, after.users[0])] == [0, 1]


@pytest.mark.usefixtures("scratch_definitions")
def test_every_option_of_an_op_works():
    old = plugin("plugins/options.py")

    def formula(x):
        y = old["times"](old["twice"](x), old["root"](x * x))
        return old["shifted"](old["blend"](y, x), x, x)

    program = traced(formula)
    slope = 8 * abs(X) + 2 * X + 1
    assert np.allclose(run(program, ["vjp{seed=ones}", "decompose"])["x@GRAD"], slope)
    assert np.allclose(run(program, ["jvp"], **{"x@TANGENT": X})["y@TANGENT"], slope * X)
    assert run(traced(lambda x: old["signs"].all(x)[1]))["y"].tolist() == [True, False, True]
    with pytest.raises(IRError, match="x needs an axis"):
        traced(lambda x: old["signs"](pd.sum(x)))
    options = {"negate": True, "count": 2, "value": 0.5, "label": "ab", "mode": "max", "terms": (1, 4), "dtype": DType.int32}
    filled = irtool.parse(str(traced(lambda x: old["filled"](x, **options))))
    assert run(filled)["y"].tolist() == [-11] * 3
    effects = traced(lambda x: [old["logged"](x), old["logged"](x), x][2])
    assert names(irtool.apply(effects, "canonicalize,cse,dce")).count("old.logged") == 2
    in_place = irtool.parse(str(traced(lambda x: old["twice"](x + x))).replace("old.twice", "old.twice_"))
    assert np.allclose(run(in_place, ["functionalize"])["y"], 4 * X)


@pytest.mark.usefixtures("scratch_definitions")
def test_every_option_of_a_rule_and_a_pass_works(capsys):
    old = plugin("plugins/options.py")
    program = traced(lambda x: pd.softmax(old["times"](x, old["twice"](x))))
    assert isinstance(old["twice_last"], Rule) and old["twice_last"].name == "twice_last"
    assert old["twice_last"].why_not(program.outputs["y"].op)
    rewritten = irtool.apply(program, [old["old_rules"], "dce"])
    assert names(rewritten)[1:5] == ["old.times", "old.twice", "pd_op.log_softmax", "pd_op.exp"]
    assert np.allclose(run(rewritten)["y"], run(program)["y"])
    irtool.apply(program, "old-count{ops=old.times,old.twice loud=true least=2 ratio=0.5 label=pairs}")
    assert "1.0 pairs" in capsys.readouterr().err
    with pytest.raises(IRError, match="too few"):
        irtool.apply(program, "old-count{least=1}")


def test_op_tests_pass_the_tutorial_ops(pytester, scratch_definitions):
    pytester.makepyfile(
        f"""
        import runpy
        from irtool.testing import op_tests

        ops = runpy.run_path({str(HERE / "plugins/my_ops.py")!r})
        test_ops = op_tests(ops["gauss"], ops["bump"], ops["row_sums"])
        """
    )
    assert pytester.runpytest_inprocess("-q", "-p", "no:cacheprovider").ret == 0


def test_the_training_example_learns():
    losses = plugin("examples/train.py")["train"](60)
    assert losses[-1] < losses[0] / 3


@pytest.mark.paddle
def test_programs_go_to_paddle_and_back():
    import paddle

    paddle.enable_static()
    assert np.allclose(run(irtool.from_paddle(irtool.to_paddle(traced(pd.exp))))["y"], np.exp(X))
