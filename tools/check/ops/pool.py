"""Checking ops on all cores, in processes that a back end may crash or hang.

The processes are forks, so they have the caller's plugins. Before each call of a back end, one
says which of the op's calls it is. If it then ends or falls silent, the op is checked again in a
new process, where that call is a failure and is not made. Where forks are unsafe, all runs here.
"""

import multiprocessing
import os
import signal
import sys
import time
from collections import deque
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from multiprocessing.connection import Connection, wait
from typing import Any

import attrs

from irtool.ir import IRError, OpDef
from irtool.tools.backends.paddle.scripts import PATIENCE
from irtool.tools.backends.paddle.worker import describe_ending
from irtool.tools.check.ops.any_backend import Guard
from irtool.tools.check.ops.cases import Failure, Result, Subject
from irtool.tools.check.ops.judging import Row, check_op

_FORKS = sys.platform == "linux"
_MOST_ENDINGS = 4  # of one op, after which its other calls are not made

Opener = Callable[[Guard], Subject]


@attrs.define
class _Task:
    index: int  # of the op
    endings: dict[int, str] = attrs.Factory(dict)  # by the number of the call


def check_all(
    ops: Sequence[OpDef], opener: Opener, prim: bool, jobs: int | None
) -> Generator[Row, None, None]:
    """In the order in which they are finished."""
    if not _FORKS:
        with closing(opener(lambda call: call())) as subject:
            yield from (check_op(op, subject, prim) for op in ops)
        return
    import ml_dtypes  # noqa: F401  # it takes a second, which each fork would spend again

    count = jobs or len(os.sched_getaffinity(0))
    tasks = deque(_Task(index) for index in range(len(ops)))
    busy: dict[Any, _Checker] = {}
    try:
        while tasks or busy:
            while tasks and len(busy) < count:
                checker = _Checker(ops, opener, prim)
                busy[checker.pipe] = checker
                checker.start(tasks.popleft())
            for pipe in wait(list(busy), timeout=1):
                if row := busy[pipe].receive():
                    yield row
                    busy[pipe].start(tasks.popleft()) if tasks else busy.pop(pipe).close()
            for checker in [checker for checker in busy.values() if checker.is_lost()]:
                busy.pop(checker.pipe).close()
                if checker.call is None:
                    yield _lost_row(ops[checker.task.index], checker.ending)
                else:
                    checker.task.endings[checker.call] = checker.ending
                    tasks.appendleft(checker.task)
    finally:
        for checker in busy.values():
            checker.close()


def _lost_row(op: OpDef, ending: str) -> Row:
    row = Row(op.name, why={"unknown": ending})
    row.counts["unknown"] = 1
    return row


class _Checker:
    """One process, as its parent sees it."""

    def __init__(self, ops: Sequence[OpDef], opener: Opener, prim: bool) -> None:
        self.pipe, other = multiprocessing.Pipe()
        self._process = multiprocessing.get_context("fork").Process(
            target=_serve, args=(other, self.pipe, ops, opener, prim), daemon=True
        )
        self._process.start()
        other.close()
        self.call: int | None = None  # that it is making
        self.ending = ""
        self._since = time.monotonic()

    def start(self, task: _Task) -> None:
        self.task = task
        self.pipe.send(task)

    def receive(self) -> Row | None:
        try:
            message = self.pipe.recv()
        except (EOFError, OSError):
            self._process.join()
            self.ending = describe_ending(self._process.exitcode or 0)
            return None
        if isinstance(message, BaseException):
            raise message
        if isinstance(message, Row):
            return message
        self.call, self._since = message, time.monotonic()
        return None

    def is_lost(self) -> bool:
        is_silent = self.call is not None and not self.pipe.poll()
        if not self.ending and is_silent and time.monotonic() - self._since > PATIENCE:
            self.ending = f"it still ran after {PATIENCE} s"
        return bool(self.ending)

    def close(self) -> None:
        self._process.kill()
        self._process.join()
        self.pipe.close()


def _serve(
    pipe: Connection, parents: Connection, ops: Sequence[OpDef], opener: Opener, prim: bool
) -> None:
    parents.close()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
    os.dup2(2, 1)  # what a back end prints must not get into the report
    task, calls = _Task(0), 0

    def guard(call: Callable[[], Result]) -> Result:
        nonlocal calls
        calls += 1
        if calls in task.endings:
            return Failure("ended", task.endings[calls])
        if len(task.endings) >= _MOST_ENDINGS and calls > max(task.endings):
            return Failure("untried", "the back end crashes or hangs too often")
        pipe.send(calls)
        result = call()
        pipe.send(None)
        return result

    try:
        subject = opener(guard)
        while True:
            task, calls = pipe.recv(), 0
            pipe.send(check_op(ops[task.index], subject, prim))
    except (EOFError, BrokenPipeError):  # the parent has gone
        return
    except IRError as error:
        pipe.send(error)
