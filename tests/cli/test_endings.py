import os
import resource
import signal
import subprocess

import pytest
from support.command_line import GPUFAKE, gpufake, read_report, run_source, write_script

PRELUDE = "import os, sys, threading, cupy as cp\na = cp.empty(2**20, 'uint8')\n"
CAUGHT_UNSUPPORTED = "import gpufake\ntry: raise gpufake.UnsupportedError('cupy.f')\nexcept: pass\n"


@pytest.mark.parametrize(
    ("source", "status", "code"),
    [
        ("sys.exit()", "ok", 0),
        ("sys.exit(7)", "error", 7),
        ("sys.exit('no good')", "error", 1),
        ("os._exit(0)", "ok", 0),
        ("os._exit(9)", "error", 9),
        ("os.chdir('/'); os.closerange(0, 256)", "ok", 0),
        ("sys.stderr.close(); 1 / 0", "error", 1),
        ("raise KeyboardInterrupt", "interrupted", 130),
        ("cp.empty(2**40)", "out-of-memory", 1),
        ("try: cp.empty(2**40)\nexcept MemoryError: pass", "ok", 0),
        ("threading.Thread(target=lambda: 1 / 0).start()", "error", 1),
        ("threading.Thread(target=sys.exit).start()", "ok", 0),
        ("cp.histogramdd_of_a_later_release", "error", 1),
        (CAUGHT_UNSUPPORTED, "unsupported", 3),
        (CAUGHT_UNSUPPORTED + "sys.exit(7)", "unsupported", 3),
    ],
)
def test_each_ending_has_a_full_report(tmp_path, source, status, code):
    done = run_source(tmp_path, PRELUDE + source)
    assert done.ending == (status, code), done.err
    assert done.report["figures"] == "complete"
    assert done.report["devices"][0]["peak_allocated"] == 2**20
    assert done.err.endswith(f"gpufake: {status}\n")


def test_syntax_error(tmp_path):
    done = run_source(tmp_path, "x = 1\ndef f(:\n")
    assert done.ending == ("error", 1)
    assert done.report["error"]["type"] == "SyntaxError"
    assert done.report["error"]["frames"][-1]["line"] == 2


def test_traceback_has_only_the_users_frames(tmp_path):
    source = """
        import cupy as cp
        def add():
            return cp.ones(3) + cp.ones(4)
        try:
            add()
        except ValueError as error:
            raise ExceptionGroup('\\x1b[2Jfailed', [error]) from error
    """
    done = run_source(tmp_path, source, "--quiet")
    frames = [line for line in done.err.splitlines() if 'File "' in line]
    assert len(frames) == 5
    assert all("program.py" in frame for frame in frames)
    assert "\x1b" not in done.err


def test_ascii_locale(tmp_path):
    source = "import cupy\ngröße = cupy.ones(9)\nraise ValueError('größe \\udc80')"
    env = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    done = run_source(tmp_path, source, env=env)
    assert done.err.isascii()
    assert done.err.endswith("gpufake: error\n")
    assert done.report["error"]["message"] == "größe \udc80"


def test_closed_pipes(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    done = run_source(tmp_path, "while True: print('y' * 99)", stdout=writer, stderr=writer)
    os.close(writer)
    assert done.report["error"]["type"] == "BrokenPipeError"
    assert done.code != 0


def test_report_that_cannot_be_written_after_all(tmp_path):
    (tmp_path / "out").mkdir()
    write_script(tmp_path, "import os; os.rmdir('out')")
    flags = ["--quiet", "--write", "out", "--report", "out/report.json"]
    done = gpufake(tmp_path, "run", *flags, "program.py")
    assert done.returncode == 2
    assert done.stderr.startswith("gpufake: error: cannot write the report")


def test_following_a_fake_address_is_unsupported(tmp_path):
    source = PRELUDE + "import ctypes\naddress = a.data.ptr\nctypes.memset(address, 0, 8)"
    done = run_source(tmp_path, source)
    assert done.ending == ("unsupported", 3)
    [finding] = done.findings("unsupported")
    assert finding["locations"] == [{"file": str(tmp_path / "program.py"), "line": 5}]
    assert "program.py:4" in finding["message"]
    assert done.report["figures"] == "complete"
    assert done.report["devices"][0]["peak_allocated"] == 2**20


@pytest.mark.parametrize("number", [signal.SIGSEGV, signal.SIGKILL])
def test_other_deaths_are_errors(tmp_path, number):
    done = run_source(tmp_path, PRELUDE + f"os.kill(os.getpid(), {int(number)})")
    assert done.ending == ("error", 128 + number)
    assert (done.report["error"]["type"], done.report["figures"]) == (number.name, "complete")
    assert done.report["devices"][0]["peak_allocated"] == 2**20


RACE = (
    "with cp.cuda.Stream(non_blocking=True): a += 1\n"
    "with cp.cuda.Stream(non_blocking=True): a += 1\n"
)


@pytest.mark.parametrize(
    "call", ["execv('/bin/sh', ['sh', '-c', ''])", "execlpe('true', 'true', os.environ)"]
)
def test_an_error_found_before_exec_counts(tmp_path, call):
    done = run_source(tmp_path, f"{PRELUDE}{RACE}os.{call}")
    assert (done.ending, done.report["figures"]) == (("findings", 1), "partial")
    assert done.findings("race")


def test_a_failed_exec_costs_nothing(tmp_path):
    source = "try: os.execv('program.py', ['it'])\nexcept PermissionError: a + a"
    done = run_source(tmp_path, PRELUDE + source)
    assert (done.ending, done.report["operations"]) == (("ok", 0), 1)


def test_a_report_that_cannot_be_handed_over_is_not_ok(tmp_path):
    def fill_the_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (512, 512))

    write_script(tmp_path, PRELUDE + RACE)
    done = gpufake(tmp_path, "run", "program.py", preexec_fn=fill_the_disk)
    assert done.returncode == 1
    assert "the run cannot be checked, since the figures are partial" in done.stderr


