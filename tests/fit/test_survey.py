"""Programs whose memory depends on a value's factors. Brute force gives the expected answers."""

import gc
from dataclasses import replace

import pytest

import gpufake.cupy as cp
from gpufake import Machine
from gpufake.fit import runs
from gpufake.fit.requests import Recorder, Requests
from gpufake.fit.runs import Run
from gpufake.fit.search import Search
from gpufake.fit.survey import Survey
from gpufake.machine.profiles import load_profile
from gpufake.rules.fourier import padded_length

T4 = load_profile("t4")


@pytest.fixture
def run_at(tmp_path, monkeypatch):
    monkeypatch.setattr(gc, "collect", int)  # The pool's collection would take most of the time.

    def run(program, value, gpu, records=True):
        (path := tmp_path / "requests").write_text("")
        outcome, needed = runs.FITS, None
        with Machine(gpu) as machine:
            machine._log.watchers += [Recorder(str(path))] * records
            try:
                program(value)
            except cp.cuda.memory.OutOfMemoryError as error:
                outcome, needed = runs.OUT_OF_MEMORY, sum(error._sizes[:2])
            machine._log.watchers.clear()
            peak = machine.peak_bytes()
            cp.fft.config.get_plan_cache().clear()
        requests = Requests.parse(path.read_text())
        return Run(value, outcome, peak_allocated=peak, needed=needed, requests=requests)

    return run


def finish(search, run_at, program):
    while (value := search.propose()) is not None:
        assert value in search.values
        assert value not in [run.value for run in search.runs]
        search.add(run_at(program, value, search.gpu))
    return search


def rows(n):
    return cp.empty((n, 2**24), "uint8")


def cube(n):
    u = cp.empty((n, n, n), "float32")
    return cp.fft.irfftn(cp.fft.rfftn(u), s=u.shape)


def signals(n):
    return cp.fft.rfft(cp.empty((2**21, n), "float32"))


def padded_copy(n):
    x = rows(n)
    return x, rows(n + -n % 8) if n % 8 else None


def tiled_if_it_can_be(n):
    x = rows(n)
    return x, rows(1) if n % 32 == 0 else cp.empty((n, 2**23, 2), "uint8")


def radix_2(n):
    x = rows(n)
    return x, cp.empty((3 * n, 2**23, 2), "uint8") if n & (n - 1) else None


@pytest.mark.parametrize("gigabytes", [9, 15])
@pytest.mark.parametrize("program", [cube, signals, padded_copy, tiled_if_it_can_be, radix_2])
def test_the_largest_value_is_found_past_those_that_fail(program, gigabytes, run_at):
    gpu = replace(T4, memory_bytes=gigabytes << 30)
    survey = finish(Survey(range(1, 4001), gpu), run_at, program)
    best = survey.best.value
    above = (run_at(program, n, gpu, records=False) for n in range(best + 1, best + 100))
    assert [run.value for run in above if run.outcome == runs.FITS] == []
    assert (survey.status, survey.ceiling.value) == ("found", best + 1)
    assert survey.smaller_values in ("may-fail", "some-fail")
    assert len(survey.runs) <= 20


def test_a_range_whose_bottom_fails_and_whose_top_fits(run_at):
    survey = finish(Survey(range(821, 865), T4), run_at, cube)
    assert run_at(cube, 821, T4).outcome == runs.OUT_OF_MEMORY
    assert (survey.status, survey.best.value, survey.fails_below[0]) == ("all-fit", 864, 821)


def test_a_top_that_fits_does_not_vouch_for_the_values_below(run_at):
    survey = finish(
        Survey(range(1, 865), T4), run_at, lambda n: cp.fft.rfftn(cp.empty((n,) * 3, "f"))
    )
    assert (survey.best.value, survey.smaller_values) in ((864, "may-fail"), (864, "some-fail"))


MONOTONE = {
    "a batch of FFTs": lambda n: cp.fft.rfft(cp.empty((n, 100_003), "float32")),
    "one batch of FFTs": lambda n: cp.fft.rfft(cp.empty((n, 3000, 100_003), "float32")),
    "frames": lambda n: cp.fft.rfft(cp.empty((1 + n // 256, 1022), "float32")),
    "a padded FFT": lambda n: cp.fft.fft(cp.empty((2**20, padded_length(n)), "complex64")),
    "a cliff": lambda n: (rows(n), cp.empty(2**40, "uint8") if n > 300 else None),
    "steps": lambda n: rows(n + -n % 64),
    "layers": lambda n: [rows(8) for _ in range(n)],
}


@pytest.mark.parametrize("name", MONOTONE)
def test_a_monotone_program_takes_no_further_run(name, run_at):
    values = range(1, 10**10 if name == "frames" else 10**5)
    survey = finish(Survey(values, T4), run_at, MONOTONE[name])
    plain = finish(Search(values, T4), run_at, MONOTONE[name])
    assert [run.value for run in survey.runs] == [run.value for run in plain.runs]
    assert (survey.status, survey.smaller_values) == ("found", "expected-to-fit")
