"""Layers that Paddle runs only on a GPU, against the plain formula in NumPy."""

import numpy as np
import pytest
from layer_checks import case_of, results_of
from numpy.testing import assert_allclose, assert_array_equal

import irtool
from irtool import DType, IRError
from irtool.ir import given, real, sample

EPSILON = 0.125


def standardized(x):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + EPSILON)


@pytest.mark.parametrize(
    ("name", "rows"), [("fast_rms_norm", (2, 3)), ("fused_rms_norm_ext", (6,))]
)
def test_rms_norms_have_the_dtype_of_their_scale(name, rows):
    x = given(np.linspace(-1, 3, 24).reshape(2, 3, 4), "float16")
    use = sample(x, given([1, 2, 3, 4], "float32"), epsilon=EPSILON)
    found = results_of(name, use)
    x = found["x"].astype("float32")
    expected = x / np.sqrt((x * x).mean(-1, keepdims=True) + EPSILON) * found["scale"]
    assert found["y"].dtype == expected.dtype
    assert_allclose(found["y"], expected, rtol=1e-6)
    (op,) = (op for op in case_of(name, use).program.walk() if op.name.endswith(name))
    assert (op.results[1].shape, op.results[1].dtype) == (rows, DType.float32)


def test_fast_ln():
    found = results_of("fast_ln", sample(real(2, 3, 4), real(4), real(4), epsilon=EPSILON))
    assert_allclose(found["y"], standardized(found["x"]) * found["scale"] + found["bias"])


@pytest.mark.parametrize(
    ("mode", "is_test", "factor"),
    [
        ("upscale_in_train", False, 4),
        ("downgrade_in_infer", False, 1),
        ("upscale_in_train", True, 1),
        ("downgrade_in_infer", True, 0.25),
    ],
)
def test_the_bias_is_dropped_too_and_the_residual_is_not(mode, is_test, factor):
    attributes = {"dropout_implementation": mode, "is_test": is_test, "ln_epsilon": EPSILON}
    use = sample(*[real(8, 16)] * 2, *[real(16)] * 3, dropout_rate=0.75, **attributes)
    program, inputs = case_of("fused_bias_dropout_residual_layer_norm", use)
    program.add_outputs({"mask": program.outputs["result y"].op.results[2]})
    found = inputs | irtool.run(program, inputs)
    assert found["mask"].all() if is_test else 0.1 < found["mask"].mean() < 0.4
    total = (found["x"] + found["bias"]) * found["mask"] * factor + found["residual"]
    assert_allclose(found["result y"], standardized(total) * found["ln_scale"] + found["ln_bias"])


@pytest.mark.parametrize("kept", [0, 3])
def test_partial_rope_turns_neighbours_and_stores_them_apart(kept):
    angles = np.arange(1.0, 9).reshape(1, 4, 1, 2)
    tables = (given(np.tile(wave(angles), 2)) for wave in (np.cos, np.sin))
    found = results_of("fused_partial_rope", sample(real(2, 3, 2, kept + 4), *tables))
    x = found["x"]
    turned = (x[..., kept::2] + 1j * x[..., kept + 1 :: 2]) * np.exp(1j * angles[:, :3])
    assert_allclose(found["out"], np.concatenate([x[..., :kept], turned.real, turned.imag], -1))


@pytest.mark.parametrize(("trans_x", "trans_y"), list(np.ndindex(2, 2)))
def test_the_gradient_op_of_a_fused_linear_layer(trans_x, trans_y):
    flags = {"trans_x": bool(trans_x), "trans_y": bool(trans_y)}
    use = sample(real(3, 3), real(3, 3), real(3), **flags)
    found = results_of("fused_gemm_epilogue_grad", use)
    x, y = ("ki" if trans_x else "ik"), ("jk" if trans_y else "kj")
    g = found["out_grad"]
    assert_allclose(found["x_grad"], np.einsum(f"ij,{y}->{x}", g, found["y"]))
    assert_allclose(found["y_grad"], np.einsum(f"ij,{x}->{y}", g, found["x"]))
    assert_allclose(found["bias_grad"], g.sum(0))


