"""The work that a CUDA graph has captured, and its replay."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import NoReturn

import torch

from gpufake.machine.log import LAUNCH
from gpufake.machine.runtime import Context
from gpufake.machine.streams import Event, Stream
from gpufake.meta.storage import Storage
from gpufake.meta.tensor import FakeTensor
from gpufake.rules.plan import Plan
from gpufake.sites import call_site


class Capture:
    """Like a real graph, it keeps no tensor alive."""

    def __init__(self, origin: Stream) -> None:
        self.origin = origin
        self.launches: list[tuple[Plan, list[int]]] = []
        #: Recorded during the capture. A stream that waits for one joins it.
        self.events: set[Event] = set()
        self.is_invalid = False
        self._written: weakref.WeakSet[Storage] = weakref.WeakSet()

    def __call__(self, plan: Plan, places: list[int], given: Sequence[FakeTensor]) -> None:
        self.launches.append((plan, places))
        self._written.update(given[position]._storage for position in plan.written)

    def refuse(self, what: str = "when stream is capturing") -> NoReturn:
        self.is_invalid = True
        raise torch.AcceleratorError(f"CUDA error: operation not permitted {what}")

    def replay(self, context: Context) -> None:
        """All on one stream, in the order of capture, which satisfies every dependency."""
        site = call_site()
        for plan, places in self.launches:
            context.log.add((LAUNCH, site, context.stream, context.thread, plan, places))
        for storage in self._written:
            storage.version += 1
            storage.data = storage.unknown = None
