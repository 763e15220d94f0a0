"""`vjp{memory=...}`: the same gradients as plain `vjp`, in the memory that was asked for."""

import re
import tracemalloc

import numpy as np
import pytest
from programs import assert_close, build, integer, op_names, repeat, run
from sweeps import some_quick, thorough

import irtool
from irtool import DType, IRError, IRWarning, pd

WIDTH = 4096
TENSOR = WIDTH * 8
X = np.random.default_rng(0).uniform(0.2, 1, WIDTH)
CLEAN_UP = "decompose,canonicalize,cse,dce"


def chain(x, length=64):
    for _ in range(length):
        x = pd.scale(pd.sin(x), 1.25)
    return x


def counted(body, x, n):
    """A loop whose number of trips is an input."""
    trips = pd.cast(n, dtype=DType.int64)
    return irtool.loop(lambda i, _: i < trips, lambda i, y: [i + 1, body(y)], [integer(0), x])[1]


def looping(x, n):
    return counted(lambda y: y + pd.sin(y * x) * 0.01, x, n)


def with_peak(program, pipeline, **inputs):
    """The gradient by x, and the most memory that its run takes."""
    derived = irtool.apply(program, pipeline)
    irtool.run(derived, inputs)
    tracemalloc.start()
    try:
        return irtool.run(derived, inputs)["x@GRAD"], tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def least(program, options="wrt=x"):
    with pytest.raises(IRError, match="does not fit in 0") as refusal:
        irtool.apply(program, f"vjp{{{options} memory=0}}")
    return re.search(r"memory=(\w+) would do", str(refusal.value))[1]


def assert_same_gradient(program, memory, then="", **inputs):
    expected = run(program, "vjp{wrt=x seed=ones}" + then, **inputs)
    found = run(program, f"vjp{{wrt=x seed=ones memory={memory}}}" + then, **inputs)
    for name, value in expected.items():
        assert_close(found[name], value, 1e-10)


WORKING = 8 * TENSOR
"""Outputs, cotangents and the temporaries of one op, which the budget does not cover."""


@pytest.mark.parametrize("tensors", [40, 16, 9])
def test_straight_code_fits_also_after_clean_up(tensors):
    program, budget = build(chain, x=[WIDTH]), tensors * TENSOR
    expected, plain = with_peak(program, "vjp{seed=ones}", x=X)
    found, peak = with_peak(program, f"vjp{{seed=ones memory={budget}}},{CLEAN_UP}", x=X)
    np.testing.assert_array_equal(found, expected)
    assert peak < budget + WORKING < plain


def test_ample_memory_changes_nothing():
    program = build(chain, x=[WIDTH])
    assert str(irtool.apply(program, "vjp{memory=1GiB}")) == str(irtool.apply(program, "vjp"))


def test_less_memory_takes_more_work():
    program = build(chain, x=[WIDTH])
    programs = [irtool.apply(program, f"vjp{{memory={n * TENSOR}}}") for n in (60, 32, 16, 9)]
    counts = [op_names(derived).count("sin") for derived in programs]
    assert counts == sorted(set(counts))
    assert counts[0] <= 64 + 8
    assert counts[2] <= 2 * 64


def test_cheap_ops_are_computed_again_before_dear_ones():
    def network(x, w):
        for _ in range(8):
            x = pd.sin(pd.sin(pd.sin(x @ w)))
        return x

    program = build(network, x=[64, 64], w=[64, 64])
    names = op_names(irtool.apply(program, f"vjp{{memory={14 * TENSOR}}}"))
    assert names.count("matmul") == 8
    assert names.count("sin") > 24


@pytest.mark.parametrize("shape", [[WIDTH], *thorough([-1])])
@pytest.mark.parametrize("trips, tensors", [(300, 64), (300, 12)])
def test_a_loop_fits(shape, trips, tensors):
    program, budget = build(looping, x=shape, n=[]), tensors * TENSOR
    inputs = {"x": X, "n": float(trips)}
    expected, plain = with_peak(program, "vjp{wrt=x seed=ones}", **inputs)
    pipeline = f"vjp{{wrt=x seed=ones memory={budget}}},{CLEAN_UP}"
    found, peak = with_peak(program, pipeline, **inputs)
    assert_close(found, expected, 1e-10)
    assert peak < budget + 2 * WORKING < plain / 4


