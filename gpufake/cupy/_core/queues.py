"""The modelled stream behind a `stream=` argument."""

from __future__ import annotations

from typing import Any

from gpufake.machine.runtime import current
from gpufake.machine.streams import Stream


def launch_stream(stream: Any) -> Stream | None:
    """For a kernel, which must run on the current device. None is the current stream."""
    return None if stream is None else stream._for_launch()


def copy_stream(stream: Any) -> Stream:
    """For a copy, which may run on a stream of any device."""
    resolved: Stream = current().stream if stream is None else stream._resolve()
    return resolved
