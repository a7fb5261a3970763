"""Runs blocks. Each thread runs until it must wait, in a fixed order, so results repeat."""

from __future__ import annotations

from gpufake.ptx.runtime.findings import doubt, report
from gpufake.ptx.runtime.primitives import (
    address_of,
    at,
    call,
    fetch_add,
    fill,
    lowest_bit,
    peek,
    poke,
)
from gpufake.ptx.runtime.races import stamp
from gpufake.ptx.runtime.records import (
    ALIGNED,
    ARRIVED,
    AT_BARRIER,
    AT_HOST,
    AT_WARP,
    BARRIERS,
    CALLING,
    CELL_BLOCKS,
    CUT_SHORT,
    DIVERGENCE,
    EXITED,
    FINISHED,
    MAY_DO_ANYTHING,
    MAY_SYNC,
    PASSES,
    PAUSED,
    READY,
    REPEATED_POLL,
    RETURNED,
    SHARED_START,
    SITE_SHIFT,
    SPINNING,
    UNKNOWN,
    WRITTEN,
    Barrier,
    Block,
    Launch,
    Thread,
    Warp,
)
from gpufake.ptx.runtime.warps import companions, exchange, meet, tick

#: Bytes of clocks for each warp and each barrier.
WARP_CLOCKS, BARRIER_CLOCKS = 33 * 128, 128
#: Steps that a thread may take on the strength of unknown data.
_MAX_DOUBTFUL_STEPS = 256
#: Signs of waiting after which another block should have a turn.
_PATIENCE = 8 * REPEATED_POLL


def prepare(block: Block, clocks: int) -> None:
    """Link the records of new room, which is all zeros."""
    launch = at(Launch, block.launch)
    for index in range(launch.thread_count):
        thread = at(Thread, block.threads, index)
        warp = at(Warp, block.warps, index >> 5)
        if not index & 31:
            warp.threads = address_of(thread)
            warp.seen = clocks + BARRIERS * BARRIER_CLOCKS + (index >> 5) * WARP_CLOCKS
        thread.block = address_of(block)
        thread.warp = address_of(warp)
        thread.index = index
        thread.x = index % launch.block_x
        thread.y = index // launch.block_x % launch.block_y
        thread.z = index // launch.block_x // launch.block_y
        thread.frames = block.stacks + index * (launch.frame_bytes + 3 * launch.local_bytes)
        thread.local = thread.frames + launch.frame_bytes
    for index in range(BARRIERS):
        at(Barrier, block.barriers, index).seen = clocks + index * BARRIER_CLOCKS


def begin_block(block: Block) -> bool:
    launch = at(Launch, block.launch)
    block.ordinal += 1
    if block.ordinal >= block.batch_end:
        block.ordinal = fetch_add(launch.next_ordinal, launch.batch)
        block.batch_end = block.ordinal + launch.batch
    if block.ordinal >= launch.block_count:
        return False
    number = block.ordinal
    weight = 1
    if launch.is_sample:
        number = peek(launch.picks + 16 * block.ordinal, 8)
        weight = peek(launch.picks + 16 * block.ordinal + 8, 8)
    block.x = number % launch.grid_x
    block.y = number // launch.grid_x % launch.grid_y
    block.z = number // launch.grid_x // launch.grid_y
    block.live_warps = launch.thread_count + 31 >> 5
    block.first_step = block.steps
    block.clock = 1
    block.waiting = 0
    block.floor = block.has_acquired = block.doubts = block.suspect_count = block.callers = 0
    block.has_heard_others = block.published = block.written_cells = block.taken_skips = 0
    if block.ordinal >= CELL_BLOCKS:
        poke(launch.published + 8 * (block.ordinal & CELL_BLOCKS - 1), 8, 0)
    fill(block.shared, 0, launch.shared_end)
    fill(block.shared_marks, WRITTEN, SHARED_START)
    fill(block.shared_marks + SHARED_START, 0, launch.shared_end - SHARED_START)
    for index in range(BARRIERS):
        at(Barrier, block.barriers, index).arrived = 0
    for index in range(block.live_warps):
        warp = at(Warp, block.warps, index)
        warp.live = warp.ready = (1 << min(launch.thread_count - 32 * index, 32)) - 1
        warp.clock = 1
        warp.waiting = warp.barrier = warp.floor = warp.has_pairs = 0
        warp.has_signalled = warp.written_cells = 0
        fill(warp.seen, 0, 128)
    for index in range(launch.thread_count):
        thread = at(Thread, block.threads, index)
        thread.state = READY
        thread.weight = weight
        thread.until = thread.bad_accesses = thread.last_seen = 0
        poke(thread.frames, 8, 0)
    return True


