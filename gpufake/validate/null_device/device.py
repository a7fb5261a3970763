"""The null device's state: its memory, its handles and its log of calls."""

from __future__ import annotations

import contextlib
import ctypes
import itertools
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

_DEVICE_BASE = 1 << 60  # Above every host address; device i owns span i.
_DEVICE_SPAN = 1 << 56
_NOT_READY = 600


@dataclass(frozen=True)
class Call:
    """One CUDA call. ``stream`` is 0 for the default stream, None if it has none."""

    kind: str
    detail: str
    device: int
    stream: int | None = None
    nbytes: int | None = None

    def __str__(self) -> str:
        stream = "-" if self.stream is None else self.stream
        size = "" if self.nbytes is None else f"{self.nbytes} B"
        return f"dev{self.device} stream {stream:<4} {self.kind:<13} {self.detail} {size}".rstrip()


class NullDevice:
    """The pretend machine: its state, its log and its answers to CUDA calls."""

    def __init__(self, device_count: int) -> None:
        self.device_count = device_count
        #: Given a byte count, returns the bytes a download yields (zero-padded).
        self.readback: Callable[[int], bytes] = lambda nbytes: b""
        #: Exceptions raised in callbacks; ctypes cannot pass them on to the caller.
        self.errors: list[BaseException] = []
        #: The name that each device gives.
        self.names = ["Null H100"] * device_count
        #: Handles of the streams and events whose work is unfinished, until they are waited for.
        self.busy: set[int] = set()
        self._calls: list[Call] | None = None
        self._thread = threading.local()
        self._handles = itertools.count(3)  # 0, 1 and 2 are the built-in streams.
        self.objects: dict[int, Any] = {}
        self._next_offset = 0
        self.allocations: dict[int, int] = {}
        self._pinned: dict[int, tuple[int, object]] = {}
        self.capturing: set[int] = set()
        self.library_streams: dict[int, int] = {}

    @property
    def current(self) -> int:
        return getattr(self._thread, "device", 0)

    def set_current(self, index: int) -> None:
        self._thread.device = index

    @contextlib.contextmanager
    def recording(self) -> Iterator[list[Call]]:
        """Collect the calls made inside the block. Outside one, nothing is logged."""
        outer = self._calls
        calls = self._calls = []
        try:
            yield calls
        finally:
            self._calls = outer
            if outer is not None:
                outer.extend(calls)

    def log(
        self, kind: str, detail: str = "", stream: int | None = None, nbytes: int | None = None
    ) -> None:
        if self._calls is not None:
            self._calls.append(Call(kind, detail, self.current, stream, nbytes))

    def new_handle(self, value: object = None) -> int:
        handle = next(self._handles)
        if value is not None:
            self.objects[handle] = value
        return handle

    def malloc(self, size: int, stream: int | None = None) -> int:
        ptr = _DEVICE_BASE + self.current * _DEVICE_SPAN + self._next_offset
        self._next_offset += (size // 512 + 1) * 512
        self.allocations[ptr] = size
        self.log("malloc", "", stream, size)
        return ptr

    def free(self, ptr: int, stream: int | None = None) -> None:
        self.log("free", "", stream, self.allocations.pop(ptr, 0))

    def owner(self, ptr: int) -> int:
        """The device that holds ``ptr``; negative for host memory."""
        return (ptr - _DEVICE_BASE) // _DEVICE_SPAN

    def memory_type(self, ptr: int) -> int:
        """cudaMemoryType: 0 unregistered, 1 pinned, 2 device."""
        if ptr >= _DEVICE_BASE:
            return 2
        return int(any(p <= ptr < p + n for p, (n, _) in list(self._pinned.items())))

    def host_alloc(self, size: int, flags: int) -> int:
        buffer = ctypes.create_string_buffer(size + 512)  # The host does touch this.
        ptr = -(-ctypes.addressof(buffer) // 512) * 512
        self._pinned[ptr] = (size, buffer)
        self.log("host_alloc", "", None, size)
        return ptr

    def host_free(self, ptr: int) -> None:
        self.log("host_free", "", None, self._pinned.pop(ptr)[0])

    def memcpy(self, dst: int, src: int, size: int, stream: int | None = None) -> None:
        direction = "2".join("D" if p >= _DEVICE_BASE else "H" for p in (src, dst))
        if direction == "D2H":
            data = self.readback(size)[:size]
            ctypes.memset(dst, 0, size)
            ctypes.memmove(dst, data, len(data))
        elif direction == "D2D" and self.owner(src) != self.owner(dst):
            direction = f"peer {self.owner(src)}->{self.owner(dst)}"
        self.log("memcpy_sync" if stream is None else "memcpy", direction, stream, size)

    def create_stream(self, flags: int = 0, priority: int = 0) -> int:
        stream = self.new_handle((flags, priority))
        self.log("stream_create", f"flags {flags} priority {priority}", stream)
        return stream

    def create_event(self, flags: int = 0) -> int:
        event = self.new_handle()
        self.log("event_create", f"event {event} flags {flags}")
        return event

    def query(self, handle: int, kind: str, detail: str = "", stream: int | None = None) -> int:
        self.log(kind, detail, stream)
        return _NOT_READY if handle in self.busy else 0

    def synchronize(
        self, handle: int, kind: str, detail: str = "", stream: int | None = None
    ) -> None:
        self.log(kind, detail, stream)
        self.busy.discard(handle)

    def begin_capture(self, stream: int, mode: int = 0) -> None:
        self.capturing.add(stream)
        self.log("begin_capture", "", stream)

    def end_capture(self, stream: int) -> int:
        self.capturing.discard(stream)
        self.log("end_capture", "", stream)
        return self.new_handle()

    def launch(self, function: int, *args: int) -> None:
        self.log("launch", f"{self.objects[function]} {args[0:3]} {args[3:6]}", args[7])
