"""`gpufake fit` as a user runs it."""

import os
import signal
import subprocess
import time

import pytest
from support.command_line import GPUFAKE, gpufake, read_report, write_script

from gpufake.cli import main
from gpufake.machine.profiles import load_profile

HEAD = "import os, sys, time\nimport cupy as cp\nn = int(sys.argv[1])\n"
GIB = "cp.empty((n, 2**30), 'uint8')"


def room(gpu):
    profile = load_profile(gpu)
    return profile.memory_bytes - profile.context_bytes


def fit(folder, source, options, *words):
    write_script(folder, source)
    words = words or ("program.py", "{n}")
    done = gpufake(folder, "fit", "--report", "report.json", *options.split(), "--", *words)
    return done, read_report(folder)


def test_the_boundary_of_a_cupy_script_is_exact_to_the_element(tmp_path):
    write_script(tmp_path, "", "sibling.py")
    source = HEAD + "import sibling; print('noise'); a = cp.empty(n, 'float32'); b = a + 1"
    options = "--vary n=1..1000000000000 --gpu l4,h100"
    done, report = fit(tmp_path, source, options, "-m", "program", "{n}")
    assert report["largest"] == {gpu: room(gpu) // 1024 * 128 for gpu in ("l4", "h100")}
    assert [len(each["runs"]) for each in report["results"]] == [5, 2]
    assert (done.returncode, done.stdout) == (0, "")
    assert "noise" not in done.stderr
    assert "CUDA context, as `run` does: 244.00 MiB on l4, 659.00 MiB on h100" in done.stderr
    for result in report["results"]:
        assert result["turns_on_estimate"]
        assert f"n={result['largest']} may not fit" in done.stderr
        # Eight bytes for each element, and a quarter of the context as the margin.
        with_margin = (room(result["gpu"]) - result["context_bytes"] // 4) // 8
        assert result["largest_with_margin"] == pytest.approx(with_margin, rel=1e-5)


def test_an_answer_far_from_the_boundary_turns_on_no_estimate(tmp_path):
    done, report = fit(tmp_path, HEAD + GIB, "--vary n=10,20,30 --gpu l4")
    (result,) = report["results"]
    assert (result["largest_with_margin"], result["turns_on_estimate"]) == (20, False)
    assert "warning" not in done.stderr


def test_the_forecast_knows_of_nccl_and_of_workspaces_that_can_be_left_out(tmp_path):
    pytest.importorskip("torch")
    source = (
        "import sys, torch\ntorch.distributed.init_process_group('nccl', device_id=0)\n"
        "x = torch.empty(int(sys.argv[1]), 64, 512, 512, dtype=torch.half, device='cuda')\n"
        "torch.conv2d(x, x.new_empty(64, 64, 1, 1))"
    )
    done, report = fit(tmp_path, source, "--vary n=1..4096 --gpu l4 --world-size 2 --ranks 0")
    (result,) = report["results"]
    assert result["largest"] == (room("l4") - (390 + 2) * 2**20) // 2**26
    assert len(result["runs"]) == 5
    assert result["largest_with_margin"] < result["largest"] / 2
    assert "no room for the estimate of cuDNN's workspace" in done.stderr


def test_the_boundary_of_a_pytorch_script_is_exact(tmp_path):
    pytest.importorskip("torch")
    source = "import sys, torch; x = torch.ones(int(sys.argv[1]), 2**27, device='cuda'); y = x * 2"
    _, report = fit(tmp_path, source, "--vary n=1..4096 --gpu l4")
    assert report["largest"] == {"l4": room("l4") // 2**30}
    assert len(report["results"][0]["runs"]) <= 8


@pytest.mark.parametrize(
    ("source", "options", "reason"),
    [
        ("", "", "no operation ran"),
        (GIB, "--max-steps 2", "no optimizer step"),
    ],
)
def test_work_that_was_not_seen_never_fits(tmp_path, source, options, reason):
    done, report = fit(tmp_path, HEAD + source, f"--vary n=1..4 {options}")
    (result,) = report["results"]
    assert (done.returncode, report["largest"]) == (1, {})
    assert (result["status"], result["fits_at"]) == ("unchecked", None)
    assert reason in done.stderr


def test_the_fullest_rank_decides(tmp_path):
    source = HEAD + "cp.cuda.Device(rank := int(os.environ['RANK'])).use()\n"
    source += "cp.empty((n * (1 + rank), 2**30), 'uint8')"
    _, report = fit(tmp_path, source, "--vary n=9..12 --gpu l4 --world-size 2")
    assert report["largest"] == {"l4": room("l4") // 2**31}


def test_a_childs_memory_counts(tmp_path):
    source = HEAD + "if os.fork(): os.wait()\nelse: cp.empty((n, 2**30), 'uint8')"
    _, report = fit(tmp_path, source, "--vary n=20..23 --gpu l4")
    assert report["largest"] == {"l4": room("l4") // 2**30}


def test_a_small_value_with_no_work_is_passed_over(tmp_path):
    source = HEAD + "cp.empty((n // 8, 2**30), 'uint8')"
    _, report = fit(tmp_path, source, "--vary n=1..1000 --gpu l4")
    assert report["largest"] == {"l4": room("l4") // 2**30 * 8 + 7}


def test_a_grid_in_which_nothing_or_everything_fits(tmp_path):
    source = HEAD + "cp.empty((n, int(sys.argv[2]), 2**30), 'uint8')"
    options = "--vary k=1,30 --vary n=1..2 --gpu l4,h100"
    done, report = fit(tmp_path, source, options, "program.py", "{n}", "{k}")
    assert report["largest"] == {"l4": None, "h100": 2}
    statuses = [each["status"] for each in report["results"]]
    assert statuses == ["all-fit", "all-fit", "none-fits", "all-fit"]
    assert "nothing in the range fits" in done.stderr
    assert "everything in the range fits" in done.stderr


@pytest.mark.parametrize(
    ("body", "status", "code", "text"),
    [
        ("1 / 0", "crash", 1, "ZeroDivisionError at program.py:4"),
        ("print('bad flag'); sys.exit(2)", "crash", 1, "    bad flag"),
        ("os.kill(os.getpid(), 9)", "crash", 1, "SIGKILL"),
        ("cp.cuda.runtime.ipcGetMemHandle(0)", "unsupported", 3, "is unsupported"),
        (f"try: {GIB}\nexcept MemoryError: pass", "caught", 1, "catches an out-of-memory error"),
    ],
)
def test_other_endings_are_reported_as_what_they_are(tmp_path, body, status, code, text):
    done, report = fit(tmp_path, HEAD + body, "--vary n=100..100")
    assert (report["results"][0]["status"], done.returncode) == (status, code)
    assert report["largest"] == {}
    assert text in done.stderr
    assert "nothing in the range fits" not in done.stderr


def test_a_time_out_is_no_answer(tmp_path):
    _, report = fit(tmp_path, HEAD + "time.sleep(60)", "--vary n=1..1 --timeout 0.5")
    assert (report["results"][0]["status"], report["largest"]) == ("timeout", {})


def test_placeholders_qualify_the_answer(tmp_path):
    done, report = fit(tmp_path, HEAD + f"float({GIB}.sum())", "--vary n=1..1")
    assert report["largest"] == {"h100": 1}
    assert "note: the program read placeholder values" in done.stderr


def test_ctrl_c_keeps_the_finished_runs_and_leaves_no_process(tmp_path):
    wait = "if n > 3: open('new', 'w').write(str(os.getpid())); os.rename('new', 'pid'); "
    write_script(tmp_path, HEAD + f"{GIB}\n{wait}time.sleep(60)")
    words = ["fit", "--vary", "n=1..99", "--write", "pid", "--report", "report.json"]
    words += ["--", "program.py", "{n}"]
    with subprocess.Popen([*GPUFAKE, *words], cwd=tmp_path, stderr=subprocess.PIPE) as process:
        while not (tmp_path / "pid").exists() and process.poll() is None:
            time.sleep(0.02)
        process.send_signal(signal.SIGINT)
        assert b"at least 3" in process.communicate()[1]
    report = read_report(tmp_path)
    assert (process.returncode, report["status"], report["largest"]) == (130, "interrupted", {})
    assert report["results"][0]["fits_at"] == 3
    with pytest.raises(ProcessLookupError):
        os.kill(int((tmp_path / "pid").read_text()), 0)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--vary n=1..9 -- program.py", "{n} is missing"),
        ("--vary n=1..9 -- program.py {n} {m}", "for literal braces write {{m}}"),
        ("--vary n=1..9 --gpu l4,h101 -- program.py {n}", "h101"),
        ("--vary n=1..9 --gpu l4,L4 -- program.py {n}", "two GPUs named l4"),
        ("--vary n=1..9 -- absent.py {n}", "cannot open the script"),
        ("--vary n=1..9 -- python3 program.py {n}", "leave out 'python3'"),
        ("--vary n=1..9 -- /bin/sh program.py {n}", "is not a Python script"),
        ("--vary n=1..9 --report program.py -- program.py {n}", "would overwrite"),
        ("--vary n=1..9 --", "give a script"),
        ("-- program.py {n}", "--vary"),
    ],
)
def test_bad_usage_is_refused_before_any_run(tmp_path, monkeypatch, capsys, words, message):
    monkeypatch.chdir(write_script(tmp_path, HEAD).parent)
    assert main(["fit", *words.split()]) == 2
    assert message in capsys.readouterr().err


def test_it_says_when_a_smaller_value_does_not_fit(tmp_path):
    source = HEAD + f"x = {GIB}\nif n % 4: y = {GIB}"
    done, report = fit(tmp_path, source, "--vary n=1..4096 --gpu h100")
    (result,) = report["results"]
    assert result["largest"] == room("h100") // 2**30 // 4 * 4
    least = result["fails_below"][0]
    assert (result["smaller_values"], least % 4 > 0, 39 < least < 76) == ("some-fail", True, True)
    assert f"not every value below 76 fits: n={least} runs out of memory" in done.stderr


def test_the_throughput_is_that_of_a_run_at_the_answer(tmp_path):
    source = HEAD + f"x = {GIB}\nfor _ in range(20):\n    x += 1"
    done, report = fit(tmp_path, source, "--vary n=2,30 --gpu l4")
    gpufake(tmp_path, "run", "--gpu=l4", "--report=report.json", "program.py", "2")
    seconds = read_report(tmp_path)["step"]["seconds"]
    assert report["results"][0]["step"]["seconds"] == seconds
    assert f"{1 / seconds:.3g} steps/s" in done.stderr
