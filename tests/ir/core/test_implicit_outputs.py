"""What the outputs are, in a program that marks none."""

import pytest
from programs import assert_close

import irtool
from irtool import Builder, DType, IRWarning, Program, TensorType, pd
from irtool.dialects import builtin


def _unmarked(function):
    program = Program()
    with Builder(program.block):
        function(program.add_input("x", TensorType([2], DType.float64)))
    return irtool.parse(str(program))


def test_the_parts_of_an_internal_vec_are_no_outputs():
    def as_paddle_builds_it(x):
        _, cache, saved = pd.einsum.all([x, x], equation="i,i->")
        builtin.split.all(cache)
        builtin.element(saved, index=0)

    program = _unmarked(as_paddle_builds_it)
    assert list(program.outputs) == ["out0"]
    gradient = irtool.apply(program, "vjp{seed=ones}")
    assert_close(irtool.run(gradient, {"x": [1.0, 2.0]})["x@GRAD"], [2, 4])


def test_differentiating_an_unused_part_of_a_split_warns():
    program = _unmarked(lambda x: pd.exp(builtin.split.all(pd.split_with_num(x, 0, num=2))[0]))
    with pytest.warns(IRWarning, match="count as outputs, and are differentiated: out0"):
        irtool.apply(program, "vjp")
    irtool.apply(program, "vjp{of=out1}")
