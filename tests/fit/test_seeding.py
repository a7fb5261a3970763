"""Small values run only a few steps, and the search must end as one of whole runs does."""

from dataclasses import replace

import pytest
from support.command_line import gpufake, read_report, write_script

from gpufake.fit.margins import largest_with_margin
from gpufake.fit.runs import CAUGHT, CRASH, FITS, OUT_OF_MEMORY, TIMEOUT, Run
from gpufake.fit.seeding import SeededSurvey
from gpufake.machine.profiles import load_profile

T4 = load_profile("t4")
ROOM = T4.memory_bytes - T4.context_bytes


def needing(value, nbytes, **fields):
    if nbytes > ROOM:
        return Run(value, OUT_OF_MEMORY, needed=nbytes)
    spare, margin = ROOM - nbytes, ROOM // 10
    figures = {"spare_bytes": spare, "margin_bytes": margin, "is_tight": spare < margin}
    return Run(value, FITS, peak_allocated=nbytes, **figures, **fields)


def finish(first_steps, whole, *, cuts_short):
    search, made = SeededSurvey(range(1, 4097), T4, cuts_short=cuts_short), []
    while (value := search.propose()) is not None:
        assert search.status == "unfinished" or search.ceiling.outcome != OUT_OF_MEMORY
        run = whole(value)
        if search.is_brief(value) and (early := first_steps(value)).outcome in (FITS, CAUGHT):
            run = replace(early, is_cut_short=True)
        assert (value, run.is_cut_short) not in made
        made.append((value, run.is_cut_short))
        search.add(run)
    return search, made


def ending(search):
    return search.status, search.best, search.ceiling, largest_with_margin(search, ())


@pytest.mark.parametrize("largest", [2, 3, 8, 11, 12, 500, 5000])
@pytest.mark.parametrize("later", [None, "peak", CRASH, TIMEOUT, OUT_OF_MEMORY, CAUGHT])
def test_the_ending_is_that_of_whole_runs(largest, later):
    def first_steps(value):
        return Run(value, CAUGHT) if later == CAUGHT else needing(value, ROOM // largest * value)

    def whole(value):
        if later == "peak":
            return needing(value, ROOM // largest * value + ROOM // 2, peak_step=40)
        return first_steps(value) if later is None else Run(value, later, "in step 40")

    search, made = finish(first_steps, whole, cuts_short=True)
    assert ending(search) == ending(finish(first_steps, whole, cuts_short=False)[0])
    assert made[0][1] == (largest >= 3 or later == CAUGHT)


@pytest.mark.parametrize(("late", "largest"), [("pass", {"l4": 7}), ("assert step < 6", {})])
def test_a_training_script_s_first_run_is_cut_short(tmp_path, late, largest):
    pytest.importorskip("torch")
    source = (
        "import sys, torch\nw = torch.ones(1, device='cuda', requires_grad=True)\n"
        "x = torch.empty(int(sys.argv[1]), 3 * 2**28, device='cuda')\n"
        "optimizer = torch.optim.SGD([w])\n"
        f"for step in range(8):\n    w.sum().backward(); optimizer.step(); {late}"
    )
    write_script(tmp_path, source)
    options = ["--report=report.json", "--vary=n=1..4096", "--gpu=l4"]
    gpufake(tmp_path, "fit", *options, "--", "program.py", "{n}")
    (result,) = (report := read_report(tmp_path))["results"]
    assert (report["largest"], result["status"]) == (largest, "found" if largest else "crash")
    assert result["runs"][0]["is_cut_short"] == bool(largest)
    assert "--max-steps" not in str(result["caveats"])