def _run_thread(block: Block, warp: Warp, lane: int) -> None:
    launch = at(Launch, block.launch)
    thread = at(Thread, warp.threads, lane)
    thread.fuel = launch.quantum
    state = call(launch.entry, address_of(thread), thread.frames, 0)
    steps = launch.quantum - thread.fuel + 1
    block.steps += steps
    if thread.until and state != RETURNED:
        thread.doubtful_steps += steps
        if thread.doubtful_steps > _MAX_DOUBTFUL_STEPS:
            doubt(thread, MAY_DO_ANYTHING)
            launch.is_partial = 1
            block.shortfalls |= CUT_SHORT
            state = EXITED
    thread.state = state
    if state != READY:
        warp.ready &= ~(1 << lane)
    if state == AT_WARP:
        warp.waiting |= 1 << lane
    elif state == AT_HOST:
        block.callers += 1
    elif state in (RETURNED, EXITED):
        warp.live &= ~(1 << lane)
        block.live_warps -= not warp.live


def diverge(thread: Thread, other: Thread) -> None:
    if not at(Block, thread.block).doubts & MAY_SYNC:
        finding = report(thread, DIVERGENCE, thread.site << SITE_SHIFT, 0, 0, 0)
        if address_of(other) != address_of(thread):
            finding.other = stamp(other, other.site << SITE_SHIFT)


def _wake(warp: Warp, barrier: Barrier) -> None:
    warp.barrier = 0
    warp.ready = rest = warp.live
    while rest:
        thread = at(Thread, warp.threads, lowest_bit(rest))
        thread.state = READY
        thread.result = barrier.votes
        thread.peers = barrier.voters
        thread.marks = barrier.marks
        rest &= rest - 1


def release(block: Block, number: int) -> None:
    barrier = at(Barrier, block.barriers, number)
    warp_count = at(Launch, block.launch).thread_count + 31 >> 5
    block.clock += 1
    if not barrier.expected:
        block.floor = block.clock
        first = at(Thread, barrier.first)
        has_exits = barrier.voters < at(Launch, block.launch).thread_count
        if has_exits and first.state == ARRIVED and first.peers & block.taken_skips:
            diverge(first, first)
    if block.doubts & MAY_SYNC:
        barrier.marks |= UNKNOWN
    for index in range(warp_count):
        warp = at(Warp, block.warps, index)
        if warp.barrier == number + 1:
            _wake(warp, barrier)
            warp.clock = block.clock
            for other in range(0, 4 * warp_count if barrier.expected else 0, 4):
                poke(
                    warp.seen + other,
                    4,
                    max(peek(warp.seen + other, 4), peek(barrier.seen + other, 4)),
                )
    barrier.arrived = 0


