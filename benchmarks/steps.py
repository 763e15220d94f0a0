"""A loop of small steps in the interpreter, against the same calls of NumPy in a Python loop."""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np

import irtool
from benchmarks.measure import Row, fastest, overhead, require_agreement, runner
from irtool import Array, Builder, DType, Program, TensorType, Value, pd

TRIPS = 2000
SHAPE = (4, 8)
ROUNDS = 10


def _cell(h: Any, x: Any, w: Any, library: Any) -> Any:
    return library.tanh(h @ w + x) * 0.5 - library.sin(h) * x


def _program(rows: int) -> Program:
    program = Program()
    with Builder(program.block):
        x = program.add_input("x", TensorType([rows, SHAPE[1]], DType.float32))
        w = program.add_input("w", TensorType([SHAPE[1]] * 2, DType.float32))

        def trip(count: Value, h: Value) -> list[Value]:
            return [count + 1, _cell(h, x, w, pd)]

        start = pd.full(shape=[1], value=0, dtype=DType.int64)
        _, y = irtool.loop(lambda count, _: count < TRIPS, trip, [start, x])
    program.add_outputs({"y": y})
    return program


def compare() -> Iterator[Row]:
    random = np.random.default_rng(0)
    x = random.uniform(-0.5, 0.5, SHAPE).astype(np.float32)
    w = random.uniform(-0.2, 0.2, [SHAPE[1]] * 2).astype(np.float32)

    def by_hand() -> list[Array]:
        count, h = np.zeros(1, np.int64), x
        while count < TRIPS:
            count, h = count + 1, _cell(h, x, w, np)
        return [h]

    for rows, sizes, most in ((SHAPE[0], "static sizes", 2.8), (-1, "a batch of -1", 3.6)):
        ours = runner(_program(rows), {"x": x, "w": w}, ["y"])
        require_agreement(ours, by_hand, 1e-5)
        times = fastest(ROUNDS, ours, by_hand, clock=time.process_time)
        work = f"a loop of {TRIPS:,} trips of 9 small ops, {sizes}"
        yield overhead(work, times[0], "NumPy, by hand", times[1], most)
