"""The loop of a program with no optimizer. A step's time must be what one more turn adds."""

import collections
import inspect

import numpy as np
import pytest

import gpufake
import gpufake.cupy as cp
from gpufake.analysis.steps import analysis

SIZE = 2**24


def report_of(program, turns, gpu="h100"):
    with gpufake.Machine(gpu) as machine:
        program(turns)
    return machine.report()


def growth_of(report):
    return [each for each in report.findings if each.kind == "memory-growth"]


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return first + next(n for n, line in enumerate(lines) if text in line)


def relax(u):
    return (u[:-2] + u[2:]) * 0.5


def residual(u):
    return float(abs(u).max())


def jacobi(turns):
    u = cp.asarray(np.zeros(SIZE, "f"))
    for _ in range(turns):
        u[1:-1] = relax(u)


def checked_now_and_then(turns):
    u = cp.zeros(SIZE, "f")
    for turn in range(turns):
        u[1:-1] = relax(u)
        if turn % 4 == 0:
            residual(u)


def helper_called_twice(turns):
    u = cp.zeros(SIZE, "f")
    relax(u)
    for _ in range(turns):
        u[2:-2] = relax(relax(u))


def nested(turns):
    u = cp.zeros(SIZE, "f")
    for _ in range(turns):
        for _ in range(7):
            u[1:-1] = relax(u)
        cp.sqrt(u, out=u)


def bound_by_the_host(turns):
    small, large = cp.zeros(8), cp.empty((8192, 8192), "f")
    large @ large  # Its backlog hides the first turns.
    for _ in range(turns):
        small += 1
        small *= 2


def overlapped(turns):
    host = np.frombuffer(cp.cuda.alloc_pinned_memory(4 * SIZE), "f", SIZE)
    a, b, side = cp.empty(SIZE, "f"), cp.empty((4096, 4096), "f"), cp.cuda.Stream(non_blocking=True)
    for _ in range(turns):
        a.set(host, stream=side)
        b @ b
        cp.cuda.Device().synchronize()


def replayed(turns):
    a = cp.zeros(SIZE, "f")
    with cp.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        for _ in range(5):
            a += 1
        graph = stream.end_capture()
        for _ in range(turns):
            graph.launch()


@pytest.mark.parametrize("program", [jacobi, helper_called_twice, nested, overlapped, replayed])
def test_a_step_takes_what_one_more_turn_adds(program):
    short, long = report_of(program, 6), report_of(program, 16)
    step = long.step
    assert step.seconds == pytest.approx((long.predicted_seconds - short.predicted_seconds) / 10)
    assert (step.count, step.growth_bytes) == (16, 0)
    for parts in (step.by_line, step.by_bound, step.by_operation):
        assert sum(parts.values()) == pytest.approx(step.seconds)


def test_a_check_now_and_then_is_no_outer_loop():
    step = report_of(checked_now_and_then, 40).step
    assert step.seconds == pytest.approx(report_of(jacobi, 6).step.seconds, rel=0.05)
    assert step.site.line == line_of(checked_now_and_then, "for turn")


def test_a_backlog_does_not_hide_a_slow_host():
    added = np.diff([report_of(bound_by_the_host, n).predicted_seconds for n in (3000, 4000)])
    step = report_of(bound_by_the_host, 20).step
    assert (step.seconds, step.bound) == (pytest.approx(added[0] / 1000), "the host")


def test_a_copy_behind_a_kernel_costs_nothing():
    step = report_of(overlapped, 5).step
    assert step.bound == "arithmetic"
    assert step.flops == 2 * 4096**3
    assert step.by_bound.get("copies", 0) < 0.02 * step.seconds


def test_a_program_with_no_loop_has_no_step():
    def loading(turns):
        arrays = [cp.asarray(np.zeros(1000)) for _ in range(turns)]
        return cp.stack([*arrays, *(cp.zeros(1000) for _ in range(turns))]).sum()

    report = report_of(loading, 20)
    assert (report.step, report.to_dict()["modules"], growth_of(report)) == (None, [], [])


def test_a_long_run_has_the_figures_of_a_short_one(monkeypatch):
    monkeypatch.setattr(analysis, "_KEPT_CALLS", 64)
    with gpufake.Machine() as machine:
        jacobi(2000)
    long, short = machine.report().step, report_of(jacobi, 9).step
    assert len(machine._reporter.clock.ledger.calls) < 9 * 1000
    assert (long.count, long.seconds) == (2000, pytest.approx(short.seconds))
    assert long.apart.set_up == pytest.approx(short.apart.set_up, abs=short.seconds)


def leaking(turns):
    u, frames = cp.zeros(SIZE, "f"), []
    for _ in range(turns):
        u = u * 2
        view = u[::2]
        frames.append(view)


