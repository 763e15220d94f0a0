"""Chains of elementwise ops give the same bits, errors and events in blocks as step by step."""

import numpy as np
import pytest
from programs import build, repeat

import irtool
from irtool import DType, IRError, Limits, pd
from irtool.ir import kernel
from irtool.ir.interpreter import chains
from irtool.ir.interpreter.run import run

SPECIAL = [0.0, -0.0, np.inf, -np.inf, np.nan, 1e-40]


@pytest.fixture(autouse=True)
def blocked(monkeypatch):
    """Tiny blocks. The list gains, for each chain that runs in them, its reused inputs' count."""
    monkeypatch.setattr(chains, "BLOCK_BYTES", 64)
    runs, compute = [], chains._Chain._compute

    def counting(self, layout, values):
        pairs = layout.outputs.items()
        runs.append(sum(donor is not None and values[v] is values[donor] for v, donor in pairs))
        compute(self, layout, values)

    monkeypatch.setattr(chains._Chain, "_compute", counting)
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
        patch.setattr(chains, "BLOCK_BYTES", 1 << 40)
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
