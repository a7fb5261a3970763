"""What the front ends tell the search for host races: copies, and the host's own accesses."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.lib.array_utils import byte_bounds

from gpufake.machine.host_bytes import view_at
from gpufake.machine.pinned import PINNED
from gpufake.machine.runtime import ACTIVE, Context
from gpufake.machine.streams import Stream
from gpufake.machine.values import HostArray

# NumPy's exact test for overlap can take exponential time.
_OVERLAP_EFFORT = 10_000


def has_pending_copies() -> bool:
    return ACTIVE.runtime is not None and bool(ACTIVE.runtime.host_copies.pending)


def note_copy(
    context: Context,
    stream: Stream,
    address: int,
    nbytes: int,
    *,
    store: Callable[[], None] | None = None,
    owner: object = None,
    is_held: bool = False,
) -> None:
    """An asynchronous copy of these bytes was just launched. See `HostCopies.enqueue`."""
    block = PINNED.block_at(address)
    if block is not None and nbytes and stream not in context.capturing:
        high = min(address + nbytes, block.address + block.nbytes)
        context.runtime.host_copies.enqueue(
            block, address, high, stream, store=store, owner=owner, is_held=is_held
        )
    elif store is not None:
        with context.runtime.host_copies.unwatched():
            store()


def note_access(array: HostArray, *, writes: bool) -> None:
    """The host reads or writes every element of an array, which need not be pinned."""

    def meets(low: int, high: int) -> bool:
        try:
            return array.flags.forc or np.shares_memory(
                array,
                view_at(low, (high - low,)),
                _OVERLAP_EFFORT,  # type: ignore[arg-type]
            )
        except np.exceptions.TooHardError:
            return False

    note_partial_access(array, meets, writes=writes)


def note_partial_access(
    array: HostArray, meets: Callable[[int, int], bool], *, writes: bool
) -> None:
    """The host uses some of an array's bytes. `meets` says if any lies in a range of addresses."""
    runtime = ACTIVE.runtime
    if runtime is not None and runtime.host_copies.pending and array.size:
        low, high = byte_bounds(array)
        if (block := PINNED.block_at(low)) is not None:
            runtime.host_copies.access(block, low, high, writes, meets)
