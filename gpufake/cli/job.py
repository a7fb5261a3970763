"""Which ranks run, which of them wait, and what follows from that. The hub asks on their behalf."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Final

from gpufake.analysis import hangs
from gpufake.analysis.findings import Finding
from gpufake.machine.ranks.calls import Call, Need, name_ranks
from gpufake.machine.ranks.link import Refusal, Stop
from gpufake.machine.ranks.meetings import Meeting, Meetings
from gpufake.sites import Site

#: Of one launch, with those that are started because others need them.
MAX_PROCESSES: Final = 32
#: A verdict waits this long for the other ranks to reach their own calls, so as to name them.
_NAMING_SECONDS: Final = 3.0
#: A host that a stuck GPU does not hold up runs this many calls ahead of it, and no more.
_MAX_CALLS_AHEAD: Final = 64
#: What a method returns if it has kept `reply` for later.
LATER: Final = object()

Reply = Callable[[Any], None]


@dataclass(eq=False)
class Roster:
    """The processes of one launch, or of one world whose ranks the program started itself."""

    size: int
    running: set[int]
    may_grow: bool = False
    is_launched: bool = False
    #: The ranks that the launcher has yet to start.
    wanted: list[int] = field(default_factory=list)
    #: By rank: whether it failed.
    ended: dict[int, bool] = field(default_factory=dict)
    #: The ranks that have made their last step. Each waits for the end.
    at_limit: dict[int, Reply] = field(default_factory=dict)
    #: A rank has failed, so the others are ended.
    is_dismissed: bool = False
    #: The rank whose launcher first saw it fail, and its exit status.
    first_failure: tuple[int, int] | None = None

    def is_solo(self) -> bool:
        return len(self.running) == 1 and not self.may_grow


@dataclass(eq=False)
class World:
    """The ranks that have called `init_process_group` together."""

    key: tuple[object, int]
    roster: Roster
    meetings: Meetings
    #: Whether its launcher has said that every rank is on this machine.
    is_whole: bool
    #: By rank: its process.
    joined: dict[int, int] = field(default_factory=dict)
    #: By rank: why it makes no more calls here.
    gone: dict[int, str] = field(default_factory=dict)
    tickets: dict[tuple[int, int], Meeting] = field(default_factory=dict)


@dataclass(eq=False)
class Waiter:
    reply: Reply
    world: World
    rank: int
    tickets: Sequence[int]
    need: Need
    has_threads: bool
    #: How often others have gone ahead of their GPUs for its sake.
    releases: int = 0

    def unanswered(self) -> list[Meeting]:
        meetings = (self.world.tickets[self.rank, ticket] for ticket in self.tickets)
        return [each for each in meetings if each.answer is None]


class Job:
    """The public methods that take `reply` and `process` are what a `Link` may ask."""

    def __init__(self, is_alone: Callable[[int], bool]) -> None:
        """`is_alone` says whether a process is the program's only one."""
        self._is_alone = is_alone
        self.rosters: list[Roster] = []
        self.worlds: list[World] = []
        self.waiters: list[Waiter] = []
        self.findings: list[Finding] = []
        #: "verdict", "max-steps" or "failure", once the whole job is to end.
        self.ending: str | None = None
        self._doomed_at: float | None = None

    def launch(
        self, reply: Reply, process: int, size: int, ranks: list[int], may_grow: bool
    ) -> int:
        self.rosters.append(Roster(size, set(ranks), may_grow, is_launched=True, wanted=ranks[:]))
        return len(self.rosters) - 1

    def tend(self, reply: Reply, process: int, launch: int, statuses: dict[int, int]) -> list[int]:
        """The launcher says which ranks have ended, and hears which to start."""
        roster = self.rosters[launch]
        roster.ended |= {rank: status != 0 for rank, status in statuses.items()}
        failed = next((each for each in statuses.items() if each[1]), None)
        roster.first_failure = roster.first_failure or failed
        roster.is_dismissed |= failed is not None
        wanted, roster.wanted = roster.wanted, []
        return [] if roster.is_dismissed else wanted

    def join(
        self,
        reply: Reply,
        process: int,
        address: str,
        launch: int | None,
        rank: int,
        size: int,
        is_whole: bool,
    ) -> int | Refusal | None:
        """The world's number; None if the rank is to play alone."""
        if launch is not None and self.rosters[launch].is_solo():
            return None
        key = address if launch is None else launch, size
        world = next((w for w in self.worlds if w.key == key and rank not in w.joined), None)
        if world is None:
            if launch is None and self._is_alone(process):
                return None
            if launch is None:
                self.rosters.append(Roster(size, set(range(size))))
            roster = self.rosters[-1 if launch is None else launch]
            world = World(key, roster, Meetings(roster.running, roster.may_grow), is_whole)
            self.worlds.append(world)
        if rank not in world.roster.running or rank in world.gone:
            return Refusal(f"a rank {rank} that joins so late", "the others went on without it")
        world.joined[rank] = process
        return self.worlds.index(world)

    def post(
        self, reply: Reply, process: int, number: int, rank: int, ticket: int, call: Call
    ) -> Refusal | None:
        world = self.worlds[number]
        if call.source is not None:
            self.summon(reply, process, number, call.source)
        elif call.direction is not None and call.peer is None:
            # There is no telling which of the members would send, or how often.
            members = call.group.members
            if len(world.roster.running.union(members)) > MAX_PROCESSES:
                is_whole = self.runs_all(reply, process, number, members)
            else:
                is_whole = all(self.summon(reply, process, number, each) for each in members)
            if not is_whole:
                return Refusal("receiving from any rank, with mirrored ranks", "add --ranks all")
        world.tickets[rank, ticket] = world.meetings.post(rank, call)
        return None

    def summon(self, reply: Reply, process: int, number: int, rank: int) -> bool:
        roster = self.worlds[number].roster
        if rank not in roster.running and roster.may_grow and len(roster.running) < MAX_PROCESSES:
            roster.running.add(rank)
            roster.wanted.append(rank)
        return rank in roster.running

    def runs_all(self, reply: Reply, process: int, number: int, members: Sequence[int]) -> bool:
        return self.worlds[number].roster.running.issuperset(members)

    def wait(
        self,
        reply: Reply,
        process: int,
        number: int,
        rank: int,
        tickets: list[int],
        need: Need,
        has_threads: bool,
    ) -> object:
        self.waiters.append(Waiter(reply, self.worlds[number], rank, tickets, need, has_threads))
        return LATER

    def leave(self, reply: Reply, process: int, number: int, rank: int) -> None:
        self.worlds[number].gone[rank] = "destroyed the process group"

    def withdraw(
        self, reply: Reply, process: int, number: int, rank: int, reason: str, site: Site
    ) -> Stop:
        self.findings.append(Finding("hang", "warning", reason, (site,), ranks=(rank,)))
        roster = self.worlds[number].roster
        roster.may_grow = False
        self._mirror(roster, {rank})
        return Stop(0)

    def end(self, reply: Reply | None, process: int, has_failed: bool) -> None:
        """A launcher has the last word on its ranks, since it sees their exit statuses."""
        for world in self.worlds:
            for rank in (rank for rank, each in world.joined.items() if each == process):
                if not world.roster.is_launched:
                    world.roster.ended.setdefault(rank, has_failed)

    def reach_limit(self, reply: Reply, process: int, launch: tuple[int, int] | None) -> object:
        """A process has made its last step. The job ends when those that it runs with have too."""
        places = [(w.roster, r) for w in self.worlds for r, p in w.joined.items() if p == process]
        if launch is None and not places:
            self.ending = self.ending or "max-steps"
            return None
        roster, rank = places[-1] if launch is None else (self.rosters[launch[0]], launch[1])
        roster.at_limit[rank] = reply
        return LATER

    def settle(self, is_idle: bool = False) -> None:
        """Give every answer that is due. `is_idle` says that no process has run for a while."""
        for waiter in self.waiters[:]:
            if self.ending or waiter.world.roster.is_dismissed:
                self._reply(waiter, Stop(0 if self.ending else 1))
            elif not waiter.unanswered():
                tickets, rank = waiter.world.tickets, waiter.rank
                self._reply(
                    waiter, {each: tickets.pop((rank, each)).answer for each in waiter.tickets}
                )
        if is_idle and not self.ending and (crossed := _stuck_across_rosters(self.waiters)):
            self.findings.append(_hang(crossed[0].world.roster, crossed))
            self.ending = "verdict"
            return self.settle()
        for roster in self.rosters:
            if not (self.ending or roster.is_dismissed) and self._judge(roster, is_idle):
                return self.settle()
            while (self.ending or roster.is_dismissed) and roster.at_limit:
                roster.at_limit.popitem()[1](None if self.ending == "max-steps" else Stop(0))
        return None

    def give_up_on_absent(self, is_sure: bool) -> None:
        """The job is idle. `is_sure` says that no process could still become a rank."""
        for world in {each.world for each in self.waiters if not each.world.roster.is_launched}:
            if not (absent := world.roster.running - world.joined.keys()):
                continue
            if is_sure and world.is_whole:
                world.gone |= dict.fromkeys(absent, "ended")
                continue
            self._mirror(world.roster, absent)
            message = f"no process joined as {name_ranks(absent)}, so others stand in for them"
            self.findings.append(Finding("child-process", "warning", message, ()))

    def release_all(self) -> None:
        """Ranks may also wait for each other through files or queues, of which nothing is seen."""
        for waiter in [each for each in self.waiters if each.need is not Need.HOST]:
            self._reply(waiter, None)

    def _mirror(self, roster: Roster, ranks: set[int]) -> None:
        roster.running -= ranks
        for world in self.worlds:
            world.meetings.review()

    def _reply(self, waiter: Waiter, answer: object) -> None:
        self.waiters.remove(waiter)
        waiter.reply(answer)

    def _judge(self, roster: Roster, is_idle: bool) -> bool:
        """Returns whether anything has changed."""
        waiters = [each for each in self.waiters if each.world.roster is roster]
        stuck = _stuck(roster, waiters)
        halted = roster.ended.keys() | roster.at_limit.keys()
        is_still = roster.running <= halted | {each.rank for each in stuck}
        worlds = (each for each in self.worlds if each.roster is roster)
        mismatch = next(filter(None, (each.meetings.mismatch for each in worlds)), None)
        if mismatch is None:
            if stuck and any(roster.ended.values()):
                roster.is_dismissed = True
                return True
            if released := _releasable(roster, stuck):
                for waiter in released:
                    self._reply(waiter, None)
                return True
            if roster.at_limit:
                self.ending = "max-steps" if is_still else None
                return is_still
            if not stuck or (any(each.has_threads for each in stuck) and not is_idle):
                self._doomed_at = None if stuck else self._doomed_at
                return False
        self._doomed_at = self._doomed_at or time.monotonic()
        if not is_still and time.monotonic() < self._doomed_at + _NAMING_SECONDS:
            return False
        self.findings.append(hangs.mismatch(mismatch) if mismatch else _hang(roster, stuck))
        self.ending = "verdict"
        return True


