"""Makes a program's imports once, and forks each `gpufake run` that a pool asks for.

Every run still gets a supervisor, a machine and a file layer of its own.
"""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import gc
import os
import socket
import sys
import threading
from collections.abc import Iterator
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple, NoReturn

from gpufake import cli
from gpufake.cli import run, shared_imports
from gpufake.cli.arguments import find_program
from gpufake.cli.limiter import flush_files
from gpufake.cli.program import Program
from gpufake.cli.usage import EXIT_FAILED, UsageError
from gpufake.file_layer.layer import RUN_VARIABLE
from gpufake.installation import install
from gpufake.jobs.fork_servers import ENDED, MISMATCH, REFUSED, STARTED
from gpufake.machine.gpu import Gpu
from gpufake.machine.profiles import load_profile
from gpufake.machine.ranks import link
from gpufake.machine.settings import Settings

_POLL_SECONDS = 0.01
_OUTPUTS = (1, 2)
_PROPERTIES = frozenset({"profile", "model", "memory_bytes", "compute_capability"})
_exit = os._exit


class _Needs(NamedTuple):
    """Of one command."""

    program: Program
    settings: Settings

    def key(self, *, with_gpu: bool) -> str:
        """Commands with the same key can share their imports."""
        settings = self.settings
        steps = shared_imports.leading_steps(self.program)
        gpu = settings.to_json() if with_gpu else None
        return repr((steps, self.program.import_root, settings.gpus, settings.values, gpu))


class _WatchedGpu(Gpu):
    """Some libraries choose their kernels as they are imported, by the kind of GPU."""

    __slots__ = ()
    was_read = False

    def __getattribute__(self, name: str) -> Any:
        _WatchedGpu.was_read |= name in _PROPERTIES
        return super().__getattribute__(name)


def main() -> int:
    """Returns in the worker of each run, so that Python joins its threads and runs its handlers."""
    control = socket.socket(fileno=int(sys.argv[1]))
    control.setblocking(True)
    # The first handler to be registered runs last. A rank, or a program at a limit, runs the
    # handlers before there is a status here, and then exits by itself.
    statuses: list[int] = []
    atexit.register(lambda: _leave(statuses[0]) if statuses else None)
    needs = _needs_of(sys.argv[2:])
    has_imports = needs is not None and _import_for(needs)
    for stream in (sys.stdout, sys.stderr):
        stream.flush()
    gc.freeze()  # A collection would write to every object, and so copy the shared pages.
    with control:
        arguments = _serve(control, needs, has_imports)
    supervisor = os.getpid()
    try:
        statuses.append(cli.main(arguments))
    except SystemExit as error:
        statuses.append((error.code or 0) if isinstance(error.code, int | None) else EXIT_FAILED)
        raise
    if os.getpid() == supervisor:
        _leave(statuses[0])
    return statuses[0]


def _leave(status: int) -> NoReturn:
    """As a forked rank does. The report is out, and clearing the libraries away takes seconds."""
    try:
        flush_files()
        ctypes.CDLL(None).fflush(None)
    finally:
        _exit(status & 0xFF)


def _needs_of(arguments: list[str]) -> _Needs | None:
    """None if the command is no plain run. A fresh process then says what is wrong with it."""
    if arguments[:1] != ["run"] or {"-h", "--help"} & set(arguments):
        return None
    try:
        options, words = run.parse(arguments[1:])
        settings = Settings(load_profile(options.gpu), run.gpu_count(options), options.values)
        return None if options.scheduler else _Needs(find_program(words), settings)
    except (UsageError, ValueError):
        return None


def _import_for(needs: _Needs) -> bool:
    """False unless a new machine can take the place of the one that the imports saw."""
    import gpufake.cli.worker  # noqa: F401

    machine = install(needs.settings.gpu, needs.settings.gpus, needs.settings.values)
    runtime = machine._runtime
    for gpu in runtime.installed:
        gpu.__class__ = _WatchedGpu
    with _as_in_a_run(), shared_imports.exit_handlers_deferred():
        is_imported = shared_imports.import_for_runs(needs.program)
    for gpu in runtime.installed:
        gpu.__class__ = Gpu
    has_left_traces = runtime.is_used() or runtime._extensions or machine._findings()
    return is_imported and not has_left_traces and threading.active_count() == 1


@contextlib.contextmanager
def _as_in_a_run() -> Iterator[None]:
    """PyTorch's patches differ under `gpufake run`. Each worker replaces this link."""
    link.active = link.Link("", "", sys.exit)
    with shared_imports.variables_restored([RUN_VARIABLE]):
        os.environ[RUN_VARIABLE] = "1"
        yield


def _serve(control: socket.socket, needs: _Needs | None, has_imports: bool) -> list[str]:
    """Returns in each forked process, with its command's arguments."""
    with_gpu = _WatchedGpu.was_read
    own_key = needs and needs.key(with_gpu=with_gpu)
    running: dict[int, Connection] = {}
    while True:
        _report_endings(running)
        if not wait([control], _POLL_SECONDS if running else None):
            continue
        _, descriptors, _, _ = socket.recv_fds(control, 1, 1 + len(_OUTPUTS))
        if not descriptors:
            os._exit(0)
        line, outputs = Connection(descriptors[0]), descriptors[1:]
        with contextlib.suppress(EOFError, ConnectionError):  # The job was stopped.
            asked = _needs_of(arguments := line.recv())
            if asked is not None and (key := asked.key(with_gpu=with_gpu)) != own_key:
                line.send((MISMATCH, key))
            elif asked is None or not has_imports:
                line.send((REFUSED, None))
            elif pid := os.fork():
                running[pid] = line
            else:
                for each in running.values():
                    each.close()
                _become_job(line, outputs)
                return list(arguments)
        for descriptor in outputs:
            os.close(descriptor)
        if line not in running.values():
            line.close()


def _report_endings(running: dict[int, Connection]) -> None:
    for pid in list(running):
        ended, status = os.waitpid(pid, os.WNOHANG)
        if ended:
            with running.pop(pid) as line, contextlib.suppress(ConnectionError):
                line.send((ENDED, os.waitstatus_to_exitcode(status)))


def _become_job(line: Connection, outputs: list[int]) -> None:
    os.setsid()
    try:
        with line:
            line.send((STARTED, os.getpid()))
            line.recv_bytes()
    except (EOFError, ConnectionError):
        os._exit(1)
    for standard, descriptor in zip(_OUTPUTS, outputs, strict=True):
        # What the imports printed is part of every run's output.
        os.write(descriptor, os.pread(standard, os.fstat(standard).st_size, 0))
        os.dup2(descriptor, standard)
        os.close(descriptor)
