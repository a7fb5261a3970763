"""A process on a Dask worker that exchanges messages with its owner while it runs.

They travel through the scheduler's queues, so nothing of ours listens on the network.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import queue
import re
import socket
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from functools import partial
from multiprocessing.connection import Connection, Pipe
from typing import Any, Final

from gpufake import __version__
from gpufake.jobs import remote
from gpufake.jobs.cluster import CONNECT_SECONDS, ClusterPool
from gpufake.jobs.commands import Command, _tail
from gpufake.jobs.errors import JobLostError, PoolError
from gpufake.jobs.processes import OwnedProcess
from gpufake.jobs.scope import POLL_SECONDS, Scope

#: The first message of a job, which starts its process only once it has the same in answer.
_HELLO: Final = "hello"
_CENSUS_SECONDS: Final = 0.5
_START: Final = """import pkgutil, sys
if not sys.flags.safe_path: sys.path[0] = sys.executable
from multiprocessing.connection import Connection
pkgutil.resolve_name(sys.argv[1])(Connection(int(sys.argv[2])))"""
#: Variables that start so describe a machine or a login, so a worker keeps its own.
_OF_THE_MACHINE: Final = ("LD_", "XDG_", "CONDA_", "SSH_", "DASK_", "VIRTUAL_ENV", "PYTHONHOME")
_OF_THE_LOGIN: Final = ("PATH", "HOME", "USER", "LOGNAME", "HOSTNAME", "TMPDIR", "TMP", "TEMP")
#: Nor do these travel, since Dask's connections are often not encrypted.
_SECRET: Final = re.compile(r"(^|_)(TOKEN|SECRET|PASSWORD|PASSWD|KEY|CREDENTIALS?)(_|$)", re.I)


class _Channel:
    """Messages arrive in order. Any thread may send, and none waits for that."""

    def __init__(self, client: Any, inward: str, outward: str) -> None:
        from distributed import Queue

        self._inward, self._outward = Queue(inward, client), Queue(outward, client)
        self._inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._outbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.send = self._outbox.put
        self.is_broken = False
        self._threads = [
            threading.Thread(target=self._carry, args=[each], daemon=True)
            for each in (self._read, self._write)
        ]
        for thread in self._threads:
            thread.start()

    def receive(self) -> Any:
        """None if nothing comes soon."""
        with contextlib.suppress(queue.Empty):
            return self._inbox.get(timeout=POLL_SECONDS)
        return None

    def close(self) -> None:
        self._outbox.put(None)
        for thread in self._threads:
            thread.join(CONNECT_SECONDS)
        with contextlib.suppress(Exception):
            self._inward.close()
            self._outward.close()

    def _carry(self, work: Callable[[], None]) -> None:
        try:
            work()
        except (Exception, CancelledError):
            self.is_broken = True

    def _read(self) -> None:
        # The scheduler would log each wait that timed out, so an empty batch ends this one.
        while batch := self._inward.get():
            for message in pickle.loads(batch):
                self._inbox.put(message)

    def _write(self) -> None:
        while True:
            batch = [self._outbox.get()]
            while not self._outbox.empty():
                batch.append(self._outbox.get())
            self._outward.put(pickle.dumps([each for each in batch if each is not None]))
            if None in batch:
                self._inward.put(b"")
                return


class Partner(Command):
    """Calls `function`, written `module:name`, with a `Connection` in a process of its own.

    It gets `variables`, apart from those that describe this machine.
    """

    def __init__(self, function: str, needs: Sequence[str], variables: Mapping[str, str]) -> None:
        super().__init__([function], needs)
        self._variables = {k: v for k, v in variables.items() if not _is_local(k)}

    def converse(self, name: str, scope: Scope) -> None:
        import distributed

        distributed.secede()  # Partners may wait for each other, so none may hold a thread.
        channel = _Channel(distributed.get_client(), f"{name}-down", f"{name}-up")
        with contextlib.closing(channel):
            channel.send(_HELLO)
            while channel.receive() != _HELLO:
                scope.check()
            self._check_files()
            self._attend(channel, scope)

    def _attend(self, channel: _Channel, scope: Scope) -> None:
        ours, theirs = Pipe()
        with ours, tempfile.TemporaryFile() as stderr:
            with theirs:
                process = OwnedProcess(
                    [sys.executable, "-c", _START, *self._arguments, str(theirs.fileno())],
                    cwd=self._folder,
                    env=self._environment(),
                    pass_fds=[theirs.fileno()],
                    stdout=subprocess.DEVNULL,
                    stderr=stderr,
                )
            reader = threading.Thread(target=_forward, args=[ours, channel], daemon=True)
            try:
                reader.start()
                while process.poll() is None and not channel.is_broken:
                    scope.check()
                    if (message := channel.receive()) is not None:
                        with contextlib.suppress(OSError):
                            ours.send_bytes(message)
            finally:
                process.end(gently=True)
                reader.join(CONNECT_SECONDS)
            if status := process.returncode:
                words = _tail(stderr).strip().rpartition("\n")[2] or f"status {status}"
                raise PoolError(f"its process on {socket.gethostname()} failed ({words})")
            if channel.is_broken:
                raise PoolError(f"{socket.gethostname()} lost its connection to the scheduler")

    def _environment(self) -> dict[str, str]:
        paths = self._variables.get("PYTHONPATH"), super()._environment().get("PYTHONPATH")
        own = {name: value for name, value in os.environ.items() if _is_local(name)}
        return own | self._variables | {"PYTHONPATH": os.pathsep.join(filter(None, paths))}


def _is_local(variable: str) -> bool:
    is_secret = _SECRET.search(variable) is not None
    return is_secret or variable in _OF_THE_LOGIN or variable.startswith(_OF_THE_MACHINE)


def _forward(connection: Connection, channel: _Channel) -> None:
    with contextlib.suppress(EOFError, OSError):
        while True:
            channel.send(connection.recv_bytes())


class Conversation:
    """The owner's end."""

    def __init__(self, channel: _Channel, check: Callable[[], None]) -> None:
        self._channel, self._check = channel, check
        #: Until then, the job waits for a worker's thread, and nothing may be sent.
        self.has_begun = False

    def send(self, message: object) -> None:
        self._channel.send(pickle.dumps(message))

    def receive(self) -> Any:
        """None if nothing comes soon. It raises `PoolError` if the partner is lost."""
        message = self._channel.receive()
        if message is None:
            self._check()
        elif message != _HELLO:
            return pickle.loads(message)
        elif self.has_begun:
            raise JobLostError("its worker was lost, and Dask began it again")
        else:
            self.has_begun = True
            self._channel.send(_HELLO)
        return None


