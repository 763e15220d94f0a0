"""The command's standard streams and signals, set up so that nothing is lost without a word."""

import io
import os
import select
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from typing import Any


class OutputError(Exception):
    """Standard output cannot be written. It is no OSError, so it is never blamed on a file."""


class Terminated(BaseException):
    """A signal asks the process to end. Raising this lets drafts and children be cleaned up."""

    def __init__(self, number: int) -> None:
        self.status = 128 + number


class _Output(io.RawIOBase):
    """Writes all that it is given. Python's unbuffered standard output ignores a short write."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self.reader_left = False

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self.descriptor

    def isatty(self) -> bool:
        return os.isatty(self.descriptor)

    def write(self, data: Any) -> int:
        rest = memoryview(data)
        while rest and not self.reader_left:
            try:
                rest = rest[os.write(self.descriptor, rest) :]
            except BlockingIOError:
                select.select([], [self.descriptor], [])
            except BrokenPipeError:  # as in `irtool opt big.ir | head`; the status still counts
                self.reader_left = True
            except OSError as error:
                raise OutputError(error.strerror) from None
        return len(data)


@contextmanager
def standard_streams() -> Iterator[None]:
    """Standard output is UTF-8, as files are, and raises OutputError if it is full or closed."""
    with ExitStack() as stack:
        if sys.stderr is None:  # `print` would send the diagnostics to standard output
            stack.enter_context(redirect_stderr(io.StringIO()))
        if sys.stdout is sys.__stdout__:  # and not a caller's own stream
            original = sys.__stdout__
            if original is not None:
                original.flush()
            raw: Any = _Output(-1 if original is None else original.fileno())
            stream = io.TextIOWrapper(raw, "utf-8", "backslashreplace", write_through=True)
            stack.enter_context(redirect_stdout(stream))
        yield


@contextmanager
def signals_as_exceptions() -> Iterator[None]:
    def terminate(number: int, frame: object) -> None:
        signal.signal(number, signal.SIG_IGN)  # a second one must not stop the clean-up
        raise Terminated(number)

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for name in ("SIGTERM", "SIGHUP"):
                number = getattr(signal, name, None)
                if number is not None and signal.getsignal(number) is signal.SIG_DFL:
                    signal.signal(number, terminate)
                    stack.callback(signal.signal, number, signal.SIG_DFL)
        yield
