"""The main program of a worker's process: `python serving.py [isolated]`. See worker.py.

Requests come on standard input and replies leave on standard output, each a pickle that follows its
length. What Paddle prints goes to standard error.
"""

import ctypes
import os
import pickle
import queue
import signal
import struct
import sys
import threading
import traceback
from typing import IO, NoReturn

RETURNED, RAISED, ENDED = "returned", "raised", "ended"
ISOLATED = "isolated"

_LENGTH = struct.Struct("<Q")
_PR_SET_PDEATHSIG = 1  # from linux/prctl.h


def send(pipe: IO[bytes], message: bytes) -> None:
    pipe.write(_LENGTH.pack(len(message)))
    pipe.write(message)
    pipe.flush()


def receive(pipe: IO[bytes]) -> bytes | None:
    """None if the other process has ended."""
    header = pipe.read(_LENGTH.size)
    if len(header) < _LENGTH.size:
        return None
    (length,) = _LENGTH.unpack(header)
    message = pipe.read(length)
    return message if len(message) == length else None


def _answer(request: bytes) -> bytes:
    try:
        function, arguments = pickle.loads(request)
        return pickle.dumps((RETURNED, function(*arguments)))
    except Exception as error:
        traceback.print_exc()
        return pickle.dumps((RAISED, f"{type(error).__name__}: {error}"))
    finally:
        sys.stdout.flush()


def _answer_in_fork(request: bytes) -> bytes:
    reading, writing = os.pipe()
    if not (fork := os.fork()):
        try:
            _die_with_parent()
            with open(writing, "wb") as pipe:
                send(pipe, _answer(request))
        finally:
            os._exit(0)
    os.close(writing)
    with open(reading, "rb") as pipe:
        reply = receive(pipe)
    status = os.waitstatus_to_exitcode(os.waitpid(fork, 0)[1])
    return reply or pickle.dumps((ENDED, status))


def _die_with_parent() -> None:
    """Unlike `_listen`, this works while a call that hangs holds Python's lock."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _listen(pipe: IO[bytes], requests: queue.SimpleQueue[bytes]) -> NoReturn:
    """The pipe closes however the parent ends, and then this process ends too, even in a call."""
    while request := receive(pipe):
        requests.put(request)
    os._exit(0)


def main(isolated: bool) -> None:
    _die_with_parent()
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    with open(os.dup(1), "wb") as replies:
        os.dup2(2, 1)
        requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        sys.path[:] = pickle.loads(receive(sys.stdin.buffer) or b"")
        # On Windows, loading a library blocks while another thread reads standard input.
        send(replies, _answer(receive(sys.stdin.buffer) or b""))
        threading.Thread(target=_listen, args=(sys.stdin.buffer, requests), daemon=True).start()
        while True:
            send(replies, (_answer_in_fork if isolated else _answer)(requests.get()))


if __name__ == "__main__":
    main(ISOLATED in sys.argv)
