"""`gpufake validate --against ORACLE SCRIPT`, with real CuPy on the null device."""

import signal
import subprocess
import tempfile
import time
from pathlib import Path

import pytest
from support.command_line import GPUFAKE, Run, gpufake, read_report, write_script

from gpufake.validate.scripts.comparison import Comparison
from gpufake.validate.scripts.messages import Bound, Kind, Place, Step
from gpufake.validate.scripts.reporting import to_text
from gpufake.validate.scripts.side import nearest_profile

EXAMPLES = sorted(Path(__file__).parents[2].glob("examples/*.py"))
COMMAND = ["validate", "--against", "cupy-host", "--report", "report.json"]
IS_FAKED = "'gpufake' in cp.__file__"


def compare(folder, source, *arguments, **options):
    write_script(folder, source)
    done = gpufake(folder, *COMMAND, "program.py", *arguments, **{"input": "", **options})
    return Run(done.returncode, done.stdout, done.stderr, read_report(folder))


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_examples_agree_up_to_their_first_read(tmp_path, example):
    run = compare(tmp_path, example.read_text())
    assert run.ending == ("ok", 0), run.err
    assert run.report["cases"] > 3
    assert run.report["gpu"] is None
    assert "reads a value" in run.err


def test_every_kind_of_call_is_counted_once_and_behaves_as_usual(tmp_path):
    source = """
        import pickle, sys, weakref
        import cupy as cp, numpy as np
        a = cp.ones((2, int(input())))
        b = 2 * a
        b += a
        b.T
        b[0] = 1
        cp.add.reduce(a)
        np.sum(a)
        cp.linalg.norm(a)
        cp.random.rand(3)
        cp.ElementwiseKernel("T x", "T y", "y = x", "same")(a)
        cp.RawKernel('extern "C" __global__ void f(double* x) {}', "f")((1,), (1,), (a,))
        first, second = a
        alive = weakref.ref(a.copy())
        assert alive() is None and isinstance(cp.add, cp.ufunc) and cp.abs is cp.absolute
        assert pickle.loads(pickle.dumps(cp.sum)) is cp.sum
        print(sys.argv[1:], a.shape)
        a.reshape(5)
    """
    run = compare(tmp_path, source, "--flag", input="3\n")
    assert run.ending == ("ok", 0), run.err
    assert run.out == "['--flag'] (2, 3)\n"
    assert (run.report["cases"], run.report["skipped"], run.report["mismatches"]) == (15, 0, [])
    assert "the program raises ValueError in both runs" in run.err


@pytest.mark.parametrize(
    ("answer", "aspect"),
    [
        ("tensor_meta(meta.shape[::-1], meta.strides, meta.dtype)", "strides"),
        ("1 / 0", "exception"),
    ],
)
def test_a_planted_fault_is_found_at_its_line_and_stops_both_runs(tmp_path, answer, aspect):
    source = f"""
        import cupy as cp
        if {IS_FAKED}:
            from gpufake.meta.layout import tensor_meta
            from gpufake.rules.registry import register
            register(lambda name: name == "cupy.transpose")(lambda name, meta: {answer})
        a = cp.empty((2, 3))
        print("before")
        b = a.transpose()
        open("after", "w")
    """
    run = compare(tmp_path, source)
    assert run.ending == ("mismatch", 1), run.err
    [found] = run.report["mismatches"]
    assert (found["line"], found["aspect"]) == (8, aspect)
    assert found["operation"] == "cupy.ndarray.transpose"
    assert "program.py:8  b = a.transpose()" in run.err
    assert run.out == "before\n"
    assert not (tmp_path / "after").exists()


def test_memory_that_one_side_holds_differs_but_cyclic_garbage_does_not(tmp_path):
    source = f"""
        import gc, cupy as cp
        gc.disable()
        cycle = [cp.empty(100)]
        cycle.append(cycle if {IS_FAKED} else None)
        del cycle
        kept = cp.empty(100)
        kept = kept if {IS_FAKED} else None
        cp.empty(1, "b")
    """
    [found] = compare(tmp_path, source).report["mismatches"]
    assert (found["line"], found["expected"], found["actual"]) == (8, 512, 1536)


def test_threads_are_left_out_and_a_read_that_sizes_a_result_ends_it(tmp_path):
    source = """
        import threading, cupy as cp
        thread = threading.Thread(target=lambda: cp.ones(5) + 1)
        thread.start()
        thread.join()
        a = cp.arange(9)
        a[a > 2]
        print("unreached")
    """
    run = compare(tmp_path, source)
    assert (run.ending, run.out, run.report["cases"]) == (("ok", 0), "", 2)
    assert run.report["ended"]["location"]["line"] == 6
    assert "only the main thread was compared" in run.err


