"""What the threads of a warp do together: shuffles, votes, matches and reductions."""

from __future__ import annotations

from gpufake.ptx.runtime.primitives import at, fill, lowest_bit, peek, poke
from gpufake.ptx.runtime.records import (
    ACTIVE,
    ALL_BITS,
    ANY_BITS,
    BALLOT,
    GREATEST,
    LEAST,
    MATCH,
    MAY_SYNC,
    READY,
    SHUFFLE,
    SUM,
    SYNC,
    UNKNOWN,
    Block,
    Thread,
    Warp,
)


def tick(block: Block, warp: Warp) -> None:
    warp.clock += 1
    block.clock = max(block.clock, warp.clock)


def _order(block: Block, warp: Warp, group: int) -> None:
    """Everything that one of the group has done or seen is now ordered before all of them."""
    tick(block, warp)
    if group == warp.live:
        warp.floor = warp.clock
        return
    pairs = warp.seen + 128
    if not warp.has_pairs:
        warp.has_pairs = 1
        fill(pairs, 0, 4096)
    for other in range(32):
        latest = warp.clock
        if not group >> other & 1:
            latest = 0
            rest = group
            while rest:
                latest = max(latest, peek(pairs + 128 * lowest_bit(rest) + 4 * other, 4))
                rest &= rest - 1
        rest = group
        while rest:
            poke(pairs + 128 * lowest_bit(rest) + 4 * other, 4, latest)
            rest &= rest - 1


def _combined(operation: int, total: int, value: int) -> int:
    if operation == SUM:
        return total + value
    if operation == LEAST:
        return min(total, value)
    if operation == GREATEST:
        return max(total, value)
    if operation == ALL_BITS:
        return total & value
    return total | value if operation in (ANY_BITS, BALLOT) else total ^ value


def _matching(warp: Warp, group: int, value: int) -> int:
    matches = 0
    while group:
        if at(Thread, warp.threads, lowest_bit(group)).value == value:
            matches |= group & -group
        group &= group - 1
    return matches


def exchange(block: Block, warp: Warp, group: int) -> None:
    """Complete what these lanes wait at. A value's marks are in the high half of `mask`."""
    first = at(Thread, warp.threads, lowest_bit(group))
    operation = first.operation
    total = marks = 0
    doubted = UNKNOWN if block.doubts & MAY_SYNC else 0
    rest = group if operation != SHUFFLE and operation != SYNC else 0
    while rest:
        lane = lowest_bit(rest)
        thread = at(Thread, warp.threads, lane)
        value = thread.value << lane if operation == BALLOT else thread.value
        total = value if rest == group else _combined(operation, total, value)
        marks |= thread.mask >> 32
        rest &= rest - 1
    rest = group
    while rest:
        thread = at(Thread, warp.threads, lowest_bit(rest))
        thread.result = total
        # A vote is often masked afterwards, so one unwritten lane does not spoil it.
        thread.marks = marks & UNKNOWN | doubted
        if operation == SHUFFLE and group >> thread.lane & 1:
            source = at(Thread, warp.threads, thread.lane)
            thread.result = source.value
            thread.marks = source.mask >> 32 | doubted
        elif operation == MATCH:
            thread.result = _matching(warp, group, thread.value)
        thread.peers = group
        thread.state = READY
        rest &= rest - 1
    warp.waiting &= ~group
    warp.ready |= group
    if operation != ACTIVE:
        _order(block, warp, group)


def companions(warp: Warp, lane: int) -> int:
    """The lanes that wait at the same operation as this one."""
    thread = at(Thread, warp.threads, lane)
    group = 0
    rest = warp.waiting & (thread.mask | 1 << lane)
    while rest:
        other = at(Thread, warp.threads, lowest_bit(rest))
        agrees = other.operation == thread.operation and not (other.mask ^ thread.mask) & warp.live
        if agrees and (thread.operation != ACTIVE or other.site == thread.site):
            group |= rest & -rest
        rest &= rest - 1
    return group


def meet(block: Block, warp: Warp) -> bool:
    """Complete each operation that all its lanes have reached. Whether there was any."""
    before = warp.waiting
    # Lanes that ask who is active wait for the others to catch up, as they do on a GPU.
    for is_asking in range(2):
        rest = warp.waiting
        while rest:
            lane = lowest_bit(rest)
            thread = at(Thread, warp.threads, lane)
            group = companions(warp, lane)
            if is_asking if thread.operation == ACTIVE else not thread.mask & warp.live & ~group:
                exchange(block, warp, group)
            rest &= ~group
        if warp.waiting != before:
            return True
    return False


def nth_set_bit(mask: int, base: int, offset: int) -> int:
    """`fns`, with which cooperative groups find a lane by its rank."""
    if not offset:
        return base if base < 32 and mask >> base & 1 else -1
    step = 1 if offset > 0 else -1
    while base >= 0 and base < 32:
        offset -= step * (mask >> base & 1)
        if not offset:
            return base
        base += step
    return -1
