"""Ops where IEEE arithmetic has corners: signed zeros, huge and tiny numbers, empty axes."""

import itertools

import numpy as np
import pytest
from programs import build, program_of

from irtool import DType, IRError, apply, pd, run
from irtool.dialects.pd_op.support.formulas import detach, size
from irtool.dialects.pd_op.support.indices import counting
from irtool.ir import same_shape

nan, inf = np.nan, np.inf


def value(function, pipeline="dce", **arrays):
    return run(apply(program_of(function, **arrays), pipeline), arrays)["out"]


def slope(function, **arrays):
    return run(apply(program_of(function, **arrays), "vjp{seed=ones wrt=x}"), arrays)["x@GRAD"]


def f32(*numbers):
    return np.array(numbers, np.float32)


SPECIAL = [0.0, -0.0, 1e-45, 0.3, -7.0, 3e38, inf, nan]
X, Y = f32(*itertools.product(SPECIAL, SPECIAL)).T


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: x + 0.0,
        lambda x, y: x + -0.0,
        lambda x, y: x - 0.0,
        lambda x, y: x - -0.0,
        lambda x, y: (x + 0.0) * (x + -0.0),
        lambda x, y: pd.scale(x, 1.0),
        lambda x, y: pd.scale(pd.scale(x, 1.0, bias=-0.0), 1.0),
        lambda x, y: pd.scale(pd.scale(x, 2.0), 2.0, bias=-0.0),
        lambda x, y: -pd.scale(x, -1.0),
        lambda x, y: x * -1,
        lambda x, y: x + -y,
        lambda x, y: x - -y,
        lambda x, y: abs(x) + -y,
        lambda x, y: pd.scale(pd.scale(x, 100.0), 0.01),
        lambda x, y: pd.scale(pd.scale(x, 0.25), 4.0),
        lambda x, y: pd.scale(pd.scale(x, 3.3), 7.7),
        lambda x, y: pd.scale(pd.scale(x, 4.0), 7.7),
        lambda x, y: x + pd.assign_value(shape=[64], dtype=x.dtype, values=[-0.0, 0.0] * 32),
    ],
)
def test_clean_up_keeps_every_bit(function):
    expected, found = (value(function, passes, x=X, y=Y) for passes in ("dce", "canonicalize,cse"))
    numbers = ~np.isnan(expected)
    assert np.isnan(found[~numbers]).all()
    assert found[numbers].tobytes() == expected[numbers].tobytes()


def test_adding_zero_is_dropped_where_that_is_sound():
    program = program_of(lambda x: pd.scale(pd.exp(x) + 0.0, 1.0) - 0.0, x=X)
    assert len(list(apply(program, "canonicalize,dce").walk())) == 3


def test_a_sum_with_zero_is_never_a_negative_zero():
    assert not np.signbit(value(lambda x: pd.scale(x, 1.0), x=f32(-0.0))).any()
    assert not np.signbit(value(pd.matmul, x=f32([-0.0]), y=f32([1.0]))).any()


@pytest.mark.parametrize("scale", [1e-30, 1e30])
@pytest.mark.parametrize(
    "function",
    [
        pd.p_norm,
        lambda x: pd.p_norm(x, porder=3.0),
        lambda x: pd.p_norm(x, porder=-2.0),
        lambda x: pd.frobenius_norm(x, []),
        lambda x: pd.dist(x, x * 3),
        pd.std,
    ],
)
def test_a_norm_and_its_gradient_hold_at_every_scale(function, scale):
    x = f32(3, 4)
    np.testing.assert_allclose(value(function, x=x * scale), value(function, x=x) * scale, 1e-5)
    np.testing.assert_allclose(slope(function, x=x * scale), slope(function, x=x), 1e-5)


