"""fold-weights, extract and split; and the examples that use them, on real networks."""

import runpy

import numpy as np
import pytest
from programs import ROOT, assert_close, build, op_names, repeat

import irtool
from irtool import pd

X = np.random.default_rng(0).normal(size=(3, 5, 8)).astype("float32")


def _with_weights(function):
    program = build(function, x=[2], w=[2])
    program.weights["w"] = np.array([2.0, 3.0])
    return program


def test_what_depends_only_on_weights_becomes_a_parameter():
    program = _with_weights(lambda x, w: pd.concat([x, pd.exp(w) + 1]) * pd.sum(w))
    folded = irtool.apply(program, "fold-weights")
    assert sorted(folded.weights) == ["w.folded", "w.folded2"] and "exp" not in op_names(folded)
    assert_close(*(irtool.run(p, {"x": [1, 2]})["y"] for p in (folded, program)))


def test_folding_needs_no_input_that_an_effect_reads():
    program = _with_weights(
        lambda x, w: pd.add_(x, pd.exp(w) * pd.cast(pd.numel(x), dtype=x.dtype))
    )
    assert_close(irtool.apply(program, "fold-weights").weights["w.folded"], 2 * np.exp([2, 3]))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: pd.exp(w) + pd.add_(w, x),
        lambda x, w: pd.add_(pd.exp(w), x),
        lambda x, w: pd.expand(w, [100, 2]) * x,
        lambda x, w: pd.dropout(w) * x,
    ],
    ids=["an overwritten weight", "an overwritten result", "a broadcast", "a random op"],
)
def test_some_things_are_not_folded(function):
    assert list(irtool.apply(_with_weights(function), "fold-weights").weights) == ["w"]


def test_extracted_ops_take_their_constants_and_weights_along():
    program = _with_weights(lambda x, w: pd.tanh(pd.sin(x) * w + 1))
    part = irtool.extract(
        program, [op for op in program.block if op.definition in (pd.multiply, pd.add)]
    )
    assert (list(part.inputs), list(part.outputs)) == (["%2", "w"], ["%5"])
    assert_close(irtool.run(part, {"%2": [1, 1]})["%5"], [3, 4])


def _tangled(x):
    a, b = pd.split_with_num(pd.sin(x), 0, num=2)
    joined = pd.concat([pd.exp(a), pd.cos(b)])
    (looped,) = repeat(2, lambda y: [pd.tanh(y) + x], pd.exp(x))
    return {"y": pd.sin_(joined + looped), "same": x, "again": joined, "joined": joined}


def test_the_parts_of_a_split_hold_one_kind_of_op_and_compute_the_program():
    program, values = build(_tangled, x=[2]), {"x": np.array([1.0, 2.0])}
    parts = irtool.split(program, lambda op: op.definition not in (pd.exp, pd.tanh))
    assert [supported for _, supported in parts] == [True, False, True]
    for part, supported in parts:
        assert supported == {"exp", "tanh"}.isdisjoint(op_names(part))
        values |= irtool.run(irtool.parse(str(part)), {name: values[name] for name in part.inputs})
    for name, array in irtool.run(program, {"x": values["x"]}).items():
        assert_close(values[name], array)


def _example(name, pipeline, program):
    source = ROOT / "examples" / f"{name}.py"
    assert len(source.read_text().splitlines()) < 30
    runpy.run_path(source)
    return irtool.apply(program, pipeline)


@pytest.mark.usefixtures("scratch_definitions")
@pytest.mark.parametrize(
    ("name", "pipeline", "counts", "tolerance"),
    [
        ("fuse_attention", "fuse-attention", {"my.attention": 2, "softmax": 0}, 1e-5),
        ("join_qkv", "join-qkv,fold-weights", {"matmul": 12, "concat": 0}, 1e-5),
        ("mixed_precision", "mixed-precision,fold-weights", {"cast": 36}, 2e-2),
    ],
)
def test_the_examples_rewrite_an_encoder(name, pipeline, counts, tolerance):
    encoder = irtool.load(ROOT / "examples" / "encoder")
    result = _example(name, pipeline, encoder)
    assert {op: op_names(result).count(op) for op in counts} == counts
    assert_close(*(list(irtool.run(p, {"x": X}).values()) for p in (result, encoder)), tolerance)


@pytest.mark.usefixtures("scratch_definitions")
def test_batch_norm_is_folded_into_the_weights_of_a_resnet():
    resnet, random = irtool.load(ROOT / "examples" / "resnet18.ir"), np.random.default_rng(0)
    for name, value in resnet.inputs.items():
        if name != "x":
            resnet.weights[name] = random.uniform(0.5, 1, value.shape) / np.prod(value.shape[1:])
    folded = _example("fold_batch_norm", "functionalize,fold-batch-norm,fold-weights", resnet)
    assert {"batch_norm", "rsqrt", "multiply"}.isdisjoint(op_names(folded))
    inputs = {"x": random.normal(size=(2, 3, 8, 8))}
    for name, array in irtool.run(resnet, inputs).items():
        assert_close(irtool.run(folded, inputs)[name], array, 1e-9)


@pytest.mark.parametrize("narrow", ["int8", "float16"])
def test_folding_leaves_a_quantized_weight_narrow(narrow):
    program = irtool.Program()
    with irtool.Builder(program.block):
        w = program.add_parameter("w", np.float32([0.26, -0.5]))
        quantized = (w * 10).round().astype(narrow)
        program.add_outputs({"y": quantized.astype("float32") / 10})
    folded = irtool.apply(program, "fold-weights")
    assert [array.dtype for array in folded.weights.values()] == [narrow]
    np.testing.assert_allclose(irtool.run(folded)["y"], [0.3, -0.5])
