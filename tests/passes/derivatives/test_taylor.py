"""Taylor mode: its values against closed forms and repeated `jvp`, and the size of its output."""

import math

import numpy as np
import pytest
from programs import assert_close, build, op_names, repeat, run

import irtool
from irtool import DType, IRError, pd, primitive
from irtool.ir import vjp_rule
from irtool.passes.derivatives import rates
from irtool.tools.testing.cases import Case, differentiable_cases
from irtool.tools.testing.derivative_checks import assert_taylor_agrees, taylor_mode

X = np.array([0.3, 0.7, 1.1])
ALONG_X = {"x": X, "x@TANGENT": np.ones(3)}


def falling(n, k):
    return math.prod(n - j for j in range(k))


@pytest.mark.parametrize(
    "function, derivative",
    [
        (lambda x: pd.sin(x), lambda k: np.sin(X + k * np.pi / 2)),
        (lambda x: x * pd.exp(x), lambda k: (X + k) * np.exp(X)),
        (lambda x: 1 / (x * x), lambda k: falling(-2, k) * X ** (-2 - k)),
        (lambda x: pd.log(x), lambda k: falling(-1, k - 1) * X**-k),
        (lambda x: pd.sqrt(x), lambda k: falling(0.5, k) * X ** (0.5 - k)),
        (lambda x: x**3, lambda k: falling(3, k) * X ** (3 - k)),
        (lambda x: pd.atanh(pd.tanh(x)) * x**9, lambda k: falling(10, k) * X ** (10 - k)),
    ],
)
def test_eight_derivatives_agree_with_closed_forms(function, derivative):
    found = run(build(function, x=[-1]), "taylor{order=8}", **ALONG_X)
    for k in range(1, 9):
        assert_close(found[f"y@D{k}"], derivative(k), 1e-9)


def looping(x):
    def body(y, z):
        bigger = irtool.branch(pd.sum(y) > 2, lambda: [pd.sin(y) * x], lambda: [pd.exp(y)])
        return bigger[0], repeat(2, lambda z: [z * pd.cos(y)], z)[0]

    return pd.add(*repeat(3, body, x, pd.full(shape=[3], value=1.0, dtype=DType.float64)))


def in_place(x):
    y = x * x
    pd.tanh_(y)
    pd.multiply_(y, x)
    return y * pd.exp_(x * 2)


def in_vecs(x):
    a, b = pd.split(pd.concat([x, pd.sin(x)], 0), [3, 3], 0)
    return pd.softmax(a * b) / pd.sum(pd.stack([a, b]) ** 2)


@pytest.mark.parametrize("function", [looping, in_place, in_vecs])
def test_whole_programs_agree_with_repeated_jvp(function):
    assert_taylor_agrees(Case(build(function, x=[3]), {"x": X}), 3)


def test_it_goes_through_the_stacks_of_a_backward_loop():
    program = build(lambda x: repeat(4, lambda y: [y * x], x)[0], x=[3])
    found = run(program, "vjp{seed=ones},taylor{order=5 of=x@GRAD}", **ALONG_X)
    for k in range(1, 6):
        assert_close(found[f"x@GRAD@D{k}"], falling(5, k + 1) * X ** (4 - k))


@pytest.mark.parametrize("name", ["det", "rnn", "cross_entropy_with_softmax"])
def test_rules_that_hold_regions_or_differentiate_again(name):
    assert_taylor_agrees(next(differentiable_cases(getattr(pd, name))), 2)


def test_its_output_can_be_differentiated():
    program = build(lambda x: pd.sin(x), x=[3])
    found = run(program, "taylor{order=4},vjp{of=y@D4 seed=ones}", **ALONG_X)
    assert_close(found["x@GRAD"], np.cos(X))


def test_a_cut_is_constant_at_every_order():
    def function(x):
        cut = x * x
        cut.op.set_attribute("stop_gradient", [True])
        return cut * pd.exp(x)

    found = run(build(function, x=[3]), "taylor{order=3}", **ALONG_X)
    assert_close(found["y@D3"], X * X * np.exp(X))


def test_an_intermediate_value_moves_along_its_own_tangent_too():
    program = build(lambda x: pd.sin(pd.exp(x)), x=[3])
    found = run(program, "taylor{wrt=x,%1}", **ALONG_X, **{"%1@TANGENT": 2 * X})
    inner = np.exp(X)
    assert_close(found["y@D2"], np.cos(inner) * inner - np.sin(inner) * (inner + 2 * X) ** 2)


def test_complex_numbers_are_not_conjugated():
    z, direction = X * (1 + 2j), X * (2 - 1j)
    program = build(lambda x: pd.exp(x) * x, DType.complex128, x=[3])
    found = run(program, "taylor{order=3}", x=z, **{"x@TANGENT": direction})
    assert_close(found["y@D3"], (z + 3) * np.exp(z) * direction**3)


def size(function, order):
    return len(op_names(irtool.apply(build(function, x=[3, 3]), f"taylor{{order={order}}}")))


@pytest.mark.parametrize(
    "function, degree",
    [
        (lambda x: pd.tanh(pd.tanh(x @ x)), 2),
        (lambda x: pd.sin(pd.exp(x)) / pd.log(x * x), 2),
        (lambda x: pd.softmax(pd.exp(x)), 2),
        (lambda x: repeat(2, lambda y: [pd.sigmoid(y * x)], x)[0], 2),
        (lambda x: pd.exp(x) ** -0.5, 3),
        (lambda x: pd.solve(pd.exp(x), x), 3),
    ],
)
def test_the_number_of_ops_is_polynomial_in_the_order(function, degree):
    assert size(function, 12) <= 1.25 * 2**degree * size(function, 6)


def test_a_layer_takes_one_product_for_each_order():
    program = build(lambda x, w: pd.tanh(pd.sin(x) @ w), x=[-1, 2], w=[2, 2])
    assert op_names(irtool.apply(program, "taylor{order=6 wrt=x}")).count("matmul") == 7


@pytest.mark.parametrize("order", [0, 33])
def test_an_order_out_of_range_is_refused(order):
    with pytest.raises(IRError, match="must be from 1 to 32"):
        irtool.apply(build(pd.sin, x=[3]), f"taylor{{order={order}}}")


def test_a_second_direction_needs_another_suffix():
    program = irtool.apply(build(pd.sin, x=[3]), "taylor")
    with pytest.raises(IRError, match="already an output named 'y@D1'"):
        irtool.apply(program, "taylor{of=y}")
    found = run(program, "taylor{of=y suffix=@E}", **ALONG_X, **{"x@TANGENT2": X})
    assert_close(found["y@E2"], -np.sin(X) * X * X)


@pytest.mark.usefixtures("scratch_definitions")
def test_a_rule_that_cannot_be_differentiated_is_an_error_and_not_a_zero():
    slope = primitive(lambda x: 3 * x * x, name="test.slope", like="x")
    cube = primitive(lambda x: x**3, name="test.cube", like="x")
    vjp_rule(cube, "x")(lambda x, out_grad: out_grad * slope(x))
    with pytest.raises(IRError, match=r"test\.slope: has no derivative"):
        irtool.apply(build(cube, x=[3]), "taylor{order=2}")


def test_the_op_suite_catches_a_wrong_coefficient(monkeypatch):
    taylor_mode(pd.matmul)
    monkeypatch.setattr(rates, "comb", lambda n, k: 1)
    with pytest.raises(AssertionError, match="@D2"):
        taylor_mode(pd.matmul)
