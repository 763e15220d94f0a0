"""Running code that may crash or hang in a fork of this process, which has the user's objects.

A device's context does not survive a fork, and only Linux forks a process with threads safely.
Elsewhere the tasks run in this process.
"""

import ctypes
import mmap
import os
import pickle
import random
import shutil
import signal
import sys
import time
import traceback
import warnings
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from multiprocessing import connection
from typing import Any, Generic, NamedTuple, NoReturn, TypeVar

import attrs

T = TypeVar("T")
Frame = tuple[str, int]
"""A file and a line."""

BOARD_BYTES = 4096
TRANSLATED = os.path.expanduser("~/.cache/paddle/to_static_tmp")  # a folder for each process
_MOST_WORKERS = 4  # each holds the operands of one step, in float64
_PR_SET_PDEATHSIG = 1
_board: mmap.mmap | None = None


class Crash(NamedTuple):
    reason: str  # as a predicate: "crashed (Segmentation fault)"
    activity: str | None = None  # what was last announced
    frame: Frame | None = None

    @classmethod
    def on(cls, board: bytes, reason: str) -> "Crash":
        activity, file, line = board.decode(errors="replace").split("\0")[:3]
        return cls(reason, activity or None, (file, int(line)) if line.isdigit() else None)


@attrs.frozen
class Task(Generic[T]):
    run: Callable[[], T]
    seconds: float | None = None
    group: Hashable = None  # tasks that fill the same caches, and so go to one process


def announce_on(board: mmap.mmap | None) -> None:
    global _board
    _board = board


def announce(activity: str, frame: Frame | None) -> None:
    """Leave word of what is about to run, for whoever outlives this process."""
    if _board is not None:
        file, line = frame or ("", "")
        text = f"{activity}\0{file}\0{line}\0".encode(errors="replace")[-BOARD_BYTES:]
        _board[: len(text)] = text


def ending(status: int) -> str:
    return (
        f"crashed ({signal.strsignal(-status)})" if status < 0 else f"exited with status {status}"
    )


def can_isolate() -> bool:
    import paddle

    return sys.platform == "linux" and str(paddle.get_device()) == "cpu"


def isolated(tasks: Sequence[Task[T]], quiet: bool = True) -> Iterator[tuple[int, T | Crash]]:
    """The number and the result of each task, as it ends. An exception is raised again here.

    A process takes many tasks in turn. With `quiet`, what they print is dropped.
    """
    if not can_isolate():
        yield from enumerate(task.run() for task in tasks)
        return
    groups: dict[Hashable, deque[int]] = defaultdict(deque)
    for number, task in enumerate(tasks):
        groups[number if task.group is None else task.group].append(number)
    pending = deque(groups.values())
    most = min(len(os.sched_getaffinity(0)), _MOST_WORKERS)
    busy: dict[Any, _Worker] = {}
    try:
        while pending or busy:
            while pending and len(busy) < most:
                worker = _Worker(tasks, quiet)
                worker.start(pending.popleft())
                busy[worker.pipe] = worker
            ready = connection.wait(list(busy), timeout=1)
            for worker in [w for pipe, w in busy.items() if pipe in ready or w.is_late]:
                number, result = worker.number, worker.result()
                if worker.rest:
                    pending.appendleft(worker.rest)
                if pending and not isinstance(result, Crash):
                    worker.start(pending.popleft())
                else:
                    busy.pop(worker.pipe).end()
                yield number, result
    finally:
        for worker in busy.values():
            worker.end()


class _Worker:
    def __init__(self, tasks: Sequence[Task[Any]], quiet: bool) -> None:
        self._tasks, self._board = tasks, mmap.mmap(-1, BOARD_BYTES)
        self.pipe, theirs = connection.Pipe()
        self._status: int | None = None
        state = random.getstate()  # which Python seeds anew in a child
        _flush()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # of the threads
            self._pid = os.fork()
        if not self._pid:
            random.setstate(state)
            self._serve(theirs, quiet)
        theirs.close()

    def start(self, group: deque[int]) -> None:
        """Start on the first task of a group."""
        self.number, self.rest = group.popleft(), group
        self._started = time.monotonic()
        self._board[:3] = bytes(3)
        self.pipe.send(self.number)

    @property
    def is_late(self) -> bool:
        seconds = self._tasks[self.number].seconds
        return seconds is not None and time.monotonic() - self._started > seconds

    def result(self) -> Any:
        if not self.pipe.poll():
            seconds = self._tasks[self.number].seconds
            return Crash.on(self._board[:], f"did not end within {seconds:.0f} seconds")
        try:
            result, error = self.pipe.recv()
        except (EOFError, ConnectionError):
            self._status = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
            return Crash.on(self._board[:], ending(self._status))
        if error is not None:
            raise error
        return result

    def end(self) -> None:
        if self._status is None:
            os.kill(self._pid, signal.SIGKILL)
            self._status = os.waitpid(self._pid, 0)[1]
        self.pipe.close()
        # Paddle removes it only at a normal exit.
        shutil.rmtree(os.path.join(TRANSLATED, str(self._pid)), ignore_errors=True)

    def _serve(self, pipe: Any, quiet: bool) -> NoReturn:
        try:
            self.pipe.close()
            _settle_in(quiet)
            announce_on(self._board)
            while True:
                pipe.send_bytes(_outcome_of(self._tasks[pipe.recv()]))
        finally:
            os._exit(1)


def _outcome_of(task: Task[Any]) -> bytes:
    try:
        return pickle.dumps((task.run(), None))
    except Exception as error:
        trace = traceback.format_exc()
        with suppress(Exception):
            error.add_note(trace)
            return pickle.dumps((None, pickle.loads(pickle.dumps(error))))
        return pickle.dumps((None, RuntimeError(trace)))
    finally:
        _flush()


def _flush() -> None:
    sys.stdout.flush()
    sys.stderr.flush()


def _settle_in(quiet: bool) -> None:
    """End with the parent, at once on a fault, and use none of the thread pools that it left."""
    import faulthandler

    import paddle

    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    faulthandler.disable()
    paddle.disable_signal_handler()
    paddle.base.core.set_num_threads(1)
    if quiet:
        sys.stdout = sys.stderr = open(os.devnull, "w")  # noqa: SIM115
        for descriptor in (1, 2):
            os.dup2(sys.stdout.fileno(), descriptor)
