"""The key-value store through which local ranks find each other, on the loopback address.

Paddle's own server listens on every address of the machine, whatever it is told. So the ranks are
all clients, of this one. A request is a 32-bit command and a key; strings have a 64-bit length.
"""

import socketserver
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

LOOPBACK = "127.0.0.1"
_ADD, _GET, _CHECK, _SET, _WAIT = range(5)
_STOP_WAIT, _READY, _NOT_READY = range(1, 4)
_MAX_STRING = 1 << 20  # the values are addresses


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self) -> None:
        super().__init__((LOOPBACK, 0), _Client)
        self.values: dict[bytes, bytes] = {}
        self.changed = threading.Condition()
        self.is_closed = False


class _Client(socketserver.StreamRequestHandler):
    server: _Server

    def handle(self) -> None:
        with suppress(OSError, struct.error, KeyError, ValueError):  # it has gone, or is no rank
            while True:
                command, key = self._number("i"), self._string()
                self.wfile.write(self._reply(command, key))

    def _number(self, form: str) -> int:
        number: int = struct.unpack(form, self.rfile.read(struct.calcsize(form)))[0]
        return number

    def _string(self) -> bytes:
        length = self._number("Q")
        if length > _MAX_STRING:
            raise ValueError(length)
        return self.rfile.read(length)

    def _reply(self, command: int, key: bytes) -> bytes:
        server, values = self.server, self.server.values
        if command == _SET:
            value = self._string()
            with server.changed:
                values[key] = value
                server.changed.notify_all()
            return b""
        if command == _ADD:
            amount = self._number("q")
            with server.changed:
                total = int(values.get(key, 0)) + amount
                values[key] = b"%d" % total
                server.changed.notify_all()
            return struct.pack("q", total)
        if command == _WAIT:
            with server.changed:
                server.changed.wait_for(lambda: key in values or server.is_closed)
            return struct.pack("i", _STOP_WAIT)
        if command == _CHECK:
            return struct.pack("i", _READY if key in values else _NOT_READY)
        if command == _GET:
            return struct.pack("Q", len(values[key])) + values[key]
        raise ValueError(command)


@contextmanager
def serving() -> Iterator[int]:
    """Gives the port, which the system has chosen."""
    with _Server() as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()
            with server.changed:
                server.is_closed = True
                server.changed.notify_all()
