"""Each device's memory: its peak, the lines and roles that hold that, and the room left."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from gpufake.analysis.memory_figures import Exhaustion, Headroom, PeakSplit
from gpufake.machine import events
from gpufake.machine.compiled import shortcut
from gpufake.machine.events import Allocate, Event, Free, Label, Launch
from gpufake.machine.roles import Role
from gpufake.machine.scopes import STEP_SHIFT
from gpufake.sites import Site


@dataclass(slots=True)
class DeviceMemory:
    sites: Mapping[int, Site]
    allocated: int = 0
    peak_allocated: int = 0
    reserved: int = 0
    peak_reserved: int = 0
    nccl_bytes: int = 0
    headroom: Headroom = field(default_factory=Headroom)
    last_exhaustion: Exhaustion | None = None
    #: The allocation that first reached the peak.
    peak_site: Site | None = None
    peak_scope: int = 0
    # What each site held at the peak, and its change since. A new peak costs only the sites that
    # changed, where a snapshot would cost all of them.
    at_peak: defaultdict[int, int] = field(default_factory=lambda: defaultdict(int))
    since_peak: defaultdict[int, int] = field(default_factory=lambda: defaultdict(int))
    by_role: list[int] = field(default_factory=lambda: [0] * len(Role))
    by_role_at_peak: list[int] = field(default_factory=lambda: [0] * len(Role))
    reserved_at_peak: int = 0
    #: The latest storage, and the latest at the peak. Ids rise, and a label comes while its storage
    #: is alive, so one that is labelled after the peak was part of it exactly if it is no later.
    latest: int = 0
    latest_at_peak: int = 0

    @property
    def peak_step(self) -> int:
        return (self.peak_scope >> STEP_SHIFT) + 1

    def holders_at_peak(self) -> dict[Site, int]:
        """Bytes by allocating line, largest first."""
        return self._by_line(self.at_peak)

    def holders_now(self) -> dict[Site, int]:
        return self._by_line(self.at_peak, self.since_peak)

    def _by_line(self, *parts: Mapping[int, int]) -> dict[Site, int]:
        held: Counter[Site] = Counter()
        for part in parts:
            for site, nbytes in part.items():
                held[self.sites[site]] += nbytes
        return {site: nbytes for site, nbytes in held.most_common() if nbytes}

    def split(self) -> PeakSplit:
        held = self.by_role_at_peak
        return PeakSplit(
            parameters=held[Role.PARAMETERS],
            gradients=held[Role.GRADIENTS],
            optimizer_state=held[Role.OPTIMIZER_STATE],
            activations=self.peak_allocated - sum(held),
            workspace=held[Role.WORKSPACE],
            fragmentation=max(self.reserved_at_peak - self.peak_allocated, 0),
        )

    def restart(self) -> None:
        """Take what is held now for the peak so far."""
        self.mark_peak(None)
        self.peak_reserved, self.last_exhaustion = self.reserved, None
        self.restart_headroom()

    def restart_headroom(self) -> None:
        self.headroom = Headroom(self.nccl_bytes)

    def mark_peak(self, site: Site | None, scope: int = 0) -> None:
        self.peak_allocated, self.peak_site, self.peak_scope = self.allocated, site, scope
        self.reserved_at_peak, self.latest_at_peak = self.reserved, self.latest
        self.by_role_at_peak[:] = self.by_role
        for holder, change in self.since_peak.items():
            self.at_peak[holder] += change
        self.since_peak.clear()


class MemoryAnalysis:
    def __init__(self, device_count: int, sites: Mapping[int, Site]) -> None:
        self.devices = [DeviceMemory(sites) for _ in range(device_count)]
        #: Whether the roles say enough to be shown.
        self.has_labels = False
        #: The index of the device on which an allocation last failed.
        self.last_exhausted: int | None = None
        self._sites = sites

    @shortcut()
    def consume(self, events: Iterator[Event]) -> None:
        devices = self.devices
        for event in events:
            if type(event) is Allocate:
                device = devices[event.device]
                device.allocated += event.nbytes
                device.since_peak[event.site] += event.nbytes
                device.latest = event.storage
                if device.allocated > device.peak_allocated:
                    device.mark_peak(self._sites[event.site], event.scope)
            elif type(event) is Free:
                device = devices[event.device]
                device.allocated -= event.nbytes
                device.since_peak[event.site] -= event.nbytes
                if event.role is not None:
                    device.by_role[event.role] -= event.nbytes
            elif type(event) is Label:
                device = devices[event.device]
                device.by_role[event.role] += event.nbytes
                if event.storage <= device.latest_at_peak:
                    device.by_role_at_peak[event.role] += event.nbytes
            elif type(event) is not Launch:
                self._take_rare(event)

    def _take_rare(self, event: Event) -> None:
        if type(event) is events.Reserve:
            device = self.devices[event.device]
            device.reserved += event.nbytes
            device.peak_reserved = max(device.peak_reserved, device.reserved)
        elif type(event) is events.Room:
            room = self.devices[event.device].headroom
            room.least_free = min(room.least_free, event.free)
            room.least_obtainable = min(room.least_obtainable, event.obtainable)
        elif type(event) is events.Workspace:
            room = self.devices[event.device].headroom
            room.has_convolved |= event.is_for_convolution
            if event.refused_at is None:
                room.workspace_bytes = max(room.workspace_bytes, event.nbytes)
            elif room.refusal is None or event.nbytes > room.refusal[0]:
                room.refusal = event.nbytes, self._sites[event.refused_at]
        elif type(event) is events.Lend and event.is_granted:
            device = self.devices[event.device]
            device.nccl_bytes += event.nbytes
            device.headroom.nccl_bytes = max(device.headroom.nccl_bytes, device.nccl_bytes)
        elif type(event) is events.Exhaust:
            device, self.last_exhausted = self.devices[event.device], event.device
            held = device.allocated, device.reserved, device.holders_now()
            device.last_exhaustion = Exhaustion(self._sites[event.site], event.nbytes, *held)
        elif type(event) is events.StartLabelling:
            self.has_labels = True
