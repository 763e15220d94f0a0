"""irtool against live PaddlePaddle: the recorded values of the samples, saved models in both
directions, and the bridge.
"""

import sys

import numpy as np
import pytest
from paddle_values import assert_same_outputs, encoded, key_of, record, recorded
from programs import ROOT

import irtool
from irtool import IRError, pd
from irtool.dialects.paddle.versions import NEWEST, target_release
from irtool.ir import Builder, DType, TensorType
from irtool.ir.core.program import UPDATED
from irtool.ir.core.traits import SharedDtypes
from irtool.ir.ops.registry import registry
from irtool.ir.ops.tables import SAMPLES
from irtool.passes.checks.sampling import forward_definition
from irtool.tools.backends.paddle.bridge import prepare, run_jobs
from irtool.tools.cli import main
from irtool.tools.testing.op_suite import Case, assert_close, cases

pytestmark = pytest.mark.paddle

DATA = ROOT / "tests" / "data" / "saved"
F64 = DType.float64

# Paddle loads these, and so checks their signatures, but has no CPU kernel for them.
NO_KERNEL = {"rms_norm", "rms_norm_grad", "exponential__grad", "view_dtype", "view_dtype_grad"}
NO_KERNEL |= {"l1_norm", "l1_norm_", "l1_norm_grad"}  # in float64
NO_KERNEL |= {f"index_elementwise_{name}_double_grad" for name in ("put", "put_with_tensor")}
NO_KERNEL |= {
    f"{name}_double_grad"
    for name in """acos bmm concat conv2d_transpose depthwise_conv2d exp expand gather
    gather_nd index_add index_put index_select masked_select mean put_along_axis
    repeat_interleave repeat_interleave_with_tensor_index silu slice squeeze stack sum
    take_along_axis tile transpose unsqueeze where""".split()
}
NO_KERNEL |= {"top_p_sampling", "sync_batch_norm_", "fused_softmax_mask_upper_triangle_grad"} | {
    name + suffix
    for name in """flash_attn flash_attn_qkvpacked flash_attn_unpadded flashmask_attention
    fused_rotary_position_embedding memory_efficient_attention sync_batch_norm""".split()
    for suffix in ("", "_grad")
}
NO_KERNEL |= {
    name + suffix
    for name in """cal_aux_loss depthwise_conv2d_bias depthwise_conv3d_bias flash_attn_v3
    flash_attn_v3_varlen flash_attn_varlen_qkvpacked flashmask_attention_v2
    fused_dot_product_attention max_with_index min_with_index moe_combine moe_gate_dispatch
    weight_only_linear""".split()
    for suffix in ("", "_grad")
}
NO_KERNEL |= set(
    """batched_gemm embedding_grad_add_to embedding_grad_add_to_ int_bincount
    moe_permute moe_unpermute restrict_nonzero sync_calc_stream sync_calc_stream_ sync_comm_stream
    sync_comm_stream_ variable_length_memory_efficient_attention weight_dequantize""".split()
)

