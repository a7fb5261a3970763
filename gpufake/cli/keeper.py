"""On a Dask worker: gives one rank a mailbox, a file layer and a stand-in for the hub."""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
import socket
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Final, NoReturn

from gpufake.cli import children
from gpufake.cli.arguments import find_program
from gpufake.cli.descendants import Descendants
from gpufake.cli.dry_files import DryFiles
from gpufake.cli.mailbox import Mailbox
from gpufake.cli.orders import Order
from gpufake.cli.remote_ranks import listening
from gpufake.cli.tunnels import Message, Tunnels, callers, in_background
from gpufake.cli.usage import EXIT_FAILED, UsageError
from gpufake.machine.neighbours import Neighbours
from gpufake.machine.ranks import link

_POLL_SECONDS: Final = 0.02
_LOOK_SECONDS: Final = 0.4
#: Polling takes some share of a core.
_IDLE_SHARE: Final = 0.08
#: The files of the mailbox that the supervisor reads.
_LETTERS: Final = ("child-" + "?" * 16, "timeline" + "?" * 16, "usage")


def keep(dispatcher: Connection) -> None:
    # A handler that raised could land in the tidying, since SIGTERM follows a worker's death.
    signals: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: signals.append(number))
    order: Order = dispatcher.recv()
    with contextlib.ExitStack() as stack:
        files = DryFiles(order.run.writable)
        stack.callback(files.remove)
        mailbox = Mailbox(os.path.abspath(tempfile.mkdtemp(prefix="gpufake-")))
        stack.callback(shutil.rmtree, mailbox.folder, ignore_errors=True)
        tempfile.tempdir = None  # The program may still set TMPDIR for itself.
        Neighbours.prepare(mailbox.folder)
        files.let_through(mailbox.folder)
        listener, address = listening()
        descendants, pipes = Descendants(), {1: os.pipe(), 2: os.pipe()}
        stack.callback(_kill_descendants)
        if not (pid := os.fork()):
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            dispatcher.close()
            listener.close()
            for descriptor, (reading, writing) in pipes.items():
                os.dup2(writing, descriptor)
                os.close(reading)
                os.close(writing)
            run = replace(order.run, mailbox=mailbox.folder, hub=address, scheduler=None)
            _be_rank(replace(order, run=run), files)
        keeper = _Keeper(dispatcher, pid, descendants)
        for _, writing in pipes.values():
            os.close(writing)
        readers = [in_background(keeper.show, number, pipe[0]) for number, pipe in pipes.items()]
        in_background(keeper.relay, listener)
        status = keeper.wait(lambda: bool(signals))
        if signals:
            sys.exit("it was terminated")
        descendants.end(lambda: not signals and mailbox.has_child_at_work())
        for reader in readers:
            reader.join()
        for path in (each for name in _LETTERS for each in Path(mailbox.folder).glob(name)):
            keeper.send(("file", path.name, path.read_bytes()))
        changes = files.outcome()
    keeper.send(("ended", status, *changes))


def _kill_descendants() -> None:
    """At once, since this process may itself be about to be killed."""
    import psutil

    while found := psutil.Process().children(recursive=True):
        for each in found:
            with contextlib.suppress(psutil.Error):
                each.kill()
        with contextlib.suppress(ChildProcessError):
            os.wait()


def _be_rank(order: Order, files: DryFiles) -> NoReturn:
    try:
        files.enter()
        children.bequeath(order.settings, order.run)
        os.environ[children.LAUNCH_VARIABLE] = ",".join(map(str, order.place))
        os.environ[link.REMOTE_VARIABLE] = "1"
        if not order.is_python:
            os.execvp(order.words[0], order.words)
        from gpufake.cli import child, launcher

        program = find_program(order.words)
        sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
        child.inherit()
        launcher.forked_runners[0](program)
    except UsageError as error:
        Mailbox(order.run.mailbox).send(UsageError(f"on {socket.gethostname()}, {error}"), "usage")
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(EXIT_FAILED)


class _Keeper:
    def __init__(self, dispatcher: Connection, rank: int, descendants: Descendants) -> None:
        self._dispatcher, self._rank, self._descendants = dispatcher, rank, descendants
        self._lock = threading.Lock()
        self._tunnels = Tunnels(self.send)

    def send(self, message: Message) -> None:
        with self._lock:
            self._dispatcher.send(message)

    def show(self, descriptor: int, pipe: int) -> None:
        with contextlib.suppress(OSError):
            while data := os.read(pipe, 1 << 16):
                self.send(("show", descriptor, data))

    def relay(self, listener: socket.socket) -> None:
        for number, (line, process) in enumerate(callers(listener)):
            self.send(("connect", number, process))
            self._tunnels.add(number, line)

    def wait(self, is_terminated: Callable[[], bool]) -> int:
        """Until the rank or the run ends. Returns the exit status."""
        heard, heard_then, looked_at, cpu_seconds = 0, 0, time.monotonic(), 0.0
        with contextlib.closing(self._tunnels):
            while not (ended := os.waitpid(self._rank, os.WNOHANG))[0]:
                if is_terminated():
                    return -signal.SIGTERM
                if self._dispatcher.poll(_POLL_SECONDS):
                    name, *arguments = self._dispatcher.recv()
                    heard += 1
                    if name == "end":
                        return -signal.SIGTERM
                    if name == "terminate":
                        os.kill(self._rank, signal.SIGTERM)
                    else:
                        self._tunnels.deliver(*arguments)
                if (now := time.monotonic()) > looked_at + _LOOK_SECONDS:
                    seconds, is_running = self._descendants.activity()
                    has_run = abs(seconds - cpu_seconds) > _IDLE_SHARE * (now - looked_at)
                    self.send(("look", not (is_running or has_run or heard > heard_then), heard))
                    heard_then, looked_at, cpu_seconds = heard, now, seconds
        return os.waitstatus_to_exitcode(ended[1])
