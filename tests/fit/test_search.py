"""The search alone. Curves have a known boundary, and allocation patterns are run in process."""

import random
from dataclasses import replace

import pytest

from gpufake import Machine
from gpufake.errors import DeviceMemoryError
from gpufake.fit import requests, runs
from gpufake.fit.requests import Recorder, Requests
from gpufake.fit.runs import Run
from gpufake.fit.survey import Survey
from gpufake.machine.cupy_pool import CupyPool
from gpufake.machine.profiles import load_profile
from gpufake.machine.torch_allocator.allocator import CachingAllocator
from gpufake.machine.torch_allocator.config import AllocatorConfig
from gpufake.machine.torch_allocator.failure import AllocationFailure
from gpufake.meta.dtypes import FLOAT32
from gpufake.rules.cupy.cub_storage import merge_sort_bytes, radix_sort_bytes
from gpufake.sites import site_at

L4, H100 = load_profile("l4"), load_profile("h100")
ROOM = L4.memory_bytes - L4.context_bytes


def finish(run_at, values, gpu=L4, donors=()):
    search = Survey(values, gpu)
    while (value := search.propose(donors)) is not None:
        assert value in values
        assert value not in [run.value for run in search.runs]
        search.add(run_at(value, gpu))
    return search


def on_curve(need):
    def run_at(value, gpu):
        if need(value) <= gpu.memory_bytes - gpu.context_bytes:
            return Run(value, runs.FITS, peak_allocated=need(value))
        return Run(value, runs.OUT_OF_MEMORY, needed=need(value))

    return run_at