def joining(turns):
    u, kept = cp.zeros(SIZE, "f"), cp.zeros(0, "f")
    for _ in range(turns):
        kept = cp.concatenate([kept, u * 2])


def test_growth_names_its_lines_and_the_step_that_fails():
    (finding,) = growth_of(report := report_of(leaking, 6, "t4"))
    assert report.step.growth_bytes == 4 * SIZE
    lines = [line_of(leaking, text) for text in ("u * 2", "frames.append")]
    assert (finding.severity, [each.line for each in finding.locations]) == ("warning", lines)
    full = int(finding.message.split()[-1])
    report_of(leaking, full - 1, "t4")
    with pytest.raises(cp.cuda.memory.OutOfMemoryError):
        report_of(leaking, full + 1, "t4")


def test_one_array_that_is_made_larger_is_growth():
    assert report_of(joining, 8).step.growth_bytes == 4 * SIZE


def small_cache(turns, size=3):
    u, latest = cp.zeros(SIZE, "f"), collections.deque(maxlen=size)
    for _ in range(turns):
        latest.append(u * 2)


def unfilled_cache(turns):
    u, recent = cp.zeros(SIZE, "f"), []
    for _ in range(turns):
        recent.append(u * 2)
        if len(recent) > 50:
            recent.pop(0)


def oversized_cache(turns):
    u, every = cp.zeros(SIZE, "f"), collections.deque(maxlen=100_000)
    for _ in range(turns):
        every.append(u * 2)


def varying(turns):
    for size in np.random.default_rng(0).integers(SIZE, 2 * SIZE, turns):
        _ = cp.zeros(size, "f") + 1


@pytest.mark.parametrize("program", [small_cache, unfilled_cache, varying, oversized_cache])
def test_a_cache_is_growth_only_if_its_bound_does_not_fit(program):
    report = report_of(program, 8)
    assert report.step is not None
    assert bool(growth_of(report)) == (program is oversized_cache)


def test_the_summary_leaves_out_waits_that_are_meant_or_happen_once():
    assert "host waits" not in str(report_of(overlapped, 5))
    assert "host waits" not in str(report_of(jacobi, 5))
    assert "host waits" in str(report_of(lambda n: [residual(cp.ones(8)) for _ in range(n)], 5))


def one_line(turns):
    u = cp.zeros(SIZE, "f")
    for _ in range(turns):
        u = cp.roll(u, 1) + cp.roll(u, -1) + cp.roll(u, 2)


def one_operator(turns):
    u, v = cp.zeros(SIZE, "f"), cp.zeros(SIZE, "f")
    for _ in range(turns):
        u = u + v + v + v


def sweep(source, target):
    cp.multiply(source, 2, out=target)


def ping_pong(turns):
    u, v = cp.zeros(SIZE, "f"), cp.zeros(SIZE, "f")
    sweep(u, v)
    for _ in range(turns):
        sweep(u, v)
        sweep(v, u)


def after_a_longer_set_up(turns):
    inputs = [cp.ones(SIZE, "f") * n for n in range(40)]
    for _ in range(turns):
        inputs[0] += inputs[1]


def shared_with_the_set_up(turns):
    def scale(array):
        array *= 2

    u = cp.zeros(SIZE, "f")
    scale(u), scale(u), u.fill(1)
    for _ in range(turns):
        scale(u)
        u += 1
    u.fill(0), scale(u), u.sum(), scale(u)


def test_irregular_calls_around_a_short_loop_do_not_pair_its_turns():
    short, long = (report_of(shared_with_the_set_up, turns).step for turns in (6, 40))
    assert short.seconds == pytest.approx(long.seconds)


def several_graphs(turns):
    a, graphs = cp.zeros(SIZE, "f"), []
    with cp.cuda.Stream(non_blocking=True) as stream:
        for launches in (1, 2, 5):
            stream.begin_capture()
            for _ in range(launches):
                a += 1
            graphs.append(stream.end_capture())
        for graph in graphs * turns:
            graph.launch()


@pytest.mark.parametrize(
    "program", [one_line, one_operator, ping_pong, after_a_longer_set_up, several_graphs]
)
def test_a_line_that_repeats_within_a_turn_or_before_the_loop_is_no_step(program):
    test_a_step_takes_what_one_more_turn_adds(program)


def test_growth_in_every_third_step_names_the_step_that_fails():
    def sampling(turns):
        u, frames = cp.zeros(SIZE, "f"), {}
        for turn in range(turns):
            u = u + 1
            if turn % 3 == 0:
                frames[turn] = u

    (finding,) = growth_of(report_of(sampling, 20, "t4"))
    assert finding.remarks[-1] == "keeps it in frames"
    full = int(finding.message.split()[-1])
    report_of(sampling, full - 6, "t4")
    with pytest.raises(cp.cuda.memory.OutOfMemoryError):
        report_of(sampling, full + 6, "t4")
