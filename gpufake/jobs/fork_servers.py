"""Starts commands by forking a process that has made their imports. `cli/fork_server.py` is it."""

from __future__ import annotations

import contextlib
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from functools import partial
from multiprocessing.connection import Connection
from typing import IO, Any, Final

from gpufake.jobs.processes import OwnedProcess, ProcessGroup, python_command
from gpufake.jobs.scope import POLL_SECONDS, Scope

#: The server's answers. These two come with the process's id, and then with its exit status.
STARTED: Final = "started"
ENDED: Final = "ended"
#: The command needs other imports. It comes with a key for them.
MISMATCH: Final = "mismatch"
#: The command must start afresh.
REFUSED: Final = "refused"


def fork_command(
    scope: Scope,
    arguments: Sequence[str],
    folder: str,
    environment: Mapping[str, str],
    outputs: Sequence[IO[bytes]],
) -> ForkedProcess | None:
    """None if the command must start afresh. `outputs` are its standard output and error."""
    if sys.platform != "linux":  # Elsewhere, the system's own libraries do not survive a fork.
        return None
    start = partial(_Server, arguments, folder, environment)
    imports = None
    for _ in range(2):
        server = scope.share((_Server, folder, frozenset(environment.items()), imports), start)
        ours, theirs = socket.socketpair()
        for end in (ours, theirs):
            end.setblocking(True)  # This process may have set a default timeout.
        with contextlib.ExitStack() as unless_started:
            line = unless_started.enter_context(Connection(ours.detach()))
            try:
                with theirs:
                    server.hand_over(theirs, outputs)
                line.send(list(arguments))
                while not line.poll(POLL_SECONDS):
                    scope.check()
                answer, detail = line.recv()
            except (EOFError, ConnectionError):  # The imports crashed, or the server was killed.
                return None
            if answer == STARTED:
                unless_started.pop_all()
                return ForkedProcess(detail, line)
        if answer != MISMATCH:
            break
        imports = detail
    return None


class _Server:
    def __init__(self, arguments: Sequence[str], folder: str, variables: Mapping[str, str]) -> None:
        """It makes the imports of the command with these arguments."""
        self._socket, theirs = socket.socketpair()
        self._socket.setblocking(True)
        with theirs, tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
            self._process = OwnedProcess(
                [*python_command("gpufake.cli.fork_server"), str(theirs.fileno()), *arguments],
                cwd=folder,
                env=variables,
                stdout=stdout,
                stderr=stderr,
                pass_fds=[theirs.fileno()],
            )

    def hand_over(self, line: socket.socket, outputs: Sequence[IO[bytes]]) -> None:
        socket.send_fds(self._socket, [b"."], [line.fileno(), *(f.fileno() for f in outputs)])

    def close(self) -> None:
        self._socket.close()
        self._process.end()


class ForkedProcess(ProcessGroup):
    """The server is its parent, and passes its exit status on."""

    def __init__(self, pid: int, line: Connection) -> None:
        self.pid, self._line = pid, line
        self.returncode: Any = None
        #: The server has died, so the exit status is not known.
        self.is_lost = False
        self._guard_group()
        with contextlib.suppress(ConnectionError):
            line.send_bytes(b"")  # It waits for this, since only now can it not outlive us.

    def wait(self, timeout: float | None = None) -> int:
        if self.returncode is None:
            if not self._line.poll(timeout):
                raise subprocess.TimeoutExpired(str(self.pid), timeout or 0)
            with self._line:
                try:
                    _, self.returncode = self._line.recv()
                except (EOFError, ConnectionError):
                    self.returncode, self.is_lost = -signal.SIGKILL, True
        return int(self.returncode)
