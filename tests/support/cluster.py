"""A real Dask scheduler and its workers on loopback, and jobs for them."""

import contextlib
import os
import signal
import subprocess
import sys
import time

import psutil

# The `dask` command takes longer to start, and would also serve HTTP on every interface.
_SCHEDULER = """
import asyncio, distributed
async def serve():
    async with distributed.Scheduler(
        host="127.0.0.1", port=0, dashboard=False, dashboard_address="127.0.0.1:0",
        allowed_failures=1,
    ) as scheduler:
        print(scheduler.address, flush=True)
        await scheduler.finished()
asyncio.run(serve())
"""
_WORKER = """
import asyncio, distributed
async def serve():
    async with distributed.Worker(
        input(), host="127.0.0.1", nthreads=1, dashboard=False, dashboard_address="127.0.0.1:0",
        memory_limit=0, local_directory=".",
    ) as worker:
        print(worker.address, flush=True)
        await worker.finished()
asyncio.run(serve())
"""


class Cluster:
    """A worker that dies stays dead, and the scheduler gives up on a job that has killed two."""

    def __init__(self, folder, workers=2):
        self._folder, self._processes = folder, []
        self.workers = []
        try:
            self.scheduler = self._start(_SCHEDULER)
            starting = [self._start(_WORKER) for _ in range(workers)]
            self.address = self.scheduler.stdout.readline().strip()
            self._join(starting)
        except BaseException:
            self.close()
            raise

    def _start(self, source, path=sys.path):
        process = subprocess.Popen(
            [sys.executable, "-c", source],
            cwd=self._folder,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, path))},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )
        self._processes.append(process)
        return process

    def _join(self, workers):
        for worker in workers:
            print(self.address, file=worker.stdin, flush=True)
        for worker in workers:
            assert worker.stdout.readline().startswith("tcp://127.0.0.1:")
        self.workers += workers

    def add_worker(self, first_on_path):
        self._join([self._start(_WORKER, [first_on_path, *sys.path])])

    def job_processes(self):
        return [each for worker in self.workers for each in descendants(worker.pid)]

    def close(self):
        for process in self._processes:
            with process:
                process.kill()


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def descendants(pid):
    return list(filter(is_alive, psutil.Process(pid).children(recursive=True)))


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value


def kill_own_worker(scope):
    os.kill(os.getpid(), signal.SIGKILL)


def fail_to_open(scope):
    raise FileNotFoundError("data.bin")


def loaded_modules(scope):
    return set(sys.modules)
