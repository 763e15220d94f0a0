"""The places where the runtime's kernels mean something else than Paddle's ops."""

import itertools

import numpy as np
import pytest
from onnx_checks import assert_agrees
from programs import program_of

import irtool
from irtool import DType, pd

pytestmark = pytest.mark.onnx

NAN, INF = np.nan, np.inf
SPECIAL = [NAN, INF, -INF, 0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.0, 1e-9, -1e-20, 20.0, -20.0, 1e30]


def agrees(function, *arrays, dynamic=False, gradient=False, **tolerances):
    inputs = dict(zip("abcd", map(np.asarray, arrays)))
    program = program_of(function, dynamic, **inputs)
    if gradient:  # with a seed that tells the places apart
        out = irtool.run(program, inputs)["out"]
        inputs["out@GRAD"] = np.arange(1, out.size + 1, dtype=out.dtype).reshape(out.shape)
        program = irtool.apply(program, "vjp")
    return assert_agrees(program, inputs, **tolerances)["out"]


def f32(values):
    return np.array(values, np.float32)


def drawn(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float64", 1e-13)])
@pytest.mark.parametrize(
    "name",
    "abs exp expm1 log log1p sqrt rsqrt sin tanh erf sigmoid relu relu6 floor round sign".split(),
)
def test_functions_keep_special_values_and_small_results(name, dtype, tolerance):
    agrees(getattr(pd, name), np.array(SPECIAL, dtype), tolerance=tolerance)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float64", 1e-13)])
@pytest.mark.parametrize(
    "name",
    "maximum minimum fmax divide remainder elementwise_pow atan2 copysign less_equal".split(),
)
def test_all_pairs_of_special_values(name, dtype, tolerance):
    x = np.array(SPECIAL, dtype)
    agrees(getattr(pd, name), x[:, None], x, tolerance=tolerance, floor=1e-44)


@pytest.mark.parametrize(
    "function",
    [
        *(pd.erf, pd.erfinv, pd.i0e, pd.i1e, pd.gammaln, pd.digamma),
        *(lambda x, n=n: pd.polygamma(x, n=n) for n in (1, 2, 5)),
    ],
)
def test_special_functions_have_the_digits_of_float64(function):
    near_one = 1 - np.logspace(-15, -1, 15)
    sweep = np.concatenate([np.linspace(-7.03, 30, 200), np.logspace(-30, 30, 61), near_one])
    floor = 1e-15 if function is pd.gammaln else 0  # SciPy's own error near the zero at 1
    agrees(function, np.append(sweep, SPECIAL), tolerance=1e-11, floor=floor)


@pytest.mark.parametrize("name", "abs exp log sin cos".split())
def test_complex_functions(name):
    parts = np.array([0.0, -0.0, 1e-9, -2.5, 3, 800, NAN])
    x = np.stack(np.broadcast_arrays(parts[:, None], parts), -1).view(complex)
    agrees(getattr(pd, name), x, tolerance=1e-13)
    agrees(pd.divide, x.reshape(-1, 1), x.ravel(), tolerance=1e-13)


@pytest.mark.parametrize("length", [1, 8, 7, 1000])
def test_fourier_transforms_of_any_length(length):
    x = drawn(2, length, 2).astype(float).view(complex)[..., 0]
    options = {"axes": [1], "normalization": "ortho", "forward": False}
    agrees(lambda x: pd.fft_c2c(x, **options), x, tolerance=0, floor=1e-11)


def test_elimination_pivots_and_reports_a_singular_matrix():
    x = np.array([[[0.0, 1, 2], [3, 0, 1], [-3, 5, 1]], [[1, 2, 3], [2, 4, 6], [0, 0, 1]]])
    for index in range(3):
        agrees(lambda x, i=index: pd.lu.all(x)[i], x, tolerance=1e-13)
    agrees(pd.inverse, x[0], gradient=True, tolerance=1e-12)
    for function, message in ((pd.inverse, "singular"), (pd.cholesky, "not positive definite")):
        with pytest.raises(irtool.IRError, match=message):
            irtool.run(program_of(function, x=x), {"x": x}, backend="onnxruntime")


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "int32", "int64"])
@pytest.mark.parametrize(
    "name", "add multiply divide floor_divide remainder elementwise_pow maximum bitwise_or".split()
)
def test_integers_are_exact_and_wrap_round(name, dtype):
    limits = np.iinfo(dtype)
    x = np.array([limits.min, limits.max, limits.max - 2, -7, -2, -1, 1, 2, 7, 39]).astype(dtype)
    agrees(getattr(pd, name), np.append(x, x[:1] * 0)[:, None], x[x != 0])


