"""Kernels that take a faster way on operands larger than the samples, against the plain way."""

import numpy as np
import pytest
from programs import program_of
from scipy import special

from irtool import IRError, apply, pd, run
from irtool.dialects.pd_op.support import blocks, saturating


@pytest.fixture(autouse=True)
def several_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK", 1000)


@pytest.fixture
def own_tanh(monkeypatch):
    monkeypatch.setattr(saturating, "numpy_tanh_is_slow", lambda: True)


def drawn(*shape, dtype=np.float32):
    """With many ties, both zeros, both infinities, and NaN in some rows."""
    random = np.random.default_rng(0)
    x = random.integers(-20, 20, shape).astype(dtype)
    if x.dtype.kind == "f":
        rare = random.random(shape) < random.choice([0, 0.02, 0.9], (*shape[:-1], 1))
        x[rare] = random.choice([np.nan, np.nan, np.inf, -np.inf, -0.0], rare.sum())
    return x


def value(function, pipeline="dce", **arrays):
    return run(apply(program_of(function, **arrays), pipeline), arrays)["out"]


def assert_as_decomposed(function, **arrays):
    expected = value(function, "decompose{to=core}", **arrays)
    np.testing.assert_array_equal(value(function, **arrays), expected, strict=True)


@pytest.mark.parametrize(
    "dtype", [np.float32, np.float64, np.int8, np.bool_, np.complex64, np.complex128]
)
def test_where_keeps_every_bit(dtype):
    x, zero = drawn(64, 64, dtype=dtype), np.zeros((), dtype)
    mask = np.random.default_rng(1).random(x.shape) < 0.5
    for condition in (mask, mask & False):
        for a, b in ((x, x.T), (x, zero), (zero, x), (x[0], -zero if dtype is np.float32 else x)):
            found = value(pd.where, condition=condition, x=a, y=b)
            assert found.tobytes() == np.where(condition, a, b).tobytes()


@pytest.mark.parametrize("name", ["sum", "max", "min", "prod", "any", "all"])
@pytest.mark.parametrize("axes, keepdim", [([2], False), ([1, 2], True), ([1], False)])
def test_a_reduction_of_short_rows(name, axes, keepdim):
    x = np.sign(drawn(500, 2, 3))
    found = value(lambda x: getattr(pd, name)(x, axis=axes, keepdim=keepdim), x=x)
    np.testing.assert_array_equal(
        found, getattr(x, name)(tuple(axes), keepdims=keepdim), strict=True
    )


@pytest.mark.parametrize("axis", [0, 2])
def test_a_running_sum_of_wide_slices(axis):
    x = drawn(5, 300, 3, dtype=np.int64)
    found = value(lambda x: pd.cumsum(x, axis, exclusive=True, reverse=True), x=x)
    np.testing.assert_array_equal(found, x.sum(axis, keepdims=True) - x.cumsum(axis))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(3, 57, 100), (2, 9000), (17000,)])
