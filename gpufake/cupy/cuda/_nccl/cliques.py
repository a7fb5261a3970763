"""Communicators whose ranks are all in this process, so that their calls meet with no hub."""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from types import FrameType
from typing import Final, NoReturn

from gpufake.analysis import hangs
from gpufake.analysis.findings import Finding
from gpufake.cupy.cuda._nccl.errors import HangError
from gpufake.errors import UnsupportedError
from gpufake.machine.ranks.calls import Call, Group, Need, name_ranks
from gpufake.machine.ranks.meetings import Meeting, Meetings
from gpufake.machine.ranks.world import Pending, World
from gpufake.machine.runtime import Runtime
from gpufake.machine.streams import Mark, Stream
from gpufake.sites import call_site

#: The operation in which the ranks of a new communicator meet.
CREATION: Final = "NcclCommunicator"
_TICK_SECONDS: Final = 0.05
#: A thread that has been woken takes a moment to leave its wait.
_PARKED_TICKS: Final = 20
#: For threads that may only be asleep.
_ASLEEP_TICKS: Final = 600
_IDLE_SHARE: Final = 0.08
#: Where a thread waits for another thread, unless it has given a timeout.
_PARKING_PLACES: Final = {
    "threading": ("join", "wait", "_wait_for_tstate_lock", "_shutdown"),
    "concurrent.futures.thread": ("_worker",),
}
_USE_A_GROUP: Final = (
    "one thread has to make all its ranks' calls between groupStart() and groupEnd()"
)


@dataclass
class _MarkedCall(Call):
    #: All that its stream had been given before it.
    mark: Mark | None = None


class Clique:
    def __init__(self, size: int) -> None:
        self.meetings = Meetings(range(size))
        #: By rank: the thread that made its last call on a stream.
        self.drivers: dict[int, threading.Thread] = {}
        #: NCCL connects ranks in their first call together, which therefore blocks the host.
        self.connected: set[tuple[Group, frozenset[int]]] = set()


class _Process:
    """One for each machine, since a thread may wait in any of its cliques."""

    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.posts = 0
        self.waiting: dict[int | None, Meeting] = {}
        #: The calls that have been posted and not yet answered.
        self.open: dict[Pending, tuple[LocalWorld, Meeting]] = {}
        #: The verdict on those that have been given up.
        self.verdicts: dict[Pending, str] = {}


