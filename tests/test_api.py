"""The members and options in the API reference that no other test uses."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import irtool
from irtool import (
    Aliases,
    Builder,
    DType,
    IRError,
    OpDef,
    Operation,
    Program,
    Rule,
    TensorType,
    Value,
    pd,
)

PLUGIN = Path(__file__).with_name("option_plugin.py")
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


def plugin():
    return runpy.run_path(str(PLUGIN))


def test_types_and_values_describe_themselves():
    type = TensorType([-1, 2], DType.float32)
    assert (type.shape, type.ndim, type.dtype, type.static) == ((-1, 2), 2, DType.float32, False)
    assert type.like([3]).astype(DType.float64) == VECTOR
    assert DType.int64.numpy == np.int64 and DType.bool.numpy == np.bool_
    program = traced(lambda x: x * x, type)
    x, y = program.inputs["x"], program.outputs["y"]
    assert isinstance(x, Value) and (x.type, x.shape, x.ndim, x.dtype) == (
        type,
        (-1, 2),
        2,
        DType.float32,
    )
    assert (x.users, x.use_count, x.mutable) == ([y.op], 2, False)
    assert irtool.same_shape(x, y)
    with Builder(program.block):
        assert not irtool.same_shape(x, program.add_input("other", type))
        assert irtool.splat(pd.full_like(x, 2.0)) == 2 and irtool.splat(x) is None
        assert irtool.constant(pd.full(shape=[2], value=3.0, dtype=DType.float32)).tolist() == [
            3,
            3,
        ]
        assert irtool.constant(x) is None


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
    my = plugin()

    def formula(x):
        y = my["times"](my["twice"](x), my["root"](x * x))
        return my["shifted"](my["blend"](y, x), x, x)

    program = traced(formula)
    slope = 8 * abs(X) + 2 * X + 1
    assert np.allclose(run(program, ["vjp{seed=ones}", "decompose"])["x@GRAD"], slope)
    assert np.allclose(run(program, ["jvp"], **{"x@TANGENT": X})["y@TANGENT"], slope * X)
    assert run(traced(lambda x: my["signs"].all(x)[1]))["y"].tolist() == [True, False, True]
    with pytest.raises(IRError, match="x needs an axis"):
        traced(lambda x: my["signs"](pd.sum(x)))
    options = {
        "negate": True,
        "count": 2,
        "value": 0.5,
        "label": "ab",
        "mode": "max",
        "terms": (1, 4),
        "dtype": DType.int32,
    }
    filled = irtool.parse(str(traced(lambda x: my["filled"](x, **options))))
    assert run(filled)["y"].tolist() == [-11] * 3
    effects = traced(lambda x: [my["logged"](x), my["logged"](x), x][2])
    assert names(irtool.apply(effects, "canonicalize,cse,dce")).count("my.logged") == 2
    in_place = irtool.parse(
        str(traced(lambda x: my["twice"](x + x))).replace("my.twice", "my.twice_")
    )
    assert np.allclose(run(in_place, ["functionalize"])["y"], 4 * X)


@pytest.mark.usefixtures("scratch_definitions")
def test_every_option_of_a_rule_and_a_pass_works(capsys):
    my = plugin()
    program = traced(lambda x: pd.softmax(my["times"](x, my["twice"](x))))
    assert isinstance(my["twice_last"], Rule) and my["twice_last"].name == "twice_last"
    assert my["twice_last"].why_not(program.outputs["y"].op)
    rewritten = irtool.apply(program, [my["my_rules"], "dce"])
    assert names(rewritten)[1:5] == ["my.times", "my.twice", "pd_op.log_softmax", "pd_op.exp"]
    assert np.allclose(run(rewritten)["y"], run(program)["y"])
    irtool.apply(program, "my-count{ops=my.times,my.twice loud=true least=2 ratio=0.5 label=pairs}")
    assert "1.0 pairs" in capsys.readouterr().err
    with pytest.raises(IRError, match="too few"):
        irtool.apply(program, "my-count{least=1}")


def test_op_tests_make_a_test_of_a_plugins_ops(pytester, scratch_definitions):
    pytester.makepyfile(
        f"""
        import runpy
        from irtool.testing import op_tests

        ops = runpy.run_path({str(PLUGIN)!r})
        test_ops = op_tests(ops["root"], ops["twice"], ops["shifted"])
        """
    )
    assert pytester.runpytest_inprocess("-q", "-p", "no:cacheprovider").ret == 0


def test_verifying_after_the_last_pass_only_gives_the_same_program(cli):
    words = ["opt", "examples/silu.ir", "--pass=vjp,cse"]
    assert cli(*words, "--no-verify-each") == cli(*words)
