"""Single ops of every family: irtool's interpreter against Paddle's eager kernels.

The table gets the slowest case of each family, and any other that misses the target.
`python -m benchmarks.ops [WORD...]` prints every case whose family or name holds one of the words.
"""

import sys
import time
from collections.abc import Iterator
from typing import Any

import paddle

import irtool
from benchmarks.layers import LEAST
from benchmarks.measure import HEADER, Row, Runner, fastest, race, require_agreement, runner
from benchmarks.op_cases import FAMILIES, Case, normal

ROUNDS = 5


def _listed(results: Any) -> list[Any]:
    return list(results) if isinstance(results, tuple | list) else [results]


def _program(case: Case) -> irtool.Program:
    main = paddle.static.Program()
    with paddle.static.program_guard(main, paddle.static.Program()):
        values = [
            paddle.static.data(f"x{i}", x.shape, x.dtype) for i, x in enumerate(case.operands)
        ]
        for value in values[: case.variables]:
            value.stop_gradient = False
        for index, y in enumerate(_listed(case.call(*values))):
            paddle._pir_ops.set_persistable_value(y, f"y{index}")
    return irtool.from_paddle(main)


def _row(work: str, ours: Runner, theirs: Runner) -> Row:
    require_agreement(
        lambda: [y.astype(float) for y in ours()],
        lambda: [y.numpy().astype(float) for y in theirs()],
        1e-3,
    )
    our_time, their_time = fastest(ROUNDS, ours, theirs, clock=time.process_time)
    return race(work, our_time, "Paddle, eager", their_time, LEAST)


def _compare(case: Case) -> list[Row]:
    program = _program(case)
    with paddle.base.dygraph.guard():  # the other benchmarks run in static mode
        return list(_rows(case, program))


def _rows(case: Case, program: irtool.Program) -> Iterator[Row]:
    inputs = {f"x{i}": x for i, x in enumerate(case.operands)}
    tensors = [paddle.to_tensor(x) for x in case.operands]
    names = [name for name in program.outputs if name.startswith("y")]
    yield _row(case.name, runner(program, inputs, names), lambda: _listed(case.call(*tensors)))
    if not case.variables:
        return
    variables, wrt = tensors[: case.variables], list(inputs)[: case.variables]
    for x in variables:
        x.stop_gradient = False
    first = _listed(case.call(*tensors))[0]
    seed = normal(*first.shape).astype(first.numpy().dtype)
    cotangent = paddle.to_tensor(seed)

    def theirs() -> list[Any]:
        y = _listed(case.call(*tensors))[0]
        return [y, *paddle.grad(y, variables, cotangent)]

    program = irtool.apply(program, f"vjp{{of=y0 wrt={','.join(wrt)}}}")
    ours = runner(program, inputs | {"y0@GRAD": seed}, ["y0", *(f"{x}@GRAD" for x in wrt)])
    yield _row(f"{case.name}, with gradients", ours, theirs)


def compare() -> Iterator[Row]:
    for family in FAMILIES:
        rows = [row for case in family() for row in _compare(case)]
        slowest, *others = sorted(rows, key=lambda row: row.ratio)
        title = family.__name__.replace("_", " ")
        yield slowest._replace(work=f"{title}, the slowest of {len(rows)}: {slowest.work}")
        yield from (row for row in others if not row.met)


if __name__ == "__main__":
    print(HEADER)
    for family in FAMILIES:
        for case in family():
            if any(word in f"{family.__name__} {case.name}" for word in sys.argv[1:] or [""]):
                print(*_compare(case), sep="\n", flush=True)
