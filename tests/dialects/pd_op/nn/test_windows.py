"""Convolution, pooling and resampling at their corners, by Paddle's conventions unless stated."""

import math

import numpy as np
import pytest
from programs import assert_close, build, run

from irtool import DType, IRError, pd

RANDOM = np.random.default_rng(0)
RAMP = np.arange(5.0)


def evaluate(function, pipeline="", **arrays):
    """With every size declared as -1."""
    shapes = {name: [-1] * array.ndim for name, array in arrays.items() if "@" not in name}
    return run(build(function, DType[arrays["x"].dtype.name], **shapes), pipeline, **arrays)


def row(*values):
    return np.array(values, float).reshape(1, 1, 1, -1)


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({"paddings": [0, 1]}, [0.5, 2, 3.5]),
        ({"paddings": [0, 1], "exclusive": False}, [1 / 3, 2, 7 / 3]),
        ({"paddings": [0, 0, 0, 2], "exclusive": False}, [1, 3, 4]),
        ({"strides": [1, 3], "ceil_mode": True}, [1, 3.5]),
        ({"adaptive": True}, [0.5, 2, 3.5]),
    ],
)
def test_what_an_average_counts(attributes, expected):
    attributes = {"strides": [1, 2], "pooling_type": "avg"} | attributes
    assert_close(
        evaluate(lambda x: pd.pool2d(x, [1, 3], **attributes), x=row(*RAMP))["y"], row(*expected)
    )


@pytest.mark.parametrize("fill", [1.0, -np.inf])
def test_the_first_of_equal_maxima_wins_in_both_modes(fill):
    x, steps = np.full((1, 1, 3, 3), fill), np.arange(9.0).reshape(1, 1, 3, 3)
    x[0, 0, 0, 2] = x[0, 0, 1, 1] = x[0, 0, 1, 2] = 5

    def pool(x):
        return pd.pool2d(x, [2, 2], paddings=[1, 0, 1, 0])

    assert evaluate(pool, "jvp", x=x, **{"x@TANGENT": steps})["y@TANGENT"].ravel().tolist() == [
        0,
        0,
        2,
        0,
        4,
        2,
        3,
        4,
        4,
    ]
    assert evaluate(pool, "vjp{seed=ones}", x=x)["x@GRAD"].ravel().tolist() == [
        3,
        0,
        2,
        1,
        3,
        0,
        0,
        0,
        0,
    ]


def test_a_window_of_padding_has_no_winner():
    def pool(x):
        out, mask = pd.max_pool2d_with_index.all(x, kernel_size=[1, 1], paddings=[0, 1])
        return {"y": out, "mask": mask}

    found = evaluate(pool, "vjp{seed=ones},jvp{of=y}", x=row(2, 3), **{"x@TANGENT": row(5, 7)})
    assert found["mask"].ravel().tolist() == [-1, 0, 1, -1]
    assert_close(found["x@GRAD"], row(1, 1))
    assert_close(found["y@TANGENT"], row(0, 5, 7, 0))


def test_a_nan_is_the_maximum_of_its_windows_alone():
    """Paddle's answer depends on where in the window the NaN is."""
    found = evaluate(lambda x: pd.pool2d(x, [1, 2]), "vjp{seed=ones}", x=row(1, np.nan, 3, 2))
    assert_close(found["y"], row(np.nan, np.nan, 3))
    assert_close(found["x@GRAD"], row(0, 2, 1, 0))


@pytest.mark.parametrize("strides", [[1, 1], [2, 3]])
@pytest.mark.parametrize("spoiled", [None, "x", "w", "y@GRAD"])
def test_depthwise_kernels_match_the_general_ones_even_in_where_infinity_goes(strides, spoiled):
    """The general ones get each channel twice."""
    attributes = {"strides": strides, "paddings": [1, 2, 3, 0], "groups": 40}
    arrays = {"x": RANDOM.uniform(1, 2, (2, 40, 13, 12)), "w": RANDOM.uniform(1, 2, (40, 1, 3, 2))}

    def depthwise(x, w):
        return pd.depthwise_conv2d(x, w, **attributes)

    arrays["y@GRAD"] = RANDOM.uniform(1, 2, evaluate(depthwise, **arrays)["y"].shape)
    if spoiled:
        arrays[spoiled][-1, -1, 0, -1] = np.inf
    found = evaluate(depthwise, "vjp", **arrays)
    wide = {name: np.kron(arrays[name], np.reshape([1, 1], (2, 1, 1))) for name in ("x", "w")}
    expected = evaluate(lambda x, w: pd.conv2d(x, w, **attributes), "vjp", **arrays | wide)
    assert_close(found["y"] * 2, expected["y"])
    for name in ("x@GRAD", "w@GRAD"):
        assert_close(found[name], expected[name][:, ::2])


