"""The clock against a simulation that steps through time, on random programs."""

import gc
import random
import tracemalloc
from collections import defaultdict

import pytest

from gpufake.analysis.clock import ClockAnalysis, analysis, device
from gpufake.analysis.cost import Basis, Cost
from gpufake.analysis.timeline import Timeline
from gpufake.machine import events
from gpufake.machine.log import Tables
from gpufake.machine.profiles import load_profile
from gpufake.machine.streams import Mark, Stream, StreamKind
from gpufake.rules.plan import Engine, Plan
from gpufake.session import Machine
from gpufake.sites import site_at

TICK = 1e-6
#: Host times in ticks, which a profile sets.
CALL, EVENT, ALLOCATION = 30, 10, 5
DEPTH = 5
ENGINES = [Engine.KERNEL] * 5 + [Engine.UPLOAD, Engine.DOWNLOAD]


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(device, "predict", lambda plan, profile: plan.detail)
    monkeypatch.setattr(device, "QUEUE_DEPTH", DEPTH)
    monkeypatch.setattr(analysis, "QUEUE_DEPTH", DEPTH)
    monkeypatch.setattr(analysis, "_EVENTS_BETWEEN_SUMMARIES", 6)


def new_clock(tables):
    profile = load_profile("h100")
    ticks = {"launch": CALL, "event": EVENT, "allocation": ALLOCATION}
    measured = {f"host.{name}_seconds": count * TICK for name, count in ticks.items()}
    return ClockAnalysis([type(profile)(**{**vars(profile), "measured": measured})] * 2, tables)


def random_program(seed, length=40):
    draw = random.Random(seed)
    gpus = Machine(gpus=2).devices
    kinds = [StreamKind.BLOCKING, StreamKind.NON_BLOCKING, StreamKind.NON_BLOCKING]
    streams = [Stream(gpus[0], kind, number) for number, kind in enumerate(kinds, 1)]
    streams += [Stream(gpu, StreamKind.LEGACY, 0) for gpu in gpus]
    entries, marks, stream = [], [], streams[0]
    for _ in range(length):
        site, choice = site_at("program.py", draw.randint(1, 6)), draw.random()
        stream = draw.choice(streams) if draw.random() < 0.6 else stream
        if choice < 0.65:
            shares = draw.uniform(0.15, 1), draw.choice([1.0, draw.uniform(0.15, 1)])
            cost = Cost(draw.uniform(10, draw.choice([40, 400])) * TICK, *shares, Basis.SCALED)
            plan = Plan("work", (), engine=draw.choice(ENGINES), detail=cost)
            entries.append((events.Launch, site, stream, 0, plan, []))
        elif choice < 0.72:
            entries.append((events.Allocate, site, stream, 0, 0, 0, 512, None))
        elif choice < 0.84 or not marks:
            marks.append(Mark(stream))
            entries.append((events.Record, site, stream, 0, marks[-1]))
        elif choice < 0.96:
            entries.append((events.Wait, site, stream, 0, draw.choice(marks[-3:])))
        else:
            target = draw.choice([stream, stream.device, draw.choice(marks)])
            entries.append((events.Synchronize, site, target, 0, "a wait"))
    return [*entries, (events.Synchronize, site, gpus[0], 0, "a wait")], marks


def as_events(entries):
    """With their tables."""
    tables, made = Tables(), []
    for kind, site, target, _, detail, *_ in entries:
        runtime = getattr(target, "device", target).runtime
        tables.streams.update(runtime.log.tables.streams)
        call = site.id, 0, 0
        if kind is events.Launch:
            tables.plans[detail.id] = detail
            made.append(kind(*call, target.id, detail.id, ()))
        elif kind is events.Allocate:
            made.append(kind(site.id, 0, 0, target.id, 512, None, None, False, 1, 0, 0, 512))
        elif kind is events.Record:
            made.append(kind(*call, target.device.index, target.id, detail.id))
        elif kind is events.Wait:
            made.append(kind(*call, target.id, detail.id, detail.stream.id))
        else:
            made.append(runtime.synchronization(target, detail, site))
    return made, tables


class Job:
    def __init__(self, stream, after, plan=None):
        self.stream, self.after, self.plan = stream, after, plan
        self.left, self.end = plan.detail.seconds if plan else 0.0, None


