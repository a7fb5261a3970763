"""The asynchronous copies that may be using pinned memory, and what collides with them.

The host's accesses are judged as they happen, so the log hears only of the races. A copy is pending
until the host has waited for it.
"""

from __future__ import annotations

import itertools
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Final

from gpufake.machine.events import HostGap, HostRace, Party
from gpufake.machine.host_bytes import RangeIndex, checksum
from gpufake.machine.order import Point
from gpufake.machine.pinned import PinnedBlock
from gpufake.machine.streams import Stream
from gpufake.sites import call_site

if TYPE_CHECKING:
    from gpufake.machine.runtime import Runtime

#: Past these the oldest copies are forgotten, which bounds memory and the cost of each wait.
MAX_COPIES: Final = 1 << 14
MAX_STREAMS: Final = 128
_MAX_OVERLAPS: Final = 64

#: Each is told when a machine gets its first pending copy, and when it loses its last.
activity_listeners: list[Callable[[], None]] = []


@dataclass(eq=False, slots=True)
class _Copy:
    party: Party
    end: Point
    block: PinnedBlock
    low: int
    high: int
    allocated_at: int
    issue: int
    checksum: int | None = None
    #: Keeps registered memory readable, since gpufake does not own that.
    owner: object = None
    reported: tuple[int | None, ...] = ()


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
        party = Party(call_site().id, writes, stream.id)
        with self._runtime.log.lock:
            self._drop_freed(party.site)
            self._runtime.mark(stream)  # Both libraries record an event after such a copy.
            end = self._runtime.completion.point(stream)
            copy = _Copy(party, end, block, low, high, block.site.id, block.issue)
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
                    self._report(copy, Party(call_site().id, writes))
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
        self._finish(self._runtime.completion.is_done)

    def calling_back(self, stream: Stream) -> None:
        """A callback may tell other threads that its stream's work is done, so it ends copies."""
        self._finish(lambda earlier: self._runtime.completion.precedes(earlier, stream))

    def reissue(self, block: PinnedBlock) -> None:
        """A pool hands a block out again. In place of a held one, the real pool picks another."""
        with self._runtime.log.lock:
            if (use := self._uses.get(block)) is not None and use.is_held:
                self._retire_block(block, call_site().id)
            block.site, block.issue = call_site(), block.issue + 1

    def stop(self, gap: str) -> None:
        """End the search, because from now on it could not tell a race from ordered work."""
        with self._runtime.log.lock:
            self._finish(lambda _: True)
            self._is_off = True
            self._runtime.log.append(HostGap(call_site().id, gap))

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
        for position, earlier in enumerate(earlier_copies):
            is_ordered = earlier.party.stream == party.stream or self._runtime.completion.precedes(
                earlier.end, copy.end.stream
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
        stream = copy.end.stream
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
        site = call_site().id
        gap = "the oldest copies, since very many were under way at once"
        self._runtime.log.append(HostGap(site, gap))
        self._retire(copy, site)

    def _finish(self, is_over: Callable[[Point], bool]) -> None:
        site = call_site().id
        with self._runtime.log.lock:
            self._drop_freed(site)
            for queue in list(self.pending.values()):
                while queue and is_over((oldest := next(iter(queue.values()))).end):
                    self._retire(oldest, site)

    def _drop_freed(self, site: int | None) -> None:
        while self._freed:
            self._retire_block(self._freed.popleft(), site)

    def _retire_block(self, block: PinnedBlock, site: int | None) -> None:
        if (use := self._uses.get(block)) is not None:
            for copy in list(use.conflicts(block.address, block.address + block.nbytes, True)):
                self._retire(copy, site)

    def _retire(self, copy: _Copy, site: int | None) -> None:
        self._verify(copy, site)
        queue, key = self.pending.get(copy.end.stream), (copy.low, copy.high, copy.party.writes)
        if queue is None or queue.get(key) is not copy:  # A finaliser has waited meanwhile.
            return
        del queue[key]
        use = self._uses[copy.block]
        if not queue:
            del self.pending[copy.end.stream]
        use.index(copy.party.writes).remove(copy, copy.low, copy.high)
        if not (use.uploads or use.downloads):
            del self._uses[copy.block]
            copy.block.on_free = None
        self._count -= 1
        if not self._count:
            _announce()

    def _verify(self, copy: _Copy, site: int | None) -> None:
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
        reissued_at = copy.block.site.id if copy.block.issue != copy.issue else None
        nbytes = copy.high - copy.low
        self._runtime.log.append(
            HostRace(copy.party, other, is_inferred, nbytes, copy.allocated_at, reissued_at)
        )


def _announce() -> None:
    for listener in activity_listeners:
        listener()
