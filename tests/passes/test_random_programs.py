"""Random programs with writes and control flow, against a NumPy model and random pipelines."""

import random
import re
from functools import partial

import numpy as np
import pytest
from programs import assert_close, build, op_names, repeat, run
from sweeps import seeds

import irtool
from irtool import branch, gradcheck, pd
from irtool.tools.backends.paddle.bridge import job_of, run_jobs


def softmax(x):
    return np.exp(x - x.max(-1, keepdims=True)) / np.exp(x - x.max(-1, keepdims=True)).sum(
        -1, keepdims=True
    )


# name: (irtool's, NumPy's). Every tensor is square, so that any of them fits anywhere.
PURE = {
    "sin": (lambda a, b: pd.sin(a), lambda a, b: np.sin(a)),
    "add": (lambda a, b: a + b, lambda a, b: a + b),
    "multiply": (lambda a, b: pd.tanh(a * b), lambda a, b: np.tanh(a * b)),
    "matmul": (lambda a, b: pd.sin(a @ b), lambda a, b: np.sin(a @ b)),
    "times one": (lambda a, b: a * 1, lambda a, b: a),
    "assign": (lambda a, b: pd.assign(a), lambda a, b: a),
    "negate": (lambda a, b: -a, lambda a, b: -a),
    "transpose": (lambda a, b: pd.transpose(a, perm=[1, 0]), lambda a, b: a.T),
    "reshape": (lambda a, b: pd.reshape(a, [2, 2]), lambda a, b: a),
    "ones": (lambda a, b: pd.full_like(a, 1.0, dtype=a.dtype), lambda a, b: np.ones_like(a)),
    "softmax": (lambda a, b: pd.softmax(a), lambda a, b: softmax(a)),
    "add_n": (lambda a, b: pd.add_n([a]), lambda a, b: a),
    "center": (lambda a, b: a - pd.mean(b, [0]), lambda a, b: a - b.mean(0)),
}
WRITES = {
    "add_": (lambda a, b: pd.add_(a, b), lambda a, b: a + b),
    "subtract_": (lambda a, b: pd.subtract_(a, b), lambda a, b: a - b),
    "cos_": (lambda a, b: pd.cos_(a), lambda a, b: np.cos(a)),
    "scale_": (lambda a, b: pd.scale_(a, 0.5, bias=0.25), lambda a, b: a / 2 + 0.25),
    "softmax_": (lambda a, b: pd.softmax_(a), lambda a, b: softmax(a)),
    "transpose_": (lambda a, b: pd.transpose_(a, perm=[1, 0]), lambda a, b: a.T),
    "assign_out_": (lambda a, b: pd.assign_out_(b, a), lambda a, b: b),
    "share_data_": (lambda a, b: pd.share_data_(a), lambda a, b: a),
    "set_value_": (
        lambda a, b: pd.set_value_(a, [0], [1], [1], axes=[0], shape=[1], values=[0.5]),
        lambda a, b: np.array([[0.5, 0.5], a[1]]),
    ),
    "sgd_": (lambda a, b: pd.sgd_(a, 0.5, b), lambda a, b: a - b / 2),
}


def flagged(value, stop):
    value.op.set_attribute("stop_gradient", (stop,))
    return value


# Their derivatives are not those of their results, so only some tests draw them.
CUTS = {
    "detach": (lambda a, b: flagged(pd.share_data_(a), True), lambda a, b: a),
    "second name": (lambda a, b: flagged(pd.share_data_(a), False), lambda a, b: a),
    "stopped write": (lambda a, b: flagged(pd.tanh_(a), True), lambda a, b: np.tanh(a)),
    "flagged write": (lambda a, b: flagged(pd.add_(a, b), False), lambda a, b: a + b),
}
FLAGS = {
    "stopped": (lambda a, b: flagged(pd.sin(a), True), lambda a, b: np.sin(a)),
    "flagged": (lambda a, b: flagged(pd.cos(a), False), lambda a, b: np.cos(a)),
}