@pytest.mark.parametrize(
    "function, x, expected",
    [
        (pd.asinh, 1e30, 1e-30),
        (pd.acosh, 1e30, 1e-30),
        (lambda x: pd.atan(x) * 1e30, 1e25, 1e-20),
        (lambda x: pd.softsign(x) * 1e30, 1e25, 1e-20),
        (lambda x: pd.rsqrt(x) * 1e30, 1e34, -0.5e-21),
        (lambda x: pd.atan2(x, 1e30), 1e30, 0.5e-30),
        (lambda x: pd.atan2(x, 1e-30), 1e-30, 0.5e30),
        (lambda x: pd.gelu(x, approximate=True), 1e30, 1),
        (lambda x: pd.logit(x, eps=0.0), 1.5, nan),
        (lambda x: pd.logit(x, eps=0.125), 1.5, 0),
        (lambda x: pd.bce_loss(x, x * 0 + 1), 0, -1e12),
    ],
)
def test_a_slope_at_the_edge_of_a_range_or_a_domain(function, x, expected):
    np.testing.assert_allclose(slope(function, x=f32(x)), [expected], 1e-5)


@pytest.mark.parametrize(
    "function, x, expected",
    [
        (lambda x: x**-1, [0, 1, -1, 2], [0, 1, -1, 0]),
        (lambda x: 3**x, [39, -1], [3**39, 0]),
        (lambda x: pd.atan2(x, x), [1], [np.pi / 4]),
        (lambda x: pd.mean(x, []), [True, False, False], True),
        (lambda x: x / pd.logical_or(x, ~x), [True, False], [True, False]),
        (lambda x: pd.allclose(x, x + 1, 0.0, 1.0), [1], True),
        (lambda x: pd.scale(x, 200.0), np.int8([100, 3]), np.int8([32, 88])),
        (lambda x: x + pd.full(shape=[1], value=-1, dtype=x.dtype), np.uint8([0]), np.uint8([255])),
        (
            lambda x: pd.bilinear_interp(x, [1, 3]),
            np.uint8([[[[0, 9]]]]),
            np.uint8([[[[0, 4, 9]]]]),
        ),
        (lambda x: pd.arange(0.0, 2.1, 0.7, dtype=x.dtype), f32(0), f32(0, 0.7, 1.4)),
        (lambda x: pd.arange(0.5, 4.5, 1.5, dtype=x.dtype), [0], [0, 1, 2, 3]),
        (
            lambda x: pd.cast(pd.cast(x, dtype=DType.float8_e4m3fn), dtype=x.dtype),
            f32(500, -inf, nan),
            f32(448, -448, nan),
        ),
    ],
)
@pytest.mark.parametrize("pipeline", ["dce", "decompose{to=core}"])
def test_integers_booleans_and_narrow_floats_give_paddles_values(function, x, expected, pipeline):
    found = value(function, pipeline, x=np.array(x))
    np.testing.assert_array_equal(found, np.array(expected), strict=True)


def test_an_empty_batch_gives_the_scale_of_batch_norm_no_gradient():
    def normalized(x, batch):
        return pd.batch_norm(batch, detach(x), detach(x), x, None)

    np.testing.assert_array_equal(slope(normalized, x=np.ones(2), batch=np.ones((0, 2))), [0, 0])


@pytest.mark.parametrize(
    "function, expected",
    [
        (pd.softmax, np.zeros((2, 0))),
        (pd.log_softmax, np.zeros((2, 0))),
        (lambda x: pd.cross_entropy_with_softmax.all(x, x, soft_label=True)[1], [[0], [0]]),
        (lambda x: pd.p_norm(x, porder=inf), [0, 0]),
        (pd.p_norm, [0, 0]),
        (lambda x: pd.frobenius_norm(x, [1]), [0, 0]),
        (lambda x: pd.logsumexp(x, axis=[1]), [-inf, -inf]),
        (lambda x: pd.std(x, axis=[1]), [nan, nan]),
    ],
)
@pytest.mark.parametrize("dynamic", [False, True])
def test_an_empty_axis(function, expected, dynamic):
    x = np.zeros((2, 0))
    program = apply(program_of(function, dynamic, x=x), "vjp{seed=ones}")
    for pipeline in ("dce", "decompose{to=core}"):
        found = run(apply(program, pipeline), {"x": x})
        np.testing.assert_array_equal(found["out"], expected)
        assert found["x@GRAD"].shape == x.shape


