"""Starts the ranks of a job in torchrun's place, with no rendezvous and no network."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NoReturn

from gpufake.cli import children
from gpufake.cli.arguments import find_program
from gpufake.cli.children import Run
from gpufake.cli.job_options import check_ranks
from gpufake.cli.program import Program
from gpufake.cli.shared_imports import import_for_ranks, reseed
from gpufake.cli.usage import EXIT_FAILED
from gpufake.machine import torchrun
from gpufake.machine.ranks import link
from gpufake.machine.settings import Settings
from gpufake.session import current_machine

#: Up to this many, every rank runs.
_ALL_UP_TO = 8
_POLL_SECONDS = 0.02
_PR_SET_PDEATHSIG = 1
#: torchrun puts each rank's own number in the place of this, in the program's arguments.
_LOCAL_RANK = "${local_rank}"

#: Gives a rank's exit status, once it has one.
_Poll = Callable[[], int | None]
#: Holds what runs a program in a process that has just been forked, and then ends that.
forked_runners: list[Callable[[Program], NoReturn]] = []


@dataclass(frozen=True)
class _Rank:
    poll: _Poll
    terminate: Callable[[], None]


def chosen_ranks(run: Run, size: int) -> list[int]:
    check_ranks(run.ranks, size)
    if isinstance(run.ranks, list):
        return run.ranks
    return list(range(size)) if run.ranks == "all" or size <= _ALL_UP_TO else [0, size - 1]


def run_job(settings: Settings, run: Run, words: list[str], program: Program, size: int) -> None:
    """For `--world-size`. A lone rank runs in this process."""
    assert link.active is not None
    on_node, ranks = min(size, settings.gpus), chosen_ranks(run, size)
    if len(ranks) > 1 or run.scheduler is not None:
        command = [sys.executable, *(words[1:] if words[0] == "--" else words)]
        if status := _run_ranks(settings, run, command, size, on_node, program):
            sys.exit(status)
        return
    os.environ.update(torchrun.environment(size, on_node, ranks[0]))
    link.active.launch = link.active.ask("launch", size, ranks, False), ranks[0], size
    link.active.rank = ranks[0]
    program.run()


def run_command(settings: Settings, run: Run, command: list[str], size: int, on_node: int) -> int:
    """For torchrun, which has made the command."""
    if run.may_grow:
        assert link.active is not None
        link.active.ask_for_gpus(on_node)
        settings = replace(settings, gpus=max(settings.gpus, on_node))
    return _run_ranks(settings, run, command, size, on_node)


def _run_ranks(
    settings: Settings,
    run: Run,
    command: list[str],
    size: int,
    on_node: int,
    program: Program | None = None,
) -> int:
    line = link.active
    assert line is not None
    ranks = chosen_ranks(run, size)
    launch = line.ask("launch", size, ranks, run.ranks is None and len(ranks) < size)
    machine = current_machine()
    is_unused = not machine._runtime.is_used() and settings.gpus <= len(machine.devices)
    is_python = program is not None or command[:2] == [sys.executable, "-u"]
    can_fork = is_unused and is_python and run.scheduler is None

    def program_of(rank: int) -> Program:
        return program or find_program(command_of(rank)[2:])

    def command_of(rank: int) -> list[str]:
        return [each.replace(_LOCAL_RANK, str(rank % on_node)) for each in command]

    def start(rank: int) -> _Rank:
        variables, place = torchrun.environment(size, on_node, rank), (launch, rank, size)
        if run.scheduler is not None:
            from gpufake.cli.orders import Order
            from gpufake.cli.remote_ranks import RemoteRank

            words = command[1:] if program else command_of(rank)[2 * is_python :]
            remote = RemoteRank(Order(settings, run, place, words, is_python), variables)
            return _Rank(remote.poll, remote.terminate)
        if can_fork:
            return _fork(program_of(rank), variables, place)
        variables[children.LAUNCH_VARIABLE] = ",".join(map(str, place))
        process = subprocess.Popen(command_of(rank), env=os.environ | variables)
        return _Rank(process.poll, process.terminate)

    can_fork = can_fork and import_for_ranks(program_of(0))
    return _tend(partial(line.ask, "tend", launch), start)


def _tend(tell_hub: Callable[[dict[int, int]], list[int]], start: Callable[[int], _Rank]) -> int:
    """As under torchrun, one rank's failure ends the others."""
    running: dict[int, _Rank] = {}
    statuses: dict[int, int] = {}
    failed = 0
    try:
        while True:
            for rank in tell_hub(statuses):
                running[rank] = start(rank)
            if not running:
                return EXIT_FAILED if failed < 0 else failed
            time.sleep(_POLL_SECONDS)
            statuses = {n: code for n, each in running.items() if (code := each.poll()) is not None}
            for rank in statuses:
                del running[rank]
            if not failed and (failed := next(filter(None, statuses.values()), 0)):
                _terminate(running)
    finally:
        _terminate(running)
        gc.unfreeze()  # Or Triton lists, at exit, all that was never collected.


def _terminate(running: dict[int, _Rank]) -> None:
    for each in running.values():
        with contextlib.suppress(ProcessLookupError):
            each.terminate()


def _fork(program: Program, variables: dict[str, str], place: tuple[int, int, int]) -> _Rank:
    for stream in (sys.stdout, sys.stderr):
        stream.flush()
    gc.freeze()  # A collection would write to every object, and so copy the shared pages.
    if pid := os.fork():
        return _Rank(partial(_poll, pid), partial(os.kill, pid, signal.SIGTERM))
    return _be_rank(program, variables, place)


def _be_rank(program: Program, variables: dict[str, str], place: tuple[int, int, int]) -> NoReturn:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM, 0, 0, 0)
    os.environ.update(variables)
    assert link.active is not None
    link.active.launch, link.active.rank = place, place[1]
    for listener in (*link.new_rank_listeners, reseed):
        listener()
    forked_runners[0](program)


def _poll(pid: int) -> int | None:
    ended, status = os.waitpid(pid, os.WNOHANG)
    return os.waitstatus_to_exitcode(status) if ended else None
