"""One attempt at a launch: its native state, the threads that drive it, and what came of it."""

from __future__ import annotations

import ctypes
import math
import struct
import threading
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from gpufake.ptx.arena import Arena
from gpufake.ptx.declarations import aligned
from gpufake.ptx.host_calls import HOST_FUNCTIONS, Caller
from gpufake.ptx.layout import PARAMETERS
from gpufake.ptx.memory_map import MemoryMap
from gpufake.ptx.module import Kernel
from gpufake.ptx.native_code import runtime_function
from gpufake.ptx.outcome import Access, Fault, FaultKind, Index, Outcome
from gpufake.ptx.runtime import records as r
from gpufake.ptx.runtime.primitives import address_of, at
from gpufake.ptx.runtime.scheduler import BARRIER_CLOCKS, WARP_CLOCKS

#: Steps between returns to Python, where signals are handled.
_SLICE = 100_000
_QUANTUM, _SAMPLE_QUANTUM = 512, 64
_SAMPLED_BLOCK_STEPS = 200_000
_MAX_CELLS, _MAX_SAMPLE_CELLS = 1 << 22, 1 << 18
#: More than any GPU holds at once. Blocks that wait for later ones than these hang there too.
_MAX_RESIDENT_THREADS, _MAX_RESIDENT_BLOCKS = 1 << 19, 1 << 13
#: CUDA's buffer for `printf` is smaller.
_MAX_PRINTED = 16 << 20
_KINDS: dict[int, FaultKind] = {
    r.OUT_OF_BOUNDS: "out-of-bounds",
    r.MISALIGNED: "misaligned",
    r.RACE: "kernel-race",
    r.DIVERGENCE: "barrier-divergence",
    r.UNINITIALISED: "uninitialised",
    r.TRAP: "trap",
    r.STACK_OVERFLOW: "stack-overflow",
    r.BAD_CALL: "bad-call",
}
_SPACES = {r.GLOBAL: "global", r.SHARED: "shared", r.LOCAL: "local"}


@dataclass(frozen=True)
class Shape:
    grid: Index
    block: Index
    dynamic_shared_bytes: int
    is_cooperative: bool


def _index(number: int, extents: Index) -> Index:
    return (
        number % extents[0],
        number // extents[0] % extents[1],
        number // (extents[0] * extents[1]),
    )


