"""PyTorch's caching allocator on a machine of its own."""

from collections import Counter

import gpufake
from gpufake.machine.streams import StreamKind
from gpufake.machine.torch_allocator import AllocatorConfig, CachingAllocator
from gpufake.sites import call_site

MIB = 1 << 20
SITE = call_site()


class Rig:
    """An allocator on a machine of its own, with `room` MiB free if that is given."""

    def __init__(self, settings="", room=None):
        self.machine = gpufake.Machine(gpus=2)
        self.gpu = self.machine.devices[0]
        self.runtime = self.gpu.runtime
        if room is not None:
            self.gpu._take(self.gpu.free_bytes - room * MIB)
        self.allocator = CachingAllocator(self.gpu, AllocatorConfig.parse(settings))

    def take(self, nbytes, stream=None):
        return self.allocator.allocate(nbytes, stream or self.gpu.default_stream, SITE, None)

    def stream(self, index=0):
        return self.runtime.create_stream(self.machine.devices[index], StreamKind.NON_BLOCKING)

    def event_on(self, stream):
        event = self.runtime.create_event(stream.device, timing=False)
        self.runtime.record(event, stream)
        return event

    def free_after_use_on(self, *streams, nbytes=30 * MIB):
        storage = self.take(nbytes)
        for stream in streams:
            self.allocator.record_stream(storage, stream)
        return storage.address

    def figure(self, name, metric="current"):
        return self.allocator.stats()[name]["all"][metric]

    def reserved_mib(self):
        return self.figure("reserved_bytes") / MIB

    def findings(self):
        """The allocator's own. With so little room, every run also may not fit."""
        kinds = (each.kind for each in self.machine.report().findings)
        return Counter(kind for kind in kinds if kind != "may-not-fit")