@pytest.mark.parametrize(
    ("finaliser", "code", "last_line"),
    [
        ("raise ValueError('theirs')", 0, "ValueError: theirs"),
        ("self.future.cancel(); self.exit(4)", 4, ""),
    ],
)
def test_hooks_outlast_their_modules(tmp_path, finaliser, code, last_line):
    source = f"""
import concurrent.futures
class Late:
    exit, future = staticmethod(os._exit), concurrent.futures.Future()
    def __del__(self): {finaliser}
memory = cp.cuda.PythonFunctionAllocator(lambda *_: a.data.ptr, print).malloc(8)
# Python clears the globals of modules that are still referred to, the oldest last.
sys.kept, os.late = dict(sys.modules), (Late(), memory)
"""
    write_script(tmp_path, PRELUDE + source)
    done = gpufake(tmp_path, "run", "--quiet", "program.py")
    assert done.returncode == code
    assert last_line in done.stderr
    assert "TypeError" not in done.stderr


def test_a_file_that_appears_during_the_run_is_not_replaced(tmp_path):
    write_script(tmp_path, "print('ready', flush=True); input()")
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    command = [*GPUFAKE, "run", "--report", "report.json", "program.py"]
    process = subprocess.Popen(command, cwd=tmp_path, text=True, **pipes)
    assert process.stdout.readline() == "ready\n"
    (tmp_path / "report.json").write_text("mine")
    assert "gpufake did not write" in process.communicate("\n", timeout=60)[1]
    assert (process.returncode, (tmp_path / "report.json").read_text()) == (2, "mine")


def start(folder, source):
    write_script(folder, PRELUDE + source)
    (folder / "temporary").mkdir()
    process = subprocess.Popen(
        [*GPUFAKE, "run", "--report", "report.json", "program.py"],
        cwd=folder,
        env={**os.environ, "TMPDIR": str(folder / "temporary"), "PYTHONUNBUFFERED": "1"},
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
        # A shell starts background jobs with these ignored.
        preexec_fn=lambda: [
            signal.signal(n, signal.SIG_DFL) for n in (signal.SIGINT, signal.SIGHUP)
        ],
    )
    assert process.stdout.readline() == "ready\n"
    return process


@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_interruption(tmp_path, send, number):
    process = start(tmp_path, "a + a\nprint('ready')\nwhile True: a + a")
    send(process.pid, number)
    process.communicate(timeout=60)
    report = read_report(tmp_path)
    assert (report["status"], process.returncode) == ("interrupted", 128 + number)
    assert report["devices"][0]["peak_allocated"] == 2**21
    assert not list((tmp_path / "temporary").iterdir())


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_the_program_gets_one_ctrl_c(tmp_path, send):
    source = (
        "import time\ntry:\n print('ready'); time.sleep(60)\n"
        "except KeyboardInterrupt:\n time.sleep(0.3); print('saved')"
    )
    process = start(tmp_path, source)
    send(process.pid, signal.SIGINT)
    assert (process.communicate(timeout=60)[0], process.returncode) == ("saved\n", 0)


def test_ctrl_c_inside_a_finaliser_is_not_lost(tmp_path):
    source = (
        "import time\nclass Slow:\n def __del__(self): print('ready'); time.sleep(50)\n"
        "Slow()\nfor _ in range(5000): time.sleep(0.01)"
    )
    process = start(tmp_path, source)
    process.send_signal(signal.SIGINT)
    process.communicate(timeout=120)
    assert process.returncode == 130


def test_ctrl_c_at_the_start_of_a_storages_finaliser_still_frees_it(tmp_path):
    source = (
        "import sys, time\ndef interrupt(frame, event, arg):\n"
        " if frame.f_code.co_name == '__del__': raise KeyboardInterrupt\n"
        "cp.cuda.set_allocator(None); b = a + a\ntry:\n sys.settrace(interrupt); del b\n"
        " for _ in range(5000): time.sleep(0.01)\n"
        "except KeyboardInterrupt:\n a + a; print('ready')"
    )
    process = start(tmp_path, source)
    process.communicate(timeout=60)
    assert read_report(tmp_path)["devices"][0]["peak_allocated"] == 2**21


def test_killing_the_supervisor_leaves_nothing_behind(tmp_path):
    process = start(tmp_path, "import time\nprint('ready')\ntime.sleep(60)\nprint('survived')")
    process.kill()
    assert process.communicate(timeout=120)[0] == ""
    assert not list((tmp_path / "temporary").iterdir())
