"""Rules, their driver, and the plain API beneath them."""

import pytest
from programs import assert_close, build, op_names, repeat, run

import irtool
from irtool import Aliases, Builder, IRError, define_pass, pd, rewrite_pass, rule
from irtool.dialects import builtin

pytestmark = pytest.mark.usefixtures("scratch_definitions")


def silu_rule(**options):
    return rule(lambda x: x * pd.sigmoid(x), **options)(lambda x: pd.silu(x))


def rewritten(program, *rules):
    return op_names(irtool.apply(program, rewrite_pass("test", rules)))


def root(program):
    return program.outputs["y"].op


@pytest.mark.parametrize("function", [lambda x: x * pd.sigmoid(x), lambda x: pd.sigmoid(x) * x])
def test_commutative_ops_match_in_either_order_and_keep_their_location(function):
    program = build(function, x=[2])
    fused = irtool.apply(program, rewrite_pass("test", [silu_rule()]))
    assert op_names(fused) == ["data", "silu", "fetch"]
    assert root(fused).location == root(program).location


def overwritten_between(x):
    gate = pd.sigmoid(x)
    pd.exp_(x)
    return x * gate


@pytest.mark.parametrize(
    ("function", "options", "reason"),
    [
        (
            lambda x: x * pd.tanh(x),
            {},
            "the pattern has pd_op.sigmoid where the program has pd_op.tanh",
        ),
        (lambda x: x * pd.sigmoid(-x), {}, "'x' would be both %0 and %2"),
        (
            lambda x: x * pd.sigmoid(x),
            {"when": lambda x: x.ndim == 2},
            "its condition does not hold",
        ),
        (
            lambda x: {"s": (s := pd.sigmoid(x)), "y": x * s},
            {"single_use": True},
            "pd_op.sigmoid has other users",
        ),
        (overwritten_between, {}, "pd_op.exp_ overwrites a matched value"),
    ],
)
def test_a_rule_says_why_it_does_not_match(function, options, reason):
    program, fusion = build(function, x=[2]), silu_rule(**options)
    text = str(program)
    assert reason in fusion.why_not(root(program))
    assert str(program) == text
    assert "silu" not in rewritten(program, fusion)


def test_a_write_before_or_after_the_match_does_not_hinder_it():
    program = build(lambda x: [pd.exp_(x), pd.relu_(x * pd.sigmoid(x)), pd.sin_(x)][1], x=[2])
    assert "silu" in rewritten(program, silu_rule())


def test_a_write_later_in_a_loop_does_hinder_it():
    def function(x):
        gate = pd.sigmoid(x)
        return repeat(2, lambda y: [[y + x * gate, pd.exp_(x)][0]], x)[0]

    assert "silu" not in rewritten(build(function, x=[2]), silu_rule())


def test_attributes_match_their_defaults_or_bind_to_placeholders():
    program = build(lambda x: pd.softmax(x, axis=0), x=[2, 2])
    assert "axis:0, not -1" in rule(lambda x: pd.softmax(x))(lambda x: x).why_not(root(program))
    general = rule(lambda x, axis: pd.softmax(x, axis=axis))(
        lambda x, axis: pd.exp(pd.log_softmax(x, axis=axis))
    )
    assert "axis:0" in str(irtool.apply(program, rewrite_pass("test", [general])))


@pytest.mark.parametrize(("shape", "matches"), [([], True), ([1], True), ([3], False)])
def test_a_number_matches_only_a_constant_that_cannot_broadcast(shape, matches):
    program = build(lambda x: x * pd.full(shape=shape, value=2, dtype=x.dtype), x=[-1])
    assert ("add" in rewritten(program, rule(lambda x: x * 2)(lambda x: x + x))) is matches


def test_rules_that_undo_each_other_are_named():
    @rule(pd.silu)
    def unfuse(x):
        return x * pd.sigmoid(x)

    with pytest.raises(IRError, match=r"do not settle: .*'unfuse'"):
        rewritten(build(pd.silu, x=[2]), silu_rule(), unfuse)


