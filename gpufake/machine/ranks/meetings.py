"""Matches the ranks' calls with each other, by their order alone."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Final

from gpufake.machine.ranks.calls import Answer, Call, Group

#: A rank that is started late gets what the others sent in the first collectives of each group.
_KEPT_MEETINGS: Final = 1000
_KEPT_BYTES: Final = 1 << 16

#: A group, a rank, its direction, its peer and the tag.
_Channel = tuple[Group, int, str | None, int | None, int]


@dataclass(eq=False)
class Meeting:
    """The calls that belong together."""

    group: Group
    #: How many collectives the group had before it; None for a send or a receive.
    sequence: int | None
    #: By rank. One that sends to itself is there once.
    calls: dict[int, Call] = field(default_factory=dict)
    answer: Answer | None = None
    #: What the calls differ in, if they do. They then never complete.
    differences: tuple[str, ...] = ()


class Meetings:
    """`running` has the ranks that take part. It may change, and `review` is then called."""

    def __init__(self, running: Collection[int], may_grow: bool = False) -> None:
        self._running, self._may_grow = running, may_grow
        self._counts: Counter[tuple[Group, int]] = Counter()
        self._completed: Counter[Group] = Counter()
        self._collectives: dict[tuple[Group, int], Meeting] = {}
        #: Each rank's sends and receives that have no partner yet, in order.
        self._unpaired: defaultdict[tuple[Group, int], list[Meeting]] = defaultdict(list)
        #: The sends and receives that a rank's peers made with its mirror, before it was started.
        self._missed: Counter[_Channel] = Counter()
        self.mismatch: Meeting | None = None

    def post(self, rank: int, call: Call) -> Meeting:
        group = call.group
        if call.direction is not None and self._missed[_channel(rank, call)]:
            self._missed[_channel(rank, call)] -= 1
            self._answer(meeting := Meeting(group, None, {rank: call}))
            return meeting
        if call.direction is not None:
            self._unpaired[group, rank].append(meeting := Meeting(group, None, {rank: call}))
            while self._pair_one(group):
                pass
            return meeting
        sequence = self._counts[group, rank]
        self._counts[group, rank] += 1
        meeting = self._collectives.setdefault((group, sequence), Meeting(group, sequence))
        if sequence < self._completed[group]:  # This rank was started after that.
            if not meeting.calls:
                del self._collectives[group, sequence]
            meeting = Meeting(group, sequence, meeting.calls | {rank: call})
            self._compare(meeting)
            self._answer(meeting)
        else:
            meeting.calls[rank] = call
            self._compare(meeting)
            self._complete(meeting)
        return meeting

    def review(self) -> None:
        for meeting in list(self._collectives.values()):
            self._complete(meeting)
        for group in {group for group, _ in self._unpaired}:
            while self._pair_one(group):
                pass

    def missing(self, meeting: Meeting) -> list[int]:
        """The ranks that it waits for. For a receive from any rank, one of them would do."""
        members = [rank for rank in self._running if rank in meeting.group.members]
        if meeting.sequence is not None:
            return sorted(set(members) - meeting.calls.keys())
        rank, call = next(iter(meeting.calls.items()))
        return sorted(set(members) - {rank}) if call.peer is None else [call.peer]

    def _complete(self, meeting: Meeting) -> None:
        if meeting.answer is not None or meeting.differences or self.missing(meeting):
            return
        assert meeting.sequence is not None
        self._answer(meeting)
        self._completed[meeting.group] = meeting.sequence + 1
        is_small = all(len(each.payload or b"") <= _KEPT_BYTES for each in meeting.calls.values())
        if not (self._may_grow and is_small and meeting.sequence < _KEPT_MEETINGS):
            del self._collectives[meeting.group, meeting.sequence]

    def _answer(self, meeting: Meeting) -> None:
        if not meeting.differences:
            payloads = {rank: call.payload for rank, call in meeting.calls.items()}
            meeting.answer = Answer(max(call.ready for call in meeting.calls.values()), payloads)

    def _compare(self, meeting: Meeting) -> None:
        meeting.differences = tuple(_differences(meeting.group, meeting.calls))
        if meeting.differences and self.mismatch is None:
            self.mismatch = meeting

    def _pair_one(self, group: Group) -> bool:
        under_way = [
            (rank, meeting)
            for (each, rank), unpaired in self._unpaired.items()
            if each == group
            for meeting in _under_way(rank, unpaired)
        ]
        for rank, meeting in under_way:
            call = meeting.calls[rank]
            if not any(peer in self._running for peer in self.missing(meeting)):
                self._unpaired[group, rank].remove(meeting)
                self._answer(meeting)
                if self._may_grow and call.peer is not None:
                    theirs = "recv" if call.direction == "send" else "send"
                    mirrored = replace(call, direction=theirs, peer=rank)
                    self._missed[_channel(call.peer, mirrored)] += 1
                return True
            for sender, other in under_way if call.direction == "recv" else ():
                sent = other.calls[sender]
                is_for_it = sent.direction == "send" and sent.peer == rank
                is_wanted = call.peer in (None, sender) and (
                    sent.tag == call.tag or not group.is_on_host
                )
                if is_for_it and is_wanted:
                    self._unpaired[group, rank].remove(meeting)
                    self._unpaired[group, sender].remove(other)
                    meeting.calls[sender], other.calls[rank] = sent, other.calls.get(rank, call)
                    for each in (meeting, other):
                        self._compare(each)
                        self._answer(each)
                    return True
        return False


def _channel(rank: int, call: Call) -> _Channel:
    return call.group, rank, call.direction, call.peer, call.tag * call.group.is_on_host


def _under_way(rank: int, unpaired: list[Meeting]) -> Iterator[Meeting]:
    """On a GPU, two ranks have one stream between them, so a call waits for all earlier batches."""
    first_batches: dict[int | None, int] = {}
    for meeting in unpaired:
        call = meeting.calls[rank]
        if meeting.group.is_on_host or call.peer not in first_batches:
            first_batches[call.peer] = call.batch
            yield meeting
        elif call.batch and call.batch == first_batches[call.peer]:
            yield meeting


def _differences(group: Group, calls: Mapping[int, Call]) -> Iterator[str]:
    operations = {each.operation.replace("recv", "send") for each in calls.values()}
    if len(operations) > 1:
        yield "operation"
        return
    for name in dict.fromkeys(name for each in calls.values() for name in each.terms):
        if len({each.terms[name] for each in calls.values() if name in each.terms}) > 1:
            yield name
    splits = {group.members.index(rank): each.splits for rank, each in calls.items() if each.splits}
    if any(splits[one][0][other] != splits[other][1][one] for one in splits for other in splits):
        yield "splits"
