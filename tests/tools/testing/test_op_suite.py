"""The op suite and Paddle's recorded values catch faults that are planted."""

import numpy as np
import pytest
from paddle_values import assert_gives_recorded_values

from irtool import gradient, pd, primitive, real, sample, vjp_rule
from irtool.dialects.pd_op.support.formulas import detach
from irtool.ir import formula, kernel
from irtool.tools.testing.op_suite import check_family

pytestmark = pytest.mark.usefixtures("scratch_definitions")


def argmin(x, axis, *, keepdims, flatten):
    return np.argmin(x, None if flatten or not x.ndim else axis, keepdims=keepdims)


@pytest.mark.parametrize(
    "name, wrong",
    [("tanh", lambda x: x * np.nan), ("less_than", lambda x, y: x > y), ("argmax", argmin)],
)
def test_the_recorded_values_catch_a_wrong_kernel(name, wrong):
    op = getattr(pd, name)
    assert_gives_recorded_values(op)
    kernel(op)(wrong)
    with pytest.raises(AssertionError, match="Not equal"):
        assert_gives_recorded_values(op)


def cube():
    return primitive(lambda x: x**3, name="test.cube", like="x", samples=[sample(real(2))])


def assert_caught(op, check):
    with pytest.raises(AssertionError) as raised:
        check_family(op)
    assert f"in the check '{check}' of test.cube" in "\n".join(raised.value.__notes__)


def test_a_right_op_passes():
    op = cube()
    gradient(op, "x")(lambda x, out_grad: out_grad * 3 * x * x)
    formula(op)(lambda x: x * x * x)
    check_family(op)


@pytest.mark.parametrize("define", [gradient, vjp_rule])
@pytest.mark.parametrize(
    "square",
    [
        lambda x: x * x * 1.001,
        lambda x: x * detach(x),
        lambda x: detach(x) * (2 * x - detach(x)),
    ],
    ids=["order 1", "order 2", "order 3"],
)
def test_a_rule_that_is_wrong_at_some_order_is_caught(define, square):
    op = cube()
    define(op, "x")(lambda x, out_grad: out_grad * 3 * square(x))
    assert_caught(op, "differences")


def test_a_rule_that_is_wrong_for_unknown_sizes_is_caught():
    op = cube()
    vjp_rule(op, "x")(lambda x, out_grad: out_grad * (3 if x.type.static else 2) * x * x)
    assert_caught(op, "unknown_sizes")


def test_a_kernel_of_nans_is_caught_without_recorded_values():
    op = cube()
    gradient(op, "x")(lambda x, out_grad: out_grad * 3 * x * x)
    kernel(op)(lambda x: x * np.nan)
    assert_caught(op, "finite")


@pytest.mark.parametrize(
    "wrong, check", [(lambda x: x * x, "formula"), (lambda x: detach(x) * x * x, "modes_agree")]
)
def test_a_wrong_formula_is_caught(wrong, check):
    op = cube()
    gradient(op, "x")(lambda x, out_grad: out_grad * 3 * x * x)
    formula(op)(wrong)
    assert_caught(op, check)
