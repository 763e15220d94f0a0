"""Timing, and the rows of the table."""

import math
import os
import platform
import re
import time
from collections.abc import Callable, Sequence
from importlib.metadata import distributions
from pathlib import Path
from typing import NamedTuple

import numpy as np

import irtool
from irtool import Array

Runner = Callable[[], Sequence[Array]]
PACKAGES = ("numpy", "paddlepaddle", "onnxruntime", "xdsl", "jax", "torch")
HEADER = (
    "| work | irtool | peer | peer's figure | ratio | target | met |\n|---|--:|---|--:|--:|---|---|"
)


class Row(NamedTuple):
    work: str
    ours: str
    peer: str
    theirs: str
    ratio: float
    target: str
    met: bool | None  # None for a row that has no target

    def __str__(self) -> str:
        verdict = "" if self.met is None else "yes" if self.met else "**no**"
        return f"| {' | '.join([*self[:4], f'{self.ratio:.2f}', self.target, verdict])} |"


def seconds(amount: float) -> str:
    return f"{amount:.3g} s"


def race(work: str, ours: float, peer: str, theirs: float, least: float | None) -> Row:
    """A row whose ratio says how many times faster irtool is."""
    target, met = ("", None) if least is None else (f"≥ {least:g}", theirs / ours >= least)
    return Row(work, seconds(ours), peer, seconds(theirs), theirs / ours, target, met)


def overhead(work: str, ours: float, peer: str, theirs: float, most: float) -> Row:
    """A row whose ratio says how many times longer irtool takes."""
    ratio = ours / theirs
    return Row(work, seconds(ours), peer, seconds(theirs), ratio, f"≤ {most:g}", ratio <= most)


def fastest(
    rounds: int, *contenders: Callable[[], object], clock: Callable[[], float] = time.perf_counter
) -> list[float]:
    """The least time of each. They take turns, so that a busy spell slows them all."""
    best = [math.inf] * len(contenders)
    for _ in range(rounds):
        for index, contender in enumerate(contenders):
            start = clock()
            contender()
            best[index] = min(best[index], clock() - start)
    return best


def require_agreement(ours: Runner, theirs: Runner, tolerance: float) -> None:
    """Compare by each array's norm; or, for one that is only noise, by a part of the largest."""
    pairs = list(zip(ours(), theirs(), strict=True))
    floor = 1e-4 * max(float(np.linalg.norm(expected)) for _, expected in pairs)
    for index, (found, expected) in enumerate(pairs):
        error = np.linalg.norm(found - expected) / max(float(np.linalg.norm(expected)), floor)
        if found.shape != expected.shape or not error <= tolerance:
            raise SystemExit(f"result {index} differs from the peer's, by {error:.2g} of its norm")


def runner(program: irtool.Program, inputs: dict[str, Array], names: Sequence[str]) -> Runner:
    return lambda: list(map(irtool.run(program, inputs).__getitem__, names))


def machine() -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    installed = {package.name.lower(): package.version for package in distributions()}
    versions = ", ".join(f"{name} {installed[name]}" for name in PACKAGES if name in installed)
    processor = model[1] if model else platform.machine()
    return f"{processor}, {os.cpu_count()} cores; Python {platform.python_version()}, {versions}."
