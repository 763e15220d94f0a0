"""Calling functions in a child process, where Paddle may abort or hang without harm to irtool.

    with Worker() as worker:
        outputs = worker.call(function, argument, timeout=60)  # or raises Failure

The function is passed by name, so it stands at the top level of a module that can be imported. Its
arguments and its result are pickled. The process starts when it is needed, and ends with irtool's.
"""

import os
import pickle
import queue
import re
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from typing import IO, Any, Literal, Self, TypeVar

from irtool.dialects.paddle.versions import installed_version
from irtool.ir import IRError
from irtool.tools.backends.paddle import serving

T = TypeVar("T")

_REASON = re.compile(  # an error in a PyLayer's backward function follows a bare "(External)"
    r"^(?!.*\(External\) *$)\s*(?:\w+: )?(\(\w+\) .*|\w+Error: (?!In user code)\S.*)", re.MULTILINE
)
_MAX_REASON = 400  # characters
_FORKS = sys.platform == "linux"  # macOS's system libraries do not survive a fork


class Failure(IRError):
    """A call gave no result: it raised an exception, ended its process, or took too long."""

    def __init__(self, kind: Literal["raised", "ended", "timeout"], reason: str) -> None:
        super().__init__(f"Paddle failed: {reason}")
        self.kind, self.reason = kind, reason


def reason_in(report: str) -> str:
    """Paddle's reports run to pages of call stacks, of which one line says what is wrong."""
    match = _REASON.search(report)
    reason = match[1] if match else report.strip().partition("\n")[0]
    return re.sub(r"\s*\(at \S+:\d+\)", "", reason)[:_MAX_REASON]


def describe_ending(status: int, log: str = "") -> str:
    ending = signal.strsignal(-status) if status < 0 else f"exit status {status}"
    reasons = _REASON.findall(log)
    return f"its process ended ({ending})" + (f": {reasons[-1]}" if reasons else "")


def import_paddle() -> None:
    installed_version()
    import paddle

    paddle.disable_signal_handler()  # it allocates, and so hangs on a corrupted heap


class Worker:
    """One call at a time, in a process that is replaced after an abort or a timeout.

    `environment` adds to the process's variables, and `setup` is its first call.
    With `isolated`, no call sees what another has left in Paddle's caches or on the heap.
    """

    def __init__(
        self,
        environment: Mapping[str, str] | None = None,
        *,
        isolated: bool = False,
        setup: Callable[[], None] = import_paddle,
    ) -> None:
        self._environment, self._isolated, self._setup = environment or {}, isolated, setup
        self._process: Process | None = None
        self._lock = threading.Lock()
        self.log = ""  # what the last call printed

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        if self._process is not None:
            self._process.close()
            self._process = None

    def call(self, function: Callable[..., T], *arguments: Any, timeout: float | None = None) -> T:
        """`timeout` is in seconds, and leaves out the start of the process.

        An earlier call may have corrupted the heap. So a call that ends a used process is made once
        more, in a new one.
        """
        with self._lock:
            is_used = self._process is not None and not self._isolated
            try:
                return self._call(function, arguments, timeout)
            except Failure as failure:
                if failure.kind != "ended" or not is_used:
                    raise
            return self._call(function, arguments, timeout)

    def _call(self, function: Callable[..., T], arguments: Any, timeout: float | None) -> T:
        process, is_reusable = self._started(), False
        try:
            result = process.submit(function, *arguments).result(timeout)
            is_reusable = True
            return result
        except Failure:
            is_reusable = process.is_running()
            raise
        except TimeoutError:
            raise Failure("timeout", f"it did not finish in {timeout:g} s") from None
        finally:
            if not is_reusable or (self._isolated and not _FORKS):
                self.close()
            self.log = process.log

    def _started(self) -> "Process":
        if self._process is None:
            self._process = Process(self._environment, self._isolated and _FORKS)
            try:
                self._process.submit(self._setup).result()
            except Failure as failure:
                self.close()
                hint = "see whether `python -c 'import paddle'` works"
                raise IRError(f"Paddle does not start: {failure.reason}", hint=hint) from None
            except BaseException:
                self.close()
                raise
        return self._process


class Process:
    """One child, and the thread that talks to it. Calls are made in the order of submission.

    With `forks`, each call but the first runs in a fork of the child.
    """

    def __init__(self, environment: Mapping[str, str], forks: bool = False) -> None:
        self.log = ""  # what the last call printed
        self._calls: queue.SimpleQueue[tuple[bytes, Future[Any]] | None] = queue.SimpleQueue()
        started: Future[subprocess.Popen[bytes]] = Future()
        command = [sys.executable, "-P", serving.__file__, *[serving.ISOLATED] * forks]
        # Linux ends the child with the thread that started it, so that is the thread made here.
        arguments = (command, os.environ | environment, started)
        self._thread = threading.Thread(target=self._talk, args=arguments, daemon=True)
        self._thread.start()
        self.child = started.result()

    def submit(self, function: Callable[..., T], *arguments: Any) -> Future[T]:
        future: Future[T] = Future()
        self._calls.put((pickle.dumps((function, arguments)), future))
        return future

    def is_running(self) -> bool:
        return self.child.poll() is None

    def close(self) -> None:
        self.child.kill()
        self._calls.put(None)
        self._thread.join()

    def _talk(
        self,
        command: list[str],
        variables: dict[str, str],
        started: Future[subprocess.Popen[bytes]],
    ) -> None:
        pipe = subprocess.PIPE
        try:
            with (
                tempfile.TemporaryFile(buffering=0) as log,
                subprocess.Popen(
                    command, stdin=pipe, stdout=pipe, stderr=log, env=variables
                ) as child,
            ):
                started.set_result(child)
                _send(child, pickle.dumps(sys.path))
                for request, future in iter(self._calls.get, None):
                    try:
                        future.set_result(self._exchange(child, request, log))
                    except Exception as error:
                        future.set_exception(error)
        except OSError as error:  # once it has started, only closing its pipe fails
            if not started.done():
                started.set_exception(IRError(f"cannot start a process for Paddle: {error}"))

    def _exchange(self, child: subprocess.Popen[bytes], request: bytes, log: IO[bytes]) -> Any:
        assert child.stdout is not None
        _send(child, request)
        reply = serving.receive(child.stdout)
        outcome, value = pickle.loads(reply) if reply else (serving.ENDED, child.wait())
        self.log = _drained(log)
        if outcome == serving.RAISED:
            raise Failure("raised", reason_in(str(value)))
        if outcome == serving.ENDED:
            raise Failure("ended", describe_ending(value, self.log))
        return value


def _send(child: subprocess.Popen[bytes], message: bytes) -> None:
    assert child.stdin is not None
    with suppress(OSError):  # it has ended, which the missing reply will show
        serving.send(child.stdin, message)


def _drained(log: IO[bytes]) -> str:
    """The child shares the file's position, so it too goes on at the start."""
    log.seek(0)
    text = log.read().decode("utf-8", "replace")
    log.seek(0)
    log.truncate()
    return text


_shared: dict[tuple[int, frozenset[tuple[str, str]]], Worker] = {}


def shared_worker() -> Worker:
    """A worker that stays, since Paddle takes seconds to import.

    Paddle reads its flags as it starts, so other flags get another worker, as a fork does.
    """
    flags = frozenset(item for item in os.environ.items() if item[0].upper().startswith("FLAGS_"))
    return _shared.setdefault((os.getpid(), flags), Worker())
