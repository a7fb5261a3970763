"""The process that hands ranks to a Dask cluster, and speaks for them to the hub."""

from __future__ import annotations

import contextlib
import itertools
import math
import os
import pickle
import signal
import socket
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import CancelledError
from multiprocessing.connection import Connection
from typing import Final

from gpufake.cli.orders import Order, Outcome
from gpufake.cli.tunnels import Message, Tunnels, callers, in_background
from gpufake.cli.usage import EXIT_FAILED
from gpufake.jobs import PoolError
from gpufake.jobs.conversations import Conversation, ConversationPool
from gpufake.machine.ranks.link import socket_address
from gpufake.report.files import write_atomically

#: For how long a keeper's word that its rank is idle is believed.
_FRESH_SECONDS: Final = 1.5
#: A keeper waits a minute for a rank that is making its report.
_LAST_WORD_SECONDS: Final = 75.0
#: What the hub knows remote processes by. No real one has such a number.
_aliases = itertools.count(-1, -1)


def dispatch(
    scheduler: str, listener: socket.socket, supervisor: Connection, quiet_until: memoryview[float]
) -> None:
    """The supervisor gets an `Outcome` once the cluster is reached, and another when it asks."""
    try:
        pool = ConversationPool(scheduler)
    except PoolError as error:
        supervisor.send(Outcome(problem=str(error)))
        return
    with contextlib.suppress(EOFError, OSError):
        with pool:
            dispatcher = _Dispatcher(pool, quiet_until)
            in_background(dispatcher.serve, listener)
            supervisor.send(Outcome())
            supervisor.recv()
            outcome = dispatcher.finish()
        supervisor.send(outcome)


class _Dispatcher:
    def __init__(self, pool: ConversationPool, quiet_until: memoryview[float]) -> None:
        self._pool, self._quiet_until = pool, quiet_until
        self._outcome = Outcome()
        self._changed = threading.Condition()
        #: For each rank that has not ended: until when it is known to be idle.
        self._running: dict[Connection, float] = {}
        self._deadline = math.inf

    def serve(self, listener: socket.socket) -> None:
        for line, _ in callers(listener):
            in_background(self._run, Connection(line.detach()))

    def finish(self) -> Outcome:
        with self._changed:
            self._deadline = time.monotonic() + _LAST_WORD_SECONDS
            self._changed.wait_for(lambda: not self._running)
        return self._outcome

    def _run(self, launcher: Connection) -> None:
        try:
            order, partner = launcher.recv()
        except (EOFError, OSError):
            return
        with self._changed:
            self._outcome.ranks += 1
            self._note(launcher, 0.0)
        try:
            with self._pool.converse(partner) as talk:
                rank = _Rank(order, talk, self._outcome, lambda until: self._note(launcher, until))
                with contextlib.closing(rank.tunnels):
                    status = self._follow(rank, talk, launcher)
        except (Exception, CancelledError) as error:
            problem = f"rank {order.place[1]} could not run on the cluster: {error}"
            self._outcome.problem, status = self._outcome.problem or problem, EXIT_FAILED
        with contextlib.suppress(OSError), launcher:
            launcher.send(status)
        self._note(launcher, None)

    def _follow(self, rank: _Rank, talk: Conversation, launcher: Connection) -> int:
        while not talk.has_begun:
            if launcher.poll() or self._deadline < math.inf:
                return -signal.SIGTERM
            talk.receive()
        talk.send(rank.order)
        was_terminated = was_ended = False
        while rank.status is None:
            if (message := talk.receive()) is not None:
                getattr(rank, message[0])(*message[1:])
            if not was_terminated and (was_terminated := launcher.poll()):
                rank.send(("terminate",))
            if not was_ended and (was_ended := self._deadline < math.inf):
                rank.send(("end",))
            if time.monotonic() > self._deadline:
                raise PoolError("its worker has stopped answering")
        return rank.status

    def _note(self, launcher: Connection, quiet_until: float | None) -> None:
        """None says that its rank has ended."""
        with self._changed:
            if quiet_until is None:
                del self._running[launcher]
                self._changed.notify_all()
            else:
                self._running[launcher] = quiet_until
            self._quiet_until[0] = min(self._running.values(), default=math.inf)


class _Rank:
    """The public methods, apart from `send`, are what its keeper may say."""

    def __init__(
        self, order: Order, talk: Conversation, outcome: Outcome, note: Callable[[float], None]
    ) -> None:
        self.order, self._talk, self._outcome, self._note = order, talk, outcome, note
        self.tunnels = Tunnels(self.send)
        self.status: int | None = None
        self._aliases: defaultdict[int, int] = defaultdict(_aliases.__next__)
        self._lock, self._sent = threading.Lock(), 0

    def send(self, message: Message) -> None:
        with self._lock:
            self._sent += 1
            self._note(0.0)
            self._talk.send(message)

    def connect(self, number: int, process: int) -> None:
        line = socket.socket(socket.AF_UNIX)
        try:
            line.connect(socket_address(self.order.run.hub))
        except OSError:  # The run is over.
            line.close()
            self.send(("deliver", number, None))
        else:
            self.tunnels.add(number, line)
            self.deliver(number, pickle.dumps(("speak_for", self._aliases[process])))

    def deliver(self, number: int, data: bytes | None) -> None:
        self.tunnels.deliver(number, data)

    def look(self, is_idle: bool, heard: int) -> None:
        with self._lock:
            is_quiet = is_idle and heard == self._sent
            self._note(time.monotonic() + _FRESH_SECONDS if is_quiet else 0.0)

    def show(self, descriptor: int, data: bytes) -> None:
        with contextlib.suppress(OSError):
            while data:
                data = data[os.write(descriptor, data) :]

    def file(self, name: str, data: bytes) -> None:
        write_atomically(os.path.join(self.order.run.mailbox, os.path.basename(name)), data)

    def ended(self, status: int, discarded: list[str], refusals: list[str]) -> None:
        self._outcome.discarded.extend(discarded)
        self._outcome.refusals.extend(refusals)
        self.status = status