def _stuck(roster: Roster, waiters: list[Waiter]) -> list[Waiter]:
    """Those that wait for a rank which has ended, or for each other."""
    while True:
        blocked = {each.rank for each in waiters} | roster.ended.keys() | roster.at_limit.keys()
        kept = [each for each in waiters if _is_held_up(each, blocked | each.world.gone.keys())]
        if len(kept) == len(waiters):
            return kept
        free = {each.rank for each in waiters if each not in kept}
        waiters = [each for each in kept if each.rank not in free]


def _stuck_across_rosters(waiters: list[Waiter]) -> list[Waiter]:
    """A process may be a rank of several rosters, none of which sees its waits in the others."""
    waiters = [each for each in waiters if each.need is not Need.NONE and not each.has_threads]
    while True:
        blocked = {each.world.joined[each.rank] for each in waiters}
        kept = [
            each
            for each in waiters
            if _is_held_up(each, {rank for rank, p in each.world.joined.items() if p in blocked})
        ]
        if len(kept) == len(waiters):
            return kept if len({each.world.roster for each in kept}) > 1 else []
        waiters = kept


def _is_held_up(waiter: Waiter, blocked: set[int]) -> bool:
    for meeting in waiter.unanswered():
        call, missing = meeting.calls[waiter.rank], waiter.world.meetings.missing(meeting)
        takes_any = call.direction is not None and call.peer is None
        if meeting.differences or (all if takes_any else any)(each in blocked for each in missing):
            return True
    return False


def _releasable(roster: Roster, stuck: list[Waiter]) -> list[Waiter]:
    """Those whose hosts would go on, and might then make the calls that the others lack."""
    hopeful = [
        each
        for each in stuck
        if not _is_held_up(each, roster.ended.keys() | each.world.gone.keys())
    ]
    if unhurried := [each for each in hopeful if each.need is Need.NONE]:
        return unhurried
    for waiter in hopeful:
        on_host = [each for each in waiter.unanswered() if each.group.is_on_host]
        needed = {rank for each in on_host for rank in waiter.world.meetings.missing(each)}
        ahead = [each for each in hopeful if each.need is Need.STREAM and each.rank in needed]
        if ahead and waiter.releases < _MAX_CALLS_AHEAD:
            waiter.releases += 1
            return ahead
    return []


def _hang(roster: Roster, stuck: list[Waiter]) -> Finding:
    waiting, gone = {}, dict.fromkeys(roster.ended, "ended")
    for waiter in stuck:
        meeting = waiter.unanswered()[0]
        waiting[waiter.rank] = meeting, waiter.world.meetings.missing(meeting)
        gone |= waiter.world.gone
    return hangs.hang(waiting, gone)
