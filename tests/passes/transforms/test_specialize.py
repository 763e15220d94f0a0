"""The passes `specialize` and `infer-types`."""

import warnings

import numpy as np
import pytest
from programs import assert_close, build, op_names, repeat, run

import irtool
from irtool import IRError, IRWarning, pd
from irtool.dialects.pd_op.support.formulas import size


def halved(x):
    return pd.mean(pd.reshape(x, [size(x, 0) * 2, size(x, 1) // 2]), [0])


def test_specialize_fixes_sizes_and_folds_the_shape_arithmetic():
    program, x = build(halved, x=[-1, -1]), np.arange(12.0).reshape(3, 4)
    fixed = irtool.apply(program, "specialize{to=x:3x4}")
    assert "-1" not in str(fixed) and "shape64" not in op_names(fixed)
    assert_close(run(fixed, x=x)["y"], run(program, x=x)["y"])
    with pytest.raises(IRError, match=r"has shape \[2, 4\]"):
        run(fixed, x=x[:2])


def test_specialize_may_leave_a_size_open():
    partly = irtool.apply(build(halved, x=[-1, -1]), "specialize{to=x:-1x6}")
    assert (partly.inputs["x"].shape, partly.outputs["y"].shape) == ((-1, 6), (3,))


def test_sizes_reach_seeds_loops_and_stacks():
    looped = build(lambda x: repeat(2, lambda y: [pd.sin(y) * x], x)[0], x=[-1])
    gradient, inputs = irtool.apply(looped, "vjp"), {"x": [1.0, 2.0], "y@GRAD": [3.0, 4.0]}
    fixed = irtool.apply(gradient, "specialize{to=x:2}")
    assert "<-1" not in str(fixed)
    assert_close(run(fixed, **inputs)["x@GRAD"], run(gradient, **inputs)["x@GRAD"])


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("", "needs shapes"),
        ("to=x", "not a name and a shape"),
        ("to=x:2xb", "not a name and a shape"),
        ("to=x:2x3,x:2x3", "two shapes"),
        ("to=z:2", "no input is named 'z'"),
        ("to=x:2", r"cannot have the shape \[2\]"),
        ("to=x:2x3,w:4x5", "inner sizes 3 and 4"),
        ("to=x:2x3,y@GRAD:4x5", "'y@GRAD' would be|do not|differ"),
    ],
)
def test_shapes_that_do_not_fit_are_refused(option, message):
    program = irtool.apply(build(pd.matmul, x=[-1, -1], w=[-1, 5]), "vjp")
    with pytest.raises(IRError, match=message):
        irtool.apply(program, f"specialize{{{option}}}")


def test_a_seed_may_lack_the_batch_axis_of_its_output():
    x, seed = np.arange(6.0).reshape(2, 3), np.array([1.0, 2.0, 3.0])
    pipeline = "vjp,vmap{over=x},specialize{to=x:2x3}"
    found = run(build(pd.sin, x=[3]), pipeline, x=x, **{"y@GRAD": seed})
    assert_close(found["x@GRAD"], np.cos(x) * seed)


def test_infer_types_replaces_stale_types():
    right = str(build(lambda x: pd.relu(pd.tile(x, [2])), x=[3]))
    stale = right.replace("<6x", "<9x")
    with pytest.warns(IRWarning, match="is written as"):
        program = irtool.parse(stale)
    assert str(program) == stale
    with warnings.catch_warnings(action="error"):
        assert str(irtool.apply(program, "infer-types")) == right
