"""`gpufake run --scheduler`, as the supervisor and the launcher see it.

    launcher -> dispatcher -> Dask's queues -> keeper -> rank
    hub      <-            <-               <-        <-

The dispatcher is a process here, and each rank has a keeper beside it on its worker.
"""

from __future__ import annotations

import contextlib
import math
import mmap
import os
import socket
import sys
import time
import traceback
from collections.abc import Iterator
from dataclasses import replace
from multiprocessing.connection import Connection, Pipe

from gpufake.analysis.findings import Finding
from gpufake.cli import children
from gpufake.cli.dry_files import DryFiles
from gpufake.cli.orders import Order, Outcome
from gpufake.cli.usage import EXIT_FAILED, UsageError
from gpufake.machine.ranks.link import socket_address
from gpufake.report.model import Report

_OF_THIS_RUN = (*children.VARIABLES, "GPUFAKE_LAYER")


def listening() -> tuple[socket.socket, str]:
    listener, address = socket.socket(socket.AF_UNIX), f"gpufake-{os.urandom(12).hex()}"
    listener.bind(socket_address(address))
    listener.listen(socket.SOMAXCONN)
    return listener, address


class Cluster:
    """Make it before `Descendants`, which then takes the dispatcher for none of the program's.

    Dask's threads and imports stay in the dispatcher, where the program cannot inherit them.
    """

    def __init__(self, scheduler: str) -> None:
        listener, self.address = listening()
        self._quiet_until = memoryview(mmap.mmap(-1, 8)).cast("d")
        self._quiet_until[0] = math.inf
        self._line, theirs = Pipe()
        self.outcome = Outcome()
        if not os.fork():
            try:
                self._line.close()
                os.setsid()  # After Ctrl-C, it still has the ranks' reports to fetch.
                from gpufake.cli.dispatcher import dispatch

                dispatch(scheduler, listener, theirs, self._quiet_until)
            except Exception:
                traceback.print_exc()
            finally:
                os._exit(0)
        listener.close()
        theirs.close()
        self._hear()

    def close(self) -> None:
        """In the worker. The dispatcher ends its ranks when nobody holds this line."""
        self._line.close()

    def is_busy(self) -> bool:
        """True unless each rank has just said that it is idle, with no message on its way."""
        return time.monotonic() > self._quiet_until[0]

    def finish(self, files: DryFiles) -> None:
        """End the ranks that are left. Every letter is then in the mailbox."""
        with contextlib.suppress(OSError):
            self._line.send(None)
        self._hear()
        files.discarded_elsewhere += self.outcome.discarded
        files.refused_elsewhere += self.outcome.refusals

    def _hear(self) -> None:
        try:
            self.outcome = self._line.recv()
        except (EOFError, OSError):
            raise UsageError("the process that talks to the Dask cluster has died") from None
        if self.outcome.problem is not None:
            raise UsageError(self.outcome.problem)

    def settle(self, report: Report) -> Report:
        return replace(report, findings=(*report.findings, *self._findings(report)))

    def _findings(self, report: Report) -> Iterator[Finding]:
        if not self.outcome.ranks:
            message = "--scheduler had no effect, since the program launched no ranks through it"
            advice = "Only the ranks of --world-size and of torchrun go to the cluster."
            yield Finding("child-process", "warning", message, (), advice=advice)
        if self.outcome.ranks < 2:
            return
        if self.outcome.discarded:
            message = "ranks on Dask workers do not see the files that other ranks wrote"
            advice = "If they need to, give --write a folder that the workers share."
            yield Finding("child-process", "note", message, (), advice=advice)
        for device in report.devices:
            is_overfull = device.margin and device.peak_reserved > device.margin.usable_bytes
            if is_overfull and report.failure is None:
                message = f"unsupported: ranks on Dask workers that together overfill {device.name}"
                advice = "Run it without --scheduler, to see which allocation fails."
                yield Finding("unsupported", "error", message, (), advice=advice)


class RemoteRank:
    """In the launcher. The rank gets its environment, and `variables` too."""

    def __init__(self, order: Order, variables: dict[str, str]) -> None:
        from gpufake.jobs.conversations import Partner

        assert order.run.scheduler is not None
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
        script = filter(os.path.isfile, order.words[: order.is_python])
        environment = _without_this_run(os.environ | variables)
        partner = Partner("gpufake.cli.keeper:keep", list(script), environment)
        with socket.socket(socket.AF_UNIX) as line:
            line.setblocking(True)
            line.connect(socket_address(order.run.scheduler))
            self._line = Connection(line.detach())
        self._line.send((order, partner))

    def poll(self) -> int | None:
        try:
            return int(self._line.recv()) if self._line.poll() else None
        except (EOFError, OSError):
            return EXIT_FAILED

    def terminate(self) -> None:
        with contextlib.suppress(OSError):
            self._line.send(None)


def _without_this_run(variables: dict[str, str]) -> dict[str, str]:
    """The keeper gives the rank a machine, a mailbox and a file layer of its own."""
    paths = variables.get("PYTHONPATH", "").split(os.pathsep)
    kept = {name: value for name, value in variables.items() if name not in _OF_THIS_RUN}
    paths = [each for each in paths if each != children._STARTUP_FOLDER]
    return kept | {"PYTHONPATH": os.pathsep.join(paths)}
