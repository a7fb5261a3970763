"""Makes one report of those of all the processes of a run."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from typing import NamedTuple, TypeVar

from gpufake.analysis.findings import Finding
from gpufake.analysis.history.model import (
    Access,
    Arrow,
    History,
    Level,
    MemoryCurve,
    RaceKey,
    Track,
)
from gpufake.analysis.memory_figures import PeakSplit
from gpufake.analysis.steps.model import OTHER_RANKS, Step
from gpufake.analysis.times import DeviceTime, PathShare, TimeBreakdown, added_up
from gpufake.machine.ranks.calls import name_ranks
from gpufake.machine.settings import MAX_GPUS
from gpufake.report.failures import Failure
from gpufake.report.loading import worst
from gpufake.report.margins import Margin
from gpufake.report.model import DeviceReport, Process, Report
from gpufake.sites import UNKNOWN_SITE, Site

_T = TypeVar("_T")
_NO_MEMORY = MemoryCurve((Level(0.0, 0, 0, 0, 1, {}),), None)
_MAX_PROCESSES_CHARTED = 16
_SAME_PACE = 0.98


@dataclass(frozen=True)
class Place:
    """Where and when a process ran."""

    rank: int | None = None
    #: For each of its devices: the node times `MAX_GPUS`, plus the GPU's index on the node.
    gpus: tuple[int, ...] = ()
    #: In real time.
    began: float = 0.0
    ended: float = float("inf")


class Part(NamedTuple):
    report: Report
    place: Place
    failure: Failure | None

    def gpu(self, index: int) -> int:
        return self.place.gpus[index] if self.place.gpus else index

    def used(self) -> Iterator[tuple[int, DeviceReport]]:
        failed = self.failure and self.failure.exhaustion and self.failure.exhaustion[0]
        for index, device in enumerate(self.report.devices):
            if device.is_used or device.name == failed:
                yield self.gpu(index), replace(device, name=gpu_name(self.gpu(index)))


def gpu_name(gpu: int) -> str:
    node, index = divmod(gpu, MAX_GPUS)
    return f"node{node}/cuda:{index}" if node else f"cuda:{index}"


def merged(
    main: Part, others: Sequence[Part], failure: Failure | None, findings: Iterable[Finding]
) -> Report:
    """`findings` are the supervisor's own."""
    is_listed = main.place.rank is not None or any(main.used()) or not others
    parts = sorted(
        [*[main] * is_listed, *others],
        key=lambda each: (each.place.rank is None, each.place.rank or 0),
    )
    whole = replace(main.report, failure=failure, processes=tuple(map(_process, parts)))
    if not others:
        return replace(whole, findings=(*whole.findings, *_alike_together([(None, findings)])))
    users: defaultdict[int, list[tuple[Part, DeviceReport]]] = defaultdict(list)
    for part in parts:
        for gpu, device in part.used():
            users[gpu].append((part, device))
    blank = main.report.devices[0]
    on_first_node = max(
        len(main.report.devices), *(gpu + 1 for gpu in [0, *users] if gpu < MAX_GPUS)
    )
    gpus = sorted({*range(on_first_node), *users})
    busy = [sum(device.kernel_seconds for _, device in each) for each in users.values()]
    time = _time(
        [main, *_longest_chain(others)] if main.place.rank is None else [max(parts, key=_lateness)]
    )
    seconds = max([time.seconds, *busy])
    devices = [
        _shared(users[gpu], seconds)
        if gpu in users
        else DeviceReport(gpu_name(gpu), blank.gpu, blank.memory_bytes)
        for gpu in gpus
    ]
    times = tuple(DeviceTime(each.kernel_seconds, each.idle_share) for each in devices)
    found = [(each.place.rank, each.report.findings) for each in (main, *others)]
    sharing = [
        f
        for gpu, device in zip(gpus, devices, strict=True)
        for f in _sharing(users.get(gpu, []), device, failure)
    ]
    return replace(
        whole,
        devices=tuple(devices),
        operations=sum(each.report.operations for each in parts),
        predicted_seconds=seconds,
        step=_slowest_step(parts),
        time=replace(time, seconds=seconds, devices=times),
        findings=_alike_together([*found, (None, [*sharing, *findings])]),
        failure=failure and _renamed(failure, parts),
        steps=max(each.report.steps or 0 for each in parts),
        limit=next(filter(None, (each.report.limit for each in (main, *others))), None),
        data_loading=worst(each.report.data_loading for each in parts),
        history=main.report.history and _history(parts, gpus, users),
    )


