"""The state of a launch, as Python, the runtime and translated kernels all see it."""

from __future__ import annotations

from ctypes import Structure

from gpufake.ptx.runtime.primitives import record

# Generic addresses of what is not the caller's. All lie above any device address.
SHARED_WINDOW, LOCAL_WINDOW = 0x1_1000 << 32, 0x1_2000 << 32
PARAMETERS_AT, WORKSPACE_AT = 0x1_3000 << 32, 0x1_4000 << 32
FUNCTIONS_AT, VARIABLES_AT = 0x1_5000 << 32, 0x1_6000 << 32
#: Shared addresses start here, so that none is null.
SHARED_START = 1024

# An access is described by one number. Its lowest byte holds the marks of the address.
SIZE_SHIFT, ELEMENT_SHIFT, SPACE_SHIFT, SITE_SHIFT = 8, 16, 24, 40
GENERIC, GLOBAL, SHARED, LOCAL = range(4)
#: Volatile or atomic: two such accesses never race.
STRONG = 1 << 28
ACQUIRES, PUBLISHES = 1 << 29, 1 << 30
#: An atomic whose word is commonly peeked at first, as compare-and-swap's is.
TOLERANT = 1 << 31
#: An atomic that does not care what was there.
REPLACES = 1 << 32
WANTS_ORIGIN, IS_FLOAT, IS_ARGUMENT = 1 << 33, 1 << 34, 1 << 35

# Each value has a byte of marks. Six of them each stand for a read of unwritten memory.
UNKNOWN, UNWRITTEN_READS = 1, 0x7E
#: In shared memory's marks, a byte that has been written.
WRITTEN = 0x80
#: In local memory's, one that has not.
FRESH = 0x80
SUSPECTS = 6

# What code that was perhaps run, or was leapt over, may have done.
MAY_SYNC, MAY_SIGNAL, MAY_WRITE_SHARED, MAY_WRITE_LOCAL, MAY_WRITE_GLOBAL = 1, 2, 4, 8, 16
MAY_DO_ANYTHING = 31

# A thread's state, which is also what a translated function returns.
RETURNED, READY, EXITED, AT_WARP, AT_BARRIER, ARRIVED, AT_HOST = range(7)
# What a thread waits for in its warp.
SYNC, SHUFFLE, BALLOT, MATCH, ACTIVE, SUM, LEAST, GREATEST, ALL_BITS, ANY_BITS, ODD_BITS = range(11)
# How it waits at a barrier.
ALIGNED, PASSES = 1, 2
BARRIERS = 16
#: How much more it counts as a sign of waiting, when a thread reads what it read before.
REPEATED_POLL = 256
# How a launch's checks fell short.
CUT_SHORT, TRUSTED_SIGNAL, FORGOT = 1, 2, 4
# Why a launch ends early.
FAILED, GAVE_UP = 1, 2
# Why `advance` came back.
FINISHED, PAUSED, SPINNING, CALLING = range(4)

OUT_OF_BOUNDS, MISALIGNED, RACE, DIVERGENCE, UNINITIALISED, TRAP, STACK_OVERFLOW, BAD_CALL = range(
    8
)
MAX_FAULTS = 64

# An access in a cell: its thread, then these.
CELL_SITE, CELL_CLOCK, CELL_BLOCK = 10, 22, 41
CELL_SITES, CELL_CLOCKS, CELL_BLOCKS = 1 << 12, 1 << 19, 1 << 20
CELL_STRONG, CELL_AGREED = 1 << 61, 1 << 62

#: An origin's low bits are the index of a region. The rest make sums of origins match no region.
ORIGIN_INDEX = 0xFFFF
#: Turns the origin of a pointer into that of one which may be the end of the array before.
LOOSE = 0x5A5A_0000


@record
class Region(Structure):
    """An array: a buffer, a variable, the parameters or an array in shared memory."""

    origin: int
    address: int
    size: int
    space: int
    #: 0 if the values are unknown.
    host: int
    unwritten: int
    #: Whether the marks at the start of `unwritten` stand for all.
    is_new: int
    #: For the parameters: the marks of their bytes, and the origins of their words.
    marks: int
    origins: int
    is_read_only: int
    #: Whether the kernel may write it. Only then has it cells.
    is_watched: int
    #: The cell of an address is `(address >> grain) + first_cell`.
    grain: int
    first_cell: int
    bytes_read: int
    bytes_written: int