# Samples that are not recorded, since some would corrupt its memory: the ops, the samples'
# positions, and why. Where only a gradient differs, central differences side with irtool.
EXCEPTIONS = [
    (
        "dropout dropout_ dropout_grad gaussian randint uniform",
        (0, 1),
        "the random streams differ; see below",
    ),
    (
        "adam_ adamw_ momentum_ sgd_",
        (1,),
        "the CPU kernel ignores master_param for a float64 parameter",
    ),
    ("lrn lrn_grad log_loss log_loss_grad", (0,), "it has them in float32 only"),
    ("fused_softmax_mask_upper_triangle", (0,), "its CPU kernel only raises an error"),
    (
        "margin_cross_entropy margin_cross_entropy_grad",
        (0, 1),
        "its CPU kernel only raises an error",
    ),
    ("nop", (0,), "its result holds no data unless it is in place"),
    ("random random_", (0,), "the random streams differ"),
    ("spectral_norm_grad", (0,), "it is not the derivative of its own result"),
    ("yolo_loss_grad", (0,), "it computes no gradient for the true boxes"),
    ("momentum_", (0,), "the CPU kernel ignores rescale_grad"),
    (
        "batch_norm_grad",
        (2,),
        "is_test takes the statistics as fixed, even with trainable_statistics",
    ),
    ("batch_norm_double_grad", (1, 2), "it refuses is_test"),
    ("bilinear_interp", (2,), "an empty batch loses its shape"),
    ("cholesky_solve_grad", (0, 1), "it is wrong for the factor"),
    ("eigh_grad eigvalsh_grad", (1,), "it is wrong for a batch"),
    ("slogdet_v2_grad", (1,), "it ignores the cotangent of a complex sign"),
    ("lu lu_ lu_grad", (2,), "the CPU kernel always pivots"),
    ("lu_solve_grad", (1, 2), "it is wrong for the factors of a transposed matrix"),
    ("matmul_triple_grad", (2, 4, 5, 7), "it fails where matmul_double_grad does"),
    ("multiply_triple_grad", (3,), "it leaves an empty sum uninitialized"),
    ("multiply_triple_grad", (1, 2), "it is wrong for operands that broadcast"),
    ("triangular_solve_grad", (2,), "it is wrong with unitriangular and a lower triangle"),
    ("clip clip_", (2,), "a bound beyond the integer range overflows"),
    ("conv2d_grad_grad", (3,), "it divides by the size of an empty batch"),
    ("cross_entropy_with_softmax_grad", (3,), "it assumes that soft labels sum to 1"),
    ("einsum einsum_grad", (1, 3), "it crashes with no '->', or on three operands"),
    ("empty empty_like", (0, 1), "the contents are whatever the memory held"),
    ("group_norm_grad", (1,), "it is wrong with a bias and no scale"),
    ("index_put_grad", (0, 1), "an assignment that is overwritten still gets a gradient"),
    ("scatter_grad", (0,), "an assignment that is overwritten still gets a gradient"),
    ("scatter_grad", (1,), "it leaves the gradient of updates beyond the last index uninitialized"),
    ("layer_norm layer_norm_grad", (2,), "it refuses begin_norm_axis 0"),
    (
        "matmul_grad matmul_double_grad",
        (2, 4),
        "it fails on some transposed operands that broadcast",
    ),
    (
        "matmul_double_grad",
        (5, 7),
        "it fails on a transposed vector, and leaves an empty sum uninitialized",
    ),
    ("mish_grad", (1,), "it ignores the threshold in one factor"),
    ("p_norm p_norm_grad", (10,), "it is wrong on rank 0"),
    ("pad pad_grad pad_double_grad", (2,), "it crashes on rank 0"),
    ("pad_double_grad", (0, 1), "it pads with the value, and not with 0"),
    ("pad3d_double_grad", (0,), "it pads with the value, and not with 0"),
    ("pool2d pool2d_grad", (1,), "it ignores 'adaptive' in max pooling"),
    ("pool2d_double_grad", (0, 1, 2, 7), "it refuses max pooling"),
    ("prod_grad", (4,), "it divides by a zero"),
    ("put_along_axis_grad", (0, 1, 2, 3, 4, 5), "it does not wrap a negative index"),
    (
        "put_along_axis_grad",
        (8, 9, 10),
        "it is wrong for values larger than the indices, and divides by a zero",
    ),
    ("set_value_with_tensor_grad", (2,), "it is wrong with none_axes"),
    (
        """bernoulli binomial dirichlet exponential_ gaussian_inplace gaussian_inplace_
        gumbel_softmax gumbel_softmax_grad multinomial poisson randperm standard_gamma
        truncated_gaussian_random uniform_inplace uniform_inplace_""",
        (0, 1),
        "the random streams differ",
    ),
    ("rrelu rrelu_grad seed", (1,), "the random streams differ"),
    ("dropout dropout_ dropout_grad", (4,), "the random streams differ"),
    ("cummax_grad cummin_grad", (1,), "it fails on rank 0"),
    ("kthvalue_grad", (2,), "it gives 1 for rank 0"),
    ("renorm renorm_ renorm_grad", (1,), "it refuses a negative axis"),
    ("index_elementwise_put_with_tensor_grad", (1,), "the overwritten value gets the gradient"),
    ("set_value_window_grad", (0,), "it passes the whole gradient on"),
    ("dequantize_linear dequantize_linear_", (0, 1, 2, 3), "it runs quantize_linear's kernel"),
    ("quantize_linear", (0, 1, 3), "state that is not updated holds no data"),
    (
        """rmsprop_ fake_quantize_dequantize_moving_average_abs_max
        fake_quantize_dequantize_moving_average_abs_max_""",
        (1,),
        "state that is not updated holds no data",
    ),
    ("depend merged_momentum_", (0, 1), "it refuses results that are not the operands' variables"),
    ("merged_adam_", (0,), "its results hold no data"),
]
LEFT_OUT = {
    (name, index) for names, indices, _ in EXCEPTIONS for name in names.split() for index in indices
}
# An older Paddle fails on some samples of these, and on many that have an empty input.
MENDED_SINCE_3_0 = """bilinear_interp bilinear_interp_grad eig_grad equal_all gather_grad
    matmul_grad matrix_rank matrix_rank_atol_rtol matrix_rank_tol nextafter rint rint_ slogdet_v2
    tile trace trace_grad weight_quantize""".split()
