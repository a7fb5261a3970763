"""Under `gpufake run` the program's clocks tell modelled time, and timeouts stay real."""

import subprocess
import sys
import textwrap

from support.command_line import run_source, write_script

HEAD = """
import threading, time
import cupy as cp
x = cp.empty((16384, 16384), "float32")
def real(): return time.clock_gettime(time.CLOCK_MONOTONIC)
def launch(count=1):
    for _ in range(count): x @ x
def work(count=1):
    launch(count)
    cp.cuda.Device().synchronize()
def timed(function, *arguments, clock=time.perf_counter):
    start = clock()
    function(*arguments)
    return clock() - start
def near(a, b): return abs(a / b - 1) < 0.01
work()
begin, end = cp.cuda.Event(), cp.cuda.Event()
begin.record(); launch(); end.record(); end.synchronize()
ONE = cp.cuda.get_elapsed_time(begin, end) / 1e3
"""


def passes(folder, source, *flags):
    done = run_source(folder, HEAD + textwrap.dedent(source), *flags)
    assert done.ending == ("ok", 0), done.err
    return done


def test_clocks_agree_with_events(tmp_path):
    passes(
        tmp_path,
        """
        import pickle, timeit, cupyx.profiler
        assert abs(time.time() - time.clock_gettime(time.CLOCK_REALTIME)) < 60
        for name in ("time", "perf_counter", "monotonic"):
            assert near(timed(work, 5, clock=getattr(time, name)), 5 * ONE)
            assert near(timed(work, 5, clock=getattr(time, name + "_ns")), 5e9 * ONE)
        assert near(timeit.timeit(work, number=3), 3 * ONE)
        assert cupyx.profiler.benchmark(launch, n_repeat=3).cpu_times.max() < 1e-3
        assert timed(launch, 5) < 1e-3
        work()
        assert near(timed(lambda: (launch(10), time.sleep(0.05), work())), 11 * ONE)
        arrays = [cp.empty(1) for _ in range(1000)]
        assert timed(arrays.clear) < 1e-5
        class Meter: clock = time.time
        assert Meter().clock() and pickle.loads(pickle.dumps(time.sleep)) is time.sleep
        """,
    )


def test_time_passes_without_the_gpu(tmp_path):
    passes(
        tmp_path,
        """
        assert all(timed(int, clock=time.time) > 0 for _ in range(1000))
        assert timed(time.sleep, 0.05) >= 0.05 and timed(time.sleep, 0.05, clock=real) >= 0.05
        def poll(turn):
            deadline = time.monotonic() + 0.05
            while time.monotonic() < deadline: turn()
        small = cp.zeros(1)
        for wait in (time.sleep, threading.Event().wait):
            assert timed(poll, lambda: (small + 1, wait(0.01)), clock=real) < 10
        for turn in (int, cp.cuda.Device().synchronize):
            assert 0.04 < timed(poll, turn, clock=real) < 10
        work()
        seen = []
        thread = threading.Thread(target=lambda: seen.append(timed(time.sleep, 0.02)))
        thread.start(); thread.join()
        assert seen[0] >= 0.02
        """,
    )


def test_timeouts_are_real_while_the_clock_races_ahead(tmp_path):
    passes(
        tmp_path,
        """
        import asyncio, concurrent.futures, contextlib, multiprocessing, queue, sched, subprocess
        work(1000)
        async def deadlines():
            loop = asyncio.get_running_loop()
            for clock in (time.monotonic, loop.time):
                due = asyncio.Event()
                loop.call_at(clock() + 0.05, due.set)
                await due.wait()
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout_at(clock() + 0.01) as limit:
                        limit.reschedule(limit.when() + 0.04)
                        await asyncio.sleep(60)
        assert 0.19 < timed(asyncio.run, deadlines(), clock=real) < 10
        plan = sched.scheduler()
        plan.enterabs(time.monotonic() + 0.05, 0, int)
        assert 0.04 < timed(plan.run, clock=real) < 10
        stop = threading.Event()
        def race():
            while not stop.wait(0.001): work(10)
        threading.Thread(target=race).start()
        for wait in (
            lambda: queue.Queue().get(timeout=0.05),
            lambda: pipe[0].poll(0.05),
            lambda: concurrent.futures.Future().result(0.05),
            lambda: subprocess.run(["sleep", "60"], timeout=0.05),
            lambda: asyncio.run(asyncio.sleep(0.05)),
        ):
            start, pipe = real(), multiprocessing.Pipe()
            with contextlib.suppress(queue.Empty, TimeoutError, subprocess.TimeoutExpired): wait()
            assert 0.04 < real() - start < 10
        stop.set()
        """,
        "--timeout",
        "100",
    )


def test_other_threads_and_handlers_change_no_rate(tmp_path):
    passes(
        tmp_path,
        """
        import signal
        small, readings, lock, stop = cp.zeros(1), [], threading.Lock(), threading.Event()
        def many():
            for _ in range(10_000): small + 1
        alone = timed(many)
        def heartbeat():
            while not stop.is_set():
                time.sleep(0.001)
                with lock: readings.append(time.monotonic())
        threading.Thread(target=heartbeat).start()
        try: assert abs(timed(many) / alone - 1) < 0.05
        finally: stop.set()
        signal.signal(signal.SIGVTALRM, lambda *_: time.time())
        signal.setitimer(signal.ITIMER_VIRTUAL, 1e-3, 1e-3)
        for _ in range(500):
            small + 1
            with lock: readings.append(time.monotonic())
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        assert readings == sorted(readings)
        """,
    )


def test_reading_clocks_leaves_the_report_alone(tmp_path):
    source = """
        class Last:
            def __del__(self, clock=time.time, start=time.time()): print(clock() >= start)
        last = Last()
        for _ in range(50):
            launch(); {}
        """
    plain = passes(tmp_path, source.format("pass"))
    reading = passes(tmp_path, source.format("time.sleep(0.001); time.time()"))
    assert plain.report == reading.report
    assert (reading.out, reading.report["data_loading"]) == ("True\n", None)


def test_children(tmp_path):
    child = "from time import perf_counter\nimport timeit\n" + HEAD
    child += "assert near(timed(work, clock=perf_counter), ONE)\n"
    write_script(tmp_path, child + "assert near(timeit.timeit(work, number=1), ONE)", "child.py")
    passes(
        tmp_path,
        """
        import multiprocessing, subprocess, sys
        subprocess.run([sys.executable, "child.py"], check=True)
        work(100)
        def forked(start=time.time()):
            assert time.time() >= start and near(timed(work), ONE)
        process = multiprocessing.get_context("fork").Process(target=forked)
        process.start(); process.join()
        assert process.exitcode == 0
        """,
    )


def test_libraries_for_locks_keep_real_time(tmp_path):
    source = "from time import monotonic\ndef now(): return monotonic()"
    for name in ("site-packages/filelock.py", "site-packages/trainer.py", "distributed.py"):
        write_script(tmp_path, source, name)
    passes(
        tmp_path,
        """
        import os, sys
        sys.path.insert(0, os.path.abspath("site-packages"))
        import distributed, filelock, trainer
        assert timed(work, 1000, clock=filelock.now) < 100 * ONE
        assert near(timed(work, clock=trainer.now), ONE)
        assert near(timed(work, clock=distributed.now), ONE)
        """,
    )


def test_install_leaves_the_clocks_alone():
    source = "import time; t = time.time; import gpufake; gpufake.install(); assert time.time is t"
    subprocess.run([sys.executable, "-c", source], check=True, timeout=120)
