"""The asynchronous copies that may be using pinned memory, and what collides with them.

The host's accesses are judged as they happen, so they are not in the log. Ordering still comes from
the race pass: each copy is followed by a mark, and is pending until the host has waited for that.
"""

from __future__ import annotations

import itertools
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Final, NamedTuple

from gpufake.machine.host_bytes import RangeIndex, checksum
from gpufake.machine.pinned import PinnedBlock
from gpufake.machine.streams import Mark, Stream
from gpufake.sites import Site, call_site

if TYPE_CHECKING:
    from gpufake.machine.runtime import Runtime

#: Past these the oldest copies are forgotten, which bounds memory and the cost of each wait.
MAX_COPIES: Final = 1 << 14
MAX_STREAMS: Final = 128
_MAX_OVERLAPS: Final = 64

#: Each is told when a machine gets its first pending copy, and when it loses its last.
activity_listeners: list[Callable[[], None]] = []


class Party(NamedTuple):
    """One side of a race. The host has no stream."""

    site: Site | None
    writes: bool
    stream: Stream | None = None


class HostRace(NamedTuple):
    copy: Party
    other: Party
    #: Only a checksum shows the other side, whose line is then where the change was found.
    is_inferred: bool
    nbytes: int
    allocated: Site
    #: Where a pool handed the memory out again, if it did so during the copy.
    reissued: Site | None


@dataclass(eq=False, slots=True)
class _Copy:
    party: Party
    mark: Mark
    block: PinnedBlock
    low: int
    high: int
    allocated: Site
    issue: int
    checksum: int | None = None
    #: Keeps registered memory readable, since gpufake does not own that.
    owner: object = None
    reported: tuple[Site | None, ...] = ()


@dataclass
class _BlockUse:
    uploads: RangeIndex[_Copy] = field(default_factory=RangeIndex)
    downloads: RangeIndex[_Copy] = field(default_factory=RangeIndex)
    #: The library keeps the block from its pool until the copies are done.
    is_held: bool = False

    def index(self, writes: bool) -> RangeIndex[_Copy]:
        return self.downloads if writes else self.uploads

    def conflicts(self, low: int, high: int, writes: bool) -> Iterator[_Copy]:
        yield from self.downloads.overlapping(low, high)
        if writes:
            yield from self.uploads.overlapping(low, high)