# These need oneDNN, a GPU or CINN. test_paddle_inference.py runs those that a CPU can.
FUSED = ("cinn", "onednn.", "pd_op.fused.")
OPS = sorted(
    name.removeprefix("pd_op.")
    for name, op in registry.items()
    if SAMPLES[forward_definition(op)] and not registry.index.get(name, "").startswith(FUSED)
)


def compared_cases(name: str) -> list[Case]:
    found = cases(registry.get(name) or registry[f"pd_op.{name}"])
    compared = [case for index, case in enumerate(found) if (name, index) not in LEFT_OUT]
    if target_release() == NEWEST:
        return compared
    if name in MENDED_SINCE_3_0 or name in NO_KERNEL:
        return []
    return list(filter(has_no_empty_input, compared))


def has_no_empty_input(case: Case) -> bool:
    return all(array.size for array in case.inputs.values())


def in_one_process(programs: list[Case]) -> list:
    return run_jobs([prepare(*case) for case in programs], timeout=300)


def assert_agrees(found, case: Case) -> None:
    if isinstance(found, IRError):
        pytest.fail(f"{found}\n{case.program}")
    assert_same_outputs(case.outputs, found, case.program)


def build(function, **inputs) -> Case:
    program, arrays = irtool.Program(), {name: np.asarray(data) for name, data in inputs.items()}
    values = [
        program.add_input(name, TensorType(a.shape, DType[a.dtype.name]))
        for name, a in arrays.items()
    ]
    with Builder(program.block):
        result = function(*values)
    program.add_outputs({"y": result})
    return Case(program, arrays)


@pytest.fixture(scope="module")
def sample_results():
    pairs = [(name, case) for name in OPS for case in compared_cases(name)]
    results = {name: [] for name in OPS}
    for (name, case), found in zip(pairs, in_one_process([case for _, case in pairs])):
        results[name].append((found, case))
    return results


@pytest.mark.paddle_since(*NEWEST, reason="the record is that of the newest")
def test_the_recorded_values_cover_the_samples(sample_results, request):
    """With --update-goldens this records them. A case on which Paddle fails gets no record."""
    values = {}
    for name in registry.index:
        if SAMPLES[forward_definition(registry[name])]:
            values[name] = entries = dict.fromkeys(map(key_of, cases(registry[name])))
            short = name.removeprefix("pd_op.")
            for found, case in () if short in NO_KERNEL else sample_results.get(short, ()):
                if isinstance(found, IRError):
                    entries.pop(key_of(case), None)
                else:
                    entries[key_of(case)] = {key: encoded(array) for key, array in found.items()}
    if request.config.getoption("--update-goldens"):
        record(values)

    def compared(table):
        return {(name, key, bool(table[name][key])) for name in table for key in table[name]}

    assert compared(values) == compared(recorded()), "run `make values`"