def script(rng, length, depth=0, cuts=False):
    """Steps of (kind, two picks among the visible tensors, details)."""
    steps = []
    for _ in range(length):
        kind = rng.choices(["pure", "write", "if", "while"], [6, 4, depth < 2, depth < 2])[0]
        if kind in ("if", "while"):
            details = (
                script(rng, 3, depth + 1, cuts),
                script(rng, 2, depth + 1, cuts) if kind == "if" else rng.randrange(3),
            )
        elif cuts and rng.random() < 0.5:
            details = rng.choice(sorted(FLAGS if kind == "pure" else CUTS))
        else:
            details = rng.choice(sorted(PURE if kind == "pure" else WRITES))
        steps.append((kind, rng.randrange(99), rng.randrange(99), details))
    return steps


def trace(steps, tensors):
    tensors = list(tensors)
    for kind, i, j, details in steps:
        a, b = tensors[i % len(tensors)], tensors[j % len(tensors)]
        if kind == "if":
            tensors += branch(
                pd.sum(a) > 0.123, *(partial(last_of, part, *tensors) for part in details)
            )
        elif kind == "while":
            tensors += repeat(details[1], partial(last_of, details[0], *tensors), a)
        else:
            tensors.append((PURE | WRITES | CUTS | FLAGS)[details][0](a, b))
    return tensors


def last_of(steps, *tensors):
    return trace(steps, tensors)[-1:]


def model(steps, tensors):
    """The same with arrays that really are overwritten."""
    tensors = list(tensors)
    for kind, i, j, details in steps:
        a, b = tensors[i % len(tensors)], tensors[j % len(tensors)]
        if kind == "if":
            a = model(details[0 if a.sum() > 0.123 else 1], tensors)[-1].copy()
        elif kind == "while":
            a = a.copy()
            for _ in range(details[1]):
                a = model(details[0], [*tensors, a])[-1].copy()
        elif kind == "pure":
            a = (PURE | FLAGS)[details][1](a, b).copy()
        else:
            a[...] = (WRITES | CUTS)[details][1](a, b).copy()
        tensors.append(a)
    return tensors


def case(seed, cuts=False):
    rng = random.Random(seed)
    steps, shape = script(rng, 10, cuts=cuts), [2, 2] if seed % 2 else [-1, -1]
    picks = [-1, *rng.sample(range(2, 11), 3)]

    def outputs(tensors):
        return {f"y{index}": tensors[pick] for index, pick in enumerate(picks)}

    inputs = dict(zip("xw", np.random.default_rng(seed).uniform(-1, 1, (2, 2, 2))))
    final = model(steps, [array.copy() for array in inputs.values()])
    return (
        build(lambda x, w: outputs(trace(steps, [x, w])), x=shape, w=shape),
        inputs,
        outputs(final),
        final[:2],
    )


@pytest.mark.parametrize("seed", seeds(20, 200))
def test_random_pipelines_keep_the_meaning(seed):
    program, inputs, expected, _ = case(seed)
    passes = random.Random(seed).choices(
        ["functionalize", "decompose", "canonicalize", "cse", "dce"], k=4
    )
    for pipeline in ("", "functionalize", "canonicalize,cse,dce", ",".join(passes)):
        found = run(program, pipeline, **inputs)
        for name, value in expected.items():
            assert_close(found[name], value, 1e-10)


@pytest.mark.parametrize("seed", range(60))
def test_functionalize_is_complete_and_idempotent(seed):
    program, inputs, _, final = case(seed)
    functional = irtool.apply(program, "functionalize")
    assert not [name for name in op_names(functional) if name.endswith("_")]
    assert str(irtool.apply(functional, "functionalize")) == str(functional)
    found = irtool.run(functional, inputs)
    for name, value in zip(inputs, final):
        assert_close(found.get(f"{name}@UPDATED", inputs[name]), value, 1e-10)