class Simulation:
    """At every moment, each job that may run takes what the jobs launched before it leave."""

    def __init__(self, entries):
        self.now, self.jobs, self.marks, self.busy = 0.0, [], {}, defaultdict(float)
        for kind, _, target, _, detail, *_ in entries:
            if kind == events.Allocate:
                self.spend(ALLOCATION)
            elif kind == events.Synchronize:
                self.finish(self.covered_by(target))
            elif kind == events.Launch:
                launches = [job for job in self.covered_by(target.device) if job.plan]
                self.finish(launches[-DEPTH:][:1] if len(launches) >= DEPTH else [])
                self.spend(CALL)
                self.jobs.append(Job(target, self.covered_by(target), detail))
            else:
                self.spend(EVENT)
                awaited = [self.marks[detail]] if kind == events.Wait else []
                self.jobs.append(Job(target, self.covered_by(target) + awaited))
                self.marks.setdefault(detail, self.jobs[-1])
        self.finish(self.jobs)

    def covered_by(self, target):
        if isinstance(target, Mark):
            return [self.marks[target]]
        if not isinstance(target, Stream):
            return [job for job in self.jobs if job.stream.device is target]
        pair = {StreamKind.LEGACY, StreamKind.BLOCKING}
        return [
            job
            for job in self.covered_by(target.device)
            if job.stream is target or {job.stream.kind, target.kind} == pair
        ]

    def spend(self, ticks):
        until = self.now + ticks * TICK
        while self.now < until - 1e-15:
            self.step(until - self.now)

    def finish(self, jobs):
        while any(job.end is None for job in jobs):
            self.step(1.0)

    def step(self, longest):
        free, speeds = defaultdict(lambda: (1.0, 1.0)), {}
        for job in self.jobs:
            if job.end is None and all(each.end is not None for each in job.after):
                speeds[job] = 1.0
                if job.plan:
                    part = job.stream.device, job.plan.engine
                    needs = job.plan.detail[1:3] if job.plan.engine is Engine.KERNEL else (1, 1)
                    pairs = list(zip(free[part], needs, strict=True))
                    speeds[job] = speed = min(1.0, *(spare / need for spare, need in pairs))
                    free[part] = [max(spare - need * speed, 0) for spare, need in pairs]
        seconds = min([longest] + [job.left / speed for job, speed in speeds.items() if speed])
        self.now += seconds
        for gpu in {job.stream.device.index for job in speeds}:
            self.busy[gpu] += seconds
        for job, speed in speeds.items():
            job.left -= seconds * speed
            job.end = self.now if job.left < 1e-15 else None


def run(entries, chunk, has_timeline=False):
    entries, tables = as_events(entries)
    clock = new_clock(tables)
    clock.listeners += [Timeline(tables, lambda: ["a", "b"], [(0, 0)] * 2)] * has_timeline
    for start in range(0, len(entries), chunk):
        clock.consume(iter(entries[start : start + chunk]))
    return clock


@pytest.mark.parametrize("seeds", [range(n, n + 50) for n in (0, 50, 100)], ids=str)
def test_times_agree_with_the_simulation(seeds):
    for seed in seeds:
        entries, marks = random_program(seed)
        expected, clock = Simulation(entries), run(entries, chunk=1 + seed % 9)
        times = clock.breakdown()
        assert times.seconds == pytest.approx(expected.now), seed
        ends = [expected.marks[mark].end for mark in marks]
        assert [clock.time_of(mark.id) for mark in marks] == pytest.approx(ends), seed
        idle = [1 - expected.busy[index] / expected.now for index in range(2)]
        assert [each.idle_share for each in times.devices] == pytest.approx(idle), seed
        assert sum(times.path_totals) == pytest.approx(expected.now), seed


def test_the_timeline_has_the_simulations_ends():
    for seed in range(20):
        entries, _ = random_program(seed)
        clock = run(entries, 7, has_timeline=True)
        trace = clock.listeners[0].to_dict()["traceEvents"]
        ends = [e["ts"] + e["dur"] for e in trace if e["name"] == "work" and e["pid"]]
        expected = [job.end * 1e6 for job in Simulation(entries).jobs if job.plan]
        assert ends == pytest.approx(expected, abs=0.01), seed


def test_the_critical_path_does_not_depend_on_chunks_or_a_timeline():
    for seed in range(20):
        entries, _ = random_program(seed, 200)
        whole = run(entries, len(entries), has_timeline=True).breakdown()
        for site, share in run(entries, 3).breakdown().critical_path.items():
            assert share == pytest.approx(whole.critical_path[site]), seed


def test_memory_stays_flat():
    entries, tables = as_events(random_program(0, 500)[0])
    clock, sizes = new_clock(tables), []
    tracemalloc.start()
    for _ in range(2):
        for _ in range(8):
            clock.consume(iter(entries))
        clock.ledger.drop_before(
            clock.ledger.call_count, clock.ledger.change_count, {*tables.plans}
        )
        gc.collect()
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[1] - sizes[0] < 20_000  # Keeping each launch's moments would add 500 kB.
