"""The bounded history, against the full trace and against sums kept by the test."""

import random
from collections import Counter

import numpy as np
import pytest

import gpufake
import gpufake.cupy as cp
from gpufake.analysis.history import recorder, spans
from gpufake.analysis.history.levels import Levels
from gpufake.analysis.history.model import Activity
from gpufake.analysis.memory import DeviceMemory
from gpufake.machine.roles import Role
from gpufake.meta.storage import storage_ids
from gpufake.sites import SITES, site_at


@pytest.fixture
def small_limits(monkeypatch):
    monkeypatch.setattr(spans, "MAX_SPANS", 300)
    monkeypatch.setattr(spans, "FIRST_SPANS", 50)
    monkeypatch.setattr(recorder, "MAX_LEVELS", 100)
    monkeypatch.setattr(recorder, "MAX_ARROWS", 40)
    monkeypatch.setattr(recorder, "MAX_TRACKS", 5)


def test_merging_keeps_totals_the_peak_and_the_very_launches_that_race(small_limits):
    with gpufake.Machine() as machine:
        machine.record_timeline()
        one, other = (cp.cuda.Stream(non_blocking=True) for _ in range(2))
        a = cp.empty(1 << 20)
        for step in range(900):
            with one:
                a += 1
            if step != 700:
                other.wait_event(one.record())
            with other:
                a *= 2
            one.wait_event(other.record())
            cp.empty(1 << 27 if step == 333 else 100 + step)
    report = machine.report()
    history = report.history
    trace = [each for each in machine.timeline()["traceEvents"] if each.get("cat") == "kernel"]

    assert sum(len(each) for track in history.tracks for each in track.spans.values()) <= 300
    kernels = [span for track in history.tracks for span in track.spans[Activity.KERNEL]]
    assert sum(span.members for span in kernels) == len(trace) == 1800
    busy = sum(each["dur"] for each in trace) / 1e6
    assert sum(span.busy_seconds for span in kernels) == pytest.approx(busy, rel=1e-3)
    last = sorted(kernels, key=lambda span: span.start)[-10:]
    assert [span.start for span in last] == pytest.approx([e["ts"] / 1e6 for e in trace[-10:]])
    assert len(history.arrows) <= 40 and history.arrow_count == 1799
    assert {arrow.target for arrow in history.arrows[-20:]} == {1, 2}

    levels = history.memory[0].levels
    assert len(levels) <= 100
    assert max(level.allocated for level in levels) == (1 << 30) + (1 << 23)

    (accesses,) = history.races.values()
    assert all(each.is_exact for each in accesses)
    expected = [each["ts"] / 1e6 for each in trace[1400:1402]]
    assert [each.start for each in accesses] == pytest.approx(expected, abs=1e-9)
    assert "Detail was merged" in report.to_html()


def test_streams_beyond_the_limit_share_a_track(small_limits):
    with gpufake.Machine() as machine:
        machine.record_timeline(trace=False)
        for _ in range(200):
            with cp.cuda.Stream():
                cp.ones(1 << 20)
    tracks = machine.report().history.tracks
    assert len(tracks) == 6 and tracks[-1].name == "other streams"
    assert sum(span.members for span in tracks[-1].spans[Activity.KERNEL]) == 196


@pytest.mark.parametrize("seed", range(5))
def test_each_kept_level_is_a_state_that_occurred_with_roles_that_came_later(seed):
    draw = random.Random(seed)
    levels, live, roles, states = Levels(40, DeviceMemory(SITES)), [], {}, [[]]
    times, changes, labels = [], [], []
    for step in range(1500):
        times.append(step // 7 * (seed % 2))
        if live and draw.random() < 0.48:
            _, site, size = entry = live.pop(draw.randrange(len(live)))
            changes.append((-size, 0, 0, site.id, roles.get(entry, -1)))
        else:
            site, size = site_at("a.py", draw.randrange(5)), draw.randrange(1, 10**9)
            live.append((next(storage_ids), site, size))
            changes.append((size, 0, live[-1][0], site.id, -1))
        states.append(live[:])
        if live and draw.random() < 0.2 and (entry := draw.choice(live)) not in roles:
            roles[entry] = draw.choice(list(Role))
            labels.append((entry[0], roles[entry], entry[2]))
        if draw.random() < 0.05 or step == 1499:
            label_rows = np.array(labels, int).reshape(-1, 3).T
            levels.add(np.array(times, float), np.array(changes).T, label_rows)
            times, changes, labels = [], [], []

    held = Counter()
    for level in levels.curve(SITES).levels:
        covered, states = states[: level.changes], states[level.changes :]
        highest = max(covered, key=lambda state: sum(entry[2] for entry in state))
        expected = Counter()
        for entry in highest:
            expected[entry[1]] += entry[2]
            if entry in roles:
                expected[roles[entry]] += entry[2]
        held.update(level.steps)
        assert held == expected
        assert level.allocated == sum(entry[2] for entry in highest)
    assert not states


def test_the_allocators_wait_has_the_line_that_frees_and_a_refusal_what_was_reserved():
    with gpufake.Machine("l4") as machine:
        machine.record_timeline(trace=False)
        small, large = cp.empty(1 << 20, "uint8"), cp.zeros(8 << 30, "uint8")
        del large
        cp.get_default_memory_pool().free_all_blocks()
        small = None
        small = cp.empty(1 << 18, "uint8")  # Part of the first block, which stays reserved.
        with pytest.raises(MemoryError):
            cp.empty(small.size << 20, "uint8")
    history = machine.report().history
    (wait,) = history.tracks[0].spans[Activity.WAIT]
    assert wait.site.source() == "cp.get_default_memory_pool().free_all_blocks()"
    assert history.memory[0].failure[1:] == (1 << 38, 1 << 20)