def test_only_the_listed_dtypes_of_paddles_cpu_kernels_are_refused(paddle):
    kernels, refused = paddle.base.core._get_registered_phi_kernels("all"), {}
    for name in OPS:
        op = registry.get(f"pd_op.{name}")
        shared = op.trait(SharedDtypes) if op and op.origin is None else None
        groups = shared.groups.values() if shared else ()
        if floats := [allowed for allowed in groups if DType.float32 in allowed]:
            keys = [str(key).strip("()").split(", ") for key in kernels.get(name, ())]
            theirs = {dtype for place, _, dtype in keys if place == "CPU"}
            refused[name] = theirs - {dtype.name for allowed in floats for dtype in allowed}
    assert {name: dtypes for name, dtypes in refused.items() if dtypes} == {
        "check_numerics": {"complex64", "complex128", "float8_e4m3fn", "float8_e5m2"},
        "roi_align": {"int32"},
        "roi_pool": {"int32"},
    }


def test_the_tables_name_real_ops():
    assert NO_KERNEL | {name for name, _ in LEFT_OUT} <= set(OPS)


def test_gradient_programs_run_with_and_without_decomposition():
    x = np.linspace(-2, 2, 24).reshape(2, 3, 4)
    functions = [
        pd.relu,
        pd.gelu,
        pd.hardswish,
        pd.softmax,
        pd.log_softmax,
        pd.sign,
        lambda x: pd.max(x, [1]),
    ]
    functions += [
        lambda x: pd.maximum(x, 0.5) * pd.mean(x, [-1], keepdim=True),
        lambda x: pd.atan2(x, 2.0),
    ]
    pipelines = ["vjp{seed=ones}", "vjp{seed=ones},decompose", "vjp{seed=ones},vjp{seed=ones}"]
    programs = [
        Case(irtool.apply(build(f, x=x).program, p), {"x": x}) for f in functions for p in pipelines
    ]
    for found, case in zip(in_one_process(programs), programs):
        assert_agrees(found, case)


def test_uses_that_paddles_kernels_get_wrong_are_lowered():
    programs = []
    for name in ("addmm", "batch_norm", "grid_sample", "instance_norm", "layer_norm", "prelu"):
        program, inputs = next(cases(registry[f"pd_op.{name}"]))
        for wrt in sorted(inputs.keys() - {"mean", "variance"}):
            seeds = {f"{y}@GRAD": array**2 for y, array in irtool.run(program, inputs).items()}
            programs.append(Case(irtool.apply(program, f"vjp{{wrt={wrt}}}"), inputs | seeds))
    program, inputs = next(
        cases(registry["pd_op.concat_grad"])
    )  # its body splits along the axis -1
    programs.append(Case(irtool.apply(program, "decompose"), inputs))
    for found, case in zip(in_one_process(programs), programs):
        assert_agrees(found, case)


def test_constants_reach_paddle_with_every_digit():
    constants = [
        (2**63 - 1, DType.int64),
        (1 / 3, F64),
        (np.nan, F64),
        (0.1 + 2j, DType.complex128),
        (3, DType.bfloat16),
    ]
    programs = [
        build(lambda v=v, dtype=dtype: pd.full(shape=[1], value=v, dtype=dtype))
        for v, dtype in constants
    ]
    for found, (value, dtype) in zip(in_one_process(programs), constants):
        assert (
            found["y"].dtype == dtype.numpy
            and found["y"].tobytes() == np.array(value, dtype.numpy).tobytes()
        )


def test_a_failure_or_an_abort_is_a_short_error_and_spares_other_jobs():
    outside = build(lambda x, i: pd.index_select(x, i, axis=0), x=[1.0], i=[5])
    crash = list(cases(registry["pd_op.pad"]))[2]
    failed, aborted, fine = in_one_process([outside, crash, build(pd.exp, x=0.0)])
    assert str(failed).startswith("<program>: error: Paddle failed: ") and "\n" not in str(failed)
    assert "Paddle failed: its process ended" in str(aborted)
    assert fine["y"] == 1
    with pytest.raises(IRError, match=r"Paddle failed: .*device"):
        irtool.run(*build(pd.exp, x=0.0), backend="paddle", device="abacus")


def test_the_command_line_runs_a_saved_model_in_paddle(monkeypatch, capsys):
    words = [
        "run",
        str(DATA / "written.json"),
        "--backend=paddle",
        "--input",
        "x=[[4, 1]]",
        "--pass=vjp{seed=ones}",
    ]
    monkeypatch.setattr(sys, "argv", ["irtool", *words])
    assert main() == 0
    assert "w@GRAD: tensor<2xf64>\n[8. 2.]" in capsys.readouterr().out


