"""`irtool cost`, and drawn inputs whose sizes must fit each other."""

import re

import pytest
from programs import build, repeat

import irtool
from irtool import pd
from irtool.tools.check.engine.inputs import InputSource


@pytest.fixture
def cost(cli, tmp_path):
    """The lines of the report, by their first words."""

    def report(program, *flags):
        irtool.save(program, tmp_path / "program.ir")
        status, out, err = cli("cost", tmp_path / "program.ir", *flags)
        assert status == 0, err
        rows = [re.split(r"\s{2,}|: | = (?!pd)", line) for line in out.splitlines()]
        return {label: cells for label, *cells in rows}

    return report


def layer(x, w):
    return pd.tanh(x @ w)


def test_costs_are_in_symbols_or_at_given_sizes(cost):
    program = build(layer, x=[-1, 3], w=[3, 5])
    rows = cost(program)
    assert rows["pd_op.matmul"] == ["1", "30*x[0]", "64*x[0] + 120"]
    assert rows["in all"] == ["2", "35*x[0]", "144*x[0] + 120"]
    assert rows["peak memory"] == ["104*x[0] + 120 bytes"]
    assert cost(program, "--shape", "x=100x3")["in all"] == ["2", "3,500", "14,520"]
    assert cost(program, "--each")["%3 = pd_op.tanh"][1] == "5*x[0]"


def test_a_gradient_op_has_the_arithmetic_of_its_body(cost):
    rows = cost(build(layer, x=[-1, 3], w=[3, 5]), "--pass=vjp")
    assert rows["pd_op.matmul_grad"][1] == "60*x[0]"


def test_a_long_size_is_abbreviated(cost):
    program = build(lambda x, w: pd.conv2d(x, w, strides=[2, 2]), x=[1, 2, -1, 5], w=[4, 2, 1, 3])
    rows = cost(program, "--pass=vjp")
    assert (rows["pd_op.conv2d"][1], rows["pd_op.conv2d_grad"][1]) == ("96*s1", "192*s1")
    assert rows["s1"] == ["max(x[2] - 1, 0)//2 + 1"]


def test_memory_is_freed_after_the_last_use_and_a_write_takes_none(cost):
    chain = build(lambda x: pd.sin(pd.sin(pd.sin(pd.sin(x)))), x=[10])
    in_place = build(lambda x: pd.sin_(pd.sin_(pd.sin(x))), x=[10])
    assert [cost(p)["peak memory"] for p in (chain, in_place)] == [["240 bytes"], ["160 bytes"]]


def test_a_loop_counts_for_each_trip_and_its_stack_keeps_the_sizes(cost):
    rows = cost(build(lambda x: repeat(3, lambda y: [pd.sin(y)], x)[0], x=[-1]), "--pass=vjp")
    assert re.fullmatch(r"trips\(%\d+\)\*x\[0\]", rows["pd_op.sin"][1])
    assert re.fullmatch(r"2\*trips\(%\d+\)\*x\[0\]", rows["pd_op.sin_grad"][1])
    assert "trips" in rows["peak memory"][0]


def test_an_op_that_is_not_counted_is_named(cost):
    text = str(build(layer, x=[2, 3], w=[3, 5])).replace("pd_op.tanh", "my.thing")
    rows = cost(irtool.parse(text))
    assert (rows["in all"][1], rows["?"]) == ("60 + ?", ["not counted for my.thing"])


def test_drawn_sizes_meet_what_the_ops_require():
    def function(x, y, z, w):
        joined = pd.concat([x, y], 0) + z
        return pd.reshape(joined, [11, 13, -1]) @ pd.tile(w, [1, 2])

    program = build(function, x=[-1], y=[-1], z=[-1], w=[-1, 2])
    x, y, z, w = InputSource(shapes={"y": (5,)}).draw(program).values()
    assert len(y) == 5 and len(x) + 5 == 143 * len(w) and len(z) in (1, len(x) + 5)


def test_specialize_is_checked_on_the_shapes_that_it_fixes(cli):
    pipeline = "--pass=specialize{to=x:1x1x40,y:3x2x40}"
    status, _, err = cli("opt", "examples/dynamic_multiply.ir", pipeline, "--check-each")
    assert status == 0, err
