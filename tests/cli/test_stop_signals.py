"""A stop signal ends a process whenever it lands, and the process reports first."""

import signal
import subprocess
import sys

import pytest
from support.command_line import run_source

PRELUDE = """
import ctypes, functools, multiprocessing, operator, signal, threading, time
import cupy
lock = threading.Lock()
lock.acquire()
def just_before_a_wait():
    # No bytecode runs between these calls, so Python gets no chance to look for signals.
    send = functools.partial(ctypes.CDLL(None)["raise"], int(signal.SIGTERM))
    list(map(operator.call, [send, lock.acquire]))
def on_another_thread():
    def receive():
        time.sleep(0.1)
        signal.pthread_kill(threading.get_ident(), signal.SIGTERM)
    threading.Thread(target=receive).start()
    lock.acquire()
def work(moment):
    cupy.zeros(2**20, "uint8")
    signal.alarm(30)  # A process that has missed the signal dies of this one instead.
    moment()
"""
MOMENTS = ["just_before_a_wait", "on_another_thread"]


@pytest.mark.parametrize("moment", MOMENTS)
def test_the_program_reports_and_dies(tmp_path, moment):
    done = run_source(tmp_path, f"{PRELUDE}work({moment})")
    assert done.ending == ("interrupted", 128 + signal.SIGTERM)
    assert done.report["devices"][0]["peak_allocated"] == 2**20


@pytest.mark.parametrize("moment", MOMENTS)
def test_a_child_reports_and_dies(tmp_path, moment):
    source = f"child = multiprocessing.get_context('fork').Process(target=work, args=[{moment}])\n"
    done = run_source(
        tmp_path, f"{PRELUDE}{source}child.start(); child.join(); print(child.exitcode)"
    )
    assert (done.ending, done.out) == (("ok", 0), "-15\n")


def test_a_process_that_never_comes_back_from_c_is_killed():
    source = """
import ctypes, functools, operator, signal
from gpufake.cli.stop_signals import before_dying_of
before_dying_of(signal.SIGTERM, print, lambda: False, patience=1)
libc, mutex = ctypes.CDLL(None), ctypes.create_string_buffer(64)
lock = functools.partial(libc.pthread_mutex_lock, mutex)
list(map(operator.call, [functools.partial(libc["raise"], int(signal.SIGTERM)), lock, lock]))
"""
    assert subprocess.run([sys.executable, "-c", source], timeout=60).returncode == -signal.SIGKILL