class HostCopies:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        #: Each stream's copies by range and direction, oldest first. Empty if none is pending.
        self.pending: OrderedDict[Stream, OrderedDict[tuple[int, int, bool], _Copy]] = OrderedDict()
        #: The first race between each pair of lines, and how many copies were in one.
        self.races: dict[tuple[object, ...], HostRace] = {}
        self.counts: Counter[tuple[object, ...]] = Counter()
        #: What the search leaves out, and from which line on.
        self.gaps: dict[str, Site] = {}
        self._uses: dict[PinnedBlock, _BlockUse] = {}
        self._freed: deque[PinnedBlock] = deque()
        self._count = 0
        self._is_off = False

    def enqueue(
        self,
        block: PinnedBlock,
        low: int,
        high: int,
        stream: Stream,
        *,
        store: Callable[[], None] | None = None,
        owner: object = None,
        is_held: bool = False,
    ) -> None:
        """Follow the copy just launched. A download has a `store`, which writes its values."""
        writes, block.was_copied = store is not None, True
        party = Party(call_site(), writes, stream)
        with self._runtime.log.lock:
            self._drop_freed(party.site)
            mark = self._runtime.mark(stream)
            copy = _Copy(party, mark, block, low, high, block.site, block.issue)
            queue = self.pending.get(stream)
            if queue and (earlier := queue.get((low, high, writes))):
                self._retire(earlier, party.site)  # What races with it races with the new one.
            if block in self._uses:
                self._meet_earlier(copy)
            if store is not None:
                with self.unwatched():
                    store()
            if self._is_off:
                return
            if block.memory is not None or owner is not None:
                copy.checksum = checksum(low, high)
                copy.owner = owner if block.memory is None else None
            self._add(copy, is_held)

    def access(
        self,
        block: PinnedBlock,
        low: int,
        high: int,
        writes: bool,
        meets: Callable[[int, int], bool],
    ) -> None:
        """The host uses some bytes in a range. `meets` says if any lies in another range."""
        with self._runtime.log.lock:
            if self._is_off or (use := self._uses.get(block)) is None:
                return
            for copy in list(itertools.islice(use.conflicts(low, high, writes), _MAX_OVERLAPS)):
                if meets(copy.low, copy.high):
                    self._report(copy, Party(call_site(), writes))
                    if writes:
                        copy.checksum = None

    @contextmanager
    def unwatched(self) -> Iterator[None]:
        """For gpufake's own moving of a copy's values, which is no access by the host."""
        with self._runtime.log.lock:
            was_off, self._is_off = self._is_off, True
            try:
                yield
            finally:
                self._is_off = was_off

    def synchronized(self) -> None:
        self._finish(self._runtime.ordering.is_done)

    def calling_back(self, mark: Mark) -> None:
        """A callback may tell other threads that its stream's work is done, so it ends copies."""
        self._finish(lambda earlier: self._runtime.ordering.precedes(earlier, mark))

    def reissue(self, block: PinnedBlock) -> None:
        """A pool hands a block out again. In place of a held one, the real pool picks another."""
        with self._runtime.log.lock:
            if (use := self._uses.get(block)) is not None and use.is_held:
                self._retire_block(block, call_site())
            block.site, block.issue = call_site(), block.issue + 1

    def stop(self, gap: str) -> None:
        """End the search, because from now on it could not tell a race from ordered work."""
        with self._runtime.log.lock:
            self._finish(lambda _: True)
            self._is_off = True
            self.gaps.setdefault(gap, call_site())

    def verify_all(self) -> None:
        """Look for writes to the memory of copies that the host has not waited for."""
        with self._runtime.log.lock:
            for queue in list(self.pending.values()):
                for copy in list(queue.values()):
                    self._verify(copy, None)

    def _meet_earlier(self, copy: _Copy) -> None:
        party, use = copy.party, self._uses[copy.block]
        found = use.conflicts(copy.low, copy.high, party.writes)
        earlier_copies = list(found if party.writes else itertools.islice(found, _MAX_OVERLAPS))
        if any(each.party.stream is not party.stream for each in earlier_copies):
            self._runtime.log.flush()
        for position, earlier in enumerate(earlier_copies):
            is_ordered = earlier.party.stream is party.stream or self._runtime.ordering.precedes(
                earlier.mark, copy.mark
            )
            if not is_ordered:
                self._report(earlier, party)
            if not party.writes:
                continue
            self._verify(earlier, party.site)
            earlier.checksum = None  # The download is about to change the bytes.
            if is_ordered and copy.low <= earlier.low and earlier.high <= copy.high:
                self._retire(earlier, party.site)
            elif position >= _MAX_OVERLAPS:
                self._give_up(earlier)

    def _add(self, copy: _Copy, is_held: bool) -> None:
        stream = copy.mark.stream
        if (use := self._uses.get(copy.block)) is None:
            use = self._uses[copy.block] = _BlockUse()
            copy.block.on_free = self._freed.append
        use.is_held |= is_held
        use.index(copy.party.writes).add(copy, copy.low, copy.high)
        if stream not in self.pending:
            self.pending[stream] = OrderedDict()
        self.pending[stream][copy.low, copy.high, copy.party.writes] = copy
        self.pending.move_to_end(stream)
        self._count += 1
        if self._count == 1:
            _announce()
        while self._count > MAX_COPIES or len(self.pending) > MAX_STREAMS:
            self._give_up(next(iter(next(iter(self.pending.values())).values())))

    def _give_up(self, copy: _Copy) -> None:
        site = call_site()
        self.gaps.setdefault("the oldest copies, since very many were under way at once", site)
        self._retire(copy, site)

    def _finish(self, is_over: Callable[[Mark], bool]) -> None:
        site = call_site()
        with self._runtime.log.lock:
            self._drop_freed(site)
            self._runtime.log.flush()
            for queue in list(self.pending.values()):
                while queue and is_over((oldest := next(iter(queue.values()))).mark):
                    self._retire(oldest, site)

    def _drop_freed(self, site: Site | None) -> None:
        while self._freed:
            self._retire_block(self._freed.popleft(), site)

    def _retire_block(self, block: PinnedBlock, site: Site | None) -> None:
        if (use := self._uses.get(block)) is not None:
            for copy in list(use.conflicts(block.address, block.address + block.nbytes, True)):
                self._retire(copy, site)

    def _retire(self, copy: _Copy, site: Site | None) -> None:
        self._verify(copy, site)
        queue, key = self.pending.get(copy.mark.stream), (copy.low, copy.high, copy.party.writes)
        if queue is None or queue.get(key) is not copy:  # A finaliser has waited meanwhile.
            return
        del queue[key]
        use = self._uses[copy.block]
        if not queue:
            del self.pending[copy.mark.stream]
        use.index(copy.party.writes).remove(copy, copy.low, copy.high)
        if not (use.uploads or use.downloads):
            del self._uses[copy.block]
            copy.block.on_free = None
        self._count -= 1
        if not self._count:
            _announce()

    def _verify(self, copy: _Copy, site: Site | None) -> None:
        is_unregistered = copy.block.is_freed and copy.block.memory is None
        if copy.checksum is None or is_unregistered:
            return
        if checksum(copy.low, copy.high) != copy.checksum:
            copy.checksum = None
            self._report(copy, Party(site, writes=True), is_inferred=True)

    def _report(self, copy: _Copy, other: Party, *, is_inferred: bool = False) -> None:
        if other.site in copy.reported and not is_inferred:
            return
        copy.reported += (other.site,)
        # Where a change is found says little, so it does not tell one race from another.
        key = (copy.party.site,) if is_inferred else (frozenset([copy.party.site, other.site]),)
        self.counts[key] += 1
        if key not in self.races:
            reissued = copy.block.site if copy.block.issue != copy.issue else None
            self.races[key] = HostRace(
                copy.party, other, is_inferred, copy.high - copy.low, copy.allocated, reissued
            )


def _announce() -> None:
    for listener in activity_listeners:
        listener()
