"""Shapes of program whose cost could easily grow faster than their size."""

import contextlib
from collections.abc import Callable, Iterator

import irtool
from benchmarks.measure import Row, fastest, seconds
from irtool import Builder, DType, Program, TensorType, Value, pd
from irtool.dialects.pd_op.support.formulas import detach

Job = Callable[[], object]


def _program(function: Callable[[Value], Value]) -> Program:
    program = Program()
    with Builder(program.block):
        y = function(program.add_input("x", TensorType([2], DType.float64)))
    program.add_outputs({"y": y})
    return program


def _applying(pipeline: str, function: Callable[[Value], Value]) -> Job:
    program = _program(function)

    def job() -> None:
        with contextlib.suppress(irtool.IRError):  # check-inplace finds hazards
            irtool.apply(program, pipeline)

    return job


def _repeated(count: int, step: Callable[[Value, Value], Value], x: Value) -> Value:
    y = x * 2
    for _ in range(count):
        y = step(y, x)
    return y


def _write_through_detach(y: Value, _: Value) -> Value:
    name = detach(y)
    assert name.op is not None
    name.op.redefine(pd.share_data_)
    pd.scale_(name, 0.5)
    return y


def _nested(depth: int, x: Value) -> Value:
    if depth == 0:
        return x
    return irtool.branch(pd.sum(x) > 0, lambda: [_nested(depth - 1, pd.sin(x))], lambda: [x])[0]


def _differing(count: int) -> Job:
    first = _program(lambda x: _repeated(count, lambda y, x: pd.sin(y + x) * x, x))
    second = irtool.parse(str(first).replace("pd_op.sin", "pd_op.cos", 1))
    return lambda: irtool.diff(first, second)


_SHAPES: list[tuple[str, Callable[[int], Job], int, int]] = [
    # What it is, its job at a size, the smaller size, and the most that 8 times the size may cost.
    (
        "`cse` of {} equal operands",
        lambda n: _applying("cse", lambda x: pd.add_n([pd.sin(x) for _ in range(n)])),
        600,
        14,
    ),
    (
        "`check-inplace` of {} writes",
        lambda n: _applying("check-inplace", lambda x: _repeated(n, lambda y, _: pd.tanh_(y), x)),
        250,
        14,
    ),
    (
        "`vjp` of {} writes through `detach`",
        lambda n: _applying("vjp", lambda x: _repeated(n, _write_through_detach, x)),
        100,
        14,
    ),
    ("`diff` of chains of {} steps that differ", _differing, 20, 14),
    # Each level hands over the values of all those inside it, so the result is quadratic.
    ("`vjp` of {} nested branches", lambda n: _applying("vjp", lambda x: _nested(n, x)), 7, 64),
]


def growth() -> Iterator[Row]:
    for work, make, size, limit in _SHAPES:
        small, large = fastest(3, make(size), make(8 * size))
        ratio, peer = large / small, f"irtool on {size}"
        label = work.format(f"{8 * size:,}")
        yield Row(label, seconds(large), peer, seconds(small), ratio, f"≤ {limit}", ratio <= limit)
