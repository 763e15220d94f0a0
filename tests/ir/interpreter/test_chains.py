"""Chains give the same results, errors and events in blocks as step by step."""

import numpy as np
import pytest
from programs import build, repeat

import irtool
from irtool import DType, IRError, Limits, pd
from irtool.ir import kernel
from irtool.ir.interpreter import blocks
from irtool.ir.interpreter.run import run

SPECIAL = [0.0, -0.0, np.inf, -np.inf, np.nan, 1e-40]


@pytest.fixture(autouse=True)
def blocked(monkeypatch):
    """Tiny blocks. The list gains, for each chain that runs in them, its reused inputs' count."""
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 64)
    runs, compute = [], blocks.compute

    def counting(layout, values, dtype):
        pairs = layout.outputs.items()
        runs.append(sum(donor is not None and values[v] is values[donor] for v, donor in pairs))
        compute(layout, values, dtype)

    monkeypatch.setattr(blocks, "compute", counting)
    return runs


def draw(*shape, dtype=np.float64, seed=0):
    data = np.random.default_rng(seed).normal(size=shape).astype(dtype)
    if data.size > 20:
        data.flat[: len(SPECIAL)] = np.roll(SPECIAL, seed)
    return data


def assert_same_as_step_by_step(program, inputs):
    before = {name: array.tobytes() for name, array in inputs.items()}
    found = irtool.run(program, inputs)
    assert {name: array.tobytes() for name, array in inputs.items()} == before
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "BLOCK_BYTES", 1 << 40)
        expected = irtool.run(program.clone(), inputs)
    for name, array in expected.items():
        np.testing.assert_array_equal(found[name], array, strict=True)
        zeros = array == 0
        np.testing.assert_array_equal(np.signbit(found[name][zeros]), np.signbit(array[zeros]))


STEPS = [
    lambda a, b: a + b,
    lambda a, b: a - b,
    lambda a, b: a * b,
    lambda a, b: a / b,
    lambda a, b: pd.maximum(a, b),
    lambda a, b: -a,
    lambda a, b: a * 0.1,
    lambda a, b: a**2,
    lambda a, b: a**3,
    lambda a, b: pd.tanh(a),
    lambda a, b: pd.exp(a),
    lambda a, b: pd.square(a),
    lambda a, b: pd.scale(a, 0.3, bias=0.7, bias_after_scale=False),
    lambda a, b: pd.add_(a * 2, b),
    lambda a, b: pd.flip(a, axis=[0]),
    lambda a, b: pd.full_like(a, 2.0, dtype=a.dtype) * b,
]


@pytest.mark.parametrize("seed", range(12))
def test_random_chains_give_the_same_bits(seed, blocked):
    random = np.random.default_rng(seed)

    def function(x, y, row, column):
        values = [x, y]
        for _ in range(30):
            others = [*values, row, column] if seed % 2 else values
            a, b = (pool[random.integers(len(pool))] for pool in (values[-4:], others))
            values.append(STEPS[random.integers(len(STEPS))](a, b))
        return {f"y{i}": value for i, value in enumerate(values[::-4])}

    dtype, rows = (DType.float32, DType.float64)[seed % 3 == 0], (37, -1)[seed % 4 < 2]
    program = build(function, dtype, x=[rows, 3], y=[rows, 3], row=[3], column=[rows, 1])
    shapes = {"x": (37, 3), "y": (37, 3), "row": (3,), "column": (37, 1)}
    inputs = {n: draw(*s, dtype=dtype.numpy, seed=i) for i, (n, s) in enumerate(shapes.items())}
    assert_same_as_step_by_step(irtool.apply(program, "vjp{seed=ones}" * (seed > 5)), inputs)
    assert blocked


def chain(x, y):
    return pd.tanh(x * x + y) * x


def test_a_chain_in_a_loop_leaves_what_later_trips_read(blocked):
    program = build(lambda x, y: repeat(3, lambda z: [chain(y, z)], x)[0], x=[-1], y=[-1])
    assert_same_as_step_by_step(program, {"x": draw(50), "y": draw(50, seed=1)})
    assert len(blocked) == 3


def test_a_dying_operand_is_reused_unless_that_is_switched_off(blocked, monkeypatch):
    program = build(lambda x: chain(pd.cumsum(x, 0), x), x=[50])
    assert_same_as_step_by_step(program, {"x": np.arange(50.0)})
    monkeypatch.setenv("IRTOOL_NO_DONATION", "1")
    assert_same_as_step_by_step(program, {"x": np.arange(50.0)})
    assert blocked == [1, 0]


def test_an_operand_that_a_view_still_shows_is_not_reused(blocked):
    def function(x):
        total = pd.cumsum(x, 0)
        view = pd.reshape(total, [5, 10])
        return {"y": chain(total, x), "view": view}

    assert_same_as_step_by_step(build(function, x=[50]), {"x": np.arange(50.0)})
    assert blocked == [0]


def test_a_size_of_minus_one_may_still_broadcast():
    program = build(lambda x, y: {"a": x * x, "b": chain(x, y)}, x=[-1], y=[-1])
    assert_same_as_step_by_step(program, {"x": draw(1), "y": draw(50)})


def test_sizes_that_do_not_fit_are_blamed_on_their_op():
    with pytest.raises(IRError, match=r"5:\d+: error: pd_op.add"):
        program = build(lambda x, y: pd.tanh(pd.sin(x) + y) * x, x=[-1], y=[-1])
        irtool.run(program, {"x": draw(50), "y": draw(60)})


