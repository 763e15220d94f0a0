"""The pass `laplacian`, against closed forms, `hessian` and `taylor`."""

import numpy as np
import pytest
from programs import assert_close, build, op_names, repeat, run
from sweeps import thorough

import irtool
from irtool import Builder, DType, IRError, Program, TensorType, pd
from irtool.ir.core.opdef import current_builder
from irtool.ir.ops.registry import registry
from irtool.ir.ops.tables import SAMPLES
from irtool.tools.testing.cases import Case, differentiable_cases
from irtool.tools.testing.derivative_checks import assert_laplacian_agrees

RANDOM = np.random.default_rng(0)
X, W = RANDOM.uniform(0.2, 1, (4, 3)), RANDOM.normal(size=(3, 5))


def by_hessian(program, inputs, wrt="x"):
    """The sum of H[y, r, k, s, k] over the rows r and s, and the columns k."""
    found = run(program, f"hessian{{wrt={wrt}}}", **inputs)
    rows = found[f"y@HESSIAN@{wrt}"].reshape(*found["y"].shape, *inputs[wrt].shape * 2)
    return np.einsum("...rksk->...", rows)


def looping(x):
    def body(y):
        return irtool.branch(pd.sum(y) > 6, lambda: [pd.sin(y) * x], lambda: [pd.exp(y) / x])

    return repeat(3, body, x)[0]


def through_an_array(x):
    def body(i, y, array):
        return i + 1, pd.sin(y) * x, pd.array_write(array, pd.tanh(y), i)

    zero = pd.full(shape=[], value=0, dtype=DType.int64)
    initial = [zero, x * x, pd.create_array(dtype=x.dtype)]
    _, y, array = irtool.loop(lambda i, *_: i < 3, body, initial)
    read = current_builder().create(pd.array_read, [array, zero + 2], {}, types=[x.type])
    return pd.exp(read.result) * y


def in_place(x):
    y = x * x
    pd.tanh_(y)
    return pd.multiply_(y, x)


FUNCTIONS = {
    "network": lambda x: pd.silu(pd.tanh((x * 2 - 1) @ W) + 1) @ W.T,
    "one operand twice": lambda x: pd.atan2(x, x) + x / x + x**x + x * x,
    "broadcast": lambda x: pd.sum(x, [1], keepdim=True) ** x / pd.mean(x * x, [0]),
    "rows that mix": lambda x: pd.softmax(pd.matmul(x, x, transpose_y=True)),
    "vecs": lambda x: pd.prod(pd.concat([pd.sin(x), x], 1), [1]),
    "sizes from data": lambda x: pd.sum(pd.masked_select(x * x, x > 0.5) ** 2),
    "loop": looping,
    "array": through_an_array,
    "in place": in_place,
    "linear": lambda x: x @ W,
}


@pytest.mark.parametrize("shape", [[-1, 3], *thorough([4, 3], [-1, -1])])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_it_is_the_trace_of_the_hessian(name, shape):
    program = build(FUNCTIONS[name], x=shape)
    found = run(program, "laplacian", x=X)
    assert_close(found["y@LAPLACIAN"], by_hessian(program, {"x": X}), 1e-9)
    assert_close(found["y"], irtool.run(program, {"x": X})["y"])


def test_the_columns_of_all_sources_count():
    program = build(lambda x, t, s: pd.sin(x) * pd.exp(t * 2) * s**3, x=[-1, 3], t=[-1, 1], s=[])
    found = run(program, "laplacian", x=X, t=X[:, :1], s=2.0)
    assert_close(found["y@LAPLACIAN"], found["y"] * (-1 + 4 + 6 / 4))


def test_parameters_stay_fixed_unless_they_are_named():
    program = Program()
    with Builder(program.block):
        x = program.add_input("x", TensorType([-1, 3], DType.float64))
        y = pd.sin(x @ program.add_parameter("w", W))
    program.add_outputs({"y": y})
    for pipeline, factor in [("", (W * W).sum(0)), ("{wrt=w}", X.sum(1, keepdims=True) ** 2)]:
        found = irtool.run(irtool.apply(program, "laplacian" + pipeline), {"x": X})
        assert_close(found["y@LAPLACIAN"], -np.sin(X @ W) * factor)