class ConversationPool(ClusterPool):
    """Each partner is tied to one worker. Dask would heap them up, since they hold no threads."""

    def __init__(self, address: str) -> None:
        super().__init__(address)
        self._lock = threading.Lock()
        self._load: Counter[str] = Counter()
        self._census: dict[str, int] = {}
        self._counted_at = -_CENSUS_SECONDS

    @contextlib.contextmanager
    def converse(self, partner: Partner) -> Iterator[Conversation]:
        name = f"gpufake-{uuid.uuid4().hex}"
        threads = self._workers()
        if not threads:
            raise PoolError("the cluster has no workers left")
        with self._lock:
            worker = min(threads, key=lambda each: (self._load[each] + 1) / threads[each])
            self._load[worker] += 1
        job = pickle.dumps(partial(partner.converse, name))
        channel = _Channel(self._client, f"{name}-up", f"{name}-down")
        future = self._client.submit(
            remote.perform, self._id, __version__, job, key=name, workers=[worker]
        )

        def check() -> None:
            if channel.is_broken or self._client.status != "running" or future.cancelled():
                raise self._scheduler_lost()
            if worker not in self._workers():
                raise JobLostError(f"its worker, {worker}, was lost")
            if future.status == "error":
                raise PoolError(str(self._ask(future.exception)))

        try:
            yield Conversation(channel, check)
        finally:
            future.release()
            channel.close()
            with self._lock:
                self._load[worker] -= 1

    def _workers(self) -> dict[str, int]:
        """How many threads each has. A busy scheduler's last answer stands."""
        with self._lock:
            if time.monotonic() > self._counted_at + _CENSUS_SECONDS:
                with contextlib.suppress(OSError, CancelledError):
                    self._census = self._ask(self._client.nthreads)
                self._counted_at = time.monotonic()
            return self._census