@pytest.mark.parametrize("size", [50, -1])
def test_the_limit_on_bytes_holds(size):
    program, inputs = build(chain, x=[size], y=[size]), {"x": draw(50), "y": draw(50)}
    irtool.run(program, inputs)
    with pytest.raises(IRError, match=r"pd_op\.multiply: the result .* takes 400 bytes"):
        irtool.run(program, inputs, limits=Limits(max_bytes=399))


def test_an_observer_sees_every_op_whole():
    seen = {}

    class Watcher:
        def enter(self, op, operands):
            pass

        def leave(self, op, results):
            seen[op.name] = results[0].copy()

    x = draw(50)
    run(build(chain, x=[50], y=[50]), {"x": x, "y": x}, observer=Watcher())
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(seen["pd_op.add"], x * x + x)


@pytest.mark.usefixtures("scratch_definitions")
def test_a_kernel_that_a_plugin_has_replaced_runs():
    kernel(pd.tanh)(lambda x: x * 0 + 1)
    x = np.arange(50.0)
    found = irtool.run(build(chain, x=[50], y=[50]), {"x": x, "y": x})
    np.testing.assert_array_equal(found["y"], x)


def assert_close_to_step_by_step(program, inputs):
    """Products may add their terms in another order."""
    found = irtool.run(program, inputs)
    np.testing.assert_equal(irtool.run(program, inputs), found)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "BLOCK_BYTES", 1 << 40)
        expected = irtool.run(program.clone(), inputs)
    for name, array in expected.items():
        np.testing.assert_allclose(found[name], array, rtol=1e-11, atol=1e-12, strict=True)


def finite(**shapes):
    random = np.random.default_rng(0)
    return {name: random.normal(size=shape) for name, shape in shapes.items()}


def network(x, w, b, v):
    return pd.mean((pd.tanh(pd.tanh(x @ w + b) @ w) @ v) ** 2)


@pytest.mark.parametrize("rows", [41, -1])
def test_a_forward_and_a_backward_pass_are_one_chain(rows, blocked):
    program = build(network, x=[rows, 2], w=[2, 2], b=[2], v=[2, 1])
    program = irtool.apply(program, "vjp{seed=ones wrt=w,b,v},decompose,canonicalize,cse,dce")
    inputs = finite(x=(41, 2), w=(2, 2), b=(2,), v=(2, 1))
    irtool.run(program, inputs)
    assert len(blocked) == 1
    assert_close_to_step_by_step(program, inputs)


ROW_STEPS = [
    lambda a, b, w: pd.tanh(a) * b,
    lambda a, b, w: a - b,
    lambda a, b, w: a @ w,
    lambda a, b, w: pd.matmul(a, w * 2, transpose_y=True),
    lambda a, b, w: a @ pd.tanh(pd.matmul(a, b, transpose_x=True)),
    lambda a, b, w: a + pd.sum(b, [0]),
    lambda a, b, w: a * pd.tanh(pd.sum(b, [0], keepdim=True)),
    lambda a, b, w: a / pd.cast(pd.numel(b), dtype=a.dtype),
    lambda a, b, w: a - pd.mean(b),
    lambda a, b, w: pd.add_(a * 2, b),
    lambda a, b, w: pd.assign(a),
    lambda a, b, w: pd.cumsum(a, 0) * 0.1,
    lambda a, b, w: repeat(2, lambda c: [pd.tanh(c @ w) * b], a)[0],
]


@pytest.mark.parametrize("seed", range(16))
def test_random_chains_with_products_and_sums_give_the_same(seed, blocked):
    random = np.random.default_rng(seed)

    def function(x, y, w):
        values = [x, y, pd.tanh(x @ w) * y]
        for _ in range(14):
            a, b = (pool[random.integers(len(pool))] for pool in (values[-3:], values))
            values.append(ROW_STEPS[random.integers(len(ROW_STEPS))](a, b, w))
        return {f"y{i}": value for i, value in enumerate(values[::-4])}

    rows = (37, -1)[seed % 2]
    program = build(function, x=[rows, 2], y=[rows, 2], w=[2, 2])
    pipeline = ("", "vjp{seed=ones}", "vjp{seed=ones},decompose,canonicalize,cse,dce")[seed % 3]
    inputs = finite(x=(37, 2), y=(37, 2), w=(2, 2))
    assert_close_to_step_by_step(irtool.apply(program, pipeline), inputs)
    assert blocked


def test_a_product_with_a_single_zero_keeps_a_nan(blocked):
    program = build(lambda x, w: (x @ w) * 2 + 1, x=[-1, 1], w=[1, 1])
    x = np.full((40, 1), np.nan)
    found = irtool.run(program, {"x": x, "w": [[0]]})
    assert np.isnan(found["y"]).all()
    assert blocked


def test_rows_that_do_not_fit_are_blamed_on_their_product():
    def function(x, y, w):
        return pd.matmul(pd.tanh(x @ w) * x, y, transpose_x=True)

    program = build(function, x=[-1, 2], y=[-1, 2], w=[2, 2])
    with pytest.raises(IRError, match=r"pd_op\.matmul: the inner sizes 40 and 50"):
        irtool.run(program, finite(x=(40, 2), y=(50, 2), w=(2, 2)))