def test_arange_keeps_a_symbolic_length():
    def numbered(x):
        numbers = counting(size(x, 0))
        assert same_shape(numbers, x)
        return numbers

    program_of(numbered, dynamic=True, x=np.ones(3))


MANY = 70_000  # more than float16 can count
HALVES, FIRST = np.ones(MANY, np.float16), np.zeros(MANY, np.int64)


@pytest.mark.parametrize(
    "function, share",
    [
        (lambda x, ids: pd.max(x), 1 / MANY),
        (lambda x, ids: pd.amin(x), 1 / MANY),
        (lambda x, ids: pd.median(x), 1 / MANY),
        (lambda x, ids: pd.segment_pool(x, ids, pooltype="MEAN"), 1 / MANY),
        (lambda x, ids: pd.segment_pool(x, ids, pooltype="MAX"), 1 / MANY),
        (lambda x, ids: pd.put_along_axis(detach(x), ids, x, axis=0, reduce="mean"), 1 / MANY),
        (lambda x, ids: pd.put_along_axis(detach(x), ids, x, axis=0, reduce="amax"), 1 / MANY),
        (lambda x, ids: pd.nll_loss(pd.unsqueeze(x, [1]), ids, None), -1 / MANY),
    ],
)
def test_a_half_precision_gradient_is_shared_among_many_elements(function, share):
    found = slope(lambda x, ids: function(x, ids) * 1000, x=HALVES, ids=FIRST)
    np.testing.assert_allclose(found, 1000 * share, 2e-3)


@pytest.mark.parametrize(
    "function, expected",
    [
        (lambda x, ids: pd.segment_pool(x, ids, pooltype="MEAN"), 1),
        (lambda x, ids: pd.nll_loss(pd.unsqueeze(x, [1]), ids, None), -1),
        (lambda x, ids: pd.label_smooth(x, None, epsilon=1.0), 1 / MANY),
    ],
)
def test_a_half_precision_mean_of_many_elements(function, expected):
    np.testing.assert_allclose(value(function, x=HALVES, ids=FIRST), expected, 5e-3)


@pytest.mark.parametrize("x", [np.int8([100] * 3), np.uint8([200] * 300), np.int16([30000] * 2)])
def test_the_mean_of_narrow_integers_does_not_wrap(x):
    np.testing.assert_array_equal(value(lambda x: pd.mean(x, []), x=x), x[0], strict=True)


@pytest.mark.parametrize("pipeline", ["dce", "decompose"])
def test_a_negative_label_does_not_count_from_the_end(pipeline):
    def loss(x, label):
        return pd.cross_entropy_with_softmax.all(x, label)[1]

    with pytest.raises(IRError, match="out of range"):
        value(loss, pipeline, x=np.ones((1, 3)), label=np.array([[-1]]))


@pytest.mark.parametrize("pipeline", ["dce", "decompose{to=core}"])
def test_an_integer_linspace_counts_its_second_half_from_the_end(pipeline):
    def spaced(stop):
        return pd.linspace(0, stop, 23, dtype=DType.int64)

    found = value(spaced, pipeline, stop=np.array(30))
    np.testing.assert_array_equal(found, np.arange(23) * 30 // 22)


@pytest.mark.parametrize(
    "windows",
    [
        lambda x: pd.tensor_unfold(x, axis=0, size=3, step=1),
        lambda x: pd.frame(x, frame_length=3, hop_length=1),
    ],
)
def test_a_run_in_which_no_window_fits_is_refused(windows):
    program = apply(build(windows, x=[-1]), "decompose")
    with pytest.raises(IRError, match="out of range"):
        run(program, {"x": np.ones(2)})