def test_parameter_gradients_accumulate_in_float32():
    x, dout = np.full((2, 1025, 3), 1, "float16"), np.full((2, 1025, 2), 1 + 2**-10, "float16")
    earlier = given(np.ones((3, 2), "float32")), given([2, 3], "float32")
    found = results_of("fused_linear_param_grad_add", sample(given(x), given(dout), *earlier))
    total = np.float32(2050 * (1 + 2**-10))
    assert_array_equal(found["dweight_out"], np.full((3, 2), total + 1, "float32"), strict=True)
    assert_array_equal(found["dbias_out"], np.float32([2, 3]) + total, strict=True)


def test_embedding_gradients_accumulate_over_repeated_ids():
    use = sample(given([[2, 0], [2, 2]]), real(4, 3), real(2, 2, 3))
    found = results_of("embedding_grad_add_to_", use)
    expected = found["main_grad_"].copy()
    np.add.at(expected, found["token_indices"], found["out_grad"])
    assert_allclose(found["main_grad_out"], expected)


@pytest.mark.parametrize("margins", [(1.0, 0.5, 0.0), (1.0, 0.0, 0.25), (1.5, 0.25, 0.125)])
def test_margin_cross_entropy_moves_only_the_labels_logit(margins):
    cosines = np.array([[0.5, -1.0, 1.0], [-0.25, 0.75, 0.0]])  # acos has no slope at the ends
    attributes = dict(zip(("margin1", "margin2", "margin3"), margins), scale=4.0)
    use = sample(given(cosines), given([0, 2]), **attributes)
    found, target = results_of("margin_cross_entropy", use), ([0, 1], [0, 2])
    cosines[target] = np.cos(margins[0] * np.arccos(cosines[target]) + margins[1]) - margins[2]
    shares = np.exp(4 * cosines) / np.exp(4 * cosines).sum(1, keepdims=True)
    assert_allclose(found["softmax"], shares)
    assert_allclose(found["loss"], -np.log(shares[target])[:, None])
    assert np.isfinite(results_of("margin_cross_entropy_grad", use)["logits_grad"]).all()


@pytest.mark.parametrize(("name", "sign"), [("max_with_index", 1), ("min_with_index", -1)])
def test_the_first_of_equal_extremes_gets_the_whole_gradient(name, sign):
    use = sample(given(sign * np.array([[1.0, 3, 3], [2, 0, 2]])), dim=-1)
    found, back = results_of(name, use), results_of(f"{name}_grad", use)
    assert_array_equal(found["values"], [3 * sign, 2 * sign])
    assert_array_equal(found["indices"], [1, 0])
    assert_array_equal(back["x_grad"], np.eye(3)[[1, 0]] * back["values_grad"][:, None])


@pytest.mark.parametrize("rank", [2, 3])
@pytest.mark.parametrize("channels_last", [False, True])
def test_a_depthwise_convolution_adds_its_bias_along_the_channels(rank, channels_last):
    space = "DHW"[-rank:]
    layout = f"N{space}C" if channels_last else f"NC{space}"
    operands = real(*[2] * (rank + 2)), real(2, 1, *[2] * rank), real(2)
    found = results_of(
        f"depthwise_conv{rank}d_bias", sample(*operands, groups=2, data_format=layout)
    )
    sums = np.einsum(f"{layout},Cx{space}->NC", found["input"], found["filter"])
    assert_allclose(found["out"].reshape(2, 2), sums + found["bias"])


@pytest.mark.parametrize("condition", [[[0, 1], [1, 0]], [[0, 0], [0, 0]]])
def test_restrict_nonzero_holds_its_operand_to_the_stated_count(condition):
    expected = np.argwhere(condition)
    use = sample(given(condition), total_true_num=len(expected))
    assert_array_equal(results_of("restrict_nonzero", use)["out"], expected, strict=True)
    with pytest.raises(IRError):
        results_of("restrict_nonzero", sample(given(condition), total_true_num=1))
