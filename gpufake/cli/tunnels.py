"""One end of the connections between the hub and the processes of a rank on another machine."""

from __future__ import annotations

import contextlib
import os
import socket
import struct
import threading
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Any

#: The name of a method of whoever receives it, and the arguments.
Message = tuple[Any, ...]


class Tunnels:
    """`send` is called from other threads, with what the other end is to `deliver`."""

    def __init__(self, send: Callable[[Message], None]) -> None:
        self._send = send
        self._lines: dict[int, socket.socket] = {}

    def add(self, number: int, line: socket.socket) -> None:
        self._lines[number] = line
        in_background(self._read, number, _connection_on(line))

    def deliver(self, number: int, data: bytes | None) -> None:
        """None closes it."""
        with contextlib.suppress(KeyError, OSError):
            if data is None:
                with self._lines.pop(number) as line:
                    line.shutdown(socket.SHUT_RDWR)
            else:
                with _connection_on(self._lines[number]) as connection:
                    connection.send_bytes(data)

    def close(self) -> None:
        for number in list(self._lines):
            self.deliver(number, None)

    def _read(self, number: int, connection: Connection) -> None:
        with contextlib.suppress(EOFError, OSError), connection:
            while True:
                self._send(("deliver", number, connection.recv_bytes()))
        with contextlib.suppress(OSError):
            self._send(("deliver", number, None))


def _connection_on(line: socket.socket) -> Connection:
    return Connection(os.dup(line.fileno()))


def callers(listener: socket.socket) -> Iterator[tuple[socket.socket, int]]:
    """Each connection from a process of this user's, and that process."""
    while True:
        line = listener.accept()[0]
        peer = line.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("3i"))
        process, user, _ = struct.unpack("3i", peer)
        if user == os.geteuid():
            yield line, process
        else:
            line.close()


def in_background(work: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread
