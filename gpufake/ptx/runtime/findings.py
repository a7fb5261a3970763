"""Keeps faults, and withholds those that would rest on unknown data."""

from __future__ import annotations

from gpufake.ptx.runtime.primitives import address_of, at, copy, lowest_bit, poke
from gpufake.ptx.runtime.records import (
    CELL_BLOCKS,
    CELL_CLOCKS,
    FAILED,
    MAX_FAULTS,
    MAY_DO_ANYTHING,
    MAY_SIGNAL,
    SITE_SHIFT,
    SUSPECTS,
    UNINITIALISED,
    UNKNOWN,
    UNWRITTEN_READS,
    Block,
    Finding,
    Launch,
    Thread,
)

#: A leap must save at least so many turns.
_SHORTEST_LEAP = 32


def describe(
    finding: Finding, thread: Thread, code: int, region: int, address: int, space: int
) -> None:
    finding.code = code
    finding.thread = thread.index
    finding.ordinal = at(Block, thread.block).ordinal
    finding.region = region
    finding.address = address
    finding.space = space
    finding.other = 0


def new_finding(block: Block, kind: int, code: int) -> Finding:
    """Room for a finding. One that repeats another gets the spare room at the end."""
    for index in range(block.finding_count):
        earlier = at(Finding, block.findings, index)
        if earlier.kind == kind and earlier.code >> SITE_SHIFT == code >> SITE_SHIFT:
            return at(Finding, block.findings, MAX_FAULTS)
    finding = at(Finding, block.findings, block.finding_count)
    block.finding_count = min(block.finding_count + 1, MAX_FAULTS)
    finding.kind = kind
    return finding


def report(thread: Thread, kind: int, code: int, region: int, address: int, space: int) -> Finding:
    finding = new_finding(at(Block, thread.block), kind, code)
    describe(finding, thread, code, region, address, space)
    return finding


def fail(thread: Thread, kind: int, code: int) -> None:
    """A fault that ends the launch. The thread then exits."""
    launch = at(Launch, at(Block, thread.block).launch)
    if thread.until or code & UNKNOWN:
        doubt(thread, MAY_DO_ANYTHING)
        launch.is_partial = 1
    else:
        report(thread, kind, code, 0, 0, 0)
        launch.is_aborted = FAILED


def suspect(thread: Thread, code: int, region: int, address: int, space: int) -> int:
    """The mark for a value read from unwritten memory. It is a fault only once it is used."""
    block = at(Block, thread.block)
    slot = 0
    while slot < block.suspect_count:
        if at(Finding, block.suspects, slot).code >> SITE_SHIFT == code >> SITE_SHIFT:
            return 2 << slot
        slot += 1
    if slot == SUSPECTS:
        return 1 << SUSPECTS
    block.suspect_count += 1
    describe(at(Finding, block.suspects, slot), thread, code, region, address, space)
    return 2 << slot


def use(thread: Thread, marks: int) -> None:
    """A value with these marks decides something, or leaves the block."""
    if marks & UNWRITTEN_READS and not thread.until:
        block = at(Block, thread.block)
        read = at(Finding, block.suspects, lowest_bit(marks & UNWRITTEN_READS) - 1)
        read.kind = UNINITIALISED
        finding = new_finding(block, UNINITIALISED, read.code)
        copy(address_of(finding), address_of(read), address_of(at(Finding, 0, 1)))


def doubt(thread: Thread, effects: int) -> None:
    block = at(Block, thread.block)
    block.doubts |= effects
    if effects & MAY_SIGNAL:
        block.has_acquired = block.has_heard_others = 1
        block.published = CELL_CLOCKS
        published = at(Launch, block.launch).published
        poke(published + 8 * (block.ordinal & CELL_BLOCKS - 1), 8, CELL_CLOCKS)


def branch_on_marked(thread: Thread, marks: int, join: int, effects: int) -> None:
    if not marks & UNKNOWN:
        use(thread, marks)
    if at(Launch, at(Block, thread.block).launch).is_sample:
        doubt(thread, effects)
        if not thread.until:
            thread.until = join
            thread.doubtful_steps = 0


def leap(thread: Thread, gap: int, last_gap: int, effects: int) -> int:
    """How many turns to leave out of a loop that ends when `gap` changes sign."""
    closing = last_gap - gap
    if gap < 0:
        gap = -gap
        closing = -closing
    if closing <= 0 or gap // closing < _SHORTEST_LEAP:
        return 0
    turns = gap // closing - 3
    doubt(thread, effects)
    # The next turn stands for them all.
    thread.weight = min(turns + 1, (1 << 46) // thread.weight + 1) * thread.weight
    return turns
