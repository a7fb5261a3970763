"""A process's line to the hub, which the supervisor of `gpufake run` keeps."""

from __future__ import annotations

import contextlib
import os
import socket
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from gpufake.errors import UnsupportedError

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

#: Set for a rank on a Dask worker, whose `Link.folder` no other rank shares.
REMOTE_VARIABLE = "GPUFAKE_REMOTE"


class Stop(NamedTuple):
    """An answer to any question: the process is to report and end."""

    status: int


class Refusal(NamedTuple):
    """An answer that is raised as `unsupported`."""

    name: str
    reason: str


class Link:
    """Each thread has a connection of its own, so that one can wait while another calls."""

    def __init__(self, address: str, folder: str, stop: Callable[[int], NoReturn]) -> None:
        self._address, self._stop = address, stop
        #: A folder that the job's processes share.
        self.folder = folder
        #: The number of the launch that started this process, and its rank and size there.
        self.launch: tuple[int, int, int] | None = None
        #: The rank that this process was started as, or first joined a job as.
        self.rank: int | None = None
        #: The job goes on as if this process had never run.
        self.has_withdrawn = False
        #: Gives the node at least so many GPUs, unless the user has said how many it has.
        self.ask_for_gpus: Callable[[int], None] = lambda count: None
        #: Runs a command as each of so many ranks, so many to a node. Returns the exit status.
        self.run_ranks: Callable[[list[str], int, int], int] | None = None
        #: Each is called when the program has ended well, and may wait for other ranks.
        self.last_acts: list[Callable[[], None]] = []
        #: By thread. The hub takes the end of the one for None as the end of the process.
        self._connections: dict[threading.Thread | None, Connection] = {}

    def ask(self, *question: Any, is_for_life: bool = False) -> Any:
        """`question` is the name of a method of the hub's, and its arguments."""
        key = None if is_for_life else threading.current_thread()
        try:
            connection = self._connections.get(key) or self._connect(key)
            connection.send(question)
            answer = connection.recv()
        except (EOFError, ConnectionError):
            answer = Stop(1)  # The supervisor has gone.
        except BaseException:
            if key is not None:  # Or the next question would get this one's answer.
                self._close(key)
            raise
        if type(answer) is Stop:
            self._stop(answer.status)
        if type(answer) is Refusal:
            raise UnsupportedError(*answer)
        return answer

    def reach_limit(self) -> None:
        """Returns once the ranks that this process runs with have made their last steps too."""
        self.ask("reach_limit", self.launch and self.launch[:2])

    def finish(self) -> None:
        """The program has ended well in this process."""
        for act in self.last_acts[:]:
            act()
        if None in self._connections:
            self.ask("end", False, is_for_life=True)

    def may_call_from_other_threads(self) -> bool:
        """The main thread cannot, while one of autograd's is at work."""
        current = threading.current_thread()
        idle = {current, threading.main_thread()} if _is_foreign(current) else {current}
        others = (each for each in threading.enumerate() if not (each in idle or _is_foreign(each)))
        return any(not each.daemon or each in self._connections for each in others)

    def close(self) -> None:
        for key in list(self._connections):
            self._close(key)

    def _close(self, key: threading.Thread | None) -> None:
        with contextlib.suppress(KeyError, OSError):
            self._connections.pop(key).close()

    def _connect(self, key: threading.Thread | None) -> Connection:
        from multiprocessing.connection import Connection

        with socket.socket(socket.AF_UNIX) as line:
            line.setblocking(True)  # The program may have set a default timeout.
            line.connect(socket_address(self._address))
            self._connections[key] = connection = Connection(line.detach())
        return connection


def socket_address(name: str) -> bytes:
    """An abstract one, since a temporary folder's path may be too long for a socket."""
    return b"\0" + os.fsencode(name)


def _is_foreign(thread: threading.Thread) -> bool:
    return isinstance(thread, threading._DummyThread)


#: Each is called in a process that has just been forked to be a rank.
new_rank_listeners: list[Callable[[], None]] = []
#: None outside `gpufake run`.
active: Link | None = None
