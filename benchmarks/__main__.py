"""Print the benchmark as a Markdown table. The exit status is 1 if a target is missed."""

import argparse
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import partial

from benchmarks import (
    auditing,
    batching,
    checking,
    compiled,
    derivatives,
    execution,
    growth,
    laplacian,
    layers,
    ops,
    recomputing,
    steps,
    toolkit,
    training,
)
from benchmarks.measure import HEADER, Row, machine
from benchmarks.models import MODELS

BENCHMARKS: dict[str, Callable[[], Iterator[Row]]] = {
    "opt": toolkit.opt,
    "startup": toolkit.startup,
    "vjp": toolkit.vjp,
    "pipeline": toolkit.pipeline,
    "steps": steps.compare,
    **{name: partial(execution.compare, model) for name, model in MODELS.items()},
    "onnx": compiled.compare,
    "layers": layers.compare,
    "ops": ops.compare,
    "derivatives": derivatives.compare,
    "laplacian": laplacian.compare,
    "training": training.compare,
    "recomputing": recomputing.compare,
    "batching": batching.compare,
    "checking": checking.compare,
    "checking-growth": checking.growth,
    "auditing": auditing.compare,
    "scaling": toolkit.scaling,
    "memory": toolkit.memory,
    "growth": growth.growth,
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help=f"any of: {', '.join(BENCHMARKS)} (default: all)"
    )
    names = parser.parse_args().names or list(BENCHMARKS)
    for name in (name for name in names if name not in BENCHMARKS):
        parser.error(f"there is no benchmark '{name}'")
    warnings.filterwarnings("ignore", module="paddle")
    print(machine(), HEADER, sep="\n\n", flush=True)
    missed = False
    for row in (row for name in names for row in BENCHMARKS[name]()):
        print(row, flush=True)
        missed |= row.met is False
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
