"""`decompose{to=...}`, the size of the core, and formulas at the edges of their domains."""

import itertools

import numpy as np
import pytest
from programs import program_of

import irtool
from irtool import IRError, IRWarning, apply, pd, run
from irtool.ir.core.traits import Elementwise
from irtool.ir.ops.registry import registry
from irtool.ir.ops.tables import FORMULAS
from irtool.passes.transforms.decompose import is_core
from irtool.tools.inspect import catalogue


def names(program):
    return {op.name.removeprefix("pd_op.") for op in program.walk()}


def test_the_core_has_at_most_100_ops():
    core = [name for name, op in registry.items() if name.startswith("pd_op.") and is_core(op)]
    assert len(core) <= 100, core


def test_the_catalogue_marks_the_core():
    kinds = [catalogue.kind(op) for op in (pd.exp, pd.relu, pd.exp_, pd.softmax)]
    assert kinds == ["primitive, core", "primitive", "primitive", "composite"]


def test_only_a_target_makes_decompose_use_formulas():
    program = program_of(lambda x: pd.relu_(pd.silu(x)), x=np.ones(2))
    assert {"sigmoid", "relu_"} <= names(apply(program, "decompose"))
    assert all(is_core(op.definition) for op in apply(program, "decompose{to=core}").walk())
    assert "silu" in names(apply(program, "decompose{to=core,silu}"))
    own = apply(program, "decompose{to=multiply,sigmoid,relu}")
    assert names(own) == {"data", "multiply", "sigmoid", "relu", "fetch"}


def test_what_cannot_reach_the_target_is_listed_with_its_place():
    program = program_of(lambda x: pd.exp(pd.tanh(pd.tanh(x))) + x, x=np.ones(2))
    with pytest.raises(IRError) as raised:
        apply(irtool.parse(str(program)), "decompose{to=add}")
    assert "further: pd_op.exp, pd_op.tanh" in str(raised.value)
    assert ":3:5: note: pd_op.tanh is left here (and 1 more)" in str(raised.value)


def test_an_unknown_op_is_not_in_the_core():
    text = str(program_of(pd.tanh, x=np.ones(2))).replace("pd_op.tanh", "pd_op.mystery")
    with pytest.raises(IRError, match="mystery is left here: irtool does not know it"):
        apply(irtool.parse(text), "decompose{to=core}")


@pytest.mark.parametrize(
    "options, reason",
    [
        ("only=tanh", "no body and no formula"),
        ("only=softmax", "no such op"),
        ("only=silu keep=silu", "keep= names it too"),
    ],
)
def test_an_only_that_can_do_nothing_says_so(options, reason):
    with pytest.warns(IRWarning, match=reason):
        apply(program_of(lambda x: pd.tanh(pd.silu(x)), x=np.ones(2)), f"decompose{{{options}}}")


def edge_values(dtype):
    if dtype == "bool":
        return np.array([False, True])
    if np.dtype(dtype).kind != "f":
        limits = np.iinfo(dtype)
        return np.array([limits.min, limits.max, 0, 1, 2, 7, -1, -3]).astype(dtype)
    limits = np.finfo(dtype)
    overflow = np.log(limits.max) + 0.5
    sizes = [0, limits.tiny, 1e-20, 0.1, 0.5, 1, 1.5, 2.5, 8, 1000, overflow, 1e20, limits.max]
    return np.array([*sizes, np.inf, *(-np.array(sizes)), -np.inf, np.nan], dtype)


# Formulas for special functions are held to their own accuracy, in their own tests.
FAMILIES = ("math.arithmetic", "math.functions", "math.logic", "nn.activations")
ELEMENTWISE = [
    op
    for name, op in registry.items()
    if op in FORMULAS
    and op.has(Elementwise)
    and tuple(op.operand_index) in (("x",), ("x", "y"))
    and registry.index.get(name, "").endswith(FAMILIES)
]
EITHER_ZERO = ("relu", "minimum", "fmax", "fmin")  # NumPy's choice between -0 and +0 varies


def assert_formula_agrees(function, signed_zeros=True, **arrays):
    program = program_of(function, **arrays)
    expected = run(program, arrays)["out"]
    found = run(apply(program, "decompose{to=core}"), arrays)["out"]
    assert found.dtype == expected.dtype
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(found, expected)
        return
    limits = np.finfo(expected.dtype)
    np.testing.assert_allclose(found, expected, rtol=8 * limits.eps, atol=limits.tiny / 2)
    if signed_zeros:
        zeros = (expected == 0) & (found == 0)
        np.testing.assert_array_equal(np.signbit(found[zeros]), np.signbit(expected[zeros]))


@pytest.mark.parametrize("op", ELEMENTWISE, ids=lambda op: op.name)
def test_an_elementwise_formula_agrees_with_its_kernel_at_the_edges(op):
    tried = 0
    for dtype in ("float32", "float64", "int64", "uint8", "bool"):
        values = edge_values(dtype)
        tuples = np.array(list(itertools.product(values, repeat=len(op.operands))), dtype)
        if op is pd.floor_divide and values.dtype.kind != "f":
            tuples = tuples[tuples[:, 1] != 0]
        arrays = dict(zip(op.operand_index, tuples.T))
        try:
            program_of(op, **arrays)
        except IRError:
            continue
        assert_formula_agrees(op, not op.name.endswith(EITHER_ZERO), **arrays)
        tried += 1
    assert tried