def test_a_rule_that_changes_a_type_is_named():
    @rule(pd.exp)
    def shrink(x):
        return pd.sum(x)

    with pytest.raises(
        IRError, match="the rule 'shrink' would replace tensor<2xf64> by tensor<f64>"
    ):
        rewritten(build(pd.exp, x=[2]), shrink)


def test_a_pass_with_typed_options_and_the_plain_api():
    @define_pass("again")
    def again(program, *, times: int = 1, ops: irtool.Names = ()):
        for op in program.walk():
            for _ in range(times if op.name in ops else 0):
                with Builder.before(op) as builder:
                    op.set_operand(0, builder.insert(op.clone()).result)

    program = build(pd.square, x=[])
    assert_close(run(program, "again{times=2 ops=pd_op.square,pd_op.exp}", x=2)["y"], 256)
    assert op_names(program) == ["data", "square", "fetch"]
    with pytest.raises(IRError, match="times=<integer>"):
        irtool.apply(program, "again{times=twice}")


def test_a_pass_that_leaves_a_value_out_of_order_is_blamed():
    @define_pass("swap")
    def swap(program):
        program.block.insert(root(program), program.block.first)

    with pytest.raises(IRError, match=r"(?s)not defined before it.*the pass 'swap'"):
        irtool.apply(build(pd.exp, x=[2]), "swap")


def test_aliases_count_versions_and_are_cached_until_a_change():
    program = build(lambda x: pd.sin(pd.exp_(pd.share_data_(pd.relu_(x)))), x=[2])
    aliases, x = program.analysis(Aliases), program.inputs["x"]
    assert aliases.same_tensor(x, root(program).operands[0])
    assert (aliases.version(x, root(program)), len(aliases.writes(x))) == (2, 2)
    assert program.analysis(Aliases) is aliases
    root(program).set_operand(0, x)
    assert program.analysis(Aliases) is not aliases


def test_a_fresh_result_is_not_replaced_by_a_name_of_an_older_tensor():
    def function(x):
        always = pd.full(shape=[], value=1, dtype=irtool.DType.bool)
        (y,) = irtool.branch(always, lambda: [pd.square_(x)], lambda: [x])
        pd.scale_(x, 10.0)
        return y

    assert run(build(function, x=[]), "canonicalize", x=2)["y"] == 4


def stacked_and_split(x, w):
    first, second = builtin.split.all(builtin.combine(x, w))
    return first + second


@pytest.mark.parametrize(
    ("function", "left"),
    [
        (lambda x, w: pd.exp(pd.relu(pd.relu(x))) + -w, ["relu", "exp", "subtract"]),
        (lambda x, w: pd.scale(pd.scale(x, 2.0), 3.0), ["full", "scale"]),
        (lambda x, w: pd.full_like(x * x, 1.0) * 2 * x, ["full", "multiply"]),
        (lambda x, w: pd.full_like(w, 1.0) * x, ["full", "full_like", "multiply"]),
        (lambda x, w: pd.reduce_as(pd.exp(x), x), ["exp"]),
        (lambda x, w: pd.reduce_as(x * w, x), ["multiply", "reduce_as"]),
        (lambda x, w: pd.transpose(x, perm=[1, 0]) @ w, ["matmul"]),
        (stacked_and_split, ["add"]),
    ],
)
def test_canonicalize_simplifies_just_what_it_can_prove(function, left):
    program = build(function, x=[-1, -1], w=[-1, -1])
    assert op_names(irtool.apply(program, "canonicalize,dce"))[2:-1] == left
    inputs = {"x": [[1, -2], [3, 4]], "w": [[5, 6], [-7, 8]]}
    assert_close(run(program, "canonicalize", **inputs)["y"], run(program, **inputs)["y"])