@pytest.mark.parametrize(
    ("op", "attributes", "expected"),
    [
        (pd.nearest_interp, {"out_h": 1, "out_w": 7}, [0, 1, 1, 2, 3, 3, 4]),
        (pd.nearest_interp, {"scale": [1.0, 1.3], "align_corners": False}, [0, 0, 1, 2, 3, 3]),
        (
            pd.bilinear_interp,
            {"out_h": 1, "out_w": 1, "align_corners": False, "align_mode": 0},
            [0],
        ),
        (pd.bicubic_interp, {"out_h": 1, "out_w": 1, "align_corners": False}, [-0.09375]),
        (
            pd.bilinear_interp,
            {"out_h": 1, "out_w": 4},
            [0, 1.3333333730697632, 2.6666667461395264, 4],
        ),
    ],
)
def test_where_interpolation_reads(op, attributes, expected):
    assert_close(evaluate(lambda x: op(x, **attributes), x=row(*RAMP))["y"], row(*expected))


def test_an_element_without_weight_does_not_spoil_an_interpolation():
    """Paddle multiplies it by 0, which gives NaN."""
    found = evaluate(lambda x: pd.bilinear_interp(x, [1, 5]), x=row(1, np.inf, 3))
    assert_close(found["y"], row(1, np.inf, np.inf, np.inf, 3))


@pytest.mark.parametrize(
    ("padding_mode", "expected"),
    [("zeros", [0, 2, 0]), ("border", [1, 2, 5]), ("reflection", [3, 2, 4])],
)
def test_a_grid_beyond_the_image(padding_mode, expected):
    grid = np.array([[[[-2, 0], [-0.5, 0], [1.5, 0]]]])
    found = evaluate(
        lambda x, grid: pd.grid_sample(x, grid, padding_mode=padding_mode),
        x=row(*RAMP + 1),
        grid=grid,
    )
    assert_close(found["y"], row(*expected))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: pd.conv2d(x, x, groups=2), "groups"),
        (lambda x: pd.conv2d(x, x, strides=[0, 1]), "strides"),
        (lambda x: pd.conv2d_transpose(x, x, [1, 10]), "output_size 10 must be from 9 to 9"),
        (lambda x: pd.pool2d(x, [1, 9]), "does not fit"),
        (lambda x: pd.pool2d(x, [1, 1], pooling_type="lp"), "pooling_type"),
        (lambda x: pd.bilinear_interp(x, [2, 2], scale=[2.0, 2.0]), "both a size and a scale"),
        (lambda x: pd.bilinear_interp(x, [2, 2], interp_method="bicubic"), "interp_method"),
    ],
)
def test_what_is_refused(function, message):
    with pytest.raises(IRError, match=message):
        evaluate(function, x=row(*RAMP))


def test_float32_gelu_is_accurate_to_rounding():
    x = np.concatenate([np.linspace(-9, 9, 100_001), [-1e18, -1e4, 1e-30, 1e4, 1e18]]).astype(
        np.float32
    )
    exact = x.astype(np.float64)
    normal = np.array([math.erfc(-value / math.sqrt(2)) / 2 for value in exact])
    found = evaluate(pd.gelu, "vjp{seed=ones}", x=x)
    assert_close(found["y"], exact * normal, 2e-7)
    assert_close(
        found["x@GRAD"], normal + exact * np.exp(-exact * exact / 2) / math.sqrt(2 * math.pi), 2e-7
    )
