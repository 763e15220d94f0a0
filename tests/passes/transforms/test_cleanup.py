"""Which attributes `cse` takes as equal."""

import pytest
from programs import op_names

import irtool
from irtool import pd


@pytest.mark.parametrize(
    ("definition", "name", "first", "second", "left"),
    [
        (pd.softmax, "axis", 1, 1.0, 1),
        (pd.flip, "axis", [1], [1.0], 1),
        (pd.argsort, "descending", True, 1, 1),
        (pd.elu, "alpha", 1, 1.0, 1),
        (pd.elu, "alpha", 0.0, -0.0, 2),
        (pd.softmax, "axis", 0, 1, 2),
    ],
)
def test_attributes_count_by_value_and_not_by_spelling(definition, name, first, second, left):
    program = irtool.Program()
    x = program.add_input("x", irtool.TensorType((2, 2), irtool.DType.float64))
    with irtool.Builder(program.block):
        y = definition(x, **{name: first}) + definition(x, **{name: second})
    program.add_outputs({"y": y})
    names = op_names(irtool.apply(program, "cse"))
    assert names.count(definition.name.removeprefix("pd_op.")) == left