def test_past_a_read_an_unknown_size_is_checked_against_its_bounds(tmp_path):
    # With its downloads answered, the null device goes on as a GPU would.
    source = """
        import gc, pickle, cupy as cp
        for each in gc.get_objects():
            if type(each).__name__ == "NullDevice":
                each.readback = lambda nbytes: bytes([3])
        a = pickle.loads(pickle.dumps(cp.ones(4)))
        cp.random.rand(10).nonzero()
    """
    run = compare(tmp_path, source)
    assert run.ending == ("ok", 0), run.err
    assert "lies within gpufake's bounds" in run.err
    assert run.report["placeholder_read"]["line"] == 6


def test_what_gpufake_lacks_ends_it_even_if_caught(tmp_path):
    source = f"""
        import contextlib, cupy as cp
        with contextlib.suppress(Exception):
            if {IS_FAKED}:
                from gpufake.rules.registry import unregister
                unregister("cupy.transpose")
            cp.empty((2, 3)).transpose()
    """
    run = compare(tmp_path, source)
    assert run.ending == ("unsupported", 3)
    assert "gpufake lacks cupy.transpose" in run.err


HANGING = """
    import os, subprocess, time, cupy as cp
    child = subprocess.Popen(["sleep", "100"])
    with open("{pids}", "a") as file:
        print(os.getpid(), child.pid, file=file)
    cp.empty(1)
    if {crashes}:
        os.kill(os.getpid(), 9)
    time.sleep(100)
"""


@pytest.fixture
def pids():
    """In shared memory, since the runs' other writes are discarded."""
    with tempfile.NamedTemporaryFile(dir="/dev/shm") as file:
        yield Path(file.name)


def started(pids):
    return pids.read_text().split()


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize(
    ("crashes", "side"), [(IS_FAKED, "faked run"), (f"not {IS_FAKED}", "run on cupy-host")]
)
def test_a_crash_is_named_and_leaves_no_process(tmp_path, pids, crashes, side):
    run = compare(tmp_path, HANGING.format(crashes=crashes, pids=pids))
    assert run.ending == ("crash", 1)
    assert f"the {side} crashed: it was killed by SIGKILL" in run.err
    assert len(started(pids)) == 4
    wait_until(lambda: not any(map(is_running, started(pids))))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_stopping_the_command_leaves_no_process(tmp_path, pids, number):
    write_script(tmp_path, HANGING.format(crashes=False, pids=pids))
    with subprocess.Popen(
        [*GPUFAKE, *COMMAND, "program.py"],
        cwd=tmp_path,
        stdin=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        wait_until(lambda: len(started(pids)) == 4)
        process.send_signal(number)
        errors = process.communicate(timeout=60)[1]
    wait_until(lambda: not any(map(is_running, started(pids))))
    if number == signal.SIGINT:
        assert (process.returncode, read_report(tmp_path)["status"]) == (130, "interrupted")
        assert "Ctrl-C stopped both runs" in errors


@pytest.mark.parametrize(
    ("oracle", "script", "cause"),
    [
        ("cupy-host", "absent.py", "cannot open the script"),
        ("numpy", "program.py", "cuda, cupy-host or torch-host"),
        ("cuda", "program.py", "GPU"),
    ],
)
def test_bad_usage_is_one_line_and_runs_nothing(tmp_path, oracle, script, cause):
    write_script(tmp_path, "print('ran')")
    arguments = ["validate", "--against", oracle, script]
    done = gpufake(tmp_path, *arguments, env={"CUDA_VISIBLE_DEVICES": ""})
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert cause in done.stderr


def selection(size, dtype="float32", **extra):
    result = {"shape": [size, 3], "dtype": dtype}
    return Step(Kind.OPERATION, "select", Place("p.py", 7), {"result": result}, size, **extra)


@pytest.mark.parametrize(
    ("real", "aspect"),
    [
        (selection(1), None),
        (selection(9), None),
        (selection(0), "size bounds"),
        (selection(11), "size bounds"),
        (selection(5, "int8"), "dtype"),
    ],
)
def test_an_unknown_size_ends_the_comparison_only_within_its_bounds(real, aspect):
    comparison = Comparison("cuda")
    comparison.judge(real, selection(10, bounds=(Bound(1, 10, 10),), placeholder=Place("p.py", 7)))
    assert comparison.status == ("ok" if aspect is None else "mismatch")
    assert (comparison.difference and comparison.difference.aspect) == aspect


def test_a_difference_after_a_placeholder_names_the_read():
    comparison = Comparison("cuda")
    ending = Step(Kind.END, "exits with status 0", placeholder=Place("p.py", 4))
    comparison.judge(selection(2), ending)
    assert comparison.status == "mismatch"
    assert "gave a placeholder at\n  p.py:4" in to_text(comparison)


@pytest.mark.parametrize(
    ("name", "gibibytes", "key"),
    [
        (b"NVIDIA H100 80GB HBM3", 79.1, "h100"),
        (b"NVIDIA H100 PCIe", 79.2, "h100-pcie"),
        (b"NVIDIA H200 NVL", 139.8, "h200"),
    ],
)
def test_the_nearest_profile_is_chosen(name, gibibytes, key):
    properties = {"name": name, "major": 9, "minor": 0, "totalGlobalMem": gibibytes * 2**30}
    assert nearest_profile(properties) == key