@pytest.mark.parametrize(
    "function", [pd.hardswish, pd.leaky_relu, pd.gelu, lambda x: pd.clip(x, -1.0, 2.0)]
)
def test_activations_of_special_values(function):
    agrees(function, f32(SPECIAL))


@pytest.mark.parametrize("gradient", [pd.relu_grad, pd.relu6_grad])
def test_a_dead_unit_stops_even_an_infinite_gradient(gradient):
    agrees(gradient, f32([0, 0, 1, NAN, 6]), f32([INF, NAN, INF, 1, 2]))


def test_integer_sums_are_exact():
    x = np.array([[2**60 + 1, 2, -5], [2**62, 2**62, 2**62 + 3]])
    agrees(lambda x: pd.sum(x, [1]), x)
    agrees(lambda x: pd.prod(x, [0]), x)
    agrees(lambda x: pd.sum(x, dtype=DType.int32), np.array([2**31 - 1, 5], np.int32))


def test_where_keeps_the_sign_of_zero():
    x = f32([-0.0, 0.0, -0.0, 0.0])
    for choose in (pd.where, lambda c, x, _: pd.where(c, x, 1.0)):
        agrees(lambda *v, f=choose: 1 / f(*v), [True, True, False, False], x, -x)


TIES = f32([[1, NAN, 3, 3, -0.0, 0.0, NAN], [2, 2, -INF, 2, INF, INF, -1], [NAN, 1, 1, 0, 0, 5, 5]])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: pd.max(x, [1]),
        lambda x: pd.min(x, [0]),
        lambda x: pd.argmax(x, 1),
        lambda x: pd.argmin(x, 1),
        lambda x: pd.argsort.all(x)[1],
        lambda x: pd.argsort.all(x, descending=True)[1],
        lambda x: pd.topk.all(x, 3)[1],
        lambda x: pd.topk.all(x, 1)[1],
        lambda x: pd.topk.all(x, 1, largest=False)[1],
        lambda x: pd.topk.all(x, 6, largest=False)[1],
        lambda x: pd.cumprod(x, dim=1, reverse=True),
        lambda x: pd.softmax(x),
        lambda x: pd.log_softmax(x, axis=0),
    ],
)
def test_ties_and_nans_in_reductions(function):
    agrees(function, TIES)


@pytest.mark.parametrize("reduce", ["assign", "add", "mul", "mean", "amax", "amin"])
@pytest.mark.parametrize("values", [f32([NAN, 3, 4, -5]), np.array([-9, 3, 4, -5])])
def test_repeated_and_negative_indices(reduce, values):
    agrees(
        lambda x, i, v: pd.put_along_axis(x, i, v, axis=0, reduce=reduce),
        values[::-1],
        [0, 0, -1, 3],
        values,
    )


def test_slices_are_pythons():
    program = program_of(
        lambda x, a, b, c: pd.strided_slice(x, a, b, c, axes=[0]),
        x=drawn(3),
        **dict.fromkeys("abc", np.array([1])),
    )
    bounds = [-(2**63), -5, -3, -1, 0, 2, 3, 2**31 - 1, 2**63 - 1]
    for a, b, c in itertools.product(bounds, bounds, [-2, -1, 1, 2]):
        assert_agrees(program, {"x": drawn(3), "a": [a], "b": [b], "c": [c]})


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (0, 0)])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: pd.sum(x, [-1]),
        lambda x: pd.max(x, [0]),
        lambda x: pd.mean(x, [1]),
        lambda x: pd.prod(x, [1]),
        lambda x: pd.cumprod(x, dim=1),
        lambda x: pd.softmax(x),
        lambda x: pd.matmul(x, x, transpose_x=True),
        lambda x: pd.concat([x, x], 1),
        lambda x: pd.pad(x, 1.0, paddings=[1, 0, 0, 2]),
        lambda x: pd.argsort(x),
        lambda x: pd.flatten(x, start_axis=0, stop_axis=1),
    ],
)
def test_empty_tensors(function, shape):
    agrees(function, drawn(*shape), dynamic=True, gradient=True)


