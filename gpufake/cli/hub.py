"""Inside the supervisor: where the program's processes meet. Only this user's can connect."""

from __future__ import annotations

import contextlib
import os
import selectors
import socket
import struct
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Final

from gpufake.cli.descendants import Descendants
from gpufake.cli.gauges import Gauge, Gauges
from gpufake.machine.ranks.link import Stop, socket_address

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

    from gpufake.cli.job import Job

_TICK_SECONDS: Final = 0.25
#: How long no process may have run, before it is clear that no thread or process is still to call.
_IDLE_SECONDS: Final = 2.0
#: The same, where some process may only be asleep.
_ASLEEP_SECONDS: Final = 30.0
#: Polling takes some share of a core.
_IDLE_SHARE: Final = 0.08


@dataclass(eq=False)
class _Client:
    connection: Connection
    process: int
    #: It stays open for as long as its process lives.
    is_for_life: bool = False

    def reply(self, answer: object) -> None:
        with contextlib.suppress(OSError):
            self.connection.send(answer)


class Hub:
    """Make it before the fork, and `close` it in the worker."""

    def __init__(self, gauges: Gauges, descendants: Descendants) -> None:
        self._gauges, self.descendants = gauges, descendants
        self.address = f"gpufake-{os.urandom(12).hex()}"
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(socket_address(self.address))
        self._listener.listen(socket.SOMAXCONN)
        self.was_used = False
        #: How many processes that have joined a world are alive.
        self.live_ranks = 0
        #: Whether a process on another machine may be running.
        self.is_busy_elsewhere: Callable[[], bool] = bool
        self._looked_at = self._busy_at = self._cpu_seconds = 0.0

    def close(self) -> None:
        self._listener.close()

    @cached_property
    def job(self) -> Job:
        from gpufake.cli.job import Job

        self.was_used = True
        return Job(lambda process: self.descendants.programs().keys() <= {process})

    @contextlib.contextmanager
    def serving(self) -> Iterator[None]:
        stop, stopped = socket.socketpair()
        thread = threading.Thread(target=self._serve, args=(stopped,))
        thread.start()
        try:
            yield
        finally:
            stop.close()
            thread.join()

    def _serve(self, stopped: socket.socket) -> None:
        with selectors.DefaultSelector() as selector:
            try:
                for each in (stopped, self._listener):
                    selector.register(each, selectors.EVENT_READ)
                while True:
                    for key, _ in selector.select(_TICK_SECONDS if self.was_used else None):
                        if key.fileobj is stopped:
                            return
                        if key.data is None:
                            self._accept(selector)
                        elif not self._hear(key.data):
                            selector.unregister(key.fileobj)
                            self._lose(key.data)
                    if self.was_used:
                        self._settle()
            finally:  # Whoever still waits then reports and ends.
                for key in selector.get_map().values():
                    key.fileobj.close()  # type: ignore[union-attr]

    def _accept(self, selector: selectors.BaseSelector) -> None:
        from multiprocessing.connection import Connection

        with self._listener.accept()[0] as line:
            peer = line.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("3i"))
            process, user, _ = struct.unpack("3i", peer)
            if user == os.geteuid():
                client = _Client(Connection(line.detach()), process)
                selector.register(client.connection, selectors.EVENT_READ, client)

    def _hear(self, client: _Client) -> bool:
        from gpufake.cli.job import LATER

        try:
            name, *arguments = client.connection.recv()
        except (EOFError, OSError):
            return False
        if name == "speak_for":  # A process on another machine.
            client.process = arguments[0]
            return True
        if name == "join" and not client.is_for_life:
            client.is_for_life = True
            self.live_ranks += 1
        if name != "tend":
            self._busy_at = time.monotonic()
        is_over = self.job.ending and name not in ("end", "reach_limit", "tend")
        answer: Any = (
            Stop(0)
            if is_over
            else getattr(self.job, name)(client.reply, client.process, *arguments)
        )
        if answer is not LATER:
            client.reply(answer)
        return True

    def _lose(self, client: _Client) -> None:
        client.connection.close()
        self.job.waiters[:] = [each for each in self.job.waiters if each.reply != client.reply]
        if client.is_for_life:
            self.live_ranks -= 1
            self.job.end(None, client.process, has_failed=True)

    def _settle(self) -> None:
        job, idle = self.job, self._idle_seconds()
        if idle >= _IDLE_SECONDS:
            is_sure = not self._may_yet_join()
            if is_sure or idle >= _ASLEEP_SECONDS:
                job.give_up_on_absent(is_sure)
        job.settle(idle >= _IDLE_SECONDS)
        if idle >= _ASLEEP_SECONDS:
            job.release_all()
        if job.ending:
            self._gauges[Gauge.STOP] = 1

    def _idle_seconds(self) -> float:
        """For how long ranks have waited while no process ran. It is 0 between looks."""
        now = time.monotonic()
        if not self.job.waiters or now < max(self._busy_at, self._looked_at) + _TICK_SECONDS:
            return 0.0
        seconds, is_running = self.descendants.activity()
        is_running |= self.is_busy_elsewhere()
        if is_running or abs(seconds - self._cpu_seconds) > _IDLE_SHARE * (now - self._looked_at):
            self._busy_at = now
        self._looked_at, self._cpu_seconds = now, seconds
        return now - self._busy_at

    def _may_yet_join(self) -> bool:
        """Whether there is a process that is neither a rank nor the parent of one."""
        parents = self.descendants.programs()
        known = [each for world in self.job.worlds for each in world.joined.values()]
        for process in known:
            if parents.get(process, 0) not in (0, *known):
                known.append(parents[process])
        return not parents.keys() <= set(known)
