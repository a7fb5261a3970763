"""What `torch.cuda.memory._record_memory_history` keeps: a trace, and who allocated each block."""

from __future__ import annotations

import sys
import threading
import time
from collections import deque
from dataclasses import dataclass
from enum import IntEnum
from types import FrameType
from typing import Any, NamedTuple

from gpufake.machine.torch_allocator.blocks import Block, Pool
from gpufake.sites import UNKNOWN_SITE, call_site, is_own_file

ACTIONS = (
    "alloc",
    "annotate",
    "free_completed",
    "free_requested",
    "oom",
    "segment_alloc",
    "segment_free",
    "segment_map",
    "segment_unmap",
    "snapshot",
)


class Frame(NamedTuple):
    name: str
    filename: str
    line: int


#: Innermost first.
Stack = tuple[Frame, ...]


class Context(IntEnum):
    """What gets a stack: nothing, live blocks, the trace too, or releases of segments as well."""

    NEVER = 0
    STATE = 1
    ALLOC = 2
    ALL = 3


@dataclass(frozen=True)
class Recording:
    context: Context = Context.ALL
    max_entries: int = sys.maxsize
    skipped: frozenset[str] = frozenset()


class _Event(NamedTuple):
    action: str
    address: int
    size: int
    stream: int
    pool_id: object
    microseconds: int
    metadata: str
    stack: Stack


class _Thread(threading.local):
    metadata = ""


#: Its `metadata` goes on each event that the thread causes, on any device.
this_thread = _Thread()


class History:
    """One device's. It outlasts its recording, since blocks keep their stacks."""

    def __init__(self) -> None:
        self.recording: Recording | None = None
        #: By address.
        self._block_stacks: dict[int, Stack] = {}
        self._segment_stacks: dict[int, Stack] = {}
        self._events: deque[_Event] = deque()
        self._stacks: dict[Stack, Stack] = {}

    def record(self, recording: Recording | None, *, clears: bool) -> None:
        self.recording = recording
        self._stacks.clear()
        kept = () if clears or recording is None else self._events
        self._events = deque(kept, max(recording.max_entries, 1) if recording else 0)

    def allocated(self, block: Block) -> None:
        stack = self._block_stacks[block.address] = self._stack(Context.STATE)
        self._add("alloc", block.pool, block.address, block.requested, stack)

    def freed(self, block: Block) -> None:
        """A free is noticed only at a later call, whose stack would point at the wrong line."""
        stack = self._block_stacks.get(block.address, ())
        self._add("free_requested", block.pool, block.address, block.requested, stack)

    def cached(self, block: Block) -> None:
        stack = self._block_stacks.pop(block.address, ())
        self._add("free_completed", block.pool, block.address, block.requested, stack)

    def reserved(self, block: Block) -> None:
        stack = self._segment_stacks[block.address] = self._stack(Context.STATE)
        action = "segment_alloc" if block.base is None else "segment_map"
        self._add(action, block.pool, block.address, block.size, stack)

    def released(self, block: Block) -> None:
        stack = self._segment_stacks.pop(block.address, ())
        action = "segment_free" if block.base is None else "segment_unmap"
        self._add(action, block.pool, block.address, block.size, self._stack(Context.ALL) or stack)

    def exhausted(self, pool: Pool, size: int, free_bytes: int) -> None:
        self._add("oom", pool, free_bytes, size, self._stack(Context.STATE))

    def annotate(self, block: Block, text: str) -> None:
        stack = self._stack(Context.ALLOC)
        self._add("annotate", block.pool, block.address, block.requested, stack, text)

    def snapshot_taken(self, pool_id: object, active_bytes: int) -> None:
        self._append("snapshot", 0, active_bytes, 0, pool_id, this_thread.metadata, ())

    def frames_of_block(self, address: int) -> list[dict[str, Any]]:
        return [frame._asdict() for frame in self._block_stacks.get(address, ())]

    def frames_of_segment(self, address: int) -> list[dict[str, Any]]:
        return [frame._asdict() for frame in self._segment_stacks.get(address, ())]

    def trace(self) -> list[dict[str, Any]]:
        """A device's list in a snapshot's `device_traces`, with streams given by their numbers."""
        events = list(self._events)
        stacks = {event.stack for event in events}
        frames = {stack: [frame._asdict() for frame in stack] for stack in stacks}
        return [
            {
                "action": event.action,
                "device_free" if event.action == "oom" else "addr": event.address,
                "size": event.size,
                "stream": event.stream,
                "time_us": event.microseconds,
                "compile_context": "N/A",
                "user_metadata": event.metadata,
                "pool_id": event.pool_id,
                **({"frames": frames[event.stack][:]} if event.stack else {}),
            }
            for event in events
        ]

    def _add(
        self,
        action: str,
        pool: Pool,
        address: int,
        size: int,
        stack: Stack,
        text: str | None = None,
    ) -> None:
        metadata = this_thread.metadata if text is None else text
        self._append(action, address, size, pool.stream.number, pool.group.id, metadata, stack)

    def _append(
        self,
        action: str,
        address: int,
        size: int,
        stream: int,
        pool_id: object,
        metadata: str,
        stack: Stack,
    ) -> None:
        if (recording := self.recording) is not None and action not in recording.skipped:
            stack = stack if recording.context >= Context.ALLOC else ()
            now = time.time_ns() // 1000
            self._events.append(
                _Event(action, address, size, stream, pool_id, now, metadata, stack)
            )

    def _stack(self, needed: Context) -> Stack:
        if self.recording is None or self.recording.context < needed:
            return ()
        stack = _programs_stack()
        return self._stacks.setdefault(stack, stack)


def _programs_stack() -> Stack:
    frames = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        code = frame.f_code
        if not is_own_file(code.co_filename):
            frames.append(Frame(code.co_name, code.co_filename, frame.f_lineno or 0))
            if code.co_name == "<module>" and frame.f_globals.get("__name__") == "__main__":
                break  # Beyond it lies gpufake's launcher.
        frame = frame.f_back
    if not frames and (site := call_site()) is not UNKNOWN_SITE:
        # Autograd's threads run no Python, and there are no C++ frames to tell their work by.
        frames.append(Frame("backward", site.file, site.line))
    return tuple(frames)