def test_a_transposed_matrix_times_a_vector():
    agrees(lambda m, v: pd.transpose(m, perm=[1, 0]) @ v, drawn(3, 2), drawn(3))
    agrees(lambda m, v: v @ pd.transpose(m, perm=[1, 0]), drawn(3, 2), drawn(2))


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("kind", ["max", "avg"])
@pytest.mark.parametrize(
    "options",
    [
        {"strides": [2, 2], "paddings": [1, 1]},
        {"strides": [3, 2], "paddings": [1, 0], "ceil_mode": True, "exclusive": False},
        {"strides": [1, 2], "paddings": [3, 0, 0, 1]},
        {"strides": [2, 3], "padding_algorithm": "SAME"},
        {"adaptive": True},
    ],
)
def test_pooling_with_ties_nans_and_windows_of_padding(options, kind, dynamic):
    def pool(x):
        return pd.pool2d(x, [3, 2], pooling_type=kind, **options)

    x = np.round(drawn(1, 16, 5, 4))
    agrees(pool, x, dynamic=dynamic, gradient=True, floor=1e-6)
    x[0, 0, 1, 1], x[0, 1] = NAN, -INF
    agrees(pool, x, dynamic=dynamic, gradient=True, floor=1e-6)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    ("shape", "filter", "options"),
    [
        ((2, 4, 6, 5), (6, 2, 3, 2), {"groups": 2, "paddings": [4, 0], "dilations": [1, 2]}),
        ((2, 2, 6, 7), (2, 2, 3, 2), {"strides": [2, 3], "paddings": [0, 2, 1, 0]}),
        ((2, 2, 10, 12), (4, 1, 9, 9), {"strides": [1, 2], "groups": 2}),
        ((1, 1, 2, 2), (1, 1, 3, 3), {"strides": [2, 2]}),
    ],
)
def test_convolution_gradients(shape, filter, options, dynamic):
    def convolve(x, w):
        return pd.conv2d(x, w, **options)

    arrays = np.round(drawn(*shape) * 3), np.round(drawn(*filter) * 3)
    agrees(convolve, *arrays, dynamic=dynamic, gradient=True)


@pytest.mark.parametrize("activation", [pd.relu, pd.relu6])
def test_a_nan_survives_an_activation_that_is_fused_into_a_convolution(activation):
    x = drawn(1, 16, 4, 4)
    x[0, 0, 0, 0] = NAN
    program = program_of(lambda x, w: activation(pd.conv2d(x, w)), x=x, w=drawn(16, 16, 1, 1))
    program.weights["w"] = drawn(16, 16, 1, 1)
    assert_agrees(program, {"x": x}, floor=1e-5)


def test_fusions_keep_float64():
    x = drawn(3, 3).astype(float)
    agrees(lambda x: pd.relu6(pd.relu(pd.multiply(x, 0.1) @ x)), x, tolerance=1e-14)


def test_a_norm_of_a_sum_does_not_cancel():
    x = np.round(drawn(1, 2, 8) * 4) + 4096
    program = program_of(
        lambda x, y, w, b: pd.layer_norm(x + y, w, b, begin_norm_axis=2),
        x=x,
        y=x,
        w=x[0, 0],
        b=x[0, 0],
    )
    program.weights |= {"w": np.ones(8, np.float32), "b": np.zeros(8, np.float32)}
    assert_agrees(program, {"x": x, "y": x}, floor=1e-3)


@pytest.mark.parametrize("dtype", [DType.float16, DType.bfloat16])
def test_each_half_precision_result_is_rounded(dtype):
    x = f32([1, 3, 0.1]).astype(dtype.numpy)
    agrees(lambda x: (x + 4096) - 4096, x, tolerance=0)
    agrees(lambda x: pd.cast(pd.cast(x, dtype=dtype), dtype=x.dtype), f32([0.1]), tolerance=0)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, i: x / (i - 3), "pd_op.divide: an integer is divided by zero"),
        (
            lambda x, i: pd.gather(x, i, 0),
            "pd_op.gather: ONNX Runtime failed: .*out of data bounds",
        ),
        (lambda x, i: (irtool.op_named("assert").all(i < 0, [x]), x)[1], "the condition is false"),
    ],
)
def test_a_fault_in_the_data_fails_the_run_at_its_op(function, message):
    inputs = {"x": np.arange(3), "i": np.array([3])}
    with pytest.raises(irtool.IRError, match=message):
        irtool.run(program_of(function, **inputs), inputs, backend="onnxruntime")


def test_random_numbers_follow_the_seed():
    program = program_of(lambda: pd.stack([pd.uniform([500], 1.0, 3.0) for _ in range(2)]))
    first, again, other = (
        irtool.run(program, seed=seed, backend="onnxruntime")["out"] for seed in (1, 1, 2)
    )
    assert (first == again).all()
    assert (first != other).any()
    assert (first[0] != first[1]).any()
    assert 1 <= first.min() < 1.1 < 2.9 < first.max() < 3


def test_a_negative_threshold_of_suppression_keeps_the_best_box():
    def detect(boxes, scores):
        settings = {"score_threshold": 0.0, "nms_top_k": -1, "keep_top_k": -1}
        return pd.multiclass_nms3(boxes, scores, None, nms_threshold=-0.5, **settings)

    kept = agrees(detect, f32([[[0, 0, 1, 1], [5, 5, 6, 6]]]), f32([[[0, 0], [0.25, 0.75]]]))
    assert kept.tolist() == [[1, 0.75, 5, 5, 6, 6]]
