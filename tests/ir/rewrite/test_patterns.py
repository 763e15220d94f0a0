"""Patterns with several roots, alternatives, vecs and wildcards."""

import numpy as np
import pytest
from programs import assert_close, build, op_names

import irtool
from irtool import IRError, op_named, pd, rule
from irtool.ir.rewrite.driver import apply_rules
from irtool.match import each, either, named, optional

X = np.array([[1.0, -2.0], [0.5, 3.0]])


def rewritten(function, *rules):
    """The names of the ops that are left. The results must not change."""
    program = build(function, x=[2, 2])
    result = program.clone()
    apply_rules(result, rules)
    irtool.verify(result)
    for name, array in irtool.run(program, {"x": X}).items():
        assert_close(irtool.run(result, {"x": X})[name], array)
    return [name for name in op_names(result) if name not in ("data", "fetch")]


@rule(lambda x, y: pd.huber_loss.all(x, y, delta=...)[1])
def residual(x, y):
    return y - x


def test_a_rule_for_a_second_result_leaves_the_first_alone():
    def function(x):
        return dict(zip("ab", pd.huber_loss.all(x, pd.sin(x), delta=1.0)))

    assert rewritten(function, residual) == ["sin", "subtract", "huber_loss"]
    assert "subtract" not in rewritten(lambda x: function(x)["a"], residual)
    assert "huber_loss" not in rewritten(lambda x: function(x)["b"], residual)


@rule(lambda x, a, b: (x @ a, x @ b))
def join(x, a, b):
    return list(pd.split_with_num(x @ pd.concat([a, b], 1), 1, num=2))


def test_several_roots_are_replaced_after_their_inputs_and_before_their_users():
    def function(x):
        first = pd.tanh(x @ pd.sin(x))
        return first + x @ pd.full(shape=[2, 2], value=3, dtype=x.dtype)

    assert rewritten(function, join).count("matmul") == 1
    assert rewritten(lambda x: (x @ pd.sin(x)) + (x @ pd.cos(x)), join).count("matmul") == 1


def test_roots_that_depend_on_each_other_are_not_joined():
    for function in (lambda x: x @ pd.tanh(x @ pd.sin(x)), lambda x: x @ (x @ pd.sin(x))):
        assert rewritten(function, join).count("matmul") == 2


def test_roots_must_be_connected():
    with pytest.raises(TypeError, match="share a value"):
        rule(lambda x, y: (pd.sin(x), pd.cos(y)))


def test_an_optional_op_leaves_its_placeholders_none():
    @rule(lambda x, factor: pd.exp(pd.log(optional(pd.scale(x, factor)))))
    def cancel(x, factor):
        return pd.assign(x) if factor is None else x * irtool.splat(factor)

    assert rewritten(lambda x: pd.exp(pd.log(pd.abs(x))), cancel) == ["abs", "assign"]
    assert "scale" not in rewritten(lambda x: pd.exp(pd.log(pd.scale(pd.abs(x), 2))), cancel)


def test_alternatives_may_be_the_root():
    @rule(lambda x: either(pd.abs(named("inner", pd.exp(x))), pd.relu(named("inner", pd.abs(x)))))
    def positive(inner):
        return inner

    assert rewritten(lambda x: pd.abs(pd.exp(x)) + pd.relu(pd.abs(x)), positive) == [
        "exp",
        "abs",
        "add",
    ]


def test_each_matches_vecs_of_any_length_and_shares_outer_placeholders():
    @rule(lambda w: pd.add_n(each(lambda x: x @ w)), single_use=True)
    def factor(x, w):
        return pd.add_n(x) @ w

    def function(x, last):
        return pd.add_n([pd.sin(x) @ x, pd.cos(x) @ x, pd.exp(x) @ last(x)])

    assert rewritten(lambda x: function(x, lambda x: x), factor).count("matmul") == 1
    assert rewritten(lambda x: function(x, pd.tanh), factor).count("matmul") == 3


def test_a_part_of_a_vec_matches_by_its_position():
    @rule(lambda x: pd.sin(pd.unbind(x, axis=0)[1]))
    def second(x):
        return pd.sin(pd.gather(x, 1, 0))

    def function(x):
        a, b = pd.unbind(x, axis=0)
        return pd.sin(a) + pd.sin(b) + pd.sin(pd.unbind(x, axis=0)[-1])

    assert rewritten(function, second).count("gather") == 2


def test_an_ellipsis_takes_any_attributes_but_those_listed():
    @rule(lambda x: pd.sum(named("inner", pd.softmax(x, ...)), ..., keepdim=True))
    def keep(inner, op):
        return pd.unsqueeze(pd.sum(inner, op.operands[1]), op.operands[1])

    assert "unsqueeze" in rewritten(lambda x: pd.sum(pd.softmax(x, axis=0), 1, keepdim=True), keep)
    assert "unsqueeze" not in rewritten(lambda x: pd.sum(pd.softmax(x, axis=0), 1), keep)


def test_an_unknown_op_is_built_and_matched_by_its_name():
    mystery = op_named("my.mystery")

    @rule(lambda x, factor: mystery(x, mode="scale", factor=factor))
    def known(x, factor):
        return x * factor

    def function(x):
        scaled = mystery(x, mode="scale", factor=2, types=[x.type])
        return mystery(scaled, mode="other", factor=2, types=[x.type])

    program = build(function, x=[2])
    apply_rules(program, [known])
    assert op_names(program) == ["data", "full", "multiply", "my.mystery", "fetch"]


def test_a_misspelt_placeholder_is_refused_where_the_rule_is_defined():
    with pytest.raises(TypeError, match="asks for 'wieght': did you mean 'weight'"):
        rule(lambda x, weight: x @ weight)(lambda wieght: None)


def test_a_rule_that_returns_no_value_is_named():
    @rule(pd.sin)
    def careless(x):
        return pd.cos(x).op

    with pytest.raises(IRError, match=r"the rule 'careless' returned .* which is not a Value"):
        apply_rules(build(pd.sin, x=[2]), [careless])
