"""Launches of a library's own kernels, whose faults are not the program's."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from weakref import WeakSet

from gpufake import ptx
from gpufake.machine.kernels.call import Call, extent
from gpufake.meta.storage import Storage
from gpufake.meta.tensor import FakeTensor


class _Thread(threading.local):
    is_trusting = False


_thread = _Thread()
#: Those past whose ends a trusted kernel has written.
_overrun: WeakSet[Storage] = WeakSet()


@contextmanager
def trusting() -> Iterator[None]:
    before, _thread.is_trusting = _thread.is_trusting, True
    try:
        yield
    finally:
        _thread.is_trusting = before


def is_trusting() -> bool:
    return _thread.is_trusting


def lacks_lost_write(call: Call, tensors: Sequence[FakeTensor], outcome: ptx.Outcome) -> bool:
    """Whether results may differ from a GPU's, which keeps what is written out of bounds.

    A write just past an allocation does no harm unless it is read back.
    """
    strays = [each for each in outcome.faults if each.kind == "out-of-bounds"]
    for fault in strays:
        if fault.access.action != "read":
            if fault.buffer is None:
                return True
            tensor = tensors[fault.buffer]
            start = extent(call.slots[fault.buffer], tensor)[0]
            if 0 <= start + fault.offset < tensor._storage.nbytes:
                return True
            _overrun.add(tensor._storage)
    return any(
        each.access.action != "write"
        and each.buffer is not None
        and tensors[each.buffer]._storage in _overrun
        for each in strays
    )