@pytest.mark.parametrize("shape", [[4, 3], [-1, -1]])
def test_by_an_intermediate_value(shape):
    found = run(build(lambda x: pd.sin(pd.exp(x)) * x, x=shape), "laplacian{wrt=%1}", x=X)
    assert_close(found["y@LAPLACIAN"], -found["y"])


def test_it_applies_to_its_own_output_and_has_gradients():
    program = build(lambda x: pd.sin(x @ W), x=[-1, 3])
    pipeline = "laplacian,laplacian{of=y@LAPLACIAN},vjp{of=y@LAPLACIAN@LAPLACIAN seed=ones}"
    found, norms = run(program, pipeline, x=X), (W * W).sum(0)
    assert_close(found["y@LAPLACIAN@LAPLACIAN"], np.sin(X @ W) * norms**2, 1e-10)
    assert_close(found["x@GRAD"], (np.cos(X @ W) * norms**2) @ W.T, 1e-10)


def test_it_goes_through_the_stacks_of_a_backward_loop():
    program = build(lambda x: repeat(4, lambda y: [y * x], x)[0], x=[-1, 3])
    found = run(program, "vjp{seed=ones},laplacian{of=x@GRAD}", x=X)
    assert_close(found["x@GRAD@LAPLACIAN"], 60 * X**2)


def test_all_directions_see_one_draw():
    program = build(lambda x: pd.dropout(x**3, None, 0.5, mode="upscale_in_train"), x=[4, 3])
    found = run(program, "laplacian", x=X)
    assert_close(found["y@LAPLACIAN"], 6 * found["y"] / X**2)


def test_a_branch_that_is_not_selected_may_be_infinite():
    program = build(lambda x: pd.where(x > 0, pd.sqrt(x), x * x), x=[2])
    assert_close(run(program, "laplacian", x=np.array([0.0, 1.0]))["y@LAPLACIAN"], [2, -0.25])


@pytest.mark.parametrize("shape", [(0, 3), (2, 0)])
def test_no_points_or_no_columns(shape):
    program = build(lambda x: pd.exp(pd.sum(x, [1])), x=[-1, -1])
    found = run(program, "laplacian", x=np.zeros(shape))["y@LAPLACIAN"]
    np.testing.assert_array_equal(found, np.zeros(shape[0]), strict=True)


def test_a_linear_layer_is_applied_to_the_directions_once():
    def network(x):
        return pd.tanh(pd.tanh(pd.tanh(x @ W) @ W.T) @ W) @ W.T

    program = irtool.apply(build(network, x=[-1, 3]), "laplacian")
    shapes = [op.result.shape for op in program.walk() if op.name == "pd_op.matmul"]
    # The first is the same at all points, and the last is not needed.
    assert [shape for shape in shapes if len(shape) == 3] == [(3, 1, 5), (3, -1, 3), (3, -1, 5)]


def test_a_loop_carries_one_sum_for_all_directions():
    program = build(lambda x: repeat(3, lambda y: [pd.sin(y)], x)[0], x=[4, 3])
    derived = irtool.apply(program, "laplacian")
    (loop,) = (op for op in derived.block if op.regions)
    assert [y.shape for y in loop.results] == [(), (4, 3), (3, 4, 3), (4, 3)]
    assert "mean" not in op_names(derived)


def test_a_name_that_is_taken_is_refused():
    with pytest.raises(IRError, match="already an output named 'y@LAPLACIAN'"):
        irtool.apply(build(lambda x: x * x, x=[3]), "laplacian,laplacian{of=y}")


def test_complex_numbers():
    program = build(lambda x: pd.abs(pd.exp(x) * x), DType.complex128, x=[4, 3])
    assert_laplacian_agrees(Case(program, {"x": X * (1 + 2j)}))


@pytest.mark.thorough
@pytest.mark.parametrize("name", sorted(registry.index))
def test_every_op(name):
    definition = registry[name]
    is_sampled = definition.origin is None and definition in SAMPLES
    case = next(differentiable_cases(definition), None) if is_sampled else None
    if case is None:
        pytest.skip("it is generated, or has no sample with a derivative")
    assert_laplacian_agrees(case)
