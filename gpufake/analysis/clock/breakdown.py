"""Adds up the devices' launches by line, by operation and along the critical path."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import TYPE_CHECKING

from gpufake.analysis.clock import ranges
from gpufake.analysis.clock.moments import TIME, Moment, summarise
from gpufake.analysis.times import Basis, DeviceTime, PathShare, Spent, TimeBreakdown, added_up
from gpufake.sites import Site

if TYPE_CHECKING:
    from gpufake.analysis.clock.device import DeviceClock


def break_down(
    devices: Sequence[DeviceClock],
    sites: Mapping[int, Site],
    start: float,
    end: Moment,
    host_basis: str,
    waiting: float,
) -> TimeBreakdown:
    rows = [
        (sites[site], operation, Spent(launches, seconds, operation.basis))
        for device in devices
        for operation in device.operations.values()
        for site, (launches, seconds) in operation.tally.items()
    ]
    named: defaultdict[str, list[tuple[str, Basis, float]]] = defaultdict(list)
    for _, operation, spent in rows:
        named[operation.name].append((operation.family, spent.basis, spent.seconds))
    return TimeBreakdown(
        seconds=end[TIME] - start,
        devices=tuple(_device_time(device, start, end[TIME]) for device in devices),
        by_line=added_up([(site, spent) for site, _, spent in rows]),
        by_operation=added_up([(operation.name, spent) for _, operation, spent in rows]),
        by_basis=added_up([(spent.basis, spent) for _, _, spent in rows]),
        critical_path=_path_to(end, sites),
        host_basis=host_basis,
        waiting_seconds=waiting,
        host_spread=ranges.HOST,
        device_spread=ranges.spread_of(chain.from_iterable(named.values())),
        kernel_spread=ranges.spread_of(
            (each.family, spent.basis, spent.seconds) for _, each, spent in rows if each.is_kernel
        ),
        spreads={name: ranges.spread_of(each) for name, each in named.items()},
    )


def _device_time(device: DeviceClock, start: float, end: float) -> DeviceTime:
    kernels = (each for each in device.operations.values() if each.is_kernel)
    seconds = sum((seconds for each in kernels for _, seconds in each.tally.values()), 0.0)
    idle = device.idle_seconds + (end - device.busy_until)
    return DeviceTime(seconds, min(max(idle / (end - start), 0.0), 1.0) if end > start else 1.0)


def _path_to(end: Moment, sites: Mapping[int, Site]) -> dict[Site, PathShare]:
    shares: dict[Site, PathShare] = {}
    for line, seconds in summarise([end])[id(end)][2].items():
        if seconds:
            host, device = shares.get(site := sites[max(line, ~line)], (0.0, 0.0))
            shares[site] = PathShare(host + seconds * (line < 0), device + seconds * (line >= 0))
    return dict(sorted(shares.items(), key=lambda item: -sum(item[1])))
