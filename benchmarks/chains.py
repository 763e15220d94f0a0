"""Chains of elementwise ops.

As a script, it prints the seconds and peak bytes that transforming one takes.
"""

import itertools
import re
import sys
from collections.abc import Callable
from pathlib import Path

import irtool
from benchmarks.measure import fastest
from irtool import pd
from irtool.ir import Builder, DType, TensorType, Value

PIPELINE = "vjp,decompose,canonicalize,cse,dce"
_LINKS: list[Callable[[Value, Value], Value]] = [
    lambda y, _: pd.tanh(y),
    pd.multiply,
    lambda y, _: pd.sin(y),
    pd.add,
]


def chain(length: int, size: int = 8, fetched: bool = True) -> irtool.Program:
    program = irtool.Program()
    y = x = program.add_input("x", TensorType([size], DType.float32))
    with Builder(program.block):
        for link in itertools.islice(itertools.cycle(_LINKS), length):
            y = link(y, x)
    program.add_outputs({"y": y} if fetched else {})
    return program


def _peak_bytes() -> int:
    """From Linux's own count: that of `getrusage` starts from the parent's."""
    return int(re.findall(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())[0]) * 1024


if __name__ == "__main__":
    program = chain(int(sys.argv[1]))
    print(*fastest(1, lambda: irtool.apply(program, PIPELINE)), _peak_bytes())