@pytest.mark.parametrize(
    "name", ["log2", "tan", "asin", "acos", "atan", "sinh", "asinh", "acosh", "atanh", "sign"]
)
def test_a_complex_formula_is_on_the_right_side_of_each_branch_cut(name):
    parts = [-2.0, -0.5, -0.0, 0.0, 0.5, 2.0]
    x = np.array([complex(*pair) for pair in itertools.product(parts, parts) if any(pair)])
    program = program_of(getattr(pd, name), x=x)
    found = run(apply(program, "decompose{to=core}"), {"x": x})["out"]
    np.testing.assert_allclose(found, run(program, {"x": x})["out"], atol=1e-14)


EDGES = edge_values("float64")
ROWS = np.array(list(itertools.product([np.nan, np.inf, -np.inf, 1.0, 800.0], repeat=3)))


@pytest.mark.parametrize(
    "function, x",
    [
        *((lambda x, y=y: x**y, EDGES) for y in (0, 0.5, -0.5, 2, 3, -1)),
        *((lambda x, d=d: pd.round(x, decimals=d), EDGES) for d in (1, -1)),
        (lambda x: pd.scale(x, -1.0), EDGES),
        (lambda x: pd.scale(x, -2.0, bias=-1.0), edge_values("uint8")),
        (lambda x: pd.clip(x, -1.0, 1.0), EDGES),
        (lambda x: pd.clip(x, -3e38, 1.5), edge_values("int32")),
        (lambda x: pd.isclose(x, pd.roll(x, [1]), 1.0, 0.0, equal_nan=True), EDGES),
        (lambda x: pd.argmax(x, 1), ROWS),
        (lambda x: pd.argmin(x, 1), ROWS),
        (lambda x: pd.argmin(x, 0), edge_values("int64")),
        (lambda x: pd.min(x, [1]), ROWS),
        (lambda x: pd.min(x, [0]), edge_values("uint8")),
        (lambda x: pd.logsumexp(x, axis=[1]), ROWS),
        (lambda x: pd.logsumexp(x, axis=[1]), np.ones((2, 0))),
        (lambda x: pd.prod(x, [1]), ROWS),
        (pd.tril, ROWS),
        (lambda x: pd.max_pool2d_with_index.all(x, kernel_size=[1, 2])[1], ROWS[None, None]),
        (lambda x: pd.bilinear_interp(x, [125, 5]), ROWS[None, None]),
    ],
)
def test_a_formula_agrees_with_its_kernel_on_special_values(function, x):
    assert_formula_agrees(function, x=x)


@pytest.mark.parametrize(
    "function",
    [pd.relu, pd.sigmoid, pd.asinh, pd.sinh, lambda x: pd.clip(x, 0.0, 1.0), pd.min],
)
def test_a_formula_has_the_derivative_of_its_op_at_kinks_and_seams(function):
    x = np.array([-1.0, 0.0, 1.0, -1.0, 700.0])
    program = program_of(function, x=x)
    expected = run(apply(program, "vjp{seed=ones}"), {"x": x})["x@GRAD"]
    found = run(apply(program, "decompose{to=core},vjp{seed=ones}"), {"x": x})["x@GRAD"]
    np.testing.assert_allclose(found, expected, rtol=1e-12, atol=1e-300)


@pytest.mark.parametrize(
    "function, index",
    [
        (pd.gather_nd, [[0, 3]]),
        (pd.index_sample, [[-1], [0]]),
        (lambda x, i: pd.embedding(i, x), [-1]),
        (lambda x, i: pd.one_hot(i, 3), [3]),
        (lambda x, i: pd.repeat_interleave_with_tensor_index(x, i, axis=0), [3, -1]),
    ],
)
def test_a_formula_still_refuses_an_index_that_is_out_of_range(function, index):
    arrays = {"x": np.ones((2, 3)), "i": np.array(index)}
    lowered = apply(program_of(function, **arrays), "decompose{to=core}")
    with pytest.raises(IRError, match="out of range"):
        run(lowered, arrays)


def test_the_number_of_coordinates_may_be_unknown():
    arrays = {"x": np.arange(12.0).reshape(2, 3, 2), "i": np.array([[1, -1], [0, 1], [1, 2]])}
    program = apply(program_of(pd.gather_nd, dynamic=True, **arrays), "vjp{seed=ones}")
    np.testing.assert_equal(run(apply(program, "decompose{to=core}"), arrays), run(program, arrays))


@pytest.mark.parametrize("shape", [(0, 3), (1, 3), (1, 1), (0, 1)])
def test_unknown_sizes_may_turn_out_to_be_one_or_zero(shape):
    arrays = {"x": np.ones((0, 3)), "target": np.ones(shape)}
    program = program_of(pd.reduce_as, dynamic=True, **arrays)
    found = run(apply(program, "decompose{to=core}"), arrays)["out"]
    np.testing.assert_array_equal(found, np.zeros(shape), strict=True)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, n: pd.unsqueeze(x, n),
        lambda x, n: pd.argmax(x, n),
        lambda x, n: pd.concat(pd.split(x, [1, -1], n), n),
        lambda x, n: pd.topk(x, n),
        lambda x, n: pd.tile(x, n),
        lambda x, n: pd.roll(x, n, axis=[1]),
        lambda x, n: pd.eye(n, -1),
    ],
)
def test_a_formula_takes_an_axis_or_a_count_that_only_the_run_tells(function):
    assert_formula_agrees(function, x=np.array([[3.0, 1, 2], [0, 5, 4]]), n=np.array([1]))