@pytest.fixture
def paddle():
    """Paddle in this process, with a program and a scope of the test's own."""
    import paddle

    paddle.enable_static()
    static = paddle.static
    with (
        static.program_guard(static.Program(), static.Program()),
        static.scope_guard(static.Scope()),
    ):
        yield paddle
    paddle.disable_static()


def both_run(paddle, outputs, feed):
    """Paddle's values for some outputs of the program that the test has built, and irtool's."""
    for index, value in enumerate(outputs):
        paddle._pir_ops.fetch(value, f"y{index}", index)
    executor = paddle.static.Executor()
    executor.run(paddle.static.default_startup_program())
    ours = irtool.run(irtool.from_paddle(paddle.static.default_main_program()), feed)
    return executor.run(feed=dict(feed), fetch_list=outputs), list(ours.values())


@pytest.mark.parametrize(
    "name", ["version-1/jit", "version-4/jit", "version-4/static", "version-4/persistable_data"]
)
def test_paddle_loads_and_runs_a_model_that_was_written_back(paddle, tmp_path, name):
    program = irtool.load(DATA / f"{name}.json")
    shape = [abs(size) for size in program.inputs["x"].shape]
    feed = {"x": np.random.default_rng(0).normal(size=shape).astype(np.float32)}
    irtool.save(program, tmp_path / "out.json")
    executor = paddle.static.Executor()
    loaded, _, targets = paddle.static.load_inference_model(str(tmp_path / "out"), executor)
    expected = list(irtool.run(program, feed).values())
    for found, wanted in zip(executor.run(loaded, feed, targets), expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=1e-6, strict=True)


def test_a_model_that_paddle_saves_gives_paddle_its_gradients(paddle, tmp_path):
    layers = paddle.nn
    net = layers.Sequential(
        *(
            layers.Conv2D(1, 3, 2),
            layers.BatchNorm2D(3),
            layers.ReLU(),
            layers.Flatten(),
            layers.Linear(12, 4),
        ),
        *(layers.LayerNorm(4), layers.GELU()),
    )
    net.eval()
    x = paddle.static.data("x", [-1, 1, 3, 3])
    x.stop_gradient = False
    y, executor, feed = (
        net(x),
        paddle.static.Executor(),
        {"x": np.linspace(-1, 2, 18, dtype="f").reshape(2, 1, 3, 3)},
    )
    executor.run(paddle.static.default_startup_program())
    paddle.static.save_inference_model(str(tmp_path / "net"), [x], [y], executor)
    expected = executor.run(feed=dict(feed), fetch_list=[y, *paddle.static.gradients(y, x)])
    for index, pipeline in enumerate(["vjp{wrt=x seed=ones}", "vjp{wrt=x seed=ones},decompose"]):
        irtool.save(
            irtool.apply(irtool.load(tmp_path / "net.json"), pipeline),
            tmp_path / f"grad{index}.json",
        )
        with paddle.static.scope_guard(paddle.static.Scope()):
            loaded, _, targets = paddle.static.load_inference_model(
                str(tmp_path / f"grad{index}"), executor
            )
            for found, wanted in zip(
                executor.run(loaded, dict(feed), targets), expected, strict=True
            ):
                np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-5)


def test_a_program_crosses_the_bridge_and_back_unchanged(paddle):
    program = irtool.load(DATA / "version-4" / "static.json")
    back = irtool.from_paddle(irtool.to_paddle(program))
    assert str(back) == str(program)
    assert {name: (a.dtype, a.tobytes()) for name, a in back.weights.items()} == {
        name: (a.dtype, a.tobytes()) for name, a in program.weights.items()
    }
    program, feed = irtool.load(DATA / "written.json"), {"x": np.array([[4.0, 1]])}
    assert paddle.static.Executor().run(irtool.to_paddle(program), dict(feed)) == [
        irtool.run(program, feed)["y"]
    ]


