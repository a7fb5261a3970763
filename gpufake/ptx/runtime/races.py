"""Finds two accesses to the same bytes that nothing orders.

Each warp has a clock that moves whenever it synchronises. A cell keeps the clock of an access,
and the access is ordered before a later thread that has since synchronised with its thread.
"""

from __future__ import annotations

from gpufake.ptx.runtime.findings import report
from gpufake.ptx.runtime.primitives import at, peek, poke
from gpufake.ptx.runtime.records import (
    ACQUIRES,
    CELL_AGREED,
    CELL_BLOCK,
    CELL_BLOCKS,
    CELL_CLOCK,
    CELL_CLOCKS,
    CELL_SITE,
    CELL_SITES,
    CELL_STRONG,
    FORGOT,
    GLOBAL,
    MAY_SIGNAL,
    MAY_SYNC,
    ORIGIN_INDEX,
    RACE,
    SHARED,
    SITE_SHIFT,
    SIZE_SHIFT,
    STRONG,
    TOLERANT,
    TRUSTED_SIGNAL,
    Block,
    Cell,
    Launch,
    Region,
    Thread,
    Warp,
)


def stamp(thread: Thread, code: int) -> int:
    return _stamp(thread, code)


def _stamp(thread: Thread, code: int) -> int:
    site = code >> SITE_SHIFT
    return (
        thread.index
        | (site if site < CELL_SITES else 1) << CELL_SITE
        | min(at(Warp, thread.warp).clock, CELL_CLOCKS - 1) << CELL_CLOCK
        | (at(Block, thread.block).ordinal & CELL_BLOCKS - 1) << CELL_BLOCK
        | (CELL_STRONG if code & STRONG else 0)
    )


def publish(thread: Thread, space: int) -> None:
    """A fence, or a write that may be a signal: what the block did so far may be waited for."""
    block = at(Block, thread.block)
    at(Warp, thread.warp).has_signalled = 1
    block.published = max(block.published, block.clock + 1)
    if space == GLOBAL:
        slot = at(Launch, block.launch).published + 8 * (block.ordinal & CELL_BLOCKS - 1)
        poke(slot, 8, max(peek(slot, 8), block.clock + 1))


def acquire(thread: Thread, space: int) -> None:
    block = at(Block, thread.block)
    block.has_acquired = at(Warp, thread.warp).has_signalled = 1
    if space == GLOBAL:
        block.has_heard_others = 1


def _is_own_block(block: Block, earlier: int) -> bool:
    return earlier >> CELL_BLOCK & CELL_BLOCKS - 1 == block.ordinal & CELL_BLOCKS - 1


def _is_ordered(thread: Thread, earlier: int) -> bool:
    block = at(Block, thread.block)
    clock = earlier >> CELL_CLOCK & CELL_CLOCKS - 1
    if _is_own_block(block, earlier):
        other = earlier & 1023
        if clock < block.floor or other == thread.index or block.doubts & MAY_SYNC:
            return True
        if clock == CELL_CLOCKS - 1:
            block.shortfalls |= FORGOT
            return True
        warp = at(Warp, thread.warp)
        if other >> 5 != thread.index >> 5:
            if clock < peek(warp.seen + 4 * (other >> 5), 4):
                return True
        elif clock < warp.floor or (
            warp.has_pairs
            and clock < peek(warp.seen + 128 * (1 + (thread.index & 31)) + 4 * (other & 31), 4)
        ):
            return True
    return False


def _races(thread: Thread, earlier: int, code: int) -> bool:
    if not earlier or (earlier & CELL_STRONG and code & STRONG) or _is_ordered(thread, earlier):
        return False
    if not is_signalled(thread, earlier, code):
        return True
    at(Block, thread.block).shortfalls |= TRUSTED_SIGNAL
    return False


def is_signalled(thread: Thread, earlier: int, code: int) -> bool:
    """Whether a signal may lie between these, or they are on a flag or a lock."""
    block = at(Block, thread.block)
    published = at(Launch, block.launch).published
    theirs = peek(published + 8 * (earlier >> CELL_BLOCK & CELL_BLOCKS - 1), 8)
    ours = peek(published + 8 * (block.ordinal & CELL_BLOCKS - 1), 8)
    has_acquired = block.has_heard_others
    if _is_own_block(block, earlier):
        other = at(Warp, block.warps, (earlier & 1023) >> 5)
        both = other.has_signalled & at(Warp, thread.warp).has_signalled
        if not both and not block.doubts & MAY_SIGNAL:
            return False
        theirs = ours = block.published
        has_acquired = block.has_acquired
    if has_acquired and earlier >> CELL_CLOCK & CELL_CLOCKS - 1 < theirs:
        return True
    # After a fence, plain writes to a flag are common.
    if not earlier & CELL_STRONG:
        return code & ACQUIRES != 0 and theirs != 0
    return ours != 0 or (has_acquired != 0 and theirs != 0)


