"""Happens-before among CUDA streams, as vector clocks.

`clocks[s, t]` is how many of stream t's launches are ordered before stream s's next one, and
`host[t]` how many the host knows to be complete. Joins are put off until a stream is next used, and
skipped if their source has not changed, so a launch costs the same however many streams there are.
"""

from __future__ import annotations

from typing import Any, Final

import numpy as np

from gpufake_kernels.on_demand import jitable

NONE: Final = -1

# The opcodes of `step`. They are negative, so that the race pass can tell them from launches.
#: It takes a stream, and the count of its launches from now on, or NONE to leave that as it is.
ACT: Final = -1
#: These take a stream and a mark.
RECORD: Final = -2
WAIT: Final = -3
#: The host waits for a stream, a mark or a device.
FINISH_STREAM: Final = -4
FINISH_MARK: Final = -5
FINISH_DEVICE: Final = -6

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
#: In the first row alone: how often `host` has changed.
_HOST_VERSION: Final = 7
STREAM_COLUMNS: Final = 8


@jitable
def step(
    opcode: int, first: int, second: int, streams: Any, clocks: Any, host: Any, marks: Any
) -> bool:
    """Returns whether the host has learnt of more work that is done."""
    if opcode >= FINISH_STREAM:
        begin_action(streams, clocks, host, first)
    news = False
    if opcode == ACT:
        if second != NONE:
            clocks[first, first] = second
    elif opcode == RECORD:
        np.positive(clocks[first], marks[second])  # Assigning a row is slow to compile.
    elif opcode == WAIT:
        _join(clocks[first], marks[second])
    elif opcode == FINISH_DEVICE:
        for slot in np.nonzero(streams[:, _IS_ACTIVE])[0]:
            if streams[slot, DEVICE] == first:
                streams[slot, _IS_ACTIVE] = 0
                news |= _learn(host, clocks[slot])
    else:
        news = _learn(host, clocks[first] if opcode == FINISH_STREAM else marks[first])
    if news:
        streams[0, _HOST_VERSION] += 1
    return news


@jitable
def _join(into: Any, other: Any) -> None:
    np.fmax(into, other, into)  # `maximum` wants `out` by name, which numba cannot compile.


@jitable
def _learn(host: Any, clock: Any) -> bool:
    news = bool((clock > host).any())
    _join(host, clock)
    return news


@jitable
def begin_action(streams: Any, clocks: Any, host: Any, slot: int) -> None:
    """Apply the ordering that any launch, record or wait on a stream gets for nothing."""
    streams[slot, _IS_ACTIVE] = 1
    if streams[slot, _SEEN_HOST] != streams[0, _HOST_VERSION]:
        streams[slot, _SEEN_HOST] = streams[0, _HOST_VERSION]
        _join(clocks[slot], host)
    default = streams[slot, DEFAULT]
    if default == slot:
        streams[slot, _DEFAULT_ACTIONS] += 1
        while streams[slot, NEXT_USED] != NONE:
            other = streams[slot, NEXT_USED]
            _join(clocks[slot], clocks[other])
            streams[slot, NEXT_USED] = streams[other, NEXT_USED]
            streams[other, _IS_LISTED] = 0
    elif default != NONE:
        if streams[slot, _DEFAULT_ACTIONS] != streams[default, _DEFAULT_ACTIONS]:
            streams[slot, _DEFAULT_ACTIONS] = streams[default, _DEFAULT_ACTIONS]
            _join(clocks[slot], clocks[default])
        if not streams[slot, _IS_LISTED]:
            streams[slot, _IS_LISTED] = 1
            streams[slot, NEXT_USED] = streams[default, NEXT_USED]
            streams[default, NEXT_USED] = slot
