"""Against live Paddle Inference: the formulas of fused ops, and `diff` and `reduce`."""

import re
import subprocess
import sys

import numpy as np
import pytest

import irtool
from irtool import Builder, DType, Program, TensorType, pd
from irtool.tools.backends.paddle.inference import Pipeline, Predictor

pytestmark = pytest.mark.paddle


@pytest.fixture(scope="module")
def predictor():
    with Predictor() as running:
        yield running


def build(function):
    """`function` gets two others, which make an input and a weight of a given shape."""
    program, inputs, random = Program(), {}, np.random.default_rng(0)

    def maker(arrays):
        def make(*shape):
            name = f"v{len(program.inputs)}"
            arrays[name] = random.normal(size=shape).astype(np.float32)
            return program.add_input(name, TensorType(shape, DType.float32))

        return make

    with Builder(program.block):
        y = function(maker(inputs), maker(program.weights))
    program.add_outputs({"y": y})
    return program, inputs


def channels(bias):
    return pd.reshape(bias, [1, *bias.shape, 1, 1])


def normalized(x, w):
    mean, variance, scale, bias = (w(x.shape[1]) for _ in range(4))
    return pd.batch_norm_(x, mean, pd.abs(variance), scale, bias, is_test=True)


def by_heads(x):
    return pd.transpose(pd.reshape(x, [0, 0, 2, 4]), perm=HEADS)


def joined_heads(x):
    return pd.reshape(pd.transpose(x, perm=HEADS), [0, 0, 8])


HEADS = [0, 2, 1, 3]
ACTIVATIONS = {
    **{
        name: getattr(pd, name)
        for name in "abs gelu hardsigmoid hardswish mish relu relu6 sigmoid swish tanh".split()
    },
    "gelu_tanh": lambda x: pd.gelu(x, approximate=True),
    "clip": lambda x: pd.clip(x, -0.5, 1.0),
}
# Paddle cannot load a saved onednn_op, so its passes have to make them.
ONEDNN = {
    **{
        f"fused_elementwise_mul {name}": lambda x, w, act=act: act(x(2, 8) * w(8))
        for name, act in ACTIVATIONS.items()
    },
    "fused_elementwise_sub": lambda x, w: pd.scale(pd.tanh(x(2, 3) - w(3)), 2.0),
    "fused_conv2d": lambda x, w: pd.relu6(
        pd.conv2d(x(1, 2, 3, 3), w(4, 1, 2, 2), groups=2) + channels(w(4)) + x(1, 4, 2, 2)
    ),
    "fused_conv3d": lambda x, w: pd.conv3d(x(1, 2, 3, 3, 3), w(3, 2, 2, 2, 2)) + w(1, 3, 1, 1, 1),
    "conv2d_transpose_bias": lambda x, w: normalized(
        pd.conv2d_transpose(x(1, 2, 3, 3), w(2, 3, 2, 2), [], strides=[2, 2]), w
    ),
    "fc": lambda x, w: pd.scale(pd.swish(x(2, 2, 3) @ w(3, 4) + w(4)), 3.0),
    "fused_matmul": lambda x, w: pd.tanh(pd.scale(x(2, 3) @ x(3, 4), 0.5) + x(2, 4)),
    "fused_matmul by heads": lambda x, w: joined_heads(x(2, 2, 3, 3) @ by_heads(x(2, 3, 8))),
    "fused_softplus": lambda x, w: pd.tanh(pd.softplus(x(2, 3))),
    "fused_transpose": lambda x, w: pd.unsqueeze(pd.transpose(x(2, 3), perm=[1, 0]), [1]),
}


@pytest.mark.parametrize("name", ONEDNN)
def test_a_formula_computes_what_onednn_does(predictor, name):
    program, inputs = build(ONEDNN[name])
    found = predictor.run(program, inputs, Pipeline(), keep=True)
    assert found.error is None
    assert f"onednn_op.{name.split()[0]}" in [op.name for op in found.optimized.walk()]
    expected = irtool.run(found.optimized, inputs)["y"]
    np.testing.assert_allclose(found.outputs["y"], expected, 1e-4, 1e-4)


KERNELS = {
    "plain_fc": lambda x, w: pd.fc(x(2, 2, 3), w(6, 4), w(4), activation_type="relu"),
    "padded_fc": lambda x, w: pd.fc(x(2, 128), w(132, 132), w(128), padding_weights=True),
    "legacy_matmul": lambda x, w: pd.legacy_matmul(x(3, 2), w(3, 4), transpose_x=True, alpha=0.5),
    "shuffle_channel": lambda x, w: pd.shuffle_channel(x(1, 6, 2, 2), group=2),
    "attention": lambda x, w: pd.self_dp_attention(x(2, 4, 3, 2, 16), alpha=0.25, head_number=2),
    "layer_norm": lambda x, w: pd.fused_bias_residual_layernorm(
        x(2, 16), w(16), x(2, 16), w(16), w(16), residual_alpha=0.5
    ),
    "residual_only": lambda x, w: pd.fused_bias_residual_layernorm(
        x(2, 16), w(16), x(2, 16), None, None, residual_alpha=0.5
    ),
    "rms_norm": lambda x, w: pd.fused_rms_norm_quant(x(2, 16), w(16), x(2, 16), w(16), w(16)),
}
NEED_AVX512 = ("attention", "layer_norm", "residual_only", "rms_norm")


