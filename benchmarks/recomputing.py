"""Gradients in little memory: `vjp{memory=...}` against plain `vjp`, and against JAX's checkpoints.

Memory is the most that a run allocates, its outputs included. Time is CPU time.
"""

import time
import tracemalloc
from collections.abc import Iterator
from typing import Any

import numpy as np
import paddle

import irtool
from benchmarks.derivatives import import_jax
from benchmarks.measure import (
    Row,
    Runner,
    fastest,
    overhead,
    race,
    require_agreement,
    runner,
)
from benchmarks.models import DEEP, trace
from irtool import Array, Builder, DType, Program, TensorType, pd

MIB = 2**20
TRIPS, WIDTH = 10_000, 4_000
STRETCH = 100
"""The trips between JAX's checkpoints: the root of their number, which irtool is not told."""
ROUNDS = 3


def _step(y: Any, w: Any, sin: Any) -> Any:
    return y + sin(y * w) * y * 0.001


def _loop() -> Program:
    program = Program()
    with Builder(program.block):
        x, w = (program.add_input(name, TensorType([WIDTH], DType.float64)) for name in "xw")
        trips = program.add_input("trips", TensorType([], DType.int64))
        _, y = irtool.loop(
            lambda i, _: i < trips, lambda i, y: [i + 1, _step(y, w, pd.sin)], [trips * 0, x]
        )
    program.add_outputs({"y": y})
    return program


def _jax(x: Array, w: Array) -> Runner:
    jax = import_jax()

    def total(x: Any, w: Any) -> Any:
        def stretch(y: Any, _: None) -> Any:
            trip = lambda y, _: (_step(y, w, jax.numpy.sin), None)  # noqa: E731
            return jax.lax.scan(trip, y, length=STRETCH)[0], None

        return jax.lax.scan(jax.checkpoint(stretch), x, length=TRIPS // STRETCH)[0].sum()

    gradients = jax.jit(jax.grad(total, (0, 1)))

    def run() -> list[Array]:
        with jax.enable_x64():
            return list(map(np.asarray, gradients(x, w)))

    return run


def _peak(run: Runner) -> int:
    tracemalloc.start()
    try:
        run()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def _memory_row(work: str, ours: int, plain: int, most: float) -> Row:
    figures = [f"{amount / MIB:,.0f} MiB" for amount in (ours, plain, most)]
    target, met = f"≤ {figures[2]}", ours <= most
    return Row(f"{work}, memory", figures[0], "plain `vjp`", figures[1], ours / plain, target, met)


def _time_row(work: str, ours: float, plain: float, most: float) -> Row:
    return overhead(work, ours, "plain `vjp`", plain, most)


def loop() -> Iterator[Row]:
    x, w = np.random.default_rng(0).uniform(0.5, 1, (2, WIDTH))
    inputs, names = {"x": x, "w": w, "trips": np.array(TRIPS)}, ["x@GRAD", "w@GRAD"]
    ours = runner(irtool.apply(_loop(), "vjp{seed=ones memory=24MiB}"), inputs, names)
    plain = runner(irtool.apply(_loop(), "vjp{seed=ones}"), inputs, names)
    jax = _jax(x, w)
    require_agreement(ours, jax, 1e-9)
    work = f"the gradient of a loop of {TRIPS:,} trips, `memory=24MiB`"
    yield _memory_row(work, _peak(ours), _peak(plain), 32 * MIB)
    times = fastest(ROUNDS, ours, plain, jax, clock=time.process_time)
    yield _time_row(work, times[0], times[1], 2)
    yield race(work, times[0], "JAX, jit, checkpoints by hand", times[2], 0.5)


def encoder() -> Iterator[Row]:
    traced = trace(DEEP)
    paddle.static.Executor(paddle.CPUPlace()).run(traced.startup)
    program = irtool.from_paddle(traced.main)
    (y,) = program.outputs
    x, seed = np.random.default_rng(0).standard_normal((2, *DEEP.shape), np.float32)
    inputs = {"x": x, f"{y}@GRAD": seed}
    names = [f"{source.name}@GRAD" for source in traced.sources]
    plain = runner(irtool.apply(program, "vjp"), inputs, names)
    plain_peak = _peak(plain)
    budget = f"memory={plain_peak // 5 // MIB}MiB"  # the gradients themselves take memory too
    ours = runner(irtool.apply(program, f"vjp{{{budget}}}"), inputs, names)
    require_agreement(ours, plain, 1e-6)
    work = f"{DEEP.title}, with all gradients, `{budget}`"
    yield _memory_row(work, _peak(ours), plain_peak, plain_peak / 3)
    times = fastest(ROUNDS, ours, plain, clock=time.process_time)
    yield _time_row(work, times[0], times[1], 1.5)


def onnx_loop() -> Iterator[Row]:
    program = irtool.apply(_loop(), "vjp{seed=ones}")
    x, w = np.random.default_rng(0).uniform(0.5, 1, (2, WIDTH))

    def with_trips(trips: int) -> Runner:
        inputs = {"x": x, "w": w, "trips": np.array(trips)}
        return lambda: [irtool.run(program, inputs, backend="onnxruntime")["w@GRAD"]]

    few, many = TRIPS // 16, TRIPS // 2
    short, long = fastest(ROUNDS, with_trips(few), with_trips(many), clock=time.process_time)
    work = f"the gradient of a loop of {many:,} trips in ONNX Runtime"
    peer = f"irtool on {few:,}"
    yield overhead(work, long, peer, short, 14)


def compare() -> Iterator[Row]:
    for rows in (loop, encoder, onnx_loop):
        yield from rows()
