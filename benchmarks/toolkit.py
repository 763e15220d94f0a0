"""Reading, printing and transforming programs, and the interpreter's use of memory."""

import os
import statistics
import subprocess
import sys
import tempfile
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import paddle

import irtool
from benchmarks.chains import PIPELINE, chain
from benchmarks.measure import Row, fastest, overhead, race
from benchmarks.models import BIG, trace
from irtool.ir import TensorType, Type, Value, VecType
from irtool.ir.core.attributes import Attribute

_WITHOUT_REUSE = "0770565"
"""Release 0.2.0, whose passes work on each op anew. No other tool has these passes."""


def _mlir_type(type: Type) -> str:
    if isinstance(type, VecType):
        return f"tuple<{', '.join(map(_mlir_type, type.elements))}>"
    return (
        str(type).replace("-1", "?").replace("xb>", "xi1>")
        if isinstance(type, TensorType)
        else "none"
    )


def _mlir_attribute(value: Attribute) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(_mlir_attribute, value))}]"
    if isinstance(value, float):
        return f"{value:e}"
    return str(value).lower() if isinstance(value, int) else f'"{value}"'


def _mlir(program: irtool.Program) -> str:
    """The same ops in MLIR's generic syntax, less absent operands.

    The program must have no regions.
    """
    names, lines = dict[Value, str](), []
    for op in program.block:
        operands = [value for value in op.operands if value is not None]
        results = ", ".join(names.setdefault(result, f"%{len(names)}") for result in op.results)
        attributes = ", ".join(
            f"{name} = {_mlir_attribute(value)}" for name, value in op.attributes.items()
        )
        taken, given = (
            ", ".join(_mlir_type(value.type) for value in values)
            for values in (operands, op.results)
        )
        uses = ", ".join(names[value] for value in operands)
        lines.append(f'{results} = "{op.name}"({uses}) {{{attributes}}} : ({taken}) -> ({given})')
    return "\n".join(lines)


def _command(
    script: str, path: Path, text: str, *arguments: str, **variables: str
) -> Callable[[], str]:
    """Its first run caches bytecode beside `path`, whether or not the package came with any."""
    path.write_text(text)
    env = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(path.parent)}
    env |= variables
    command = [sys.executable, "-m", script, *arguments, str(path)]
    return lambda: (
        subprocess.run(command, env=env, capture_output=True, text=True, check=True).stdout
    )


def _against_xdsl(
    work: str, text: str, peer: irtool.Program, rounds: int, least: float, *flags: str
) -> Row:
    with tempfile.TemporaryDirectory() as folder:
        ours = _command("irtool", Path(folder, "program.ir"), text, "opt", *flags)
        theirs = _command(
            "xdsl.tools.xdsl_opt",
            Path(folder, "program.mlir"),
            _mlir(peer),
            "--allow-unregistered-dialect",
        )
        if not flags and not ours().count('"pd_op.') == theirs().count('"pd_op.') == text.count(
            '"pd_op.'
        ):
            raise SystemExit("ops were lost between reading and printing")
        our_time, their_time = fastest(rounds, ours, theirs)
    return race(work, our_time, "`xdsl-opt`", their_time, least)


def opt() -> Iterator[Row]:
    text = str(trace(BIG).main)
    program = irtool.parse(text)
    yield _against_xdsl(
        f"`irtool opt` on {len(list(program.block)):,} ops, whole process", text, program, 3, 8
    )


def startup() -> Iterator[Row]:
    work = "`irtool opt --pass=vjp` on 5 ops, whole process"
    yield _against_xdsl(
        work, str(chain(3)), irtool.parse(str(chain(1, fetched=False))), 10, 1, "--pass=vjp"
    )


def pipeline() -> Iterator[Row]:
    text = str(trace(BIG).main)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "program.ir")
        command = partial(_command, "irtool", path, text, "opt", f"--pass={PIPELINE}")
        archive = subprocess.check_output(["git", "archive", _WITHOUT_REUSE])
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        ours, earlier = fastest(5, command(), command(PYTHONPATH=str(Path(folder, "src"))))
    count = len(list(irtool.parse(text).block))
    work = f"`{PIPELINE}` on {count:,} ops with a batch of -1, whole process"
    yield race(work, ours, "irtool 0.2.0, op by op", earlier, 3)


def vjp() -> Iterator[Row]:
    traced = trace(BIG)
    program = irtool.parse(str(traced.main))
    found, expected = list[irtool.Program](), list[object]()
    (ours,) = fastest(3, lambda: found.append(irtool.apply(program, "vjp{seed=ones}")))
    with paddle.static.program_guard(traced.main):
        (theirs,) = fastest(
            1, lambda: expected.extend(paddle.static.gradients(traced.y, traced.sources))
        )
    if len(found[0].outputs) != len(program.outputs) + len(expected):
        raise SystemExit("the numbers of gradients differ")
    yield race(
        f"`vjp` on {len(list(program.block)):,} ops", ours, "`paddle.static.gradients`", theirs, 100
    )


def _transform(length: int) -> tuple[float, int]:
    """Seconds and peak bytes, in a fresh process."""
    command = [sys.executable, "-m", "benchmarks.chains", str(length)]
    time, peak = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.split()
    return float(time), int(peak)


def scaling() -> Iterator[Row]:
    """The long run averages over busy spells, so the short one is averaged, before and after."""
    runs = [_transform(length) for length in (10_000, 10_000, 100_000, 10_000, 10_000)]
    large, peak = runs.pop(2)
    small = statistics.mean(time for time, _ in runs)
    work = f"`{PIPELINE}` on a chain of 100,000 ops"
    yield overhead(work, large, "irtool on 10,000", small, 13)
    yield Row(
        "the same, peak memory",
        f"{peak >> 20} MiB",
        "the limit",
        "1024 MiB",
        peak / 2**30,
        "< 1",
        peak < 2**30,
    )


def memory() -> Iterator[Row]:
    x = np.ones(2**24, np.float32)
    program = chain(100, x.size)
    tracemalloc.start()
    irtool.run(program, {"x": x})
    peak = tracemalloc.get_traced_memory()[1] + x.nbytes
    tracemalloc.stop()
    work = "100 elementwise ops on 64 MiB, peak memory with the input"
    yield Row(
        work,
        f"{peak >> 20} MiB",
        "one tensor",
        "64 MiB",
        peak / x.nbytes,
        "≤ 4",
        peak <= 4 * x.nbytes,
    )