@pytest.mark.parametrize("memory", [250, 400, 2000, "1TiB"])
def test_any_number_of_trips(memory):
    program = build(looping, x=[3], n=[])
    plain, fitted = (
        irtool.apply(program, f"vjp{{wrt=x seed=ones {o}}}") for o in ("", f"memory={memory}")
    )
    for trips in (0, 1, 2, 3, 7, 8, 9, 31, 100):
        inputs = {"x": X[:3], "n": float(trips)}
        assert_close(irtool.run(fitted, inputs)["x@GRAD"], irtool.run(plain, inputs)["x@GRAD"])


def test_each_trip_runs_once_more_if_the_budget_allows():
    program = irtool.apply(build(looping, x=[3], n=[]), "vjp{wrt=x seed=ones memory=8KiB}")
    limits = irtool.Limits(max_trips=3 * 1000 + 50)
    assert irtool.run(program, {"x": X[:3], "n": 1000.0}, limits=limits)["x@GRAD"].shape == (3,)


def nested(x, n):
    def body(y):
        inner = lambda: [counted(lambda z: pd.sin(z) * x + y * 0.5, y, n)]  # noqa: E731
        return irtool.branch(pd.sum(y) > 1, inner, lambda: [pd.exp(y)])[0]

    return chain(counted(body, chain(x, 6), n), 6) * looping(x, n)


def dropping(x):
    for _ in range(6):
        x = pd.sin(pd.dropout(pd.cos(x), None, 0.3, mode="upscale_in_train") * x)
        x = x + pd.gaussian([3], dtype=x.dtype) * pd.cos(x)
    return x


def writing(x, n):
    total = x * 1

    def body(y):
        pd.add_(total, pd.sin(y))
        return pd.tanh_(y * total)

    return counted(body, x, n) * pd.exp_(total)


PROGRAMS = {
    "straight": lambda x, n: chain(x, 12),
    "loop": looping,
    "nested": nested,
    "draws": lambda x, n: dropping(x),
    "draws in a loop": lambda x, n: dropping(counted(dropping, x, n)),
    "writes": writing,
    "vecs": lambda x, n: chain(pd.prod(pd.stack([chain(x, 4), pd.exp(x)]), [0]), 4),
    "branch": lambda x, n: chain(irtool.branch(n > 0, lambda: [chain(x, 3)], lambda: [x])[0], 5),
}


@pytest.mark.parametrize("name", some_quick(PROGRAMS, 3))
def test_the_amount_that_a_refusal_names_will_do(name):
    program = build(PROGRAMS[name], x=[3], n=[])
    for then in ("", f",{CLEAN_UP}"):
        assert_same_gradient(program, least(program), then, x=X[:3], n=7.0)


@pytest.mark.parametrize("name", ["straight", "loop", *thorough("draws in a loop")])
@pytest.mark.parametrize(
    "then",
    ["vjp{of=x@GRAD wrt=x seed=ones}", "jacobian{of=x@GRAD wrt=x}", "laplacian{of=x@GRAD wrt=x}"],
)
def test_its_output_can_be_differentiated(name, then):
    program = build(PROGRAMS[name], x=[3], n=[])
    assert_same_gradient(program, least(program), f",{then}", x=X[:3], n=4.0)


@pytest.mark.parametrize("first, of", [("vjp{seed=ones}", "x@GRAD"), ("laplacian", "y@LAPLACIAN")])
def test_the_gradient_of_a_derivative_fits(first, of):
    program = irtool.apply(build(lambda x: chain(x, 32), x=[WIDTH, 1]), first)
    options, x = f"of={of} wrt=x seed=ones suffix=@GRAD2", X[:, None]
    plain, fitted = (
        irtool.apply(program, f"vjp{{{options} {o}}}") for o in ("", f"memory={48 * TENSOR}")
    )
    assert "cf.barrier" in op_names(fitted)
    assert_close(irtool.run(fitted, {"x": x})["x@GRAD2"], irtool.run(plain, {"x": x})["x@GRAD2"])


def test_a_batch_of_gradients():
    for name in ("straight", "loop"):
        program = build(PROGRAMS[name], x=[3], n=[])
        assert_same_gradient(program, least(program), ",vmap{over=x}", x=X[:6].reshape(2, 3), n=5.0)
    with pytest.raises(IRError, match="apply vmap ahead of"):
        irtool.apply(build(PROGRAMS["draws in a loop"], x=[3], n=[]), "vjp{memory=1MiB},vmap")


