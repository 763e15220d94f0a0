"""Branches, loops, stacks and tensor arrays in ONNX Runtime, with their derivatives."""

import numpy as np
import pytest
from onnx_checks import assert_agrees
from programs import ROOT, build, integer, repeat

import irtool
from irtool import DType, TensorType, branch, pd
from irtool.ir.core.opdef import current_builder

pytestmark = pytest.mark.onnx

INPUTS = {"x": np.array([0.7, 1.1]), "w": np.array([0.9, 0.4])}
FIRST = "vjp{seed=ones}"
SECOND = f"{FIRST},vjp{{of=x@GRAD seed=ones suffix=@2}}"


def read(array, index):
    types = [TensorType([-1], DType.float64)]
    return current_builder().create(pd.array_read, [array, index], {}, types=types).result


def through_an_array(x, w):
    array = pd.create_array(dtype=DType.float64)
    pd.array_write_(array, x, integer(1))  # it leaves a gap

    def body(i):
        pd.array_write_(array, pd.sin(read(array, i)) * w, i + 1)
        return [i + 1]

    irtool.loop(lambda i: i < 4, body, [integer(1)])
    return read(array, integer(4)) * read(array, integer(2))


PROGRAMS = {
    "no trips": lambda x, w: repeat(0, lambda y: [y * w], x)[0],
    "then a product": lambda x, w: pd.cumprod(repeat(2, lambda y: [y * w], x)[0], dim=0),
    "swapped": lambda x, w: repeat(3, lambda a, b: [b, a], x * w, pd.sin(x))[1],
    "until large": lambda x, w: irtool.loop(lambda y: pd.sum(y) < 9, lambda y: [y * x + w], [x])[0],
    "nested": lambda x, w: repeat(2, lambda y: repeat(2, lambda z: [pd.sin(z * w) + y], y), x)[0],
    "branch in loop": lambda x, w: repeat(
        3, lambda y: branch(pd.sum(y) > 0, lambda: [pd.cos(y * w) - 1], lambda: [y * x * x]), x
    )[0],
    "loop in branch": lambda x, w: branch(
        pd.sum(w) > 0, lambda: repeat(2, lambda y: [pd.tanh(y * w)], x), lambda: [x]
    )[0],
    "array": through_an_array,
}


@pytest.mark.parametrize("pipeline", [FIRST, SECOND])
@pytest.mark.parametrize("name", PROGRAMS)
def test_derivatives_through_control_flow(name, pipeline, tmp_path):
    import onnx

    program = irtool.apply(build(PROGRAMS[name], x=[-1], w=[-1]), pipeline)
    assert_agrees(program, INPUTS, 1e-12)
    irtool.save(program, tmp_path / "model.onnx")
    onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)


def loop_by(k, y):
    return irtool.loop(lambda i, y: pd.sum(i) < 2, lambda i, y: [i + 1, pd.sin(y)], [k * 0, y])[1]


def branch_by(k, y):
    return branch(pd.sum(k) > 0, lambda: [pd.sin(y)], lambda: [y])[0]


@pytest.mark.parametrize("inner", [loop_by, branch_by])
@pytest.mark.parametrize("is_weight", [False, True])
def test_nested_conditions_that_are_known_before_the_run(inner, is_weight):
    def function(x, k):
        k = k if is_weight else pd.full(shape=[1], value=1, dtype=DType.float64)

        def taken():
            return [pd.sum(inner(k, pd.expand(x + x, [2, 2]))) * x]

        return branch(pd.sum(k) > 0, taken, lambda: [x])[0]

    program = irtool.apply(build(function, x=[-1], k=[1]), "vjp{seed=ones wrt=x}")
    program.weights["k"] = np.ones(1)
    assert_agrees(program, {"x": INPUTS["x"]}, 1e-12)


@pytest.mark.parametrize(
    ("name", "pipeline"), [("python_list", SECOND), ("while_gradients", ""), ("gradients", "")]
)
def test_programs_that_paddle_printed(name, pipeline):
    program = irtool.apply(irtool.load(ROOT / f"tests/data/paddle-3.3.1/{name}.ir"), pipeline)
    random = np.random.default_rng(0)
    inputs = {
        name: random.uniform(0.5, 1.5, [2 if n < 0 else n for n in x.shape]).astype(x.dtype.numpy)
        for name, x in program.inputs.items()
    }
    assert_agrees(program, inputs, floor=1e-6)


def test_reading_a_gap_in_an_array_fails():
    def gap(x):
        array = pd.array_write_(pd.create_array(dtype=x.dtype), x, integer(1))
        return read(array, integer(0))

    with pytest.raises(irtool.IRError, match="nothing was written"):
        irtool.run(build(gap, x=[2]), {"x": INPUTS["x"]}, backend="onnxruntime")


def growing(x, w):
    """Each trip leaves tensors of another size on the stack, and the first leaves an empty one."""
    start = pd.slice(x, [0], [pd.cast(pd.sum(x) * 0, dtype=DType.int64)], axes=[0])
    return repeat(20, lambda y: [pd.concat([pd.sin(y), x * w], 0)], start)[0]


def in_some_trips(x, w):
    def body(y):
        inner = lambda: repeat(2, lambda z: [pd.sin(z * w)], y)  # noqa: E731
        return branch(pd.sum(y) > 1, inner, lambda: [y * x + 0.5])

    return repeat(20, body, x)[0]


def long_loop(x, w):
    return repeat(28, lambda y: [pd.sin(y) * w + x], x)[0]


@pytest.mark.parametrize("pipeline", [FIRST, SECOND])
@pytest.mark.parametrize("function", [growing, in_some_trips, long_loop])
def test_stacks_whose_entries_are_joined_at_several_levels(function, pipeline, monkeypatch):
    monkeypatch.setattr("irtool.tools.backends.onnx.rules.stacks.FAN_IN", 3)
    assert_agrees(irtool.apply(build(function, x=[2], w=[2]), pipeline), INPUTS, 1e-9, 1e-12)


def deep(x, w):
    for _ in range(12):
        x = pd.sin(x * w)
    return x


@pytest.mark.parametrize("function, memory", [(deep, 160), (long_loop, 256), (in_some_trips, 600)])
def test_gradients_that_compute_forward_values_again(function, memory):
    program = irtool.apply(build(function, x=[2], w=[2]), f"vjp{{seed=ones memory={memory}}}")
    assert_agrees(program, INPUTS, 1e-9, 1e-12)


def test_the_runtime_does_not_merge_across_a_barrier(tmp_path):
    import onnx
    import onnxruntime

    program = build(lambda x: pd.sin(x) + pd.sin(irtool.barrier(x)), DType.float32, x=[2])
    irtool.save(program, tmp_path / "model.onnx")
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    onnxruntime.InferenceSession(tmp_path / "model.onnx", options)
    nodes = onnx.load(options.optimized_model_filepath).graph.node
    assert [node.op_type for node in nodes].count("Sin") == 2
