"""Single layers that irtool defines by a formula, against Paddle's own kernels for them."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import paddle

import irtool
from benchmarks.execution import EXECUTOR, ROUNDS
from benchmarks.measure import Row, fastest, race, require_agreement, runner
from irtool.ir import Array

LEAST = 0.33  # irtool may take three times as long


class Layer(NamedTuple):
    title: str
    build: Callable[..., Any]
    variables: dict[str, Array]  # the inputs that get gradients
    constants: dict[str, Array]


def _layers(random: np.random.Generator) -> Iterator[Layer]:
    def normal(*shape: int) -> Array:
        return random.standard_normal(shape, np.float32)

    yield Layer(
        "2-layer LSTM, 64 steps, batch 32, width 256",
        lambda x: paddle.nn.LSTM(256, 256, num_layers=2)(x)[0],
        {"x": normal(32, 64, 256)},
        {},
    )
    corners = random.uniform(0, 500, (512, 2))
    boxes = np.hstack([corners, corners + random.uniform(32, 290, (512, 2))]).astype(np.float32)
    yield Layer(
        "roi_align, 512 boxes, 256 channels",
        lambda x, boxes, counts: paddle.vision.ops.roi_align(x, boxes, counts, 7, 1 / 16),
        {"x": normal(2, 256, 50, 50)},
        {"boxes": boxes, "counts": np.array([256, 256], np.int32)},
    )
    yield Layer(
        "deformable_conv, 64 channels, 56x56",
        lambda x, offset, mask: paddle.vision.ops.DeformConv2D(64, 64, 3, padding=1)(
            x, offset, mask
        ),
        {"x": normal(1, 64, 56, 56), "offset": normal(1, 18, 56, 56), "mask": normal(1, 9, 56, 56)},
        {},
    )


def _compare(layer: Layer, random: np.random.Generator) -> Iterator[Row]:
    main, startup = paddle.static.Program(), paddle.static.Program()
    inputs = layer.variables | layer.constants
    with paddle.static.program_guard(main, startup):
        values = {name: paddle.static.data(name, x.shape, x.dtype) for name, x in inputs.items()}
        for name in layer.variables:
            values[name].stop_gradient = False
        y = layer.build(**values)
        paddle._pir_ops.set_persistable_value(y, "y")
    executor = paddle.static.Executor(paddle.CPUPlace())
    executor.run(startup)
    program = irtool.from_paddle(main)

    def row(work: str, ours: Callable[[], Any], feed: dict[str, Array], fetched: list[Any]) -> Row:
        def theirs() -> Any:
            return executor.run(main, feed=feed, fetch_list=fetched)

        require_agreement(ours, theirs, 1e-3)
        our_time, their_time = fastest(ROUNDS, ours, theirs)
        return race(f"{layer.title}, {work}", our_time, EXECUTOR, their_time, LEAST)

    yield row("forward", runner(program, inputs, ["y"]), inputs, [y])

    seed = random.standard_normal(y.shape, np.float32)
    with paddle.static.program_guard(main):
        sources = [values[name] for name in layer.variables]
        sources += [w for w in main.global_block().all_parameters() if w.name in _read(program)]
        cotangent = paddle.static.data("seed", seed.shape, "float32")
        gradients = paddle.static.gradients(y, sources, cotangent)
    names = ["y", *(f"{source.name}@GRAD" for source in sources)]
    both = runner(irtool.apply(program, "vjp"), inputs | {"y@GRAD": seed}, names)
    yield row("with all gradients", both, inputs | {"seed": seed}, [y, *gradients])


def _read(program: irtool.Program) -> set[str]:
    """The float inputs that the program reads. An LSTM also has a flat copy of its weights."""
    return {name for name, x in program.inputs.items() if x.uses and x.type.differentiable}


def compare() -> Iterator[Row]:
    random = np.random.default_rng(0)
    for layer in _layers(random):
        yield from _compare(layer, random)