def test_an_unused_draw_stays_where_draws_are_repeated():
    def body(y, total):
        return pd.sin(pd.dropout(y, None, 0.1) + 1), total + pd.dropout(y * 2)

    program = build(lambda x: dict(zip("yz", repeat(9, body, x, x))), x=[8])
    expected = run(program, "vjp{of=y seed=ones}", x=X[:8])["x@GRAD"]
    found = run(program, "vjp{of=y seed=ones memory=2KiB},dce{inputs=true}", x=X[:8])["x@GRAD"]
    assert_close(found, expected)


def test_what_cannot_be_bounded_is_said():
    with pytest.warns(IRWarning, match=r"cannot be checked.*tensor<-1xf64>"):
        found, peak = with_peak(build(chain, x=[-1]), "vjp{seed=ones memory=1GiB}", x=X)
    assert_close(found, run(build(chain, x=[-1]), "vjp{seed=ones}", x=X)["x@GRAD"])
    assert peak < 16 * TENSOR + WORKING
    first = irtool.apply(build(looping, x=[3], n=[]), "vjp{wrt=x seed=ones}")
    with pytest.warns(IRWarning, match="keeps all its trips"):
        irtool.apply(first, "vjp{of=x@GRAD wrt=x memory=1MiB}")


@pytest.mark.parametrize("text", ["lots", "-1", "3 parsecs", "1e3"])
def test_an_amount_that_is_none_is_refused(text):
    with pytest.raises(IRError, match="not an amount of memory"):
        irtool.apply(build(chain, x=[3]), f"vjp{{memory='{text}'}}")


def test_no_pass_sees_through_a_barrier():
    program = build(
        lambda x: pd.sin(x) + pd.sin(irtool.barrier(x)) + pd.sin(irtool.barrier(x)), x=[3]
    )
    cleaned = irtool.apply(program, f"{CLEAN_UP},decompose{{to=core}},cse")
    assert op_names(cleaned).count("sin") == 3
    assert_close(run(cleaned, "vjp{seed=ones}", x=X[:3])["x@GRAD"], 3 * np.cos(X[:3]))


@pytest.mark.paddle
@pytest.mark.parametrize("name", ["straight", "loop"])
def test_it_runs_in_paddle(name):
    program, inputs = build(PROGRAMS[name], x=[3], n=[]), {"x": X[:3], "n": np.array(9.0)}
    fitted = irtool.apply(program, f"vjp{{wrt=x seed=ones memory={least(program)}}}")
    found = irtool.run(fitted, inputs, backend="paddle")["x@GRAD"]
    assert_close(found, run(program, "vjp{wrt=x seed=ones}", **inputs)["x@GRAD"], 1e-10)


@pytest.mark.paddle
@pytest.mark.parametrize("function, trips", [(lambda x, n: chain(x) * n, 1.0), (looping, 100.0)])
def test_the_backward_pass_of_a_layer_fits(paddle, function, trips):
    program, budget = build(function, x=[WIDTH], n=[]), 20 * TENSOR
    layer = irtool.to_layer(program, memory=f"{budget}B")

    def gradient():
        x = paddle.to_tensor(X, stop_gradient=False)
        return paddle.grad(layer(x, np.array(trips))["y"], x)[0].numpy()

    assert_close(gradient(), run(program, "vjp{wrt=x seed=ones}", x=X, n=trips)["x@GRAD"], 1e-10)
    tracemalloc.start()
    gradient()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < budget + 2 * WORKING


@pytest.mark.paddle
@pytest.mark.filterwarnings("ignore:.*keeps all its trips")  # of the second order
@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("looped", [False, True])
def test_a_layer_differentiates_the_numbers_that_it_drew(paddle, looped, create_graph):
    def step(y):
        return pd.dropout(y, None, 0.05, mode="upscale_in_train") * pd.cos(y - y)

    def function(x):
        return repeat(9, lambda y: [step(y)], x)[0] if looped else step(step(step(x)))

    program = build(function, x=[64])
    layer = irtool.to_layer(program, memory="64KiB" if create_graph else least(program))
    x = paddle.to_tensor(X[:64], stop_gradient=False)
    y = layer(x)["y"]
    (slope,) = paddle.grad(y, x, create_graph=create_graph)
    assert_close(slope.numpy(), y.numpy() / X[:64], 1e-6)