CURVES = {
    "linear": (lambda a, b: lambda n: a + b * n, 8),
    "hidden slope": (lambda a, b: lambda n: max(a, b * n), 8),
    "quadratic": (lambda a, b: lambda n: a + b * n * n, 45),
    "stepped": (lambda a, b: lambda n: a + b * 1000 * (n // 1000), 45),
    "cliff": (lambda a, b: lambda n: a if n < b else 2 * ROOM, 45),
}


@pytest.mark.parametrize("shape", CURVES)
def test_the_boundary_of_a_curve_is_exact_from_its_peaks_alone(shape):
    make, most_runs = CURVES[shape]
    rng = random.Random(shape)
    for _ in range(200):
        need = make(rng.randrange(ROOM // 2), int(10 ** rng.uniform(2, 8)))
        search = finish(on_curve(need), range(1, 10**9))
        assert search.status == "found"
        assert need(search.best.value) <= ROOM < need(search.best.value + 1)
        assert len(search.runs) <= most_runs


def test_every_boundary_of_every_small_range_agrees_with_brute_force():
    for values in [range(1, n) for n in range(2, 16)] + [range(8, 200, 8), [1, 7, 50, 51]]:
        for limit in range(max(values) + 2):
            search = finish(on_curve(lambda n, limit=limit: ROOM + n - limit), values)
            fitting = [each for each in values if each <= limit]
            assert (search.best and search.best.value) == max(fitting, default=None)
            expected = {0: "none-fits", len(values): "all-fit"}.get(len(fitting), "found")
            assert search.status == expected


@pytest.mark.parametrize("outcome", [runs.CRASH, runs.UNSUPPORTED, runs.TIMEOUT, runs.LOST])
@pytest.mark.parametrize("first_bad", [0, 3, 12, 500])
def test_a_failure_is_not_taken_for_the_boundary(outcome, first_bad):
    healthy = on_curve(lambda n: ROOM * n // 1000)
    search = finish(
        lambda n, gpu: Run(n, outcome) if n >= first_bad else healthy(n, gpu), range(1, 4097)
    )
    assert search.status == outcome
    assert len(search.runs) <= 6


@pytest.mark.parametrize(
    ("least", "limit", "expected"),
    [(64, 70_000, "found"), (2000, 70_000, "found"), (16, 100, "found"), (64, 50, "crash")],
)
def test_a_program_that_refuses_small_values_is_tried_with_larger_ones(least, limit, expected):
    healthy = on_curve(lambda n: ROOM * n // limit)
    search = finish(
        lambda n, gpu: Run(n, runs.CRASH) if n < least else healthy(n, gpu), range(1, 10**6)
    )
    assert search.status == expected
    assert (search.best and search.best.value) == (limit if expected == "found" else None)


def test_a_crash_beyond_the_boundary_does_not_hide_it():
    healthy = on_curve(lambda n: max(ROOM // 2, ROOM * n // 1000))
    search = finish(
        lambda n, gpu: Run(n, runs.CRASH) if n > 10**5 else healthy(n, gpu), range(1, 10**6)
    )
    assert (search.status, search.best.value) == ("found", 1000)


def pattern(seed, power=1):
    """Weights, a constant phase, and three steps of temporaries with mixed lifetimes."""
    rng = random.Random(seed)
    unit = int(10 ** rng.uniform(0.5, 5))
    weights = [rng.randrange(1, 2**27) for _ in range(6)]
    layers = [(rng.randrange(1, 40) * unit, rng.randint(1, power)) for _ in range(15)]
    drops = [rng.randrange(100) for _ in layers]

    def program(take, n):
        held = [take(size, line) for line, size in enumerate(weights)]
        take(2**32, 50)
        for _ in range(3):
            live = []
            for line, ((size, exponent), drop) in enumerate(zip(layers, drops, strict=True)):
                live.append(take(size * n**exponent, 100 + line))
                if drop < 50:
                    del live[drop % len(live)]
        return held

    return program


ALLOCATORS = {
    "cupy": lambda gpu: CupyPool(gpu, collects_garbage=False),
    "torch": lambda gpu: CachingAllocator(gpu, AllocatorConfig()),
    "expandable": lambda gpu: CachingAllocator(gpu, AllocatorConfig(expandable_segments=True)),
}


def recorded(program, make_allocator, path):
    """Runs tell nothing but their outcome and their requests."""

    def run_at(value, profile):
        path.write_text("")
        gpu = Machine(profile)._runtime.gpus[0]
        gpu.log.watchers.append(recorder := Recorder(str(path)))
        allocator, outcome = make_allocator(gpu), runs.FITS
        try:
            program(
                lambda size, line: allocator.allocate(
                    size, gpu.default_stream, site_at("program.py", line), None
                ),
                value,
            )
        except (DeviceMemoryError, AllocationFailure):
            outcome = runs.OUT_OF_MEMORY
        gpu.log.watchers.remove(recorder)
        return Run(value, outcome, requests=Requests.parse(path.read_text()))

    return run_at


@pytest.mark.parametrize("power", [1, 2])
@pytest.mark.parametrize("allocator", ALLOCATORS)
def test_replays_see_through_rounding_and_fragmentation(allocator, power, tmp_path):
    for seed in range(3):
        run_at = recorded(pattern(seed, power), ALLOCATORS[allocator], tmp_path / "requests")
        first = finish(run_at, range(1, 10**11))
        second = finish(run_at, range(1, 10**11), H100, [first])
        for search, most_runs in ((first, 5), (second, 2)):
            assert run_at(search.best.value, search.gpu).outcome == runs.FITS
            assert run_at(search.best.value + 1, search.gpu).outcome == runs.OUT_OF_MEMORY
            assert len(search.runs) <= most_runs


@pytest.mark.parametrize("seed", [26, 30])
def test_a_smaller_value_that_fragmentation_fails_is_foretold(seed, tmp_path):
    run_at = recorded(pattern(seed, 2), ALLOCATORS["torch"], tmp_path / "requests")
    search = finish(run_at, range(1, 10**11))
    assert (search.smaller_values, len(search.runs)) == ("may-fail", 5)
    assert search.forecast_failure < search.best.value
    assert run_at(search.forecast_failure, L4).outcome == runs.OUT_OF_MEMORY


ROUNDED = {
    "frames": lambda n: (n + 2048) // 256 * 2064,
    "batches": lambda n: -(-n // 100) * 4096,
    "split": lambda n: 8 + int(0.8 * n) * 40,
    "radix sort": lambda n: radix_sort_bytes(FLOAT32, n, 8),
    "merge sort": lambda n: merge_sort_bytes(16, n, 8),
    "sorted pairs": lambda n: radix_sort_bytes(FLOAT32, n * n, 8),
}


@pytest.mark.parametrize("name", ROUNDED)
def test_sizes_that_grow_in_small_steps_take_few_runs(name, tmp_path):
    def program(take, n):
        return take(10**9, 1), take(4 * n, 2), take(8 * n, 3), take(ROUNDED[name](n), 4)

    run_at = recorded(program, ALLOCATORS["cupy"], tmp_path / "requests")
    first = finish(run_at, range(1, 10**11))
    for search in (first, finish(run_at, range(1, 10**11), H100, [first])):
        assert search.status == "found"
        assert len(search.runs) <= 8


def test_a_peak_after_a_long_loop_is_recorded(tmp_path, monkeypatch):
    monkeypatch.setattr(requests, "MAX_EVENTS", 600)
    monkeypatch.setattr(requests, "MAX_REPEATS", 100)

    def program(take, n):
        for _ in range(400):
            state = take(1000 * n, 900)  # The last one is made during the pause, and stays.
        return state, pattern(0)(take, n)

    search = finish(recorded(program, ALLOCATORS["cupy"], tmp_path / "requests"), range(1, 10**9))
    assert (search.status, len(search.runs)) == ("found", 5)


@pytest.mark.parametrize("constant_phase", [1, 2**34])
def test_memory_that_grows_by_the_number_of_requests(constant_phase, tmp_path):
    size = 3 * 2**25

    def program(take, n):
        take(constant_phase, 1)
        return [take(size, 2) for _ in range(n)]

    run_at = recorded(program, ALLOCATORS["expandable"], tmp_path / "requests")
    first = finish(run_at, range(1, 10**6))
    for search in (first, finish(run_at, range(1, 10**6), H100, [first])):
        assert search.status == "found"
        assert len(search.runs) <= 6


def test_a_failed_run_shows_how_much_memory_is_wasted():
    size, padded = 9 * 2**20, 10 * 2**20
    limit = ROOM // padded

    def run_at(n, gpu):
        if n <= limit:
            return Run(n, runs.FITS, peak_allocated=n * size)
        needed = (limit + 1) * padded
        return Run(
            n, runs.OUT_OF_MEMORY, peak_allocated=limit * size, requested=size, needed=needed
        )

    search = finish(run_at, range(1, 10**6))
    assert search.best.value == limit
    assert len(search.runs) <= 6


@pytest.mark.parametrize("extra", [2**30, -(2**30)])
def test_another_gpu_that_misleads_costs_few_runs(extra, tmp_path):
    def with_workspace(size):
        def program(take, n):
            return take(size, 1), take(4096 * n, 2), take(512 * n, 3)

        return recorded(program, ALLOCATORS["cupy"], tmp_path / "requests")

    values = range(1, 10**9)
    donor = finish(with_workspace(2**31), values, replace(L4, key="other"))
    search = finish(with_workspace(2**31 + extra), values, L4, [donor])
    assert search.best.value == (ROOM - 2**31 - extra) // 4608
    assert len(search.runs) <= 8


def test_a_first_gpu_on_which_nothing_fits_costs_few_runs(tmp_path):
    def program(take, n):
        return take(ROOM + 1, 900), pattern(0)(take, n)

    run_at = recorded(program, ALLOCATORS["cupy"], tmp_path / "requests")
    first = finish(run_at, range(1, 10**9))
    second = finish(run_at, range(1, 10**9), H100, [first])
    assert (first.status, second.status) == ("none-fits", "found")
    assert len(second.runs) <= 8


def test_half_a_line_of_requests_is_dropped():
    assert Requests.parse('["take", 0, 0, "a.py:1", 0, 512]\n["take", 0').sizes == (512,)