class LocalWorld(World):
    """A wait lasts for as long as another thread could still make the missing call."""

    def __init__(self, runtime: Runtime, rank: int, size: int, clique: Clique) -> None:
        super().__init__(runtime, rank, size)
        self._clique, self._process = clique, runtime.extension(_Process)
        self._marks: dict[Pending, dict[int, Mark]] = {}

    def post(self, call: Call, stream: Stream | None) -> Pending:
        runtime, process = self.runtime, self._process
        call = _MarkedCall(**vars(call), mark=runtime.mark(stream) if stream else None)
        with runtime.log.flushed():
            call.ready = runtime.clock.readiness(stream.id if stream else None)
        call.site, call.steered_at = call_site(), runtime.steered_at
        pending = super().post(call, stream)
        pending.answer = None
        with process.changed:
            if stream is not None:
                self._clique.drivers[self.rank] = threading.current_thread()
            process.open[pending] = self, self._clique.meetings.post(self.rank, call)
            process.posts += 1
            process.changed.notify_all()
        return pending

    def take_marks(self, pending: Pending) -> dict[int, Mark]:
        """By rank: where its stream stood when it made a call that has since completed."""
        return self._marks.pop(pending, {})

    def _wait(self, calls: Sequence[Pending], need: Need) -> None:
        process = self._process
        with process.changed:
            for pending in calls:
                if pending in process.open:
                    self._await(pending, process.open[pending][1])
                if pending in process.verdicts:
                    raise HangError(process.verdicts.pop(pending))
                meeting = process.open.pop(pending)[1]
                pending.answer = meeting.answer
                marks = {
                    rank: call.mark
                    for rank, call in meeting.calls.items()
                    if isinstance(call, _MarkedCall) and call.mark is not None
                }
                if marks:
                    self._marks[pending] = marks
                    self._clique.connected.add(self._connection(pending.call))

    def _connection(self, call: Call) -> tuple[Group, frozenset[int]]:
        return call.group, frozenset(() if call.peer is None else (self.rank, call.peer))

    def _await(self, pending: Pending, meeting: Meeting) -> None:
        process, thread = self._process, threading.get_ident()
        process.waiting[thread] = meeting
        parked = asleep = 0
        try:
            while meeting.answer is None and pending not in process.verdicts:
                if meeting.differences:
                    self._give_up(hangs.mismatch(meeting))
                others = set(threading.enumerate()) - {threading.current_thread()}
                if not others or parked >= _PARKED_TICKS:
                    self._judge(pending.call, meeting)
                if asleep >= _ASLEEP_TICKS:
                    missing = name_ranks(self._clique.meetings.missing(meeting))
                    raise UnsupportedError(
                        "an NCCL call that waits for threads which are asleep",
                        f"it hangs unless one of them makes it for {missing}",
                    )
                posts, seconds = process.posts, time.process_time()
                process.changed.wait(_TICK_SECONDS)
                is_busy = time.process_time() - seconds > _IDLE_SHARE * _TICK_SECONDS
                is_still = posts == process.posts
                are_parked = all(map(self._is_parked, others))
                parked = parked + 1 if is_still and are_parked else 0
                asleep = asleep + 1 if is_still and not is_busy else 0
        finally:
            del process.waiting[thread]

    def _is_parked(self, thread: threading.Thread) -> bool:
        if (meeting := self._process.waiting.get(thread.ident)) is not None:
            return meeting.answer is None
        frame = sys._current_frames().get(thread.ident or 0)
        return frame is not None and _waits_for_a_thread(frame) and not _can_run(thread)

    def _judge(self, call: Call, meeting: Meeting) -> NoReturn:
        """No other thread is going to make a call."""
        clique, missing = self._clique, self._clique.meetings.missing(meeting)
        if call.operation == CREATION:
            raise UnsupportedError(
                f"an NCCL communicator with no thread or process for {name_ranks(missing)}",
                f"start the processes under `gpufake run`; {_USE_A_GROUP}",
            )
        are_own = all(clique.drivers.get(rank) is threading.current_thread() for rank in missing)
        if are_own and self._connection(call) in clique.connected:
            raise UnsupportedError(
                f"an NCCL call that this thread has yet to make for {name_ranks(missing)}",
                f"NCCL may or may not block here, so {_USE_A_GROUP}",
            )
        waiting: dict[int, tuple[Meeting, list[int]]] = {}
        for world, each in self._process.open.values():
            if each.answer is None:
                waiting.setdefault(world.rank, (each, world._clique.meetings.missing(each)))
        absent = {rank for _, ranks in waiting.values() for rank in ranks} - waiting.keys()
        self._give_up(hangs.hang(waiting, dict.fromkeys(absent, "stopped")))

    def _give_up(self, finding: Finding) -> NoReturn:
        process = self._process
        lines = zip(finding.locations, finding.remarks, strict=True)
        message = "; ".join([finding.message, *(f"{site} {remark}" for site, remark in lines)])
        if finding.kind == "hang" and threading.active_count() == 1:
            message += f" ({_USE_A_GROUP})"
        self.runtime.note(finding.kind, finding.severity, message)
        for pending, (_, meeting) in list(process.open.items()):
            if meeting.answer is None:
                del process.open[pending]
                process.verdicts[pending] = message
        process.changed.notify_all()
        raise HangError(message)


def _waits_for_a_thread(frame: FrameType) -> bool:
    places = _PARKING_PLACES.get(frame.f_globals.get("__name__", ""), ())
    return frame.f_code.co_name in places and frame.f_locals.get("timeout") in (None, -1)


def _can_run(thread: threading.Thread) -> bool:
    """Whether it lacks only a core, which on a busy machine may last for long."""
    try:
        with open(os.path.join("/proc/self/task", str(thread.native_id), "stat"), "rb") as file:
            return file.read().rpartition(b")")[2].split()[0] == b"R"
    except (OSError, IndexError):
        return False
