"""What the summary and the page say of a job's ranks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING

from gpufake.machine.ranks.calls import name_ranks
from gpufake.report.formatting import counted, format_bytes, format_seconds

if TYPE_CHECKING:
    from gpufake.report.model import DeviceReport, Process, Report


def ranks_of(report: Report) -> list[Process]:
    return [each for each in report.processes if each.rank is not None]


def who_ran(report: Report) -> Iterator[str]:
    ranks = ranks_of(report)
    if 0 < len(ran := report.ranks_run) < (report.world_size or 0):
        yield f"Of {report.world_size:,} ranks, {name_ranks(ran)} ran; the others are mirrored."
    elif len(ranks) > 1:
        yield f"{counted(len(ran or ranks), 'rank')} ran."
    if len(ranks) < 2 or not report.operations:
        return
    fullest = max(ranks, key=lambda each: each.peak_allocated)
    slowest = max(ranks, key=lambda each: round(each.predicted_seconds - each.waiting_seconds, 9))
    longest = max(each.waiting_seconds for each in ranks)
    yield (
        f"The fullest is rank {fullest.rank} ({format_bytes(fullest.peak_allocated)}), and the "
        f"slowest rank {slowest.rank}. A rank waits up to {format_seconds(longest)} for others."
    )


def like_devices(report: Report) -> list[tuple[DeviceReport, str]]:
    """Each GPU that was used, with its title. In a job, one stands for all that have its peaks."""
    ranks: defaultdict[str, set[int]] = defaultdict(set)
    for process in ranks_of(report):
        for device in process.devices:
            ranks[device.name].add(process.rank or 0)
    alike: defaultdict[object, list[DeviceReport]] = defaultdict(list)
    for device in filter(lambda each: each.is_used, report.devices):
        peaks = device.peak_allocated, device.peak_reserved
        alike[peaks if len(ranks_of(report)) > 1 and ranks[device.name] else device.name].append(
            device
        )
    titled = []
    for first, *others in alike.values():
        numbers = {rank for device in (first, *others) for rank in ranks[device.name]}
        title = first.name + f" and {len(others)} like it" * bool(others)
        is_job = numbers and len(ranks_of(report)) > 1
        titled.append((first, f"{title} ({name_ranks(numbers)})" if is_job else title))
    return titled
