"""What `irtool opt` can do around each pass: print the program, count its ops, and time it."""

import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from irtool.ir.core.program import Program
from irtool.passes.manager import IgnoresProgram
from irtool.passes.pipeline import Stage


class Dumps:
    """Instruments that print the program to standard error, in the syntax of `show`."""

    def __init__(self, show: Callable[[Program], str]) -> None:
        self.show = show

    @contextmanager
    def before(self, stage: Stage, program: Program) -> Iterator[None]:
        self._dump("before", stage, program)
        yield

    @contextmanager
    def after(self, stage: Stage, program: Program) -> Iterator[None]:
        yield
        self._dump("after", stage, program)

    @contextmanager
    def after_change(self, stage: Stage, program: Program) -> Iterator[None]:
        before = str(program)
        yield
        if str(program) != before:
            self._dump("after", stage, program)

    def _dump(self, when: str, stage: Stage, program: Program) -> None:
        print(f"// ----- IR {when} {stage.text} -----", file=sys.stderr)
        print(self.show(program), end="", file=sys.stderr)


@contextmanager
def statistics(stage: Stage, program: Program) -> Iterator[Counter[str]]:
    before, reported = Counter(op.name for op in program.walk()), Counter[str]()
    yield reported
    after = Counter(op.name for op in program.walk())
    lines = [f"{stage.text}: {before.total()} ops -> {after.total()} ops"]
    lines += [
        f"  {after[name] - before[name]:+6} {name}"
        for name in sorted(before | after)
        if after[name] != before[name]
    ]
    lines += [f"  {count:6} x {name}" for name, count in reported.most_common()]
    print("\n".join(lines), file=sys.stderr)


class Timing(IgnoresProgram):
    def __init__(self) -> None:
        self.rows: list[tuple[str, float]] = []

    @contextmanager
    def of(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.rows.append((name, time.perf_counter() - start))

    @contextmanager
    def __call__(self, stage: Stage, program: Program) -> Iterator[None]:
        with self.of(stage.text):
            yield

    def __str__(self) -> str:
        total = sum(seconds for _, seconds in self.rows)
        rows = [
            f"{seconds:9.4f} s {seconds / total:6.1%}  {name}"
            for name, seconds in [*self.rows, ("total", total)]
        ]
        return "\n".join(rows)
