"""Happens-before among CUDA streams, as vector clocks.

`clocks[s, t]` is how many of stream t's launches are ordered before stream s's next one, and
`host[t]` how many the host knows to be complete. Joins are put off until a stream is next used, and
skipped if their source has not changed, so a launch costs the same however many streams there are.
"""

from __future__ import annotations

from typing import Any, Final

from gpufake_kernels.on_demand import jitable

NONE: Final = -1

# The columns of the table of streams.
DEVICE: Final = 0
#: The default stream that it is ordered against: its own slot for that one, NONE if non-blocking.
DEFAULT: Final = 1
_SEEN_HOST: Final = 2
#: For a default stream, how many actions it has taken; for a blocking one, how many it has seen.
_DEFAULT_ACTIONS: Final = 3
#: A list, headed by a default stream, of the blocking streams used since its last action.
NEXT_USED: Final = 4
_IS_LISTED: Final = 5
_IS_ACTIVE: Final = 6
STREAM_COLUMNS: Final = 7


@jitable
def join(into: Any, other: Any) -> bool:
    """Returns whether anything was new."""
    news = 0
    for slot in range(len(into)):
        news |= other[slot] > into[slot]
        into[slot] = max(into[slot], other[slot])
    return bool(news)


@jitable
def begin_action(streams: Any, clocks: Any, host: Any, host_version: int, slot: int) -> None:
    """Apply the ordering that any launch, record or wait on a stream gets for nothing."""
    streams[slot, _IS_ACTIVE] = 1
    if streams[slot, _SEEN_HOST] != host_version:
        streams[slot, _SEEN_HOST] = host_version
        join(clocks[slot], host)
    default = streams[slot, DEFAULT]
    if default == slot:
        streams[slot, _DEFAULT_ACTIONS] += 1
        while streams[slot, NEXT_USED] != NONE:
            other = streams[slot, NEXT_USED]
            join(clocks[slot], clocks[other])
            streams[slot, NEXT_USED] = streams[other, NEXT_USED]
            streams[other, _IS_LISTED] = 0
    elif default != NONE:
        if streams[slot, _DEFAULT_ACTIONS] != streams[default, _DEFAULT_ACTIONS]:
            streams[slot, _DEFAULT_ACTIONS] = streams[default, _DEFAULT_ACTIONS]
            join(clocks[slot], clocks[default])
        if not streams[slot, _IS_LISTED]:
            streams[slot, _IS_LISTED] = 1
            streams[slot, NEXT_USED] = streams[default, NEXT_USED]
            streams[default, NEXT_USED] = slot


@jitable
def finish_device(streams: Any, clocks: Any, host: Any, device: int) -> bool:
    """The host waits for a whole device. Returns whether there was anything to wait for."""
    news = False
    for slot in range(len(streams)):
        if streams[slot, _IS_ACTIVE] and streams[slot, DEVICE] == device:
            streams[slot, _IS_ACTIVE] = 0
            news |= join(host, clocks[slot])
    return news
