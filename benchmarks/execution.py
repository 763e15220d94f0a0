"""Running a network: irtool's interpreter against Paddle's static executor and Paddle Inference."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import paddle

import irtool
from benchmarks.measure import Row, Runner, fastest, race, require_agreement, runner
from benchmarks.models import Model, Traced, trace
from irtool.ir import Array

ROUNDS = 10
EXECUTOR = "Paddle's executor"


def predictor(traced: Traced, executor: Any, x: Array) -> Runner:
    with tempfile.TemporaryDirectory() as folder:
        prefix = str(Path(folder, "model"))
        paddle.static.save_inference_model(
            prefix, [traced.x], [traced.y], executor, program=traced.main
        )
        config = paddle.inference.Config(prefix + ".json", prefix + ".pdiparams")
        config.enable_onednn()
        config.set_cpu_math_library_num_threads(1)
        config.disable_glog_info()
        engine = paddle.inference.create_predictor(config)

    def run() -> list[Array]:
        engine.get_input_handle("x").copy_from_cpu(x)
        engine.run()
        return [engine.get_output_handle(engine.get_output_names()[0]).copy_to_cpu()]

    return run


def compare(model: Model) -> Iterator[Row]:
    random, executor = np.random.default_rng(0), paddle.static.Executor(paddle.CPUPlace())
    traced = trace(model)
    executor.run(traced.startup)
    program = irtool.from_paddle(traced.main)
    (y,) = program.outputs
    x, seed = (random.standard_normal(shape, np.float32) for shape in (model.shape, traced.y.shape))

    def forward() -> Any:
        return executor.run(traced.main, feed={"x": x}, fetch_list=[traced.y])

    ours = runner(program, {"x": x}, [y])
    require_agreement(ours, forward, 1e-4)
    forward_time, theirs = fastest(ROUNDS, ours, forward)
    yield race(f"{model.title}, forward", forward_time, EXECUTOR, theirs, 1)

    with paddle.static.program_guard(traced.main):
        gradients = paddle.static.gradients(
            traced.y, traced.sources, paddle.static.data("seed", seed.shape, "float32")
        )

    def backward() -> Any:
        return executor.run(
            traced.main, feed={"x": x, "seed": seed}, fetch_list=[traced.y, *gradients]
        )

    names = [y, *(f"{source.name}@GRAD" for source in traced.sources)]
    both = runner(irtool.apply(program, "vjp"), {"x": x, f"{y}@GRAD": seed}, names)
    require_agreement(
        both, backward, 2e-2
    )  # rounding puts a few elements on the other side of a relu's kink
    our_time, theirs = fastest(ROUNDS, both, backward)
    yield race(f"{model.title}, with all gradients", our_time, EXECUTOR, theirs, 1)

    inference = predictor(traced, executor, x)
    require_agreement(ours, inference, 1e-4)
    our_time, theirs = fastest(ROUNDS, ours, inference)
    yield race(f"{model.title}, forward", our_time, "Paddle Inference, oneDNN", theirs, None)