def report_race(thread: Thread, region: Region, address: int, code: int, earlier: int) -> None:
    report(thread, RACE, code, region.origin & ORIGIN_INDEX, address, region.space).other = earlier


def _cell(thread: Thread, region: Region, number: int) -> Cell:
    block = at(Block, thread.block)
    if region.space == SHARED:
        cell = at(Cell, block.shared_cells, number)
        tag = block.ordinal + 1
    else:
        launch = at(Launch, block.launch)
        tag = number + region.first_cell
        # Arrays whose sizes are powers of two would otherwise share all their cells.
        cell = at(Cell, launch.cells, tag + (tag >> 22) * 40503 & launch.cell_mask)
        if cell.tag != tag and cell.tag:
            block.shortfalls |= FORGOT
    if cell.tag != tag:
        cell.tag = tag
        cell.write = cell.read = 0
    return cell


def _keep_read(thread: Thread, cell: Cell, code: int) -> None:
    # An unordered reader stays, since the last thread to read is often the one that writes.
    if not cell.read or _is_ordered(thread, cell.read) or is_signalled(thread, cell.read, 0):
        cell.read = _stamp(thread, code)


def _may_have_waited(thread: Thread, region: Region) -> bool:
    """A sampled block runs on without the signal that it would have waited for."""
    return at(Block, thread.block).doubts & MAY_SIGNAL != 0 and region.space == GLOBAL


def _is_agreed(thread: Thread, write: int, number: int) -> bool:
    """Whether a read gets the same either way, since its own side wrote that value too."""
    if not write & CELL_AGREED:
        return False
    block = at(Block, thread.block)
    warp = at(Warp, thread.warp)
    is_near = _is_own_block(block, write) and not warp.has_signalled
    written = warp.written_cells if is_near else block.written_cells
    return write & CELL_STRONG != 0 or written >> (number & 63) & 1 != 0


def watch_read(thread: Thread, region: Region, address: int, code: int) -> None:
    if _may_have_waited(thread, region):
        return
    last = address + (code >> SIZE_SHIFT & 255) - 1
    for number in range(address >> region.grain, (last >> region.grain) + 1):
        cell = _cell(thread, region, number)
        if not _is_agreed(thread, cell.write, number) and _races(thread, cell.write, code):
            report_race(thread, region, address, code, cell.write)
        _keep_read(thread, cell, code)


def watch_write(
    thread: Thread, region: Region, address: int, code: int, changed: int, value: int
) -> None:
    """`changed` has a bit for each byte that changes. In a sample only `value` can tell."""
    if _may_have_waited(thread, region):
        return
    size = code >> SIZE_SHIFT & 255
    grain = 1 << region.grain
    is_blind = region.space == GLOBAL and at(Launch, at(Block, thread.block).launch).is_sample
    for offset in range(0, size - grain + 1, grain):
        number = address + offset >> region.grain
        cell = _cell(thread, region, number)
        at(Warp, thread.warp).written_cells |= 1 << (number & 63)
        at(Block, thread.block).written_cells |= 1 << (number & 63)
        if not changed >> offset & (1 << grain) - 1 or (
            is_blind and cell.write and cell.value == value
        ):
            # Writing what is there already matters only to one who writes something else.
            if cell.write and not _is_ordered(thread, cell.write):
                cell.write |= CELL_AGREED
            _keep_read(thread, cell, code)
            continue
        if _races(thread, cell.write, code):
            report_race(thread, region, address, code, cell.write)
        elif not code & TOLERANT and _races(thread, cell.read, code):
            report_race(thread, region, address, code, cell.read)
        if not code & STRONG:
            cell.read = 0
        elif not cell.read and not cell.write & CELL_STRONG:
            # The atomic of the thread that cleared a total must not hide that from the others.
            cell.read = cell.write & ~CELL_AGREED
        cell.write = _stamp(thread, code) | (CELL_AGREED if code & TOLERANT else 0)
        cell.value = value
