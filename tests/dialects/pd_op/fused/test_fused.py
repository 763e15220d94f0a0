"""The onednn_op and cinn_op dialects, and Paddle's fused ops."""

import numpy as np
import pytest
from functions import evaluate

import irtool
from irtool import Builder, DType, IRError, Program, TensorType, pd
from irtool.ir.ops.registry import registry
from irtool.ir.ops.tables import SAMPLES
from irtool.passes.checks.sampling import sample_program

pytestmark = pytest.mark.filterwarnings("ignore:.*the attribute .* is missing")

X = np.array([[1.0, -2.0, 3.0], [6.0, 5.0, -4.0]], np.float32)
DATA = '(%0) = "pd_op.data" () {dtype:float32,name:"x",shape:[2,3]} : () -> tensor<2x3xf32>'
TWINS = [
    name.removeprefix("onednn_op.")
    for name, home in registry.index.items()
    if home == "onednn.twins"
]


def one_op(name: str, attributes: str, result: str = "2x3", operands: int = 1) -> Program:
    values, types = (", ".join([word] * operands) for word in ("%0", "tensor<2x3xf32>"))
    op = f'(%1) = "{name}" ({values}) {{{attributes}}} : ({types}) -> tensor<{result}xf32>'
    return irtool.parse(f"{DATA}\n{op}")


def result_of(program: Program) -> np.ndarray:
    (result,) = irtool.run(program, {"x": X}).values()
    return result


@pytest.mark.parametrize("name", TWINS)
def test_a_twin_computes_what_its_plain_op_does(name):
    plain = registry[f"pd_op.{name}"]
    built = sample_program(plain, SAMPLES[plain.functional or plain][0])
    if built is None:
        pytest.skip("the sample does not suit an in-place op")
    twin = irtool.parse(str(built.program).replace(f'"pd_op.{name}"', f'"onednn_op.{name}"'))
    assert f"onednn_op.{name}" in [op.name for op in twin.walk()]
    np.testing.assert_equal(irtool.run(twin, built.inputs), irtool.run(built.program, built.inputs))


@pytest.mark.parametrize(
    ("name", "attribute", "value"),
    [
        ("onednn_op.add", "scale_x", "2"),
        ("onednn_op.add", "mkldnn_data_type", '"bfloat16"'),
        ("onednn_op.add", "fuse_activation", '"relu"'),
        ("onednn_op.fused_elementwise_add", "scale_out", "0.5"),
        ("pd_op.fused_elementwise_add", "fuse_activation", '"selu"'),
    ],
)
def test_an_attribute_that_is_not_implemented_is_printed_back_and_never_ignored(
    name, attribute, value
):
    program = one_op(name, f"{attribute}:{value}", operands=2)
    assert f"{attribute}:{value}" in str(program)
    with pytest.raises(IRError, match=f"cannot run {name}: .*'{attribute}'"):
        result_of(program)


def test_a_quantized_op_cannot_be_built():
    program = Program()
    x = program.add_input("x", TensorType([2, 2], DType.float32))
    with Builder(program.block), pytest.raises(IRError, match="'quant_scale' is 0"):
        pd.fused_bias_act(x, None, quant_scale=0.5)


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ('fuse_activation:"relu",fuse_alpha:0.5', np.where(X < 0, X, 2 * X)),
        ('fuse_activation:"relu6",fuse_alpha:0,fuse_beta:3', np.clip(2 * X, 0, 3)),
        ('fuse_activation:"abs",fused_output_scale:-2', -4 * np.abs(X)),
    ],
)
def test_a_post_op_reads_alpha_and_beta_and_is_then_scaled(attributes, expected):
    program = one_op("onednn_op.fused_elementwise_add", attributes, operands=2)
    np.testing.assert_array_equal(result_of(program), expected)


def test_fused_new_axes_are_positions_in_the_result():
    attributes = "axis:[1,0],fused_unsqueeze2_axes:[2,0]"
    program = one_op("onednn_op.fused_transpose", attributes, "1x3x1x2")
    np.testing.assert_array_equal(result_of(program), X.T[None, :, None])


@pytest.mark.parametrize(
    ("name", "attributes", "expected"),
    [
        ("reduce_max", "dim:[-1],keep_dim:true", X.max(-1, keepdims=True)),
        ("reduce_sum", "axis:[0],keepdim:false", X.sum(0)),
        ("broadcast", "broadcast_axes:[0,2],out_shape:[2,2,3]", np.stack([X, X], 1)),
        ("scale", "scale:2,bias:1,bias_after_scale:false", (X + 1) * 2),
        ("slice", "axes:[1],starts:[1],ends:[3]", X[:, 1:]),
        ("reverse", "axis:[1]", X[:, ::-1]),
    ],
)
def test_a_cinn_op_takes_its_operands_from_attributes(name, attributes, expected):
    program = one_op(f"cinn_op.{name}", attributes, "x".join(map(str, expected.shape)))
    np.testing.assert_array_equal(result_of(program), expected)


def test_fused_dropout_drops_independently_and_its_gradient_has_the_same_mask():
    program = Program()
    x = program.add_input("x", TensorType([20000], DType.float32))
    with Builder(program.block):
        y = pd.fused_dropout_add(x, x * 0, None, p=0.25, mode="upscale_in_train")
    program.add_outputs({"y": y})
    gradient = irtool.apply(program, "vjp{seed=ones}")
    first, second = (irtool.run(gradient, {"x": np.ones(20000)}, seed=seed) for seed in (0, 1))
    np.testing.assert_array_equal(first["x@GRAD"], first["y"])
    dropped = first["y"] == 0
    assert dropped.mean() == pytest.approx(0.25, abs=0.015)
    assert (dropped[1:] & dropped[:-1]).mean() == pytest.approx(0.25**2, abs=0.01)
    assert (dropped & (second["y"] == 0)).mean() == pytest.approx(0.25**2, abs=0.01)


def test_fused_dropout_with_a_seed_tensor_depends_on_the_seed_alone():
    def dropped(x):
        return pd.stack([pd.fused_dropout_add(x, x * 0, pd.seed(seed=n)) for n in (7, 7, 8)])

    first, again, other = evaluate(dropped, np.ones(64))
    assert (first == again).all() and (first != other).any()


def test_a_gated_activation_needs_two_equal_halves():
    with pytest.raises(IRError, match="2 equal parts"):
        evaluate(lambda x: pd.fused_bias_act(x, None, act_method="swiglu"), X)