@pytest.mark.parametrize("name", KERNELS)
def test_a_formula_computes_what_the_kernel_does(predictor, name):
    program, inputs = build(KERNELS[name])
    found = predictor.run(program, inputs, Pipeline(passes=()))
    if name in NEED_AVX512 and "Illegal instruction" in (found.error or ""):
        pytest.skip("the kernel needs AVX-512")
    assert found.error is None
    np.testing.assert_allclose(found.outputs["y"], irtool.run(program, inputs)["y"], 1e-4, 1e-4)


def attention(x, w):
    tokens = x(2, 3, 8)

    def heads():
        return by_heads(tokens @ w(8, 8) + w(8))

    query = pd.scale(heads(), 0.5)
    weights = pd.softmax(pd.matmul(query, heads(), transpose_y=True) + x(2, 2, 3, 3), axis=-1)
    return joined_heads(weights @ heads())


def embeddings(x, w):
    rows = [pd.embedding(pd.argmax(x(2, 3, 5), 2), w(5, 4)) for _ in range(2)]
    return pd.layer_norm(rows[0] + rows[1], w(4), w(4), begin_norm_axis=2)


def flattened(x, w):
    parts = [pd.transpose(x(2, 3, 2, 2), perm=[0, 2, 3, 1]) for _ in range(2)]
    return pd.concat([pd.flatten(part, start_axis=1, stop_axis=3) for part in parts], 1)


PASSES = {
    "multihead_matmul": ("multihead_matmul_fuse_pass", attention),
    "fused_embedding_eltwise_layernorm": ("embedding_eltwise_layernorm_fuse_pass", embeddings),
    "fusion_transpose_flatten_concat": ("transpose_flatten_concat_fuse_pass", flattened),
    "fused_fc_elementwise_layernorm": (
        "fc_elementwise_layernorm_fuse_pass",
        lambda x, w: pd.layer_norm(pd.fc(x(2, 3), w(3, 4), w(4)) + x(2, 4), w(4), w(4)),
    ),
}


@pytest.mark.parametrize("name", PASSES)
def test_a_formula_computes_what_its_pass_replaced(predictor, name):
    """These ops have no CPU kernel, but their passes run anywhere."""
    fusion, function = PASSES[name]
    program, inputs = build(function)
    fused = predictor.run(program, inputs, Pipeline(False, (fusion,)), keep=True).optimized
    assert f"pd_op.{name}" in [op.name for op in fused.walk()]
    expected = irtool.run(program, inputs)["y"]
    np.testing.assert_allclose(irtool.run(fused, inputs)["y"], expected, 1e-4, 1e-4)


AGAINST = ("--against", "paddle-inference")


@pytest.mark.paddle_since(3, 3, reason="the crash came with a slope of float64")
def test_a_crash_is_blamed_on_its_pass():
    program, _ = build(
        lambda x, w: pd.leaky_relu(pd.conv2d(x(1, 2, 2, 2), w(2, 2, 1, 1)), negative_slope=0.2)
    )
    report = irtool.diff(program, against="paddle-inference")
    assert report.verdict == "wrong"
    assert "conv_activation_onednn_fuse_pass makes Paddle Inference fail" in str(report)


def test_two_faults_in_one_model_are_told_apart():
    def model(x, w):
        along_width = pd.conv2d(x(1, 2, 2, 2), w(2, 2, 1, 1)) + w(2)
        return pd.softplus(along_width + 2, threshold=1.0)

    report = irtool.diff(build(model)[0], against="paddle-inference")
    blamed = {f.op: re.search(r"\w+_pass", f.message)[0] for f in report.faults}
    assert blamed == {
        "pd_op.add": "conv2d_bias_fuse_pass",
        "pd_op.softplus": "onednn_placement_pass",
    }, str(report)


def test_a_report_shows_the_fault_without_irtool(cli, tmp_path):
    def model(x, w):
        statistics = w(2), pd.exp(w(2)), w(2), w(2)
        image = pd.conv2d(pd.tanh(x(1, 2, 2, 2)), w(2, 2, 1, 1), data_format="NHWC")
        return pd.sin(pd.batch_norm_(image, *statistics, is_test=True, data_format="NHWC"))

    irtool.save(build(model)[0], tmp_path / "model.json")
    report = tmp_path / "report"
    words = ["--no-onednn", "--paddle-passes", "conv2d_bn_fuse_pass", "--report", report]
    status, out, err = cli("reduce", tmp_path / "model.json", *AGAINST, *words)
    assert (status, "conv2d_bn_fuse_pass is at fault" in err) == (0, True)
    assert "batch_norm" in out
    assert not re.search("tanh|sin", out)
    done = subprocess.run([sys.executable, report / "reproduce.py"], capture_output=True, text=True)
    assert float(re.search(r"changes by up to (\S+);", done.stdout)[1]) > 0.01
    assert "exists already" in cli("reduce", tmp_path / "model.json", *AGAINST, *words).err
