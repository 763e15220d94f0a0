"""`irtool.reduce`."""

import pytest
from programs import build, op_names

import irtool
from irtool import IRError, pd

PROGRAM = build(lambda x: pd.exp(pd.tanh(pd.sin(x))) + x, x=[2])


def test_what_the_test_asks_for_is_all_that_is_left():
    small = irtool.reduce(PROGRAM, lambda program: "tanh" in op_names(program))
    assert op_names(small) == ["data", "tanh", "fetch"]


@pytest.mark.usefixtures("scratch_definitions")
def test_the_op_that_a_pass_gets_wrong_is_all_that_is_left():
    wrong = irtool.rewrite_pass("wrong", [irtool.rule(lambda x: pd.tanh(x))(lambda x: pd.atan(x))])
    assert op_names(irtool.reduce(PROGRAM, pipeline=wrong)) == ["data", "tanh", "fetch"]


def test_a_right_pipeline_leaves_nothing_to_keep():
    with pytest.raises(IRError, match="nothing to keep"):
        irtool.reduce(PROGRAM, pipeline="cse")
