"""Telling whoever waits how far a check has come."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")
Progress = Callable[[str, float, float], None]
"""Takes a label, the work done, and all the work."""

_QUIET_SECONDS = 1  # a quick check shows nothing
_display: ContextVar[Progress | None] = ContextVar("progress", default=None)


def tracked(label: str, items: Sequence[T]) -> Iterator[T]:
    display = _display.get()
    for done, item in enumerate(items):
        if display:
            display(label, done, len(items))
        yield item


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """Inside the block, a terminal shows what is `tracked`, or given to the function."""
    if outer := _display.get():
        yield outer
        return
    start, bar = time.monotonic(), None

    def update(label: str, done: float, total: float) -> None:
        nonlocal bar
        if bar is None and sys.stderr.isatty() and time.monotonic() - start > _QUIET_SECONDS:
            from rich.console import Console
            from rich.progress import Progress

            bar = Progress(console=Console(stderr=True), transient=True)
            bar.add_task(label)
            bar.start()
        if bar:
            bar.update(bar.task_ids[0], description=label, completed=done, total=total)

    token = _display.set(update)
    try:
        yield update
    finally:
        _display.reset(token)
        if bar:
            bar.stop()
