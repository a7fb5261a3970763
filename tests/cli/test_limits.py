import json
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest
from support.command_line import GPUFAKE, read_report, run_source, write_script

PRELUDE = "import os, sys, threading, time, cupy as cp\na = cp.ones(2**20, 'uint8')\n"
STUBBORN_CHILDREN = """
import subprocess
child = 'trap "" INT TERM; echo $$ >> pids; exec sleep 60'
subprocess.Popen(['sh', '-c', child], start_new_session=True)
subprocess.run(['sh', '-c', 'sleep 60 & echo $! >> pids'])
"""


def assert_none_is_left(folder, count):
    pids = Path(folder, "pids").read_text().split()
    assert len(pids) == count
    assert not [pid for pid in pids if Path("/proc", pid).exists()]


def start(folder, source, *flags):
    folder.mkdir(exist_ok=True)
    write_script(folder, source)
    return subprocess.Popen(
        [*GPUFAKE, "run", "--write", ".", "--report", "report.json", *flags, "program.py"],
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


ENDLESS = {
    # PyDLL keeps the interpreter's lock, and `system` outlasts signals.
    "holds the GIL": "time.sleep(1)\nimport ctypes\nctypes.PyDLL(None).system(b'exec sleep 60')",
    "sleeps": "time.sleep(60)",
    "catches": "while True:\n  try: time.sleep(60)\n  except BaseException: pass",
    "blocks in C": "import ctypes\nwhile True: ctypes.CDLL(None).system(b'exec sleep 60')",
    "outlived by a thread": "threading.Thread(target=time.sleep, args=[60]).start()",
    "exit handler": "import atexit\natexit.register(time.sleep, 60)",
    "children": STUBBORN_CHILDREN + "time.sleep(60)",
    "unwinds": (
        "import atexit\natexit.register(print, 'handler')\n"
        "log = open('log', 'w'); log.write('buffered')\n"
        "try: time.sleep(60)\nfinally: print('finally'); cp.ones(2**30); sys.exit(7)"
    ),
}


@pytest.fixture(scope="module")
def timed_out(tmp_path_factory):
    """They mostly sleep, so they run side by side."""
    runs = {}
    for name, source in ENDLESS.items():
        folder = tmp_path_factory.mktemp("endless")
        source = f"{PRELUDE}open('started', 'w').close()\n{source}"
        runs[name] = folder, start(folder, source, "--timeout", "4")
        while not (folder / "started").exists() and runs[name][1].poll() is None:
            time.sleep(0.01)
    return {
        name: (folder, *process.communicate(timeout=40), process.returncode)
        for name, (folder, process) in runs.items()
    }


@pytest.mark.parametrize("name", ENDLESS)
def test_timeout_ends_any_program(timed_out, name):
    folder, _, err, code = timed_out[name]
    report = read_report(folder)
    assert (report["status"], report["limit"], code) == ("limit", "timeout", 0), err
    assert report["figures"] == "complete"
    assert report["devices"][0]["peak_allocated"] == 2**20
    assert "--timeout 4 ended the run" in err
    assert "Traceback" not in err


@pytest.mark.parametrize(("name", "line"), [("sleeps", 4), ("holds the GIL", 6)])
def test_timeout_names_the_line(timed_out, name, line):
    (finding,) = read_report(timed_out[name][0])["findings"]
    assert [each["line"] for each in finding["locations"]] == [line]


def test_program_unwinds_and_its_files_are_flushed(timed_out):
    folder, out, *_ = timed_out["unwinds"]
    assert out == "finally\nhandler\n"
    assert (folder / "log").read_text() == "buffered"


def test_timeout_leaves_no_process(timed_out):
    assert_none_is_left(timed_out["children"][0], 2)


def test_timeout_amid_dispatch_keeps_errors_and_the_timeline(tmp_path):
    source = PRELUDE + (
        "with cp.cuda.Stream(non_blocking=True): a += 1\n"
        "while True:\n  try: b = a + 1\n  except Exception: pass"
    )
    done = run_source(tmp_path, source, "--timeout", "2s", "--timeline", "timeline.json")
    assert done.ending == ("limit", 1), done.err
    assert done.findings("race")
    assert done.report["devices"][0]["peak_allocated"] == 3 * 2**20  # a, and the old and new b
    assert json.loads((tmp_path / "timeline.json").read_text())["traceEvents"]


def test_limits_that_are_not_reached(tmp_path):
    done = run_source(tmp_path, PRELUDE, "--timeout", "1h", "--max-steps", "3")
    assert done.ending == ("ok", 0)
    assert (done.report["steps"], done.report["limit"]) == (0, None)
    assert done.findings("no-steps")
    assert "made no optimizer step" in done.err


def test_ctrl_c_keeps_the_report_and_leaves_no_process(tmp_path):
    source = PRELUDE + STUBBORN_CHILDREN + "time.sleep(0.1); print(flush=True); time.sleep(60)"
    process = start(tmp_path, source)
    process.stdout.readline()
    os.killpg(process.pid, signal.SIGINT)
    process.communicate(timeout=30)
    assert (read_report(tmp_path)["status"], process.returncode) == ("interrupted", 130)
    assert_none_is_left(tmp_path, 2)


def test_max_steps_counts_each_kind_of_step_once(tmp_path):
    pytest.importorskip("torch")
    source = """
        import multiprocessing, torch
        from torch.optim import SGD, Adam, LBFGS, Optimizer, RMSprop

        class Subclass(SGD):
            def step(self): super().step()
        class Wrapper(Optimizer):
            def __init__(self, parameters):
                super().__init__(parameters, {})
                self.inner = Adam(parameters)
            def step(self): self.inner.step()
        class Raises(SGD):
            def step(self): raise ValueError

        p = [torch.ones(4, device="cuda", requires_grad=True)]
        def loss():
            (value := p[0].sum()).backward()
            return value
        scaler, _ = torch.amp.GradScaler(), torch.rand(1, device="cuda").item()
        def scaled(optimizer):
            scaler.scale(p[0].sum()).backward()
            scaler.step(optimizer)
            scaler.update()
        steps = [
            (twice := RMSprop(p)).step, Raises(p).step, Subclass(p).step, Wrapper(p).step,
            lambda: LBFGS(p, max_iter=2).step(loss), lambda: scaled(Adam(p)),
            lambda: scaled(Adam(p, fused=True)), twice.step, SGD(p).step, SGD(p).step,
        ]
        batches = iter(torch.utils.data.DataLoader(range(99), num_workers=2))
        with open("pids", "w") as file:
            print(*(child.pid for child in multiprocessing.active_children()), file=file)
        for number, step in enumerate(steps):
            try:
                next(batches), loss(), step()
                print(number)
            except BaseException:
                pass
    """
    done = run_source(tmp_path, source, "--max-steps", "7", "--timeout", "1h", "--write", "pids")
    assert done.ending == ("limit", 0), done.err
    assert done.out.split() == ["0", "2", "3", "4", "5", "6"]
    assert (done.report["steps"], done.report["limit"]) == (7, "max-steps")
    assert done.findings("limit")[0]["locations"][0]["line"] == 33
    (early,) = done.findings("few-steps")
    assert early["message"].endswith("second step of Adam, Raises, SGD, Subclass, Wrapper")
    assert "Traceback" not in done.err
    assert_none_is_left(tmp_path, 2)