class Execution:
    def __init__(
        self, kernel: Kernel, shape: Shape, memory: MemoryMap, picks: Sequence[tuple[int, int]] = ()
    ) -> None:
        """With `picks`, the number and weight of each block of a sample."""
        self._kernel, self._shape, self._memory, self._picks = kernel, shape, memory, picks
        self._arena = arena = Arena()
        entry, self._summary = kernel.code
        self._rooms: list[r.Block] = []
        self._printed: list[str] = []
        self._printed_length = 0
        self._assertions: dict[int, Fault] = {}
        self._table = memory.table()
        blocks = len(picks) or math.prod(shape.grid)
        cells = min(1 << memory.cell_count.bit_length(), _MAX_SAMPLE_CELLS if picks else _MAX_CELLS)
        parameters = memory.regions[PARAMETERS]
        spans, span_count = memory.spans()
        self.launch = r.Launch(
            entry,
            bool(picks),
            *shape.grid,
            *shape.block,
            thread_count=math.prod(shape.block),
            block_count=blocks,
            picks=arena.holding(b"".join(struct.pack("<qq", *each) for each in picks)),
            batch=1,
            parameters=parameters.host,
            parameter_marks=parameters.marks,
            parameter_origins=parameters.origins,
            workspace=r.WORKSPACE_AT * shape.is_cooperative,
            region_count=len(memory.regions),
            spans=spans,
            span_count=span_count,
            cells=arena.zeros(cells * ctypes.sizeof(r.Cell)),
            cell_mask=cells - 1,
            published=arena.zeros(8 * min(blocks, r.CELL_BLOCKS)),
            dynamic_shared=shape.dynamic_shared_bytes,
            shared_end=kernel.layout.dynamic_start + shape.dynamic_shared_bytes,
            frame_bytes=self._summary.frame_bytes,
            local_bytes=aligned(self._summary.local_bytes, 16),
            quantum=_SAMPLE_QUANTUM if picks else _QUANTUM,
            block_steps=_SAMPLED_BLOCK_STEPS,
            next_ordinal=arena.zeros(8),
        )

    def _room(self) -> r.Block:
        launch, zeros, size = self.launch, self._arena.zeros, ctypes.sizeof
        warps, grain = -(-launch.thread_count // 32), self._memory.shared_grain
        # Cells are numbered by generic address.
        cells = zeros(size(r.Cell) * ((launch.shared_end >> grain) + 1)) - size(r.Cell) * (
            r.SHARED_WINDOW >> grain
        )
        room = r.Block(
            address_of(launch),
            regions=self._arena.holding(self._table),
            threads=zeros(size(r.Thread) * launch.thread_count),
            warps=zeros(size(r.Warp) * warps),
            barriers=zeros(size(r.Barrier) * r.BARRIERS),
            stacks=zeros((launch.frame_bytes + 3 * launch.local_bytes) * launch.thread_count),
            shared=zeros(launch.shared_end),
            shared_marks=zeros(launch.shared_end),
            shared_cells=cells,
            suspects=zeros(size(r.Finding) * r.SUSPECTS),
            findings=zeros(size(r.Finding) * (r.MAX_FAULTS + 1)),
        )
        runtime_function("prepare", 2)(
            address_of(room), zeros(r.BARRIERS * BARRIER_CLOCKS + warps * WARP_CLOCKS)
        )
        self._rooms.append(room)
        return room

    def in_order(self, max_steps: int | None = None) -> None:
        """Run blocks one after another. One that waits for others is set aside while more start."""
        launch, advance = self.launch, runtime_function("advance", 2)
        most = min(_MAX_RESIDENT_BLOCKS, _MAX_RESIDENT_THREADS // launch.thread_count)
        started = ctypes.c_int64.from_address(launch.next_ordinal)
        running, steps = deque([self._room()]), 0
        while running:
            room = running[0]
            before = room.steps
            state = advance(address_of(room), min(_SLICE, max_steps or _SLICE))
            steps += room.steps - before
            if state == r.FINISHED:
                running.popleft()
            elif max_steps is not None and steps > max_steps:
                launch.is_partial, launch.is_aborted = r.GAVE_UP, r.GAVE_UP
            elif state == r.CALLING:
                self._serve(room)
            elif state == r.SPINNING:
                running.rotate(-1)
                if started.value < launch.block_count and len(self._rooms) < most:
                    running.appendleft(self._room())

    def side_by_side(self, workers: int) -> None:
        """It stops at the first fault, since the launch must then be run again in order."""
        launch, advance = self.launch, runtime_function("advance", 2)
        launch.batch = max(1, min(launch.block_count // (8 * workers), 64))

        def work(room: r.Block) -> None:
            while (state := advance(address_of(room), _SLICE)) != r.FINISHED:
                if state == r.CALLING:
                    self._serve(room)
                if room.finding_count:
                    launch.is_aborted = r.GAVE_UP

        own, *others = [self._room() for _ in range(workers)]
        # Threads last for one launch, so a forked process lacks none.
        threads: list[threading.Thread] = []
        try:
            for room in others:
                thread = threading.Thread(target=work, args=(room,), daemon=True)
                try:
                    thread.start()
                except RuntimeError:
                    break
                threads.append(thread)
            work(own)
            for thread in threads:
                thread.join()
        except BaseException:
            launch.is_aborted = 1
            for thread in threads:
                thread.join()
            raise

    def _serve(self, room: r.Block) -> None:
        for number in range(self.launch.thread_count):
            thread = at(r.Thread, room.threads, number)
            if thread.state != r.AT_HOST:
                continue
            caller = Caller(thread, room, self._memory.regions)
            if HOST_FUNCTIONS[thread.operation] == "vprintf":
                if not self._picks and self._printed_length < _MAX_PRINTED:
                    self._printed.append(caller.printed())
                    self._printed_length += len(self._printed[-1])
            elif not thread.until:
                access = self._access(thread.site, number, room.ordinal)
                message = caller.failed_assertion(access.block, access.thread)
                self._assertions.setdefault(thread.site, Fault("assert", access, message=message))
                self.launch.is_aborted = r.FAILED
            thread.state = r.READY
            at(r.Warp, thread.warp).ready |= 1 << number % 32
        room.callers = 0

    def _access(self, site: int, thread: int, ordinal: int) -> Access:
        block = self._picks[ordinal][0] if self._picks else ordinal
        return Access(
            *self._summary.sites[site],
            _index(thread, self._shape.block),
            _index(block, self._shape.grid),
        )

    def _fault(self, finding: r.Finding) -> Fault:
        access = self._access(finding.code >> r.SITE_SHIFT, finding.thread, finding.ordinal)
        other = None
        if stamp := finding.other:
            ordinal = stamp >> r.CELL_BLOCK & r.CELL_BLOCKS - 1
            if finding.ordinal >= r.CELL_BLOCKS:
                ordinal = finding.ordinal - (finding.ordinal - ordinal) % r.CELL_BLOCKS
            other = self._access(stamp >> r.CELL_SITE & r.CELL_SITES - 1, stamp & 1023, ordinal)
        region = self._memory.regions[finding.region]
        name = self._memory.names.get(finding.region, "")
        variable = self._kernel.module.variables.get(name)
        start = region.address or r.SHARED_WINDOW * (finding.space == r.SHARED)
        return Fault(
            _KINDS[finding.kind],
            access,
            variable.space if variable else _SPACES.get(finding.space, ""),
            self._memory.buffer_index(finding.region),
            name,
            finding.address - start,
            region.size,
            finding.code >> r.SIZE_SHIFT & 255,
            other,
        )

    def faults(self) -> tuple[Fault, ...]:
        findings = [
            at(r.Finding, room.findings, n)
            for room in self._rooms
            for n in range(room.finding_count)
        ]
        faults: dict[object, Fault] = {}
        for fault in map(self._fault, sorted(findings, key=lambda each: each.ordinal)):
            # A race is met from both of its ends.
            lines = frozenset(
                (each.file, each.line) for each in (fault.access, fault.other) if each
            )
            faults.setdefault((fault.kind, lines, fault.buffer, fault.variable), fault)
        # Threads run one at a time, so a read that races with the first write finds nothing there.
        raced = {
            (each.buffer, each.variable) for each in faults.values() if each.kind == "kernel-race"
        }
        kept = [
            f
            for f in faults.values()
            if f.kind != "uninitialised" or (f.buffer, f.variable) not in raced
        ]
        return (*kept, *self._assertions.values())

    def _traffic(self, field: str) -> dict[int, int]:
        return {
            index: min(total, buffer.size)
            for index, buffer in self._memory.buffers.items()
            if (
                total := sum(
                    getattr(at(r.Region, room.regions, index), field) % (1 << 64)
                    for room in self._rooms
                )
            )
        }

    def _fell_short(self, way: int) -> bool:
        return any(room.shortfalls & way for room in self._rooms)

    def outcome(self) -> Outcome:
        memory = self._memory
        read, written = self._traffic("bytes_read"), self._traffic("bytes_written")
        if self._fell_short(r.CUT_SHORT):
            # One pass over each array is nearer the truth than the start of a loop.
            read = {n: memory.buffers[n].size for n in {*read, *memory.may_read}}
            written = {n: memory.buffers[n].size for n in {*written, *memory.may_write}}
        may_read = {*read, *(memory.may_read if self._picks else ())}
        may_write = {*written, *(memory.may_write if self._picks else ())}

        def buffers(regions: Iterable[int]) -> frozenset[int]:
            return frozenset(n for each in regions if (n := memory.buffer_index(each)) is not None)

        def variables(regions: Iterable[int]) -> frozenset[str]:
            return frozenset(memory.names[each] for each in regions if each in memory.names)

        flops = {
            bits: sum(getattr(room, f"flops{bits}") % (1 << 64) for room in self._rooms)
            for bits in (16, 32, 64)
        }
        return Outcome(
            self.faults(),
            "".join(self._printed),
            buffers(may_read),
            buffers(may_write),
            variables(may_read),
            variables(may_write),
            sum(read.values()),
            sum(written.values()),
            tuple((f"float{bits}", count) for bits, count in flops.items() if count),
            aborted=self.launch.is_aborted == r.FAILED,
            partial=bool(self.launch.is_partial),
            is_sample=bool(self._picks),
            is_cut_short=self._fell_short(r.CUT_SHORT),
            trusts_signals=self._fell_short(r.TRUSTED_SIGNAL),
            forgot_accesses=self._fell_short(r.FORGOT),
        )
