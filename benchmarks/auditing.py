"""What an audit of eager code costs, beside one training step. Each has a process of its own."""

import re
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from benchmarks.measure import Row, fastest, seconds

_MODELS = ("ResNet-50", "a detector", "a two-layer language model")
_SAMPLE_SECONDS = 0.2


def compare() -> Iterator[Row]:
    for name in _MODELS:
        step, step_memory = _measured(name, "step")
        audit, memory = _measured(name, "eager")
        most = 10 * step + 3
        work, peer = f"the audit of {name} in eager mode", "one training step"
        yield Row(
            work,
            seconds(audit),
            peer,
            seconds(step),
            audit / step,
            f"≤ {most:.3g} s",
            audit <= most,
        )
        ratio = memory / step_memory
        yield Row(
            "the same, memory",
            f"{memory} MiB",
            peer,
            f"{step_memory} MiB",
            ratio,
            "≤ 3",
            ratio <= 3,
        )
    both, _ = _measured(name, "eager,to_static")
    yield Row(
        "the same, with `to_static`",
        seconds(both),
        peer,
        seconds(step),
        both / step,
        "≤ 15 s",
        both <= 15,
    )


def _measured(name: str, modes: str) -> tuple[float, int]:
    """The seconds, and the most MiB that the process and its forks held together."""
    command = [sys.executable, "-W", "ignore", "-m", __name__, name, modes]
    peak = 0
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        while process.poll() is None:
            peak = max(peak, _kibibytes(str(process.pid)))
            time.sleep(_SAMPLE_SECONDS)
        printed = process.communicate()[0]
    if process.returncode:
        raise SystemExit(f"{name}: {printed}")
    return float(printed), peak >> 10


def _kibibytes(process: str) -> int:
    """A shared page counts once."""
    with suppress(OSError):
        own = re.search(r"Pss: *(\d+)", Path(f"/proc/{process}/smaps_rollup").read_text())
        children = Path(f"/proc/{process}/task/{process}/children").read_text().split()
        return (int(own[1]) if own else 0) + sum(map(_kibibytes, children))
    return 0


def _main(name: str, modes: str) -> None:
    import paddle

    import irtool
    from benchmarks.eager_models import EXAMPLES

    paddle.seed(0)
    model, arguments = EXAMPLES[name]()
    optimizer = paddle.optimizer.SGD(1e-4, parameters=model.parameters())

    def step() -> None:
        model(*arguments).backward()
        optimizer.step()
        optimizer.clear_grad()

    def audit() -> None:
        if not (report := irtool.audit_layer(model, arguments, modes=modes.split(","))):
            raise SystemExit(str(report))

    print(*(fastest(3, step) if modes == "step" else fastest(1, audit)))


if __name__ == "__main__":
    _main(*sys.argv[1:])
