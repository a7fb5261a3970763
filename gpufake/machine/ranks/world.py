"""One rank's side of a job: it posts its calls, waits for them, and logs the waits."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from gpufake.machine import torchrun
from gpufake.machine.events import AwaitRanks, Collective
from gpufake.machine.ranks import link
from gpufake.machine.ranks.calls import Answer, Call, Group, Need, compact
from gpufake.machine.runtime import Runtime
from gpufake.machine.streams import Stream
from gpufake.rules.plan import Plan
from gpufake.sites import call_site

_T = TypeVar("_T")
_UNDELIVERED = (
    "this rank went on before the others had made this call, and never called wait() on its "
    "handle or future, so its tensors did not get the result"
)


@dataclass(eq=False)
class Pending:
    call: Call
    ticket: int
    answer: Answer | None = None


class World:
    """With no hub, or no other process, every other rank is mirrored and each call completes."""

    def __init__(self, runtime: Runtime, rank: int, size: int) -> None:
        self.runtime, self.rank, self.size = runtime, rank, size
        self._link: link.Link | None = None
        self._number = 0
        self._groups: Counter[Sequence[int]] = Counter()
        self._sequences: Counter[Group] = Counter()
        self._tickets = itertools.count()
        self.last_ticket = -1
        #: By ticket: the calls with no answer yet, and those among them that a stream waits for.
        self._open: dict[int, Pending] = {}
        self._owed: dict[int, Pending] = {}

    def join(self, address: str, is_whole: bool = False) -> None:
        """Find the other ranks, which give the same `address`.

        `is_whole` says that all of them are on this machine, even if no launcher has said so.
        """
        if (line := link.active) is None:
            return
        line.rank = self.rank if line.rank is None else line.rank
        if self.size == 1:
            return
        launch = (
            line.launch[0] if line.launch and line.launch[1:] == (self.rank, self.size) else None
        )
        is_whole |= torchrun.stated_ranks_on_node() >= self.size
        place = address, launch, self.rank, self.size, is_whole
        if (number := line.ask("join", *place, is_for_life=True)) is not None:
            self._link, self._number = line, number
            line.last_acts.append(self._finish)
            self.runtime.before_waits.append(self._pay)

    @property
    def has_joined(self) -> bool:
        return self._link is not None

    def leave(self) -> None:
        if (line := self._link) is not None and self._finish in line.last_acts:
            self._finish()
            line.last_acts.remove(self._finish)
            self.runtime.before_waits.remove(self._pay)
            line.ask("leave", self._number, self.rank)

    def withdraw(self, reason: str) -> None:
        """End this process, and let the others go on as if it had never run."""
        if self._link is not None:
            self._link.has_withdrawn = True
            self._link.ask("withdraw", self._number, self.rank, reason, call_site())

    def runs(self, rank: int) -> bool:
        """Whether a rank has a process. It is started for the asking, if it can be."""
        return rank == self.rank or bool(
            self._link and self._link.ask("summon", self._number, rank)
        )

    def runs_all(self, members: Sequence[int]) -> bool:
        return len(members) == 1 or bool(
            self._link and self._link.ask("runs_all", self._number, members)
        )

    def new_group(self, members: Iterable[int], number: int | None = None) -> Group:
        """With no `number`, those of the same members are told apart by their order."""
        if number is not None:
            return Group(compact(members), number)
        self._groups[ranks := compact(members)] += 1
        return Group(ranks, -self._groups[ranks])

    def post(self, call: Call, stream: Stream | None) -> Pending:
        """A call on a stream is logged, and the launch for it has to follow."""
        runtime, pending = self.runtime, Pending(call, next(self._tickets))
        self.last_ticket = pending.ticket
        if stream is not None and call.direction is None:
            name, sequence = (
                f"{call.group.members} #{call.group.number}",
                self._sequences[call.group],
            )
            runtime.log.add(Collective(*runtime.origin(), stream.id, name, sequence))
            self._sequences[call.group] += 1
        if self._link is None:
            pending.answer = Answer(0.0, {self.rank: call.payload})
            return pending
        if stream is not None:
            self._wait(list(self._owed.values()), Need.STREAM)
        with runtime.log.flushed():
            call.ready = runtime.clock.readiness(stream.id if stream else None)
        call.site, call.steered_at = call_site(), runtime.steered_at
        self._link.ask("post", self._number, self.rank, pending.ticket, call)
        self._open[pending.ticket] = pending
        return pending

    def complete(
        self, pending: Pending, need: Need, stream: Stream | None, plan: Plan | None = None
    ) -> Answer | None:
        """None if it goes on without the answer, since other ranks need more of this one first.

        The stream, or else the host, then waits for the last rank and for the time of `plan`.
        """
        self._wait([pending], need)
        answer, runtime = pending.answer, self.runtime
        if (
            answer
            and answer.start > pending.call.ready
            and stream not in runtime.captures.by_stream
        ):
            place = stream.id if stream else None, runtime.log.id_of(plan) if plan else None
            runtime.log.add(AwaitRanks(*runtime.origin(), answer.start, *place))
        return answer

    def _wait(self, calls: Sequence[Pending], need: Need) -> None:
        if not (calls := [each for each in calls if each.answer is None]):
            return
        assert self._link is not None
        question = self._number, self.rank, [each.ticket for each in calls], need
        answers = self._link.ask("wait", *question, self._link.may_call_from_other_threads())
        for pending in calls:
            if answers is not None:
                pending.answer = answers[pending.ticket]
                self._open.pop(pending.ticket, None)
                self._owed.pop(pending.ticket, None)
            elif need is Need.STREAM:
                self._owed[pending.ticket] = pending

    def _pay(self) -> None:
        self._wait(list(self._owed.values()), Need.HOST)

    def _finish(self) -> None:
        """A process cannot end while its GPU waits. A host may leave a send or a receive open."""
        calls = [
            each
            for each in self._open.values()
            if not (each.call.direction and each.call.group.is_on_host)
        ]
        unheard = [each.call for each in calls if each.ticket not in self._owed]
        self._wait(calls, Need.HOST)
        for call in (each for each in unheard if each.group.is_on_host):
            self.runtime.note("placeholder", "warning", _UNDELIVERED, call.site)


class Contributions(Generic[_T]):
    """What each member of a group gave. One that did not run is like the nearest that did."""

    def __init__(self, members: Sequence[int], given: dict[int, _T]) -> None:
        self._size = len(members)
        self._given = dict(sorted((members.index(rank), each) for rank, each in given.items()))
        #: Whether an answer so far has rested on a member that did not run.
        self.has_mirrored = False

    def ran(self, member: int) -> bool:
        return member in self._given

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, member: int) -> _T:
        """Of one that ran."""
        return self._given[member]

    def of_or_like(self, member: int, like: int) -> _T:
        """A member's own or, if it did not run, another's."""
        self.has_mirrored |= member not in self._given
        return self._given[member if member in self._given else like]

    def of_those_that_ran(self) -> Iterable[_T]:
        return self._given.values()

    def __iter__(self) -> Iterator[_T]:
        for each, count in self.counted():
            yield from itertools.repeat(each, count)

    def counted(self) -> Iterator[tuple[_T, int]]:
        """In order: each contribution, and for how many members it stands."""
        self.has_mirrored |= len(self._given) < self._size
        ends = [(one + other) // 2 + 1 for one, other in itertools.pairwise(self._given)]
        spans = itertools.pairwise([0, *ends, self._size])
        return zip(self._given.values(), (end - start for start, end in spans), strict=True)
