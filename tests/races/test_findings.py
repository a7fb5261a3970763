"""How races and waits are worded, counted and accepted."""

import pytest
from support.command_line import gpufake as command
from support.command_line import run_source, write_script

import gpufake
import gpufake.cupy as cp

RACE = """\
import gpufake.cupy as cp
a = cp.zeros(2**20, "f")
first, second = cp.cuda.Stream(), cp.cuda.Stream()
for _ in range(3):
    with first:
        a += 1{}
    with second:
        b = a * 2{}
    cp.cuda.Device().synchronize()
"""


def report_of(folder, source):
    path = write_script(folder, source)
    with gpufake.Machine() as machine:
        exec(compile(source, str(path), "exec"), {})
    return machine.report()


def of_kind(report, kind):
    return [each for each in report.to_dict()["findings"] if each["kind"] == kind]


def test_a_race_names_lines_streams_and_the_remedy(tmp_path):
    report = report_of(tmp_path, RACE.format("", ""))
    (race,) = of_kind(report, "race")
    assert (race["count"], race["streams"]) == (3, ["stream 1", "stream 2"])
    assert [each["line"] for each in race["locations"]] == [6, 8, 2]
    text = " ".join(str(report).split())
    assert "program.py:6 a += 1 writes it on stream 1" in text
    assert "program.py:8 b = a * 2 reads it on stream 2" in text
    assert (
        "Before line 8, make stream 2 wait for an event recorded on stream 1 after line 6" in text
    )


def test_a_per_thread_stream_is_named_as_one(tmp_path):
    source = RACE.format("", "").replace("with second", "with cp.cuda.Stream.ptds")
    (race,) = of_kind(report_of(tmp_path, source), "race")
    assert race["streams"] == ["stream 1", "per-thread stream 3"]


@pytest.mark.parametrize(
    ("on_write", "on_read", "status"),
    [
        ("  # gpufake: accept race", "", "ok"),
        ("", "  # noqa # GPUfake: Accept host-race, race", "ok"),
        ("", "  # gpufake: accept", "ok"),
        ("  # gpufake: accept -- lost updates are fine", "", "ok"),
        ("  # gpufake: accept host-race and race since both are benign", "", "ok"),
        ("  # gpufake: accept host-sync but never a race", "", "findings"),
        ("  # gpufake: accept reuse-race", "", "findings"),
        ("; '# gpufake: accept race'", "", "findings"),
        ("\n        # gpufake: accept race", "", "findings"),
    ],
)
def test_a_comment_accepts_its_own_line(tmp_path, on_write, on_read, status):
    report = report_of(tmp_path, RACE.format(on_write, on_read))
    assert report.status == status
    assert [each.get("accepted", False) for each in of_kind(report, "race")] == [status == "ok"]


@pytest.mark.parametrize(
    ("option", "ending"),
    [
        ("race", ("ok", 0)),
        ("race@program.py:8", ("ok", 0)),
        ("race@program.py:2", ("findings", 1)),
        ("race@gram.py", ("findings", 1)),
    ],
)
def test_an_option_accepts(tmp_path, option, ending):
    assert run_source(tmp_path, RACE.format("", ""), "--accept", option).ending == ending


def test_only_some_kinds_can_be_accepted(tmp_path):
    write_script(tmp_path, "print('ran')")
    done = command(tmp_path, "run", "--accept", "unsupported", "program.py")
    assert (done.returncode, done.stdout) == (2, "")
    assert "reuse-race" in done.stderr


@pytest.mark.parametrize("streams", [1, 2])
def test_a_wait_is_needless_only_if_it_always_is(tmp_path, streams):
    source = f"""\
import gpufake.cupy as cp
streams = [cp.cuda.Stream() for _ in range({streams})]
for _ in range(4):
    cp.cuda.Device().synchronize()
    for stream in streams:
        with stream:
            cp.ones(100)
cp.cuda.Device().synchronize()
streams[0].synchronize()
"""
    report = report_of(tmp_path, source)
    assert [each["locations"][0]["line"] for each in of_kind(report, "needless-sync")] == [9]
    in_loops = [each for each in of_kind(report, "host-sync") if "loop" in each.get("advice", "")]
    assert [(each["locations"][0]["line"], each["count"]) for each in in_loops] == [(4, 4)]


@pytest.mark.parametrize(
    ("before", "wait"),
    [
        ("event = stream.record()", "event.synchronize()"),
        ("event = stream.record()", "cp.cuda.Device().synchronize()"),
        ("stream.launch_host_func(id, None)", "stream.synchronize()"),
        ("cp.ones(100); stream.done", "stream.synchronize()"),
        ("cp.ones(100); event = stream.record(); event.done", "stream.synchronize()"),
    ],
)
def test_a_wait_is_needed_after_a_record_a_callback_or_a_poll(tmp_path, before, wait):
    source = f"""\
import gpufake.cupy as cp
with cp.cuda.Stream() as stream:
    {before}
    {wait}
    {wait}
"""
    needless = of_kind(report_of(tmp_path, source), "needless-sync")
    assert [each["locations"][0]["line"] for each in needless] == [5]


def test_a_wait_inside_a_library_is_not_called_needless(tmp_path):
    source = """\
import gpufake.cupy as cp
library = {"cp": cp}
code = compile("def begin(): cp.cuda.Device().synchronize()", "/site-packages/cupy/x", "exec")
exec(code, library)
library["begin"]()
"""
    report = report_of(tmp_path, source)
    assert [each["locations"][0]["line"] for each in of_kind(report, "host-sync")] == [5]
    assert not of_kind(report, "needless-sync")


def test_one_stream_never_loads_numba(tmp_path):
    source = """
        import sys, cupy
        with cupy.cuda.Stream():
            a = cupy.ones((300, 300))
            for step in range(20_000):
                a[step % 300] *= 2
        print("numba" in sys.modules)
    """
    assert run_source(tmp_path, source).out == "False\n"


def test_freeing_to_the_driver_waits_for_the_device():
    for frees, status in ((False, "findings"), (True, "ok")):
        with gpufake.Machine() as machine:
            a = cp.empty(1000)
            cp.empty(2000)
            with cp.cuda.Stream():
                a.fill(1)
            if frees:
                cp.get_default_memory_pool().free_all_blocks()
            with cp.cuda.Stream():
                a.fill(2)
        assert machine.report().status == status


def test_a_launch_counts_once_however_many_operands_race():
    with gpufake.Machine() as machine:
        a = cp.empty(1000)
        with cp.cuda.Stream():
            a.fill(1)
        with cp.cuda.Stream():
            a += a
    assert [each["count"] for each in of_kind(machine.report(), "race")] == [1]