def _slowest_step(parts: Sequence[Part]) -> Step | None:
    """Ranks keep pace, so the one that waits least for others shows where the time goes."""
    steps = [each.report.step for each in parts if each.report.step]
    longest = max((each.seconds for each in steps), default=0.0)
    slow = [each for each in steps if each.seconds >= _SAME_PACE * longest]
    return max(slow, key=lambda s: s.seconds - s.by_bound.get(OTHER_RANKS, 0.0), default=None)


def _process(part: Part) -> Process:
    report, devices = part.report, tuple(device for _, device in part.used())
    times = report.predicted_seconds, report.time.waiting_seconds
    return Process(part.place.rank, devices, report.operations, *times, report.steps)


def _renamed(failure: Failure, parts: Sequence[Part]) -> Failure:
    for part in parts:
        if failure.exhaustion and part.failure and part.failure.exhaustion is failure.exhaustion:
            name, exhaustion = failure.exhaustion
            return replace(
                failure, exhaustion=(gpu_name(part.gpu(int(name.partition(":")[2]))), exhaustion)
            )
    return failure


def _lateness(part: Part) -> tuple[float, float]:
    """Ranks end together, and the one that waited least then shows where the time went."""
    return round(part.report.predicted_seconds, 6), -part.report.time.waiting_seconds


def _waves(items: Iterable[_T], place_of: Callable[[_T], Place]) -> list[list[_T]]:
    """Those that really overlap are taken to run together, and each such wave after the last."""
    waves: list[list[_T]] = []
    for item in sorted(items, key=lambda each: place_of(each).began):
        place, wave = place_of(item), [place_of(each) for each in waves[-1]] if waves else []
        ranks = [each.rank for each in wave]
        is_next_rank = place.rank is not None and None not in ranks and place.rank not in ranks
        if wave and (is_next_rank or place.began < max(each.ended for each in wave)):
            waves[-1].append(item)
        else:
            waves.append([item])
    return waves


def _longest_chain(parts: Sequence[Part]) -> list[Part]:
    return [max(wave, key=_lateness) for wave in _waves(parts, lambda each: each.place)]


def _time(chain: Sequence[Part]) -> TimeBreakdown:
    times = [each.report.time for each in chain]
    longest = max(times, key=lambda each: each.seconds)
    path: dict[Site, PathShare] = {}
    for site, share in (item for each in times for item in each.critical_path.items()):
        host, device = path.get(site, (0.0, 0.0))
        path[site] = PathShare(host + share.host_seconds, device + share.device_seconds)
    return TimeBreakdown(
        sum(each.seconds for each in times),
        by_line=added_up(item for each in times for item in each.by_line.items()),
        by_operation=added_up(item for each in times for item in each.by_operation.items()),
        by_basis=added_up(item for each in times for item in each.by_basis.items()),
        critical_path=dict(sorted(path.items(), key=lambda item: -sum(item[1]))),
        host_basis=longest.host_basis,
        host_spread=longest.host_spread,
        device_spread=longest.device_spread,
        kernel_spread=longest.kernel_spread,
        spreads={name: spread for each in times for name, spread in each.spreads.items()},
    )


def _together(users: Sequence[tuple[Part, DeviceReport]]) -> list[tuple[Part, DeviceReport]]:
    """Of the processes that were alive at one moment, those with the most memory between them."""
    moments = [part.place.began for part, _ in users]
    crowds = [[u for u in users if u[0].place.began <= now <= u[0].place.ended] for now in moments]
    crowds += [
        wave for wave in _waves(users, lambda u: u[0].place) if wave[0][0].place.rank is not None
    ]
    return max(crowds, key=lambda crowd: sum(device.peak_allocated for _, device in crowd))


def _shared(users: Sequence[tuple[Part, DeviceReport]], seconds: float) -> DeviceReport:
    """Each of the processes may be at its peak at the same moment."""
    working = sum((1 - device.idle_share) * part.report.predicted_seconds for part, device in users)
    devices = [device for _, device in _together(users)]
    holders = sum((Counter(each.peak_holders) for each in devices), Counter[Site]())
    splits = [astuple(each.peak_split) for each in devices if each.peak_split]
    return replace(
        max(devices, key=lambda each: each.peak_allocated),
        peak_allocated=sum(each.peak_allocated for each in devices),
        peak_reserved=sum(each.peak_reserved for each in devices),
        peak_holders=dict(holders.most_common()),
        peak_split=PeakSplit(*map(sum, zip(*splits, strict=True)))
        if len(splits) == len(devices)
        else None,
        kernel_seconds=sum(device.kernel_seconds for _, device in users),
        idle_share=max(1 - working / seconds, 0.0) if seconds else 1.0,
        margin=devices[0].margin if len(devices) == 1 else _shared_margin(devices),
    )