@pytest.mark.parametrize("seed", seeds(2, 40))
def test_random_programs_have_true_derivatives_before_and_after_clean_up(seed):
    program, inputs, _, _ = case(seed)
    report = gradcheck(program, inputs, order=2)
    assert report
    plain = run(program, "vjp{seed=ones}", **inputs)
    for pipeline in (
        "decompose,canonicalize,cse,dce,vjp{seed=ones}",
        "vjp{seed=ones},decompose,canonicalize,cse,dce",
    ):
        found = run(program, pipeline, **inputs)
        for name in ("x@GRAD", "w@GRAD"):
            assert_close(found[name], plain[name], 1e-9)


@pytest.mark.parametrize("seed", seeds(2, 60))
def test_the_laplacians_of_random_programs_are_the_traces_of_their_hessians(seed):
    program, inputs, outputs, _ = case(seed)
    found, hessians = run(program, "laplacian", **inputs), run(program, "hessian", **inputs)
    for y in outputs:
        traces = (np.einsum("...rksk->...", hessians[f"{y}@HESSIAN@{x}"]) for x in inputs)
        assert_close(found[f"{y}@LAPLACIAN"], sum(traces), 1e-9)


@pytest.mark.filterwarnings("ignore:.*cannot be checked")
@pytest.mark.parametrize("seed", seeds(4, 120))
def test_random_programs_have_the_same_gradients_in_the_least_memory(seed):
    program, inputs, _, _ = case(seed)
    try:
        fitted = irtool.apply(program, "vjp{seed=ones memory=0}")
    except irtool.IRError as refusal:
        least = re.search(r"memory=\w+", str(refusal))[0]
        fitted = irtool.apply(program, f"vjp{{seed=ones {least}}}")
    found = run(fitted, "canonicalize,cse,dce" if seed % 3 else "", **inputs)
    for name, expected in run(program, "vjp{seed=ones}", **inputs).items():
        assert_close(found[name], expected, 1e-10)


@pytest.mark.parametrize("seed", seeds(4, 20))
def test_random_programs_and_their_gradients_can_be_batched(seed):
    program, inputs, _, _ = case(seed)
    gradient = irtool.apply(program, "vjp{seed=ones}")
    name = "xw"[seed // 2 % 2]
    members = np.stack([inputs[name], -inputs[name], inputs[name].T / 2])
    found = run(gradient, f"vmap{{over={name}}}", **inputs | {name: members})
    for index, member in enumerate(members):
        for output, expected in irtool.run(gradient, inputs | {name: member}).items():
            assert_close(found[output][index], expected, 1e-10)


@pytest.mark.parametrize("seed", seeds(20, 1000))
def test_saving_keeps_the_results_and_the_gradients(seed, tmp_path):
    program, inputs, expected, _ = case(seed, cuts=True)
    irtool.save(program, tmp_path / "saved.json")
    saved = irtool.load(tmp_path / "saved.json")
    found = irtool.run(saved, inputs)
    assert list(found) == list(expected)
    for name, value in expected.items():
        assert_close(found[name], value, 1e-10)
    before, after = (run(version, "vjp{seed=ones}", **inputs) for version in (program, saved))
    for name, value in before.items():
        assert_close(after[name], value, 1e-10)


@pytest.mark.paddle
@pytest.mark.parametrize("seed", [7, 11, 15, 18, 21, 27, 31, 37, 42, 65, 93, 126, 129])
def test_a_saved_program_with_aliases_gives_its_results_in_paddle(seed, tmp_path):
    program, inputs, expected, _ = case(seed, cuts=True)
    irtool.save(program, tmp_path / "saved.json")
    (found,) = run_jobs([job_of(irtool.load(tmp_path / "saved.json"), inputs)])
    for name, value in expected.items():
        assert_close(found[name], value, 1e-10)