def test_running_sums_of_rows_in_pairs_keep_every_bit(shape, dtype):
    x = drawn(*shape, dtype=dtype) / 7
    with np.errstate(invalid="ignore"):
        ahead, behind = x.cumsum(-1), x[..., :0:-1].cumsum(-1)[..., ::-1]
    np.testing.assert_array_equal(value(pd.cumsum, x=x), ahead, strict=True)
    found = value(lambda x: pd.cumsum(x, exclusive=True, reverse=True), x=x)
    np.testing.assert_array_equal(found, np.insert(behind, behind.shape[-1], 0, -1), strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize(
    "indices",
    [
        lambda x, axis: pd.topk.all(x, 7, axis=axis)[1],
        lambda x, axis: pd.topk.all(x, 20, axis=axis, largest=False)[1],
        lambda x, axis: pd.kthvalue.all(x, k=1, axis=axis)[1],
        lambda x, axis: pd.kthvalue.all(x, k=40, axis=axis, keepdim=True)[1],
        lambda x, axis: pd.cummax.all(x, axis=axis)[1],
    ],
)
def test_a_selection_breaks_ties_and_places_nan_as_a_stable_sort_does(indices, axis, dtype):
    assert_as_decomposed(lambda x: indices(x, axis), x=drawn(50, 60, dtype=dtype))


def test_kthvalue_refuses_a_k_beyond_a_size_of_minus_one():
    program = program_of(lambda x: pd.kthvalue(x, k=4), dynamic=True, x=np.ones(3))
    with pytest.raises(IRError, match="k is 4, but the axis has size 3"):
        run(program, {"x": np.ones(3)})


@pytest.mark.parametrize("right", [False, True])
@pytest.mark.parametrize(
    "sequence", [np.sort(drawn(50, 9)), np.sort(drawn(50, 9))[1], drawn(50, 8)]
)
def test_searchsorted_bisects_as_its_body_does(sequence, right):
    assert_as_decomposed(
        lambda x, y: pd.searchsorted(x, y, right=right), x=sequence, y=drawn(50, 60)
    )


@pytest.mark.parametrize(
    "window",
    [
        {"kernel_size": [2, 2], "strides": [2, 2], "paddings": [1, 1], "ceil_mode": True},
        {"kernel_size": [3, 2], "adaptive": True},
        {"kernel_size": [5, 5], "paddings": [2, 2]},
    ],
)
@pytest.mark.parametrize("result", [0, 1])
def test_the_first_maximum_of_a_window_wins(window, result):
    x = drawn(2, 3, 17, 19)
    x[np.isnan(x)] = -np.inf
    assert_as_decomposed(lambda x: pd.max_pool2d_with_index.all(x, **window)[result], x=x)


def test_psroi_pool_and_its_gradient_go_through_many_boxes_in_blocks():
    random = np.random.default_rng(0)
    arrays = {
        "x": random.normal(size=(1, 12, 20, 24)),
        "boxes": np.sort(random.uniform(-4, 28, (30, 2, 2)), 1).reshape(-1, 4),
    }
    bins = {"pooled_height": 2, "pooled_width": 3, "output_channels": 2}
    program = program_of(lambda x, boxes: pd.psroi_pool(x, boxes, None, **bins) ** 2, **arrays)
    program = apply(program, "vjp{wrt=x seed=ones}")
    expected = run(apply(program, "decompose"), arrays)
    for name, found in run(program, arrays).items():
        np.testing.assert_allclose(found, expected[name], 1e-10, 1e-14)


@pytest.mark.parametrize("places", [1, 50])
@pytest.mark.parametrize(
    "function, ufunc",
    [
        (lambda x, ids, rows: pd.index_add(x, ids, rows, axis=0), np.add),
        (lambda x, ids, rows: pd.scatter(x, ids, rows), None),
        (
            lambda x, ids, rows: pd.put_along_axis(
                x, pd.expand(pd.unsqueeze(ids, [1]), rows.shape), rows, axis=0, reduce="amax"
            ),
            np.maximum,
        ),
    ],
)
def test_whole_rows_are_merged_in_order(function, ufunc, places):
    random = np.random.default_rng(0)
    x, rows = random.normal(size=(50, 256)), random.normal(size=(200, 256))
    ids = random.integers(0, places, len(rows))
    expected = x.copy()
    for place, row in zip(ids, rows):
        expected[place] = ufunc(expected[place], row) if ufunc else row
    np.testing.assert_array_equal(value(function, x=x, ids=ids, rows=rows), expected)


@pytest.mark.parametrize(
    "function, reference",
    [
        (pd.erf, special.erf),
        (pd.elu, lambda x: np.where(x > 0, x, np.expm1(x))),
        (pd.logsigmoid, special.log_expit),
        (pd.mish, lambda x: x * np.tanh(np.logaddexp(x, 0))),
    ],
)
def test_a_fast_float32_function_is_within_a_few_roundings(function, reference):
    sizes = np.append(np.geomspace(1e-30, 80, 5000), np.linspace(0, 20, 20_000))
    x = np.append(sizes, -sizes).astype(np.float32)
    np.testing.assert_allclose(value(function, x=x), reference(x.astype(float)), 6e-7)


@pytest.mark.parametrize("function", [pd.hardswish, pd.logsigmoid, pd.softplus])
def test_complex_numbers_on_a_boundary_take_the_piece_that_the_body_does(function):
    x = np.array([3 - 0.5j, -3 + 0.5j, -50j, 50j, 20 + 7j])
    np.testing.assert_allclose(value(function, x=x), value(function, "decompose", x=x), 1e-12)


@pytest.mark.parametrize(
    "function, units",
    [(pd.tanh, 3), (pd.erf, 6), (pd.tanh_shrink, 8)],
    ids=["tanh", "erf", "shrink"],
)
def test_a_saturating_function_is_within_its_units_in_the_last_place(function, units, own_tanh):
    sizes = np.append(np.geomspace(1e-37, 1e37, 10_000), np.linspace(0, 10, 40_000))
    x = np.append(sizes, -sizes).astype(np.float32)
    expected = value(function, x=x.astype(float))
    error = abs(value(function, x=x) - expected) / np.spacing(abs(expected).astype(np.float32))
    assert error.max() <= units


@pytest.mark.parametrize("function", [pd.tanh, pd.erf])
def test_a_saturating_function_reaches_one_and_never_passes_it(function, own_tanh):
    ends = np.float32([np.inf, -np.inf, 1e30, -10, 0, -0.0, np.nan])
    found = value(function, x=np.append(ends, np.linspace(3, 10, 50_000, dtype=np.float32)))
    np.testing.assert_array_equal(found[:7], [1, -1, 1, -1, 0, 0, np.nan])
    assert np.signbit(found[5]) and found[7:].max() == 1


@pytest.mark.parametrize("size", [100, 20_000, 131_072 + 100])
def test_tanh_gives_the_same_bits_alone_in_a_chain_and_on_a_second_run(size, own_tanh):
    x = np.random.default_rng(0).standard_normal(size, np.float32)
    chain = program_of(lambda x: pd.tanh(x * 1) * 1, x=x)
    for _ in range(2):
        np.testing.assert_array_equal(run(chain, {"x": x})["out"], value(pd.tanh, x=x))


def test_float32_elu_reaches_its_limit():
    np.testing.assert_array_equal(value(pd.elu, x=np.float32([-np.inf, -1e30, -20])), -1)