def test_stacks_are_refused_and_not_dropped(paddle):
    x = paddle.static.data("x", [1], "float64")
    x.stop_gradient = False
    paddle.static.gradients(paddle.static.nn.while_loop(lambda v: v < 9, lambda v: [v * v], [x]), x)
    with pytest.raises(IRError, match="saved format has no stacks"):
        irtool.from_paddle(paddle.static.default_main_program())


def test_random_ops_have_paddles_shapes_and_statistics(paddle):
    shape, dropout = [200, 200], paddle.nn.functional.dropout
    outputs = [
        paddle.uniform(shape, min=-1, max=3),
        paddle.normal(2.0, 0.5, shape),
        paddle.randint(-2, 3, shape),
    ]
    outputs += [
        dropout(paddle.ones(shape), 0.25, mode=mode)
        for mode in ("upscale_in_train", "downscale_in_infer")
    ]
    for theirs, ours in zip(*both_run(paddle, outputs, {}), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        error = (
            6 * np.sqrt(2 / theirs.size) * theirs.std()
        )  # six standard errors of the difference of two means
        np.testing.assert_allclose(
            [ours.mean(), ours.std()], [theirs.mean(), theirs.std()], rtol=0, atol=error
        )
        if len(levels := np.unique(theirs)) < 10:
            np.testing.assert_allclose(np.unique(ours), levels, rtol=1e-6)


@pytest.mark.parametrize(
    ("optimizer", "options"),
    [
        ("SGD", {}),
        ("Momentum", {}),
        ("Momentum", {"use_nesterov": True, "weight_decay": 0.25}),
        ("Adam", {}),
        ("Adam", {"amsgrad": True, "beta2": 0.5}),
        ("AdamW", {"weight_decay": 0.25}),
    ],
)
def test_training_steps_leave_paddles_state(paddle, optimizer, options):
    feed = {"x": np.linspace(-1, 2, 12, dtype="f").reshape(4, 3)}
    loss = paddle.mean(paddle.nn.Linear(3, 2)(paddle.static.data("x", [4, 3])) ** 2)
    getattr(paddle.optimizer, optimizer)(learning_rate=0.125, **options).minimize(loss)
    paddle._pir_ops.fetch(loss, "loss", 0)
    executor, theirs = paddle.static.Executor(), paddle.static.default_main_program()
    executor.run(paddle.static.default_startup_program())
    step = irtool.apply(irtool.from_paddle(theirs), "functionalize")
    for _ in range(3):
        outputs = irtool.run(step, feed)
        step.weights |= {
            name: outputs[name + UPDATED] for name in step.weights if name + UPDATED in outputs
        }
        np.testing.assert_allclose(
            outputs["loss"], executor.run(feed=dict(feed), fetch_list=[loss])[0], rtol=1e-4
        )
    assert_close(step.weights, irtool.from_paddle(theirs).weights, 1e-5, step)


def test_writes_and_swiglu_match(paddle):
    x = paddle.static.data("x", [2, 4], "float64")
    target, counter, filled = x * 2, paddle.full([1], 3, "int64"), x + 1
    before = target + 1
    paddle.assign(paddle.exp(x), target)
    paddle.increment(counter, 2)
    paddle._pir_ops.fill_(filled, 0.5)
    swiglu = paddle.incubate.nn.functional.swiglu
    outputs = [before, target + 1, counter * 1, filled + x, swiglu(x), swiglu(x, target)]
    for theirs, ours in zip(
        *both_run(paddle, outputs, {"x": np.linspace(-1, 2, 8).reshape(2, 4)}), strict=True
    ):
        np.testing.assert_allclose(ours, theirs, rtol=1e-12, strict=True)


def test_a_loop_fills_a_tensor_array(paddle):
    arrays, x = paddle.tensor, paddle.static.data("x", [2], "float64")
    array = arrays.array_write(x, paddle.zeros([1], "int64"))

    def body(i, array):
        return [
            i + 1,
            arrays.array_write(paddle.sin(arrays.array_read(array, i)) + x, i + 1, array),
        ]

    _, array = paddle.static.nn.while_loop(
        lambda i, _: i < 3, body, [paddle.zeros([1], "int64"), array]
    )
    outputs = [
        arrays.manipulation.tensor_array_to_tensor(array, 0, use_stack=True)[0],
        arrays.array_length(array),
    ]
    feed = {"x": np.array([0.5, 2])}
    theirs, ours = both_run(paddle, outputs, feed)
    program = irtool.from_paddle(paddle.static.default_main_program())
    functional = irtool.run(irtool.apply(program, "functionalize"), feed, backend="paddle").values()
    for wanted, found, again in zip(theirs, ours, functional, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-12, strict=True)
        np.testing.assert_allclose(again, wanted, rtol=1e-12, strict=True)


def test_paddles_own_backward_pass_through_an_array_runs(paddle):
    """It declares a wrong shape for what it reads from the array of gradients."""
    arrays, x = paddle.tensor, paddle.static.data("x", [2, 3], "float64")
    x.stop_gradient = False
    zero = paddle.zeros([1], "int64")
    array = arrays.array_write(x * x, zero)
    arrays.array_write(paddle.sin(x), zero + 1, array)
    y = arrays.array_read(array, zero) * arrays.array_read(array, zero + 1)
    outputs = [y, array[1], *paddle.static.gradients(y, x)]
    feed = {"x": np.linspace(-1, 2, 6).reshape(2, 3)}
    with pytest.warns(irtool.IRWarning, match="array_read"):
        theirs, ours = both_run(paddle, outputs, feed)
        program = irtool.from_paddle(paddle.static.default_main_program())
        functional = irtool.run(
            irtool.parse(str(irtool.apply(program, "functionalize"))), feed
        ).values()
    for wanted, found, again in zip(theirs, ours, functional, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-12, strict=True)
        np.testing.assert_allclose(again, wanted, rtol=1e-12, strict=True)


def test_a_read_under_an_old_name_follows_every_write():
    def twice(x):
        y = x * x
        pd.add_(pd.sin_(pd.sin_(y)), x)
        return pd.abs(y)

    def filled(x):
        y = x * x
        pd.index_fill_(
            y,
            pd.full(shape=[1], value=1, dtype=DType.int64),
            pd.full(shape=[], value=7, dtype=F64),
            axis=1,
        )
        return pd.abs(y)

    x = np.linspace(-1, 2, 90_000).reshape(300, 300)
    programs = [build(function, x=x) for function in (twice, filled)] * 3
    for found, case in zip(in_one_process(programs), programs):
        assert_agrees(found, case)


def test_diff_tries_awkward_values_in_paddle(cli, tmp_path):
    for function, status in ((pd.log_softmax, 1), (pd.softmax, 0)):
        irtool.save(build(function, x=np.zeros((2, 8))).program, tmp_path / "program.ir")
        outcome = cli("diff", tmp_path / "program.ir", "--against", "paddle")
        assert (outcome.status, "the result of pd_op.log_softmax" in outcome.err) == (
            status,
            status == 1,
        )


def test_inputs_are_drawn_for_an_op_that_only_paddle_knows(cli, paddle, tmp_path):
    x = paddle.static.data("x", [-1, 1, 3, 3])
    y = paddle.nn.functional.unfold(x, 2)
    paddle.static.save_inference_model(str(tmp_path / "net"), [x], [y], paddle.static.Executor())
    assert (
        "tensor<3x4x4xf32>"
        in cli("run", tmp_path / "net.json", "--backend=paddle", "--random-inputs").out
    )


@pytest.mark.parametrize(
    "lines",
    [
        """%c = less_than(%x, 3)
%r = while(%c, %x) {
    ^%v
    yield(less_than(%v, 3), add(%v, 1))
}
%y = add(%r, cast(%c) {dtype:float32})""",
        """%s = cos(%x)
%d = share_data(%s) {stop_gradient:[true]}
%y = add(multiply(%s, exp(%x)), %d)""",
    ],
    ids=["a loop's condition", "a detached tensor"],
)
@pytest.mark.filterwarnings("ignore::irtool.IRWarning")
def test_paddle_does_not_overwrite_what_is_read_later(lines):
    text = '%x = data() {name:"x"} : tensor<1xf32>\n' + lines + '\nfetch(%y) {name:"y"}'
    program, inputs = irtool.parse(text), {"x": [0.5]}
    found = irtool.run(program, inputs, backend="paddle")["y"]
    np.testing.assert_allclose(found, irtool.run(program, inputs)["y"], 1e-6)