def _shared_margin(devices: Sequence[DeviceReport]) -> Margin:
    margins = [each.margin for each in devices if each.margin]
    context, nccl = sum(m.context_bytes for m in margins), sum(m.nccl_bytes for m in margins)
    usable = devices[0].memory_bytes - context - nccl
    spare = max(usable - sum(each.peak_reserved for each in devices), 0)
    workspace = max(each.workspace_bytes for each in margins)
    return Margin(usable, spare, context, nccl, workspace, any(m.has_convolved for m in margins))


def _sharing(
    users: Sequence[tuple[Part, DeviceReport]], device: DeviceReport, failure: Failure | None
) -> Iterator[Finding]:
    if not users or len(crowd := _together(users)) == 1 or device.margin is None:
        return
    sites = (device.peak_site or UNKNOWN_SITE,)
    ranks = [
        p.place.rank
        for p, d in crowd
        if p.place.rank is not None and d.margin and d.margin.nccl_bytes
    ]
    if len(ranks) > 1:
        message = (
            f"{name_ranks(ranks)} all use {device.name}, and NCCL refuses ranks that share a GPU"
        )
        advice = (
            "Give each rank its own, with torch.cuda.set_device(int(os.environ['LOCAL_RANK']))."
        )
        yield Finding("child-process", "warning", message, sites, advice=advice)
    else:
        message = f"{len(crowd)} processes share {device.name}, so its figures add up their peaks"
        yield Finding("child-process", "note", message, sites)
    if failure is None or failure.status != "out-of-memory":
        yield from device.margin.findings(device.name, sites[0])


def _alike_together(found: Iterable[tuple[int | None, Iterable[Finding]]]) -> tuple[Finding, ...]:
    """A finding's count is the most that any rank has, plus those of the other processes."""
    together: dict[object, Finding] = {}
    for rank, findings in found:
        for finding in findings:
            key = finding.kind, finding.severity, finding.message, finding.locations
            earlier = together.get(key) or replace(finding, count=0)
            count = (
                earlier.count + finding.count if rank is None else max(earlier.count, finding.count)
            )
            ranks = {*earlier.ranks, *(finding.ranks if rank is None else [rank])}
            together[key] = replace(earlier, count=count, ranks=tuple(sorted(ranks)))
    return tuple(together.values())


def _history(
    parts: Sequence[Part],
    gpus: Sequence[int],
    users: Mapping[int, Sequence[tuple[Part, DeviceReport]]],
) -> History:
    """A GPU's memory is that of the process which has the most there."""
    tracks: list[Track] = []
    arrows: list[Arrow] = []
    races: dict[RaceKey, tuple[Access, ...]] = {}
    arrow_count = 0
    for number, part in enumerate(parts[:_MAX_PROCESSES_CHARTED]):
        if (history := part.report.history) is None:
            continue
        title, first = (
            f"process {number}" if part.place.rank is None else f"rank {part.place.rank}",
            len(tracks),
        )
        for track in history.tracks:
            gpu = None if track.device is None else part.gpu(track.device)
            tracks.append(
                Track(
                    f"{title}: {track.name}", gpus.index(gpu) if gpu in gpus else None, track.spans
                )
            )
        arrows += (
            Arrow(a.source + first, a.start, a.target + first, a.end) for a in history.arrows
        )
        arrow_count += history.arrow_count
        for key, accesses in history.races.items():
            races.setdefault(
                key, tuple(each._replace(track=each.track + first) for each in accesses)
            )
    curves = tuple(_curve(gpu, users.get(gpu, ())) for gpu in gpus)
    return History(tuple(tracks), tuple(arrows), arrow_count, races, curves)


def _curve(gpu: int, users: Sequence[tuple[Part, DeviceReport]]) -> MemoryCurve:
    if not users:
        return _NO_MEMORY
    part = max(users, key=lambda each: each[1].peak_allocated)[0]
    index = next(n for n in range(len(part.report.devices)) if part.gpu(n) == gpu)
    return part.report.history.memory[index] if part.report.history else _NO_MEMORY
