"""The modelled stream behind a `stream=` argument, or behind CUDA's integer for it."""

from __future__ import annotations

import operator
from typing import Any, Final

from gpufake.errors import UnsupportedError
from gpufake.machine.runtime import current
from gpufake.machine.sharing import find_stream
from gpufake.machine.streams import Stream, StreamKind

NULL: Final = 0
LEGACY: Final = 1
PER_THREAD: Final = 2
DEFAULTS: Final = {StreamKind.LEGACY: LEGACY, StreamKind.PER_THREAD: PER_THREAD}


def launch_stream(stream: Any) -> Stream | None:
    """For a kernel, which must run on the current device. None is the current stream."""
    return None if stream is None else stream._for_launch()


def copy_stream(stream: Any) -> Stream:
    """For a copy, which may run on a stream of any device."""
    resolved: Stream = current().stream if stream is None else stream._resolve()
    return resolved


def handle_of(stream: Stream) -> int:
    if stream.kind is StreamKind.LEGACY:
        return LEGACY
    if stream.handle is not None:
        return stream.handle
    if stream.real is not None:
        return int(stream.real.ptr)
    return PER_THREAD if stream.kind is StreamKind.PER_THREAD else PER_THREAD + stream.number


def stream_at(handle: int) -> Stream:
    """The default streams' handles mean those of the current device."""
    context = current()
    if operator.index(handle) in (NULL, LEGACY):
        return context.gpu.default_stream
    if handle == PER_THREAD:
        return context.per_thread_stream(context.gpu)
    stream = find_stream(handle)
    if stream is None:
        raise UnsupportedError(
            "a CUDA stream that CuPy or PyTorch did not create, or has destroyed"
        )
    return stream
