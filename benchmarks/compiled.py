"""ONNX Runtime against Paddle Inference and, with gradients, against the interpreter."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import paddle

import irtool
from benchmarks.execution import ROUNDS, Runner, predictor, require_agreement, runner
from benchmarks.measure import Row, fastest, race
from benchmarks.models import MODELS, Model, trace
from irtool.ir import Array

TARGETS = {"resnet": 1, "mobilenet": 1, "encoder": 0.75}


def _compiled(program: irtool.Program, inputs: dict[str, Array], names: Sequence[str]) -> Runner:
    def run() -> list[Array]:
        outputs = irtool.run(program, inputs, backend="onnxruntime")
        return [outputs[name] for name in names]

    return run


def _rows(model: Model, target: float) -> Iterator[Row]:
    random, executor = np.random.default_rng(0), paddle.static.Executor(paddle.CPUPlace())
    traced = trace(model)
    executor.run(traced.startup)
    with tempfile.TemporaryDirectory() as folder:  # like Paddle Inference, it reads a saved model
        irtool.save(irtool.from_paddle(traced.main), path := Path(folder, "model.json"))
        program = irtool.load(path)
    (y,) = program.outputs
    x, seed = (random.standard_normal(shape, np.float32) for shape in (model.shape, traced.y.shape))

    ours, inference = _compiled(program, {"x": x}, [y]), predictor(traced, executor, x)
    require_agreement(ours, inference, 1e-4)
    our_time, theirs = fastest(ROUNDS, ours, inference)
    work = f"{model.title} in ONNX Runtime"
    yield race(f"{work}, forward", our_time, "Paddle Inference, oneDNN", theirs, target)

    gradients, inputs = irtool.apply(program, "vjp"), {"x": x, f"{y}@GRAD": seed}
    names = [y, *(f"{source.name}@GRAD" for source in traced.sources)]
    ours, interpreted = _compiled(gradients, inputs, names), runner(gradients, inputs, names)
    require_agreement(ours, interpreted, 2e-2)  # rounding moves a few elements over a relu's kink
    our_time, theirs = fastest(ROUNDS, ours, interpreted)
    yield race(f"{work}, with all gradients", our_time, "irtool's interpreter", theirs, 1)


def compare() -> Iterator[Row]:
    for name, target in TARGETS.items():
        yield from _rows(MODELS[name], target)
