"""The report that the supervisor makes after a crash, against that of a program which ends well."""

import json
import mmap
import shutil

import pytest
from support.command_line import run_source

import gpufake
import gpufake.cupy as cp
from gpufake.cli import recovery
from gpufake.cli.children import Run
from gpufake.machine import journal
from gpufake.machine.profiles import load_profile
from gpufake.machine.settings import Settings

PROGRAM = """
import os, signal
import cupy as cp, cupyx
a, side = cp.ones((2000, 2000), "f"), cp.cuda.Stream(non_blocking=True)
for size in range(1, 3000):
    (a[:size] @ a).sum()
with side:
    a += 1
pinned = cupyx.zeros_pinned(a.shape, "f")
a.set(pinned, stream=side)
pinned[0] = float(cp.random.rand(10**6).sum())
if not os.fork():
    cp.empty(1 << 30)
    os._exit(0)
os.wait()
cp.concatenate([cp.zeros(3, cp.dtype([("x", "f4"), ("y", "i2")]))] * 9000)
{ending}
"""


@pytest.mark.parametrize("name", ["SIGKILL", "SIGSEGV"])
def test_a_crash_loses_no_figures(tmp_path, name):
    def run(ending):
        done = run_source(tmp_path, PROGRAM.format(ending=ending), "--timeline", "timeline.json")
        return done.report, json.loads((tmp_path / "timeline.json").read_text())

    (whole, timeline), (crashed, recovered) = (
        run("pass"),
        run(f"os.kill(os.getpid(), signal.{name})"),
    )
    assert (crashed["status"], crashed["error"]["type"]) == ("error", name)
    assert {"race", "host-race", "placeholder"} <= {each["kind"] for each in whole["findings"]}
    for key in ("figures", "operations", "devices", "findings"):
        assert crashed[key] == whole[key]
    assert crashed["predicted_seconds"] == pytest.approx(whole["predicted_seconds"])
    slices = [
        [each for each in t["traceEvents"] if each["ph"] == "X"] for t in (timeline, recovered)
    ]
    assert slices[0] == slices[1]


@pytest.fixture
def followed(tmp_path):
    settings = Settings(load_profile("h100"), 1, "placeholder")
    made = recovery.Recovery(settings, Run(str(tmp_path), "no hub"))
    with gpufake.Machine() as machine:
        writer = journal.Writer(machine._log, made.block, made.folder)
        yield machine, made
        writer.close()


def test_a_long_journal_is_read_and_deleted_as_it_grows(followed, monkeypatch):
    machine, made = followed
    monkeypatch.setattr(recovery, "_MAX_UNREAD_BLOCKS", 2)
    for size in range(20_000):  # More plans than either side's table holds.
        cp.exp(cp.empty(100_000 + size, "f"))
    written = len(list(made.folder.iterdir()))

    class UntilCaughtUp:
        wait = bool

    made._keep_up(UntilCaughtUp)
    assert written > 20 and len(list(made.folder.iterdir())) == 2
    assert made.letter().report.devices == machine.report().devices


@pytest.mark.parametrize("damage", ["no folder", "overwritten"])
def test_a_journal_that_is_not_whole_gives_no_figures(followed, damage):
    machine, made = followed
    if damage == "no folder":
        shutil.rmtree(made.folder)
    for _ in range(5000):
        cp.exp(cp.empty(100_000))
    if damage == "overwritten":
        made.block[8 : mmap.PAGESIZE] = b"?" * (mmap.PAGESIZE - 8)
    assert machine.report().operations == 5000
    assert made.letter() is None