def arrive(block: Block, warp: Warp) -> None:
    """Its live threads all wait at the barrier numbered `lane`, for `mask` threads."""
    leader = at(Thread, warp.threads, lowest_bit(warp.live))
    barrier = at(Barrier, block.barriers, leader.lane)
    if not barrier.arrived:
        barrier.first = address_of(leader)
        barrier.expected = leader.mask
        barrier.votes = barrier.voters = barrier.marks = 0
        fill(barrier.seen, 0, 128)
    barrier.arrived += 1
    first = leader if barrier.expected else at(Thread, barrier.first)
    rest = warp.live
    while rest:
        thread = at(Thread, warp.threads, lowest_bit(rest))
        if thread.lane != first.lane or (thread.site != first.site and thread.operation & ALIGNED):
            diverge(thread, first)
        thread.state = ARRIVED
        barrier.votes += thread.value
        barrier.voters += 1
        barrier.marks |= thread.marks
        rest &= rest - 1
    tick(block, warp)
    warp.floor = warp.clock
    if barrier.expected:
        warp.has_signalled = 1
        poke(warp.seen + 4 * (leader.index >> 5), 4, warp.clock)
        for other in range(0, 128, 4):
            poke(
                barrier.seen + other,
                4,
                max(peek(warp.seen + other, 4), peek(barrier.seen + other, 4)),
            )
    warp.barrier = leader.lane + 1
    if leader.operation & PASSES:
        _wake(warp, barrier)
    if barrier.expected and 32 * barrier.arrived >= barrier.expected:
        release(block, leader.lane)


def _run_warp(block: Block, warp: Warp, last_step: int) -> None:
    while True:
        rest = warp.ready
        while rest:
            _run_thread(block, warp, lowest_bit(rest))
            rest &= rest - 1
        if not warp.waiting or not meet(block, warp) or block.steps > last_step or block.polls:
            break
    if warp.live and not (warp.ready or warp.waiting or warp.barrier):
        rest = warp.live
        while rest and at(Thread, warp.threads, lowest_bit(rest)).state == AT_BARRIER:
            rest &= rest - 1
        if not rest:
            arrive(block, warp)


def unblock(block: Block) -> None:
    """No thread can run. Release a barrier that all have reached, or else break the deadlock."""
    warp_count = at(Launch, block.launch).thread_count + 31 >> 5
    for index in range(warp_count):
        warp = at(Warp, block.warps, index)
        if warp.waiting:
            lane = lowest_bit(warp.waiting)
            group = companions(warp, lane)
            thread = at(Thread, warp.threads, lane)
            absent = thread.mask & warp.live & ~group
            diverge(thread, at(Thread, warp.threads, lowest_bit(absent) if absent else lane))
            exchange(block, warp, group)
            return
    number = -1
    for index in range(warp_count):
        warp = at(Warp, block.warps, index)
        if warp.barrier and number < 0:
            number = warp.barrier - 1
        elif warp.barrier and warp.barrier != number + 1:
            first = at(Thread, at(Barrier, block.barriers, number).first)
            diverge(at(Thread, warp.threads, lowest_bit(warp.live)), first)
    if number >= 0:
        release(block, number)


def advance(block: Block, steps: int) -> int:
    """Run blocks in this room for about so many steps, or until Python is needed."""
    launch = at(Launch, block.launch)
    last_step = block.steps + steps
    while not launch.is_aborted:
        if not block.live_warps and not begin_block(block):
            break
        block.polls = 0
        warp_count = launch.thread_count + 31 >> 5
        for index in range(warp_count):
            _run_warp(block, at(Warp, block.warps, index), last_step)
        if block.callers:
            return CALLING
        ready = 0
        for index in range(warp_count):
            ready |= at(Warp, block.warps, index).ready
        if block.live_warps and not ready:
            unblock(block)
        if launch.is_sample:
            if block.live_warps and block.steps - block.first_step > launch.block_steps:
                doubt(at(Thread, block.threads), MAY_DO_ANYTHING)
                launch.is_partial = 1
                block.shortfalls |= CUT_SHORT
                block.live_warps = 0
        elif block.polls and block.live_warps:
            block.waiting += block.polls
            if block.waiting > _PATIENCE:
                block.waiting = 0
                return SPINNING
        if block.steps > last_step:
            return PAUSED
    return FINISHED