@record
class Span(Structure):
    """For looking up an address: a region's start, and the region up to it that ends last."""

    start: int
    widest: int


@record
class Cell(Structure):
    """The last write to some bytes, and a read since. Cells are a cache: they may forget."""

    tag: int
    write: int
    read: int
    value: int


@record
class Finding(Structure):
    kind: int
    code: int
    thread: int
    ordinal: int
    #: An index, or 0 for none.
    region: int
    address: int
    space: int
    #: As in a cell.
    other: int


@record
class Launch(Structure):
    entry: int
    is_sample: int
    grid_x: int
    grid_y: int
    grid_z: int
    block_x: int
    block_y: int
    block_z: int
    thread_count: int
    #: How many blocks are to run. For a sample, `picks` holds the index and weight of each.
    block_count: int
    picks: int
    #: How many blocks a worker takes at once.
    batch: int
    parameters: int
    parameter_marks: int
    parameter_origins: int
    workspace: int
    region_count: int
    spans: int
    span_count: int
    cells: int
    cell_mask: int
    #: For each block, its clock when it last signalled to others.
    published: int
    dynamic_shared: int
    shared_end: int
    frame_bytes: int
    local_bytes: int
    #: Loop turns that a thread takes before the next has its turn.
    quantum: int
    #: Steps after which a sampled block is cut short.
    block_steps: int
    is_aborted: int
    is_partial: int
    #: The address of the next ordinal to hand out, which is apart since all workers write it.
    next_ordinal: int


@record
class Block(Structure):
    """Room for one running block, and the totals of all that have run in it."""

    launch: int
    regions: int
    threads: int
    warps: int
    barriers: int
    stacks: int
    shared: int
    shared_marks: int
    shared_cells: int
    suspects: int
    findings: int
    finding_count: int
    steps: int
    flops16: int
    flops32: int
    flops64: int
    #: Its place in the order of running, and the end of the batch that it belongs to.
    ordinal: int
    batch_end: int
    x: int
    y: int
    z: int
    live_warps: int
    first_step: int
    #: The greatest clock of its warps, and the clock at the last barrier of the whole block.
    clock: int
    floor: int
    #: Whether it may have received a signal: from anyone, and through global memory.
    has_acquired: int
    has_heard_others: int
    #: Its clock when it last signalled to its own threads.
    published: int
    #: As a warp's.
    written_cells: int
    #: A bit for each way around a barrier that some thread has taken.
    taken_skips: int
    shortfalls: int
    #: Signs that it waits for another block: in this round, and since it was last set aside.
    polls: int
    waiting: int
    doubts: int
    suspect_count: int
    callers: int


@record
class Warp(Structure):
    threads: int
    live: int
    ready: int
    waiting: int
    #: 1 more than the barrier that it has arrived at, or 0.
    barrier: int
    clock: int
    floor: int
    #: Clocks before which accesses are ordered: 32 by other warp, then 32 by 32 by pair of lanes.
    seen: int
    #: Whether any of those by lane is in use.
    has_pairs: int
    #: Whether it has sent or received a signal, or met others at a named barrier.
    has_signalled: int
    #: A bit for each cell that it has written, by the cell's number modulo 64.
    written_cells: int


@record
class Barrier(Structure):
    arrived: int
    expected: int
    #: The first thread to arrive.
    first: int
    votes: int
    voters: int
    marks: int
    seen: int


@record
class Thread(Structure):
    block: int
    warp: int
    index: int
    x: int
    y: int
    z: int
    state: int
    fuel: int
    frames: int
    #: Local memory. Its marks and then its origins follow, each as long.
    local: int
    local_top: int
    #: How many threads and turns of loops this one stands for in the totals.
    weight: int
    #: While it follows a branch on unknown data: the join at which it is sure again.
    until: int
    doubtful_steps: int
    bad_accesses: int
    last_seen: int
    #: What it waits for, and with what.
    operation: int
    site: int
    mask: int
    value: int
    lane: int
    #: The result of a wait or a load.
    result: int
    #: On the way into a barrier, the `taken_skips` that lead around it.
    peers: int
    marks: int
    origins: int
    #: Stands in for memory that may not be touched.
    spare: int
    spare_high: int
