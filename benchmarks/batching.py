"""Per-sample gradients of an MLP: one run after `vmap`, against one run for each sample."""

import time
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

import irtool
from benchmarks.measure import Row, fastest, race, require_agreement
from irtool import Array, Builder, DType, Program, TensorType, pd

SAMPLES = 256
WIDTHS = (1, 64, 64, 64, 64, 1)
ROUNDS = 10


def _loss_of_one_sample(random: np.random.Generator) -> Program:
    program = Program()
    with Builder(program.block):
        h = program.add_input("x", TensorType(WIDTHS[:1], DType.float32), stop_gradient=True)
        label = program.add_input("label", TensorType([1], DType.float32), stop_gradient=True)
        for layer, shape in enumerate(pairwise(WIDTHS)):
            weight = random.standard_normal(shape, np.float32) / shape[0] ** 0.5
            bias = np.zeros(shape[1], np.float32)
            h = pd.tanh(h) if layer else h
            h = h @ program.add_parameter(f"w{layer}", weight)
            h = h + program.add_parameter(f"b{layer}", bias)
        loss = pd.sum(pd.square(h - label))
    program.add_outputs({"loss": loss})
    return program


def compare() -> Iterator[Row]:
    random = np.random.default_rng(0)
    single = irtool.apply(_loss_of_one_sample(random), "vjp{seed=ones}")
    batched = irtool.apply(single, "vmap")
    xs = random.standard_normal((SAMPLES, WIDTHS[0]), np.float32)
    labels = random.standard_normal((SAMPLES, 1), np.float32)

    def at_once() -> list[Array]:
        return list(irtool.run(batched, {"x": xs, "label": labels}).values())

    def one_by_one() -> list[dict[str, Array]]:
        return [irtool.run(single, {"x": x, "label": label}) for x, label in zip(xs, labels)]

    runs = one_by_one()
    stacked = [np.stack([outputs[name] for outputs in runs]) for name in batched.outputs]
    require_agreement(at_once, lambda: stacked, 1e-4)
    ours, theirs = fastest(ROUNDS, at_once, one_by_one, clock=time.process_time)
    work = f"per-sample gradients of an MLP, {'-'.join(map(str, WIDTHS))}, with `vmap`"
    yield race(work, ours, f"{SAMPLES} runs in irtool", theirs, 10)
